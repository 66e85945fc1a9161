//! The host's own faults: touching a watched page or device memory, and storing to a trapped ring.
//!
//! Any other fault goes to the program's own handler. For a watched page, the handler allocates nothing
//! and takes only locks that are held with signals blocked, so it is safe wherever the program was.
//! The other two are mistakes or asked for, and run the checks at once.

pub(crate) mod actions;
mod libc_code;
pub(crate) mod masks;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem;
use std::ops::Range;
use std::sync::Mutex;

use corosensei::stack::DefaultStack;
use doorbell::Address;
use doorbell_sim::Checks;
use doorbell_sim::internal::stream::CallEvent;
use doorbell_sim::internal::{Faulted, HostFaults, Toucher, Unchecked};
use libc::{siginfo_t, ucontext_t};

use super::{current, host_pages, quarantine};
use crate::base::hip_call;
use crate::base::host_code::program_counter;
use crate::base::sites::Call;
use crate::runtime::Runtime;

const ROOM_FOR_DEBUG_INFORMATION: usize = 2 << 20;
/// Enough stack to decode an instruction, take a backtrace and judge a store.
const ROOM_FOR_STEP: usize = 256 << 10;

/// Installs the handlers, once for the life of the process, and lets this runtime watch pages.
pub(super) fn install(runtime: &Runtime) {
    if runtime.driver.is_some() {
        return actions::notice_crashes();
    }
    // A stack overflow can be handled only on the alternate stack, if the program has one.
    actions::install(libc::SIGSEGV, on_segv, libc::SA_ONSTACK);
    if runtime.settings.trap_stores {
        ring_stores::install();
    }
    actions::notice_crashes();
    actions::stay_in_front();
    if runtime.settings.checks == Checks::All && masks::are_stood_in_for() {
        step::prepare();
        libc_code::prepare();
        host_pages::start(runtime);
    }
}

/// Whether memory that the program asks for now can be watched. If only libc is in the way, that is counted.
pub(crate) fn can_watch(runtime: &Runtime) -> bool {
    if runtime.settings.checks == Checks::All && host_pages::faults().is_none() {
        runtime.machine.state.findings.give_up(Unchecked::NotPreloaded);
    }
    host_pages::faults().is_some()
}

/// Lets this thread take the faults of `--trap-stores`, which would kill it if they were blocked.
#[cold]
pub(crate) fn unblock() {
    // SAFETY: the set is valid, and so are the signals.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGTRAP);
        libc::sigaddset(&mut signals, libc::SIGSEGV);
        masks::set_mask(libc::SIG_UNBLOCK, Some(&signals));
    }
}

extern "C" fn on_segv(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel gives a handler these, and every SIGSEGV has room for an address.
    let (is_fault, address, registers) = unsafe {
        ((*info).si_code > 0, Address((*info).si_addr() as u64), &mut *context.cast::<ucontext_t>())
    };
    if let Some(faults) =
        host_pages::faults().filter(|_| is_fault && address.0 != program_counter(registers))
    {
        // SAFETY: the location is this thread's own.
        let errno = unsafe { *libc::__errno_location() };
        let is_handled =
            with_room(registers, |registers| on_watched_page(faults, address.0, registers));
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = errno };
        if is_handled {
            return;
        }
    }
    if let Some(runtime) = current::runtime().filter(|_| is_fault) {
        if runtime.settings.trap_stores && ring_stores::begin(&runtime, address, registers) {
            return;
        }
        explain(&runtime, address, registers);
    }
    actions::pass_on(signal, info, context);
}

/// Runs `work` on a new stack if the handler is on a small alternate one, as crash reporters make.
fn with_room<T>(registers: &mut ucontext_t, work: impl FnOnce(&mut ucontext_t) -> T) -> T {
    let is_small = (1..ROOM_FOR_STEP).contains(&registers.uc_stack.ss_size);
    // Mapping a stack costs far more than a step, so a few are kept. Signals are blocked while one is locked.
    static KEPT: [Mutex<Option<DefaultStack>>; 8] = [const { Mutex::new(None) }; _];
    let (mut kept, mut own) =
        (KEPT.iter().filter(|_| is_small).find_map(|it| it.try_lock().ok()), None);
    let stack = kept.as_deref_mut().unwrap_or(&mut own);
    if is_small && stack.is_none() {
        *stack = DefaultStack::new(ROOM_FOR_STEP).ok();
    }
    match stack {
        Some(stack) => corosensei::on_stack(stack, || work(registers)),
        None => work(registers),
    }
}

