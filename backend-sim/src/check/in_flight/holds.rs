//! The waits that opened the host's pages while other threads ran, whose accesses then went unseen.
//!
//! A wait is held back until the others have blocked, but a loop cannot be held in every round. So a
//! call stack is counted as unchecked only if none of its holds saw them block.

use rustc_hash::FxHashMap;

use crate::base::{Findings, Site, Unchecked};
use crate::event::ThreadEvent;

#[derive(Default)]
pub(in crate::check) struct Holds {
    /// The stack of the unconfirmed wait that is ending.
    ending: Option<u64>,
    /// For each stack that has opened pages or been confirmed, whether it has been confirmed.
    by_stack: FxHashMap<u64, bool>,
}

impl Holds {
    pub(super) fn notice(&mut self, site: Site, event: ThreadEvent) {
        match event {
            ThreadEvent::Waited { is_confirmed: Some(true) } => {
                _ = self.by_stack.insert(site.stack(), true)
            }
            ThreadEvent::Waited { is_confirmed: Some(false) } => self.ending = Some(site.stack()),
            ThreadEvent::Reached(_) => self.ending = None,
            _ => {}
        }
    }

    /// `opens_pages` says whether the host has just waited for work that has claims.
    pub(super) fn judge(&mut self, opens_pages: impl FnOnce() -> bool) {
        if let Some(stack) = self.ending.take_if(|_| opens_pages()) {
            self.by_stack.entry(stack).or_default();
        }
    }

    pub(in crate::check) fn conclude(&mut self, findings: &Findings) {
        let unconfirmed = self.by_stack.drain().filter(|it| !it.1);
        unconfirmed.for_each(|_| findings.give_up(Unchecked::RunningThreads));
    }
}
