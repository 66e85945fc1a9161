//! The only code that touches host memory.
//!
//! A [`Span`] is made only by checking each lane's bytes against a region or against LDS, so its
//! methods are safe. Other threads use regions at the same time. Accesses that can take part in
//! synchronisation are host atomics; the rest are raw copies, as racy as the guest makes them.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::pattern::{Pattern, ROW, classify, drop_strays, strays};
use super::wave::Wave;
use crate::base::memory::Region;
use crate::base::vector::{Lanes, Vector, Words, each_lane, first_lane};
use crate::instruction::atomic::Atomic;
use crate::instruction::transfer::{Action, Part, Transfer};

/// With this few lanes, a loop over them beats a pass over the whole wave.
const FEW_LANES: u32 = 8;

/// Waves of a group run in any order, which hides a stream from the host's own prefetcher.
const PREFETCH_DISTANCE: usize = 4 << 10;

/// Each lane's 64-bit address: `base`, plus `low`, plus `high` shifted up by 32.
#[derive(Clone, Copy)]
pub(crate) struct Addresses<'a> {
    pub(crate) base: u64,
    pub(crate) low: &'a Vector,
    pub(crate) high: &'a Vector,
}

impl Addresses<'_> {
    #[inline(always)]
    pub(crate) fn at(&self, lane: usize) -> u64 {
        self.base.wrapping_add(self.low[lane] as u64 | (self.high[lane] as u64) << 32)
    }
}

