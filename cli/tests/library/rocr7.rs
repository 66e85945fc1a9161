//! What ROCm 7's clients need of the library, and what ROCr 7 refuses.

use super::*;

const GIB: u64 = 1 << 30;

/// The names are written out, so that one which is dropped from the table is missed.
#[test]
fn the_names_that_rocr_7_added_are_exported_under_its_symbol_version() {
    let path = std::ffi::CString::new(support::LIBRARY).unwrap();
    for name in [
        c"hsa_amd_memory_get_preferred_copy_engine",
        c"hsa_ext_sampler_create_v2",
        c"hsa_amd_ais_file_read",
        c"hsa_amd_ais_file_write",
        c"hsa_amd_signal_wait_all",
        c"hsa_amd_portable_export_dmabuf_v2",
    ] {
        // SAFETY: the arguments are C strings, and the library is this package's own.
        let address = unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            libc::dlvsym(library, name.as_ptr(), c"ROCR_1".as_ptr())
        };
        assert!(!address.is_null(), "{name:?}");
    }
}

#[test]
fn the_scratch_limits_are_reported_and_enforced() {
    let hsa = Hsa::start();
    let limits = || [0xA116, 0xA117].map(|it| get!(hsa_agent_get_info(hsa.gpu, it) -> u64));
    assert_eq!(limits(), [4 * GIB, 3 * GIB]);
    ok!(hsa_amd_agent_set_async_scratch_limit(hsa.gpu, 4 * GIB as usize));
    let status = call!(hsa_amd_agent_set_async_scratch_limit(hsa.gpu, 4 * GIB as usize + 1));
    assert_eq!((status, limits()), (HSA_STATUS_ERROR_INVALID_ARGUMENT, [4 * GIB; 2]));
}

#[test]
fn the_clock_counters_follow_the_systems_timestamp() {
    let hsa = Hsa::start();
    let now = || get!(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP) -> u64);
    let before = now();
    let counters = get!(hsa_agent_get_info(hsa.gpu, 0xA118) -> hsa_amd_clock_counters_t);
    assert!((before..=now()).contains(&counters.gpu_clock_counter));
    assert_eq!(counters.system_clock_frequency, 1_000_000_000);
}

#[test]
fn a_wait_for_all_signals_ends_with_the_last() {
    let _hsa = Hsa::start();
    let signals = [signal(3), hsa_signal_t::default(), signal(9)];
    let wait = |timeout| {
        let (mut signals, mut conditions) = (signals, [HSA_SIGNAL_CONDITION_LT; 3]);
        let (mut operands, mut seen) = ([5; 3], [-1; 3]);
        let result = call!(hsa_amd_signal_wait_all(
            3,
            signals.as_mut_ptr(),
            conditions.as_mut_ptr(),
            operands.as_mut_ptr(),
            timeout,
            0,
            seen.as_mut_ptr()
        ));
        (result, seen)
    };
    assert_eq!(wait(1_000_000).0, u32::MAX);
    std::thread::scope(|scope| {
        scope.spawn(|| call!(hsa_signal_store_screlease(signals[2], 4)));
        assert_eq!(wait(u64::MAX), (0, [3, 0, 4]));
    });
}

#[test]
fn engine_0_of_gfx90a_only_uploads() {
    let hsa = Hsa::start();
    let [host, device] = [hsa.cpu, hsa.gpu].map(|agent| (hsa.allocate(agent, 64), agent));
    let copy = |(to, to_agent), (from, from_agent): (*mut c_void, _), engine| {
        let done = signal(1);
        let status = call!(hsa_amd_memory_async_copy_on_engine(
            to,
            to_agent,
            from,
            from_agent,
            64,
            0,
            null(),
            done,
            engine,
            false
        ));
        (status == HSA_STATUS_SUCCESS).then(|| wait(done)).is_some()
    };
    assert_eq!([1, 2, 4].map(|engine| copy(device, host, engine)), [true, true, false]);
    assert_eq!([1, 2].map(|engine| copy(host, device, engine)), [false, true]);
    assert_eq!(get!(hsa_amd_memory_copy_engine_status(hsa.gpu, hsa.cpu) -> u32), 0b11);
    assert_eq!(get!(hsa_amd_memory_copy_engine_status(hsa.cpu, hsa.gpu) -> u32), 0b10);
    assert_eq!(get!(hsa_amd_memory_get_preferred_copy_engine(hsa.cpu, hsa.gpu) -> u32), 0);
}
