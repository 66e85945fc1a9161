//! The edges of allocations, mappings and reservations, and device memory behind each size of BAR.

use super::*;

/// Runs a kernel of `CODE` on 64 work-items, with only `room` bytes allocated for its arguments.
fn run(hsa: &Hsa, name: &CStr, arguments: &[u64], room: usize) {
    let (block, done) = (hsa.allocate(hsa.cpu, room), signal(1));
    write(block, arguments);
    let symbol = hsa.symbol(hsa.load(), name);
    let object = get!(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT) -> u64);
    dispatch(hsa.queue(None, null_mut()), object, block, done);
    wait(done);
}

#[test]
fn a_read_past_an_allocation_faults_only_past_its_page() {
    let launch = |options: &[&str], case| {
        launch_client(options, case, |case| {
            let hsa = Hsa::start();
            let (to, from) = (hsa.allocate(hsa.gpu, 256), hsa.allocate(hsa.gpu, 10));
            write(to, &[9_u8; 256]);
            write(from, &[1_u8; 10]);
            let (to_word, from_word) = (to as u64, from as u64);
            match case {
                "inside" => run(&hsa, c"copy.kd", &[to_word, from_word], 512),
                "beyond" => run(&hsa, c"copy.kd", &[to_word, from_word + 4096 - 252], 512),
                _ => run(&hsa, c"copy.kd", &[from_word, to_word], 512),
            }
            println!("went on with {:x?}", read::<u32, 4>(to));
        })
    };
    for checks in ["all", "off"] {
        let ran = launch(&["--checks", checks], "inside");
        let ran = ran.expect(66, &["error[kernel-out-of-bounds]", "does not fault"]);
        assert!(ran.stdout.contains("went on with [1010101, 1010101, 101, 0]"), "{ran:?}");
    }
    for case in ["beyond", "store"] {
        let ran = launch(&[], case).expect(66, &["memory access fault"]);
        assert!(!ran.stdout.contains("went on"), "{ran:?}");
    }
}

#[test]
fn a_kernel_whose_hidden_arguments_were_not_allocated_goes_on() {
    let launch = |options: &[&str]| {
        launch_client(options, "", |_| {
            let hsa = Hsa::start();
            let out = hsa.allocate(hsa.gpu, 8);
            write(out, &[9_u32; 2]);
            run(&hsa, c"hidden.kd", &[out as u64, 2], 16);
            println!("went on with {:?}", read::<u32, 2>(out));
        })
    };
    let ran = launch(&[]).expect(66, &["error[implicit-kernargs-unset]"]);
    assert!(ran.stdout.contains("went on with [0, 0]"), "{ran:?}");
    let rules = tempfile::NamedTempFile::new().unwrap();
    let rule = "version = 1\n[[suppress]]\nhazard = 'implicit-kernargs-unset'\nreason = 'a test'";
    std::fs::write(&rules, rule).unwrap();
    launch(&["--suppress", rules.path().to_str().unwrap()]).expect(0, &[]);
}

fn reserve(size: usize) -> *mut c_void {
    let mut start = null_mut();
    ok!(hsa_amd_vmem_address_reserve(&mut start, size, 0, 0));
    start
}

#[test]
fn the_start_of_a_backing_can_be_mapped_and_granted_by_any_of_its_addresses() {
    let hsa = Hsa::start();
    let (part, whole) = (reserve(8192), reserve(8192));
    let backing = get!(hsa_amd_vmem_handle_create(hsa.pool(hsa.gpu), 8192, MEMORY_TYPE_NONE, 0) -> hsa_amd_vmem_alloc_handle_t);
    for (at, size) in [(reserve(12288), 12288), (part, 100)] {
        let status = call!(hsa_amd_vmem_map(at, size, 0, backing, 0));
        assert_eq!(status, HSA_STATUS_ERROR_INVALID_ARGUMENT);
    }
    ok!(hsa_amd_vmem_map(part, 4096, 0, backing, 0));
    ok!(hsa_amd_vmem_map(whole, 8192, 0, backing, 0));
    ok!(hsa_amd_agents_allow_access(1, &hsa.gpu, null(), part.wrapping_byte_add(256)));
    run(&hsa, c"fill.kd", &[part as u64, 7], 512);
    ok!(hsa_amd_vmem_unmap(part, 4096));
    assert_eq!(read::<u32, 2>(whole), [7, 7]);
}

#[test]
fn an_address_that_is_only_reserved_leads_to_its_reservation() {
    let _hsa = Hsa::start();
    let start = reserve(1 << 16);
    let size = size_of::<hsa_amd_pointer_info_t>() as u32;
    let mut info = hsa_amd_pointer_info_t { size, ..Default::default() };
    ok!(hsa_amd_pointer_info(
        start.wrapping_byte_add(100),
        &mut info,
        None,
        null_mut(),
        null_mut()
    ));
    assert_eq!(
        (info.type_, info.hostBaseAddress, info.agentBaseAddress, info.sizeInBytes),
        (HSA_EXT_POINTER_TYPE_RESERVED_ADDR, start, null_mut(), 1 << 16)
    );
}

#[test]
fn the_host_reaches_device_memory_through_a_large_bar_and_what_it_skips_is_unwritten() {
    let launch = |device: &str, case| {
        launch_client(&["--device", device], case, |case| {
            let hsa = Hsa::start();
            let (to, from) = (hsa.allocate(hsa.cpu, 256), hsa.allocate(hsa.gpu, 8192));
            let written = from.wrapping_byte_add(if case == "elsewhere" { 4096 } else { 0 });
            // SAFETY: the bytes are allocated. Behind a small BAR the store faults on purpose.
            let bytes = unsafe { std::slice::from_raw_parts_mut(written.cast::<u8>(), 256) };
            match case {
                "system call" => {
                    let mut zeros = std::fs::File::open("/dev/zero").unwrap();
                    std::io::Read::read_exact(&mut zeros, bytes).unwrap();
                }
                _ => bytes.fill(1),
            }
            run(&hsa, c"add.kd", &[to as u64, from as u64, from as u64, 64], 512);
            assert_eq!(read::<u32, 1>(to) != [0], case == "stores");
        })
    };
    launch("mi210", "stores").expect(0, &["no findings"]);
    launch("mi210", "system call").expect(0, &["no findings"]);
    let skipped = launch("mi210", "elsewhere");
    assert!(skipped.stderr.contains("[uninitialised-read]"), "{skipped:?}");
    launch("gfx90a", "stores").expect(66, &["host-access-to-device-memory", "has a small BAR"]);
}
