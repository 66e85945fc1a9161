//! The HSAIL finalizer extension.

use std::sync::{Arc, Mutex};

use doorbell::code_object::brig::{self, Control, Modes, Module};
use doorbell_sim::internal::hsail;

use super::prelude::*;
use crate::base::{lock, say};
use crate::runtime::tables::{Program, StoredCode};

impl Runtime {
    fn program(&self, program: hsa_ext_program_t) -> Result<Arc<Mutex<Program>>> {
        let number = self.handles.number(Kind::Program, program.handle)?;
        self.tables().programs.get(number).ok_or(Kind::Program.invalid())
    }
}

/// Fails with `status`, and says why, if there is no finalizer.
fn check_present(runtime: &Runtime, status: hsa_status_t) -> Result {
    runtime.machine.state.topology.has_finalizer().map_err(|why| {
        say(format_args!("there is no HSAIL finalizer: {why}"));
        Refusal(status)
    })
}

pub(crate) fn hsa_ext_program_create(
    _: Call,
    machine_model: hsa_machine_model_t,
    profile: hsa_profile_t,
    rounding: hsa_default_float_rounding_mode_t,
    _options: Ignored,
    program: Out<hsa_ext_program_t>,
) -> Result {
    let runtime = started()?;
    // This is ROCr's answer, since it dropped the extension.
    check_present(&runtime, HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    require(machine_model <= HSA_MACHINE_MODEL_LARGE && profile <= HSA_PROFILE_FULL)?;
    require(rounding <= HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR && !program.is_null())?;
    let inner = hsail::Program::new(Modes { machine_model, profile, rounding });
    let created = Program { inner, modules: Vec::new(), finalized: None };
    let number = runtime.tables().programs.insert(Arc::new(Mutex::new(created)));
    program.set(hsa_ext_program_t { handle: runtime.handles.handle(Kind::Program, number) })
}

pub(crate) fn hsa_ext_program_destroy(_: Call, program: hsa_ext_program_t) -> Result {
    let runtime = started()?;
    let number = runtime.handles.number(Kind::Program, program.handle)?;
    runtime.tables().programs.remove(number).map(drop).ok_or(Kind::Program.invalid())
}

/// Reads through the kernel, because a module comes with no length, and may be no module at all.
fn read_module(address: Address) -> brig::Result<Module> {
    let read = |size: usize| {
        let mut bytes = vec![0_u8; size];
        let to = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: size };
        let from = libc::iovec { iov_base: address.0 as *mut c_void, iov_len: size };
        // SAFETY: `to` is our own buffer, and a bad source only makes the call fail.
        let copied = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
        let forbidden = || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT);
        if copied < 0 && forbidden() && !address.is_null() {
            // SAFETY: where a sandbox forbids that call, the caller's promise must do.
            unsafe { bytes.as_mut_ptr().copy_from(address.0 as *const u8, size) };
        } else {
            bytes.truncate(copied.max(0) as usize);
        }
        bytes
    };
    Module::parse(&read(Module::stated_size(&read(brig::PREFIX_SIZE))?))
}

pub(crate) fn hsa_ext_program_add_module(
    _: Call,
    program: hsa_ext_program_t,
    module: Address,
) -> Result {
    let program = started()?.program(program)?;
    let parsed = read_module(module).map_err(|why| explained(hsail::malformed(why)))?;
    let mut program = lock(&program);
    program.inner.add(parsed).map_err(explained)?;
    program.modules.push(module);
    program.finalized = None;
    Ok(())
}

pub(crate) fn hsa_ext_program_iterate_modules(
    _: Call,
    program: hsa_ext_program_t,
    callback: VisitMember<hsa_ext_program_t, hsa_ext_module_t>,
    data: Data,
) -> Result {
    let modules = lock(&*started()?.program(program)?).modules.clone();
    callback.each_of(program, modules.into_iter().map(|it| it.0 as hsa_ext_module_t), data)
}

