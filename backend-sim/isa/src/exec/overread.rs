//! Loads that leave their allocation but not the pages that are mapped for it.
//!
//! No GPU faults on these, so they are reported and the kernel goes on. The bytes outside read as 0.

use crate::base::report::{FindingKind, Level};
use crate::instruction::transfer::{Action, Transfer};
use crate::records::log::Details;
use crate::state::context::Context;
use crate::state::op::Op;
use crate::state::span::read_words;
use crate::state::wave::Wave;

/// What the longest scalar load reads.
type Words = [u32; 16];

/// Reads and reports `size` bytes that no one region holds. `None` if a GPU would fault on them.
#[cold]
pub(super) fn read(
    wave: &Wave,
    op: &Op,
    context: &mut Context<'_>,
    lane: usize,
    address: u64,
    size: u8,
) -> Option<Words> {
    let last = address.checked_add(u64::from(size) - 1)?;
    if ![address, last].into_iter().all(|it| context.memory.is_page_readable(it)) {
        return None;
    }
    let mut words = Words::default();
    for (index, byte) in (address..=last).enumerate() {
        if let Some(region) = context.regions.find(context.memory, byte) {
            let mut word = [0];
            read_words(region, byte, &mut word);
            words[index / 4] |= (word[0] & 0xFF) << (index % 4 * 8);
        }
    }
    let place = context.scene.place;
    context.scene.log.report(FindingKind::Overread { size }, Level::Error, [op.pc; 2], || {
        Details {
            message: format!("this read of {size} bytes is outside its allocation"),
            site: place.site_of(wave, op.pc, lane),
            address: Some(address),
            ..Details::default()
        }
    });
    Some(words)
}

/// Serves one lane of a vector instruction, unless a GPU would fault on it.
#[cold]
pub(super) fn load(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    lane: usize,
    address: u64,
) -> bool {
    let Action::Load { .. } = transfer.action else { return false };
    let Some([a, b, c, d, ..]) = read(wave, op, context, lane, address, transfer.bytes) else {
        return false;
    };
    transfer.deliver(wave, lane, [a, b, c, d]);
    wave.checks.taint.clear(transfer.dst, transfer.words(), 1 << lane);
    true
}
