//! What is known of a HIP program's graphs.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use doorbell_sim::internal::Site;
use doorbell_sim::internal::stream::{Action, Graph, Node, Transfer};
use rustc_hash::FxHashMap;

use crate::base::host_memory::StackFrame;

#[derive(Default)]
pub(crate) struct Graphs {
    /// The nodes that copy or fill, by handle. HIP cannot be asked what most of them do.
    pub(crate) copies: FxHashMap<u64, Arc<NodeCopy>>,
    /// The id of the capture that each graph was made from.
    pub(crate) captures: FxHashMap<u64, u64>,
    pub(crate) executables: FxHashMap<u64, Executable>,
    /// The ends that the heap is watched for, by address.
    pub(crate) heap_ends: BTreeMap<u64, Vec<Weak<HostEnd>>>,
}

pub(crate) struct NodeCopy {
    pub(crate) transfer: Transfer,
    /// No end is a GPU's, so HIP may do it by itself as the graph is launched.
    pub(crate) is_on_host: bool,
    pub(crate) host_ends: Vec<Arc<HostEnd>>,
}

/// An end of a copy that is in the program's ordinary memory.
pub(crate) struct HostEnd {
    pub(crate) address: u64,
    pub(crate) is_written: bool,
    /// Where the copy was put into the graph.
    pub(crate) site: Site,
    pub(crate) frame: Option<StackFrame>,
    pub(crate) freed_at: OnceLock<Site>,
}

/// A graph's nodes, each after its dependencies.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) steps: Vec<Step>,
}

pub(crate) struct Step {
    /// The handle by which the program updates it.
    pub(crate) node: u64,
    /// The indices of its dependencies.
    pub(crate) after: Vec<usize>,
    pub(crate) body: Body,
    pub(crate) is_enabled: bool,
}

pub(crate) enum Body {
    Action(Action),
    Copy(Arc<NodeCopy>),
    Child(Plan),
    /// It may order work in a way that is not known.
    Unknown,
}

pub(crate) struct Executable {
    plan: Plan,
    capture: Option<u64>,
    /// Made again after each update.
    launch: Option<Launch>,
}

/// What a launch of an executable graph does.
#[derive(Clone, Default)]
pub(crate) struct Launch {
    pub(crate) graph: Arc<Graph>,
    pub(crate) host_ends: Vec<Arc<HostEnd>>,
    /// How many of its nodes copy.
    pub(crate) copies: u64,
    /// The nodes whose transfers have no end on a GPU.
    pub(crate) on_host: Vec<usize>,
    pub(crate) calls_back: bool,
    pub(crate) has_unknown: bool,
}

impl Graphs {
    pub(crate) fn note_freed(&mut self, addresses: &[u64], site: Site) {
        let ends = addresses.iter().filter_map(|it| self.heap_ends.remove(it)).flatten();
        ends.filter_map(|it| it.upgrade()).for_each(|end| _ = end.freed_at.set(site));
    }
}

impl Executable {
    pub(crate) fn new(plan: Plan, capture: Option<u64>) -> Self {
        Self { plan, capture, launch: None }
    }

    /// Takes over what the nodes of a graph of the same shape do.
    pub(crate) fn update(&mut self, mut plan: Plan, capture: Option<u64>) {
        plan.take_handles(&self.plan);
        *self = Self::new(plan, capture);
    }

    /// Changes one node. If there is no such node, nothing is known of the graph any more.
    pub(crate) fn change(&mut self, node: u64, change: impl FnOnce(&mut Step)) {
        self.launch = None;
        match self.plan.find(node) {
            Some(step) => change(step),
            None => self.plan.steps.push(Step {
                node: 0,
                after: Vec::new(),
                body: Body::Unknown,
                is_enabled: true,
            }),
        }
    }

    pub(crate) fn launch(&mut self) -> Launch {
        let made = self.launch.get_or_insert_with(|| {
            let (mut launch, mut nodes) = (Launch::default(), Vec::new());
            self.plan.flatten(&[], &mut nodes, &mut launch);
            Launch { graph: Arc::new(Graph { nodes, capture: self.capture }), ..launch }
        });
        made.clone()
    }
}

impl Plan {
    fn find(&mut self, node: u64) -> Option<&mut Step> {
        self.steps.iter_mut().find_map(|step| {
            if step.node == node {
                return Some(step);
            }
            if let Body::Child(child) = &mut step.body { child.find(node) } else { None }
        })
    }

    /// An update leaves each node with its old handle, and enabled or not as it was.
    pub(crate) fn take_handles(&mut self, old: &Self) {
        for (step, old) in self.steps.iter_mut().zip(&old.steps) {
            (step.node, step.is_enabled) = (old.node, old.is_enabled);
            if let (Body::Child(child), Body::Child(old)) = (&mut step.body, &old.body) {
                child.take_handles(old);
            }
        }
    }

    /// Adds its nodes after those at `entry`, and gives their indices. A child graph ends in an empty node.
    fn flatten(&self, entry: &[usize], nodes: &mut Vec<Node>, launch: &mut Launch) -> Vec<usize> {
        let mut indices = Vec::<usize>::new();
        for step in &self.steps {
            let mut after = Vec::from_iter(step.after.iter().map(|&it| indices[it]));
            if after.is_empty() {
                after.extend(entry);
            }
            let action = match &step.body {
                _ if !step.is_enabled => Action::Empty,
                Body::Action(action) => action.clone(),
                Body::Copy(copy) => {
                    launch.host_ends.extend(copy.host_ends.iter().cloned());
                    launch.copies += u64::from(!copy.transfer.is_fill);
                    launch.on_host.extend(copy.is_on_host.then_some(nodes.len()));
                    Action::Transfer(copy.transfer.clone())
                }
                Body::Child(child) => {
                    let inner = child.flatten(&after, nodes, launch);
                    after.extend(inner);
                    Action::Empty
                }
                Body::Unknown => {
                    launch.has_unknown = true;
                    Action::Opaque
                }
            };
            launch.calls_back |= matches!(action, Action::Callback);
            indices.push(nodes.len());
            nodes.push(Node { after, action });
        }
        indices
    }
}
