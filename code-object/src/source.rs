//! From an instruction's offset to its place in the source, through DWARF.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use gimli::{EndianArcSlice, LittleEndian};
use object::read::elf::SectionHeader;

use crate::elf::{Elf, LE};
use crate::{compression, demangle};

/// Deeper inlining than this is cut off.
const MAX_FRAMES: usize = 256;

/// Where an instruction came from. Without debug information only the function is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SourceLocation {
    /// The function's name, demangled.
    pub function: Option<String>,
    /// The source file's path, as the compiler recorded it.
    pub file: Option<String>,
    /// The line, counted from 1.
    pub line: Option<u32>,
    /// The column, counted from 1.
    pub column: Option<u32>,
}

impl fmt::Display for SourceLocation {
    /// Writes `function at file:line:column`, or as much of that as is known.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.as_deref().unwrap_or("an unknown function"))?;
        if let Some(file) = &self.file {
            write!(f, " at {file}")?;
            for number in [self.line, self.column].into_iter().map_while(|n| n) {
                write!(f, ":{number}")?;
            }
        }
        Ok(())
    }
}

pub(crate) type Reader = EndianArcSlice<LittleEndian>;

pub(crate) struct DebugInfo {
    pub(crate) dwarf: Arc<gimli::Dwarf<Reader>>,
    /// The lock guards the context's caches, which fill as it is asked.
    context: Mutex<addr2line::Context<Reader>>,
}

impl DebugInfo {
    /// `None` if the DWARF is broken: a report is still worth making without its lines.
    pub(crate) fn read(bytes: &[u8]) -> Option<Self> {
        let file = Elf::parse(bytes).ok()?;
        let dwarf = gimli::Dwarf::load(|id| {
            let contents = section(&file, id.name()).unwrap_or_default();
            Ok::<_, ()>(EndianArcSlice::new(contents.into(), LittleEndian))
        });
        let dwarf = Arc::new(dwarf.ok()?);
        let context = Mutex::new(addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?);
        Some(Self { dwarf, context })
    }

    pub(crate) fn frames(&self, offset: u64) -> Vec<SourceLocation> {
        let context = self.context.lock().unwrap_or_else(PoisonError::into_inner);
        let Ok(mut frames) = context.find_frames(offset).skip_all_loads() else {
            return Vec::new();
        };
        std::iter::from_fn(|| frames.next().ok().flatten())
            .take(MAX_FRAMES)
            .map(|frame| {
                let place = frame.location.as_ref();
                SourceLocation {
                    function: frame.function.and_then(|f| Some(demangle(&f.raw_name().ok()?))),
                    file: place.and_then(|p| p.file).map(tidy),
                    line: place.and_then(|p| p.line).filter(|&n| n != 0),
                    column: place.and_then(|p| p.column).filter(|&n| n != 0),
                }
            })
            .collect()
    }
}

fn section(file: &Elf<'_>, name: &str) -> Option<Vec<u8>> {
    let section = file.section_named(name)?;
    let Some((header, offset, size)) = section.compression(LE, file.bytes).ok()? else {
        return Some(file.contents(section).ok()?.to_vec());
    };
    let method = match header.ch_type.get(LE) {
        object::elf::ELFCOMPRESS_ZLIB => compression::Method::Zlib,
        object::elf::ELFCOMPRESS_ZSTD => compression::Method::Zstd,
        _ => return None,
    };
    let packed = crate::elf::slice(file.bytes, offset, size, "sections").ok()?;
    // Debug information shrinks about fivefold, so a far larger claim is not worth the memory.
    let claimed = Some(header.ch_size.get(LE)).filter(|&claimed| claimed / 256 <= size)?;
    Some(compression::decompress(method, packed, claimed).ok()?.0)
}

/// Drops the `./` that joining relative directories leaves.
fn tidy(path: &str) -> String {
    path.trim_start_matches("./").replace("/./", "/")
}
