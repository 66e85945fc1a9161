//! A C program's plain loads and stores, in memory that unfinished work uses.
//!
//! A load of a byte that some work writes, or a store to a byte that it uses, is a mistake unless the
//! two are ordered. `flags` has the exceptions for atomics. The work comes first if the host has waited
//! for it, or has acquired a flag that follows it. The access comes first if it precedes the work's
//! submission, a signal that the work waits for, or a store to a word that it polls, or if it is made by
//! a callback that the work follows.
//!
//! What a kernel touches is known only when it ends. So an access is judged once all the work that was
//! submitted before it has ended, and in the order in which the host made them. When the device ran
//! that work makes no difference.
//!
//! # Deviations
//!
//! Each can hide a mistake, and never invents one.
//!
//! - A load of a flag acquires every release that was submitted by then and that changes it, whatever
//!   value it read.
//! - It acquires all that its work-group released, by that flag or by another. If any group makes an
//!   atomic read, or for work that the host submits next, it acquires all that the kernel released.
//! - A flag counts as loaded, and a polled word as set, if the host could do so unseen.
//! - An access comes before the work behind a callback that is blocked. That is counted as unchecked.
//! - A graph's callback is taken for each of its host nodes whose kernels have run.

mod access;
mod holds;
#[cfg(test)]
mod tests;
mod unpublished;
mod work;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_isa::Release;
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use self::access::report_after_free;
use self::access::{Access, Callback, Met};
use self::holds::Holds;
use self::unpublished::Unpublished;
use self::work::Work;
use super::act::{Act, Context};
use super::clock::{Clock, Epoch};
use super::flags::{Exchange, Meeting, Part, Role, has_flag, role};
use super::groups::Groups;
use super::mailbox::Rounds;
use super::order::{Order, Pending};
use crate::base::{Actor, CPU, Findings, Severity, Site, Unchecked, WorkId, merged};
use crate::event::{
    Claim, Event, HostTouch, Region, StreamEvent, Submission, Task, Touch, TouchKind, Value,
};

/// How far back along its chain work looks for the same use of memory, which it then replaces.
const REACH: usize = 8;

struct Running {
    /// The number of the last access before its submission, and of the last catch-up.
    after: u64,
    catch_ups: u64,
    submission: Arc<Submission>,
}

#[derive(Default)]
pub(super) struct InFlight {
    /// The work that has claims and has not ended.
    running: FxHashMap<WorkId, Running>,
    /// By chain, oldest first.
    ended: FxHashMap<u32, VecDeque<Arc<Work>>>,
    unpublished: Unpublished,
    accesses: VecDeque<Access>,
    /// Some work that the oldest of those waits for.
    awaited: Option<WorkId>,
    /// What the accesses that have been judged have acquired.
    heard: Clock,
    /// Work that polled a word, with the last access that came before that.
    gates: Vec<(Epoch, u64)>,
    /// The running kernels that have released words, each with the first access that acquired one.
    releasing: FxHashMap<WorkId, (Vec<Range<u64>>, Option<u64>)>,
    /// For the graph: the number of each access that has acquired a flag, and what that follows.
    pub(super) acquired: Vec<(u64, Clock)>,
    /// The work that has ended while an access from before its submission waits to be judged, each
    /// with the number of the last such access.
    early_ends: Vec<(u64, Epoch)>,
    /// Kernels of which the host has acquired only some groups, each with the first such access.
    partly_acquired: Vec<(u64, Arc<Work>)>,
    /// The calls that write values, until their work has ended.
    value_calls: FxHashSet<u64>,
    /// The callback that is running, and whether it has been found blocked.
    callback: Option<(Callback, bool)>,
    /// How often the device has caught up. Work that outlasts one of those may be waiting for the host.
    catch_ups: u64,
    /// The call that is waiting for its own work, so that its thread touches nothing meanwhile.
    blocking_call: Option<u64>,
    /// The version of the host's knowledge when finished work was last dropped.
    version: u64,
    /// Claims to make (1) and to end (-1), in order.
    pub(super) claims: Vec<(Claim, i32)>,
    /// The host may now use pages that were claimed.
    pub(super) has_waited: bool,
    pub(super) holds: Holds,
    /// The latest load of a stale flag, and the work that sets that.
    stale: Option<(Site, Arc<Work>)>,
    /// The site of the latest access that was a mistake.
    pub(super) last_mistake: Site,
}

