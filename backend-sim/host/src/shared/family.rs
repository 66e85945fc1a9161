//! Tells a race between the operating system's threads from ordering that cannot be seen, such as another crate's channel.
//!
//! The rule is that of `scenario/returns.rs`: a race is confirmed if no thread that knew of the first access
//! had come back to the program before the second. There is no second execution here, so a thread is
//! [held](super::hold) before it comes back from an access or a wait.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Mutex, Weak};

use super::hold::{Holds, Peer};
use crate::lock;
use crate::order::{Moment, Unordered};

/// A race whose first access is older than so many returns is not confirmed.
const RETURNS_KEPT: usize = 1024;

/// The threads that descend from one, through `doorbell::thread`.
#[derive(Default)]
struct Family {
    members: Mutex<Vec<Weak<Member>>>,
    /// The latest returns to the program, oldest first.
    returns: Mutex<VecDeque<Moment>>,
    holds: Holds,
}

/// One of them, for as long as it lives.
pub(super) struct Member {
    family: Arc<Family>,
    /// The kernel's id, or 0 while it starts.
    id: AtomicI32,
    is_held: AtomicBool,
    was_waited_for: AtomicBool,
}

static FAMILIES: Mutex<BTreeMap<u64, Weak<Family>>> = Mutex::new(BTreeMap::new());

thread_local!(static OWN: RefCell<Option<Arc<Member>>> = const { RefCell::new(None) });

fn find(family: u64) -> Option<Arc<Family>> {
    lock(&FAMILIES).get(&family)?.upgrade()
}

fn own() -> Option<Arc<Member>> {
    OWN.try_with(|it| it.borrow().clone()).ok().flatten()
}

impl Member {
    /// A member for a thread that the caller is about to start. The caller joins that `family` too.
    pub(super) fn for_child(family: u64) -> Arc<Self> {
        let family = find(family).unwrap_or_else(|| {
            let (new, mut families) = (Arc::default(), lock(&FAMILIES));
            families.retain(|_, it| it.strong_count() > 0);
            families.insert(family, Arc::downgrade(&new));
            Self::of(new.clone()).enter();
            new
        });
        Self::of(family)
    }

    fn of(family: Arc<Family>) -> Arc<Self> {
        let (id, is_held, was_waited_for) = Default::default();
        let member = Arc::new(Self { family, id, is_held, was_waited_for });
        let mut members = lock(&member.family.members);
        members.retain(|it| it.strong_count() > 0);
        members.push(Arc::downgrade(&member));
        drop(members);
        member
    }

    /// Makes it the calling thread's.
    pub(super) fn enter(self: Arc<Self>) {
        self.id.store(rustix::thread::gettid().as_raw_pid(), Release);
        _ = OWN.try_with(|it| it.replace(Some(self)));
    }

    fn as_peer(&self) -> Peer<'_> {
        let id = Some(self.id.load(Acquire)).filter(|&it| it != 0);
        Peer { id, is_held: &self.is_held, was_waited_for: &self.was_waited_for }
    }
}

/// Holds the caller back at `place`, if it has company.
pub(super) fn hold(place: u64, is_quiet: impl Fn() -> bool) {
    let Some(own) = own() else { return };
    let Family { members, holds, .. } = &*own.family;
    let is_other = |it: &Arc<Member>| !Arc::ptr_eq(it, &own);
    let others = || Vec::from_iter(lock(members).iter().filter_map(Weak::upgrade).filter(is_other));
    if !others().is_empty() && holds.allow(place) {
        own.is_held.store(true, Release);
        holds.hold(place, is_quiet, |look| others().iter().for_each(|it| look(it.as_peer())));
        own.is_held.store(false, Release);
    }
}

/// A thread of the `family`, or a callback, is about to run the program's code at this `moment`.
pub(super) fn note_return(family: u64, moment: Moment) {
    if let Some(family) = find(family) {
        let mut returns = lock(&family.returns);
        if returns.len() == RETURNS_KEPT {
            returns.pop_front();
        }
        returns.push_back(moment);
    }
}

/// Whether nothing unseen can have ordered the two.
pub(super) fn confirm(race: Unordered) -> bool {
    find(race.family).is_some_and(|family| {
        let returns = lock(&family.returns);
        let has_forgotten = returns.len() == RETURNS_KEPT && returns[0].time() > race.start();
        !has_forgotten && !returns.iter().any(|it| it.may_pass_on(race))
    })
}
