//! A compiled kernel on the emulator, and its view of memory.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use doorbell::aql::KernelDispatchPacket;
use doorbell::{Address, AgentId};
use doorbell_host::lock;
use doorbell_isa::{self as isa, Dispatch, OpcodeSet, Progress};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attempt::Attempt;
use super::completion::{announce_store, release_store};
use super::download;
use super::footprint::Footprint;
use super::link::Link;
use super::overruns::Overruns;
use super::step::{Ended, Failure};
use super::verdicts::Verdicts;
use crate::base::{CPU, Checks, WorkId, is_runtime_kernel, merged, timestamp};
use crate::event::{AllocationKind, Event, KernelFacts, StuckKernel};
use crate::sink::Origin;
use crate::state::{Allocation, Mapped, Reach, process_map};

/// Wave-instructions between looks at other engines.
pub(super) const SLICE: u64 = 100_000;

/// A compiled kernel that threads can run together.
pub(super) struct Job {
    pub(super) dispatch: Dispatch,
    work: WorkId,
    gpu: AgentId,
    /// It is not one of a runtime's own.
    is_programs: bool,
    /// Whether it was cut short. Each slice holds this shared, so none is running once it is set.
    is_abandoned: RwLock<bool>,
    /// Everything that it was given access to, which may since have been freed.
    reached: Mutex<Vec<Arc<Allocation>>>,
    /// How it reaches the program's own memory, by allocation and by the first and last address.
    opened: Mutex<FxHashMap<(u64, Range<u64>), Reach>>,
    /// Its stores to signals and queues in this slice. The emulator holds locks while it runs, so
    /// they are released afterwards.
    unreleased: Mutex<(Vec<u64>, FxHashSet<u64>)>,
    /// The words that it is known to have released to the host.
    released: Mutex<Vec<Range<u64>>>,
    /// The process's memory, as it was when the kernel last reached for a new part of it.
    process: Mutex<Vec<Mapped>>,
}

/// A job that outlasted its first slice, with what is needed to report on it from any thread.
#[derive(Clone)]
struct Long {
    job: Weak<Job>,
    kernel: Arc<KernelFacts>,
    packet: KernelDispatchPacket,
    packet_address: u64,
}

/// What is known of the jobs of one simulator.
#[derive(Default)]
pub(crate) struct Jobs {
    long: Mutex<Vec<Long>>,
    opcodes: Mutex<OpcodeSet>,
    verdicts: Verdicts,
    overruns: Overruns,
}

impl Jobs {
    pub(super) fn note_long(&self, job: &Arc<Job>, kernel: &Arc<KernelFacts>, of: &Attempt<'_>) {
        let mut long = lock(&self.long);
        long.retain(|it| it.job.strong_count() > 0);
        let (job, kernel) = (Arc::downgrade(job), kernel.clone());
        long.push(Long { job, kernel, packet: *of.packet, packet_address: of.packet_address });
    }

    /// Stops each running kernel for good, reports what was found in it, and says where it was.
    pub(crate) fn abandon(&self, link: &Link) -> Vec<String> {
        let long = lock(&self.long).clone();
        let abandon = |Long { job, kernel, packet, packet_address }: &Long| {
            let (job, packet_address) = (job.upgrade()?, *packet_address);
            job.abandon(self, &Attempt { link, work: job.work, kernel, packet, packet_address })
        };
        long.iter().filter_map(abandon).collect()
    }

    /// Whether some running kernel may be waiting for the host, and not computing.
    pub(crate) fn may_be_waiting(&self) -> bool {
        let jobs: Vec<_> = lock(&self.long).iter().filter_map(|it| it.job.upgrade()).collect();
        jobs.iter().any(|job| job.dispatch.may_be_waiting())
    }

    /// Whether some running kernel has made an atomic or volatile load, and so may be short of patience.
    pub(super) fn has_poller(&self) -> bool {
        let jobs: Vec<_> = lock(&self.long).iter().filter_map(|it| it.job.upgrade()).collect();
        jobs.iter().any(|job| job.dispatch.has_polled())
    }

