//! Lays a code object out as it is in memory, and applies its relocations.

use object::read::elf::{ProgramHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian, SymbolIndex, elf};

use crate::elf::{Elf, LE, slice};
use crate::{Error, limits};

const R_NONE: u32 = 0;
const R_ABS32_LO: u32 = 1;
const R_ABS32_HI: u32 = 2;
const R_ABS64: u32 = 3;
const R_ABS32: u32 = 6;
const R_RELATIVE64: u32 = 13;

/// A range of the loaded image. What lies past its bytes from the file is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// Where it starts in the image.
    pub offset: u64,
    /// Its size in the image.
    pub size: u64,
    /// Where its bytes start in the file.
    pub file_offset: u64,
    /// How many bytes come from the file.
    pub file_size: u64,
    /// Whether it holds variables.
    pub writable: bool,
    /// Whether it holds instructions.
    pub executable: bool,
}

/// Segments in order of offset: at least one, none overlapping, all within the file and the limit.
pub(crate) struct Layout {
    pub(crate) segments: Vec<Segment>,
    pub(crate) size: u64,
}

impl Layout {
    pub(crate) fn read(file: &Elf<'_>) -> Result<Self, Error> {
        let loadable = file.segments.iter().filter(|s| s.p_type(LE) == elf::PT_LOAD);
        let mut segments: Vec<_> = loadable
            .map(|header| Segment {
                offset: header.p_vaddr(LE),
                size: header.p_memsz(LE),
                file_offset: header.p_offset(LE),
                file_size: header.p_filesz(LE),
                writable: header.p_flags(LE).0 & elf::PF_W.0 != 0,
                executable: header.p_flags(LE).0 & elf::PF_X.0 != 0,
            })
            .filter(|segment| segment.size != 0)
            .collect();
        segments.sort_by_key(|segment| segment.offset);

        let (mut size, mut from_file) = (0, 0);
        for segment in &segments {
            slice(file.bytes, segment.file_offset, segment.file_size, "segments")?;
            if segment.file_size > segment.size {
                return Err(Error::malformed("a segment is smaller than its contents"));
            }
            from_file += segment.file_size;
            if segment.offset < size || from_file > file.bytes.len() as u64 {
                return Err(Error::malformed("its segments overlap"));
            }
            size = segment.offset.saturating_add(segment.size);
            limits::check("loaded image", size, limits::MAX_IMAGE_SIZE)?;
        }
        if segments.is_empty() {
            return Err(Error::malformed("it has no loadable segment"));
        }
        Ok(Self { segments, size })
    }

    /// The bytes of `file` that are loaded at `offset`, up to the end of their segment.
    pub(crate) fn file_bytes<'a>(&self, file: &'a [u8], offset: u64) -> Option<&'a [u8]> {
        let before = self.segments.partition_point(|s| s.offset <= offset);
        let segment = self.segments[..before].last()?;
        contents(file, segment).get((offset - segment.offset) as usize..)
    }

    pub(crate) fn link(
        &self,
        file: &Elf<'_>,
        base: u64,
        resolve: &dyn Fn(&str) -> Option<u64>,
    ) -> Result<Vec<u8>, Error> {
        let mut image = limits::zeroed(self.size)?;
        for segment in &self.segments {
            let contents = contents(file.bytes, segment);
            image[segment.offset as usize..][..contents.len()].copy_from_slice(contents);
        }
        self.relocate(file, base, resolve, &mut |offset, bytes| {
            image[offset as usize..][..bytes.len()].copy_from_slice(bytes)
        })?;
        Ok(image)
    }

    /// Passes each change that linking makes to `patch`, with its offset in the image.
    pub(crate) fn relocate(
        &self,
        file: &Elf<'_>,
        base: u64,
        resolve: &dyn Fn(&str) -> Option<u64>,
        patch: &mut dyn FnMut(u64, &[u8]),
    ) -> Result<(), Error> {
        relocate(file, base, resolve, &mut |offset, bytes| {
            let fits = offset.checked_add(bytes.len() as u64).is_some_and(|end| end <= self.size);
            fits.then(|| patch(offset, bytes))
                .ok_or_else(|| Error::malformed("a relocation lies outside the image"))
        })
    }
}

fn contents<'a>(file: &'a [u8], segment: &Segment) -> &'a [u8] {
    &file[segment.file_offset as usize..][..segment.file_size as usize]
}

fn relocate(
    file: &Elf<'_>,
    base: u64,
    resolve: &dyn Fn(&str) -> Option<u64>,
    patch: &mut impl FnMut(u64, &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let symbols = file.symbols(elf::SHT_DYNSYM)?;
    let mut externals = std::collections::HashMap::new();
    let mut address_of = |index: u32| -> Result<u64, Error> {
        if index == 0 {
            return Ok(0);
        }
        if let Some(&address) = externals.get(&index) {
            return Ok(address);
        }
        let symbol = symbols.symbol(SymbolIndex(index as usize))?;
        Ok(match symbol.st_shndx(LE) {
            elf::SHN_UNDEF => {
                // Like ROCr, this makes no exception for a weak symbol.
                let name = file.symbol_name(&symbols, symbol)?;
                let address = resolve(&name).ok_or(Error::UndefinedSymbol(name))?;
                *externals.entry(index).or_insert(address)
            }
            elf::SHN_ABS => symbol.st_value(LE),
            _ => base.wrapping_add(symbol.st_value(LE)),
        })
    };

    // Sections that are not loaded hold relocations which the linker has already applied.
    let dynamic = file.sections.iter().filter(|section| {
        section.sh_type(LE) == elf::SHT_RELA && section.sh_flags(LE).0 & elf::SHF_ALLOC.0 != 0
    });
    for section in dynamic {
        let entries: &[elf::Rela64<LittleEndian>] =
            object::pod::slice_from_all_bytes(file.contents(section)?)
                .map_err(|()| Error::malformed("a relocation is cut short"))?;
        for entry in entries {
            let mut value = || -> Result<u64, Error> {
                Ok(address_of(entry.r_sym(LE, false))?.wrapping_add_signed(entry.r_addend(LE)))
            };
            let (value, width) = match entry.r_type(LE, false).0 {
                R_NONE => continue,
                R_ABS32_LO | R_ABS32 => (value()?, 4),
                R_ABS32_HI => (value()? >> 32, 4),
                R_ABS64 => (value()?, 8),
                R_RELATIVE64 => (base.wrapping_add_signed(entry.r_addend(LE)), 8),
                other => return Err(Error::UnsupportedRelocation(other)),
            };
            patch(entry.r_offset(LE), &value.to_le_bytes()[..width])?;
        }
    }
    Ok(())
}