/// Lets an access to a watched page go on. False if the page is not one.
fn on_watched_page(faults: &HostFaults, address: u64, registers: &mut ucontext_t) -> bool {
    thread_local!(static REMOVALS_SEEN: Cell<u64> = const { Cell::new(0) });
    let (at, is_write) = (program_counter(registers), is_write(registers));
    // libc goes on to wait on a lock's word by a system call of its own, which nothing can stand in for.
    let is_lock = is_write && libc_code::contains(at) && step::is_atomic(registers);
    if is_lock && faults.keep_open(address) {
        return true;
    }
    let toucher = Toucher { place: place(registers), traced: hip_call::traced(at) };
    let log = |touch| faults.log(touch, toucher, &|| host_pages::stack_of(Call::at_fault(at)));
    let mut only_log = || {
        step::step(faults, registers, (address, is_write), &|touch| {
            log(touch);
            false
        });
    };
    match faults.fault(address, is_write, &mut only_log) {
        Faulted::Foreign(removals) => return REMOVALS_SEEN.replace(removals) != removals,
        Faulted::Opened => return true,
        Faulted::Closed => {}
    }
    if !step::step(faults, registers, (address, is_write), &log) {
        faults.give_up(address);
    }
    true
}

/// In a function that calls nothing, such as `memcpy`, the word on top of the stack tells its callers apart.
#[cfg(target_arch = "x86_64")]
fn place(registers: &ucontext_t) -> Option<[u64; 3]> {
    let top = registers.uc_mcontext.gregs[libc::REG_RSP as usize] as u64;
    // SAFETY: a thread's stack pointer is in its stack.
    Some([program_counter(registers), top, unsafe { (top as *const u64).read_unaligned() }])
}

#[cfg(not(target_arch = "x86_64"))]
fn place(_: &ucontext_t) -> Option<[u64; 3]> {
    None
}

#[cfg(target_arch = "x86_64")]
fn is_write(registers: &ucontext_t) -> bool {
    registers.uc_mcontext.gregs[libc::REG_ERR as usize] & 2 != 0
}

/// The fault's syndrome is the record that follows the floating-point registers.
#[cfg(target_arch = "aarch64")]
fn is_write(registers: &ucontext_t) -> bool {
    const RECORDS: usize = 288;
    const FLOATING_POINT_RECORD: usize = 528;
    const WRITE_NOT_READ: u64 = 1 << 6;
    let context = (&raw const registers.uc_mcontext).cast::<u8>();
    // SAFETY: the kernel keeps 4 KiB for records there.
    unsafe {
        context.add(RECORDS + FLOATING_POINT_RECORD + 8).cast::<u64>().read() & WRITE_NOT_READ != 0
    }
}

fn explain(runtime: &Runtime, address: Address, registers: &ucontext_t) {
    let freed = quarantine::find(address.0);
    if freed.is_none() && runtime.machine.state.memory.find(address).is_none() {
        return;
    }
    let report = || {
        let site = Call::at_fault(program_counter(registers)).stack();
        if let Some((Range { start, end }, freed_at)) = freed {
            let (offset, size, is_write) = (address.0 - start, end - start, is_write(registers));
            let event = CallEvent::TouchedFreed { offset, size, is_write, freed_at };
            runtime.machine.streams.tell_call(site, event);
        } else {
            runtime.machine.host_access.explain_fault(address, site);
        }
        runtime.flush();
    };
    match DefaultStack::new(ROOM_FOR_DEBUG_INFORMATION) {
        Ok(stack) => corosensei::on_stack(stack, report),
        Err(_) => report(),
    }
}

#[cfg(target_arch = "x86_64")]
mod instruction;
#[cfg(target_arch = "x86_64")]
mod ring_stores;
#[cfg(target_arch = "x86_64")]
mod step;

#[cfg(not(target_arch = "x86_64"))]
mod ring_stores {
    pub(super) fn install() {}

    pub(super) fn begin(_: &super::Runtime, _: super::Address, _: &mut libc::ucontext_t) -> bool {
        false
    }
}

/// Only the first access to a closed page is seen here, and the page is then given up.
#[cfg(not(target_arch = "x86_64"))]
mod step {
    use doorbell_sim::internal::{HostFaults, HostTouch, TouchKind};

    pub(super) fn prepare() {}

    pub(super) fn is_atomic(_: &libc::ucontext_t) -> bool {
        false
    }

    pub(super) fn step(
        _: &HostFaults,
        _: &mut libc::ucontext_t,
        (address, is_write): (u64, bool),
        log: &dyn Fn(HostTouch) -> bool,
    ) -> bool {
        log(HostTouch::new(
            address..address + 1,
            if is_write { TouchKind::Store } else { TouchKind::Load },
        ));
        false
    }
}