    /// Where each unfinished kernel is.
    pub(crate) fn stuck(&self) -> FxHashMap<WorkId, StuckKernel> {
        let describe = |Long { job, kernel, .. }: &Long| {
            let job = job.upgrade()?;
            // A group that a thread is running cannot be looked at, so wait for the slice to end.
            let pause = job.is_abandoned.write();
            let (stalls, sites) = (job.dispatch.stalls(), job.dispatch.waiting_at());
            drop(pause);
            let cause = stalls.first().map(|it| kernel.translate(it));
            let waves =
                sites.iter().take(2).map(|site| kernel.label("reached here", site)).collect();
            Some((job.work, StuckKernel { cause, waves }))
        };
        let long = lock(&self.long).clone();
        long.iter().filter_map(describe).collect()
    }

    /// The instructions that have been executed.
    pub(crate) fn opcodes(&self) -> OpcodeSet {
        lock(&self.opcodes).clone()
    }
}

struct View<'a>(&'a Link, &'a Job);

impl View<'_> {
    /// The allocation that holds `address`, and the part of it that the kernel can reach.
    fn find(&self, address: u64) -> Option<(Arc<Allocation>, Mapped)> {
        let Self(Link { state, .. }, job) = self;
        if let Some(it) = state.memory.find(Address(address)) {
            let (addresses, is_writable) =
                (it.address.0..it.address.0 + it.size, it.allows(job.gpu, true));
            return it.allows(job.gpu, false).then_some((it, Mapped { addresses, is_writable }));
        }
        let (all, mut process) = (state.memory.pageable.clone()?, lock(&job.process));
        let shared = state.memory.shared_around(job.gpu, address)?;
        let is_watched =
            || state.memory.host_pages.area_in(address..address.saturating_add(1)).is_some();
        if !process.iter().any(|it| it.addresses.contains(&address)) && !is_watched() {
            *process = process_map();
        }
        let Mapped { addresses, is_writable } = state.memory.pageable_around(address, &process)?;
        let addresses = addresses.start.max(shared.start)..addresses.end.min(shared.end);
        Some((all, Mapped { addresses, is_writable }))
    }
}

impl isa::Programs for View<'_> {
    fn program_at(&self, address: u64) -> Option<Arc<isa::Program>> {
        self.find(address).and_then(|_| self.0.state.code.program_at(address))
    }
}

// SAFETY: a region's `host` is its allocation's contents, which `keep_alive` keeps mapped, and to
// which no reference other than to an atomic is ever made. Memory that is the C program's own is
// that program's to keep mapped.
unsafe impl isa::Memory for View<'_> {
    fn region(&self, address: u64) -> Option<isa::Region> {
        let Self(Link { state, .. }, job) = self;
        let (allocation, Mapped { addresses, is_writable }) = self.find(address)?;
        let watched = allocation.kind == AllocationKind::Runtime;
        if !watched && state.config.checks == Checks::All {
            let mut reached = lock(&job.reached);
            if let Err(index) = reached.binary_search_by_key(&allocation.number, |it| it.number) {
                allocation.note_host_touches(0..allocation.size);
                reached.insert(index, allocation.clone());
            }
        }
        let len = addresses.end - addresses.start;
        let opened = allocation.open(addresses.start - allocation.address.0, len);
        let host = opened.bytes().pointer();
        if let Some(reach) = opened.reach {
            lock(&job.opened)
                .entry((allocation.number, reach.address..reach.address + len))
                .or_insert(reach);
        }
        Some(isa::Region {
            start: addresses.start,
            len,
            host,
            writable: is_writable,
            watched,
            tells_groups: allocation.is_watched,
            id: allocation.number,
            written: allocation.written.clone(),
            heap: allocation.heap.clone(),
            keep_alive: Some(allocation),
        })
    }

    fn is_page_readable(&self, address: u64) -> bool {
        let mut neighbours = self.0.state.memory.neighbours(address).into_iter().flatten();
        neighbours.any(|it| it.shares_page_with(address) && it.allows(self.1.gpu, false))
    }

    // Every store to one of the simulator's own signals wakes its waiters.
    fn interrupt(&self) {
        self.0.firmware().inspect(|it| it.interrupt());
    }

    fn clock(&self) -> u64 {
        timestamp()
    }

    fn cycles(&self) -> u64 {
        (u128::from(self.clock()) * u128::from(self.0.state.config.profile.clock_mhz) / 1000) as u64
    }

    fn wrote_watched(&self, address: u64) {
        announce_store(self.0, self.1.work, address);
        let (order, seen) = &mut *lock(&self.1.unreleased);
        order.extend(seen.insert(address).then_some(address));
    }
}

