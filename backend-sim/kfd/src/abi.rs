//! The arguments of the ioctls, laid out as in Linux's `kfd_ioctl.h`, `drm.h` and `amdgpu_drm.h`.
//!
//! Fields that the simulator ignores are left off the end, or start with an underscore.

use bytemuck::{Pod, Zeroable};
pub(crate) use doorbell_sim::internal::PAGE;

macro_rules! arguments {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Pod, Zeroable)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type),*
        }
    )*};
}

arguments! {
    CreateQueue {
        ring: u64, write_pointer: u64, read_pointer: u64, doorbell_offset: u64, ring_size: u32, gpu: u32,
        kind: u32, percentage: u32, priority: u32, id: u32, _end_of_pipe: [u64; 2], save_area: u64
    }
    UpdateQueue { ring: u64, id: u32, ring_size: u32, percentage: u32, priority: u32 }
    SetCuMask { queue: u32, bits: u32, mask: u64 }
    QueueGws { queue: u32, count: u32, first: u32 }
    MemoryPolicy { _aperture: [u64; 2], gpu: u32, policies: [u32; 2], _padding: u32 }
    ClockCounters { gpu_clock: u64, cpu_clock: u64, system_clock: u64, frequency: u64, gpu: u32, _padding: u32 }
    GetApertures { list: u64, count: u32, _padding: u32 }
    Apertures { group: [u64; 2], private: [u64; 2], global: [u64; 2], gpu: u32, _padding: u32 }
    TileConfig { _lists: [u64; 2], counts: [u32; 2], gpu: u32, address_config: u32 }
    RuntimeEnable { debug_list: u64, mode: u32, capabilities: u32 }
    CreateEvent { page: u64, trigger: u32, kind: u32, auto_reset: u32, _node: u32, id: u32, slot: u32 }
    WaitEvents { list: u64, count: u32, for_all: u32, milliseconds: u32, result: u32 }
    // For a signal, the first word of `data` is the age that the waiter last saw.
    EventData { data: [u64; 4], _extension: u64, id: u32, _padding: u32 }
    MemoryException { not_present: u32, read_only: u32, _others: [u32; 2], address: u64, gpu: u32, _kind: u32 }
    HardwareException { _reset: [u32; 2], memory_lost: u32, gpu: u32, _padding: [u32; 4] }
    Allocate { address: u64, size: u64, handle: u64, offset: u64, gpu: u32, flags: u32 }
    MapMemory { handle: u64, gpus: u64, count: u32, done: u32 }
    ValueOfGpu { value: u64, gpu: u32, _padding: u32 }
    // Its attributes follow it.
    Svm { start: u64, size: u64, operation: u32, count: u32 }
    SvmAttribute { kind: u32, value: u32 }
    ExportBuffer { handle: u64, flags: u32, file: i32 }
    ImportBuffer { address: u64, handle: u64, gpu: u32, file: i32 }
    BufferInfo { size: u64, _metadata: u64, metadata_size: u32, gpu: u32, flags: u32, file: i32 }

    // Each text is its length and its address.
    DrmVersion { numbers: [u32; 4], texts: [[u64; 2]; 3] }
    PrimeHandle { handle: u32, flags: u32, file: i32 }
    Info { answer: u64, size: u32, query: u32, details: [u32; 4] }
    GemMetadata { handle: u32, operation: u32, flags: [u64; 2], size: u32, data: [u32; 64], _padding: u32 }
    GemOperation { handle: u32, operation: u32, value: u64 }
    GemAddress { handle: u32, _padding: u32, operation: u32, flags: u32, address: u64, offset: u64, size: u64 }
    DeviceInfo {
        device_id: u32, revisions: [u32; 3], family: u32, shader_engines: u32, shader_arrays: u32,
        counter_khz: u32, clocks_khz: [u64; 2], compute_units: u32, _masks: [u32; 21], _flags: u64,
        addresses: [u64; 2], alignment: u32, fragment_size: u32, page_size: u32, _padding: u32
    }
}

/// The flags of [`Allocate`].
pub(crate) mod allocate {
    pub(crate) const VRAM: u32 = 1;
    pub(crate) const GTT: u32 = 1 << 1;
    pub(crate) const USER_POINTER: u32 = 1 << 2;
    pub(crate) const DOORBELL: u32 = 1 << 3;
    pub(crate) const REGISTERS: u32 = 1 << 4;
    pub(crate) const EXTENDED_COHERENT: u32 = 1 << 24;
    pub(crate) const UNCACHED: u32 = 1 << 25;
    pub(crate) const COHERENT: u32 = 1 << 26;
    pub(crate) const PUBLIC: u32 = 1 << 29;
    pub(crate) const WRITABLE: u32 = 1 << 31;
}

/// The first and last address that a GPU's page table maps for a process.
pub(crate) const GPU_ADDRESSES: [u64; 2] = [0x1_0000, (1 << 47) - 1];
