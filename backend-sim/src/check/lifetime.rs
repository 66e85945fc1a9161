//! Things destroyed or reused while work that needs them is unfinished.
//!
//! Work is unfinished until its completion is ordered before the call, whatever the device has done.
//! The host counts as one thread here, since the last owner of an `Arc` may be any of them.

use doorbell::SignalHandle;
use doorbell::aql::Decoded;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::act::{Act, Context, use_after_free};
use super::clock::Epoch;
use super::order::{LaneId, Order, Pending};
use crate::base::{Actor, Finding, Hazard, Severity, Site, WorkId, bit};
use crate::event::{AllocationKind, Event, Region, SignalName, Touch};

/// Something that work needs, and what it needs it for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Resource {
    Completion(SignalHandle),
    /// Waited on until it is 0.
    Dependency(SignalHandle),
    /// Waited on by a barrier-value packet, for which any value may be the one.
    Watched(SignalHandle),
    Memory(u64),
    Kernargs(u64),
    Executable(u64),
}

#[derive(Default)]
struct Users {
    pending: u32,
    /// Complete users that the host may not know to be: the latest of each chain.
    complete: SmallVec<[Act; 1]>,
}

#[derive(Default)]
pub(super) struct Lifetimes {
    users: FxHashMap<Resource, Users>,
    /// For each pending kernel, the locked regions whose memory the program has freed meanwhile, and where.
    /// Whether it uses them is known only when it ends.
    freed_under_locks: FxHashMap<WorkId, Vec<(u64, Site)>>,
}

fn needs(Pending { act, submission: work, .. }: &Pending) -> impl Iterator<Item = Resource> {
    let by_value = work.packet.is_some_and(|it| matches!(it.decode(), Decoded::BarrierValue(_)));
    let awaited = if by_value { Resource::Watched } else { Resource::Dependency };
    // The signals and arguments of HIP's work are HIP's own business.
    let is_hips = act.site.is_in_hip();
    let is_live =
        move |signal: &&SignalName| !is_hips && work.destroyed.iter().all(|it| it.0 != **signal);
    (work.dependencies.iter().filter(is_live).map(move |it| awaited(it.handle)))
        .chain(work.completion.iter().filter(is_live).map(|it| Resource::Completion(it.handle)))
        .chain(work.memory.iter().copied().map(Resource::Memory))
        .chain(
            work.kernargs
                .iter()
                .filter(move |_| !is_hips)
                .map(|it| Resource::Kernargs(it.region.number)),
        )
        .chain(work.kernel.iter().map(|it| Resource::Executable(it.executable)))
}

impl Lifetimes {
    pub(super) fn submitted(
        &mut self,
        context: Context<'_>,
        pending @ Pending { act, submission, .. }: &Pending,
    ) {
        for &(signal, destroyed_at) in &submission.destroyed {
            let sites = [act.site, destroyed_at];
            context.findings.report(signal.used_late(context.findings, &act.to_string(), sites));
        }
        needs(pending).for_each(|resource| self.users.entry(resource).or_default().pending += 1);
    }

    pub(super) fn completed(
        &mut self,
        context: Context<'_>,
        order: &Order,
        pending: &Pending,
        touches: &[Touch],
    ) {
        let act = &pending.act;
        let chain = |act: &Act| {
            if let Epoch::Device { chain, .. } = act.epoch { Some(chain) } else { None }
        };
        let note = |users: &mut Users| {
            users.complete.retain(|old| chain(old) != chain(act) && !order.host_knows(old.epoch));
            users.complete.push(act.clone());
        };
        for resource in needs(pending) {
            if let Some(users) = self.users.get_mut(&resource) {
                users.pending = users.pending.saturating_sub(1);
                note(users);
            }
        }
        let freed = self.freed_under_locks.remove(&pending.submission.work).unwrap_or_default();
        for &Touch { region, freed_at, .. } in touches {
            let freed_at =
                freed.iter().find(|it| it.0 == region.number).map(|it| it.1).or(freed_at);
            let roles = [Resource::Memory(region.number), Resource::Kernargs(region.number)];
            let is_named = needs(pending).any(|it| roles.contains(&it));
            match freed_at {
                _ if is_named || region.kind == AllocationKind::Code || region.is_hips() => {}
                None => note(self.users.entry(roles[0]).or_default()),
                Some(site) if !order.host_knows(act.epoch) && !site.is_hips_release() => {
                    let message =
                        format!("{region} is freed while {act}, which uses it, is unfinished");
                    let hazard = Hazard::MemoryFreedInFlight;
                    let finding = Context { site, ..context }.finding(
                        hazard,
                        Severity::Error,
                        message,
                        "freed here",
                    );
                    act.blame(context.findings, finding, Some(region.origin(context.findings)));
                }
                Some(_) => {}
            }
        }
    }

