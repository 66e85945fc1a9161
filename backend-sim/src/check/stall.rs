//! Why nothing can go on: the chain from a waiting thread to what is at fault.

use std::sync::atomic::Ordering::SeqCst;

use doorbell::SignalHandle;

use super::order::Pending;
use super::{Checker, Context, kernel, ring};
use crate::machine::{Awaited, Machine, Site, Waiter};
use crate::observe::{WorkId, awaited};
use crate::{Finding, Hazard, Label, Severity};

/// A chain longer than this is told by its two ends.
const MAX_LINKS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Signal(SignalHandle),
    Work(WorkId),
    Queue(u64),
}

enum Link {
    /// It waits for this, for the reason given.
    To(Node, String, Option<Label>),
    Cause(Finding),
    /// A finding has named the cause already, or it is not stuck.
    Nothing,
}

impl Checker {
    pub(crate) fn diagnose(
        &mut self,
        machine: &Machine,
        waiters: &[Waiter],
        proven: bool,
    ) -> Vec<Finding> {
        let context = Context { machine, site: Site::Unknown, thread: 0 };
        let mut queues: Vec<_> = self.rings.keys().copied().collect();
        queues.sort_unstable();
        if !machine.sees_everything() {
            queues.iter().for_each(|&queue| self.compare_all(context, queue));
        }
        let severity = if proven { Severity::Error } else { Severity::Warning };

        let mut found = Vec::<Finding>::new();
        for waiter in waiters {
            let start = match waiter.awaited {
                Awaited::Signal { signal, .. } => Node::Signal(signal),
                Awaited::Space { queue, .. } => Node::Queue(queue),
            };
            let what =
                format!("thread {} waits for {}", waiter.thread, awaited(machine, waiter.awaited));
            if let Some(mut finding) = self.follow(context, start, severity, Some(what.clone())) {
                let place = if finding.hazard == Hazard::WaitNeverSatisfied {
                    0
                } else {
                    finding.labels.len()
                };
                finding.labels.insert(place, machine.label(what, waiter.site));
                found.push(finding);
            }
        }
        // A thread may be stuck in a loop of its own, or something else may be what it needs.
        let mut copies: Vec<_> =
            self.pending.keys().copied().filter(|work| matches!(work, WorkId::Copy(_))).collect();
        copies.sort_unstable();
        let others = queues
            .iter()
            .map(|&queue| Node::Queue(queue))
            .chain(copies.first().copied().map(Node::Work));
        let others: Vec<_> =
            others.filter_map(|start| self.follow(context, start, severity, None)).collect();
        let is_root = |finding: &Finding| finding.hazard != Hazard::WaitNeverSatisfied;
        found.extend(others.into_iter().filter(|it| is_root(it) || waiters.is_empty()));

        // Service threads wait for life, and are no news beside a stall that has a cause.
        if found.iter().any(is_root) || self.rings.values().any(|watch| watch.broken) {
            found.retain(is_root);
        }
        let mut told = Vec::new();
        found.retain(|it| {
            let key = if it.hazard == Hazard::BarrierDeadlock {
                String::new()
            } else {
                it.message.clone()
            };
            !told.contains(&key) && (told.push(key), true).1
        });
        found
    }

    fn compare_all(&mut self, context: Context<'_>, queue: u64) {
        let Some(mut watch) = self.rings.remove(&queue) else { return };
        let written =
            watch.queue.write_index().load(SeqCst).min(watch.fetched + watch.queue.size());
        (written.saturating_sub(watch.queue.size())..written)
            .for_each(|id| self.compare(context, &mut watch, id));
        self.rings.insert(queue, watch);
    }

    fn follow(
        &self,
        context: Context<'_>,
        start: Node,
        severity: Severity,
        first: Option<String>,
    ) -> Option<Finding> {
        let (mut node, mut visited) = (start, rustc_hash::FxHashSet::default());
        let (mut chain, mut labels) = (Vec::from_iter(first), Vec::new());
        let mut finding = loop {
            if !visited.insert(node) {
                let message = "packets or copies wait for each other in a cycle".to_owned();
                break Finding::new(Hazard::BarrierDeadlock, Severity::Error, message);
            }
            let link = match node {
                Node::Signal(signal) => self.behind_signal(context, signal, severity),
                Node::Work(work) => self
                    .pending
                    .get(&work)
                    .map_or(Link::Nothing, |it| self.behind_work(context, work, it, severity)),
                Node::Queue(queue) => self.behind_queue(context, queue, severity),
            };
            match link {
                Link::Nothing => return None,
                Link::Cause(finding) => break finding,
                Link::To(next, why, label) => {
                    chain.push(why);
                    labels.extend(label);
                    node = next;
                }
            }
        };
        if chain.len() > MAX_LINKS {
            let skipped = chain.len() - MAX_LINKS;
            chain.splice(
                MAX_LINKS / 2..MAX_LINKS / 2 + skipped,
                [format!("({skipped} more links)")],
            );
        }
        finding.labels.extend(labels.into_iter().take(4));
        finding.notes.extend(chain);
        Some(finding)
    }

