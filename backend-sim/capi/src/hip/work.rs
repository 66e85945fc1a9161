//! Counts the copies that the program asks of HIP, and notes its latest call. This is done with
//! checks off too.
//!
//! A copy counts when its call succeeds. One in a graph counts at each launch of that graph, and not
//! when it is captured.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use super::library::{Arguments, Hip, result};
use crate::base::lock;
use crate::base::sites::Call;
use crate::process::current::with_runtime;
use crate::process::latest_call;
use crate::runtime::Runtime;

/// A release's values of `hipGraphNodeType`.
pub(super) struct NodeTypes {
    copies: &'static [c_int],
    child_graph: c_int,
}

pub(super) const OF_HIP_5_2: NodeTypes = NodeTypes { copies: &[2, 9, 10, 11], child_graph: 5 };
pub(super) const OF_HIP_6_AND_7: NodeTypes = NodeTypes { copies: &[1, 12, 13], child_graph: 4 };

/// What a function means for the count.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Other,
    Copy,
    /// The argument of this index says how many copies.
    Batch(usize),
    BeginCapture,
    EndCapture,
    Instantiate,
    LaunchGraph,
}

impl Role {
    fn of(function: &str) -> Self {
        let starts = |prefix| function.starts_with(prefix);
        match function {
            "hipMemcpyBatchAsync" => Self::Batch(6),
            "hipMemcpy3DBatchAsync" => Self::Batch(0),
            _ if starts("hipMemcpy") || starts("hipDrvMemcpy") => Self::Copy,
            _ if starts("hipStreamBeginCapture") => Self::BeginCapture,
            _ if starts("hipStreamEndCapture") => Self::EndCapture,
            _ if starts("hipGraphInstantiate") => Self::Instantiate,
            _ if starts("hipGraphLaunch") => Self::LaunchGraph,
            _ => Self::Other,
        }
    }
}

type GetNodes = unsafe extern "C" fn(u64, *mut u64, *mut usize) -> c_int;
type Get<T> = unsafe extern "C" fn(u64, *mut T) -> c_int;

struct Counter {
    /// By the function's number.
    roles: Vec<Role>,
    types: NodeTypes,
    get_nodes: GetNodes,
    get_type: Get<c_int>,
    get_child_graph: Get<u64>,
    graphs: Mutex<Graphs>,
}

#[derive(Default)]
struct Graphs {
    /// The copies in each executable graph.
    copies: BTreeMap<u64, u64>,
    open_captures: u64,
    /// The copies that were asked for while a capture was open, less those found in its graph.
    undecided: u64,
}

static COUNTER: OnceLock<Counter> = OnceLock::new();

thread_local! {
    /// HIP calls some of its own functions, and only the outermost is the program's.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static ERROR_BEFORE: Cell<c_int> = const { Cell::new(0) };
}

pub(super) fn attach(call: Call, hip: &Hip, runtime: &Runtime, types: NodeTypes) -> Option<()> {
    // SAFETY: these are the signatures that HIP's headers give.
    let (get_nodes, get_type, get_child_graph) = unsafe {
        (
            transmute::<*mut c_void, GetNodes>(call.callers_symbol(c"hipGraphGetNodes")?),
            transmute::<*mut c_void, Get<_>>(call.callers_symbol(c"hipGraphNodeGetType")?),
            transmute::<*mut c_void, Get<_>>(
                call.callers_symbol(c"hipGraphChildGraphNodeGetGraph")?,
            ),
        )
    };
    let role = |number| hip.function(number).map_or(Role::Other, Role::of);
    let (roles, graphs) = ((0..hip.function_count()).map(role).collect(), Mutex::default());
    COUNTER.get_or_init(|| Counter { roles, types, get_nodes, get_type, get_child_graph, graphs });
    runtime.traced_copies.get_or_init(Default::default);
    Some(())
}

fn function(number: u32) -> Option<(&'static Hip, &'static str, Role)> {
    let hip = Hip::get()?;
    Some((hip, hip.function(number)?, *COUNTER.get()?.roles.get(number as usize)?))
}

pub(super) fn enter(number: u32) {
    let Some((hip, function, role)) = function(number) else { return };
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        latest_call::enter_hip(function);
        if role != Role::Other {
            ERROR_BEFORE.set(hip.last_error());
        }
    }
}

/// This must come before the checks hear of the call's end, so that they take the calls which it
/// makes for HIP's own.
pub(super) fn exit(number: u32, arguments: &Arguments) {
    let Some(((hip, _, role), counter)) = function(number).zip(COUNTER.get()) else { return };
    if DEPTH.get() == 1 {
        if role != Role::Other {
            // HIP 7 keeps an earlier error until the program reads it.
            let has_succeeded = [0, ERROR_BEFORE.get()].contains(&hip.last_error());
            let copies = counter.copies_made(role, arguments, has_succeeded);
            with_runtime(|runtime| Some(runtime.traced_copies.get()?.fetch_add(copies, Relaxed)));
        }
        latest_call::exit_hip();
    }
    DEPTH.set(DEPTH.get().saturating_sub(1));
}

impl Counter {
    fn copies_made(&self, role: Role, arguments: &Arguments, has_succeeded: bool) -> u64 {
        let graphs = &mut *lock(&self.graphs);
        // SAFETY: each call that this is used for stores a handle through that argument.
        let stored = |index| unsafe { result(&arguments[index..]) }.filter(|&it| it != 0);
        match role {
            Role::EndCapture => {
                let graph = has_succeeded.then(|| stored(1)).flatten();
                let captured = graph.map_or(0, |graph| self.copies_in(graph));
                graphs.undecided = graphs.undecided.saturating_sub(captured);
                graphs.open_captures = graphs.open_captures.saturating_sub(1);
            }
            _ if !has_succeeded => {}
            Role::Other => {}
            Role::Copy => graphs.undecided += 1,
            Role::Batch(index) => {
                graphs.undecided = graphs.undecided.saturating_add(arguments[index])
            }
            Role::BeginCapture => graphs.open_captures += 1,
            Role::Instantiate => {
                graphs.copies.extend(stored(0).map(|it| (it, self.copies_in(arguments[2]))));
            }
            Role::LaunchGraph => graphs.undecided += graphs.copies.get(&arguments[0]).unwrap_or(&0),
        }
        if graphs.open_captures == 0 { std::mem::take(&mut graphs.undecided) } else { 0 }
    }

    fn copies_in(&self, graph: u64) -> u64 {
        let mut count = 0;
        // SAFETY: HIP checks the handle, and with no array it only counts.
        unsafe { (self.get_nodes)(graph, ptr::null_mut(), &mut count) };
        let mut nodes = vec![0; count];
        // SAFETY: the array has room for `count` handles.
        if count == 0 || unsafe { (self.get_nodes)(graph, nodes.as_mut_ptr(), &mut count) } != 0 {
            return 0;
        }
        let copies_of = |&node: &u64| {
            let (mut kind, mut child) = (-1, 0);
            // SAFETY: HIP has just given this handle, and the results have room.
            let is_graph = unsafe {
                (self.get_type)(node, &mut kind);
                kind == self.types.child_graph && (self.get_child_graph)(node, &mut child) == 0
            };
            if is_graph { self.copies_in(child) } else { self.types.copies.contains(&kind).into() }
        };
        nodes.iter().take(count).map(copies_of).sum()
    }
}
