//! Which registers and words of scratch hold junk: values from never-written memory.

use super::sieve::Sieve;
use crate::base::vector::first_lane;
use crate::instruction::registers::Register;
use crate::instruction::transfer::{Action, Part, Transfer};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Space {
    #[default]
    Global,
    Lds,
    Scratch,
    /// No memory, but a lane that was not running when a shuffle read it.
    IdleLane,
    /// The zeros that a read past the group segment gives.
    PastLds,
}

/// The instruction that brought junk into a register.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    pub(crate) pc: u64,
    /// What one lane of one wave read: an address, or an idle lane's number.
    pub(crate) address: u64,
    pub(crate) wave: u8,
    pub(crate) lane: u8,
    pub(crate) space: Space,
    /// The lanes whose addresses follow from that one, `stride` bytes for each lane.
    pub(crate) lanes: u64,
    pub(crate) stride: i32,
}

impl Origin {
    /// The origin of one lane's junk, or failing that of some lane's.
    pub(crate) fn in_lane(self, lane: usize) -> Self {
        if self.lanes >> lane & 1 == 0 {
            return Self { lanes: 0, ..self };
        }
        let distance = (lane as i64 - i64::from(self.lane)) * i64::from(self.stride);
        let address = self.address.wrapping_add_signed(distance);
        Self { address, lane: lane as u8, lanes: 0, ..self }
    }
}

/// The junk in one register. Where its lanes differ, it keeps only what is sure of them all.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    /// By lane for a vector register, and by bit for a scalar one.
    pub(crate) junk: u64,
    /// The part of `junk` that arithmetic has made.
    pub(crate) computed: u64,
    /// The bits that are junk in each of those lanes.
    pub(crate) bits: u32,
    /// The bits that hold good data beside them. Any others are constants, such as a shift's zeros.
    pub(crate) beside: u32,
    /// A word that was all junk has had bits cut off, as a copy of padding never does.
    pub(crate) is_cut: bool,
    pub(crate) origin: Origin,
}

