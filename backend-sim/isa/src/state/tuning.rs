//! Which fast paths the emulator takes. None of them changes a result.

/// Which host instructions may be used. Only [`Tuning::best`] can turn any on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Vectors {
    Portable,
    Avx2,
    Avx512,
}

/// Which fast paths to take.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    vectors: Vectors,
    /// The checks put off accesses that cannot race, and skip instructions that touch no junk.
    pub(crate) takes_shortcuts: bool,
}

impl Tuning {
    /// None, to test the others against.
    pub const PLAIN: Self = Self { vectors: Vectors::Portable, takes_shortcuts: false };

    /// All that this processor can run.
    pub fn best() -> Self {
        Self { vectors: detect(), takes_shortcuts: true }
    }

    /// As on a processor that lacks AVX-512.
    pub fn without_avx512(self) -> Self {
        Self { vectors: self.vectors.min(Vectors::Avx2), ..self }
    }

    #[inline(always)]
    pub(crate) fn has_avx2(self) -> bool {
        self.vectors >= Vectors::Avx2
    }

    pub(crate) fn has_avx512(self) -> bool {
        self.vectors == Vectors::Avx512
    }

    /// Calls a closure that is `#[inline(always)]`, as compiled for AVX2 if that may be used.
    #[inline(always)]
    pub(crate) fn outlined<R>(self, body: impl FnOnce() -> R) -> R {
        #[cfg_attr(
            target_arch = "x86_64",
            target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")
        )]
        #[inline(never)]
        unsafe fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline(never)]
        fn portable<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `detect` has seen these features.
        if self.has_avx2() { unsafe { avx2(body) } } else { portable(body) }
    }
}

/// Like [`Tuning::outlined`], for the variables named. They are passed as arguments, from which the
/// optimiser learns that nothing else changes them. It does not learn that of a closure's captures.
///
/// The form with `in` is for a build that has AVX2, and passes on one constant.
macro_rules! outlined {
    (in $V:ty, $flag:ident, |$($name:ident: $type:ty),*| -> $result:ty $body:block) => {{
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt"))]
        #[inline(never)]
        unsafe fn avx2<const $flag: bool>($($name: $type),*) -> $result $body
        assert!(<$V as $crate::base::simd::Simd>::BITS >= 256);
        // SAFETY: the build vouches for these features.
        unsafe { avx2::<$flag>($($name),*) }
    }};
    ($tuning:expr, |$($name:ident: $type:ty),*| $body:expr) => {{
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt"))]
        #[inline(never)]
        unsafe fn avx2($($name: $type),*) {
            $body
        }
        #[inline(never)]
        fn portable($($name: $type),*) {
            $body
        }
        let tuning: $crate::state::tuning::Tuning = $tuning;
        // SAFETY: `detect` has seen these features.
        if tuning.has_avx2() { unsafe { avx2($($name),*) } } else { portable($($name),*) }
    }};
}
pub(crate) use outlined;

#[cfg(target_arch = "x86_64")]
fn detect() -> Vectors {
    macro_rules! has {
        ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
    }
    if !has!("avx2", "fma", "bmi1", "bmi2", "lzcnt", "popcnt") {
        Vectors::Portable
    } else if has!("avx512f", "avx512bw", "avx512dq", "avx512vl") {
        Vectors::Avx512
    } else {
        Vectors::Avx2
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn detect() -> Vectors {
    Vectors::Portable
}
