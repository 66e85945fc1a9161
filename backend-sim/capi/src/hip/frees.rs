//! Frees that HIP carries out after the program's call has returned, as when a graph holds the memory.

use std::cell::Cell;

use doorbell::Address;
use doorbell_sim::internal::{Region, Site};

use super::library::{Arguments, Hip, result};
use crate::base::hip_call::HipCall;
use crate::base::sites::Call;
use crate::runtime::Runtime;

/// The calls that get an allocation of its own for what they return, where a pool would share one.
const ALLOCATORS: [&str; 7] = [
    "hipMalloc",
    "hipMallocPitch",
    "hipMallocManaged",
    "hipMallocHost",
    "hipHostMalloc",
    "hipHostAlloc",
    "hipExtMallocWithFlags",
];

thread_local! {
    /// The number of the allocation that this thread's call is freeing. By the call's end, another
    /// thread may have a new one at the same address.
    static FREEING: Cell<Option<u64>> = const { Cell::new(None) };
}

fn starting_at(runtime: &Runtime, pointer: u64) -> Option<Region> {
    let found = runtime.machine.state.memory.find(Address(pointer));
    found.map(|it| **it).filter(|it| it.address.0 == pointer)
}

pub(super) fn enter(runtime: &Runtime, HipCall { function, .. }: HipCall, arguments: &Arguments) {
    if ["hipFree", "hipHostFree", "hipFreeHost"].contains(&function) {
        FREEING.set(starting_at(runtime, arguments[0]).map(|it| it.number));
    }
}

pub(super) fn exit(
    runtime: &Runtime,
    hip: &Hip,
    HipCall { function, .. }: HipCall,
    arguments: &Arguments,
) {
    if ALLOCATORS.contains(&function) {
        // SAFETY: these calls store the address through their first argument.
        let made = unsafe { result(arguments) }.and_then(|it| starting_at(runtime, it));
        made.inspect(|it| _ = runtime.hip_tables().frees.entry(it.number).or_default());
    } else if let Some(number) = FREEING.take()
        && let Some(kept) = starting_at(runtime, arguments[0]).filter(|it| it.number == number)
        && hip.last_error() == 0
    {
        // The real free will come from a thread of HIP's own, whose stack tells the user nothing.
        let site = Call::from_outside(function).stack();
        match runtime.hip_tables().frees.get_mut(&number) {
            Some(asked_at @ None) => *asked_at = Some(site),
            _ => return,
        }
        // From here on work may not use it. This fails if the program has blocks of its own in it.
        let blocks = &runtime.machine.blocks;
        let declared = blocks.declare(kept.address, kept.size, Site::Unknown);
        _ = declared.and_then(|()| blocks.release(kept.address, site));
    }
}
