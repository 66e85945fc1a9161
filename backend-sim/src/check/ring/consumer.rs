//! A consumer's steps: find a packet published, fetch it, give its slot back.

use std::sync::atomic::Ordering::SeqCst;

use doorbell::aql::Packet;

use super::Watch;
use crate::Hazard;
use crate::check::{Checker, Context};
use crate::observe::WorkId;

impl Checker {
    /// Takes in packet `id` if it is published, and says whether it is.
    pub(super) fn find_published(
        &mut self,
        context: Context<'_>,
        watch: &mut Watch,
        id: u64,
    ) -> bool {
        if id < watch.fetched
            || self.pending.contains_key(&WorkId::Packet { queue: watch.queue.info.id, id })
        {
            return true;
        }
        let packet = watch.queue.packet(id);
        if !packet.header.is_invalid() {
            self.take_in(context, watch, id, packet);
        }
        !packet.header.is_invalid()
    }

    fn take_in(&mut self, context: Context<'_>, watch: &mut Watch, id: u64, packet: Packet) {
        if let Some(before) = watch.queue.glimpsed(id).filter(|before| *before != packet) {
            watch.changed(context, id, &before, &packet);
        }
        let written =
            watch.slot(id).written.filter(|written| written.0 == id).map(|written| written.1);
        let claim = watch.claim_of(id);
        // A ring by the claimer is nearer to the launch than the claim, in a C program's call stack.
        let ours = claim.is_none_or(|claim| claim.thread == context.thread).then_some(context.site);
        let site = written.or(ours).or(claim.map(|claim| claim.site)).unwrap_or_default();
        self.publish(context, &watch.queue, id, packet, site);
    }

    pub(super) fn fetch(
        &mut self,
        context: Context<'_>,
        watch: &mut Watch,
        id: u64,
        packet: &Packet,
    ) {
        match self
            .pending
            .get(&WorkId::Packet { queue: watch.queue.info.id, id })
            .and_then(|it| it.packet)
        {
            None => self.take_in(context, watch, id, *packet),
            Some(before) if before != *packet => watch.changed(context, id, &before, packet),
            Some(_) => {}
        }
        check_body_is_visible(context, watch, id);
        watch.fetched = id + 1;
        watch.scanned = watch.scanned.max(id + 1);
    }

    pub(super) fn reset(&mut self, context: Context<'_>, watch: &mut Watch, id: u64) {
        if !context.machine.sees_everything() {
            self.compare(context, watch, id);
        }
        watch.slot(id).retired = Some((id, watch.queue.packet(id), context.machine.host.stamp()));
        watch.reset = watch.reset.max(id + 1);
        while watch.claims.front().is_some_and(|claim| claim.ids.end <= watch.reset) {
            watch.claims.pop_front();
        }
    }
}

fn check_body_is_visible(context: Context<'_>, watch: &mut Watch, id: u64) {
    if let Some((_, site, _)) =
        watch.slot(id).written.filter(|it| it.0 == id && !context.machine.host.is_past(it.2))
    {
        let message = format!(
            "packet {id} of {} is read with nothing to order that after the writing of its body",
            watch.queue
        );
        watch.break_with(
            Context { site, ..context },
            Hazard::HeaderStoreNotAtomic,
            id,
            message,
            "written here",
        );
    }
}

pub(super) fn read_as_consumer(context: Context<'_>, watch: &mut Watch, id: u64) {
    if watch.queue.info.agent.is_some() {
        return;
    }
    if id < watch.queue.read_index().load(SeqCst) {
        let message =
            format!("packet {id} of {} is read after its slot was given back", watch.queue);
        watch.break_with(context, Hazard::RingOverrun, id, message, "read here");
    } else {
        check_body_is_visible(context, watch, id);
    }
}
