//! Conflicting accesses that nothing orders, and ordered ones with no fence between them.
//!
//! Two things must agree that a pair is ordered. The graph knows packets and fences exactly, and
//! takes the host as one thread. The host's memory model tells threads apart, where it can. In a C program
//! it cannot, and a pair that only another thread's wait orders is a warning (see `streams/threads.rs`).

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use doorbell::aql::FenceScope;
use doorbell_host::{Stamp, Unordered};
use doorbell_isa::{Access, Hull, Release};
use smallvec::SmallVec;

use super::act::{Act, Context, Doer};
use super::chains::{Missing, Reader};
use super::clock::{Clock, Epoch};
use super::fences::{self, HandOff};
use super::history::{Accessed, History};
use super::order::{LaneId, Order, Pending, UNSEEN_HAND_OVER};
use super::partners::{HandOffs, Link, Meeting, shared_bytes};
use super::party::{Cover, Party, may_send};
use crate::base::{
    Actor, Allowances, CPU, Detail, Finding, Findings, Hazard, Label, Severity, Site, Unchecked,
    WorkId, is_runtime_kernel, overlap,
};
use crate::event::{Event, Region, Touch};

/// How far past its address the arguments of a kernel with no metadata are taken to reach.
const UNSTATED_KERNARG_SIZE: u64 = 4096;

/// What work did to one allocation, or to one block of a pool.
pub(super) struct Use<'a> {
    pub(super) touch: Cow<'a, Touch>,
    /// Tells apart the blocks that HIP's pools put in the same bytes, one after another. HIP promises
    /// that their uses do not overlap. It is 0 for other memory.
    pub(super) generation: u64,
}

/// What is wrong between two accesses.
#[derive(Clone, Copy)]
enum Flaw {
    Unordered,
    /// They would be ordered if the host were one thread.
    UnorderedThreads(Unordered),
    /// They are ordered only by the wait of a C program's thread that was not seen to hand over.
    Rumoured,
    Unfenced(Missing),
    /// A flag passes between the two kernels, and does not order these accesses.
    Partners,
    /// That, between GPUs, since the data is coarse-grained.
    CoarseData,
    /// One should have been captured into the graph that the other is part of.
    Escaped,
    /// HIP ran a graph's node ahead of work that the launch comes after.
    Overtaken,
}

/// Each other side and allocation that one act has been found to conflict with.
type Told = SmallVec<[(Doer, u64); 2]>;

/// The accesses of a kernel or copy that has ended, before they are judged.
pub(super) struct Accesses<'a> {
    context: Context<'a>,
    list: SmallVec<[(&'a Region, Accessed); 4]>,
    company: Company,
}

/// The unordered work that a kernel meets in an atomic.
#[derive(Default)]
struct Company {
    meeting: Meeting,
    /// A call of the host's wrote a word that it reads atomically, and may have been setting a flag.
    has_host: bool,
    /// The senders and receivers whose flags are unsound, which says all there is to say of them.
    unsound: SmallVec<[Doer; 2]>,
}

pub(super) struct Races {
    allowances: Allowances,
    history: History,
    hand_offs: HandOffs,
}

/// One new access, and what its act knows.
struct Judged<'a> {
    context: Context<'a>,
    order: &'a Order,
    region: &'a Region,
    new: &'a Accessed,
    clock: &'a Clock,
    /// The part of that which rests on no other thread's wait, unless that is all of it.
    certain: Option<&'a Clock>,
}

impl Races {
    pub(super) fn new(allowances: Allowances) -> Self {
        Self { allowances, history: History::default(), hand_offs: HandOffs::default() }
    }

    /// Whether a kernel, a copy or a call is on record as writing this byte of the host's.
    pub(super) fn has_writer(&self, address: u64) -> bool {
        self.history.writers(address).next().is_some()
    }

    /// The stores on record to this byte of the host's, and what comes before them.
    pub(super) fn writers_of(&self, address: u64) -> Clock {
        let mut clock = Clock::default();
        for writer in self.history.writers(address) {
            writer.act.operation.iter().for_each(|it| clock.join(&it.clock));
            clock.add(writer.act.epoch, true);
        }
        clock
    }

    pub(super) fn history(&self) -> &History {
        &self.history
    }

