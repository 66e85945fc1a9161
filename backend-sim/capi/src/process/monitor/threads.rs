//! Asks the kernel whether any thread of this process could still do something.

use std::fs;
use std::path::Path;

/// What is known when no thread is unaccounted for.
pub(super) enum Threads {
    /// Each thread of the program is in a wait with no time limit, but one may have been woken.
    AllWaiting,
    /// And none is about to run.
    AllAsleep,
}

/// `None` unless every thread is one of the `known` many, or is joining another.
///
/// Threads are counted, since a new one inherits its creator's name and so may pass for ours.
pub(super) fn survey(known: usize) -> Option<Threads> {
    let tasks = fs::read_dir("/proc/self/task").ok()?;
    let tasks: Vec<_> = tasks.map(|task| Some(task.ok()?.path())).collect::<Option<_>>()?;
    let (mut others, mut asleep) = (0, true);
    for task in &tasks {
        let stat = String::from_utf8_lossy(&fs::read(task.join("stat")).ok()?).into_owned();
        let (name, state) = stat.rsplit_once(") ")?;
        // The main thread stays listed after it has left by `pthread_exit`.
        if state.starts_with('Z') {
            continue;
        }
        let joined = joined_thread(task).map(|id| task.with_file_name(id.to_string()));
        others += usize::from(!joined.is_some_and(|joined| tasks.contains(&joined)));
        asleep &= state.starts_with('S') || name.contains("(doorbell-");
        if others > known {
            return None;
        }
    }
    (others == known).then_some(if asleep { Threads::AllAsleep } else { Threads::AllWaiting })
}

/// The thread that `task` seems to be joining. `pthread_join` waits, with no time limit, on a
/// futex that is not marked private and that holds the other thread's id.
fn joined_thread(task: &Path) -> Option<u64> {
    let call = fs::read_to_string(task.join("syscall")).ok()?;
    let mut words = call.split(' ');
    let is_futex = words.next()?.parse() == Ok(libc::SYS_futex);
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let [_address, operation, expected, timeout] =
        [argument()?, argument()?, argument()?, argument()?];
    let operation = operation as i32 & !libc::FUTEX_CLOCK_REALTIME;
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&operation);
    // A process-shared semaphore or mutex waits on a value up to 2, which in a container is an id.
    (is_futex && waits && timeout == 0 && expected > 2).then_some(expected)
}
