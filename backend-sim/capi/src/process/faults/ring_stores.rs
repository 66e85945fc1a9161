//! `--trap-stores`: lets one faulting store to a read-only ring happen, and shows it to the machine.
//!
//! The page is opened, the instruction runs with the trap flag set, and the trap closes it again.
//! Threads take turns at this. A store by another thread while the page is open goes unseen.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use doorbell::Address;
use doorbell_sim::internal::{Machine, RingStore};
use libc::{siginfo_t, ucontext_t};

use super::{actions, with_room};
use crate::base::sites::Call;
use crate::runtime::Runtime;

const TRAP_FLAG: i64 = 1 << 8;
const PAGE: u64 = 4096;

/// Held from one handler to the other, which no guard could be.
static TURN: AtomicBool = AtomicBool::new(false);

struct Opened {
    machine: Arc<Machine>,
    page: u64,
    store: RingStore,
}

thread_local! {
    /// A store that straddles two pages opens both. With no destructor, this works at exit too.
    static OPENED: Cell<ManuallyDrop<Vec<Opened>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

fn take_opened() -> Vec<Opened> {
    ManuallyDrop::into_inner(OPENED.take())
}

pub(super) fn install() {
    actions::install(libc::SIGTRAP, on_trap, 0);
}

/// Says whether the fault was a store to a ring, which will now succeed.
pub(super) fn begin(runtime: &Runtime, address: Address, registers: &mut ucontext_t) -> bool {
    let mut opened = take_opened();
    if opened.is_empty() {
        while TURN.swap(true, Acquire) {
            std::thread::yield_now();
        }
    }
    let call = Call::at_fault(registers.uc_mcontext.gregs[libc::REG_RIP as usize] as u64);
    let page = address.0 - address.0 % PAGE;
    let store =
        with_room(registers, |_| runtime.machine.rings.begin_store(address, runtime.site(call)))
            .filter(|_| protect(page, libc::PROT_WRITE));
    let is_ring = store.is_some();
    opened.extend(store.map(|store| Opened { machine: runtime.machine.clone(), page, store }));
    if opened.is_empty() {
        TURN.store(false, Release);
    } else {
        registers.uc_mcontext.gregs[libc::REG_EFL as usize] |= TRAP_FLAG;
    }
    OPENED.set(ManuallyDrop::new(opened));
    is_ring
}

extern "C" fn on_trap(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let opened = take_opened();
    if opened.is_empty() {
        return actions::pass_on(signal, info, context);
    }
    // SAFETY: the kernel gives a handler the interrupted context.
    let registers = unsafe { &mut *context.cast::<ucontext_t>() };
    registers.uc_mcontext.gregs[libc::REG_EFL as usize] &= !TRAP_FLAG;
    for Opened { machine, page, store } in opened {
        protect(page, 0);
        machine.rings.end_store(store);
    }
    TURN.store(false, Release);
}

fn protect(page: u64, more: c_int) -> bool {
    // SAFETY: the page is the client's view of a ring, which a `RingStore` keeps mapped and which
    // the machine itself never uses.
    unsafe { libc::mprotect(page as *mut c_void, PAGE as usize, libc::PROT_READ | more) == 0 }
}
