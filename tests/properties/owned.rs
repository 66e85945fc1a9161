//! Programs over the owned API give what running their steps one after another gives.

use std::ops::Range;

use doorbell::{
    ArgumentList, Buffer, BufferPool, CommandList, Device, ErrorKind, Grid, Kernel, Queue, Result,
    Rows,
};
use doorbell_sim::{Fault, FaultPoint, Profile, Sim};
use proptest::prelude::*;

use super::{BASIC, Timing, check};

const LEN: usize = 24;
const BUFFERS: usize = 4;
/// The last is on the second GPU.
const QUEUES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Action {
    FillKernel,
    CopyKernel,
    /// The same, with its arguments built at run time.
    ListedArguments,
    /// A list of a fill and a copy is replayed, updated with another value, and replayed again.
    Replay,
    Fill,
    QueueCopy,
    DeviceCopy,
    /// Every other element of the source goes to every other one of the destination.
    Rows,
    /// The destination is dropped, and taken from the pool again.
    Reallocate,
    Write,
    Read,
}

#[derive(Clone, Debug)]
struct Step {
    action: Action,
    queue: usize,
    /// Two different buffers, and ranges of one length in them.
    from: (usize, Range<usize>),
    to: (usize, Range<usize>),
    value: u32,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Action::*;
    let actions = vec![
        FillKernel,
        CopyKernel,
        ListedArguments,
        Replay,
        Fill,
        QueueCopy,
        DeviceCopy,
        Rows,
        Reallocate,
        Write,
        Read,
    ];
    let parts = (
        prop::sample::select(actions),
        0..QUEUES,
        0..BUFFERS,
        1..BUFFERS,
        1..=LEN,
        any::<[u8; 3]>(),
    );
    let step = parts.prop_map(|(action, queue, from, other, len, [source, target, value])| {
        let range = |start: u8| {
            let start = usize::from(start) % (LEN - len + 1);
            start..start + len
        };
        let (from, to) = ((from, range(source)), ((from + other) % BUFFERS, range(target)));
        Step { action, queue, from, to, value: value.into() }
    });
    prop::collection::vec(step, 1..40)
}

/// What each element must be if it can be read, or `None` once a failure has put it in doubt.
type Model = [[Option<u32>; LEN]; BUFFERS];

/// Applies a step, or if it did not `succeed` puts all that it might have written in doubt.
fn apply(model: &mut Model, step: &Step, succeeded: bool) {
    use Action::*;
    let known = |value: Option<u32>| value.filter(|_| succeeded);
    if let Replay = step.action {
        model[step.from.0][step.from.1.clone()].fill(known(Some(step.value + 1)));
    }
    let (source, target) = (model[step.from.0], &mut model[step.to.0]);
    let pairs = step.from.1.clone().zip(step.to.1.clone());
    match step.action {
        FillKernel | Fill | Write => target[step.to.1.clone()].fill(known(Some(step.value))),
        Reallocate => target.fill(known(Some(step.value))),
        Rows => pairs.step_by(2).for_each(|(from, to)| target[to] = known(source[from])),
        Read => {}
        _ => pairs.for_each(|(from, to)| target[to] = known(source[from])),
    }
}

struct Program {
    buffers: Vec<Buffer<Sim, u32>>,
    /// Each with its GPU's `fill` and `copy`.
    queues: Vec<(Queue<Sim>, [Kernel<Sim>; 2])>,
    pool: BufferPool<Sim>,
    gpu: Device<Sim>,
}

impl Program {
    fn new(sim: &Sim) -> Result<Self> {
        let gpus = Device::all(sim)?;
        let (mut buffers, mut queues) = (vec![gpus[0].host_buffer(LEN)?], Vec::new());
        buffers[0].write(&[0; LEN])?;
        // Two share an allocation.
        let (low, high) = gpus[0].zeroed(2 * LEN)?.into_split(LEN)?;
        buffers.extend([low, high, gpus[1].upload(&[0; LEN])?]);
        for gpu in [&gpus[0], &gpus[0], &gpus[1]] {
            let module = gpu.load(BASIC)?;
            queues.push((gpu.queue(4)?, [module.kernel("fill")?, module.kernel("copy")?]));
        }
        Ok(Self { buffers, queues, pool: gpus[0].pool(), gpu: gpus[0].clone() })
    }

    fn run(&mut self, step: &Step) -> Result<()> {
        let (queue, [fill, copy]) = &self.queues[step.queue];
        let (len, value) = (step.to.1.len(), step.value);
        if let Action::Reallocate = step.action {
            let buffer = &mut self.buffers[step.to.0];
            *buffer = self.pool.buffer(queue, LEN)?;
            // It is first used on any queue, and not only on the one that it was taken for.
            return self.queues[len % QUEUES].0.fill(buffer, value).map(drop);
        }
        let [from, to] = self.buffers.get_disjoint_mut([step.from.0, step.to.0]).unwrap();
        let (mut from, mut to) =
            (from.slice_mut(step.from.1.clone())?, to.slice_mut(step.to.1.clone())?);
        let grid = Grid::linear(len);
        // SAFETY: both kernels touch one element of each view for each work-item.
        unsafe {
            match step.action {
                Action::FillKernel => queue.dispatch(fill, grid, (to, value)).map(drop),
                Action::CopyKernel => queue.dispatch(copy, grid, (to, &from)).map(drop),
                Action::ListedArguments => {
                    queue.dispatch(copy, grid, &*ArgumentList::new().push(to).push(&from)).map(drop)
                }
                Action::Replay => {
                    let mut list = CommandList::new(queue);
                    let first = list.record(fill, grid, (&mut from, value))?;
                    list.record(copy, grid, (to, &from))?;
                    list.replay()?;
                    list.update(first, fill, grid, (from, value + 1))?;
                    list.replay().map(drop)
                }
                Action::Fill => queue.fill(&mut to, value).map(drop),
                Action::QueueCopy => queue.copy(&from, &mut to).map(drop),
                Action::DeviceCopy => self.gpu.copy(&from, &mut to).map(drop),
                Action::Rows => {
                    let rows = Rows::new(len.div_ceil(2), 1).source_pitch(2).destination_pitch(2);
                    queue.copy_rows(&from, &mut to, rows).map(drop)
                }
                Action::Write => to.write(&vec![value; len]),
                Action::Read | Action::Reallocate => Ok(()),
            }
        }
    }
}