    pub(super) fn notice(&mut self, event: &Event) {
        match event {
            Event::Freed { region, contents_live_on: false } => {
                self.history.remove(region.host_address..region.host_address + region.size)
            }
            Event::BackingReleased(range) => self.history.remove(range.clone()),
            _ => {}
        }
    }

    /// What comes before the flags in these bytes that kernels set atomically. The host may be polling them.
    pub(super) fn flags_in(&self, region: &Region, offsets: &Range<u64>) -> Clock {
        let (mut clock, base) = (Clock::default(), region.host_address);
        if !region.coarse {
            self.history.within(base + offsets.start..base + offsets.end, |old, _| {
                if old.access == Access::Atomic {
                    join_partner(&mut clock, old);
                }
            });
        }
        clock
    }

    pub(super) fn host_access(
        &mut self,
        context: Context<'_>,
        (order, (epoch, certain)): (&Order, (Epoch, Option<Clock>)),
        region: &Region,
        offsets: &Range<u64>,
        write: bool,
    ) {
        let base = region.host_address;
        let new = Accessed {
            act: Act {
                doer: Doer::Host(context.actor),
                site: context.site,
                kernel: None,
                name: None,
                operation: None,
                agent: CPU,
                epoch,
            },
            access: if write { Access::Write } else { Access::Read },
            modifies: write,
            ranges: std::iter::once(base + offsets.start..base + offsets.end).collect(),
            hulls: Vec::new(),
            kernargs: 0..0,
            before: None,
            party: None,
            is_in_heap: false,
            stamp: context.stamp(),
            generation: 0,
        };
        let clock = &*order.acquired_by(context.actor);
        self.judge(
            &Judged { context, order, region, new: &new, clock, certain: certain.as_ref() },
            &Company::default(),
            &mut Told::new(),
        );
        self.remember(context, order, new, clock);
    }

    pub(super) fn launched(&mut self, work: WorkId) {
        self.hand_offs.launched(work);
    }

    pub(super) fn settle(&mut self, findings: &Findings, order: &Order) {
        self.hand_offs.settle(findings, order);
    }

