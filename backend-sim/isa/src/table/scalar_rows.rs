//! Scalar integer arithmetic.

use super::operation::{Meaning, Rows, ScalarAlu};
use crate::base::lane::Lane;
use crate::base::vector::Lanes;
use crate::base::written::low_bits;
use crate::exec::scalar::{read, write};
use crate::instruction::effects::Rule;
use crate::instruction::registers::{EXEC, M0};
use crate::state::op::{Scalar, plain};
use crate::state::wave::Wave;

/// One row for each closure, with its [`Rule`] in brackets unless it computes and sets `SCC`.
/// In SOP1 the second operand is the destination's old value; in SOPK
/// the first is, and the second is the immediate.
macro_rules! rows {
    ($rows:ident, $wave:ident:
     $($name:literal $([$rule:expr])? |$a:tt: $A:ty, $b:tt: $B:ty| -> $R:ty $body:block)*) => {$(
        $rows.add($name, Meaning::Scalar(ScalarAlu {
            result: <$R>::TYPE,
            sources: [<$A>::TYPE, <$B>::TYPE],
            handlers: plain!(|$wave, op| {
                let ($a, $b) = (read::<$A>($wave, op.scalar[0]), read::<$B>($wave, op.scalar[1]));
                let result: $R = $body;
                write($wave, op.scalar_dst, result)
            }),
        }))$(.rule($rule))?;
    )*};
}

const LEAVES_SCC: Rule = Rule::Scalar { reads_scc: false, sets_scc: false };
const CARRIES: Rule = Rule::Scalar { reads_scc: true, sets_scc: true };

/// An AND of the operands, each inverted or not. An OR is one with both inverted.
const fn and(first: bool, second: bool) -> Rule {
    Rule::And { invert: [first, second], into_exec: false }
}

