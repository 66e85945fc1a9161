//! Cargo's variables, and the sysroot that they name.

use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use super::rust_std;
use super::tools::{append, cached, cannot, output};
use crate::failure::Failure;

const WRAPPER: &str = include_str!("rustc.sh");
/// The sysroot's archives that get hooks, std's first. A program may run the atomics of the first two. From the
/// others, most of which are optimised for size, it borrows copies of generic code such as `copy_from_slice`.
const CRATES: [&str; 8] = [
    "libstd-",
    "liballoc-",
    "libtest-",
    "libaddr2line-",
    "libgimli-",
    "libminiz_oxide-",
    "libobject-",
    "librustc_demangle-",
];

pub(super) fn set_up(command: &mut Command, hooks: &Path) -> Result<(), Failure> {
    let rustc = || Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    // With no compiler, nothing of Rust's can be built anyway.
    let Ok(version) = output(rustc().arg("-vV")) else { return Ok(()) };
    let real = output(rustc().arg("--print=sysroot"))?;
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    let host = host.ok_or_else(|| Failure::new("`rustc -vV` names no host"))?;
    let sysroot = cached("rust", (&version, &real, hooks, WRAPPER, CRATES), |folder| {
        let libraries = mirror(Path::new(&real), folder, host).map_err(cannot("make a sysroot"))?;
        rust_std::instrument(Path::new(&real), &libraries, hooks)?;
        let script =
            fs::File::options().write(true).create_new(true).mode(0o755).open(folder.join("rustc"));
        script.and_then(|mut it| it.write_all(WRAPPER.as_bytes())).map_err(cannot("write a script"))
    })?;

    let wrapper = sysroot.join("rustc");
    if env::var_os("RUSTC_WRAPPER").is_some_and(|it| it == wrapper) {
        return Ok(());
    }
    command.env("DOORBELL_RUSTC_WRAPPER", env::var_os("RUSTC_WRAPPER").unwrap_or_default());
    command.env("RUSTC_WRAPPER", wrapper);
    // Only with a target does cargo tell the program's crates from those that run in the build.
    command.env("CARGO_BUILD_TARGET", host);
    // Cargo does not rebuild for a new wrapper, so these builds are kept apart.
    let folder =
        target_folder()?.join("instrumented").join(sysroot.file_name().unwrap_or_default());
    command.env("CARGO_TARGET_DIR", &folder).env("CARGO_BUILD_BUILD_DIR", &folder);
    // A search forks, and its children must not find a lock that another test's thread held.
    command.env("RUST_TEST_THREADS", env::var_os("RUST_TEST_THREADS").unwrap_or("1".into()));
    let flags = [
        &format!("--sysroot={}", sysroot.display()),
        "-Cdebuginfo=line-tables-only",
        "-Cpasses=forceattrs",
        "-Cpasses=tsan",
        "-Cllvm-args=-force-attribute=sanitize_thread",
        "-Cllvm-args=-tsan-distinguish-volatile",
    ];
    let plain = env::var("RUSTDOCFLAGS")
        .ok()
        .filter(|_| env::var_os("CARGO_ENCODED_RUSTDOCFLAGS").is_none());
    let flags = Vec::from_iter(plain.iter().flat_map(|it| it.split_whitespace()).chain(flags));
    append(command, "CARGO_ENCODED_RUSTDOCFLAGS", "\x1f", &flags);
    Ok(())
}

/// Where cargo would build from here.
fn target_folder() -> Result<PathBuf, Failure> {
    let metadata =
        output(Command::new("cargo").args(["metadata", "--no-deps", "--format-version=1"]));
    let metadata = metadata.ok().and_then(|it| serde_json::from_str::<serde_json::Value>(&it).ok());
    let folder = metadata.and_then(|it| it["target_directory"].as_str().map(PathBuf::from));
    let folder = folder.or_else(|| env::var_os("CARGO_TARGET_DIR").map(PathBuf::from));
    std::path::absolute(folder.unwrap_or("target".into())).map_err(cannot("find the target folder"))
}

/// Fills `copy` with links to the sysroot `real`. Returns the archives that it copies instead, which
/// are those of [`CRATES`].
fn mirror(real: &Path, copy: &Path, host: &str) -> io::Result<Vec<PathBuf>> {
    let (mut inner, mut libraries) = (PathBuf::new(), CRATES.map(|_| None));
    for next in ["lib", "rustlib", host, "lib", ""] {
        fs::create_dir_all(copy.join(&inner))?;
        for entry in fs::read_dir(real.join(&inner))? {
            let entry = entry?;
            let (name, link) = (entry.file_name(), copy.join(&inner).join(entry.file_name()));
            let archive = name.to_str().filter(|it| next.is_empty() && it.ends_with(".rlib"));
            if let Some(index) =
                CRATES.iter().position(|it| archive.is_some_and(|name| name.starts_with(it)))
            {
                fs::write(libraries[index].insert(link), fs::read(entry.path())?)?;
            } else if name != next {
                symlink(entry.path(), link)?;
            }
        }
        inner.push(next);
    }
    let missing =
        || io::Error::other(format!("{} has no standard library for {host}", real.display()));
    libraries[0].as_ref().ok_or_else(missing)?;
    Ok(libraries.into_iter().flatten().collect())
}
