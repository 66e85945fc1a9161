//! Where on the host a native kernel finds what it asks for.

use std::sync::Arc;

use doorbell::{Address, Error, ErrorKind, Result};
use doorbell_isa::Access;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::pages::PAGE;
use crate::device::{Invocation, announce_store, release_store};
use crate::event::AllocationKind;
use crate::state::Allocation;

/// An access that a kernel is about to make.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) size: u32,
    pub(super) write: bool,
}

impl Request {
    pub(super) fn to_bits(self) -> u64 {
        u64::from(self.size) << 1 | u64::from(self.write)
    }

    pub(super) fn from_bits(bits: u64) -> Self {
        Self { size: (bits >> 1) as u32, write: bits & 1 != 0 }
    }
}

/// What one dispatch has found out about addresses.
#[derive(Default)]
pub(super) struct Translations {
    /// By page. Allocations that share one are told apart each time.
    allocations: FxHashMap<u64, Arc<Allocation>>,
    /// HSAIL's full profile lets a kernel use any memory of the process.
    host_pages: FxHashSet<u64>,
    /// What is no longer in `allocations`, and may still be pointed into.
    replaced: FxHashMap<u64, Arc<Allocation>>,
    /// The last access, if it stored to a signal or queue.
    unannounced: Option<u64>,
}

impl Translations {
    /// The host's address for `address`, or the fault that a GPU would have.
    pub(super) fn translate(
        &mut self,
        call: &mut Invocation<'_>,
        address: u64,
        request: Request,
    ) -> Result<u64> {
        self.announce(call);
        let (state, agent) = (&call.attempt.link.state, call.attempt.kernel.agent);
        if call.is_cancelled() {
            return Err(Error::new(ErrorKind::QueueStopped, "run a kernel", "its queue stopped"));
        }
        let (page, size) = (address / PAGE, u64::from(request.size));
        let known = self.allocations.get(&page);
        if !known.is_some_and(|it| it.offset_of(address).is_some() && !it.is_freed()) {
            if self.host_pages.contains(&page) {
                return Ok(address);
            } else if let Some(allocation) = state.memory.find(Address(address)) {
                let earlier = self.allocations.insert(page, allocation);
                self.replaced.extend(earlier.map(|it| (it.number, it)));
            } else if state.is_plain_host_memory(address) {
                self.host_pages.insert(page);
                return Ok(address);
            }
        }
        let found = self.allocations.get(&page).and_then(|it| Some((it, it.offset_of(address)?)));
        match found {
            Some((it, offset))
                if size <= it.size - offset
                    && it.allows(agent, request.write)
                    && !it.is_freed() =>
            {
                if request.write {
                    it.mark_written(offset..offset + size);
                    self.unannounced = (it.kind == AllocationKind::Runtime).then_some(address);
                }
                Ok(it.host_address + offset)
            }
            _ => {
                let access = if request.write { Access::Write } else { Access::Read };
                Err(call.fault(Address(address), size, access, None))
            }
        }
    }

    /// Wakes whoever waits for the signal or queue that the last access stored to.
    pub(super) fn announce(&mut self, call: &Invocation<'_>) {
        let Some(address) = self.unannounced.take() else { return };
        announce_store(call.attempt.link, call.attempt.work, address);
        release_store(call.attempt.link, address);
    }
}
