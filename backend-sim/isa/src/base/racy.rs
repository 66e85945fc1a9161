//! Reads and writes memory that other threads may be using at the same time.
//!
//! Kernels race, by mistake and by design, and with accesses of different sizes. A plain Rust access
//! would make that undefined behaviour, and Rust's atomics must not overlap with different sizes.
//!
//! On x86-64 each function is therefore inline assembly. The compiler can assume nothing about it
//! beyond its operands, so it cannot repeat, split or drop the access, nor move it across a fence.
//! What remains is the processor's behaviour, and that is defined for any race: each byte that is
//! read comes from some store. To Rust it is as if each byte were a relaxed atomic.
//!
//! | Access | An aligned value of 4 or 8 bytes inside it is never torn |
//! |---|---|
//! | [`load`], [`store`] and the updates | Intel and AMD promise it. |
//! | The blocks, which use vector moves | Processors split these only at cache lines and at multiples of 16 bytes, but the manuals promise that for few. So no access that synchronises uses them, and `tests/emulator/races.rs` looks for tears. |
//!
//! Elsewhere they are relaxed atomics, each as wide as its alignment allows. LLVM defines races
//! between those of different sizes byte by byte, though Rust's own model does not yet.
//!
//! # Safety
//!
//! For every function, the bytes that it names must be valid for reads, and for writes if it writes.

pub(crate) use host::{add, compare_exchange, load, store};

use super::simd::Simd;

/// `W` words, where `W` is even.
#[inline(always)]
pub(crate) unsafe fn load_block<V: Simd, const W: usize>(from: *const u8) -> [u32; W] {
    let mut words = [0; W];
    macro_rules! by {
        ($count:literal, |$at:ident| $load:expr) => {
            for (index, part) in words.as_chunks_mut::<$count>().0.iter_mut().enumerate() {
                let $at = from.wrapping_add(4 * $count * index);
                // SAFETY: the part lies within the block, and `V` vouches for the instructions.
                *part = unsafe { $load };
            }
        };
    }
    match () {
        #[cfg(target_arch = "x86_64")]
        () if const { V::BITS >= 512 && W.is_multiple_of(16) } => by!(16, |at| host::load_512(at)),
        #[cfg(target_arch = "x86_64")]
        () if const { V::BITS >= 256 && W.is_multiple_of(8) } => by!(8, |at| host::load_256(at)),
        #[cfg(target_arch = "x86_64")]
        () if const { V::BITS >= 256 && W.is_multiple_of(4) } => by!(4, |at| host::load_128(at)),
        () => by!(2, |at| {
            let pair = load::<8>(at);
            [pair as u32, (pair >> 32) as u32]
        }),
    }
    words
}

/// `W` words, where `W` is even.
#[inline(always)]
pub(crate) unsafe fn store_block<V: Simd, const W: usize>(to: *mut u8, words: &[u32; W]) {
    macro_rules! by {
        ($count:literal, |$at:ident, $part:ident| $store:expr) => {
            for (index, &$part) in words.as_chunks::<$count>().0.iter().enumerate() {
                let $at = to.wrapping_add(4 * $count * index);
                // SAFETY: the part lies within the block, and `V` vouches for the instructions.
                unsafe { $store };
            }
        };
    }
    match () {
        #[cfg(target_arch = "x86_64")]
        () if const { V::BITS >= 512 && W.is_multiple_of(16) } => {
            by!(16, |at, part| host::store_512(at, part))
        }
        #[cfg(target_arch = "x86_64")]
        () if const { V::BITS >= 256 && W.is_multiple_of(8) } => {
            by!(8, |at, part| host::store_256(at, part))
        }
        () => by!(2, |at, part| store::<8>(at, u64::from(part[0]) | u64::from(part[1]) << 32)),
    }
}

