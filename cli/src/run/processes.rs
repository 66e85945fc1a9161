//! Starts the command, passes signals on, and leaves no process behind.
//!
//! Nothing can clean up after its own SIGKILL, so `run` is two processes. The front, which the
//! user started, only passes signals on. The supervisor does the work from a process group of its
//! own, adopts orphans, and is told when the front dies. The command stays in the front's group,
//! and so keeps the terminal.
//!
//! Both have one thread, and take their signals synchronously.

use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{fs, io, ptr};

use libc::{c_int, siginfo_t, sigset_t};
use rustix::process::{self, Pid, Signal, WaitOptions};

/// The signals that ask a program to stop.
const STOPPING: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
const OTHERS_PASSED_ON: [c_int; 3] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];
/// Sent along with a signal that the command already has, since the terminal gave it to the group.
const ALREADY_DELIVERED: usize = 1;

/// Which of the two processes this is.
pub(super) enum Role {
    /// The supervisor has ended, with this status.
    Front {
        status: u8,
    },
    Supervisor(Box<Supervisor>),
}

/// Becomes two processes. The front returns only when the supervisor has ended.
pub(super) fn split() -> io::Result<Role> {
    // An inherited "ignore" would discard the children's statuses.
    // SAFETY: the default action is always a valid one.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let signals = Signals::block();
    let front = process::getpid();
    process::set_child_subreaper(Some(front))?;
    // SAFETY: the process has one thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    match Pid::from_raw(child) {
        Some(supervisor) => Ok(Role::Front { status: relay(&signals, supervisor) }),
        None => Ok(Role::Supervisor(Box::new(Supervisor::new(signals, front)?))),
    }
}

fn relay(signals: &Signals, supervisor: Pid) -> u8 {
    loop {
        if let Some(info) = signals.take(Duration::from_secs(60))
            && info.si_signo != libc::SIGCHLD
        {
            let from_keyboard = info.si_code == libc::SI_KERNEL
                && matches!(info.si_signo, libc::SIGINT | libc::SIGQUIT);
            let note = if from_keyboard { ALREADY_DELIVERED } else { 0 };
            let value = libc::sigval { sival_ptr: ptr::without_provenance_mut(note) };
            // SAFETY: the call takes only numbers, and the supervisor is an unreaped child.
            unsafe { libc::sigqueue(supervisor.as_raw_pid(), info.si_signo, value) };
        }
        if let Ok(Some((_, status))) = process::waitpid(Some(supervisor), WaitOptions::NOHANG) {
            let status = ExitStatus::from_raw(status.as_raw());
            if status.signal().is_some() {
                kill_descendants();
            }
            return shell_status(status);
        }
    }
}

/// A status as the shell reports it.
pub(super) fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// The parent, by birth or adoption, of every process of the run.
pub(super) struct Supervisor {
    signals: Signals,
    front: Pid,
    /// The front's process group, unless that cannot be named from this PID namespace.
    group: Option<i32>,
    command: Option<Pid>,
    status: Option<ExitStatus>,
    has_children: bool,
    stop_signal: Option<c_int>,
}

