//! Updates the cells that a dispatch's threads share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// Whether other threads may be working on the same dispatch. A thread that is alone updates cells
/// with a load and a store, which is several times as quick as a locked instruction.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Company {
    Alone,
    #[default]
    Shared,
}

impl Company {
    /// Returns the new count.
    #[inline(always)]
    pub(crate) fn increment(self, cell: &AtomicU64) -> u64 {
        if self == Self::Shared {
            return cell.fetch_add(1, Relaxed) + 1;
        }
        let count = cell.load(Relaxed) + 1;
        cell.store(count, Relaxed);
        count
    }

    #[inline(always)]
    pub(crate) fn raise(self, cell: &AtomicU32, least: u32) {
        match self {
            _ if cell.load(Relaxed) >= least => {}
            Self::Alone => cell.store(least, Relaxed),
            Self::Shared => _ = cell.fetch_max(least, Relaxed),
        }
    }

    /// Applies `change`, unless it refuses. Returns whether it agreed.
    #[inline(always)]
    pub(crate) fn update(self, cell: &AtomicU64, change: impl Fn(u64) -> Option<u64>) -> bool {
        let mut old = cell.load(Relaxed);
        loop {
            let Some(new) = change(old) else { return false };
            if self == Self::Alone {
                cell.store(new, Relaxed);
            } else if new != old
                && let Err(now) = cell.compare_exchange(old, new, Relaxed, Relaxed)
            {
                old = now;
                continue;
            }
            return true;
        }
    }
}
