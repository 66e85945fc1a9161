//! A checked view of a 64-bit little-endian ELF file, for host and device files alike.

use object::LittleEndian;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, SymbolTable};

use crate::{Error, limits::Budget};

pub(crate) const LE: LittleEndian = LittleEndian;
pub(crate) const MAGIC: &[u8] = b"\x7fELF";
const OS_ABI_AMDHSA: u8 = 64;
const NOTE_AMDGPU_METADATA: u32 = 32;

pub(crate) type Header = FileHeader64<LittleEndian>;
pub(crate) type Section = SectionHeader64<LittleEndian>;
pub(crate) type Symbols<'a> = SymbolTable<'a, Header>;

pub(crate) struct Elf<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) header: &'a Header,
    pub(crate) segments: &'a [ProgramHeader64<LittleEndian>],
    pub(crate) sections: SectionTable<'a, Header>,
    budget: Budget,
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::malformed(error)
    }
}

/// The range of `bytes` that holds the part called `what`.
pub(crate) fn slice<'a>(
    bytes: &'a [u8],
    offset: u64,
    size: u64,
    what: &'static str,
) -> Result<&'a [u8], Error> {
    let range = || bytes.get(offset.try_into().ok()?..)?.get(..size.try_into().ok()?);
    range().ok_or(Error::Truncated(what))
}

/// The header, if it is that of a linked file for an AMD GPU under HSA.
pub(crate) fn device_header(bytes: &[u8]) -> Result<&Header, Error> {
    let header = header(bytes)?;
    if header.e_machine(LE) != elf::EM_AMDGPU || header.e_ident.os_abi.0 != OS_ABI_AMDHSA {
        return Err(Error::NotAmdgpu);
    }
    if header.e_type(LE) != elf::ET_DYN {
        return Err(Error::NotLinked);
    }
    Ok(header)
}

fn header(bytes: &[u8]) -> Result<&Header, Error> {
    if !bytes.starts_with(MAGIC) {
        return Err(Error::NotElf);
    }
    slice(bytes, 0, size_of::<Header>() as u64, "ELF header")?;
    let header = Header::parse(bytes).ok();
    header.filter(|h| h.is_little_endian()).ok_or(Error::NotAmdgpu)
}

/// The two header tables: name, offset and size.
fn tables(header: &Header) -> [(&'static str, u64, u64); 2] {
    let size = |count: u16, each: u16| u64::from(count) * u64::from(each);
    [
        ("program headers", header.e_phoff(LE), size(header.e_phnum(LE), header.e_phentsize(LE))),
        ("section headers", header.e_shoff(LE), size(header.e_shnum(LE), header.e_shentsize(LE))),
    ]
}

impl<'a> Elf<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = header(bytes)?;
        for (what, offset, size) in tables(header) {
            slice(bytes, offset, size, what)?;
        }
        Ok(Self {
            bytes,
            header,
            segments: header.program_headers(LE, bytes)?,
            sections: header.sections(LE, bytes)?,
            budget: Budget::for_input(bytes),
        })
    }

    /// Where the file ends by its own account, for one that is embedded in another.
    pub(crate) fn extent(&self) -> u64 {
        let tables = tables(self.header).map(|(_, offset, size)| (offset, size));
        let segments = self.segments.iter().map(|s| s.file_range(LE));
        let sections = self.sections.iter().filter_map(|s| s.file_range(LE));
        let ranges = segments.chain(sections).chain(tables);
        ranges
            .map(|(offset, size)| offset.saturating_add(size))
            .fold(size_of::<Header>() as u64, u64::max)
    }

    pub(crate) fn contents(&self, section: &Section) -> Result<&'a [u8], Error> {
        let (offset, size) = section.file_range(LE).unwrap_or_default();
        let contents = slice(self.bytes, offset, size, "sections")?;
        self.budget.spend(contents.len())?;
        Ok(contents)
    }

    pub(crate) fn section_named(&self, name: &str) -> Option<&'a Section> {
        let index = self.header.section_strings_index(LE, self.bytes).ok()?;
        let names = self.sections.section(index).ok()?.data(LE, self.bytes).ok()?;
        // Compares in place: finding where each name ends could read the whole table every time.
        self.sections.iter().find(|section| {
            let text = names.get(section.sh_name(LE) as usize..).unwrap_or_default();
            text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
        })
    }

    pub(crate) fn symbols(&self, kind: elf::SectionType) -> Result<Symbols<'a>, Error> {
        Ok(self.sections.symbols(LE, self.bytes, kind)?)
    }

    pub(crate) fn symbol_name(
        &self,
        table: &Symbols<'a>,
        symbol: &Sym64<LittleEndian>,
    ) -> Result<String, Error> {
        let name = table.symbol_name(LE, symbol)?;
        self.budget.spend(name.len())?;
        Ok(String::from_utf8_lossy(name).into_owned())
    }

    /// The metadata notes: one for each object file that was linked in.
    pub(crate) fn metadata_notes(&self) -> Result<Vec<&'a [u8]>, Error> {
        let mut found = Vec::new();
        for section in self.sections.iter() {
            let Some(mut notes) = section.notes(LE, self.bytes)? else {
                continue;
            };
            self.budget.spend(section.sh_size(LE) as usize)?;
            while let Some(note) = notes.next()? {
                if note.name() == b"AMDGPU" && note.n_type(LE).0 == NOTE_AMDGPU_METADATA {
                    found.push(note.desc());
                }
            }
        }
        Ok(found)
    }
}
