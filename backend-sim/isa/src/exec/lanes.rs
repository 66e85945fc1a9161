//! Applies a function of up to three operands to every active lane.

use crate::float::{self, Format, half_to_single, single_to_half};
use crate::op::{Handlers, Op, detail, plain};
use crate::vector::{Lanes, Vector, each_lane, mask_where};
use crate::wave::{EXEC, Register, Wave};

/// An operand's type, which decides its width, its inline constants and the modifiers it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    None,
    B16,
    F16,
    /// Two half-precision values.
    F16x2,
    B32,
    F32,
    U64,
    I64,
    F64,
    B128,
}

impl Type {
    pub(crate) const fn words(self) -> u16 {
        match self {
            Self::None => 0,
            Self::U64 | Self::I64 | Self::F64 => 2,
            Self::B128 => 4,
            _ => 1,
        }
    }

    pub(crate) const fn is_wide(self) -> bool {
        self.words() == 2
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::B16 | Self::F16)
    }

    pub(crate) fn format(self) -> Option<Format> {
        match self {
            Self::F16 => Some(float::F16),
            Self::F32 => Some(float::F32),
            Self::F64 => Some(float::F64),
            _ => None,
        }
    }
}

/// A Rust type that stands for an operand.
pub(crate) trait Lane: Copy {
    const TYPE: Type;
    const WIDE: bool = Self::TYPE.is_wide();
    const FLOAT: bool = matches!(Self::TYPE, Type::F16 | Type::F32 | Type::F64);

    /// Ignores the bits above the type's own.
    fn of(bits: u64) -> Self;
    fn bits(self) -> u64;

    #[inline(always)]
    fn nan(self) -> bool {
        false
    }
}

macro_rules! lanes {
    ($($T:ty: $type:ident |$bits:tt| $of:expr, |$value:tt| $to:expr $(, $nan:expr)?;)*) => {$(
        impl Lane for $T {
            const TYPE: Type = Type::$type;
            #[inline(always)]
            fn of($bits: u64) -> Self { $of }
            #[inline(always)]
            fn bits(self) -> u64 { let $value = self; $to }
            $(#[inline(always)]
            fn nan(self) -> bool { let $value = self; $nan })?
        }
    )*};
}

/// A half-precision operand, widened. Single precision is wide enough that rounding a sum, product
/// or quotient from it gives what one rounding would.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Half(pub(crate) f32);

/// Two half-precision operands, low first.
#[derive(Clone, Copy)]
pub(crate) struct Halves(pub(crate) [f32; 2]);

/// An operand that an instruction does not have.
impl Lane for () {
    const TYPE: Type = Type::None;
    #[inline(always)]
    fn of(_: u64) {}
    #[inline(always)]
    fn bits(self) -> u64 {
        0
    }
}

lanes! {
    u16: B16 |bits| bits as u16, |value| value as u64;
    i16: B16 |bits| bits as i16, |value| value as u16 as u64;
    u32: B32 |bits| bits as u32, |value| value as u64;
    i32: B32 |bits| bits as i32, |value| value as u32 as u64;
    u64: U64 |bits| bits, |value| value;
    i64: I64 |bits| bits as i64, |value| value as u64;
    f32: F32 |bits| f32::from_bits(bits as u32), |value| value.to_bits() as u64, value.is_nan();
    f64: F64 |bits| f64::from_bits(bits), |value| value.to_bits(), value.is_nan();
    Half: F16 |bits| Half(half_to_single(bits)), |value| single_to_half(value.0), value.0.is_nan();
    Halves: F16x2 |bits| Halves([half_to_single(bits), half_to_single(bits >> 16)]),
        |value| single_to_half(value.0[0]) | single_to_half(value.0[1]) << 16;
}

pub(crate) type OnBits = fn(u64, u64, u64) -> u64;

/// What a vector instruction computes.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub(crate) result: Type,
    pub(crate) sources: [Type; 3],
    pub(crate) handlers: Handlers,
    /// The function itself, for [`by_lane`].
    pub(crate) lane: OnBits,
    /// The function with its result held within the type's range.
    pub(crate) saturating: Option<OnBits>,
}

impl Function {
    /// An instruction whose handler is written by hand.
    pub(crate) const fn custom(result: Type, sources: [Type; 3], handlers: Handlers) -> Self {
        Self { result, sources, handlers, lane: |_, _, _| 0, saturating: None }
    }
}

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
            saturating: None,
        }
    }};
    (@hot $apply:ident) => {
        $crate::op::hot!(|wave, op| $crate::exec::lanes::map(wave, op, $apply))
    };
    (@rare $apply:ident) => {
        $crate::exec::lanes::BY_LANE
    };
}
pub(crate) use function;

/// A source register, or pair.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a>(&'a [u32; 64], &'a [u32; 64]);

impl<'a> Source<'a> {
    #[inline(always)]
    pub(crate) fn of<T: Lane>(wave: &'a Wave, register: Register) -> Self {
        if const { T::TYPE.words() == 0 } {
            return Self(&Vector::ZERO.0, &Vector::ZERO.0);
        }
        Self(&wave.vector(register).0, &wave.vector(register + T::WIDE as u16).0)
    }

    #[inline(always)]
    pub(crate) fn get<T: Lane>(self, lane: usize) -> T {
        self.masked(lane, !0)
    }

