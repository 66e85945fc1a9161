//! Handles, structures and callbacks.

use crate::*;

/// Declares C structures, and lists their layouts for the comparison with the C headers.
macro_rules! structures {
    ($list:ident; $($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            $(#[$meta])*
            #[repr(C)]
            #[derive(Clone, Copy, Debug)]
            pub struct $name {
                $(
                    #[doc = concat!("`", stringify!($field), "` in the C header.")]
                    pub $field: $type,
                )*
            }

            impl Default for $name {
                /// All zeroes.
                fn default() -> Self {
                    // SAFETY: fields are numbers, `bool`s, raw pointers and optional function
                    // pointers, for all of which zero is valid.
                    unsafe { core::mem::zeroed() }
                }
            }

            #[cfg(test)]
            crate::headers::named!($name);
        )*

        #[cfg(test)]
        pub(crate) const $list: &[fn() -> crate::headers::Structure] =
            &[$(|| crate::headers::structure!($name { $($field: $type,)* }),)*];
    };
}
pub(crate) use structures;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        structures! { HANDLES; $($(#[$doc])* #[derive(PartialEq, Eq, Hash)] $name { handle: u64, })* }
    };
}

/// Declares types that are only pointed at.
macro_rules! opaque {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Debug)]
        pub struct $name([u8; 0]);

        #[cfg(test)]
        crate::headers::named!($name);
    )*};
}

/// A signal's value.
pub type hsa_signal_value_t = i64;
/// A file descriptor.
pub type hsa_file_t = c_int;
/// An HSAIL module in BRIG form.
pub type hsa_ext_module_t = *mut BrigModuleHeader;
/// Names a signal to another process.
pub type hsa_amd_ipc_signal_t = hsa_amd_ipc_memory_t;

/// Called for each item of an iteration, with the caller's data. Any status but success ends it.
pub type Visitor<T> = Option<unsafe extern "C" fn(T, *mut c_void) -> hsa_status_t>;
/// A [`Visitor`] that is also told what it iterates over.
pub type MemberVisitor<Owner, T> =
    Option<unsafe extern "C" fn(Owner, T, *mut c_void) -> hsa_status_t>;
/// A [`Visitor`] of the symbols that an executable has for one agent.
pub type AgentSymbolVisitor = Option<
    unsafe extern "C" fn(
        hsa_executable_t,
        hsa_agent_t,
        hsa_executable_symbol_t,
        *mut c_void,
    ) -> hsa_status_t,
>;
/// Called once when an error stops a queue.
pub type QueueErrorCallback =
    Option<unsafe extern "C" fn(hsa_status_t, *mut hsa_queue_t, *mut c_void)>;
/// Provides the memory for a serialized code object.
pub type SerializeAllocator =
    Option<unsafe extern "C" fn(usize, hsa_callback_data_t, *mut *mut c_void) -> hsa_status_t>;
/// Called when a signal meets a condition; returns whether to stay registered.
pub type hsa_amd_signal_handler =
    Option<unsafe extern "C" fn(hsa_signal_value_t, *mut c_void) -> bool>;
/// Called for a system event. ROCr aborts the process unless some handler returns success.
pub type hsa_amd_system_event_callback_t = Visitor<*const hsa_amd_event_t>;
/// Called with an allocation's address when it is freed.
pub type hsa_amd_deallocation_callback_t = Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>;
/// Copies program-counter samples out of the runtime.
pub type hsa_ven_amd_pcs_data_copy_callback_t =
    Option<unsafe extern "C" fn(*mut c_void, usize, *mut c_void) -> hsa_status_t>;
/// Called when program-counter samples are ready.
pub type hsa_ven_amd_pcs_data_ready_callback_t = Option<
    unsafe extern "C" fn(
        *mut c_void,
        usize,
        usize,
        hsa_ven_amd_pcs_data_copy_callback_t,
        *mut c_void,
    ),
>;

