//! Where an instruction is in libc, for the two habits of libc's that a fault must allow for.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use crate::base::module::Module;

/// These load whole vectors, and use nothing past a string's end.
const STRING_FUNCTIONS: [&CStr; 16] = [
    c"strlen",
    c"strnlen",
    c"strchr",
    c"strchrnul",
    c"strrchr",
    c"strcmp",
    c"strncmp",
    c"strcasecmp",
    c"strncasecmp",
    c"strcpy",
    c"stpcpy",
    c"strncpy",
    c"stpncpy",
    c"strcat",
    c"strncat",
    c"strstr",
];

struct Libc {
    code: Range<u64>,
    /// The versions of those functions that this processor runs.
    string_functions: [usize; STRING_FUNCTIONS.len()],
}

static LIBC: OnceLock<Libc> = OnceLock::new();

unsafe extern "C" {
    fn _Unwind_FindEnclosingFunction(address: *mut c_void) -> *mut c_void;
}

pub(super) fn prepare() {
    LIBC.get_or_init(|| {
        // SAFETY: the names are C strings, and libc is never unloaded.
        let string_functions = unsafe {
            let library = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            STRING_FUNCTIONS.map(|name| libc::dlsym(library, name.as_ptr()).addr())
        };
        let code = Module::holding(string_functions[0] as u64).unwrap_or_default().addresses;
        Libc { code, string_functions }
    });
}

pub(super) fn contains(instruction: u64) -> bool {
    LIBC.get().is_some_and(|it| it.code.contains(&instruction))
}

pub(super) fn is_in_string_function(instruction: u64) -> bool {
    // SAFETY: it only looks the address up, which it takes to be a return address.
    let function =
        || unsafe { _Unwind_FindEnclosingFunction((instruction + 1) as *mut c_void) }.addr();
    contains(instruction) && LIBC.get().is_some_and(|it| it.string_functions.contains(&function()))
}
