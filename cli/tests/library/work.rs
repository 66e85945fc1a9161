//! Kernels, copies, memory and callbacks.

use super::*;

pub(super) fn scale_object(hsa: &Hsa, executable: hsa_executable_t) -> u64 {
    let symbol = hsa.symbol(executable, c"scale.kd");
    get!(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT) -> u64)
}

/// The arguments of `scale(x, 2.0, count)`.
pub(super) fn scale_arguments(hsa: &Hsa, x: *mut c_void, count: u64) -> *mut c_void {
    let arguments = hsa.allocate(hsa.cpu, 512);
    write(arguments, &[x as u64, count << 32 | u64::from(2.0_f32.to_bits())]);
    arguments
}

#[test]
fn a_kernel_runs_and_is_timed() {
    let hsa = Hsa::start();
    let (queue, done, x) = (hsa.queue(None, null_mut()), signal(1), hsa.allocate(hsa.gpu, 12));
    write(x, &[1.0_f32, 2.0, 3.0]);
    ok!(hsa_amd_profiling_set_profiler_enabled(queue, 1));
    let now = || get!(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP) -> u64);
    let before = now();
    dispatch(queue, scale_object(&hsa, hsa.load()), scale_arguments(&hsa, x, 3), done);
    wait(done);
    assert_eq!(read::<f32, 3>(x), [2.0_f32, 4.0, 6.0]);
    let time = get!(hsa_amd_profiling_get_dispatch_time(hsa.gpu, done) -> hsa_amd_profiling_dispatch_time_t);
    assert!([before, time.start, time.end, now()].is_sorted());
}

#[test]
fn a_bad_packet_goes_to_the_queues_callback() {
    extern "C" fn failed(status: hsa_status_t, queue: *mut hsa_queue_t, mailbox: *mut c_void) {
        post(mailbox, status.into());
        post(mailbox, queue as u64);
    }
    let hsa = Hsa::start();
    let (data, receive) = mailbox();
    let (queue, done) = (hsa.queue(Some(failed), data), signal(1));
    dispatch(queue, 0, null_mut(), done);
    assert_eq!([receive(), receive()], [HSA_STATUS_ERROR_INVALID_CODE_OBJECT.into(), queue as u64]);
    assert_eq!(call!(hsa_signal_load_scacquire(done)), 1);
}

#[test]
fn a_page_fault_goes_to_the_systems_handler() {
    unsafe extern "C" fn faulted(
        event: *const hsa_amd_event_t,
        mailbox: *mut c_void,
    ) -> hsa_status_t {
        // SAFETY: the only event in this test is a fault.
        post(mailbox, unsafe { (*event).details.memory_fault.virtual_address });
        HSA_STATUS_SUCCESS
    }
    let hsa = Hsa::start();
    let (data, receive) = mailbox();
    ok!(hsa_amd_register_system_event_handler(Some(faulted), data));
    let arguments = scale_arguments(&hsa, 0x7000 as *mut c_void, 1);
    dispatch(hsa.queue(None, null_mut()), scale_object(&hsa, hsa.load()), arguments, signal(1));
    assert_eq!(receive(), 0x7000);
}

#[test]
fn the_host_can_touch_a_gpus_first_and_last_fine_grained_regions() {
    let hsa = Hsa::start();
    let flags = |region| get!(hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS) -> u32);
    let mut regions = list!(hsa_agent_iterate_regions(hsa.gpu));
    assert_eq!(regions.last(), list!(hsa_agent_iterate_regions(hsa.cpu)).last());
    regions.retain(|&it| flags(it) & HSA_REGION_GLOBAL_FLAG_FINE_GRAINED != 0);
    for fine in [regions[0], regions[regions.len() - 1]] {
        assert!(get!(hsa_region_get_info(fine, HSA_AMD_REGION_INFO_HOST_ACCESSIBLE) -> bool));
    }
}

