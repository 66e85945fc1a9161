//! Shares a dispatch's work-groups among the threads that its caller lends.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use super::group::{Group, Tools, Turn};
use super::opcodes::OpcodeSet;
use super::program::{Program, Programs};
use super::stall;
use crate::base::lock::lock;
use crate::base::memory::Memory;
use crate::base::report::{Access, Fault, Finding, Level, Outcome, Site};
use crate::check::order;
use crate::exec::access::memory_fault;
use crate::records::company::Company;
use crate::records::log::Log;
use crate::state::context::Common;
use crate::state::launch::Launch;
use crate::state::span::read_words;

/// Idle turns in a row, beyond one for each resident group, before the dispatch counts as waiting.
/// It is high enough that a short pause by `s_sleep` never sends the caller to sleep.
const PATIENCE: u64 = 256;
/// Finished groups that a worker keeps for reuse.
const SPARE_GROUPS: usize = 8;

/// What a call to [`Dispatch::work`] left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Every group has ended or a fault stopped them, and no other thread is still inside.
    Done,
    /// The budget ran out.
    Running,
    /// Every wave that could run is only spinning on memory or sleeping. The caller may nap.
    Waiting,
    /// What remains is in other threads' hands.
    Busy,
}

/// All that a dispatch can reach.
pub trait Device: Memory + Programs {}
impl<T: Memory + Programs> Device for T {}

/// One thread's reusable buffers.
#[derive(Default)]
pub struct Worker {
    tools: Tools,
    #[expect(clippy::vec_box, reason = "groups move between workers and dispatches")]
    spare: Vec<Box<Group>>,
}

impl Worker {
    /// Every opcode that it has executed, if there are more than when this was last called.
    #[inline]
    pub fn new_opcodes(&mut self) -> Option<&OpcodeSet> {
        let blocks = &mut self.tools.blocks;
        std::mem::take(&mut blocks.has_new_opcodes).then_some(&blocks.opcodes)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}

/// One kernel launch in progress.
pub struct Dispatch {
    program: Arc<Program>,
    common: Common,
    /// The next group to start. It may run a little past the count.
    next: AtomicU64,
    /// A group is parked or a fault was raised, so the next group must be chosen under the lock.
    eventful: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Started groups that no thread holds, the next to run first.
    parked: VecDeque<Box<Group>>,
    /// Groups that are parked or held.
    resident: u32,
    /// Threads that hold a group.
    inside: u32,
    /// Whether the one that is inside keeps others out.
    company: Company,
    /// The numbers that they go by, as a mask.
    seats: u64,
    /// Turns in a row in which nothing happened.
    idle_turns: u64,
    fault: Option<Box<Fault>>,
    instructions: u64,
    log: Option<Box<Log>>,
}

/// What a thread runs next.
enum Claim {
    Parked(Box<Group>),
    New(u64),
}

impl Dispatch {
    /// Prepares a launch. Nothing runs until [`work`](Self::work) is called.
    ///
    /// # Errors
    ///
    /// If hardware could not launch it.
    #[inline]
    pub fn new(program: Arc<Program>, launch: Launch) -> Result<Self, Fault> {
        let geometry = launch
            .validate(program.target().arch)
            .map_err(|kind| Fault { kind, site: entry_site(&launch) })?;
        Ok(Self {
            common: Common {
                target: program.target(),
                tuning: program.tuning,
                launch,
                geometry,
                gws: Mutex::default(),
                checks: OnceLock::new(),
            },
            program,
            next: AtomicU64::new(0),
            eventful: AtomicBool::new(false),
            state: Mutex::default(),
        })
    }

    /// The number of work-groups in the grid.
    pub fn group_count(&self) -> u64 {
        self.common.geometry.count
    }

    /// How many of them have started.
    pub fn groups_begun(&self) -> u64 {
        self.next.load(Relaxed).min(self.group_count())
    }

    /// Whether it has used an atomic or a volatile load, by which it could wait. It needs the checks.
    pub fn may_be_waiting(&self) -> bool {
        lock(&self.state).log.as_ref().is_some_and(|log| log.has_atomics())
    }

    /// Whether it has made an atomic or volatile load. It needs the checks.
    pub fn has_polled(&self) -> bool {
        lock(&self.state).log.as_ref().is_some_and(|log| log.has_polls())
    }

    /// The region and the hull of each write so far that may release a word to the host. It needs the checks.
    pub fn releases(&self) -> Vec<(u64, std::ops::Range<u64>)> {
        lock(&self.state).log.as_ref().map(|log| log.releases()).unwrap_or_default()
    }

