//! Functions that this library's exports stand in front of.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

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