#[test]
fn a_rectangle_is_copied_between_pitches() {
    let hsa = Hsa::start();
    let (from, to, done) = (hsa.allocate(hsa.cpu, 24), hsa.allocate(hsa.gpu, 8), signal(1));
    write(from, b"abcdefghijklmnopqrstuvwx");
    ok!(hsa_amd_memory_fill(to, u32::from_le_bytes(*b"...."), 2));
    let pitched = |base, pitch| hsa_pitched_ptr_t { base, pitch, slice: 0 };
    let at = |x, y, z| hsa_dim3_t { x, y, z };
    ok!(hsa_amd_memory_async_copy_rect(
        &pitched(to, 4),
        &at(1, 0, 0),
        &pitched(from, 8),
        &at(2, 1, 0),
        &at(3, 2, 1),
        hsa.gpu,
        hsaHostToDevice,
        0,
        null(),
        done
    ));
    wait(done);
    assert_eq!(&read::<u8, 8>(to), b".klm.stu");
}

#[test]
fn pointer_info_knows_locked_memory_and_keeps_to_the_callers_size() {
    let hsa = Hsa::start();
    let mut bytes = [7_u8; 100];
    let host = bytes.as_mut_ptr().cast::<c_void>();
    let alias = get!(hsa_amd_memory_lock(host, 100, null_mut(), 0) -> *mut c_void);
    let ask = |pointer: *mut c_void| {
        let mut info =
            hsa_amd_pointer_info_t { size: 32, agentOwner: hsa.gpu, ..Default::default() };
        ok!(hsa_amd_pointer_info(
            pointer.wrapping_byte_add(99),
            &mut info,
            None,
            null_mut(),
            null_mut()
        ));
        assert_eq!(info.agentOwner, hsa.gpu);
        (info.type_, info.hostBaseAddress, info.agentBaseAddress, info.sizeInBytes)
    };
    assert_eq!([ask(host), ask(alias)], [(HSA_EXT_POINTER_TYPE_LOCKED, host, alias, 100); 2]);
    ok!(hsa_amd_memory_unlock(host));
    assert_eq!(ask(host).0, HSA_EXT_POINTER_TYPE_UNKNOWN);
}

#[test]
fn locked_memory_is_the_programs_again_after_a_shut_down_with_no_wait() {
    let (hsa, mut values) = (Hsa::start(), vec![1.0_f32; 4096]);
    let host = values.as_mut_ptr().cast::<c_void>();
    let alias = get!(hsa_amd_memory_lock(host, 4 * 4096, null_mut(), 0) -> *mut c_void);
    let (source, done) = (hsa.allocate(hsa.gpu, 4 * 4096), signal(1));
    write(source, &[2.0_f32; 4096]);
    ok!(hsa_amd_memory_async_copy(alias, hsa.cpu, source, hsa.gpu, 4 * 4096, 0, null_mut(), done));
    drop(hsa);
    assert_eq!(std::hint::black_box(&values)[2048], 2.0);
}

#[test]
fn two_mappings_of_one_backing_share_their_bytes() {
    let hsa = Hsa::start();
    let mut first = null_mut();
    ok!(hsa_amd_vmem_address_reserve(&mut first, 8192, 0, 0));
    let second = first.wrapping_byte_add(4096);
    let backing = get!(hsa_amd_vmem_handle_create(hsa.pool(hsa.gpu), 4096, MEMORY_TYPE_PINNED, 0) -> hsa_amd_vmem_alloc_handle_t);
    ok!(hsa_amd_vmem_map(first, 4096, 0, backing, 0));
    ok!(hsa_amd_vmem_map(second, 4096, 0, backing, 0));
    ok!(hsa_amd_vmem_handle_release(backing));
    let grant = hsa_amd_memory_access_desc_t {
        permissions: HSA_ACCESS_PERMISSION_RW,
        agent_handle: hsa.gpu,
    };
    ok!(hsa_amd_vmem_set_access(first, 8192, &grant, 1));
    let mut access = 0;
    ok!(hsa_amd_vmem_get_access(second, &mut access, hsa.gpu));
    assert_eq!(access, HSA_ACCESS_PERMISSION_RW);

    let done = signal(1);
    write(first, &[21.0_f32]);
    dispatch(
        hsa.queue(None, null_mut()),
        scale_object(&hsa, hsa.load()),
        scale_arguments(&hsa, second, 1),
        done,
    );
    wait(done);
    assert_eq!(read::<f32, 1>(first), [42.0_f32]);
    assert_eq!(call!(hsa_amd_vmem_address_free(first, 8192)), HSA_STATUS_ERROR_RESOURCE_FREE);
    ok!(hsa_amd_vmem_unmap(first, 8192));
    ok!(hsa_amd_vmem_address_free(first, 8192));
}

