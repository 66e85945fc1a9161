//! Reads a graph from HIP: its nodes, their edges, and what each does.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use doorbell::code_object::ArgumentKind;
use doorbell_sim::internal::stream::{Action, KernelLaunch};
use rustc_hash::FxHashMap;

use super::executables::{Body, Plan, Step};
use super::library::{Hip, NodeKind};
use super::meaning::Pointer;
use super::objects::objects;
use crate::runtime::Runtime;

/// A kernel's name, and the offset and size of each explicit argument.
type Layout = (String, Vec<(usize, usize)>);

pub(super) struct Reader<'a> {
    runtime: &'a Runtime,
    hip: &'a Hip,
    /// By a node's function.
    layouts: FxHashMap<u64, Option<Layout>>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(runtime: &'a Runtime, hip: &'a Hip) -> Self {
        Self { runtime, hip, layouts: FxHashMap::default() }
    }

    pub(super) fn plan(&mut self, graph: u64) -> Plan {
        let nodes = self.hip.nodes(graph);
        let indices = FxHashMap::from_iter(nodes.iter().copied().zip(0..));
        let (mut before, mut after) =
            (vec![Vec::new(); nodes.len()], vec![Vec::new(); nodes.len()]);
        for (from, to) in self.hip.edges(graph) {
            if let Some((&from, &to)) = indices.get(&from).zip(indices.get(&to)) {
                Vec::<usize>::push(&mut before[to], from);
                Vec::<usize>::push(&mut after[from], to);
            }
        }
        // Of the nodes whose dependencies are all placed, the one that HIP lists first comes next.
        let mut unplaced = Vec::from_iter(before.iter().map(Vec::len));
        let mut ready =
            BinaryHeap::from_iter((0..nodes.len()).filter(|&it| unplaced[it] == 0).map(Reverse));
        let (mut places, mut steps) = (vec![0; nodes.len()], Vec::new());
        while let Some(Reverse(index)) = ready.pop() {
            places[index] = steps.len();
            let (node, after_these) =
                (nodes[index], before[index].iter().map(|&it| places[it]).collect());
            steps.push(Step { node, after: after_these, body: self.body(node), is_enabled: true });
            for &next in &after[index] {
                unplaced[next] -= 1;
                ready.extend((unplaced[next] == 0).then_some(Reverse(next)));
            }
        }
        Plan { steps }
    }

    fn body(&mut self, node: u64) -> Body {
        Body::Action(match self.hip.node_kind(node) {
            NodeKind::Kernel(parameters) => self.kernel(Pointer(parameters.as_ptr() as u64)),
            NodeKind::Transfer => match objects().graphs.copies.get(&node) {
                Some(copy) => return Body::Copy(copy.clone()),
                None => Action::Opaque,
            },
            NodeKind::Callback => Action::Callback,
            NodeKind::Child(graph) => return Body::Child(self.plan(graph)),
            NodeKind::Empty => Action::Empty,
            NodeKind::Wait(event) => Action::Wait(event),
            NodeKind::Record(event) => Action::Record(event),
            NodeKind::Unknown => return Body::Unknown,
        })
    }

    /// The action of a `hipKernelNodeParams` that HIP has accepted.
    pub(super) fn kernel(&mut self, parameters: Pointer) -> Action {
        let [extra, function, xy, z, each] = [2, 3, 4, 5, 6].map(|word| parameters.word(word));
        let layout = self
            .layouts
            .entry(function)
            .or_insert_with(|| layout(self.runtime, self.hip.kernel_name(function)?));
        let Some((name, layout)) = layout.clone() else { return Action::Opaque };
        // `extra` is a list of keys and values, and starts with the buffer and the address of its size.
        let (buffer, buffer_size) = (Pointer(extra).word(1), Pointer(Pointer(extra).word(3)));
        let argument = |(index, (offset, size)): (usize, (usize, usize))| {
            let start = match each {
                0 => {
                    ((offset + size) as u64 <= buffer_size.word(0)).then(|| buffer + offset as u64)
                }
                _ => Some(Pointer(each).word(index)).filter(|&it| it != 0),
            };
            // SAFETY: HIP has just copied an argument of that size from there, or made it itself.
            let bytes = unsafe { std::slice::from_raw_parts(start? as *const u8, size) };
            Some((offset, bytes.to_vec()))
        };
        let arguments = layout.into_iter().enumerate().map(argument).collect::<Option<_>>();
        let groups = [xy as u32, (xy >> 32) as u32, z as u32];
        arguments.map_or(Action::Opaque, |arguments| {
            Action::Kernel(KernelLaunch { name, groups, arguments })
        })
    }
}

/// `None` unless all loaded kernels of this name agree.
fn layout(runtime: &Runtime, name: String) -> Option<Layout> {
    let (descriptor, executables) =
        (format!("{name}.kd"), runtime.machine.state.code.executables());
    let symbols = executables.iter().flat_map(|executable| {
        runtime
            .visible
            .iter()
            .filter_map(|&agent| executable.symbol(&descriptor, Some(agent))?.1.kernel)
    });
    let mut layouts = symbols.map(|kernel| {
        let explicit = kernel
            .arguments
            .iter()
            .flatten()
            .filter(|it| !matches!(it.kind, ArgumentKind::Hidden(_)));
        Vec::from_iter(explicit.map(|it| (it.offset as usize, it.size as usize)))
    });
    let first = layouts.next()?;
    layouts.all(|it| it == first).then_some((name, first))
}
