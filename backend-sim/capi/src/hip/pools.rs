//! The blocks of HIP's stream-ordered pools, which come and go with no HSA call.

use doorbell::Address;

use super::context::Context;
use super::meaning::{Meaning, Work};
use super::objects::objects;

/// A block is released before HIP can hand it to another thread.
pub(super) fn enter(context: Context<'_>) {
    let (Meaning::Free(pointer) | Meaning::Enqueue(_, Work::Free(pointer))) = *context.meaning
    else {
        return;
    };
    let pieces = objects().blocks.remove(&Address(pointer));
    for start in pieces.unwrap_or_default() {
        // It fails only if the memory has gone already.
        _ = context.runtime.machine.blocks.release(start, context.site());
    }
}

pub(super) fn exit(context: Context<'_>) {
    // A block that is captured into a graph has no memory yet.
    let (&Meaning::Enqueue(_, Work::Allocate { made, size }), None) =
        (context.meaning, context.placed.capture)
    else {
        return;
    };
    let (machine, start) = (&context.runtime.machine, Address(made.word(0)));
    // A block may span several mappings.
    let (mut pieces, mut done) = (Vec::new(), 0);
    while let Some(holder) = machine.state.memory.find(start.offset(done)).filter(|_| done < size) {
        let (piece, end) = (start.offset(done), size.min(holder.address.0 + holder.size - start.0));
        pieces
            .extend(machine.blocks.declare(piece, end - done, context.site()).ok().map(|()| piece));
        machine.blocks.renew(piece, end - done);
        done = end;
    }
    if !pieces.is_empty() {
        objects().blocks.insert(start, pieces);
    }
}