    pub(super) fn notice(&mut self, context: Context<'_>, event: &Event, order: &Order) {
        match *event {
            Event::Freed { region, .. } if context.site.is_hips_release() || region.is_hips() => {
                self.users.remove(&Resource::Memory(region.number));
            }
            Event::ExecutableDestroyed(handle) if context.site.is_hips_release() => {
                self.users.remove(&Resource::Executable(handle));
            }
            Event::Revoked { .. } if context.site.is_hips_release() => {}
            Event::SignalDestroyed { signal, made_at } => {
                self.destroy_signal(context, order, signal, made_at)
            }
            Event::SignalChanged { signal, old, new, is_store: true } if new != 0 => {
                self.rearm(context, order, signal, old)
            }
            Event::Freed { ref region, .. } => {
                let verb =
                    if region.kind == AllocationKind::Code { "freed" } else { region.fate() };
                self.free(context, order, region, verb)
            }
            Event::FreedWhileLocked(ref region) => {
                for it in order.pending.values().filter(|it| it.act.kernel.is_some()) {
                    let freed = self.freed_under_locks.entry(it.submission.work).or_default();
                    freed.push((region.number, context.site));
                }
                self.free(context, order, region, "freed")
            }
            Event::Unregistered(ref region) => self.free(context, order, region, region.fate()),
            Event::Revoked { ref region, agents } => self.revoke(context, order, region, agents),
            Event::ExecutableDestroyed(handle) => {
                let resource = Resource::Executable(handle);
                if let Some(act) = self.unfinished(context.actor, order, resource, |_| true) {
                    let message =
                        format!("executable {handle} is destroyed while {act} is unfinished");
                    let hazard = Hazard::ExecutableDestroyedInFlight;
                    act.blame(
                        context.findings,
                        context.finding(hazard, Severity::Error, message, "destroyed here"),
                        None,
                    );
                }
                self.users.remove(&resource);
            }
            Event::QueueStopped { queue, .. } | Event::QueueFailed { queue, .. } => {
                let dropped = order.pending.values().filter(|it| it.lane() == LaneId::Queue(queue));
                for resource in dropped.flat_map(|it| needs(it)) {
                    self.users
                        .entry(resource)
                        .and_modify(|it| it.pending = it.pending.saturating_sub(1));
                }
            }
            Event::ShutDown => shut_down(context, order),
            _ => {}
        }
    }

