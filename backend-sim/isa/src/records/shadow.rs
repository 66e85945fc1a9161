//! The recent accesses to each 64-byte line, for finding races in LDS and in global memory.
//!
//! One record covers every byte that one instruction of one wave touched in a line, so a wave's
//! access to consecutive words costs four records and not sixty-four.

use smallvec::SmallVec;

use super::access::{Kind, MAX_WAVES, Traits};
use super::horizons::Reach;
use crate::base::written::low_bits;

pub(crate) const LINE: u64 = 64;

pub(crate) fn group_of(agent: u32) -> u32 {
    agent / MAX_WAVES as u32
}

/// Bytes of one line that one instruction touches.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    /// The line's address.
    pub(crate) line: u64,
    pub(crate) bytes: u64,
    pub(crate) lanes: Spacing,
}

/// Enough of how a run's lanes lie to name the one that touched a byte, if they lie evenly.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spacing {
    /// The first lane, and the byte of the line at which it starts.
    pub(crate) first: u8,
    pub(crate) origin: u8,
    /// How far on each further lane starts, or 0 if that is not known.
    pub(crate) stride: i8,
}

/// Splits an unbroken range of addresses into runs.
#[inline(always)]
pub(crate) fn each_run_of_range(
    start: u64,
    len: u64,
    lane: usize,
    stride: u8,
    mut visit: impl FnMut(Run),
) {
    let mut done = 0;
    while done < len {
        let at = start + done;
        let count = (LINE - at % LINE).min(len - done);
        let lane = lane as u8 + (done as u16).checked_div(stride.into()).unwrap_or(0) as u8;
        let lanes = Spacing { first: lane, origin: (at % LINE) as u8, stride: stride as i8 };
        visit(Run { line: at & !(LINE - 1), bytes: low_bits(count) << (at % LINE), lanes });
        done += count;
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Record {
    bytes: u64,
    pub(crate) time: u32,
    /// The wave, in the low five bits, and its group above them.
    pub(crate) agent: u32,
    /// The low bits of the instruction's word address, above its [`Traits`].
    pub(super) instruction: u32,
    pub(crate) kind: Kind,
    lanes: Spacing,
}

impl Record {
    #[inline(always)]
    pub(crate) fn new(time: u32, agent: u32, pc: u64, kind: Kind, traits: Traits) -> Self {
        Self::of_parts(time, agent, ((pc / 4) as u32) << Traits::BITS | traits.0, kind)
    }

    #[inline(always)]
    pub(super) fn of_parts(time: u32, agent: u32, instruction: u32, kind: Kind) -> Self {
        Self { bytes: 0, time, agent, instruction, kind, lanes: Spacing::default() }
    }

    #[inline(always)]
    pub(crate) fn has(&self, wanted: Traits) -> bool {
        self.instruction & wanted.0 != 0
    }

    /// Whether it may be a race with an earlier access that is not ordered before it.
    #[inline(always)]
    pub(crate) fn conflicts_with(&self, old: &Self) -> bool {
        self.kind.conflicts_with(old.kind)
            || (self.has(Traits::NARROW) || old.has(Traits::NARROW))
                && group_of(self.agent) != group_of(old.agent)
                && !(self.kind.only_reads() && old.kind.only_reads())
    }

    /// The instruction's address, given another in the same program.
    pub(crate) fn pc(&self, near: u64) -> u64 {
        let distance = self.instruction.wrapping_sub(((near / 4) as u32) << Traits::BITS);
        near.wrapping_add_signed(4 * i64::from(distance as i32 >> Traits::BITS))
    }

    /// The lane that touched the line's `byte`th byte, as near as is known.
    pub(crate) fn lane(&self, byte: u32) -> u32 {
        let Spacing { first, origin, stride } = self.lanes;
        let steps = (byte as i32 - i32::from(origin)).checked_div_euclid(stride.into());
        (i32::from(first) + steps.unwrap_or(0).max(0)).min(63) as u32
    }
}

/// What reading a line tells a wave: how far its writers had got.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    pub(crate) reach: Reach,
    pub(crate) agent: u32,
}

/// How an earlier access stands to the present one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// Ordered before everything still to come.
    Past,
    Before,
    Concurrent,
}

