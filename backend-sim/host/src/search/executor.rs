//! Where executions run: in this process, or in an instrumented build each in a new one.
//!
//! A new process starts from the statics and the heap that the search found, whatever earlier
//! executions did. Each is forked from its job's *zygote*, which does nothing else, so that they all get
//! the same addresses too.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};

use super::baton::Core;
use super::runner::{Runner, stop};
use crate::scenario::{Cause, Failed, Record};
use crate::{IS_INSTRUMENTED, hooks, lock};

/// Runs the execution that some numbers describe, and answers with others.
pub(super) type Job = Arc<dyn Fn(&[u64], &Arc<Record>) -> Vec<u64> + Send + Sync>;

/// Carries what an execution has found out of its process, where it has one of its own.
pub trait Courier: Send + Sync {
    /// Called in that process, once the execution has passed or `failed`.
    fn pack(&self, failed: Option<&Failed>) -> Vec<u8>;

    /// Called in the search's. A failure then has [`Cause::Reported`], and nothing else.
    fn unpack(&self, bytes: &[u8]);
}

impl Courier for () {
    fn pack(&self, _: Option<&Failed>) -> Vec<u8> {
        Vec::new()
    }

    fn unpack(&self, _: &[u8]) {}
}

/// The first byte of each message from a zygote or its child.
const ANSWER: u8 = 0;
const PARCEL: u8 = 1;
const EXIT_STATUS: u8 = 2;

pub(super) enum Executor {
    Here(Job, Core),
    Forked(io::Result<Zygote>, Arc<dyn Courier>),
}

impl Executor {
    /// No other thread of the search may have started, or it might hold a lock across the fork.
    pub(super) fn several(job: &Job, courier: &Arc<dyn Courier>, count: usize) -> Vec<Self> {
        if IS_INSTRUMENTED {
            let zygotes = Zygote::start_several(job, &**courier, count).into_iter();
            zygotes.map(|it| Self::Forked(it, courier.clone())).collect()
        } else {
            (0..count).map(|_| Self::Here(job.clone(), Core::new())).collect()
        }
    }

    /// It does not return if the execution fails.
    pub(super) fn execute(&mut self, request: &[u64], record: &Arc<Record>) -> Vec<u64> {
        let outcome = match self {
            Self::Here(job, core) => {
                core.settle();
                return job(request, record);
            }
            Self::Forked(zygote, courier) => {
                // The child watches its own threads.
                record.running.store(0, Relaxed);
                let zygote = zygote.as_mut().map_err(|it| it.to_string());
                zygote.and_then(|it| it.execute(request, &**courier).map_err(|it| it.to_string()))
            }
        };
        let refusal = |error| Cause::Misuse(format!("no process could run the execution: {error}"));
        outcome
            .unwrap_or_else(|error| Err(refusal(error)))
            .unwrap_or_else(|cause| stop(Some(cause)))
    }
}

pub(super) struct Zygote {
    socket: UnixStream,
    id: Pid,
}

fn send(mut socket: &UnixStream, kind: u8, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(&[&[kind][..], &bytes.len().to_ne_bytes(), bytes].concat())
}

fn receive_kind(mut socket: &UnixStream) -> io::Result<u8> {
    let mut kind = [0];
    socket.read_exact(&mut kind).map(|()| kind[0])
}

fn receive_bytes(mut socket: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; size_of::<usize>()];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

fn to_bytes(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

fn to_numbers(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)).collect()
}

/// Runs `child` in a new process, which ends with it, or with the calling thread.
fn fork(child: impl FnOnce() -> io::Result<()>) -> io::Result<Pid> {
    // SAFETY: glibc's allocator works after a fork, and `doorbell instrument` runs one test at a
    // time, so no other thread holds a lock. If one does, the child blocks, and that is reported.
    match unsafe { libc::fork() } {
        0 => {
            _ = set_parent_process_death_signal(Some(Signal::KILL));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            // SAFETY: it ends the process, and leaves the parent's buffers and exit handlers alone.
            unsafe { libc::_exit(if matches!(outcome, Ok(Ok(()))) { 0 } else { 1 }) }
        }
        id => Pid::from_raw(id.max(0)).ok_or_else(io::Error::last_os_error),
    }
}

