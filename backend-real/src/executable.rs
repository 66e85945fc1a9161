//! Loads code on a GPU and looks up its symbols.

use std::ffi::CString;
use std::{fmt, ptr};

use bytemuck::Pod;
use doorbell::code_object::brig::Declared;
use doorbell::code_object::{self, CodeObject, Target};
use doorbell::{
    Address, AgentId, Error, ErrorKind, Executable, Hsail, KernelObject, KernelSymbol, Result,
    Status, Variable,
};
use hsa_sys::*;

use crate::finalizer::Finalized;
use crate::session::Session;

const LOAD: &str = "load a code object";
const FIND: &str = "find a symbol";

/// An [`Executable`] of ROCr's.
pub struct RocrExecutable {
    session: &'static Session,
    agent: hsa_agent_t,
    raw: hsa_executable_t,
    /// ROCr goes on pointing into this, so it outlives the executable.
    code: Code,
}

enum Code {
    Compiled(Reader),
    Hsail(Finalized),
}

struct Reader {
    session: &'static Session,
    raw: hsa_code_object_reader_t,
    object: CodeObject,
}

impl RocrExecutable {
    #[track_caller]
    pub(crate) fn load(session: &'static Session, agent: AgentId, bytes: &[u8]) -> Result<Self> {
        let gpu = session.gpu(LOAD, agent)?;
        let object = checked(session, gpu, bytes)?;
        let mut raw = hsa_code_object_reader_t::default();
        let bytes = object.bytes();
        // SAFETY: the reader keeps the bytes alive, and they are a well-formed ELF file.
        let status = unsafe {
            (session.hsa.hsa_code_object_reader_create_from_memory)(
                bytes.as_ptr().cast(),
                bytes.len(),
                &mut raw,
            )
        };
        session.check(LOAD, status)?;
        let profile = session.agent_attribute(gpu, HSA_AGENT_INFO_PROFILE);
        let code = Code::Compiled(Reader { session, raw, object });
        Self::link(session, gpu, (profile?, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT), code)
    }

    #[track_caller]
    pub(crate) fn finalize(
        session: &'static Session,
        agent: AgentId,
        module: Hsail<'_>,
    ) -> Result<Self> {
        let gpu = session.gpu(LOAD, agent)?;
        let finalized = Finalized::new(session, gpu, module)?;
        let modes = (finalized.module.modes.profile, finalized.module.modes.rounding);
        Self::link(session, gpu, modes, Code::Hsail(finalized))
    }

    #[track_caller]
    fn link(
        session: &'static Session,
        agent: hsa_agent_t,
        (profile, rounding): (hsa_profile_t, hsa_default_float_rounding_mode_t),
        code: Code,
    ) -> Result<Self> {
        let hsa = &session.hsa;
        let mut raw = hsa_executable_t::default();
        // SAFETY: options may be null, and `raw` is writable.
        session.check(LOAD, unsafe {
            (hsa.hsa_executable_create_alt)(profile, rounding, ptr::null(), &mut raw)
        })?;
        let executable = Self { session, agent, raw, code };
        // SAFETY: every handle is alive, and the options and the result may be null.
        let status = unsafe {
            match &executable.code {
                Code::Compiled(reader) => (hsa.hsa_executable_load_agent_code_object)(
                    raw,
                    agent,
                    reader.raw,
                    ptr::null(),
                    ptr::null_mut(),
                ),
                Code::Hsail(finalized) => {
                    (hsa.hsa_executable_load_code_object)(raw, agent, finalized.raw, ptr::null())
                }
            }
        };
        // ROCr does not say which symbol is undefined.
        if status == HSA_STATUS_ERROR_VARIABLE_UNDEFINED
            && let Code::Compiled(reader) = &executable.code
            && let Err(cause) = reader.object.link(0, &|_| None)
        {
            return Err(unreadable(&cause).with_status(Status(status)));
        }
        session.check(LOAD, status)?;
        // SAFETY: the executable is alive.
        session.check(LOAD, unsafe { (hsa.hsa_executable_freeze)(raw, ptr::null()) })?;
        Ok(executable)
    }

    /// HSAIL's names begin with `&`, which the caller may leave out.
    fn spelled(&self, name: &str) -> String {
        match self.code {
            Code::Compiled(_) => name.to_owned(),
            Code::Hsail(_) => format!("&{}", name.trim_start_matches('&')),
        }
    }

    fn symbol(&self, name: &str, kind: hsa_symbol_kind_t) -> Option<hsa_executable_symbol_t> {
        let (hsa, name) = (&self.session.hsa, CString::new(self.spelled(name)).ok()?);
        let mut symbol = hsa_executable_symbol_t::default();
        // SAFETY: the executable is alive, the names are C strings, and `symbol` is writable.
        let found = unsafe {
            match &self.code {
                Code::Compiled(_) => {
                    (hsa.hsa_executable_get_symbol_by_name)(
                        self.raw,
                        name.as_ptr(),
                        &self.agent,
                        &mut symbol,
                    ) == HSA_STATUS_SUCCESS
                }
                // A symbol that is not declared `prog` is known only under its module's name.
                Code::Hsail(finalized) => {
                    let module = CString::new(&*finalized.module.name).ok()?;
                    [ptr::null(), module.as_ptr()].into_iter().any(|module| {
                        (hsa.hsa_executable_get_symbol)(
                            self.raw,
                            module,
                            name.as_ptr(),
                            self.agent,
                            0,
                            &mut symbol,
                        ) == HSA_STATUS_SUCCESS
                    })
                }
            }
        };
        (found && self.attribute(symbol, HSA_EXECUTABLE_SYMBOL_INFO_TYPE).ok() == Some(kind))
            .then_some(symbol)
    }

