//! The checks side by side, and the order in which they see an event.

use std::sync::Arc;

use doorbell::Address;
use doorbell::aql::Decoded;

use super::act::Context;
use super::blocks::Blocks;
use super::calls::Calls;
use super::detector::Detector;
use super::dropped::Dropped;
use super::in_flight::{self, InFlight};
use super::kernargs::{self, KernargSnapshots};
use super::kernels_only::KernelsOnly;
use super::lifetime::{self, Lifetimes};
use super::order::Order;
use super::overwritten::Overwritten;
use super::race::Races;
use super::ring::Rings;
use super::stall::Stall;
use super::target_tasks::TargetTasks;
use super::{dispatch, hidden};
use crate::base::{
    Actor, CPU, Checks, Config, DetectorNews, Finding, Findings, Site, ThreadRaces, WorkId,
};
use crate::event::{CallEvent, Claim, Completion, Event, Record, Standstill, Submission, Touch};

pub(crate) struct Suite {
    thread_races: ThreadRaces,
    order: Order,
    rings: Rings,
    lifetimes: Lifetimes,
    races: Races,
    blocks: Blocks,
    calls: Calls,
    dropped: Dropped,
    target_tasks: TargetTasks,
    in_flight: InFlight,
    /// Only if every kernel's writes are known.
    overwritten: Option<Overwritten>,
    detector: Option<Detector>,
    kernargs: KernargSnapshots,
    moves_on_host: u64,
    /// Behind the driver, this takes the place of all the rest.
    kernels_only: Option<KernelsOnly>,
}

impl Suite {
    pub(crate) fn new(
        &Config { allowances, thread_races, checks, ref client, is_behind_driver, .. }: &Config,
    ) -> Self {
        Self {
            thread_races,
            order: Order::new(allowances),
            rings: Rings::new(allowances),
            lifetimes: Lifetimes::default(),
            races: Races::new(allowances),
            blocks: Blocks::default(),
            calls: Calls::default(),
            dropped: Dropped::default(),
            target_tasks: TargetTasks::default(),
            in_flight: InFlight::default(),
            overwritten: (checks == Checks::All && client.is_some()).then(Overwritten::default),
            detector: client
                .as_ref()
                .filter(|it| it.has_race_detector())
                .map(|_| Detector::default()),
            kernargs: KernargSnapshots::default(),
            moves_on_host: 0,
            kernels_only: is_behind_driver.then(KernelsOnly::default),
        }
    }

    pub(crate) fn notice(&mut self, findings: &Findings, record: &Record) {
        if let Some(checks) = &mut self.kernels_only {
            return checks.notice(findings, &record.event);
        }
        self.pass_on(findings, record);
        for (access, clock) in std::mem::take(&mut self.in_flight.acquired) {
            self.order.acquire_flag(access, &clock);
            self.forget_known();
        }
        self.in_flight.judge(findings, &self.order);
    }

    /// The host has learned of completions at a moment that no call marks, so it is too late to compare.
    fn forget_known(&mut self) {
        self.kernargs.forget_known(&self.order);
        self.overwritten.iter_mut().for_each(|it| it.forget_known(&self.order));
    }