    /// Finds what a kernel or copy touched, and the work that it met in an atomic.
    pub(super) fn accesses<'a>(
        &mut self,
        context: Context<'a>,
        order: &Order,
        pending: &Pending,
        uses: &'a [Use<'_>],
    ) -> Accesses<'a> {
        // Threads may have learned of such work from the work itself, which their clocks cannot show.
        let passes_flags = pending.has_signalled
            || uses.iter().any(|it| it.touch.access == Access::Atomic && !it.touch.region.coarse);
        let context = Context { moment: context.moment.filter(|_| !passes_flags), ..context };
        let uses = uses
            .iter()
            .filter(|it| it.touch.freed_at.is_none() && is_programs(pending, &it.touch.region));
        let mut list: SmallVec<[_; 4]> = uses
            .inspect(|it| fences::check_float_atomics(context.findings, &pending.act, &it.touch))
            .map(|it| (&it.touch.region, accessed(pending, it, context.stamp())))
            .collect();
        let meeting = self.hand_offs.meet((context.findings, order), &self.history, pending, &list);
        list.iter_mut().for_each(|it| it.1.party.clone_from(&meeting.party));

        let mut company = Company { meeting, ..Company::default() };
        let is_unordered = |old: &Accessed| !order.chains.knows(&pending.clock, old.act.epoch);
        for (_, new) in
            list.iter().filter(|(region, new)| new.access == Access::Atomic && !region.coarse)
        {
            let is_hosts = |old: &Accessed| old.act.work().is_none() && is_unordered(old);
            self.history.meet(new, is_hosts, |_, _| company.has_host = true);
        }
        let Meeting { party, links, may_have_sent, .. } = &company.meeting;
        for link in links.iter().filter(|link| fences::check_flag(context.findings, link)) {
            company.unsound.extend([link.from.act.doer, link.to.act.doer]);
        }
        if let Some(party) = party.as_ref().filter(|_| may_have_sent.is_empty()) {
            fences::check_host_flags(context.findings, party, |look| {
                let mut own = list.iter().filter(|it| it.1.modifies).flat_map(|it| &it.1.hulls);
                let mut is_works = own.any(|it| overlap(&it.range, &look.hull.range));
                self.history.within(look.hull.range.clone(), |old, _| {
                    is_works |= old.modifies && old.act.work().is_some() && is_unordered(old);
                });
                !is_works
            });
        }
        let is_alone = links.is_empty() && !company.has_host;
        Accesses {
            context: Context { moment: context.moment.filter(|_| is_alone), ..context },
            list,
            company,
        }
    }

    /// Judges and records the accesses. Returns what each receiver of a flag is now known to come after.
    pub(super) fn completed(
        &mut self,
        order: &Order,
        pending: &Pending,
        accesses: Accesses<'_>,
    ) -> Vec<(Epoch, Clock)> {
        let Accesses { context, list, company } = accesses;
        let (mut told, clock) =
            (Told::new(), company.meeting.start.as_ref().unwrap_or(&pending.clock));
        let is_in_doubt = pending.act.operation.is_none() && clock.certain < clock.version.known;
        let certain = is_in_doubt.then(|| clock.for_certain());
        for (region, new) in &list {
            let judged = Judged { context, order, region, new, clock, certain: certain.as_ref() };
            self.judge(&judged, &company, &mut told);
        }
        let clock = certain.as_ref().unwrap_or(clock);
        list.into_iter().for_each(|(_, new)| self.remember(context, order, new, clock));
        company.meeting.edges
    }

    fn remember(&mut self, context: Context<'_>, order: &Order, new: Accessed, clock: &Clock) {
        // An access cannot stand for those before it while one that they may race with is still to come.
        let is_overtaking =
            new.act.operation.as_ref().is_some_and(|it| order.is_overtaking(it, clock));
        let comes_after = |old: &Accessed| {
            !is_overtaking
                && order.chains.knows(clock, old.act.epoch)
                && context.unordered_with(old.stamp).is_none()
        };
        // A store of a packet's may still lack a fence, and any access may race with another thread.
        let is_settled = |old: &Accessed| {
            (!old.modifies || old.act.operation.is_some())
                && old.stamp.is_none()
                && order.chains.is_settled(old.act.epoch)
        };
        if self.history.insert(new, comes_after, is_settled) {
            context.findings.give_up(Unchecked::AccessesOfOneByte);
        }
    }

    fn judge(&mut self, judged: &Judged<'_>, company: &Company, told: &mut Told) {
        let Judged { context, order, region, new, clock, certain } = *judged;
        // HIP chooses the fences of its own packets.
        let needs_fences = new.access == Access::Read
            && new.act.operation.is_none()
            && (region.coarse || !self.allowances.own_fences);
        let replays = new.act.operation.as_ref().and_then(|it| it.replays);
        let reader =
            if new.act.kernel.is_some() { Reader::Kernel(new.act.agent) } else { Reader::System };
        let flaw = |old: &Accessed| {
            let threads = || {
                let unordered = context.unordered_with(old.stamp);
                unordered.filter(|_| old.access != Access::Atomic).map(Flaw::UnorderedThreads)
            };
            if !old.modifies && !new.modifies
                || meet_atomically(old, new) && !fences::loses_updates(region, [old, new])
                || only_guesses(old, new)
                || only_guesses(new, old)
                || old.act.doer == new.act.doer
                || old.act.operation.is_some() && old.act.epoch == new.act.epoch
                || old.generation != new.generation && old.generation.min(new.generation) != 0
                || company.has_host && old.act.work().is_none()
                || company.unsound.contains(&old.act.doer)
            {
                None
            } else if !order.chains.knows(clock, old.act.epoch) {
                // Operations need not end in their order: HIP breaks some promises, and like nodes may be swapped.
                let is_later = old.act.operation.as_ref().map_or(Some(false), |it| {
                    order.streams.comes_before(&order.chains, new.act.epoch, it)
                });
                // A transfer in host memory is told as its graph is launched.
                let has_run = old.act.agent != CPU && old.act.site.call() != new.act.site.call();
                match (is_later, has_run) {
                    (Some(true), false) => None,
                    // `None`: it has run, though a wait for a value before it has not ended.
                    (Some(true) | None, true) => Some(Flaw::Overtaken),
                    _ => Some(Flaw::Unordered),
                }
            } else if replays.is_some()
                && old.modifies
                && old.act.operation.as_ref().is_some_and(|it| it.escapes == replays)
            {
                Some(Flaw::Escaped)
            } else {
                let missing =
                    || order.chains.missing_fence(context.findings, clock, old.act.epoch, reader);
                let is_rumoured = old.act.work().is_some()
                    && certain.is_some_and(|it| !order.chains.knows(it, old.act.epoch));
                (needs_fences.then(missing).flatten().map(Flaw::Unfenced))
                    .or_else(threads)
                    .or(is_rumoured.then_some(Flaw::Rumoured))
            }
        };

        let mut conflicts = Vec::<(Arc<Accessed>, u64, Flaw)>::new();
        self.history.meet(
            new,
            |old| flaw(old).is_some(),
            |old, byte| {
                let is_new = !conflicts.iter().any(|it| Arc::ptr_eq(&it.0, old));
                conflicts
                    .extend(flaw(old).filter(|_| is_new).map(|flaw| (old.clone(), byte, flaw)));
            },
        );
        for (old, byte, flaw) in conflicts {
            let finding = match flaw {
                _ if told.contains(&(old.act.doer, region.number)) => None,
                Flaw::Unordered => self.explain_unordered(judged, &company.meeting, &old, byte),
                _ => Some(judged.explain(&old, byte, flaw)),
            };
            let Some(finding) = finding else { continue };
            let may_be_ordered =
                matches!(flaw, Flaw::Unordered) && finding.hazard != Hazard::FenceScopeTooWeak;
            if may_be_ordered && !company.meeting.may_have_sent.is_empty() {
                self.hand_offs.hold(finding, old, new, &company.meeting);
            } else {
                told.push((old.act.doer, region.number));
                context.findings.report(finding);
            }
        }
    }

    /// The finding for two accesses that the graph leaves unordered, unless hand-offs order them.
    fn explain_unordered(
        &self,
        judged: &Judged<'_>,
        meeting: &Meeting,
        old: &Accessed,
        first: u64,
    ) -> Option<Finding> {
        let Judged { order, region, new, clock, .. } = *judged;
        if old.is_in_heap && self.hand_offs.is_reallocated(&order.chains, [old, new], clock) {
            return None;
        }
        let is_theirs =
            |link: &&Link| [&link.from, &link.to].iter().any(|it| it.act.doer == old.act.doer);
        let links =
            Vec::from_iter(meeting.links.iter().filter(is_theirs).filter(|it| it.is_programs()));
        let judge = |byte| match HandOff::between(&links, region, [old, new], byte) {
            HandOff::Absent => {
                (HandOff::Absent, self.hand_offs.cover(&order.chains, [old, new], clock, byte))
            }
            other => (other, Cover::None),
        };
        let may_differ = old.party.is_some() || new.party.is_some() || !region.coarse;
        let is_data = |&byte: &u64| !fences::carries_its_flag(region, [old, new], byte);
        let others = if may_differ { shared_bytes(old, new) } else { Vec::new() };
        let bytes = Vec::from_iter([first].into_iter().chain(others).filter(is_data));
        let all = bytes.iter().map(|&byte| (judge(byte), byte));
        let faulty = all.filter(|((hand_off, cover), _)| {
            *hand_off != HandOff::Complete && *cover != Cover::All
        });
        let worst = faulty.min_by_key(|((hand_off, cover), _)| (*cover, *hand_off));
        let is_certain = worst.is_some_and(|((hand_off, cover), _)| {
            cover == Cover::None && hand_off != HandOff::EarlyAcquire
        });
        let look_closer = || {
            let in_a_round = self.hand_offs.racing_round(&order.chains, [old, new], clock);
            in_a_round.filter(is_data).or_else(|| {
                self.hand_offs.unrouted(&order.chains, [old, new], &bytes).filter(is_data)
            })
        };
        let ((hand_off, cover), byte) = match (!is_certain).then(look_closer).flatten() {
            Some(byte) => ((HandOff::Absent, Cover::None), byte),
            None => worst?,
        };
        let flaw = match hand_off.missing() {
            Some(missing) => Flaw::Unfenced(missing),
            None if hand_off == HandOff::CoarseData => Flaw::CoarseData,
            None if fences::loses_updates(region, [old, new]) => Flaw::CoarseData,
            None if links.is_empty() => Flaw::Unordered,
            None => Flaw::Partners,
        };
        let mut finding = judged.explain(old, byte, flaw);
        finding.advice = hand_off.advice().map(str::to_owned).or(finding.advice);
        let is_released_in_part = old
            .party
            .as_ref()
            .is_some_and(|_| order.chains.knows_released_part(clock, old.act.epoch));
        let is_exchange = [old, new].iter().all(|it| may_be_exchange(it, byte));
        let notes = [
            (
                hand_off.missing().is_some(),
                "the two meet in an atomic, which orders other memory only with fences",
            ),
            (
                hand_off == HandOff::Absent && (is_released_in_part || !links.is_empty()),
                "a flag orders only what comes before its release, and after the look that sees it",
            ),
            (
                cover == Cover::Some,
                "that instruction ran both before and after the release, and which of those touched this byte is not known",
            ),
            (
                is_exchange,
                "this compiler turns an atomic exchange whose result is unused into such a store, which would be no race",
            ),
        ];
        finding.notes.extend(notes.iter().filter(|it| it.0).map(|it| it.1.to_owned()));
        if hand_off == HandOff::EarlyAcquire || cover == Cover::Some || is_exchange {
            finding.severity = Severity::Warning;
        }
        Some(finding)
    }
}

