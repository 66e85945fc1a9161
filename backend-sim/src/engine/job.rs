//! A kernel in its active phase: compiled code on the emulator, or a stand-in on the host.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use doorbell::aql::KernelDispatchPacket;
use doorbell::{Address, AgentId, Error, ErrorKind};
use doorbell_isa::{self as isa, Dispatch, Launch, Progress};
use rand::Rng;

use super::{Device, Step};
use crate::check::kernel::Attempt;
use crate::host::{lock, word};
use crate::machine::{
    Allocation, AllocationKind, Body, LoadedKernel, Machine, PageFault, Queue, Site,
};
use crate::observe::{Event, Touch, WorkId};
use crate::stand_in::{self, StandIn};
use crate::{Checks, FaultPoint};

/// Wave-instructions before the pool is asked to help, and then between looks at other engines.
const FIRST_SLICE: u64 = 4_000;
pub(super) const SLICE: u64 = 100_000;

/// Why a queue or copy stops.
pub(crate) struct Failure {
    pub(crate) error: Error,
    pub(crate) page_fault: Option<PageFault>,
    /// A finding names the cause, so the stall that follows needs none.
    pub(crate) explained: bool,
}

impl Failure {
    pub(crate) fn of(error: Error) -> Box<Self> {
        Box::new(Self { error, page_fault: None, explained: false })
    }
}

/// What a kernel touched, or why it failed.
pub(crate) type Ended = Result<Vec<Touch>, Box<Failure>>;

pub(super) enum Turn {
    Ended(Vec<Touch>),
    Paused(Step),
}

pub(super) struct Run {
    kernel: Arc<LoadedKernel>,
    packet: KernelDispatchPacket,
    packet_address: u64,
    state: State,
}

enum State {
    Ready,
    Trapping,
    Hung,
    Emulated(Arc<Job>),
    OnThread(Arc<Threaded>),
}

/// A stand-in on a thread of its own.
#[derive(Default)]
struct Threaded {
    ended: Mutex<Option<Ended>>,
    cancelled: AtomicBool,
}

/// A compiled kernel that threads can run together.
pub(crate) struct Job {
    pub(crate) dispatch: Dispatch,
    work: WorkId,
    gpu: AgentId,
    pub(super) cancelled: AtomicBool,
    /// Everything that it was given access to, which may since have been freed.
    reached: Mutex<Vec<Arc<Allocation>>>,
    /// Under a model checker, stores to signals and queues that are yet to be announced.
    watched: Mutex<Vec<u64>>,
}

struct View<'a>(&'a Machine, &'a Job);

// SAFETY: a region's `host` is its allocation's contents, which `keep_alive` keeps mapped, and to
// which no reference other than to an atomic is ever made.
unsafe impl isa::Memory for View<'_> {
    fn region(&self, address: u64) -> Option<isa::Region> {
        let Self(machine, job) = self;
        let allocation = machine.find(Address(address)).filter(|it| it.allows(job.gpu, false))?;
        let watched = allocation.kind == AllocationKind::Runtime;
        if !watched && machine.config.checks == Checks::All {
            let mut reached = lock(&job.reached);
            if let Err(index) = reached.binary_search_by_key(&allocation.number, |it| it.number) {
                reached.insert(index, allocation.clone());
            }
        }
        Some(isa::Region {
            start: allocation.address.0,
            len: allocation.size,
            host: allocation.contents().pointer(),
            writable: allocation.allows(job.gpu, true),
            watched,
            id: allocation.number,
            written: allocation.written.clone(),
            keep_alive: Some(allocation),
        })
    }

    // Every store to a signal wakes its waiters already.
    fn interrupt(&self) {}

    fn clock(&self) -> u64 {
        Machine::timestamp()
    }

    fn cycles(&self) -> u64 {
        (u128::from(self.clock()) * u128::from(self.0.profile().clock_mhz) / 1000) as u64
    }

    fn wrote_watched(&self, address: u64) {
        match self.0.host.is_model() {
            true => lock(&self.1.watched).push(address),
            false => self.1.announce(self.0, address),
        }
    }
}

