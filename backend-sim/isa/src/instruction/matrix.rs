//! The shapes of matrix instructions, and where their elements lie.

use super::registers::Register;
use crate::base::float::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    F64,
    F32,
    /// Single precision, of which only the top 10 mantissa bits are used.
    Xf32,
    F16,
    Bf16,
    I8,
    Fp8,
    Bf8,
    E4m3,
    E5m2,
    I32,
    /// Integers whose sign is up to a modifier.
    Iu8,
    Iu4,
}

impl Element {
    pub(crate) fn name(self) -> &'static str {
        [
            "f64", "f32", "xf32", "f16", "bf16", "i8", "fp8", "bf8", "e4m3", "e5m2", "i32", "iu8",
            "iu4",
        ][self as usize]
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> usize {
        static BITS: [usize; 13] = [64, 32, 32, 16, 16, 8, 8, 8, 8, 8, 32, 8, 4];
        BITS[self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// The rows, and the columns, of C and D.
    pub(crate) size: usize,
    pub(crate) depth: usize,
    pub(crate) blocks: usize,
    pub(crate) a: Element,
    pub(crate) b: Element,
    /// A holds two of every four elements, and the third source says which. C is D.
    pub(crate) sparse: bool,
}

impl Shape {
    pub(crate) fn is_float(self) -> bool {
        self.a != Element::I8
    }

    /// How many elements along the depth each lane of B holds.
    pub(crate) fn run(self) -> usize {
        self.size * self.blocks * self.depth / 64
    }

    /// The step along the depth of the `item`th element of B in the `part`th lanes. A lane's
    /// elements are consecutive, except that eight registers hold two runs, half the depth apart.
    #[inline(always)]
    pub(crate) fn step_of_b(self, part: usize, item: usize) -> usize {
        match self.run() {
            run if run * self.b.bits() < 256 => part * run + item,
            run => item / (run / 2) * self.depth / 2 + part * run / 2 + item % (run / 2),
        }
    }

    pub(crate) fn accumulator_words(self) -> usize {
        if self.a == Element::F64 { 2 } else { 1 }
    }

    /// The registers taken by A, B and D.
    pub(crate) fn registers(self) -> [u16; 3] {
        let b = self.run() * self.b.bits() / 32;
        let d = self.size * self.size * self.blocks / 64 * self.accumulator_words();
        [if self.sparse { b / 2 } else { b }, b, d].map(|count| count as u16)
    }

    /// The block and row of D that the `group`th run of `size` lanes holds in its `item`th element.
    #[inline(always)]
    pub(crate) fn row(self, item: usize, group: usize) -> (usize, usize) {
        match (self.a, self.size) {
            (Element::F64, 4) => (group % 4, group / 4),
            (Element::F64, _) => (0, 4 * item + group),
            (_, 4) => (group, item),
            (_, 16) => (item / 4, 4 * group + item % 4),
            _ => (item / 16, 8 * (item / 4 % 4) + 4 * group + item % 4),
        }
    }
}

/// One instruction's shape and modifiers.
pub(crate) struct Product {
    pub(crate) shape: Shape,
    /// `cbsz`: blocks share one A in groups of two to this power.
    pub(crate) broadcast: u32,
    /// `abid`: which block of each group supplies A; or which set of sparse indices applies.
    pub(crate) chosen: usize,
    /// `blgp`: how B's lanes are rearranged.
    pub(crate) pattern: u32,
    /// Whether to negate A, B and C.
    pub(crate) negate: [bool; 3],
    /// Every element of C is in the one register or pair.
    pub(crate) uniform_c: bool,
    /// Denormal operands and results become zeros.
    pub(crate) flushes: bool,
}

/// A product of narrow floats, each 32 of which along the depth share a scale.
pub(crate) struct ScaledProduct {
    pub(crate) shape: Shape,
    /// Of A and of B.
    pub(crate) formats: [Format; 2],
    /// For A and for B, the register that holds its scales and which byte of that.
    pub(crate) scales: Option<[(Register, u8); 2]>,
    /// Every element of C is in the one register.
    pub(crate) uniform_c: bool,
}

/// The shape of an RDNA matrix instruction. C and D have 16 rows and columns.
#[derive(Clone, Copy)]
pub(crate) struct WaveShape {
    pub(crate) depth: usize,
    pub(crate) a: Element,
    pub(crate) b: Element,
    pub(crate) result: Element,
    /// A holds two of every four elements, and the third source says which. C is D.
    pub(crate) sparse: bool,
}

/// How a [`WaveShape`] lies in a wave. Each group of 16 lanes has a lane for each row of A, and for
/// each column of B, C and D.
#[derive(Clone, Copy)]
pub(crate) struct WaveLayout {
    pub(crate) shape: WaveShape,
    pub(crate) groups: usize,
    /// Every group holds all of A and B, as on gfx11. Otherwise they share the depth.
    pub(crate) replicated: bool,
}

impl WaveLayout {
    /// How many steps along the depth one lane of A (0) or B (1) covers. A register is never shared
    /// between groups, so some groups of a wave of 64 may hold nothing.
    pub(crate) fn run(self, operand: usize) -> usize {
        let per_register =
            32 / self.shape.a.bits() * if self.shape.sparse && operand == 0 { 2 } else { 1 };
        if self.replicated {
            self.shape.depth
        } else {
            (self.shape.depth / self.groups).max(per_register)
        }
    }

    /// The group that holds an operand's `part`th run.
    pub(crate) fn group_of(self, operand: usize, part: usize) -> usize {
        // With four runs of B to two of A, the upper half of the wave has the second half of each.
        if self.run(operand) < self.run(0) { part % 2 * 2 + part / 2 } else { part }
    }

    pub(crate) fn results_per_lane(self) -> usize {
        16 / self.groups
    }

    /// The row of D that is a group's `item`th result.
    #[inline(always)]
    pub(crate) fn row(self, item: usize, group: usize) -> usize {
        if self.replicated {
            item * self.groups + group
        } else {
            item + group % 2 * 8 + group / 2 * 4
        }
    }

    /// The registers taken by A, B and D.
    pub(crate) fn registers(self) -> [u16; 3] {
        let [a, b] = [0, 1].map(|operand| self.run(operand) * self.shape.a.bits() / 32);
        let result_bits = if self.replicated { 32 } else { self.shape.result.bits() };
        [if self.shape.sparse { a / 2 } else { a }, b, self.results_per_lane() * result_bits / 32]
            .map(|count| count as u16)
    }
}

/// One RDNA matrix instruction's layout and modifiers.
pub(crate) struct WaveProduct {
    pub(crate) layout: WaveLayout,
    /// `neg_lo` and `neg_hi` of A, B and C. For integers the first means signed, and for C the second
    /// takes the magnitude.
    pub(crate) negate: [[bool; 2]; 3],
    /// An integer sum saturates.
    pub(crate) clamp: bool,
    /// On gfx11, 16-bit results take the upper halves of their registers.
    pub(crate) high_half: bool,
    /// Which set of sparse indices applies.
    pub(crate) index_set: usize,
    /// Every element of C is in the one register.
    pub(crate) uniform_c: bool,
}