/// Whether debug information shows a store to `byte` to be like one that replaces an unused exchange.
fn may_be_exchange(access: &Accessed, byte: u64) -> bool {
    let (Some(hull), Some(kernel)) = (Hull::narrowest(&access.hulls, byte), &access.act.kernel)
    else {
        return false;
    };
    // An ordinary store can lack a place of its own too, so the kernel must show other signs of a protocol.
    let has_atomics = |party: &Party| {
        !party.looks.is_empty() || party.sends.iter().any(|it| it.access == Access::Atomic)
    };
    access.access == Access::Write
        && (hull.fences.has_acquire || access.party.as_deref().is_some_and(has_atomics))
        && hull.range.end - hull.range.start == u64::from(hull.width)
        && may_send(access.access, hull)
        && !is_runtime_kernel(&kernel.symbol.name)
        && kernel.hides_exchanges()
        && kernel.frames_at(hull.site.pc).iter().any(|it| it.file.is_some())
        && !kernel.has_own_place(hull.site.pc)
}

/// Whether the program answers for what this work does to `region`, and HIP does not.
fn is_programs(Pending { act, submission, .. }: &Pending, region: &Region) -> bool {
    match act.operation {
        None => !act.site.is_in_hip(),
        Some(_) if !region.is_hips_buffer() => true,
        // A kernel's `malloc` blocks are in device memory, and a `__managed__` variable may be in host
        // memory that HIP got outside any call. The rest, such as `printf`'s buffer, belongs to a queue.
        Some(_) => {
            submission.is_programs_kernel()
                && (region.owner != CPU || matches!(region.made_at, Site::Hip(it) if it.call == 0))
        }
    }
}