    fn pass_on(&mut self, findings: &Findings, record: &Record) {
        let &Record { actor, site, ref moment, ref event, .. } = record;
        let context = Context {
            findings,
            thread_races: self.thread_races,
            actor,
            site,
            moment: moment.as_deref(),
        };
        self.dropped.notice(context, event);
        self.target_tasks.notice(context, event);
        self.calls.has_faulted |=
            matches!(event, Event::KernelFaulted { .. } | Event::QueueFailed { .. });
        let pending = |work| self.order.pending.get(work);
        match event {
            Event::Ring(_) => self.rings.notice(context, event, &self.order),
            Event::Submitted(submission) => return self.submitted(context, submission),
            Event::MovedOnHost { node, touches } => {
                return self.moved_on_host(context, *node, touches);
            }
            Event::Completed(completion) => return self.completed(context, completion),
            Event::HostTouched(touch, Some(freed)) => {
                in_flight::report_after_free(context, *touch, &freed.0, freed.1)
            }
            Event::HostTouched(touch, None) => {
                self.order.chains.next_host_epoch();
                self.in_flight.touched(context, &self.order, *touch)
            }
            Event::Launched { work, packet, kernel: Some(kernel), .. } => {
                self.races.launched(*work);
                if let (Some(pending), Decoded::KernelDispatch(packet)) =
                    (pending(work), packet.decode())
                {
                    dispatch::check(findings, &pending.act, kernel, &packet);
                }
            }
            Event::KernelFaulted { work, end } => pending(work)
                .into_iter()
                .for_each(|it| hidden::check(findings, (&it.act, &it.submission), end, true)),
            // A ring that was already found broken is the cause, and its garbage is no news.
            Event::Found { work, is_refused: true, .. } if self.rings.is_broken(*work) => {}
            Event::Found { work, finding, .. } => match pending(work) {
                Some(pending) => pending.act.blame(
                    findings,
                    lifetime::with_cause(&self.order, pending, finding),
                    None,
                ),
                None => findings.report(Finding::clone(finding)),
            },
            Event::Sampled(bytes) if self.kernargs.wanted().is_none() => {
                return self.overwritten.iter_mut().for_each(|it| it.compare(bytes));
            }
            Event::HostAccess { region, offsets, write } if !site.is_in_hip() => {
                let place = self.order.host_access(actor, &self.races.flags_in(region, offsets));
                self.races.host_access(context, (&self.order, place), region, offsets, *write);
            }
            Event::Call(event) => {
                if let CallEvent::ProgramEnded = event {
                    self.in_flight.holds.conclude(findings);
                }
                return self.calls.notice(context, event);
            }
            // These judge an event by the graph as it was before.
            _ => {
                self.rings.notice(context, event, &self.order);
                self.lifetimes.notice(context, event, &self.order);
                self.races.notice(event);
                self.blocks.notice(context, event, &self.order, &self.races);
                self.in_flight.notice(context, event, &self.order);
            }
        }
        if let Event::Stream(step) = event
            && let Some(learned) =
                self.order.notice_call(context, step, |word| self.races.writers_of(word))
        {
            self.in_flight.waited(&self.order, &learned);
            self.order.learn(actor, &learned);
        }
        self.order.notice(context, event);
        self.kernargs.notice(findings, actor, event, &self.order, &self.races);
        self.overwritten.iter_mut().for_each(|it| it.notice(context, event, &self.order));
    }

    fn submitted(&mut self, context: Context<'_>, submission: &Arc<Submission>) {
        if !self.order.pending.contains_key(&submission.work)
            && let Some(site) = self.rings.site_of(context, submission.work)
        {
            let operation = self.order.streams.operation_of(site, submission);
            let pending = self.order.submit(Context { site, ..context }, submission, operation);

            kernargs::check_flushed(context.findings, pending);
            self.lifetimes.submitted(context, pending);
            self.blocks.submitted(context.actor, submission.work);
            self.in_flight.submitted(&self.order, submission);
        } else {
            self.in_flight.end_claims(submission);
        }
    }

    /// Judges a transfer that HIP made by itself as a copy that began and ended just now.
    fn moved_on_host(&mut self, context: Context<'_>, node: Option<usize>, touches: &[Touch]) {
        let is_reported = self.in_flight.last_mistake.call() == context.site.call();
        let operation =
            self.order.streams.operation_on_host(context.site, node).filter(|_| !is_reported);
        if operation.is_some() {
            self.moves_on_host += 1;
            // Real copies count up from 1.
            let work = WorkId::Copy(u64::MAX - self.moves_on_host);
            self.order.submit(context, &Arc::new(Submission::new(work, CPU)), operation);
            self.blocks.submitted(context.actor, work);
            let touches = touches.to_vec();
            self.completed(
                context,
                &Completion { work, touches, kernel: None, signal: None, is_exposed: false },
            );
        }
    }

