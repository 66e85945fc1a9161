//! Starting, stopping, and what the whole system says of itself.

use std::ffi::CStr;

use doorbell::Capability;
use doorbell::info::Extension;

use super::newer;
use super::prelude::*;
use crate::process::{lifecycle, schedule};

pub(crate) fn hsa_init(call: Call) -> Result {
    lifecycle::init()?;
    let runtime = started()?;
    schedule::follow(call, &runtime);
    crate::hip::attach(call, &runtime);
    Ok(())
}

pub(crate) fn hsa_shut_down(call: Call) -> Result {
    lifecycle::shut_down(call)
}

macro_rules! status_texts {
    ($($status:ident: $text:literal,)*) => {
        fn status_text(status: hsa_status_t) -> Option<&'static str> {
            match status {
                $($status => Some(concat!(stringify!($status), ": ", $text, "\0")),)*
                _ => None,
            }
        }
    };
}

status_texts! {
    HSA_STATUS_SUCCESS: "The call succeeded.",
    HSA_STATUS_INFO_BREAK: "A callback ended the iteration early.",
    HSA_STATUS_CU_MASK_REDUCED: "The compute-unit mask was narrowed.",
    HSA_STATUS_ERROR: "The call failed.",
    HSA_STATUS_ERROR_INVALID_ARGUMENT: "An argument is not allowed.",
    HSA_STATUS_ERROR_INVALID_QUEUE_CREATION: "The agent has no queues of that type.",
    HSA_STATUS_ERROR_INVALID_ALLOCATION: "There is no such allocation, or there cannot be.",
    HSA_STATUS_ERROR_INVALID_AGENT: "There is no such agent.",
    HSA_STATUS_ERROR_INVALID_REGION: "There is no such region.",
    HSA_STATUS_ERROR_INVALID_SIGNAL: "There is no such signal.",
    HSA_STATUS_ERROR_INVALID_QUEUE: "There is no such queue.",
    HSA_STATUS_ERROR_OUT_OF_RESOURCES: "Memory or another resource has run out.",
    HSA_STATUS_ERROR_INVALID_PACKET_FORMAT: "A packet is malformed.",
    HSA_STATUS_ERROR_RESOURCE_FREE: "The resource cannot be released.",
    HSA_STATUS_ERROR_NOT_INITIALIZED: "hsa_init has not been called.",
    HSA_STATUS_ERROR_REFCOUNT_OVERFLOW: "hsa_init has been called too many times.",
    HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS: "The arguments do not fit each other.",
    HSA_STATUS_ERROR_INVALID_INDEX: "The index is out of range.",
    HSA_STATUS_ERROR_INVALID_ISA: "There is no such ISA, or the code does not fit it.",
    HSA_STATUS_ERROR_INVALID_CODE_OBJECT: "The code object is damaged or does not exist.",
    HSA_STATUS_ERROR_INVALID_EXECUTABLE: "There is no such executable.",
    HSA_STATUS_ERROR_FROZEN_EXECUTABLE: "The executable can no longer change.",
    HSA_STATUS_ERROR_INVALID_SYMBOL_NAME: "No symbol has that name.",
    HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED: "The name is defined twice.",
    HSA_STATUS_ERROR_VARIABLE_UNDEFINED: "The code uses a variable that is not defined.",
    HSA_STATUS_ERROR_EXCEPTION: "A kernel trapped.",
    HSA_STATUS_ERROR_INVALID_ISA_NAME: "No ISA has that name.",
    HSA_STATUS_ERROR_INVALID_CODE_SYMBOL: "There is no such symbol in a code object.",
    HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL: "There is no such symbol in an executable.",
    HSA_STATUS_ERROR_INVALID_FILE: "The file cannot be read.",
    HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER: "There is no such code object reader.",
    HSA_STATUS_ERROR_INVALID_CACHE: "There is no such cache.",
    HSA_STATUS_ERROR_INVALID_WAVEFRONT: "There is no such wavefront.",
    HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP: "There is no such signal group.",
    HSA_STATUS_ERROR_INVALID_RUNTIME_STATE: "The runtime cannot do that now.",
    HSA_STATUS_ERROR_FATAL: "The device or the runtime has failed for good.",
    HSA_STATUS_ERROR_INVALID_MEMORY_POOL: "There is no such memory pool.",
    HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: "A kernel used an address beyond the legal range.",
    HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION: "A kernel ran an illegal instruction.",
    HSA_STATUS_ERROR_MEMORY_FAULT: "The GPU touched memory that it may not.",
    HSA_STATUS_ERROR_OUT_OF_REGISTERS: "The work-group needs more registers than there are.",
    HSA_STATUS_ERROR_RESOURCE_BUSY: "The resource is in use.",
    HSA_STATUS_ERROR_NOT_SUPPORTED: "The doorbell simulator does not support that.",
    HSA_EXT_STATUS_ERROR_INVALID_PROGRAM: "There is no such HSAIL program.",
    HSA_EXT_STATUS_ERROR_INVALID_MODULE: "The HSAIL module is damaged.",
    HSA_EXT_STATUS_ERROR_INCOMPATIBLE_MODULE: "The HSAIL module does not fit the program.",
    HSA_EXT_STATUS_ERROR_MODULE_ALREADY_INCLUDED: "The program already has that module.",
    HSA_EXT_STATUS_ERROR_SYMBOL_MISMATCH: "Two modules disagree about a symbol.",
    HSA_EXT_STATUS_ERROR_FINALIZATION_FAILED: "The program could not be finalized.",
    HSA_EXT_STATUS_ERROR_DIRECTIVE_MISMATCH: "The control directives disagree with the code.",
    HSA_EXT_STATUS_ERROR_IMAGE_FORMAT_UNSUPPORTED: "Images cannot have that format.",
    HSA_EXT_STATUS_ERROR_IMAGE_SIZE_UNSUPPORTED: "Images cannot have that size.",
    HSA_EXT_STATUS_ERROR_IMAGE_PITCH_UNSUPPORTED: "Images cannot have that pitch.",
    HSA_EXT_STATUS_ERROR_SAMPLER_DESCRIPTOR_UNSUPPORTED: "Samplers cannot have those modes.",
}

