//! A vector register, and lane masks. The loops here are shaped for the auto-vectoriser, and use
//! `while` so that unoptimised builds stay usable.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::mem::MaybeUninit;
use std::ops::{Index, IndexMut};

use super::simd::{Portable, Simd};

/// One 32-bit value for each of `N` lanes. Hot handlers compute only as many as the wave has.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(64))]
pub(crate) struct Words<const N: usize>(pub(crate) [u32; N]);

/// A register. A wave of 32 lanes leaves its upper half idle.
pub(crate) type Vector = Words<64>;

/// Runs `$body` with `$lane` bound to each lane in turn.
macro_rules! each_lane {
    ($lane:ident => $body:expr) => {
        each_lane!($lane in 64 => $body)
    };
    ($lane:ident in $count:expr => $body:expr) => {{
        let mut $lane = 0;
        while $lane < $count {
            $body;
            $lane += 1;
        }
    }};
}
pub(crate) use each_lane;

/// For each byte of a lane mask, its eight lanes as all-ones or zero.
static EXPANDED: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut i = 0;
    while i < 256 * 8 {
        table[i / 8][i % 8] = 0u32.wrapping_sub(((i / 8) >> (i % 8)) as u32 & 1);
        i += 1;
    }
    table
};

/// Plain integers, aligned to at most 64 bytes.
#[cfg(target_arch = "x86_64")]
trait HostVector: Copy {}
#[cfg(target_arch = "x86_64")]
const _: () = {
    impl HostVector for __m128i {}
    impl HostVector for __m256i {}
    impl HostVector for __m512i {}
};

impl<const N: usize> Words<N> {
    pub(crate) const ZERO: Self = Self([0; N]);
    /// The mask of every lane.
    pub(crate) const ALL: u64 = !0 >> (64 - N);

    #[inline(always)]
    pub(crate) fn splat(value: u32) -> Self {
        Self([value; N])
    }

    /// The first `N` lanes of a register.
    #[inline(always)]
    pub(crate) fn of(vector: &Vector) -> Self {
        Self(*vector.0.first_chunk().expect("a wave has at most 64 lanes"))
    }

    #[inline(always)]
    pub(crate) fn from_fn(mut value: impl FnMut(usize) -> u32) -> Self {
        let mut words = MaybeUninit::<Self>::uninit();
        let lanes = words.as_mut_ptr().cast::<[u32; N]>();
        // SAFETY: each word is written through a pointer, and all `N` are before they are read.
        unsafe {
            each_lane!(lane in N => (*lanes)[lane] = value(lane));
            words.assume_init()
        }
    }

    /// Fills two vectors in one pass. The optimiser does not always remove a first pass of zeros.
    #[inline(always)]
    pub(crate) fn pair_from_fn(mut values: impl FnMut(usize) -> (u32, u32)) -> (Self, Self) {
        let mut both = MaybeUninit::<(Self, Self)>::uninit();
        let at = both.as_mut_ptr();
        // SAFETY: as in `from_fn`.
        unsafe {
            each_lane!(lane in N => ((*at).0.0[lane], (*at).1.0[lane]) = values(lane));
            both.assume_init()
        }
    }

    /// Fills eight lanes at a time.
    #[inline(always)]
    pub(crate) fn from_rows(row: impl Fn(usize) -> [u32; 8]) -> Self {
        const { assert!(N == 32 || N == 64) };
        if N == 32 {
            let rows = [row(0), row(1), row(2), row(3)];
            // SAFETY: the rows are `N` words.
            return Self(unsafe { rows.as_ptr().cast::<[u32; N]>().read() });
        }
        let rows = [row(0), row(1), row(2), row(3), row(4), row(5), row(6), row(7)];
        // SAFETY: as above.
        Self(unsafe { rows.as_ptr().cast::<[u32; N]>().read() })
    }

