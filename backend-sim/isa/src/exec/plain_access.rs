//! Quick handlers for plain loads and stores, one for each size.
//!
//! They serve an access whose lanes all lie in one region, or all in LDS, and that cannot fault.
//! They leave any other to `access`, as the portable build leaves them all.

use super::access::{any_global, local_outlined, wrote};
use super::deferred::expand;
use crate::base::memory::Region;
use crate::base::simd::Simd;
use crate::base::vector::{Vector, Words, first_lane};
use crate::check;
use crate::instruction::registers::Register;
use crate::instruction::transfer::{FOLDED, Transfer};
use crate::state::context::{Context, Flow, Scene};
use crate::state::layout::{Arrangement, Wanted};
use crate::state::op::{Handlers, High, Kernel, Op, detail};
use crate::state::span::Span;
use crate::state::wave::Wave;

/// The apertures, and all else that is not ordinary memory, lie beyond this.
const ORDINARY_END: u64 = 1 << 47;

macro_rules! by_size {
    ($transfer:expr, $kernel:ident: $($bytes:literal)*) => {
        match ($transfer.bytes, $transfer.writes_memory()) {
            _ if !$transfer.is_plain() => None,
            $(($bytes, false) => Some(Handlers::multiversion::<$kernel<$bytes, false>, 32>()),
            ($bytes, true) => Some(Handlers::multiversion::<$kernel<$bytes, true>, 32>()),)*
            _ => None,
        }
    };
}

/// Handlers that take the place of `access::GLOBAL`. Their op's sum must be its address.
pub(crate) fn global(transfer: &Transfer) -> Option<Handlers> {
    by_size!(transfer, Global: 1 2 4 8 16)
}

/// Handlers that take the place of `access::LOCAL`.
pub(crate) fn local(transfer: &Transfer) -> Option<Handlers> {
    by_size!(transfer, Local: 1 2 4 8 16)
}

/// Addresses of the form `base + ((index + bias) << shift)`, where the inner sum wraps at 32 bits.
#[derive(Clone, Copy)]
struct Indexing {
    base: u64,
    bias: u32,
    shift: u32,
}

impl Indexing {
    /// An op's addresses, if all but the low word of its sum is the same in every active lane.
    #[inline(always)]
    fn of<const N: usize, V: Simd>(wave: &Wave, op: &Op, lanes: u64) -> Option<Self> {
        let (sum, shift) = (&op.sum, u32::from(op.sum.shift) % 32);
        let base = u64::from(sum.base[0].word(wave)) | u64::from(sum.base[1].word(wave)) << 32;
        let (high, bias) = match sum.high {
            High::Zero => (0, 0),
            High::Sign => (0_u64.wrapping_sub(1 << 31), 1 << 31),
            High::Register(register) => (uniform::<N, V>(wave, register, lanes)? << 32, 0),
        };
        let mut base = base.wrapping_add(op.immediate).wrapping_add(high << shift);
        if let Some(register) = sum.upper {
            base = base.wrapping_add(uniform::<N, V>(wave, register, lanes)? << 32);
        }
        Some(Self { base, bias, shift })
    }

    /// The address of the lowest lane, unless an index of the others has wrapped.
    #[inline(always)]
    fn lowest(self, index: u32, lanes: &Arrangement<'_>) -> Option<u64> {
        let index = index.wrapping_add(self.bias);
        index.checked_add((lanes.extent() - u32::from(lanes.bytes())) >> self.shift)?;
        let address = self.base.wrapping_add(u64::from(index) << self.shift);
        (address < ORDINARY_END).then_some(address)
    }
}

#[inline(always)]
fn uniform<const N: usize, V: Simd>(wave: &Wave, register: Register, lanes: u64) -> Option<u64> {
    let vector: &Vector = wave.vector(register);
    let first = vector.0[first_lane(lanes)];
    let changes = Words::<N>::from_fn(
        #[inline(always)]
        |l| vector.0[l] ^ first,
    );
    (!changes.has_any_in::<V>(lanes)).then_some(first.into())
}

/// Serves the access if it `$arranges`, and returns from the handler. It is `$whole` if it is dense
/// and has every lane.
macro_rules! try_global {
    ($wave:ident, $op:ident, $context:ident, $indexing:ident, $whole:literal, $arranges:expr) => {
        if let Some((lanes, index)) = $arranges
            && let Some(address) = $indexing.lowest(index, &lanes)
            && let Some(region) = $context.regions.find_for($op.pc, $context.memory, address)
            && (region.writable || !STORES)
            && let Some(span) = Span::arranged_global(region, address, lanes)
        {
            let (scene, transfer) = (&mut $context.scene, detail!($op, Transfer));
            if scene.checks
                && !check::global::before_plain::<V, STORES, $whole>(
                    $wave,
                    $op,
                    scene,
                    (region, span),
                    lanes,
                )
            {
                before($wave, $op, scene, region, &{ span });
            }
            span.perform_plain::<N, V, STORES>($wave, transfer);
            if STORES {
                scene.progressed = true;
                wrote((scene, $context.memory), region, span);
            }
            return Flow::Next;
        }
    };
}

