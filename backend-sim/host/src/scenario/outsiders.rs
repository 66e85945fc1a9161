//! Threads that a scenario has started through `std::thread`, which no checker can schedule.
//!
//! Linux does not say which thread started which, but a new thread gets its parent's mask of
//! blocked signals. So each search blocks its own set of real-time signals, which nobody sends it.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::Record;
use crate::lock;

/// The bits of a brand are this signal and the 15 after it.
const FIRST_SIGNAL: i32 = 44;

static SEARCHES: Mutex<Vec<(u16, Arc<Record>)>> = Mutex::new(Vec::new());
/// Spares a process that runs no search a look at the list.
static SEARCH_COUNT: AtomicUsize = AtomicUsize::new(0);

/// What tells the threads of one search, and all that they start, from the rest of the process.
pub(crate) struct Brand(u16);

impl Brand {
    pub(crate) fn new(record: Arc<Record>) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        // Other threads block none of these signals, or all of them.
        let bits = (MADE.fetch_add(1, Relaxed) % u32::from(u16::MAX - 1)) as u16 + 1;
        lock(&SEARCHES).push((bits, record));
        SEARCH_COUNT.fetch_add(1, Relaxed);
        Self(bits)
    }

    /// A thread that bears it.
    pub(crate) fn spawn(
        &self,
        task: impl FnOnce() + Send + 'static,
    ) -> std::thread::JoinHandle<()> {
        let bits = self.0;
        let body = move || {
            // SAFETY: all zeros is the empty set, and each call gets a pointer to it or null.
            unsafe {
                let mut set = std::mem::zeroed();
                libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut set);
                for bit in 0..16 {
                    let change =
                        if bits >> bit & 1 == 1 { libc::sigaddset } else { libc::sigdelset };
                    change(&mut set, FIRST_SIGNAL + bit);
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
            }
            PARENT.with(|it| _ = it.set(0));
            task();
        };
        let thread = std::thread::Builder::new().name(self.name()).spawn(body);
        thread.expect("a thread starts for the search")
    }

    fn name(&self) -> String {
        format!("scenario-{}", self.0)
    }

    /// Whether any thread bears it, other than those with these ids.
    pub(crate) fn is_borne_beside(&self, threads: &[i32]) -> bool {
        let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let threads = Vec::from_iter(threads.iter().map(i32::to_string));
        tasks.filter(|task| threads.iter().all(|it| task.file_name() != **it)).any(|task| {
            let status = std::fs::read_to_string(task.path().join("status")).unwrap_or_default();
            // A thread blocks every signal while it starts, but has its parent's name until then.
            brand_in(&status) == self.0 || field(&status, "Name:") == Some(&self.name())
        })
    }
}

impl Drop for Brand {
    fn drop(&mut self) {
        lock(&SEARCHES).retain(|it| it.0 != self.0);
        SEARCH_COUNT.fetch_sub(1, Relaxed);
    }
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

fn brand_in(status: &str) -> u16 {
    let mask = field(status, "SigBlk:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    (mask.unwrap_or(0) >> (FIRST_SIGNAL - 1)) as u16
}

thread_local! {
    /// The brand of the search that started this thread, or 0.
    static PARENT: OnceCell<u16> = const { OnceCell::new() };
}

#[inline]
pub(crate) fn is_any_search_running() -> bool {
    SEARCH_COUNT.load(Relaxed) > 0
}

/// Fails the search, if any, whose scenario started the caller through `std::thread`.
#[inline]
pub(crate) fn blame_caller(what: impl FnOnce() -> String) {
    if is_any_search_running()
        && let Some(record) = search_of_caller()
    {
        record.blame_outsider(&what());
    }
}

fn search_of_caller() -> Option<Arc<Record>> {
    let read =
        || brand_in(&std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default());
    let brand = Some(PARENT.with(|it| *it.get_or_init(read))).filter(|&it| it != 0)?;
    lock(&SEARCHES).iter().find(|it| it.0 == brand).map(|it| it.1.clone())
}
