//! Code that is not loaded yet: readers, and the code objects of HSA 1.0.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use doorbell::code_object::{CodeObject, limits};
use doorbell::{KernelObject, KernelSymbol, Status};
use doorbell_sim::internal::Symbol;
use doorbell_sim::internal::hsail::Code;

use super::executable::symbol_attribute;
use super::prelude::*;
use crate::base::say;
use crate::runtime::tables::{Read, StoredCode};

type Reader = hsa_code_object_reader_t;

impl StoredCode {
    pub(super) fn read(runtime: &Runtime, bytes: &[u8]) -> Result<Self> {
        let Some(code) = Code::deserialize(bytes) else { return parse(bytes).map(Self::Compiled) };
        let target = runtime
            .machine
            .state
            .topology
            .profile()
            .target
            .parse()
            .map_err(|_| Kind::Isa.invalid())?;
        Ok(Self::Hsail(Arc::new(code.map_err(explained)?), target))
    }

    pub(super) fn from_reader(runtime: &Runtime, read: Read) -> Result<Self> {
        match read {
            Read::Compiled(code) => Ok(Self::Compiled(code)),
            Read::Other(bytes) => Self::read(runtime, &bytes),
        }
    }

    fn symbol_names(&self) -> Vec<&str> {
        match self {
            Self::Compiled(code) => code.symbols().iter().map(|it| &*it.name).collect(),
            Self::Hsail(code, _) => code.symbols().iter().map(|it| &*it.name).collect(),
        }
    }

    /// With no address.
    fn symbol(&self, index: usize) -> Option<Symbol> {
        let code_object = match self {
            Self::Compiled(code_object) => code_object,
            Self::Hsail(code, _) => return code.symbols().get(index).cloned(),
        };
        code_object.symbols().get(index).map(|symbol| {
            let kernel = symbol.name.strip_suffix(".kd").and_then(|name| code_object.kernel(name));
            Symbol {
                name: symbol.name.clone(),
                agent: Some(CPU),
                address: Address::NULL,
                size: symbol.size,
                kernel: kernel.map(|it| KernelSymbol::from_metadata(it, KernelObject::NULL).into()),
                declared: None,
            }
        })
    }
}

/// A status cannot say what is wrong with a file, so the reason is printed.
fn parse(bytes: &[u8]) -> Result<CodeObject> {
    CodeObject::parse(bytes).map_err(|error| {
        say(format_args!("cannot read a code object: {error}"));
        Kind::CodeObject.invalid()
    })
}

fn check_size(size: u64) -> Result {
    if size > limits::MAX_FILE_SIZE {
        say(format_args!(
            "a code object of {size} bytes is past the limit of {}",
            limits::MAX_FILE_SIZE
        ));
        return Err(Status::OUT_OF_RESOURCES.into());
    }
    Ok(())
}

impl Runtime {
    fn add_reader(&self, bytes: &[u8]) -> Reader {
        let read =
            CodeObject::parse(bytes).map_or_else(|_| Read::Other(bytes.into()), Read::Compiled);
        Reader { handle: self.handles.handle(Kind::Reader, self.tables().readers.insert(read)) }
    }

    pub(super) fn reader(&self, reader: Reader) -> Result<Read> {
        let number = self.handles.number(Kind::Reader, reader.handle)?;
        self.tables().readers.get(number).ok_or(Kind::Reader.invalid())
    }

    pub(crate) fn add_code_object(&self, code: StoredCode) -> hsa_code_object_t {
        let number = self.tables().code_objects.insert(code);
        hsa_code_object_t { handle: self.handles.handle(Kind::CodeObject, number) }
    }

    /// The code object, and its number.
    pub(super) fn code_object(&self, code_object: hsa_code_object_t) -> Result<(StoredCode, u64)> {
        let number = self.handles.number(Kind::CodeObject, code_object.handle)?;
        Ok((self.tables().code_objects.get(number).ok_or(Kind::CodeObject.invalid())?, number))
    }