/// With a `fault`, any call may fail, but a read that succeeds must still be right.
fn matches_the_model(
    timing: &Timing,
    fault: Option<Fault>,
    steps: &[Step],
) -> Result<(), TestCaseError> {
    let sim = fault.into_iter().fold(timing.builder(), |it, fault| it.inject(fault)).build()?;
    let tolerate = |result: Result<()>| match result {
        Err(error) if fault.is_none() => Err(error),
        result => Ok(result.is_ok()),
    };
    let (mut model, mut program) = match Program::new(&sim) {
        Ok(program) => ([[Some(0); LEN]; BUFFERS], program),
        Err(error) => return Ok(tolerate(Err(error)).map(drop)?),
    };
    let compare = |program: &Program, model: &Model, (buffer, range): (usize, Range<usize>)| {
        let mut found = vec![0; range.len()];
        if tolerate(program.buffers[buffer].slice(range.clone())?.read(&mut found))? {
            let expected = &model[buffer][range];
            let agrees =
                found.iter().zip(expected).all(|(&found, it)| it.is_none_or(|it| it == found));
            prop_assert!(agrees, "buffer {buffer} has {found:?}, not {expected:?}");
        }
        Ok(())
    };
    for step in steps {
        apply(&mut model, step, tolerate(program.run(step))?);
        if let Action::Read = step.action {
            compare(&program, &model, step.from.clone())?;
        }
    }
    for (buffer, start) in (0..BUFFERS).flat_map(|it| [0, 8, 16].map(|start| (it, start))) {
        compare(&program, &model, (buffer, start..start + 8))?;
    }
    drop(program);
    // A fault can cost a new buffer its first fill.
    let mut findings = sim.finish();
    findings
        .retain(|it| fault.is_none() || it.hazard != doorbell_sim::Hazard::UninitialisedDownload);
    prop_assert!(findings.is_empty(), "{}", findings[0]);
    Ok(())
}

#[test]
fn work_on_views_of_several_queues_and_gpus_runs_as_if_in_sequence() {
    check(150, (Timing::any(), steps()), |(timing, steps)| {
        matches_the_model(&timing, None, &steps)
    });
}

#[test]
fn under_faults_a_read_fails_or_is_right() {
    use FaultPoint::*;
    let points = prop::sample::select(vec![Allocation, Signal, Copy, KillQueue, Trap]);
    check(250, (Timing::any(), points, 1..25_u64, steps()), |(timing, point, nth, steps)| {
        matches_the_model(&timing, Some(Fault::Nth(point, nth)), &steps)
    });
}

/// Each step takes a buffer for a queue or, if its slot has one, checks and drops that.
#[test]
fn a_pools_buffers_keep_their_contents_while_others_come_and_go() {
    const MEMORY: usize = 256 << 10;
    let step = (0..12_usize, 0..2_usize, prop_oneof![0..100_usize, 0..MEMORY / 16], any::<u8>());
    check(60, (Timing::any(), prop::collection::vec(step, 1..60)), |(timing, steps)| {
        let mut profile = Profile::default();
        profile.device_memory = MEMORY as u64;
        let sim = timing.builder().device(profile).build()?;
        let gpu = Device::first(&sim)?;
        let (pool, queues) = (gpu.pool(), [gpu.queue(64)?, gpu.queue(64)?]);
        let (mut slots, mut checks) = ([const { None }; 12], Vec::new());
        for (tag, (slot, queue, len, chance)) in (1_u32..).zip(steps) {
            if let Some((buffer, tag)) = slots[slot].take() {
                // The copy is still waiting or running as the buffer is dropped.
                let mut seen = gpu.host_buffer(Buffer::len(&buffer))?;
                queues[queue].copy(&buffer, &mut seen)?;
                checks.push((seen, tag));
                continue;
            }
            match pool.buffer::<u32>(&queues[queue], len) {
                Ok(mut buffer) => {
                    queues[queue ^ usize::from(chance < 64)].fill(&mut buffer, tag)?;
                    slots[slot] = Some((buffer, tag));
                }
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::OutOfMemory),
            }
            if chance > 240 {
                pool.trim();
            }
        }
        for (buffer, tag) in checks.into_iter().chain(slots.into_iter().flatten()) {
            prop_assert!(buffer.to_vec()?.iter().all(|&value| value == tag));
        }
        prop_assert_eq!(pool.used(), 0);
        pool.trim();
        prop_assert_eq!(pool.reserved(), 0);
        drop((queues, pool, gpu));
        let findings = sim.finish();
        prop_assert!(findings.is_empty(), "{}", findings[0]);
        Ok(())
    });
}