/// Those of 16 words that `mask` has. The others are not touched, and read as 0.
#[inline(always)]
pub(crate) unsafe fn load_masked<V: Simd>(from: *const u8, mask: u16) -> [u32; 16] {
    #[cfg(target_arch = "x86_64")]
    if const { V::BITS >= 512 } {
        // SAFETY: the caller vouches for the words, and `V` for the instruction.
        return unsafe { host::load_masked(from, mask) };
    }
    std::array::from_fn(|index| match mask >> index & 1 {
        0 => 0,
        // SAFETY: the caller vouches for the word.
        _ => unsafe { load::<4>(from.wrapping_add(4 * index)) as u32 },
    })
}

/// Those of 16 words that `mask` has. The others are not touched.
#[inline(always)]
pub(crate) unsafe fn store_masked<V: Simd>(to: *mut u8, mask: u16, words: [u32; 16]) {
    #[cfg(target_arch = "x86_64")]
    if const { V::BITS >= 512 } {
        // SAFETY: the caller vouches for the words, and `V` for the instruction.
        return unsafe { host::store_masked(to, mask, words) };
    }
    for index in (0..16).filter(|index| mask >> index & 1 != 0) {
        // SAFETY: the caller vouches for the word.
        unsafe { store::<4>(to.wrapping_add(4 * index), words[index].into()) };
    }
}

/// Eight words from each of two places. A processor is slow to read them back as one vector unless
/// they were stored as one.
#[inline(always)]
pub(crate) unsafe fn load_rows<V: Simd>(first: *const u8, second: *const u8) -> [u32; 16] {
    #[cfg(target_arch = "x86_64")]
    if const { V::BITS >= 512 } {
        // SAFETY: the caller vouches for the words, and `V` for the instructions.
        return unsafe { host::load_rows(first, second) };
    }
    // SAFETY: the caller vouches for the words.
    let rows = unsafe { [load_block::<V, 8>(first), load_block::<V, 8>(second)] };
    std::array::from_fn(|index| rows[index / 8][index % 8])
}

/// Sixteen values of 1 or 2 bytes, each widened with zeros.
#[inline(always)]
pub(crate) unsafe fn load_narrow<V: Simd, const BYTES: usize>(from: *const u8) -> [u32; 16] {
    #[cfg(target_arch = "x86_64")]
    if const { V::BITS >= 512 } {
        // SAFETY: the caller vouches for the values, and `V` for the instruction.
        return unsafe { host::load_narrow::<BYTES>(from) };
    }
    // SAFETY: the caller vouches for the value.
    std::array::from_fn(|index| unsafe { load::<BYTES>(from.wrapping_add(BYTES * index)) as u32 })
}

/// The low 1 or 2 bytes of each of sixteen words.
#[inline(always)]
pub(crate) unsafe fn store_narrow<V: Simd, const BYTES: usize>(to: *mut u8, words: [u32; 16]) {
    #[cfg(target_arch = "x86_64")]
    if const { V::BITS >= 512 } {
        // SAFETY: the caller vouches for the values, and `V` for the instruction.
        return unsafe { host::store_narrow::<BYTES>(to, words) };
    }
    for (index, word) in words.into_iter().enumerate() {
        // SAFETY: the caller vouches for the value.
        unsafe { store::<BYTES>(to.wrapping_add(BYTES * index), word.into()) };
    }
}

/// Like [`std::ptr::copy`], for bytes that a kernel may be using. A copy that races with a write
/// gets a mixture of old bytes and new.
///
/// # Safety
///
/// `from` must be valid for reads of `len` bytes, and `to` for writes.
#[inline]
pub unsafe fn racy_copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the bytes.
    unsafe { host::copy(from, to, len) }
}

/// Starts to bring the line at an address, which need not be valid, into the cache.
#[inline(always)]
pub(crate) fn prefetch(_at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_at.cast())
    }
}

#[cfg(target_arch = "x86_64")]
mod host {
    use std::arch::asm;
    use std::arch::x86_64::{__m128i, __m256i, __m512i};
    use std::mem::transmute;