    fn code_symbol(&self, code_object: u64, index: usize) -> hsa_code_symbol_t {
        hsa_code_symbol_t { handle: self.handles.member(Kind::CodeSymbol, code_object, index) }
    }
}

pub(crate) fn hsa_code_object_reader_create_from_memory(
    _: Call,
    bytes: In<c_void>,
    size: usize,
    reader: Out<Reader>,
) -> Result {
    let runtime = started()?;
    require(size > 0 && !bytes.address().is_null() && !reader.is_null())?;
    check_size(size as u64)?;
    reader.set(runtime.add_reader(bytes.as_bytes().slice(size)?))
}

pub(crate) fn hsa_code_object_reader_create_from_file(
    _: Call,
    file: hsa_file_t,
    reader: Out<Reader>,
) -> Result {
    read_file(file, 0, None, &reader)
}

/// With no `size`, reads the whole file.
pub(super) fn read_file(
    descriptor: hsa_file_t,
    offset: u64,
    size: Option<u64>,
    reader: &Out<Reader>,
) -> Result {
    let runtime = started()?;
    require(descriptor >= 0 && size != Some(0) && !reader.is_null())?;
    // SAFETY: the file is only read, at explicit offsets, and is not closed. If the descriptor is
    // not open, that fails.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
    let metadata = file.metadata().ok().filter(|it| it.is_file()).ok_or(Status::INVALID_FILE)?;
    let size = size.unwrap_or(metadata.len());
    if size == 0 || offset.saturating_add(size) > metadata.len() {
        return Err(Kind::CodeObject.invalid());
    }
    check_size(size)?;
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, offset).map_err(|_| Status::INVALID_FILE)?;
    reader.set(runtime.add_reader(&bytes))
}

pub(crate) fn hsa_code_object_reader_destroy(_: Call, reader: Reader) -> Result {
    let runtime = started()?;
    let number = runtime.handles.number(Kind::Reader, reader.handle)?;
    runtime.tables().readers.remove(number).map(drop).ok_or(Kind::Reader.invalid())
}

pub(crate) fn hsa_code_object_deserialize(
    _: Call,
    bytes: In<c_void>,
    size: usize,
    _options: Ignored,
    code_object: Out<hsa_code_object_t>,
) -> Result {
    let runtime = started()?;
    require(size > 0 && !bytes.address().is_null() && !code_object.is_null())?;
    check_size(size as u64)?;
    code_object
        .set(runtime.add_code_object(StoredCode::read(&runtime, bytes.as_bytes().slice(size)?)?))
}

pub(crate) fn hsa_code_object_serialize(
    _: Call,
    code_object: hsa_code_object_t,
    allocate: Callback<Fn3<usize, hsa_callback_data_t, *mut *mut c_void>>,
    data: hsa_callback_data_t,
    _options: Ignored,
    bytes: Out<*mut c_void>,
    size: Out<usize>,
) -> Result {
    let (runtime, allocate) = (started()?, allocate.get()?);
    bytes.check().and(size.check())?;
    let (code_object, _) = runtime.code_object(code_object)?;
    let stored = match &code_object {
        StoredCode::Compiled(code) => code.bytes(),
        StoredCode::Hsail(code, _) => &code.serialize(),
    };
    bytes.set_address(allocate.allocate_copy(stored, data)?)?;
    size.set(stored.len())
}

pub(crate) fn hsa_code_object_destroy(_: Call, code_object: hsa_code_object_t) -> Result {
    let runtime = started()?;
    let number = runtime.handles.number(Kind::CodeObject, code_object.handle)?;
    runtime.tables().code_objects.remove(number).map(drop).ok_or(Kind::CodeObject.invalid())
}

