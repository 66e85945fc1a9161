//! What the host and the GPU both read: queues, signals and packets.

use core::mem::offset_of;

use crate::types::structures;
use crate::*;

structures! {
    SHARED;
    /// The public part of a queue.
    hsa_queue_t {
        type_: hsa_queue_type32_t,
        features: u32,
        base_address: *mut c_void,
        doorbell_signal: hsa_signal_t,
        size: u32,
        reserved1: u32,
        id: u64,
    }
    /// What a pointer to an [`hsa_queue_t`] really points at. Access the indices atomically.
    #[repr(align(64))]
    amd_queue_t {
        hsa_queue: hsa_queue_t,
        caps: u32,
        reserved1: [u32; 3],
        write_dispatch_id: u64,
        group_segment_aperture_base_hi: u32,
        private_segment_aperture_base_hi: u32,
        max_cu_id: u32,
        max_wave_id: u32,
        max_legacy_doorbell_dispatch_id_plus_1: u64,
        legacy_doorbell_lock: u32,
        reserved2: [u32; 9],
        read_dispatch_id: u64,
        read_dispatch_id_field_base_byte_offset: u32,
        compute_tmpring_size: u32,
        scratch_resource_descriptor: [u32; 4],
        scratch_backing_memory_location: u64,
        scratch_backing_memory_byte_size: u64,
        scratch_wave64_lane_byte_size: u32,
        queue_properties: amd_queue_properties32_t,
        scratch_last_used_index: u64,
        queue_inactive_signal: hsa_signal_t,
        reserved4: [u32; 14],
    }
    /// What a signal's handle points at. On a doorbell, `value` is the register's address.
    #[repr(align(64))]
    amd_signal_t {
        kind: amd_signal_kind64_t,
        value: i64,
        event_mailbox_ptr: u64,
        event_id: u32,
        reserved1: u32,
        start_ts: u64,
        end_ts: u64,
        queue_ptr: *mut amd_queue_t,
        reserved3: [u32; 2],
    }
    /// Launches a kernel.
    hsa_kernel_dispatch_packet_t {
        header: u16,
        setup: u16,
        workgroup_size_x: u16,
        workgroup_size_y: u16,
        workgroup_size_z: u16,
        reserved0: u16,
        grid_size_x: u32,
        grid_size_y: u32,
        grid_size_z: u32,
        private_segment_size: u32,
        group_segment_size: u32,
        kernel_object: u64,
        kernarg_address: *mut c_void,
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }
    /// Asks an agent to run one of its built-in functions.
    hsa_agent_dispatch_packet_t {
        header: u16,
        type_: u16,
        reserved0: u32,
        return_address: *mut c_void,
        arg: [u64; 4],
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }
    /// Waits until each of its signals has been 0.
    hsa_barrier_and_packet_t {
        header: u16,
        reserved0: u16,
        reserved1: u32,
        dep_signal: [hsa_signal_t; 5],
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }
    /// Waits until one of its signals is 0.
    hsa_barrier_or_packet_t {
        header: u16,
        reserved0: u16,
        reserved1: u32,
        dep_signal: [hsa_signal_t; 5],
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }
    /// The start of a vendor packet.
    hsa_amd_vendor_packet_header_t {
        header: u16,
        AmdFormat: hsa_amd_packet_type8_t,
        reserved: u8,
    }
    /// Waits until a signal's masked value meets a condition.
    hsa_amd_barrier_value_packet_t {
        header: hsa_amd_vendor_packet_header_t,
        reserved0: u32,
        signal: hsa_signal_t,
        value: hsa_signal_value_t,
        mask: hsa_signal_value_t,
        cond: hsa_signal_condition_t,
        reserved1: u32,
        reserved2: u64,
        reserved3: u64,
        completion_signal: hsa_signal_t,
    }
}

// Compiled device code has these numbers built in.
const _: () = {
    assert!(size_of::<amd_queue_t>() == 256);
    assert!(offset_of!(amd_queue_t, write_dispatch_id) == 56);
    assert!(offset_of!(amd_queue_t, read_dispatch_id) == 128);
    assert!(size_of::<amd_signal_t>() == 64);
    assert!(offset_of!(amd_signal_t, value) == 8);
    assert!(size_of::<hsa_kernel_dispatch_packet_t>() == 64);
    assert!(size_of::<hsa_agent_dispatch_packet_t>() == 64);
    assert!(size_of::<hsa_barrier_and_packet_t>() == 64);
    assert!(size_of::<hsa_barrier_or_packet_t>() == 64);
    assert!(size_of::<hsa_amd_barrier_value_packet_t>() == 64);
};
