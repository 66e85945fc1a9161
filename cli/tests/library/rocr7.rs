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
fn gfx90a_has_a_scratch_limit_and_no_asynchronous_one() {
    let hsa = Hsa::start();
    let limits = || [0xA116, 0xA117].map(|it| get!(hsa_agent_get_info(hsa.gpu, it) -> u64));
    let status = call!(hsa_amd_agent_set_async_scratch_limit(hsa.gpu, GIB as usize));
    assert_eq!((status, limits()), (HSA_STATUS_ERROR_INVALID_ARGUMENT, [4 * GIB, 0]));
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

#[test]
fn a_copy_takes_five_dependencies_and_no_more() {
    let client = |count: &str| {
        let (hsa, count) = (Hsa::start(), count.parse().unwrap());
        let [host, device] = [hsa.cpu, hsa.gpu].map(|agent| hsa.allocate(agent, 64));
        let (met, done) = ([signal(0); 6], signal(1));
        let status = call!(hsa_amd_memory_async_copy(
            device,
            hsa.gpu,
            host,
            hsa.cpu,
            64,
            count,
            met.as_ptr(),
            done
        ));
        match count {
            5 => wait(done),
            _ => assert_eq!(status, HSA_STATUS_ERROR_INVALID_ARGUMENT),
        }
    };
    launch_client(&[], "5", client).expect(0, &["1 copy", "no findings"]);
    launch_client(&[], "6", client).expect(66, &["error[too-many-dependencies]", "0 copies"]);
    launch_client(&["--checks", "off"], "6", client).expect(0, &["0 copies"]);
}

#[test]
fn a_queue_cannot_be_promised_more_scratch_than_a_wave_can_have() {
    let hsa = Hsa::start();
    let queue = &mut null_mut();
    let create = |hint| call!(hsa_queue_create(hsa.gpu, 64, 0, None, null_mut(), hint, 0, queue));
    let refused = HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    assert_eq!([131_056, 131_057, 200_000, u32::MAX].map(create), [0, refused, refused, 0]);
}

#[test]
fn only_the_first_page_fault_is_announced_and_never_to_a_queue() {
    extern "C" fn faulted(_: *const hsa_amd_event_t, mailbox: *mut c_void) -> hsa_status_t {
        post(mailbox, 1);
        HSA_STATUS_SUCCESS
    }
    extern "C" fn failed(status: hsa_status_t, _: *mut hsa_queue_t, mailbox: *mut c_void) {
        post(mailbox, status.into());
    }
    extern "C" fn last(mailbox: *mut c_void) {
        post(mailbox, 2);
    }
    let ran = launch_client(&[], "", |_| {
        let (hsa, (data, receive)) = (Hsa::start(), mailbox());
        ok!(hsa_amd_register_system_event_handler(Some(faulted), data));
        let kernel = work::scale_object(&hsa, hsa.load());
        for _ in 0..2 {
            let arguments = work::scale_arguments(&hsa, 0x7000 as *mut c_void, 1);
            dispatch(hsa.queue(Some(failed), data), kernel, arguments, signal(1));
        }
        assert_eq!(receive(), 1);
        // Time for the second fault, of which nothing tells.
        std::thread::sleep(Duration::from_secs(2));
        ok!(hsa_amd_async_function(Some(last), data));
        println!("then came {}", receive());
    });
    assert!(ran.expect(66, &["ROCr reports only the first"]).stdout.contains("then came 2\n"));
}

#[test]
fn each_product_reports_its_own_dies_memory_and_limits() {
    for (device, expected) in
        [("mi210", "1 4096 1600 4"), ("mi300x", "8 8192 1300 32"), ("mi300a", "6 8192 1300 24")]
    {
        let ran = launch_client(&["--device", device], "", |_| {
            let hsa = Hsa::start();
            let [xccs, width, clock] = [
                HSA_AMD_AGENT_INFO_NUM_XCC,
                HSA_AMD_AGENT_INFO_MEMORY_WIDTH,
                HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY,
            ]
            .map(|it| get!(hsa_agent_get_info(hsa.gpu, it) -> u32));
            let scratch = get!(hsa_agent_get_info(hsa.gpu, 0xA116) -> u64);
            println!("[{xccs} {width} {clock} {}]", scratch / GIB);
            let isa = list!(hsa_agent_iterate_isas(hsa.gpu))[0];
            let grids = [
                get!(hsa_agent_get_info(hsa.gpu, HSA_AGENT_INFO_GRID_MAX_DIM) -> [u32; 3]),
                get!(hsa_isa_get_info_alt(isa, HSA_ISA_INFO_GRID_MAX_DIM) -> [u32; 3]),
            ];
            assert_eq!(grids, [[2_147_483_647, 65_535, 65_535]; 2]);
        });
        assert!(ran.expect(0, &[]).stdout.contains(&format!("[{expected}]")), "{device}");
    }
}
