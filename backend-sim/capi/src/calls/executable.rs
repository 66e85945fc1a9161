//! Executables and their symbols.

use std::sync::Arc;

use doorbell::Status;
use doorbell::code_object::brig::segment;
use doorbell_sim::internal::{Executable, Symbol};

use super::prelude::*;
use crate::runtime::tables::StoredCode;

type VisitSymbol = VisitMember<hsa_executable_t, hsa_executable_symbol_t>;

impl Runtime {
    pub(crate) fn executable(&self, executable: hsa_executable_t) -> Result<Arc<Executable>> {
        Ok(self
            .machine
            .state
            .code
            .executable(self.handles.number(Kind::Executable, executable.handle)?)?)
    }

    pub(super) fn executable_handle(&self, executable: &Executable) -> hsa_executable_t {
        hsa_executable_t { handle: self.handles.handle(Kind::Executable, executable.handle) }
    }

    fn symbol_handle(&self, executable: &Executable, index: usize) -> hsa_executable_symbol_t {
        hsa_executable_symbol_t {
            handle: self.handles.member(Kind::Symbol, executable.handle, index),
        }
    }

    fn symbols(
        &self,
        executable: hsa_executable_t,
        wanted: impl Fn(&Symbol) -> bool,
    ) -> Result<Vec<hsa_executable_symbol_t>> {
        let executable = self.executable(executable)?;
        let symbols =
            executable.symbols().into_iter().enumerate().filter(|(_, symbol)| wanted(symbol));
        Ok(symbols.map(|(index, _)| self.symbol_handle(&executable, index)).collect())
    }

    fn load(
        &self,
        call: Call,
        executable: &Arc<Executable>,
        agent: AgentId,
        code: StoredCode,
    ) -> Result<hsa_loaded_code_object_t> {
        let (machine, site) = (&self.machine, self.stack(call));
        let image = match code {
            StoredCode::Compiled(code) => {
                machine.loader.load_code(executable, agent, code, site).map_err(explained)?
            }
            // Native code has no image for the loader extension to describe.
            StoredCode::Hsail(code, _) => {
                code.load(machine, executable, agent, site).map_err(explained)?;
                return Ok(hsa_loaded_code_object_t::default());
            }
        };
        let index = executable.images().iter().position(|known| Arc::ptr_eq(known, &image));
        Ok(self.image_handle(executable, index.ok_or(Kind::Executable.invalid())?))
    }
}

pub(crate) fn hsa_executable_create_alt(
    call: Call,
    profile: hsa_profile_t,
    rounding: hsa_default_float_rounding_mode_t,
    _options: Ignored,
    executable: Out<hsa_executable_t>,
) -> Result {
    executable.set(create(call, profile, rounding, HSA_EXECUTABLE_STATE_UNFROZEN, &executable)?)
}

pub(crate) fn hsa_executable_create(
    call: Call,
    profile: hsa_profile_t,
    state: hsa_executable_state_t,
    _options: Ignored,
    executable: Out<hsa_executable_t>,
) -> Result {
    executable.set(create(
        call,
        profile,
        HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT,
        state,
        &executable,
    )?)
}

fn create(
    call: Call,
    profile: hsa_profile_t,
    rounding: hsa_default_float_rounding_mode_t,
    state: hsa_executable_state_t,
    out: &Out<hsa_executable_t>,
) -> Result<hsa_executable_t> {
    let runtime = started()?;
    require(profile <= HSA_PROFILE_FULL && rounding <= HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR)?;
    require(state <= HSA_EXECUTABLE_STATE_FROZEN && !out.is_null())?;
    let executable = runtime.machine.state.code.create_executable(runtime.stack(call));
    runtime.tables().executable_modes.insert(executable.handle, (profile, rounding));
    if state == HSA_EXECUTABLE_STATE_FROZEN {
        executable.freeze()?;
    }
    Ok(runtime.executable_handle(&executable))
}

pub(crate) fn hsa_executable_destroy(call: Call, executable: hsa_executable_t) -> Result {
    let runtime = started()?;
    let number = runtime.executable(executable)?.handle;
    runtime.tables().executable_modes.remove(&number);
    // HIP unmaps a library's managed variables just before it destroys that library's code.
    runtime.machine.allocations.forget_unmapped(runtime.stack(call));
    Ok(runtime.machine.loader.destroy(number, runtime.stack(call))?)
}

pub(crate) fn hsa_executable_load_agent_code_object(
    call: Call,
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    reader: hsa_code_object_reader_t,
    _options: Ignored,
    loaded: Out<hsa_loaded_code_object_t>,
) -> Result {
    let runtime = started()?;
    let (executable, read) = (runtime.executable(executable)?, runtime.reader(reader)?);
    if executable.is_frozen() {
        return Err(Status::FROZEN_EXECUTABLE.into());
    }
    loaded.offer(runtime.load(
        call,
        &executable,
        runtime.agent(agent)?,
        StoredCode::from_reader(&runtime, read)?,
    )?);
    Ok(())
}

