//! Accesses that cannot be part of a race so far, kept as a list.
//!
//! Most memory is only read, or has one writer for each word. Appending such accesses here is far
//! cheaper than recording them by line. When one comes that may race, the list is replayed into the
//! lines, which then hold what they would have held without it.

use std::cell::RefCell;
use std::ops::Range;

use super::access::Kind;
use super::horizons::Reach;
use super::shadow::{Line, Order, Record, Run, Stamp, group_of};
use super::shape::Shape;
use crate::base::vector::first_lane;

/// How many accesses may come between a load and a store to the same place that is known for the
/// same wave's.
const LOOK_BACK: usize = 16;

/// How much of the memory of finished journals a thread keeps. New memory costs a page fault for
/// every hundred or so accesses, which is as much as recording them.
const SPARE_BYTES: usize = 16 << 20;
/// A journal that outgrows this many entries moves into such memory.
const SMALL: usize = 256;

thread_local! {
    static SPARE: RefCell<Vec<Journal>> = const { RefCell::new(Vec::new()) };
}

/// How many loads a loop may have from one buffer, for each to take a single entry.
const LOOP_LOADS: usize = 8;

const MAY_RACE: u64 = 1 << 63;
/// The entry's pieces lie as those of the last entry that had several, and are not listed again.
const SAME_PIECES: u64 = 1 << 62;

/// The times that a replay needs, as the wave knew them. Neighbouring entries mostly share them.
#[derive(Clone, Copy)]
pub(crate) struct Knowledge {
    /// Records up to this time are dead.
    pub(crate) past: u32,
    /// Up to these, the accesses of its own group and those of anyone are ordered before it.
    pub(crate) group: u32,
    pub(crate) anyone: u32,
    /// As in [`Line::visit`].
    pub(crate) since: u32,
}

impl PartialEq for Knowledge {
    /// With no branches.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.past ^ other.past)
            | (self.group ^ other.group)
            | (self.anyone ^ other.anyone)
            | (self.since ^ other.since)
            == 0
    }
}

/// One access.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(crate) record: Record,
    pub(crate) shape: Shape<'a>,
    pub(crate) knowledge: Knowledge,
    /// It is compared with other accesses, and not merely part of the footprint.
    pub(crate) may_race: bool,
    /// What a write hands over.
    pub(crate) reach: Option<Reach>,
}

impl Access<'_> {
    /// Records one of its runs in the line.
    #[inline(always)]
    pub(crate) fn enter(&self, line: &mut Line, run: Run) {
        let (new, known) = (&self.record, &self.knowledge);
        let order = |old: &Record| match old.time {
            time if time <= known.past => Order::Past,
            time if time <= known.anyone || old.agent == new.agent => Order::Before,
            time if time <= known.group && group_of(old.agent) == group_of(new.agent) => {
                Order::Before
            }
            _ => Order::Concurrent,
        };
        if self.may_race {
            let is_quiet = line.visit(new, run, known.since, order);
            debug_assert!(is_quiet, "an access that races was put off");
        }
        if let Some(reach) = self.reach {
            line.publish(Stamp { reach, agent: new.agent });
        }
    }
}

/// It is packed, since a kernel that streams through memory makes one for every 256 bytes.
#[derive(Clone, Copy)]
struct Entry {
    /// The shape's origin in the low 48 bits, its length above them, and two flags at the top.
    place: u64,
    time: u32,
    agent: u32,
    instruction: u32,
    kind: Kind,
    pieces: u8,
    lane: u8,
    stride: i8,
    repeats: Repeats,
}

/// The further runs of a load in a loop, each `step` bytes and `period` ticks on from the last.
#[derive(Clone, Copy, Default)]
pub(crate) struct Repeats {
    pub(crate) count: u16,
    period: u16,
    pub(crate) step: i32,
}

/// An entry, without its times.
#[derive(Clone, Copy)]
pub(crate) struct Listed<'a> {
    pub(crate) kind: Kind,
    pub(crate) agent: u32,
    pub(crate) shape: Shape<'a>,
    pub(crate) repeats: Repeats,
}

