//! Asks the dynamic loader which HSA library a program would get.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use doorbell_capi::session::Settings;

use crate::failure::Failure;
use crate::run::sandbox::{Rocr, SONAME, Sandbox};

/// Libraries that open the HSA library themselves, once the program runs.
const OPENERS: [(&str, &str); 2] =
    [("libomptarget", "LLVM's OpenMP runtime"), ("libgomp", "GCC's OpenMP runtime")];

/// The file that a shell would run.
pub(crate) fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(PathBuf::from(name)).filter(|path| path.is_file());
    }
    let is_program = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders)
        .map(|folder| Path::new(".").join(folder).join(name))
        .find(is_program)
}

/// What there is to say of the program, a line at a time.
pub(super) fn examine(program: &Path, simulator: Option<&Path>) -> Result<Vec<String>, Failure> {
    let unreadable = |error| Failure::new(format!("cannot read {}: {error}", program.display()));
    let file = File::open(program).map_err(unreadable)?;
    let mode = file.metadata().map_err(unreadable)?.permissions().mode();
    let mut start = Vec::new();
    BufReader::new(file.take(256)).read_until(b'\n', &mut start).map_err(unreadable)?;
    if let Some(interpreter) = start.strip_prefix(b"#!") {
        return Ok(vec![
            format!("is a script for {}", String::from_utf8_lossy(interpreter).trim()),
            "under `doorbell run`, whatever it starts or loads gets the simulator".into(),
        ]);
    }
    if !start.starts_with(b"\x7fELF") {
        return Err(Failure::new(format!("{} is not a program", program.display())));
    }
    let Some(plain) = Listing::of(program, Command::new("ldd"))? else {
        return Ok(vec!["is linked statically, or for another machine, so `doorbell run` cannot give it the simulator".into()]);
    };

    let mut lines = vec![plain.describe()];
    let missing = plain.libraries.iter().filter(|(name, path)| path.is_none() && name != SONAME);
    lines.extend(missing.map(|(name, _)| format!("needs {name}, which the loader cannot find")));
    if mode & 0o6000 != 0 {
        lines.push("is set-user-ID or set-group-ID, so the loader ignores `doorbell run`".into());
    } else if let Some(simulator) = simulator {
        let sandbox = Sandbox::new(&Rocr::DropIn, &Settings::default())?;
        let listing = Listing::of(program, sandbox.command(OsStr::new("ldd")))?;
        // Once the simulator is preloaded, the loader has no need to look for the name.
        lines.push(match listing.as_ref().and_then(Listing::hsa_library) {
            Some(Some(path)) if fs::canonicalize(path).ok().as_deref() != Some(simulator) => {
                format!("under `doorbell run`, it still gets {path}; is that in LD_PRELOAD?")
            }
            _ => "under `doorbell run`, it gets the simulator, which is preloaded".into(),
        });
    }
    Ok(lines)
}

/// What the loader says when it lists a program's libraries in place of running it.
struct Listing {
    /// Each library's name, and its file if one was found.
    libraries: Vec<(String, Option<String>)>,
    /// The last place where it looked for the HSA library.
    source: Option<String>,
}

impl Listing {
    fn of(program: &Path, mut ldd: Command) -> Result<Option<Self>, Failure> {
        ldd.arg("--").arg(program).env("LD_DEBUG", "libs").env_remove("LD_DEBUG_OUTPUT");
        let output = ldd.env("LC_ALL", "C").output();
        let output = output.map_err(|error| Failure::new(format!("cannot run `ldd`: {error}")))?;
        // `ldd` sends the loader's log to stdout too.
        let text = String::from_utf8_lossy(&output.stdout);
        let is_dynamic = output.status.success() && !text.contains("statically linked");
        Ok(is_dynamic.then(|| Self::parse(&text)))
    }

    fn parse(text: &str) -> Self {
        let library = |line: &str| {
            let line = line.trim().rsplit_once(" (0x").map_or(line.trim(), |(start, _)| start);
            match line.split_once(" => ") {
                Some((name, path)) => (name.into(), (path != "not found").then(|| path.into())),
                None => (line.rsplit('/').next().unwrap_or(line).into(), Some(line.into())),
            }
        };
        let search =
            text.lines().skip_while(|line| !line.contains(&format!("find library={SONAME}")));
        let search = search.skip(1).take_while(|line| !line.contains("find library="));
        let place = |line: &str| match line.split_once("\t\t(") {
            Some((_, place)) => place.strip_suffix(')').map(str::to_owned),
            None => line.contains("search cache=").then(|| "the loader's cache".into()),
        };
        Self {
            libraries: text.lines().filter(|line| line.starts_with('\t')).map(library).collect(),
            source: search.filter_map(place).last(),
        }
    }

    fn hsa_library(&self) -> Option<Option<&str>> {
        self.libraries.iter().find(|(name, _)| name == SONAME).map(|(_, path)| path.as_deref())
    }

    fn describe(&self) -> String {
        let links = |prefix| self.libraries.iter().any(|(name, _)| name.starts_with(prefix));
        match self.hsa_library() {
            Some(Some(path)) => {
                let source = self.source.as_deref().unwrap_or("LD_PRELOAD");
                format!("by itself, it loads {path}, found through {source}")
            }
            Some(None) => format!("by itself, it does not start: the loader cannot find {SONAME}"),
            None => match OPENERS.iter().find(|(prefix, _)| links(prefix)) {
                Some((_, opener)) => format!(
                    "by itself, it leaves {opener} to open the HSA library from the loader's \
                     path, and computes on the host if that finds no GPU"
                ),
                None => format!("does not link {SONAME}, though it may open it while it runs"),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_that_served_is_the_last_one_searched() {
        let list = "\tlibhsa-runtime64.so.1 => /a b/libhsa-runtime64.so.1 (0x7f00)\n\tlibx.so => not found\n";
        let log = "1:\tfind library=libhsa-runtime64.so.1 [0]; searching\n\
                   1:\t search path=/x\t\t(LD_LIBRARY_PATH)\n\
                   1:\t search path=/a b\t\t(RUNPATH from file ./app)\n\
                   1:\tfind library=libx.so [0]; searching\n\
                   1:\t search cache=/etc/ld.so.cache\n";
        let listing = Listing::parse(&format!("{log}{list}"));
        assert_eq!(
            listing.describe(),
            "by itself, it loads /a b/libhsa-runtime64.so.1, found through RUNPATH from file ./app"
        );
        assert_eq!(listing.libraries[1], ("libx.so".into(), None));
    }
}
