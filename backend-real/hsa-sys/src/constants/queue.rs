//! The enumerations of signals, queues and packets.

constants! {
    /// How a wait compares a signal's value.
    hsa_signal_condition_t: u32 {
        HSA_SIGNAL_CONDITION_EQ = 0,
        HSA_SIGNAL_CONDITION_NE = 1,
        HSA_SIGNAL_CONDITION_LT = 2,
        HSA_SIGNAL_CONDITION_GTE = 3,
    }
    /// Whether a waiter sleeps or spins.
    hsa_wait_state_t: u32 {
        HSA_WAIT_STATE_BLOCKED = 0,
        HSA_WAIT_STATE_ACTIVE = 1,
    }
    /// Bits for creating a signal. The call takes them as 64 bits.
    hsa_amd_signal_attribute_t: u64 {
        HSA_AMD_SIGNAL_AMD_GPU_ONLY = 1,
        HSA_AMD_SIGNAL_IPC = 2,
    }
    /// What an [`amd_signal_t`](crate::amd_signal_t) is.
    amd_signal_kind64_t: i64 {
        AMD_SIGNAL_KIND_INVALID = 0,
        AMD_SIGNAL_KIND_USER = 1,
        AMD_SIGNAL_KIND_DOORBELL = -1,
        AMD_SIGNAL_KIND_LEGACY_DOORBELL = -2,
    }
    /// Who may submit to a queue.
    hsa_queue_type32_t: u32 {
        HSA_QUEUE_TYPE_MULTI = 0,
        HSA_QUEUE_TYPE_SINGLE = 1,
        HSA_QUEUE_TYPE_COOPERATIVE = 2,
    }
    /// Bits for the packets that a queue takes.
    hsa_queue_feature_t: u32 {
        HSA_QUEUE_FEATURE_KERNEL_DISPATCH = 1,
        HSA_QUEUE_FEATURE_AGENT_DISPATCH = 2,
    }
    /// Scheduling priorities.
    hsa_amd_queue_priority_t: u32 {
        HSA_AMD_QUEUE_PRIORITY_LOW = 0,
        HSA_AMD_QUEUE_PRIORITY_NORMAL = 1,
        HSA_AMD_QUEUE_PRIORITY_HIGH = 2,
    }
    /// Attributes of a queue.
    hsa_queue_info_attribute_t: u32 {
        HSA_AMD_QUEUE_INFO_AGENT = 0,
        HSA_AMD_QUEUE_INFO_DOORBELL_ID = 1,
    }
    /// Bits of an [`amd_queue_t`](crate::amd_queue_t).
    amd_queue_properties32_t: u32 {
        AMD_QUEUE_PROPERTIES_ENABLE_TRAP_HANDLER = 1,
        AMD_QUEUE_PROPERTIES_IS_PTR64 = 2,
        AMD_QUEUE_PROPERTIES_ENABLE_TRAP_HANDLER_DEBUG_SGPRS = 4,
        AMD_QUEUE_PROPERTIES_ENABLE_PROFILING = 8,
        AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE = 16,
    }
    /// The low byte of a packet header.
    hsa_packet_type_t: u32 {
        HSA_PACKET_TYPE_VENDOR_SPECIFIC = 0,
        HSA_PACKET_TYPE_INVALID = 1,
        HSA_PACKET_TYPE_KERNEL_DISPATCH = 2,
        HSA_PACKET_TYPE_BARRIER_AND = 3,
        HSA_PACKET_TYPE_AGENT_DISPATCH = 4,
        HSA_PACKET_TYPE_BARRIER_OR = 5,
    }
    /// Formats of a vendor packet.
    hsa_amd_packet_type8_t: u8 {
        HSA_AMD_PACKET_TYPE_BARRIER_VALUE = 2,
        HSA_AMD_PACKET_TYPE_AIE_ERT = 3,
    }
    /// How far a packet's fence reaches.
    hsa_fence_scope_t: u32 {
        HSA_FENCE_SCOPE_NONE = 0,
        HSA_FENCE_SCOPE_AGENT = 1,
        HSA_FENCE_SCOPE_SYSTEM = 2,
    }
    /// Where each field of a header starts, in bits.
    hsa_packet_header_t: u32 {
        HSA_PACKET_HEADER_TYPE = 0,
        HSA_PACKET_HEADER_BARRIER = 8,
        HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9,
        HSA_PACKET_HEADER_ACQUIRE_FENCE_SCOPE = 9,
        HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11,
        HSA_PACKET_HEADER_RELEASE_FENCE_SCOPE = 11,
    }
    /// How wide each field of a header is, in bits.
    hsa_packet_header_width_t: u32 {
        HSA_PACKET_HEADER_WIDTH_TYPE = 8,
        HSA_PACKET_HEADER_WIDTH_BARRIER = 1,
        HSA_PACKET_HEADER_WIDTH_SCACQUIRE_FENCE_SCOPE = 2,
        HSA_PACKET_HEADER_WIDTH_SCRELEASE_FENCE_SCOPE = 2,
        HSA_PACKET_HEADER_WIDTH_ACQUIRE_FENCE_SCOPE = 2,
        HSA_PACKET_HEADER_WIDTH_RELEASE_FENCE_SCOPE = 2,
    }
    /// Where each field of the setup word starts, in bits.
    hsa_kernel_dispatch_packet_setup_t: u32 {
        HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS = 0,
    }
    /// How wide each field of the setup word is, in bits.
    hsa_kernel_dispatch_packet_setup_width_t: u32 {
        HSA_KERNEL_DISPATCH_PACKET_SETUP_WIDTH_DIMENSIONS = 2,
    }
}