impl InFlight {
    pub(super) fn submitted(&mut self, order: &Order, submission: &Arc<Submission>) {
        if !submission.claims.is_empty() {
            let (after, catch_ups) = (order.chains.host().accesses.known, self.catch_ups);
            self.running.insert(
                submission.work,
                Running { after, catch_ups, submission: submission.clone() },
            );
        }
    }

    /// Ends the claims that were made as it was submitted.
    pub(super) fn end_claims(&mut self, submission: &Submission) {
        self.claims.extend(submission.claims.iter().map(|it| (it.clone(), -1)));
    }

    /// All the work that the host had waited for when it last set a word that this work polls.
    pub(super) fn known_at_set(&self, work: WorkId, touches: &[Touch]) -> Option<Clock> {
        let after = self.running.get(&work).filter(|_| !self.accesses.is_empty())?.after;
        let polls =
            touches.iter().filter(|it| it.region.is_watched && role(it, None) == Role::Poll);
        let words = merged(
            polls
                .flat_map(|it| it.ranges.iter().map(|range| it.region.in_program(range)))
                .collect(),
        );
        let sets = |it: &&Access| {
            Role::Poll.meet(&it.touch, true) == Meeting::Sets
                && it.touch.first_byte_in(&words).is_some()
        };
        let mut known =
            self.accesses.iter().rev().take_while(|it| it.number > after).find(sets)?.known.clone();
        // Which of the host's own accesses come before the work is for this check to say.
        known.accesses = Default::default();
        Some(known)
    }

    /// Tells whether the host may have learned of the work by a flag.
    pub(super) fn completed(
        &mut self,
        findings: &Findings,
        order: &Order,
        Pending { act, clock, submission, .. }: &Pending,
        touches: &[Touch],
    ) -> bool {
        let now = order.chains.host().accesses.known;
        let running = self.running.remove(&submission.work);
        let submitted =
            running.map_or((now, false), |it| (it.after, it.catch_ups < self.catch_ups));
        self.releasing.remove(&submission.work);
        if act.epoch != Act::HIPS_OWN
            && self.accesses.front().is_some_and(|it| it.number <= clock.accesses.known)
        {
            self.early_ends.push((clock.accesses.known, act.epoch));
        }
        let writes_values = !submission.is_barrier()
            && act.site.call().is_some_and(|it| self.value_calls.remove(&it));
        let is_hosts = |it: &&Touch| {
            it.freed_at.is_none()
                && (it.region.is_watched || it.region.owner == CPU && !it.region.is_hips())
        };
        let (mut parts, mut has_unseen) = (Vec::new(), [false; 2]);
        for touch in touches.iter().filter(is_hosts).filter(|_| act.epoch != Act::HIPS_OWN) {
            for part in Part::of(act, touch, writes_values) {
                let was_open = touch.region.is_watched
                    && submission.is_programs_kernel()
                    && submission.claims.is_empty();
                if was_open {
                    findings.give_up(Unchecked::UnforeseenPointer);
                }
                let is_unprotected = touch.is_unprotected(&part.ranges);
                let is_unseen = !touch.region.is_watched || is_unprotected || was_open;
                has_unseen[0] |= is_unseen && part.role.is_flag();
                has_unseen[1] |= is_unseen && part.role == Role::Poll;
                let is_blocking = self.blocking_call.is_some_and(|it| Some(it) == act.site.call());
                if is_unprotected && part.role.writes() && !is_blocking {
                    findings.give_up(Unchecked::HostLoads);
                }
                parts.extend(touch.region.is_watched.then_some(part));
            }
        }
        let has_flag = has_unseen[0] || parts.iter().any(|it| it.role.is_flag());
        if !parts.is_empty() || has_unseen != [false; 2] {
            let is_released = |touch: &Touch| {
                let released =
                    |it: &doorbell_isa::Hull| it.is_released || it.release != Release::Absent;
                !touch.modifies && !touch.region.is_watched || touch.hulls.iter().all(released)
            };
            let is_visible = parts.iter().all(|it| it.role.is_flag() || it.fault.is_none());
            let work = Arc::new(Work {
                act: act.clone(),
                before: clock.clone(),
                parts,
                is_all_released: has_flag
                    && (writes_values || is_visible && touches.iter().all(is_released)),
                is_acquired: false.into(),
                groups: (has_flag && !has_unseen[0]).then(|| Groups::of(touches)).flatten(),
                is_reported: false.into(),
            });
            self.meet_earlier_accesses(
                findings,
                order,
                &work,
                submitted,
                has_unseen[1].then_some(now),
            );
            if has_unseen[0] {
                self.acquire(&work);
            }
            self.keep(order, work);
        }
        self.end_claims(submission);
        has_flag
    }