impl Supervisor {
    fn new(signals: Signals, front: Pid) -> io::Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        // Any signal that ends a pause will do.
        process::set_parent_process_death_signal(Some(Signal::CHILD))?;
        // SAFETY: the call has no arguments and cannot fail.
        let group = Some(unsafe { libc::getpgrp() }).filter(|&group| group > 0);
        if group.is_some() {
            process::setpgid(None, None)?;
        }
        let (command, status, stop_signal) = (None, None, None);
        Ok(Self { signals, front, group, command, status, has_children: false, stop_signal })
    }

    /// Starts the command, and gives its process id.
    pub(super) fn spawn(&mut self, command: &mut Command) -> io::Result<u32> {
        if let Some(group) = self.group {
            command.process_group(group);
        }
        let mask = self.signals.inherited;
        // SAFETY: the closure makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        let pid = command.spawn()?.id();
        (self.command, self.status, self.has_children) = (Pid::from_raw(pid as i32), None, true);
        Ok(pid)
    }

    /// Sleeps until a signal comes or a child ends, and deals with it.
    pub(super) fn pause(&mut self, limit: Duration) {
        if let Some(info) = self.signals.take(limit)
            && info.si_signo != libc::SIGCHLD
        {
            self.pass_on(&info);
        }
        self.has_children = loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == self.command => {
                    self.command = None;
                    self.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => break true,
                Err(_) => break false,
            }
        };
    }

    fn pass_on(&mut self, info: &siginfo_t) {
        if STOPPING.contains(&info.si_signo) {
            self.stop_signal = Some(info.si_signo);
        }
        // SAFETY: a queued signal has a value.
        let delivered = info.si_code == libc::SI_QUEUE
            && unsafe { info.si_value() }.sival_ptr.addr() == ALREADY_DELIVERED;
        if let (Some(command), Some(signal), false) =
            (self.command, Signal::from_named_raw(info.si_signo), delivered)
        {
            // It fails only if the command has changed its user, and then nothing can be done.
            let _ = process::kill_process(command, signal);
        }
    }

    pub(super) fn command_status(&self) -> Option<ExitStatus> {
        self.status
    }

    pub(super) fn has_children(&self) -> bool {
        self.has_children
    }

    /// Whether the front has been killed.
    pub(super) fn is_orphaned(&self) -> bool {
        process::getppid() != Some(self.front)
    }

    /// The signal with which the user asked the run to stop, if any.
    pub(super) fn stop_signal(&self) -> Option<c_int> {
        self.stop_signal
    }

    /// Ends every process of the run.
    pub(super) fn kill_all(&mut self) {
        if self.has_children {
            kill_descendants();
        }
        (self.command, self.has_children) = (None, false);
    }
}

/// Kills only children, whose ids cannot be reused before they are reaped. Their own children are
/// then adopted, and go in the next round.
fn kill_descendants() {
    loop {
        let mut killed = children();
        killed.retain(|&child| process::kill_process(child, Signal::KILL).is_ok());
        if killed.is_empty() {
            return;
        }
        for child in killed {
            // Whether it was reaped here or before, it is gone.
            let _ = process::waitpid(Some(child), WaitOptions::empty());
        }
    }
}

fn children() -> Vec<Pid> {
    let me = process::getpid().as_raw_pid().to_string();
    let child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The state and the parent follow the name, which may itself hold spaces and brackets.
        let parent =
            stat.rsplit(|&byte| byte == b')').next()?.split(|&byte| byte == b' ').nth(2)?;
        (parent == me.as_bytes()).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

/// Signals that are blocked, so that they wait to be taken.
struct Signals {
    taken: sigset_t,
    inherited: sigset_t,
}

impl Signals {
    fn block() -> Self {
        let (mut taken, mut inherited) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are valid for writing, and all zeroes is a valid set.
        unsafe {
            libc::sigemptyset(taken.as_mut_ptr());
            for signal in STOPPING.into_iter().chain(OTHERS_PASSED_ON).chain([libc::SIGCHLD]) {
                libc::sigaddset(taken.as_mut_ptr(), signal);
            }
            let mut blocked = taken.assume_init();
            // This lets the supervisor print from the background.
            libc::sigaddset(&mut blocked, libc::SIGTTOU);
            libc::sigprocmask(libc::SIG_BLOCK, &blocked, inherited.as_mut_ptr());
            Self { taken: taken.assume_init(), inherited: inherited.assume_init() }
        }
    }

    fn take(&self, limit: Duration) -> Option<siginfo_t> {
        let limit =
            libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
        let mut info = MaybeUninit::uninit();
        // SAFETY: the pointers are valid, and a call that gives a signal has filled `info`.
        unsafe {
            let signal = libc::sigtimedwait(&self.taken, info.as_mut_ptr(), &limit);
            (signal > 0).then(|| info.assume_init())
        }
    }
}
