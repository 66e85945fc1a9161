//! Scalar arithmetic and control flow.

use super::Encoding::{Sop1, Sop2, Sopc, Sopk, Sopp};
use super::{Meaning, Rows, ScalarAlu};
use crate::exec::lanes::Lane;
use crate::exec::scalar::{read, write};
use crate::op::{Handlers, plain};
use crate::vector::Lanes;
use crate::wave::{self, EXEC, M0, VCC, Wave};
use crate::written::low_bits;

/// Scalar instructions that do more than compute a value.
#[derive(Clone, Copy)]
pub(crate) enum Control {
    /// A relative branch. The handler tests this register, if any, and jumps.
    Branch(Option<u8>, Handlers),
    Call,
    GetPc,
    SetPc,
    SwapPc,
    End,
    Barrier,
    Wait,
    Sleep,
    Message,
    Trap,
    GetRegister,
    SetRegister {
        literal: bool,
    },
    /// A move whose source or destination is offset by `M0`.
    MoveRelative {
        source: bool,
        words: u8,
    },
    IndexingOn,
    IndexingOff,
    IndexingMode,
    SkipVector,
}

/// One row for each closure. In SOP1 the second operand is the destination's old value; in SOPK
/// the first is, and the second is the immediate.
macro_rules! rows {
    ($rows:ident, $encoding:ident, $wave:ident:
     $($number:literal $name:literal |$a:tt: $A:ty, $b:tt: $B:ty| -> $R:ty $body:block)*) => {$(
        $rows.add($encoding, $number, $name, Meaning::Scalar(ScalarAlu {
            result: <$R>::TYPE,
            sources: [<$A>::TYPE, <$B>::TYPE],
            handlers: plain!(|$wave, op| {
                let ($a, $b) = (read::<$A>($wave, op.scalar[0]), read::<$B>($wave, op.scalar[1]));
                let result: $R = $body;
                write($wave, op.scalar_dst, result)
            }),
        }));
    )*};
}

/// Sets `SCC` to whether `value` is non-zero.
#[inline(always)]
fn test<T: Lane>(wave: &mut Wave, value: T) -> T {
    wave.set_scc(value.bits() != 0);
    value
}

#[inline(always)]
fn flagged<T>(wave: &mut Wave, (value, flag): (T, bool)) -> T {
    wave.set_scc(flag);
    value
}

/// The low word, with `SCC` set if the exact result did not fit.
#[inline(always)]
fn carried(wave: &mut Wave, exact: i64) -> u32 {
    flagged(wave, (exact as u32, exact >> 32 != 0))
}

#[inline(always)]
fn set_exec(wave: &mut Wave, new: impl FnOnce(u64) -> u64) -> u64 {
    let old = wave.exec();
    let new = test(wave, new(old));
    wave.set_pair(EXEC, new);
    old
}

fn extract(value: u64, field: u32, offset_mask: u32) -> u64 {
    value >> (field & offset_mask) & low_bits((field >> 16 & 127).into())
}

fn extract_signed(value: i64, field: u32, offset_mask: u32) -> i64 {
    let spare = 64 - (field >> 16 & 127).min(64);
    (value >> (field & offset_mask)).checked_shl(spare).map_or(0, |high| high >> spare)
}

/// A bit's position, or -1 if the search ran off the end.
pub(super) fn position(found: u32, width: u32) -> u32 {
    if found == width { !0 } else { found }
}

fn quads(value: u64) -> u64 {
    Lanes(value).fold(0, |mask, bit| mask | 1 << (bit / 4))
}

fn spread(value: u64, times: usize) -> u64 {
    Lanes(value).fold(0, |mask, bit| mask | low_bits(times as u64) << (bit * times))
}

pub(super) fn add(rows: &mut Rows) {
    binary(rows);
    unary(rows);
    comparisons(rows);
    control(rows);
}

