//! Conflicting accesses that nothing orders, and ordered ones with no fence between them.
//!
//! Two things must agree that a pair is ordered. The graph knows packets and fences exactly, and
//! takes the host as one thread. The host's memory model tells threads apart, where it can.

use std::borrow::Cow;
use std::ops::Range;

use doorbell::aql::FenceScope;
use doorbell_host::{Stamp, Unordered};
use doorbell_isa::{Access, Hull};
use smallvec::SmallVec;

use super::act::{Act, Context, Doer};
use super::chains::{Missing, Reader};
use super::clock::{Clock, Epoch};
use super::history::{Accessed, History};
use super::order::{LaneId, Order, Pending};
use super::partners::HandOff;
use crate::base::{
    Actor, Allowances, CPU, Detail, Finding, Findings, Hazard, Label, Severity, Site, Unchecked,
    WorkId, overlap,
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
    Unfenced(Missing),
    /// Only an atomic in which the two kernels meet could order them.
    Partners,
    /// One should have been captured into the graph that the other is part of.
    Escaped,
    /// HIP ran a graph's node ahead of work that the launch comes after.
    Overtaken,
}

/// Each other side and allocation that one act has been found to conflict with.
type Told = SmallVec<[(Doer, u64); 2]>;

/// The unordered work that a kernel meets in an atomic. `None` is the host.
#[derive(Default)]
struct Partners {
    works: SmallVec<[Option<WorkId>; 2]>,
    /// What came before any of them.
    told_of: Clock,
}

/// The accesses of a kernel or copy that has ended, before they are judged.
pub(super) struct Accesses<'a> {
    context: Context<'a>,
    list: SmallVec<[(&'a Region, Accessed); 4]>,
    partners: Partners,
    /// If it met other work in an atomic: all that it comes after.
    pub(super) acquired: Option<Clock>,
}

pub(super) struct Races {
    allowances: Allowances,
    history: History,
}

/// One new access, and what its act knows.
struct Judged<'a> {
    context: Context<'a>,
    order: &'a Order,
    region: &'a Region,
    new: &'a Accessed,
    clock: &'a Clock,
}