    /// The `index`th vector of the host among its lanes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn part<T: HostVector>(&self, index: usize) -> T {
        assert!(index < size_of::<Self>() / size_of::<T>());
        // SAFETY: the part lies within `self`, which is aligned for it, and any bits are valid.
        unsafe { *(self as *const Self as *const T).add(index) }
    }

    /// Fills two vectors, each two lanes at a time, as [`twos`](Self::twos) gives them.
    #[inline(always)]
    pub(crate) fn pair_from_twos(mut values: impl FnMut(usize) -> (u64, u64)) -> (Self, Self) {
        let (mut first, mut second) =
            (MaybeUninit::<Self>::uninit(), MaybeUninit::<Self>::uninit());
        let at = (first.as_mut_ptr().cast::<u64>(), second.as_mut_ptr().cast::<u64>());
        // SAFETY: as in `from_fn`, and the words are aligned for it.
        unsafe {
            each_lane!(two in N / 2 => (*at.0.add(two), *at.1.add(two)) = values(two));
            (first.assume_init(), second.assume_init())
        }
    }

    /// Each even lane, with the odd one after it as its high half.
    #[inline(always)]
    pub(crate) fn twos(&self) -> &[u64] {
        const { assert!(cfg!(target_endian = "little")) };
        // SAFETY: the words are aligned for it, and any bits are valid.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), N / 2) }
    }

    /// Fills sixteen lanes at a time.
    #[inline(always)]
    pub(crate) fn from_sixteens(part: impl Fn(usize) -> [u32; 16]) -> Self {
        let mut words = Self::ZERO;
        each_lane!(index in N / 16 => words.0.as_chunks_mut::<16>().0[index] = part(index));
        words
    }

    /// All-ones in the lanes of `mask`, and zero elsewhere.
    #[inline(always)]
    pub(crate) fn expand<V: Simd>(mask: u64) -> Self {
        #[cfg(target_arch = "x86_64")]
        if const { V::BITS >= 512 } {
            return Self::from_sixteens(
                #[inline(always)]
                // SAFETY: `V` vouches for the instruction, and both types are 64 bytes of integers.
                |index| unsafe {
                    std::mem::transmute::<__m512i, [u32; 16]>(_mm512_movm_epi32(
                        (mask >> (16 * index)) as u16,
                    ))
                },
            );
        }
        #[cfg(target_arch = "x86_64")]
        if const { V::BITS >= 256 } {
            return Self::from_rows(
                #[inline(always)]
                // SAFETY: `V` vouches for the instructions, and both types are 32 bytes of integers.
                |row| unsafe {
                    let word = _mm256_set1_epi32((mask >> (row / 4 * 32)) as i32);
                    let first = _mm256_set1_epi32(31 - 8 * (row % 4) as i32);
                    let shifts = _mm256_sub_epi32(first, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
                    let signs = _mm256_sllv_epi32(word, shifts);
                    std::mem::transmute::<__m256i, [u32; 8]>(_mm256_srai_epi32::<31>(signs))
                },
            );
        }
        Self::from_rows(
            #[inline(always)]
            |row| EXPANDED[(mask >> (8 * row)) as u8 as usize],
        )
    }

    /// The mask of the lanes whose top bit is set. The optimiser does not find these forms itself.
    #[inline(always)]
    pub(crate) fn signs<V: Simd>(&self) -> u64 {
        let mut mask = 0;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `V` vouches for the wider instructions, and every x86-64 processor has SSE2.
        unsafe {
            if const { V::BITS >= 512 } {
                each_lane!(i in N / 16 => mask |= u64::from(_mm512_movepi32_mask(self.part(i))) << (16 * i));
            } else if const { V::BITS >= 256 } {
                // Packing keeps signs, and works within each half of a vector.
                let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
                each_lane!(i in N / 32 => {
                    let low = _mm256_packs_epi32(self.part(4 * i), self.part(4 * i + 1));
                    let high = _mm256_packs_epi32(self.part(4 * i + 2), self.part(4 * i + 3));
                    let bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), order);
                    mask |= u64::from(_mm256_movemask_epi8(bytes) as u32) << (32 * i)
                });
            } else {
                each_lane!(i in N / 4 => mask |= (_mm_movemask_ps(_mm_castsi128_ps(self.part(i))) as u64) << (4 * i));
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        each_lane!(lane in N => mask |= ((self.0[lane] >> 31) as u64) << lane);
        mask
    }

    /// Whether any lane has any of `bits`.
    #[inline(always)]
    pub(crate) fn has_any<V: Simd>(&self, bits: u32) -> bool {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `V` vouches for the instructions.
        unsafe {
            if const { V::BITS >= 512 } {
                let mut all = self.part(0);
                each_lane!(i in N / 16 => all = _mm512_or_si512(all, self.part(i)));
                return _mm512_test_epi32_mask(all, _mm512_set1_epi32(bits as i32)) != 0;
            } else if const { V::BITS >= 256 } {
                let mut all = self.part(0);
                each_lane!(i in N / 8 => all = _mm256_or_si256(all, self.part(i)));
                return _mm256_testz_si256(all, _mm256_set1_epi32(bits as i32)) == 0;
            }
        }
        let mut all = 0;
        each_lane!(lane in N => all |= self.0[lane]);
        all & bits != 0
    }

    /// Whether any lane may hold a single-precision NaN. A build with no quick test says yes.
    #[inline(always)]
    pub(crate) fn may_have_nan<V: Simd>(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if const { V::BITS == 256 } {
            // SAFETY: `V` vouches for the instructions.
            unsafe {
                let mut any = _mm256_setzero_ps();
                each_lane!(i in N / 16 => {
                    let (a, b) = (self.part(2 * i), self.part(2 * i + 1));
                    let (a, b) = (_mm256_castsi256_ps(a), _mm256_castsi256_ps(b));
                    any = _mm256_or_ps(any, _mm256_cmp_ps::<_CMP_UNORD_Q>(a, b))
                });
                return _mm256_movemask_ps(any) != 0;
            }
        }
        true
    }

    /// Whether any of `lanes` is not 0.
    #[inline(always)]
    pub(crate) fn has_any_in<V: Simd>(&self, lanes: u64) -> bool {
        if lanes == Self::ALL {
            return self.has_any::<V>(!0);
        }
        let active = Self::expand::<V>(lanes);
        Self::from_fn(
            #[inline(always)]
            |lane| self.0[lane] & active.0[lane],
        )
        .has_any::<V>(!0)
    }

    #[inline(always)]
    pub(crate) fn differs_from<V: Simd>(&self, other: &Self) -> bool {
        Self::from_fn(
            #[inline(always)]
            |lane| self.0[lane] ^ other.0[lane],
        )
        .has_any::<V>(!0)
    }

    /// The mask of the lanes for which `test` holds.
    #[inline(always)]
    pub(crate) fn mask_where<V: Simd>(test: impl Fn(usize) -> bool) -> u64 {
        Self::from_fn(
            #[inline(always)]
            |lane| (test(lane) as u32).wrapping_neg(),
        )
        .signs::<V>()
    }
}