pub(crate) fn hsa_code_object_get_info(
    _: Call,
    code_object: hsa_code_object_t,
    attribute: hsa_code_object_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    value.check()?;
    let (code_object, _) = runtime.code_object(code_object)?;
    let (version, target, profile, rounding) = match &code_object {
        StoredCode::Compiled(code) => {
            (code.version(), code.target(), HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR)
        }
        StoredCode::Hsail(code, target) => (1, target, code.modes().profile, code.modes().rounding),
    };
    match attribute {
        HSA_CODE_OBJECT_INFO_VERSION => value.set_padded(&format!("{version}.0"), 64),
        HSA_CODE_OBJECT_INFO_TYPE => value.set(HSA_CODE_OBJECT_TYPE_PROGRAM),
        HSA_CODE_OBJECT_INFO_ISA => value.set(runtime.isa_handle(target)),
        HSA_CODE_OBJECT_INFO_MACHINE_MODEL => value.set(HSA_MACHINE_MODEL_LARGE),
        HSA_CODE_OBJECT_INFO_PROFILE => value.set(profile),
        HSA_CODE_OBJECT_INFO_DEFAULT_FLOAT_ROUNDING_MODE => value.set(rounding),
        _ => Err(unknown_attribute("a code object", attribute)),
    }
}

/// Compiled code has no modules, and an HSAIL symbol is found without its module too.
fn find_symbol(
    code_object: hsa_code_object_t,
    module: Option<String>,
    name: &In<c_char>,
    symbol: &Out<hsa_code_symbol_t>,
) -> Result {
    let (runtime, name) = (started()?, name.text()?);
    symbol.check()?;
    let (code_object, number) = runtime.code_object(code_object)?;
    let (names, full) =
        (code_object.symbol_names(), module.map(|module| format!("{module}::{name}")));
    let exact = |wanted: &String| names.iter().position(|known| known == wanted);
    let in_any_module = || names.iter().position(|known| known.rsplit("::").next() == Some(&name));
    let index = full.as_ref().and_then(exact).or_else(|| exact(&name)).or_else(in_any_module);
    symbol.set(runtime.code_symbol(number, index.ok_or(Status::INVALID_SYMBOL_NAME)?))
}

pub(crate) fn hsa_code_object_get_symbol(
    _: Call,
    code_object: hsa_code_object_t,
    name: In<c_char>,
    symbol: Out<hsa_code_symbol_t>,
) -> Result {
    find_symbol(code_object, None, &name, &symbol)
}

pub(crate) fn hsa_code_object_get_symbol_from_name(
    _: Call,
    code_object: hsa_code_object_t,
    module: In<c_char>,
    name: In<c_char>,
    symbol: Out<hsa_code_symbol_t>,
) -> Result {
    find_symbol(code_object, module.text().ok(), &name, &symbol)
}

pub(crate) fn hsa_code_object_iterate_symbols(
    _: Call,
    handle: hsa_code_object_t,
    callback: VisitMember<hsa_code_object_t, hsa_code_symbol_t>,
    data: Data,
) -> Result {
    let runtime = started()?;
    let (code_object, number) = runtime.code_object(handle)?;
    callback.each_of(
        handle,
        (0..code_object.symbol_names().len()).map(|index| runtime.code_symbol(number, index)),
        data,
    )
}

pub(crate) fn hsa_code_symbol_get_info(
    _: Call,
    symbol: hsa_code_symbol_t,
    attribute: hsa_code_symbol_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    value.check()?;
    let (number, index) = runtime.handles.owner_and_index(Kind::CodeSymbol, symbol.handle)?;
    let code_object =
        runtime.tables().code_objects.get(number).ok_or(Kind::CodeSymbol.invalid())?;
    let symbol = code_object.symbol(index).ok_or(Kind::CodeSymbol.invalid())?;
    if attribute == HSA_CODE_SYMBOL_INFO_KERNEL_WAVEFRONT_SIZE {
        let name = &symbol.kernel.as_ref().ok_or(INVALID_ARGUMENT)?.name;
        return value.set(match &code_object {
            StoredCode::Compiled(code) => code.kernel(name).ok_or(INVALID_ARGUMENT)?.wavefront_size,
            StoredCode::Hsail(..) => 1,
        });
    }
    // The attributes up to there are those of a loaded symbol, under the same numbers.
    require(attribute < HSA_CODE_SYMBOL_INFO_KERNEL_WAVEFRONT_SIZE)?;
    symbol_attribute(&symbol, attribute, &value)
}