impl Races {
    pub(super) fn new(allowances: Allowances) -> Self {
        Self { allowances, history: History::default() }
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
        (order, epoch): (&Order, Epoch),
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
            stamp: context.stamp(),
            generation: 0,
        };
        let clock = &*order.acquired_by(context.actor);
        self.judge(
            &Judged { context, order, region, new: &new, clock },
            &Partners::default(),
            &mut Told::new(),
        );
        self.remember(context, order, new, clock);
    }

    /// Finds what a kernel or copy touched, and the work that it met in an atomic.
    pub(super) fn accesses<'a>(
        &self,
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
        let accesses: SmallVec<[_; 4]> =
            uses.map(|it| (&it.touch.region, accessed(pending, it, context.stamp()))).collect();

        // Work that meets other work in an atomic may be passing it a flag, which orders the two.
        let (mut partners, mut clock) = (Partners::default(), Cow::Borrowed(&pending.clock));
        for (region, new) in accesses.iter().filter(|(_, new)| new.access == Access::Atomic) {
            let mut learned = Clock::default();
            let is_flag = |old: &Accessed| {
                (meet_atomically(old, new) || old.act.work().is_none() && !region.coarse)
                    && !order.chains.knows(&clock, old.act.epoch)
            };
            // An update tells its kernel nothing if its result is unused, or only verifies a guess.
            let guesses = || accesses.iter().flat_map(|it| &it.1.hulls).filter(|it| it.is_guess);
            let tells =
                |hull: &Hull| hull.observes && !guesses().any(|it| overlap(&it.range, &hull.range));
            let observes = new.hulls.is_empty() || new.hulls.iter().any(tells);
            self.history.meet(new, is_flag, |old, _| {
                partners.works.push(old.act.work());
                old.before.iter().for_each(|before| partners.told_of.join(before));
                if observes {
                    join_partner(&mut learned, old);
                }
            });
            clock.to_mut().join(&learned);
        }
        let context =
            Context { moment: context.moment.filter(|_| partners.works.is_empty()), ..context };
        let acquired = (!partners.works.is_empty()).then(|| clock.into_owned());
        Accesses { context, list: accesses, partners, acquired }
    }

    /// Judges and records the accesses of work that comes after `clock`.
    pub(super) fn completed(&mut self, order: &Order, clock: &Clock, accesses: Accesses<'_>) {
        let Accesses { context, list: accesses, partners, .. } = accesses;
        let mut told = Told::new();
        for (region, new) in &accesses {
            self.judge(&Judged { context, order, region, new, clock }, &partners, &mut told);
        }
        accesses.into_iter().for_each(|(_, new)| self.remember(context, order, new, clock));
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

    fn judge(&self, judged: &Judged<'_>, partners: &Partners, told: &mut Told) {
        let Partners { works: partners, told_of } = partners;
        let Judged { context, order, region, new, clock } = *judged;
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
                || meet_atomically(old, new)
                || only_guesses(old, new)
                || only_guesses(new, old)
                || old.act.doer == new.act.doer
                || old.act.operation.is_some() && old.act.epoch == new.act.epoch
                || old.generation != new.generation && old.generation.min(new.generation) != 0
            {
                None
            } else if partners.contains(&old.act.work()) {
                // A partner may have passed on that another was over.
                let is_over =
                    partners.contains(&None) || order.chains.knows(told_of, old.act.epoch);
                (!is_over).then_some(Flaw::Partners)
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
                needs_fences.then(missing).flatten().map(Flaw::Unfenced).or_else(threads)
            }
        };

        self.history.meet(
            new,
            |old| flaw(old).is_some(),
            |old, byte| {
                let flaw = flaw(old).filter(|_| !told.contains(&(old.act.doer, region.number)));
                let finding = flaw.and_then(|flaw| match flaw {
                    Flaw::Partners => judged.explain_partners(old, byte),
                    _ => Some(judged.explain(old, byte, flaw)),
                });
                if let Some(finding) = finding {
                    told.push((old.act.doer, region.number));
                    context.findings.report(finding);
                }
            },
        );
    }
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
    fn explain_partners(&self, old: &Accessed, byte: u64) -> Option<Finding> {
        let hand_off =
            Some(HandOff::between(old, self.new, byte)).filter(|&it| it != HandOff::Complete)?;
        let mut finding =
            self.explain(old, byte, hand_off.missing().map_or(Flaw::Partners, Flaw::Unfenced));
        finding
            .notes
            .push("the two meet in an atomic, which orders other memory only with fences".into());
        if hand_off != HandOff::Absent {
            finding.advice = Some("Put __threadfence between writing the data and setting the flag, and between seeing the flag and reading the data.".into());
        }
        if hand_off == HandOff::EarlyAcquire {
            finding.severity = Severity::Warning;
        }
        Some(finding)
    }

    fn explain(&self, old: &Accessed, byte: u64, flaw: Flaw) -> Finding {
        let Self { context, region, new, .. } = *self;
        // Telling the two in a fixed order makes the finding the same whichever ran first.
        let swapped = matches!(flaw, Flaw::Escaped)
            || !matches!(flaw, Flaw::Unfenced(_)) && new.act.doer < old.act.doer;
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
        poll.access == Access::Atomic && !poll.modifies && store.before.is_some()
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
            true => touch.hulls.iter().any(|hull| is_word(&hull.range)),
            false => !touch.region.coarse || touch.ranges.iter().all(is_word),
        };
    Accessed {
        act: pending.act.clone(),
        access: touch.access,
        modifies: touch.modifies,
        ranges: touch.ranges.iter().map(on_host).collect(),
        hulls: touch
            .hulls
            .iter()
            .map(|it| Hull { range: on_host(&it.range), ..it.clone() })
            .collect(),
        kernargs,
        before: (touch.access == Access::Atomic || may_be_flag)
            .then(|| Box::new(pending.clock.clone())),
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
