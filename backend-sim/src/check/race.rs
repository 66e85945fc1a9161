//! Conflicting accesses that nothing orders, and ordered ones with no fence between them.

use std::ops::Range;
use std::sync::Arc;

use doorbell::aql::{Decoded, FenceScope};
use doorbell_isa::Access;
use smallvec::SmallVec;

use super::clock::{Clock, Missing, Reader};
use super::history::Accessed;
use super::order::{LaneId, Pending};
use super::{Act, Checker, Context, explain, kernel};
use crate::host::Stamp;
use crate::machine::topology::CPU;
use crate::machine::{Allocation, Machine};
use crate::observe::{Touch, WorkId};
use crate::{Finding, Hazard, Label, Severity};

/// How far past its address the arguments of a kernel with no metadata are taken to reach.
const UNSTATED_KERNARG_SIZE: u64 = 4096;

/// What is wrong between two accesses.
enum Flaw {
    Unordered,
    /// Ordered on the host's one timeline, but loom shows that these two threads are not.
    UnorderedThreads,
    Unfenced(Missing),
}

impl Checker {
    pub(super) fn host_access(
        &mut self,
        context: Context<'_>,
        allocation: &Arc<Allocation>,
        offsets: Range<u64>,
        write: bool,
    ) {
        let epoch = self.seen.next_host_epoch();
        self.acquired.add(epoch, false);
        let base = allocation.host_address();
        let new = Accessed {
            act: Act { work: None, site: context.site, kernel: None, agent: CPU, epoch },
            access: if write { Access::Write } else { Access::Read },
            modifies: write,
            ranges: smallvec::smallvec![base + offsets.start..base + offsets.end],
            sites: Vec::new(),
            kernargs: 0..0,
            before: None,
            stamp: context.machine.host.stamp(),
        };
        // The host may be polling a flag that a kernel sets atomically.
        if !allocation.coarse {
            let mut learned = Clock::default();
            self.history.meet(
                &new,
                |old| old.access == Access::Atomic,
                |old, _| join_partner(&mut learned, old),
            );
            self.seen.join(&learned);
            self.acquired.join(&learned);
        }
        let mut clock = self.acquired.clone();
        if context.on_handler() {
            clock.join(&self.handler);
        }
        self.judge(context.machine, allocation, &new, &clock, &[]);
        self.history.insert(new, &clock);
    }

    /// Checks and records what a kernel or copy touched. `clock` is its start.
    pub(super) fn device_access(
        &mut self,
        context: Context<'_>,
        pending: &Pending,
        clock: &mut Clock,
        touches: &[Touch],
        stamp: Stamp,
    ) {
        let touches = touches.iter().filter(|touch| !touch.allocation.is_freed());
        let accesses: SmallVec<[_; 4]> = touches
            .map(|touch| (&touch.allocation, accessed(pending, touch, clock, stamp)))
            .collect();

        // Work that meets other work in an atomic may be passing it a flag, which orders the two.
        let mut partners = SmallVec::<[Option<WorkId>; 2]>::new();
        for (allocation, new) in accesses.iter().filter(|(_, new)| new.access == Access::Atomic) {
            let mut learned = Clock::default();
            let is_flag = |old: &Accessed| {
                meet_atomically(old, new) || old.act.work.is_none() && !allocation.coarse
            };
            self.history.meet(
                new,
                |old| is_flag(old) && !clock.knows(old.act.epoch),
                |old, _| {
                    partners.push(old.act.work);
                    join_partner(&mut learned, old);
                },
            );
            clock.join(&learned);
        }
        if !partners.is_empty() {
            self.chains.acquire(clock, pending.act.agent, FenceScope::System);
        }
        for (allocation, new) in &accesses {
            self.judge(context.machine, allocation, new, clock, &partners);
        }
        accesses.into_iter().for_each(|(_, new)| self.history.insert(new, clock));
    }

    fn judge(
        &self,
        machine: &Machine,
        allocation: &Allocation,
        new: &Accessed,
        clock: &Clock,
        partners: &[Option<WorkId>],
    ) {
        // A C program's accesses to fine-grained memory may be coherent in ways that cannot be seen.
        let needs_fences =
            new.access == Access::Read && (allocation.coarse || machine.sees_everything());
        let reader =
            if new.act.kernel.is_some() { Reader::Kernel(new.act.agent) } else { Reader::System };
        let flaw = |old: &Accessed| {
            if !old.modifies && !new.modifies
                || meet_atomically(old, new)
                || old.act.work == new.act.work
                || partners.contains(&old.act.work)
            {
                None
            } else if !clock.knows(old.act.epoch) {
                Some(Flaw::Unordered)
            } else if old.access != Access::Atomic && !machine.host.is_past(old.stamp) {
                Some(Flaw::UnorderedThreads)
            } else {
                self.chains
                    .missing_fence(clock, old.act.epoch, reader)
                    .filter(|_| needs_fences)
                    .map(Flaw::Unfenced)
            }
        };
        let mut told = SmallVec::<[Option<WorkId>; 2]>::new();
        self.history.meet(
            new,
            |old| flaw(old).is_some(),
            |old, byte| {
                if let Some(flaw) = flaw(old).filter(|_| !told.contains(&old.act.work)) {
                    told.push(old.act.work);
                    machine.report(self.explain(
                        machine,
                        allocation,
                        [new, old],
                        byte,
                        clock,
                        &flaw,
                    ));
                }
            },
        );
    }

