//! Stand-ins for the calls that GCC makes of target constructs. Each has libgomp's contract.
#![allow(non_snake_case, reason = "the names are libgomp's")]
#![allow(clippy::too_many_arguments, reason = "the signatures are libgomp's")]

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::mem::transmute;

use doorbell::Address;
use doorbell_sim::internal::stream::CallEvent;
use doorbell_sim::internal::{AllocationKind, Site, Unchecked};

use crate::base::handles::CPU;
use crate::base::hidden::HiddenFromCaller;
use crate::base::sites::Call;
use crate::process::heap::Overrun;
use crate::runtime::Runtime;

type Pointer = *mut c_void;

/// From `gomp-constants.h`. A kind is the low byte of an entry of `kinds`.
const HOST_FALLBACK: c_int = -2;
const NOWAIT: c_uint = 1;
const ALLOC: u8 = 0;
const TO: u8 = 1;
const FROM: u8 = 2;
const FIRSTPRIVATE: u8 = 12;
const ALWAYS: u8 = 0x10;
const IMPLICIT: u8 = 0x60;

thread_local! {
    /// Set while this thread is in a construct all of whose variables are copied in or out. libgomp puts
    /// them into one allocation and uploads the gaps too, so scratch space would look like an input.
    static HAS_NO_SCRATCH: Cell<bool> = const { Cell::new(false) };
    static HAS_REPORTED: Cell<bool> = const { Cell::new(false) };
}

/// The variables of one construct.
struct Variables {
    count: usize,
    addresses: *const u64,
    sizes: *const u64,
    kinds: *const u16,
}

impl Variables {
    /// Checks them, and has `construct` carry it out.
    ///
    /// # Safety
    /// Each array must have `count` elements.
    unsafe fn around(&self, call: Call, device: c_int, flags: c_uint, construct: impl FnOnce()) {
        let (mut is_copying, mut has_scratch) = (false, false);
        for index in (0..self.count).filter(|_| device != HOST_FALLBACK) {
            // SAFETY: the caller's promise.
            let (start, size, kind) = unsafe {
                (*self.addresses.add(index), *self.sizes.add(index), *self.kinds.add(index) as u8)
            };
            let direction = kind & !if kind & IMPLICIT == IMPLICIT { IMPLICIT } else { ALWAYS };
            let is_copied = (TO..=TO | FROM).contains(&direction);
            is_copying |= is_copied;
            has_scratch |= direction == ALLOC || kind == FIRSTPRIVATE;
            // Only part of a variable that no clause names may be present, and then nothing is copied.
            if is_copied && direction & TO != 0 && kind & IMPLICIT == 0 {
                Overrun::on_host(start, size, false).inspect(|it| report(call, it));
            }
        }
        let before = HAS_NO_SCRATCH.replace(!has_scratch);
        construct();
        HAS_NO_SCRATCH.set(before);
        HAS_REPORTED.set(false);
        if is_copying && flags & NOWAIT != 0 {
            super::checking()
                .inspect(|it| it.machine.state.findings.give_up(Unchecked::TargetTask));
        }
    }
}

/// Whether this thread is in a construct whose overrun has been reported, which HSA may now be asked for.
pub(crate) fn has_reported_upload() -> bool {
    HAS_REPORTED.get()
}

fn report(call: Call, overrun: &Overrun) {
    // The first construct comes before libgomp has started HSA, and would begin by doing this.
    static COUNT_DEVICES: HiddenFromCaller = HiddenFromCaller::new(c"omp_get_num_devices");
    // SAFETY: it is null, or a function of this type.
    let count: Option<extern "C" fn() -> c_int> = unsafe { transmute(COUNT_DEVICES.find(call)) };
    count.map(|count| count());
    HAS_REPORTED.set(true);
    super::checking().inspect(|runtime| overrun.report(runtime, call.stack()));
}

/// A blocking copy is about to write at `destination`.
pub(crate) fn before_copy(runtime: &Runtime, destination: Address, site: Site) {
    if HAS_NO_SCRATCH.get()
        && let Some(it) = runtime.machine.state.memory.find(destination)
        && (it.kind == AllocationKind::Pool && it.owner != CPU)
    {
        let event = CallEvent::Mapped { address: it.address.0, is_one_variable: false };
        runtime.machine.streams.tell_call(site, event);
    }
}

pub(crate) unsafe fn GOMP_target_ext(
    call: Call,
    next: impl FnOnce(),
    device: c_int,
    _function: Pointer,
    count: usize,
    addresses: *const u64,
    sizes: *const u64,
    kinds: *const u16,
    flags: c_uint,
    _dependences: Pointer,
    _arguments: Pointer,
) {
    // SAFETY: the caller's promise.
    unsafe { Variables { count, addresses, sizes, kinds }.around(call, device, flags, next) }
}

pub(crate) unsafe fn GOMP_target_data_ext(
    call: Call,
    next: impl FnOnce(),
    device: c_int,
    count: usize,
    addresses: *const u64,
    sizes: *const u64,
    kinds: *const u16,
) {
    // SAFETY: the caller's promise.
    unsafe { Variables { count, addresses, sizes, kinds }.around(call, device, 0, next) }
}

pub(crate) unsafe fn GOMP_target_enter_exit_data(
    call: Call,
    next: impl FnOnce(),
    device: c_int,
    count: usize,
    addresses: *const u64,
    sizes: *const u64,
    kinds: *const u16,
    flags: c_uint,
    _dependences: Pointer,
) {
    // SAFETY: the caller's promise.
    unsafe { Variables { count, addresses, sizes, kinds }.around(call, device, flags, next) }
}

/// An update gathers nothing, so HSA is given each of its copies as it is.
pub(crate) unsafe fn GOMP_target_update_ext(
    _: Call,
    next: impl FnOnce(),
    device: c_int,
    _count: usize,
    _addresses: *const u64,
    _sizes: *const u64,
    _kinds: *const u16,
    flags: c_uint,
    _dependences: Pointer,
) {
    next();
    if device != HOST_FALLBACK && flags & NOWAIT != 0 {
        super::checking().inspect(|it| it.machine.state.findings.give_up(Unchecked::TargetTask));
    }
}
