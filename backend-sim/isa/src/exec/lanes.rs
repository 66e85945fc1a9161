//! Applies a function of up to three operands to every active lane.

use crate::base::float::Format;
use crate::base::lane::{Lane, Type};
use crate::base::simd::Simd;
use crate::base::vector::{Lanes, Vector, Words};
use crate::instruction::registers::{EXEC, Register};
use crate::state::op::{Function, Handlers, OnBits, Op, detail, plain};
use crate::state::wave::Wave;

/// Makes a [`Function`] from a typed closure.
///
/// - `hot` gets a vectorised handler of its own; `rare` shares [`by_lane`].
/// - With `clamps`, the body gives the exact result as an `i64`, which wraps or saturates.
macro_rules! function {
    ($speed:ident $($clamps:ident)? |$a:tt: $A:ty| $($rest:tt)*) => {
        function!($speed $($clamps)? |$a: $A, _: (), _: ()| $($rest)*)
    };
    ($speed:ident $($clamps:ident)? |$a:tt: $A:ty, $b:tt: $B:ty| $($rest:tt)*) => {
        function!($speed $($clamps)? |$a: $A, $b: $B, _: ()| $($rest)*)
    };
    ($speed:ident clamps |$a:tt: $A:ty, $b:tt: $B:ty, $c:tt: $C:ty| -> $R:ty $body:block) => {{
        #[inline(always)]
        fn exact($a: $A, $b: $B, $c: $C) -> i64 $body
        Function {
            saturating: Some(|a, b, c| {
                let exact = exact(Lane::of(a), Lane::of(b), Lane::of(c));
                (exact.clamp(<$R>::MIN.into(), <$R>::MAX.into()) as $R).bits()
            }),
            ..function!($speed |a: $A, b: $B, c: $C| -> $R { exact(a, b, c) as $R })
        }
    }};
    ($speed:ident |$a:tt: $A:ty, $b:tt: $B:ty, $c:tt: $C:ty| -> $R:ty $body:block) => {{
        #[inline(always)]
        fn apply($a: $A, $b: $B, $c: $C) -> $R $body
        Function {
            result: <$R>::TYPE,
            sources: [<$A>::TYPE, <$B>::TYPE, <$C>::TYPE],
            handlers: function!(@$speed apply),
            lane: |a, b, c| apply(Lane::of(a), Lane::of(b), Lane::of(c)).bits(),
            ..Function::NONE
        }
    }};
    (@hot $apply:ident) => {
        $crate::state::op::hot!(|wave, op| $crate::exec::lanes::map::<N, V, _, _, _, _>(wave, op, $apply))
    };
    (@rare $apply:ident) => {
        $crate::exec::lanes::BY_LANE
    };
}
pub(crate) use function;

/// A source register, or pair.
#[derive(Clone, Copy)]
pub(crate) struct LaneReader<'a>(&'a Vector, &'a Vector);

impl<'a> LaneReader<'a> {
    #[inline(always)]
    pub(crate) fn of<T: Lane>(wave: &'a Wave, register: Register) -> Self {
        if const { T::TYPE.words() == 0 } {
            return Self(&Vector::ZERO, &Vector::ZERO);
        }
        Self(wave.vector(register), wave.vector(register + T::WIDE as u16))
    }

    #[inline(always)]
    pub(crate) fn get<T: Lane>(self, lane: usize) -> T {
        self.masked(lane, !0)
    }

    #[inline(always)]
    fn masked<T: Lane>(self, lane: usize, mask: u32) -> T {
        T::of((self.0.0[lane] & mask) as u64 | ((self.1.0[lane] & mask) as u64) << 32)
    }
}

