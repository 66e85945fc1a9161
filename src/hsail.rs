//! HSAIL modules, as text or assembled.

use std::borrow::Cow;
use std::io;
use std::process::{Command, Stdio};

use crate::{Error, ErrorKind, Result};

/// An HSAIL module for [`Runtime::finalize`](crate::Runtime::finalize).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Hsail<'a> {
    /// Source text, which needs the `HSAILasm` program.
    Text(&'a str),
    /// An assembled module.
    Brig(&'a [u8]),
}

const OPERATION: &str = "assemble HSAIL";

impl<'a> Hsail<'a> {
    /// The module as BRIG, assembled if need be.
    #[track_caller]
    pub fn to_brig(self) -> Result<Cow<'a, [u8]>> {
        let (kind, message) = match self {
            Self::Brig(brig) => return Ok(Cow::Borrowed(brig)),
            Self::Text(text) => match assemble(text) {
                Ok(Ok(brig)) => return Ok(Cow::Owned(brig)),
                Ok(Err(complaint)) => (ErrorKind::InvalidCodeObject, complaint),
                Err(error) if error.kind() == io::ErrorKind::NotFound => (
                    ErrorKind::Unsupported,
                    "`HSAILasm` is not on PATH; Debian has it in hsail-tools".to_owned(),
                ),
                Err(error) => (ErrorKind::Other, format!("cannot run `HSAILasm`: {error}")),
            },
        };
        Err(Error::new(kind, OPERATION, message))
    }
}

/// The inner error is the assembler's complaint about the text.
fn assemble(text: &str) -> io::Result<Result<Vec<u8>, String>> {
    let folder = tempfile::tempdir().map_err(io::Error::other)?;
    std::fs::write(folder.path().join("module.hsail"), text.trim_start_matches('\u{feff}'))?;
    let output = Command::new("HSAILasm")
        .args(["-o", "module.brig", "module.hsail"])
        .current_dir(folder.path())
        .stdin(Stdio::null())
        .output()?;
    if output.status.success() {
        return std::fs::read(folder.path().join("module.brig")).map(Ok);
    }
    let said = [output.stdout, output.stderr].concat();
    Ok(Err(String::from_utf8_lossy(&said).trim().to_owned()))
}
