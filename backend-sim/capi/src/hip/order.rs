//! Turns the meanings that bear on order into the simulator's stream events.

use doorbell::Address;
use doorbell_sim::internal::Stream;
use doorbell_sim::internal::stream::{Action, Custom, Outcome, StreamEvent, Target, Task, Value};
use smallvec::{SmallVec, smallvec};

use super::context::Context;
use super::executables::Launch;
use super::meaning::{Blocking, End, Meaning, Transfer, Work};
use super::objects::objects;
use super::transfers::{self, Kind};
use super::{graphs, handles, threads};

const BY_CUSTOM: Outcome = Outcome::Customary(Custom::Undocumented);
/// `hipEventDisableSystemFence` and `hipEventReleaseToDevice`.
const NO_SYSTEM_FENCE: u32 = 0x2000_0000 | 0x4000_0000;

/// A wait that counts from the start of its call, in which HIP goes on to touch or free memory.
fn wait_now(context: Context<'_>, target: Target, outcome: Outcome) {
    context.tell([StreamEvent::HostWait(target)]);
    threads::resume(context, outcome);
}

/// `None` if what the call orders cannot be told.
pub(super) fn enter(context: Context<'_>) -> Option<()> {
    let Context { runtime, hip, placed, .. } = context;
    let current = || Target::Device(handles::device(hip));
    match (context.meaning, placed.stream) {
        _ if placed.capture.is_some() => {}
        (Meaning::Enqueue(_, work), Some(stream)) => return give(context, stream, work),
        (Meaning::LaunchOnDevices(streams), _) => {
            let streams = streams.iter().map(|&it| handles::stream(hip, it).ok());
            enqueue(context, streams.collect::<Option<_>>()?, Task::Kernel { is_any_order: false });
        }
        (Meaning::WaitForStream(_), Some(stream)) => {
            context.tell([StreamEvent::HostWait(Target::Stream(stream))])
        }
        (Meaning::WaitForEvents([event, _]), _) => {
            context.tell([StreamEvent::HostWait(Target::Event(*event))])
        }
        (Meaning::WaitForDevice, _) => context.tell([StreamEvent::HostWait(current())]),
        (Meaning::ResetDevice, _) => wait_now(context, current(), Outcome::Promised),
        (Meaning::DestroyStream(handle), Some(stream)) if handle.0 > 2 => {
            wait_now(context, Target::Stream(stream), BY_CUSTOM);
            context.tell([StreamEvent::StreamDestroyed(stream)]);
        }
        (&Meaning::DestroyEvent(event), _) => context.tell([StreamEvent::EventDestroyed(event)]),
        // HIP waits for the device that the memory was allocated on.
        (&Meaning::Free(pointer), _) => {
            let known = objects().devices_of.get(&pointer).copied();
            let owner = || match transfers::kind(runtime, End::linear(pointer)) {
                Kind::Device(gpu, _) => runtime.hip_number(gpu?),
                _ => None,
            };
            known
                .or_else(owner)
                .inspect(|&device| wait_now(context, Target::Device(device), Outcome::Promised));
        }
        _ => {}
    }
    Some(())
}

fn enqueue(context: Context<'_>, streams: SmallVec<[Stream; 1]>, task: Task) {
    let escapes = handles::own_capture();
    context.tell([StreamEvent::Enqueue { streams, task, escapes }]);
}

fn give(context: Context<'_>, stream: Stream, work: &Work) -> Option<()> {
    let task = match *work {
        Work::Kernel { events: [start, _], is_any_order } => {
            if start != 0 {
                context.tell([StreamEvent::Record { event: start, stream }]);
            }
            Task::Kernel { is_any_order }
        }
        Work::Transfer(ref transfer, blocking) => {
            copy_or_fill(context, stream, transfer, blocking);
            return Some(());
        }
        Work::Copies(..) | Work::Other => Task::Transfer,
        Work::Allocate { .. } | Work::Free(_) => Task::Marker,
        Work::Callback => Task::Callback,
        Work::Values(ref values) => {
            let word = |address| {
                let found = context.runtime.machine.state.memory.find(Address(address));
                found.map_or(address, |it| it.host_address + (address - it.address.0))
            };
            Task::Values(Vec::from_iter(values.iter().map(|&value| match value {
                Value::Write(address, value) => Value::Write(word(address), value),
                Value::Wait(address, comparison) => Value::Wait(word(address), comparison),
            })))
        }
        Work::Graph(executable) => {
            let launch = graphs::launch(context, executable)?;
            enqueue(context, smallvec![stream], Task::Graph(launch.graph.clone()));
            tell_host_nodes(context, &launch);
            return Some(());
        }
    };
    enqueue(context, smallvec![stream], task);
    Some(())
}

