//! Where each thread of the program is. It interrupts them, so it is only for a process that is
//! about to be ended.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use doorbell_sim::Label;
use libc::siginfo_t;

use super::threads::{self, Task};
use crate::base::hip_call::HipCall;
use crate::base::host_code::program_counter;
use crate::base::lock;
use crate::base::sites::{self, Addresses, Call};

/// A thread that blocks the signal never answers.
const PATIENCE: Duration = Duration::from_millis(250);
const MAX_THREADS: usize = 16;

static ANSWER: Mutex<Option<(i32, Addresses, Option<HipCall>)>> = Mutex::new(None);

extern "C" fn answer(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel gives a handler the interrupted context.
    let stack = Call::at_fault(program_counter(unsafe { &*context.cast() })).return_addresses();
    *lock(&ANSWER) =
        Some((rustix::thread::gettid().as_raw_nonzero().get(), stack, HipCall::current()));
}

/// A label for each of the program's threads, after one for the callback if one `is_running`.
pub(super) fn of_threads(is_running: bool) -> Vec<Label> {
    let mut tasks = threads::all().unwrap_or_default();
    tasks.retain(|it| !it.is_ours() || is_running && it.runs_handlers());
    tasks.sort_by_key(|it| (!it.runs_handlers(), it.id));
    // SAFETY: all zeroes is a valid action, and the handler has the signature for `SA_SIGINFO`.
    unsafe {
        let sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        let action = libc::sigaction {
            sa_sigaction: answer as *const () as usize,
            sa_flags,
            ..std::mem::zeroed()
        };
        libc::sigaction(libc::SIGRTMAX(), &action, std::ptr::null_mut());
    }
    tasks.iter().take(MAX_THREADS).filter_map(ask).collect()
}

fn ask(task: &Task) -> Option<Label> {
    // SAFETY: the signal has our handler, and goes to a thread of this process.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), task.id, libc::SIGRTMAX()) };
    let end = Instant::now() + PATIENCE;
    let (_, stack, call) = loop {
        std::thread::sleep(Duration::from_millis(1));
        match lock(&ANSWER).take_if(|it| it.0 == task.id) {
            None if Instant::now() < end => {}
            answer => break answer?,
        }
    };

    let who = match task.id as u32 {
        _ if task.runs_handlers() => "a callback".to_owned(),
        id if id == std::process::id() => "the main thread".to_owned(),
        _ => format!("the thread `{}`", task.name),
    };
    let doing = match (call, task.waits_for_lock()) {
        (Some(call), _) => format!("is in {}", call.name.function),
        (None, true) => "waits for a lock or a notification".to_owned(),
        (None, false) => if task.is_asleep() { "is asleep" } else { "is running" }.to_owned(),
    };
    Some(Label::new(format!("{who} {doing}"), sites::frames_at(&stack)))
}
