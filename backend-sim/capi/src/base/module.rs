//! Where the program and its libraries are loaded.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

/// The program, or one shared library.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Module {
    /// What the loader added to the addresses in the file.
    pub(crate) bias: u64,
    pub(crate) addresses: Range<u64>,
}

impl Module {
    #[inline]
    pub(crate) fn main() -> &'static Self {
        static PROGRAM: OnceLock<Module> = OnceLock::new();
        PROGRAM.get_or_init(|| Self::all().into_iter().next().unwrap_or_default())
    }

    /// This library.
    pub(crate) fn ours() -> &'static Self {
        static LIBRARY: OnceLock<Module> = OnceLock::new();
        LIBRARY.get_or_init(|| Self::holding(Self::ours as *const () as u64).unwrap_or_default())
    }

    pub(crate) fn holding(address: u64) -> Option<Self> {
        Self::all().into_iter().find(|it| it.addresses.contains(&address))
    }

    /// Whether the path of some shared library has `name` in it.
    pub(crate) fn is_loaded(name: &CStr) -> bool {
        unsafe extern "C" fn has(
            info: *mut libc::dl_phdr_info,
            _: usize,
            name: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes one object, and both names are C strings.
            unsafe { (!libc::strstr((*info).dlpi_name, name.cast()).is_null()).into() }
        }
        // SAFETY: the callback only reads its data, as a C string.
        unsafe { libc::dl_iterate_phdr(Some(has), name.as_ptr().cast_mut().cast()) != 0 }
    }

    /// The program comes first.
    pub(super) fn all() -> Vec<Self> {
        let mut all = Vec::new();
        // SAFETY: the callback takes its data for the vector that it is.
        unsafe { libc::dl_iterate_phdr(Some(Self::add), (&raw mut all).cast()) };
        all
    }

    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object, with that many headers, and `all` gave `to`.
        let (bias, headers, all) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            ((*info).dlpi_addr, headers, &mut *to.cast::<Vec<Self>>())
        };
        let loaded = || headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let start = loaded().map(|header| header.p_vaddr).min().unwrap_or(0);
        let end = loaded().map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0);
        all.push(Self { bias, addresses: bias.wrapping_add(start)..bias.wrapping_add(end) });
        0
    }
}
