//! BRIG, the binary form of HSAIL: its sections, and what a module declares.
//!
//! This is public only for doorbell's backends, and may change in any version.
#![allow(missing_docs, reason = "fields and constants have the names that the HSA manual gives")]

use std::ops::Range;

use crate::{Argument, ArgumentKind};

/// A failure is a clause that says what is wrong.
pub type Result<T> = std::result::Result<T, String>;

/// The bytes that [`Module::stated_size`] needs.
pub const PREFIX_SIZE: usize = 24;
const MAX_SIZE: u64 = 256 << 20;
const MAX_KERNARG_SIZE: u64 = 1 << 20;

/// Kinds of entry.
pub mod kind {
    pub const CONTROL: u16 = 0x1003;
    pub const FUNCTION: u16 = 0x1006;
    pub const INDIRECT_FUNCTION: u16 = 0x1007;
    pub const KERNEL: u16 = 0x1008;
    pub const MODULE: u16 = 0x100b;
    pub const SIGNATURE: u16 = 0x100d;
    pub const VARIABLE: u16 = 0x100e;
    pub const ATOMIC: u16 = 0x2001;
    pub const BASIC: u16 = 0x2002;
    pub const CVT: u16 = 0x2005;
    pub const MEM: u16 = 0x2008;
    pub const MOD: u16 = 0x200a;
    pub const QUEUE: u16 = 0x200d;
    pub const SIGNAL: u16 = 0x2010;
    pub const ADDRESS: u16 = 0x3000;
    pub const CODE_LIST: u16 = 0x3002;
    pub const CODE_REF: u16 = 0x3003;
    pub const CONSTANT: u16 = 0x3004;
    pub const OPERAND_LIST: u16 = 0x3009;
    pub const REGISTER: u16 = 0x300a;
}

/// Segments of memory.
pub mod segment {
    pub const FLAT: u8 = 1;
    pub const GLOBAL: u8 = 2;
    pub const READONLY: u8 = 3;
    pub const KERNARG: u8 = 4;
    pub const GROUP: u8 = 5;
    pub const PRIVATE: u8 = 6;
    pub const SPILL: u8 = 7;
}

/// The three sections that every module has, in order.
#[derive(Clone, Copy, Debug)]
pub enum Section {
    Data,
    Code,
    Operands,
}

/// A directive, instruction or operand.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// Where it is in its section.
    pub offset: u32,
    pub bytes: &'a [u8],
}

/// A module whose sections and entries are all within bounds.
#[derive(Clone, Debug)]
pub struct Module {
    bytes: Vec<u8>,
    sections: [Range<usize>; 3],
    pub name: String,
    pub modes: Modes,
    pub declarations: Vec<Declaration>,
}

/// What a module or program is written for, in the numbers of the HSA runtime's enumerations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modes {
    pub machine_model: u32,
    pub profile: u32,
    pub rounding: u32,
}