    #[track_caller]
    fn attribute<T: Pod>(
        &self,
        symbol: hsa_executable_symbol_t,
        attribute: hsa_executable_symbol_info_t,
    ) -> Result<T> {
        let get = self.session.hsa.hsa_executable_symbol_get_info;
        // SAFETY: symbols live as long as the executable, and no name is asked for, so `value` has room.
        self.session.attribute(FIND, |value| unsafe { get(symbol, attribute, value) })
    }

    #[track_caller]
    fn no_kernel(&self, name: &str) -> Error {
        let mut message = format!("there is no kernel {name:?}");
        if let Code::Compiled(Reader { object, .. }) = &self.code {
            if object.kernel(name).is_some() {
                message += ", since ROCr finds no symbols in a stripped code object";
            } else {
                let names: Vec<_> = object.kernels().iter().take(8).map(|k| &k.name).collect();
                let more = if object.kernels().len() > names.len() { " and more" } else { "" };
                message += &format!("; the code object has {names:?}{more}");
            }
        }
        Error::new(ErrorKind::SymbolNotFound, FIND, message)
    }
}

/// ROCr trusts ELF headers, and does not say what a wrong target is.
#[track_caller]
fn checked(session: &Session, gpu: hsa_agent_t, bytes: &[u8]) -> Result<CodeObject> {
    let object = match CodeObject::parse(bytes) {
        Ok(object) => object,
        Err(cause) => return Err(unreadable(&cause)),
    };
    let isas: Vec<Target> =
        session.isa_names(gpu)?.iter().filter_map(|name| name.parse().ok()).collect();
    if let Some(own) = isas.first()
        && !isas.iter().any(|isa| object.target().runs_on(isa))
    {
        let message = format!("it was built for {}, and the GPU is {own}", object.target());
        return Err(Error::new(ErrorKind::WrongTarget, LOAD, message));
    }
    // ROCr applies relocations to a copy on the host, with no regard for its bounds.
    if let Err(cause) = object.link(0, &|_| Some(0)) {
        return Err(unreadable(&cause));
    }
    Ok(object)
}

#[track_caller]
fn unreadable(cause: &code_object::Error) -> Error {
    Error::new(ErrorKind::InvalidCodeObject, LOAD, cause.to_string())
}

impl Executable for RocrExecutable {
    fn kernel(&self, name: &str) -> Result<KernelSymbol> {
        let described = match &self.code {
            Code::Compiled(reader) => reader.object.kernel(name),
            Code::Hsail(_) => None,
        };
        let symbol = match (&self.code, described) {
            (Code::Compiled(_), None) => None,
            _ => {
                self.symbol(described.map_or(name, |kernel| &kernel.symbol), HSA_SYMBOL_KIND_KERNEL)
            }
        };
        let Some(symbol) = symbol else { return Err(self.no_kernel(name)) };
        let object =
            KernelObject(self.attribute(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT)?);
        if let Some(kernel) = described {
            return Ok(KernelSymbol::from_metadata(kernel, object));
        }
        let mut kernel = KernelSymbol::new(self.spelled(name), object);
        if let Code::Hsail(finalized) = &self.code {
            let mut declarations = finalized.module.declarations.iter();
            if let Some(found) = declarations.find(|it| it.defined && it.name == kernel.name) {
                kernel = KernelSymbol::from_brig(found, object).unwrap_or(kernel);
            }
        }
        kernel.kernarg_size =
            self.attribute(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE)?;
        let alignment =
            self.attribute(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT)?;
        kernel.kernarg_alignment = kernel.kernarg_alignment.max(alignment);
        kernel.group_segment_size =
            self.attribute(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE)?;
        kernel.private_segment_size =
            self.attribute(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE)?;
        kernel.dynamic_stack =
            self.attribute::<u8>(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK)? != 0;
        Ok(kernel)
    }

    fn kernels(&self) -> Result<Vec<KernelSymbol>> {
        let names: Vec<_> = match &self.code {
            Code::Compiled(reader) => reader.object.kernels().iter().map(|it| &it.name).collect(),
            Code::Hsail(finalized) => {
                let defined = finalized.module.declarations.iter().filter(|it| it.defined);
                defined
                    .filter(|it| matches!(it.what, Declared::Kernel(_)))
                    .map(|it| &it.name)
                    .collect()
            }
        };
        names.into_iter().map(|name| self.kernel(name)).collect()
    }

    fn variable(&self, name: &str) -> Result<Variable> {
        let Some(symbol) = self.symbol(name, HSA_SYMBOL_KIND_VARIABLE) else {
            return Err(Error::new(
                ErrorKind::SymbolNotFound,
                FIND,
                format!("there is no variable {name:?}"),
            ));
        };
        let address = self.attribute(symbol, HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS)?;
        let size: u32 = self.attribute(symbol, HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE)?;
        Ok(Variable::new(Address(address), size as usize))
    }
}

impl Drop for RocrExecutable {
    fn drop(&mut self) {
        // SAFETY: the executable is ours.
        unsafe { (self.session.hsa.hsa_executable_destroy)(self.raw) };
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // SAFETY: the reader is ours, and its executable is gone.
        unsafe { (self.session.hsa.hsa_code_object_reader_destroy)(self.raw) };
    }
}

impl fmt::Debug for RocrExecutable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.code {
            Code::Compiled(reader) => {
                f.debug_tuple("RocrExecutable").field(&reader.object).finish()
            }
            Code::Hsail(finalized) => {
                f.debug_tuple("RocrExecutable").field(&finalized.module.name).finish()
            }
        }
    }
}
