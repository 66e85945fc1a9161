//! Follows the program's graphs from their making to their launch.
//!
//! A graph keeps a copy's pointers, and not its data. HIP reads ordinary host memory itself, with no
//! HSA call, so a launch also looks whether such memory is still there.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_sim::internal::Site;
use doorbell_sim::internal::stream::{Action, CallEvent, CopyEnd, Fate};

use super::context::Context;
use super::executables::{Body, Executable, HostEnd, Launch, NodeCopy};
use super::handles;
use super::library::NodeKind;
use super::meaning::{End, GraphCall, Meaning, Node, Transfer, Work};
use super::objects::objects;
use super::plan::Reader;
use super::transfers::{self, Kind};
use crate::base::hip_call::HipCall;
use crate::base::host_memory::{self, StackFrame};
use crate::process::heap;

/// Marks the current call if the graph that it launches has a host node, and gives that graph.
pub(super) fn note_callbacks(call: HipCall, executable: u64) -> Option<Arc<Launch>> {
    let launch = objects().graphs.executables.get_mut(&executable)?.launch();
    HipCall::set_current(Some(HipCall { calls_back: launch.calls_back, ..call }));
    Some(launch)
}

/// What is being launched, or `None` if that is not known.
pub(super) fn launch(context: Context<'_>, executable: u64) -> Option<Arc<Launch>> {
    let launch = note_callbacks(context.call, executable)?;
    for &end in &launch.host_ends {
        context.tell_call(CallEvent::CopyLaunched(end.0, fate(end)));
    }
    Some(launch).filter(|it| !it.has_unknown)
}

/// A graph is forgotten before HIP can give its address to another thread.
pub(super) fn enter(context: Context<'_>) {
    let Meaning::Graph(call) = context.meaning else { return };
    let mut tables = objects();
    match *call {
        GraphCall::DestroyExecutable(executable) => {
            _ = tables.graphs.executables.remove(&executable)
        }
        GraphCall::Destroy(graph @ 1..) => {
            tables.graphs.captures.remove(&graph);
            if !tables.graphs.copies.is_empty() {
                drop(tables);
                let nodes = context.hip.nodes(graph);
                let mut tables = objects();
                nodes.iter().for_each(|node| _ = tables.graphs.copies.remove(node));
            }
        }
        _ => {}
    }
}

pub(super) fn exit(context: Context<'_>) {
    match (context.meaning, context.placed.capture) {
        (Meaning::Graph(call), _) => follow(context, call),
        (Meaning::Enqueue(_, Work::Transfer(transfer, _)), Some(before)) => {
            let node = handles::capture_now(context).and_then(|it| it.last_node);
            if let Some(node) = node.filter(|&it| Some(it) != before.last_node) {
                remember(context, node, &Node::Transfer(*transfer));
            }
        }
        (Meaning::EndCapture(_, made), Some(capture)) => {
            objects().graphs.captures.insert(made.word(0), capture.id);
        }
        _ => {}
    }
}