    /// Compares work that has ended with the accesses made since the one numbered `submitted`. The host
    /// may have set a word that it polls, unseen, as late as `unseen_set`.
    fn meet_earlier_accesses(
        &mut self,
        findings: &Findings,
        order: &Order,
        work: &Arc<Work>,
        (submitted, was_waiting): (u64, bool),
        unseen_set: Option<u64>,
    ) {
        let (chains, first) =
            (&order.chains, self.accesses.partition_point(|it| it.number <= submitted));
        let gates = self.gates.iter().filter(|it| chains.knows(&work.before, it.0));
        let preceded = gates.map(|it| it.1).fold(work.before.accesses.known, u64::max);
        // An access is logged before it is made, so the last of those may yet be the poll that sees a flag.
        let first = first.max(self.accesses.partition_point(|it| it.number < preceded));
        let (mut exchange, mut all) = (Exchange::new(unseen_set), Vec::new());
        for (index, access) in self.accesses.iter_mut().enumerate().skip(first) {
            if !chains.knows(&access.known, work.act.epoch) {
                let start = access.meetings.len();
                access.meet(work, was_waiting);
                let mut met = access.meetings.split_off(start);
                met.retain(|it| access.number > preceded || it.1.acquires());
                let roles = met.iter().map(|it| (it.1, work.parts[it.2].role));
                let may_precede = exchange.follow(
                    access.number,
                    &access.touch,
                    access.known.version.known,
                    roles,
                );
                all.extend((!met.is_empty()).then_some((index, may_precede, met)));
            }
        }
        let (last_set, mut first_acquire) = (exchange.last_set, None);
        let intrusion = exchange.is_seen().then(|| self.first_intrusion(work, &all)).flatten();
        for (index, may_precede, mut met) in all {
            let access = &mut self.accesses[index];
            let is_before_set = may_precede && last_set >= Some(access.number);
            let holds = |it: &Callback| it.0.is_empty() || it.is_known_to_precede(order, work);
            let held_by = access.callback.as_ref().filter(|it| holds(&it.0));
            if let Some((_, byte)) = intrusion.filter(|it| it.0 == index && held_by.is_none()) {
                let part = met.iter().find(|it| it.1 == Meeting::Conflicts).map(|it| it.2);
                access.meetings.extend(part.map(|it| (work.clone(), Meeting::Intrudes, it, byte)));
            }
            met.retain(|&(_, meeting, part, byte)| {
                let is_ordered = is_before_set && work.parts[part].follows_poll(byte);
                if held_by.is_some_and(|it| !it.1) && !is_ordered && meeting > Meeting::MayAcquire {
                    findings.give_up(Unchecked::BlockedCallback);
                }
                // A poll that began too soon goes on until it acquires.
                meeting.acquires() && held_by.is_none_or(|it| !it.1)
                    || !is_ordered && held_by.is_none()
            });
            first_acquire =
                first_acquire.or(met.iter().any(|it| it.1.acquires()).then_some(access.number));
            access.meetings.append(&mut met);
        }
        first_acquire.inspect(|&it| self.tell_graph(it, work));
        self.gates
            .extend(last_set.filter(|_| !self.accesses.is_empty()).map(|it| (work.act.epoch, it)));
    }

    /// The index of the first of these accesses that uses the work's mailbox out of turn, and the byte.
    fn first_intrusion(
        &self,
        work: &Work,
        all: &[(usize, bool, Vec<Met>)],
    ) -> Option<(usize, u64)> {
        let (mut rounds, mut version) = (Rounds::default(), 0);
        for (index, _, met) in all {
            let Access { touch, known, .. } = &self.accesses[*index];
            if std::mem::replace(&mut version, known.version.known) != version {
                rounds.wait();
            }
            if met.iter().any(|it| it.1.acquires() || it.1 == Meeting::Peeks) {
                rounds.acquire();
            }
            let conflicts =
                |it: &Met| it.1 == Meeting::Conflicts && work.parts[it.2].follows_poll(it.3);
            if met.iter().any(|it| it.1 == Meeting::Sets) {
                rounds.set();
            } else if met.iter().all(conflicts) && !touch.may_be_unused {
                rounds.touch(*index, *touch);
            }
        }
        rounds.first_intrusion()
    }

