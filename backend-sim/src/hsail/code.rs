//! A finalized program: its symbols, its stored form, and how it is loaded.

use std::sync::Arc;

use doorbell::code_object::brig::{Declared, Modes, Module, segment};
use doorbell::{Address, AgentId, Capability, Error, ErrorKind, Result, Status};

use super::link::{Global, Symbols};
use super::{Library, Program, compiler, launch, malformed, rewrite, unsupported};
use crate::base::Site;
use crate::device::{Invocation, StandIn};
use crate::runtime::Machine;
use crate::state::{Executable, Symbol};

const LOAD: &str = "load finalized HSAIL";
const MAGIC: &[u8] = b"doorbell HSAIL\0\0";
const VERSION: u32 = 1;
const LARGE_MODEL: u32 = 1;

/// A program that has been compiled for the host.
pub struct Code {
    program: Program,
    /// Its kernels and global variables, with no addresses, and the native name of each.
    symbols: Vec<Symbol>,
    native_names: Vec<String>,
    private_room: u64,
    /// The shared library. Each load opens its own copy, and so has its own variables.
    library: Vec<u8>,
}

impl Program {
    /// Compiles the modules.
    pub fn finalize(&self) -> Result<Code> {
        if self.modes.machine_model != LARGE_MODEL {
            return Err(unsupported("the `$small` machine model"));
        } else if self.modules.is_empty() {
            return Err(super::refusal(super::FINALIZATION_FAILED, "the program has no modules"));
        }
        let symbols = Symbols::link(&self.modules)?;
        let modules = self.modules.iter().enumerate();
        let modules = modules.map(|(index, module)| rewrite::rewrite(module, index, &symbols));
        let library = compiler::compile(&modules.collect::<Result<Vec<_>>>()?)?;
        let private_room = symbols.private_room;
        let (native_names, symbols) = symbols.globals.iter().filter_map(exported).unzip();
        Ok(Code { program: self.clone(), symbols, native_names, private_room, library })
    }
}

/// The native name and the symbol of a kernel or global variable.
fn exported((name, global): (&String, &Global)) -> Option<(String, Symbol)> {
    let defined = global.declaration.defined;
    let variable = match global.declaration.what {
        Declared::Variable(it) if matches!(it.segment, segment::GLOBAL | segment::READONLY) => {
            Some(it)
        }
        Declared::Kernel(_) if defined => None,
        _ => return None,
    };
    let symbol = Symbol {
        name: name.clone(),
        agent: None,
        address: Address::NULL,
        size: variable.map_or(0, |it| it.size),
        kernel: global.kernel().map(Arc::new),
        declared: variable.map(|it| (it, defined)),
    };
    Some((global.native.clone(), symbol))
}

impl Code {
    /// Finalizes a program of one module.
    pub(crate) fn of_module(brig: &[u8]) -> Result<Self> {
        let module = Module::parse(brig).map_err(malformed)?;
        let mut program = Program::new(module.modes);
        program.add(module)?;
        program.finalize()
    }

    /// What its program was created for.
    pub fn modes(&self) -> Modes {
        self.program.modes
    }

    /// The stored form holds the modules and no native code, so it is good on any host.
    pub fn serialize(&self) -> Vec<u8> {
        let Modes { machine_model, profile, rounding } = self.modes();
        let header = [VERSION, machine_model, profile, rounding].map(u32::to_le_bytes);
        let modules = self.program.modules.iter().map(|module| module.bytes());
        [MAGIC, header.as_flattened()].into_iter().chain(modules).collect::<Vec<_>>().concat()
    }

    /// `None` unless `bytes` begin as those of [`Code::serialize`] do.
    pub fn deserialize(bytes: &[u8]) -> Option<Result<Self>> {
        let (header, mut rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk::<16>()?;
        let [version, machine_model, profile, rounding] = bytemuck::cast::<_, [u32; 4]>(*header);
        let mut read = || {
            if version != VERSION {
                let message =
                    format!("it was stored as version {version}, and only {VERSION} is read");
                return Err(Error::new(ErrorKind::InvalidCodeObject, LOAD, message));
            }
            let mut program = Program::new(Modes { machine_model, profile, rounding });
            while !rest.is_empty() {
                let module = Module::parse(rest).map_err(malformed)?;
                rest = &rest[module.bytes().len()..];
                program.add(module)?;
            }
            program.finalize()
        };
        Some(read().map_err(|error| error.with_status(Status::INVALID_CODE_OBJECT)))
    }

    /// Its kernels and global variables, with no addresses.
    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// Adds its symbols to an executable, which must define the variables that it does not.
    pub fn load(
        &self,
        machine: &Machine,
        executable: &Arc<Executable>,
        agent: AgentId,
        site: Site,
    ) -> Result<()> {
        machine
            .state
            .topology
            .require(agent, Capability::Finalizer)
            .map_err(|it| it.with_status(Status::INCOMPATIBLE_ARGUMENTS))?;
        let library = Library::open(&self.library).map_err(|why| {
            Error::new(ErrorKind::Other, LOAD, format!("cannot open the compiled library: {why}"))
        })?;
        let library = Arc::new(library);
        let lost = |name: &str| {
            Error::new(ErrorKind::InvalidCodeObject, LOAD, format!("`gccbrig` left out `{name}`"))
        };
        let mut symbols = Vec::new();
        for (native, mut symbol) in self.native_names.iter().zip(self.symbols.iter().cloned()) {
            let name = &symbol.name;
            if let Some((_, false)) = symbol.declared {
                let known =
                    executable.symbol(name, Some(agent)).or_else(|| executable.symbol(name, None));
                let Some((_, known)) = known else {
                    let message = format!("`{name}` is declared, and nothing defines it");
                    return Err(Error::new(ErrorKind::InvalidCodeObject, LOAD, message)
                        .with_status(Status::VARIABLE_UNDEFINED));
                };
                library.define(native, known.address);
            } else if symbol.kernel.is_some() {
                let entry = library.kernel(native).ok_or_else(|| lost(name))?;
                let private_room = self.private_room;
                let run = move |call: &mut Invocation<'_>| launch::run(&entry, private_room, call);
                symbols.push((symbol, Some(Arc::new(run) as StandIn)));
            } else {
                symbol.address = library.address(native).ok_or_else(|| lost(name))?;
                symbols.push((symbol, None));
            }
        }
        machine.loader.load_native(executable, agent, Some(&(library as _)), symbols, site)
    }
}
