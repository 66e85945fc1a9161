//! Things destroyed or reused while work that needs them is unfinished.
//!
//! Work is unfinished until its completion is ordered before the call, whatever the device has done.

use doorbell::SignalHandle;
use smallvec::SmallVec;

use super::clock::Epoch;
use super::order::Pending;
use super::{Act, Checker, Context, explain};
use crate::machine::topology::bit;
use crate::machine::{Allocation, AllocationKind, SignalCell};
use crate::observe::{Event, Touch};
use crate::{Finding, Hazard, Severity};

/// Something that work needs, and what it needs it for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Resource {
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
pub(super) struct Users {
    pending: u32,
    /// Complete users that the host may not know to be: the latest of each chain.
    complete: SmallVec<[Act; 1]>,
}

impl Checker {
    pub(super) fn begin_uses(&mut self, context: Context<'_>, pending: &mut Pending) {
        if !pending.completion.is_null() {
            pending.uses.push(Resource::Completion(pending.completion));
        }
        pending.uses.extend(
            pending
                .act
                .kernel
                .as_ref()
                .map(|kernel| Resource::Executable(kernel.executable.handle)),
        );
        let (machine, act) = (context.machine, &pending.act);
        pending.uses.retain(|resource| {
            if let Resource::Completion(handle)
            | Resource::Dependency(handle)
            | Resource::Watched(handle) = *resource
            {
                let Some(signal) = machine.signals.get(handle) else { return false };
                if signal.is_destroyed() {
                    machine.report(explain::stale_signal(
                        machine,
                        signal,
                        &act.to_string(),
                        act.site,
                    ));
                    return false;
                }
            }
            self.users.entry(*resource).or_default().pending += 1;
            true
        });
    }

    pub(super) fn drop_uses(&mut self, pending: &Pending) {
        for resource in &pending.uses {
            self.users
                .entry(*resource)
                .and_modify(|users| users.pending = users.pending.saturating_sub(1));
        }
    }

    pub(super) fn end_uses(&mut self, context: Context<'_>, pending: &Pending, touches: &[Touch]) {
        let (machine, act, seen) = (context.machine, &pending.act, &self.seen);
        let chain = |act: &Act| {
            if let Epoch::Device { chain, .. } = act.epoch { Some(chain) } else { None }
        };
        let note = |users: &mut Users| {
            users.complete.retain(|old| chain(old) != chain(act) && !seen.knows(old.epoch));
            users.complete.push(act.clone());
        };
        for resource in &pending.uses {
            if let Some(users) = self.users.get_mut(resource) {
                users.pending = users.pending.saturating_sub(1);
                note(users);
            }
        }
        for Touch { allocation, .. } in touches {
            let named = [Resource::Memory, Resource::Kernargs]
                .iter()
                .any(|role| pending.uses.contains(&role(allocation.number)));
            match allocation.freed_at.get() {
                _ if named || allocation.kind == AllocationKind::Code => {}
                None => note(self.users.entry(Resource::Memory(allocation.number)).or_default()),
                Some(&site) if !seen.knows(act.epoch) => {
                    let message =
                        format!("{allocation} is freed while {act}, which uses it, is unfinished");
                    let finding = Context { site, ..context }.finding(
                        Hazard::MemoryFreedInFlight,
                        Severity::Error,
                        message,
                        "freed here",
                    );
                    report(context, finding, act, Some(explain::origin(machine, allocation)));
                }
                Some(_) => {}
            }
        }
    }

    /// A C program's handler may pass on a completion by a flag or a lock, which cannot be seen.
    fn may_have_been_told(&self, context: Context<'_>, act: &Act) -> bool {
        !context.machine.sees_everything() && self.handler.knows(act.epoch)
    }

    /// A user of `resource` that the caller does not know to be complete.
    fn unfinished(
        &self,
        context: Context<'_>,
        resource: Resource,
        counts: impl Fn(&Act) -> bool,
    ) -> Option<&Act> {
        let users = self.users.get(&resource)?;
        let unknown = |act: &&Act| {
            counts(act) && !self.knows(context, act.epoch) && !self.may_have_been_told(context, act)
        };
        users.complete.iter().find(unknown).or_else(|| {
            let pending =
                self.pending.values().filter(|it| it.uses.contains(&resource)).map(|it| &it.act);
            (users.pending > 0).then(|| pending.filter(unknown).min_by_key(|act| act.work))?
        })
    }

