//! Which of HIP's copies are compared with the heap's blocks, and when.
//!
//! A copy that HIP refuses touches nothing. So one is judged before it is made only if HIP has no
//! reason to refuse it, and otherwise once its call has succeeded.

use std::cell::Cell;

use doorbell::Address;
use doorbell_sim::Checks;

use super::context::Context;
use super::meaning::{End, GraphCall, Meaning, Node, Transfer, Work};
use crate::base::sites;
use crate::process::heap::Overrun;
use crate::runtime::Runtime;

/// The first byte of an end, and how many there are up to its last.
fn span(transfer: &Transfer, end: End) -> Option<(u64, u64)> {
    let End::At { address, pitch, slice } = end else { return None };
    let [width, rows, planes] = transfer.extent;
    let [rows, planes] = [rows.checked_sub(1)?, planes.checked_sub(1)?];
    let last_row = rows.saturating_mul(pitch).saturating_add(planes.saturating_mul(slice));
    (width > 0).then_some((address, last_row.saturating_add(width)))
}

fn overruns(runtime: &Runtime, transfer: &Transfer) -> [Option<Overrun>; 2] {
    [(transfer.from, false), (Some(transfer.to), true)].map(|(end, is_written)| {
        let (start, size) = span(transfer, end?)?;
        Overrun::at(runtime, start, size, is_written)
    })
}

/// HIP refuses a null pointer, rows that overlap, a fill of ordinary memory, and an end that leaves its
/// allocation. The sizes of its arrays and variables are not known here.
fn is_sure_to_run(Context { runtime, placed, .. }: Context<'_>, transfer: &Transfer) -> bool {
    let (memory, [width, rows, _]) = (&runtime.machine.state.memory, transfer.extent);
    let is_sound = |end: Option<End>| {
        let Some(end @ End::At { pitch, .. }) = end else { return false };
        span(transfer, end).is_some_and(|(start, size)| {
            let room = match memory.find(Address(start)) {
                Some(it) => it.address.0 + it.size - start,
                None => memory
                    .find_lock(start)
                    .filter(|it| !it.is_hips())
                    .map_or(isize::MAX as u64, |it| it.host_address + it.size - start),
            };
            start != 0 && size <= room && (rows == 1 && pitch == 0 || width <= pitch)
        })
    };
    placed.capture.is_none() && is_sound(Some(transfer.to)) && is_sound(transfer.from)
}

thread_local! {
    /// Whether the current call has an overrun that is to be reported if it succeeds.
    static IS_IN_DOUBT: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn enter(context: Context<'_>) {
    let Meaning::Enqueue(_, Work::Transfer(transfer, _)) = context.meaning else { return };
    let found = overruns(context.runtime, transfer);
    let is_in_doubt = found.iter().any(Option::is_some) && !is_sure_to_run(context, transfer);
    IS_IN_DOUBT.set(is_in_doubt);
    if !is_in_doubt {
        found
            .iter()
            .flatten()
            .for_each(|it| it.prevent(context.runtime, sites::frames(context.site())));
    }
}

pub(super) fn exit(context: Context<'_>) {
    let runtime = context.runtime;
    let judge = |transfer: &Transfer| {
        overruns(runtime, transfer)
            .iter()
            .flatten()
            .for_each(|it| it.report(runtime, context.site()))
    };
    match context.meaning {
        _ if runtime.settings.checks == Checks::Off => {}
        Meaning::Enqueue(_, Work::Transfer(transfer, _)) if IS_IN_DOUBT.take() => judge(transfer),
        &Meaning::Enqueue(_, Work::Copies(count, Some([to, from, sizes]))) => {
            for index in 0..count as usize {
                let [to, from] = [to, from].map(|it| End::pitched(it.word(index), 0));
                judge(&Transfer::copy(to, from, sizes.word(index), 1));
            }
        }
        Meaning::Graph(
            GraphCall::AddNode(_, Node::Transfer(transfer))
            | GraphCall::SetNode(_, Node::Transfer(transfer))
            | GraphCall::SetExecutableNode { to: Node::Transfer(transfer), .. },
        ) => judge(transfer),
        _ => {}
    }
}