/// Counts the records of a new access's kind that are concurrent with it, to tell where it needs none.
///
/// It needs none if whatever races with it must also race with one of them. Two waves are enough,
/// unless both are of one other group: a barrier there would order both before a write, and not it.
#[derive(Default)]
struct Peers {
    /// The bytes that have at least one such record, and at least two.
    once: u64,
    twice: u64,
    /// Those whose records are known not to be all of one other group.
    mixed: u64,
    /// The bytes and the group of the last record.
    last: (u64, u32),
    enough: u64,
}

impl Peers {
    #[inline(always)]
    fn add(&mut self, bytes: u64, group: u32, new_group: u32) {
        if bytes == 0 {
            return;
        } else if group == new_group {
            self.mixed |= bytes;
        } else if group != self.last.1 {
            self.mixed |= bytes & self.last.0;
        }
        // A group adds no third record of its own, so three are always mixed.
        self.mixed |= bytes & self.twice;
        (self.once, self.twice) = (self.once | bytes, self.twice | self.once & bytes);
        (self.last, self.enough) = ((bytes, group), self.twice & self.mixed);
    }
}

#[derive(Default)]
pub(crate) struct Line {
    records: SmallVec<[Record; 2]>,
    /// The latest write, and the latest by any other wave.
    stamps: [Stamp; 2],
}

impl Line {
    #[inline(always)]
    pub(crate) fn publish(&mut self, stamp: Stamp) {
        let latest = self.stamps[0];
        if latest.agent != stamp.agent {
            self.stamps[1] = latest;
        }
        self.stamps[0] = Stamp { reach: stamp.reach.max(latest.reach), ..stamp };
    }

    /// Forgets every access to these bytes.
    pub(crate) fn forget(&mut self, bytes: u64) {
        self.records.iter_mut().for_each(|record| record.bytes &= !bytes);
    }

    /// A number whose only use is that it reads from all along the records.
    pub(crate) fn ends(&self) -> u64 {
        let at = |index| self.records.get(index).map_or(0, |record: &Record| record.bytes);
        at(0) ^ at(self.records.len() / 2) ^ at(self.records.len().wrapping_sub(1))
    }

    /// What a wave learns by polling these bytes.
    pub(crate) fn stamp_for(&self, reader: u32, bytes: u64) -> Stamp {
        let mut stamp = self.stamps[usize::from(self.stamps[0].agent == reader)];
        // The line's last write may be data beside the flag, stored after it.
        let is_beside = |it: &Record| {
            (it.time, it.agent, it.kind) == (stamp.reach.told, stamp.agent, Kind::Write)
                && it.bytes != 0
                && it.bytes & bytes == 0
        };
        if self.records.iter().any(is_beside) {
            stamp.reach.told = stamp.reach.told.saturating_sub(1);
        }
        stamp
    }

    /// Records an access, unless it conflicts with an earlier one: then it returns false, and
    /// [`Self::resolve`] must follow. An earlier record of the same instruction and wave is
    /// extended if it is later than `since`.
    #[inline(always)]
    pub(crate) fn visit(
        &mut self,
        new: &Record,
        run: Run,
        since: u32,
        order: impl Fn(&Record) -> Order,
    ) -> bool {
        self.update(new, run, since, true, order)
    }

    #[inline(always)]
    fn update(
        &mut self,
        new: &Record,
        run: Run,
        since: u32,
        wary: bool,
        order: impl Fn(&Record) -> Order,
    ) -> bool {
        let (mut peers, mut free, mut own) = (Peers::default(), None, None);
        let records = self.records.as_mut_slice();
        for (index, old) in records.iter_mut().enumerate() {
            let overlap = old.bytes & run.bytes;
            match order(old) {
                Order::Past => old.bytes = 0,
                _ if (old.agent, old.instruction, old.kind)
                    == (new.agent, new.instruction, new.kind)
                    && old.time > since =>
                {
                    // Its time stays, so the bytes that it already has can only look more ordered.
                    own = Some(index);
                    continue;
                }
                Order::Before
                    if old.kind == new.kind || new.kind == Kind::Write && !old.kind.signals() =>
                {
                    old.bytes &= !overlap;
                }
                Order::Concurrent if wary && overlap != 0 && new.conflicts_with(old) => {
                    return false;
                }
                Order::Concurrent if old.kind == new.kind => {
                    peers.add(overlap, group_of(old.agent), group_of(new.agent));
                }
                _ => {}
            }
            if old.bytes == 0 {
                free = Some(index);
            }
        }
        let bytes = run.bytes & !peers.enough;
        let record = Record { bytes, lanes: run.lanes, ..*new };
        match (own, free) {
            _ if bytes == 0 => {}
            (Some(index), _) => records[index].bytes |= bytes,
            (None, Some(index)) => records[index] = record,
            (None, None) => self.push(record),
        }
        true
    }

