//! Which bytes of an allocation were ever written.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// Bytes covered by one bitmap.
const CHUNK: u64 = 1 << 18;

/// Records which bytes of an allocation were ever written. Offsets past its length are ignored.
///
/// Untouched and wholly marked stretches take no bitmap. Marks are relaxed: whatever orders a write
/// before a read also orders its mark.
pub struct WrittenMap {
    len: u64,
    /// Everything counts as written, whatever the chunks say.
    all: AtomicBool,
    has_outside_writer: bool,
    chunks: OnceLock<Box<[Chunk]>>,
    /// Of the unwritten bytes, those that hold something computed from other such bytes.
    results: OnceLock<Box<WrittenMap>>,
}

#[derive(Default)]
struct Chunk {
    full: AtomicBool,
    bits: OnceLock<Box<[AtomicU64]>>,
}

/// The bits of one chunk.
pub(crate) struct Bitmap<'a>(&'a [AtomicU64]);

impl Bitmap<'_> {
    /// Marks some of the map's `line`th 64 bytes, which lie in this chunk.
    #[inline(always)]
    pub(crate) fn mark(&self, line: usize, bits: u64) {
        let word = &self.0[line % (CHUNK / 64) as usize];
        if bits == !0 {
            word.store(bits, Relaxed);
        } else if bits & !word.load(Relaxed) != 0 {
            word.fetch_or(bits, Relaxed);
        }
    }
}

impl WrittenMap {
    /// A map of `len` bytes, none of them written.
    pub fn new(len: u64) -> Self {
        Self {
            len,
            all: AtomicBool::new(false),
            has_outside_writer: false,
            chunks: OnceLock::new(),
            results: OnceLock::new(),
        }
    }

    /// Says whether the host can store to the memory while kernels run, so that they may wait for it.
    pub fn with_outside_writer(self, has_outside_writer: bool) -> Self {
        Self { has_outside_writer, ..self }
    }

    /// See [`with_outside_writer`](Self::with_outside_writer).
    pub fn has_outside_writer(&self) -> bool {
        self.has_outside_writer
    }

    /// Marks the bytes at these offsets as written.
    pub fn mark(&self, range: Range<u64>) {
        let (mut at, end) = (range.start, range.end.min(self.len));
        while at < end {
            let chunk_end = (at / CHUNK + 1).saturating_mul(CHUNK).min(self.len);
            if at % CHUNK == 0 && chunk_end <= end {
                self.chunk(at).full.store(true, Relaxed);
                at = chunk_end;
            } else {
                let count = (64 - at % 64).min(end - at);
                self.mark_bits(at, low_bits(count));
                at += count;
            }
        }
    }

    /// Records a copy of `len` bytes from `other_offset` in `other` to `offset` here.
    ///
    /// Each byte becomes as written as its source, but within one map none becomes unwritten.
    pub fn copy_from(&self, offset: u64, other: &Self, other_offset: u64, len: u64) {
        let len =
            len.min(self.len.saturating_sub(offset)).min(other.len.saturating_sub(other_offset));
        if other.all.load(Relaxed) {
            return self.mark(offset..offset + len);
        }
        if !std::ptr::eq(self, other) && !other.is_written(other_offset..other_offset + len) {
            self.unmark(offset..offset + len);
        }
        if let Some(theirs) = other.results.get() {
            self.results().copy_from(offset, theirs, other_offset, len);
        }
        let mut done = 0;
        // Whole stretches are gathered into one run, so that full chunks stay without a bitmap.
        let mut run = 0;
        while done < len {
            let from = other_offset + done;
            let stop = (done + CHUNK - from % CHUNK).min(len);
            let chunk = other.existing(from);
            if !chunk.is_some_and(|c| c.full.load(Relaxed)) {
                self.mark(offset + run..offset + done);
                run = stop;
                if chunk.is_some_and(|c| c.bits.get().is_some()) {
                    for at in (done..stop).step_by(64) {
                        let bits = other.bits(other_offset + at) & low_bits(stop - at);
                        self.mark_bits(offset + at, bits);
                    }
                }
            }
            done = stop;
        }
        self.mark(offset + run..offset + len);
    }

    /// Whether every byte at these offsets was written.
    pub fn is_written(&self, range: Range<u64>) -> bool {
        self.holes(range).next().is_none()
    }

    /// Whether these offsets, of which there is at least one, are known to be written without a look
    /// at any bitmap.
    #[inline(always)]
    pub(crate) fn is_plainly_written(&self, range: Range<u64>) -> bool {
        let (first, last) = ((range.start / CHUNK) as usize, ((range.end - 1) / CHUNK) as usize);
        let is_full = |it: &Chunk| it.full.load(Acquire);
        self.all.load(Relaxed)
            || self.chunks.get().is_some_and(|chunks| match last - first {
                0 => chunks.get(first).is_some_and(is_full),
                1..64 => chunks.get(first..=last).is_some_and(|it| it.iter().all(is_full)),
                _ => false,
            })
    }