impl Job {
    pub(super) fn new(dispatch: Dispatch, attempt: &Attempt<'_>) -> Self {
        let (is_abandoned, reached, opened, unreleased, process) = Default::default();
        Self {
            dispatch,
            work: attempt.work,
            gpu: attempt.kernel.agent,
            is_programs: !is_runtime_kernel(&attempt.kernel.symbol.name),
            is_abandoned,
            reached,
            opened,
            unreleased,
            released: Mutex::default(),
            process,
        }
    }

    pub(super) fn work(
        &self,
        link: &Link,
        jobs: &Jobs,
        worker: &mut isa::Worker,
        budget: u64,
    ) -> Progress {
        let begun = self.dispatch.groups_begun();
        // Helpers are offered a kernel only after its first slice.
        let is_alone = begun == 0 || link.state.config.threads == 1;
        let progress = match self.is_abandoned.read().as_deref() {
            Ok(false) if is_alone => self.dispatch.work_alone(worker, &View(link, self), budget),
            Ok(false) => self.dispatch.work(worker, &View(link, self), budget),
            _ => return Progress::Busy,
        };
        if progress == Progress::Running {
            link.headway.note_slice(self.dispatch.may_be_waiting());
            if self.dispatch.groups_begun() > begun {
                link.headway.note_advance();
            }
        }
        if progress != Progress::Done && self.is_programs && link.state.config.watches_host() {
            self.tell_releases(link);
        }
        if let Some(opcodes) = worker.new_opcodes() {
            lock(&jobs.opcodes).union(opcodes);
        }
        link.state.host.note_work();
        let (stores, _) = std::mem::take(&mut *lock(&self.unreleased));
        if !stores.is_empty() {
            link.headway.note_signalling();
        }
        stores.into_iter().for_each(|address| release_store(link, address));
        progress
    }

    /// The host may act on a flag, and submit more work, long before this kernel ends.
    fn tell_releases(&self, link: &Link) {
        let in_program = |(number, range)| {
            let reached = lock(&self.reached);
            let holder = reached.iter().find(|it| it.number == number && it.is_watched)?;
            Some(holder.in_program(&range))
        };
        let words = merged(self.dispatch.releases().into_iter().filter_map(in_program).collect());
        if std::mem::replace(&mut *lock(&self.released), words.clone()) != words {
            link.sink.emit(Origin::Device, || Event::KernelReleased { work: self.work, words });
        }
    }

    /// HIP makes small downloads with a kernel, and a program's own may write to the host too.
    fn check_download(&self, attempt: &Attempt<'_>, footprint: &[isa::Touched]) {
        let reached = lock(&self.reached);
        let allocation =
            |touched: &isa::Touched| reached.iter().find(|it| it.number == touched.region);
        let touches =
            || footprint.iter().filter_map(|touched| Some((allocation(touched)?, touched)));
        if touches().any(|(allocation, touched)| touched.modifies && allocation.owner == CPU) {
            let sources = touches().filter(|it| it.1.access == isa::Access::Read);
            let findings = &attempt.link.state.findings;
            for finding in
                sources.filter_map(|(from, it)| download::check(findings, from, &it.ranges))
            {
                attempt.link.sink.blame(self.work, finding, false);
            }
        }
    }

