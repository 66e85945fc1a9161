//! What HIP's development branch and RCCL need. The structures are spelled out in words.

use super::*;

fn function<T: Copy>(name: &str) -> T {
    // SAFETY: each test names the function's type.
    *unsafe { LIBRARY.get(name) }.expect(name)
}

#[test]
fn queues_are_made_from_descriptions_and_may_be_in_device_memory() {
    let hsa = Hsa::start();
    let create: extern "C" fn(hsa_agent_t, *mut [u64; 12], u32) -> hsa_status_t =
        function("hsa_amd_queue_create");
    let describe = |version: u64, placement: u64| {
        let mut words = [0; 12];
        (words[0], words[1], words[6]) =
            (version | placement << 16, 8192 | 1 << 32, u64::from(u32::MAX) << 32);
        words
    };
    let mut wanted = [describe(1, 1), describe(2, 0), describe(1, 0)];
    assert_eq!(create(hsa.gpu, wanted.as_mut_ptr(), 3), HSA_STATUS_ERROR_INVALID_ARGUMENT);
    assert_eq!(wanted.map(|it| it[4] != 0), [true, false, true]);
    let queue = wanted[0][4] as *mut hsa_queue_t;
    hsa.compute(queue);
    // SAFETY: the queue is alive. A doorbell's signal has the register's address as its value.
    let (size, register) =
        unsafe { ((*queue).size, ((*queue).doorbell_signal.handle as *const u64).add(1).read()) };
    assert_eq!(
        (size, get!(hsa_amd_queue_get_info(queue, HSA_AMD_QUEUE_INFO_DOORBELL_ID) -> u64)),
        (128, register)
    );
}

#[test]
fn each_copy_of_a_batch_takes_one_from_the_signal() {
    let hsa = Hsa::start();
    let batch: extern "C" fn(*const [u64; 16], u32, u32, *const hsa_signal_t) -> hsa_status_t =
        function("hsa_amd_memory_async_batch_copy");
    let (source, target, gate, done) =
        (hsa.allocate(hsa.cpu, 8), hsa.allocate(hsa.gpu, 20), signal(1), signal(3));
    write(source, &[7_u32, 8]);
    let (from, to, gpu) = (source as u64, target as u64, hsa.gpu.handle);
    let (sources, agents, sizes) = ([from + 4, from], [gpu; 2], [4_u64; 2]);
    let (listed, broadcast) = ([to + 4, to + 8], [to + 12, to + 16]);
    let copy = |kind: u64, entries: u64, [from, agent, to, size]: [u64; 4]| {
        let mut words = [0; 16];
        words[..7].copy_from_slice(&[
            1 | kind << 16 | entries << 32,
            done.handle,
            from,
            hsa.cpu.handle,
            agent,
            to,
            size,
        ]);
        words
    };
    let copies = [
        copy(0, 0, [from, gpu, to, 4]),
        copy(0, 2, [&sources, &agents, &listed, &sizes].map(|it| it.as_ptr() as u64)),
        copy(1, 2, [from + 4, agents.as_ptr() as u64, broadcast.as_ptr() as u64, 4]),
    ];
    let with_a_bad_one = [copies[0], copy(0, 0, [0, gpu, to, 4])];
    assert_eq!(batch(with_a_bad_one.as_ptr(), 2, 0, null()), HSA_STATUS_ERROR_INVALID_ARGUMENT);
    assert_eq!(batch(copies.as_ptr(), 3, 1, &gate), HSA_STATUS_SUCCESS);
    assert_eq!(
        call!(hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_NE, 3, 20_000_000, 0)),
        3
    );
    call!(hsa_signal_store_screlease(gate, 0));
    wait(done);
    assert_eq!(read::<u32, 5>(target), [7, 8, 7, 8, 8]);
}

#[test]
fn what_it_only_binds_is_there_and_refuses() {
    let _hsa = Hsa::start();
    for name in [
        "hsa_amd_vmem_export_fabric_handle",
        "hsa_ext_image_mipmap_array_get_level",
        "hsa_amd_counted_queue_acquire",
    ] {
        assert_eq!(
            function::<extern "C" fn() -> hsa_status_t>(name)(),
            HSA_STATUS_ERROR_NOT_SUPPORTED
        );
    }
}

#[test]
fn a_handle_for_sharing_works_in_its_own_process_until_the_memory_is_freed() {
    let hsa = Hsa::start();
    let memory = hsa.allocate(hsa.gpu, 4096);
    let handle = get!(hsa_amd_ipc_memory_create(memory, 4096) -> hsa_amd_ipc_memory_t);
    assert_eq!(get!(hsa_amd_ipc_memory_attach(&handle, 4096, 0, null()) -> *mut c_void), memory);
    ok!(hsa_amd_ipc_memory_detach(memory));
    ok!(hsa_amd_memory_pool_free(memory));
    let late = [
        call!(hsa_amd_ipc_memory_detach(memory)),
        call!(hsa_amd_ipc_memory_attach(&handle, 4096, 0, null(), &mut null_mut())),
    ];
    assert_eq!(late, [HSA_STATUS_ERROR_INVALID_ARGUMENT; 2]);
}
