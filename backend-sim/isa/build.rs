//! Optimises the emulator even where the build that depends on it is not optimised.
//!
//! Unoptimised, a kernel takes up to a hundred times as long. Only the top of a workspace may set a
//! profile, so a library cannot ask Cargo for more. At `opt-level` 0 this script therefore has Cargo
//! build the crate again, in a profile of its own, and `lib.rs` exports that copy's items in place
//! of its own. At any other level it does nothing.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() {
    println!("cargo::rustc-check-cfg=cfg(has_optimised_copy)");
    println!("cargo::rerun-if-changed=build.rs");
    // Neither Miri nor docs.rs links machine code, and `doorbell instrument` chooses each crate's flags.
    let has_no_use = ["CARGO_CFG_MIRI", "DOCS_RS", "DOORBELL_RUSTC_WRAPPER"];
    if variable("OPT_LEVEL") != "0" || has_no_use.iter().any(|name| env::var_os(name).is_some()) {
        return;
    }
    println!("cargo::rerun-if-changed=src");
    let out = PathBuf::from(variable("OUT_DIR"));
    match build_copy(&out.join("optimised")) {
        Ok(folders) => {
            folders.iter().for_each(|it| println!("cargo::rustc-link-search=all={}", it.display()));
            println!("cargo::rustc-cfg=has_optimised_copy");
            if let Err(error) = folders.iter().try_for_each(|it| show_to_rustdoc(it, &out)) {
                println!("cargo::warning=rustdoc will not find doorbell's emulator: {error}");
            }
        }
        Err(error) => {
            println!("cargo::warning=doorbell's emulator is unoptimised, so kernels will be slow.");
            println!("cargo::warning=Set opt-level = 3 in [profile.dev.package.doorbell-isa].");
            error.to_string().lines().for_each(|line| println!("cargo::warning={line}"));
        }
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// Cargo gives rustdoc no search path of a build script's, so the libraries are linked into the one
/// folder that it does search. Their names have hashes that differ from the outer build's.
fn show_to_rustdoc(folder: &Path, out: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| {
        let entry = entry?;
        let link = out.join("../../../deps").join(entry.file_name());
        _ = fs::remove_file(&link);
        fs::hard_link(entry.path(), link)
    })
}

/// Builds a crate that exports all of this one under another name. Returns where its libraries are,
/// and the procedural macros that they used.
fn build_copy(folder: &Path) -> io::Result<[PathBuf; 2]> {
    let manifest = format!(
        r#"[package]
name = "doorbell-isa-optimised"
edition = "2024"

[lib]
path = "lib.rs"

[dependencies]
doorbell-isa = {{ path = {:?} }}

[workspace]
resolver = "3"

[profile.optimised]
inherits = "release"
opt-level = 3
lto = false
panic = "unwind"
"#,
        variable("CARGO_MANIFEST_DIR")
    );
    // Libraries of an earlier build could be taken for this one's.
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::write(folder.join("lib.rs"), "pub use doorbell_isa::*;\n")?;
    let (target, built) = (variable("TARGET"), folder.join("target"));
    // The outer build has fetched the same dependencies, and holds the lock on its own folders.
    let output = Command::new(variable("CARGO"))
        .args(["build", "--offline", "--profile", "optimised", "--target", &target])
        .current_dir(folder)
        .envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|name| (name, &built)))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    Ok([built.join(target), built].map(|it| it.join("optimised/deps")))
}
