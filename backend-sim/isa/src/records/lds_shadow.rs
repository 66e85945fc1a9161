//! What is known of one work-group's LDS.

use super::access::{Kind, MAX_WAVES};
use super::journal::{Access, Excuse, Journal};
use super::lds_claims::LdsClaims;
use super::marks::Origin;
use super::shadow::{LINE, Line, Run};
use super::shape::{Cell, Shape};
use crate::base::vector::Lanes;

/// A journal that outgrows this is replayed.
const JOURNAL_BYTES: usize = 256 << 10;

/// The state of one line's bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Contents {
    pub(crate) defined: u64,
    /// Of the others, those to which junk was stored.
    pub(crate) carried: u64,
}

#[derive(Default)]
pub(crate) struct LdsShadow {
    pub(crate) lines: Vec<Line>,
    /// Has a spare entry at the end, so that any address can look at the next line too.
    contents: Vec<Contents>,
    /// Every byte below this is defined.
    defined_end: u64,
    /// The accesses since the last barrier, while they have an excuse. It has none before the first.
    journal: Journal,
    excuse: Option<Excuse>,
    claims: LdsClaims,
    /// By word, for the bytes to which junk was stored.
    origins: Vec<(Origin, bool)>,
    /// Counts memory instructions. It runs on from group to group, so old records need no clearing.
    pub(crate) clock: u32,
    /// Every access up to this time is ordered before everything to come.
    pub(crate) past: u32,
    /// The time of the last barrier.
    pub(crate) barrier: u32,
    /// The waves whose accesses the last barrier overtook, and for each the time of the first.
    pub(crate) overtaken_waves: u32,
    pub(crate) overtaken: [u32; MAX_WAVES],
    /// The runs of the current access, to LDS or to global memory.
    pub(crate) runs: Vec<Run>,
}

impl LdsShadow {
    #[inline(always)]
    pub(crate) fn reset(&mut self, bytes: usize) {
        if self.clock > u32::MAX / 2 {
            self.lines.clear();
            self.clock = 0;
        }
        // A dispatch that faulted may have left records one tick ahead of the clock.
        self.clock += 1;
        (self.past, self.barrier, self.overtaken_waves) = (self.clock, self.clock, 0);
        // With no LDS, no access gets as far as the rest.
        if bytes > 0 || !self.journal.is_empty() {
            self.reserve(bytes);
        }
    }

    #[inline(never)]
    fn reserve(&mut self, bytes: usize) {
        let lines = bytes.div_ceil(LINE as usize);
        if self.lines.len() < lines {
            self.lines.resize_with(lines, Line::default);
        }
        self.contents.clear();
        self.contents.resize(lines + 1, Contents::default());
        self.defined_end = 0;
        self.claims.reserve(bytes);
        self.begin_journal();
    }

    #[inline(always)]
    fn begin_journal(&mut self) {
        self.journal.clear();
        self.claims.clear();
        self.excuse = None;
    }

    /// Whether accesses may still be put off.
    #[inline(always)]
    pub(crate) fn has_journal(&self) -> bool {
        self.excuse != Some(Excuse::None)
    }

    /// Takes an access that cannot race with any since the last barrier. If it returns false,
    /// [`close_journal`](Self::close_journal) must follow.
    #[inline(always)]
    pub(crate) fn admit(&mut self, access: &Access<'_>) -> bool {
        let (kind, wave) = (access.record.kind, access.record.agent);
        let mut excuse = *self.excuse.get_or_insert(Excuse::of(kind));
        if (excuse, kind) == (Excuse::AllReads, Kind::Write) {
            (excuse, self.excuse) = (Excuse::Claimed, Some(Excuse::Claimed));
            self.claim_reads();
        }
        let is_excused = match (excuse, kind) {
            (Excuse::AllReads, Kind::Read) | (Excuse::AllUpdates, Kind::Update) => true,
            (Excuse::Claimed, Kind::Read | Kind::Write) => {
                self.claims.claim(wave, &access.shape, kind == Kind::Write)
            }
            _ => false,
        };
        let is_taken = is_excused && self.journal.bytes() < JOURNAL_BYTES;
        if is_taken {
            self.journal.make_room();
            self.journal.push(access, false);
        }
        is_taken
    }

    #[inline(never)]
    fn claim_reads(&mut self) {
        for read in self.journal.listed() {
            self.claims.claim(read.agent, &read.shape, false);
        }
    }

    /// Moves the journal's accesses to the lines. None is put off until the next barrier.
    #[inline(never)]
    pub(crate) fn close_journal(&mut self) {
        for access in self.journal.accesses() {
            access.shape.runs(&mut self.runs);
            for &run in &self.runs {
                access.enter(&mut self.lines[(run.line / LINE) as usize], run);
            }
        }
        self.journal.clear();
        self.excuse = Some(Excuse::None);
    }

    /// Whether every byte of a shape has been written. `end` is its hull's.
    #[inline(always)]
    pub(crate) fn is_defined(&self, shape: &Shape<'_>, end: u64) -> bool {
        let has = |line: Cell| line.bits & !self.contents[line.index].defined == 0;
        end <= self.defined_end || shape.all_cells::<1, LINE>(0, has)
    }

    /// `end` is the shape's hull's.
    #[inline(always)]
    pub(crate) fn define(&mut self, shape: &Shape<'_>, end: u64) {
        if end <= self.defined_end {
            return;
        }
        shape.each_cell::<1, LINE>(0, |line| self.contents[line.index].defined |= line.bits);
        while self.contents[(self.defined_end / LINE) as usize].defined == !0 {
            self.defined_end += LINE;
        }
    }

    /// A barrier orders each wave's accesses only up to the time that `unordered` gives for it.
    #[inline(always)]
    pub(crate) fn pass_barrier(&mut self, unordered: impl Iterator<Item = Option<u32>>) {
        self.overtaken_waves = 0;
        for (wave, time) in unordered.enumerate() {
            if let Some(time) = time {
                self.overtaken[wave % MAX_WAVES] = time;
                self.overtaken_waves |= 1 << (wave % MAX_WAVES);
            }
        }
        let any = self.overtaken_waves != 0;
        match any {
            true => self.close_journal(),
            false => self.begin_journal(),
        }
        self.past = if any { self.barrier } else { self.clock };
        self.barrier = self.clock;
    }

    /// The written bytes among the 64 from `address`.
    pub(crate) fn defined(&self, address: u64) -> u64 {
        let (index, shift) = ((address / LINE) as usize, address % LINE);
        let [low, high] = [index, index + 1].map(|index| u128::from(self.contents[index].defined));
        ((high << 64 | low) >> shift) as u64
    }

    /// Junk is stored to some of the four bytes from `address`.
    pub(crate) fn carry(&mut self, address: u64, bytes: u64, origin: Origin, is_result: bool) {
        self.defined_end = self.defined_end.min(address / LINE * LINE);
        for byte in Lanes(bytes).map(|byte| address + byte as u64) {
            let (line, word) = (&mut self.contents[(byte / LINE) as usize], byte as usize / 4);
            line.defined &= !(1 << (byte % LINE));
            line.carried |= 1 << (byte % LINE);
            if self.origins.len() <= word {
                self.origins.resize(word + 1, Default::default());
            }
            self.origins[word] = (origin, is_result);
        }
    }

    /// For a byte that junk was stored to: where that came from, and whether it was a result.
    pub(crate) fn carried(&self, address: u64) -> Option<(Origin, bool)> {
        let is_carried =
            self.contents[(address / LINE) as usize].carried >> (address % LINE) & 1 != 0;
        is_carried.then(|| self.origins[address as usize / 4])
    }
}
