//! The function table, filled from a library at run time.

use core::ffi::CStr;
use core::fmt;

use crate::*;

/// A library lacks the named function, which every ROCr since 5.2 has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingFunction(pub &'static str);

impl fmt::Display for MissingFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it has no function `{}`", self.0)
    }
}

impl core::error::Error for MissingFunction {}

macro_rules! field {
    (required $function:ty) => { $function };
    (optional $function:ty) => { Option<$function> };
}

macro_rules! value {
    (required $name:ident $found:ident) => {
        $found.ok_or(MissingFunction(stringify!($name)))?
    };
    (optional $name:ident $found:ident) => {
        $found
    };
}

macro_rules! functions {
    ($($need:ident fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {
        /// A pointer to each function of an HSA library; an `Option` where it may be absent.
        #[derive(Clone, Copy)]
        #[non_exhaustive]
        pub struct Functions {
            $(
                #[doc = concat!("`", stringify!($name), "` in the C header.")]
                pub $name: field!($need unsafe extern "C" fn($($argument: $type),*) $(-> $output)?),
            )*
        }

        impl Functions {
            /// Fills the table from `find`, which gives a symbol's address, or null, as `dlsym` does.
            ///
            /// # Safety
            ///
            /// Each address must be that of the HSA function of that name, and must stay valid for
            /// as long as the table is used.
            pub unsafe fn load(mut find: impl FnMut(&CStr) -> *mut c_void) -> Result<Self, MissingFunction> {
                Ok(Self {
                    $($name: {
                        type Function = unsafe extern "C" fn($($type),*) $(-> $output)?;
                        let address = find(const { c_name(concat!(stringify!($name), "\0")) });
                        // SAFETY: the caller vouches for the signature, and null is `None`.
                        let found = unsafe { core::mem::transmute::<*mut c_void, Option<Function>>(address) };
                        value!($need $name found)
                    },)*
                })
            }
        }
    };
}

crate::for_each_function!(functions);

impl fmt::Debug for Functions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Functions").finish_non_exhaustive()
    }
}

const fn c_name(name: &str) -> &CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a function's name must end in its only NUL"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without(absent: &CStr) -> Result<Functions, MissingFunction> {
        extern "C" fn never_called() {}
        let find = |name: &CStr| {
            if name == absent { core::ptr::null_mut() } else { never_called as *mut c_void }
        };
        // SAFETY: nothing is called through the table.
        unsafe { Functions::load(find) }
    }

    #[test]
    fn a_required_function_is_named_when_absent() {
        assert_eq!(without(c"hsa_queue_create").unwrap_err(), MissingFunction("hsa_queue_create"));
    }

    #[test]
    fn a_newer_function_may_be_absent() {
        let functions = without(c"hsa_amd_vmem_map").unwrap();
        assert!(functions.hsa_amd_vmem_map.is_none() && functions.hsa_amd_vmem_unmap.is_some());
    }
}
