//! Edits a module before `gccbrig` sees it.
//!
//! The host cannot touch a device address, and a kernel may find one anywhere. So each access that
//! may be global is preceded by `addqueuewriteindex spare, [address], request`, and then uses
//! `[spare]`. That instruction is chosen because it compiles to a plain call, which `library`
//! points at `memory`. A module's own queue instructions become atomics.
//!
//! Symbols also get their native names, and group variables their offsets: `gccbrig` overlaps those
//! of a function with those of its caller. A conversion to an integer is rounded beforehand, since
//! `gccbrig` always truncates.

use doorbell::Result;
use doorbell::code_object::brig::{self, Declared, Entry, Module, Section, kind, segment};
use rustc_hash::FxHashMap;

use super::link::{Symbols, full_name};
use super::memory::Request;
use super::{FINALIZATION_FAILED, malformed, refusal, unsupported};

const U64: u16 = 4;
const F64: u16 = 11;
/// The last `$d` and `$s` registers, each as its kind and number.
const SPARE: (u16, u16) = (2, 1023);
const SPARE_SINGLE: (u16, u16) = (1, 2047);

mod opcode {
    pub(super) const CEIL: u16 = 5;
    pub(super) const FLOOR: u16 = 8;
    pub(super) const RINT: u16 = 18;
    pub(super) const LOAD: u16 = 71;
    pub(super) const ATOMIC: u16 = 73;
    pub(super) const ATOMIC_NO_RETURN: u16 = 74;
    pub(super) const SIGNAL: u16 = 75;
    pub(super) const ADD_WRITE_INDEX: u16 = 121;
    pub(super) const CAS_WRITE_INDEX: u16 = 122;
    pub(super) const LOAD_READ_INDEX: u16 = 123;
    pub(super) const LOAD_WRITE_INDEX: u16 = 124;
    pub(super) const STORE_READ_INDEX: u16 = 125;
}

mod atomic {
    pub(super) const ADD: u8 = 0;
    pub(super) const CAS: u8 = 2;
    pub(super) const LOAD: u8 = 4;
    pub(super) const STORE: u8 = 8;
    pub(super) const FIRST_WAIT: u8 = 13;
}

/// Offsets in `amd_signal_t` and `amd_queue_t`.
const SIGNAL_VALUE: u64 = 8;
const WRITE_INDEX: u64 = 56;
const READ_INDEX: u64 = 128;

/// Data and operands are only appended to, so their offsets hold. The code is laid out anew.
struct Rewriter<'a> {
    module: &'a Module,
    data: Vec<u8>,
    code: Vec<u8>,
    operands: Vec<u8>,
    /// Where each entry of the code went.
    moved: FxHashMap<u32, u32>,
    /// The address operands that were added, which may name a symbol by its old offset.
    addresses: Vec<u32>,
    spare: u32,
}

fn put(section: &mut [u8], offset: usize, value: &[u8]) {
    section[offset..offset + value.len()].copy_from_slice(value);
}

/// Appends an entry, and returns its offset.
fn append(section: &mut Vec<u8>, kind: u16, fields: &[&[u8]]) -> u32 {
    let (offset, body) = (section.len() as u32, fields.concat());
    section.extend((body.len() as u16 + 4).to_le_bytes());
    section.extend(kind.to_le_bytes());
    section.extend(body);
    offset
}

fn append_register(operands: &mut Vec<u8>, (kind, number): (u16, u16)) -> u32 {
    append(operands, kind::REGISTER, &[&kind.to_le_bytes(), &number.to_le_bytes()])
}