    fn explain(
        &self,
        machine: &Machine,
        allocation: &Allocation,
        [new, old]: [&Accessed; 2],
        byte: u64,
        clock: &Clock,
        flaw: &Flaw,
    ) -> Finding {
        let what = format!("byte {} of {allocation}", byte - allocation.host_address());
        // Telling the two in a fixed order makes the finding the same whichever ran first.
        let rank = |it: &Accessed| (it.act.work.is_none(), it.act.work);
        let swapped = !matches!(flaw, Flaw::Unfenced(_)) && rank(new) < rank(old);
        let [first, second] = if swapped { [old, new] } else { [new, old] };
        let both =
            format!("{} {} {what}, which {} {}", first.act, verb(first), second.act, verb(second));
        let mut finding = match flaw {
            Flaw::Unfenced(missing) => {
                let (fence, scope) = match *missing {
                    Missing::Release(scope) => ("release after the write", scope),
                    Missing::Acquire(scope) => ("acquire before the read", scope),
                };
                let scope = if scope == FenceScope::Agent { "agent" } else { "system" };
                Finding::new(
                    Hazard::FenceScopeTooWeak,
                    Severity::Error,
                    format!("{both}, with no {scope}-scope {fence}"),
                )
            }
            _ => {
                let hazard = self.name_race([new, old], byte, clock);
                Finding::new(hazard, Severity::Error, format!("{both}, and nothing orders the two"))
            }
        };
        if matches!(flaw, Flaw::UnorderedThreads) {
            finding.notes.push("another thread waited for the work or submitted it, but nothing orders this thread with that one".to_owned());
        } else if matches!(flaw, Flaw::Unordered)
            && new.act.work.is_none()
            && self.seen.knows(old.act.epoch)
        {
            finding.notes.push(
                "the host saw the completion only by a relaxed load, which orders nothing"
                    .to_owned(),
            );
        }
        finding.kernel = [first, second]
            .iter()
            .find_map(|it| it.act.kernel.as_ref())
            .map(|kernel| kernel.name());
        finding.labels.extend([first, second].into_iter().flat_map(|it| labels(machine, it, byte)));
        finding.labels.push(explain::origin(machine, allocation));
        finding
    }

    fn name_race(&self, sides: [&Accessed; 2], byte: u64, clock: &Clock) -> Hazard {
        let [new, old] = sides;
        let packet = |it: &Accessed| match it.act.work {
            Some(WorkId::Packet { queue, id }) => Some((queue, id)),
            _ => None,
        };
        // The other side learned of a later packet that lacked the bit, and took it for a marker.
        let trusted_marker = |kernel: &Accessed, other: &Clock| {
            packet(kernel).is_some_and(|(queue, id)| {
                let mut later = self
                    .lanes
                    .get(&LaneId::Queue(queue))
                    .into_iter()
                    .flat_map(|lane| &lane.unbarriered);
                later.any(|&(marker, epoch)| marker > id && other.knows(epoch))
            })
        };
        if packet(new).zip(packet(old)).is_some_and(|(ours, theirs)| ours.0 == theirs.0) {
            Hazard::BarrierBitMissing
        } else if sides.iter().any(|it| it.kernargs.contains(&byte) && !it.modifies) {
            Hazard::KernargReusedInFlight
        } else if trusted_marker(old, clock)
            || old.act.work.is_none() && trusted_marker(new, &self.acquired)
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

fn join_partner(clock: &mut Clock, partner: &Accessed) {
    if let Some(before) = &partner.before {
        clock.join(before);
        clock.add(partner.act.epoch, true);
    }
}

fn accessed(pending: &Pending, touch: &Touch, start: &Clock, stamp: Stamp) -> Accessed {
    let allocation = &touch.allocation;
    let shift = allocation.host_address().wrapping_sub(allocation.address.0);
    let on_host =
        |range: &Range<u64>| range.start.wrapping_add(shift)..range.end.wrapping_add(shift);
    let kernargs = match (pending.packet.map(|packet| packet.decode()), &pending.act.kernel) {
        (Some(Decoded::KernelDispatch(packet)), Some(kernel))
            if allocation.offset_of(packet.kernarg_address.0).is_some() =>
        {
            let size = Some(kernel.symbol.kernarg_size.into())
                .filter(|&size| size > 0)
                .unwrap_or(UNSTATED_KERNARG_SIZE);
            on_host(&(packet.kernarg_address.0..packet.kernarg_address.0 + size))
        }
        _ => 0..0,
    };
    // On gfx90a an atomic store is encoded as a plain one.
    let may_be_flag = touch.modifies
        && !touch.sites.is_empty()
        && touch.sites.iter().any(|(hull, _)| hull.end - hull.start <= 8);
    Accessed {
        act: pending.act.clone(),
        access: touch.access,
        modifies: touch.modifies,
        ranges: touch.ranges.iter().map(on_host).collect(),
        sites: touch.sites.iter().map(|(hull, site)| (on_host(hull), site.clone())).collect(),
        kernargs,
        before: (touch.access == Access::Atomic || may_be_flag).then(|| Box::new(start.clone())),
        stamp,
    }
}

fn verb(access: &Accessed) -> &'static str {
    match (access.access, access.modifies) {
        (Access::Atomic, true) => "updates",
        (_, true) => "writes",
        (_, false) => "reads",
    }
}

fn labels(machine: &Machine, access: &Accessed, byte: u64) -> Vec<Label> {
    let done = if access.modifies { "written" } else { "read" };
    if access.act.work.is_none() {
        return vec![machine.label(format!("{done} here by the host"), access.act.site)];
    }
    let narrowest = access
        .sites
        .iter()
        .filter(|(hull, _)| hull.contains(&byte))
        .min_by_key(|(hull, _)| hull.end - hull.start);
    let inside = narrowest
        .zip(access.act.kernel.as_ref())
        .map(|((_, site), it)| kernel::label(it, &format!("{done} here, first"), site));
    inside.into_iter().chain([access.act.submitted(machine)]).collect()
}
