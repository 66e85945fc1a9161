//! What a program means, worked out the slow and obvious way from the HSA rules. It shares nothing
//! with the simulator: there are no clocks here, only a graph and its transitive closure.

use std::collections::BTreeSet;

use doorbell::aql::{FenceScope, PacketType};
use doorbell_sim::strategy::{Operation, Program};

/// The final buffer and the host's reads, with the operations run one by one.
pub(crate) fn run_in_order(program: &Program) -> (Vec<u32>, Vec<Vec<u32>>) {
    let (mut memory, mut reads) = (Vec::from_iter(0..program.words as u32), Vec::new());
    for operation in program.operations.iter().cloned() {
        match operation {
            Operation::FillKernel { to, value, .. } | Operation::HostWrite(to, value) => {
                memory[to].fill(value);
            }
            Operation::CopyKernel { from, to, .. } | Operation::Copy { from, to, .. } => {
                memory.copy_within(from, to.start);
            }
            Operation::HostRead(from) => reads.push(memory[from].to_vec()),
            _ => {}
        }
    }
    (memory, reads)
}

/// The moments of one operation, in order. A kernel acquires at `Launch`, and a barrier packet at
/// `Ready`, once its dependencies are met. Both release at `End`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    Submit,
    Launch,
    Ready,
    End,
}

type Node = (usize, Moment);

/// What a barrier-OR is taken to come after. Any one run lies between the two.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Or {
    /// Only what all its dependencies come after.
    Least,
    /// All its dependencies.
    Most,
}

pub(crate) struct Graph<'a> {
    program: &'a Program,
    /// For each moment of each operation, itself and everything that happens before it.
    pasts: Vec<[BTreeSet<Node>; 4]>,
}

impl<'a> Graph<'a> {
    pub(crate) fn new(program: &'a Program, or: Or) -> Self {
        use Moment::*;
        let mut graph = Self { program, pasts: Vec::new() };
        let mut host = BTreeSet::new();
        for (index, operation) in program.operations.iter().enumerate() {
            let awaited = operation.dependencies().iter().map(|&it| graph.past((it, End)).clone());
            let is_or =
                operation.packet().and_then(|it| it.1.packet_type()) == Some(PacketType::BarrierOr);
            let awaited = match is_or && or == Or::Least {
                true => awaited.reduce(|one, other| &one & &other).unwrap_or_default(),
                false => awaited.flatten().collect(),
            };

            host.insert((index, Submit));
            let mut launch = host.clone();
            launch.insert((index, Launch));
            if let Some((queue, header)) = operation.packet() {
                for (earlier, old) in program.operations[..index].iter().enumerate() {
                    if old.packet().is_some_and(|it| it.0 == queue) {
                        let blocks = header.barrier() || matches!(old, Operation::Barrier { .. });
                        launch.extend(graph.past((earlier, if blocks { End } else { Launch })));
                    }
                }
            }
            let mut ready = &launch | &awaited;
            ready.insert((index, Ready));
            let mut end = ready.clone();
            end.insert((index, End));
            let next_host = if operation.has_signal() { host.clone() } else { end.clone() };
            graph.pasts.push([std::mem::replace(&mut host, next_host), launch, ready, end]);
        }
        graph
    }

    fn past(&self, (index, moment): Node) -> &BTreeSet<Node> {
        &self.pasts[index][moment as usize]
    }

    fn leads(&self, from: Node, to: Node) -> bool {
        self.past(to).contains(&from)
    }

    /// Whether `first` has ended before `second` touches memory.
    pub(crate) fn orders(&self, first: usize, second: usize) -> bool {
        self.leads((first, Moment::End), (second, Moment::Ready))
    }

    /// The pairs that touch one word, with at least one writing, in no order.
    pub(crate) fn races(&self) -> Vec<(usize, usize)> {
        let all = &self.program.operations;
        let clobbers = |writer: &Operation, other: &Operation| {
            writer.writes().any(|it| other.reads().contains(&it) || other.writes().contains(&it))
        };
        let pairs = (0..all.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        pairs
            .filter(|&(a, b)| clobbers(&all[a], &all[b]) || clobbers(&all[b], &all[a]))
            .filter(|&(a, b)| !self.orders(a, b))
            .collect()
    }

    /// The writers and readers of a race-free program that lack fences between them.
    pub(crate) fn stale_reads(&self) -> Vec<(usize, usize)> {
        let all = &self.program.operations;
        let reads = (0..all.len()).flat_map(|it| all[it].reads().map(move |word| (it, word)));
        let last_writer = |(reader, word)| {
            Some((all[..reader].iter().rposition(|it| it.writes().contains(&word))?, reader))
        };
        let pairs: BTreeSet<_> = reads.filter_map(last_writer).collect();
        pairs.into_iter().filter(|&(writer, reader)| !self.is_visible(writer, reader)).collect()
    }

    /// The GPU of a packet. The host and the copy engines have none.
    fn gpu(&self, index: usize) -> Option<usize> {
        Some(self.program.queues[self.program.operations[index].packet()?.0].gpu)
    }

    /// Whether some release after the write leads to some acquire before the read.
    fn is_visible(&self, writer: usize, reader: usize) -> bool {
        use Moment::*;
        let all = &self.program.operations;
        let same_gpu = self.gpu(writer) == self.gpu(reader);
        let needed = if same_gpu { FenceScope::Agent } else { FenceScope::System };
        // The host and the copy engines supply their own fences, at system scope.
        let fences = |side: usize| {
            let on_side = move |&it: &usize| {
                it == side || self.gpu(it).is_some() && self.gpu(it) == self.gpu(side)
            };
            (0..all.len()).filter(on_side).map(|it| match all[it].packet() {
                Some((_, header)) => (it, header.acquire().unwrap(), header.release().unwrap()),
                None => (it, FenceScope::System, FenceScope::System),
            })
        };
        let mut releases = fences(writer)
            .filter(|&(it, _, scope)| scope >= needed && self.leads((writer, End), (it, End)));
        releases.any(|(releaser, ..)| {
            fences(reader).any(|(acquirer, scope, _)| {
                let is_kernel =
                    all[acquirer].packet().is_some() && !all[acquirer].writes().is_empty();
                let (release, acquire) =
                    ((releaser, End), (acquirer, if is_kernel { Launch } else { Ready }));
                // What reached the host before a later submission needs only an agent acquire.
                let through_host = (0..all.len()).any(|it| {
                    self.leads(release, (it, Submit)) && self.leads((it, Submit), acquire)
                });
                scope >= if through_host { FenceScope::Agent } else { needed }
                    && self.leads(release, acquire)
                    && self.leads(acquire, (reader, Ready))
            })
        })
    }
}
