//! Exports every function in the table of `hsa-sys`.
//!
//! Each export calls the function of the same name in [`crate::calls`], with a [`Call`] first and
//! the arguments converted as [`crate::base::abi`] allows. One that is missing is a compile error.
#![allow(clippy::too_many_arguments, reason = "the signatures are HSA's")]

use std::ffi::CStr;

use hsa_sys::*;

use crate::base::abi::{FromC, catch_panic};
use crate::base::hidden::HiddenFromCaller;
use crate::base::sanitizer::Sanitizer;
use crate::base::sites::Call;
use crate::calls::{BatchedCopy, ImageWithLevels, QueueDescription};
use crate::process::threads::waits;
use crate::process::{heap, latest_call, schedule};

/// Jumps to `$target` with the return address as a last, floating-point argument. No HSA function
/// takes one, so that register is free however many others are in use.
#[cfg(target_arch = "x86_64")]
macro_rules! jump_with_return_address {
    ($target:ident) => {
        std::arch::naked_asm!("movq xmm0, qword ptr [rsp]", "jmp {}", sym $target)
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump_with_return_address {
    ($target:ident) => {
        std::arch::naked_asm!("fmov d0, x30", "b {}", sym $target)
    };
}

/// Makes a call, with what the checks of the host need before and after each.
#[inline(always)]
fn watched<T>(call: Call, act: impl FnOnce() -> T) -> T {
    schedule::around_hsa(call, || {
        heap::catch_up();
        waits::before_call(call);
        Sanitizer::get().inspect(|it| it.begin_call());
        let result = latest_call::around_hsa(call, act);
        Sanitizer::get().inspect(|it| it.end_call());
        result
    })
}

macro_rules! exports {
    ($($need:ident fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        // SAFETY: the jump leaves the arguments and the stack as the caller set them up, for a
        // function with the same signature and one more argument.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C" fn $name($($argument: $type),*) $(-> $output)? {
            unsafe extern "C" fn enter($($argument: $type,)* return_address: f64) $(-> $output)? {
                let call = Call::new(stringify!($name), return_address.to_bits());
                // SAFETY: these are the arguments of an HSA call.
                watched(call, || catch_panic(|| crate::calls::$name(call, $(unsafe { FromC::from_c($argument) }),*)))
            }
            jump_with_return_address!(enter)
        }
    )*};
}

for_each_function!(exports);

exports! {
    own fn hsa_doorbell_declare_block(start: *mut c_void, size: usize) -> hsa_status_t;
    own fn hsa_doorbell_release_block(start: *mut c_void) -> hsa_status_t;
    own fn hsa_doorbell_note_rust_backend() -> hsa_status_t;
}

// From ROCr's development branch. Their types may still change, so `hsa-sys` does not list them.
// Those that are only refused are declared with no arguments, which C's callers may pass regardless.
exports! {
    newer fn hsa_amd_queue_create(agent: hsa_agent_t, descriptions: *mut QueueDescription, count: u32) -> hsa_status_t;
    newer fn hsa_amd_memory_async_batch_copy(copies: *const BatchedCopy, count: u32, dependency_count: u32, dependencies: *const hsa_signal_t) -> hsa_status_t;
    newer fn hsa_amd_svm_discard_batch_async(pointers: *const u64, sizes: *const usize, count: u32, dependency_count: u32, dependencies: *const hsa_signal_t, completion: hsa_signal_t) -> hsa_status_t;
    newer fn hsa_amd_agent_preload(agent: hsa_agent_t, flags: u64) -> hsa_status_t;
    newer fn hsa_ext_image_data_get_info_v2(agent: hsa_agent_t, descriptor: *const ImageWithLevels, access: hsa_access_permission_t, info: *mut hsa_ext_image_data_info_t) -> hsa_status_t;
    newer fn hsa_ext_image_create_v2(agent: hsa_agent_t, descriptor: *const ImageWithLevels, data: *const c_void, access: hsa_access_permission_t, image: *mut hsa_ext_image_t) -> hsa_status_t;
    newer fn hsa_ext_image_destroy_v2(agent: hsa_agent_t, image: hsa_ext_image_t) -> hsa_status_t;
    newer fn hsa_ext_image_mipmap_array_get_level() -> hsa_status_t;
    newer fn hsa_amd_image_create_v2() -> hsa_status_t;
    newer fn hsa_amd_interop_map_buffer_with_size() -> hsa_status_t;
    newer fn hsa_amd_external_semaphore_handle_open() -> hsa_status_t;
    newer fn hsa_amd_external_semaphore_handle_close() -> hsa_status_t;
    newer fn hsa_amd_queue_signal_external_semaphore() -> hsa_status_t;
    newer fn hsa_amd_queue_wait_external_semaphore() -> hsa_status_t;
    newer fn hsa_amd_counted_queue_acquire() -> hsa_status_t;
    newer fn hsa_amd_counted_queue_release() -> hsa_status_t;
    newer fn hsa_amd_signal_get_event_id() -> hsa_status_t;
    newer fn hsa_amd_vmem_export_fabric_handle() -> hsa_status_t;
    newer fn hsa_amd_vmem_import_fabric_handle() -> hsa_status_t;
}

/// Exports functions in front of an OpenMP runtime's. Each calls the one of its name in that module of
/// [`crate::openmp`], with a [`Call`] and a way to pass the call on ahead of its arguments.
macro_rules! stand_ins {
    ($($module:ident::$name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        // SAFETY: as in `exports`.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $output {
            unsafe extern "C" fn enter($($argument: $type,)* return_address: f64) -> $output {
                static NEXT: HiddenFromCaller = HiddenFromCaller::new(
                    match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                        Ok(name) => name,
                        Err(_) => unreachable!(),
                    },
                );
                let call = Call::new(stringify!($name), return_address.to_bits());
                // SAFETY: it is null or the function of this name, whose promises the caller makes. Only a
                // caller that asks whether there is a tool can get here with no such function loaded.
                unsafe {
                    let next: Option<unsafe extern "C" fn($($type),*) -> $output> = std::mem::transmute(NEXT.find(call));
                    let next = || next.map(|next| next($($argument),*)).unwrap_or_default();
                    crate::openmp::$module::$name(call, next, $($argument),*)
                }
            }
            jump_with_return_address!(enter)
        }
    )*};
}