impl Vector {
    /// Replaces the first `N` lanes.
    #[inline(always)]
    pub(crate) fn set<const N: usize>(&mut self, new: &Words<N>) {
        *self.0.first_chunk_mut().expect("a wave has at most 64 lanes") = new.0;
    }

    /// Takes the lanes of `mask` from `new`.
    #[inline(always)]
    pub(crate) fn merge<const N: usize>(&mut self, new: &Words<N>, mask: u64) {
        self.merge_with::<N, Portable>(new, mask);
    }

    /// [`merge`](Self::merge), in a given build.
    #[inline(always)]
    pub(crate) fn merge_with<const N: usize, V: Simd>(&mut self, new: &Words<N>, mask: u64) {
        if mask == Words::<N>::ALL {
            self.set(new);
        } else {
            self.blend(new, &Words::<N>::expand::<V>(mask));
        }
    }

    /// Takes from `new` the lanes that are all-ones in `take`.
    #[inline(always)]
    pub(crate) fn blend<const N: usize>(&mut self, new: &Words<N>, take: &Words<N>) {
        each_lane!(l in N => self.0[l] ^= (self.0[l] ^ new.0[l]) & take.0[l]);
    }
}

impl Default for Vector {
    fn default() -> Self {
        Self::ZERO
    }
}

impl<const N: usize> Index<usize> for Words<N> {
    type Output = u32;

    #[inline(always)]
    fn index(&self, lane: usize) -> &u32 {
        &self.0[lane]
    }
}

impl<const N: usize> IndexMut<usize> for Words<N> {
    #[inline(always)]
    fn index_mut(&mut self, lane: usize) -> &mut u32 {
        &mut self.0[lane]
    }
}

/// The mask of the lanes for which `test` holds.
#[inline(always)]
pub(crate) fn mask_where(test: impl Fn(usize) -> bool) -> u64 {
    Vector::mask_where::<Portable>(test)
}

/// The set bits of a mask, lowest first.
#[derive(Clone, Copy)]
pub(crate) struct Lanes(pub(crate) u64);

impl Iterator for Lanes {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.0 == 0 {
            return None;
        }
        let lane = first_lane(self.0);
        self.0 &= self.0 - 1;
        Some(lane)
    }
}

/// The lowest lane of a mask, or lane 0 if it is empty.
#[inline(always)]
pub(crate) fn first_lane(mask: u64) -> usize {
    mask.trailing_zeros() as usize & 63
}
