//! What the program makes and releases through HIP, for `--leaks`.

use super::context::Context;
use super::meaning::{GraphCall, Handle, Meaning, Work};
use crate::runtime::hip_tables::Made;

/// Something is forgotten before HIP can give its address to another thread.
pub(super) fn enter(Context { runtime, meaning, .. }: Context<'_>) {
    match *meaning {
        _ if !runtime.settings.leaks => {}
        Meaning::ResetDevice => runtime.hip_tables().alive.clear(),
        Meaning::Free(handle)
        | Meaning::Enqueue(_, Work::Free(handle))
        | Meaning::DestroyStream(Handle(handle))
        | Meaning::DestroyEvent(handle)
        | Meaning::Graph(GraphCall::DestroyExecutable(handle))
        | Meaning::Destroy(handle)
        | Meaning::Unload(handle) => _ = runtime.hip_tables().alive.remove(&handle),
        _ => {}
    }
}

pub(super) fn exit(context: Context<'_>) {
    let (made, what) = match *context.meaning {
        // A block that is captured belongs to its graph.
        _ if !context.runtime.settings.leaks || context.placed.capture.is_some() => return,
        Meaning::Allocate(made, _) | Meaning::Enqueue(_, Work::Allocate { made, .. }) => {
            (made, "memory")
        }
        Meaning::CreateStream { made, .. } => (made, "a stream"),
        Meaning::CreateEvent(made) => (made, "an event"),
        Meaning::Graph(GraphCall::Instantiate { made, .. }) => (made, "an executable graph"),
        Meaning::Make(made, what) => (made, what),
        _ => return,
    };
    if made.word(0) != 0 {
        let mut tables = context.runtime.hip_tables();
        tables.made += 1;
        let (number, function, site) = (tables.made, context.call.name.function, context.site());
        tables.alive.insert(made.word(0), Made { number, what, function, site });
    }
}
