//! A library that `gccbrig` made, opened in this process.

use std::error::Error;
use std::ffi::c_void;
use std::io::Write;
use std::sync::Arc;

use doorbell::Address;
use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::launch::{self, Body, Kernel};

/// Code and variables, which last as long as this does.
pub(crate) struct Library(unix::Library);

type Described = Option<(Body, bool, u32)>;

/// A kernel's exported function only hands its body to the runtime. This takes it instead.
extern "C" fn describe<const WHOLE_GROUP: bool>(
    body: Body,
    answer: &mut Described,
    _group: *mut u8,
    offset: u32,
) {
    *answer = Some((body, WHOLE_GROUP, offset));
}

impl Library {
    /// GCC's runtime keeps its fibers in globals and exits on an error, so it is left only the
    /// arithmetic: the imports that hold state are pointed at `launch`.
    pub(super) fn open(bytes: &[u8]) -> Result<Self, Box<dyn Error>> {
        let mut file =
            tempfile::Builder::new().prefix("doorbell-hsail").suffix(".so").tempfile()?;
        file.write_all(bytes)?;
        // SAFETY: the library is what `compiler` made, and BRIG cannot express an initialiser.
        let library =
            Self(unsafe { unix::Library::open(Some(file.path()), RTLD_NOW | RTLD_LOCAL)? });
        let elf = ElfFile64::<object::Endianness>::parse(bytes)?;
        let Some(symbols) = elf.dynamic_symbol_table() else { return Ok(library) };
        let base = symbols
            .symbols()
            .filter(|it| it.is_definition())
            .find_map(|symbol| Some(library.address(symbol.name().ok()?)?.0 - symbol.address()));
        let Some(base) = base else { return Ok(library) };
        for (offset, relocation) in elf.dynamic_relocations().into_iter().flatten() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let ours = match symbols.symbol_by_index(index)?.name()?.strip_prefix("__hsail_") {
                Some("launch_kernel") => Some(describe::<false> as *const ()),
                Some("launch_wg_function") => Some(describe::<true> as *const ()),
                other => other.and_then(launch::builtin),
            };
            if let Some(function) = ours {
                // SAFETY: this is a slot of the library's offset table, which was linked to stay
                // writable, and none of its code runs yet.
                unsafe { ((base + offset) as *mut *const ()).write(function) };
            }
        }
        Ok(library)
    }

    pub(super) fn address(&self, name: &str) -> Option<Address> {
        // SAFETY: only the address is taken.
        let symbol = unsafe { self.0.get::<*mut c_void>(name) }.ok()?;
        Some(Address(symbol.into_raw() as u64))
    }

    /// Says where a variable is that the program only declares. An unused one may have no pointer.
    pub(super) fn define(&self, name: &str, address: Address) {
        if let Some(pointer) = self.address(&format!("__phsa.host_def.{name}")) {
            // SAFETY: the symbol is a pointer in writable data, and no kernel runs yet.
            unsafe { (pointer.0 as *mut u64).write(address.0) };
        }
    }

    pub(super) fn kernel(self: &Arc<Self>, name: &str) -> Option<Kernel> {
        let mut described = None;
        // SAFETY: a kernel's exported function passes its two arguments on to `describe`.
        unsafe {
            let launcher =
                self.0.get::<unsafe extern "C" fn(&mut Described, *mut u8)>(name).ok()?;
            launcher(&mut described, std::ptr::null_mut());
        }
        let (body, whole_group, group_offset) = described?;
        Some(Kernel { body, whole_group, group_offset, _library: self.clone() })
    }
}