    #[inline(always)]
    fn push(&mut self, record: Record) {
        if self.records.len() == self.records.capacity() {
            // Doubling would waste up to half of the shadow of finely shared memory.
            self.records.reserve_exact(self.records.len().min(4).max(self.records.len() / 4));
        }
        self.records.push(record);
    }

    /// Records an access that has conflicts, and returns those that matter, each with a byte.
    /// `unchanged` is the bytes that a store leaves as they are.
    #[cold]
    pub(crate) fn resolve(
        &mut self,
        new: &Record,
        run: Run,
        unchanged: u64,
        order: &dyn Fn(&Record) -> Order,
    ) -> Vec<(Record, u32)> {
        let concurrent = |old: &Record| order(old) == Order::Concurrent;
        let loses_update = |old: &Record| old.has(Traits::IN_PLACE) && new.has(Traits::IN_PLACE);
        let covered = |test: &dyn Fn(&Record) -> bool| {
            self.records.iter().filter(|old| test(old)).fold(0, |bytes, old| bytes | old.bytes)
                & run.bytes
        };
        let rewritten = unchanged
            & covered(&|old| concurrent(old) && old.kind.is_plain_store() && !loses_update(old));
        // Stores to a word that is polled or exchanged are taken for atomic ones.
        let flags = covered(&|old| old.kind.signals());
        let mut conflicts = Vec::new();
        for old in self.records.iter_mut().filter(|old| concurrent(old)) {
            let stores = new.kind == Kind::Write && old.kind.is_plain_store();
            let excused = if stores && !loses_update(old) { flags } else { 0 };
            let clash = old.bytes & run.bytes & !rewritten & !excused;
            if clash != 0 && new.conflicts_with(old) {
                conflicts.push((*old, clash.trailing_zeros()));
            }
            if stores {
                old.bytes &= !run.bytes;
            }
        }
        for (kind, bytes) in [(new.kind, run.bytes & !rewritten), (Kind::Rewrite, rewritten)] {
            self.update(&Record { kind, ..*new }, Run { bytes, ..run }, u32::MAX, false, order);
        }
        conflicts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every order of reads by three waves of each of three groups, and then each wave's write, with
    /// and without a barrier of its group before it.
    #[test]
    fn a_write_races_exactly_when_some_read_is_unordered() {
        let agent = |wave: u32| wave / 3 * MAX_WAVES as u32 + wave % 3;
        let run = Run { line: 0, bytes: 15, lanes: Spacing::default() };
        for choice in 0..9_u32.pow(5) {
            let [writer, readers @ ..] =
                [0, 1, 2, 3, 4].map(|digit| agent(choice / 9_u32.pow(digit) % 9));
            for has_barrier in [false, true] {
                let mut line = Line::default();
                let mut access = |time, agent: u32, kind, has_barrier: bool| {
                    let new = Record::new(time, agent, 0, kind, Traits::default());
                    line.visit(&new, run, 0, |old| {
                        let is_before = old.agent == agent
                            || has_barrier && group_of(old.agent) == group_of(agent);
                        if is_before { Order::Before } else { Order::Concurrent }
                    })
                };
                assert!((1..).zip(readers).all(|(time, it)| access(time, it, Kind::Read, false)));
                let is_ordered =
                    |&it: &u32| it == writer || has_barrier && group_of(it) == group_of(writer);
                let is_quiet = access(9, writer, Kind::Write, has_barrier);
                assert_eq!(is_quiet, readers.iter().all(is_ordered), "{readers:?}, then {writer}");
            }
        }
    }
}
