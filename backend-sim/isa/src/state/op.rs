//! The steps that instructions are lowered to, and the choice of machine code that runs them.

use super::context::{Context, Flow};
use super::tuning::Tuning;
use super::wave::Wave;
use crate::base::float::{Format, Rounding};
use crate::base::lane::Type;
use crate::base::report::FaultKind;
use crate::base::simd::{Portable, Simd};
use crate::base::vector::Words;
use crate::instruction::conversion::Conversion;
use crate::instruction::effects::Step;
use crate::instruction::image::ImageAccess;
use crate::instruction::matrix::{Product, ScaledProduct, WaveProduct};
use crate::instruction::permutation::Permutation;
use crate::instruction::registers;
use crate::instruction::registers::Register;
use crate::instruction::reshape::Reshape;
use crate::instruction::transfer::{Transfer, Transposition};
use crate::records::counters::Use;
use crate::records::hasty::Hasty;
use crate::records::tally::Tally;

/// One step of an instruction. What the fields mean is up to the handler.
pub(crate) struct Op {
    pub(crate) handler: Handler,
    pub(crate) staging: Staging,
    pub(crate) dst: Register,
    pub(crate) src: [Register; 3],
    pub(crate) scalar_dst: u8,
    pub(crate) scalar: [Scalar; 2],
    pub(crate) immediate: u64,
    pub(crate) sum: Sum,
    /// The instruction's address.
    pub(crate) pc: u64,
    /// The ticks of the group's clock for LDS that no tally has counted yet.
    pub(crate) lag: u16,
    pub(crate) detail: Detail,
}

/// A 64-bit value in each lane: `base + ((high, low) << shift) + (upper << 32)`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Sum {
    /// Its low word and its high one.
    pub(crate) base: [Scalar; 2],
    pub(crate) low: Register,
    pub(crate) high: High,
    pub(crate) upper: Option<Register>,
    /// Below 32.
    pub(crate) shift: u8,
}

/// The word above a [`Sum`]'s `low`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum High {
    Zero,
    Sign,
    Register(Register),
}

impl High {
    #[inline(always)]
    pub(crate) fn register(self) -> Option<Register> {
        if let Self::Register(register) = self { Some(register) } else { None }
    }
}

impl Sum {
    /// Just a register.
    pub(crate) const fn of(low: Register) -> Self {
        Self { base: [Scalar::ZERO; 2], low, high: High::Zero, upper: None, shift: 0 }
    }

    /// Only what decides its low word.
    pub(crate) fn low_word(&self) -> Self {
        Self { base: [self.base[0], Scalar::ZERO], shift: self.shift, ..Self::of(self.low) }
    }

    pub(crate) fn is_bare(&self) -> bool {
        *self == Self::of(self.low)
    }

    pub(crate) fn registers(&self) -> impl Iterator<Item = Register> + use<> {
        [Some(self.low), self.high.register(), self.upper].into_iter().flatten()
    }
}

/// The scalars that a hot handler copies to every lane of a temporary before its own work, which
/// saves the calls of as many ops.
#[derive(Default)]
pub(crate) struct Staging {
    count: u8,
    /// A scalar's constant and register, and the temporary.
    splats: [(u32, u8, Register); 3],
}

impl Staging {
    /// Returns whether there was room.
    pub(crate) fn prepend(&mut self, value: Scalar, dst: Register) -> bool {
        let has_room = self.count < 3;
        if has_room {
            self.splats =
                [(value.constant as u32, value.register, dst), self.splats[0], self.splats[1]];
            self.count += 1;
        }
        has_room
    }

    #[inline(always)]
    fn apply<const N: usize>(&self, wave: &mut Wave) {
        for (index, &(constant, register, dst)) in (0..).zip(&self.splats) {
            if index == self.count {
                return;
            }
            let value = Words::<N>::splat(wave.word(register) | constant);
            wave.vector_mut(dst).set(&value);
        }
    }
}

/// What some handlers need beyond registers and an immediate.
pub(crate) enum Detail {
    None,
    Function(&'static Function),
    Reshape(Reshape),
    Polish(Polish),
    Directed(Box<Directed>),
    Permutation(Box<Permutation>),
    Product(Box<Product>),
    WaveProduct(Box<WaveProduct>),
    ScaledProduct(Box<ScaledProduct>),
    Conversion(Box<Conversion>),
    Transfer(Transfer),
    Image(Box<ImageAccess>),
    Transposition(Transposition),
    Uses(Box<[Use]>),
    Tally(Box<Tally>),
    /// The op copies its `scalar[0]` to every lane of its `dst`, which [`Staging`] can do instead.
    Splat,
    Taint(Box<Step>),
    Hasty(Box<[Hasty]>),
    Fault(Box<FaultKind>),
}

/// Takes an op's detail. Lowering pairs each handler with its own kind.
macro_rules! detail {
    ($op:expr, $kind:ident) => {
        match &$op.detail {
            $crate::state::op::Detail::$kind(detail) => detail,
            _ => unreachable!("an op was lowered with the wrong detail"),
        }
    };
}
pub(crate) use detail;

/// A scalar register or a constant. Both are read, so that there is no branch: a constant names
/// the zero register, and a register has the constant 0.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed)]
pub(crate) struct Scalar {
    pub(crate) constant: u64,
    pub(crate) register: u8,
}

impl Scalar {
    pub(crate) const ZERO: Self = Self::constant(0);

