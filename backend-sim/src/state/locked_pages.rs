//! The whole pages of a locked range, when the host's loads and stores are to fault there.
//!
//! Such memory has no second view, so the simulator opens it for as long as it uses it.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use doorbell::Permission;
use doorbell_host::lock;

use crate::base::pages::{self, PAGE};

pub(crate) struct LockedPages {
    /// The host's addresses.
    pages: Range<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the host may do with each page. It is empty once the pages are open for good.
    wanted: Vec<Permission>,
    /// How many [`Opened`] there are.
    users: u32,
}

/// While this lives, the simulator can touch the pages.
pub(crate) struct Opened(Arc<LockedPages>);

impl LockedPages {
    /// # Safety
    /// The pages must be readable and writable, and stay mapped until [`LockedPages::give_up`].
    pub(crate) unsafe fn new(pages: Range<u64>) -> Arc<Self> {
        let wanted = vec![Permission::ReadWrite; ((pages.end - pages.start) / PAGE) as usize];
        Arc::new(Self { pages, state: Mutex::new(State { wanted, users: 0 }) })
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        self.pages.contains(&address)
    }

    pub(crate) fn overlaps(&self, range: &Range<u64>) -> bool {
        self.pages.start < range.end && range.start < self.pages.end
    }

    pub(crate) fn protect(&self, pages: Range<u64>, permission: Permission) {
        let (mut state, index) =
            (lock(&self.state), |it| ((it - self.pages.start) / PAGE) as usize);
        let Some(wanted) = state.wanted.get_mut(index(pages.start)..index(pages.end)) else {
            return;
        };
        wanted.fill(permission);
        if state.users == 0 && !Self::apply(pages, permission) {
            drop(state);
            self.give_up();
        }
    }

    pub(crate) fn open(self: &Arc<Self>) -> Opened {
        let mut state = lock(&self.state);
        if state.users == 0 {
            self.open_all(&state);
        }
        state.users += 1;
        Opened(self.clone())
    }

    pub(crate) fn give_up(&self) {
        let mut state = lock(&self.state);
        self.open_all(&state);
        state.wanted.clear();
    }

    fn open_all(&self, state: &State) {
        if state.wanted.iter().any(|&it| it != Permission::ReadWrite) {
            // This only merges mappings, so the system has no cause to refuse.
            Self::apply(self.pages.clone(), Permission::ReadWrite);
        }
    }

    fn apply(pages: Range<u64>, permission: Permission) -> bool {
        // SAFETY: `new`'s caller vouched for the pages. The simulator touches them only while they
        // are open, and the host's faults there are handled.
        unsafe { pages::protect(pages, permission) }.is_ok()
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        let (mut state, mut start) = (lock(&self.0.state), self.0.pages.start);
        state.users -= 1;
        for run in state.wanted.chunk_by(PartialEq::eq).filter(|_| state.users == 0) {
            let pages = start..start + run.len() as u64 * PAGE;
            start = pages.end;
            if run[0] != Permission::ReadWrite {
                // A refusal leaves the pages open, which costs only a check.
                LockedPages::apply(pages, run[0]);
            }
        }
    }
}
