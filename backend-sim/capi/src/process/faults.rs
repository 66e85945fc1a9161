//! The host's own faults: touching device memory, and storing to a trapped ring.
//!
//! Any other fault goes to the handler that was there before. These handlers take locks, which is
//! safe because the faulting code is the program's, and so holds none of the machine's.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr, thread};

use doorbell::Address;
use libc::{siginfo_t, ucontext_t};

use super::current;
use crate::base::sites::Call;
use crate::runtime::Runtime;

static EARLIER_SEGV: OnceLock<libc::sigaction> = OnceLock::new();

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// Installs the handlers, once for the life of the process.
pub(crate) fn install(trap_stores: bool) {
    // A stack overflow can be handled only on the alternate stack, if the program has one.
    EARLIER_SEGV.get_or_init(|| replace(libc::SIGSEGV, on_segv, libc::SA_ONSTACK));
    if trap_stores {
        stepping::install();
    }
}

fn replace(signal: c_int, handler: Handler, flags: c_int) -> libc::sigaction {
    // SAFETY: all zeroes is a valid action, and the handler has the signature for `SA_SIGINFO`.
    unsafe {
        let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = mem::zeroed();
        // An earlier handler may leave by `longjmp`, and must not leave the signal blocked.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | flags;
        action.sa_sigaction = handler as usize;
        libc::sigaction(signal, &action, &mut earlier);
        earlier
    }
}

extern "C" fn on_segv(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel gives a handler these, and every SIGSEGV has room for an address.
    let (is_fault, address, registers) = unsafe {
        ((*info).si_code > 0, Address((*info).si_addr() as u64), &mut *context.cast::<ucontext_t>())
    };
    if let Some(runtime) = current::runtime().filter(|_| is_fault) {
        if runtime.settings.trap_stores && stepping::begin(&runtime, address, registers) {
            return;
        }
        explain(&runtime, address, registers);
    }
    pass_on(EARLIER_SEGV.get(), signal, info, context);
}

fn explain(runtime: &Runtime, address: Address, registers: &ucontext_t) {
    if runtime.machine.find(address).is_none() {
        return;
    }
    let site = Call::at_fault(program_counter(registers)).stack();
    // Reading debug information needs more room than an alternate stack has.
    thread::scope(|scope| {
        // With no thread to be had, the fault stays unexplained.
        let _ = thread::Builder::new().spawn_scoped(scope, || {
            runtime.machine.explain_host_fault(address, site);
            runtime.flush();
        });
    });
}

fn pass_on(
    earlier: Option<&libc::sigaction>,
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut c_void,
) {
    let is_handler =
        |it: &&libc::sigaction| ![libc::SIG_DFL, libc::SIG_IGN].contains(&it.sa_sigaction);
    // SAFETY: the program installed this handler for this signal, with the signature that its
    // flags say. The default action is always valid.
    unsafe {
        let Some(earlier) = earlier.filter(is_handler) else {
            libc::signal(signal, libc::SIG_DFL);
            // A fault comes again by itself, and so leaves a true core dump.
            if signal != libc::SIGSEGV || (*info).si_code <= 0 {
                libc::raise(signal);
            }
            return;
        };
        if earlier.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &earlier.sa_mask, ptr::null_mut());
        if earlier.sa_flags & libc::SA_SIGINFO != 0 {
            mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context);
        } else {
            mem::transmute::<usize, extern "C" fn(c_int)>(earlier.sa_sigaction)(signal);
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn program_counter(registers: &ucontext_t) -> u64 {
    registers.uc_mcontext.gregs[libc::REG_RIP as usize] as u64
}

#[cfg(target_arch = "aarch64")]
fn program_counter(registers: &ucontext_t) -> u64 {
    registers.uc_mcontext.pc
}

#[cfg(target_arch = "x86_64")]
mod stepping;

#[cfg(not(target_arch = "x86_64"))]
mod stepping {
    pub(super) fn install() {}

    pub(super) fn begin(_: &super::Runtime, _: super::Address, _: &mut libc::ucontext_t) -> bool {
        false
    }
}