/// Computes all `N` lanes at once, and keeps the active ones.
#[inline(always)]
pub(crate) fn map<const N: usize, V: Simd, A: Lane, B: Lane, C: Lane, R: Lane>(
    wave: &mut Wave,
    op: &Op,
    apply: impl Fn(A, B, C) -> R,
) {
    let exec = wave.exec();
    if R::FLOAT && exec != Words::<N>::ALL {
        // Idle lanes hold anything, and hosts are very slow on denormals.
        let active = Words::<N>::expand::<V>(exec);
        let (low, high) = compute::<N, V, _, _, _, _>(wave, op, Some(&active), apply);
        if has_nan::<N, V, R>([&low, &high], exec) {
            return by_lane(wave, op);
        }
        wave.vector_mut(op.dst).blend(&low, &active);
        if R::WIDE {
            wave.vector_mut(op.dst + 1).blend(&high, &active);
        }
        return;
    }
    let (low, high) = compute::<N, V, _, _, _, _>(wave, op, None, apply);
    if has_nan::<N, V, R>([&low, &high], exec) {
        return by_lane(wave, op);
    }
    let exec = if R::FLOAT { Words::<N>::ALL } else { exec };
    wave.vector_mut(op.dst).merge_with::<N, V>(&low, exec);
    if R::WIDE {
        wave.vector_mut(op.dst + 1).merge_with::<N, V>(&high, exec);
    }
}

/// The low and high words of each lane's result. Lanes that are not `active` take zeros for operands.
#[inline(always)]
fn compute<const N: usize, V: Simd, A: Lane, B: Lane, C: Lane, R: Lane>(
    wave: &Wave,
    op: &Op,
    active: Option<&Words<N>>,
    apply: impl Fn(A, B, C) -> R,
) -> (Words<N>, Words<N>) {
    let a = LaneReader::of::<A>(wave, op.src[0]);
    let b = LaneReader::of::<B>(wave, op.src[1]);
    let c = LaneReader::of::<C>(wave, op.src[2]);
    if const { V::BITS > 0 && (A::WIDE || B::WIDE || C::WIDE || R::WIDE) } {
        return by_twos::<N>(
            [a, b, c],
            active,
            #[inline(always)]
            |[a, b, c]| apply(A::of(a), B::of(b), C::of(c)).bits(),
        );
    }
    Words::<N>::pair_from_fn(
        #[inline(always)]
        |lane| {
            let mask = if let Some(active) = active { active.0[lane] } else { !0 };
            let (a, b) = (a.masked(lane, mask), b.masked(lane, mask));
            let bits = apply(a, b, c.masked(lane, mask)).bits();
            (bits as u32, (bits >> 32) as u32)
        },
    )
}

/// Whether any of `lanes` holds a NaN or, in double precision, an infinity.
#[inline(always)]
fn has_nan<const N: usize, V: Simd, R: Lane>([low, high]: [&Words<N>; 2], lanes: u64) -> bool {
    let Some(format) = (const { R::TYPE.format() }) else { return false };
    if const { matches!(R::TYPE, Type::F32) } && !low.may_have_nan::<V>() {
        return false;
    }
    let (top, shift) = if R::WIDE { (high, 32) } else { (low, 0) };
    let magnitude = ((format.sign() - 1) >> shift) as u32;
    let largest = (format.infinity() >> shift) as u32 - R::WIDE as u32;
    let excess = Words::<N>::from_fn(
        #[inline(always)]
        |lane| largest.wrapping_sub(top.0[lane] & magnitude),
    );
    excess.has_any::<V>(1 << 31) && excess.signs::<V>() & lanes != 0
}

