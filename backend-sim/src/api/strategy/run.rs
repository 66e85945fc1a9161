//! Runs a program through the raw layer of any runtime.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use doorbell::aql::{BarrierPacket, KernelDispatchPacket, Packet};
use doorbell::info::{AgentKind, PoolKind};
use doorbell::launch::{self, Limits, ToKernarg};
use doorbell::{
    Address, AgentId, Condition, Deadline, Error, ErrorKind, Executable, Grid, Memory, Result,
    Ring, Runtime, Signal, SignalHandle, Transfer, discovery,
};

use super::{Operation, Program};
use crate::api::host::Host;
use crate::api::sim::Sim;

const WORD: usize = size_of::<u32>();

/// What a [`Program`] left behind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The buffer.
    pub memory: Vec<u32>,
    /// What each [`Operation::HostRead`] saw.
    pub reads: Vec<Vec<u32>>,
    /// The completion signal of each packet and copy. It began at 1.
    pub signals: Vec<i64>,
    /// The ids that each queue's packets were given, without those of the two markers.
    pub packet_ids: Vec<Vec<u64>>,
}

/// Gives a simulator the kernels that [`Program::run`] needs, so that it can be passed no code.
pub fn add_stand_ins<H: Host>(sim: &Sim<H>) {
    sim.stand_in("fill", |call| {
        let (to, value): (Address, u32) = (call.argument()?, call.argument()?);
        call.write(to, &vec![value; call.items()])
    });
    sim.stand_in("copy", |call| {
        let (to, from) = (call.argument()?, call.argument()?);
        let words: Vec<u32> = call.read(from, call.items())?;
        call.write(to, &words)
    });
}

impl Program {
    /// Runs the program to its end, with its buffer in fine-grained system memory.
    ///
    /// Each queue starts and ends with a marker that has the barrier bit and system fences, so the
    /// first contents of the buffer are visible to all, and the last to the host.
    ///
    /// # Errors
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) for a program edited into nonsense or one
    /// that needs more GPUs, [`TimedOut`](ErrorKind::TimedOut) at `deadline`, or the runtime's own.
    ///
    /// # Safety
    /// `code` must be empty, after [`add_stand_ins`], or hold kernels that do just this:
    ///
    /// ```c
    /// kernel void fill(global uint *to, uint value) { to[get_global_id(0)] = value; }
    /// kernel void copy(global uint *to, global const uint *from) {
    ///     to[get_global_id(0)] = from[get_global_id(0)];
    /// }
    /// ```
    ///
    /// On a real GPU, the program must also be free of races, as those of
    /// [`legal_programs`](super::legal_programs) are.
    pub unsafe fn run<R: Runtime>(
        &self,
        runtime: &R,
        code: &[u8],
        deadline: Deadline,
    ) -> Result<Outcome> {
        if let Some((index, flaw)) =
            (0..self.operations.len()).find_map(|index| Some((index, self.flaw(index)?)))
        {
            return Err(invalid(format!("operation {index} {flaw}")));
        }
        let mut run = Run::new(self, runtime, code, deadline)?;
        let outcome = run.all();
        outcome.map_err(|error| run.abandon(error))
    }
}

fn invalid(why: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, "run a program", why)
}

struct Run<'a, R: Runtime> {
    program: &'a Program,
    runtime: &'a R,
    deadline: Deadline,
    cpu: AgentId,
    gpus: Vec<AgentId>,
    rings: Vec<R::Ring>,
    /// One for each GPU.
    executables: Vec<R::Executable>,
    buffer: R::Memory,
    kernargs: Vec<R::Memory>,
    /// One for each operation, and then one for each queue's last marker.
    signals: Vec<R::Signal>,
    /// The operations that are copies, and have been started.
    copies: Vec<usize>,
}

impl<'a, R: Runtime> Run<'a, R> {
    fn new(program: &'a Program, runtime: &'a R, code: &[u8], deadline: Deadline) -> Result<Self> {
        let cpu = discovery::first_cpu(runtime)?.id;
        let agents = discovery::agents_of_kind(runtime, AgentKind::Gpu);
        let last = program.queues.iter().map(|queue| queue.gpu).max().unwrap_or(0);
        let Some(agents) = agents.get(..=last) else {
            return Err(invalid(format!("it uses GPU {last}, and there are {}", agents.len())));
        };
        let gpus: Vec<_> = agents.iter().map(|agent| agent.id).collect();
        let rings = program.queues.iter().map(|queue| {
            runtime.create_ring(gpus[queue.gpu], queue.size.max(agents[queue.gpu].queue_min_size))
        });
        let signals = 0..program.operations.len() + program.queues.len();
        let pool = discovery::pool(runtime, cpu, PoolKind::Fine)?.id;
        let buffer = runtime.allocate(pool, program.words.saturating_mul(WORD))?;
        buffer.allow_access(&gpus)?;
        buffer.write(0, bytemuck::cast_slice(&Vec::from_iter(0..program.words as u32)))?;
        Ok(Self {
            rings: rings.collect::<Result<_>>()?,
            executables: gpus.iter().map(|&gpu| runtime.load(gpu, code)).collect::<Result<_>>()?,
            signals: signals.map(|_| runtime.create_signal(1)).collect::<Result<_>>()?,
            kernargs: Vec::new(),
            copies: Vec::new(),
            program,
            runtime,
            deadline,
            cpu,
            gpus,
            buffer,
        })
    }