fn binary(rows: &mut Rows) {
    rows! { rows, Sop2, w:
        0 "s_add_u32" |a: u32, b: u32| -> u32 { flagged(w, a.overflowing_add(b)) }
        1 "s_sub_u32" |a: u32, b: u32| -> u32 { flagged(w, a.overflowing_sub(b)) }
        2 "s_add_i32" |a: i32, b: i32| -> i32 { flagged(w, a.overflowing_add(b)) }
        3 "s_sub_i32" |a: i32, b: i32| -> i32 { flagged(w, a.overflowing_sub(b)) }
        4 "s_addc_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 + b as i64 + w.scc() as i64) }
        5 "s_subb_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 - b as i64 - w.scc() as i64) }
        6 "s_min_i32" |a: i32, b: i32| -> i32 { flagged(w, (a.min(b), a < b)) }
        7 "s_min_u32" |a: u32, b: u32| -> u32 { flagged(w, (a.min(b), a < b)) }
        8 "s_max_i32" |a: i32, b: i32| -> i32 { flagged(w, (a.max(b), a > b)) }
        9 "s_max_u32" |a: u32, b: u32| -> u32 { flagged(w, (a.max(b), a > b)) }
        10 "s_cselect_b32" |a: u32, b: u32| -> u32 { if w.scc() { a } else { b } }
        11 "s_cselect_b64" |a: u64, b: u64| -> u64 { if w.scc() { a } else { b } }
        12 "s_and_b32" |a: u32, b: u32| -> u32 { test(w, a & b) }
        13 "s_and_b64" |a: u64, b: u64| -> u64 { test(w, a & b) }
        14 "s_or_b32" |a: u32, b: u32| -> u32 { test(w, a | b) }
        15 "s_or_b64" |a: u64, b: u64| -> u64 { test(w, a | b) }
        16 "s_xor_b32" |a: u32, b: u32| -> u32 { test(w, a ^ b) }
        17 "s_xor_b64" |a: u64, b: u64| -> u64 { test(w, a ^ b) }
        18 "s_andn2_b32" |a: u32, b: u32| -> u32 { test(w, a & !b) }
        19 "s_andn2_b64" |a: u64, b: u64| -> u64 { test(w, a & !b) }
        20 "s_orn2_b32" |a: u32, b: u32| -> u32 { test(w, a | !b) }
        21 "s_orn2_b64" |a: u64, b: u64| -> u64 { test(w, a | !b) }
        22 "s_nand_b32" |a: u32, b: u32| -> u32 { test(w, !(a & b)) }
        23 "s_nand_b64" |a: u64, b: u64| -> u64 { test(w, !(a & b)) }
        24 "s_nor_b32" |a: u32, b: u32| -> u32 { test(w, !(a | b)) }
        25 "s_nor_b64" |a: u64, b: u64| -> u64 { test(w, !(a | b)) }
        26 "s_xnor_b32" |a: u32, b: u32| -> u32 { test(w, !(a ^ b)) }
        27 "s_xnor_b64" |a: u64, b: u64| -> u64 { test(w, !(a ^ b)) }
        28 "s_lshl_b32" |a: u32, b: u32| -> u32 { test(w, a.wrapping_shl(b)) }
        29 "s_lshl_b64" |a: u64, b: u32| -> u64 { test(w, a.wrapping_shl(b)) }
        30 "s_lshr_b32" |a: u32, b: u32| -> u32 { test(w, a.wrapping_shr(b)) }
        31 "s_lshr_b64" |a: u64, b: u32| -> u64 { test(w, a.wrapping_shr(b)) }
        32 "s_ashr_i32" |a: i32, b: u32| -> i32 { test(w, a.wrapping_shr(b)) }
        33 "s_ashr_i64" |a: i64, b: u32| -> i64 { test(w, a.wrapping_shr(b)) }
        34 "s_bfm_b32" |a: u32, b: u32| -> u32 { (1u32.wrapping_shl(a) - 1).wrapping_shl(b) }
        35 "s_bfm_b64" |a: u32, b: u32| -> u64 { (1u64.wrapping_shl(a) - 1).wrapping_shl(b) }
        36 "s_mul_i32" |a: i32, b: i32| -> i32 { a.wrapping_mul(b) }
        37 "s_bfe_u32" |a: u32, b: u32| -> u32 { test(w, extract(a.into(), b, 31) as u32) }
        38 "s_bfe_i32" |a: i32, b: u32| -> i32 { test(w, extract_signed(a.into(), b, 31) as i32) }
        39 "s_bfe_u64" |a: u64, b: u32| -> u64 { test(w, extract(a, b, 63)) }
        40 "s_bfe_i64" |a: i64, b: u32| -> i64 { test(w, extract_signed(a, b, 63)) }
        42 "s_absdiff_i32" |a: i32, b: i32| -> i32 { test(w, a.wrapping_sub(b).wrapping_abs()) }
        44 "s_mul_hi_u32" |a: u32, b: u32| -> u32 { ((a as u64 * b as u64) >> 32) as u32 }
        45 "s_mul_hi_i32" |a: i32, b: i32| -> i32 { ((a as i64 * b as i64) >> 32) as i32 }
        46 "s_lshl1_add_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 * 2 + b as i64) }
        47 "s_lshl2_add_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 * 4 + b as i64) }
        48 "s_lshl3_add_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 * 8 + b as i64) }
        49 "s_lshl4_add_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 * 16 + b as i64) }
        50 "s_pack_ll_b32_b16" |a: u32, b: u32| -> u32 { a & 0xFFFF | b << 16 }
        51 "s_pack_lh_b32_b16" |a: u32, b: u32| -> u32 { a & 0xFFFF | b & !0xFFFF }
        52 "s_pack_hh_b32_b16" |a: u32, b: u32| -> u32 { a >> 16 | b & !0xFFFF }
    }
    rows! { rows, Sopk, w:
        0 "s_movk_i32" |_: (), k: i32| -> i32 { k }
        1 "s_cmovk_i32" |d: i32, k: i32| -> i32 { if w.scc() { k } else { d } }
        14 "s_addk_i32" |d: i32, k: i32| -> i32 { flagged(w, d.overflowing_add(k)) }
        15 "s_mulk_i32" |d: i32, k: i32| -> i32 { d.wrapping_mul(k) }
    }
}

