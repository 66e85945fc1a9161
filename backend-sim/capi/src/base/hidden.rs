//! Functions that this library's exports stand in front of.

use std::ffi::{CStr, CString, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock};

use super::module::Module;
use super::sites::{self, Call};

/// libc's function of some name, or that of a sanitizer which was loaded later.
pub(crate) struct Hidden {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Hidden {
    pub(crate) const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Nothing is found if libc was loaded ahead of this library, and then `in_libc` serves.
    pub(crate) fn find(&self, in_libc: impl FnOnce() -> *mut c_void) -> *mut c_void {
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name is a C string.
            let next = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
            self.address.store(if next.is_null() { in_libc() } else { next }, Relaxed);
        }
        self.address.load(Relaxed)
    }

    /// As [`Hidden::find_anywhere`], for a function of condition variables. Before glibc 2.36, `dlsym`
    /// gives the version for the layout that they had before 2.3.2.
    pub(crate) fn find_condition_function(&self) -> *mut c_void {
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the names are C strings.
            let of = |version: &CStr| unsafe {
                libc::dlvsym(libc::RTLD_NEXT, self.name.as_ptr(), version.as_ptr())
            };
            // SAFETY: as above.
            let next = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
            let has_versions =
                cfg!(target_arch = "x86_64") && self.name != c"pthread_cond_clockwait";
            if has_versions && next == of(c"GLIBC_2.2.5") {
                self.address.store(of(c"GLIBC_2.3.2"), Relaxed);
            }
        }
        self.find_anywhere()
    }

    /// As [`Hidden::find`], for a function that libc has under no second name.
    pub(crate) fn find_anywhere(&self) -> *mut c_void {
        // SAFETY: the names are C strings, and libc is never unloaded.
        self.find(|| unsafe {
            libc::dlsym(
                libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD),
                self.name.as_ptr(),
            )
        })
    }
}

/// A function of a library that a process may have several copies of, or none, such as OpenMP's runtime.
pub(crate) struct HiddenFromCaller {
    name: &'static CStr,
    /// The definition in the global scope, which every caller would have got.
    global: AtomicPtr<c_void>,
    /// Otherwise, the code of each library that has called, and the definition among its dependencies.
    local: RwLock<Vec<(Range<u64>, usize)>>,
}

impl HiddenFromCaller {
    pub(crate) const fn new(name: &'static CStr) -> Self {
        Self { name, global: AtomicPtr::new(ptr::null_mut()), local: RwLock::new(Vec::new()) }
    }

    /// What `call` would have reached but for this library, or null.
    #[inline]
    pub(crate) fn find(&self, call: Call) -> *mut c_void {
        let global = self.global.load(Relaxed);
        if global.is_null() { self.search(call.return_address) } else { global }
    }

    fn search(&self, caller: u64) -> *mut c_void {
        let local = self.local.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = local.iter().find(|it| it.0.contains(&caller)) {
            return known.1 as *mut c_void;
        }
        drop(local);
        // SAFETY: the name is a C string.
        let global = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
        if !global.is_null() {
            self.global.store(global, Relaxed);
            return global;
        }
        if let Some((module, found)) = Module::holding(caller).zip(self.within(caller)) {
            let mut local = self.local.write().unwrap_or_else(PoisonError::into_inner);
            local.push((module.addresses, found as usize));
            return found;
        }
        // A tail call leaves the return address in another library, so then any definition will do.
        let mut modules = Module::all().into_iter();
        modules.find_map(|it| self.within(it.addresses.start)).unwrap_or(ptr::null_mut())
    }

    /// The definition among the dependencies of the library that holds `address`.
    fn within(&self, address: u64) -> Option<*mut c_void> {
        let path = CString::new(sites::module_of(address)?).ok()?;
        // SAFETY: both are C strings, and `NOLOAD` runs no code.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let found = libc::dlsym(ptr::NonNull::new(handle)?.as_ptr(), self.name.as_ptr());
            let is_found = !found.is_null() && !Module::ours().addresses.contains(&(found as u64));
            // Otherwise the handle stays open, so that what is remembered of the library stays true.
            if !is_found {
                libc::dlclose(handle);
            }
            is_found.then_some(found)
        }
    }
}