handles! {
    /// An agent.
    hsa_agent_t,
    /// A cache.
    hsa_cache_t,
    /// A signal: the address of its [`amd_signal_t`], or 0 for none.
    hsa_signal_t,
    /// Signals to wait on together.
    hsa_signal_group_t,
    /// A region: the core API's view of a pool.
    hsa_region_t,
    /// An instruction set.
    hsa_isa_t,
    /// A wavefront size that an ISA supports.
    hsa_wavefront_t,
    /// A source of a code object.
    hsa_code_object_reader_t,
    /// An executable.
    hsa_executable_t,
    /// A code object within an executable.
    hsa_loaded_code_object_t,
    /// A symbol of an executable.
    hsa_executable_symbol_t,
    /// A code object, in the HSA 1.0 API.
    hsa_code_object_t,
    /// A symbol of an [`hsa_code_object_t`].
    hsa_code_symbol_t,
    /// The caller's data for a [`SerializeAllocator`].
    hsa_callback_data_t,
    /// A pool.
    hsa_amd_memory_pool_t,
    /// Backing memory that has no address of its own.
    hsa_amd_vmem_alloc_handle_t,
    /// An HSAIL program.
    hsa_ext_program_t,
    /// An image.
    hsa_ext_image_t,
    /// A sampler.
    hsa_ext_sampler_t,
    /// A run of program-counter sampling.
    hsa_ven_amd_pcs_t,
}

opaque! {
    /// The start of a BRIG module.
    BrigModuleHeader,
    /// An image's vendor layout.
    hsa_amd_image_descriptor_t,
    /// A way to sample program counters.
    hsa_ven_amd_pcs_configuration_t,
}