/// As [`and`], with `EXEC` as the second operand and the result.
const fn and_exec(first: bool, second: bool) -> Rule {
    Rule::And { invert: [first, second], into_exec: true }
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
fn set_exec<T: Lane>(wave: &mut Wave, new: impl FnOnce(T) -> T) -> T {
    let old = read(wave, Scalar::register(EXEC));
    let new = test(wave, new(old));
    write(wave, EXEC, new);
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
}

fn binary(rows: &mut Rows) {
    rows! { rows, w:
        "s_add_u32" |a: u32, b: u32| -> u32 { flagged(w, a.overflowing_add(b)) }
        "s_sub_u32" |a: u32, b: u32| -> u32 { flagged(w, a.overflowing_sub(b)) }
        "s_add_i32" |a: i32, b: i32| -> i32 { flagged(w, a.overflowing_add(b)) }
        "s_sub_i32" |a: i32, b: i32| -> i32 { flagged(w, a.overflowing_sub(b)) }
        "s_addc_u32" [CARRIES] |a: u32, b: u32| -> u32 { carried(w, a as i64 + b as i64 + w.scc() as i64) }
        "s_subb_u32" [CARRIES] |a: u32, b: u32| -> u32 { carried(w, a as i64 - b as i64 - w.scc() as i64) }
        "s_min_i32" |a: i32, b: i32| -> i32 { flagged(w, (a.min(b), a < b)) }
        "s_min_u32" |a: u32, b: u32| -> u32 { flagged(w, (a.min(b), a < b)) }
        "s_max_i32" |a: i32, b: i32| -> i32 { flagged(w, (a.max(b), a > b)) }
        "s_max_u32" |a: u32, b: u32| -> u32 { flagged(w, (a.max(b), a > b)) }
        "s_cselect_b32" [Rule::ScalarSelect] |a: u32, b: u32| -> u32 { if w.scc() { a } else { b } }
        "s_cselect_b64" [Rule::ScalarSelect] |a: u64, b: u64| -> u64 { if w.scc() { a } else { b } }
        "s_and_b32" [and(false, false)] |a: u32, b: u32| -> u32 { test(w, a & b) }
        "s_and_b64" [and(false, false)] |a: u64, b: u64| -> u64 { test(w, a & b) }
        "s_or_b32" [and(true, true)] |a: u32, b: u32| -> u32 { test(w, a | b) }
        "s_or_b64" [and(true, true)] |a: u64, b: u64| -> u64 { test(w, a | b) }
        "s_xor_b32" [Rule::ScalarXor] |a: u32, b: u32| -> u32 { test(w, a ^ b) }
        "s_xor_b64" [Rule::ScalarXor] |a: u64, b: u64| -> u64 { test(w, a ^ b) }
        "s_andn2_b32" [and(false, true)] |a: u32, b: u32| -> u32 { test(w, a & !b) }
        "s_andn2_b64" [and(false, true)] |a: u64, b: u64| -> u64 { test(w, a & !b) }
        "s_orn2_b32" [and(true, false)] |a: u32, b: u32| -> u32 { test(w, a | !b) }
        "s_orn2_b64" [and(true, false)] |a: u64, b: u64| -> u64 { test(w, a | !b) }
        "s_nand_b32" [and(false, false)] |a: u32, b: u32| -> u32 { test(w, !(a & b)) }
        "s_nand_b64" [and(false, false)] |a: u64, b: u64| -> u64 { test(w, !(a & b)) }
        "s_nor_b32" [and(true, true)] |a: u32, b: u32| -> u32 { test(w, !(a | b)) }
        "s_nor_b64" [and(true, true)] |a: u64, b: u64| -> u64 { test(w, !(a | b)) }
        "s_xnor_b32" [Rule::ScalarXor] |a: u32, b: u32| -> u32 { test(w, !(a ^ b)) }
        "s_xnor_b64" [Rule::ScalarXor] |a: u64, b: u64| -> u64 { test(w, !(a ^ b)) }
        "s_lshl_b32" |a: u32, b: u32| -> u32 { test(w, a.wrapping_shl(b)) }
        "s_lshl_b64" |a: u64, b: u32| -> u64 { test(w, a.wrapping_shl(b)) }
        "s_lshr_b32" |a: u32, b: u32| -> u32 { test(w, a.wrapping_shr(b)) }
        "s_lshr_b64" |a: u64, b: u32| -> u64 { test(w, a.wrapping_shr(b)) }
        "s_ashr_i32" |a: i32, b: u32| -> i32 { test(w, a.wrapping_shr(b)) }
        "s_ashr_i64" |a: i64, b: u32| -> i64 { test(w, a.wrapping_shr(b)) }
        "s_bfm_b32" [LEAVES_SCC] |a: u32, b: u32| -> u32 { (1u32.wrapping_shl(a) - 1).wrapping_shl(b) }
        "s_bfm_b64" [LEAVES_SCC] |a: u32, b: u32| -> u64 { (1u64.wrapping_shl(a) - 1).wrapping_shl(b) }
        "s_mul_i32" [LEAVES_SCC] |a: i32, b: i32| -> i32 { a.wrapping_mul(b) }
        "s_bfe_u32" |a: u32, b: u32| -> u32 { test(w, extract(a.into(), b, 31) as u32) }
        "s_bfe_i32" |a: i32, b: u32| -> i32 { test(w, extract_signed(a.into(), b, 31) as i32) }
        "s_bfe_u64" |a: u64, b: u32| -> u64 { test(w, extract(a, b, 63)) }
        "s_bfe_i64" |a: i64, b: u32| -> i64 { test(w, extract_signed(a, b, 63)) }
        "s_absdiff_i32" |a: i32, b: i32| -> i32 { test(w, a.wrapping_sub(b).wrapping_abs()) }
        "s_mul_hi_u32" [LEAVES_SCC] |a: u32, b: u32| -> u32 { ((a as u64 * b as u64) >> 32) as u32 }
        "s_mul_hi_i32" [LEAVES_SCC] |a: i32, b: i32| -> i32 { ((a as i64 * b as i64) >> 32) as i32 }
        "s_lshl1_add_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 * 2 + b as i64) }
        "s_lshl2_add_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 * 4 + b as i64) }
        "s_lshl3_add_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 * 8 + b as i64) }
        "s_lshl4_add_u32" |a: u32, b: u32| -> u32 { carried(w, a as i64 * 16 + b as i64) }
        "s_pack_ll_b32_b16" [Rule::Clean] |a: u32, b: u32| -> u32 { a & 0xFFFF | b << 16 }
        "s_pack_lh_b32_b16" [Rule::Clean] |a: u32, b: u32| -> u32 { a & 0xFFFF | b & !0xFFFF }
        "s_pack_hl_b32_b16" [Rule::Clean] |a: u32, b: u32| -> u32 { a >> 16 | b << 16 }
        "s_pack_hh_b32_b16" [Rule::Clean] |a: u32, b: u32| -> u32 { a >> 16 | b & !0xFFFF }
        "s_add_nc_u64" [LEAVES_SCC] |a: u64, b: u64| -> u64 { a.wrapping_add(b) }
        "s_sub_nc_u64" [LEAVES_SCC] |a: u64, b: u64| -> u64 { a.wrapping_sub(b) }
        "s_mul_u64" [LEAVES_SCC] |a: u64, b: u64| -> u64 { a.wrapping_mul(b) }
        "s_movk_i32" [LEAVES_SCC] |_: (), k: i32| -> i32 { k }
        "s_cmovk_i32" [Rule::Clean] |d: i32, k: i32| -> i32 { if w.scc() { k } else { d } }
        "s_addk_i32" |d: i32, k: i32| -> i32 { flagged(w, d.overflowing_add(k)) }
        "s_mulk_i32" [LEAVES_SCC] |d: i32, k: i32| -> i32 { d.wrapping_mul(k) }
    }
}

fn unary(rows: &mut Rows) {
    rows! { rows, w:
        "s_mov_b32" [Rule::Copy(0)] |a: u32, _: ()| -> u32 { a }
        "s_mov_b64" [Rule::Copy(0)] |a: u64, _: ()| -> u64 { a }
        "s_cmov_b32" [Rule::Clean] |a: u32, d: u32| -> u32 { if w.scc() { a } else { d } }
        "s_cmov_b64" [Rule::Clean] |a: u64, d: u64| -> u64 { if w.scc() { a } else { d } }
        "s_not_b32" [Rule::Copy(0)] |a: u32, _: ()| -> u32 { test(w, !a) }
        "s_not_b64" [Rule::Copy(0)] |a: u64, _: ()| -> u64 { test(w, !a) }
        "s_wqm_b32" |a: u32, _: ()| -> u32 { test(w, spread(quads(a.into()), 4) as u32) }
        "s_wqm_b64" |a: u64, _: ()| -> u64 { test(w, spread(quads(a), 4)) }
        "s_brev_b32" [LEAVES_SCC] |a: u32, _: ()| -> u32 { a.reverse_bits() }
        "s_brev_b64" [LEAVES_SCC] |a: u64, _: ()| -> u64 { a.reverse_bits() }
        "s_bcnt0_i32_b32" |a: u32, _: ()| -> u32 { test(w, a.count_zeros()) }
        "s_bcnt0_i32_b64" |a: u64, _: ()| -> u32 { test(w, a.count_zeros()) }
        "s_bcnt1_i32_b32" |a: u32, _: ()| -> u32 { test(w, a.count_ones()) }
        "s_bcnt1_i32_b64" |a: u64, _: ()| -> u32 { test(w, a.count_ones()) }
        "s_ff0_i32_b32" [LEAVES_SCC] |a: u32, _: ()| -> u32 { position(a.trailing_ones(), 32) }
        "s_ff0_i32_b64" [LEAVES_SCC] |a: u64, _: ()| -> u32 { position(a.trailing_ones(), 64) }
        "s_ff1_i32_b32" [LEAVES_SCC] |a: u32, _: ()| -> u32 { position(a.trailing_zeros(), 32) }
        "s_ff1_i32_b64" [LEAVES_SCC] |a: u64, _: ()| -> u32 { position(a.trailing_zeros(), 64) }
        "s_flbit_i32_b32" [LEAVES_SCC] |a: u32, _: ()| -> u32 { position(a.leading_zeros(), 32) }
        "s_flbit_i32_b64" [LEAVES_SCC] |a: u64, _: ()| -> u32 { position(a.leading_zeros(), 64) }
        "s_flbit_i32" [LEAVES_SCC] |a: i32, _: ()| -> u32 { position((a ^ a >> 31).leading_zeros(), 32) }
        "s_flbit_i32_i64" [LEAVES_SCC] |a: i64, _: ()| -> u32 { position((a ^ a >> 63).leading_zeros(), 64) }
        "s_sext_i32_i8" [LEAVES_SCC] |a: u32, _: ()| -> i32 { a as i8 as i32 }
        "s_sext_i32_i16" [LEAVES_SCC] |a: u32, _: ()| -> i32 { a as i16 as i32 }
        "s_bitset0_b32" [Rule::Clean] |a: u32, d: u32| -> u32 { d & !1u32.wrapping_shl(a) }
        "s_bitset0_b64" [Rule::Clean] |a: u32, d: u64| -> u64 { d & !1u64.wrapping_shl(a) }
        "s_bitset1_b32" [Rule::Clean] |a: u32, d: u32| -> u32 { d | 1u32.wrapping_shl(a) }
        "s_bitset1_b64" [Rule::Clean] |a: u32, d: u64| -> u64 { d | 1u64.wrapping_shl(a) }
        "s_and_saveexec_b32" [and_exec(false, false)] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| a & exec) }
        "s_and_saveexec_b64" [and_exec(false, false)] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| a & exec) }
        "s_or_saveexec_b32" [and_exec(true, true)] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| a | exec) }
        "s_or_saveexec_b64" [and_exec(true, true)] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| a | exec) }
        "s_xor_saveexec_b32" [Rule::Clean] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| a ^ exec) }
        "s_xor_saveexec_b64" [Rule::Clean] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| a ^ exec) }
        "s_andn2_saveexec_b32" [and_exec(false, true)] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| a & !exec) }
        "s_andn2_saveexec_b64" [and_exec(false, true)] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| a & !exec) }
        "s_orn2_saveexec_b32" [and_exec(true, false)] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| a | !exec) }
        "s_orn2_saveexec_b64" [and_exec(true, false)] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| a | !exec) }
        "s_nand_saveexec_b32" [and_exec(false, false)] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| !(a & exec)) }
        "s_nand_saveexec_b64" [and_exec(false, false)] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| !(a & exec)) }
        "s_nor_saveexec_b32" [and_exec(true, true)] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| !(a | exec)) }
        "s_nor_saveexec_b64" [and_exec(true, true)] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| !(a | exec)) }
        "s_xnor_saveexec_b32" [Rule::Clean] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| !(a ^ exec)) }
        "s_xnor_saveexec_b64" [Rule::Clean] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| !(a ^ exec)) }
        "s_quadmask_b32" |a: u32, _: ()| -> u32 { test(w, quads(a.into()) as u32) }
        "s_quadmask_b64" |a: u64, _: ()| -> u64 { test(w, quads(a)) }
        "s_abs_i32" |a: i32, _: ()| -> i32 { test(w, a.wrapping_abs()) }
        "s_set_gpr_idx_idx" [LEAVES_SCC] |a: u32, _: ()| -> () { w.set_word(M0, w.word(M0) & !255 | a & 255) }
        "s_andn1_saveexec_b32" [and_exec(true, false)] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| !a & exec) }
        "s_andn1_saveexec_b64" [and_exec(true, false)] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| !a & exec) }
        "s_orn1_saveexec_b32" [and_exec(false, true)] |a: u32, _: ()| -> u32 { set_exec::<u32>(w, |exec| !a | exec) }
        "s_orn1_saveexec_b64" [and_exec(false, true)] |a: u64, _: ()| -> u64 { set_exec::<u64>(w, |exec| !a | exec) }
        "s_andn1_wrexec_b32" [and_exec(true, false)] |a: u32, _: ()| -> u32 { !a & set_exec(w, |exec: u32| !a & exec) }
        "s_andn1_wrexec_b64" [and_exec(true, false)] |a: u64, _: ()| -> u64 { !a & set_exec(w, |exec: u64| !a & exec) }
        "s_andn2_wrexec_b32" [and_exec(false, true)] |a: u32, _: ()| -> u32 { a & !set_exec(w, |exec: u32| a & !exec) }
        "s_andn2_wrexec_b64" [and_exec(false, true)] |a: u64, _: ()| -> u64 { a & !set_exec(w, |exec: u64| a & !exec) }
        "s_bitreplicate_b64_b32" [LEAVES_SCC] |a: u32, _: ()| -> u64 { spread(a.into(), 2) }
    }
}