impl Judged<'_> {
    fn explain(&self, old: &Accessed, byte: u64, flaw: Flaw) -> Finding {
        let Self { context, region, new, .. } = *self;
        // Telling the two in a fixed order makes the finding the same whichever ran first.
        let swapped = matches!(flaw, Flaw::Escaped)
            || !matches!(flaw, Flaw::Unfenced(_) | Flaw::CoarseData) && new.act.doer < old.act.doer;
        let [first, second] = if swapped { [old, new] } else { [new, old] };
        let is_device = first.act.work().or(second.act.work()).is_some();
        let name = |it: &Accessed| match it.act.doer {
            Doer::Host(Actor::Handler) if !is_device => "a handler".to_owned(),
            Doer::Host(thread) if !is_device => thread.to_string(),
            _ => it.act.to_string(),
        };
        let what = region.byte(context.findings, (byte - region.host_address) as i64);
        let both = format!(
            "{} {} {what}, which {} {}",
            name(first),
            verb(first),
            name(second),
            verb(second)
        );
        let unordered = |hazard, severity| {
            Finding::new(hazard, severity, format!("{both}, and nothing orders the two"))
        };
        let mut finding = match flaw {
            Flaw::Unfenced(missing) => {
                let (fence, scope) = match missing {
                    Missing::Release(scope) => ("release after the write", scope),
                    Missing::Acquire(scope) => ("acquire before the read", scope),
                };
                let scope = if scope == FenceScope::Agent { "agent" } else { "system" };
                let message = format!("{both}, with no {scope}-scope {fence}");
                Finding::new(Hazard::FenceScopeTooWeak, Severity::Error, message)
            }
            Flaw::CoarseData => {
                let message = format!(
                    "{both} on another GPU while both run, but that memory is coarse-grained"
                );
                Finding::new(Hazard::WrongMemoryGrain, Severity::Error, message)
            }
            Flaw::Escaped => {
                let message = format!(
                    "{both}. The first was given to a stream outside the capture, so it ran once, and is not replayed"
                );
                Finding::new(Hazard::EscapedCapture, Severity::Warning, message)
            }
            Flaw::Overtaken => {
                let message = format!("{both}. HIP promises to order the two, and did not");
                let finding = Finding::new(Hazard::MissingDependency, Severity::Warning, message);
                Finding { detail: Some(Detail::BrokenPromise), ..finding }
            }
            Flaw::Unordered | Flaw::Partners => unordered(self.hazard(old, byte), Severity::Error),
            Flaw::Rumoured => {
                let finding = unordered(Hazard::MissingDependency, Severity::Warning);
                Finding { notes: vec![UNSEEN_HAND_OVER.to_owned()], ..finding }
            }
            Flaw::UnorderedThreads(how) => {
                let hazard = if is_device { self.hazard(old, byte) } else { Hazard::HostRace };
                unordered(hazard, context.severity_of(how, is_device))
            }
        };
        let mut note =
            |applies: bool, text: &str| finding.notes.extend(applies.then(|| text.to_owned()));
        if let Flaw::UnorderedThreads(how) = flaw {
            note(
                is_device,
                "another thread waited for the work or submitted it, but nothing orders this thread with that one",
            );
            note(
                how.by_weak_flag,
                "a signal or atomic passes between them, but not as a Release that an Acquire loads",
            );
            note(
                !how.by_weak_flag,
                "std's locks, channels and atomics cannot be seen; if one orders these, use `doorbell::sync`'s",
            );
        }
        let is_seen = new.act.work().is_none() && self.order.host_knows(old.act.epoch);
        note(
            matches!(flaw, Flaw::Unordered) && is_seen,
            "the host saw the completion only by a relaxed load, which orders nothing",
        );
        finding.kernel = [first, second].iter().find_map(|it| Some(it.act.kernel.as_ref()?.name()));
        for access in [first, second] {
            finding.labels.extend(labels(context.findings, access, &name(access), byte));
        }
        finding.labels.push(region.origin(context.findings));
        if let Flaw::Unordered = flaw {
            let mut operations = [old, new].map(|it| it.act.operation.as_deref());
            operations.sort_by_key(|it| it.map_or(u64::MAX, |it| it.sequence));
            self.order.qualify(context.findings, &mut finding, operations[0], operations[1]);
        }
        finding
    }

    fn hazard(&self, old: &Accessed, byte: u64) -> Hazard {
        let Self { order, new, clock, .. } = *self;
        let packet = |it: &Accessed| match it.act.work() {
            Some(WorkId::Packet { queue, id }) => Some((queue, id)),
            _ => None,
        };
        // The other side learned of a later packet that lacked the bit, and took it for a marker.
        let trusted_marker = |kernel: &Accessed, other: &Clock| {
            packet(kernel).is_some_and(|(queue, id)| {
                let lane = order.lanes.get(&LaneId::Queue(queue));
                let mut later = lane.into_iter().flat_map(|lane| &lane.unbarriered);
                later.any(|&(marker, epoch)| marker > id && order.chains.knows(other, epoch))
            })
        };
        if new.act.operation.is_some() || old.act.operation.is_some() {
            Hazard::MissingDependency
        } else if packet(new).zip(packet(old)).is_some_and(|(ours, theirs)| ours.0 == theirs.0) {
            Hazard::BarrierBitMissing
        } else if [new, old].iter().any(|it| it.kernargs.contains(&byte) && !it.modifies) {
            Hazard::KernargReusedInFlight
        } else if trusted_marker(old, clock)
            || old.act.work().is_none() && trusted_marker(new, &order.acquired)
        {
            Hazard::BarrierBitMissing
        } else {
            Hazard::MissingDependency
        }
    }
}