type Pointer = *mut c_void;

stand_ins! {
    gcc::GOMP_target_ext(device: c_int, function: Pointer, count: usize, addresses: *const u64, sizes: *const u64, kinds: *const u16, flags: u32, dependences: Pointer, arguments: Pointer) -> ();
    gcc::GOMP_target_data_ext(device: c_int, count: usize, addresses: *const u64, sizes: *const u64, kinds: *const u16) -> ();
    gcc::GOMP_target_enter_exit_data(device: c_int, count: usize, addresses: *const u64, sizes: *const u64, kinds: *const u16, flags: u32, dependences: Pointer) -> ();
    gcc::GOMP_target_update_ext(device: c_int, count: usize, addresses: *const u64, sizes: *const u64, kinds: *const u16, flags: u32, dependences: Pointer) -> ();
    llvm::__tgt_target_kernel(location: Pointer, device: i64, teams: i32, threads: i32, region: Pointer, variables: *const crate::openmp::llvm::Variables) -> c_int;
    // Their last four parameters are left out. The runtime ignores those, and clang does not always pass them.
    llvm::__tgt_target_data_begin_nowait_mapper(location: Pointer, device: i64, count: u32, bases: Pointer, addresses: *const u64, sizes: *const u64, kinds: *const u64, names: Pointer, mappers: *const Pointer) -> ();
    llvm::__tgt_target_data_end_nowait_mapper(location: Pointer, device: i64, count: u32, bases: Pointer, addresses: *const u64, sizes: *const u64, kinds: *const u64, names: Pointer, mappers: *const Pointer) -> ();
    llvm::__tgt_target_data_update_nowait_mapper(location: Pointer, device: i64, count: u32, bases: Pointer, addresses: *const u64, sizes: *const u64, kinds: *const u64, names: Pointer, mappers: *const Pointer) -> ();
    llvm::__kmpc_omp_target_task_alloc(location: Pointer, thread: i32, flags: i32, size: usize, shared_size: usize, entry: Pointer, device: i64) -> Pointer;
    llvm::__kmpc_omp_task(location: Pointer, thread: i32, task: Pointer) -> i32;
    llvm::__kmpc_omp_task_with_deps(location: Pointer, thread: i32, task: Pointer, count: i32, dependences: Pointer, unaliased_count: i32, unaliased: Pointer) -> i32;
    tool::ompt_start_tool(version: u32, runtime: *const c_char) -> Pointer;
}

/// The version of doorbell. Its presence tells this library from ROCr.
#[unsafe(no_mangle)]
extern "C" fn hsa_doorbell_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The functions that a program from `doorbell instrument` is to call, or null if no seed schedules it.
#[unsafe(no_mangle)]
extern "C" fn hsa_doorbell_hooks_v2() -> *const c_void {
    schedule::hooks()
}

/// A debugger's list of loaded code objects. Version 0 says that none is kept.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
static mut _amdgpu_r_debug: [u64; 5] = [0; 5];
