//! A consumer's steps: read a packet, reset its slot, move the read index.

use doorbell::aql::Packet;

use super::watch::Watch;
use crate::base::Hazard;
use crate::check::act::Context;

pub(super) fn read(context: Context<'_>, watch: &mut Watch, id: u64) {
    let (queue, written) = (watch.queue, watch.slot(id).written.filter(|it| it.0 == id));
    if id < watch.read_index {
        let message = format!("packet {id} of {queue} is read after its slot was given back");
        watch.break_with(context, Hazard::RingOverrun, id, message, "read here");
    } else if let Some((_, site, stamp)) = written
        && let Some(how) = context.unordered_with(stamp)
    {
        let message = format!(
            "packet {id} of {queue} is read with nothing to order that after the writing of its body"
        );
        let (severity, context) = (context.severity_of(how, true), Context { site, ..context });
        watch.report(
            context,
            id,
            context.finding(Hazard::HeaderStoreNotAtomic, severity, message, "written here"),
        );
    }
}

pub(super) fn reset(context: Context<'_>, watch: &mut Watch, id: u64, packet: Option<Packet>) {
    let slot = watch.slot(id);
    (slot.retired, slot.is_published) = (Some((id, packet, context.stamp())), false);
    (watch.fetched, watch.reset) = (watch.fetched.max(id + 1), watch.reset.max(id + 1));
    while watch.claims.front().is_some_and(|claim| claim.ids.end <= watch.reset) {
        watch.claims.pop_front();
    }
}

pub(super) fn move_read_index(context: Context<'_>, watch: &mut Watch, index: u64) {
    watch.read_index = index;
    if index > watch.reset {
        let message = format!(
            "the read index of {} passes packet {}, whose slot is not yet reset to INVALID",
            watch.queue, watch.reset
        );
        watch.break_with(context, Hazard::RingOverrun, index, message, "moved here");
    }
}
