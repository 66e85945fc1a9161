//! Plain stores of the host's to memory that unfinished work uses, where no page can be protected.
//!
//! The bytes that the work left are compared with those there when the host learns of its end.

use std::collections::VecDeque;
use std::ops::Range;

use doorbell::Address;
use rustc_hash::FxHashSet;

use super::act::{Act, Context};
use super::order::{Order, Pending};
use crate::base::{Finding, Findings, Hazard, Severity, Site, Unchecked, WorkId, overlap};
use crate::event::{AllocationKind, Completion, Contents, Event, Region, StreamEvent, TouchKind};

/// Older snapshots are compared one last time and dropped.
const MAX_SNAPSHOTS: usize = 64;

struct Snapshot {
    act: Act,
    region: Region,
    contents: Contents,
    writes: bool,
    /// The call by which the host learned that the work had ended.
    waited_at: Site,
}

/// A snapshot that no longer holds. Work that was unfinished then may yet turn out to be the writer.
struct Changed {
    snapshot: Snapshot,
    address: u64,
    /// That work, once the events up to the comparison are in.
    other_writers: Option<Vec<WorkId>>,
}

#[derive(Default)]
pub(super) struct Overwritten {
    unfinished: VecDeque<Snapshot>,
    due: VecDeque<Snapshot>,
    changed: Vec<Changed>,
    /// The registered ranges that the program has freed, by number. Its allocator may write there.
    freed: FxHashSet<u64>,
}

impl Snapshot {
    fn overlaps(&self, region: &Region, range: &Range<u64>) -> bool {
        let Contents { address, bytes } = &self.contents;
        overlap(
            &self.region.on_host(&(*address..address + bytes.len() as u64)),
            &region.on_host(range),
        )
    }
}

impl Overwritten {
    fn forget(&mut self, is_void: impl Fn(&Snapshot) -> bool) {
        self.unfinished.retain(|it| !is_void(it));
        self.due.retain(|it| !is_void(it));
        self.changed.retain(|it| !is_void(&it.snapshot));
    }

    /// The host has learned of completions at a moment that no call marks, so it is too late to look.
    pub(super) fn forget_known(&mut self, order: &Order) {
        self.unfinished.retain(|it| !order.host_knows(it.act.epoch));
    }

    /// If the work `has_flag`, the host may have learned of it and of all before it by that.
    pub(super) fn completed(
        &mut self,
        findings: &Findings,
        order: &Order,
        pending: &Pending,
        Completion { touches, kernel, .. }: &Completion,
        has_flag: bool,
    ) {
        // What such a kernel has written is not known.
        if pending.act.kernel.is_some() && kernel.as_ref().is_none_or(|it| it.read.is_none()) {
            return self.forget(|_| true);
        }
        for touch in touches.iter().filter(|it| it.modifies) {
            self.forget(|old| touch.ranges.iter().any(|range| old.overlaps(&touch.region, range)));
        }
        if has_flag {
            return self.forget(|it| order.chains.knows(&pending.clock, it.act.epoch));
        }
        if order.host_has_waited(pending.act.epoch) {
            return;
        }
        for touch in touches.iter().filter(|it| !self.freed.contains(&it.region.number)) {
            let compared: usize = touch.snapshots.iter().map(|it| it.bytes.len()).sum();
            if touch.unprotected.iter().map(|it| it.end - it.start).sum::<u64>() > compared as u64 {
                findings.give_up(Unchecked::HostSnapshots);
            }
            self.unfinished.extend(touch.snapshots.iter().map(|contents| Snapshot {
                act: pending.act.clone(),
                region: touch.region,
                contents: contents.clone(),
                writes: touch.modifies,
                waited_at: Site::Unknown,
            }));
        }
        if self.unfinished.len() > MAX_SNAPSHOTS {
            findings.give_up(Unchecked::HostSnapshots);
            self.due.extend(self.unfinished.drain(..self.unfinished.len() - MAX_SNAPSHOTS));
        }
    }

