//! The thread that waits for work to finish, and then takes back what it used.

use doorbell::sync::atomic::Ordering::Acquire;
use doorbell::sync::mpsc::Receiver;
use doorbell::time::Duration;
use doorbell::{Condition, ErrorKind, Result, Runtime, Signal};

use super::Shared;

/// A queue that fails leaves its signals as they are, so the reaper asks after it this often.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Jobs are done in order, so each comes after all the work that was queued before it.
pub(super) enum Job<R: Runtime> {
    /// Work that is done when the last of its signals is 0. For a launch, `stream` is where it ran.
    Retire {
        stream: Option<usize>,
        signals: Vec<R::Signal>,
    },
    Free(R::Memory),
    Stop,
}

pub(super) fn run<R: Runtime>(shared: &Shared<R>, jobs: &Receiver<Job<R>>) {
    while let Ok(job) = jobs.recv() {
        match job {
            Job::Retire { stream, signals } => {
                match wait_for(shared, &signals[signals.len() - 1]) {
                    Ok(()) => stream.into_iter().for_each(|it| shared.streams[it].retire()),
                    Err(cause) => shared.streams.iter().for_each(|it| it.stop(&cause)),
                }
                shared.signals.give(signals);
            }
            Job::Free(block) => shared.allocator.give(block),
            Job::Stop => break,
        }
    }
}

fn wait_for<R: Runtime>(shared: &Shared<R>, done: &R::Signal) -> Result<()> {
    loop {
        match done.wait(Condition::Less, 1, LOOK_EVERY.into(), Acquire) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {}
            result => return result.map(drop),
        }
        shared.streams.iter().try_for_each(|stream| stream.status())?;
    }
}
