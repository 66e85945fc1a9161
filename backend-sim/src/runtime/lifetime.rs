//! What every kind of memory does as it begins and ends.

use std::sync::Arc;

use doorbell::{Error, ErrorKind, PoolId, Result, Status};

use crate::base::{FaultPoint, Site, invalid};
use crate::device::Link;
use crate::event::{AllocationKind, Event};
use crate::sink::Origin;
use crate::state::{Allocation, State, Storage};

/// Takes `size` bytes, rounded up to a granule, from a pool's capacity.
pub(super) fn charge(state: &State, pool: PoolId, size: u64) -> Result<()> {
    const OPERATION: &str = "allocate";
    let pool = state.topology.pool(pool)?;
    let too_large =
        |kind, why| Err(Error::new(kind, OPERATION, why).with_status(Status::INVALID_ALLOCATION));
    if size == 0 {
        return Err(invalid(OPERATION, "the size is zero"));
    } else if !pool.allocatable {
        return too_large(ErrorKind::InvalidArgument, format!("{} is group memory", pool.id));
    } else if size > pool.size {
        return too_large(
            ErrorKind::OutOfMemory,
            format!("{size} bytes are more than all {} of {}", pool.size, pool.id),
        );
    }
    state.topology.check_alive(pool.owner, OPERATION)?;
    let exhausted = |why| {
        Error::new(ErrorKind::OutOfMemory, OPERATION, format!("{} is exhausted{why}", pool.id))
    };
    if state.faults.strikes(FaultPoint::Allocation) {
        return Err(exhausted(" (injected)".to_owned()));
    }
    let charged = state.memory.charge(pool.owner, size, pool.size);
    charged.map_err(|left| exhausted(format!(": {size} bytes were asked for and {left} are left")))
}

/// Takes an allocation off the map. False if another thread got there first.
pub(super) fn retire(
    Link { state, sink, .. }: &Link,
    allocation: &Arc<Allocation>,
    site: Site,
) -> bool {
    if !state.memory.remove(&state.findings, allocation, site) {
        return false;
    }
    let contents_live_on = match allocation.kind {
        AllocationKind::Mapping => true,
        AllocationKind::Locked => !state
            .memory
            .locks_in(allocation.host_address..allocation.host_address + allocation.size)
            .is_empty(),
        _ => false,
    };
    sink.emit(Origin::Call(site), || Event::Freed { region: allocation.region, contents_live_on });
    if let Storage::Block(block) = &allocation.storage {
        block.discard();
    } else if allocation.is_watched {
        let is_needed = |pages| state.memory.locks_in(pages).iter().any(|it| it.is_watched);
        let range = allocation.host_address..allocation.host_address + allocation.size;
        state.memory.host_pages.release_unless(range, is_needed);
    }
    true
}
