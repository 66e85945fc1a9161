//! The program's allocations, and the frees that HIP carries out only after its call has returned,
//! as when a graph holds the memory.

use std::cell::Cell;

use doorbell::Address;
use doorbell_sim::internal::stream::CallEvent;
use doorbell_sim::internal::{Region, Site};

use super::context::Context;
use super::handles;
use super::meaning::{Meaning, Memory};
use super::objects::objects;
use crate::process::quarantine;
use crate::runtime::Runtime;

/// Of `hipMemoryAdvise`.
const SET_COARSE_GRAIN: u32 = 100;
const UNSET_COARSE_GRAIN: u32 = 101;

/// What a call is freeing, as it was when the call began. By its end, another thread may have a new
/// allocation at the same address.
#[derive(Clone, Copy, Default)]
struct Freeing {
    number: Option<u64>,
    /// Where it was freed before.
    freed_at: Option<Site>,
    /// Where it ends, if it is host memory.
    host_end: Option<u64>,
}

thread_local!(static FREEING: Cell<Freeing> = Cell::default());

fn starting_at(runtime: &Runtime, pointer: u64) -> Option<Region> {
    let found = runtime.machine.state.memory.find(Address(pointer));
    found.map(|it| **it).filter(|it| it.address.0 == pointer)
}

/// Where the program freed the allocation with this number, if HIP carries that out only now.
pub(crate) fn asked_at(allocation: u64) -> Option<Site> {
    objects().frees.remove(&allocation).flatten()
}

pub(super) fn enter(context: Context<'_>) {
    let Context { runtime, meaning, .. } = context;
    if let Meaning::Unregister(pointer) = *meaning {
        runtime.machine.allocations.note_unregistered(pointer, context.site());
    }
    if let Meaning::Free(pointer) | Meaning::Unregister(pointer) = *meaning {
        let (number, mut tables) = (starting_at(runtime, pointer).map(|it| it.number), objects());
        let freed_at = number.and_then(|it| *tables.frees.get(&it)?);
        let host_end = tables.host_memory.remove(&pointer).map(|it| it.end);
        FREEING.set(Freeing { number, freed_at, host_end });
        tables.devices_of.remove(&pointer);
    }
}

pub(super) fn exit(context: Context<'_>) {
    let Context { runtime, hip, .. } = context;
    match *context.meaning {
        Meaning::Register { start, size } => {
            _ = objects().host_memory.insert(start, start..start + size)
        }
        Meaning::Advise {
            start,
            size,
            advice: advice @ (SET_COARSE_GRAIN | UNSET_COARSE_GRAIN),
        } => runtime.machine.allocations.advise_grain(start, size, advice == SET_COARSE_GRAIN),
        Meaning::Allocate(made, memory) if made.word(0) != 0 => {
            let (start, device) = (made.word(0), handles::device(hip));
            let (region, mut tables) = (starting_at(runtime, start), objects());
            tables.devices_of.insert(start, device);
            tables.frees.extend(region.map(|it| (it.number, None)));
            if let Memory::Host(size) = memory {
                tables.host_memory.insert(start, start..start + size);
                // With no shared virtual memory HIP takes any host memory for it, but on a GPU it is fine-grained.
                if context.call.name.function == "hipMallocManaged" {
                    runtime.machine.allocations.advise_grain(start, size, false);
                }
            }
        }
        Meaning::Free(pointer) => {
            let Freeing { number, freed_at, host_end } = FREEING.take();
            if let (Some(end), None) = (host_end, number) {
                quarantine::hold(runtime, pointer..end, context.site());
            }
            if let Some(freed_at) = freed_at {
                let function = context.call.name.function;
                return context.tell_call(CallEvent::FreedAgain { function, freed_at });
            }
            let Some(kept) = starting_at(runtime, pointer).filter(|it| Some(it.number) == number)
            else {
                return;
            };
            // The real free will come from a thread of HIP's own, whose stack tells the user nothing.
            match objects().frees.get_mut(&kept.number) {
                Some(asked_at @ None) => *asked_at = Some(context.site()),
                _ => return,
            }
            // From here on work may not use it. This fails if the program has blocks of its own in it.
            let blocks = &runtime.machine.blocks;
            let declared = blocks.declare(kept.address, kept.size, Site::Unknown);
            _ = declared.and_then(|()| blocks.release(kept.address, context.site()));
        }
        _ => {}
    }
}
