//! Copies in a graph whose host memory is gone by the time that the graph is launched.
//!
//! A graph keeps a copy's pointers, and not its data. HIP reads such memory itself, with no HSA call.

use std::cell::Cell;

use doorbell::Address;
use doorbell_sim::{Finding, Hazard, Severity};

use super::library::{Arguments, Hip, Stream, result};
use crate::base::hip_call::HipCall;
use crate::base::host_memory::{self, StackFrame};
use crate::base::sites::{self, Call};
use crate::process::heap;
use crate::runtime::Runtime;
use crate::runtime::hip_tables::{Holder, HostEnd};

/// Which of a copy's arguments are its stream, and the ends that it writes and reads.
const CAPTURED: [(&str, usize, [Option<usize>; 2]); 7] = [
    ("hipMemcpyAsync", 4, [Some(0), Some(1)]),
    ("hipMemcpyHtoDAsync", 3, [None, Some(1)]),
    ("hipMemcpyDtoHAsync", 3, [Some(0), None]),
    ("hipMemcpyToSymbolAsync", 5, [None, Some(1)]),
    ("hipMemcpyFromSymbolAsync", 5, [Some(0), None]),
    ("hipMemcpy2DAsync", 7, [Some(0), Some(2)]),
    ("hipMemcpyAsync_spt", 4, [Some(0), Some(1)]),
];

/// The same for the calls that add a copy to a graph, which is always their argument 2.
const ADDED: [(&str, [Option<usize>; 2]); 3] = [
    ("hipGraphAddMemcpyNode1D", [Some(6), Some(7)]),
    ("hipGraphAddMemcpyNodeToSymbol", [None, Some(7)]),
    ("hipGraphAddMemcpyNodeFromSymbol", [Some(6), None]),
];

thread_local!(static ENDING: Cell<Option<u64>> = const { Cell::new(None) });

pub(super) fn enter(
    runtime: &Runtime,
    hip: &Hip,
    HipCall { function, .. }: HipCall,
    arguments: &Arguments,
) {
    if let Some(&(_, stream, ends)) = CAPTURED.iter().find(|it| it.0 == function) {
        let is_possible = runtime.hip_tables().graphs.capturing > 0;
        if let Some(id) = is_possible.then(|| hip.capture_of(Stream(arguments[stream]))).flatten() {
            add(runtime, function, Holder::Capture(id), ends.map(|it| Some(arguments[it?])));
        }
    } else if function.starts_with("hipStreamEndCapture") {
        ENDING.set(hip.capture_of(Stream(arguments[0])));
    } else if let Some(&(_, ends)) = ADDED.iter().find(|it| it.0 == function) {
        add(runtime, function, Holder::Graph(arguments[2]), ends.map(|it| Some(arguments[it?])));
    } else if function.starts_with("hipGraphLaunch") {
        let ends = runtime.hip_tables().graphs.ends.get(&Holder::Executable(arguments[0])).cloned();
        let findings = ends.iter().flatten().filter_map(|end| judge(function, end));
        findings.for_each(|it| runtime.machine.state.findings.report(it));
    } else if function.starts_with("hipGraph") {
        forget_changed(runtime, function, arguments);
    }
}

/// What a node had before is not known, so all that may be out of date goes.
fn forget_changed(runtime: &Runtime, function: &str, &[first, ..]: &Arguments) {
    let ends = &mut runtime.hip_tables().graphs.ends;
    let changes = |start| {
        function.starts_with(start) && function.contains("Set") && !function.contains("Kernel")
    };
    if changes("hipGraphExec")
        || ["hipGraphExecDestroy", "hipGraphNodeSetEnabled"].contains(&function)
    {
        ends.remove(&Holder::Executable(first));
    } else if changes("hipGraph") || function == "hipGraphDestroyNode" {
        ends.retain(|holder, _| matches!(holder, Holder::Executable(_)));
    } else if function == "hipGraphDestroy" {
        ends.remove(&Holder::Graph(first));
    }
}

pub(super) fn exit(runtime: &Runtime, HipCall { function, .. }: HipCall, arguments: &Arguments) {
    if !function.contains("Graph") && !function.contains("Capture") {
        return;
    }
    let graphs = &mut runtime.hip_tables().graphs;
    let of_graph = |index: usize| graphs.ends.get(&Holder::Graph(arguments[index])).cloned();
    // SAFETY: each of the calls that this is used for stores a handle through that argument.
    let stored = |index: usize| unsafe { result(&arguments[index..]) };
    let (holder, ends) = match function {
        _ if function.starts_with("hipStreamBeginCapture") => return graphs.capturing += 1,
        _ if function.starts_with("hipStreamEndCapture") => {
            graphs.capturing = graphs.capturing.saturating_sub(1);
            (
                stored(1).map(Holder::Graph),
                ENDING.take().and_then(|id| graphs.ends.remove(&Holder::Capture(id))),
            )
        }
        _ if function.starts_with("hipGraphInstantiate") => {
            (stored(0).map(Holder::Executable), of_graph(2))
        }
        "hipGraphClone" => (stored(0).map(Holder::Graph), of_graph(2)),
        "hipGraphExecUpdate" => (Some(Holder::Executable(arguments[0])), of_graph(1)),
        _ => return,
    };
    match (holder, ends) {
        (Some(holder), Some(ends)) => _ = graphs.ends.insert(holder, ends),
        (Some(holder), None) => _ = graphs.ends.remove(&holder),
        (None, _) => {}
    }
}

fn add(runtime: &Runtime, function: &'static str, holder: Holder, ends: [Option<u64>; 2]) {
    let ends = ends
        .into_iter()
        .zip([true, false])
        .filter_map(|(end, is_written)| Some((end?, is_written)));
    // Memory from HIP has checks of its own.
    let is_ordinary = |address| {
        runtime.machine.state.memory.find(Address(address)).is_none()
            && host_memory::is_mapped(address)
    };
    for (address, is_written) in ends.filter(|it| is_ordinary(it.0)) {
        let (site, frame) = (Call::from_outside(function).stack(), StackFrame::holding(address));
        if frame.is_none() {
            heap::watch(address);
        }
        let end = HostEnd { address, is_written, site, frame, freed_at: None };
        runtime.hip_tables().graphs.ends.entry(holder).or_default().push(end);
    }
}

fn judge(function: &'static str, end: &HostEnd) -> Option<Finding> {
    let (fate, label) = match (end.frame, end.freed_at) {
        (Some(frame), _) if frame.has_returned() => {
            let name = sites::frames_at(&[frame.code]).pop().and_then(|it| it.function);
            let name = name.map_or("a function".to_owned(), |it| format!("`{it}`"));
            (format!("a local variable of {name}, which has returned"), None)
        }
        (_, Some(site)) => {
            ("host memory that was freed".to_owned(), Some(sites::label("freed here", site)))
        }
        _ if !host_memory::is_mapped(end.address) => {
            ("host memory that was unmapped".to_owned(), None)
        }
        _ => return None,
    };
    let verb = if end.is_written { "writes" } else { "reads" };
    let mut finding = Finding::new(
        Hazard::MemoryFreedInFlight,
        Severity::Error,
        format!("use after free: a copy in a graph {verb} {fate}"),
    );
    finding.labels.push(sites::label("the copy was put into the graph here", end.site));
    finding.labels.extend(label);
    finding
        .labels
        .push(sites::label("the graph is launched here", Call::from_outside(function).stack()));
    finding.advice = Some("A graph keeps a copy's pointers, and not its data. Keep that memory alive for as long as the graph is launched.".to_owned());
    Some(finding)
}
