//! Dispatches that are checked once and submitted many times.

use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use super::allocation::Allocation;
use super::argument::Arguments;
use super::context::invalid;
use super::event::Event;
use super::launcher::{Launch, Launcher, uses};
use super::lock::one_step;
use super::module::Kernel;
use super::queue::Queue;
use super::region::Region;
use super::uses::Access;
use crate::aql::Packet;
use crate::{Grid, Result, Runtime};

/// A recorded sequence of dispatches for one queue, like a HIP graph.
///
/// Each is checked as it is recorded. A replay then costs one signal and one doorbell, and is
/// ordered with other work on its buffers as a single dispatch would be. The list keeps its
/// buffers alive and borrows none, so you can write its inputs and read its outputs between replays.
///
/// ```
/// # use doorbell::{CommandList, Device, Grid};
/// # let gpu = Device::first(&doorbell_sim::Sim::new())?;
/// # let scale = gpu.load(include_bytes!("../../tests/kernels/basic.gfx90a.hsaco"))?.kernel("scale")?;
/// let (queue, grid, mut x) = (gpu.queue(64)?, Grid::linear(1), gpu.upload(&[1.0_f32])?);
/// let mut list = CommandList::new(&queue);
/// list.record(&scale, grid, (&mut x, 2.0_f32, 1_u32))?;
/// let second = list.record(&scale, grid, (&mut x, 3.0_f32, 1_u32))?;
/// // SAFETY: `scale` touches only the first element of `x`.
/// unsafe { list.replay()? };
/// list.update(second, &scale, grid, (&mut x, 5.0_f32, 1_u32))?;
/// unsafe { list.replay()? };
/// assert_eq!(x.to_vec()?, [60.0]);
/// # Ok::<(), doorbell::Error>(())
/// ```
pub struct CommandList<R: Runtime> {
    steps: Vec<Step<R>>,
    /// Empty from a change until the next replay.
    packets: Vec<Packet>,
    /// `None` from a change of buffers or modules until the next replay.
    footprint: Option<Footprint<R>>,
    /// Copies of the kernargs, the latest last. One that a replay may be reading is left alone.
    copies: Vec<KernargCopy<R>>,
    launcher: Arc<Launcher<R>>,
}

struct Step<R: Runtime> {
    launch: Launch,
    kernargs: Vec<u8>,
    uses: Vec<(Region<R>, Access)>,
}

/// All that the steps use, with no repeats.
struct Footprint<R: Runtime> {
    uses: Vec<(Region<R>, Access)>,
    memory: Arc<[Arc<Allocation<R>>]>,
    prints: bool,
}

struct KernargCopy<R: Runtime> {
    memory: Option<Arc<Allocation<R>>>,
    last_reader: Option<Event<R>>,
}

fn key<R: Runtime>((region, access): &(Region<R>, Access)) -> impl Eq + Hash + use<R> {
    (region.key(), *access)
}

impl<R: Runtime> CommandList<R> {
    /// An empty list, whose replays go to `queue`.
    pub fn new(queue: &Queue<R>) -> Self {
        let (steps, packets, footprint, copies) = Default::default();
        Self { steps, packets, footprint, copies, launcher: queue.0.clone() }
    }

    /// Adds a dispatch, and returns its index. It checks all that [`Queue::dispatch`] does of the
    /// kernel, grid and arguments.
    #[track_caller]
    pub fn record(
        &mut self,
        kernel: &Kernel<R>,
        grid: Grid,
        arguments: impl Arguments<R>,
    ) -> Result<usize> {
        let step = self.step(kernel, grid, &arguments)?;
        self.steps.push(step);
        self.packets.clear();
        self.footprint = None;
        Ok(self.steps.len() - 1)
    }

    /// Replaces the dispatch at `index`. Replays that are under way do not see the change.
    #[track_caller]
    pub fn update(
        &mut self,
        index: usize,
        kernel: &Kernel<R>,
        grid: Grid,
        arguments: impl Arguments<R>,
    ) -> Result<()> {
        if index >= self.steps.len() {
            let message = format!("it has {} dispatches, and none at {index}", self.steps.len());
            return Err(invalid("update a command list", message));
        }
        let step = self.step(kernel, grid, &arguments)?;
        if !step.uses.iter().map(key).eq(self.steps[index].uses.iter().map(key)) {
            self.footprint = None;
        }
        self.steps[index] = step;
        self.packets.clear();
        Ok(())
    }

