//! Asks the kernel whether any thread of this process could still do something.

use std::fs;

/// One thread, as the kernel describes it.
pub(super) struct Task {
    pub(super) id: i32,
    pub(super) name: String,
    state: char,
}

/// What is known when no thread is unaccounted for.
pub(super) enum Threads {
    /// Each thread of the program is in a wait with no time limit, but one may have been woken.
    AllWaiting,
    /// And none is about to run.
    AllAsleep,
}

/// The threads that have not ended.
pub(super) fn all() -> Option<Vec<Task>> {
    let describe = |entry: std::io::Result<fs::DirEntry>| {
        let stat =
            String::from_utf8_lossy(&fs::read(entry.ok()?.path().join("stat")).ok()?).into_owned();
        let ((id, _), (front, state)) = (stat.split_once(" (")?, stat.rsplit_once(") ")?);
        Some(Task {
            id: id.parse().ok()?,
            name: front.get(id.len() + 2..)?.to_owned(),
            state: state.chars().next()?,
        })
    };
    let mut tasks: Vec<_> =
        fs::read_dir("/proc/self/task").ok()?.map(describe).collect::<Option<_>>()?;
    // The main thread stays listed after it has left by `pthread_exit`.
    tasks.retain(|it| it.state != 'Z');
    Some(tasks)
}

/// `None` unless every thread is one of the `known` many, or is joining another.
///
/// Threads are counted, since a new one inherits its creator's name and so may pass for ours.
pub(super) fn survey(known: usize) -> Option<Threads> {
    let tasks = all()?;
    let is_joining = |task: &&Task| {
        task.joined_thread().is_some_and(|id| tasks.iter().any(|it| it.id as u64 == id))
    };
    let others = tasks.iter().filter(|it| !is_joining(it)).take(known + 1).count();
    let asleep = tasks.iter().all(|it| it.is_asleep() || it.is_ours());
    (others == known).then_some(if asleep { Threads::AllAsleep } else { Threads::AllWaiting })
}

/// Whether a thread other than the caller is running or about to. Ours count, since one may hold a
/// lock that a thread of the program sleeps on.
pub(crate) fn is_another_awake() -> bool {
    // SAFETY: it has no preconditions.
    let caller = unsafe { libc::gettid() };
    all().into_iter().flatten().any(|it| it.id != caller && !it.is_asleep())
}

/// Whether a callback waits for a lock, and so does every thread but the `known` many.
pub(super) fn is_callback_stuck(known: usize) -> bool {
    let Some(tasks) = all() else { return false };
    let is_stuck = |it: &Task| it.runs_handlers() || !it.is_ours();
    let (stuck, others): (Vec<_>, Vec<_>) = tasks
        .iter()
        .partition(|it| is_stuck(it) && (it.waits_for_lock() || it.joined_thread().is_some()));
    stuck.iter().any(|it| it.runs_handlers()) && others.len() + 1 == known
}

impl Task {
    pub(super) fn is_ours(&self) -> bool {
        self.name.starts_with("doorbell-")
    }

    /// The kernel keeps 15 bytes of a name.
    pub(super) fn runs_handlers(&self) -> bool {
        self.name == "doorbell-handle"
    }

    pub(super) fn is_asleep(&self) -> bool {
        self.state == 'S'
    }

    /// If it waits on a futex with no time limit: whether that is private, and the value awaited.
    fn endless_wait(&self) -> Option<(bool, u64)> {
        let call = fs::read_to_string(format!("/proc/self/task/{}/syscall", self.id)).ok()?;
        let mut words = call.split(' ');
        let is_futex = words.next()?.parse() == Ok(libc::SYS_futex);
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let [_address, operation, expected, timeout] =
            [argument()?, argument()?, argument()?, argument()?];
        let command = operation as i32 & !(libc::FUTEX_CLOCK_REALTIME | libc::FUTEX_PRIVATE_FLAG);
        let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&command);
        (is_futex && waits && timeout == 0)
            .then_some((operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0, expected))
    }

    /// Only another thread of this process can end such a wait.
    pub(super) fn waits_for_lock(&self) -> bool {
        self.endless_wait().is_some_and(|(is_private, _)| is_private)
    }

    /// `pthread_join` waits on a futex that is not marked private, and holds the other thread's id.
    fn joined_thread(&self) -> Option<u64> {
        // A process-shared semaphore or mutex waits on a value up to 2, which in a container is an id.
        self.endless_wait()
            .filter(|&(is_private, expected)| !is_private && expected > 2)
            .map(|it| it.1)
    }
}
