//! The builds of hot code, one for each width of the host's vectors.

/// The vector instructions that a function may use.
///
/// # Safety
///
/// A function with this type for a parameter must run only on a processor that has vectors of
/// [`BITS`](Self::BITS): AVX2 for 256, and also AVX-512 F, BW, DQ and VL for 512.
pub(crate) unsafe trait Simd {
    /// 0 if nothing beyond the target's baseline may be used.
    const BITS: usize;

    /// Calls a closure that is `#[inline(always)]` from a function of its own, in the same build.
    fn outlined<R>(body: impl FnOnce() -> R) -> R;

    /// Likewise, with three arguments. They stay in registers, where a closure's captures would not.
    fn outlined_with<A, B, C, R>(a: A, b: B, c: C, body: impl FnOnce(A, B, C) -> R) -> R;
}

/// The build that runs anywhere.
pub(crate) struct Portable;

// SAFETY: it asks nothing of the processor.
unsafe impl Simd for Portable {
    const BITS: usize = 0;

    #[inline(never)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(never)]
    fn outlined_with<A, B, C, R>(a: A, b: B, c: C, body: impl FnOnce(A, B, C) -> R) -> R {
        body(a, b, c)
    }
}
