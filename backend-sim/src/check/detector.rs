//! What a race detector in the program, such as ThreadSanitizer, must be told of the device.
//!
//! It is told only of memory whose pages cannot be protected, where it alone can see a load, or a
//! store's line. Each chain of work is a thread to it, since a chain runs in order.

use std::collections::VecDeque;

use doorbell_isa::Access;

use super::clock::Epoch;
use super::flags::{has_flag, role};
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
        let is_watched = |it: &&Touch| it.region.is_watched && it.freed_at.is_none();
        if !touches.iter().any(|it| is_watched(&it)) {
            return;
        }
        self.tell_finished(order);
        if self.unfinished.len() >= MAX_UNFINISHED
            || touches.iter().any(|it| is_watched(&it) && it.unprotected.len() > MAX_RANGES)
        {
            findings.give_up(Unchecked::Sanitizer);
        }
        let flags = touches.iter().filter(is_watched).flat_map(|touch| {
            let hulls = touch.hulls.iter().filter(|it| role(touch, Some(it)).is_flag());
            let words =
                hulls.flat_map(|it| touch.region.in_program(&it.range).step_by(it.width.into()));
            words.take(MAX_RANGES)
        });
        // What work does around a flag may be ordered by it, at a moment that is past.
        let has_flag = touches.iter().filter(is_watched).any(has_flag);
        let accesses = touches
            .iter()
            .filter(|it| is_watched(it) && !has_flag && it.access != Access::Atomic)
            .flat_map(|touch| {
                touch.unprotected.iter().take(MAX_RANGES).map(|it| (it.clone(), touch.modifies))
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
