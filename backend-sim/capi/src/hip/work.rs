//! Counts the copies that the program asks of HIP. This is done with checks off too.
//!
//! A copy counts when its call succeeds. One in a graph counts at each launch of that graph, and not
//! when it is captured.

use std::sync::atomic::Ordering::Relaxed;

use super::context::Context;
use super::meaning::{Meaning, Work};
use super::objects::objects;

/// Whether a call must be followed for the count's sake.
pub(super) fn bears_on_count(meaning: &Meaning) -> bool {
    matches!(
        meaning,
        Meaning::Enqueue(_, Work::Transfer(..) | Work::Copies(..) | Work::Graph(_))
            | Meaning::Graph(_)
            | Meaning::BeginCapture(_)
            | Meaning::EndCapture(..)
            | Meaning::CreateStream { .. }
            | Meaning::DestroyStream(_)
            | Meaning::SelectDevice
    )
}

pub(super) fn exit(Context { runtime, meaning, placed, .. }: Context<'_>) {
    let copies = match *meaning {
        _ if placed.capture.is_some() => return,
        Meaning::Enqueue(_, Work::Transfer(transfer, _)) => transfer.from.is_some().into(),
        Meaning::Enqueue(_, Work::Copies(count, _)) => count,
        Meaning::Enqueue(_, Work::Graph(executable)) => {
            let mut tables = objects();
            tables.graphs.executables.get_mut(&executable).map_or(0, |it| it.launch().copies)
        }
        _ => return,
    };
    runtime.traced_copies.get().inspect(|it| _ = it.fetch_add(copies, Relaxed));
}
