//! What each of the host's threads has waited for, itself or through the threads that it came after.
//!
//! `chains` has all that any thread has waited for. A thread that knows just that much shares its
//! version, so a program with one thread pays almost nothing here.
//!
//! An operation of HIP's comes after what its thread knows. Other work comes after all that any thread
//! knows, and [`Clock::certain`] says how much of that is sure.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::{Actor, Site};
use crate::check::chains::Chains;
use crate::check::clock::Clock;
use crate::event::{Milestone, ThreadEvent};

/// A thread that is further behind than this many of a chain's milestones gets the oldest of them.
const MILESTONES_KEPT: usize = 1024;

#[derive(Default)]
pub(in crate::check) struct Threads {
    own: FxHashMap<Actor, Clock>,
    /// What counts for every thread. `None` until threads are told apart.
    common: Option<Clock>,
    /// Those whose loads of signals are, for now, news to them alone.
    waiting: FxHashSet<Actor>,
    /// By chain, oldest first: each milestone's count, and what it stands for.
    milestones: FxHashMap<u8, VecDeque<(u64, Clock)>>,
}

impl Threads {
    pub(super) fn known_to(&mut self, chains: &Chains, thread: Actor) -> &Clock {
        let common = self.common.get_or_insert_with(|| chains.host().clone());
        let own = self.own.entry(thread).or_default();
        if own.version.known != chains.host().version.known {
            own.join(common);
            if chains.is_all_known(own) {
                own.clone_from(chains.host());
            }
        }
        own
    }

    /// Puts all that `thread` knows before `clock`.
    pub(super) fn join_into(&mut self, chains: &Chains, thread: Actor, clock: &mut Clock) {
        let (own, host) = (self.known_to(chains, thread), chains.host());
        if own.version.known == host.version.known {
            chains.join_host(clock);
        } else {
            clock.join(own);
            clock.accesses = host.accesses;
        }
        clock.rumoured = host.version.known;
    }

    /// `thread` has waited for all that `clock` knows.
    pub(in crate::check) fn learn(&mut self, chains: &mut Chains, thread: Actor, clock: &Clock) {
        let knew_all = self.known_to(chains, thread).version.known == chains.host().version.known;
        chains.learn(clock);
        let own = self.own.entry(thread).or_default();
        if knew_all { own.clone_from(chains.host()) } else { own.join(clock) }
    }

    /// The host has learned what `clock` knows in a way that is not followed from thread to thread.
    pub(in crate::check) fn tell_all(&mut self, clock: &Clock) {
        self.common.iter_mut().for_each(|common| common.join(clock));
    }

    /// `thread` has loaded a signal that follows all that `clock` knows.
    pub(in crate::check) fn read(&mut self, chains: &mut Chains, thread: Actor, clock: &Clock) {
        if !self.waiting.contains(&thread) {
            chains.learn(clock);
            return self.tell_all(clock);
        }
        self.learn(chains, thread, &clock.for_certain());
    }

    /// What `thread` knows, unless that is all that any does. Who set a handler is not followed, so it knows all.
    pub(in crate::check) fn behind(&mut self, chains: &Chains, thread: Actor) -> Option<&Clock> {
        let is_apart = self.common.is_some() && matches!(thread, Actor::Thread(_));
        let own = is_apart.then(|| self.known_to(chains, thread));
        own.filter(|it| it.version.known != chains.host().version.known)
    }

    pub(in crate::check) fn notice(
        &mut self,
        chains: &Chains,
        (thread, site): (Actor, Site),
        event: ThreadEvent,
    ) {
        match event {
            ThreadEvent::Waited { .. } => {
                self.known_to(chains, thread);
                self.waiting.insert(thread);
            }
            ThreadEvent::Reached(milestone) => {
                self.waiting.remove(&thread);
                if thread == Actor::Handler && !site.is_in_hip() {
                    self.own.insert(thread, chains.host().clone());
                }
                self.reach(chains, thread, milestone)
            }
            ThreadEvent::Acquired(milestone) => self.acquire(thread, milestone),
        }
    }

    fn reach(&mut self, chains: &Chains, thread: Actor, milestone: Milestone) {
        let mut clock = self.known_to(chains, thread).clone();
        let chain = self.milestones.entry(milestone.chain).or_default();
        // The thread knows that already, unless there are so many that they share a chain.
        if clock.version.known != chains.host().version.known {
            chain.back().inspect(|it| clock.join(&it.1));
        }
        if chain.len() == MILESTONES_KEPT {
            chain.pop_front();
        }
        chain.push_back((milestone.count, clock));
    }

    fn acquire(&mut self, thread: Actor, milestone: Milestone) {
        let Some(chain) = self.milestones.get(&milestone.chain) else { return };
        let index = chain.partition_point(|it| it.0 <= milestone.count).saturating_sub(1);
        self.own.entry(thread).or_default().join(&chain[index].1);
    }
}
