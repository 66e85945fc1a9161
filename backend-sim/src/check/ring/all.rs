//! The rings of one simulator, and which rule each event goes to.

use doorbell_host::releases;
use rustc_hash::{FxHashMap, FxHashSet};

use super::producer::{self, Producing};
use super::watch::Watch;
use super::{consumer, snapshots};
use crate::base::{Actor, Allowances, Site, WorkId};
use crate::check::act::{Act, Context};
use crate::check::order::{Order, Pending};
use crate::event::{Event, RingEvent, RingSnapshot, RingStep};

pub(in crate::check) struct Rings {
    allowances: Allowances,
    watches: FxHashMap<u64, Box<Watch>>,
    /// Those whose last step on a ring was a release fence.
    fenced: FxHashSet<Actor>,
}

impl Rings {
    pub(in crate::check) fn new(allowances: Allowances) -> Self {
        Self { allowances, watches: FxHashMap::default(), fenced: FxHashSet::default() }
    }

    pub(in crate::check) fn get(&self, queue: u64) -> Option<&Watch> {
        self.watches.get(&queue).map(|watch| &**watch)
    }

    /// Whether a finding has already said that the ring of `work` holds garbage.
    pub(in crate::check) fn is_broken(&self, work: WorkId) -> bool {
        matches!(work, WorkId::Packet { queue, .. } if self.get(queue).is_some_and(|it| it.is_broken))
    }

    /// The best line to give as where `work` was submitted. `None` if it will never run.
    pub(in crate::check) fn site_of(&mut self, context: Context<'_>, work: WorkId) -> Option<Site> {
        let WorkId::Packet { queue, id } = work else { return Some(context.site) };
        let watch =
            self.watches.get_mut(&queue).filter(|it| !it.has_stopped && id >= it.fetched)?;
        let written = watch.slot(id).written.filter(|it| it.0 == id).map(|it| it.1);
        // A ring by the claimer is nearer to the launch than the claim, in a C program's call stack.
        let others = watch.claim_of(id).filter(|claim| claim.actor != context.actor);
        Some(written.or(others.map(|claim| claim.site)).unwrap_or(context.site))
    }

    pub(in crate::check) fn completed(&mut self, pending: &Pending) {
        if let WorkId::Packet { queue, id } = pending.submission.work
            && let Some(watch) = self.watches.get_mut(&queue)
        {
            let epoch =
                if pending.act.site.is_in_hip() { Act::HIPS_OWN } else { pending.act.epoch };
            watch.slot(id).completed = Some((id, epoch));
        }
    }

    /// Looks for stores that no call has shown, in a ring that has stalled.
    pub(in crate::check) fn compare_all(
        &mut self,
        context: Context<'_>,
        order: &Order,
        ring: &RingSnapshot,
    ) {
        let watch = self.watches.get_mut(&ring.queue).filter(|_| self.allowances.direct_stores);
        let Some(watch) = watch else { return };
        let end = ring.write_index.min(watch.fetched + ring.size);
        for id in end.saturating_sub(ring.size).max(ring.first_id)..end {
            if let Some(now) = ring.packet(id) {
                snapshots::compare(context, order, watch, id, now, ring.write_index);
            }
        }
    }

    pub(in crate::check) fn notice(&mut self, context: Context<'_>, event: &Event, order: &Order) {
        match *event {
            // A soft queue whose stores are direct shows nothing but its indices.
            Event::QueueCreated(queue) if queue.gpu.is_some() || !self.allowances.direct_stores => {
                self.watches.insert(queue.id, Box::new(Watch::new(queue)));
            }
            Event::Ring(ref event) => self.step(context, order, event),
            Event::Fenced(order) if releases(order) => _ = self.fenced.insert(context.actor),
            Event::QueueStopped { queue, .. } => self.stop(queue, false),
            Event::QueueFailed { queue, is_explained, .. } => self.stop(queue, is_explained),
            Event::QueueDestroyed { queue, was_running, hole } => {
                let watch = self.watches.remove(&queue);
                let watch =
                    watch.filter(|it| was_running && !it.is_broken && it.queue.gpu.is_some());
                match (watch, hole) {
                    (Some(watch), Some(hole)) => {
                        context.findings.report(watch.never_published(context, hole))
                    }
                    (Some(watch), None) if watch.unrung.is_some() => {
                        context.findings.report(watch.published_after_ring(context))
                    }
                    _ => {}
                }
            }
            Event::ShutDown => {
                let ran_by_luck = |it: &Watch| it.unrung.is_some_and(|(id, _)| id < it.fetched);
                for watch in self.watches.values().filter(|it| !it.is_broken && ran_by_luck(it)) {
                    context.findings.report(watch.published_after_ring(context));
                }
            }
            _ => {}
        }
    }

    fn stop(&mut self, queue: u64, is_explained: bool) {
        if let Some(watch) = self.watches.get_mut(&queue) {
            (watch.has_stopped, watch.is_broken) = (true, watch.is_broken || is_explained);
        }
    }

    fn step(&mut self, context: Context<'_>, order: &Order, RingEvent { queue, step }: &RingEvent) {
        let Some(watch) = self.watches.get_mut(queue).filter(|it| !it.has_stopped) else { return };
        let is_soft = watch.queue.gpu.is_none();
        match *step {
            RingStep::Claimed { ref ids, follows_hole } => {
                producer::claim(context, watch, ids.clone(), follows_hole)
            }
            RingStep::Written { id, header, indices } => {
                self.fenced.remove(&context.actor);
                Producing { context, order, watch, id, indices }.write(header);
            }
            // Only the consumer of a soft queue turns a valid header back.
            RingStep::HeaderStored { id, header, .. } if header.is_invalid() => {
                if std::mem::take(&mut watch.slot(id).is_published) && is_soft {
                    consumer::reset(context, watch, id, None);
                }
            }
            RingStep::HeaderStored { id, header, setup, order: ordering, indices } => {
                let is_released = releases(ordering) || self.fenced.contains(&context.actor);
                Producing { context, order, watch, id, indices }.publish(
                    header,
                    setup,
                    is_released,
                );
            }
            RingStep::Rung { id, ref slot, indices, .. } => {
                let mut step = Producing { context, order, watch, id, indices };
                step.ring();
                slot.iter()
                    .filter(|_| id < indices.write)
                    .for_each(|now| snapshots::judge_ring(&mut step, now));
            }
            RingStep::StoreTrapped { offset, ref slot, read_index, indices } => {
                snapshots::trapped(context, watch, offset, slot, [read_index, indices.write])
            }
            RingStep::Changed { id, ref slot, indices } => {
                snapshots::changed(context, watch, id, slot, indices.write)
            }
            RingStep::Fetched { id, ref packet, write_index } => {
                snapshots::compare(context, order, watch, id, packet, write_index);
                consumer::read(context, watch, id);
                watch.fetched = id + 1;
            }
            RingStep::Read { id } if is_soft => consumer::read(context, watch, id),
            RingStep::Reset { id, ref slot } => {
                slot.iter().for_each(|(now, written)| {
                    snapshots::compare(context, order, watch, id, now, *written)
                });
                consumer::reset(context, watch, id, slot.map(|it| it.0));
            }
            RingStep::ReadIndexMoved { index } => consumer::move_read_index(context, watch, index),
            RingStep::Read { .. } | RingStep::ReadIndexLoaded { .. } => {}
        }
    }
}