    fn behind_signal(
        &self,
        context: Context<'_>,
        handle: SignalHandle,
        severity: Severity,
    ) -> Link {
        let machine = context.machine;
        let Some(signal) = machine.signals.get(handle) else { return Link::Nothing };
        let producers = self.pending.iter().filter(|(_, pending)| pending.completion == handle);
        if let Some((&work, pending)) = producers.min_by_key(|(work, _)| **work) {
            return Link::To(
                Node::Work(work),
                format!("{signal} would be decremented by {}", pending.act),
                None,
            );
        }
        // A packet that no ring has covered is not on record.
        let mut watches: Vec<_> =
            self.rings.values().filter(|it| it.queue.status().is_ok()).collect();
        watches.sort_by_key(|watch| watch.queue.info.id);
        for ring::Watch { queue, fetched, .. } in watches.into_iter().map(|it| &**it) {
            let mut claimed = *fetched
                ..queue
                    .write_index()
                    .load(SeqCst)
                    .min(queue.read_index().load(SeqCst) + queue.size());
            if let Some(id) = claimed.find(|&id| queue.packet(id).completion_signal == handle) {
                return Link::To(
                    Node::Queue(queue.info.id),
                    format!("{signal} would be decremented by packet {id} of {queue}"),
                    None,
                );
            }
        }
        if signal.is_destroyed() {
            return Link::Nothing;
        }
        let message = format!(
            "{signal} is waited for at the value {}, and no unfinished packet or copy will change it",
            signal.peek()
        );
        let mut finding = Finding::new(Hazard::WaitNeverSatisfied, severity, message);
        finding.labels.push(machine.label(format!("{signal} was created here"), signal.made_at()));
        let failed = machine
            .live_queues()
            .into_iter()
            .filter_map(|it| Some(format!("{it} has stopped: {}", it.status().err()?.message())));
        finding.notes.extend(failed);
        Link::Cause(finding)
    }

    fn behind_work(
        &self,
        context: Context<'_>,
        work: WorkId,
        pending: &Pending,
        severity: Severity,
    ) -> Link {
        let (machine, act) = (context.machine, &pending.act);
        match (work, &act.kernel) {
            (WorkId::Packet { queue, .. }, _) if !pending.has_started() => {
                Link::To(Node::Queue(queue), format!("{act} has not been launched"), None)
            }
            (_, Some(kernel)) => {
                let job = pending.job.as_ref();
                let stall = job.and_then(|job| job.dispatch.stalls().into_iter().next());
                let mut finding =
                    stall.map(|it| kernel::translate(kernel, &it)).unwrap_or_else(|| {
                        let mut finding = Finding::new(
                            Hazard::WaitNeverSatisfied,
                            severity,
                            format!("{act} has started and does not end"),
                        );
                        let waves = job.map(|job| job.dispatch.waiting_at()).unwrap_or_default();
                        finding.labels.extend(
                            waves
                                .iter()
                                .take(2)
                                .map(|site| kernel::label(kernel, "reached here", site)),
                        );
                        finding
                    });
                finding.kernel = Some(kernel.name());
                finding.labels.push(act.submitted(machine));
                Link::Cause(finding)
            }
            _ => match pending.unmet.iter().find_map(|&handle| machine.signals.get(handle)) {
                Some(signal) => Link::To(
                    Node::Signal(signal.handle()),
                    format!("{act} waits for {signal}"),
                    Some(act.submitted(machine)),
                ),
                None if pending.packet.is_some() => {
                    let message =
                        format!("{act} is a barrier-OR with no dependency, which never ends");
                    Link::Cause(Context { site: act.site, ..context }.finding(
                        Hazard::WaitNeverSatisfied,
                        Severity::Error,
                        message,
                        "submitted here",
                    ))
                }
                None => Link::Nothing,
            },
        }
    }

    fn behind_queue(&self, context: Context<'_>, id: u64, severity: Severity) -> Link {
        let Some(watch) = self
            .rings
            .get(&id)
            .filter(|it| !it.broken && it.queue.info.agent.is_some() && it.queue.status().is_ok())
        else {
            return Link::Nothing;
        };
        let (queue, head) = (&watch.queue, watch.fetched);
        let ours = self.pending.iter().filter(|(work, it)| {
            matches!(work, WorkId::Packet { queue, .. } if *queue == id) && it.has_started()
        });
        if let Some((&work, pending)) = ours.min_by_key(|(work, _)| **work) {
            return Link::To(
                Node::Work(work),
                format!("{queue} is held up by {}", pending.act),
                None,
            );
        }
        if head >= queue.write_index().load(SeqCst) {
            return Link::Nothing;
        }
        Link::Cause(if queue.header(head).is_invalid() {
            ring::never_published(context, watch, head)
        } else if head < queue.rung.end.load(SeqCst) {
            // A busy device may just not have come to it.
            if severity != Severity::Error && watch.unrung.is_none() && !context.machine.is_idle() {
                return Link::Nothing;
            }
            ring::published_after_ring(context, watch)
        } else {
            let rung = watch.last_ring.map_or("was never rung".to_owned(), |_| {
                format!(
                    "was rung no higher than {}",
                    queue.rung.end.load(SeqCst).wrapping_sub(1) as i64
                )
            });
            let mut finding = Finding::new(
                Hazard::DoorbellBehind,
                Severity::Error,
                format!("packet {head} of {queue} is published, but the doorbell {rung}"),
            );
            finding.labels.extend(watch.last_ring.map(|(value, site)| {
                context.machine.label(format!("last rung here, with {value}"), site)
            }));
            finding.labels.extend(watch.claim_of(head).map(|claim| {
                context.machine.label(format!("packet {head} was claimed here"), claim.site)
            }));
            finding
        })
    }
}
