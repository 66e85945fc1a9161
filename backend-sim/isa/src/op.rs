//! The steps that instructions are lowered to, and the choice of machine code that runs them.

use crate::FaultKind;
use crate::check::{taint, waitcnt};
use crate::context::Context;
use crate::exec::access::Transfer;
use crate::exec::cross_lane::Permutation;
use crate::exec::lanes::Function;
use crate::exec::matrix::Product;
use crate::exec::modifiers::{Directed, Polish, Reshape};
use crate::wave::{self, Register, Wave};

/// One step of an instruction. What the fields mean is up to the handler.
pub(crate) struct Op {
    pub(crate) handler: Handler,
    pub(crate) dst: Register,
    pub(crate) src: [Register; 3],
    pub(crate) scalar_dst: u8,
    pub(crate) scalar: [Scalar; 2],
    pub(crate) immediate: u64,
    /// The instruction's address.
    pub(crate) pc: u64,
    pub(crate) detail: Detail,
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
    Transfer(Transfer),
    Uses(Box<[waitcnt::Use]>),
    Taint(Box<taint::Step>),
    Fault(Box<FaultKind>),
}

/// Takes an op's detail. Lowering pairs each handler with its own kind.
macro_rules! detail {
    ($op:expr, $kind:ident) => {
        match &$op.detail {
            $crate::op::Detail::$kind(detail) => detail,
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
        Self { constant, register: wave::ZERO }
    }

    pub(crate) const fn register(register: u8) -> Self {
        Self { constant: 0, register }
    }

    /// The upper word of a 64-bit operand.
    pub(crate) fn high(self) -> Self {
        match self.register {
            wave::ZERO => Self::constant(self.constant >> 32),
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

/// Whether the rest of the block runs.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Flow {
    Next,
    /// The handler has raised a fault, or has set the wave's `pc` to where it resumes.
    Leave,
}

/// Which host instructions handlers may use. Only [`Simd::detect`] can turn AVX2 on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Simd {
    avx2: bool,
}

impl Simd {
    pub(crate) const PORTABLE: Self = Self { avx2: false };

    pub(crate) fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        let avx2 = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        #[cfg(not(target_arch = "x86_64"))]
        let avx2 = false;
        Self { avx2 }
    }
}

pub(crate) type Run = fn(&mut Wave, &Op, &mut Context<'_>) -> Flow;
type RunWithFeatures = unsafe fn(&mut Wave, &Op, &mut Context<'_>) -> Flow;

/// A handler that this processor can run.
#[derive(Clone, Copy)]
pub(crate) struct Handler(RunWithFeatures);

impl Op {
    #[inline(always)]
    pub(crate) fn run(&self, wave: &mut Wave, context: &mut Context<'_>) -> Flow {
        // SAFETY: a handler is unsafe only in needing processor features, and `Handlers::select`
        // picks such a one only when `Simd::detect` has seen them.
        unsafe { (self.handler.0)(wave, self, context) }
    }
}

/// The builds of one handler.
#[derive(Clone, Copy)]
pub(crate) struct Handlers {
    portable: Run,
    avx2: RunWithFeatures,
}

impl Handlers {
    /// A handler that gains nothing from wide vectors.
    pub(crate) const fn plain(run: Run) -> Self {
        Self { portable: run, avx2: run }
    }

    /// `K`, compiled once for any processor and once for AVX2.
    pub(crate) const fn multiversion<K: Kernel>() -> Self {
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt"))]
        fn avx2<K: Kernel>(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
            K::run(wave, op, context)
        }
        Self { portable: K::run, avx2: avx2::<K> }
    }

    pub(crate) fn select(self, simd: Simd) -> Handler {
        Handler(if simd.avx2 { self.avx2 } else { self.portable })
    }
}

/// The body of a multiversioned handler. It must be `#[inline(always)]`.
pub(crate) trait Kernel {
    fn run(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow;
}

/// Makes [`Handlers`] for a hot handler. With two parameters, the body cannot leave the block.
macro_rules! hot {
    (|$wave:ident, $op:ident| $body:expr) => {
        $crate::op::hot!(|$wave, $op, _context| {
            $body;
            $crate::op::Flow::Next
        })
    };
    (|$wave:ident, $op:ident, $context:ident| $body:expr) => {{
        struct Body;
        impl $crate::op::Kernel for Body {
            #[inline(always)]
            fn run(
                $wave: &mut $crate::wave::Wave,
                $op: &$crate::op::Op,
                $context: &mut $crate::context::Context<'_>,
            ) -> $crate::op::Flow {
                $body
            }
        }
        $crate::op::Handlers::multiversion::<Body>()
    }};
}
pub(crate) use hot;

/// Makes [`Handlers`] for a handler that is compiled once and cannot leave the block.
macro_rules! plain {
    (|$wave:pat_param, $op:pat_param| $body:expr) => {
        $crate::op::Handlers::plain(|$wave, $op, _| {
            $body;
            $crate::op::Flow::Next
        })
    };
}
pub(crate) use plain;
