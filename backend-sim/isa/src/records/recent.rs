//! A wave's latest accesses, from which the purpose of its next one is inferred.

use crate::base::vector::Lanes;
use crate::instruction::transfer::LOAD_SLOTS;

/// How many loads may come between a guess and the compare-and-swap that verifies it.
const READS: usize = 8;
/// No access has this address.
const NOWHERE: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
struct Read {
    pc: u64,
    region: u64,
    address: u64,
}

/// The stores to global memory that no wait has retired.
#[derive(Clone, Copy)]
pub(crate) struct Unretired {
    /// The ticket and time of the oldest, and of the newest.
    oldest: (u64, u32),
    newest: (u64, u32),
}

/// How many places the lanes of one access touch.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spread {
    #[default]
    One,
    Several,
    OneEach,
}

/// An address here is the first active lane's.
#[derive(Default)]
pub(crate) struct Recent {
    /// What each load of the current block read, by its slot.
    loaded: [u64; LOAD_SLOTS],
    spreads: [Spread; LOAD_SLOTS],
    reads: [Read; READS],
    read_count: usize,
    unretired: Option<Unretired>,
    /// The time of the last write to global memory.
    pub(crate) wrote: u32,
    /// What `wrote` was at its latest write-back of the cache.
    pub(crate) wrote_back: Option<u32>,
    /// It has invalidated the cache since.
    pub(crate) has_invalidated: bool,
    /// It has loaded data since its last write or invalidation.
    pub(crate) has_read: bool,
    /// It has used an exchange or a compare-and-swap whose result it wanted.
    pub(crate) has_claimed: bool,
}

impl Recent {
    #[inline(always)]
    pub(crate) fn reset(&mut self) {
        (self.read_count, self.unretired, self.wrote, self.has_claimed) = (0, None, 0, false);
        self.wrote_back = None;
    }

    #[inline(always)]
    pub(crate) fn note_load(&mut self, slot: u8, place: Option<(u64, Spread)>) {
        let slot = usize::from(slot) % LOAD_SLOTS;
        (self.loaded[slot], self.spreads[slot]) = place.unwrap_or((NOWHERE, Spread::One));
    }

    /// The widest spread of the loads in a set of slots, apart from those of one address.
    pub(crate) fn spread(&self, slots: u16, except: u64) -> Spread {
        let slots = Lanes(slots.into()).map(|slot| slot % LOAD_SLOTS);
        let others = slots.filter(|&slot| self.loaded[slot] != except);
        others.map(|slot| self.spreads[slot]).max().unwrap_or_default()
    }

    /// What the loads in a set of slots read, apart from the stack.
    #[inline(always)]
    pub(crate) fn loaded(&self, slots: u16) -> impl Iterator<Item = u64> + '_ {
        Lanes(slots.into()).map(|slot| self.loaded[slot % LOAD_SLOTS]).filter(|&it| it != NOWHERE)
    }

    #[inline(always)]
    pub(crate) fn note_read(&mut self, pc: u64, region: u64, address: u64) {
        self.reads[self.read_count % READS] = Read { pc, region, address };
        self.read_count += 1;
    }

    /// The plain loads whose value a compare-and-swap of `address` may be verifying.
    pub(crate) fn guesses(&self, region: u64, address: u64) -> impl Iterator<Item = u64> + '_ {
        let newest_first = (self.read_count.saturating_sub(READS)..self.read_count).rev();
        let reads =
            newest_first.map(|n| self.reads[n % READS]).filter(move |it| it.region == region);
        // Lanes drop out of a retry loop, so the first one may have changed.
        let exact = reads.clone().find(|read| read.address == address).map(|read| read.pc);
        reads.map(|read| read.pc).filter(move |&pc| exact.is_none_or(|exact| exact == pc))
    }

    #[inline(always)]
    pub(crate) fn note_store(&mut self, ticket: u64, time: u32) {
        let newest = (ticket, time);
        self.unretired.get_or_insert(Unretired { oldest: newest, newest }).newest = newest;
    }

    #[inline(always)]
    pub(crate) fn has_unretired(&self) -> bool {
        self.unretired.is_some()
    }

    /// A wait has retired the stores up to this ticket.
    #[inline(always)]
    pub(crate) fn retire(&mut self, ticket: u64) {
        self.unretired.take_if(|stores| stores.newest.0 <= ticket);
        if let Some(stores) = self.unretired.as_mut().filter(|stores| stores.oldest.0 <= ticket) {
            stores.oldest = stores.newest;
        }
    }

    /// The time up to which its accesses have completed.
    #[inline(always)]
    pub(crate) fn retired(&self, now: u32) -> u32 {
        self.unretired.map_or(now, |stores| stores.oldest.1 - 1)
    }
}