/// The lanes of one instruction that lie wholly within one stretch of memory.
pub(crate) struct Span<'a> {
    /// From `host`, which stands for `origin`. Lanes outside `lanes` hold 0. If there is any lane
    /// at all, `bytes` bytes at each of the 64 offsets are valid.
    offsets: &'a Vector,
    host: *mut u8,
    origin: u64,
    lanes: u64,
    bytes: usize,
    pattern: Pattern,
    /// No other thread can reach the memory.
    exclusive: bool,
    writable: bool,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Span<'a> {
    /// The lanes that fall within `region`, and near enough to `address` for 32-bit offsets.
    #[inline(always)]
    pub(crate) fn global<const N: usize>(
        region: &'a Region,
        address: u64,
        addresses: Addresses<'_>,
        lanes: u64,
        bytes: u8,
        offsets: &'a mut Vector,
    ) -> Self {
        let skipped = address.wrapping_sub(region.start).saturating_sub(1 << 30).min(region.len);
        let len = (region.len - skipped).min(i32::MAX as u64) as u32;
        let origin = region.start.wrapping_add(skipped);
        let shift = addresses.base.wrapping_sub(origin);
        let (shift_low, shift_high) = (shift as u32, (shift >> 32) as u32);
        let near = Words::<N>::from_fn(
            #[inline(always)]
            |l| {
                let low = addresses.low.0[l].wrapping_add(shift_low);
                let high = addresses.high.0[l].wrapping_add(shift_high);
                if high.wrapping_add((low < shift_low) as u32) == 0 { low } else { !0 }
            },
        );
        let host = region.host.wrapping_add(skipped as usize);
        Self {
            origin,
            writable: region.writable,
            ..Self::within(host, len, near, offsets, lanes, bytes)
        }
    }

    /// The lanes that fall within `lds`. Addresses wrap at 32 bits.
    #[inline(always)]
    pub(crate) fn local<const N: usize>(
        lds: &'a mut [u8],
        addresses: &Vector,
        offset: u32,
        lanes: u64,
        bytes: u8,
        offsets: &'a mut Vector,
    ) -> Self {
        let near = Words::<N>::from_fn(
            #[inline(always)]
            |l| addresses.0[l].wrapping_add(offset),
        );
        let len = lds.len().min(i32::MAX as usize) as u32;
        let span = Self::within(lds.as_mut_ptr(), len, near, offsets, lanes, bytes);
        Self { exclusive: true, writable: true, ..span }
    }

    #[inline(always)]
    fn within<const N: usize>(
        host: *mut u8,
        len: u32,
        near: Words<N>,
        offsets: &'a mut Vector,
        mut lanes: u64,
        bytes: u8,
    ) -> Self {
        offsets.set(&near);
        offsets.0[N..].fill(0);
        lanes &= Words::<N>::ALL;
        let size = bytes as u32;
        // An offset is stray if it, or what is left after its bytes, is negative as an `i32`.
        let last = len.wrapping_sub(size);
        let (mut pattern, signs) = if lanes == Words::<N>::ALL {
            classify(&near, size, last)
        } else {
            let (first, active) = (first_lane(lanes), Words::<N>::expand(lanes));
            let start = offsets.0[first].wrapping_sub(first as u32 * size);
            let kept = Words::<N>::from_fn(
                #[inline(always)]
                |l| near.0[l] & active.0[l],
            );
            offsets.set(&kept);
            let gaps = Words::<N>::from_fn(
                #[inline(always)]
                |l| (kept.0[l] ^ start.wrapping_add(l as u32 * size)) & active.0[l],
            );
            let pattern = if gaps.union() == 0 { Pattern::Dense } else { Pattern::Scattered };
            (pattern, strays(&kept, last))
        };
        if (signs | last) >> 31 != 0 {
            (lanes, pattern) = (drop_strays(offsets, lanes, size, len), Pattern::Scattered);
        }
        let (bytes, memory) = (bytes as usize, PhantomData);
        Self {
            offsets,
            host,
            origin: 0,
            lanes,
            bytes,
            pattern,
            exclusive: false,
            writable: false,
            memory,
        }
    }

    #[inline(always)]
    pub(crate) fn pattern(&self) -> Pattern {
        self.pattern
    }

    #[inline(always)]
    pub(crate) fn lanes(&self) -> u64 {
        self.lanes
    }

    #[inline(always)]
    pub(crate) fn address(&self, lane: usize) -> u64 {
        self.origin.wrapping_add(self.offsets.0[lane] as u64)
    }

    /// An address, and each lane's offset from it.
    #[inline(always)]
    pub(crate) fn offsets(&self) -> (u64, &'a Vector) {
        (self.origin, self.offsets)
    }

    #[inline(always)]
    pub(crate) fn first_address(&self) -> u64 {
        self.address(first_lane(self.lanes))
    }

    /// The first lane and the number of lanes, if together they cover one unbroken range.
    #[inline(always)]
    pub(crate) fn unbroken(&self) -> Option<(usize, usize)> {
        let first = first_lane(self.lanes);
        let run = self.lanes >> first;
        (self.pattern == Pattern::Dense && run != 0 && run & run.wrapping_add(1) == 0)
            .then(|| (first, run.trailing_ones() as usize))
    }

    #[inline(always)]
    fn pointer(&self, lane: usize) -> *mut u8 {
        self.host.wrapping_add(self.offsets.0[lane] as usize)
    }

    /// A lane that an atomic cannot serve.
    pub(crate) fn misaligned(&self) -> Option<usize> {
        Lanes(self.lanes).find(|&lane| self.pointer(lane).addr() & (self.bytes - 1) != 0)
    }

    /// The bytes that one of the span's lanes addresses, padded with zeros.
    #[inline(always)]
    pub(crate) fn peek(&self, lane: usize) -> [u32; 4] {
        assert!(self.lanes != 0);
        let pointer = self.pointer(lane);
        // SAFETY: `bytes` bytes at `pointer` are valid, no arm reads more, and the atomics are aligned.
        unsafe {
            let word = |index: usize| pointer.cast::<u32>().add(index).read_unaligned();
            match self.bytes {
                1 => [pointer.read_volatile().into(), 0, 0, 0],
                2 => [pointer.cast::<u16>().read_unaligned().into(), 0, 0, 0],
                4 if pointer.cast::<u32>().is_aligned() => {
                    [(*pointer.cast::<AtomicU32>()).load(Relaxed), 0, 0, 0]
                }
                4 => [word(0), 0, 0, 0],
                8 if pointer.cast::<AtomicU64>().is_aligned() => {
                    let value = (*pointer.cast::<AtomicU64>()).load(Relaxed);
                    [value as u32, (value >> 32) as u32, 0, 0]
                }
                8 => [word(0), word(1), 0, 0],
                12 => [word(0), word(1), word(2), 0],
                16 if pointer.cast::<AtomicU64>().is_aligned() => {
                    let [low, high] =
                        [0, 1].map(|half| (*pointer.cast::<AtomicU64>().add(half)).load(Relaxed));
                    [low as u32, (low >> 32) as u32, high as u32, (high >> 32) as u32]
                }
                16 => pointer.cast::<[u32; 4]>().read_unaligned(),
                _ => [0; 4],
            }
        }
    }

    #[inline(always)]
    fn poke(&self, lane: usize, words: [u32; 4]) {
        assert!(self.lanes != 0 && self.writable);
        let pointer = self.pointer(lane);
        // SAFETY: as in `peek`, and the memory is writable.
        unsafe {
            match self.bytes {
                1 => pointer.write_volatile(words[0] as u8),
                2 => pointer.cast::<u16>().write_unaligned(words[0] as u16),
                4 if pointer.cast::<u32>().is_aligned() => {
                    (*pointer.cast::<AtomicU32>()).store(words[0], Relaxed);
                }
                4 => pointer.cast::<u32>().write_unaligned(words[0]),
                8 if pointer.cast::<AtomicU64>().is_aligned() => {
                    let value = u64::from(words[0]) | u64::from(words[1]) << 32;
                    (*pointer.cast::<AtomicU64>()).store(value, Relaxed);
                }
                8 => pointer.cast::<[u32; 2]>().write_unaligned([words[0], words[1]]),
                12 => pointer.cast::<[u32; 3]>().write_unaligned([words[0], words[1], words[2]]),
                16 if pointer.cast::<AtomicU64>().is_aligned() => {
                    for (half, pair) in words.as_chunks::<2>().0.iter().enumerate() {
                        let value = u64::from(pair[0]) | u64::from(pair[1]) << 32;
                        (*pointer.cast::<AtomicU64>().add(half)).store(value, Relaxed);
                    }
                }
                16 => pointer.cast::<[u32; 4]>().write_unaligned(words),
                _ => {}
            }
        }
    }

    /// Carries out `transfer` for the span's lanes.
    #[inline(always)]
    pub(crate) fn perform<const N: usize>(&self, wave: &mut Wave, transfer: &Transfer) {
        let bulk = !transfer.synchronises && self.lanes.count_ones() > FEW_LANES;
        match transfer.action {
            Action::Load { .. } if bulk && self.bytes < 4 => self.load_short::<N>(wave, transfer),
            Action::Load { .. } if bulk && !self.exclusive && self.bytes.is_multiple_of(8) => {
                self.load_pairs::<N>(wave, transfer);
            }
            Action::Load { .. } if bulk => {
                for word in 0..self.bytes / 4 {
                    let value = self.gather::<N>(word);
                    wave.vector_mut(transfer.dst + word as u16).merge(&value, self.lanes);
                }
            }
            Action::Store { .. }
                if self.bytes == 4
                    && bulk
                    && self.pattern == Pattern::Dense
                    && self.lanes == Words::<N>::ALL =>
            {
                assert!(self.writable);
                // Any store may be a release, so it stays behind earlier accesses.
                fence(Release);
                // SAFETY: the `N` valid words follow one another from lane 0's, and are writable.
                unsafe {
                    self.pointer(0)
                        .cast::<[u32; N]>()
                        .write_unaligned(Words::<N>::of(wave.vector(transfer.data)).0)
                }
            }
            _ => self.by_lane(wave, transfer),
        }
    }

    /// The `word`th word of every lane.
    #[inline(always)]
    fn gather<const N: usize>(&self, word: usize) -> Words<N> {
        assert!(self.lanes != 0 && 4 * word + 4 <= self.bytes);
        let host = self.host.wrapping_add(4 * word);
        let at = |lane: usize| host.wrapping_add(self.offsets.0[lane] as usize);
        match (self.pattern, self.bytes) {
            (Pattern::Dense, 4) if self.lanes == Words::<N>::ALL => {
                if !self.exclusive {
                    prefetch::<N>(at(0).wrapping_add(PREFETCH_DISTANCE));
                }
                // SAFETY: the `N` valid words follow one another from lane 0's.
                Words(unsafe { at(0).cast::<[u32; N]>().read_unaligned() })
            }
            (Pattern::Rows, 4) if self.lanes == Words::<N>::ALL => Words::<N>::from_rows(
                // SAFETY: the row's valid words follow one another from its first lane's.
                |row| unsafe { at(ROW * row).cast::<[u32; ROW]>().read_unaligned() },
            ),
            (Pattern::Broadcasts, _) => Words::<N>::from_rows(
                // SAFETY: all 64 offsets are valid for `bytes` bytes, which include this word.
                |row| [unsafe { at(ROW * row).cast::<u32>().read_unaligned() }; ROW],
            ),
            _ => Words::<N>::from_fn(
                #[inline(always)]
                // SAFETY: as above.
                |l| unsafe { host.add(self.offsets.0[l] as usize).cast::<u32>().read_unaligned() },
            ),
        }
    }

    /// Reads each aligned eight bytes at once, as hardware does. RCCL puts a value beside its flag in
    /// such a pair, and a kernel on another thread may be storing it.
    #[inline(never)]
    fn load_pairs<const N: usize>(&self, wave: &mut Wave, transfer: &Transfer) {
        assert!(self.lanes != 0);
        for pair in 0..self.bytes / 8 {
            let (low, high) = Words::<N>::pair_from_fn(|lane| {
                let pointer = self.pointer(lane).wrapping_add(8 * pair).cast::<u64>();
                // SAFETY: all 64 offsets are valid for `bytes` bytes, and the atomic is aligned.
                let value = unsafe {
                    match pointer.is_aligned() {
                        true => (*pointer.cast::<AtomicU64>()).load(Relaxed),
                        false => pointer.read_unaligned(),
                    }
                };
                (value as u32, (value >> 32) as u32)
            });
            let first = transfer.dst + 2 * pair as u16;
            wave.vector_mut(first).merge(&low, self.lanes);
            wave.vector_mut(first + 1).merge(&high, self.lanes);
        }
    }

    #[inline(never)]
    fn load_short<const N: usize>(&self, wave: &mut Wave, transfer: &Transfer) {
        assert!(self.lanes != 0);
        let raw = match self.bytes {
            2 => Words::<N>::from_fn(|lane| {
                // SAFETY: all 64 offsets are valid for `bytes` bytes.
                unsafe { self.pointer(lane).cast::<u16>().read_unaligned() }.into()
            }),
            // SAFETY: as above.
            _ => Words::<N>::from_fn(|lane| unsafe { self.pointer(lane).read() }.into()),
        };
        let (shape, old) = (transfer.widening(), wave.vector_mut(transfer.dst));
        let new = Words::<N>::from_fn(|lane| shape.apply(raw[lane], old[lane]));
        old.merge(&new, self.lanes);
    }

    /// A loop of its own for each size, with no choices left inside.
    #[inline(never)]
    fn store<const BYTES: usize>(&self, words: impl Fn(usize) -> [u32; 4]) {
        assert!(self.bytes == BYTES);
        let sized = Self { bytes: BYTES, ..*self };
        Lanes(self.lanes).for_each(|lane| sized.poke(lane, words(lane)));
    }

    #[inline(never)]
    fn by_lane(&self, wave: &mut Wave, transfer: &Transfer) {
        match transfer.action {
            Action::Load { .. } => {
                if transfer.synchronises && !self.exclusive {
                    // A GPU orders this after any store that it waited for; a host store buffer would not.
                    fence(SeqCst);
                }
                for lane in Lanes(self.lanes) {
                    transfer.deliver(wave, lane, self.peek(lane));
                }
                fence(Acquire);
            }
            Action::Store { part } => {
                fence(Release);
                let (data, shift) =
                    (&wave.v[transfer.data.into()..], if part == Part::High { 16 } else { 0 });
                match self.bytes {
                    1 => self.store::<1>(|lane| [data[0][lane] >> shift, 0, 0, 0]),
                    2 => self.store::<2>(|lane| [data[0][lane] >> shift, 0, 0, 0]),
                    4 => self.store::<4>(|lane| [data[0][lane], 0, 0, 0]),
                    8 => self.store::<8>(|lane| [data[0][lane], data[1][lane], 0, 0]),
                    12 => self.store::<12>(|lane| [data[0][lane], data[1][lane], data[2][lane], 0]),
                    _ => self.store::<16>(|lane| {
                        [data[0][lane], data[1][lane], data[2][lane], data[3][lane]]
                    }),
                }
            }
            Action::Atomic { atomic: Atomic::Add, returns: false } if self.bytes == 4 => {
                let data = wave.vector(transfer.data);
                if self.lanes == !0 {
                    each_lane!(lane => self.add(lane, data[lane]));
                } else if self.lanes == Words::<32>::ALL {
                    each_lane!(lane in 32 => self.add(lane, data[lane]));
                } else {
                    Lanes(self.lanes).for_each(|lane| self.add(lane, data[lane]));
                }
            }
            Action::Atomic { atomic, returns } => {
                let wide = self.bytes == 8;
                for lane in Lanes(self.lanes) {
                    let (data, second) = transfer.operands(wave, lane);
                    let old = self.update(lane, |old| atomic.apply(wide, old, data, second));
                    if returns {
                        wave.set_lane(transfer.dst, lane, wide, old);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn add(&self, lane: usize, value: u32) {
        let pointer = self.pointer(lane).cast::<u32>();
        assert!(self.lanes != 0 && self.writable && self.bytes == 4);
        // SAFETY: the word is valid and writable, and is either ours alone or aligned.
        unsafe {
            if self.exclusive {
                pointer.write_unaligned(pointer.read_unaligned().wrapping_add(value));
            } else if pointer.is_aligned() {
                AtomicU32::from_ptr(pointer).fetch_add(value, SeqCst);
            }
        }
    }

    /// Replaces a lane's value, and returns the old one.
    #[inline(always)]
    fn update(&self, lane: usize, new: impl Fn(u64) -> u64) -> u64 {
        let pointer = self.pointer(lane);
        if self.exclusive {
            let [low, high, ..] = self.peek(lane);
            let old = u64::from(low) | u64::from(high) << 32;
            let new = new(old);
            self.poke(lane, [new as u32, (new >> 32) as u32, 0, 0]);
            return old;
        }
        assert!(
            self.lanes != 0
                && self.writable
                && self.bytes >= 4
                && pointer.addr() & (self.bytes - 1) == 0
        );
        if self.bytes == 8 {
            // SAFETY: the eight bytes are valid, writable and aligned.
            let cell = unsafe { AtomicU64::from_ptr(pointer.cast()) };
            cell.fetch_update(SeqCst, SeqCst, |old| Some(new(old))).unwrap_or_else(|old| old)
        } else {
            // SAFETY: the four bytes are valid, writable and aligned.
            let cell = unsafe { AtomicU32::from_ptr(pointer.cast()) };
            let step = |old: u32| Some(new(old.into()) as u32);
            cell.fetch_update(SeqCst, SeqCst, step).unwrap_or_else(|old| old).into()
        }
    }
}

/// Starts to bring `N` words into the cache.
#[inline(always)]
fn prefetch<const N: usize>(_first: *const u8) {
    #[cfg(target_arch = "x86_64")]
    each_lane!(line in N / 16 => {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch never faults, and every x86-64 processor has it.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(_first.wrapping_add(64 * line).cast()) }
    });
}

/// Fills `words` from `address`. Bytes outside the region read as 0.
#[inline]
pub(crate) fn read_words(region: &Region, address: u64, words: &mut [u32]) {
    let offset = address.wrapping_sub(region.start);
    let available = region.len.saturating_sub(offset) as usize;
    let host = region.host.wrapping_add(offset as usize);
    if available >= size_of_val(words) {
        for (index, word) in words.iter_mut().enumerate() {
            // SAFETY: the word lies within the region. It is read bytewise-aligned.
            *word = u32::from_ne_bytes(unsafe { host.add(4 * index).cast::<[u8; 4]>().read() });
        }
    } else {
        words.fill(0);
        // SAFETY: `available` bytes lie within the region, and `words` is longer.
        unsafe { words.as_mut_ptr().cast::<u8>().copy_from(host, available) };
    }
}
