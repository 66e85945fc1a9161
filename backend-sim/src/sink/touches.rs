//! Turns what the fault handler has logged into events.

use doorbell::Address;

use crate::event::{Event, Record, TouchKind};
use crate::state::{Logged, State};

#[cold]
pub(super) fn take_host_touches(state: &State) -> impl Iterator<Item = Record> {
    let State { memory, config, .. } = state;
    memory.host_pages.take_log().into_iter().map(
        |Logged { touch, actor, toucher, stack, is_freed }| {
            let depth = stack.iter().take_while(|&&it| it != 0).count();
            let site = config.client.as_ref().map(|it| it.site_of(&stack[..depth], toucher.traced));
            let freed = is_freed.then(|| memory.find_freed(touch.start)).flatten();
            let freed = freed.and_then(|it| Some(Box::new((it.region, *it.freed_at.get()?))));
            // A store that is stepped leaves no mark in the page tables.
            let on_device = memory.find(Address(touch.start)).filter(|it| it.written.is_some());
            if let Some(it) = on_device.filter(|_| touch.kind != TouchKind::Load) {
                it.mark_written(
                    touch.start - it.address.0..it.size.min(touch.hull().end - it.address.0),
                );
            }
            let event = Event::HostTouched(touch, freed);
            Record { actor, site: site.unwrap_or_default(), step: 0, moment: None, event }
        },
    )
}