    fn all(&mut self) -> Result<Outcome> {
        let (operations, queues) = (&self.program.operations, 0..self.rings.len());
        // All arguments are written first, so that the opening markers make them visible.
        let packets = (0..operations.len()).map(|index| self.packet(index));
        let packets: Vec<_> = packets.collect::<Result<_>>()?;
        for queue in queues.clone() {
            self.submit(queue, BarrierPacket::and([], SignalHandle::NULL).into())?;
        }
        let (mut reads, mut packet_ids) = (Vec::new(), vec![Vec::new(); queues.len()]);
        for (index, (operation, packet)) in operations.iter().zip(packets).enumerate() {
            match operation {
                Operation::Copy { from, to, after } => self.copy(index, from, to, after)?,
                Operation::Wait(work) => self.wait(*work)?,
                Operation::HostRead(words) => reads.push(self.read(words)?),
                Operation::HostWrite(words, value) => {
                    let values = vec![*value; words.len()];
                    self.buffer.write(words.start * WORD, bytemuck::cast_slice(&values))?;
                }
                _ => {}
            }
            if let Some((queue, packet)) = packet {
                packet_ids[queue].push(self.submit(queue, packet)?);
            }
        }
        for queue in queues {
            let marker = operations.len() + queue;
            self.submit(queue, BarrierPacket::and([], self.signals[marker].handle()).into())?;
            self.wait(marker)?;
        }
        self.copies.iter().try_for_each(|&copy| self.wait(copy))?;
        let work = operations.iter().zip(&self.signals).filter(|(it, _)| it.has_signal());
        let signals = work.map(|(_, signal)| signal.load(Relaxed)).collect();
        Ok(Outcome { memory: self.read(&(0..self.program.words))?, reads, signals, packet_ids })
    }

    /// The queue and packet of an operation that has them.
    fn packet(&mut self, index: usize) -> Result<Option<(usize, Packet)>> {
        let operation = &self.program.operations[index];
        let Some((queue, header)) = operation.packet() else { return Ok(None) };
        let to = operation.writes();
        let packet: Packet = match operation {
            Operation::FillKernel { value, .. } => self.dispatch(queue, "fill", &to, value)?.into(),
            Operation::CopyKernel { from, .. } => {
                self.dispatch(queue, "copy", &to, &self.address(from))?.into()
            }
            _ => {
                let after = operation.dependencies();
                let handle = |n| after.get(n).map(|&it: &usize| self.signals[it].handle());
                let dependencies = std::array::from_fn(|n| handle(n).unwrap_or_default());
                BarrierPacket::and::<5>(dependencies, SignalHandle::NULL).into()
            }
        };
        let completion_signal = self.signals[index].handle();
        Ok(Some((queue, Packet { header, completion_signal, ..packet })))
    }

    fn dispatch(
        &mut self,
        queue: usize,
        name: &str,
        to: &Range<usize>,
        source: &impl ToKernarg,
    ) -> Result<KernelDispatchPacket> {
        let gpu = self.program.queues[queue].gpu;
        let (kernel, destination) = (self.executables[gpu].kernel(name)?, self.address(to));
        let mut bytes = Vec::new();
        let packet = launch::prepare(
            &kernel,
            Grid::linear(to.len()),
            &[destination.to_kernarg(), source.to_kernarg()],
            &Limits::of(self.runtime, self.gpus[gpu])?,
            self.rings[queue].info(),
            &mut bytes,
        )?;
        let pool = discovery::pool(self.runtime, self.cpu, PoolKind::Kernarg)?.id;
        let kernargs = self.runtime.allocate(pool, bytes.len())?;
        kernargs.allow_access(&self.gpus)?;
        kernargs.write(0, &bytes)?;
        let kernarg_address = kernargs.address();
        self.kernargs.push(kernargs);
        Ok(KernelDispatchPacket { kernarg_address, ..packet })
    }

    fn submit(&self, queue: usize, packet: Packet) -> Result<u64> {
        // SAFETY: `self` holds what the packet names until it completes or its ring is dropped.
        // Its ranges are in the buffer, and the caller of `run` vouches for kernels and races.
        unsafe { launch::submit(&self.rings[queue], &[packet], self.deadline) }
    }

    fn copy(
        &mut self,
        index: usize,
        from: &Range<usize>,
        to: &Range<usize>,
        after: &[usize],
    ) -> Result<()> {
        let (source, destination) = (self.address(from), self.address(to));
        let transfer =
            Transfer::new((source, self.cpu), (destination, self.gpus[0]), to.len() * WORD);
        let after: Vec<_> = after.iter().map(|&it| self.signals[it].handle()).collect();
        // SAFETY: as in `submit`. Every copy is waited for, after an error too.
        unsafe { self.runtime.copy(transfer, &after, self.signals[index].handle())? };
        self.copies.push(index);
        Ok(())
    }

    fn wait(&self, signal: usize) -> Result<()> {
        self.signals[signal].wait(Condition::Less, 1, self.deadline, Acquire).map(drop)
    }

    fn address(&self, words: &Range<usize>) -> Address {
        self.buffer.address().offset((words.start * WORD) as u64)
    }

    fn read(&self, words: &Range<usize>) -> Result<Vec<u32>> {
        let mut values = vec![0; words.len()];
        self.buffer.read(words.start * WORD, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Ends all work before its memory goes, and returns the likeliest cause of `error`.
    fn abandon(mut self, error: Error) -> Error {
        let cause =
            self.rings.drain(..).fold(error, |cause, it| it.status().err().unwrap_or(cause));
        // A copy cannot be cancelled, so those that wait for a dropped packet are let through.
        let packets = self.program.operations.iter().zip(&self.signals);
        packets.filter(|(it, _)| it.packet().is_some()).for_each(|(_, it)| it.store(0, Release));
        if self.copies.iter().any(|&copy| self.wait(copy).is_err()) {
            std::mem::forget(self);
        }
        cause
    }
}