/// Whether both are atomics, or one polls what may be the other's atomic store.
fn meet_atomically(one: &Accessed, other: &Accessed) -> bool {
    let polls = |poll: &Accessed, store: &Accessed| {
        // A lock is dropped by such a store, and taken by a read-modify-write.
        let is_unlock = |hull: &Hull| {
            let is_taken =
                |party: &Party| party.looks.iter().any(|it| overlap(&it.hull.range, &hull.range));
            hull.release == Release::Shown || store.party.as_deref().is_some_and(is_taken)
        };
        let is_shared = |hull: &&Hull| poll.hulls.iter().any(|it| overlap(&it.range, &hull.range));
        let shared = || store.hulls.iter().filter(is_shared);
        let unlocks = || {
            store.act.kernel.as_ref().is_some_and(|it| !is_runtime_kernel(&it.symbol.name))
                && shared().next().is_some()
                && shared().all(|it| may_send(store.access, it) && is_unlock(it))
        };
        poll.access == Access::Atomic && store.before.is_some() && (!poll.modifies || unlocks())
    };
    one.access == Access::Atomic && other.access == Access::Atomic
        || polls(one, other)
        || polls(other, one)
}

/// Whether all that `reader` loads of what `updater` changes atomically is verified by a compare-and-swap.
fn only_guesses(reader: &Accessed, updater: &Accessed) -> bool {
    let is_updated = |read: &Hull| updater.hulls.iter().any(|it| overlap(&it.range, &read.range));
    (reader.access, updater.access) == (Access::Read, Access::Atomic)
        && reader.hulls.iter().any(|it| it.is_guess && is_updated(it))
        && reader.hulls.iter().all(|it| it.is_guess || !is_updated(it))
}