impl Job {
    pub(super) fn work(
        &self,
        machine: &Machine,
        worker: &mut isa::Worker,
        budget: u64,
    ) -> Progress {
        let progress = self.dispatch.work(worker, &View(machine, self), budget);
        if let Some(opcodes) = worker.new_opcodes() {
            machine.count_opcodes(opcodes);
        }
        if machine.host.is_model() {
            let watched = std::mem::take(&mut *lock(&self.watched));
            watched.into_iter().for_each(|address| self.announce(machine, address));
        }
        progress
    }

    fn announce(&self, machine: &Machine, address: u64) {
        match machine.signals.with_value_at(address) {
            Some(signal) => {
                machine.host.touch(word(signal.word()), std::sync::atomic::Ordering::AcqRel);
                machine.emit(Site::Unknown, Event::KernelSignalled { work: self.work, signal });
                machine.signal_changed(signal);
            }
            None => machine.kick(),
        }
    }
}

impl Run {
    pub(super) fn new(
        machine: &Machine,
        kernel: Arc<LoadedKernel>,
        packet: KernelDispatchPacket,
        packet_address: u64,
    ) -> Self {
        let state = match (
            machine.injector.strikes(FaultPoint::Trap),
            machine.injector.strikes(FaultPoint::Hang),
        ) {
            (true, _) => State::Trapping,
            (false, true) => State::Hung,
            (false, false) => State::Ready,
        };
        Self { kernel, packet, packet_address, state }
    }

    pub(super) fn take_turn(
        &mut self,
        device: &mut Device,
        machine: &Arc<Machine>,
        queue: &Queue,
        id: u64,
    ) -> Result<Turn, Box<Failure>> {
        let work = WorkId::Packet { queue: queue.info.id, id };
        let attempt = Attempt {
            machine,
            work,
            kernel: &self.kernel,
            packet: &self.packet,
            packet_address: self.packet_address,
        };
        match &self.state {
            State::Hung => Ok(Turn::Paused(Step::Idle)),
            State::Trapping => {
                let message = format!("`{}` trapped (injected)", self.kernel.name());
                Err(Failure::of(Error::new(ErrorKind::KernelTrap, "run a kernel", message)))
            }
            State::OnThread(thread) => lock(&thread.ended)
                .take()
                .map_or(Ok(Turn::Paused(Step::Idle)), |it| it.map(Turn::Ended)),
            State::Emulated(job) => conclude(device, &attempt, job, SLICE),
            // The conformance suite expects an empty grid to complete with no work.
            State::Ready
                if self.packet.grid_size.contains(&0)
                    || self.packet.workgroup_size.contains(&0) =>
            {
                Ok(Turn::Ended(Vec::new()))
            }
            State::Ready => match &self.kernel.body {
                Body::StandIn { run, own_thread: false } => {
                    stand_in::invoke(run, &attempt, &AtomicBool::new(false)).map(Turn::Ended)
                }
                Body::StandIn { run, own_thread: true } => {
                    self.state = State::OnThread(self.spawn(machine, work, run.clone())?);
                    Ok(Turn::Paused(Step::Worked))
                }
                Body::Compiled { program: None, .. } => Err(attempt
                    .unsupported(format!("running {} code", machine.topology.target.processor()))),
                Body::Compiled { program: Some(program), descriptor } => {
                    let launch = self.launch(device, machine, queue, id, *descriptor);
                    let job = Job {
                        dispatch: Dispatch::new(program.clone(), launch)
                            .map_err(|fault| attempt.fault(&fault))?,
                        work,
                        gpu: self.kernel.agent,
                        cancelled: AtomicBool::new(false),
                        reached: Mutex::default(),
                        watched: Mutex::default(),
                    };
                    // A short kernel ends here, and never leaves the stack.
                    let turn = conclude(device, &attempt, &job, FIRST_SLICE)?;
                    if let Turn::Paused(_) = turn {
                        let job = Arc::new(job);
                        machine.emit(Site::Unknown, Event::Lingering { work, job: &job });
                        device.pool.share(machine, &job);
                        self.state = State::Emulated(job);
                    }
                    Ok(turn)
                }
            },
        }
    }