fn follow(context: Context<'_>, call: &GraphCall) {
    let Context { runtime, hip, .. } = context;
    let mut reader = Reader::new(runtime, hip);
    let capture_of = |graph| objects().graphs.captures.get(&graph).copied();
    let with_executable = |executable, change: &mut dyn FnMut(&mut Executable)| {
        objects().graphs.executables.get_mut(&executable).map(change);
    };
    match *call {
        GraphCall::AddNode(made, ref node) => remember(context, made.word(0), node),
        GraphCall::SetNode(handle, ref node) => remember(context, handle, node),
        GraphCall::Clone { made, original } => {
            remember_clone(context, made.word(0), original);
            let capture = capture_of(original);
            objects().graphs.captures.extend(capture.map(|it| (made.word(0), it)));
        }
        GraphCall::Instantiate { made, graph } => {
            let executable = Executable::new(reader.plan(graph), capture_of(graph));
            objects().graphs.executables.insert(made.word(0), executable);
        }
        GraphCall::Update { executable, graph } => {
            let (mut plan, capture) = (reader.plan(graph), capture_of(graph));
            with_executable(executable, &mut |it| it.update(std::mem::take(&mut plan), capture));
        }
        GraphCall::SetExecutableNode { executable, node, ref to } => {
            let mut body = match *to {
                Node::Kernel(parameters) => Body::Action(reader.kernel(parameters)),
                Node::Transfer(ref transfer) => Body::Copy(describe(context, transfer)),
                Node::Child(graph) => Body::Child(reader.plan(graph)),
                Node::Record(event) => Body::Action(Action::Record(event)),
                Node::Wait(event) => Body::Action(Action::Wait(event)),
                Node::Other => return,
            };
            with_executable(executable, &mut |it| {
                it.change(node, |step| {
                    if let (Body::Child(new), Body::Child(old)) = (&mut body, &step.body) {
                        new.take_handles(old);
                    }
                    std::mem::swap(&mut step.body, &mut body);
                })
            });
        }
        GraphCall::Enable { executable, node, is_enabled } => {
            with_executable(executable, &mut |it| {
                it.change(node, |step| step.is_enabled = is_enabled)
            });
        }
        GraphCall::Destroy(_) | GraphCall::DestroyExecutable(_) => {}
    }
}

/// Keeps what HIP could not be asked later of the node with this handle.
fn remember(context: Context<'_>, handle: u64, node: &Node) {
    match *node {
        Node::Transfer(ref transfer) => {
            let copy = describe(context, transfer);
            objects().graphs.copies.insert(handle, copy);
        }
        Node::Child(original) => {
            if let NodeKind::Child(clone) = context.hip.node_kind(handle) {
                remember_clone(context, clone, original);
            }
        }
        _ => {}
    }
}

/// HIP lists a clone's nodes in the order of their originals.
fn remember_clone(context: Context<'_>, clone: u64, original: u64) {
    let hip = context.hip;
    for (clone, original) in hip.nodes(clone).into_iter().zip(hip.nodes(original)) {
        match (hip.node_kind(clone), hip.node_kind(original)) {
            (NodeKind::Child(clone), NodeKind::Child(original)) => {
                remember_clone(context, clone, original)
            }
            (NodeKind::Transfer, _) => {
                let copies = &mut objects().graphs.copies;
                match copies.get(&original).cloned() {
                    Some(copy) => copies.insert(clone, copy),
                    None => copies.remove(&clone),
                };
            }
            _ => {}
        }
    }
}

fn describe(context: Context<'_>, transfer: &Transfer) -> Arc<NodeCopy> {
    let (runtime, ends) = (context.runtime, [(Some(transfer.to), true), (transfer.from, false)]);
    let host_end = |(end, is_written): (Option<End>, bool)| {
        // Memory from HIP has checks of its own.
        let End::At { address, .. } =
            end.filter(|&it| transfers::kind(runtime, it) == Kind::Pageable)?
        else {
            return None;
        };
        let frame = host_memory::is_mapped(address).then(|| StackFrame::holding(address))?;
        static ENDS: AtomicU64 = AtomicU64::new(1);
        let number = ENDS.fetch_add(1, Relaxed);
        let end = CopyEnd { number, address, is_written, added_at: context.site() };
        if frame.is_none() {
            heap::watch(address..address + 1);
            context.tell_call(CallEvent::CopyAdded(end));
        }
        Some((end, frame))
    };

    Arc::new(NodeCopy {
        transfer: transfers::signature(runtime, transfer),
        is_on_host: transfers::is_on_host(transfers::kinds(runtime, transfer)),
        host_ends: ends.into_iter().filter_map(host_end).collect(),
    })
}

fn fate((end, frame): HostEnd) -> Fate {
    match frame.filter(StackFrame::has_returned) {
        Some(frame) => Fate::Returned(Site::Native(frame.code)),
        None if host_memory::is_mapped(end.address) => Fate::Present,
        None => Fate::Unmapped,
    }
}