    /// One instruction, which touches only the bytes that its function's caller vouches for.
    macro_rules! access {
        (reads $($operands:tt)*) => {
            // SAFETY: see the macro.
            unsafe { asm!($($operands)*, options(nostack, preserves_flags, readonly)) }
        };
        (writes $($operands:tt)*) => {
            // SAFETY: see the macro.
            unsafe { asm!($($operands)*, options(nostack, preserves_flags)) }
        };
        (updates $($operands:tt)*) => {
            // SAFETY: see the macro.
            unsafe { asm!($($operands)*, options(nostack)) }
        };
    }

    /// 1, 2, 4 or 8 bytes.
    #[inline(always)]
    pub(crate) unsafe fn load<const BYTES: usize>(from: *const u8) -> u64 {
        let value;
        match BYTES {
            1 => access!(reads "movzx {:e}, byte ptr [{}]", lateout(reg) value, in(reg) from),
            2 => access!(reads "movzx {:e}, word ptr [{}]", lateout(reg) value, in(reg) from),
            4 => access!(reads "mov {:e}, [{}]", lateout(reg) value, in(reg) from),
            8 => access!(reads "mov {:r}, [{}]", lateout(reg) value, in(reg) from),
            _ => unreachable!(),
        }
        value
    }

    /// The low 1, 2, 4 or 8 bytes of `value`.
    #[inline(always)]
    pub(crate) unsafe fn store<const BYTES: usize>(to: *mut u8, value: u64) {
        match BYTES {
            1 => access!(writes "mov [{}], {:l}", in(reg) to, in(reg) value),
            2 => access!(writes "mov [{}], {:x}", in(reg) to, in(reg) value),
            4 => access!(writes "mov [{}], {:e}", in(reg) to, in(reg) value),
            8 => access!(writes "mov [{}], {:r}", in(reg) to, in(reg) value),
            _ => unreachable!(),
        }
    }