    /// Runs work-groups for about `budget` wave-instructions, and never blocks.
    ///
    /// Several threads may call this at once, each with its own worker. With one thread, the order
    /// of everything follows from the seed and the budgets.
    pub fn work(&self, worker: &mut Worker, memory: &dyn Device, budget: u64) -> Progress {
        self.work_in(Company::Shared, worker, memory, budget)
    }

    /// Like [`work`](Self::work), and quicker with the checks, for a caller that expects no other
    /// thread. Any that calls meanwhile is told [`Progress::Busy`].
    pub fn work_alone(&self, worker: &mut Worker, memory: &dyn Device, budget: u64) -> Progress {
        self.work_in(Company::Alone, worker, memory, budget)
    }

    fn work_in(
        &self,
        wanted: Company,
        worker: &mut Worker,
        memory: &dyn Device,
        budget: u64,
    ) -> Progress {
        let mut claim = {
            let mut state = lock(&self.state);
            if state.company == Company::Alone {
                return Progress::Busy;
            }
            let Some(claim) = self.claim(&mut state, false) else {
                return if self.is_done(&state) { Progress::Done } else { Progress::Busy };
            };
            if state.inside == 0 && self.common.tuning.takes_shortcuts {
                state.company = wanted;
            }
            state.inside += 1;
            worker.tools.log.begin(state.seats.trailing_ones() as usize % 64, state.company);
            state.seats |= 1 << worker.tools.log.ledgers.thread;
            claim
        };
        worker.tools.blocks.begin_call();
        // A call that panicked may have left regions of another `Memory` behind.
        worker.tools.regions.clear();
        let allowed = budget.clamp(1, i64::MAX as u64) as i64;
        let (mut budget, mut idle_turns) = (allowed, 0);
        let (mut state, progress) = loop {
            let (group, turn) = self.run(claim, worker, memory, &mut budget);
            let mut state = lock(&self.state);
            let (gave_way, idle) =
                (matches!(turn, Turn::Yielded | Turn::Idle), matches!(turn, Turn::Idle));
            state.idle_turns = match turn {
                Turn::Idle => state.idle_turns + 1,
                Turn::Interrupted if state.idle_turns > 0 && group.is_waiting() => state.idle_turns,
                _ => 0,
            };
            idle_turns = if idle { idle_turns + 1 } else { 0 };
            match turn {
                Turn::Interrupted => state.parked.push_front(group),
                Turn::Yielded | Turn::Idle => state.parked.push_back(group),
                Turn::Ended | Turn::Faulted(_) => {
                    state.resident -= 1;
                    if let (Turn::Faulted(fault), None) = (turn, &state.fault) {
                        state.fault = Some(fault);
                    }
                    if worker.spare.len() < SPARE_GROUPS {
                        worker.spare.push(group);
                    }
                }
            }
            let patience = PATIENCE + u64::from(state.resident);
            let waiting = state.idle_turns > patience && !self.has_room(&state);
            if waiting && (budget <= 0 || idle_turns > patience) {
                break (state, Progress::Waiting);
            }
            // A group that gave way may be waiting for one that has yet to start.
            if budget <= 0 && !(gave_way && self.has_room(&state)) {
                break (state, Progress::Running);
            }
            match self.claim(&mut state, gave_way) {
                Some(next) => claim = next,
                None => break (state, Progress::Busy),
            }
        };
        self.eventful.store(!state.parked.is_empty() || state.fault.is_some(), Relaxed);
        worker.tools.log.ledgers.clear();
        (state.inside, state.company) = (state.inside - 1, Company::Shared);
        state.seats &= !(1 << worker.tools.log.ledgers.thread);
        state.instructions += allowed.abs_diff(budget);
        if !worker.tools.log.is_empty() {
            state.log.get_or_insert_default().absorb(&mut worker.tools.log);
        }
        let progress = match progress {
            _ if self.is_done(&state) => Progress::Done,
            _ if state.fault.is_some() => Progress::Busy,
            other => other,
        };
        drop(state);
        worker.tools.regions.clear();
        progress
    }

    /// Runs the claimed group, and then new ones for as long as each simply runs to its end.
    fn run(
        &self,
        claim: Claim,
        worker: &mut Worker,
        memory: &dyn Device,
        budget: &mut i64,
    ) -> (Box<Group>, Turn) {
        let (mut group, mut fresh) = match claim {
            Claim::Parked(group) => (group, None),
            Claim::New(index) => (worker.spare.pop().unwrap_or_default(), Some(index)),
        };
        let mut preloaded = [0; 16];
        let preloaded = match self.preload(worker, memory, &mut preloaded) {
            Ok(words) => words,
            Err(fault) => return (group, Turn::Faulted(fault)),
        };
        let start = self.common.launch.start(self.common.target.arch, preloaded);
        loop {
            if let Some(index) = fresh {
                group.start(&self.common, index, &start);
            }
            let turn =
                group.run((&self.program, memory), &self.common, memory, &mut worker.tools, budget);
            let carries_on =
                matches!(turn, Turn::Ended) && *budget > 0 && !self.eventful.load(Relaxed);
            fresh = if carries_on { self.take_index(worker.tools.log.company) } else { None };
            if fresh.is_none() {
                return (group, turn);
            }
        }
    }

