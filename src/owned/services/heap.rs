//! The host's half of `malloc` in kernels: an empty table, and device memory on request.

use crate::owned::context::Context;
use crate::owned::lock::lock;
use crate::owned::region::Region;
use crate::owned::transfer;
use crate::{Address, Result, Runtime};

/// What HIP gives the device's allocator. All zeros is an empty heap.
const TABLE_SIZE: usize = 128 << 10;
/// The device finds a slab by rounding a pointer down, so one must be aligned to its size.
const SLAB: u64 = 2 << 20;
/// It tells other blocks from pieces of a slab by this alignment.
const PAGE: u64 = 4096;

/// The table that all of a GPU's kernels share.
#[track_caller]
pub(super) fn table<R: Runtime>(context: &Context<R>) -> Result<Address> {
    if let Some(table) = &lock(&context.heap).table {
        return Ok(table.address);
    }
    let table = context.allocate(context.device_memory, TABLE_SIZE)?;
    if let Some(copy) = transfer::fill(context, &Region::whole(context, table.clone()), &[0], None)?
    {
        copy.wait()?;
    }
    Ok(lock(&context.heap).table.get_or_insert_with(|| table.clone()).address)
}

/// Returns `size` bytes, or null if there are none.
pub(super) fn allocate<R: Runtime>(context: &Context<R>, size: u64) -> Address {
    let alignment = if size == SLAB { SLAB } else { PAGE };
    // Allocations start on a page, so only a slab needs room to be aligned in.
    let room = if size == SLAB { Some(2 * SLAB) } else { size.checked_next_multiple_of(PAGE) };
    let Some(room) = room.and_then(|room| usize::try_from(room).ok()) else { return Address::NULL };
    let aligned = |address: Address| Address(address.0.next_multiple_of(alignment));
    let mut heap = lock(&context.heap);
    let fits = |found: usize| (room..=room.saturating_mul(2)).contains(&found);
    if let Some((block, taken)) = heap.blocks.iter_mut().find(|it| !it.1 && fits(it.0.size)) {
        *taken = true;
        return aligned(block.address);
    }
    drop(heap);
    let Ok(block) = context.allocate(context.device_memory, room) else { return Address::NULL };
    let address = aligned(block.address);
    lock(&context.heap).blocks.push((block, true));
    address
}

/// Keeps the block for reuse. Freeing it now would take it from under a kernel that still runs.
pub(super) fn free<R: Runtime>(context: &Context<R>, address: Address) {
    for (block, taken) in &mut lock(&context.heap).blocks {
        *taken &= address.0.wrapping_sub(block.address.0) >= block.size as u64;
    }
}
