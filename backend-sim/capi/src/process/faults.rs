//! The host's own faults: touching device memory or a guarded page, and storing to a trapped ring.
//!
//! Any other fault goes to the program's own handler. These handlers take locks, which is
//! safe because the faulting code is the program's, and so holds none of the machine's.

pub(crate) mod actions;

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use corosensei::stack::DefaultStack;
use doorbell::Address;
use doorbell_sim::internal::HostFault;
use libc::{siginfo_t, ucontext_t};

use super::current;

use crate::base::host_code::{self, program_counter};
use crate::base::sanitizer::Sanitizer;
use crate::base::sites::Call;
use crate::runtime::Runtime;
use crate::session::Settings;

const ROOM_FOR_DEBUG_INFORMATION: usize = 2 << 20;

/// Installs the handlers, once for the life of the process.
pub(super) fn install(settings: &Settings) {
    // A stack overflow can be handled only on the alternate stack, if the program has one.
    actions::install(libc::SIGSEGV, on_segv, libc::SA_ONSTACK);
    if settings.trap_stores {
        stepping::install();
    }
    actions::notice_crashes();
    actions::stay_in_front();
}

/// Lets this thread take the faults of `--trap-stores`, which would kill it if they were blocked.
#[cold]
pub(crate) fn unblock() {
    // SAFETY: the set is valid, and so are the signals.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGSEGV);
        libc::sigaddset(&mut signals, libc::SIGTRAP);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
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
        if address.0 != program_counter(registers)
            && runtime.machine.host_access.is_guarded(address)
        {
            return judge(&runtime, address, registers);
        }
        explain(&runtime, address, registers);
    }
    actions::pass_on(signal, info, context);
}

/// The handler may be on a small alternate stack, on top of which another signal would land.
fn on_large_stack(act: impl FnOnce()) {
    match DefaultStack::new(ROOM_FOR_DEBUG_INFORMATION) {
        Ok(stack) => actions::with_signals_blocked(|| corosensei::on_stack(stack, act)),
        Err(_) => act(),
    }
}

/// Has a load or store of a guarded page judged. It then succeeds.
fn judge(runtime: &Runtime, address: Address, registers: &ucontext_t) {
    let (errno, pc) =
        (std::io::Error::last_os_error().raw_os_error().unwrap_or(0), program_counter(registers));
    let judge = || {
        let fault = HostFault {
            address,
            is_write: is_write(registers),
            may_poll: host_code::is_near_loop(pc),
        };

        runtime.machine.host_access.judge_fault(fault, Call::at_fault(pc).stack());
        // A poll of a flag counts as a wait.
        Sanitizer::get().inspect(|it| it.end_call());
    };
    on_large_stack(judge);
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

#[cfg(target_arch = "x86_64")]
fn is_write(registers: &ucontext_t) -> bool {
    registers.uc_mcontext.gregs[libc::REG_ERR as usize] & 2 != 0
}

/// The kernel does not say here, and a store conflicts with every use.
#[cfg(not(target_arch = "x86_64"))]
fn is_write(_: &ucontext_t) -> bool {
    true
}

fn explain(runtime: &Runtime, address: Address, registers: &ucontext_t) {
    if runtime.machine.state.memory.find(address).is_none() {
        return;
    }
    on_large_stack(|| {
        let site = Call::at_fault(program_counter(registers)).stack();
        runtime.machine.host_access.explain_fault(address, site);
        runtime.flush();
    });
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