pub(crate) fn hsa_status_string(_: Call, status: hsa_status_t, text: Out<*const c_char>) -> Result {
    text.set(status_text(status).ok_or(INVALID_ARGUMENT)?.as_ptr().cast())
}

pub(crate) fn hsa_system_get_info(
    call: Call,
    attribute: hsa_system_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    let machine = &runtime.machine;
    let info = || machine.state.topology.system_info();
    let extension_version = || info().amd_extension_version.ok_or(INVALID_ARGUMENT);
    match attribute {
        HSA_SYSTEM_INFO_VERSION_MAJOR => value.set(info().version.0),
        HSA_SYSTEM_INFO_VERSION_MINOR => value.set(info().version.1),
        HSA_SYSTEM_INFO_TIMESTAMP => value.set(doorbell_sim::internal::timestamp()),
        HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY => value.set(info().timestamp_frequency),
        HSA_SYSTEM_INFO_SIGNAL_MAX_WAIT => value.set(u64::MAX),
        HSA_SYSTEM_INFO_ENDIANNESS => value.set(HSA_ENDIANNESS_LITTLE),
        HSA_SYSTEM_INFO_MACHINE_MODEL => value.set(HSA_MACHINE_MODEL_LARGE),
        HSA_SYSTEM_INFO_EXTENSIONS => value.set(extension_mask(&info().extensions)),
        HSA_AMD_SYSTEM_INFO_BUILD_VERSION => {
            value.set(concat!("doorbell ", env!("CARGO_PKG_VERSION"), "\0").as_ptr())
        }
        HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED => value.set(super::svm::is_offered(&runtime, call)),
        HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT => value.set(runtime.has_unified_memory()),
        HSA_AMD_SYSTEM_INFO_MWAITX_ENABLED
        | newer::FABRIC_HANDLES_SUPPORTED
        | newer::HOST_DMABUF_SUPPORTED
        | HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED => value.set(false),
        HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED => {
            value.set(machine.state.topology.require(CPU, Capability::VirtualMemory).is_ok())
        }
        HSA_AMD_SYSTEM_INFO_XNACK_ENABLED => {
            value.set(machine.state.topology.profile().target.contains("xnack+"))
        }
        HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR => value.set(extension_version()?.0),
        HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR => value.set(extension_version()?.1),
        _ => Err(unknown_attribute("the system", attribute)),
    }
}

/// Images are the C library's own. As in ROCr, a GPU that has none still has the extension, with
/// limits of 0. The CPU has no extension at all.
fn with_images(extensions: &[Extension]) -> impl Iterator<Item = Extension> {
    extensions
        .iter()
        .copied()
        .chain((!extensions.is_empty()).then_some(Extension(HSA_EXTENSION_IMAGES)))
}

pub(super) fn extension_mask(extensions: &[Extension]) -> [u8; 128] {
    let mut mask = [0; 128];
    for Extension(bit) in with_images(extensions) {
        mask[usize::from(bit / 8)] |= 1 << (bit % 8);
    }
    mask
}

fn extension_name(extension: u16) -> Result<&'static CStr> {
    Ok(match extension {
        HSA_EXTENSION_FINALIZER => c"HSA_EXTENSION_FINALIZER",
        HSA_EXTENSION_IMAGES => c"HSA_EXTENSION_IMAGES",
        HSA_EXTENSION_PERFORMANCE_COUNTERS => c"HSA_EXTENSION_PERFORMANCE_COUNTERS",
        HSA_EXTENSION_PROFILING_EVENTS => c"HSA_EXTENSION_PROFILING_EVENTS",
        HSA_EXTENSION_AMD_PROFILER => c"HSA_EXTENSION_AMD_PROFILER",
        HSA_EXTENSION_AMD_LOADER => c"HSA_EXTENSION_AMD_LOADER",
        HSA_EXTENSION_AMD_AQLPROFILE => c"HSA_EXTENSION_AMD_AQLPROFILE",
        HSA_EXTENSION_AMD_PC_SAMPLING => c"HSA_EXTENSION_AMD_PC_SAMPLING",
        _ => return Err(INVALID_ARGUMENT),
    })
}