    /// The bitmap that has all of these offsets, of which there is at least one, if one does yet.
    #[inline(always)]
    pub(crate) fn bitmap_of(&self, range: Range<u64>) -> Option<Bitmap<'_>> {
        let fits = range.start / CHUNK == (range.end - 1) / CHUNK && range.end <= self.len;
        Some(Bitmap(self.existing(range.start).filter(|_| fits)?.bits.get()?))
    }

    /// Whether these offsets, of which there is at least one, lie in a few lines of one bitmap that
    /// are wholly written. Memory that kernels wrote mostly does.
    #[inline(always)]
    pub(crate) fn has_whole_lines(&self, range: Range<u64>) -> bool {
        let first = (range.start % CHUNK / 64) as usize;
        let count = ((range.end - 1) / 64 - range.start / 64) as usize + 1;
        let bitmap = self.existing(range.start).and_then(|chunk| chunk.bits.get());
        let lines = bitmap.and_then(|bitmap| bitmap.get(first..first + count));
        count <= 256 && lines.is_some_and(|lines| lines.iter().all(|line| line.load(Relaxed) == !0))
    }

    /// The stretches of these offsets that were never written, in order.
    pub fn holes(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let (mut at, end) = (range.start, range.end.min(self.len));
        std::iter::from_fn(move || {
            let start = self.find(at..end, false)?;
            at = self.find(start..end, true).unwrap_or(end);
            Some(start..at)
        })
    }

    /// The first of these offsets that is, or is not, `written`.
    fn find(&self, Range { start: mut at, end }: Range<u64>, written: bool) -> Option<u64> {
        while at < end {
            let wanted = (self.word(at) ^ if written { 0 } else { !0 }) >> (at % 64);
            if wanted != 0 {
                return Some(at + u64::from(wanted.trailing_zeros())).filter(|&found| found < end);
            }
            let has_bitmap =
                |chunk: &Chunk| !chunk.full.load(Relaxed) && chunk.bits.get().is_some();
            let step = if self.existing(at).is_some_and(has_bitmap) { 64 } else { CHUNK };
            at = (at / step + 1).saturating_mul(step);
        }
        None
    }

    /// Makes the bytes at these offsets unwritten again.
    pub fn unmark(&self, range: Range<u64>) {
        self.results.get().inspect(|it| it.unmark(range.clone()));
        let (mut at, end) = (range.start, range.end.min(self.len));
        while let Some(start) = self.find(at..end, true).filter(|_| !self.all.load(Relaxed)) {
            at = (start / 64 * 64 + 64).min(end);
            self.unmark_word(start, low_bits(at - start) << (start % 64));
        }
    }

    fn results(&self) -> &Self {
        self.results.get_or_init(|| Box::new(Self::new(self.len)))
    }

    /// Makes unwritten those of the 64 bytes from `offset` whose bit is set, as a store of junk does.
    pub(crate) fn spoil(&self, offset: u64, bits: u64, is_result: bool) {
        self.unmark_bits(offset, bits);
        if is_result {
            self.results().mark_bits(offset, bits);
        } else if let Some(results) = self.results.get() {
            results.unmark_bits(offset, bits);
        }
    }

    /// The first of these offsets that holds something computed from unwritten bytes.
    pub fn first_result(&self, range: Range<u64>) -> Option<u64> {
        let results = self.results.get()?;
        self.holes(range).find_map(|hole| results.find(hole, true))
    }

    /// Makes unwritten those of the 64 bytes from `offset` whose bit is set.
    pub(crate) fn unmark_bits(&self, offset: u64, bits: u64) {
        let shift = offset % 64;
        self.unmark_word(offset, bits << shift);
        if shift != 0 {
            self.unmark_word(offset.wrapping_add(64), bits >> (64 - shift));
        }
    }

    fn unmark_word(&self, offset: u64, bits: u64) {
        if offset & !63 >= self.len || bits & self.word(offset) == 0 {
            return;
        }
        let (chunk, words) = (self.chunk(offset), self.bitmap(offset));
        if chunk.full.load(Relaxed) {
            words.iter().for_each(|word| word.store(!0, Relaxed));
            // Whoever finds it no longer full must find the bitmap filled.
            chunk.full.store(false, Release);
        }
        words[(offset % CHUNK / 64) as usize].fetch_and(!bits, Relaxed);
    }

    #[inline(always)]
    fn bitmap(&self, offset: u64) -> &[AtomicU64] {
        let words = self.len.min(CHUNK).div_ceil(64);
        self.chunk(offset).bits.get_or_init(|| (0..words).map(|_| AtomicU64::new(0)).collect())
    }

    /// From now on every byte counts as written, for good.
    pub fn mark_all(&self) {
        if !self.all.load(Relaxed) {
            self.all.store(true, Relaxed);
        }
    }

    /// The state of the 64 bytes from `offset`, one bit each.
    pub(crate) fn bits(&self, offset: u64) -> u64 {
        match offset % 64 {
            0 => self.word(offset),
            shift => {
                self.word(offset) >> shift | self.word(offset.wrapping_add(64)) << (64 - shift)
            }
        }
    }

    /// Marks those of the 64 bytes from `offset` whose bit is set.
    pub(crate) fn mark_bits(&self, offset: u64, bits: u64) {
        let shift = offset % 64;
        self.mark_word(offset, bits << shift);
        if shift != 0 {
            self.mark_word(offset.wrapping_add(64), bits >> (64 - shift));
        }
    }

    /// The state of the aligned 64 bytes around `offset`.
    #[inline(always)]
    pub(crate) fn word(&self, offset: u64) -> u64 {
        match self.existing(offset) {
            _ if self.all.load(Relaxed) => !0,
            Some(chunk) if chunk.full.load(Acquire) => !0,
            Some(chunk) => chunk
                .bits
                .get()
                .and_then(|bits| bits.get((offset % CHUNK / 64) as usize))
                .map_or(0, |word| word.load(Relaxed)),
            None => 0,
        }
    }

    /// Marks some of the aligned 64 bytes around `offset`.
    #[inline(always)]
    pub(crate) fn mark_word(&self, offset: u64, bits: u64) {
        let offset = offset & !63;
        if offset >= self.len || bits & !self.word(offset) == 0 {
            return;
        }
        Bitmap(self.bitmap(offset)).mark((offset / 64) as usize, bits);
    }

    #[inline(always)]
    fn existing(&self, offset: u64) -> Option<&Chunk> {
        self.chunks.get()?.get((offset / CHUNK) as usize)
    }

    #[inline(always)]
    fn chunk(&self, offset: u64) -> &Chunk {
        let all = || (0..self.len.div_ceil(CHUNK)).map(|_| Chunk::default()).collect();
        &self.chunks.get_or_init(all)[(offset / CHUNK) as usize]
    }
}

