//! Each chip's hazards: the pairs of instructions that the hardware does not keep apart.
//!
//! The rows follow LLVM's `GCNHazardRecognizer` and `AMDGPUWaitSGPRHazards`. They leave out padding
//! that LLVM adds and AMD's hand-written kernels do without, and the rules that LLVM 19 lacks on chips
//! that it supports. `docs/wait-states.md` lists both.

use super::summary::class::*;
use super::summary::role::*;
use super::summary::{Operand, Summary};
use crate::arch::Pipeline::{self, *};
use crate::base::report::Level;

/// Two instructions that meet in a register.
pub(super) struct Pair<'a> {
    pub(super) pipeline: Pipeline,
    pub(super) is_wave64: bool,
    pub(super) first: &'a Summary,
    pub(super) second: &'a Summary,
    /// The operand of each.
    pub(super) operands: [&'a Operand; 2],
    /// What came before the first, oldest first.
    pub(super) before: &'a [Summary],
    pub(super) between: &'a [Summary],
}

/// The reads that expose a scalar register to a hazard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    /// Any by a vector instruction, for good.
    Ever,
    /// One as a lane mask by a wave of 64, until the register is written.
    AsMask,
}

pub(super) struct Row {
    pub(super) chips: &'static [Pipeline],
    /// The classes of the earlier instruction, and the roles of its operand.
    pub(super) first: (u64, u64),
    pub(super) second: (u64, u64),
    /// The largest distance that the row asks for.
    pub(super) reach: u8,
    /// The distance that one pair needs, if that varies.
    pub(super) needs: Option<fn(&Pair<'_>) -> u8>,
    /// The instructions that count towards the distance.
    pub(super) counts: u64,
    /// Any of these between the two ends the hazard.
    pub(super) cleared_by: u64,
    /// The wait that mends it, if wait states do not.
    pub(super) wait: Option<&'static str>,
    /// It applies only to a pair of scalar registers that a vector instruction has read before.
    pub(super) if_read: Option<Reading>,
    pub(super) level: Level,
    pub(super) advice: Option<&'static str>,
}

const fn row(chips: &'static [Pipeline], first: (u64, u64), second: (u64, u64), reach: u8) -> Row {
    Row {
        chips,
        first,
        second,
        reach,
        needs: None,
        counts: ANY,
        cleared_by: 0,
        wait: None,
        if_read: None,
        level: Level::Error,
        advice: None,
    }
}

impl Row {
    const fn needs(self, needs: fn(&Pair<'_>) -> u8) -> Self {
        Self { needs: Some(needs), ..self }
    }

    const fn waits(self, wait: &'static str, counts: u64, cleared_by: u64) -> Self {
        Self { wait: Some(wait), counts, cleared_by, ..self }
    }

    const fn once_read(self) -> Self {
        Self { if_read: Some(Reading::Ever), ..self.warns(FROM_LLVM_20) }
    }

    const fn once_a_mask(self) -> Self {
        Self { if_read: Some(Reading::AsMask), ..self.warns(FROM_LLVM_22) }
    }

    const fn warns(self, advice: &'static str) -> Self {
        Self { level: Level::Warning, advice: Some(advice), ..self }
    }
}

const GFX9: &[Pipeline] = &[Vega, Cdna1, Cdna2, Cdna3, Cdna4];
const FROM_CDNA1: &[Pipeline] = &[Cdna1, Cdna2, Cdna3, Cdna4];
const FROM_CDNA2: &[Pipeline] = &[Cdna2, Cdna3, Cdna4];
const FROM_CDNA3: &[Pipeline] = &[Cdna3, Cdna4];
const GFX11: &[Pipeline] = &[Rdna3, Rdna3Half];
const FROM_GFX11: &[Pipeline] = &[Rdna3, Rdna3Half, Rdna4];

const MEMORY: u64 = VMEM | LDS;
const WRITES_SCALAR: (u64, u64) = (VALU, SCALAR_OUT);
const WRITES_VECTOR: (u64, u64) = (VALU, VECTOR_OUT);
const PRODUCT: (u64, u64) = (MFMA, VECTOR_OUT);

const ONLY_LLVM: &str = "LLVM waits here. AMD's manual asks for that only if the register is the one that DPP permutes.";
const RARE: &str = "The hardware gets this wrong only with some timings. LLVM waits for it.";
const FROM_LLVM_20: &str = "The hardware gets this wrong only with some timings. LLVM 20 waits for it, and LLVM 19 does not.";
const FROM_LLVM_22: &str = "The hardware gets this wrong only with some timings. LLVM 22 waits for it, and earlier releases do not always.";

pub(super) static ROWS: &[Row] = &[
    // Scalar registers that vector instructions write.
    row(GFX9, WRITES_SCALAR, (VMEM, SCALAR_IN), 5),
    row(GFX9, WRITES_SCALAR, (LANE_MOVE, LANE_SELECT), 4),
    row(GFX9, WRITES_SCALAR, (DIV_FMAS, MASK), 4),
    row(GFX9, WRITES_SCALAR, (VALU, ZERO_FLAG), 5),
    row(GFX9, WRITES_SCALAR, (DPP, LANES), 5),
    row(FROM_CDNA1, WRITES_SCALAR, (MFMA, LANES), 4),
    row(&[Cdna1], WRITES_SCALAR, (ACC_WRITE, LANES), 4),
    row(FROM_CDNA3, WRITES_SCALAR, (VALU, CONSTANT), 2),
    row(FROM_CDNA3, WRITES_SCALAR, (LANE_MOVE | PERMLANE, LANES), 4),
    // Those that scalar instructions write.
    row(GFX9, (SALU, SCALAR_OUT), (EARLY_M0, SCALAR_IN), 1).needs(m0),
    row(GFX9, (SALU, SETTING_OUT), (SALU, SETTING_IN), 2),
    // Moves between lanes.
    row(GFX9, WRITES_VECTOR, (DPP, PERMUTED), 2),
    row(GFX9, WRITES_VECTOR, (DPP, UNPERMUTED), 2).warns(ONLY_LLVM),
    row(FROM_CDNA3, WRITES_VECTOR, (LANE_MOVE, VECTOR_IN), 1),
    row(&[Cdna4], WRITES_VECTOR, (PERMLANE, VECTOR_IN), 2),
    // Results that are not forwarded, and a store that has yet to read its data.
    row(FROM_CDNA3, (TRANS, VECTOR_OUT), (NOT_TRANS, VECTOR_IN), 1),
    row(FROM_CDNA3, (SHIFTS_RESULT, VECTOR_OUT), (VALU, VECTOR_IN), 1),
    row(FROM_CDNA3, (SHIFTS_RESULT, VECTOR_OUT), (MERGES, VECTOR_OUT), 1).warns(FROM_LLVM_20),
    row(FROM_CDNA2, (DOT, VECTOR_OUT), (ORDINARY | MEMORY, VECTOR_IN | VECTOR_OUT), 3).needs(dot),
    row(&[Vega, Cdna1, Cdna2], (WIDE_STORE, STORED), WRITES_VECTOR, 1),
    Row { cleared_by: DRAINS, ..row(FROM_CDNA3, (WIDE_STORE, STORED), WRITES_VECTOR, 2) },
    // Matrix products on gfx908.
    row(&[Cdna1], WRITES_VECTOR, (MFMA | ACC_WRITE, VGPR_IN), 2),
    row(&[Cdna1], PRODUCT, (MFMA, ADDEND), 2).needs(|it| if it.is_same() { 0 } else { 2 }),
    row(&[Cdna1], PRODUCT, (MFMA, FACTOR), 4),
    row(&[Cdna1], PRODUCT, (ACC_READ, VECTOR_IN), 18).needs(|it| it.first.passes + 2),
    row(&[Cdna1], PRODUCT, (ACC_WRITE, VECTOR_OUT), 15).needs(|it| it.first.passes - 1),
    row(&[Cdna1], (MFMA, ADDEND), (ACC_WRITE, VECTOR_OUT), 13)
        .needs(|it| it.first.passes.saturating_sub(3)),
    row(&[Cdna1], (ACC_WRITE, VECTOR_OUT), (MFMA, ADDEND), 1),
    row(&[Cdna1], (ACC_WRITE, VECTOR_OUT), (MFMA | ACC_READ, FACTOR), 3),
    row(&[Cdna1], (ACC_READ, VECTOR_OUT), (MEMORY, VECTOR_IN), 2),
    // Matrix products from gfx90a on.
    row(FROM_CDNA2, (NOT_DOT, VECTOR_OUT), (MFMA, VECTOR_IN), 2),
    row(FROM_CDNA2, PRODUCT, (MFMA, ADDEND), 18).needs(product_as_addend),
    row(FROM_CDNA2, PRODUCT, (MFMA, FACTOR), 20).needs(product_as_value),
    row(FROM_CDNA2, PRODUCT, (ORDINARY | MEMORY, VECTOR_IN | VECTOR_OUT), 20)
        .needs(product_as_value),
    row(FROM_CDNA2, (MFMA, ADDEND), (ORDINARY | MEMORY, VECTOR_OUT), 15).needs(addend_overwritten),
    row(FROM_CDNA2, (DGEMM, DOUBLES), (FMA64, DOUBLES), 2),
    // RDNA 3 and 4.
    row(FROM_GFX11, (CMPX, SCALAR_OUT), (PERMLANE, LANES), 1).waits("v_mov_b32", WORKING, 0),
    row(FROM_GFX11, (WMMA, VECTOR_OUT), (WMMA, FACTOR), 1).waits("v_nop", VALU, 0),
    row(&[Rdna3], (TRANS, VECTOR_OUT), (VALU, VECTOR_IN), 6)
        .needs(|it| if it.count(TRANS) > 1 { 0 } else { 6 })
        .waits("s_waitcnt_depctr depctr_va_vdst(0)", VALU, VA_VDST | MEMORY),
    row(GFX11, WRITES_VECTOR, (VALU, VECTOR_IN), 8)
        .needs(partial_forwarding)
        .waits("s_waitcnt_depctr depctr_va_vdst(0)", VALU, VA_VDST | MEMORY)
        .warns(RARE),
    row(GFX11, (SALU, SCALAR_OUT), (VALU | SALU, SCALAR_IN), 10)
        .needs(mask_overwritten)
        .waits("s_waitcnt_depctr depctr_sa_sdst(0)", ANY, SA_SDST)
        .once_a_mask(),
    row(GFX11, WRITES_SCALAR, (VALU, SCALAR_IN), 10)
        .needs(|it| if it.operands[0].is_vcc() { mask_overwritten(it) } else { 0 })
        .waits("s_waitcnt_depctr depctr_va_vcc(0)", ANY, VA_VCC)
        .once_a_mask(),
    row(GFX11, WRITES_SCALAR, (VALU, SCALAR_IN), 10)
        .needs(|it| if it.operands[0].is_vcc() { 0 } else { mask_overwritten(it) })
        .waits("s_waitcnt_depctr depctr_va_sdst(0)", ANY, VA_SDST)
        .once_a_mask(),
    row(&[Rdna4], (SALU, SCALAR_OUT), (VALU | SALU, SCALAR_IN), 10)
        .waits("s_wait_alu depctr_sa_sdst(0)", SALU, SA_SDST | SMEM | UNFLAT)
        .once_read(),
    row(&[Rdna4], WRITES_SCALAR, (VALU, SCALAR_IN), 10)
        .needs(|it| if it.operands[0].is_vcc() { undrained(it) } else { 0 })
        .waits("s_wait_alu depctr_va_vcc(0)", VALU, VA_VCC | SMEM | UNFLAT)
        .once_read(),
    row(&[Rdna4], WRITES_SCALAR, (VALU, SCALAR_IN), 10)
        .needs(|it| if it.operands[0].is_vcc() { 0 } else { undrained(it) })
        .waits("s_wait_alu depctr_va_sdst(0)", VALU, VA_SDST | SMEM | UNFLAT)
        .once_read(),
];

impl Pair<'_> {
    /// Whether the two operands are the very same registers.
    fn is_same(&self) -> bool {
        self.operands[0].registers == self.operands[1].registers
    }