    fn report(&self, jobs: &Jobs, attempt: &Attempt<'_>, outcome: &mut isa::Outcome) {
        // Every wave that raises an event writes the same id to its mailbox, in no order.
        if let Some(firmware) = attempt.link.firmware() {
            outcome.findings.retain(|it| {
                it.kind != isa::FindingKind::GlobalRace
                    || !it.address.is_some_and(|it| firmware.is_mailbox(it))
            });
        }
        // A divergent barrier is the cause of the races and uninitialised reads that come with it.
        outcome.findings.sort_by_key(|it| it.kind != isa::FindingKind::DivergentBarrier);
        outcome.findings.iter().for_each(|finding| jobs.verdicts.report(attempt, finding));
        jobs.overruns.report(attempt, &outcome.footprint);
    }

    /// Stops the kernel for good, once no thread is inside it, and reports what was found so far.
    /// Says how far it had come, unless it had ended.
    pub(super) fn abandon(&self, jobs: &Jobs, attempt: &Attempt<'_>) -> Option<String> {
        let mut is_abandoned = self.is_abandoned.write().unwrap_or_else(PoisonError::into_inner);
        *is_abandoned = true;
        let (begun, groups) = (self.dispatch.groups_begun(), self.dispatch.group_count());
        let (wave, mut outcome) =
            (self.dispatch.waiting_at().into_iter().next(), self.dispatch.finish());
        drop(is_abandoned);
        lock(&self.opened).clear();
        // Whether a wave spins in vain is for the diagnosis of a hang to say.
        outcome.findings.retain(|it| it.kind != isa::FindingKind::IntraWaveSpin);
        self.report(jobs, attempt, &mut outcome);
        let place = wave.as_ref().map(|it| format!(", {}", attempt.whereabouts(it)));
        (wave.is_some() || begun < groups).then(|| {
            let (name, place) = (attempt.kernel.name(), place.unwrap_or_default());
            format!("`{name}` was still running, with {begun} of {groups} work-groups begun{place}")
        })
    }

    /// Reports what the emulator found in a kernel that is done, and gathers what it touched.
    pub(super) fn finish(&self, jobs: &Jobs, attempt: &Attempt<'_>) -> Result<Ended, Box<Failure>> {
        let (mut outcome, mut footprint) = (self.dispatch.finish(), Footprint::default());
        let loans =
            std::mem::take(&mut *lock(&self.opened)).into_iter().filter(|it| it.1.is_loan());
        let lent = Vec::from_iter(loans.map(|((number, _), _)| number));
        // What the runtime's kernels do with junk is a download.
        let is_runtimes = |it: &&mut isa::Finding| {
            it.kind == isa::FindingKind::UninitialisedRead
                && is_runtime_kernel(&attempt.kernel.symbol.name)
        };
        for finding in outcome.findings.iter_mut().filter(is_runtimes) {
            (finding.kind, finding.level) =
                (isa::FindingKind::UninitialisedCopy, isa::Level::Quiet);
        }
        self.report(jobs, attempt, &mut outcome);
        if outcome.findings.iter().any(|it| it.kind == isa::FindingKind::UninitialisedCopy) {
            self.check_download(attempt, &outcome.footprint);
        }
        let kernel = attempt.end(Some(&outcome.footprint), &mut footprint);
        if let Some(fault) = &outcome.fault {
            if let Some(end) = kernel {
                attempt
                    .link
                    .sink
                    .emit(Origin::Device, || Event::KernelFaulted { work: self.work, end });
            }
            return Err(attempt.fault(fault));
        }
        for mut touched in outcome.footprint {
            // A runtime's kernels only copy and fill, though a small copy looks like a flag.
            touched
                .hulls
                .iter_mut()
                .filter(|_| !self.is_programs)
                .for_each(|it| it.release = isa::Release::Absent);
            let reached = lock(&self.reached);
            if let Ok(index) = reached.binary_search_by_key(&touched.region, |it| it.number) {
                footprint.adopt(&reached[index], touched, lent.contains(&reached[index].number));
            }
        }
        Ok(Ended { footprint, kernel })
    }
}