fn unary(rows: &mut Rows) {
    rows! { rows, Sop1, w:
        0 "s_mov_b32" |a: u32, _: ()| -> u32 { a }
        1 "s_mov_b64" |a: u64, _: ()| -> u64 { a }
        2 "s_cmov_b32" |a: u32, d: u32| -> u32 { if w.scc() { a } else { d } }
        3 "s_cmov_b64" |a: u64, d: u64| -> u64 { if w.scc() { a } else { d } }
        4 "s_not_b32" |a: u32, _: ()| -> u32 { test(w, !a) }
        5 "s_not_b64" |a: u64, _: ()| -> u64 { test(w, !a) }
        6 "s_wqm_b32" |a: u32, _: ()| -> u32 { test(w, spread(quads(a.into()), 4) as u32) }
        7 "s_wqm_b64" |a: u64, _: ()| -> u64 { test(w, spread(quads(a), 4)) }
        8 "s_brev_b32" |a: u32, _: ()| -> u32 { a.reverse_bits() }
        9 "s_brev_b64" |a: u64, _: ()| -> u64 { a.reverse_bits() }
        10 "s_bcnt0_i32_b32" |a: u32, _: ()| -> u32 { test(w, a.count_zeros()) }
        11 "s_bcnt0_i32_b64" |a: u64, _: ()| -> u32 { test(w, a.count_zeros()) }
        12 "s_bcnt1_i32_b32" |a: u32, _: ()| -> u32 { test(w, a.count_ones()) }
        13 "s_bcnt1_i32_b64" |a: u64, _: ()| -> u32 { test(w, a.count_ones()) }
        14 "s_ff0_i32_b32" |a: u32, _: ()| -> u32 { position(a.trailing_ones(), 32) }
        15 "s_ff0_i32_b64" |a: u64, _: ()| -> u32 { position(a.trailing_ones(), 64) }
        16 "s_ff1_i32_b32" |a: u32, _: ()| -> u32 { position(a.trailing_zeros(), 32) }
        17 "s_ff1_i32_b64" |a: u64, _: ()| -> u32 { position(a.trailing_zeros(), 64) }
        18 "s_flbit_i32_b32" |a: u32, _: ()| -> u32 { position(a.leading_zeros(), 32) }
        19 "s_flbit_i32_b64" |a: u64, _: ()| -> u32 { position(a.leading_zeros(), 64) }
        20 "s_flbit_i32" |a: i32, _: ()| -> u32 { position((a ^ a >> 31).leading_zeros(), 32) }
        21 "s_flbit_i32_i64" |a: i64, _: ()| -> u32 { position((a ^ a >> 63).leading_zeros(), 64) }
        22 "s_sext_i32_i8" |a: u32, _: ()| -> i32 { a as i8 as i32 }
        23 "s_sext_i32_i16" |a: u32, _: ()| -> i32 { a as i16 as i32 }
        24 "s_bitset0_b32" |a: u32, d: u32| -> u32 { d & !1u32.wrapping_shl(a) }
        25 "s_bitset0_b64" |a: u32, d: u64| -> u64 { d & !1u64.wrapping_shl(a) }
        26 "s_bitset1_b32" |a: u32, d: u32| -> u32 { d | 1u32.wrapping_shl(a) }
        27 "s_bitset1_b64" |a: u32, d: u64| -> u64 { d | 1u64.wrapping_shl(a) }
        32 "s_and_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| a & exec) }
        33 "s_or_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| a | exec) }
        34 "s_xor_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| a ^ exec) }
        35 "s_andn2_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| a & !exec) }
        36 "s_orn2_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| a | !exec) }
        37 "s_nand_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| !(a & exec)) }
        38 "s_nor_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| !(a | exec)) }
        39 "s_xnor_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| !(a ^ exec)) }
        40 "s_quadmask_b32" |a: u32, _: ()| -> u32 { test(w, quads(a.into()) as u32) }
        41 "s_quadmask_b64" |a: u64, _: ()| -> u64 { test(w, quads(a)) }
        48 "s_abs_i32" |a: i32, _: ()| -> i32 { test(w, a.wrapping_abs()) }
        50 "s_set_gpr_idx_idx" |a: u32, _: ()| -> () { w.set_word(M0, w.word(M0) & !255 | a & 255) }
        51 "s_andn1_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| !a & exec) }
        52 "s_orn1_saveexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| !a | exec) }
        53 "s_andn1_wrexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| !a & exec); w.exec() }
        54 "s_andn2_wrexec_b64" |a: u64, _: ()| -> u64 { set_exec(w, |exec| a & !exec); w.exec() }
        55 "s_bitreplicate_b64_b32" |a: u32, _: ()| -> u64 { spread(a.into(), 2) }
    }
}

