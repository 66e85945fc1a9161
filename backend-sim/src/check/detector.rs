//! What a race detector in the program, such as ThreadSanitizer, must be told of the device.
//!
//! Each chain of work is a thread to it, since a chain runs in order.

use std::collections::VecDeque;

use doorbell_isa::Access;

use super::clock::Epoch;
use super::flags::{is_small, unseen_flags};
use super::order::{Order, Pending};
use crate::base::{DetectorNews, Findings, Ran, Unchecked};
use crate::event::Touch;

/// Older work is told of as finished, which can only hide a race.
const MAX_UNFINISHED: usize = 1024;
/// The most ranges of one touch that are told of.
const MAX_RANGES: usize = 256;

#[derive(Default)]
pub(super) struct Detector {
    /// The work that has been told of, by number, and that the host does not know to be finished.
    unfinished: VecDeque<(u64, Epoch)>,
    told: u64,
    /// The version of the host's knowledge when finished work was last told of.
    version: u64,
    pub(super) news: Vec<DetectorNews>,
}

impl Detector {
    pub(super) fn completed(
        &mut self,
        findings: &Findings,
        order: &Order,
        Pending { act, clock, .. }: &Pending,
        touches: &[Touch],
    ) {
        let Epoch::Device { chain, .. } = act.epoch else { return };
        let is_watched = |it: &&Touch| it.region.is_guarded() && it.freed_at.is_none();
        if !touches.iter().any(|it| is_watched(&it)) {
            return;
        }
        self.tell_finished(order);
        if self.unfinished.len() >= MAX_UNFINISHED
            || touches.iter().any(|it| is_watched(&it) && it.ranges.len() > MAX_RANGES)
        {
            findings.give_up(Unchecked::Sanitizer);
        }
        let flags = unseen_flags(act, touches).filter(is_watched).flat_map(|touch| {
            let words = touch
                .ranges
                .iter()
                .chain(touch.hulls.iter().map(|it| &it.range))
                .filter(|it| is_small(it));
            words.take(MAX_RANGES).map(|it| touch.region.in_program(it).start)
        });
        // What work does around a flag may be ordered by it, at a moment that is past.
        let has_flag = unseen_flags(act, touches).next().is_some();
        let accesses = touches
            .iter()
            .filter(|it| is_watched(it) && !has_flag && it.access != Access::Atomic)
            .flat_map(|touch| {
                touch
                    .ranges
                    .iter()
                    .take(MAX_RANGES)
                    .map(|it| (touch.region.in_program(it), touch.modifies))
            });
        let after =
            self.unfinished.iter().filter(|it| order.chains.knows(clock, it.1)).map(|it| it.0);
        self.told += 1;
        self.news.push(DetectorNews::Ran(Ran {
            number: self.told,
            thread: chain,
            site: act.site,
            after: after.collect(),
            accesses: accesses.collect(),
            flags: flags.collect(),
        }));
        if order.host_has_waited(act.epoch) {
            return self.news.push(DetectorNews::Finished(self.told));
        }
        self.unfinished.push_back((self.told, act.epoch));
        if self.unfinished.len() > MAX_UNFINISHED {
            self.news.extend(self.unfinished.pop_front().map(|it| DetectorNews::Finished(it.0)));
        }
    }

    pub(super) fn tell_finished(&mut self, order: &Order) {
        let version = order.waits();
        if std::mem::replace(&mut self.version, version) != version {
            self.unfinished.retain(|&(number, epoch)| {
                let is_finished = order.host_has_waited(epoch);
                self.news.extend(is_finished.then_some(DetectorNews::Finished(number)));
                !is_finished
            });
        }
    }
}