/// The module at `index` in the program that `symbols` are of, ready to compile.
pub(super) fn rewrite(module: &Module, index: usize, symbols: &Symbols) -> Result<Vec<u8>> {
    let header = module.header_size(Section::Code) as usize;
    let mut operands = module.section(Section::Operands).to_vec();
    let spare = append_register(&mut operands, SPARE);
    let mut rewriter = Rewriter {
        module,
        data: module.section(Section::Data).to_vec(),
        code: module.section(Section::Code)[..header].to_vec(),
        operands,
        moved: FxHashMap::from_iter([(0, 0)]),
        addresses: Vec::new(),
        spare,
    };
    let code = module.entries(Section::Code).map_err(malformed)?;
    let operands = module.entries(Section::Operands).map_err(malformed)?;
    code.iter().chain(&operands).try_for_each(|&entry| check_supported(entry))?;
    check_calls(module, &operands, symbols)?;
    code.iter().try_for_each(|&entry| rewriter.copy(entry)).map_err(malformed)?;
    rewriter.moved.insert(module.section(Section::Code).len() as u32, rewriter.code.len() as u32);
    rewriter.rename(symbols);
    let group_offset = |directive| symbols.group_offset(index, directive);
    rewriter.relocate(&code, &operands, group_offset).map_err(malformed)?;
    Ok(rewriter.finish())
}

/// Refuses what `gccbrig` would compile to the wrong thing.
fn check_supported(entry: Entry<'_>) -> Result<()> {
    const DIRECTED_ROUNDING: std::ops::RangeInclusive<u8> = 3..=5;
    let rounding = match entry.kind() {
        kind::MOD => entry.u8(13),
        kind::CVT => entry.u8(15),
        kind::MODULE => entry.u8(18),
        kind::REGISTER if [SPARE, SPARE_SINGLE].contains(&(entry.u16(4), entry.u16(6))) => {
            return Err(unsupported("code that uses `$d1023` or `$s2047`"));
        }
        _ => 0,
    };
    match DIRECTED_ROUNDING.contains(&rounding) {
        true => Err(unsupported("floating-point rounding other than to nearest")),
        false => Ok(()),
    }
}