    pub(super) fn watch_lifetimes(&mut self, context: Context<'_>, event: &Event<'_>) {
        match *event {
            Event::SignalDestroyed(signal) => self.destroy_signal(context, signal),
            Event::SignalChanged { signal, old, new, is_store: true } if new != 0 => {
                self.rearm(context, signal, old)
            }
            Event::Freed(allocation) => self.free(context, allocation),
            Event::BackingReleased(ref range) => self.history.remove(range.clone()),
            Event::Revoked { allocation, agents } => {
                let roles = [Resource::Memory, Resource::Kernargs].into_iter();
                let mut users = roles.filter_map(|role| {
                    self.unfinished(context, role(allocation.number), |act| {
                        agents & bit(act.agent) != 0
                    })
                });
                if let Some(act) = users.next() {
                    let message = format!(
                        "{} loses its access to {allocation} while {act}, which uses it, is unfinished",
                        act.agent
                    );
                    let finding = context.finding(
                        Hazard::MemoryFreedInFlight,
                        Severity::Error,
                        message,
                        "withdrawn here",
                    );
                    report(
                        context,
                        finding,
                        act,
                        Some(explain::origin(context.machine, allocation)),
                    );
                }
            }
            Event::ExecutableDestroyed(executable) => {
                let resource = Resource::Executable(executable.handle);
                if let Some(act) = self.unfinished(context, resource, |_| true) {
                    let message = format!("{executable:?} is destroyed while {act} is unfinished");
                    report(
                        context,
                        context.finding(
                            Hazard::ExecutableDestroyedInFlight,
                            Severity::Error,
                            message,
                            "destroyed here",
                        ),
                        act,
                        None,
                    );
                }
                self.users.remove(&resource);
            }
            Event::ShutDown => {
                // Nobody need wait for a barrier packet that has done its job.
                let complete = self.lanes.values().flat_map(|lane| &lane.last);
                let running = self.pending.values().filter(|it| {
                    it.packet.is_none() || it.act.kernel.is_some() || !it.unmet.is_empty()
                });
                let all = complete.chain(running.map(|it| &it.act));
                if let Some(act) = all
                    .filter(|act| !self.seen.knows(act.epoch) && !self.handler.knows(act.epoch))
                    .min_by_key(|act| act.work)
                {
                    let message = format!("the runtime shuts down while {act} is unfinished");
                    report(
                        context,
                        context.finding(
                            Hazard::TeardownInFlight,
                            Severity::Error,
                            message,
                            "shut down here",
                        ),
                        act,
                        None,
                    );
                }
            }
            _ => {}
        }
    }

    fn destroy_signal(&mut self, context: Context<'_>, signal: SignalCell<'_>) {
        let handle = signal.handle();
        let roles = [
            (Resource::Completion(handle), "decrements"),
            (Resource::Dependency(handle), "waits on"),
            (Resource::Watched(handle), "waits on"),
        ];
        if let Some((act, verb)) = roles
            .iter()
            .find_map(|&(role, verb)| Some((self.unfinished(context, role, |_| true)?, verb)))
        {
            let message =
                format!("{signal} is destroyed while {act}, which {verb} it, is unfinished");
            let finding = context.finding(
                Hazard::SignalDestroyedInFlight,
                Severity::Error,
                message,
                "destroyed here",
            );
            report(
                context,
                finding,
                act,
                Some(context.machine.label(format!("{signal} was created here"), signal.made_at())),
            );
        }
        roles.iter().for_each(|(role, _)| _ = self.users.remove(role));
    }

    fn rearm(&self, context: Context<'_>, signal: SignalCell<'_>, old: i64) {
        let unfinished = |role: fn(SignalHandle) -> Resource| {
            self.unfinished(context, role(signal.handle()), |_| true)
        };
        let (act, severity, harm) =
            if let Some(act) = (old == 0).then(|| unfinished(Resource::Dependency)).flatten() {
                (act, Severity::Error, "may not have seen it at 0")
            } else if let Some(act) = unfinished(Resource::Completion) {
                (act, Severity::Warning, "decrements it, is unfinished")
            } else {
                return;
            };
        let which = if severity == Severity::Error { "which waits on it," } else { "which" };
        let message = format!("{signal} is re-armed while {act}, {which} {harm}");
        report(
            context,
            context.finding(Hazard::SignalReusedInFlight, severity, message, "stored here"),
            act,
            None,
        );
    }

    fn free(&mut self, context: Context<'_>, allocation: &Allocation) {
        let roles = [
            (
                Resource::Kernargs(allocation.number),
                Hazard::KernargReusedInFlight,
                "whose arguments it holds",
            ),
            (Resource::Memory(allocation.number), Hazard::MemoryFreedInFlight, "which uses it"),
        ];
        let verb = match allocation.kind {
            AllocationKind::Locked => "unlocked",
            AllocationKind::Mapping => "unmapped",
            _ => "freed",
        };
        if let Some((act, hazard, which)) = roles.iter().find_map(|&(role, hazard, which)| {
            Some((self.unfinished(context, role, |_| true)?, hazard, which))
        }) {
            let message = format!("{allocation} is {verb} while {act}, {which}, is unfinished");
            let finding =
                context.finding(hazard, Severity::Error, message, &format!("{verb} here"));
            report(context, finding, act, Some(explain::origin(context.machine, allocation)));
        }
        for users in roles.map(|(role, ..)| self.users.remove(&role)).into_iter().flatten() {
            // Only the handler can have told this thread that it may free, so it knows the rest too.
            let told = |act: &Act| {
                !self.knows(context, act.epoch) && self.may_have_been_told(context, act)
            };
            if users.complete.iter().any(told) {
                self.seen.join(&self.handler);
                self.acquired.join(&self.handler);
            }
        }
        // The contents outlive a mapping, and one of several locks.
        let lives_on = allocation.kind == AllocationKind::Mapping
            || allocation.kind == AllocationKind::Locked
                && context.machine.overlaps_a_lock(allocation);
        if !lives_on {
            self.history
                .remove(allocation.host_address()..allocation.host_address() + allocation.size);
        }
    }
}

fn report(context: Context<'_>, mut finding: Finding, user: &Act, origin: Option<crate::Label>) {
    finding.kernel = user.kernel.as_ref().map(|kernel| kernel.name());
    finding.labels.extend([user.submitted(context.machine)].into_iter().chain(origin));
    context.machine.report(finding);
}