pub(crate) fn hsa_extension_get_name(_: Call, extension: u16, name: Out<*const c_char>) -> Result {
    started()?;
    name.set(extension_name(extension)?.as_ptr())
}

/// The newest minor version of an extension, if the agent, or else the system, has that major one.
/// Unlike ROCr's, this answer always agrees with the extension mask.
fn newest_minor(agent: Option<hsa_agent_t>, extension: u16, major: u16) -> Result<Option<u16>> {
    let runtime = started()?;
    extension_name(extension)?;
    let extensions = match agent {
        Some(agent) => runtime.machine.state.topology.agent_info(runtime.agent(agent)?)?.extensions,
        None => runtime.machine.state.topology.system_info().extensions,
    };
    let minor = if extension == HSA_EXTENSION_AMD_LOADER { 3 } else { 0 };
    Ok((major == 1 && with_images(&extensions).any(|it| it.0 == extension)).then_some(minor))
}

fn answer_major(newest: Option<u16>, minor: &Out<u16>, result: &Out<bool>) -> Result {
    minor.check()?;
    result.set(newest.is_some())?;
    newest.map_or(Ok(()), |newest| minor.set(newest))
}

pub(crate) fn hsa_system_extension_supported(
    _: Call,
    extension: u16,
    major: u16,
    minor: u16,
    result: Out<bool>,
) -> Result {
    result.set(newest_minor(None, extension, major)? >= Some(minor))
}

pub(crate) fn hsa_agent_extension_supported(
    _: Call,
    extension: u16,
    agent: hsa_agent_t,
    major: u16,
    minor: u16,
    result: Out<bool>,
) -> Result {
    result.set(newest_minor(Some(agent), extension, major)? >= Some(minor))
}

pub(crate) fn hsa_system_major_extension_supported(
    _: Call,
    extension: u16,
    major: u16,
    minor: Out<u16>,
    result: Out<bool>,
) -> Result {
    answer_major(newest_minor(None, extension, major)?, &minor, &result)
}

pub(crate) fn hsa_agent_major_extension_supported(
    _: Call,
    extension: u16,
    agent: hsa_agent_t,
    major: u16,
    minor: Out<u16>,
    result: Out<bool>,
) -> Result {
    answer_major(newest_minor(Some(agent), extension, major)?, &minor, &result)
}

pub(crate) fn hsa_system_get_extension_table(
    call: Call,
    extension: u16,
    major: u16,
    minor: u16,
    table: Answer,
) -> Result {
    let length = match extension {
        HSA_EXTENSION_AMD_LOADER => super::loader::table_length(minor),
        HSA_EXTENSION_IMAGES => (minor == 0).then_some(super::image::FIRST_TABLE_LENGTH),
        _ => (minor == 0).then_some(usize::MAX),
    };
    started()?;
    hsa_system_get_major_extension_table(
        call,
        extension,
        major,
        length.ok_or(Refusal(HSA_STATUS_ERROR))?,
        table,
    )
}

pub(crate) fn hsa_system_get_major_extension_table(
    _: Call,
    extension: u16,
    major: u16,
    length: usize,
    table: Answer,
) -> Result {
    let runtime = started()?;
    table.check()?;
    require(length > 0)?;
    match (extension, newest_minor(None, extension, major)?) {
        (HSA_EXTENSION_AMD_LOADER, Some(_)) => {
            table.as_out().set_prefix(&[super::loader::TABLE], length)
        }
        (HSA_EXTENSION_IMAGES, Some(_)) => {
            table.as_out().set_prefix(&[super::image::TABLE], length)
        }
        (HSA_EXTENSION_FINALIZER, _) if major == 1 => {
            super::finalizer::finalizer_table(&runtime, length, &table)
        }
        _ => Err(Refusal(HSA_STATUS_ERROR)),
    }
}

pub(crate) fn hsa_amd_register_system_event_handler(
    _: Call,
    callback: Visit<*const hsa_amd_event_t>,
    data: Data,
) -> Result {
    started()?.tables().event_handlers.push((callback.get()?, data));
    Ok(())
}

pub(crate) fn hsa_amd_async_function(
    _: Call,
    callback: Callback<Fn1<*mut c_void, ()>>,
    data: Data,
) -> Result {
    let (runtime, function) = (started()?, callback.get()?);
    runtime.machine.signals.run_on_handler_thread(Box::new(move || function.call(data.raw())));
    Ok(())
}

/// ROCr's log is of its own insides, so there is nothing to write to it.
pub(crate) fn hsa_amd_enable_logging(_: Call, flags: In<u8>, _file: Ignored) -> Result {
    started()?;
    require(!flags.is_null())
}