#[test]
fn handlers_are_called_back() {
    extern "C" fn changed(value: i64, mailbox: *mut c_void) -> bool {
        post(mailbox, value as u64);
        false
    }
    extern "C" fn soon(mailbox: *mut c_void) {
        post(mailbox, 1);
    }
    extern "C" fn freed(pointer: *mut c_void, mailbox: *mut c_void) {
        post(mailbox, pointer as u64);
    }
    let hsa = Hsa::start();
    let ((data, receive), watched, memory) = (mailbox(), signal(0), hsa.allocate(hsa.gpu, 64));
    ok!(hsa_amd_signal_async_handler(watched, HSA_SIGNAL_CONDITION_GTE, 5, Some(changed), data));
    ok!(hsa_amd_async_function(Some(soon), data));
    assert_eq!(receive(), 1);
    call!(hsa_signal_add_screlease(watched, 9));
    assert_eq!(receive(), 9);
    ok!(hsa_amd_register_deallocation_callback(memory, Some(freed), data));
    ok!(hsa_amd_memory_pool_free(memory));
    assert_eq!(receive(), memory as u64);
}

#[test]
fn a_wait_for_any_skips_null_signals_and_times_out() {
    let _hsa = Hsa::start();
    let mut signals = [hsa_signal_t::default(), signal(1), signal(-4)];
    let mut any = |mut conditions: [u32; 3]| {
        let mut value = 0;
        let index = call!(hsa_amd_signal_wait_any(
            3,
            signals.as_mut_ptr(),
            conditions.as_mut_ptr(),
            [0; 3].as_mut_ptr(),
            1000,
            0,
            &mut value
        ));
        (index, value)
    };
    assert_eq!(any([HSA_SIGNAL_CONDITION_LT; 3]), (2, -4));
    assert_eq!(any([HSA_SIGNAL_CONDITION_EQ; 3]), (u32::MAX, 0));
}

#[test]
fn the_loader_extension_finds_a_kernels_descriptor() {
    let hsa = Hsa::start();
    let executable = hsa.load();
    let object = scale_object(&hsa, executable) as *const c_void;
    type Table = hsa_ven_amd_loader_1_03_pfn_t;
    let table = get!(hsa_system_get_extension_table(HSA_EXTENSION_AMD_LOADER, 1, 0) -> Table);
    assert!(table.hsa_ven_amd_loader_executable_iterate_loaded_code_objects.is_none());
    let (mut host, mut owner) = (null(), hsa_executable_t::default());
    // SAFETY: the results have room, and the host's copy of a descriptor is 64 bytes long.
    let descriptor = unsafe {
        assert_eq!(table.hsa_ven_amd_loader_query_host_address.unwrap()(object, &mut host), 0);
        assert_eq!(table.hsa_ven_amd_loader_query_executable.unwrap()(object, &mut owner), 0);
        host.cast::<[u8; 64]>().read()
    };
    assert_eq!(owner, executable);
    assert!(descriptor != [0; 64] && CODE.windows(64).any(|bytes| bytes == descriptor));
}

#[test]
fn the_code_objects_of_hsa_1_0_load_too() {
    let hsa = Hsa::start();
    let code = get!(hsa_code_object_deserialize(CODE.as_ptr().cast_mut().cast(), CODE.len(), null()) -> hsa_code_object_t);
    let code_isa = get!(hsa_code_object_get_info(code, HSA_CODE_OBJECT_INFO_ISA) -> hsa_isa_t);
    assert!(get!(hsa_isa_compatible(code_isa, list!(hsa_agent_iterate_isas(hsa.gpu))[0]) -> bool));
    let executable = get!(hsa_executable_create(HSA_PROFILE_FULL, 0, null()) -> hsa_executable_t);
    let load = |agent| call!(hsa_executable_load_code_object(executable, agent, code, null()));
    let expected =
        [HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS, 0, HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED];
    assert_eq!([hsa.cpu, hsa.gpu, hsa.gpu].map(load), expected);
    let symbol = get!(hsa_executable_get_symbol(executable, null(), c"scale.kd".as_ptr(), hsa.gpu, 0) -> hsa_executable_symbol_t);
    let name =
        get!(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_NAME) -> [u8; 9]);
    assert_eq!(&name, b"scale.kd\0");
}
