//! What is done as each of the program's calls to HIP begins and ends.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use doorbell_sim::internal::stream::{CallEvent, StreamEvent};
use doorbell_sim::internal::{Purpose, Site, Traced, Unchecked, WorkKind, WorkName};

use super::context::{Context, Placed};
use super::library::{Function, Hip};
use super::meaning::{Arguments, GraphCall, Handle, Meaning, Memory, Words, Work};
use super::per_thread::is_per_thread;
use super::{errors, frees, graphs, handles, leaks, order, overruns, pools, work};
use crate::base::hip_call::{self, HipCall};
use crate::base::sanitizer::Sanitizer;
use crate::base::unwind::Callers;
use crate::process::current::with_runtime;
use crate::process::threads::waits;
use crate::process::{heap, latest_call, schedule, teardown};
use crate::runtime::Runtime;
use crate::session::current_test;
use doorbell_sim::Checks;

thread_local! {
    /// HIP calls some of its own functions, and only the outermost is the program's.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static IS_MAIN: bool = rustix::thread::gettid() == rustix::process::getpid();
    /// What the current call means and where it goes, if its handles are sound. It has no destructor,
    /// since programs make calls from theirs.
    static PLACED: Cell<ManuallyDrop<Option<(Meaning, Placed)>>> = const { Cell::new(ManuallyDrop::new(None)) };
    static CONFIGURED: Cell<Handle> = const { Cell::new(Handle::DEFAULT) };
}

fn replace_placed(new: Option<(Meaning, Placed)>) -> Option<(Meaning, Placed)> {
    ManuallyDrop::into_inner(PLACED.replace(ManuallyDrop::new(new)))
}

fn meaning(hip: &Hip, function: &Function, words: &Words) -> Option<Meaning> {
    Some(match function.row?(Arguments { words, is_before_6: hip.release.is_before_6 }) {
        Meaning::Configure(stream) => {
            CONFIGURED.set(stream);
            Meaning::Nothing
        }
        Meaning::LaunchConfigured => Meaning::Enqueue(
            Some(CONFIGURED.get()),
            Work::Kernel { events: [0; 2], is_any_order: false },
        ),
        meaning => meaning,
    })
}

fn describe(function: &'static str, meaning: &Meaning) -> HipCall {
    let kind = match meaning {
        Meaning::Enqueue(_, Work::Kernel { .. }) | Meaning::LaunchOnDevices(_) => WorkKind::Kernel,
        Meaning::Enqueue(_, Work::Graph(_)) => WorkKind::Graph,
        _ => WorkKind::Call,
    };
    let purpose = match meaning {
        Meaning::Allocate(..)
        | Meaning::Register { .. }
        | Meaning::Map
        | Meaning::Enqueue(_, Work::Allocate { .. }) => Purpose::Allocate,
        Meaning::Free(_) | Meaning::Unregister(_) | Meaning::Unmap | Meaning::Unload(_) => {
            Purpose::Release
        }
        _ => Purpose::Other,
    };
    HipCall {
        name: WorkName { function, stream: None, kind },
        traced: Traced { call: hip_call::next(), stack: 0, purpose },
        makes_host_memory: matches!(
            meaning,
            Meaning::Allocate(_, Memory::Host(_)) | Meaning::Register { .. }
        ),
        calls_back: matches!(meaning, Meaning::Enqueue(_, Work::Callback)),
    }
}

pub(super) fn enter(number: u32, words: &Words) {
    let Some((hip, function)) =
        Hip::get().and_then(|hip| Some((hip, hip.functions.get(number as usize)?)))
    else {
        return;
    };
    if DEPTH.replace(DEPTH.get() + 1) > 0 {
        return;
    }
    schedule::enter_hip(function.name);
    latest_call::enter_hip(function.name);
    heap::catch_up();
    Sanitizer::get().inspect(|it| it.begin_call());
    let meaning = meaning(hip, function, words);
    let call = describe(function.name, meaning.as_ref().unwrap_or(&Meaning::Nothing));
    HipCall::set_current(Some(call));
    let placed = with_runtime(|runtime| {
        if let Some(
            Meaning::DestroyStream(_)
            | Meaning::Graph(GraphCall::DestroyExecutable(_))
            | Meaning::ResetDevice,
        ) = meaning
        {
            teardown::let_handlers_finish(runtime);
        }
        match &meaning {
            Some(Meaning::Nothing) => {}
            _ if runtime.settings.checks == Checks::Off => {
                let meaning = meaning.as_ref().filter(|it| work::bears_on_count(it))?;
                return begin_unchecked(runtime, hip, function, call, meaning);
            }
            Some(meaning @ Meaning::ReadError) => errors::note_read(Context {
                runtime,
                hip,
                call,
                meaning,
                placed: Placed::default(),
            }),
            Some(meaning) => return begin(runtime, hip, function, call, meaning),
            None => give_up(runtime, call),
        }
        None
    });
    replace_placed(meaning.zip(placed));
}

