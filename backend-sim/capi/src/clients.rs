//! Each allowance for one client's habits, with its reason.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

use libc::FILE;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::base::module::Module;
use crate::base::sites::Call;

/// HIP drops every kernel that prints or asserts, in silence, unless the link to the host has atomics.
pub(crate) const LINKS_HAVE_ATOMICS: bool = true;

/// ROCr passes over a CPU that can never reach the memory being granted, so clients name one freely.
pub(crate) const PASSES_OVER_CPU: bool = true;

/// HIP gives pitched memory a pitch only on a GPU with the image extension, though such memory is
/// ordinary. So HIP alone is told that the extension is there.
pub(crate) fn needs_image_extension(call: Call) -> bool {
    call.caller_defines(c"hipMallocPitch")
}

/// Every limit on images. There are none, but HIP before 6.2 (which added `hipGetProcAddress`)
/// checks pitched memory against these. A program that does want an image is refused later.
pub(crate) fn image_limit(call: Call) -> u32 {
    let is_old_hip = needs_image_extension(call) && !call.caller_defines(c"hipGetProcAddress");
    if is_old_hip { 16384 } else { 0 }
}

/// `rocminfo` checks that the GPU driver is there before it makes any HSA call.
///
/// Exporting `open` and `popen` would replace them in every process of a run. This redirects the
/// imports of that one program, and does nothing in any other.
pub(crate) fn show_rocminfo_a_driver() -> Option<()> {
    let path = env::current_exe().ok()?;
    if !path.file_name()?.as_bytes().starts_with(b"rocminfo") {
        return None;
    }
    // Releases that read the module's state from sysfs skip their checks when this is set.
    // SAFETY: the library is being loaded ahead of `main`, so there is no other thread.
    unsafe { env::set_var("HSA_ENABLE_DTIF", "1") };
    let bytes = fs::read(path).ok()?;
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).ok()?;
    let symbols = file.dynamic_symbol_table()?;
    for (offset, relocation) in file.dynamic_relocations()? {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let replacement = match symbols.symbol_by_index(index).ok()?.name().ok()? {
            "popen" => popen as *const c_void,
            "open" | "open64" => open as *const c_void,
            _ => continue,
        };
        let slot = (Module::main().bias + offset) as usize;
        let page_size = rustix::param::page_size();
        // SAFETY: the loader put a function's address in this slot of the running program, and the
        // replacement has the same signature. `main` has not begun, so nothing is calling it.
        unsafe {
            let page = (slot - slot % page_size) as *mut c_void;
            if libc::mprotect(page, page_size, libc::PROT_READ | libc::PROT_WRITE) == 0 {
                (slot as *mut *const c_void).write(replacement);
            }
        }
    }
    Some(())
}

/// Old releases look for the module in `lsmod`.
unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: the arguments are those of `popen`.
    unsafe {
        let asks = CStr::from_ptr(command).to_string_lossy().contains("grep amdgpu");
        libc::popen(if asks { c"echo amdgpu".as_ptr() } else { command }, mode)
    }
}

/// Linux passes the optional `mode` where it would a fixed third argument.
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    // SAFETY: the arguments are those of `open`.
    unsafe {
        let is_driver = CStr::from_ptr(path) == c"/dev/kfd";
        libc::open(if is_driver { c"/dev/null".as_ptr() } else { path }, flags, mode)
    }
}
