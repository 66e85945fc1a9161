//! The one list of ROCr's functions.

/// Calls the given macro once, with every function that ROCr 7.2 exports.
///
/// Each entry reads `required fn name(argument: Type, ...) -> Return;`, with no arrow for a
/// function that returns nothing. `optional` takes the place of `required` where a library may
/// lack the function. Types are named without a path, so the caller needs `use hsa_sys::*`.
///
/// The library's only other export is the debugger's variable `_amdgpu_r_debug`.
///
/// ```
/// macro_rules! names {
///     ($($need:ident fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {
///         [$(stringify!($name)),*]
///     };
/// }
/// assert!(hsa_sys::for_each_function!(names).contains(&"hsa_init"));
/// ```
#[macro_export]
macro_rules! for_each_function {
    ($callback:ident) => {
        $callback! {
            // The system
            required fn hsa_init() -> hsa_status_t;
            required fn hsa_shut_down() -> hsa_status_t;
            required fn hsa_status_string(status: hsa_status_t, text: *mut *const c_char) -> hsa_status_t;
            required fn hsa_system_get_info(attribute: hsa_system_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_extension_get_name(extension: u16, name: *mut *const c_char) -> hsa_status_t;
            required fn hsa_system_extension_supported(extension: u16, major: u16, minor: u16, result: *mut bool) -> hsa_status_t;
            required fn hsa_system_major_extension_supported(extension: u16, major: u16, minor: *mut u16, result: *mut bool) -> hsa_status_t;
            required fn hsa_system_get_extension_table(extension: u16, major: u16, minor: u16, table: *mut c_void) -> hsa_status_t;
            required fn hsa_system_get_major_extension_table(extension: u16, major: u16, length: usize, table: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_register_system_event_handler(callback: hsa_amd_system_event_callback_t, data: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_async_function(callback: Option<unsafe extern "C" fn(*mut c_void)>, data: *mut c_void) -> hsa_status_t;

            // Agents, caches and ISAs
            required fn hsa_iterate_agents(callback: Visitor<hsa_agent_t>, data: *mut c_void) -> hsa_status_t;
            required fn hsa_agent_get_info(agent: hsa_agent_t, attribute: hsa_agent_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_agent_get_exception_policies(agent: hsa_agent_t, profile: hsa_profile_t, mask: *mut u16) -> hsa_status_t;
            required fn hsa_agent_extension_supported(extension: u16, agent: hsa_agent_t, major: u16, minor: u16, result: *mut bool) -> hsa_status_t;
            required fn hsa_agent_major_extension_supported(extension: u16, agent: hsa_agent_t, major: u16, minor: *mut u16, result: *mut bool) -> hsa_status_t;
            required fn hsa_agent_iterate_caches(agent: hsa_agent_t, callback: Visitor<hsa_cache_t>, data: *mut c_void) -> hsa_status_t;
            required fn hsa_cache_get_info(cache: hsa_cache_t, attribute: hsa_cache_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_agent_iterate_isas(agent: hsa_agent_t, callback: Visitor<hsa_isa_t>, data: *mut c_void) -> hsa_status_t;
            required fn hsa_isa_from_name(name: *const c_char, isa: *mut hsa_isa_t) -> hsa_status_t;
            required fn hsa_isa_get_info(isa: hsa_isa_t, attribute: hsa_isa_info_t, index: u32, value: *mut c_void) -> hsa_status_t;
            required fn hsa_isa_get_info_alt(isa: hsa_isa_t, attribute: hsa_isa_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_isa_get_exception_policies(isa: hsa_isa_t, profile: hsa_profile_t, mask: *mut u16) -> hsa_status_t;
            required fn hsa_isa_get_round_method(isa: hsa_isa_t, fp_type: hsa_fp_type_t, flush_mode: hsa_flush_mode_t, method: *mut hsa_round_method_t) -> hsa_status_t;
            required fn hsa_isa_iterate_wavefronts(isa: hsa_isa_t, callback: Visitor<hsa_wavefront_t>, data: *mut c_void) -> hsa_status_t;
            required fn hsa_isa_compatible(code_isa: hsa_isa_t, agent_isa: hsa_isa_t, result: *mut bool) -> hsa_status_t;
            required fn hsa_wavefront_get_info(wavefront: hsa_wavefront_t, attribute: hsa_wavefront_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_coherency_get_type(agent: hsa_agent_t, coherency: *mut hsa_amd_coherency_type_t) -> hsa_status_t;
            required fn hsa_amd_coherency_set_type(agent: hsa_agent_t, coherency: hsa_amd_coherency_type_t) -> hsa_status_t;

            // Signals. Orderings without `sc` are the spellings of HSA 1.0.
            required fn hsa_signal_create(initial: hsa_signal_value_t, consumer_count: u32, consumers: *const hsa_agent_t, signal: *mut hsa_signal_t) -> hsa_status_t;
            required fn hsa_amd_signal_create(initial: hsa_signal_value_t, consumer_count: u32, consumers: *const hsa_agent_t, attributes: u64, signal: *mut hsa_signal_t) -> hsa_status_t;
            required fn hsa_signal_destroy(signal: hsa_signal_t) -> hsa_status_t;
            required fn hsa_signal_load_scacquire(signal: hsa_signal_t) -> hsa_signal_value_t;
            required fn hsa_signal_load_acquire(signal: hsa_signal_t) -> hsa_signal_value_t;
            required fn hsa_signal_load_relaxed(signal: hsa_signal_t) -> hsa_signal_value_t;
            required fn hsa_signal_store_relaxed(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_store_screlease(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_store_release(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_silent_store_relaxed(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_silent_store_screlease(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_exchange_scacq_screl(signal: hsa_signal_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_exchange_acq_rel(signal: hsa_signal_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_exchange_scacquire(signal: hsa_signal_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_exchange_acquire(signal: hsa_signal_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_exchange_relaxed(signal: hsa_signal_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_exchange_screlease(signal: hsa_signal_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_exchange_release(signal: hsa_signal_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_cas_scacq_screl(signal: hsa_signal_t, expected: hsa_signal_value_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_cas_acq_rel(signal: hsa_signal_t, expected: hsa_signal_value_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_cas_scacquire(signal: hsa_signal_t, expected: hsa_signal_value_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_cas_acquire(signal: hsa_signal_t, expected: hsa_signal_value_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_cas_relaxed(signal: hsa_signal_t, expected: hsa_signal_value_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_cas_screlease(signal: hsa_signal_t, expected: hsa_signal_value_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_cas_release(signal: hsa_signal_t, expected: hsa_signal_value_t, value: hsa_signal_value_t) -> hsa_signal_value_t;
            required fn hsa_signal_add_scacq_screl(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_add_acq_rel(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_add_scacquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_add_acquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_add_relaxed(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_add_screlease(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_add_release(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_subtract_scacq_screl(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_subtract_acq_rel(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_subtract_scacquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_subtract_acquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_subtract_relaxed(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_subtract_screlease(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_subtract_release(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_and_scacq_screl(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_and_acq_rel(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_and_scacquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_and_acquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_and_relaxed(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_and_screlease(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_and_release(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_or_scacq_screl(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_or_acq_rel(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_or_scacquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_or_acquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_or_relaxed(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_or_screlease(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_or_release(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_xor_scacq_screl(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_xor_acq_rel(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_xor_scacquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_xor_acquire(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_xor_relaxed(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_xor_screlease(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_xor_release(signal: hsa_signal_t, value: hsa_signal_value_t);
            required fn hsa_signal_wait_scacquire(signal: hsa_signal_t, condition: hsa_signal_condition_t, value: hsa_signal_value_t, timeout: u64, state: hsa_wait_state_t) -> hsa_signal_value_t;
            required fn hsa_signal_wait_acquire(signal: hsa_signal_t, condition: hsa_signal_condition_t, value: hsa_signal_value_t, timeout: u64, state: hsa_wait_state_t) -> hsa_signal_value_t;
            required fn hsa_signal_wait_relaxed(signal: hsa_signal_t, condition: hsa_signal_condition_t, value: hsa_signal_value_t, timeout: u64, state: hsa_wait_state_t) -> hsa_signal_value_t;
            required fn hsa_signal_group_create(signal_count: u32, signals: *const hsa_signal_t, consumer_count: u32, consumers: *const hsa_agent_t, group: *mut hsa_signal_group_t) -> hsa_status_t;
            required fn hsa_signal_group_destroy(group: hsa_signal_group_t) -> hsa_status_t;
            required fn hsa_signal_group_wait_any_scacquire(group: hsa_signal_group_t, conditions: *const hsa_signal_condition_t, values: *const hsa_signal_value_t, state: hsa_wait_state_t, signal: *mut hsa_signal_t, value: *mut hsa_signal_value_t) -> hsa_status_t;
            required fn hsa_signal_group_wait_any_relaxed(group: hsa_signal_group_t, conditions: *const hsa_signal_condition_t, values: *const hsa_signal_value_t, state: hsa_wait_state_t, signal: *mut hsa_signal_t, value: *mut hsa_signal_value_t) -> hsa_status_t;
            required fn hsa_amd_signal_wait_any(count: u32, signals: *mut hsa_signal_t, conditions: *mut hsa_signal_condition_t, values: *mut hsa_signal_value_t, timeout: u64, state: hsa_wait_state_t, value: *mut hsa_signal_value_t) -> u32;
            required fn hsa_amd_signal_value_pointer(signal: hsa_signal_t, pointer: *mut *mut hsa_signal_value_t) -> hsa_status_t;
            required fn hsa_amd_signal_async_handler(signal: hsa_signal_t, condition: hsa_signal_condition_t, value: hsa_signal_value_t, handler: hsa_amd_signal_handler, data: *mut c_void) -> hsa_status_t;

            // Queues
            required fn hsa_queue_create(agent: hsa_agent_t, size: u32, kind: hsa_queue_type32_t, callback: QueueErrorCallback, data: *mut c_void, private_segment_size: u32, group_segment_size: u32, queue: *mut *mut hsa_queue_t) -> hsa_status_t;
            required fn hsa_soft_queue_create(region: hsa_region_t, size: u32, kind: hsa_queue_type32_t, features: u32, doorbell: hsa_signal_t, queue: *mut *mut hsa_queue_t) -> hsa_status_t;
            required fn hsa_queue_destroy(queue: *mut hsa_queue_t) -> hsa_status_t;
            required fn hsa_queue_inactivate(queue: *mut hsa_queue_t) -> hsa_status_t;
            required fn hsa_queue_load_read_index_scacquire(queue: *const hsa_queue_t) -> u64;
            required fn hsa_queue_load_read_index_acquire(queue: *const hsa_queue_t) -> u64;
            required fn hsa_queue_load_read_index_relaxed(queue: *const hsa_queue_t) -> u64;
            required fn hsa_queue_load_write_index_scacquire(queue: *const hsa_queue_t) -> u64;
            required fn hsa_queue_load_write_index_acquire(queue: *const hsa_queue_t) -> u64;
            required fn hsa_queue_load_write_index_relaxed(queue: *const hsa_queue_t) -> u64;
            required fn hsa_queue_store_read_index_relaxed(queue: *const hsa_queue_t, value: u64);
            required fn hsa_queue_store_read_index_screlease(queue: *const hsa_queue_t, value: u64);
            required fn hsa_queue_store_read_index_release(queue: *const hsa_queue_t, value: u64);
            required fn hsa_queue_store_write_index_relaxed(queue: *const hsa_queue_t, value: u64);
            required fn hsa_queue_store_write_index_screlease(queue: *const hsa_queue_t, value: u64);
            required fn hsa_queue_store_write_index_release(queue: *const hsa_queue_t, value: u64);
            required fn hsa_queue_cas_write_index_scacq_screl(queue: *const hsa_queue_t, expected: u64, value: u64) -> u64;
            required fn hsa_queue_cas_write_index_acq_rel(queue: *const hsa_queue_t, expected: u64, value: u64) -> u64;
            required fn hsa_queue_cas_write_index_scacquire(queue: *const hsa_queue_t, expected: u64, value: u64) -> u64;
            required fn hsa_queue_cas_write_index_acquire(queue: *const hsa_queue_t, expected: u64, value: u64) -> u64;
            required fn hsa_queue_cas_write_index_relaxed(queue: *const hsa_queue_t, expected: u64, value: u64) -> u64;
            required fn hsa_queue_cas_write_index_screlease(queue: *const hsa_queue_t, expected: u64, value: u64) -> u64;
            required fn hsa_queue_cas_write_index_release(queue: *const hsa_queue_t, expected: u64, value: u64) -> u64;
            required fn hsa_queue_add_write_index_scacq_screl(queue: *const hsa_queue_t, value: u64) -> u64;
            required fn hsa_queue_add_write_index_acq_rel(queue: *const hsa_queue_t, value: u64) -> u64;
            required fn hsa_queue_add_write_index_scacquire(queue: *const hsa_queue_t, value: u64) -> u64;
            required fn hsa_queue_add_write_index_acquire(queue: *const hsa_queue_t, value: u64) -> u64;
            required fn hsa_queue_add_write_index_relaxed(queue: *const hsa_queue_t, value: u64) -> u64;
            required fn hsa_queue_add_write_index_screlease(queue: *const hsa_queue_t, value: u64) -> u64;
            required fn hsa_queue_add_write_index_release(queue: *const hsa_queue_t, value: u64) -> u64;
            required fn hsa_amd_queue_cu_set_mask(queue: *const hsa_queue_t, bit_count: u32, mask: *const u32) -> hsa_status_t;
            required fn hsa_amd_queue_cu_get_mask(queue: *const hsa_queue_t, bit_count: u32, mask: *mut u32) -> hsa_status_t;
            required fn hsa_amd_queue_set_priority(queue: *mut hsa_queue_t, priority: hsa_amd_queue_priority_t) -> hsa_status_t;

            // Profiling
            required fn hsa_amd_profiling_set_profiler_enabled(queue: *mut hsa_queue_t, enable: c_int) -> hsa_status_t;
            required fn hsa_amd_profiling_async_copy_enable(enable: bool) -> hsa_status_t;
            required fn hsa_amd_profiling_get_dispatch_time(agent: hsa_agent_t, signal: hsa_signal_t, time: *mut hsa_amd_profiling_dispatch_time_t) -> hsa_status_t;
            required fn hsa_amd_profiling_get_async_copy_time(signal: hsa_signal_t, time: *mut hsa_amd_profiling_async_copy_time_t) -> hsa_status_t;
            required fn hsa_amd_profiling_convert_tick_to_system_domain(agent: hsa_agent_t, agent_tick: u64, system_tick: *mut u64) -> hsa_status_t;

            // Regions, pools and copies
            required fn hsa_agent_iterate_regions(agent: hsa_agent_t, callback: Visitor<hsa_region_t>, data: *mut c_void) -> hsa_status_t;
            required fn hsa_region_get_info(region: hsa_region_t, attribute: hsa_region_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_memory_allocate(region: hsa_region_t, size: usize, pointer: *mut *mut c_void) -> hsa_status_t;
            required fn hsa_memory_free(pointer: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_memory_pool_free(pointer: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_memory_unlock(pointer: *mut c_void) -> hsa_status_t;
            required fn hsa_memory_copy(to: *mut c_void, from: *const c_void, size: usize) -> hsa_status_t;
            required fn hsa_memory_assign_agent(pointer: *mut c_void, agent: hsa_agent_t, access: hsa_access_permission_t) -> hsa_status_t;
            required fn hsa_memory_register(pointer: *mut c_void, size: usize) -> hsa_status_t;
            required fn hsa_memory_deregister(pointer: *mut c_void, size: usize) -> hsa_status_t;
            required fn hsa_amd_agent_iterate_memory_pools(agent: hsa_agent_t, callback: Visitor<hsa_amd_memory_pool_t>, data: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_memory_pool_get_info(pool: hsa_amd_memory_pool_t, attribute: hsa_amd_memory_pool_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_agent_memory_pool_get_info(agent: hsa_agent_t, pool: hsa_amd_memory_pool_t, attribute: hsa_amd_agent_memory_pool_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_memory_pool_allocate(pool: hsa_amd_memory_pool_t, size: usize, flags: u32, pointer: *mut *mut c_void) -> hsa_status_t;
            required fn hsa_amd_agents_allow_access(count: u32, agents: *const hsa_agent_t, flags: *const u32, pointer: *const c_void) -> hsa_status_t;
            required fn hsa_amd_memory_pool_can_migrate(from: hsa_amd_memory_pool_t, to: hsa_amd_memory_pool_t, result: *mut bool) -> hsa_status_t;
            required fn hsa_amd_memory_migrate(pointer: *const c_void, pool: hsa_amd_memory_pool_t, flags: u32) -> hsa_status_t;
            required fn hsa_amd_memory_lock(host_pointer: *mut c_void, size: usize, agents: *mut hsa_agent_t, count: c_int, agent_pointer: *mut *mut c_void) -> hsa_status_t;
            required fn hsa_amd_memory_lock_to_pool(host_pointer: *mut c_void, size: usize, agents: *mut hsa_agent_t, count: c_int, pool: hsa_amd_memory_pool_t, flags: u32, agent_pointer: *mut *mut c_void) -> hsa_status_t;
            required fn hsa_amd_memory_fill(pointer: *mut c_void, value: u32, count: usize) -> hsa_status_t;
            required fn hsa_amd_memory_async_copy(to: *mut c_void, to_agent: hsa_agent_t, from: *const c_void, from_agent: hsa_agent_t, size: usize, dependency_count: u32, dependencies: *const hsa_signal_t, completion: hsa_signal_t) -> hsa_status_t;
            required fn hsa_amd_memory_async_copy_rect(to: *const hsa_pitched_ptr_t, to_offset: *const hsa_dim3_t, from: *const hsa_pitched_ptr_t, from_offset: *const hsa_dim3_t, range: *const hsa_dim3_t, agent: hsa_agent_t, direction: hsa_amd_copy_direction_t, dependency_count: u32, dependencies: *const hsa_signal_t, completion: hsa_signal_t) -> hsa_status_t;
            required fn hsa_amd_pointer_info(pointer: *const c_void, info: *mut hsa_amd_pointer_info_t, allocate: Option<unsafe extern "C" fn(usize) -> *mut c_void>, agent_count: *mut u32, agents: *mut *mut hsa_agent_t) -> hsa_status_t;
            required fn hsa_amd_pointer_info_set_userdata(pointer: *const c_void, data: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_register_deallocation_callback(pointer: *mut c_void, callback: hsa_amd_deallocation_callback_t, data: *mut c_void) -> hsa_status_t;
            required fn hsa_amd_deregister_deallocation_callback(pointer: *mut c_void, callback: hsa_amd_deallocation_callback_t) -> hsa_status_t;

            // Executables
            required fn hsa_code_object_reader_create_from_file(file: hsa_file_t, reader: *mut hsa_code_object_reader_t) -> hsa_status_t;
            required fn hsa_code_object_reader_create_from_memory(bytes: *const c_void, size: usize, reader: *mut hsa_code_object_reader_t) -> hsa_status_t;
            required fn hsa_code_object_reader_destroy(reader: hsa_code_object_reader_t) -> hsa_status_t;
            required fn hsa_executable_create(profile: hsa_profile_t, state: hsa_executable_state_t, options: *const c_char, executable: *mut hsa_executable_t) -> hsa_status_t;
            required fn hsa_executable_create_alt(profile: hsa_profile_t, rounding_mode: hsa_default_float_rounding_mode_t, options: *const c_char, executable: *mut hsa_executable_t) -> hsa_status_t;
            required fn hsa_executable_destroy(executable: hsa_executable_t) -> hsa_status_t;
            required fn hsa_executable_load_program_code_object(executable: hsa_executable_t, reader: hsa_code_object_reader_t, options: *const c_char, loaded: *mut hsa_loaded_code_object_t) -> hsa_status_t;
            required fn hsa_executable_load_agent_code_object(executable: hsa_executable_t, agent: hsa_agent_t, reader: hsa_code_object_reader_t, options: *const c_char, loaded: *mut hsa_loaded_code_object_t) -> hsa_status_t;
            required fn hsa_executable_freeze(executable: hsa_executable_t, options: *const c_char) -> hsa_status_t;
            required fn hsa_executable_get_info(executable: hsa_executable_t, attribute: hsa_executable_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_executable_global_variable_define(executable: hsa_executable_t, name: *const c_char, address: *mut c_void) -> hsa_status_t;
            required fn hsa_executable_agent_global_variable_define(executable: hsa_executable_t, agent: hsa_agent_t, name: *const c_char, address: *mut c_void) -> hsa_status_t;
            required fn hsa_executable_readonly_variable_define(executable: hsa_executable_t, agent: hsa_agent_t, name: *const c_char, address: *mut c_void) -> hsa_status_t;
            required fn hsa_executable_validate(executable: hsa_executable_t, result: *mut u32) -> hsa_status_t;
            required fn hsa_executable_validate_alt(executable: hsa_executable_t, options: *const c_char, result: *mut u32) -> hsa_status_t;
            required fn hsa_executable_get_symbol(executable: hsa_executable_t, module: *const c_char, name: *const c_char, agent: hsa_agent_t, call_convention: i32, symbol: *mut hsa_executable_symbol_t) -> hsa_status_t;
            required fn hsa_executable_get_symbol_by_name(executable: hsa_executable_t, name: *const c_char, agent: *const hsa_agent_t, symbol: *mut hsa_executable_symbol_t) -> hsa_status_t;
            required fn hsa_executable_symbol_get_info(symbol: hsa_executable_symbol_t, attribute: hsa_executable_symbol_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_executable_iterate_symbols(executable: hsa_executable_t, callback: MemberVisitor<hsa_executable_t, hsa_executable_symbol_t>, data: *mut c_void) -> hsa_status_t;
            required fn hsa_executable_iterate_program_symbols(executable: hsa_executable_t, callback: MemberVisitor<hsa_executable_t, hsa_executable_symbol_t>, data: *mut c_void) -> hsa_status_t;
            required fn hsa_executable_iterate_agent_symbols(executable: hsa_executable_t, agent: hsa_agent_t, callback: AgentSymbolVisitor, data: *mut c_void) -> hsa_status_t;

            // The code objects of HSA 1.0
            required fn hsa_code_object_serialize(code_object: hsa_code_object_t, allocate: SerializeAllocator, data: hsa_callback_data_t, options: *const c_char, bytes: *mut *mut c_void, size: *mut usize) -> hsa_status_t;
            required fn hsa_code_object_deserialize(bytes: *mut c_void, size: usize, options: *const c_char, code_object: *mut hsa_code_object_t) -> hsa_status_t;
            required fn hsa_code_object_destroy(code_object: hsa_code_object_t) -> hsa_status_t;
            required fn hsa_code_object_get_info(code_object: hsa_code_object_t, attribute: hsa_code_object_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_code_object_get_symbol(code_object: hsa_code_object_t, name: *const c_char, symbol: *mut hsa_code_symbol_t) -> hsa_status_t;
            required fn hsa_code_object_get_symbol_from_name(code_object: hsa_code_object_t, module: *const c_char, name: *const c_char, symbol: *mut hsa_code_symbol_t) -> hsa_status_t;
            required fn hsa_code_object_iterate_symbols(code_object: hsa_code_object_t, callback: MemberVisitor<hsa_code_object_t, hsa_code_symbol_t>, data: *mut c_void) -> hsa_status_t;
            required fn hsa_code_symbol_get_info(symbol: hsa_code_symbol_t, attribute: hsa_code_symbol_info_t, value: *mut c_void) -> hsa_status_t;
            required fn hsa_executable_load_code_object(executable: hsa_executable_t, agent: hsa_agent_t, code_object: hsa_code_object_t, options: *const c_char) -> hsa_status_t;

            // The HSAIL finalizer
            optional fn hsa_ext_program_create(model: hsa_machine_model_t, profile: hsa_profile_t, rounding_mode: hsa_default_float_rounding_mode_t, options: *const c_char, program: *mut hsa_ext_program_t) -> hsa_status_t;
            optional fn hsa_ext_program_destroy(program: hsa_ext_program_t) -> hsa_status_t;
            optional fn hsa_ext_program_add_module(program: hsa_ext_program_t, module: hsa_ext_module_t) -> hsa_status_t;
            optional fn hsa_ext_program_iterate_modules(program: hsa_ext_program_t, callback: MemberVisitor<hsa_ext_program_t, hsa_ext_module_t>, data: *mut c_void) -> hsa_status_t;
            optional fn hsa_ext_program_get_info(program: hsa_ext_program_t, attribute: hsa_ext_program_info_t, value: *mut c_void) -> hsa_status_t;
            optional fn hsa_ext_program_finalize(program: hsa_ext_program_t, isa: hsa_isa_t, call_convention: i32, directives: hsa_ext_control_directives_t, options: *const c_char, kind: hsa_code_object_type_t, code_object: *mut hsa_code_object_t) -> hsa_status_t;

            // Images and graphics
            optional fn hsa_ext_image_get_capability(agent: hsa_agent_t, geometry: hsa_ext_image_geometry_t, format: *const hsa_ext_image_format_t, mask: *mut u32) -> hsa_status_t;
            optional fn hsa_ext_image_get_capability_with_layout(agent: hsa_agent_t, geometry: hsa_ext_image_geometry_t, format: *const hsa_ext_image_format_t, layout: hsa_ext_image_data_layout_t, mask: *mut u32) -> hsa_status_t;
            optional fn hsa_ext_image_data_get_info(agent: hsa_agent_t, descriptor: *const hsa_ext_image_descriptor_t, access: hsa_access_permission_t, info: *mut hsa_ext_image_data_info_t) -> hsa_status_t;
            optional fn hsa_ext_image_data_get_info_with_layout(agent: hsa_agent_t, descriptor: *const hsa_ext_image_descriptor_t, access: hsa_access_permission_t, layout: hsa_ext_image_data_layout_t, row_pitch: usize, slice_pitch: usize, info: *mut hsa_ext_image_data_info_t) -> hsa_status_t;
            optional fn hsa_ext_image_create(agent: hsa_agent_t, descriptor: *const hsa_ext_image_descriptor_t, data: *const c_void, access: hsa_access_permission_t, image: *mut hsa_ext_image_t) -> hsa_status_t;
            optional fn hsa_ext_image_create_with_layout(agent: hsa_agent_t, descriptor: *const hsa_ext_image_descriptor_t, data: *const c_void, access: hsa_access_permission_t, layout: hsa_ext_image_data_layout_t, row_pitch: usize, slice_pitch: usize, image: *mut hsa_ext_image_t) -> hsa_status_t;
            optional fn hsa_ext_image_destroy(agent: hsa_agent_t, image: hsa_ext_image_t) -> hsa_status_t;
            optional fn hsa_ext_image_copy(agent: hsa_agent_t, from: hsa_ext_image_t, from_offset: *const hsa_dim3_t, to: hsa_ext_image_t, to_offset: *const hsa_dim3_t, range: *const hsa_dim3_t) -> hsa_status_t;
            optional fn hsa_ext_image_import(agent: hsa_agent_t, from: *const c_void, row_pitch: usize, slice_pitch: usize, image: hsa_ext_image_t, region: *const hsa_ext_image_region_t) -> hsa_status_t;
            optional fn hsa_ext_image_export(agent: hsa_agent_t, image: hsa_ext_image_t, to: *mut c_void, row_pitch: usize, slice_pitch: usize, region: *const hsa_ext_image_region_t) -> hsa_status_t;
            optional fn hsa_ext_image_clear(agent: hsa_agent_t, image: hsa_ext_image_t, value: *const c_void, region: *const hsa_ext_image_region_t) -> hsa_status_t;
            optional fn hsa_ext_sampler_create(agent: hsa_agent_t, descriptor: *const hsa_ext_sampler_descriptor_t, sampler: *mut hsa_ext_sampler_t) -> hsa_status_t;
            optional fn hsa_ext_sampler_destroy(agent: hsa_agent_t, sampler: hsa_ext_sampler_t) -> hsa_status_t;
            optional fn hsa_amd_image_create(agent: hsa_agent_t, descriptor: *const hsa_ext_image_descriptor_t, layout: *const hsa_amd_image_descriptor_t, data: *const c_void, access: hsa_access_permission_t, image: *mut hsa_ext_image_t) -> hsa_status_t;
            optional fn hsa_amd_image_get_info_max_dim(agent: hsa_agent_t, attribute: hsa_agent_info_t, value: *mut c_void) -> hsa_status_t;
            optional fn hsa_amd_interop_map_buffer(count: u32, agents: *mut hsa_agent_t, handle: c_int, flags: u32, size: *mut usize, pointer: *mut *mut c_void, metadata_size: *mut usize, metadata: *mut *const c_void) -> hsa_status_t;
            optional fn hsa_amd_interop_unmap_buffer(pointer: *mut c_void) -> hsa_status_t;

            // Sharing between processes, and shared virtual memory
            optional fn hsa_amd_ipc_memory_create(pointer: *mut c_void, size: usize, handle: *mut hsa_amd_ipc_memory_t) -> hsa_status_t;
            optional fn hsa_amd_ipc_memory_attach(handle: *const hsa_amd_ipc_memory_t, size: usize, count: u32, agents: *const hsa_agent_t, pointer: *mut *mut c_void) -> hsa_status_t;
            optional fn hsa_amd_ipc_memory_detach(pointer: *mut c_void) -> hsa_status_t;
            optional fn hsa_amd_ipc_signal_create(signal: hsa_signal_t, handle: *mut hsa_amd_ipc_signal_t) -> hsa_status_t;
            optional fn hsa_amd_ipc_signal_attach(handle: *const hsa_amd_ipc_signal_t, signal: *mut hsa_signal_t) -> hsa_status_t;
            optional fn hsa_amd_svm_attributes_set(pointer: *mut c_void, size: usize, attributes: *mut hsa_amd_svm_attribute_pair_t, count: usize) -> hsa_status_t;
            optional fn hsa_amd_svm_attributes_get(pointer: *mut c_void, size: usize, attributes: *mut hsa_amd_svm_attribute_pair_t, count: usize) -> hsa_status_t;
            optional fn hsa_amd_svm_prefetch_async(pointer: *mut c_void, size: usize, agent: hsa_agent_t, dependency_count: u32, dependencies: *const hsa_signal_t, completion: hsa_signal_t) -> hsa_status_t;

            // Virtual memory. This group and the rest are newer than ROCr 5.2.
            optional fn hsa_amd_vmem_address_reserve(pointer: *mut *mut c_void, size: usize, hint: u64, flags: u64) -> hsa_status_t;
            optional fn hsa_amd_vmem_address_reserve_align(pointer: *mut *mut c_void, size: usize, hint: u64, alignment: u64, flags: u64) -> hsa_status_t;
            optional fn hsa_amd_vmem_address_free(pointer: *mut c_void, size: usize) -> hsa_status_t;
            optional fn hsa_amd_vmem_unmap(pointer: *mut c_void, size: usize) -> hsa_status_t;
            optional fn hsa_amd_vmem_handle_create(pool: hsa_amd_memory_pool_t, size: usize, kind: hsa_amd_memory_type_t, flags: u64, handle: *mut hsa_amd_vmem_alloc_handle_t) -> hsa_status_t;
            optional fn hsa_amd_vmem_handle_release(handle: hsa_amd_vmem_alloc_handle_t) -> hsa_status_t;
            optional fn hsa_amd_vmem_map(pointer: *mut c_void, size: usize, offset: usize, handle: hsa_amd_vmem_alloc_handle_t, flags: u64) -> hsa_status_t;
            optional fn hsa_amd_vmem_set_access(pointer: *mut c_void, size: usize, grants: *const hsa_amd_memory_access_desc_t, count: usize) -> hsa_status_t;
            optional fn hsa_amd_vmem_get_access(pointer: *mut c_void, access: *mut hsa_access_permission_t, agent: hsa_agent_t) -> hsa_status_t;
            optional fn hsa_amd_vmem_export_shareable_handle(dmabuf: *mut c_int, handle: hsa_amd_vmem_alloc_handle_t, flags: u64) -> hsa_status_t;
            optional fn hsa_amd_vmem_import_shareable_handle(dmabuf: c_int, handle: *mut hsa_amd_vmem_alloc_handle_t) -> hsa_status_t;
            optional fn hsa_amd_vmem_retain_alloc_handle(handle: *mut hsa_amd_vmem_alloc_handle_t, pointer: *mut c_void) -> hsa_status_t;
            optional fn hsa_amd_vmem_get_alloc_properties_from_handle(handle: hsa_amd_vmem_alloc_handle_t, pool: *mut hsa_amd_memory_pool_t, kind: *mut hsa_amd_memory_type_t) -> hsa_status_t;

            // Copy engines, dma-buf and tuning
            optional fn hsa_amd_memory_async_copy_on_engine(to: *mut c_void, to_agent: hsa_agent_t, from: *const c_void, from_agent: hsa_agent_t, size: usize, dependency_count: u32, dependencies: *const hsa_signal_t, completion: hsa_signal_t, engine: hsa_amd_sdma_engine_id_t, force_sdma: bool) -> hsa_status_t;
            optional fn hsa_amd_memory_copy_engine_status(to_agent: hsa_agent_t, from_agent: hsa_agent_t, free_engines: *mut u32) -> hsa_status_t;
            optional fn hsa_amd_portable_export_dmabuf(pointer: *const c_void, size: usize, dmabuf: *mut c_int, offset: *mut u64) -> hsa_status_t;
            optional fn hsa_amd_portable_close_dmabuf(dmabuf: c_int) -> hsa_status_t;
            optional fn hsa_amd_agent_set_async_scratch_limit(agent: hsa_agent_t, threshold: usize) -> hsa_status_t;
            optional fn hsa_amd_queue_get_info(queue: *mut hsa_queue_t, attribute: hsa_queue_info_attribute_t, value: *mut c_void) -> hsa_status_t;
            optional fn hsa_amd_enable_logging(flags: *mut u8, file: *mut c_void) -> hsa_status_t;

            // Performance monitors and program-counter sampling
            optional fn hsa_amd_spm_acquire(agent: hsa_agent_t) -> hsa_status_t;
            optional fn hsa_amd_spm_release(agent: hsa_agent_t) -> hsa_status_t;
            optional fn hsa_amd_spm_set_dest_buffer(agent: hsa_agent_t, size: usize, timeout: *mut u32, copied: *mut u32, to: *mut c_void, data_lost: *mut bool) -> hsa_status_t;
            optional fn hsa_ven_amd_pcs_iterate_configuration(agent: hsa_agent_t, callback: Visitor<*const hsa_ven_amd_pcs_configuration_t>, data: *mut c_void) -> hsa_status_t;
            optional fn hsa_ven_amd_pcs_create(agent: hsa_agent_t, method: hsa_ven_amd_pcs_method_kind_t, units: hsa_ven_amd_pcs_units_t, interval: usize, latency: usize, buffer_size: usize, callback: hsa_ven_amd_pcs_data_ready_callback_t, data: *mut c_void, sampling: *mut hsa_ven_amd_pcs_t) -> hsa_status_t;
            optional fn hsa_ven_amd_pcs_create_from_id(id: u32, agent: hsa_agent_t, method: hsa_ven_amd_pcs_method_kind_t, units: hsa_ven_amd_pcs_units_t, interval: usize, latency: usize, buffer_size: usize, callback: hsa_ven_amd_pcs_data_ready_callback_t, data: *mut c_void, sampling: *mut hsa_ven_amd_pcs_t) -> hsa_status_t;
            optional fn hsa_ven_amd_pcs_destroy(sampling: hsa_ven_amd_pcs_t) -> hsa_status_t;
            optional fn hsa_ven_amd_pcs_start(sampling: hsa_ven_amd_pcs_t) -> hsa_status_t;
            optional fn hsa_ven_amd_pcs_stop(sampling: hsa_ven_amd_pcs_t) -> hsa_status_t;
            optional fn hsa_ven_amd_pcs_flush(sampling: hsa_ven_amd_pcs_t) -> hsa_status_t;

            // Newer than ROCr 6.3
            optional fn hsa_amd_signal_wait_all(count: u32, signals: *mut hsa_signal_t, conditions: *mut hsa_signal_condition_t, values: *mut hsa_signal_value_t, timeout: u64, state: hsa_wait_state_t, seen: *mut hsa_signal_value_t) -> u32;
            optional fn hsa_amd_memory_get_preferred_copy_engine(to_agent: hsa_agent_t, from_agent: hsa_agent_t, engines: *mut u32) -> hsa_status_t;
            optional fn hsa_amd_portable_export_dmabuf_v2(pointer: *const c_void, size: usize, dmabuf: *mut c_int, offset: *mut u64, flags: u64) -> hsa_status_t;
            optional fn hsa_ext_sampler_create_v2(agent: hsa_agent_t, descriptor: *const hsa_ext_sampler_descriptor_v2_t, sampler: *mut hsa_ext_sampler_t) -> hsa_status_t;
            optional fn hsa_amd_ais_file_read(file: hsa_amd_ais_file_handle_t, pointer: *mut c_void, size: u64, offset: i64, copied: *mut u64, status: *mut i32) -> hsa_status_t;
            optional fn hsa_amd_ais_file_write(file: hsa_amd_ais_file_handle_t, pointer: *mut c_void, size: u64, offset: i64, copied: *mut u64, status: *mut i32) -> hsa_status_t;
        }
    };
}
