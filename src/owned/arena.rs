//! A sub-allocator that hands memory out again while work may still be using it.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::allocation::{Allocation, Place};
use super::event::{Event, QueueNumber};
use super::free_list::{FreeList, PendingWork, Span, Taker};
use super::lock::{Mutex, lock};
use crate::{Address, AgentId, Error, ErrorKind, Memory, Result, Runtime};

/// What HIP aligns its allocations to, and kernels have come to expect.
const ALIGNMENT: usize = 256;
/// Each new chunk doubles the arena, within these bounds.
const CHUNK: Range<usize> = 64 << 10..256 << 20;

pub(super) struct Arena<R: Runtime> {
    place: Place,
    gpu: AgentId,
    /// Whether the simulator is told of each block. A gap then follows each, to catch overruns.
    declares: bool,
    state: Mutex<State<R>>,
}

struct State<R: Runtime> {
    free: FreeList<R>,
    reserved: usize,
}

/// A block that is handed out.
pub(super) struct Lease<R: Runtime> {
    arena: Arc<Arena<R>>,
    pub(super) allocation: Arc<Allocation<R>>,
    pub(super) address: Address,
    size: usize,
}

impl<R: Runtime> Arena<R> {
    pub(super) fn new(place: Place, gpu: AgentId, declares: bool) -> Arc<Self> {
        let state = Mutex::new(State { free: FreeList::new(), reserved: 0 });
        Arc::new(Self { place, gpu, declares, state })
    }

    /// Takes `size` bytes, and returns the work that their new user must come after. Unless memory
    /// has run out, that is only work which `queue` comes after in any case.
    #[track_caller]
    pub(super) fn take(
        self: &Arc<Self>,
        runtime: &R,
        size: usize,
        queue: Option<QueueNumber>,
    ) -> Result<(Lease<R>, PendingWork<R>)> {
        let (size, gap) = (size.max(1), if self.declares { ALIGNMENT } else { 0 });
        let Some(padded) = size.saturating_add(gap).checked_next_multiple_of(ALIGNMENT) else {
            let message = format!("{size} bytes are more than any pool has");
            return Err(Error::new(ErrorKind::OutOfMemory, "allocate", message));
        };
        let span = match self.reuse(padded, queue.map_or(Taker::Anyone, Taker::Queue)) {
            Some(span) => span,
            None => self.grow(runtime, padded)?,
        };
        let address = Address(span.address);
        if let Some(memory) = span.allocation.memory().filter(|_| self.declares)
            && let Err(error) = memory.declare_block(span.allocation.offset_of(address), size)
        {
            lock(&self.state).free.insert(span);
            return Err(error);
        }
        let Span { allocation, pending, .. } = span;
        Ok((Lease { arena: self.clone(), allocation, address, size: padded }, pending))
    }

    fn reuse(&self, size: usize, taker: Taker) -> Option<Span<R>> {
        let take = |free: &mut FreeList<R>| {
            free.take(size, taker).or_else(|| free.take(size, Taker::Anyone))
        };
        let mut state = lock(&self.state);
        if let Some(span) = take(&mut state.free) {
            return Some(span);
        }
        let pending: SmallVec<[_; 8]> = state.free.pending().cloned().collect();
        drop(state);
        pending.iter().for_each(Event::refresh);
        let free = &mut lock(&self.state).free;
        free.forget_settled();
        take(free).or_else(|| free.take_across(size, |it| it == taker || it == Taker::Anyone))
    }

    #[track_caller]
    fn grow(&self, runtime: &R, size: usize) -> Result<Span<R>> {
        let generous = self.reserved().clamp(CHUNK.start, CHUNK.end).max(size);
        let allocation = match Allocation::new(runtime, self.place, generous, self.gpu) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                if let Some(span) = lock(&self.state).free.take_across(size, |_| true) {
                    return Ok(span);
                }
                self.trim();
                Allocation::new(runtime, self.place, size, self.gpu)?
            }
            allocation => allocation?,
        };
        let span = |offset: usize, size| {
            let address = allocation.address.offset(offset as u64).0;
            Span { allocation: allocation.clone(), address, size, pending: SmallVec::new() }
        };
        let mut state = lock(&self.state);
        state.reserved += allocation.size;
        if allocation.size > size {
            state.free.insert(span(size, allocation.size - size));
        }
        Ok(span(0, size))
    }

    /// Gives up the chunks of which nothing is handed out. Work that still uses one keeps it alive.
    pub(super) fn trim(&self) {
        let mut state = lock(&self.state);
        let unused = state.free.take_whole();
        state.reserved -= unused.iter().map(|span| span.size).sum::<usize>();
        drop(state);
        unused.iter().flat_map(|span| &span.pending).for_each(Event::refresh);
    }

    pub(super) fn reserved(&self) -> usize {
        lock(&self.state).reserved
    }

    pub(super) fn used(&self) -> usize {
        let state = lock(&self.state);
        state.reserved - state.free.total
    }
}

impl<R: Runtime> Lease<R> {
    /// Frees the block for whoever comes after `work`.
    pub(super) fn release(self, work: impl Iterator<Item = Event<R>>) {
        let Self { arena, allocation, address, size } = self;
        if let Some(memory) = allocation.memory().filter(|_| arena.declares) {
            // It was declared, so this cannot fail.
            _ = memory.release_block(allocation.offset_of(address));
        }
        let mut pending = SmallVec::new();
        work.for_each(|event| event.add_to(&mut pending));
        lock(&arena.state).free.insert(Span { allocation, address: address.0, size, pending });
    }
}