pub(crate) fn hsa_ext_program_get_info(
    _: Call,
    program: hsa_ext_program_t,
    attribute: hsa_ext_program_info_t,
    value: Answer,
) -> Result {
    let modes = lock(&*started()?.program(program)?).inner.modes();
    value.set(match attribute {
        HSA_EXT_PROGRAM_INFO_MACHINE_MODEL => modes.machine_model,
        HSA_EXT_PROGRAM_INFO_PROFILE => modes.profile,
        HSA_EXT_PROGRAM_INFO_DEFAULT_FLOAT_ROUNDING_MODE => modes.rounding,
        _ => return Err(INVALID_ARGUMENT),
    })
}

/// A field that is not enabled must be zero, so one that is not zero counts, whatever the mask.
fn controls(given: &hsa_ext_control_directives_t) -> Vec<Control> {
    let hsa_dim3_t { x, y, z } = given.required_workgroup_size;
    let all = [
        (Control::MAX_DYNAMIC_GROUP_SIZE, [given.max_dynamic_group_size.into(), 0, 0]),
        (Control::MAX_FLAT_GRID_SIZE, [given.max_flat_grid_size, 0, 0]),
        (Control::MAX_FLAT_WORKGROUP_SIZE, [given.max_flat_workgroup_size.into(), 0, 0]),
        (Control::REQUIRED_DIM, [given.required_dim.into(), 0, 0]),
        (Control::REQUIRED_GRID_SIZE, given.required_grid_size),
        (Control::REQUIRED_WORKGROUP_SIZE, [x, y, z].map(u64::from)),
    ];
    let enabled = all.into_iter().filter(|(_, values)| *values != [0; 3]);
    enabled.map(|(directive, values)| Control { directive, values }).collect()
}

pub(crate) fn hsa_ext_program_finalize(
    _: Call,
    program: hsa_ext_program_t,
    isa: hsa_isa_t,
    _call_convention: i32,
    directives: hsa_ext_control_directives_t,
    _options: Ignored,
    kind: hsa_code_object_type_t,
    code_object: Out<hsa_code_object_t>,
) -> Result {
    let runtime = started()?;
    let (program, target) = (runtime.program(program)?, runtime.isa(isa)?);
    require(kind == HSA_CODE_OBJECT_TYPE_PROGRAM && !code_object.is_null())?;
    let mut program = lock(&program);
    program.inner.check_controls(&controls(&directives)).map_err(explained)?;
    let code = match program.finalized.clone() {
        Some(code) => code,
        None => Arc::new(program.inner.finalize().map_err(explained)?),
    };
    program.finalized = Some(code.clone());
    code_object.set(runtime.add_code_object(StoredCode::Hsail(code, target)))
}

/// Writes at most `length` bytes of the extension's table.
pub(crate) fn finalizer_table(runtime: &Runtime, length: usize, table: &Answer) -> Result {
    check_present(runtime, HSA_STATUS_ERROR)?;
    table.as_out().set_prefix(&[TABLE], length)
}

/// No function of the finalizer reports where it was called from.
const CALL: Call = Call::new("the finalizer", 0);

function_table! {
    TABLE: hsa_ext_finalizer_1_00_pfn_t;
    hsa_ext_program_create:
        hsa_ext_program_create[CALL](model: u32, profile: u32, rounding: u32, options: *const c_char, program: *mut hsa_ext_program_t);
    hsa_ext_program_destroy:
        hsa_ext_program_destroy[CALL](program: hsa_ext_program_t);
    hsa_ext_program_add_module:
        hsa_ext_program_add_module[CALL](program: hsa_ext_program_t, module: hsa_ext_module_t);
    hsa_ext_program_iterate_modules:
        hsa_ext_program_iterate_modules[CALL](program: hsa_ext_program_t, callback: MemberVisitor<hsa_ext_program_t, hsa_ext_module_t>, data: *mut c_void);
    hsa_ext_program_get_info:
        hsa_ext_program_get_info[CALL](program: hsa_ext_program_t, attribute: u32, value: *mut c_void);
    hsa_ext_program_finalize:
        hsa_ext_program_finalize[CALL](program: hsa_ext_program_t, isa: hsa_isa_t, convention: i32, directives: hsa_ext_control_directives_t, options: *const c_char, kind: u32, code_object: *mut hsa_code_object_t);
}