fn check_calls(module: &Module, operands: &[Entry<'_>], symbols: &Symbols) -> Result<()> {
    for reference in operands.iter().filter(|it| it.kind() == kind::CODE_REF) {
        let found = module.declarations.binary_search_by_key(&reference.u32(4), |it| it.offset);
        let Ok(callee) = found.map(|index| &module.declarations[index]) else { continue };
        let global = symbols.globals.get(&full_name(module, callee));
        if matches!(callee.what, Declared::Function { .. })
            && !global.is_some_and(|it| it.declaration.defined)
        {
            let message = format!("`{}` is called, and no module defines it", callee.name);
            return Err(refusal(FINALIZATION_FAILED, message));
        }
    }
    Ok(())
}

impl Rewriter<'_> {
    fn add_data(&mut self, bytes: &[u8]) -> [u8; 4] {
        self.data.resize(self.data.len().next_multiple_of(4), 0);
        let offset = self.data.len() as u32;
        self.data.extend((bytes.len() as u32).to_le_bytes());
        self.data.extend(bytes);
        offset.to_le_bytes()
    }

    fn add_list(&mut self, offsets: &[u32]) -> [u8; 4] {
        self.add_data(bytemuck::cast_slice(offsets))
    }

    fn add_address(&mut self, symbol: u32, register: u32, offset: u64) -> u32 {
        let fields: [&[u8]; 3] =
            [&symbol.to_le_bytes(), &register.to_le_bytes(), &offset.to_le_bytes()];
        let address = append(&mut self.operands, kind::ADDRESS, &fields);
        self.addresses.push(address);
        address
    }

    /// Emits the instruction that puts the host's address for `address` in the spare register.
    fn translate(&mut self, address: u32, request: Request) {
        let bytes = self.add_data(&request.to_bits().to_le_bytes());
        let request =
            append(&mut self.operands, kind::CONSTANT, &[&U64.to_le_bytes(), &[0; 2], &bytes]);
        let operands = self.add_list(&[self.spare, address, request]);
        let (opcode, relaxed) = (opcode::ADD_WRITE_INDEX.to_le_bytes(), [segment::GLOBAL, 1, 0, 0]);
        append(&mut self.code, kind::QUEUE, &[&opcode, &U64.to_le_bytes(), &operands, &relaxed]);
    }

    /// Copies a conversion. One that rounds to an integer takes a source that is rounded already.
    fn convert(&mut self, entry: Entry<'_>) -> brig::Result<()> {
        // From here on the modes come in fours: nearest, toward zero, up and down.
        const FIRST_INTEGER_ROUNDING: u8 = 6;
        let rounders = [Some(opcode::RINT), None, Some(opcode::CEIL), Some(opcode::FLOOR)];
        let mode = entry.u8(15).checked_sub(FIRST_INTEGER_ROUNDING);
        let (mut bytes, source_type) = (entry.bytes.to_vec(), entry.u16(12));
        if let Some(opcode) = mode.and_then(|mode| rounders[usize::from(mode % 4)])
            && let [destination, source] = self.module.list(entry.u32(8))?[..]
        {
            let spare = if source_type == F64 { SPARE } else { SPARE_SINGLE };
            let spare = append_register(&mut self.operands, spare);
            let operands = self.add_list(&[spare, source]);
            let fields: [&[u8]; 3] = [&opcode.to_le_bytes(), &source_type.to_le_bytes(), &operands];
            append(&mut self.code, kind::BASIC, &fields);
            put(&mut bytes, 8, &self.add_list(&[destination, spare]));
        }
        self.code.extend(bytes);
        Ok(())
    }

    /// Copies an entry, after whatever must come before it.
    fn copy(&mut self, entry: Entry<'_>) -> brig::Result<()> {
        self.moved.insert(entry.offset, self.code.len() as u32);
        if entry.kind() == kind::CVT {
            return self.convert(entry);
        }
        let global = matches!(entry.u8(12), segment::FLAT | segment::GLOBAL | segment::READONLY);
        let reaches_out = match entry.kind() {
            kind::MEM | kind::ATOMIC | kind::QUEUE => global,
            other => other == kind::SIGNAL,
        };
        if !reaches_out {
            self.code.extend(entry.bytes);
            return Ok(());
        }
        let (module, opcode) = (self.module, entry.u16(4));
        let mut offsets = module.list(entry.u32(8))?;
        let operands = offsets.iter().map(|&offset| module.entry(Section::Operands, offset));
        let operands = operands.collect::<brig::Result<Vec<_>>>()?;
        let position = match entry.kind() {
            kind::SIGNAL => {
                Some(usize::from(opcode == opcode::SIGNAL)).filter(|&it| it < operands.len())
            }
            _ => operands.iter().position(|it| it.kind() == kind::ADDRESS),
        };
        let position =
            position.ok_or(format!("the instruction at {} has no address", entry.offset))?;
        let (place, mut bytes) = (operands[position], entry.bytes.to_vec());
        let mut size = brig::type_size(entry.u16(6));
        let (address, write) = match entry.kind() {
            kind::SIGNAL => {
                let reads = matches!(entry.u8(15), atomic::LOAD | atomic::FIRST_WAIT..);
                (self.add_address(0, place.offset, SIGNAL_VALUE), !reads)
            }
            kind::QUEUE => {
                let (field, write);
                (bytes, field, write) = as_atomic(entry);
                let offset = place.u64(12).wrapping_add(field);
                (self.add_address(place.u32(4), place.u32(8), offset), write)
            }
            kind::ATOMIC => (place.offset, entry.u8(15) != atomic::LOAD),
            _ => {
                if operands[0].kind() == kind::OPERAND_LIST {
                    size *= module.list(operands[0].u32(4))?.len().min(4) as u32;
                }
                (place.offset, opcode != opcode::LOAD)
            }
        };
        self.translate(address, Request { size, write });
        offsets[position] = match entry.kind() {
            kind::SIGNAL => self.spare,
            _ => self.add_address(0, self.spare, 0),
        };
        put(&mut bytes, 8, &self.add_list(&offsets));
        self.code.extend(bytes);
        Ok(())
    }

    fn rename(&mut self, symbols: &Symbols) {
        const PROGRAM_LINKAGE: u8 = 1;
        let module = self.module;
        for declaration in module.declarations.iter().filter(|it| it.owner.is_none()) {
            let native = &symbols.globals[&full_name(module, declaration)].native;
            let (name, at) =
                (self.add_data(format!("&{native}").as_bytes()), self.moved[&declaration.offset]);
            put(&mut self.code, at as usize + 4, &name);
            self.code[at as usize + 25] = PROGRAM_LINKAGE;
        }
    }

    /// Points every reference to the code at the new layout.
    fn relocate(
        &mut self,
        code: &[Entry<'_>],
        operands: &[Entry<'_>],
        group_offset: impl Fn(u32) -> Option<u64>,
    ) -> brig::Result<()> {
        let moved = std::mem::take(&mut self.moved);
        let new =
            |old: u32| moved.get(&old).copied().ok_or(format!("no entry of its code is at {old}"));
        let whole = |entry: Entry<'_>, size: usize| match entry.bytes.len() >= size {
            true => Ok(entry.offset as usize),
            false => Err(format!("the entry at {} is too short", entry.offset)),
        };
        for &entry in code {
            if let kind::KERNEL | kind::FUNCTION | kind::INDIRECT_FUNCTION | kind::SIGNATURE =
                entry.kind()
            {
                whole(entry, 28)?;
                for field in [12, 16, 20] {
                    let at = new(entry.offset)? as usize + field;
                    put(&mut self.code, at, &new(entry.u32(field))?.to_le_bytes());
                }
            }
        }
        let mut addresses = std::mem::take(&mut self.addresses);
        for &entry in operands {
            let field = match entry.kind() {
                kind::CODE_REF => new(entry.u32(4))?.to_le_bytes(),
                kind::CODE_LIST => {
                    let list = self.module.list(entry.u32(4))?.into_iter().map(new);
                    self.add_list(&list.collect::<brig::Result<Vec<_>>>()?)
                }
                kind::ADDRESS => {
                    addresses.push(whole(entry, 20)? as u32);
                    continue;
                }
                _ => continue,
            };
            put(&mut self.operands, whole(entry, 8)? + 4, &field);
        }
        for offset in addresses {
            let at = offset as usize;
            let address = Entry { offset, bytes: &self.operands[at..at + 20] };
            let (symbol, offset) = match group_offset(address.u32(4)) {
                Some(base) => (0, address.u64(12).wrapping_add(base) & u64::from(u32::MAX)),
                None => (new(address.u32(4))?, address.u64(12)),
            };
            put(&mut self.operands, at + 4, &symbol.to_le_bytes());
            put(&mut self.operands, at + 12, &offset.to_le_bytes());
        }
        Ok(())
    }

    fn finish(self) -> Vec<u8> {
        const INDEX: usize = 104;
        let mut file = self.module.bytes()[..INDEX].to_vec();
        file.resize(INDEX + 24, 0);
        put(&mut file, 92, &3_u32.to_le_bytes());
        put(&mut file, 96, &INDEX.to_le_bytes());
        for (number, mut section) in [self.data, self.code, self.operands].into_iter().enumerate() {
            section.resize(section.len().next_multiple_of(4), 0);
            let (start, size) = (file.len(), section.len());
            put(&mut section, 0, &size.to_le_bytes());
            put(&mut file, INDEX + number * 8, &start.to_le_bytes());
            file.extend(section);
            file.resize(file.len().next_multiple_of(16), 0);
        }
        let size = file.len();
        put(&mut file, 16, &size.to_le_bytes());
        file
    }
}

/// A queue instruction as an atomic, with the offset of its index and whether it writes that.
fn as_atomic(entry: Entry<'_>) -> (Vec<u8>, u64, bool) {
    const SYSTEM_SCOPE: u8 = 5;
    let (operation, field) = match entry.u16(4) {
        opcode::ADD_WRITE_INDEX => (atomic::ADD, WRITE_INDEX),
        opcode::CAS_WRITE_INDEX => (atomic::CAS, WRITE_INDEX),
        opcode::LOAD_READ_INDEX => (atomic::LOAD, READ_INDEX),
        opcode::LOAD_WRITE_INDEX => (atomic::LOAD, WRITE_INDEX),
        opcode::STORE_READ_INDEX => (atomic::STORE, READ_INDEX),
        _ => (atomic::STORE, WRITE_INDEX),
    };
    let opcode = if operation == atomic::STORE { opcode::ATOMIC_NO_RETURN } else { opcode::ATOMIC };
    let modifiers = [segment::GLOBAL, entry.u8(13), SYSTEM_SCOPE, operation, 0, 0, 0, 0];
    let mut bytes = Vec::new();
    append(
        &mut bytes,
        kind::ATOMIC,
        &[&opcode.to_le_bytes(), &U64.to_le_bytes(), &[0; 4], &modifiers],
    );
    (bytes, field, operation != atomic::LOAD)
}
