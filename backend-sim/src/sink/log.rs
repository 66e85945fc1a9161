//! The event log, and the checks and traces that it feeds.
//!
//! The device only appends to the log. The checks run on whichever host thread next makes a call,
//! so their state stays in one core's cache and never holds the device up. A call that could show
//! the program a result is itself an event, so findings always come before it returns.

use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_utils::CachePadded;
use doorbell::Result;
use doorbell_host::{Moment, lock};

use super::touches::take_host_touches;
use crate::base::{Actor, Checks, Finding, Hazard, Site, WorkId};
use crate::check::Suite;
use crate::event::{Event, Record, Standstill};
use crate::state::State;
use crate::trace::{Dispatched, Dispatches, Entry, Story, Timeline};

/// The device runs the checks itself once this many events have gathered.
const LONGEST_LOG: usize = 512;

/// Who an event is from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    /// The calling thread or handler, at this site.
    Call(Site),
    Device,
}

pub(crate) struct Sink {
    state: Arc<State>,
    /// `None` when nothing watches, so that an unchecked run takes no lock.
    watchers: Option<CachePadded<Mutex<Watchers>>>,
    log: CachePadded<Mutex<Vec<Record>>>,
    /// Whether even a load that learns nothing, and a wait, are events.
    tells_everything: bool,
    /// A timeline is stamped as it is written, and a scenario has one core anyway.
    is_prompt: bool,
}

struct Watchers {
    checks: Option<Suite>,
    timeline: Option<Timeline>,
    dispatches: Option<Dispatches>,
    story: Option<Story>,
    /// The log's other buffer.
    spare: Vec<Record>,
}

/// Events that go into the log in one step with the operations that they tell of.
pub(crate) struct Batch<'a> {
    sink: &'a Sink,
    origin: Origin,
    /// A scenario switches threads inside an operation on a word, and nowhere else. So there the
    /// log must not be held, and need not be.
    log: Option<MutexGuard<'a, Vec<Record>>>,
    is_due: bool,
    /// A kernel in it takes memory that is watched only by comparing what the kernel left.
    pub(crate) needs_snapshots: bool,
}