fn comparisons(rows: &mut Rows) {
    rows! { rows, w:
        "s_cmp_eq_i32" |a: i32, b: i32| -> () { w.set_scc(a == b) }
        "s_cmp_lg_i32" |a: i32, b: i32| -> () { w.set_scc(a != b) }
        "s_cmp_gt_i32" |a: i32, b: i32| -> () { w.set_scc(a > b) }
        "s_cmp_ge_i32" |a: i32, b: i32| -> () { w.set_scc(a >= b) }
        "s_cmp_lt_i32" |a: i32, b: i32| -> () { w.set_scc(a < b) }
        "s_cmp_le_i32" |a: i32, b: i32| -> () { w.set_scc(a <= b) }
        "s_cmp_eq_u32" |a: u32, b: u32| -> () { w.set_scc(a == b) }
        "s_cmp_lg_u32" |a: u32, b: u32| -> () { w.set_scc(a != b) }
        "s_cmp_gt_u32" |a: u32, b: u32| -> () { w.set_scc(a > b) }
        "s_cmp_ge_u32" |a: u32, b: u32| -> () { w.set_scc(a >= b) }
        "s_cmp_lt_u32" |a: u32, b: u32| -> () { w.set_scc(a < b) }
        "s_cmp_le_u32" |a: u32, b: u32| -> () { w.set_scc(a <= b) }
        "s_bitcmp0_b32" |a: u32, b: u32| -> () { w.set_scc(a.wrapping_shr(b) & 1 == 0) }
        "s_bitcmp1_b32" |a: u32, b: u32| -> () { w.set_scc(a.wrapping_shr(b) & 1 != 0) }
        "s_bitcmp0_b64" |a: u64, b: u32| -> () { w.set_scc(a.wrapping_shr(b) & 1 == 0) }
        "s_bitcmp1_b64" |a: u64, b: u32| -> () { w.set_scc(a.wrapping_shr(b) & 1 != 0) }
        "s_cmp_eq_u64" |a: u64, b: u64| -> () { w.set_scc(a == b) }
        "s_cmp_lg_u64" |a: u64, b: u64| -> () { w.set_scc(a != b) }
        "s_cmpk_eq_i32" |d: i32, k: i32| -> () { w.set_scc(d == k) }
        "s_cmpk_lg_i32" |d: i32, k: i32| -> () { w.set_scc(d != k) }
        "s_cmpk_gt_i32" |d: i32, k: i32| -> () { w.set_scc(d > k) }
        "s_cmpk_ge_i32" |d: i32, k: i32| -> () { w.set_scc(d >= k) }
        "s_cmpk_lt_i32" |d: i32, k: i32| -> () { w.set_scc(d < k) }
        "s_cmpk_le_i32" |d: i32, k: i32| -> () { w.set_scc(d <= k) }
        "s_cmpk_eq_u32" |d: u32, k: u16| -> () { w.set_scc(d == k as u32) }
        "s_cmpk_lg_u32" |d: u32, k: u16| -> () { w.set_scc(d != k as u32) }
        "s_cmpk_gt_u32" |d: u32, k: u16| -> () { w.set_scc(d > k as u32) }
        "s_cmpk_ge_u32" |d: u32, k: u16| -> () { w.set_scc(d >= k as u32) }
        "s_cmpk_lt_u32" |d: u32, k: u16| -> () { w.set_scc(d < k as u32) }
        "s_cmpk_le_u32" |d: u32, k: u16| -> () { w.set_scc(d <= k as u32) }
    }
}