    /// The C library's `memmove` is the quickest, and is itself assembly. Called from here, it is no
    /// longer a copy that the compiler may assume to be free of races.
    #[inline(always)]
    pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
        unsafe extern "C" {
            fn memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8;
        }
        // SAFETY: the call follows the System V ABI, and touches only the caller's bytes.
        unsafe {
            asm!("call {}", in(reg) memmove as *const (), in("rdi") to, in("rsi") from, in("rdx") len, clobber_abi("sysv64"))
        }
    }

    /// Adds to an aligned word, with sequential consistency.
    #[inline(always)]
    pub(crate) unsafe fn add(to: *mut u8, value: u32) {
        access!(updates "lock add [{}], {:e}", in(reg) to, in(reg) value)
    }

    /// Puts `new` in 4 or 8 aligned bytes if they hold `old`, with sequential consistency. Returns
    /// what they held.
    #[inline(always)]
    pub(crate) unsafe fn compare_exchange<const BYTES: usize>(
        at: *mut u8,
        mut old: u64,
        new: u64,
    ) -> u64 {
        match BYTES {
            4 => {
                access!(updates "lock cmpxchg [{}], {:e}", in(reg) at, in(reg) new, inout("rax") old)
            }
            8 => {
                access!(updates "lock cmpxchg [{}], {:r}", in(reg) at, in(reg) new, inout("rax") old)
            }
            _ => unreachable!(),
        }
        old
    }

    macro_rules! vectors {
        ($($feature:literal $class:ident $vector:ty, $words:literal: $load:ident $($store:ident)?;)*) => {$(
            #[inline]
            #[target_feature(enable = $feature)]
            pub(super) unsafe fn $load(from: *const u8) -> [u32; $words] {
                let value: $vector;
                access!(reads "vmovups {}, [{}]", out($class) value, in(reg) from);
                // SAFETY: both types are as many bytes of plain integers.
                unsafe { transmute::<$vector, [u32; $words]>(value) }
            }

            $(#[inline]
            #[target_feature(enable = $feature)]
            pub(super) unsafe fn $store(to: *mut u8, words: [u32; $words]) {
                access!(writes "vmovups [{}], {}", in(reg) to, in($class) transmute::<[u32; $words], $vector>(words))
            })?
        )*};
    }
    vectors! {
        "avx" xmm_reg __m128i, 4: load_128;
        "avx" ymm_reg __m256i, 8: load_256 store_256;
        "avx512f" zmm_reg __m512i, 16: load_512 store_512;
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn load_rows(first: *const u8, second: *const u8) -> [u32; 16] {
        let value: __m512i;
        access!(reads "vmovups {0:y}, [{1}]", "vinserti64x4 {0}, {0}, ymmword ptr [{2}], 1", out(zmm_reg) value, in(reg) first, in(reg) second);
        // SAFETY: both types are 64 bytes of plain integers.
        unsafe { transmute::<__m512i, [u32; 16]>(value) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn load_narrow<const BYTES: usize>(from: *const u8) -> [u32; 16] {
        let value: __m512i;
        match BYTES {
            1 => access!(reads "vpmovzxbd {}, xmmword ptr [{}]", out(zmm_reg) value, in(reg) from),
            _ => access!(reads "vpmovzxwd {}, ymmword ptr [{}]", out(zmm_reg) value, in(reg) from),
        }
        // SAFETY: both types are 64 bytes of plain integers.
        unsafe { transmute::<__m512i, [u32; 16]>(value) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn store_narrow<const BYTES: usize>(to: *mut u8, words: [u32; 16]) {
        // SAFETY: both types are 64 bytes of plain integers.
        let value = unsafe { transmute::<[u32; 16], __m512i>(words) };
        match BYTES {
            1 => access!(writes "vpmovdb xmmword ptr [{}], {}", in(reg) to, in(zmm_reg) value),
            _ => access!(writes "vpmovdw ymmword ptr [{}], {}", in(reg) to, in(zmm_reg) value),
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn load_masked(from: *const u8, mask: u16) -> [u32; 16] {
        let value: __m512i;
        access!(reads "vmovups {} {{{}}} {{z}}, [{}]", out(zmm_reg) value, in(kreg) mask, in(reg) from);
        // SAFETY: both types are 64 bytes of plain integers.
        unsafe { transmute::<__m512i, [u32; 16]>(value) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn store_masked(to: *mut u8, mask: u16, words: [u32; 16]) {
        access!(writes "vmovups [{}] {{{}}}, {}", in(reg) to, in(kreg) mask, in(zmm_reg) transmute::<[u32; 16], __m512i>(words))
    }
}

#[cfg(not(target_arch = "x86_64"))]
use atomics as host;

/// The functions of the x86-64 module, for any little-endian processor.
#[cfg(any(test, not(target_arch = "x86_64")))]
mod atomics {
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

    /// The offset and size of each part of an access: the widest that its alignment allows.
    #[inline(always)]
    fn parts(at: *const u8, bytes: usize) -> impl Iterator<Item = (usize, usize)> {
        let size = 1 << (at.addr() | bytes).trailing_zeros();
        (0..bytes / size).map(move |index| (index * size, size))
    }

    #[inline(always)]
    pub(crate) unsafe fn load<const BYTES: usize>(from: *const u8) -> u64 {
        parts(from, BYTES).fold(0, |value, (offset, size)| {
            let at = from.wrapping_add(offset);
            // SAFETY: the part is valid and aligned. A relaxed load works on read-only pages too.
            let part = unsafe {
                match size {
                    1 => (*at.cast::<AtomicU8>()).load(Relaxed).into(),
                    2 => (*at.cast::<AtomicU16>()).load(Relaxed).into(),
                    4 => (*at.cast::<AtomicU32>()).load(Relaxed).into(),
                    _ => (*at.cast::<AtomicU64>()).load(Relaxed),
                }
            };
            value | part << (8 * offset)
        })
    }

    #[inline(always)]
    pub(crate) unsafe fn store<const BYTES: usize>(to: *mut u8, value: u64) {
        for (offset, size) in parts(to, BYTES) {
            let (at, part) = (to.wrapping_add(offset), value >> (8 * offset));
            // SAFETY: the part is valid, writable and aligned.
            unsafe {
                match size {
                    1 => AtomicU8::from_ptr(at).store(part as u8, Relaxed),
                    2 => AtomicU16::from_ptr(at.cast()).store(part as u16, Relaxed),
                    4 => AtomicU32::from_ptr(at.cast()).store(part as u32, Relaxed),
                    _ => AtomicU64::from_ptr(at.cast()).store(part, Relaxed),
                }
            }
        }
    }

    pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
        // Eight bytes go at a time, and then the rest singly.
        let (pairs, steps) = (len / 8, len / 8 + len % 8);
        for step in 0..steps {
            // Where the two overlap, each byte must be read before it is overwritten.
            let step = if to.cast_const() > from { steps - 1 - step } else { step };
            // SAFETY: the bytes lie within both ranges.
            unsafe {
                match step.checked_sub(pairs) {
                    None => store::<8>(to.add(8 * step), load::<8>(from.add(8 * step))),
                    Some(byte) => {
                        store::<1>(to.add(8 * pairs + byte), load::<1>(from.add(8 * pairs + byte)))
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(crate) unsafe fn add(to: *mut u8, value: u32) {
        // SAFETY: the word is valid, writable and aligned.
        unsafe { AtomicU32::from_ptr(to.cast()) }.fetch_add(value, SeqCst);
    }

    #[inline(always)]
    pub(crate) unsafe fn compare_exchange<const BYTES: usize>(
        at: *mut u8,
        old: u64,
        new: u64,
    ) -> u64 {
        if BYTES == 8 {
            // SAFETY: the bytes are valid, writable and aligned.
            let cell = unsafe { AtomicU64::from_ptr(at.cast()) };
            cell.compare_exchange(old, new, SeqCst, SeqCst).unwrap_or_else(|held| held)
        } else {
            // SAFETY: as above.
            let cell = unsafe { AtomicU32::from_ptr(at.cast()) };
            cell.compare_exchange(old as u32, new as u32, SeqCst, SeqCst)
                .unwrap_or_else(|held| held)
                .into()
        }
    }
}

#[cfg(test)]
mod tests {
    /// Checks one module's functions against plain bytes, at every alignment.
    macro_rules! check {
        ($module:ident: $($bytes:literal)*) => {{
            const VALUE: u64 = 0x8877_6655_4433_2211;
            $(for offset in 0..8 {
                let (mut memory, mut expected) = ([!0_u64; 2], [255; 16]);
                expected[offset..][..$bytes].copy_from_slice(&VALUE.to_le_bytes()[..$bytes]);
                let at = memory.as_mut_ptr().cast::<u8>().wrapping_add(offset);
                // SAFETY: the bytes lie within `memory`.
                let loaded = unsafe {
                    super::$module::store::<$bytes>(at, VALUE);
                    super::$module::load::<$bytes>(at)
                };
                assert_eq!(loaded, VALUE & !0 >> (64 - 8 * $bytes));
                assert_eq!(memory.map(u64::to_le_bytes).as_flattened(), expected);
            })*
            for (from, to) in [(0, 3), (3, 0), (1, 30)] {
                let mut bytes: [u8; 50] = std::array::from_fn(|index| index as u8);
                let (mut expected, at) = (bytes, bytes.as_mut_ptr());
                expected.copy_within(from..from + 19, to);
                // SAFETY: both ranges lie within `bytes`.
                unsafe { super::$module::copy(at.add(from), at.add(to), 19) };
                assert_eq!(bytes, expected);
            }
            let mut cell = 7_u64 << 32 | 1;
            let at = (&raw mut cell).cast();
            // SAFETY: the cell is eight aligned bytes.
            unsafe {
                super::$module::add(at, !0);
                assert_eq!(super::$module::compare_exchange::<4>(at, 1, 5), 0);
                assert_eq!(super::$module::compare_exchange::<4>(at, 0, 5), 0);
                assert_eq!(super::$module::compare_exchange::<8>(at, 5, 9), 7 << 32 | 5);
                assert_eq!(super::$module::compare_exchange::<8>(at, 7 << 32 | 5, 9), 7 << 32 | 5);
            }
            assert_eq!(cell, 9);
        }};
    }

    #[test]
    fn accesses_touch_just_their_bytes() {
        check!(host: 1 2 4 8);
        check!(atomics: 1 2 4 8);
    }
}