impl<'a> Listed<'a> {
    /// The shape of each run.
    pub(crate) fn shapes(self) -> impl Iterator<Item = Shape<'a>> {
        let origin =
            move |run| self.shape.origin.wrapping_add_signed(run * i64::from(self.repeats.step));
        (0..=self.repeats.count.into()).map(move |run| Shape { origin: origin(run), ..self.shape })
    }
}

impl Entry {
    #[inline(always)]
    fn len(&self) -> u16 {
        ((self.place & !(MAY_RACE | SAME_PIECES)) >> 48) as u16
    }

    /// Takes `new`, an access by the same instruction and wave, for its next run if it can be.
    #[inline(always)]
    fn repeat(&mut self, new: &Self) -> bool {
        let form = |it: &Self| ((it.place & !SAME_PIECES) >> 48, it.pieces, it.lane, it.stride);
        let distance = (new.place % Journal::END).wrapping_sub(self.place % Journal::END) as i64;
        let elapsed = i64::from(new.time) - i64::from(self.time);
        let Repeats { count, mut period, mut step } = self.repeats;
        if count == 0 {
            (period, step) = (elapsed as u16, distance as i32);
        }
        let runs = i64::from(count) + 1;
        let follows = form(self) == form(new)
            && (distance, elapsed) == (runs * i64::from(step), runs * i64::from(period))
            && count < u16::MAX;
        if follows {
            self.repeats = Repeats { count: count + 1, period, step };
        }
        follows
    }

    #[inline(always)]
    fn place(shape: &Shape<'_>) -> u64 {
        let start = if let &[only] = shape.starts { only } else { 0 };
        (shape.origin + u64::from(start)) | u64::from(shape.len) << 48
    }
}

/// Values that change rarely, each with the index of the first entry that has it.
struct Changes<T>(Vec<(usize, T)>);

impl<T> Default for Changes<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + PartialEq> Changes<T> {
    /// Returns whether it has changed.
    #[inline(always)]
    fn note(&mut self, index: usize, value: T) -> bool {
        let is_new = self.0.last().is_none_or(|last| last.1 != value);
        if is_new {
            self.0.push((index, value));
        }
        is_new
    }

    /// The value at `index`. `cursor` follows indices that only grow.
    #[inline(always)]
    fn at(&self, index: usize, cursor: &mut usize) -> T {
        *cursor += usize::from(self.0.get(*cursor + 1).is_some_and(|next| next.0 <= index));
        self.0[*cursor].1
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    entries: Vec<Entry>,
    /// For the entries of several pieces.
    starts: Vec<u32>,
    lanes: Vec<u64>,
    knowledge: Changes<Knowledge>,
    /// For writes: how far they are retired and fenced, or the maximum for up to their own time.
    reach: Changes<[u32; 2]>,
    /// The entries from here on have the latest knowledge and pieces, so they may repeat.
    open: usize,
    /// A bit for each kind that it holds.
    kinds: u8,
    /// How many bytes its ledger has let it take.
    pub(super) allowance: usize,
}

impl Journal {
    /// Addresses from here on do not fit.
    pub(crate) const END: u64 = 1 << 48;

    /// Whether [`push`](Self::push) can take an access.
    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        self.entries.len() < self.entries.capacity()
    }

