//! Stand-ins for the calls that clang makes of target constructs. Each has the contract of LLVM's.
#![allow(clippy::too_many_arguments, reason = "the signatures are LLVM's")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;

use doorbell_sim::internal::Unchecked;

use super::tasks::{self, Copies};
use super::tool;
use crate::base::hidden::HiddenFromCaller;
use crate::base::sites::Call;

type Pointer = *mut c_void;

/// From `omptarget.h`.
const TO: u64 = 1;
const FROM: u64 = 2;
const ALWAYS: u64 = 4;
const PRIVATE: u64 = 0x80;
const LITERAL: u64 = 0x100;
const STRIDED: u64 = 1 << 44;
const DEFAULT_DEVICE: i64 = -1;

/// The start of `KernelArgsTy`. Each array has `count` elements, and that of `mappers` may be null.
#[repr(C)]
pub(crate) struct Variables {
    _version: u32,
    count: u32,
    _bases: Pointer,
    addresses: *const u64,
    sizes: *const u64,
    kinds: *const u64,
    _names: Pointer,
    mappers: *const Pointer,
}

impl Variables {
    /// What a construct copies in `directions`. Without `always`, it copies a variable only if that
    /// `is_mapped` already, or only if it is not.
    ///
    /// # Safety
    /// The arrays must be as the type says.
    unsafe fn copies(
        &self,
        call: Call,
        device: i64,
        directions: u64,
        is_mapped: bool,
    ) -> Option<Copies> {
        static DEFAULT: HiddenFromCaller = HiddenFromCaller::new(c"omp_get_default_device");
        static HOST: HiddenFromCaller = HiddenFromCaller::new(c"omp_get_initial_device");
        static IS_PRESENT: HiddenFromCaller = HiddenFromCaller::new(c"omp_target_is_present");
        type Number = Option<extern "C" fn() -> c_int>;
        type IsPresent = Option<extern "C" fn(u64, c_int) -> c_int>;
        // SAFETY: each is null, or the standard's function of that name.
        let ([default, host], is_present) = unsafe {
            let numbers = [&DEFAULT, &HOST].map(|it| transmute::<Pointer, Number>(it.find(call)));
            (numbers, transmute::<Pointer, IsPresent>(IS_PRESENT.find(call))?)
        };
        let device = if device == DEFAULT_DEVICE { default?() } else { device as c_int };
        let mut copies = Copies::default();
        if !(0..host?()).contains(&device) {
            return Some(copies);
        }
        for index in 0..self.count as usize {
            // SAFETY: the caller's promise.
            let (start, size, kind, has_mapper) = unsafe {
                let has_mapper = !self.mappers.is_null() && !(*self.mappers.add(index)).is_null();
                (
                    *self.addresses.add(index),
                    *self.sizes.add(index),
                    *self.kinds.add(index),
                    has_mapper,
                )
            };
            if kind & (PRIVATE | LITERAL) != 0 || kind & directions == 0 || size == 0 {
                continue;
            } else if has_mapper || kind & STRIDED != 0 {
                return None;
            } else if kind & ALWAYS != 0 || (is_present(start, device) != 0) == is_mapped {
                copies[usize::from(kind & directions & FROM != 0)]
                    .push(start..start.checked_add(size)?);
            }
        }
        // With unified memory nothing need be copied, and kernels use the host's variables themselves.
        let is_unified = super::checking().is_some_and(|it| it.has_unified_memory());
        Some(copies).filter(|it| !is_unified || it.iter().all(Vec::is_empty))
    }
}

pub(crate) unsafe fn __tgt_target_kernel(
    call: Call,
    next: impl FnOnce() -> c_int,
    location: Pointer,
    device: i64,
    _teams: i32,
    _threads: i32,
    _region: Pointer,
    variables: *const Variables,
) -> c_int {
    // SAFETY: the caller's promise. The location is null or an `ident_t`, whose third word is null or a
    // constant C string.
    let place = unsafe {
        tasks::on_construct(|| variables.as_ref()?.copies(call, device, TO | FROM, false));
        let text = location.cast::<[*const c_char; 3]>().as_ref().map(|it| it[2]);
        text.filter(|it| !it.is_null()).map(|it| CStr::from_ptr(it))
    };
    let outer = tool::REGION.replace(place);
    let status = next();
    tool::REGION.set(outer);
    if status == 0 && !tool::is_attached() {
        super::checking().inspect(|it| it.machine.state.findings.give_up(Unchecked::OpenMp));
    }
    status
}

/// The `nowait` forms of `enter data`, `exit data` and `update`.
macro_rules! data_constructs {
    ($($name:ident: $directions:expr, $is_mapped:expr;)*) => {$(
        pub(crate) unsafe fn $name(
            call: Call,
            next: impl FnOnce(),
            _location: Pointer,
            device: i64,
            count: u32,
            _bases: Pointer,
            addresses: *const u64,
            sizes: *const u64,
            kinds: *const u64,
            _names: Pointer,
            mappers: *const Pointer,
        ) {
            let variables = Variables { _version: 0, count, _bases, addresses, sizes, kinds, _names, mappers };
            // SAFETY: the caller's promise.
            tasks::on_construct(|| unsafe { variables.copies(call, device, $directions, $is_mapped) });
            next()
        }
    )*};
}

data_constructs! {
    __tgt_target_data_begin_nowait_mapper: TO, false;
    __tgt_target_data_end_nowait_mapper: FROM, true;
    __tgt_target_data_update_nowait_mapper: TO | FROM, true;
}

pub(crate) unsafe fn __kmpc_omp_target_task_alloc(
    _: Call,
    next: impl FnOnce() -> Pointer,
    _location: Pointer,
    _thread: i32,
    _flags: i32,
    _size: usize,
    _shared_size: usize,
    _entry: Pointer,
    _device: i64,
) -> Pointer {
    let task = next();
    tasks::note_allocated(task);
    task
}

pub(crate) unsafe fn __kmpc_omp_task(
    call: Call,
    next: impl FnOnce() -> i32,
    _location: Pointer,
    _thread: i32,
    task: Pointer,
) -> i32 {
    tasks::around_submission(call, task, next)
}

pub(crate) unsafe fn __kmpc_omp_task_with_deps(
    call: Call,
    next: impl FnOnce() -> i32,
    _location: Pointer,
    _thread: i32,
    task: Pointer,
    _count: i32,
    _dependences: Pointer,
    _unaliased_count: i32,
    _unaliased: Pointer,
) -> i32 {
    tasks::around_submission(call, task, next)
}
