//! Running compilers, and keeping what they make.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::failure::Failure;

/// A folder that `make` fills once for each `key`. It lasts, since builds refer to it.
pub(super) fn cached(
    name: &str,
    key: impl Hash,
    make: impl FnOnce(&Path) -> Result<(), Failure>,
) -> Result<PathBuf, Failure> {
    let home = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let home = home.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = home.ok_or_else(|| Failure::new("set HOME or XDG_CACHE_HOME"))?.join("doorbell");
    let mut hasher = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), key).hash(&mut hasher);
    let folder = cache.join(format!("{name}-{:016x}", hasher.finish()));
    if !folder.exists() {
        let refuse = |error| Failure::new(format!("cannot write to {}: {error}", cache.display()));
        fs::create_dir_all(&cache).map_err(refuse)?;
        let draft = tempfile::tempdir_in(&cache).map_err(refuse)?;
        make(draft.path())?;
        // Another run may have made it meanwhile.
        fs::rename(&draft, &folder)
            .or_else(|it| if folder.exists() { Ok(()) } else { Err(refuse(it)) })?;
    }
    Ok(folder)
}

/// What a tool prints, if it succeeds.
pub(super) fn output(command: &mut Command) -> Result<String, Failure> {
    let name = command.get_program().display().to_string();
    let output =
        command.output().map_err(|error| Failure::new(format!("cannot run {name}: {error}")))?;
    if !output.status.success() {
        return Err(Failure::new(format!(
            "{name} failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// Adds `flags` to those that the variable `name` already holds.
pub(super) fn append<S: AsRef<OsStr>>(
    command: &mut Command,
    name: &str,
    separator: &str,
    flags: &[S],
) {
    let earlier = env::var_os(name).filter(|it| !it.is_empty());
    let all = Vec::from_iter(earlier.as_deref().into_iter().chain(flags.iter().map(AsRef::as_ref)));
    command.env(name, all.join(OsStr::new(separator)));
}

pub(super) fn cannot(action: &'static str) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::new(format!("cannot {action}: {error}"))
}