impl fmt::Debug for WrittenMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WrittenMap").field("len", &self.len).finish_non_exhaustive()
    }
}

/// A word with its lowest `count` bits set.
#[inline(always)]
pub(crate) fn low_bits(count: u64) -> u64 {
    if count >= 64 { !0 } else { (1 << count) - 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_exact_to_the_byte() {
        let map = WrittenMap::new(3 * CHUNK + 5);
        map.mark(61..CHUNK * 2 + 3);
        assert!(map.is_written(61..CHUNK * 2 + 3));
        assert!(!map.is_written(60..62));
        assert!(!map.is_written(CHUNK * 2 + 3..CHUNK * 2 + 4));
        map.mark(0..u64::MAX);
        assert!(map.is_written(0..u64::MAX));
    }

    #[test]
    fn whole_lines_have_no_hole_and_stay_in_one_bitmap() {
        let map = WrittenMap::new(2 * CHUNK);
        map.mark(1..CHUNK + 640);
        map.unmark_bits(300, 1);
        assert!(map.has_whole_lines(64..256) && map.has_whole_lines(320..321));
        for range in [0..2, 64..257, 319..400, CHUNK - 1..CHUNK + 700, CHUNK + 639..CHUNK + 641] {
            assert!(!map.has_whole_lines(range.clone()), "{range:?}");
        }
    }

    #[test]
    fn holes_can_be_made_again_and_listed() {
        let (map, fresh) = (WrittenMap::new(3 * CHUNK + 5), WrittenMap::new(200));
        map.mark(7..u64::MAX);
        map.unmark_bits(CHUNK + 62, 0b1101);
        map.copy_from(2 * CHUNK - 100, &fresh, 0, 200);
        let holes = [
            0..7,
            CHUNK + 62..CHUNK + 63,
            CHUNK + 64..CHUNK + 66,
            2 * CHUNK - 100..2 * CHUNK + 100,
        ];
        assert_eq!(Vec::from_iter(map.holes(0..u64::MAX)), holes);
    }

    #[test]
    fn a_copy_carries_holes_across_any_alignment() {
        let (from, to) = (WrittenMap::new(4 * CHUNK), WrittenMap::new(4 * CHUNK));
        from.mark(10..20);
        from.mark(CHUNK..2 * CHUNK + 1);
        to.copy_from(7, &from, 2, 3 * CHUNK);
        assert!(to.is_written(15..25) && to.is_written(CHUNK + 5..2 * CHUNK + 6));
        for hole in [14, 25, CHUNK + 4, 2 * CHUNK + 6] {
            assert!(!to.is_written(hole..hole + 1), "{hole}");
        }
    }
}
