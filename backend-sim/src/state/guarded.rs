//! Host memory that the program sees through a view of its own, so that its loads and stores can
//! be made to fault while the device goes on.

use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use doorbell::Permission;
use doorbell_host::lock;

use crate::base::pages::{PAGE, Pages, Window};

/// Each takes at least two of the 65,530 mappings that a process may have.
const MOST: usize = 8192;
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Guarded {
    pub(crate) contents: Pages,
    pub(super) view: Window,
    /// Whether it may still be protected.
    is_in_use: Mutex<bool>,
}

impl Guarded {
    /// With a page to spare after `size` bytes.
    pub(crate) fn new(size: u64) -> io::Result<Self> {
        if COUNT.load(Relaxed) >= MOST {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let (contents, view) = Pages::with_window(size.next_multiple_of(PAGE) + PAGE)?;
        COUNT.fetch_add(1, Relaxed);
        Ok(Self { contents, view, is_in_use: Mutex::new(true) })
    }

    pub(crate) fn address(&self) -> u64 {
        self.view.address()
    }

    /// If the system refuses, the whole view is opened for good.
    pub(crate) fn protect(&self, pages: Range<u64>, permission: Permission) {
        let is_in_use = lock(&self.is_in_use);
        if *is_in_use && self.view.protect(pages, permission).is_err() {
            drop(is_in_use);
            self.give_up();
        }
    }

    pub(crate) fn give_up(&self) {
        let (mut is_in_use, start) = (lock(&self.is_in_use), self.view.address());
        *is_in_use = false;
        // This only merges mappings, so the system has no cause to refuse.
        let _ = self.view.protect(start..start + self.view.size(), Permission::ReadWrite);
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
    }
}