    /// A user of `resource` that `actor` does not know to be complete.
    fn unfinished<'a>(
        &'a self,
        actor: Actor,
        order: &'a Order,
        resource: Resource,
        counts: impl Fn(&Act) -> bool,
    ) -> Option<&'a Act> {
        let users = self.users.get(&resource)?;
        let unknown = |act: &&Act| counts(act) && !order.knows(actor, act.epoch);
        users.complete.iter().find(unknown).or_else(|| {
            let pending = order.pending.values().filter(|it| needs(it).any(|it| it == resource));
            (users.pending > 0)
                .then(|| pending.map(|it| &it.act).filter(unknown).min_by_key(|act| act.doer))?
        })
    }

    fn destroy_signal(
        &mut self,
        context: Context<'_>,
        order: &Order,
        signal: SignalName,
        made_at: Site,
    ) {
        let roles = [
            (Resource::Completion(signal.handle), "decrements"),
            (Resource::Dependency(signal.handle), "waits on"),
            (Resource::Watched(signal.handle), "waits on"),
        ];

        let user =
            |&(role, verb)| Some((self.unfinished(context.actor, order, role, |_| true)?, verb));
        if let Some((act, verb)) = roles.iter().find_map(user) {
            let message =
                format!("{signal} is destroyed while {act}, which {verb} it, is unfinished");
            let finding = context.finding(
                Hazard::SignalDestroyedInFlight,
                Severity::Error,
                message,
                "destroyed here",
            );
            let origin = context.findings.label(format!("{signal} was created here"), made_at);
            act.blame(context.findings, finding, Some(origin));
        }
        roles.iter().for_each(|(role, _)| _ = self.users.remove(role));
    }

    fn rearm(&self, context: Context<'_>, order: &Order, signal: SignalName, old: i64) {
        let unfinished = |role: fn(SignalHandle) -> Resource| {
            self.unfinished(context.actor, order, role(signal.handle), |_| true)
        };
        let (act, severity, harm) =
            if let Some(act) = (old == 0).then(|| unfinished(Resource::Dependency)).flatten() {
                (act, Severity::Error, "waits on it, may not have seen it at 0")
            } else if let Some(act) = unfinished(Resource::Completion) {
                (act, Severity::Warning, "decrements it, is unfinished")
            } else {
                return;
            };
        let message = format!("{signal} is re-armed while {act}, which {harm}");
        let finding =
            context.finding(Hazard::SignalReusedInFlight, severity, message, "stored here");
        act.blame(context.findings, finding, None);
    }

    fn revoke(&self, context: Context<'_>, order: &Order, region: &Region, agents: u64) {
        let loses_it = |act: &Act| agents & bit(act.agent) != 0;
        let user = |role: fn(u64) -> Resource| {
            self.unfinished(context.actor, order, role(region.number), loses_it)
        };
        if let Some(act) = user(Resource::Memory).or_else(|| user(Resource::Kernargs)) {
            let message = format!(
                "{} loses its access to {region} while {act}, which uses it, is unfinished",
                context.findings.agent(act.agent)
            );
            let finding = context.finding(
                Hazard::MemoryFreedInFlight,
                Severity::Error,
                message,
                "withdrawn here",
            );
            act.blame(context.findings, finding, Some(region.origin(context.findings)));
        }
    }

    fn free(&mut self, context: Context<'_>, order: &Order, region: &Region, verb: &str) {
        let roles = [
            (
                Resource::Kernargs(region.number),
                Hazard::KernargReusedInFlight,
                "whose arguments it holds",
            ),
            (Resource::Memory(region.number), Hazard::MemoryFreedInFlight, "which uses it"),
        ];
        let user = |&(role, hazard, which)| {
            Some((self.unfinished(context.actor, order, role, |_| true)?, hazard, which))
        };
        if let Some((act, hazard, which)) = roles.iter().find_map(user) {
            let message = format!("{region} is {verb} while {act}, {which}, is unfinished");
            let mut finding =
                context.finding(hazard, Severity::Error, message, &format!("{verb} here"));
            finding.kernel = act.kernel.as_ref().map(|it| it.name());
            finding
                .labels
                .extend([act.submitted(context.findings), region.origin(context.findings)]);
            order.qualify_for_host(context.findings, &mut finding, act);
            context.findings.report(finding);
        }
        roles.iter().for_each(|(role, ..)| _ = self.users.remove(role));
    }
}

/// A fault on freed memory is a use after free if nothing at all was freed since the submission.
pub(super) fn with_cause(order: &Order, pending: &Pending, finding: &Finding) -> Finding {
    let is_late =
        finding.hazard == Hazard::MemoryFreedInFlight && pending.frees_before == order.frees;
    if is_late { use_after_free(finding.clone()) } else { finding.clone() }
}

fn shut_down(context: Context<'_>, order: &Order) {
    // Nobody need wait for a barrier packet that has done its job.
    let has_job = |it: &Pending| {
        it.submission.packet.is_none() || it.act.kernel.is_some() || !it.unmet.is_empty()
    };
    let running = order.pending.values().filter(|it| has_job(it)).map(|it| &it.act);
    let all = order.lanes.values().flat_map(|lane| &lane.last).chain(running);
    let unknown =
        all.filter(|act| !act.site.is_in_hip() && !order.knows(Actor::Handler, act.epoch));
    if let Some(act) = unknown.min_by_key(|act| act.doer) {
        let message = format!("the runtime shuts down while {act} is unfinished");
        let finding =
            context.finding(Hazard::TeardownInFlight, Severity::Error, message, "shut down here");
        act.blame(context.findings, finding, None);
    }
}