fn comparisons(rows: &mut Rows) {
    rows! { rows, Sopc, w:
        0 "s_cmp_eq_i32" |a: i32, b: i32| -> () { w.set_scc(a == b) }
        1 "s_cmp_lg_i32" |a: i32, b: i32| -> () { w.set_scc(a != b) }
        2 "s_cmp_gt_i32" |a: i32, b: i32| -> () { w.set_scc(a > b) }
        3 "s_cmp_ge_i32" |a: i32, b: i32| -> () { w.set_scc(a >= b) }
        4 "s_cmp_lt_i32" |a: i32, b: i32| -> () { w.set_scc(a < b) }
        5 "s_cmp_le_i32" |a: i32, b: i32| -> () { w.set_scc(a <= b) }
        6 "s_cmp_eq_u32" |a: u32, b: u32| -> () { w.set_scc(a == b) }
        7 "s_cmp_lg_u32" |a: u32, b: u32| -> () { w.set_scc(a != b) }
        8 "s_cmp_gt_u32" |a: u32, b: u32| -> () { w.set_scc(a > b) }
        9 "s_cmp_ge_u32" |a: u32, b: u32| -> () { w.set_scc(a >= b) }
        10 "s_cmp_lt_u32" |a: u32, b: u32| -> () { w.set_scc(a < b) }
        11 "s_cmp_le_u32" |a: u32, b: u32| -> () { w.set_scc(a <= b) }
        12 "s_bitcmp0_b32" |a: u32, b: u32| -> () { w.set_scc(a.wrapping_shr(b) & 1 == 0) }
        13 "s_bitcmp1_b32" |a: u32, b: u32| -> () { w.set_scc(a.wrapping_shr(b) & 1 != 0) }
        14 "s_bitcmp0_b64" |a: u64, b: u32| -> () { w.set_scc(a.wrapping_shr(b) & 1 == 0) }
        15 "s_bitcmp1_b64" |a: u64, b: u32| -> () { w.set_scc(a.wrapping_shr(b) & 1 != 0) }
        18 "s_cmp_eq_u64" |a: u64, b: u64| -> () { w.set_scc(a == b) }
        19 "s_cmp_lg_u64" |a: u64, b: u64| -> () { w.set_scc(a != b) }
    }
    rows! { rows, Sopk, w:
        2 "s_cmpk_eq_i32" |d: i32, k: i32| -> () { w.set_scc(d == k) }
        3 "s_cmpk_lg_i32" |d: i32, k: i32| -> () { w.set_scc(d != k) }
        4 "s_cmpk_gt_i32" |d: i32, k: i32| -> () { w.set_scc(d > k) }
        5 "s_cmpk_ge_i32" |d: i32, k: i32| -> () { w.set_scc(d >= k) }
        6 "s_cmpk_lt_i32" |d: i32, k: i32| -> () { w.set_scc(d < k) }
        7 "s_cmpk_le_i32" |d: i32, k: i32| -> () { w.set_scc(d <= k) }
        8 "s_cmpk_eq_u32" |d: u32, k: u16| -> () { w.set_scc(d == k as u32) }
        9 "s_cmpk_lg_u32" |d: u32, k: u16| -> () { w.set_scc(d != k as u32) }
        10 "s_cmpk_gt_u32" |d: u32, k: u16| -> () { w.set_scc(d > k as u32) }
        11 "s_cmpk_ge_u32" |d: u32, k: u16| -> () { w.set_scc(d >= k as u32) }
        12 "s_cmpk_lt_u32" |d: u32, k: u16| -> () { w.set_scc(d < k as u32) }
        13 "s_cmpk_le_u32" |d: u32, k: u16| -> () { w.set_scc(d <= k as u32) }
    }
}