/// Applies a function of 64-bit values to the lanes that `masks` has, and to zeros in the rest.
/// Returns its low and high words. Taking each even lane with the odd one after it needs only shifts
/// and masks, where taking lanes in order needs several shuffles.
#[inline(always)]
fn by_twos<const N: usize>(
    [a, b, c]: [LaneReader<'_>; 3],
    masks: Option<&Words<N>>,
    apply: impl Fn([u64; 3]) -> u64,
) -> (Words<N>, Words<N>) {
    const LOW: u64 = u32::MAX as u64;
    /// Swaps the high half of the first with the low half of the second.
    #[inline(always)]
    fn transpose(first: u64, second: u64) -> (u64, u64) {
        (first & LOW | second << 32, first >> 32 | second & !LOW)
    }
    #[inline(always)]
    fn read([low, high]: &[&[u64]; 2], index: usize, mask: u64) -> (u64, u64) {
        transpose(low[index] & mask, high[index] & mask)
    }
    let (a, b, c) = ([a.0.twos(), a.1.twos()], [b.0.twos(), b.1.twos()], [c.0.twos(), c.1.twos()]);
    Words::pair_from_twos(
        #[inline(always)]
        |index| {
            let mask = if let Some(masks) = masks { masks.twos()[index] } else { !0 };
            let (a, b, c) = (read(&a, index, mask), read(&b, index, mask), read(&c, index, mask));
            transpose(apply([a.0, b.0, c.0]), apply([a.1, b.1, c.1]))
        },
    )
}

pub(crate) const BY_LANE: Handlers = plain!(|wave, op| by_lane(wave, op));

/// [`by_lane`] with the saturating function.
pub(crate) const SATURATING: Handlers = plain!(|wave, op| {
    let function = detail!(op, Function);
    each_active(wave, op, function, function.saturating.unwrap_or(function.lane))
});

/// Runs the op's function one active lane at a time.
#[inline(never)]
pub(crate) fn by_lane(wave: &mut Wave, op: &Op) {
    let function = detail!(op, Function);
    each_active(wave, op, function, function.lane);
}

fn each_active(wave: &mut Wave, op: &Op, function: &Function, apply: OnBits) {
    let format = function.result.format();
    for lane in Lanes(wave.exec()) {
        let inputs = inputs(wave, op, function, lane);
        let mut result = apply(inputs[0], inputs[1], inputs[2]);
        if let Some(format) = format.filter(|format| format.is_nan(result)) {
            result = choose_nan(function, format, inputs, result);
        }
        wave.set_lane(op.dst, lane, function.result.is_wide(), result);
    }
}

#[inline(always)]
pub(crate) fn inputs(wave: &Wave, op: &Op, function: &Function, lane: usize) -> [u64; 3] {
    let input = |i: usize| wave.lane(op.src[i], lane, function.sources[i].is_wide());
    [input(0), input(1), input(2)]
}

/// Hosts differ in the NaN they give. Here it is the first NaN operand, quieted, or else the
/// default NaN.
#[cold]
fn choose_nan(function: &Function, format: Format, inputs: [u64; 3], computed: u64) -> u64 {
    for (&kind, bits) in function.sources.iter().zip(inputs) {
        if kind.format().is_some_and(|format| format.is_nan(bits)) {
            let own = format.magnitude(bits) | bits & format.sign();
            return format.quiet_bit() | if kind == function.result { own } else { computed };
        }
    }
    format.infinity() | format.quiet_bit()
}

/// Bits of a comparison's predicate: the outcomes for which it holds.
const LESS: u64 = 1;
const EQUAL: u64 = 2;
const GREATER: u64 = 4;
const UNORDERED: u64 = 8;
/// Beside the predicate in an op's immediate.
pub(crate) const SETS_EXEC: u64 = 16;

#[inline(always)]
pub(crate) fn compare<const N: usize, V: Simd, T: Lane + PartialOrd>(wave: &mut Wave, op: &Op) {
    let (mut a, mut b) =
        (LaneReader::of::<T>(wave, op.src[0]), LaneReader::of::<T>(wave, op.src[1]));
    // Negating and swapping reduce the sixteen predicates to five.
    let negate = op.immediate & if T::FLOAT { UNORDERED } else { GREATER } != 0;
    let mut predicate = (if negate { !op.immediate } else { op.immediate }) & 7;
    if predicate & (LESS | GREATER) == GREATER {
        (a, b, predicate) = (b, a, predicate ^ (LESS | GREATER));
    }
    macro_rules! holds {
        (|$x:ident, $y:ident| $test:expr) => {
            Words::<N>::mask_where::<V>(
                #[inline(always)]
                |lane| {
                    let ($x, $y) = (a.get::<T>(lane), b.get::<T>(lane));
                    $test
                },
            )
        };
    }
    let mask = match predicate {
        0 => 0,
        LESS => holds!(|x, y| x < y),
        EQUAL => holds!(|x, y| x == y),
        _ if predicate == LESS | EQUAL => holds!(|x, y| x <= y),
        _ if !T::FLOAT => 0,
        _ if predicate == LESS | GREATER => holds!(|x, y| x.lt(&y) | x.gt(&y)),
        _ => holds!(|x, y| !(x.nan() | y.nan())),
    };
    set_condition(wave, op, if negate { !mask } else { mask });
}

/// Writes a comparison's result. Inactive lanes read as false.
#[inline(always)]
pub(crate) fn set_condition(wave: &mut Wave, op: &Op, mask: u64) {
    let mask = mask & wave.exec();
    wave.set_mask(op.scalar_dst, mask);
    if op.immediate & SETS_EXEC != 0 {
        wave.set_mask(EXEC, mask);
    }
}

/// Adds or subtracts, with a carry in from `scalar[0]` and out to `scalar_dst`. The immediate asks
/// for saturation.
#[inline(always)]
pub(crate) fn carry<const N: usize, V: Simd, const SUBTRACT: bool, const CARRY_IN: bool>(
    wave: &mut Wave,
    op: &Op,
    [a, b]: [Register; 2],
) {
    let (a, b) = (&wave.vector(a).0, &wave.vector(b).0);
    let minus_carry =
        if CARRY_IN { Words::<N>::expand::<V>(op.scalar[0].pair(wave)) } else { Words::ZERO };
    let (out, top) = Words::<N>::pair_from_fn(
        #[inline(always)]
        |l| {
            let (a, b, carry) = (a[l], b[l], minus_carry.0[l]);
            if SUBTRACT {
                let difference = a.wrapping_sub(b).wrapping_add(carry);
                (difference, !a & b | (!a | b) & difference)
            } else {
                let sum = a.wrapping_add(b).wrapping_sub(carry);
                (sum, a & b | (a | b) & !sum)
            }
        },
    );
    let carries = top.signs::<V>() & wave.exec();
    wave.write_with::<N, V>(op.dst, &out);
    if op.immediate != 0 {
        for lane in Lanes(carries) {
            wave.vector_mut(op.dst)[lane] = if SUBTRACT { 0 } else { !0 };
        }
    }
    wave.set_mask(op.scalar_dst, carries);
}

/// A 32 by 32-bit product plus a 64-bit addend, with the sum's 65th bit out to `scalar_dst`.
#[inline(always)]
pub(crate) fn multiply_add_wide<const N: usize, V: Simd, const SIGNED: bool>(
    wave: &mut Wave,
    op: &Op,
) {
    let (a, b) = (LaneReader::of::<u32>(wave, op.src[0]), LaneReader::of::<u32>(wave, op.src[1]));
    let c = LaneReader::of::<u64>(wave, op.src[2]);
    let product = |a: u64, b: u64| {
        if SIGNED {
            (a as i32 as i64 * b as i32 as i64) as u64
        } else {
            a as u32 as u64 * b as u32 as u64
        }
    };
    let (_, products) = by_twos::<N>(
        [a, b, c],
        None,
        #[inline(always)]
        |[a, b, _]| product(a, b),
    );
    let (low, high) = by_twos::<N>(
        [a, b, c],
        None,
        #[inline(always)]
        |[a, b, c]| product(a, b).wrapping_add(c),
    );
    let top = Words::<N>::from_fn(
        #[inline(always)]
        |l| {
            let (x, y, sum) = (products.0[l], c.1.0[l], high.0[l]);
            x & y | (x | y) & if SIGNED { sum } else { !sum }
        },
    );
    let carries = top.signs::<V>() & wave.exec();
    wave.write_with::<N, V>(op.dst, &low);
    wave.write_with::<N, V>(op.dst + 1, &high);
    if op.immediate != 0 {
        for lane in Lanes(wave.exec()) {
            let carried = carries >> lane & 1 != 0;
            if carried != (SIGNED && (high[lane] as i32) < 0) {
                let limit = if SIGNED { i64::MAX as u64 + u64::from(carried) } else { !0 };
                wave.set_lane(op.dst, lane, true, limit);
            }
        }
    }
    wave.set_mask(op.scalar_dst, carries);
}
