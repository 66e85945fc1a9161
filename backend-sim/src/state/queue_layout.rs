//! Offsets in `amd_queue_t`, each named for its field.
#![allow(missing_docs, reason = "amd_hsa_queue.h describes the fields")]

pub const FEATURES: u64 = 4;
pub const RING_ADDRESS: u64 = 8;
pub const DOORBELL: u64 = 16;
pub const SIZE: u64 = 24;
pub const ID: u64 = 32;
pub const WRITE_INDEX: u64 = 56;
pub const APERTURES: u64 = 64;
pub const MAX_IDS: u64 = 72;
pub const READ_INDEX: u64 = 128;
pub const READ_INDEX_OFFSET: u64 = 136;
pub const SCRATCH_PER_LANE: u64 = 176;
pub const PROPERTIES: u64 = 180;
pub const INACTIVE_SIGNAL: u64 = 192;
pub const DESCRIPTOR_SIZE: u64 = 256;