    /// The access of this number acquires a flag of `work`'s.
    fn tell_graph(&mut self, access: u64, work: &Arc<Work>) {
        self.acquired.push((access, work.behind_flag()));
        let is_new = !self.partly_acquired.iter().any(|it| Arc::ptr_eq(&it.1, work));
        if is_new && work.groups.is_some() && work.is_all_released {
            self.partly_acquired.push((access, work.clone()));
        }
    }

    /// The kernels of which the host had acquired some groups when it submitted this work.
    pub(super) fn partly_acquired_before(
        &mut self,
        order: &Order,
        work: &Pending,
    ) -> Option<Clock> {
        let mut kernels = None;
        for (access, kernel) in &self.partly_acquired {
            if *access <= work.clock.accesses.known {
                kernels.get_or_insert_with(Clock::default).add(kernel.act.epoch, true);
            }
        }
        self.partly_acquired.retain(|it| !order.chains.is_settled(it.1.act.epoch));
        kernels
    }

    fn keep(&mut self, order: &Order, work: Arc<Work>) {
        let Epoch::Device { chain, .. } = work.act.epoch else { return };
        if work.parts.is_empty() || self.is_over(order, &work) {
            return;
        }
        let ended = self.ended.entry(chain).or_default();
        match ended.iter().rev().take(REACH).position(|it| it.has_same_parts(&work)) {
            Some(age) => _ = ended.remove(ended.len() - 1 - age),
            None => self.claims.extend(work.parts.iter().map(|it| (it.claim(), 1))),
        }
        ended.push_back(work);
    }

    fn is_over(&self, order: &Order, work: &Work) -> bool {
        order.host_knows(work.act.epoch) || order.chains.knows(&self.heard, work.act.epoch)
    }

    fn forget(&mut self, mut is_void: impl FnMut(&Arc<Work>) -> bool) {
        for ended in self.ended.values_mut() {
            ended.retain(|work| {
                let is_void = is_void(work);
                self.claims
                    .extend(work.parts.iter().filter(|_| is_void).map(|it| (it.claim(), -1)));
                !is_void
            });
        }
        self.unpublished.forget(&mut self.claims, is_void);
    }

    /// The host is about to learn that all this work is over.
    pub(super) fn waited(&mut self, order: &Order, learned: &Clock) {
        self.unpublished.waited(&mut self.claims, order, learned, self.ended.values().flatten());
    }

    /// From here on, accesses are judged as coming after a flag of this work's.
    fn acquire(&mut self, work: &Work) {
        work.is_acquired.store(true, Relaxed);
        self.heard.join(&work.behind_flag());
        // The next look must drop what this covers.
        self.version = u64::MAX;
    }

    /// Tells the graph of the first load, from the access at `first` on, of a running kernel's flag.
    fn acquire_from_running(&mut self, order: &Order, first: usize) {
        for (work, (words, acquired_at)) in self.releasing.iter_mut().filter(|it| it.1.1.is_none())
        {
            let (Some(pending), Some(running)) = (order.pending.get(work), self.running.get(work))
            else {
                continue;
            };
            let acquires = |it: &&Access| it.number > running.after && it.loads_flag(words);
            *acquired_at = self.accesses.range(first..).find(acquires).map(|it| it.number);
            self.acquired.extend(acquired_at.map(|it| (it, pending.clock.clone())));
        }
    }

