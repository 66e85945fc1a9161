//! Makes programs from independent drafts, so that dropping any draft still leaves a program.

use std::ops::Range;

use doorbell::aql::{FenceScope, Header, PacketType};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::headers;
use super::program::{Operation, Program, QueueShape};
use crate::base::overlap;

const WORDS: usize = 32;
const MAX_RANGE: usize = 6;
const MAX_QUEUES: usize = 4;
const BARRIER_DEPENDENCIES: usize = 5;

/// Programs of `draws` random operations or fewer, on up to four queues of `gpus` GPUs, with the
/// waits and barriers that make them free of races and stale reads.
///
/// Each gives the result that running its operations one by one would.
///
/// # Panics
/// If `gpus` is zero.
#[track_caller]
pub fn legal_programs(draws: usize, gpus: usize) -> impl Strategy<Value = Program> + Clone {
    drafted(draws, gpus, 0.0)
}

/// As [`legal_programs`], but some operations take no care over their order or fences. Such a
/// program still ends, and may race or read stale data.
///
/// # Panics
/// If `gpus` is zero.
#[track_caller]
pub fn programs(draws: usize, gpus: usize) -> impl Strategy<Value = Program> + Clone {
    prop_oneof![drafted(draws, gpus, 0.2), drafted(draws, gpus, 0.9)]
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    FillKernel,
    CopyKernel,
    Copy,
    And,
    Or,
    Wait,
    HostRead,
    HostWrite,
}

#[derive(Clone, Debug)]
struct Draft {
    kind: Kind,
    queue: Index,
    header: Header,
    len: usize,
    places: [Index; 2],
    after: Vec<Index>,
    /// Whether the host, and not the device, waits for conflicting work.
    host_waits: bool,
    skips_order: bool,
    skips_fences: bool,
}

#[track_caller]
fn drafted(draws: usize, gpus: usize, careless: f64) -> impl Strategy<Value = Program> + Clone {
    use Kind::*;
    use proptest::bool::weighted;
    assert!(gpus > 0, "a program needs a GPU");
    let queue = (0..gpus, select(&[64, 8, 4, 2][..]));
    let queues = vec(queue.prop_map(|(gpu, size)| QueueShape { gpu, size }), 1..=MAX_QUEUES);
    let kind = prop_oneof![
        6 => select(&[FillKernel, CopyKernel][..]),
        4 => select(&[Copy, And][..]),
        3 => select(&[Or, Wait, HostRead, HostWrite][..]),
    ];
    let what = (kind, any::<Index>(), headers(PacketType::KernelDispatch), 1..=MAX_RANGE);
    let how = (weighted(0.15), weighted(careless), weighted(careless));
    let draft = (what, any::<[Index; 2]>(), vec(any::<Index>(), 0..=3), how).prop_map(
        |((kind, queue, header, len), places, after, (host_waits, skips_order, skips_fences))| {
            Draft { kind, queue, header, len, places, after, host_waits, skips_order, skips_fences }
        },
    );
    (queues, vec(draft, 0..=draws)).prop_map(|(queues, drafts)| {
        let mut program = Program { words: WORDS, queues, operations: Vec::new() };
        drafts.iter().for_each(|draft| draft.add_to(&mut program));
        program
    })
}

impl Draft {
    fn add_to(&self, program: &mut Program) {
        let Some(mut operation) = self.operation(program) else { return };
        let mut conflicts =
            if self.skips_order { Vec::new() } else { conflicts(program, &operation) };
        let operations = &mut program.operations;
        match &mut operation {
            _ if self.host_waits => {}
            Operation::Copy { after, .. } => after.append(&mut conflicts),
            Operation::FillKernel { queue, header, .. }
            | Operation::CopyKernel { queue, header, .. } => {
                let elsewhere =
                    |it: &usize| operations[*it].packet().is_none_or(|it| it.0 != *queue);
                let others: Vec<_> = conflicts.iter().copied().filter(elsewhere).collect();
                *header = header.with_barrier(header.barrier() || others.len() < conflicts.len());
                conflicts.clear();
                // As HIP's do, these only wait: they have no barrier bit and no fences.
                let wait = Header::new(PacketType::BarrierAnd)
                    .with_barrier(false)
                    .with_fences(FenceScope::None, FenceScope::None);
                operations.extend(others.chunks(BARRIER_DEPENDENCIES).map(|after| {
                    Operation::Barrier { queue: *queue, header: wait, after: after.to_vec() }
                }));
            }
            _ => {}
        }
        operations.extend(conflicts.into_iter().map(Operation::Wait));
        operations.push(operation);
    }

    fn operation(&self, program: &Program) -> Option<Operation> {
        let earlier = &program.operations;
        let work: Vec<_> = (0..earlier.len()).filter(|&it| earlier[it].has_signal()).collect();
        let picked = self.after.iter().filter(|_| !work.is_empty());
        let after: Vec<_> = picked.map(|it| *it.get(&work)).collect();
        let (queue, (from, to)) = (self.queue.index(program.queues.len()), self.ranges());
        let value = (WORDS + earlier.len()) as u32;
        let header = match self.skips_fences {
            true => self.header,
            false => self.header.with_fences(FenceScope::System, FenceScope::System),
        };
        let barrier = |packet_type, after| {
            let header = Header(self.header.0 & !0xff | packet_type as u16);
            Operation::Barrier { queue, header, after }
        };
        Some(match self.kind {
            Kind::FillKernel => Operation::FillKernel { queue, header, to, value },
            Kind::CopyKernel => Operation::CopyKernel { queue, header, from, to },
            Kind::Copy => Operation::Copy { from, to, after },
            Kind::Or if !after.is_empty() => barrier(PacketType::BarrierOr, after),
            Kind::And | Kind::Or => barrier(PacketType::BarrierAnd, after),
            Kind::Wait => Operation::Wait(*after.first()?),
            Kind::HostRead => Operation::HostRead(from),
            Kind::HostWrite => Operation::HostWrite(to, value),
        })
    }

    /// Two ranges that do not overlap.
    fn ranges(&self) -> (Range<usize>, Range<usize>) {
        let starts = 0..=WORDS - self.len;
        let from = self.places[0].index(starts.end() + 1);
        let clear: Vec<_> = starts.filter(|it| it.abs_diff(from) >= self.len).collect();
        let to = *self.places[1].get(&clear);
        (from..from + self.len, to..to + self.len)
    }
}

/// The earlier packets and copies that `new` must come after.
fn conflicts(program: &Program, new: &Operation) -> Vec<usize> {
    let mut found = Vec::new();
    for word in (0..program.words).map(|it| it..it + 1) {
        let (reads, writes) = (overlap(&word, &new.reads()), overlap(&word, &new.writes()));
        for (index, old) in program.operations.iter().enumerate().rev() {
            let overwrote = overlap(&word, &old.writes());
            if overwrote && (reads || writes) || writes && overlap(&word, &old.reads()) {
                found.extend(old.has_signal().then_some(index));
            }
            // The last writer came after everything before it.
            if overwrote {
                break;
            }
        }
    }
    found.sort_unstable();
    found.dedup();
    found
}
