//! Each allowance for one client's habits, with its reason.

use std::ffi::{CStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{env, fs};

use doorbell_sim::internal::Site;
use doorbell_sim::{Finding, Hazard};
use libc::FILE;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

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
    let (module, callers) = (RUST_BACKEND.get(), sites::return_addresses(site));
    module.zip(callers.first()).is_some_and(|(module, caller)| module.addresses.contains(caller))
}

/// A fault in one of ROCm's own kernels, which no program can avoid.
pub(crate) struct Known {
    hazard: Hazard,
    /// How the kernel's name starts.
    kernel: &'static str,
    /// Part of the finding's message.
    says: &'static str,
    pub(crate) description: &'static str,
}

const KNOWN: [Known; 3] = [
    Known {
        hazard: Hazard::GlobalRace,
        kernel: "__amd_rocclr_initHeap",
        says: "",
        description: "HIP 6.0 to 6.3 set up the device heap with a kernel in which one wave fills in a header \
            while the others clear it. ROCm 6.4 adds the barrier",
    },
    Known {
        hazard: Hazard::GridLimits,
        kernel: "__amd_rocclr_",
        says: "was compiled for at most 256 work-items",
        description: "HIP 6.0 to 7.2 compile their copy kernel for 256 work-items and launch it with more, \
            which it does not mind",
    },
    Known {
        hazard: Hazard::MissingWaitcnt,
        kernel: "Cijk_",
        says: "this instruction reads a",
        description: "rocBLAS 7.2's dgemm kernels zero their sums with reads of LDS, and do not wait for those \
            when alpha or K is 0. Dozens of instructions lie between",
    },
];

/// The known fault that a finding shows. A kernel of the program's own may have any name, so this
/// holds only in a process that has ROCm's runtime for HIP or OpenCL.
pub(crate) fn known_fault(finding: &Finding) -> Option<&'static Known> {
    let kernel = finding.kernel.as_deref()?;
    let shows = |it: &&Known| {
        it.hazard == finding.hazard
            && kernel.starts_with(it.kernel)
            && finding.message.contains(it.says)
    };
    let has_runtime = || {
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        ["/libamdhip64", "/libamdocl64"]
            .iter()
            .any(|it| String::from_utf8_lossy(&maps).contains(it))
    };
    static HAS_RUNTIME: OnceLock<bool> = OnceLock::new();
    KNOWN.iter().find(shows).filter(|_| *HAS_RUNTIME.get_or_init(has_runtime))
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