    /// The work that has ended before this kernel, though it was submitted after the host had acquired
    /// one of its flags. The race check judges them now, and asks only that one follows the other.
    pub(super) fn overtakers(
        &self,
        (work, act): (WorkId, &Act),
        touches: &[Touch],
    ) -> impl Iterator<Item = Epoch> + use<'_> {
        let first_acquire = || {
            let after = self.running.get(&work).filter(|_| !self.early_ends.is_empty())?.after;
            let flags = touches.iter().filter(|it| it.region.is_watched && has_flag(it));
            let flags =
                flags.flat_map(|it| Part::of(act, it, false)).filter(|it| it.role.is_flag());
            let words = merged(flags.flat_map(|it| it.ranges.to_vec()).collect());
            let first = self.accesses.partition_point(|it| it.number <= after);
            let mut later = self.accesses.range(first..).take_while(|_| !words.is_empty());
            later.find(|it| it.loads_flag(&words)).map(|it| it.number)
        };
        let is_after = move |number| self.early_ends.iter().filter(move |it| it.0 >= number);
        first_acquire().into_iter().flat_map(is_after).map(|it| it.1)
    }

    /// Ends the claims of work that the host now knows to be finished.
    pub(super) fn drop_finished(&mut self, order: &Order) {
        if std::mem::replace(&mut self.version, order.waits()) == order.waits() {
            return;
        }
        let mut all = std::mem::take(&mut self.ended);
        all.retain(|_, ended| {
            while let Some(work) = ended.front().filter(|it| self.is_over(order, it)) {
                self.claims.extend(work.parts.iter().map(|it| (it.claim(), -1)));
                ended.pop_front();
            }
            !ended.is_empty()
        });
        (self.ended, self.has_waited) = (all, true);
    }

    /// The graph has not taken `event` in yet.
    pub(super) fn notice(&mut self, context: Context<'_>, event: &Event, order: &Order) {
        match event {
            Event::Freed { region, .. } | Event::FreedWhileLocked(region) if region.is_watched => {
                self.forget_region(region)
            }
            Event::Stream(StreamEvent::Enqueue { task: Task::Values(values), .. })
                if values.iter().any(|it| matches!(it, Value::Write(..))) =>
            {
                self.value_calls.extend(context.site.call())
            }
            Event::KernelReleased { work, words } if self.running.contains_key(work) => {
                self.releasing.entry(*work).or_default().0.clone_from(words);
                self.acquire_from_running(order, 0);
            }
            &Event::CaughtUp { has_blocked_callback } => {
                self.catch_ups += 1;
                if let Some((callback, is_blocked @ false)) =
                    self.callback.as_mut().filter(|_| has_blocked_callback)
                {
                    *is_blocked = true;
                    self.accesses.iter_mut().for_each(|it| {
                        _ = it.callback.get_or_insert_with(|| (callback.clone(), false))
                    });
                }
            }
            &Event::Thread(event) => self.holds.notice(context.site, event),
            Event::Stream(StreamEvent::HostWait(_)) => self.blocking_call = context.site.call(),
            &Event::Stream(StreamEvent::Callback(call)) => {
                let places = order.streams.callbacks_of(&order.chains, call).map(|it| it.epoch);
                self.callback = Some((Callback(places.collect()), false))
            }
            // HIP lets the stream go on from inside the handler, before that returns.
            Event::SignalChanged { .. }
                if context.actor == Actor::Handler && context.site.is_in_hip() =>
            {
                self.callback = None
            }
            Event::Stream(StreamEvent::CallbackEnded) => self.callback = None,
            &(Event::QueueStopped { queue, .. } | Event::QueueFailed { queue, .. }) => {
                let is_its = |work: &WorkId, _: &mut _| matches!(*work, WorkId::Packet { queue: its, .. } if its == queue);
                let dropped = Vec::from_iter(self.running.extract_if(is_its));
                dropped.iter().for_each(|it| self.end_claims(&it.1.submission));
            }
            _ => {}
        }
    }

    /// Its addresses may be used again, and a free that came too soon has a finding of its own.
    fn forget_region(&mut self, region: &Region) {
        let is_in = |part: &Part| part.region.number == region.number;
        self.forget(|work| work.parts.iter().any(is_in));
    }

    /// Takes in an access, which is the latest on the host's timeline.
    pub(super) fn touched(&mut self, context: Context<'_>, order: &Order, touch: HostTouch) {
        let (Context { actor, site, .. }, number) = (context, order.chains.host().accesses.known);
        let mut known = order.known_to(actor);
        // HIP may carry an operation out on the calling thread, once those before it are over.
        order.before_call(site).inspect(|it| known.join(it));
        let is_own = actor == Actor::Handler;
        let callback =
            self.callback.as_ref().filter(|it| it.1 || is_own).map(|it| (it.0.clone(), is_own));
        let (customary, meetings) = (order.streams.customary.clone(), Vec::new());
        let mut access = Access { touch, number, site, known, customary, callback, meetings };
        for work in self.ended.values().flatten() {
            if !order.chains.knows(&access.known, work.act.epoch) {
                access.meet(work, false);
            }
        }
        self.unpublished.meet(order, &mut access);
        let flags =
            access.meetings.iter().filter(|it| it.1.acquires() && !it.0.is_acquired.load(Relaxed));
        flags.for_each(|it| self.tell_graph(number, &it.0));
        self.accesses.push_back(access);
        self.acquire_from_running(order, self.accesses.len() - 1);
    }

    /// The oldest access, once all the work before it has ended.
    fn next_due(&mut self) -> Option<Access> {
        let Some(Access { number, .. }) = self.accesses.front() else {
            self.gates.clear();
            self.early_ends.clear();
            return None;
        };
        if !self.awaited.is_some_and(|it| self.running.contains_key(&it)) {
            self.awaited =
                self.running.iter().filter(|it| it.1.after < *number).map(|it| *it.0).max();
        }
        self.awaited.is_none().then(|| self.accesses.pop_front())?
    }

    /// Takes in the flags of single work-groups that it loads, and moves its meetings past those groups' bytes.
    fn acquire_groups(&mut self, Access { touch, number, meetings, .. }: &mut Access) {
        let flags = meetings.iter().filter(|it| it.0.parts[it.2].role.is_flag());
        for (work, ..) in flags.filter(|it| it.1.acquires() || touch.kind == TouchKind::Unseen) {
            let Some(groups) = work.groups.as_ref().filter(|it| !it.are_all_acquired()) else {
                continue;
            };
            groups.acquire(touch);
            if groups.are_all_acquired() {
                self.acquire(work);
                self.acquired.push((*number, work.behind_flag()));
            }
        }
        for (work, _, part, byte) in meetings {
            *byte = work.first_unacquired(*part, touch).unwrap_or(*byte);
        }
    }

    /// Judges the accesses that can be by now.
    pub(super) fn judge(&mut self, findings: &Findings, order: &Order) {
        let mut oldest = self.ended.values().filter_map(VecDeque::front);
        self.holds.judge(|| oldest.any(|it| order.host_knows(it.act.epoch)));
        while let Some(mut access) = self.next_due() {
            let is_unseen = access.touch.kind == TouchKind::Unseen;
            self.acquire_groups(&mut access);
            let is_open = |it: &Self, work: &Work, part: usize, byte| {
                let is_acquired = work.is_acquired.load(Relaxed)
                    && work.parts[part].is_released(byte)
                    && work.first_unacquired(part, &access.touch).is_none();
                // A graph's transfer in host memory is told at its launch, even if a callback precedes it.
                let callback = access.callback.as_ref();
                !is_acquired
                    && !callback.is_some_and(|it| it.0.is_known_to_precede(order, work))
                    && !work.is_reported.load(Relaxed)
                    && !order.chains.knows(&it.heard, work.act.epoch)
            };
            let mut mistake = None;
            for met @ &(ref work, meeting, part, byte) in &access.meetings {
                if meeting == Meeting::Sets || !is_open(self, work, part, byte) {
                    continue;
                } else if is_unseen {
                    findings.give_up(Unchecked::HostPages);
                } else if meeting == Meeting::LearnsNothing {
                    self.stale = Some((access.site, work.clone()));
                }
                if work.parts[part].role.is_flag() && (is_unseen || meeting.acquires()) {
                    self.acquire(work);
                    let is_sound = meeting == Meeting::Acquires && work.parts[part].fault.is_none();
                    mistake = mistake.or((meeting.acquires() && !is_sound).then_some(met));
                }
            }
            let unordered = access.meetings.iter().filter(|(work, meeting, part, byte)| {
                *meeting >= Meeting::Peeks && is_open(self, work, *part, *byte)
                    || *meeting == Meeting::Intrudes && !work.is_reported.load(Relaxed)
            });
            let gravest = unordered.max_by_key(|it| (it.1, it.0.parts[it.2].role.writes()));
            if let Some((work, meeting, part, byte)) = gravest.or(mistake).filter(|_| !is_unseen) {
                let mut finding = access.finding(findings, order, work, *meeting, (*part, *byte));
                self.unpublished.name_event(findings, &mut finding, work);
                if let Some((site, setter)) = &self.stale
                    && (Arc::ptr_eq(setter, work)
                        || order.chains.knows(&setter.before, work.act.epoch))
                {
                    let text =
                        format!("this flag already had the value that {} gives it", setter.act);
                    finding.labels.push(findings.label(text, *site));
                    finding.advice =
                        Some("Reset the flag before each launch, or count up in it.".into());
                }
                if work.is_acquired.load(Relaxed)
                    && work.first_unacquired(*part, &access.touch).is_some()
                {
                    finding.notes.push("the flag that the host saw was set by another wave or work-group, which does not wait for this byte".into());
                    finding.advice = Some("Have each work-group count itself done with a release after a barrier, and wait for the full count.".into());
                }
                if finding.severity == Severity::Error
                    || *meeting == Meeting::Conflicts && !access.touch.may_be_unused
                {
                    work.is_reported.store(true, Relaxed);
                    self.forget(|it| Arc::ptr_eq(it, work));
                    self.has_waited = true;
                }
                self.last_mistake = access.site;
                findings.report(finding);
            }
        }
    }
}