    /// There must be [room](Self::make_room). If it `may_repeat`, the journal must hold only plain
    /// reads, and this must be one.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        Access { record, shape, knowledge, may_race, reach }: &Access<'_>,
        may_repeat: bool,
    ) {
        let (index, time) = (self.entries.len(), record.time);
        if self.knowledge.note(index, *knowledge) {
            self.open = index;
        }
        if let Some(reach) = reach {
            let lasting = |it| if it == time { u32::MAX } else { it };
            self.reach.note(index, [lasting(reach.retired), lasting(reach.fenced)]);
        }
        let mut place = Entry::place(shape) | if *may_race { MAY_RACE } else { 0 };
        if shape.starts.len() > 1 {
            // The lanes say how many pieces there are.
            if self.lanes.last() == Some(&shape.lanes) && ends_with(&self.starts, shape.starts) {
                place |= SAME_PIECES;
            } else {
                self.starts.extend_from_slice(shape.starts);
                self.lanes.push(shape.lanes);
                self.open = index;
            }
        }
        let new = Entry {
            place,
            time,
            agent: record.agent,
            instruction: record.instruction,
            kind: record.kind,
            pieces: shape.starts.len() as u8,
            lane: first_lane(shape.lanes) as u8,
            stride: shape.stride,
            repeats: Repeats::default(),
        };
        if may_repeat && self.entries.last().is_some_and(|it| it.agent == new.agent) {
            let open = (index - self.open).min(LOOP_LOADS);
            for old in self.entries.iter_mut().rev().take(open) {
                if old.agent != new.agent {
                    break;
                } else if old.instruction == new.instruction {
                    match old.repeat(&new) {
                        true => return,
                        false => break,
                    }
                }
            }
        }
        self.kinds |= 1 << record.kind as u8;
        // Once it is known to fit, the entry is built in place and not copied there from the stack.
        assert!(self.has_room());
        self.entries.push(new);
    }

    #[inline(always)]
    pub(crate) fn make_room(&mut self) {
        if !self.has_room() {
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        let take = |spare: &RefCell<Vec<Self>>| spare.borrow_mut().pop();
        if self.entries.len() == SMALL
            && let Ok(Some(mut spare)) = SPARE.try_with(take)
        {
            spare.entries.append(&mut self.entries);
            spare.starts.append(&mut self.starts);
            spare.lanes.append(&mut self.lanes);
            spare.knowledge.0.append(&mut self.knowledge.0);
            spare.reach.0.append(&mut self.reach.0);
            *self = Self { open: self.open, kinds: self.kinds, allowance: self.allowance, ..spare };
        }
        self.entries.reserve(1);
    }

    /// Keeps its memory for a later journal of this thread.
    pub(crate) fn recycle(mut self) {
        fn room<T>(list: &Vec<T>) -> usize {
            list.capacity() * size_of::<T>()
        }
        let size = |it: &Self| {
            room(&it.entries)
                + room(&it.starts)
                + room(&it.lanes)
                + room(&it.knowledge.0)
                + room(&it.reach.0)
        };
        if self.entries.capacity() > SMALL {
            self.clear();
            let _ = SPARE.try_with(|spare| {
                let spare = &mut *spare.borrow_mut();
                if spare.iter().chain([&self]).map(size).sum::<usize>() <= SPARE_BYTES {
                    spare.push(self);
                }
            });
        }
    }

    /// Whether any access has several pieces.
    pub(crate) fn has_pieces(&self) -> bool {
        !self.starts.is_empty()
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.starts.clear();
        self.lanes.clear();
        self.knowledge.0.clear();
        self.reach.0.clear();
        (self.open, self.kinds, self.allowance) = (0, 0, 0);
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn holds(&self, kind: Kind) -> bool {
        self.kinds >> kind as u8 & 1 != 0
    }

    /// About how much memory it takes.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + size_of_val(&self.starts[..])
    }

    /// Whether the same wave has lately read just these bytes.
    #[inline(always)]
    pub(crate) fn has_just_read(&self, agent: u32, shape: Shape<'_>) -> bool {
        let (place, mut end) = (Entry::place(&shape), self.starts.len());
        self.entries.iter().rev().take(LOOK_BACK).any(|entry| {
            let count = if entry.pieces > 1 { entry.pieces.into() } else { 0 };
            let starts = &self.starts[end - count..end];
            end -= if entry.place & SAME_PIECES == 0 { count } else { 0 };
            let travelled = i64::from(entry.repeats.count) * i64::from(entry.repeats.step);
            let latest = (entry.place & !(MAY_RACE | SAME_PIECES)).wrapping_add_signed(travelled);
            (latest, entry.agent, entry.kind) == (place, agent, Kind::Read)
                && usize::from(entry.pieces) == shape.starts.len()
                && (count == 0 || starts == shape.starts)
        })
    }

    /// The entries, oldest first.
    #[inline(always)]
    pub(crate) fn listed(&self) -> impl Iterator<Item = Listed<'_>> {
        let (mut starts, mut lanes) = (&self.starts[..], self.lanes.iter().copied());
        let mut pieces = (&starts[..0], 0);
        self.entries.iter().map(
            #[inline(always)]
            move |entry @ &Entry {
                      place,
                      agent,
                      kind,
                      pieces: count,
                      lane,
                      stride,
                      repeats,
                      ..
                  }| {
                let mut shape =
                    Shape::unbroken(place % Self::END, entry.len(), lane.into(), stride);
                if count > 1 {
                    if place & SAME_PIECES == 0 {
                        (pieces.0, starts) = starts.split_at(count.into());
                        pieces.1 = lanes.next().unwrap_or(0);
                    }
                    (shape.starts, shape.lanes) = pieces;
                }
                Listed { kind, agent, shape, repeats }
            },
        )
    }

    /// The bytes of each entry of one kind, if none [has pieces](Self::has_pieces).
    #[inline(always)]
    pub(crate) fn ranges(&self, kind: Kind) -> impl Iterator<Item = (Range<u64>, Repeats)> + '_ {
        self.entries.iter().filter(move |it| it.kind == kind).map(|it| {
            let start = it.place % Self::END;
            (start..start + u64::from(it.len()), it.repeats)
        })
    }

    /// The accesses, oldest first.
    pub(crate) fn accesses(&self) -> impl Iterator<Item = Access<'_>> {
        let mut cursors = [0; 2];
        let all = self.entries.iter().zip(self.listed()).enumerate();
        let firsts = all.map(move |(index, (&Entry { place, time, instruction, .. }, listed))| {
            let access = Access {
                record: Record::of_parts(time, listed.agent, instruction, listed.kind),
                shape: listed.shape,
                knowledge: self.knowledge.at(index, &mut cursors[0]),
                may_race: place & MAY_RACE != 0,
                reach: (!listed.kind.only_reads()).then(|| {
                    let [retired, fenced] = self.reach.at(index, &mut cursors[1]);
                    Reach { told: time, retired: retired.min(time), fenced: fenced.min(time) }
                }),
            };
            (access, listed.repeats)
        });
        // The next run of each entry that is still repeating.
        let (mut firsts, mut later) = (firsts.peekable(), Vec::<(Access<'_>, Repeats)>::new());
        std::iter::from_fn(move || {
            let first = firsts.peek().map_or(u32::MAX, |(access, _)| access.record.time);
            let due = (0..later.len()).min_by_key(|&index| later[index].0.record.time);
            let (access, repeats) = match due.filter(|&index| later[index].0.record.time < first) {
                Some(index) => later.swap_remove(index),
                None => firsts.next()?,
            };
            if let Some(count) = repeats.count.checked_sub(1) {
                let mut next = access;
                next.record.time += u32::from(repeats.period);
                next.shape.origin = next.shape.origin.wrapping_add_signed(repeats.step.into());
                later.push((next, Repeats { count, ..repeats }));
            }
            Some(access)
        })
    }
}

/// Eight rows are common, and too few to be worth a call.
#[inline(always)]
fn ends_with(all: &[u32], starts: &[u32]) -> bool {
    match <&[u32; 8]>::try_from(starts) {
        Ok(rows) => all.last_chunk() == Some(rows),
        Err(_) => all.last() == starts.last() && all.ends_with(starts),
    }
}

/// Why the accesses in a journal cannot race.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Excuse {
    /// They are all plain reads, or all arithmetic atomics.
    AllReads,
    AllUpdates,
    /// They are plain, and each has claimed its words.
    Claimed,
    /// There is none any more: the journal has been replayed.
    None,
}

impl Excuse {
    /// What could excuse a first access of this kind.
    #[inline(always)]
    pub(crate) fn of(kind: Kind) -> Self {
        match kind {
            Kind::Read => Self::AllReads,
            Kind::Update => Self::AllUpdates,
            Kind::Write => Self::Claimed,
            _ => Self::None,
        }
    }
}
