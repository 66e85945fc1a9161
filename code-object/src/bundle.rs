//! Finds code objects inside offload bundles and host programs.
//!
//! HIP keeps bundles in `.hip_fatbin`, LLVM's OpenMP wraps bare code objects in `.llvm.offloading`,
//! and GCC leaves them among the constants. One search for their headers finds them all.

use std::ops::ControlFlow;

use memchr::memmem;

use crate::compression::{self, Method};
use crate::elf::{self, Elf, slice};
use crate::limits::{self, Budget};
use crate::{CodeObject, Error};

const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8] = b"CCOB";
const OFFLOAD_BINARY: &[u8] = b"\x10\xff\x10\xad";
const ARCHIVE: &[u8] = b"!<arch>\n";

/// Every code object in a file, in the order in which they appear.
///
/// The file may be a code object, an offload bundle (plain, zlib or zstd), or a host program,
/// library, object file or archive built with HIP or OpenMP offloading. A host file with no
/// linked AMDGPU code gives an empty list.
pub fn extract(bytes: &[u8]) -> Result<Vec<CodeObject>, Error> {
    let mut found = Vec::new();
    visit(bytes, &mut |object| {
        found.push(object);
        ControlFlow::Continue(())
    })?;
    Ok(found)
}

/// As [`extract`], one code object at a time, until `visitor` has seen enough. This is an internal.
#[doc(hidden)]
pub fn visit(
    bytes: &[u8],
    visitor: &mut dyn FnMut(CodeObject) -> ControlFlow<()>,
) -> Result<(), Error> {
    let mut search = Search { visitor, is_over: false, size: 0, budget: Budget::for_input(bytes) };
    match elf::device_header(bytes) {
        Ok(_) => search.add(bytes)?,
        // A host file whose headers are cut short would otherwise look like one without kernels.
        Err(Error::NotAmdgpu) => match Elf::parse(bytes) {
            Ok(_) | Err(Error::NotAmdgpu) => search.scan(bytes)?,
            Err(error) => return Err(error),
        },
        Err(Error::NotElf) if is_bundle(bytes) => {
            let taken = search.bundle(bytes)?;
            search.scan(&bytes[taken..])?;
        }
        Err(Error::NotElf) if bytes.starts_with(OFFLOAD_BINARY) || bytes.starts_with(ARCHIVE) => {
            search.scan(bytes)?;
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Whether a file starts as an offload bundle does, compressed or not.
pub fn is_bundle(bytes: &[u8]) -> bool {
    bytes.starts_with(BUNDLE) || bytes.starts_with(COMPRESSED)
}

struct Search<'a> {
    visitor: &'a mut dyn FnMut(CodeObject) -> ControlFlow<()>,
    is_over: bool,
    /// Bytes decompressed or kept so far.
    size: u64,
    /// Pays for the tables of embedded ELF files, which hostile input could share among many.
    budget: Budget,
}

impl Search<'_> {
    fn count(&mut self, bytes: u64) -> Result<(), Error> {
        self.size = self.size.saturating_add(bytes);
        limits::check("extracted code", self.size, limits::MAX_EXTRACTED_SIZE)
    }

    fn add(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.count(bytes.len() as u64)?;
        self.is_over = self.is_over || (self.visitor)(CodeObject::parse(bytes)?).is_break();
        Ok(())
    }

    /// Reads everything in `bytes` that has a believable header. A magic number alone is not
    /// enough, since programs that handle bundles hold those as constants.
    fn scan(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let mut starts: Vec<usize> = [elf::MAGIC, BUNDLE, COMPRESSED]
            .into_iter()
            .flat_map(|magic| memmem::find_iter(bytes, magic))
            .filter(|&start| is_believable(&bytes[start..]))
            .collect();
        starts.sort_unstable();
        let mut end = 0;
        for start in starts {
            if start >= end && !self.is_over {
                let rest = &bytes[start..];
                end =
                    start + if is_bundle(rest) { self.bundle(rest)? } else { self.embedded(rest)? };
            }
        }
        Ok(())
    }

    /// This and the next two read what `bytes` starts with, and return its length.
    fn embedded(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        let file = Elf::parse(bytes)?;
        self.budget.spend(file.sections.len() + file.segments.len())?;
        let object = slice(bytes, 0, file.extent(), "embedded code object")?;
        self.add(object)?;
        Ok(object.len())
    }

    fn bundle(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        if !bytes.starts_with(COMPRESSED) {
            return self.plain_bundle(bytes);
        }
        let (method, size, payload) = compressed_header(bytes)?;
        limits::check("decompressed bundle", size, limits::MAX_DECOMPRESSED_SIZE)?;
        self.count(size)?;
        let (plain, taken) = compression::decompress(method, payload, size)?;
        if !plain.starts_with(BUNDLE) {
            return Err(Error::Compression("it holds no offload bundle".into()));
        }
        self.plain_bundle(&plain)?;
        Ok(bytes.len() - payload.len() + taken)
    }

    fn plain_bundle(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        let mut header = Fields(&bytes[BUNDLE.len()..]);
        let (mut end, mut total) = (0, 0);
        for _ in 0..header.number(8)? {
            let (offset, size, name_length) =
                (header.number(8)?, header.number(8)?, header.number(8)?);
            header.take(name_length)?;
            if size == 0 {
                continue;
            }
            let entry = slice(bytes, offset, size, "bundle entries")?;
            end = end.max(offset as usize + entry.len());
            total += entry.len();
            if total > end {
                return Err(Error::malformed("the bundle's entries overlap"));
            }
            // Other entries hold host code, bitcode, or code for another maker's GPU.
            if elf::device_header(entry).is_ok() {
                self.add(entry)?;
            }
        }
        Ok(end.max(bytes.len() - header.0.len()))
    }
}

fn is_believable(bytes: &[u8]) -> bool {
    if let Some(rest) = bytes.strip_prefix(BUNDLE) {
        // The entry count, then the first entry's offset, size and name, which begins with its kind.
        let few = Fields(rest).number(8).is_ok_and(|count| (1..=4096).contains(&count));
        let name = rest.get(32..).unwrap_or_default();
        few && ["host-", "hip", "openmp-"].iter().any(|kind| name.starts_with(kind.as_bytes()))
    } else if bytes.starts_with(COMPRESSED) {
        compressed_header(bytes).is_ok_and(|(method, _, payload)| match method {
            Method::Zlib => payload.starts_with(&[0x78]),
            Method::Zstd => payload.starts_with(&[0x28, 0xb5, 0x2f, 0xfd]),
        })
    } else {
        elf::device_header(bytes).is_ok()
    }
}

/// The method, the decompressed size, and everything after the header.
fn compressed_header(bytes: &[u8]) -> Result<(Method, u64, &[u8]), Error> {
    let mut header = Fields(&bytes[COMPRESSED.len()..]);
    let (total_width, size_width) = match header.number(2)? {
        1 => (0, 4),
        2 => (4, 4),
        3 => (8, 8),
        other => {
            return Err(Error::Compression(format!("format version {other} is not known")));
        }
    };
    let method = match header.number(2)? {
        0 => Method::Zlib,
        1 => Method::Zstd,
        other => return Err(Error::Compression(format!("method {other} is not known"))),
    };
    header.take(total_width)?;
    let size = header.number(size_width)?;
    let _hash = header.take(8)?;
    Ok((method, size, header.0))
}

/// The unread part of a bundle's header.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, size: u64) -> Result<&'a [u8], Error> {
        let field = slice(self.0, 0, size, "bundle header")?;
        self.0 = &self.0[field.len()..];
        Ok(field)
    }

    fn number(&mut self, width: u64) -> Result<u64, Error> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }
}
