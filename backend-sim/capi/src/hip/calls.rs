//! What is done as each of the program's calls to HIP begins and ends.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_sim::internal::stream::StreamEvent;
use doorbell_sim::internal::{Purpose, Site, Traced, Unchecked, WorkKind, WorkName};

use super::context::{Context, Placed};
use super::library::{Function, Hip};
use super::meaning::{Arguments, GraphCall, Handle, Meaning, Memory, Words, Work};
use super::per_thread::is_per_thread;
use super::{errors, frees, graphs, handles, leaks, order, pools, work};
use crate::base::hip_call::HipCall;
use crate::base::sanitizer::Sanitizer;
use crate::base::unwind::Callers;
use crate::process::current::with_runtime;
use crate::process::{heap, latest_call, pauses, teardown};
use crate::runtime::Runtime;
use crate::session::current_test;
use doorbell_sim::Checks;

thread_local! {
    /// HIP calls some of its own functions, and only the outermost is the program's.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static IS_MAIN: bool = rustix::thread::gettid() == rustix::process::getpid();
    /// The number of the thread's latest call.
    static LATEST: Cell<u64> = const { Cell::new(0) };
    /// Where the current call goes, if it means something and its handles are sound.
    static PLACED: Cell<Option<Placed>> = const { Cell::new(None) };
    static CONFIGURED: Cell<Handle> = const { Cell::new(Handle::DEFAULT) };
}

fn next_call() -> u64 {
    static THREADS: AtomicU32 = AtomicU32::new(0);
    let first = || u64::from(THREADS.fetch_add(1, Relaxed) + 1) << Traced::COUNT_BITS;
    LATEST.set(Some(LATEST.get()).filter(|&it| it != 0).unwrap_or_else(first) + 1);
    LATEST.get()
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
        traced: Traced { call: next_call(), stack: 0, purpose },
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
    latest_call::enter_hip(function.name);
    pauses::before_call();
    heap::catch_up();
    Sanitizer::get().inspect(|it| it.begin_call());
    let meaning = meaning(hip, function, words);
    let call = describe(function.name, meaning.as_ref().unwrap_or(&Meaning::Nothing));
    HipCall::set_current(Some(call));
    PLACED.set(None);
    with_runtime(|runtime| {
        match &meaning {
            Some(Meaning::Nothing) => {}
            _ if runtime.settings.checks == Checks::Off => meaning
                .iter()
                .filter(|it| work::bears_on_count(it))
                .for_each(|it| begin_unchecked(runtime, hip, function, call, it)),
            Some(Meaning::ReadError) => errors::note_read(runtime, hip),
            Some(meaning) => begin(runtime, hip, function, call, meaning),
            None => give_up(runtime, call),
        }
        Some(())
    });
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
) {
    hip.prepare();
    let is_per_thread = || Some(default_stream(hip, function, &Callers::get()) == Some(true));
    PLACED.set(handles::place(runtime, hip, meaning, is_per_thread).ok());
    if let Some(placed) = PLACED.get() {
        let context = Context { runtime, hip, call, meaning, placed };
        handles::enter(context);
        graphs::enter(context);
    }
}

/// See [`is_per_thread`].
fn default_stream(hip: &Hip, function: &Function, callers: &Callers) -> Option<bool> {
    *callers.is_per_thread.get_or_init(|| is_per_thread(hip, function, &callers.addresses))
}

fn begin(runtime: &Runtime, hip: &Hip, function: &Function, mut call: HipCall, meaning: &Meaning) {
    hip.prepare();
    if IS_MAIN.with(|&it| it) {
        current_test::follow_environment(|| runtime.end_test());
    }
    let callers = Callers::get();
    let placed = handles::place(runtime, hip, meaning, || default_stream(hip, function, &callers));
    // A call that has no argument for a stream is named by itself.
    if !matches!(meaning, Meaning::Enqueue(None, _)) {
        call.name.stream = placed.as_ref().ok().and_then(|it| it.stream);
    }
    call.traced.stack = callers.number(call.name);
    HipCall::set_current(Some(call));
    let placed = match placed {
        Ok(placed) => placed,
        Err(handles::Unsound::Unknown) => return give_up(runtime, call),
        Err(handles::Unsound::Destroyed(what, site)) => {
            return handles::report_use(runtime, call, &what, site);
        }
    };
    PLACED.set(Some(placed));
    let context = Context { runtime, hip, call, meaning, placed };
    if matches!(
        meaning,
        Meaning::DestroyStream(_)
            | Meaning::Graph(GraphCall::DestroyExecutable(_))
            | Meaning::ResetDevice
    ) {
        teardown::let_handlers_finish(runtime);
    }
    if order::enter(context).is_none() {
        give_up(runtime, call);
    }
    handles::enter(context);
    pools::enter(context);
    frees::enter(context);
    graphs::enter(context);
    leaks::enter(context);
}

pub(super) fn exit(number: u32, words: &Words) {
    let Some((hip, function)) =
        Hip::get().and_then(|hip| Some((hip, hip.functions.get(number as usize)?)))
    else {
        return;
    };
    if DEPTH.replace(DEPTH.get().saturating_sub(1)) != 1 {
        return;
    }
    if let Some(((placed, call), meaning)) = PLACED
        .take()
        .zip(HipCall::current())
        .and_then(|it| Some((it, meaning(hip, function, words)?)))
    {
        let result = hip.result();
        with_runtime(|runtime| {
            let context = Context { runtime, hip, call, meaning: &meaning, placed };
            order::exit(context, result == 0);
            handles::exit(context, result == 0);
            if result == 0 {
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
    Sanitizer::get().inspect(|it| it.end_call());
}
