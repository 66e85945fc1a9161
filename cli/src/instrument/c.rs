//! The hooks as a library, and the variables that make C and C++ builds use it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::tools::{append, cached, cannot, output};
use crate::failure::Failure;

const FILES: [(&str, &str); 5] = [
    ("hooks.c", include_str!("hooks.c")),
    ("locks.c", include_str!("locks.c")),
    // GCC has no flag that leaves its sanitizer's runtime out, but it finds these first.
    ("libtsan.so", EMPTY_SCRIPT),
    ("libtsan.a", EMPTY_SCRIPT),
    ("libtsan_preinit.o", EMPTY_SCRIPT),
];
/// The functions whose calls the linker sends to the hooks, by its `--wrap`.
const WRAPPED: &str = "memcpy memmove memset __cxa_end_catch \
    _ZNSt15__exception_ptr13exception_ptr10_M_releaseEv _ZNSt13__future_base12_Result_baseD2Ev";
const EMPTY_SCRIPT: &str = "/* A linker script that adds nothing. */\n";

/// A folder with `hooks.o`, and the same in `libhooks.a`.
pub(super) fn build_hooks() -> Result<PathBuf, Failure> {
    cached("hooks", FILES, |folder| {
        let write = |&(name, text): &(&str, &str)| fs::write(folder.join(name), text);
        FILES.iter().try_for_each(write).map_err(cannot("write the hooks"))?;
        let flags = ["-std=gnu11", "-O2", "-fPIC", "-fexceptions", "-fno-builtin", "-c", "hooks.c"];
        output(Command::new("cc").args(flags).current_dir(folder))?;
        output(Command::new("ar").args(["rs", "libhooks.a", "hooks.o"]).current_dir(folder))
            .map(drop)
    })
}

pub(super) fn set_up(command: &mut Command, hooks: &Path) -> Result<(), Failure> {
    let is_one_word = |it: &&str| !it.contains(|c: char| c.is_whitespace() || c == ',');
    let advice = || {
        format!(
            "compiler flags cannot hold the path {}; set XDG_CACHE_HOME to a plainer one",
            hooks.display()
        )
    };
    let hooks = hooks.to_str().filter(is_one_word).ok_or_else(|| Failure::new(advice()))?;
    // GCC warns that its own runtime would ignore fences, and clang knows no such warning.
    let compile = ["-g1", "-fsanitize=thread", "-Wno-unknown-warning-option", "-Wno-tsan"];
    // The undefined symbol takes the hooks out of their archive, wherever on the line that is.
    let wraps = String::from_iter(WRAPPED.split_whitespace().map(|it| format!(",--wrap={it}")));
    let link = [
        format!("-B{hooks}/"),
        format!("-Wl,-u,__tsan_init,{hooks}/libhooks.a{wraps}"),
        "-ldl".into(),
    ];
    for name in ["CFLAGS", "CXXFLAGS"] {
        append(command, name, " ", &compile);
    }
    // For a GPU, the flag would only bring a warning.
    let on_host = compile
        .map(|it| if it.starts_with("-f") { format!("-Xarch_host {it}") } else { it.into() });
    for name in ["HIPFLAGS", "HIPCC_COMPILE_FLAGS_APPEND"] {
        append(command, name, " ", &on_host);
    }
    for name in ["LDFLAGS", "HIPCC_LINK_FLAGS_APPEND"] {
        append(command, name, " ", &link);
    }
    // Only clang reads this, and GCC would refuse the flag. The mark keeps clang from echoing it.
    let is_first = std::env::var_os("CCC_OVERRIDE_OPTIONS").is_none_or(|it| it.is_empty());
    let edit = format!("{}+-fno-sanitize-link-runtime", if is_first { "#" } else { "" });
    // OpenMP would give the hooks to the GPU's code too.
    let for_gpu = "+--start-no-unused-arguments +-Xarch_device +-fno-sanitize=thread +--end-no-unused-arguments";
    append(command, "CCC_OVERRIDE_OPTIONS", " ", &[edit, for_gpu.into()]);
    // For build scripts that compile C for themselves.
    command.env("DOORBELL_HOOKS", format!("{hooks}/libhooks.a"));
    Ok(())
}
