//! The only code that touches host memory.
//!
//! A [`Span`] is made only by checking each lane's bytes against a region or against LDS, so its
//! methods are safe. Other threads use regions at the same time, so every access goes through
//! [`racy`].

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;

use super::layout::Arrangement;
use super::pattern::{Pattern, ROW, classify, drop_strays, has_strays};
use super::wave::Wave;
use crate::base::memory::Region;
use crate::base::racy;
use crate::base::simd::Simd;
use crate::base::vector::{Lanes, Vector, Words, each_lane, first_lane};
use crate::instruction::atomic::Atomic;
use crate::instruction::transfer::{Action, Part, Transfer};

/// With this few lanes, a loop over them beats a pass over the whole wave.
const FEW_LANES: u32 = 8;

/// Waves of a group run in any order, which hides a stream from the host's own prefetcher.
const PREFETCH_WAVES: usize = 16;
/// The next few work-groups usually take the tiles to the right of this one.
const ROW_PREFETCH_DISTANCE: usize = 128;

/// A vector move that straddles two cache lines is slow, and so is reading it back.
#[repr(align(64))]
struct Aligned<T>(T);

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
///
/// Code that is not inlined gets a copy, so that the optimiser goes on knowing the original's fields.
#[derive(Clone, Copy)]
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
    /// The lanes of an arrangement whose lowest byte is at `address`, if all fall within `region`.
    #[inline(always)]
    pub(crate) fn arranged_global(
        region: &'a Region,
        address: u64,
        lanes: Arrangement<'a>,
    ) -> Option<Self> {
        let offset = address.wrapping_sub(region.start);
        let host = region.host.wrapping_add(offset as usize);
        (region.len.saturating_sub(offset) >= lanes.extent().into())
            .then(|| Self { writable: region.writable, ..Self::arranged(host, address, lanes) })
    }

    /// Likewise for LDS.
    #[inline(always)]
    pub(crate) fn arranged_local(
        lds: &'a mut [u8],
        address: u32,
        lanes: Arrangement<'a>,
    ) -> Option<Self> {
        let bytes = lds.get_mut(address as usize..)?.get_mut(..lanes.extent() as usize)?;
        let span = Self::arranged(bytes.as_mut_ptr(), address.into(), lanes);
        Some(Self { exclusive: true, writable: true, ..span })
    }

    #[inline(always)]
    fn arranged(host: *mut u8, origin: u64, lanes: Arrangement<'a>) -> Self {
        Self {
            offsets: lanes.offsets(),
            host,
            origin,
            lanes: lanes.lanes(),
            bytes: lanes.bytes().into(),
            pattern: lanes.pattern(),
            exclusive: false,
            writable: false,
            memory: PhantomData,
        }
    }

    /// The lanes that fall within `region`, and near enough to `address` for 32-bit offsets.
    #[inline(always)]
    pub(crate) fn global<const N: usize, V: Simd>(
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
            ..Self::within::<N, V>(host, len, near, offsets, lanes, bytes)
        }
    }

    /// The lanes that fall within `lds`. Addresses wrap at 32 bits.
    #[inline(always)]
    pub(crate) fn local<const N: usize, V: Simd>(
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
        let span = Self::within::<N, V>(lds.as_mut_ptr(), len, near, offsets, lanes, bytes);
        Self { exclusive: true, writable: true, ..span }
    }

    #[inline(always)]
    fn within<const N: usize, V: Simd>(
        host: *mut u8,
        len: u32,
        near: Words<N>,
        offsets: &'a mut Vector,
        mut lanes: u64,
        bytes: u8,
    ) -> Self {
        offsets.0[N..].fill(0);
        lanes &= Words::<N>::ALL;
        let size = bytes as u32;
        // An offset is stray if it, or what is left after its bytes, is negative as an `i32`.
        let last = len.wrapping_sub(size);
        let (mut pattern, kept) = classify::<N, V>(&near, lanes, size);
        offsets.set(&kept);
        if has_strays::<N, V>(&kept, last) || last >> 31 != 0 {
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

    /// The bytes that one of the span's lanes addresses, padded with zeros. Eight go at a time, as on
    /// hardware: RCCL puts a value beside its flag in such a pair, and another thread may be storing it.
    #[inline(always)]
    pub(crate) fn peek(&self, lane: usize) -> [u32; 4] {
        assert!(self.lanes != 0);
        let (first, second) = (self.pointer(lane), self.pointer(lane).wrapping_add(8));
        // SAFETY: `bytes` bytes at `first` are valid, and no arm reads more.
        let (low, high) = unsafe {
            match self.bytes {
                1 => (racy::load::<1>(first), 0),
                2 => (racy::load::<2>(first), 0),
                4 => (racy::load::<4>(first), 0),
                8 => (racy::load::<8>(first), 0),
                12 => (racy::load::<8>(first), racy::load::<4>(second)),
                16 => (racy::load::<8>(first), racy::load::<8>(second)),
                _ => (0, 0),
            }
        };
        [low as u32, (low >> 32) as u32, high as u32, (high >> 32) as u32]
    }

    #[inline(always)]
    fn poke(&self, lane: usize, words: [u32; 4]) {
        assert!(self.lanes != 0 && self.writable);
        let (first, second) = (self.pointer(lane), self.pointer(lane).wrapping_add(8));
        let pair = |index: usize| u64::from(words[index]) | u64::from(words[index + 1]) << 32;
        // SAFETY: as in `peek`, and the memory is writable.
        unsafe {
            match self.bytes {
                1 => racy::store::<1>(first, pair(0)),
                2 => racy::store::<2>(first, pair(0)),
                4 => racy::store::<4>(first, pair(0)),
                8 | 12 | 16 => racy::store::<8>(first, pair(0)),
                _ => {}
            }
            match self.bytes {
                12 => racy::store::<4>(second, pair(2)),
                16 => racy::store::<8>(second, pair(2)),
                _ => {}
            }
        }
    }

    /// Carries out `transfer` for the span's lanes.
    #[inline(always)]
    pub(crate) fn perform<const N: usize, V: Simd>(self, wave: &mut Wave, transfer: &Transfer) {
        match transfer.action {
            Action::Load { .. } if !transfer.synchronises => {
                self.perform_plain::<N, V, false>(wave, transfer)
            }
            Action::Store { .. } if !transfer.synchronises => {
                self.perform_plain::<N, V, true>(wave, transfer)
            }
            _ => self.by_lane(wave, transfer),
        }
    }

    /// [`perform`](Self::perform), for a transfer that `STORES` or loads, and does not synchronise.
    #[inline(always)]
    pub(crate) fn perform_plain<const N: usize, V: Simd, const STORES: bool>(
        self,
        wave: &mut Wave,
        transfer: &Transfer,
    ) {
        if self.lanes.count_ones() <= FEW_LANES && (V::BITS == 0 || self.bytes != 4) {
            return self.by_lane(wave, transfer);
        }
        if !STORES {
            return match self.bytes {
                1 => self.load_short::<N, V, 1>(wave, transfer),
                2 => self.load_short::<N, V, 2>(wave, transfer),
                4 => self.load_words::<N, V>(wave.vector_mut(transfer.dst)),
                8 => self.load_wide::<N, V, 2>(wave, transfer),
                16 => self.load_wide::<N, V, 4>(wave, transfer),
                _ => self.by_lane(wave, transfer),
            };
        }
        // Any store may be a release, so it stays behind earlier accesses.
        fence(Release);
        let shift = || if transfer.action == (Action::Store { part: Part::High }) { 16 } else { 0 };
        match self.bytes {
            4 if V::BITS > 0 => self.store_words::<N, V>(wave.vector(transfer.data)),
            _ if !self.is_whole::<N, V>(Pattern::Dense) => self.by_lane(wave, transfer),
            1 => self.store_short::<N, V, 1>(wave.vector(transfer.data), shift()),
            2 => self.store_short::<N, V, 2>(wave.vector(transfer.data), shift()),
            8 => self.store_wide::<N, V, 2>(wave, transfer),
            16 => self.store_wide::<N, V, 4>(wave, transfer),
            _ => self.by_lane(wave, transfer),
        }
    }

    /// Whether all `N` lanes lie in this pattern, and the build has vectors to move them with.
    #[inline(always)]
    fn is_whole<const N: usize, V: Simd>(&self, pattern: Pattern) -> bool {
        V::BITS > 0 && self.pattern == pattern && self.lanes == Words::<N>::ALL
    }

    /// If it is unbroken and fills a [`ROW`], the first lanes of rows that have just its lanes.
    #[inline(always)]
    fn covering_rows(&self) -> Option<impl Iterator<Item = usize> + use<>> {
        let (first, count) = self.unbroken().filter(|it| it.1 >= ROW)?;
        Some((0..count.div_ceil(ROW)).map(move |row| first + (ROW * row).min(count - ROW)))
    }

    /// Where lane 0 would be, if the span is dense.
    #[inline(always)]
    fn dense_start(&self) -> *mut u8 {
        let first = first_lane(self.lanes);
        self.pointer(first).wrapping_sub(first * self.bytes)
    }

    /// Fetches what a stream of dense spans, each of this many bytes, will soon come to.
    #[inline(always)]
    fn prefetch(&self, bytes: usize) {
        if !self.exclusive {
            let ahead = self.pointer(0).wrapping_add(PREFETCH_WAVES * bytes.max(256));
            each_lane!(line in bytes.div_ceil(64) => racy::prefetch(ahead.wrapping_add(64 * line)));
        }
    }

    #[inline(always)]
    fn prefetch_rows<const N: usize>(&self) {
        if !self.exclusive {
            each_lane!(pair in N / ROW / 2 => {
                racy::prefetch(self.pointer(2 * ROW * pair).wrapping_add(ROW_PREFETCH_DISTANCE))
            });
        }
    }

    /// Gives each of the span's lanes the value at its address.
    #[inline(always)]
    fn gather<const N: usize, const BYTES: usize>(&self, dst: &mut Vector) {
        assert!(self.lanes != 0 && self.bytes == BYTES);
        // Storing each word is quicker than inserting it into a vector, as the optimiser would.
        let slots = std::hint::black_box(&mut dst.0);
        let mut fetch = |lane: usize| {
            // SAFETY: all 64 offsets are valid for `bytes` bytes.
            slots[lane] = unsafe { racy::load::<BYTES>(self.pointer(lane)) } as u32;
        };
        if self.lanes == Words::<N>::ALL {
            each_lane!(four in N / 4 => {
                fetch(4 * four);
                fetch(4 * four + 1);
                fetch(4 * four + 2);
                fetch(4 * four + 3)
            });
        } else {
            Lanes(self.lanes).for_each(fetch);
        }
    }

    #[inline(always)]
    fn load_words<const N: usize, V: Simd>(&self, dst: &mut Vector) {
        assert!(self.lanes != 0 && self.bytes == 4);
        if self.is_whole::<N, V>(Pattern::Dense) {
            self.prefetch(4 * N);
            // SAFETY: the `N` valid words follow one another from lane 0's.
            dst.set(&Words(unsafe { racy::load_block::<V, N>(self.pointer(0)) }))
        } else if V::BITS >= 512 && self.is_whole::<N, V>(Pattern::Rows) {
            self.prefetch_rows::<N>();
            dst.set(&Words::<N>::from_sixteens(
                #[inline(always)]
                // SAFETY: each row's valid words follow one another from its first lane's.
                |part| unsafe {
                    racy::load_rows::<V>(self.pointer(16 * part), self.pointer(16 * part + ROW))
                },
            ))
        } else if self.is_whole::<N, V>(Pattern::Rows) {
            self.prefetch_rows::<N>();
            dst.set(&Words::<N>::from_rows(
                #[inline(always)]
                // SAFETY: the row's valid words follow one another from its first lane's.
                |row| unsafe { racy::load_block::<V, ROW>(self.pointer(ROW * row)) },
            ))
        } else if self.is_whole::<N, V>(Pattern::Broadcasts) {
            dst.set(&Words::<N>::from_rows(
                #[inline(always)]
                // SAFETY: all 64 offsets are valid for a word.
                |row| [unsafe { racy::load::<4>(self.pointer(ROW * row)) } as u32; ROW],
            ))
        } else if V::BITS >= 512 && self.pattern == Pattern::Dense {
            let start = self.dense_start();
            let words = Words::<N>::from_sixteens(
                #[inline(always)]
                // SAFETY: each active lane's word is valid, and lies its number of words from `start`.
                |part| unsafe {
                    racy::load_masked::<V>(
                        start.wrapping_add(64 * part),
                        (self.lanes >> (16 * part)) as u16,
                    )
                },
            );
            dst.merge_with::<N, V>(&words, self.lanes)
        } else if V::BITS > 0
            && let Some(rows) = self.covering_rows()
        {
            for lane in rows {
                let row = dst.0[lane..].first_chunk_mut().expect("its lanes are the span's");
                // SAFETY: the row's valid words follow one another from its first lane's.
                *row = unsafe { racy::load_block::<V, ROW>(self.pointer(lane)) };
            }
        } else {
            self.gather::<N, 4>(dst)
        }
    }

    #[inline(always)]
    fn store_words<const N: usize, V: Simd>(&self, data: &Vector) {
        assert!(self.lanes != 0 && self.bytes == 4 && self.writable);
        if self.is_whole::<N, V>(Pattern::Dense) {
            self.prefetch(4 * N);
            // SAFETY: as in `load_words`, and the memory is writable.
            unsafe { racy::store_block::<V, N>(self.pointer(0), &Words::<N>::of(data).0) }
        } else if self.is_whole::<N, V>(Pattern::Rows) {
            self.prefetch_rows::<N>();
            let rows = data.0.as_chunks::<ROW>().0;
            // SAFETY: as above.
            each_lane!(row in N / ROW => unsafe { racy::store_block::<V, ROW>(self.pointer(ROW * row), &rows[row]) });
        } else if V::BITS >= 512 && self.pattern == Pattern::Dense {
            let (start, parts) = (self.dense_start(), data.0.as_chunks::<16>().0);
            each_lane!(part in N / 16 => {
                let mask = (self.lanes >> (16 * part)) as u16;
                // SAFETY: as above.
                unsafe { racy::store_masked::<V>(start.wrapping_add(64 * part), mask, parts[part]) }
            });
        } else if let Some(rows) = self.covering_rows().filter(|_| self.exclusive) {
            // Rows may overlap, and a second store could undo another thread's.
            for lane in rows {
                let row = data.0[lane..].first_chunk().expect("its lanes are the span's");
                // SAFETY: as above.
                unsafe { racy::store_block::<V, ROW>(self.pointer(lane), row) };
            }
        } else if self.lanes == Words::<N>::ALL {
            each_lane!(lane in N => self.poke(lane, [data[lane], 0, 0, 0]));
        } else {
            Lanes(self.lanes).for_each(|lane| self.poke(lane, [data[lane], 0, 0, 0]));
        }
    }

    #[inline(always)]
    fn load_short<const N: usize, V: Simd, const BYTES: usize>(
        &self,
        wave: &mut Wave,
        transfer: &Transfer,
    ) {
        assert!(self.bytes == BYTES);
        let raw = if V::BITS >= 512 && self.is_whole::<N, V>(Pattern::Dense) {
            self.prefetch(BYTES * N);
            Words::<N>::from_sixteens(
                #[inline(always)]
                // SAFETY: the `N` valid values follow one another from lane 0's.
                |part| unsafe {
                    racy::load_narrow::<V, BYTES>(self.pointer(0).wrapping_add(16 * BYTES * part))
                },
            )
        } else if self.is_whole::<N, V>(Pattern::Dense) {
            self.prefetch(BYTES * N);
            let mut bytes = [[0; 4]; 32];
            each_lane!(part in BYTES * N / 32 => {
                // SAFETY: the `N` valid values follow one another from lane 0's.
                let words = unsafe { racy::load_block::<V, 8>(self.pointer(0).wrapping_add(32 * part)) };
                each_lane!(word in 8 => bytes[8 * part + word] = words[word].to_le_bytes())
            });
            // Left to itself, the optimiser would pick the words apart one value at a time.
            let bytes = std::hint::black_box(&bytes).as_flattened();
            Words::<N>::from_fn(
                #[inline(always)]
                |lane| match BYTES {
                    1 => bytes[lane].into(),
                    _ => u16::from_le_bytes(bytes.as_chunks().0[lane]).into(),
                },
            )
        } else {
            let mut words = Vector::ZERO;
            self.gather::<N, BYTES>(&mut words);
            Words::of(&words)
        };
        let old = wave.vector_mut(transfer.dst);
        if matches!(transfer.action, Action::Load { signed: false, part: Part::Whole }) {
            old.merge_with::<N, V>(&raw, self.lanes);
            // Otherwise the optimiser joins this copy with the next, and both then go through memory.
            return std::hint::black_box(());
        }
        let shape = transfer.widening();
        let new = Words::<N>::from_fn(
            #[inline(always)]
            |lane| shape.apply(raw[lane], old[lane]),
        );
        old.merge_with::<N, V>(&new, self.lanes);
    }

    #[inline(always)]
    fn store_short<const N: usize, V: Simd, const BYTES: usize>(&self, data: &Vector, shift: u32) {
        assert!(self.is_whole::<N, V>(Pattern::Dense) && self.bytes == BYTES && self.writable);
        self.prefetch(BYTES * N);
        if V::BITS >= 512 {
            return each_lane!(part in N / 16 => {
                let words = data.0.as_chunks::<16>().0[part].map(|word| word >> shift);
                // SAFETY: the `N` valid values follow one another from lane 0's, and are writable.
                unsafe { racy::store_narrow::<V, BYTES>(self.pointer(0).wrapping_add(16 * BYTES * part), words) }
            });
        }
        let mut words = [[0; 4]; 32];
        let bytes = words.as_flattened_mut();
        each_lane!(lane in N => match BYTES {
            1 => bytes[lane] = (data.0[lane] >> shift) as u8,
            _ => bytes.as_chunks_mut().0[lane] = ((data.0[lane] >> shift) as u16).to_le_bytes(),
        });
        let parts = std::hint::black_box(&words).as_chunks::<8>().0;
        each_lane!(part in BYTES * N / 32 => {
            let to = self.pointer(0).wrapping_add(32 * part);
            // SAFETY: the `N` valid values follow one another from lane 0's, and are writable.
            unsafe { racy::store_block::<V, 8>(to, &parts[part].map(u32::from_le_bytes)) }
        });
    }

    /// Loads `W` words for each lane.
    #[inline(always)]
    fn load_wide<const N: usize, V: Simd, const W: usize>(
        &self,
        wave: &mut Wave,
        transfer: &Transfer,
    ) {
        assert!(self.lanes != 0 && self.bytes == 4 * W);
        let Aligned(values) = &mut Aligned([[0; W]; N]);
        if self.is_whole::<N, V>(Pattern::Dense) {
            self.prefetch(4 * W * N);
            let parts = values.as_flattened_mut().as_chunks_mut::<N>().0;
            // SAFETY: the `N` valid values follow one another from lane 0's.
            each_lane!(part in W => parts[part] = unsafe { racy::load_block::<V, N>(self.pointer(0).wrapping_add(4 * N * part)) });
        } else {
            // SAFETY: all 64 offsets are valid for `bytes` bytes.
            each_lane!(lane in N => values[lane] = unsafe { racy::load_block::<V, W>(self.pointer(lane)) });
        }
        let mut words = [Words::<N>::ZERO; W];
        let values = std::hint::black_box(&*values);
        each_lane!(lane in N => each_lane!(word in W => words[word].0[lane] = values[lane][word]));
        each_lane!(word in W => wave.vector_mut(transfer.dst + word as u16).merge_with::<N, V>(&words[word], self.lanes));
    }

    #[inline(always)]
    fn store_wide<const N: usize, V: Simd, const W: usize>(
        &self,
        wave: &Wave,
        transfer: &Transfer,
    ) {
        assert!(self.is_whole::<N, V>(Pattern::Dense) && self.bytes == 4 * W && self.writable);
        self.prefetch(4 * W * N);
        let data = &wave.v[transfer.data.into()..][..W];
        let Aligned(values) = &mut Aligned([[0; W]; N]);
        each_lane!(lane in N => each_lane!(word in W => values[lane][word] = data[word].0[lane]));
        let parts = std::hint::black_box(&*values).as_flattened().as_chunks::<N>().0;
        // SAFETY: the `N` valid values follow one another from lane 0's, and are writable.
        each_lane!(part in W => unsafe { racy::store_block::<V, N>(self.pointer(0).wrapping_add(4 * N * part), &parts[part]) });
    }

    /// A loop of its own for each size, with no choices left inside.
    #[inline(never)]
    fn store<const BYTES: usize>(self, words: impl Fn(usize) -> [u32; 4]) {
        assert!(self.bytes == BYTES);
        let sized = Self { bytes: BYTES, ..self };
        if self.lanes == !0 {
            each_lane!(lane => sized.poke(lane, words(lane)));
        } else {
            Lanes(self.lanes).for_each(|lane| sized.poke(lane, words(lane)));
        }
    }

    #[inline(never)]
    fn by_lane(self, wave: &mut Wave, transfer: &Transfer) {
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
                racy::add(pointer.cast(), value);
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
        let is_aligned = matches!(self.bytes, 4 | 8) && pointer.addr() & (self.bytes - 1) == 0;
        assert!(self.writable && is_aligned);
        loop {
            let [low, high, ..] = self.peek(lane);
            let old = u64::from(low) | u64::from(high) << 32;
            // SAFETY: the bytes are valid, writable and aligned.
            let held = unsafe {
                match self.bytes {
                    4 => racy::compare_exchange::<4>(pointer, old, new(old)),
                    _ => racy::compare_exchange::<8>(pointer, old, new(old)),
                }
            };
            if held == old {
                return old;
            }
        }
    }
}

/// Fills `words` from `address`. Bytes outside the region read as 0.
#[inline(always)]
pub(crate) fn read_words(region: &Region, address: u64, words: &mut [u32]) {
    let offset = address.wrapping_sub(region.start);
    let available = region.len.saturating_sub(offset) as usize;
    let host = region.host.wrapping_add(offset as usize);
    if available < size_of_val(words) {
        words.fill(0);
        for byte in 0..available {
            // SAFETY: the byte lies within the region.
            words[byte / 4] |=
                (unsafe { racy::load::<1>(host.wrapping_add(byte)) } as u32) << (byte % 4 * 8);
        }
        return;
    }
    let (pairs, rest) = words.as_chunks_mut::<2>();
    for (index, pair) in pairs.iter_mut().enumerate() {
        // SAFETY: the pair lies within the region.
        let value = unsafe { racy::load::<8>(host.wrapping_add(8 * index)) };
        *pair = [value as u32, (value >> 32) as u32];
    }
    if let [last] = rest {
        // SAFETY: the word lies within the region.
        *last = unsafe { racy::load::<4>(host.wrapping_add(8 * pairs.len())) } as u32;
    }
}