    /// The wait states that pass beyond one for each instruction. LLVM counts none of them, and
    /// AMD's hand-written kernels rely on them.
    pub(super) fn stalls(&self) -> u8 {
        let stall = |it: &Summary| match it {
            // A product cannot start while another is making its passes.
            _ if it.is(MFMA) && self.second.is(MFMA) => it.passes - 1,
            _ if it.is(SLOW) && self.first.is(MFMA) => 3,
            _ => 0,
        };
        self.between.iter().map(stall).fold(0, u8::saturating_add)
    }

    /// Whether the wave meets a barrier between the two, or jumps forward over other code.
    pub(super) fn has_pause(&self) -> bool {
        let path = || [self.first].into_iter().chain(self.between).chain([self.second]);
        path().zip(path().skip(1)).any(|(it, next)| it.is(BARRIER) || next.pc > it.end)
    }

    /// Whether what the first writes was last used as a lane mask, if its block has used it at all.
    pub(super) fn was_mask(&self) -> Option<bool> {
        let has = |it: &Summary, roles| it.with_role(roles).any(|it| it.overlaps(self.operands[0]));
        let last = self.before.iter().rfind(|it| has(it, MASK | CARRY | SCALAR_OUT))?;
        Some(has(last, MASK | CARRY))
    }