    fn preload<'a>(
        &self,
        worker: &mut Worker,
        memory: &dyn Memory,
        words: &'a mut [u32; 16],
    ) -> Result<&'a [u32], Box<Fault>> {
        let (address, count) = self.common.launch.preload();
        let words = &mut words[..count];
        if count > 0 {
            let region = worker.tools.regions.find(memory, address).ok_or_else(|| Fault {
                kind: memory_fault(address, 4 * count as u32, Access::Read, false),
                site: entry_site(&self.common.launch),
            })?;
            read_words(region, address, words);
        }
        Ok(words)
    }

    fn has_unstarted(&self) -> bool {
        self.next.load(Relaxed) < self.group_count()
    }

    fn has_room(&self, state: &State) -> bool {
        self.has_unstarted() && state.resident < self.common.launch.resident_groups.max(1)
    }

    fn is_done(&self, state: &State) -> bool {
        state.inside == 0 && (state.fault.is_some() || state.resident == 0 && !self.has_unstarted())
    }

    fn take_index(&self, company: Company) -> Option<u64> {
        let index = self.has_unstarted().then(|| company.increment(&self.next) - 1)?;
        (index < self.group_count()).then_some(index)
    }

    /// Chooses a group. Parked ones come first, which keeps few in memory, unless `prefer_new`.
    fn claim(&self, state: &mut State, prefer_new: bool) -> Option<Claim> {
        let claim = if state.fault.is_some() {
            None
        } else if (prefer_new || state.parked.is_empty())
            && self.has_room(state)
            && let Some(index) = self.take_index(Company::Shared)
        {
            state.resident += 1;
            Some(Claim::New(index))
        } else {
            state.parked.pop_front().map(Claim::Parked)
        };
        self.eventful.store(!state.parked.is_empty() || state.fault.is_some(), Relaxed);
        claim
    }

    /// Where each unfinished wave stands, apart from those that a thread is running right now.
    pub fn waiting_at(&self) -> Vec<Site> {
        let mut sites: Vec<_> =
            lock(&self.state).parked.iter().flat_map(|group| group.sites()).collect();
        sites.sort_by_key(|site| (site.group[2], site.group[1], site.group[0], site.wave));
        sites
    }

    /// For a dispatch that seems to hang: the waves that spin on something which only their own
    /// masked lanes, or a work-group that cannot start, seems able to write.
    pub fn stalls(&self) -> Vec<Finding> {
        self.stalls_in(&lock(&self.state))
    }

    fn stalls_in(&self, state: &State) -> Vec<Finding> {
        if state.fault.is_some() || state.parked.is_empty() {
            return Vec::new();
        }
        let everyone = state.inside == 0 && !self.has_room(state);
        let unstarted = self.has_unstarted().then(|| [state.resident.into(), self.group_count()]);
        stall::explain(state.parked.iter().map(|group| &**group), everyone, unstarted)
    }

    /// Takes the results, after [`Progress::Done`] or to abandon the dispatch. An abandoned one's
    /// findings include its severe [`stalls`](Self::stalls), and nothing more of it starts or resumes.
    pub fn finish(&self) -> Outcome {
        let mut state = lock(&self.state);
        let mut outcome = Outcome {
            fault: state.fault.as_deref().cloned(),
            findings: Vec::new(),
            footprint: Vec::new(),
            instructions: state.instructions,
        };
        if let Some(mut log) = state.log.take() {
            outcome.findings = log.take_findings();
            let checks = self.common.shadow();
            let is_released = |it: &_| order::is_released(&self.common, &checks.published, it);
            outcome.footprint = log.into_footprint((self.common.target.arch, checks), is_released);
        }
        if !state.parked.is_empty() {
            if self.common.launch.checks {
                outcome.findings.extend(
                    self.stalls_in(&state).into_iter().filter(|stall| stall.level == Level::Error),
                );
            }
            state.resident -= state.parked.len() as u32;
            state.parked.clear();
        }
        self.next.store(self.group_count(), Relaxed);
        outcome
    }
}

fn entry_site(launch: &Launch) -> Site {
    Site { pc: launch.entry(), ..Site::default() }
}

impl fmt::Debug for Dispatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatch").field("launch", &self.common.launch).finish_non_exhaustive()
    }
}
