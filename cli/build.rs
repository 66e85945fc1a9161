//! Links the `doorbell-hsa` target as a shared library.
//!
//! `cargo install` delivers only `[[bin]]` targets, so the library has to pose as one.

use std::path::PathBuf;
use std::{env, fs};

/// Clients that were linked against ROCr ask for each symbol under this version.
///
/// `free`, `sigaction`, `signal` and `__sysv_signal` must have no version, so that they can stand in
/// for libc's. A script cannot say that, so `local` covers every other name without matching them.
const VERSION_SCRIPT: &str = "ROCR_1 {
    global: hsa_*; _amdgpu_r_debug;
    local: [a-egi-rt-zA-Z]*; f[a-qs-z]*; _[a-zA-Z]*; __[a-rt-z]*; s[a-hj-z]*;
};
";

/// The library's calls to any other of its own symbols are bound as it is linked. Its blocks must go
/// back to whichever allocator gave them, which may be the program's.
const REPLACEABLE: &str = "{ free; };";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let script = folder.join("exports.map");
    fs::write(&script, VERSION_SCRIPT).expect("OUT_DIR is writable");
    let list = folder.join("replaceable.list");
    fs::write(&list, REPLACEABLE).expect("OUT_DIR is writable");
    for argument in [
        "-nostartfiles",
        "-Wl,--no-pie,-shared",
        "-Wl,-soname,libhsa-runtime64.so.1",
        // Clients unload the library while its threads and signal handlers are still in place.
        "-Wl,-z,nodelete",
        // Unlike `-Wl`, this leaves a comma in the path alone.
        "-Xlinker",
        &format!("--version-script={}", script.display()),
        "-Xlinker",
        &format!("--dynamic-list={}", list.display()),
    ] {
        println!("cargo::rustc-link-arg-bin=doorbell-hsa={argument}");
    }
}
