//! The blocks of HIP's stream-ordered pools, which come and go with no HSA call.

use doorbell::Address;

use super::library::{Arguments, Hip, Stream, result};
use crate::base::hip_call::HipCall;
use crate::base::sites::Call;
use crate::runtime::Runtime;
use crate::runtime::hip_tables::{Block, FreedBlock};

/// The frees of more blocks than this are forgotten.
const MAX_FREED: usize = 256;

/// A block is released before HIP can hand it to another thread.
pub(super) fn enter(
    runtime: &Runtime,
    hip: &Hip,
    call: HipCall,
    &[pointer, stream, ..]: &Arguments,
) {
    match call.function {
        "hipFreeAsync" | "hipFree" => {}
        // An event must not outlive its stream.
        "hipStreamDestroy" => return settle_frees(runtime, hip, |it| it.stream == pointer, None),
        "hipDeviceReset" => return settle_frees(runtime, hip, |_| true, None),
        _ => return,
    }
    let Some(block) = runtime.hip_tables().blocks.remove(&Address(pointer)) else { return };
    let (site, stream) = (Call::from_outside(call.function).stack(), Stream(stream));
    let is_in_order = call.function == "hipFreeAsync" && runtime.hip_tables().graphs.capturing == 0;
    let gpu = is_in_order.then(|| runtime.hip_device(hip.device_of(stream)?)).flatten();
    let Block { pieces, size } = block;
    let mut is_marked = false;
    for start in pieces {
        // A store here is legal just when the free is, so it marks the free's place in the stream.
        if gpu.is_some() && runtime.machine.state.memory.find(start).map(|it| it.owner) == gpu {
            hip.store_byte(start, stream);
            is_marked = true;
        }
        // It fails only if the memory has gone already.
        _ = runtime.machine.blocks.release(start, site);
    }
    if let Some(event) = is_marked.then(|| hip.mark(stream)).flatten() {
        let freed = FreedBlock { addresses: pointer..pointer + size, stream: stream.0, event };
        let mut tables = runtime.hip_tables();
        tables.freed_blocks.push(freed);
        let oldest = (tables.freed_blocks.len() > MAX_FREED).then(|| tables.freed_blocks.remove(0));
        drop(tables);
        // SAFETY: the event has just left the table, which held only live ones.
        oldest.inspect(|it| unsafe { hip.consume(it.event, None) });
    }
}

/// Forgets the chosen frees, and first has `waiter` wait for them.
fn settle_frees(
    runtime: &Runtime,
    hip: &Hip,
    is_chosen: impl Fn(&FreedBlock) -> bool,
    waiter: Option<Stream>,
) {
    let chosen =
        Vec::from_iter(runtime.hip_tables().freed_blocks.extract_if(.., |it| is_chosen(it)));
    for freed in chosen {
        // SAFETY: the event has just left the table, which held only live ones.
        unsafe { hip.consume(freed.event, waiter.filter(|it| it.0 != freed.stream)) };
    }
}

pub(super) fn exit(
    runtime: &Runtime,
    hip: &Hip,
    call: HipCall,
    arguments @ &[_, _, size, ..]: &Arguments,
) {
    let stream = match call.function {
        "hipMallocAsync" => Stream(arguments[3]),
        "hipMallocFromPoolAsync" => Stream(arguments[4]),
        _ => return,
    };
    // SAFETY: these calls store the block's address through their first argument.
    let Some(start) = unsafe { result(arguments) }.map(Address) else { return };
    let (machine, site) = (&runtime.machine, Call::from_outside(call.function).stack());
    // A block may span several mappings. One that is captured into a graph has none yet.
    let (mut pieces, mut done) = (Vec::new(), 0);
    while let Some(holder) = machine.state.memory.find(start.offset(done)).filter(|_| done < size) {
        let (piece, end) = (start.offset(done), size.min(holder.address.0 + holder.size - start.0));
        pieces.extend(machine.blocks.declare(piece, end - done, site).ok().map(|()| piece));
        done = end;
    }
    if !pieces.is_empty() {
        runtime.hip_tables().blocks.insert(start, Block { pieces, size });
        if runtime.hip_tables().graphs.capturing == 0 {
            // HIP promises that a block's next use follows its free, but hands it back at once to the
            // stream that had allocated it. No program can help that, so the promise is kept here.
            let overlaps =
                |it: &FreedBlock| it.addresses.start < start.0 + size && start.0 < it.addresses.end;
            settle_frees(runtime, hip, overlaps, Some(stream));
        }
    }
}