structures! {
    STRUCTURES;
    /// A size or a place in three dimensions.
    hsa_dim3_t {
        x: u32,
        y: u32,
        z: u32,
    }
    /// An image's channels.
    hsa_ext_image_format_t {
        channel_type: hsa_ext_image_channel_type_t,
        channel_order: hsa_ext_image_channel_order_t,
    }
    /// An image's shape and format.
    hsa_ext_image_descriptor_t {
        geometry: hsa_ext_image_geometry_t,
        width: usize,
        height: usize,
        depth: usize,
        array_size: usize,
        format: hsa_ext_image_format_t,
    }
    /// An image's size and alignment.
    hsa_ext_image_data_info_t {
        size: usize,
        alignment: usize,
    }
    /// A box within an image.
    hsa_ext_image_region_t {
        offset: hsa_dim3_t,
        range: hsa_dim3_t,
    }
    /// A sampler's modes.
    hsa_ext_sampler_descriptor_t {
        coordinate_mode: hsa_ext_sampler_coordinate_mode_t,
        filter_mode: hsa_ext_sampler_filter_mode_t,
        address_mode: hsa_ext_sampler_addressing_mode_t,
    }
    /// A sampler's modes, with an addressing mode for each dimension.
    hsa_ext_sampler_descriptor_v2_t {
        coordinate_mode: hsa_ext_sampler_coordinate_mode_t,
        filter_mode: hsa_ext_sampler_filter_mode_t,
        address_modes: [hsa_ext_sampler_addressing_mode_t; 3],
    }
    /// Memory with row and slice pitches.
    hsa_pitched_ptr_t {
        base: *mut c_void,
        pitch: usize,
        slice: usize,
    }
    /// The registers that flush the host data path.
    hsa_amd_hdp_flush_t {
        HDP_MEM_FLUSH_CNTL: *mut u32,
        HDP_REG_FLUSH_CNTL: *mut u32,
    }
    /// An agent's clock and the system's, read at one moment.
    hsa_amd_clock_counters_t {
        gpu_clock_counter: u64,
        cpu_clock_counter: u64,
        system_clock_counter: u64,
        system_clock_frequency: u64,
    }
    /// A file that a GPU reads or writes directly. On Linux the low 32 bits are its descriptor.
    hsa_amd_ais_file_handle_t {
        handle: *mut c_void,
    }
    /// When a dispatch ran, in system ticks.
    hsa_amd_profiling_dispatch_time_t {
        start: u64,
        end: u64,
    }
    /// When a copy ran, in system ticks.
    hsa_amd_profiling_async_copy_time_t {
        start: u64,
        end: u64,
    }
    /// One hop from an agent to a pool.
    hsa_amd_memory_pool_link_info_t {
        min_latency: u32,
        max_latency: u32,
        min_bandwidth: u32,
        max_bandwidth: u32,
        atomic_support_32bit: bool,
        atomic_support_64bit: bool,
        coherent_support: bool,
        link_type: hsa_amd_link_info_type_t,
        numa_distance: u32,
    }
    /// The allocation that holds an address. The caller sets `size`, and no more is written.
    hsa_amd_pointer_info_t {
        size: u32,
        type_: hsa_amd_pointer_type_t,
        agentBaseAddress: *mut c_void,
        hostBaseAddress: *mut c_void,
        sizeInBytes: usize,
        userData: *mut c_void,
        agentOwner: hsa_agent_t,
        global_flags: u32,
        registered: bool,
    }
    /// Names memory to another process.
    hsa_amd_ipc_memory_t {
        handle: [u32; 8],
    }
    /// An attribute of shared virtual memory, and its value.
    hsa_amd_svm_attribute_pair_t {
        attribute: hsa_amd_svm_attribute_t,
        value: u64,
    }
    /// One agent's permission for a mapping.
    hsa_amd_memory_access_desc_t {
        permissions: hsa_access_permission_t,
        agent_handle: hsa_agent_t,
    }
    /// A page fault.
    hsa_amd_gpu_memory_fault_info_t {
        agent: hsa_agent_t,
        virtual_address: u64,
        fault_reason_mask: hsa_amd_memory_fault_reason_t,
    }
    /// An error in managing memory.
    hsa_amd_gpu_memory_error_info_t {
        agent: hsa_agent_t,
        virtual_address: u64,
        error_reason_mask: hsa_amd_memory_error_reason_t,
    }
    /// A reset of a GPU.
    hsa_amd_gpu_hw_exception_info_t {
        agent: hsa_agent_t,
        reset_type: hsa_amd_hw_exception_reset_type_t,
        reset_cause: hsa_amd_hw_exception_reset_cause_t,
    }
    /// A loaded segment, and where it came from.
    hsa_ven_amd_loader_segment_descriptor_t {
        agent: hsa_agent_t,
        executable: hsa_executable_t,
        code_object_storage_type: hsa_ven_amd_loader_code_object_storage_type_t,
        code_object_storage_base: *const c_void,
        code_object_storage_size: usize,
        code_object_storage_offset: usize,
        segment_base: *const c_void,
        segment_size: usize,
    }
    /// Promises about how a finalized kernel will be launched.
    hsa_ext_control_directives_t {
        control_directives_mask: u64,
        break_exceptions_mask: u16,
        detect_exceptions_mask: u16,
        max_dynamic_group_size: u32,
        max_flat_grid_size: u64,
        max_flat_workgroup_size: u32,
        reserved1: u32,
        required_grid_size: [u64; 3],
        required_workgroup_size: hsa_dim3_t,
        required_dim: u8,
        reserved2: [u8; 75],
    }
    /// The loader extension. The tables of versions 1.00 to 1.02 are its first 3, 5 and 6 entries.
    hsa_ven_amd_loader_1_03_pfn_t {
        hsa_ven_amd_loader_query_host_address: Option<unsafe extern "C" fn(*const c_void, *mut *const c_void) -> hsa_status_t>,
        hsa_ven_amd_loader_query_segment_descriptors: Option<unsafe extern "C" fn(*mut hsa_ven_amd_loader_segment_descriptor_t, *mut usize) -> hsa_status_t>,
        hsa_ven_amd_loader_query_executable: Option<unsafe extern "C" fn(*const c_void, *mut hsa_executable_t) -> hsa_status_t>,
        hsa_ven_amd_loader_executable_iterate_loaded_code_objects: Option<unsafe extern "C" fn(hsa_executable_t, MemberVisitor<hsa_executable_t, hsa_loaded_code_object_t>, *mut c_void) -> hsa_status_t>,
        hsa_ven_amd_loader_loaded_code_object_get_info: Option<unsafe extern "C" fn(hsa_loaded_code_object_t, hsa_ven_amd_loader_loaded_code_object_info_t, *mut c_void) -> hsa_status_t>,
        hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size: Option<unsafe extern "C" fn(hsa_file_t, usize, usize, *mut hsa_code_object_reader_t) -> hsa_status_t>,
        hsa_ven_amd_loader_iterate_executables: Option<unsafe extern "C" fn(Visitor<hsa_executable_t>, *mut c_void) -> hsa_status_t>,
    }
    /// The finalizer extension.
    hsa_ext_finalizer_1_00_pfn_t {
        hsa_ext_program_create: Option<unsafe extern "C" fn(hsa_machine_model_t, hsa_profile_t, hsa_default_float_rounding_mode_t, *const c_char, *mut hsa_ext_program_t) -> hsa_status_t>,
        hsa_ext_program_destroy: Option<unsafe extern "C" fn(hsa_ext_program_t) -> hsa_status_t>,
        hsa_ext_program_add_module: Option<unsafe extern "C" fn(hsa_ext_program_t, hsa_ext_module_t) -> hsa_status_t>,
        hsa_ext_program_iterate_modules: Option<unsafe extern "C" fn(hsa_ext_program_t, MemberVisitor<hsa_ext_program_t, hsa_ext_module_t>, *mut c_void) -> hsa_status_t>,
        hsa_ext_program_get_info: Option<unsafe extern "C" fn(hsa_ext_program_t, hsa_ext_program_info_t, *mut c_void) -> hsa_status_t>,
        hsa_ext_program_finalize: Option<unsafe extern "C" fn(hsa_ext_program_t, hsa_isa_t, i32, hsa_ext_control_directives_t, *const c_char, hsa_code_object_type_t, *mut hsa_code_object_t) -> hsa_status_t>,
    }
    /// The functions of the image extension.
    hsa_ext_images_1_pfn_t {
        hsa_ext_image_get_capability: Option<unsafe extern "C" fn(hsa_agent_t, hsa_ext_image_geometry_t, *const hsa_ext_image_format_t, *mut u32) -> hsa_status_t>,
        hsa_ext_image_data_get_info: Option<unsafe extern "C" fn(hsa_agent_t, *const hsa_ext_image_descriptor_t, hsa_access_permission_t, *mut hsa_ext_image_data_info_t) -> hsa_status_t>,
        hsa_ext_image_create: Option<unsafe extern "C" fn(hsa_agent_t, *const hsa_ext_image_descriptor_t, *const c_void, hsa_access_permission_t, *mut hsa_ext_image_t) -> hsa_status_t>,
        hsa_ext_image_destroy: Option<unsafe extern "C" fn(hsa_agent_t, hsa_ext_image_t) -> hsa_status_t>,
        hsa_ext_image_copy: Option<unsafe extern "C" fn(hsa_agent_t, hsa_ext_image_t, *const hsa_dim3_t, hsa_ext_image_t, *const hsa_dim3_t, *const hsa_dim3_t) -> hsa_status_t>,
        hsa_ext_image_import: Option<unsafe extern "C" fn(hsa_agent_t, *const c_void, usize, usize, hsa_ext_image_t, *const hsa_ext_image_region_t) -> hsa_status_t>,
        hsa_ext_image_export: Option<unsafe extern "C" fn(hsa_agent_t, hsa_ext_image_t, *mut c_void, usize, usize, *const hsa_ext_image_region_t) -> hsa_status_t>,
        hsa_ext_image_clear: Option<unsafe extern "C" fn(hsa_agent_t, hsa_ext_image_t, *const c_void, *const hsa_ext_image_region_t) -> hsa_status_t>,
        hsa_ext_sampler_create: Option<unsafe extern "C" fn(hsa_agent_t, *const hsa_ext_sampler_descriptor_t, *mut hsa_ext_sampler_t) -> hsa_status_t>,
        hsa_ext_sampler_destroy: Option<unsafe extern "C" fn(hsa_agent_t, hsa_ext_sampler_t) -> hsa_status_t>,
        hsa_ext_image_get_capability_with_layout: Option<unsafe extern "C" fn(hsa_agent_t, hsa_ext_image_geometry_t, *const hsa_ext_image_format_t, hsa_ext_image_data_layout_t, *mut u32) -> hsa_status_t>,
        hsa_ext_image_data_get_info_with_layout: Option<unsafe extern "C" fn(hsa_agent_t, *const hsa_ext_image_descriptor_t, hsa_access_permission_t, hsa_ext_image_data_layout_t, usize, usize, *mut hsa_ext_image_data_info_t) -> hsa_status_t>,
        hsa_ext_image_create_with_layout: Option<unsafe extern "C" fn(hsa_agent_t, *const hsa_ext_image_descriptor_t, *const c_void, hsa_access_permission_t, hsa_ext_image_data_layout_t, usize, usize, *mut hsa_ext_image_t) -> hsa_status_t>,
        hsa_ext_sampler_create_v2: Option<unsafe extern "C" fn(hsa_agent_t, *const hsa_ext_sampler_descriptor_v2_t, *mut hsa_ext_sampler_t) -> hsa_status_t>,
    }
}

/// A system event.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_event_t {
    /// Which member of `details` is set.
    pub event_type: hsa_amd_event_type_t,
    /// An anonymous union in the C header.
    pub details: EventDetails,
}

/// What an [`hsa_amd_event_t`] says.
#[repr(C)]
#[derive(Clone, Copy)]
pub union EventDetails {
    /// For [`HSA_AMD_GPU_MEMORY_FAULT_EVENT`].
    pub memory_fault: hsa_amd_gpu_memory_fault_info_t,
    /// For [`HSA_AMD_GPU_HW_EXCEPTION_EVENT`].
    pub hw_exception: hsa_amd_gpu_hw_exception_info_t,
    /// For [`HSA_AMD_GPU_MEMORY_ERROR_EVENT`].
    pub memory_error: hsa_amd_gpu_memory_error_info_t,
}