fn wait_for(child: Pid) -> io::Result<i32> {
    let status = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?;
    Ok(status.map_or(0, |it| it.1.as_raw()))
}

impl Zygote {
    /// Nothing is allocated or closed between the forks, so all have the same addresses and files.
    fn start_several(job: &Job, courier: &dyn Courier, count: usize) -> Vec<io::Result<Self>> {
        let pairs = Vec::from_iter((0..count).map(|_| UnixStream::pair()));
        let mut ids = Vec::with_capacity(count);
        ids.extend(pairs.iter().flatten().map(|it| Self::start(&it.1, job, courier)));
        let mut ids = ids.into_iter();
        let join = |pair: io::Result<(_, _)>| {
            Ok(Self { socket: pair?.0, id: ids.next().expect("each pair has a fork")? })
        };
        pairs.into_iter().map(join).collect()
    }

    fn start(mut theirs: &UnixStream, job: &Job, courier: &dyn Courier) -> io::Result<Pid> {
        fork(|| {
            if !hooks::begin_search() {
                return Err(io::Error::last_os_error());
            }
            let mut core = Core::new();
            while receive_kind(theirs).is_ok() {
                core.settle();
                let status = wait_for(fork(|| Self::serve(theirs, job.clone(), courier))?)?;
                // This allocates nothing, so the next child finds the same heap.
                let mut message = [EXIT_STATUS; 5];
                message[1..].copy_from_slice(&status.to_ne_bytes());
                theirs.write_all(&message)?;
            }
            Ok(())
        })
    }

    /// The whole life of a child.
    fn serve(socket: &UnixStream, job: Job, courier: &dyn Courier) -> io::Result<()> {
        let (request, answer) =
            (to_numbers(&receive_bytes(socket)?), Arc::new(Mutex::new(Vec::new())));
        let (runner, theirs) = (Runner::new(None), answer.clone());
        let mut failed = runner.run(move |record| *lock(&theirs) = job(&request, &record));
        if runner.needs_checkers_threads() {
            let advice =
                "under `doorbell instrument`, use std's types in place of loom's and shuttle's";
            failed = Some(runner.misuse(advice.to_owned()));
        }
        send(socket, PARCEL, &courier.pack(failed.as_ref()))?;
        if failed.is_some() { Ok(()) } else { send(socket, ANSWER, &to_bytes(&lock(&answer))) }
    }

    fn execute(
        &mut self,
        request: &[u64],
        courier: &dyn Courier,
    ) -> io::Result<Result<Vec<u64>, Cause>> {
        send(&self.socket, ANSWER, &to_bytes(request))?;
        let mut outcome = None;
        loop {
            match receive_kind(&self.socket)? {
                ANSWER => outcome = Some(Ok(to_numbers(&receive_bytes(&self.socket)?))),
                PARCEL => {
                    courier.unpack(&receive_bytes(&self.socket)?);
                    outcome = Some(Err(Cause::Reported));
                }
                _ => break,
            }
        }
        let mut status = [0; 4];
        self.socket.read_exact(&mut status)?;
        let status = ExitStatus::from_raw(i32::from_ne_bytes(status));
        let crash = || {
            Err(Cause::Panic(format!("the process of the execution ended early, with {status}")))
        };
        Ok(outcome.unwrap_or_else(crash))
    }
}

impl Drop for Zygote {
    fn drop(&mut self) {
        // Other processes have copies of the socket, so closing it would not be enough.
        _ = self.socket.shutdown(Shutdown::Both);
        _ = wait_for(self.id);
    }
}
