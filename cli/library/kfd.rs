//! The simulator as the kernel driver of a real ROCr. It is linked like `hsa.rs`, and keeps code out too.
#![no_main]

#[macro_use]
mod common;

use libc::{c_int, c_ulong, c_void, stat};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = doorbell_capi::driver::on_load;

// Linux passes the optional argument of `ioctl` where it would a fixed one.
replace! {
    ioctl(file: c_int, request: c_ulong, argument: *mut c_void) -> c_int = driver::ioctl;
    mmap(at: *mut c_void, size: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> *mut c_void = driver::mmap;
    mmap64(at: *mut c_void, size: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> *mut c_void = driver::mmap;
    fstat(file: c_int, answer: *mut stat) -> c_int = driver::fstat;
    fstat64(file: c_int, answer: *mut stat) -> c_int = driver::fstat;
    __fxstat(version: c_int, file: c_int, answer: *mut stat) -> c_int = driver::old_fstat;
    __fxstat64(version: c_int, file: c_int, answer: *mut stat) -> c_int = driver::old_fstat;
}
