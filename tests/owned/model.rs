//! Programs over the owned API give what running their steps one after another gives.

use std::ops::Range;

use doorbell::{
    ArgumentList, Buffer, BufferPool, CommandList, Device, Grid, Kernel, Queue, Result, Rows,
    Runtime,
};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::BASIC;
use crate::backend::{Setup, scenario};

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
pub(crate) struct Step {
    action: Action,
    queue: usize,
    /// Two different buffers, and ranges of one length in them.
    from: (usize, Range<usize>),
    to: (usize, Range<usize>),
    value: u32,
}

pub(crate) fn steps() -> impl Strategy<Value = Vec<Step>> {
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

struct Program<R: Runtime> {
    buffers: Vec<Buffer<R, u32>>,
    /// Each with its GPU's `fill` and `copy`.
    queues: Vec<(Queue<R>, [Kernel<R>; 2])>,
    pool: BufferPool<R>,
    gpu: Device<R>,
}

impl<R: Runtime> Program<R> {
    fn new(runtime: &R) -> Result<Self> {
        let gpus = Device::all(runtime)?;
        let (mut buffers, mut queues) = (vec![gpus[0].host_buffer(LEN)?], Vec::new());
        buffers[0].write(&[0; LEN])?;
        // Two share an allocation.
        let (low, high) = gpus[0].zeroed(2 * LEN)?.into_split(LEN)?;
        buffers.extend([low, high, gpus[1].upload(&[0; LEN])?]);
        for gpu in [&gpus[0], &gpus[0], &gpus[1]] {
            let module = gpu.load(BASIC)?;
            queues.push((
                gpu.queue(gpu.info().queue_min_size.max(4))?,
                [module.kernel("fill")?, module.kernel("copy")?],
            ));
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

/// If calls `may_fail`, a read that succeeds must still be right. Gives the number that failed.
pub(crate) fn compare<R: Runtime>(
    runtime: &R,
    may_fail: bool,
    steps: &[Step],
) -> Result<usize, TestCaseError> {
    let failures = std::cell::Cell::new(0);
    let tolerate = |result: Result<()>| match result {
        Err(error) if !may_fail => Err(error),
        result => {
            failures.update(|it| it + usize::from(result.is_err()));
            Ok(result.is_ok())
        }
    };
    let (mut model, mut program) = match Program::new(runtime) {
        Ok(program) => ([[Some(0); LEN]; BUFFERS], program),
        Err(error) => return Ok(tolerate(Err(error)).map(|_| 1)?),
    };
    let compare = |program: &Program<R>, model: &Model, (buffer, range): (usize, Range<usize>)| {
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
    Ok(failures.get())
}

/// Runs the same few programs on either backend, one after another. A fault must strike in one of them.
fn programs(profile: &'static str, inject: Option<&'static str>) {
    // A fault can cost a new buffer its first fill.
    let may_warn = inject.and(Some("uninitialised-download"));
    scenario(Setup { profile, gpus: 2, inject, may_warn, ..Setup::default() }, |runtime| {
        let (mut runner, mut failures) = (TestRunner::deterministic(), 0);
        for _ in 0..6 {
            let steps = steps().new_tree(&mut runner).unwrap().current();
            let outcome = compare(runtime, inject.is_some(), &steps);
            failures += outcome.unwrap_or_else(|why| panic!("{why}, after {steps:#?}"));
        }
        assert_eq!(failures > 0, inject.is_some());
        Ok(())
    });
}

#[test]
fn random_programs_run_as_if_in_sequence() {
    programs("", None);
}

#[test]
fn so_they_do_with_a_large_bar() {
    programs("large_bar = true", None);
}

#[test]
fn a_read_fails_or_is_right_after_a_trap() {
    programs("", Some("trap:10%"));
}

#[test]
fn a_read_fails_or_is_right_after_a_queue_is_killed() {
    programs("", Some("kill-queue:10%"));
}

#[test]
fn a_read_fails_or_is_right_after_a_gpu_is_lost() {
    programs("", Some("lose-device:20"));
}

#[test]
fn a_read_fails_or_is_right_after_a_queue_is_refused() {
    programs("", Some("queue:12"));
}