fn join_partner(clock: &mut Clock, partner: &Accessed) {
    if let Some(before) = &partner.before {
        clock.join(before);
        clock.add(partner.act.epoch, true);
    }
}

fn accessed(
    pending: &Pending,
    Use { touch, generation }: &Use<'_>,
    stamp: Option<Stamp>,
) -> Accessed {
    let on_host = |range: &Range<u64>| touch.region.on_host(range);
    let hull_on_host = |hull: &Hull| {
        let mut hull = Hull { range: on_host(&hull.range), ..hull.clone() };
        hull.rounds.iter_mut().flat_map(|it| &mut it.range).for_each(|it| *it = on_host(it));
        hull.samples.iter_mut().flatten().for_each(|it| it.byte = on_host(&(it.byte..0)).start);
        hull
    };
    let kernargs = match (&pending.submission.kernargs, &pending.act.kernel) {
        (Some(kernargs), Some(kernel)) if kernargs.region.number == touch.region.number => {
            let size = Some(kernel.symbol.kernarg_size.into()).filter(|&size| size > 0);
            on_host(
                &(kernargs.address.0..kernargs.address.0 + size.unwrap_or(UNSTATED_KERNARG_SIZE)),
            )
        }
        _ => 0..0,
    };
    // A copy may set a word that a kernel polls. On gfx90a an atomic store is encoded as a plain one.
    let is_word = |range: &Range<u64>| range.end - range.start <= 8;
    let may_be_flag = touch.modifies
        && match pending.submission.is_programs_kernel() {
            true => touch.hulls.iter().any(|hull| may_send(touch.access, hull)),
            false => !touch.region.coarse || touch.ranges.iter().all(is_word),
        };
    Accessed {
        act: pending.act.clone(),
        access: touch.access,
        modifies: touch.modifies,
        ranges: touch.ranges.iter().map(on_host).collect(),
        hulls: touch.hulls.iter().map(hull_on_host).collect(),
        kernargs,
        before: (touch.access == Access::Atomic || may_be_flag)
            .then(|| Box::new(pending.clock.clone())),
        party: None,
        is_in_heap: touch.region.is_hips_buffer(),
        stamp,
        generation: *generation,
    }
}

pub(super) fn verb(access: &Accessed) -> &'static str {
    match (access.access, access.modifies) {
        (Access::Atomic, true) => "updates",
        (_, true) => "writes",
        (_, false) => "reads",
    }
}

pub(super) fn labels(findings: &Findings, access: &Accessed, name: &str, byte: u64) -> Vec<Label> {
    let done = if access.modifies { "written" } else { "read" };
    if access.act.work().is_none() {
        return vec![findings.label(format!("{done} here by {name}"), access.act.site)];
    }
    let inside = Hull::narrowest(&access.hulls, byte)
        .zip(access.act.kernel.as_ref())
        .map(|(hull, it)| it.label(&format!("{done} here, first"), &hull.site));
    inside.into_iter().chain([access.act.submitted(findings)]).collect()
}
