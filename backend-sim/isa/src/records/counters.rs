//! A wave's memory instructions in flight, and the registers that wait on them.

use std::ops::Range;

use crate::instruction::effects::{Effects, Issue, Place};
use crate::instruction::registers::{A0, SCALAR_COUNT, V0, VECTOR_COUNT};

// The queues. Scalar loads return in any order; the others are each in order.
pub(crate) const SCALAR_QUEUE: usize = 0;
pub(crate) const LDS_QUEUE: usize = 1;
pub(crate) const LOAD_QUEUE: usize = 2;
pub(crate) const STORE_QUEUE: usize = 3;
/// No counter passes this: hardware stalls the wave instead.
pub(crate) const MOST_IN_FLIGHT: u64 = 63;

impl Issue {
    pub(crate) fn queue(self) -> usize {
        match self {
            Self::Scalar => SCALAR_QUEUE,
            Self::Lds => LDS_QUEUE,
            Self::Vector | Self::IntoLds => LOAD_QUEUE,
            Self::Store => STORE_QUEUE,
        }
    }
}

/// Scalar registers, then vector ones.
pub(crate) const SLOTS: usize = SCALAR_COUNT + VECTOR_COUNT;

pub(crate) fn slots(place: Place) -> Range<u16> {
    match place {
        Place::Scalar(first, words) if usize::from(first) < SCALAR_COUNT => {
            first.into()..u16::from(first) + words
        }
        _ => {
            let Range { start, end } = place.vectors();
            SCALAR_COUNT as u16 + start..SCALAR_COUNT as u16 + end
        }
    }
}

pub(crate) fn register_name(slot: u16) -> String {
    match slot.checked_sub(SCALAR_COUNT as u16) {
        None => format!("s{slot}"),
        Some(register @ A0..) => format!("a{}", register - A0),
        Some(register) => format!("v{}", register.saturating_sub(V0)),
    }
}

/// The last load into a register.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    /// Its ticket, above two bits for the halves that it fills and two for its queue.
    tag: u64,
    pub(crate) pc: u64,
}

impl Load {
    #[inline(always)]
    pub(crate) fn new(ticket: u64, halves: u8, queue: usize, pc: u64) -> Self {
        Self { tag: ticket << 4 | u64::from(halves) << 2 | queue as u64, pc }
    }

    #[inline(always)]
    pub(crate) fn ticket(self) -> u64 {
        self.tag >> 4
    }

    pub(crate) fn halves(self) -> u8 {
        self.tag as u8 >> 2 & 3
    }

    #[inline(always)]
    pub(crate) fn queue(self) -> usize {
        self.tag as usize & 3
    }
}

/// One bit for each half of its registers that a place has.
pub(crate) fn halves(place: Place) -> u8 {
    if let Place::Half(_, high) = place { 1 << u8::from(high) } else { 3 }
}

/// A number of instructions for each queue.
pub(crate) type Counts = [i16; 4];
/// Stands for a count with no limit. Adding a block's instructions to it cannot overflow.
pub(crate) const UNLIMITED: i16 = 1 << 14;

#[derive(Default)]
pub(crate) struct Counters {
    /// By queue. They run on from wave to wave, so `loads` needs no clearing.
    pub(crate) issued: [u64; 4],
    /// How many of the newest are not retired.
    pub(crate) in_flight: Counts,
    pub(crate) loads: Vec<Load>,
    /// When each recent LDS instruction ran, by ticket.
    pub(crate) lds_times: Vec<u32>,
    /// The LDS tickets that were retired when the wave last signalled a barrier.
    signalled: u64,
}

impl Counters {
    #[inline(always)]
    pub(crate) fn reset(&mut self) {
        if self.loads.is_empty() {
            self.allocate();
        }
        self.in_flight = [0; 4];
    }

    #[cold]
    fn allocate(&mut self) {
        (self.loads, self.lds_times) = (vec![Load::default(); SLOTS], vec![0; 64]);
    }

    /// The queue's tickets up to this one are retired.
    #[inline(always)]
    pub(crate) fn retired(&self, queue: usize) -> u64 {
        self.issued[queue] - self.in_flight[queue] as u64
    }

    #[inline(always)]
    pub(crate) fn next_ticket(&self, queue: usize) -> u64 {
        self.issued[queue] + 1
    }