fn control(rows: &mut Rows) {
    use Control::*;
    macro_rules! branch {
        ($register:expr, |$wave:ident| $taken:expr) => {
            Branch(
                $register,
                plain!(|$wave, op| if $taken {
                    $wave.pc = op.immediate
                }),
            )
        };
    }
    let controls = [
        (Sopk, 17, "s_getreg_b32", GetRegister),
        (Sopk, 18, "s_setreg_b32", SetRegister { literal: false }),
        (Sopk, 20, "s_setreg_imm32_b32", SetRegister { literal: true }),
        (Sopk, 21, "s_call_b64", Call),
        (Sop1, 28, "s_getpc_b64", GetPc),
        (Sop1, 29, "s_setpc_b64", SetPc),
        (Sop1, 30, "s_swappc_b64", SwapPc),
        (Sop1, 42, "s_movrels_b32", MoveRelative { source: true, words: 1 }),
        (Sop1, 43, "s_movrels_b64", MoveRelative { source: true, words: 2 }),
        (Sop1, 44, "s_movreld_b32", MoveRelative { source: false, words: 1 }),
        (Sop1, 45, "s_movreld_b64", MoveRelative { source: false, words: 2 }),
        (Sopc, 16, "s_setvskip", SkipVector),
        (Sopc, 17, "s_set_gpr_idx_on", IndexingOn),
        (Sopp, 1, "s_endpgm", End),
        (Sopp, 2, "s_branch", Branch(None, plain!(|w, op| w.pc = op.immediate))),
        (Sopp, 4, "s_cbranch_scc0", branch!(Some(wave::SCC), |w| !w.scc())),
        (Sopp, 5, "s_cbranch_scc1", branch!(Some(wave::SCC), |w| w.scc())),
        (Sopp, 6, "s_cbranch_vccz", branch!(Some(VCC), |w| w.pair(VCC) == 0)),
        (Sopp, 7, "s_cbranch_vccnz", branch!(Some(VCC), |w| w.pair(VCC) != 0)),
        (Sopp, 8, "s_cbranch_execz", branch!(Some(EXEC), |w| w.exec() == 0)),
        (Sopp, 9, "s_cbranch_execnz", branch!(Some(EXEC), |w| w.exec() != 0)),
        (Sopp, 10, "s_barrier", Barrier),
        (Sopp, 12, "s_waitcnt", Wait),
        (Sopp, 14, "s_sleep", Sleep),
        (Sopp, 16, "s_sendmsg", Message),
        (Sopp, 18, "s_trap", Trap),
        (Sopp, 27, "s_endpgm_saved", End),
        (Sopp, 28, "s_set_gpr_idx_off", IndexingOff),
        (Sopp, 29, "s_set_gpr_idx_mode", IndexingMode),
        (Sopp, 30, "s_endpgm_ordered_ps_done", End),
    ];
    for (encoding, number, name, control) in controls {
        rows.add(encoding, number, name, Meaning::Control(control));
    }

    // The debugger's branches are never taken, since no debugger is attached.
    let hints = [
        (0, "s_nop"),
        (3, "s_wakeup"),
        (15, "s_setprio"),
        (19, "s_icache_inv"),
        (20, "s_incperflevel"),
        (21, "s_decperflevel"),
        (22, "s_ttracedata"),
        (23, "s_cbranch_cdbgsys"),
        (24, "s_cbranch_cdbguser"),
        (25, "s_cbranch_cdbgsys_or_user"),
        (26, "s_cbranch_cdbgsys_and_user"),
    ];
    for (number, name) in hints {
        rows.add(Sopp, number, name, Meaning::Nothing);
    }

    let unsupported = [
        (Sop2, 41, "s_cbranch_g_fork"),
        (Sop2, 43, "s_rfe_restore_b64"),
        (Sopk, 16, "s_cbranch_i_fork"),
        (Sop1, 31, "s_rfe_b64"),
        (Sop1, 46, "s_cbranch_join"),
        (Sopp, 11, "s_setkill"),
        (Sopp, 13, "s_sethalt"),
        (Sopp, 17, "s_sendmsghalt"),
    ];
    for (encoding, number, name) in unsupported {
        rows.add(encoding, number, name, Meaning::Unsupported);
    }
}