/// Every code object since version 3 is for one agent, so none can be loaded for the whole program.
pub(crate) fn hsa_executable_load_program_code_object(
    _: Call,
    executable: hsa_executable_t,
    reader: hsa_code_object_reader_t,
    _options: Ignored,
    _loaded: Ignored,
) -> Result {
    let runtime = started()?;
    let (executable, bytes) = (runtime.executable(executable)?, runtime.reader(reader)?);
    if executable.is_frozen() {
        return Err(Status::FROZEN_EXECUTABLE.into());
    }
    StoredCode::from_reader(&runtime, bytes).and(Err(Status::INCOMPATIBLE_ARGUMENTS.into()))
}

pub(crate) fn hsa_executable_load_code_object(
    call: Call,
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    code_object: hsa_code_object_t,
    _options: Ignored,
) -> Result {
    let runtime = started()?;
    let (executable, agent) = (runtime.executable(executable)?, runtime.agent(agent)?);
    runtime.load(call, &executable, agent, runtime.code_object(code_object)?.0).map(drop)
}

pub(crate) fn hsa_executable_freeze(
    _: Call,
    executable: hsa_executable_t,
    _options: Ignored,
) -> Result {
    Ok(started()?.executable(executable)?.freeze()?)
}

pub(crate) fn hsa_executable_get_info(
    _: Call,
    executable: hsa_executable_t,
    attribute: hsa_executable_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    let executable = runtime.executable(executable)?;
    let modes = runtime.tables().executable_modes.get(&executable.handle).copied();
    let (profile, rounding) = modes.ok_or(Kind::Executable.invalid())?;
    value.set(match attribute {
        HSA_EXECUTABLE_INFO_PROFILE => profile,
        HSA_EXECUTABLE_INFO_STATE if executable.is_frozen() => HSA_EXECUTABLE_STATE_FROZEN,
        HSA_EXECUTABLE_INFO_STATE => HSA_EXECUTABLE_STATE_UNFROZEN,
        HSA_EXECUTABLE_INFO_DEFAULT_FLOAT_ROUNDING_MODE => rounding,
        _ => return Err(unknown_attribute("an executable", attribute)),
    })
}

fn define(
    executable: hsa_executable_t,
    agent: Option<hsa_agent_t>,
    name: &In<c_char>,
    address: Address,
) -> Result {
    let (runtime, name) = (started()?, name.text()?);
    let executable = runtime.executable(executable)?;
    Ok(executable.define_variable(
        &name,
        agent.map(|agent| runtime.agent(agent)).transpose()?,
        address,
    )?)
}

pub(crate) fn hsa_executable_global_variable_define(
    _: Call,
    executable: hsa_executable_t,
    name: In<c_char>,
    address: Address,
) -> Result {
    define(executable, None, &name, address)
}

pub(crate) fn hsa_executable_agent_global_variable_define(
    _: Call,
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    name: In<c_char>,
    address: Address,
) -> Result {
    define(executable, Some(agent), &name, address)
}

pub(crate) use hsa_executable_agent_global_variable_define as hsa_executable_readonly_variable_define;

/// Loading refuses whatever would make an executable invalid.
pub(crate) fn hsa_executable_validate(
    _: Call,
    executable: hsa_executable_t,
    result: Out<u32>,
) -> Result {
    started()?.executable(executable)?;
    result.set(0)
}

pub(crate) fn hsa_executable_validate_alt(
    call: Call,
    executable: hsa_executable_t,
    _options: Ignored,
    result: Out<u32>,
) -> Result {
    hsa_executable_validate(call, executable, result)
}

fn find_symbol(
    executable: hsa_executable_t,
    name: &str,
    agent: Option<hsa_agent_t>,
    symbol: &Out<hsa_executable_symbol_t>,
) -> Result {
    let runtime = started()?;
    symbol.check()?;
    let executable = runtime.executable(executable)?;
    let agent = agent.and_then(|agent| runtime.agent(agent).ok());
    let found = executable.symbol(name, agent).or_else(|| executable.symbol(name, None));
    let found = found.or_else(|| executable.hsail_symbol(name, agent));
    symbol.set(runtime.symbol_handle(&executable, found.ok_or(Status::INVALID_SYMBOL_NAME)?.0))
}

pub(crate) fn hsa_executable_get_symbol_by_name(
    _: Call,
    executable: hsa_executable_t,
    name: In<c_char>,
    agent: In<hsa_agent_t>,
    symbol: Out<hsa_executable_symbol_t>,
) -> Result {
    started()?;
    find_symbol(executable, &name.text()?, agent.get().ok(), &symbol)
}

pub(crate) fn hsa_executable_get_symbol(
    _: Call,
    executable: hsa_executable_t,
    module: In<c_char>,
    name: In<c_char>,
    agent: hsa_agent_t,
    _call_convention: i32,
    symbol: Out<hsa_executable_symbol_t>,
) -> Result {
    started()?;
    let module = module.text().ok().filter(|module| !module.is_empty());
    let prefix = module.map(|module| module + "::").unwrap_or_default();
    find_symbol(executable, &(prefix + &name.text()?), Some(agent), &symbol)
}