    /// Submits every dispatch, to run in order. The event completes with the last.
    ///
    /// A list that is longer than half its queue goes in several batches, between which other
    /// threads' work may come. If the device's time-out ends the wait for room, earlier batches run.
    ///
    /// # Safety
    /// As for [`Queue::dispatch`], for each dispatch. During this call no other thread may start a
    /// conflicting use of their buffers.
    #[track_caller]
    pub unsafe fn replay(&mut self) -> Result<Event<R>> {
        let _step = one_step();
        if self.steps.is_empty() {
            return self.launcher.stream.barrier(&[]);
        } else if self.packets.is_empty() {
            self.make_packets()?;
        }
        let footprint = self.footprint.get_or_insert_with(|| Footprint::of(&self.steps));
        let kernargs = self.copies.last_mut().expect("packets have their kernargs");
        let stream = &self.launcher.stream;
        stream.order(footprint.uses.iter().map(|(region, access)| (region, *access)))?;
        let (start, mut last, mut outcome) = (stream.start_timing()?, None, Ok(()));
        // A closure would hide the caller's line from the findings.
        for batch in self.packets.chunks_mut(self.launcher.batch_size()) {
            let submitted = match stream.arm() {
                Ok(mut event) => {
                    let held = &mut event.draft().held;
                    held.listed = Some(footprint.memory.clone());
                    held.memory.extend(kernargs.memory.clone());
                    // SAFETY: the event holds the kernargs, buffers and executables, and each packet has
                    // the barrier bit, so the last completes last. The rest is as for a dispatch.
                    unsafe { self.launcher.submit(batch, event, footprint.prints) }
                }
                Err(error) => Err(error),
            };
            outcome = submitted.map(|event| last = Some(event));
            if outcome.is_err() {
                break;
            }
        }
        if let Some(event) = &last {
            footprint.uses.iter().for_each(|(region, access)| region.record(*access, event));
            kernargs.last_reader = Some(event.clone());
        }
        outcome.map(|()| last.expect("there is a batch").timed_from(start))
    }

    #[track_caller]
    fn step(&self, kernel: &Kernel<R>, grid: Grid, given: &impl Arguments<R>) -> Result<Step<R>> {
        let mut kernargs = Vec::new();
        let launch = self.launcher.prepare(kernel, grid, given, &mut kernargs)?;
        let uses = uses(kernel, given).map(|(region, access)| (region.clone(), access)).collect();
        Ok(Step { launch, kernargs, uses })
    }

    /// Lays the kernargs out in memory that no replay is reading, and points packets at them.
    #[track_caller]
    fn make_packets(&mut self) -> Result<()> {
        let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
        for step in &self.steps {
            bytes.resize(bytes.len().next_multiple_of(step.launch.alignment), 0);
            offsets.push(bytes.len());
            bytes.extend(&step.kernargs);
        }
        let is_idle =
            |copy: &KernargCopy<R>| !copy.last_reader.as_ref().is_some_and(Event::is_running);
        let idle = self.copies.iter().position(is_idle).map(|index| self.copies.remove(index));
        let mut memory = idle.and_then(|copy| copy.memory);
        let alignment = self.steps.iter().map(|step| step.launch.alignment).max().unwrap_or(1);
        let stored = self.launcher.store(&mut memory, (&mut bytes, alignment), |address, bytes| {
            for (step, &offset) in self.steps.iter().zip(&offsets) {
                let bytes = &mut bytes[offset..][..step.kernargs.len()];
                step.launch.emit(address.offset(offset as u64), bytes, &mut self.packets);
            }
        });
        self.copies.push(KernargCopy { memory, last_reader: None });
        stored.inspect_err(|_| self.packets.clear())
    }
}

impl<R: Runtime> Footprint<R> {
    fn of(steps: &[Step<R>]) -> Self {
        let (all, mut seen) = (steps.iter().flat_map(|step| &step.uses), HashSet::new());
        let uses: Vec<_> = all.filter(|it| seen.insert(key(it))).cloned().collect();
        let memory = uses.iter().map(|(region, _)| region.allocation().clone()).collect();
        Self { uses, memory, prints: steps.iter().any(|step| step.launch.prints) }
    }
}

impl<R: Runtime> fmt::Debug for CommandList<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommandList").field("dispatches", &self.steps.len()).finish_non_exhaustive()
    }
}
