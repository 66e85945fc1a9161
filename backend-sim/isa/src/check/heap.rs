//! Checks the use of blocks from the device heap.
//!
//! The allocator is ordinary device code. Ops at its entry and its return learn of each block, and
//! ask for a few more bytes than the program did, so that an overrun lands in no other block.
//!
//! The allocator is trusted, as ThreadSanitizer trusts `malloc`: its own accesses race with nothing.
//! It orders them by means that no program can change, and its blocks reach a new owner in order.

use crate::base::blocks::{Block, Blocks};
use crate::base::memory::Region;
use crate::base::report::{FindingKind, Level};
use crate::base::vector::Lanes;
use crate::instruction::registers::V0;
use crate::instruction::transfer::Transfer;
use crate::records::journal::Excuse;
use crate::records::log::Details;
use crate::records::owners::HeapCall;
use crate::records::shadow::each_run_of_range;
use crate::state::context::{Context, Flow, Scene};
use crate::state::op::{Handlers, Op};
use crate::state::span::{Span, read_words};
use crate::state::wave::Wave;

/// The bytes added to each block. It keeps every size's alignment.
const GAP: u64 = 32;
/// ROCm's allocator cuts slabs of this size into blocks of one class. A slab's first word says which.
const SLAB: u64 = 2 << 20;
const CLASSES: u32 = 16;

fn enter(wave: &mut Wave, sizes: Option<[u64; 64]>, allocates: bool) {
    let (depth, lanes) = (wave.calls.len(), wave.exec());
    wave.checks.heap_call = Some(Box::new(HeapCall { depth, lanes, sizes, allocates }));
}

/// The immediate is 0 if the compiler has built the size into the function.
pub(crate) const ALLOCATE: Handlers = Handlers::plain(|wave, op, _| {
    if wave.checks.heap_call.is_none() {
        let sizes =
            (op.immediate != 0).then(|| std::array::from_fn(|lane| wave.lane(V0, lane, true)));
        for (lane, size) in Lanes(wave.exec()).filter_map(|lane| Some((lane, sizes?[lane]))) {
            wave.set_lane(V0, lane, true, if size == 0 { 0 } else { size.saturating_add(GAP) });
        }
        enter(wave, sizes, true);
    }
    Flow::Next
});

pub(crate) const FREE: Handlers = Handlers::plain(|wave, op, context| {
    if wave.checks.heap_call.is_none() {
        Lanes(wave.exec()).for_each(|lane| free(wave, op, context, lane));
        enter(wave, None, false);
    }
    Flow::Next
});

fn free(wave: &Wave, op: &Op, context: &mut Context<'_>, lane: usize) {
    let address = wave.lane(V0, lane, true);
    let region = context.regions.find(context.memory, address);
    let Some(mut blocks) = region.and_then(|region| region.heap.as_ref()?.used()) else { return };
    let site = context.scene.place.site_of(wave, op.pc, lane);
    let (what, other) = match blocks.starting_at(address) {
        Some(block) if !block.is_freed => return (block.is_freed, block.site) = (true, site),
        Some(block) => ("a block of the device heap is freed twice", block.site.clone()),
        None => match blocks.around(address)[0].filter(|it| it.range.contains(&address)) {
            Some(block) => {
                ("this pointer is to the middle of a block of the device heap", block.site.clone())
            }
            None => return,
        },
    };
    let pcs = [site.callers.first().copied().unwrap_or(op.pc), other.pc];
    context.scene.log.report(FindingKind::HeapUseAfterFree, Level::Error, pcs, || Details {
        message: what.into(),
        advice: Some("Free each block once, by the pointer that malloc gave."),
        site,
        other: Some(other),
        ..Details::default()
    });
}

/// Comes before each indirect jump in the two functions. `scalar[0]` is its target.
pub(crate) const RETURN: Handlers = Handlers::plain(|wave, op, context| {
    let (depth, returns) = (wave.calls.len(), wave.calls.last() == Some(&op.scalar[0].pair(wave)));
    let call = wave.checks.heap_call.take_if(|call| returns && call.depth == depth);
    if let Some(call) = call.filter(|call| call.allocates) {
        for lane in Lanes(call.lanes) {
            hand_out(wave, op, context, lane, call.sizes.map(|sizes| sizes[lane]));
        }
    }
    Flow::Next
});

fn hand_out(wave: &Wave, op: &Op, context: &mut Context<'_>, lane: usize, size: Option<u64>) {
    let address = wave.lane(V0, lane, true);
    let Some(region) = context.regions.find(context.memory, address) else { return };
    let Some((heap, size)) = region.heap.as_ref().zip(size.or_else(|| room(region, address)))
    else {
        return;
    };
    let (offset, size) = (address - region.start, size.min(region.start + region.len - address));
    let site = context.scene.place.site_of(wave, op.pc, lane);
    heap.add(Block { range: address..address + size, site, is_freed: false });
    region.written.iter().for_each(|map| map.unmark(offset..offset + size));
    // The allocator orders its new owner after the last. A large block is new memory.
    let mut runs = Vec::new();
    each_run_of_range(address, if offset == 0 { 0 } else { size.min(SLAB) }, 0, 0, |run| {
        runs.push(run)
    });
    let shadow = context.scene.common.shadow();
    shadow.close(&shadow.ledger(region, 1, Excuse::None), &mut context.scene.log.ledgers);
    shadow.each_line(region.id, &runs, |page, index, run| page.lines[index].forget(run.bytes));
}

/// The size of a block's class, which is 16, 24, 32, 48 and so on.
fn room(region: &Region, address: u64) -> Option<u64> {
    let (slab, mut class) = (address / SLAB * SLAB, [0]);
    if address == region.start {
        return Some(region.len);
    }
    read_words(region, slab, &mut class);
    (slab >= region.start && class[0] < CLASSES)
        .then(|| (16 + 8 * u64::from(class[0] % 2)) << (class[0] / 2))
}

/// Runs before an access to an allocation that holds blocks.
#[cold]
pub(super) fn check(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    (transfer, span): (&Transfer, &Span<'_>),
    blocks: &Blocks,
) {
    let size = u64::from(transfer.bytes);
    let stray = |lane: usize| {
        let address = span.address(lane);
        let block = match blocks.around(address) {
            [Some(it), _] if address + size <= it.range.end => Some(it).filter(|it| it.is_freed)?,
            [Some(it), _] if address < it.range.end + GAP / 2 => it,
            [_, Some(it)] if it.range.start - address <= GAP / 2 => it,
            [below, _] => below.filter(|it| address < it.range.end + GAP)?,
        };
        Some((lane, address, block))
    };
    let Some((lane, address, block)) = Lanes(span.lanes()).find_map(stray) else { return };
    let (kind, why) = match block.is_freed {
        true => (FindingKind::HeapUseAfterFree, "which was freed"),
        false if address < block.range.start => (FindingKind::HeapOverrun, "before its start"),
        false => (FindingKind::HeapOverrun, "past its end"),
    };
    let place = scene.place;
    scene.log.report(kind, Level::Error, [op.pc, block.site.pc], || {
        let (offset, len) = (address.wrapping_sub(block.range.start) as i64, block.range.end - block.range.start);
        Details {
            message: format!(
                "this {} of {size} bytes is at byte {offset} of a block of {len} bytes from the device heap, {why}",
                transfer.access()
            ),
            advice: block.is_freed.then_some("Free a block only when every work-item is done with it."),
            site: place.site_of(wave, op.pc, lane),
            other: Some(block.site.clone()),
            ..Details::default()
        }
    });
}