pub(crate) fn hsa_executable_iterate_symbols(
    _: Call,
    executable: hsa_executable_t,
    callback: VisitSymbol,
    data: Data,
) -> Result {
    callback.each_of(executable, started()?.symbols(executable, |_| true)?, data)
}

pub(crate) fn hsa_executable_iterate_program_symbols(
    _: Call,
    executable: hsa_executable_t,
    callback: VisitSymbol,
    data: Data,
) -> Result {
    callback.each_of(
        executable,
        started()?.symbols(executable, |symbol| symbol.agent.is_none())?,
        data,
    )
}

pub(crate) fn hsa_executable_iterate_agent_symbols(
    _: Call,
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    callback: Callback<Fn4<hsa_executable_t, hsa_agent_t, hsa_executable_symbol_t, *mut c_void>>,
    data: Data,
) -> Result {
    let (runtime, visit) = (started()?, callback.get()?);
    let id = runtime.agent(agent)?;
    let symbols = runtime.symbols(executable, |symbol| symbol.agent == Some(id))?;
    symbols
        .into_iter()
        .try_for_each(|symbol| proceed(visit.call(executable, agent, symbol, data.raw())))
}

pub(crate) fn hsa_executable_symbol_get_info(
    _: Call,
    symbol: hsa_executable_symbol_t,
    attribute: hsa_executable_symbol_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    value.check()?;
    let (number, index) = runtime.handles.owner_and_index(Kind::Symbol, symbol.handle)?;
    let executable =
        runtime.machine.state.code.executable(number).map_err(|_| Kind::Symbol.invalid())?;
    let mut symbol = executable.symbol_at(index).ok_or(Kind::Symbol.invalid())?;
    // Nothing has an address until the executable is frozen.
    if !executable.is_frozen() {
        symbol.address = Address::NULL;
    }
    symbol_attribute(&symbol, attribute, &value)
}

pub(super) fn symbol_attribute(
    symbol: &Symbol,
    attribute: hsa_executable_symbol_info_t,
    value: &Answer,
) -> Result {
    let (module, name) = symbol.name.split_once("::").unwrap_or(("", &symbol.name));
    let declared = symbol.declared.map(|(variable, _)| variable);
    let kernel = || symbol.kernel.as_deref().ok_or(INVALID_ARGUMENT);
    match attribute {
        HSA_EXECUTABLE_SYMBOL_INFO_TYPE => value.set(match symbol.kernel {
            Some(_) => HSA_SYMBOL_KIND_KERNEL,
            None => HSA_SYMBOL_KIND_VARIABLE,
        }),
        HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH => value.set(name.len() as u32),
        HSA_EXECUTABLE_SYMBOL_INFO_NAME => value.set_text(name),
        HSA_EXECUTABLE_SYMBOL_INFO_MODULE_NAME_LENGTH => value.set(module.len() as u32),
        HSA_EXECUTABLE_SYMBOL_INFO_MODULE_NAME => value.set_text(module),
        HSA_EXECUTABLE_SYMBOL_INFO_LINKAGE => value.set(match module {
            "" => HSA_SYMBOL_LINKAGE_PROGRAM,
            _ => HSA_SYMBOL_LINKAGE_MODULE,
        }),
        HSA_EXECUTABLE_SYMBOL_INFO_IS_DEFINITION => {
            value.set(symbol.declared.is_none_or(|(_, defined)| defined))
        }
        HSA_EXECUTABLE_SYMBOL_INFO_AGENT => {
            value.set(symbol.agent.map(agent_handle).unwrap_or_default())
        }
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS | HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT => {
            value.set(symbol.address)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ALLOCATION => {
            value.set(match declared.map_or(symbol.agent.is_some(), |it| it.for_each_agent) {
                true => HSA_VARIABLE_ALLOCATION_AGENT,
                false => HSA_VARIABLE_ALLOCATION_PROGRAM,
            })
        }
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SEGMENT => {
            value.set(match declared.map(|it| it.segment) {
                Some(segment::READONLY) => HSA_VARIABLE_SEGMENT_READONLY,
                _ => HSA_VARIABLE_SEGMENT_GLOBAL,
            })
        }
        // ELF keeps no alignment for a symbol, so this is the one that its size allows.
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ALIGNMENT => {
            let allowed = 1_u32 << (symbol.address.0 | symbol.size | 16).trailing_zeros();
            value.set(declared.map_or(allowed, |it| it.alignment))
        }
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE => value.set(symbol.size as u32),
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_IS_CONST => {
            value.set(declared.is_some_and(|it| it.constant))
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE => value.set(kernel()?.kernarg_size),
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT => {
            value.set(kernel()?.kernarg_alignment)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE => {
            value.set(kernel()?.group_segment_size)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE => {
            value.set(kernel()?.private_segment_size)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK => value.set(kernel()?.dynamic_stack),
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_CALL_CONVENTION => kernel().and(value.set(0_u32)),
        _ => Err(unknown_attribute("a symbol", attribute)),
    }
}