    fn count(&self, classes: u64) -> usize {
        self.between.iter().filter(|it| it.is(classes)).count()
    }

    /// The cycle that gfx950's matrix core adds to all but its shortest products.
    fn extra_cycle(&self) -> u8 {
        (self.pipeline == Cdna4 && self.first.passes > 2).into()
    }
}

fn m0(pair: &Pair<'_>) -> u8 {
    pair.operands[1].is_m0().into()
}

/// A dot product's result is forwarded only to the sum of another of the same opcode.
fn dot(pair: &Pair<'_>) -> u8 {
    let chains = pair.operands[1].roles & (ADDEND | VECTOR_OUT) != 0;
    if chains && pair.first.opcode.id == pair.second.opcode.id { 0 } else { 3 }
}

/// One product's result is the next one's C. A chain on the very same registers is forwarded.
fn product_as_addend(pair: &Pair<'_>) -> u8 {
    let Pair { first, second, pipeline, .. } = *pair;
    let passes = first.passes;
    match pipeline {
        Cdna2 if first.is(DGEMM) && !second.is(DGEMM) => 0,
        _ if pair.is_same() && first.is(DGEMM) && second.is(DGEMM) && passes == 4 => 4,
        Cdna3 | Cdna4 if pair.is_same() && passes == 2 => 2,
        _ if pair.is_same() => 0,
        Cdna3 | Cdna4 if second.is(XDL) && !first.is(XDL) => 0,
        _ if first.is(DGEMM) => passes + u8::from(passes > 4),
        Cdna2 => passes + u8::from(second.is(DGEMM)),
        Cdna4 if second.is(XDL) => passes + 2,
        _ if first.is(XDL) => passes + 1 + pair.extra_cycle(),
        _ => passes,
    }
}

/// A product's result is read as anything but a C, or is overwritten.
fn product_as_value(pair: &Pair<'_>) -> u8 {
    let Pair { first, second, pipeline, .. } = *pair;
    let is_written = pair.operands[1].roles & VECTOR_OUT != 0;
    let is_stored = second.is(MEMORY) && !is_written;
    match first.passes {
        4 if first.is(DGEMM) => {
            if is_stored {
                9
            } else {
                6
            }
        }
        _ if first.is(DGEMM) && is_stored => 18,
        _ if first.is(DGEMM) && is_written => 11,
        passes if first.is(DGEMM) || pipeline == Cdna2 => passes + 3,
        passes if first.is(XDL) => passes + 3 + pair.extra_cycle(),
        passes => passes + 2,
    }
}

/// A product reads its C over all its passes.
fn addend_overwritten(pair: &Pair<'_>) -> u8 {
    let is_late = if pair.pipeline == Cdna2 { !pair.first.is(DGEMM) } else { pair.first.is(XDL) };
    if is_late { pair.first.passes - 1 } else { 0 }
}

/// A wave of 64 reads two fresh results, and a scalar instruction wrote `EXEC` between the two.
fn partial_forwarding(pair: &Pair<'_>) -> u8 {
    let sets_exec = |it: &Summary| it.is(SALU) && it.with_role(SCALAR_OUT).any(Operand::is_exec);
    let feeds = |it: &Summary, source: &Operand| {
        it.is(VALU) && it.with_role(VECTOR_OUT).any(|result| result.overlaps(source))
    };
    let vectors = |among: &[Summary]| among.iter().filter(|it| it.is(VALU)).count();
    let later = pair.between.iter().rposition(|it| {
        let mut others = pair.second.with_role(VECTOR_IN);
        others.any(|source| !source.overlaps(pair.operands[0]) && feeds(it, source))
    });
    let is_hazard = later.is_some_and(|at| {
        let (early, late) = (&pair.between[..at], &pair.between[at + 1..]);
        early.iter().any(sets_exec) && vectors(early) <= 2 && vectors(late) <= 4
    });
    if pair.is_wave64 && is_hazard { 8 } else { 0 }
}

/// The first overwrites a register that may have been read as a lane mask since its last write.
fn mask_overwritten(pair: &Pair<'_>) -> u8 {
    if pair.was_mask() == Some(false) { 0 } else { 10 }
}

/// A scalar instruction that reads a scalar register waits for those that vector instructions write.
fn undrained(pair: &Pair<'_>) -> u8 {
    let drains =
        |it: &Summary| it.is(SALU) && it.with_role(SCALAR_IN).any(|it| it.scalar_pairs() != 0);
    if pair.between.iter().any(drains) { 0 } else { 10 }
}