fn give_up(runtime: &Runtime, call: HipCall) {
    runtime.machine.state.findings.give_up(Unchecked::HipCall(call.name.function));
    runtime.machine.streams.tell(Site::Hip(call.traced), [StreamEvent::UnknownCall]);
}

fn begin_unchecked(
    runtime: &Runtime,
    hip: &Hip,
    function: &Function,
    call: HipCall,
    meaning: &Meaning,
) -> Option<Placed> {
    if let Meaning::Enqueue(_, Work::Graph(executable)) = *meaning {
        graphs::note_callbacks(call, executable);
    }
    hip.prepare();
    let is_per_thread = || Some(default_stream(hip, function, &Callers::get()) == Some(true));
    let placed = handles::place(hip, meaning, is_per_thread).ok()?;
    let context = Context { runtime, hip, call, meaning, placed };
    handles::enter(context);
    graphs::enter(context);
    Some(placed)
}

/// See [`is_per_thread`].
fn default_stream(hip: &Hip, function: &Function, callers: &Callers) -> Option<bool> {
    *callers.is_per_thread.get_or_init(|| is_per_thread(hip, function, &callers.addresses))
}

fn begin(
    runtime: &Runtime,
    hip: &Hip,
    function: &Function,
    mut call: HipCall,
    meaning: &Meaning,
) -> Option<Placed> {
    hip.prepare();
    if IS_MAIN.with(|&it| it) {
        current_test::follow_environment(|| runtime.end_test());
    }
    let callers = Callers::get();
    let placed = handles::place(hip, meaning, || default_stream(hip, function, &callers));
    // A call that has no argument for a stream is named by itself.
    if !matches!(meaning, Meaning::Enqueue(None, _)) {
        call.name.stream = placed.as_ref().ok().and_then(|it| it.stream);
    }
    call.traced.stack = callers.number(call.name);
    HipCall::set_current(Some(call));
    let placed = placed.map_err(|unsound| match unsound {
        handles::Unsound::Unknown => give_up(runtime, call),
        handles::Unsound::Destroyed(stream, destroyed_at) => runtime.machine.streams.tell_call(
            Site::Hip(call.traced),
            CallEvent::Dangling { function: function.name, stream, destroyed_at },
        ),
    });
    let placed = placed.ok()?;
    let context = Context { runtime, hip, call, meaning, placed };
    waits::catch_up(runtime, context.site());
    if order::enter(context).is_none() {
        give_up(runtime, call);
    }
    handles::enter(context);
    overruns::enter(context);
    pools::enter(context);
    frees::enter(context);
    graphs::enter(context);
    leaks::enter(context);
    Some(placed)
}

pub(super) fn exit(number: u32) {
    let Some(hip) = Hip::get().filter(|hip| hip.functions.len() > number as usize) else { return };
    if DEPTH.replace(DEPTH.get().saturating_sub(1)) != 1 {
        return;
    }
    if let Some(((meaning, placed), call)) = replace_placed(None).zip(HipCall::current()) {
        let result = hip.result();
        with_runtime(|runtime| {
            let context = Context { runtime, hip, call, meaning: &meaning, placed };
            order::exit(context, result == 0);
            handles::exit(context, result == 0);
            if result == 0 {
                overruns::exit(context);
                pools::exit(context);
                frees::exit(context);
                graphs::exit(context);
                leaks::exit(context);
                work::exit(context);
            } else if runtime.settings.checks != Checks::Off {
                errors::note_failure(context, result);
            }
            Some(())
        });
    }
    latest_call::exit_hip();
    HipCall::set_current(None);
    schedule::exit_hip();
    Sanitizer::get().inspect(|it| it.end_call());
}
