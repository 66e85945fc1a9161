//! Why nothing can go on: the chain from a waiting thread to what is at fault.

use doorbell::SignalHandle;

use super::act::Context;
use super::order::{LaneId, Order, Pending};
use super::ring::Rings;
use crate::base::{Finding, Hazard, Label, Severity, WorkId};
use crate::event::{Awaited, RingSnapshot, SignalSnapshot, Standstill};

const LOST_HOSTCALL: &str = "If it waits in printf or malloc, the fault is ROCm's own: HIP 5.2 stops answering one queue's \
    kernels when a second queue first calls the host. Use a later HIP, or make those calls on one stream.";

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

pub(super) struct Stall<'a> {
    pub(super) context: Context<'a>,
    pub(super) standstill: &'a Standstill,
    pub(super) order: &'a Order,
    pub(super) rings: &'a Rings,
}

impl Stall<'_> {
    /// How grave a wait is whose only fault is that nobody has ended it yet.
    fn severity(&self) -> Severity {
        if self.standstill.is_proven { Severity::Error } else { Severity::Warning }
    }

    fn running_rings(&self) -> impl Iterator<Item = &RingSnapshot> {
        self.standstill.rings.iter().filter(|ring| ring.failure.is_none())
    }

    pub(super) fn diagnose(&self) -> Vec<Finding> {
        let Standstill { waiters, rings, .. } = self.standstill;
        let mut found = Vec::<Finding>::new();
        for waiter in waiters {
            let start = match waiter.awaited {
                Awaited::Signal { signal, .. } => Node::Signal(signal.handle),
                Awaited::Space { queue, .. } => Node::Queue(queue),
            };
            let what = format!("{} waits for {}", waiter.actor, waiter.awaited);
            if let Some(mut finding) = self.follow(start, Some(what.clone())) {
                let is_first = finding.hazard == Hazard::WaitNeverSatisfied;
                let place = if is_first { 0 } else { finding.labels.len() };
                finding.labels.insert(place, self.context.findings.label(what, waiter.site));
                found.push(finding);
            }
        }
        // A thread may be stuck in a loop of its own, or something else may be what it needs.
        let copy = self.order.pending.keys().filter(|work| matches!(work, WorkId::Copy(_))).min();
        let others =
            rings.iter().map(|ring| Node::Queue(ring.queue)).chain(copy.copied().map(Node::Work));
        let is_root = |finding: &Finding| finding.hazard != Hazard::WaitNeverSatisfied;
        let others = others.filter_map(|start| self.follow(start, None));
        found.extend(others.filter(|it| is_root(it) || waiters.is_empty()));

        // Service threads wait for life, and are no news beside a stall that has a cause.
        let is_broken =
            |ring: &RingSnapshot| self.rings.get(ring.queue).is_some_and(|it| it.is_broken);
        if found.iter().any(is_root) || rings.iter().any(is_broken) {
            found.retain(is_root);
        }
        let mut told = rustc_hash::FxHashSet::default();
        found.retain(|it| told.insert(it.message.clone()));
        found
    }

    fn follow(&self, start: Node, first: Option<String>) -> Option<Finding> {
        let (mut node, mut visited) = (start, rustc_hash::FxHashMap::default());
        // The latest copy that only its ring holds up, and why.
        let mut ring_link = None::<(Node, String)>;
        let (mut chain, mut labels) = (Vec::from_iter(first), Vec::new());
        let mut finding = loop {
            if visited.contains_key(&node) {
                let message = match ring_link {
                    Some((from, why)) if visited[&from] >= visited[&node] => format!(
                        "copies deadlock on an in-order ring: {why}, which cannot start until the later copy is complete"
                    ),
                    _ => "packets or copies wait for each other in a cycle".to_owned(),
                };
                break Finding::new(Hazard::BarrierDeadlock, Severity::Error, message);
            }
            visited.insert(node, visited.len());
            let link = match node {
                Node::Signal(signal) => self.behind_signal(signal),
                Node::Work(work) => self.behind_work(work),
                Node::Queue(queue) => self.behind_queue(queue),
            };
            match link {
                Link::Nothing => return None,
                Link::Cause(finding) => break finding,
                Link::To(next, why, label) => {
                    if let [Node::Work(WorkId::Copy(_)), Node::Work(_)] = [node, next] {
                        ring_link = Some((node, why.clone()));
                    }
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

    fn behind_signal(&self, handle: SignalHandle) -> Link {
        let Some(&SignalSnapshot { name: signal, value, made_at }) =
            self.standstill.signals.get(&handle)
        else {
            return Link::Nothing;
        };
        let completes_it = |it: &Pending| it.submission.completion == Some(signal);
        let producers = self.order.pending.iter().filter(|(_, pending)| completes_it(pending));
        if let Some((&work, pending)) = producers.min_by_key(|(work, _)| **work) {
            return Link::To(
                Node::Work(work),
                format!("{signal} would be decremented by {}", pending.act),
                None,
            );
        }
        // A packet that no ring has covered is not on record.
        for ring in self.running_rings() {
            let Some(watch) = self.rings.get(ring.queue) else { continue };
            let mut claimed = watch.fetched..ring.write_index.min(ring.read_index + ring.size);
            if let Some(id) =
                claimed.find(|&id| ring.packet(id).is_some_and(|it| it.completion_signal == handle))
            {
                let why =
                    format!("{signal} would be decremented by packet {id} of {}", watch.queue);
                return Link::To(Node::Queue(ring.queue), why, None);
            }
        }
        let message = format!(
            "{signal} is waited for at the value {value}, and no unfinished packet or copy will change it"
        );
        let mut finding = Finding::new(Hazard::WaitNeverSatisfied, self.severity(), message);
        finding
            .labels
            .push(self.context.findings.label(format!("{signal} was created here"), made_at));
        let stopped = |ring: &RingSnapshot| {
            Some(format!("queue {} has stopped: {}", ring.queue, ring.failure.as_ref()?))
        };
        finding.notes.extend(self.standstill.rings.iter().filter_map(stopped));
        Link::Cause(finding)
    }

    fn behind_work(&self, work: WorkId) -> Link {
        let Some(pending) = self.order.pending.get(&work) else { return Link::Nothing };
        let (findings, act) = (self.context.findings, &pending.act);
        match (work, &act.kernel, pending.unmet.first()) {
            (WorkId::Packet { queue, .. }, ..) if !pending.has_started => {
                Link::To(Node::Queue(queue), format!("{act} has not been launched"), None)
            }
            (_, Some(kernel), _) => {
                let stuck = self.standstill.kernels.get(&work);
                let mut finding = stuck.and_then(|it| it.cause.clone()).unwrap_or_else(|| {
                    let message = format!("{act} has started and does not end");
                    let mut finding =
                        Finding::new(Hazard::WaitNeverSatisfied, self.severity(), message);
                    finding.labels.extend(stuck.iter().flat_map(|it| it.waves.clone()));
                    if act.operation.is_some()
                        && self.standstill.rings.len() > 1
                        && kernel.may_call_old_hip()
                    {
                        finding.advice = Some(LOST_HOSTCALL.into());
                    }
                    finding
                });
                finding.kernel = Some(kernel.name());
                finding.labels.push(act.submitted(findings));
                Link::Cause(finding)
            }
            (.., Some(signal)) => Link::To(
                Node::Signal(signal.handle),
                format!("{act} waits for {signal}"),
                Some(act.submitted(findings)),
            ),
            (WorkId::Packet { .. }, ..) => {
                let message = format!("{act} is a barrier-OR with no dependency, which never ends");
                let context = Context { site: act.site, ..self.context };
                Link::Cause(context.finding(
                    Hazard::WaitNeverSatisfied,
                    Severity::Error,
                    message,
                    "submitted here",
                ))
            }
            (WorkId::Copy(_), ..) => self.ahead_on_ring(work, pending),
        }
    }

    /// The oldest copy that blocks the ring of `copy`, whose own dependencies are met.
    fn ahead_on_ring(&self, work: WorkId, copy: &Pending) -> Link {
        let ring = |it: &Pending| it.submission.ring.map(|ring| (it.submission.agent, ring));
        let blocks = |other: &Pending| {
            ring(other).is_some() && ring(other) == ring(copy) && !other.unmet.is_empty()
        };
        let ahead = self.order.pending.iter().filter(|(other, it)| **other < work && blocks(it));
        match ahead.min_by_key(|(other, _)| **other) {
            Some((&other, blocker)) => Link::To(
                Node::Work(other),
                format!("{} is queued behind {}", copy.act, blocker.act),
                Some(copy.act.submitted(self.context.findings)),
            ),
            None => Link::Nothing,
        }
    }

    fn behind_queue(&self, id: u64) -> Link {
        let watch = self.rings.get(id).filter(|it| !it.is_broken && it.queue.gpu.is_some());
        let Some((watch, ring)) = watch.zip(self.running_rings().find(|it| it.queue == id)) else {
            return Link::Nothing;
        };
        let (context, queue, head) = (self.context, watch.queue, watch.fetched);
        let ours = self
            .order
            .pending
            .iter()
            .filter(|(_, it)| it.lane() == LaneId::Queue(id) && it.has_started);
        if let Some((&work, pending)) = ours.min_by_key(|(work, _)| **work) {
            return Link::To(
                Node::Work(work),
                format!("{queue} is held up by {}", pending.act),
                None,
            );
        }
        let Some(packet) = ring.packet(head).filter(|_| head < ring.write_index) else {
            return Link::Nothing;
        };
        if packet.header.is_invalid() {
            return Link::Cause(watch.never_published(context, head));
        } else if head < watch.rung {
            // A busy device may just not have come to it.
            let is_stuck = self.standstill.is_proven
                || watch.unrung.is_some()
                || self.standstill.is_device_idle;
            return if is_stuck {
                Link::Cause(watch.published_after_ring(context))
            } else {
                Link::Nothing
            };
        }
        let highest = |_| format!("was rung no higher than {}", watch.rung.wrapping_sub(1) as i64);
        let rung = watch.last_ring.map_or("was never rung".to_owned(), highest);
        let message = format!("packet {head} of {queue} is published, but the doorbell {rung}");
        let mut finding = Finding::new(Hazard::DoorbellBehind, Severity::Error, message);
        let label = |text, site| context.findings.label(text, site);
        finding.labels.extend(
            watch
                .last_ring
                .map(|(value, site)| label(format!("last rung here, with {value}"), site)),
        );
        finding.labels.extend(
            watch
                .claim_of(head)
                .map(|it| label(format!("packet {head} was claimed here"), it.site)),
        );
        Link::Cause(finding)
    }
}