    fn completed(&mut self, context: Context<'_>, completion: &Completion) {
        let writers = |word| self.races.writers_of(word);
        let told = self.in_flight.known_at_set(completion.work, &completion.touches);
        let pending = self.order.take(
            context.findings,
            completion.work,
            (&completion.touches, told.is_some()),
            writers,
        );
        let Some(mut pending) = pending else { return };
        let flagged = self.in_flight.partly_acquired_before(&self.order, &pending);
        told.iter().chain(&flagged).for_each(|it| self.order.follow_host_flag(&mut pending, it));
        completion.kernel.iter().for_each(|end| {
            hidden::check(context.findings, (&pending.act, &pending.submission), end, false)
        });
        for epoch in self.in_flight.overtakers((completion.work, &pending.act), &completion.touches)
        {
            pending.clock.add(epoch, true);
        }
        self.rings.completed(&pending);
        self.dropped.completed(&pending.act, &completion.touches);
        let uses = self.blocks.uses(&pending.act, &completion.touches);
        let accesses = self.races.accesses(context, &self.order, &pending, &uses);
        for edge in self.races.completed(&self.order, &pending, accesses) {
            self.order.hand_over(&mut pending, &edge);
        }
        self.lifetimes.completed(context, &self.order, &pending, &completion.touches);
        self.blocks.completed(context.findings, &self.order, &pending, &completion.touches);
        self.kernargs.completed(context.findings, &self.races, &pending, completion);
        let has_flag =
            self.in_flight.completed(context.findings, &self.order, &pending, &completion.touches);
        self.overwritten.iter_mut().for_each(|it| {
            it.completed(context.findings, &self.order, &pending, completion, has_flag)
        });
        self.detector.iter_mut().for_each(|it| {
            it.completed(context.findings, &self.order, &pending, &completion.touches)
        });
        if self.order.complete(*pending, completion) {
            self.forget_known();
        }
    }

    /// Reports what had to wait until all the events so far were in.
    pub(crate) fn settle(&mut self, findings: &Findings) {
        self.races.settle(findings, &self.order);
        self.overwritten.iter_mut().for_each(|it| it.settle(findings, &self.order));
    }

    /// Memory that should be read now and given as [`Event::Sampled`]: where, and how many bytes.
    pub(crate) fn wanted_sample(&self) -> Option<(Address, u64)> {
        self.kernargs.wanted().or_else(|| self.overwritten.as_ref()?.wanted())
    }

    pub(crate) fn news_for_detector(&mut self) -> impl Iterator<Item = DetectorNews> {
        self.detector.iter_mut().flat_map(|it| {
            it.tell_finished(&self.order);
            it.news.drain(..)
        })
    }

    /// The claims on the host's pages to make (1) and to end (-1), and whether the host has waited.
    pub(crate) fn changed_claims(&mut self) -> (impl Iterator<Item = (Claim, i32)>, bool) {
        self.in_flight.drop_finished(&self.order);
        (self.in_flight.claims.drain(..), std::mem::take(&mut self.in_flight.has_waited))
    }

    /// The findings that say why nothing moves. They are not reported.
    pub(crate) fn diagnose(
        &mut self,
        findings: &Findings,
        standstill: &Standstill,
    ) -> Vec<Finding> {
        let (thread_races, actor) = (self.thread_races, Actor::Device);
        let context = Context { findings, thread_races, actor, site: Site::Unknown, moment: None };
        standstill.rings.iter().for_each(|ring| self.rings.compare_all(context, &self.order, ring));
        Stall { context, standstill, order: &self.order, rings: &self.rings }.diagnose()
    }
}
