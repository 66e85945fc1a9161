//! Compiles HSAIL through the finalizer extension, where the library still has one.

use std::ptr;

use doorbell::code_object::brig::Module;
use doorbell::{Error, ErrorKind, Hsail, Result};
use hsa_sys::*;

use crate::session::Session;

const FINALIZE: &str = "finalize HSAIL";

/// The extension's functions. Only asking for them tells: ROCr says that it supports the
/// extension, and exports its names, long after dropping it.
#[track_caller]
pub(crate) fn table(session: &Session) -> Result<hsa_ext_finalizer_1_00_pfn_t> {
    let mut table = hsa_ext_finalizer_1_00_pfn_t::default();
    // SAFETY: no more than the given length is written.
    let status = unsafe {
        (session.hsa.hsa_system_get_major_extension_table)(
            HSA_EXTENSION_FINALIZER,
            1,
            size_of_val(&table),
            (&raw mut table).cast(),
        )
    };
    if status != HSA_STATUS_SUCCESS {
        return Err(absent(session));
    }
    Ok(table)
}

#[track_caller]
fn absent(session: &Session) -> Error {
    let reason = match session.library.is_drop_in() {
        true => {
            "the HSAIL finalizer is turned off, or one of gccbrig-11 and libhsail-rt-11-dev is not installed"
        }
        false => "ROCr no longer has an HSAIL finalizer; the simulator does",
    };
    Error::new(ErrorKind::Unsupported, FINALIZE, reason)
}

/// The code object that the finalizer made of one module.
pub(crate) struct Finalized {
    session: &'static Session,
    pub(crate) raw: hsa_code_object_t,
    pub(crate) module: Module,
}

impl Finalized {
    #[track_caller]
    pub(crate) fn new(
        session: &'static Session,
        gpu: hsa_agent_t,
        source: Hsail<'_>,
    ) -> Result<Self> {
        let table = table(session)?;
        let (Some(create), Some(add_module), Some(finalize), Some(destroy)) = (
            table.hsa_ext_program_create,
            table.hsa_ext_program_add_module,
            table.hsa_ext_program_finalize,
            table.hsa_ext_program_destroy,
        ) else {
            return Err(absent(session));
        };
        let brig = source.to_brig()?;
        // The finalizer is told no length, so the sizes that it goes by are checked here.
        let module = match Module::parse(&brig) {
            Ok(module) => module,
            Err(why) => {
                let message = format!("the module is not valid BRIG: {why}");
                return Err(Error::new(ErrorKind::InvalidCodeObject, FINALIZE, message)
                    .with_status(doorbell::Status(HSA_EXT_STATUS_ERROR_INVALID_MODULE)));
            }
        };
        // BRIG must be aligned to 16 bytes.
        let mut aligned: Vec<u128> = bytemuck::pod_collect_to_vec(&brig);
        let isa = hsa_isa_t { handle: session.agent_attribute(gpu, HSA_AGENT_INFO_ISA)? };

        let mut program = hsa_ext_program_t::default();
        // SAFETY: options may be null, and `program` is writable.
        session.check(FINALIZE, unsafe {
            create(
                module.modes.machine_model,
                module.modes.profile,
                module.modes.rounding,
                ptr::null(),
                &mut program,
            )
        })?;
        let mut raw = hsa_code_object_t::default();
        // SAFETY: the module is whole and outlives the program, which the code object does not need.
        let status = unsafe {
            let mut status = add_module(program, aligned.as_mut_ptr().cast());
            if status == HSA_STATUS_SUCCESS {
                let (convention, directives) =
                    (HSA_EXT_FINALIZER_CALL_CONVENTION_AUTO, Default::default());
                status = finalize(
                    program,
                    isa,
                    convention,
                    directives,
                    ptr::null(),
                    HSA_CODE_OBJECT_TYPE_PROGRAM,
                    &mut raw,
                );
            }
            destroy(program);
            status
        };
        session.check(FINALIZE, status)?;
        Ok(Self { session, raw, module })
    }
}

impl Drop for Finalized {
    fn drop(&mut self) {
        // SAFETY: the code object is ours, and its executable is gone.
        unsafe { (self.session.hsa.hsa_code_object_destroy)(self.raw) };
    }
}