    fn launch(
        &self,
        device: &mut Device,
        machine: &Machine,
        queue: &Queue,
        id: u64,
        descriptor: [u8; 64],
    ) -> Launch {
        let (packet, profile) = (&self.packet, machine.profile());
        let items: u32 = packet.workgroup_size.iter().map(|&extent| u32::from(extent)).product();
        let by_waves = profile.waves_per_cu / items.div_ceil(64);
        let by_memory =
            profile.group_memory.checked_div(packet.group_segment_size).unwrap_or(u32::MAX);
        Launch {
            descriptor,
            descriptor_address: packet.kernel_object.0,
            grid: packet.grid_size,
            workgroup: packet.workgroup_size,
            group_segment_size: packet.group_segment_size,
            private_segment_size: packet.private_segment_size,
            kernarg_address: packet.kernarg_address.0,
            packet_address: self.packet_address,
            queue_address: queue.info.address.0,
            dispatch_id: id,
            seed: device.choices.next_u32().into(),
            checks: machine.config.checks == Checks::All,
            resident_groups: by_waves.min(by_memory).max(1).saturating_mul(profile.compute_units),
        }
    }

    /// The thread is not joined: nothing can stop native code that never returns.
    fn spawn(
        &self,
        machine: &Arc<Machine>,
        work: WorkId,
        run: StandIn,
    ) -> Result<Arc<Threaded>, Box<Failure>> {
        let ended = Arc::new(Threaded::default());
        let (result, owner, kernel, packet) =
            (ended.clone(), machine.clone(), self.kernel.clone(), self.packet);
        let packet_address = self.packet_address;
        machine.inbox.busy_workers.fetch_add(1, SeqCst);
        let spawned = machine.host.spawn(
            "kernel",
            Box::new(move || {
                let attempt = Attempt {
                    machine: &owner,
                    work,
                    kernel: &kernel,
                    packet: &packet,
                    packet_address,
                };
                let outcome = stand_in::invoke(&run, &attempt, &result.cancelled);
                *lock(&result.ended) = Some(outcome);
                owner.kick();
                owner.inbox.busy_workers.fetch_sub(1, SeqCst);
            }),
        );
        spawned.map(|_| ended).map_err(|error| {
            machine.inbox.busy_workers.fetch_sub(1, SeqCst);
            Failure::of(crate::machine::out_of_resources("run a kernel", &error))
        })
    }

    /// Returns once no thread of the pool is inside the kernel.
    pub(super) fn cancel(self, device: &Device) {
        if let State::Emulated(job) = self.state {
            job.cancelled.store(true, SeqCst);
            device.pool.quiesce();
        } else if let State::OnThread(thread) = self.state {
            thread.cancelled.store(true, SeqCst);
        }
    }
}

/// Runs a slice, and if that ends the kernel, gathers what it did.
fn conclude(
    device: &mut Device,
    attempt: &Attempt<'_>,
    job: &Job,
    budget: u64,
) -> Result<Turn, Box<Failure>> {
    let machine = attempt.machine;
    match job.work(machine, &mut device.worker, budget) {
        Progress::Done => {}
        Progress::Running => return Ok(Turn::Paused(Step::Worked)),
        Progress::Waiting => return Ok(Turn::Paused(Step::Spinning)),
        // The thread that holds the rest kicks the device when it ends, but not when it only pauses.
        Progress::Busy => return Ok(Turn::Paused(Step::Spinning)),
    }
    let mut outcome = job.dispatch.finish();
    // A divergent barrier is the cause of the races and uninitialised reads that come with it.
    outcome.findings.sort_by_key(|it| it.kind != isa::FindingKind::DivergentBarrier);
    outcome.findings.iter().for_each(|finding| machine.report(attempt.finding(finding)));
    attempt.check_partial_group(&outcome.footprint);
    let mut touches = Vec::new();
    if !outcome.footprint.is_empty() {
        let reached = lock(&job.reached);
        touches.extend(outcome.footprint.into_iter().filter_map(|touched| {
            let index = reached.binary_search_by_key(&touched.region, |it| it.number).ok()?;
            let isa::Touched { access, modifies, ranges, sites, .. } = touched;
            Some(Touch { allocation: reached[index].clone(), access, modifies, ranges, sites })
        }));
    }
    attempt.end(touches, outcome.fault.as_ref()).map(Turn::Ended)
}