    /// The graph has taken `event` in already.
    pub(super) fn notice(
        &mut self,
        Context { site, .. }: Context<'_>,
        event: &Event,
        order: &Order,
    ) {
        match event {
            Event::SignalRead { .. } if site.is_in_hip() => {}
            Event::SignalRead { .. }
            | Event::Stream(
                StreamEvent::HostResumed(_) | StreamEvent::Callback(_) | StreamEvent::UnknownCall,
            ) => {
                for _ in 0..self.unfinished.len() {
                    let Some(snapshot) = self.unfinished.pop_front() else { break };
                    if order.host_has_waited(snapshot.act.epoch) {
                        self.due.push_back(Snapshot { waited_at: site, ..snapshot });
                    } else {
                        self.unfinished.push_back(snapshot);
                    }
                }
            }
            // That has a finding of its own, with the line.
            Event::HostTouched(touch, _) if touch.kind != TouchKind::Load => self.forget(|it| {
                let start = it.region.address.0;
                overlap(&it.region.in_program(&(start..start + it.region.size)), &touch.hull())
                    && it.region.kind != AllocationKind::Pageable
            }),
            Event::HostAccess { region, offsets, write: true } => {
                let range = region.address.0 + offsets.start..region.address.0 + offsets.end;
                self.forget(|it| it.overlaps(region, &range));
            }
            Event::Freed { region, .. } | Event::FreedWhileLocked(region) => {
                self.unfinished.retain(|it| it.region.number != region.number);
                self.due.retain(|it| it.region.number != region.number);
                if let Event::Freed { .. } = event {
                    self.freed.remove(&region.number);
                } else {
                    self.freed.insert(region.number);
                }
            }
            Event::QueueStopped { .. } | Event::QueueFailed { .. } => {
                self.unfinished.clear();
                self.due.clear();
                self.changed.retain(|it| it.other_writers.is_none() && order.pending.is_empty());
            }
            _ => {}
        }
    }

    /// What should be read now and given to [`Overwritten::compare`].
    pub(super) fn wanted(&self) -> Option<(Address, u64)> {
        let Contents { address, bytes } = &self.due.front()?.contents;
        Some((Address(*address), bytes.len() as u64))
    }

    pub(super) fn compare(&mut self, now: &[u8]) {
        let Some(snapshot) = self.due.pop_front() else { return };
        if let Some(offset) =
            now.iter().zip(&snapshot.contents.bytes).position(|(now, then)| now != then)
        {
            let address = snapshot.contents.address + offset as u64;
            self.changed.push(Changed { snapshot, address, other_writers: None });
        }
    }

    /// Reports the changes that only the host can have made. The events so far must be in.
    pub(super) fn settle(&mut self, findings: &Findings, order: &Order) {
        let is_hosts = |it: &mut Changed| {
            let others =
                it.other_writers.get_or_insert_with(|| order.pending.keys().copied().collect());
            others.retain(|work| order.pending.contains_key(work));
            others.is_empty()
        };
        for Changed { snapshot, address, .. } in self.changed.extract_if(.., is_hosts) {
            let Snapshot { act, region, writes, waited_at, .. } = snapshot;
            let (byte, doing) = (
                region.byte(findings, (address - region.address.0) as i64),
                if writes { "writing" } else { "reading" },
            );
            let message =
                format!("the host changed {byte}, which {act} may still have been {doing}");
            let mut finding = Finding::new(Hazard::HostAccessInFlight, Severity::Error, message);
            finding.notes.push("the store came between that call and the wait for it; its page has other data too, so only `-fsanitize=thread` shows its line".to_owned());
            finding.labels.push(act.submitted(findings));
            let wait = findings.label("waited for only here", waited_at);
            finding.labels.extend(wait.frames.iter().any(|it| it.line > 0).then_some(wait));
            finding.labels.push(region.origin(findings));
            finding.kernel = act.kernel.as_ref().map(|it| it.name());
            findings.report(finding);
        }
    }
}
