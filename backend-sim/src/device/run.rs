//! A kernel in its active phase: compiled code on the emulator, or a stand-in on the host.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use doorbell::aql::KernelDispatchPacket;
use doorbell::{Error, ErrorKind};
use doorbell_host::lock;
use doorbell_isa::{Dispatch, Launch, Progress, Worker};

use super::attempt::Attempt;
use super::job::{Job, Jobs, SLICE};
use super::link::Link;
use super::stand_in::{self, HostKernel, StandIn};
use super::step::{Ended, Failure, Step, Turn};
use super::workers::Pool;
use crate::base::{Checks, FaultPoint, WorkId, out_of_resources};
use crate::state::{Body, LoadedKernel, Queue};

/// Wave-instructions before the pool is asked to help.
const FIRST_SLICE: u64 = 4_000;

/// What the device thread runs kernels with.
pub(super) struct ComputeUnits {
    link: Arc<Link>,
    jobs: Arc<Jobs>,
    worker: Box<Worker>,
    pool: Pool,
}

/// One dispatch, from launch to end.
pub(super) struct Run {
    pub(super) kernel: Arc<LoadedKernel>,
    pub(super) packet: KernelDispatchPacket,
    /// Where the kernel finds its packet.
    pub(super) packet_address: u64,
    pub(super) id: u64,
    /// Decides the order of its waves.
    pub(super) seed: u64,
    pub(super) phase: Phase,
}

pub(super) enum Phase {
    Ready,
    Trapping,
    Hung,
    Emulated(Arc<Job>),
    OnThread(Arc<Threaded>),
}

impl Phase {
    pub(super) fn first(link: &Link) -> Self {
        match [FaultPoint::Trap, FaultPoint::Hang].map(|point| link.state.faults.strikes(point)) {
            [true, _] => Self::Trapping,
            [false, true] => {
                link.has_injected_hang.store(true, SeqCst);
                Self::Hung
            }
            [false, false] => Self::Ready,
        }
    }
}

/// A stand-in on a thread of its own.
#[derive(Default)]
pub(super) struct Threaded {
    ended: Mutex<Option<Result<Ended, Box<Failure>>>>,
    is_cancelled: AtomicBool,
}

impl ComputeUnits {
    pub(super) fn new(link: &Arc<Link>, jobs: Arc<Jobs>) -> Self {
        Self { link: link.clone(), jobs, worker: Box::default(), pool: Pool::default() }
    }

    pub(super) fn take_turn(&mut self, run: &mut Run, queue: &Queue) -> Result<Turn, Box<Failure>> {
        let Self { link, jobs, worker, pool } = self;
        let (work, packet) = (WorkId::Packet { queue: queue.info.id, id: run.id }, &run.packet);
        let attempt = Attempt {
            link,
            work,
            kernel: &run.kernel.facts,
            packet,
            packet_address: run.packet_address,
        };
        let mut slice = |job: &Job, budget| match job.work(link, jobs, worker, budget) {
            Progress::Done => job.finish(jobs, &attempt).map(Turn::Ended),
            Progress::Running => Ok(Turn::Paused(Step::Worked)),
            // The thread that holds the rest wakes the device when it ends, but not when it pauses.
            Progress::Waiting | Progress::Busy => Ok(Turn::Paused(Step::Spinning)),
        };
        match (&run.phase, &run.kernel.body) {
            (Phase::Hung, _) => Ok(Turn::Paused(Step::Idle)),
            (Phase::Trapping, _) => {
                let message = format!("`{}` trapped (injected)", attempt.kernel.name());
                Err(Failure::of(Error::new(ErrorKind::KernelTrap, "run a kernel", message)))
            }
            (Phase::OnThread(thread), _) => lock(&thread.ended)
                .take()
                .map_or(Ok(Turn::Paused(Step::Idle)), |it| it.map(Turn::Ended)),
            (Phase::Emulated(job), _) => slice(job, SLICE),
            // The conformance suite expects an empty grid to complete with no work.
            (Phase::Ready, _)
                if packet.grid_size.contains(&0) || packet.workgroup_size.contains(&0) =>
            {
                Ok(Turn::Ended(Ended::default()))
            }
            (Phase::Ready, Body::OnHost(body)) => {
                let body: &HostKernel =
                    body.downcast_ref().expect("only a HostKernel runs on the host");
                if !body.needs_thread {
                    link.state.host.note_work();
                    return stand_in::invoke(&body.run, &attempt, &AtomicBool::new(false))
                        .map(Turn::Ended);
                }
                run.phase = Phase::OnThread(spawn(link, run, work, body.run.clone())?);
                Ok(Turn::Paused(Step::Worked))
            }
            (Phase::Ready, Body::Compiled { program: None, .. }) => Err(attempt
                .unsupported(format!("running {} code", link.state.topology.target.processor()))),
            (Phase::Ready, Body::Compiled { program: Some(program), descriptor }) => {
                let dispatch =
                    Dispatch::new(program.clone(), launch(link, run, queue, *descriptor));
                let job = Job::new(dispatch.map_err(|fault| attempt.fault(&fault))?, &attempt);
                // A short kernel ends here, and never leaves the stack.
                let turn = slice(&job, FIRST_SLICE)?;
                if let Turn::Paused(_) = turn {
                    let job = Arc::new(job);
                    jobs.note_long(&job, &run.kernel.facts, &attempt);
                    pool.share(link, jobs, &job);
                    run.phase = Phase::Emulated(job);
                }
                Ok(turn)
            }
        }
    }