impl Sink {
    pub(crate) fn new(state: Arc<State>) -> Result<Self> {
        let (config, is_scenario) = (&state.config, state.host.is_scenario());
        let is_checking = config.checks != Checks::Off;
        let watchers = Watchers {
            checks: is_checking.then(|| Suite::new(config)),
            timeline: config.trace.as_deref().map(Timeline::create).transpose()?,
            dispatches: (is_checking && config.records_dispatches).then(Dispatches::default),
            story: config.records_steps.then(|| Story::new(!is_scenario)),
            spare: Vec::new(),
        };
        let tells_everything = config.records_steps || config.trace.is_some();
        let watchers = (is_checking || tells_everything).then(|| Mutex::new(watchers).into());
        let is_prompt = is_scenario || config.trace.is_some();
        Ok(Self { watchers, log: CachePadded::default(), tells_everything, is_prompt, state })
    }

    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        self.watchers.is_some()
    }

    #[inline]
    pub(crate) fn tells_everything(&self) -> bool {
        self.tells_everything
    }

    /// The caller's present, for an event that is told after the caller has released it.
    #[inline]
    pub(crate) fn moment(&self) -> Option<Box<Moment>> {
        self.watchers.as_ref().and_then(|_| self.state.host.moment()).map(Box::new)
    }

    #[inline]
    pub(crate) fn begin(&self, origin: Origin) -> Batch<'_> {
        let holds_log = self.is_watched() && !self.state.host.is_scenario();
        let log = holds_log.then(|| self.lock_log());
        Batch { sink: self, origin, log, is_due: false, needs_snapshots: false }
    }

    /// The host's accesses since the last event go in first, so the host knows the same at them.
    #[inline]
    fn lock_log(&self) -> MutexGuard<'_, Vec<Record>> {
        let mut log = lock_briefly(&self.log);
        if self.state.memory.host_pages.has_log() {
            log.extend(take_host_touches(&self.state));
        }
        log
    }

    #[inline]
    pub(crate) fn emit(&self, origin: Origin, event: impl FnOnce() -> Event) {
        self.begin(origin).push(event);
    }

    /// Reports what the device found wrong with `work`, adding where that was submitted. A packet
    /// that `is_refused` is a finding only if something is checked.
    #[cold]
    pub(crate) fn blame(&self, work: WorkId, finding: Finding, is_refused: bool) {
        let is_refused = is_refused && finding.hazard != Hazard::Unsupported;
        if self.state.config.checks != Checks::Off {
            self.emit(Origin::Device, || Event::Found {
                work,
                finding: Box::new(finding),
                is_refused,
            });
            self.flush();
        } else if !is_refused {
            self.state.findings.report(finding);
        }
    }

    /// Has the watchers see all that is in the log.
    pub(crate) fn flush(&self) {
        drop(self.flushed());
    }

    fn flushed(&self) -> Option<MutexGuard<'_, Watchers>> {
        let mut guard = lock(self.watchers.as_ref()?);
        let Watchers { checks, timeline, dispatches, story, spare } = &mut *guard;
        std::mem::swap(&mut *self.lock_log(), spare);
        let findings = &self.state.findings;
        for mut record in spare.drain(..) {
            timeline.iter_mut().for_each(|it| it.notice(&record));
            checks.iter_mut().for_each(|it| it.notice(findings, &record));
            dispatches.iter_mut().for_each(|it| it.notice(&mut record.event));
            if let Some(story) = story {
                story.notice(record);
            }
        }
        if let Some(checks) = checks {
            self.serve(checks);
        }
        Some(guard)
    }

    /// Does what the checks ask for. A thread that has just learned of a completion is still inside
    /// that call, so the program has not gone on yet.
    fn serve(&self, checks: &mut Suite) {
        let State { findings, memory, config, .. } = &*self.state;
        checks.settle(findings);
        while let Some((address, size)) = checks.wanted_sample() {
            let (actor, site, event) =
                (Actor::Device, Site::Unknown, Event::Sampled(memory.sample(address, size)));
            checks.notice(findings, &Record { actor, site, step: 0, moment: None, event });
        }
        let (claims, has_waited) = checks.changed_claims();
        claims.for_each(|(claim, change)| memory.host_pages.claim(&claim, change));
        if has_waited {
            memory.host_pages.open_unclaimed();
        }
        if let Some(client) = &config.client {
            checks.news_for_detector().for_each(|news| client.tell_race_detector(news));
        }
    }

    /// Why nothing moves. `picture` is taken with the log held, so that it fits the events.
    pub(crate) fn diagnose(&self, picture: impl FnOnce() -> Standstill) -> Vec<Finding> {
        let Some(mut watchers) = self.flushed() else { return Vec::new() };
        let log = lock(&self.log);
        match &mut watchers.checks {
            Some(checks) if log.is_empty() => checks.diagnose(&self.state.findings, &picture()),
            // Something has just happened, so this is no standstill.
            _ => Vec::new(),
        }
    }

    pub(crate) fn dispatches(&self) -> Vec<Dispatched> {
        self.flushed().and_then(|it| Some(it.dispatches.as_ref()?.latest())).unwrap_or_default()
    }

    pub(crate) fn steps(&self) -> Vec<Entry> {
        self.flushed().and_then(|it| Some(it.story.as_ref()?.steps())).unwrap_or_default()
    }
}

/// The log is held for a few instructions, far less than it takes to sleep.
#[inline]
fn lock_briefly<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let attempt =
        |_| mutex.try_lock().inspect_err(|_| (0..8).for_each(|_| std::hint::spin_loop())).ok();
    (0..128).find_map(attempt).unwrap_or_else(|| lock(mutex))
}

impl Batch<'_> {
    #[inline]
    pub(crate) fn push(&mut self, event: impl FnOnce() -> Event) {
        if self.sink.is_watched() {
            let event = event();
            let moment = event.is_access().then(|| self.sink.moment()).flatten();
            self.push_at(moment, event);
        }
    }

    /// Adds an event that happened at `moment`.
    pub(crate) fn push_at(&mut self, moment: Option<Box<Moment>>, event: Event) {
        let host = &self.sink.state.host;
        if !self.sink.is_watched() || host.is_unwinding() {
            return;
        }
        let (actor, site) = match self.origin {
            Origin::Call(site) => (host.thread().into(), site),
            Origin::Device => (Actor::Device, Site::Unknown),
        };
        // HIP shows the program a result only in a call that has an event of its own.
        let can_wait = actor == Actor::Device || site.is_in_hip() && event.is_submission();
        let record = Record { actor, site, step: host.step_time(), moment, event };
        match &mut self.log {
            Some(log) => log.push(record),
            None => self.sink.lock_log().push(record),
        }
        let is_long = self.log.as_ref().is_some_and(|log| log.len() >= LONGEST_LOG);
        self.is_due |= !can_wait || self.sink.is_prompt || is_long;
    }

    /// Has the checks see these events now, though they are the device's.
    pub(crate) fn hurry(&mut self) {
        self.is_due = true;
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.log = None;
        if self.is_due {
            self.sink.flush();
        }
    }
}