#[inline(never)]
fn before(wave: &mut Wave, op: &Op, scene: &mut Scene<'_>, region: &Region, span: &Span<'_>) {
    check::global::before(wave, op, scene, detail!(op, Transfer), region, *span);
}

struct Global<const BYTES: u8, const STORES: bool>;

impl<const BYTES: u8, const STORES: bool> Kernel for Global<BYTES, STORES> {
    const STAGES: bool = false;

    #[inline(always)]
    fn run<const N: usize, V: Simd>(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
        if const { V::BITS == 0 } {
            return general::<N, V>(wave, op, context);
        }
        let (indices, shift) = (wave.vector(op.sum.low), u32::from(op.sum.shift) % 32);
        if wave.exec() == Words::<N>::ALL
            && let Some(dense) = Arrangement::dense::<N, V>(indices, shift, BYTES)
            && let Some(indexing) = Indexing::of::<N, V>(wave, op, Words::<N>::ALL)
        {
            try_global!(wave, op, context, indexing, true, Some((dense, indices.0[0])));
        }
        V::outlined_with(
            wave,
            op,
            context,
            #[inline(always)]
            |wave, op, context| Arranged::<BYTES, STORES>::run::<N, V>(wave, op, context),
        )
    }
}

struct Arranged<const BYTES: u8, const STORES: bool>;

impl<const BYTES: u8, const STORES: bool> Kernel for Arranged<BYTES, STORES> {
    #[inline(always)]
    fn run<const N: usize, V: Simd>(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
        let lanes = wave.exec();
        if let Some(indexing) = Indexing::of::<N, V>(wave, op, lanes) {
            let indices = (wave.vector(op.sum.low), indexing.bias, indexing.shift);
            let arranged = context.layouts.of(op.pc).arrange::<N, V>(
                indices,
                lanes,
                (BYTES, Wanted::of(context.scene.checks, STORES)),
            );
            try_global!(wave, op, context, indexing, false, arranged);
        }
        general::<N, V>(wave, op, context)
    }
}

#[inline(always)]
fn general<const N: usize, V: Simd>(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
    V::outlined_with(
        wave,
        op,
        context,
        #[inline(always)]
        |wave, op, context| {
            if op.scalar[1].constant & FOLDED != 0 {
                expand::<N, V>(wave, &op.sum, [op.src[0], op.src[0] + 1]);
            }
            any_global::<N, V>(wave, op, context)
        },
    )
}

/// Likewise for LDS, whose addresses wrap at 32 bits as the indices do.
macro_rules! try_local {
    ($wave:ident, $op:ident, $context:ident, $whole:literal, $arranges:expr) => {
        if let Some((lanes, index)) = $arranges
            && let address = index.wrapping_add($op.immediate as u32)
            && let Some(span) = Span::arranged_local($context.lds, address, lanes)
        {
            let scene = &mut $context.scene;
            if scene.checks
                && !check::lds::access_plain::<V, STORES, $whole>($wave, $op, scene, span, lanes)
            {
                before_local($wave, $op, scene, &{ span });
            }
            span.perform_plain::<N, V, STORES>($wave, detail!($op, Transfer));
            return Flow::Next;
        }
    };
}

#[inline(never)]
fn before_local(wave: &mut Wave, op: &Op, scene: &mut Scene<'_>, span: &Span<'_>) {
    check::lds::access(wave, op, scene, detail!(op, Transfer), *span);
}

struct Local<const BYTES: u8, const STORES: bool>;

impl<const BYTES: u8, const STORES: bool> Kernel for Local<BYTES, STORES> {
    const STAGES: bool = false;

    #[inline(always)]
    fn run<const N: usize, V: Simd>(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
        if V::BITS > 0 && wave.exec() == Words::<N>::ALL {
            let indices = wave.vector(op.src[0]);
            let dense = Arrangement::dense::<N, V>(indices, 0, BYTES);
            try_local!(wave, op, context, true, dense.zip(Some(indices.0[0])));
        }
        V::outlined_with(
            wave,
            op,
            context,
            #[inline(always)]
            |wave, op, context| ArrangedLocal::<BYTES, STORES>::run::<N, V>(wave, op, context),
        )
    }
}

struct ArrangedLocal<const BYTES: u8, const STORES: bool>;

impl<const BYTES: u8, const STORES: bool> Kernel for ArrangedLocal<BYTES, STORES> {
    #[inline(always)]
    fn run<const N: usize, V: Simd>(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
        if const { V::BITS > 0 } {
            let indices = (wave.vector(op.src[0]), 0, 0);
            let size = (BYTES, Wanted::of(context.scene.checks, STORES));
            let arranged = context.layouts.of(op.pc).arrange::<N, V>(indices, wave.exec(), size);
            try_local!(wave, op, context, false, arranged);
        }
        let (transfer, offset) = (detail!(op, Transfer), op.immediate as u32);
        local_outlined::<N, V>(wave, op, context, transfer, offset, wave.exec());
        Flow::Next
    }
}