    /// Returns once no thread of the pool is inside the kernel, with its findings so far reported.
    pub(super) fn cancel(&self, run: Run, queue: &Queue) {
        if let Phase::Emulated(job) = &run.phase {
            let attempt = Attempt {
                link: &self.link,
                work: WorkId::Packet { queue: queue.info.id, id: run.id },
                kernel: &run.kernel.facts,
                packet: &run.packet,
                packet_address: run.packet_address,
            };
            job.abandon(&self.jobs, &attempt);
        } else if let Phase::OnThread(thread) = run.phase {
            thread.is_cancelled.store(true, SeqCst);
        }
    }
}

fn launch(link: &Link, run: &Run, queue: &Queue, descriptor: [u8; 64]) -> Launch {
    let (packet, profile) = (&run.packet, &link.state.config.profile);
    let items: u32 = packet.workgroup_size.iter().map(|&extent| u32::from(extent)).product();
    let by_waves = profile.waves_per_cu / items.div_ceil(Launch::lanes(&descriptor));
    let by_memory = profile.group_memory.checked_div(packet.group_segment_size).unwrap_or(u32::MAX);
    Launch {
        descriptor,
        descriptor_address: packet.kernel_object.0,
        grid: packet.grid_size,
        workgroup: packet.workgroup_size,
        group_segment_size: packet.group_segment_size,
        private_segment_size: packet.private_segment_size,
        kernarg_address: packet.kernarg_address.0,
        packet_address: run.packet_address,
        queue_address: queue.info.address.0,
        dispatch_id: run.id,
        seed: run.seed,
        checks: link.state.config.checks == Checks::All,
        is_cooperative: queue.is_cooperative(),
        resident_groups: by_waves.min(by_memory).max(1).saturating_mul(profile.compute_units),
    }
}

/// The thread is not joined: nothing can stop native code that never returns.
fn spawn(
    link: &Arc<Link>,
    run: &Run,
    work: WorkId,
    body: StandIn,
) -> Result<Arc<Threaded>, Box<Failure>> {
    let (threaded, packet, packet_address) =
        (Arc::<Threaded>::default(), run.packet, run.packet_address);
    let (result, theirs, kernel) = (threaded.clone(), link.clone(), run.kernel.clone());
    let task = move || {
        let attempt =
            Attempt { link: &theirs, work, kernel: &kernel.facts, packet: &packet, packet_address };
        let outcome = stand_in::invoke(&body, &attempt, &result.is_cancelled);
        *lock(&result.ended) = Some(outcome);
        theirs.alarm.worker_ended();
    };
    link.alarm.worker_began();
    link.state.host.spawn("kernel", false, Box::new(task)).map(|_| threaded).map_err(|error| {
        link.alarm.worker_ended();
        Failure::of(out_of_resources("run a kernel", &error))
    })
}
