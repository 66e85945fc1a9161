//! Each allowance for one client's habits, with its reason.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, OnceLock};
use std::{env, fs};

use doorbell_sim::internal::Site;
use libc::FILE;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::base::lock;
use crate::base::module::Module;
use crate::base::sites::{self, Call};

/// HIP drops every kernel that prints or asserts, in silence, unless the link to the host has atomics.
pub(crate) const LINKS_HAVE_ATOMICS: bool = true;

/// ROCr passes over a CPU that can never reach the memory being granted, so clients name one freely.
pub(crate) const PASSES_OVER_CPU: bool = true;

/// Whether HIP or OpenCL makes a copy with this kernel.
pub(crate) fn is_copy_kernel(name: &str) -> bool {
    name.starts_with("__amd_rocclr_copy")
}

/// The program or library that `doorbell-real` is linked into, if there is one.
static RUST_BACKEND: OnceLock<Module> = OnceLock::new();

/// `doorbell-real` returns a trap to its caller as an error, which a Rust test may expect.
pub(crate) fn note_rust_backend(call: Call) {
    let caller = sites::return_addresses(call.caller());
    if let Some(module) = caller.first().copied().and_then(Module::holding) {
        RUST_BACKEND.get_or_init(|| module);
    }
}

/// Whether `doorbell-real` made this call, and not, say, a HIP beside it.
pub(crate) fn is_from_rust_backend(site: Site) -> bool {
    // A driver is not told whose a queue is.
    if crate::base::is_behind_driver() {
        return RUST_BACKEND.get().is_some();
    }
    let (module, callers) = (RUST_BACKEND.get(), sites::return_addresses(site));
    module.zip(callers.first()).is_some_and(|(module, caller)| module.addresses.contains(caller))
}

/// Whether a runtime above HSA made this call, whose threads tell each other of its waits by atomics. Those
/// cannot be seen, so its waits count for all: they are OpenMP's three, OpenCL's, and a HIP that is not traced.
pub(crate) fn hands_over_by_atomics(site: Site) -> bool {
    const MARKS: [&CStr; 5] = [
        c"__tgt_target_kernel",
        c"__tgt_rtl_init_device",
        c"GOMP_OFFLOAD_run",
        c"clIcdGetPlatformIDsKHR",
        c"hipMalloc",
    ];
    static BY_CALLER: Mutex<BTreeMap<u64, bool>> = Mutex::new(BTreeMap::new());
    let Some(&caller) = sites::return_addresses(site).first() else { return true };
    let known = lock(&BY_CALLER).get(&caller).copied();
    known.unwrap_or_else(|| {
        let call = Call::new("", caller);
        let is_runtime = call.is_from_library() && MARKS.iter().any(|it| call.caller_defines(it));
        *lock(&BY_CALLER).entry(caller).or_insert(is_runtime)
    })
}

/// Old releases of `rocminfo` look for the GPU's driver in the output of `lsmod`.
///
/// This redirects the import of `popen` in that one program, and does nothing in any other.
pub(crate) fn show_rocminfo_a_driver() -> Option<()> {
    let path = env::current_exe().ok()?;
    if !path.file_name()?.as_bytes().starts_with(b"rocminfo") {
        return None;
    }
    let bytes = fs::read(path).ok()?;
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).ok()?;
    let symbols = file.dynamic_symbol_table()?;
    for (offset, relocation) in file.dynamic_relocations()? {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        if symbols.symbol_by_index(index).ok()?.name().ok()? != "popen" {
            continue;
        }
        let slot = (Module::main().bias + offset) as usize;
        let page_size = rustix::param::page_size();
        // SAFETY: the loader put a function's address in this slot of the running program, and the
        // replacement has the same signature. `main` has not begun, so nothing is calling it.
        unsafe {
            let page = (slot - slot % page_size) as *mut c_void;
            if libc::mprotect(page, page_size, libc::PROT_READ | libc::PROT_WRITE) == 0 {
                (slot as *mut *const c_void).write(popen as *const c_void);
            }
        }
    }
    Some(())
}

unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: the arguments are those of `popen`.
    unsafe {
        let asks = CStr::from_ptr(command).to_string_lossy().contains("grep amdgpu");
        libc::popen(if asks { c"echo amdgpu".as_ptr() } else { command }, mode)
    }
}
