//! The blocks of HIP's stream-ordered pools, which come and go with no HSA call.

use doorbell::Address;

use super::library::Arguments;
use crate::base::hip_call::HipCall;
use crate::base::sites::Call;
use crate::runtime::Runtime;

/// A block is released before HIP can hand it to another thread.
pub(super) fn enter(runtime: &Runtime, call: HipCall, &[pointer, ..]: &Arguments) {
    if !["hipFreeAsync", "hipFree"].contains(&call.function) {
        return;
    }
    let Some(pieces) = runtime.hip_tables().blocks.remove(&Address(pointer)) else { return };
    let site = Call::from_outside(call.function).stack();
    // It fails only if the memory has gone already.
    pieces.into_iter().for_each(|start| _ = runtime.machine.blocks.release(start, site));
}

pub(super) fn exit(runtime: &Runtime, call: HipCall, &[result, _, size, ..]: &Arguments) {
    if !["hipMallocAsync", "hipMallocFromPoolAsync"].contains(&call.function) || result == 0 {
        return;
    }
    // SAFETY: the first argument of these calls is where HIP has just stored the block's address.
    let start = Address(unsafe { (result as *const u64).read_unaligned() });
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
