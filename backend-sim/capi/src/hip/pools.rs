//! The blocks of HIP's stream-ordered pools, which come and go with no HSA call.

use doorbell::Address;

use super::library::{Arguments, Hip, Stream, result};
use crate::base::hip_call::HipCall;
use crate::base::sites::Call;
use crate::runtime::Runtime;

/// A block is released before HIP can hand it to another thread.
pub(super) fn enter(
    runtime: &Runtime,
    hip: &Hip,
    call: HipCall,
    &[pointer, stream, ..]: &Arguments,
) {
    if !["hipFreeAsync", "hipFree"].contains(&call.function) {
        return;
    }
    let Some(pieces) = runtime.hip_tables().blocks.remove(&Address(pointer)) else { return };
    let (site, stream) = (Call::from_outside(call.function).stack(), Stream(stream));
    let is_in_order = call.function == "hipFreeAsync" && runtime.hip_tables().graphs.capturing == 0;
    let gpu = is_in_order.then(|| runtime.hip_device(hip.device_of(stream)?)).flatten();
    for start in pieces {
        // A store here is legal just when the free is, so it marks the free's place in the stream.
        if gpu.is_some() && runtime.machine.state.memory.find(start).map(|it| it.owner) == gpu {
            hip.store_byte(start, stream);
        }
        // It fails only if the memory has gone already.
        _ = runtime.machine.blocks.release(start, site);
    }
}

pub(super) fn exit(runtime: &Runtime, call: HipCall, arguments @ &[_, _, size, ..]: &Arguments) {
    if !["hipMallocAsync", "hipMallocFromPoolAsync"].contains(&call.function) {
        return;
    }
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
        runtime.hip_tables().blocks.insert(start, pieces);
    }
}