/// HIP may carry these nodes out by itself, at any moment of the launch. So they are told as it begins,
/// before a later node's accesses can replace those that they race with, and again once they are over.
fn tell_host_nodes(context: Context<'_>, launch: &Launch) {
    for &node in &launch.on_host {
        if let Action::Transfer(transfer) = &launch.graph.nodes[node].action {
            context.runtime.machine.streams.tell_moved_on_host(
                context.site(),
                Some(node),
                transfer,
            );
        }
    }
}

fn copy_or_fill(context: Context<'_>, stream: Stream, transfer: &Transfer, blocking: Blocking) {
    // HIP returns at once from an empty one.
    if transfer.extent.contains(&0) {
        return;
    }
    let (runtime, mut streams) = (context.runtime, smallvec![stream]);
    let (to, from) = transfers::kinds(runtime, transfer);
    match (blocking, to, from) {
        (Blocking::Peer(device), ..) if device != stream.device => {
            SmallVec::push(&mut streams, handles::null_stream(device))
        }
        // HIP moves a copy between the host and another GPU to that GPU's null stream.
        (Blocking::Sync, Kind::Device(Some(gpu), _), Some(Kind::Pageable | Kind::Pinned))
        | (Blocking::Sync, Kind::Pageable | Kind::Pinned, Some(Kind::Device(Some(gpu), _))) => {
            if let Some(other) = runtime.hip_number(gpu).filter(|&it| it != stream.device) {
                wait_now(context, Target::Stream(handles::null_stream(other)), BY_CUSTOM);
            }
        }
        _ => {}
    }
    enqueue(context, streams, Task::Transfer);
    if transfers::wait(transfer, blocking, to, from).is_some() {
        context.tell([StreamEvent::HostWait(Target::Stream(stream))]);
    }
}

/// A transfer that HIP has refused does not come here, and so is no wait.
fn end_transfer(context: Context<'_>, transfer: &Transfer, blocking: Blocking) {
    let runtime = context.runtime;
    if transfer.extent.contains(&0) {
        return;
    }
    let (to, from) = transfers::kinds(runtime, transfer);
    if transfers::is_on_host((to, from)) {
        let signature = transfers::signature(runtime, transfer);
        runtime.machine.streams.tell_moved_on_host(context.site(), None, &signature);
    }
    if let Some(outcome) = transfers::wait(transfer, blocking, to, from) {
        threads::resume(context, outcome);
    }
}

pub(super) fn exit(context: Context<'_>, has_succeeded: bool) {
    let outcome = if has_succeeded { Outcome::Promised } else { Outcome::Failed };
    match (context.meaning, context.placed.stream) {
        _ if context.placed.capture.is_some() => {}
        (Meaning::WaitForStream(_) | Meaning::WaitForDevice, _) => {
            threads::resume(context, outcome)
        }
        (&Meaning::WaitForEvents([_, second]), _) => {
            threads::resume(context, outcome);
            if second != 0 && has_succeeded {
                wait_now(context, Target::Event(second), outcome);
            }
        }
        _ if !has_succeeded => {}
        (&Meaning::CreateEvent { made, flags }, _) if flags & NO_SYSTEM_FENCE != 0 => {
            context.tell([StreamEvent::UnfencedEvent(made.word(0))])
        }
        (
            &Meaning::Record { event, .. }
            | &Meaning::Enqueue(_, Work::Kernel { events: [_, event @ (1..)], .. }),
            Some(stream),
        ) => {
            context.tell([StreamEvent::Record { event, stream }]);
        }
        (Meaning::Enqueue(_, Work::Transfer(transfer, blocking)), Some(_)) => {
            end_transfer(context, transfer, *blocking)
        }
        (&Meaning::Enqueue(_, Work::Graph(executable)), _) => {
            let launch = objects().graphs.executables.get_mut(&executable).map(|it| it.launch());
            launch.inspect(|it| tell_host_nodes(context, it));
        }
        // A wait for an event that was captured draws the stream into that capture.
        (&Meaning::StreamWait { event, .. }, Some(stream))
            if handles::capture_now(context).is_none() =>
        {
            context.tell([StreamEvent::StreamWait { stream, event }]);
        }
        _ => {}
    }
}