impl Mark {
    pub(crate) fn new(junk: u64, origin: Origin) -> Self {
        Self { junk, bits: !0, origin, ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn only(self, lanes: u64) -> Self {
        Self { junk: self.junk & lanes, computed: self.computed & lanes, ..self }
    }

    /// Moves and masks its bits.
    #[inline(always)]
    pub(crate) fn map_bits(self, change: impl Fn(u32) -> u32) -> Self {
        let (bits, beside) = (change(self.bits), change(self.beside));
        Self { bits, beside, ..self.only(if bits == 0 { 0 } else { !0 }) }
    }

    /// Adds the lanes of `other`, if they are junk in all the bits that its own are.
    #[inline(always)]
    pub(crate) fn or(self, other: Self) -> Self {
        if self.junk == 0 {
            return other;
        } else if other.junk == 0 || self.bits & !other.bits != 0 {
            return self;
        }
        Self {
            junk: self.junk | other.junk,
            computed: self.computed | other.computed,
            beside: self.beside | other.beside,
            is_cut: self.is_cut && other.is_cut,
            // One origin speaks for every lane, so it must be the one that is judged more mildly.
            origin: if other.origin.space == Space::IdleLane { other.origin } else { self.origin },
            ..self
        }
    }

    /// As an operand of something whose every bit depends on all of the operand's. Junk beside good
    /// data does not count, since the instruction may pick out the good.
    #[inline(always)]
    pub(crate) fn whole(self) -> Self {
        Self { bits: !0, ..self.only(if self.beside == 0 { !0 } else { 0 }) }
    }

    pub(crate) fn computed(self) -> Self {
        Self { computed: self.junk, ..self }
    }

    /// Gives each lane the junk of the lane that `from` names.
    pub(crate) fn moved(self, from: impl Fn(usize) -> Option<usize>) -> Self {
        let mut moved = Self { junk: 0, computed: 0, ..self };
        for (lane, from) in
            (0..64).filter(|_| self.junk != 0).filter_map(|it| Some((it, from(it)? % 64)))
        {
            moved.junk |= (self.junk >> from & 1) << lane;
            moved.computed |= (self.computed >> from & 1) << lane;
        }
        Self {
            origin: self.origin.in_lane(from(first_lane(moved.junk)).unwrap_or(0) % 64),
            ..moved
        }
    }
}

/// Marks by index. It grows only as far as junk has reached.
#[derive(Default)]
pub(crate) struct Marks(Vec<Mark>);

impl Marks {
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Mark {
        self.0.get(index).copied().unwrap_or_default()
    }

    #[inline(always)]
    fn junk(&self, index: usize) -> u64 {
        self.0.get(index).map_or(0, |mark| mark.junk)
    }

    /// Replaces the marks of `lanes`, apart from the bits that `kept` has.
    #[inline(always)]
    pub(crate) fn set(&mut self, index: usize, lanes: u64, kept: u32, mark: Mark) {
        if mark.junk & lanes != 0 || kept != 0 && self.junk(index) & lanes != 0 {
            self.merge(index, lanes, kept, mark.only(lanes));
        } else if let Some(old) = self.0.get_mut(index) {
            (old.junk, old.computed) = (old.junk & !lanes, old.computed & !lanes);
        }
    }

    fn merge(&mut self, index: usize, lanes: u64, kept: u32, new: Mark) {
        if self.0.len() <= index {
            self.0.resize(index + 1, Mark::default());
        }
        let old = self.0[index];
        let rest = old.only(lanes).map_bits(|bits| bits & kept);
        // One flag covers both parts. Where only one is a result, the other, a mere copy, is dropped.
        let (new, rest) =
            (new.only(new.computed | !rest.computed), rest.only(rest.computed | !new.computed));
        let both = Mark {
            bits: new.bits | rest.bits,
            beside: new.beside | rest.beside,
            ..new.only(rest.junk)
        };
        let new_alone = Mark { beside: new.beside | kept, ..new.only(!rest.junk) };
        let rest_alone = Mark { beside: rest.beside | !kept, ..rest.only(!new.junk) };
        self.0[index] = new_alone.or(both).or(rest_alone).or(old.only(!lanes));
    }
}

#[derive(Default)]
pub(crate) struct Taint {
    /// The wave runs the variant with steps, from its next instruction on.
    is_active: bool,
    vectors: Marks,
    scalars: Marks,
    /// The vector and the scalar registers that hold any.
    pub(crate) sieves: [Sieve; 2],
    /// By word, the junk that was stored to scratch.
    pub(crate) scratch: Marks,
}

impl Taint {
    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        self.is_active
    }

    #[inline(always)]
    pub(crate) fn reset(&mut self) {
        if std::mem::take(&mut self.is_active) {
            self.forget();
            self.scratch.0.clear();
        }
    }

    pub(crate) fn activate(&mut self) {
        self.is_active = true;
    }

    /// Takes every register to be initialised, while staying in the variant that the wave is running.
    pub(crate) fn forget(&mut self) {
        self.vectors.0.clear();
        self.scalars.0.clear();
        self.sieves = Default::default();
    }

    #[inline(always)]
    pub(crate) fn vector(&self, register: Register) -> Mark {
        self.vectors.get(register.into())
    }

    #[inline(always)]
    pub(crate) fn vector_junk(&self, register: Register) -> u64 {
        self.vectors.junk(register.into())
    }

    #[inline(always)]
    pub(crate) fn scalar(&self, register: u8) -> Mark {
        self.scalars.get(register.into())
    }

    #[inline(always)]
    pub(crate) fn scalar_junk(&self, register: u8) -> u64 {
        self.scalars.junk(register.into())
    }

    /// Replaces the marks of `lanes`.
    #[inline(always)]
    pub(crate) fn set(&mut self, register: Register, lanes: u64, mark: Mark) {
        self.set_part(register, lanes, 0, mark);
    }

    /// As [`Self::set`], but the bits that `kept` has stay as they are.
    #[inline(always)]
    pub(crate) fn set_part(&mut self, register: Register, lanes: u64, kept: u32, mark: Mark) {
        self.is_active |= mark.junk & lanes != 0;
        if mark.junk & lanes != 0 || self.vector_junk(register) & lanes != 0 {
            self.vectors.set(register.into(), lanes, kept, mark);
            self.sieves[0].update(&self.vectors.0, register.into(), |mark| mark.junk != 0);
        }
    }

    /// Marks the `word`th register that a load fills. `mark` counts bits from the first loaded.
    pub(crate) fn deliver(&mut self, transfer: &Transfer, word: u16, lanes: u64, mark: Mark) {
        let part = if let Action::Load { part, .. } = transfer.action { part } else { Part::Whole };
        let shift = if part.is_high() { 16 } else { 0 };
        let kept = if part.merges() { !(0xFFFF << shift) } else { 0 };
        let mark = mark.map_bits(|bits| (bits & transfer.word_mask()) << shift);
        self.set_part(transfer.dst + word, lanes, kept, mark);
    }

    /// The junk in the `word`th word that a store or atomic sends, counting from its first bit.
    pub(crate) fn outgoing(&self, transfer: &Transfer, word: u16) -> Mark {
        let shift = if transfer.action == (Action::Store { part: Part::High }) { 16 } else { 0 };
        self.vector(transfer.data + word).map_bits(|bits| bits >> shift & transfer.word_mask())
    }

    pub(crate) fn set_scalar(&mut self, register: u8, mark: Mark) {
        let mark = Mark { bits: !0, beside: 0, ..mark.only(u32::MAX.into()) };
        self.is_active |= mark.junk != 0;
        self.scalars.set(register.into(), !0, 0, mark);
        self.sieves[1].update(&self.scalars.0, register.into(), |mark| mark.junk != 0);
    }

    pub(crate) fn clear(&mut self, first: Register, words: u16, lanes: u64) {
        (first..first + words).for_each(|register| self.set(register, lanes, Mark::default()));
    }
}