/// A kernel, function or variable, other than an argument.
#[derive(Clone, Debug)]
pub struct Declaration {
    /// Of its directive.
    pub offset: u32,
    pub name: String,
    /// The index of the kernel or function that it is inside.
    pub owner: Option<usize>,
    pub program_linkage: bool,
    pub defined: bool,
    pub what: Declared,
    /// The control directives in its body.
    pub controls: Vec<Control>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Declared {
    Kernel(Kernargs),
    Function { inputs: u16, outputs: u16 },
    Variable(Variable),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernargs {
    pub arguments: Vec<Argument>,
    pub size: u32,
    pub alignment: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable {
    pub segment: u8,
    /// Zero for an array of unstated length.
    pub size: u64,
    pub alignment: u32,
    pub constant: bool,
    pub for_each_agent: bool,
}

/// A promise about how a kernel is dispatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    pub directive: u16,
    pub values: [u64; 3],
}

impl Control {
    pub const MAX_DYNAMIC_GROUP_SIZE: u16 = 3;
    pub const MAX_FLAT_GRID_SIZE: u16 = 4;
    pub const MAX_FLAT_WORKGROUP_SIZE: u16 = 5;
    pub const REQUIRED_DIM: u16 = 6;
    pub const REQUIRED_GRID_SIZE: u16 = 7;
    pub const REQUIRED_WORKGROUP_SIZE: u16 = 8;
}

fn number(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let field = bytes.get(offset..)?.get(..width)?;
    Some(field.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// The bytes in one value of a type, or in one element if it is an array.
pub fn type_size(type_code: u16) -> u32 {
    match (type_code >> 5 & 3, type_code & 31) {
        (packing @ 1.., _) => 2 << packing,
        (_, 1 | 5 | 12 | 13) => 1,
        (_, 2 | 6 | 9 | 14) => 2,
        (_, 3 | 7 | 10 | 15) => 4,
        (_, 17) => 16,
        _ => 8,
    }
}

/// Fields past the end of an entry that is too short read as zero.
impl Entry<'_> {
    pub fn kind(self) -> u16 {
        self.u16(2)
    }

    pub fn u8(self, offset: usize) -> u8 {
        number(self.bytes, offset, 1).unwrap_or(0) as u8
    }

    pub fn u16(self, offset: usize) -> u16 {
        number(self.bytes, offset, 2).unwrap_or(0) as u16
    }

    pub fn u32(self, offset: usize) -> u32 {
        number(self.bytes, offset, 4).unwrap_or(0) as u32
    }

    pub fn u64(self, offset: usize) -> u64 {
        number(self.bytes, offset, 8).unwrap_or(0)
    }

    fn variable(self) -> Variable {
        const ARRAY: u16 = 0x80;
        let (element, stated) = (type_size(self.u16(12)), self.u8(15).clamp(1, 9));
        let count = if self.u16(12) & ARRAY == 0 { 1 } else { self.u64(16) };
        Variable {
            segment: self.u8(14),
            size: count.saturating_mul(element.into()),
            alignment: element.max(1 << (stated - 1)),
            constant: self.u8(24) & 2 != 0,
            for_each_agent: self.u8(26) == 2,
        }
    }
}

impl Module {
    /// The size of the module that begins with these bytes.
    pub fn stated_size(prefix: &[u8]) -> Result<usize> {
        let size = number(prefix, 16, 8).filter(|_| prefix.starts_with(b"HSA BRIG"));
        match (size.ok_or("it does not begin as BRIG does")?, number(prefix, 8, 4).unwrap_or(0)) {
            (size @ ..=MAX_SIZE, 1) => Ok(size as usize),
            (size, 1) => Err(format!("its {size} bytes are past the limit of {MAX_SIZE}")),
            (_, version) => Err(format!("it is BRIG version {version}, and only 1 is read")),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (size, present) = (Self::stated_size(bytes)?, bytes.len());
        let bytes =
            bytes.get(..size).ok_or(format!("it is cut off at {present} of {size} bytes"))?;
        let section = |index: usize| {
            let table = bytes.get(number(bytes, 96, 8)? as usize..)?;
            let start = number(table, index * 8, 8)? as usize;
            let end = start.checked_add(number(bytes, start, 8)? as usize)?;
            let header = number(bytes.get(start..end)?, 8, 4)? as usize;
            (16..=end - start).contains(&header).then_some(start..end)
        };
        let count = number(bytes, 92, 4).unwrap_or(0) as usize;
        let (Some(data), Some(code), Some(operands), true) = (
            section(0),
            section(1),
            section(2),
            count >= 3 && (3..count).all(|it| section(it).is_some()),
        ) else {
            return Err("a section is missing or out of bounds".to_owned());
        };
        let mut module = Self {
            bytes: bytes.to_vec(),
            sections: [data, code, operands],
            name: String::new(),
            modes: Modes::default(),
            declarations: Vec::new(),
        };
        module.entries(Section::Operands)?;
        let code = module.entries(Section::Code)?;
        let header = code.iter().find(|entry| entry.kind() == kind::MODULE);
        let header = *header.ok_or("it has no module directive")?;
        let modes = Modes {
            profile: header.u8(16).into(),
            machine_model: header.u8(17).into(),
            rounding: match header.u8(18) {
                2 => 2,
                3 => 1,
                _ => 0,
            },
        };
        (module.name, module.modes, module.declarations) =
            (module.text(header.u32(4))?, modes, module.declare(&code)?);
        Ok(module)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// With its header, from whose start offsets count.
    pub fn section(&self, section: Section) -> &[u8] {
        &self.bytes[self.sections[section as usize].clone()]
    }

    /// The bytes before a section's first entry.
    pub fn header_size(&self, section: Section) -> u32 {
        number(self.section(section), 8, 4).unwrap_or(0) as u32
    }

    pub fn entry(&self, section: Section, offset: u32) -> Result<Entry<'_>> {
        let rest = self.section(section).get(offset as usize..).unwrap_or_default();
        let size = number(rest, 0, 2).filter(|&size| size > 0 && size.is_multiple_of(4));
        let bytes = size.and_then(|size| rest.get(..size as usize));
        let entry = bytes.map(|bytes| Entry { offset, bytes });
        entry.ok_or_else(|| format!("the entry at {offset} in its {section:?} section is broken"))
    }

    pub fn entries(&self, section: Section) -> Result<Vec<Entry<'_>>> {
        let (mut entries, mut offset) = (Vec::new(), self.header_size(section));
        while (offset as usize) < self.section(section).len() {
            let entry = self.entry(section, offset)?;
            offset += entry.bytes.len() as u32;
            entries.push(entry);
        }
        Ok(entries)
    }

    fn data(&self, offset: u32) -> Result<&[u8]> {
        let rest = self.section(Section::Data).get(offset as usize..).unwrap_or_default();
        let bytes = number(rest, 0, 4).and_then(|size| rest[4..].get(..size as usize));
        bytes.ok_or_else(|| format!("the data at {offset} is out of bounds"))
    }

    fn text(&self, offset: u32) -> Result<String> {
        const LONGEST: usize = 1024;
        let name = self.data(offset)?;
        match name.len() <= LONGEST && name.iter().all(u8::is_ascii_graphic) {
            true => Ok(String::from_utf8_lossy(name).into_owned()),
            false => Err(format!("the name at {offset} is not an identifier")),
        }
    }

    /// A list of offsets, which is itself data.
    pub fn list(&self, offset: u32) -> Result<Vec<u32>> {
        let bytes = if offset == 0 { &[] } else { self.data(offset)? };
        Ok(bytes.as_chunks().0.iter().map(|&item| u32::from_le_bytes(item)).collect())
    }

    fn declare(&self, code: &[Entry<'_>]) -> Result<Vec<Declaration>> {
        let mut all: Vec<Declaration> = Vec::new();
        let mut body: Option<(usize, u32)> = None;
        for &entry in code {
            let owner = body.filter(|&(_, end)| entry.offset < end).map(|(index, _)| index);
            let (outputs, inputs) = (entry.u16(8), entry.u16(10));
            let what = match (entry.kind(), owner) {
                (kind::KERNEL, _) => {
                    Declared::Kernel(Kernargs { alignment: 16, ..Kernargs::default() })
                }
                (kind::FUNCTION | kind::INDIRECT_FUNCTION, _) => {
                    Declared::Function { inputs, outputs }
                }
                (kind::VARIABLE, Some(owner)) if entry.u8(14) == segment::KERNARG => {
                    if let Declared::Kernel(kernargs) = &mut all[owner].what {
                        kernargs.push(self.text(entry.u32(4))?, entry)?;
                    }
                    continue;
                }
                (kind::VARIABLE, _) if entry.u8(14) <= segment::SPILL => {
                    Declared::Variable(entry.variable())
                }
                (kind::CONTROL, Some(owner)) => {
                    all[owner].controls.push(self.control(entry)?);
                    continue;
                }
                _ => continue,
            };
            if entry.bytes.len() < 28 {
                return Err(format!("the directive at {} is too short", entry.offset));
            }
            if entry.kind() != kind::VARIABLE {
                body = Some((all.len(), entry.u32(20)));
            }
            all.push(Declaration {
                offset: entry.offset,
                name: self.text(entry.u32(4))?,
                owner,
                program_linkage: entry.u8(25) == 1,
                defined: entry.u8(24) & 1 != 0,
                what,
                controls: Vec::new(),
            });
        }
        Ok(all)
    }

    fn control(&self, entry: Entry<'_>) -> Result<Control> {
        const WAVESIZE: u64 = 1;
        let mut values = [0; 3];
        for (value, operand) in values.iter_mut().zip(self.list(entry.u32(8))?) {
            let operand = self.entry(Section::Operands, operand)?;
            *value = match operand.kind() {
                kind::CONSTANT => {
                    let bytes = self.data(operand.u32(8))?;
                    number(bytes, 0, bytes.len().min(8)).unwrap_or(0)
                }
                _ => WAVESIZE,
            };
        }
        Ok(Control { directive: entry.u16(4), values })
    }
}

impl Control {
    /// Whether some dispatch keeps all of these promises.
    pub fn can_all_hold(controls: &[Self]) -> bool {
        let find = |wanted| controls.iter().find(|it| it.directive == wanted).map(|it| it.values);
        let dimensions = find(Self::REQUIRED_DIM).map_or(3, |[count, ..]| count);
        let fits = |required, limit| {
            find(required).is_none_or(|extents: [u64; 3]| {
                let items = extents.into_iter().fold(1, u64::saturating_mul);
                extents.iter().skip(dimensions as usize).all(|&extent| extent == 1)
                    && (1..=find(limit).map_or(u64::MAX, |[most, ..]| most)).contains(&items)
            })
        };
        (1..=3).contains(&dimensions)
            && fits(Self::REQUIRED_GRID_SIZE, Self::MAX_FLAT_GRID_SIZE)
            && fits(Self::REQUIRED_WORKGROUP_SIZE, Self::MAX_FLAT_WORKGROUP_SIZE)
    }

    /// Whether a caller may ask for `self` of code that states `stated`.
    pub fn agrees_with(&self, stated: &Self) -> bool {
        let is_a_limit = self.directive <= Self::MAX_FLAT_WORKGROUP_SIZE;
        self.directive != stated.directive
            || self.values == stated.values
            || is_a_limit && self.values < stated.values
    }
}

impl Kernargs {
    fn push(&mut self, name: String, entry: Entry<'_>) -> Result<()> {
        const TYPES: [&str; 12] =
            ["", "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64", "f16", "f32", "f64"];
        let Variable { size, alignment, .. } = entry.variable();
        let offset = self.size.next_multiple_of(alignment);
        if size.saturating_add(offset.into()) > MAX_KERNARG_SIZE {
            return Err(format!(
                "a kernel's arguments are past the limit of {MAX_KERNARG_SIZE} bytes"
            ));
        }
        (self.size, self.alignment) = (offset + size as u32, self.alignment.max(alignment));
        // HSAIL does not tell a pointer from a number.
        self.arguments.push(Argument {
            name: Some(name),
            type_name: TYPES.get(usize::from(entry.u16(12))).map(|&name| name.to_owned()),
            offset,
            size: size as u32,
            kind: ArgumentKind::Value,
            pointee_alignment: None,
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Control;

    #[test]
    fn control_directives_must_leave_some_dispatch_possible() {
        let control = |directive| move |values| Control { directive, values };
        let (dimensions, grid) =
            (control(Control::REQUIRED_DIM), control(Control::REQUIRED_GRID_SIZE));
        let group = control(Control::REQUIRED_WORKGROUP_SIZE);
        let most = control(Control::MAX_FLAT_WORKGROUP_SIZE);
        for (controls, possible) in [
            (&[][..], true),
            (&[dimensions([2, 0, 0]), grid([9, 9, 1]), group([8, 8, 1]), most([64, 0, 0])], true),
            (&[dimensions([4, 0, 0])], false),
            (&[dimensions([1, 0, 0]), grid([9, 9, 1])], false),
            (&[grid([9, 0, 1])], false),
            (&[group([8, 8, 1]), most([63, 0, 0])], false),
        ] {
            assert_eq!(Control::can_all_hold(controls), possible, "{controls:?}");
        }
    }
}
