//! Untyped ranges of memory whose uses are tracked.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::allocation::Allocation;
use super::arena::{Arena, Lease};
use super::context::{Context, invalid};
use super::event::{Event, Events, QueueNumber};
use super::uses::{Access, Uses};
use crate::{Address, Result, Runtime};

/// Part or all of a block.
// Public only for the sealed `Argument` trait.
#[allow(unreachable_pub)]
pub struct Region<R: Runtime> {
    block: Arc<Block<R>>,
    pub(super) address: Address,
    pub(super) size: usize,
}

/// What one call allocated. All its views share its list of uses.
struct Block<R: Runtime> {
    uses: Uses<R>,
    allocation: Arc<Allocation<R>>,
    lease: Option<Lease<R>>,
    context: Context<R>,
}

fn span(address: Address, size: usize) -> Range<u64> {
    address.0..address.0.saturating_add(size as u64)
}

impl<R: Runtime> Region<R> {
    pub(super) fn whole(context: &Context<R>, allocation: Arc<Allocation<R>>) -> Self {
        let (address, size) = (allocation.address, allocation.size);
        let uses = Uses::new(span(address, size), []);
        let block = Block { uses, allocation, lease: None, context: context.clone() };
        Self { block: Arc::new(block), address, size }
    }

    /// Memory that goes back to `arena` with its last region. See [`Arena::take`] for `queue`.
    #[track_caller]
    pub(super) fn leased(
        context: &Context<R>,
        arena: &Arc<Arena<R>>,
        size: usize,
        queue: Option<QueueNumber>,
    ) -> Result<Self> {
        let (lease, earlier) = arena.take(&context.runtime, size, queue)?;
        let (allocation, address) = (lease.allocation.clone(), lease.address);
        let uses = Uses::new(span(address, size), earlier);
        let block = Block { uses, allocation, lease: Some(lease), context: context.clone() };
        Ok(Self { block: Arc::new(block), address, size })
    }

    pub(super) fn part(&self, offset: usize, size: usize) -> Self {
        assert!(offset.checked_add(size).is_some_and(|end| end <= self.size));
        Self { block: self.block.clone(), address: self.address.offset(offset as u64), size }
    }

    pub(super) fn context(&self) -> &Context<R> {
        &self.block.context
    }

    pub(super) fn allocation(&self) -> &Arc<Allocation<R>> {
        &self.block.allocation
    }

    /// The same for equal regions, and different for others.
    pub(super) fn key(&self) -> (usize, Address, usize) {
        (Arc::as_ptr(&self.block).addr(), self.address, self.size)
    }

    fn range(&self) -> Range<u64> {
        span(self.address, self.size)
    }

    /// This and `to`, as the ends of a copy. Borrows keep most ends apart, but not two of one global.
    #[track_caller]
    pub(super) fn apart_from<'a>(&'a self, to: &'a Self) -> Result<(&'a Self, &'a Self)> {
        let (ours, theirs) = (self.range(), to.range());
        if ours.start.max(theirs.start) < ours.end.min(theirs.end) {
            return Err(invalid("copy", "the source and the destination overlap"));
        }
        Ok((self, to))
    }

    /// Checks that the GPU of `user` can use this, and grants it access.
    #[track_caller]
    pub(super) fn admit(&self, user: &Context<R>, operation: &'static str) -> Result<()> {
        user.owns(operation, "a buffer", self.context().runtime.identity())?;
        self.allocation().grant(user.agent())
    }

    /// Adds to `events` the work that a new use must come after, apart from what a packet of `queue`
    /// comes after in any case.
    pub(super) fn conflicts(
        &self,
        access: Access,
        queue: Option<QueueNumber>,
        events: &mut Events<R>,
    ) {
        self.block.uses.conflicts(&self.range(), access, |old| {
            let is_ordered = queue.is_some() && [old.event.queue(), old.behind].contains(&queue);
            // A reader that failed left the contents as they were, and is no reason to fail.
            if !is_ordered && (old.access.changes_contents() || !old.event.has_ended_badly()) {
                old.event.add_to(events);
            }
        });
    }

    /// Fails if work that a new use must come after has failed.
    #[track_caller]
    pub(super) fn check(&self, access: Access) -> Result<()> {
        let mut events = Events::new();
        self.conflicts(access, None, &mut events);
        match events.iter().find_map(Event::error) {
            Some(error) => Err(error.here()),
            None => Ok(()),
        }
    }

    /// Notes work that has just been submitted after its [`Region::conflicts`].
    pub(super) fn record(&self, access: Access, event: &Event<R>) {
        self.block.uses.record(&self.range(), access, event);
    }

    /// Waits until the host may read or write this. Writing clears an earlier writer's failure.
    #[track_caller]
    pub(super) fn wait(&self, access: Access) -> Result<()> {
        let mut users = SmallVec::<[(Event<R>, bool); 4]>::new();
        self.block.uses.conflicts(&self.range(), access, |old| {
            let matters = access == Access::Read && old.access.changes_contents();
            users.push((old.event.clone(), matters));
        });
        // A failure is told at once, though what it has overtaken may still be running.
        users.sort_by_key(|(_, matters)| !matters);
        for (user, matters) in users {
            // Failed work has ended too; work that timed out has not.
            let timeout = self.context().timeout.or(user.timeout());
            if let Err(error) = user.wait_until(timeout)
                && (matters || user.is_complete().is_ok())
            {
                return Err(error);
            }
        }
        if access == Access::Write {
            self.block.uses.forget(&self.range());
        }
        Ok(())
    }
}

impl<R: Runtime> Clone for Region<R> {
    fn clone(&self) -> Self {
        self.part(0, self.size)
    }
}

impl<R: Runtime> Drop for Block<R> {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.release(self.uses.take());
        }
    }
}