    pub(crate) const fn constant(constant: u64) -> Self {
        Self { constant, register: registers::ZERO }
    }

    pub(crate) const fn register(register: u8) -> Self {
        Self { constant: 0, register }
    }

    /// The upper word of a 64-bit operand.
    pub(crate) fn high(self) -> Self {
        match self.register {
            registers::ZERO => Self::constant(self.constant >> 32),
            register => Self::register(register + 1),
        }
    }

    #[inline(always)]
    pub(crate) fn word(self, wave: &Wave) -> u32 {
        wave.word(self.register) | self.constant as u32
    }

    #[inline(always)]
    pub(crate) fn pair(self, wave: &Wave) -> u64 {
        wave.pair(self.register) | self.constant
    }
}

pub(crate) type HandlerFn = fn(&mut Wave, &Op, &mut Context<'_>) -> Flow;
type HandlerFnWithFeatures = unsafe fn(&mut Wave, &Op, &mut Context<'_>) -> Flow;

/// A handler that this processor can run.
#[derive(Clone, Copy)]
pub(crate) struct Handler {
    run: HandlerFnWithFeatures,
    /// It applies its op's [`Staging`].
    pub(crate) can_stage: bool,
}

impl Op {
    /// For a move through the LDS unit, the lane that `lane` names. `scalar[0]` masks the bits of a
    /// lane's number that it can change.
    #[inline(always)]
    pub(crate) fn addressed_lane(&self, lane: usize, address: u32) -> usize {
        let reach = self.scalar[0].constant as usize % 64;
        lane & !reach | (address.wrapping_add(self.immediate as u32) / 4) as usize & reach
    }

    #[inline(always)]
    pub(crate) fn run(&self, wave: &mut Wave, context: &mut Context<'_>) -> Flow {
        // SAFETY: a handler is unsafe only in needing processor features, and `Handlers::select`
        // picks such a one only when `Tuning::best` has seen them.
        unsafe { (self.handler.run)(wave, self, context) }
    }
}

/// The builds of one handler. The wider ones come for waves of 32 lanes and of 64.
#[derive(Clone, Copy)]
pub(crate) struct Handlers {
    /// It serves waves of 32 lanes too, with half of its lanes idle.
    portable: HandlerFn,
    avx2: [HandlerFnWithFeatures; 2],
    avx512: [HandlerFnWithFeatures; 2],
    stages: bool,
}

/// Defines a [`Simd`] build, and its way into a [`Kernel`]. Nothing else can name the type.
macro_rules! build {
    ($name:ident, $bits:literal, $features:literal) => {
        struct $name;

        // SAFETY: only `run` names the type, and that needs the features.
        unsafe impl Simd for $name {
            const BITS: usize = if cfg!(target_arch = "x86_64") { $bits } else { 0 };

            #[inline(always)]
            fn outlined<R>(body: impl FnOnce() -> R) -> R {
                #[cfg_attr(target_arch = "x86_64", target_feature(enable = $features))]
                #[inline(never)]
                unsafe fn call<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: the caller has the type, so the processor has the features.
                unsafe { call(body) }
            }

            #[inline(always)]
            fn outlined_with<A, B, C, R>(a: A, b: B, c: C, body: impl FnOnce(A, B, C) -> R) -> R {
                #[cfg_attr(target_arch = "x86_64", target_feature(enable = $features))]
                #[inline(never)]
                unsafe fn call<A, B, C, R>(a: A, b: B, c: C, body: impl FnOnce(A, B, C) -> R) -> R {
                    body(a, b, c)
                }
                // SAFETY: as above.
                unsafe { call(a, b, c, body) }
            }
        }

        impl $name {
            #[cfg_attr(target_arch = "x86_64", target_feature(enable = $features))]
            unsafe fn run<K: Kernel, const N: usize>(
                wave: &mut Wave,
                op: &Op,
                context: &mut Context<'_>,
            ) -> Flow {
                if K::STAGES {
                    op.staging.apply::<N>(wave);
                }
                K::run::<N, Self>(wave, op, context)
            }
        }
    };
}
build!(Avx2, 256, "avx2,fma,bmi1,bmi2,lzcnt,popcnt");
build!(Avx512, 512, "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2,lzcnt,popcnt");

impl Handlers {
    /// A handler that gains nothing from wide vectors.
    pub(crate) const fn plain(run: HandlerFn) -> Self {
        Self { portable: run, avx2: [run; 2], avx512: [run; 2], stages: false }
    }

    /// `K`, compiled for any processor, for AVX2 and for AVX-512. `NARROW` is the fewest lanes that it meets.
    pub(crate) const fn multiversion<K: Kernel, const NARROW: usize>() -> Self {
        Self {
            portable: K::run::<64, Portable>,
            avx2: [Avx2::run::<K, NARROW>, Avx2::run::<K, 64>],
            avx512: [Avx512::run::<K, NARROW>, Avx512::run::<K, 64>],
            stages: K::STAGES,
        }
    }

    pub(crate) fn select(self, tuning: Tuning, lanes: u32) -> Handler {
        let size = usize::from(lanes == 64);
        let run = match () {
            () if tuning.has_avx512() => self.avx512[size],
            () if tuning.has_avx2() => self.avx2[size],
            () => self.portable,
        };
        Handler { run, can_stage: self.stages && tuning.has_avx2() }
    }
}

/// The body of a multiversioned handler. It must be `#[inline(always)]`. No lane from `N` on is
/// active.
pub(crate) trait Kernel {
    /// Whether its op may have any [`Staging`].
    const STAGES: bool = true;

    fn run<const N: usize, V: Simd>(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow;
}

/// Makes [`Handlers`] for a hot handler. With two parameters, the body cannot leave the block.
/// The body sees the number of lanes as `N`, and its build as `V`.
/// A leading `64` says that it never meets fewer.
macro_rules! hot {
    (|$($parameter:ident),*| $body:expr) => {
        $crate::state::op::hot!(32 |$($parameter),*| $body)
    };
    ($narrow:literal |$wave:ident, $op:ident| $body:expr) => {
        $crate::state::op::hot!($narrow |$wave, $op, _context| {
            $body;
            $crate::state::context::Flow::Next
        })
    };
    ($narrow:literal |$wave:ident, $op:ident, $context:ident| $body:expr) => {{
        struct Body;
        impl $crate::state::op::Kernel for Body {
            #[inline(always)]
            fn run<const N: usize, V: $crate::base::simd::Simd>(
                $wave: &mut $crate::state::wave::Wave,
                $op: &$crate::state::op::Op,
                $context: &mut $crate::state::context::Context<'_>,
            ) -> $crate::state::context::Flow {
                $body
            }
        }
        $crate::state::op::Handlers::multiversion::<Body, $narrow>()
    }};
}
pub(crate) use hot;

/// Makes [`Handlers`] for a handler that is compiled once and cannot leave the block.
macro_rules! plain {
    (|$wave:pat_param, $op:pat_param| $body:expr) => {
        $crate::state::op::Handlers::plain(|$wave, $op, _| {
            $body;
            $crate::state::context::Flow::Next
        })
    };
}
pub(crate) use plain;

pub(crate) type OnBits = fn(u64, u64, u64) -> u64;

/// What a vector instruction computes.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub(crate) result: Type,
    pub(crate) sources: [Type; 3],
    pub(crate) handlers: Handlers,
    /// The function itself, for one lane at a time.
    pub(crate) lane: OnBits,
    /// The function with its result held within the type's range.
    pub(crate) saturating: Option<OnBits>,
    /// Present if it obeys the rounding mode.
    pub(crate) terms: Option<Terms>,
    /// Outside IEEE mode it takes a signalling NaN for a quiet one, as `min` and `max` do.
    pub(crate) quiets: bool,
}

/// Turns the operands' values into the `a`, `b` and `c` of `a * b + c`.
pub(crate) type Terms = fn([f64; 3]) -> [f64; 3];

impl Function {
    pub(crate) const NONE: Self =
        Self::custom(Type::None, [Type::None; 3], Handlers::plain(|_, _, _| Flow::Next));

    pub(crate) const fn rounds(self, terms: Terms) -> Self {
        Self { terms: Some(terms), ..self }
    }

    /// An instruction whose handler is written by hand.
    pub(crate) const fn custom(result: Type, sources: [Type; 3], handlers: Handlers) -> Self {
        Self {
            result,
            sources,
            handlers,
            lane: |_, _, _| 0,
            saturating: None,
            terms: None,
            quiets: false,
        }
    }
}

/// Floating-point modifiers that need the value itself.
#[derive(Clone, Copy)]
pub(crate) struct Polish {
    pub(crate) kind: Type,
    /// A power of two to multiply by.
    pub(crate) scale: i8,
    /// Holds the value within 0 and 1.
    pub(crate) clamp: bool,
    /// A NaN becomes 0; otherwise it is quieted.
    pub(crate) zero_nan: bool,
}

/// An operation under a mode that the host does not share.
pub(crate) struct Directed {
    pub(crate) function: &'static Function,
    pub(crate) format: Format,
    pub(crate) terms: Terms,
    pub(crate) rounding: Rounding,
    /// Overflow gives the largest finite value.
    pub(crate) saturates: bool,
}