    #[inline(always)]
    fn masked<T: Lane>(self, lane: usize, mask: u32) -> T {
        T::of((self.0[lane] & mask) as u64 | ((self.1[lane] & mask) as u64) << 32)
    }
}

/// Computes all 64 lanes at once, and keeps the active ones.
#[inline(always)]
pub(crate) fn map<A: Lane, B: Lane, C: Lane, R: Lane>(
    wave: &mut Wave,
    op: &Op,
    apply: impl Fn(A, B, C) -> R,
) {
    let exec = wave.exec();
    let a = Source::of::<A>(wave, op.src[0]);
    let b = Source::of::<B>(wave, op.src[1]);
    let c = Source::of::<C>(wave, op.src[2]);
    let mut nans = 0;
    macro_rules! compute {
        ($lane:ident, $mask:expr) => {
            Vector::pair_from_fn(
                #[inline(always)]
                |$lane| {
                    let mask = $mask;
                    let (a, b) = (a.masked($lane, mask), b.masked($lane, mask));
                    let result = apply(a, b, c.masked($lane, mask));
                    nans |= (result.nan() as u32).wrapping_neg() & mask;
                    let bits = result.bits();
                    (bits as u32, (bits >> 32) as u32)
                },
            )
        };
    }
    let (low, high) = if R::FLOAT && exec != !0 {
        // Idle lanes hold anything, and hosts are very slow on denormals.
        let active = Vector::expand(exec);
        compute!(lane, active.0[lane])
    } else {
        compute!(lane, !0)
    };
    if nans != 0 {
        return by_lane(wave, op);
    }
    wave.vector_mut(op.dst).merge(&low, exec);
    if R::WIDE {
        wave.vector_mut(op.dst + 1).merge(&high, exec);
    }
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
pub(crate) fn compare<T: Lane + PartialOrd>(wave: &mut Wave, op: &Op) {
    let (mut a, mut b) = (Source::of::<T>(wave, op.src[0]), Source::of::<T>(wave, op.src[1]));
    // Negating and swapping reduce the sixteen predicates to five.
    let negate = op.immediate & if T::FLOAT { UNORDERED } else { GREATER } != 0;
    let mut predicate = (if negate { !op.immediate } else { op.immediate }) & 7;
    if predicate & (LESS | GREATER) == GREATER {
        (a, b, predicate) = (b, a, predicate ^ (LESS | GREATER));
    }
    macro_rules! holds {
        (|$x:ident, $y:ident| $test:expr) => {
            mask_where(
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
    wave.set_pair(op.scalar_dst, mask);
    if op.immediate & SETS_EXEC != 0 {
        wave.set_pair(EXEC, mask);
    }
}

/// Adds or subtracts, with a carry in from `scalar[0]` and out to `scalar_dst`. The immediate asks
/// for saturation.
#[inline(always)]
pub(crate) fn carry<const SUBTRACT: bool, const CARRY_IN: bool>(
    wave: &mut Wave,
    op: &Op,
    [a, b]: [Register; 2],
) {
    let (a, b) = (&wave.vector(a).0, &wave.vector(b).0);
    let minus_carry = if CARRY_IN { Vector::expand(op.scalar[0].pair(wave)) } else { Vector::ZERO };
    let (out, top) = Vector::pair_from_fn(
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
    let carries = top.signs() & wave.exec();
    wave.write(op.dst, &out);
    if op.immediate != 0 {
        for lane in Lanes(carries) {
            wave.vector_mut(op.dst)[lane] = if SUBTRACT { 0 } else { !0 };
        }
    }
    wave.set_pair(op.scalar_dst, carries);
}

/// A 32 by 32-bit product plus a 64-bit addend, with the sum's 65th bit out to `scalar_dst`.
#[inline(always)]
pub(crate) fn multiply_add_wide<const SIGNED: bool>(wave: &mut Wave, op: &Op) {
    let (a, b) = (&wave.vector(op.src[0]).0, &wave.vector(op.src[1]).0);
    let c = Source::of::<u64>(wave, op.src[2]);
    let (mut low, mut high, mut top) = (Vector::ZERO, Vector::ZERO, Vector::ZERO);
    each_lane!(l => {
        let product = if SIGNED {
            (a[l] as i32 as i64 * b[l] as i32 as i64) as u64
        } else {
            a[l] as u64 * b[l] as u64
        };
        let sum = product.wrapping_add(c.get(l));
        (low.0[l], high.0[l]) = (sum as u32, (sum >> 32) as u32);
        let (x, y, sum) = ((product >> 32) as u32, c.1[l], high.0[l]);
        top.0[l] = x & y | (x | y) & if SIGNED { sum } else { !sum };
    });
    let carries = top.signs() & wave.exec();
    wave.write(op.dst, &low);
    wave.write(op.dst + 1, &high);
    if op.immediate != 0 {
        for lane in Lanes(wave.exec()) {
            let carried = carries >> lane & 1 != 0;
            if carried != (SIGNED && (high[lane] as i32) < 0) {
                let limit = if SIGNED { i64::MAX as u64 + u64::from(carried) } else { !0 };
                wave.set_lane(op.dst, lane, true, limit);
            }
        }
    }
    wave.set_pair(op.scalar_dst, carries);
}
