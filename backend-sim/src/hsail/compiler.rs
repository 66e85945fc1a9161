//! Finds and runs `gccbrig`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use doorbell::{Error, ErrorKind, Result};

use super::{FINALIZATION_FAILED, FINALIZE, refusal};
use crate::base::{out_of_resources, printable};

/// GCC 12 dropped the front end, and older ones pass a work-item its state in another layout.
const PROGRAM: &str = "gccbrig-11";
const ABSENT: &str = "`gccbrig-11` is not on PATH; install the packages gccbrig-11 and \
    libhsail-rt-11-dev, and hsail-tools for HSAIL text";

/// Every query of an agent asks, so the search is made once.
static COMPILER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let runs = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let found =
        std::env::split_paths(&std::env::var_os("PATH")?).map(|it| it.join(PROGRAM)).find(runs);
    std::path::absolute(found?).ok()
});

/// The compiler, or what to install.
pub(crate) fn availability() -> Result<&'static Path, &'static str> {
    COMPILER.as_deref().ok_or(ABSENT)
}

/// Makes one shared library of `modules`.
pub(super) fn compile(modules: &[Vec<u8>]) -> Result<Vec<u8>> {
    let compiler =
        availability().map_err(|why| Error::new(ErrorKind::Unsupported, FINALIZE, why))?;
    let refused = |error| out_of_resources(FINALIZE, &error);
    let folder = tempfile::tempdir().map_err(refused)?;
    let mut command = Command::new(compiler);
    command.args([
        "-shared",
        "-fPIC",
        "-O1",
        "-fwrapv",
        "-ffp-contract=off",
        "-w",
        "-o",
        "kernels.so",
    ]);
    // `library` replaces some imports once they are bound.
    command.arg("-Wl,-z,now,-z,norelro");
    for (index, module) in modules.iter().enumerate() {
        let name = format!("{index}.brig");
        std::fs::write(folder.path().join(&name), module).map_err(refused)?;
        command.arg(name);
    }
    command.current_dir(folder.path()).env_remove("LD_PRELOAD").env("LC_ALL", "C");
    let output = command.stdin(Stdio::null()).output().map_err(refused)?;
    if output.status.success() {
        return std::fs::read(folder.path().join("kernels.so")).map_err(refused);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    if said.contains("-lhsail-rt") {
        return Err(Error::new(
            ErrorKind::Unsupported,
            FINALIZE,
            "install the package libhsail-rt-11-dev",
        ));
    }
    // After an internal error come a backtrace and a plea for a bug report.
    let said =
        said.lines().take_while(|line| !line.starts_with("0x") && !line.starts_with("Please"));
    let said = said.take(8).collect::<Vec<_>>().join(" ");
    Err(refusal(FINALIZATION_FAILED, format!("`{PROGRAM}` failed: {}", printable(&said))))
}
