//! The limits in `docs/limits.md`: input at one is served, and input past it costs no memory.

use std::process::Command;

use super::*;
use crate::support::{DOORBELL, Ran, finish};

const GIB: u64 = 1 << 30;
const NO_RESOURCES: hsa_status_t = HSA_STATUS_ERROR_OUT_OF_RESOURCES;

/// Runs `doorbell` with half a gigabyte of address space.
fn capped(arguments: &[&str]) -> Ran {
    let script = r#"ulimit -v 524288 && exec "$0" "$@""#;
    finish(Command::new("sh").args(["-c", script, DOORBELL]).args(arguments))
}

/// Inspects a file of `size` bytes that are a hole after `start`.
fn inspect(start: &[u8], size: u64) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, start).unwrap();
    file.as_file().set_len(size).unwrap();
    capped(&["inspect", file.path().to_str().unwrap()])
}

/// The test kernels, with their last segment stretched to make an image of `size` bytes.
fn with_image_of(size: u64) -> Vec<u8> {
    let mut bytes = CODE.to_vec();
    let headers = (64..).step_by(56).take(bytes[56].into());
    let last = headers.filter(|&at| bytes[at..at + 4] == [1, 0, 0, 0]).last().unwrap();
    let start: u64 = bytemuck::pod_read_unaligned(&bytes[last + 16..][..8]);
    bytes[last + 40..][..8].copy_from_slice(&(size - start).to_le_bytes());
    bytes
}

#[test]
fn the_command_refuses_what_is_too_large_under_a_memory_cap() {
    inspect(CODE, 2 * GIB + 1).expect(125, &["limit of 2 GiB"]);
    inspect(b"!<arch>\n", 8 * GIB + 1).expect(125, &["limit of 8 GiB"]);
    inspect(&with_image_of(4 * GIB), CODE.len() as u64).expect(0, &[]);
    inspect(&with_image_of(4 * GIB + 1), CODE.len() as u64).expect(125, &["loaded image"]);
    let bundle = |size: u64| [b"CCOB\x03\0\0\0", &[0; 8], &size.to_le_bytes()[..]].concat();
    inspect(&bundle(4 * GIB + 1), 100).expect(125, &["limit is 4294967296"]);
    inspect(&bundle(4 * GIB), 100).expect(125, &["memory"]);
    capped(&["info", "--gpus", "32"]).expect(0, &[]);
    capped(&["info", "--gpus", "33"]).expect(125, &["32"]);
}

#[test]
fn queues_end_where_the_manual_says() {
    let hsa = Hsa::start();
    let queue = &mut null_mut();
    let mut create =
        |size| call!(hsa_queue_create(hsa.gpu, size, 0, None, null_mut(), 0, 0, queue));
    assert_eq!(
        [32, 131_072, 262_144, 1 << 31].map(&mut create),
        [HSA_STATUS_ERROR_INVALID_ARGUMENT, HSA_STATUS_SUCCESS, NO_RESOURCES, NO_RESOURCES]
    );
    assert!((1..128).all(|_| create(64) == HSA_STATUS_SUCCESS));
    assert_eq!(create(64), NO_RESOURCES);
    let (region, doorbell) = (list!(hsa_agent_iterate_regions(hsa.cpu))[0], signal(0));
    assert_eq!(call!(hsa_soft_queue_create(region, 1 << 25, 0, 2, doorbell, queue)), NO_RESOURCES);
}

#[test]
fn too_much_scratch_stops_the_queue() {
    extern "C" fn failed(status: hsa_status_t, _: *mut hsa_queue_t, mailbox: *mut c_void) {
        post(mailbox, status.into());
    }
    let hsa = Hsa::start();
    let symbol = hsa.symbol(hsa.load(), c"empty.kd");
    let kernel_object = get!(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT) -> u64);
    let (data, receive) = mailbox();
    let launch = |private_segment_size| {
        let packet = hsa_kernel_dispatch_packet_t {
            kernel_object,
            private_segment_size,
            kernarg_address: hsa.allocate(hsa.cpu, 512),
            completion_signal: signal(1),
            ..Default::default()
        };
        submit(hsa.queue(Some(failed), data), packet);
        packet.completion_signal
    };
    wait(launch(131_056));
    for size in [131_057, u32::MAX] {
        launch(size);
        assert_eq!(receive(), u64::from(NO_RESOURCES));
    }
}

#[test]
fn a_small_file_cannot_make_the_loader_take_much_memory() {
    let hsa = Hsa::start();
    let reader = &mut Default::default();
    let too_long = 2 * GIB as usize + 1;
    let status =
        call!(hsa_code_object_reader_create_from_memory(CODE.as_ptr().cast(), too_long, reader));
    assert_eq!(status, NO_RESOURCES);

    hsa.load_from(&with_image_of(GIB / 2));
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
    assert!(peak.unwrap().parse::<u64>().unwrap() << 10 < GIB / 2, "{status}");
}
