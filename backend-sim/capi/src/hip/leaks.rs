//! Tells what the program makes and releases through HIP, for `--leaks`.

use doorbell_sim::internal::stream::{CallEvent, Object};

use super::context::Context;
use super::meaning::{GraphCall, Handle, Meaning, Work};

/// Something is released before HIP can give its address to another thread.
pub(super) fn enter(context: Context<'_>) {
    match *context.meaning {
        _ if !context.runtime.settings.leaks => {}
        Meaning::ResetDevice => context.tell_call(CallEvent::Reset),
        Meaning::Free(handle)
        | Meaning::Enqueue(_, Work::Free(handle))
        | Meaning::DestroyStream(Handle(handle))
        | Meaning::DestroyEvent(handle)
        | Meaning::Graph(GraphCall::DestroyExecutable(handle))
        | Meaning::Destroy(handle)
        | Meaning::Unload(handle) => context.tell_call(CallEvent::Released(handle)),
        _ => {}
    }
}

pub(super) fn exit(context: Context<'_>) {
    let (made, object) = match *context.meaning {
        // A block that is captured belongs to its graph.
        _ if !context.runtime.settings.leaks || context.placed.capture.is_some() => return,
        Meaning::Allocate(made, _) | Meaning::Enqueue(_, Work::Allocate { made, .. }) => {
            (made, Object::Memory)
        }
        Meaning::CreateStream { made, .. } => (made, Object::Stream),
        Meaning::CreateEvent { made, .. } => (made, Object::Event),
        Meaning::Graph(GraphCall::Instantiate { made, .. }) => (made, Object::ExecutableGraph),
        Meaning::Make(made, object) => (made, object),
        _ => return,
    };
    if made.word(0) != 0 {
        let (function, handle) = (context.call.name.function, made.word(0));
        context.tell_call(CallEvent::Made { function, object, handle });
    }
}