    pub(crate) fn note_signal(&mut self) {
        self.signalled = self.retired(LDS_QUEUE);
    }

    /// When the oldest unretired LDS instruction ran.
    #[inline(always)]
    pub(crate) fn oldest_lds_time(&self) -> Option<u32> {
        self.lds_time_after(self.retired(LDS_QUEUE))
    }

    /// When the first LDS instruction ran that the wave's last signal did not cover.
    pub(crate) fn first_lds_time_after_signal(&self) -> Option<u32> {
        self.lds_time_after(self.signalled)
    }

    #[inline(always)]
    fn lds_time_after(&self, ticket: u64) -> Option<u32> {
        (ticket < self.issued[LDS_QUEUE]).then(|| self.lds_times[(ticket + 1) as usize % 64])
    }

    /// Whether no load is in flight.
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight[SCALAR_QUEUE] | self.in_flight[LDS_QUEUE] | self.in_flight[LOAD_QUEUE] == 0
    }

    /// At the start of a block: whether any of these uses would come before its load is retired.
    #[inline(always)]
    pub(crate) fn endangers(&self, exposures: &[Exposure]) -> bool {
        !exposures.is_empty() && !self.is_idle() && self.is_any_early(exposures)
    }

    #[inline(never)]
    fn is_any_early(&self, exposures: &[Exposure]) -> bool {
        exposures.iter().any(|used| {
            let load = self.loads[usize::from(used.slot)];
            let (queue, age) = (load.queue(), self.issued[load.queue()] - load.ticket());
            age < self.in_flight[queue] as u64
                && -(age as i64) > used.retired[queue].into()
                && used.excused != Some(queue as u8)
        })
    }
}

/// One instruction's use of one register.
pub(crate) struct Use {
    pub(crate) pc: u64,
    pub(crate) slot: u16,
    pub(crate) halves: u8,
    pub(crate) writes: bool,
    /// A load may follow another of the same in-order queue into a register.
    pub(crate) excused: Option<u8>,
}

/// A block's use of a register that a load from before the block may still be bound for.
pub(crate) struct Exposure {
    pub(crate) slot: u16,
    /// As in [`Use`].
    pub(crate) excused: Option<u8>,
    /// For each queue, the last ticket that the block has retired by then. The last one that was
    /// issued before the block counts as 0.
    pub(crate) retired: [i16; 4],
}

/// Gathers a block's uses. A register that was checked needs no second look until it is loaded.
pub(crate) struct Uses {
    pub(crate) pending: Vec<Use>,
    pub(crate) checked: [bool; SLOTS],
}

impl Default for Uses {
    fn default() -> Self {
        Self { pending: Vec::new(), checked: [false; SLOTS] }
    }
}

impl Uses {
    pub(crate) fn note(&mut self, pc: u64, effects: &Effects) {
        let excused = effects
            .issue
            .map(Issue::queue)
            .filter(|&queue| queue != SCALAR_QUEUE)
            .map(|queue| queue as u8);
        let reads = effects.sources.iter().chain(&effects.steering).map(|place| (place, false));
        for (&place, writes) in reads.chain(effects.results.iter().map(|place| (place, true))) {
            for slot in slots(place) {
                let loads = writes && effects.issue.is_some();
                let (checked, halves) = (&mut self.checked[usize::from(slot)], halves(place));
                if !std::mem::replace(checked, !loads && (halves == 3 || *checked)) {
                    self.pending.push(Use {
                        pc,
                        slot,
                        halves,
                        writes,
                        excused: excused.filter(|_| writes),
                    });
                }
            }
        }
    }

    /// Gives up the pending uses that are `wanted`, if there are any.
    pub(crate) fn take(&mut self, wanted: impl FnMut(&Use) -> bool) -> Option<Box<[Use]>> {
        self.pending.retain(wanted);
        (!self.pending.is_empty()).then(|| std::mem::take(&mut self.pending).into())
    }
}

/// A load into LDS.
pub(crate) struct Incoming {
    pub(crate) wave: u32,
    pub(crate) ticket: u64,
    pub(crate) pc: u64,
    /// Where lane 0's bytes go, and how far on each later lane's go.
    pub(crate) address: u64,
    pub(crate) stride: u64,
    pub(crate) lanes: u64,
}
