//! The built-in profiles. The values of products come from published `rocminfo` listings.

use super::Profile;

const KIB: u32 = 1024;
const GIB: u64 = 1 << 30;

/// In the order of [`Profile::BUILT_IN`].
pub(super) const ALL: [fn() -> Profile; Profile::BUILT_IN.len()] =
    [gfx90a, gfx942, mi210, mi250x, mi300x, mi300a];

pub(super) fn gfx90a() -> Profile {
    Profile {
        name: "gfx90a".into(),
        target: "gfx90a:sramecc+:xnack-".into(),
        generic_target: None,
        product_name: "doorbell simulated gfx90a".into(),
        chip_id: 0x740f,
        asic_revision: 1,
        compute_units: 4,
        simds_per_cu: 4,
        shader_engines: 1,
        shader_arrays: 1,
        waves_per_cu: 32,
        wavefront_size: 64,
        clock_mhz: 1700,
        cache_sizes: [16 * KIB, 8192 * KIB, 0, 0],
        cache_line_size: 64,
        firmware: 96,
        sdma_firmware: 9,
        apu: false,
        coherent_host_access: false,
        device_memory: 16 * GIB,
        host_memory: 64 * GIB,
        group_memory: 64 * KIB,
        fine_device_pool: true,
        queues_max: 128,
        queue_min_size: 64,
        queue_max_size: 131_072,
        round_up_small_queues: false,
        large_bar: false,
        virtual_memory: true,
        peer_access: true,
        finalizer: true,
        barrier_value: true,
        cooperative_queues: true,
    }
}

fn gfx942() -> Profile {
    Profile {
        name: "gfx942".into(),
        target: "gfx942:sramecc+:xnack-".into(),
        product_name: "doorbell simulated gfx942".into(),
        chip_id: 0x74a1,
        clock_mhz: 2100,
        cache_sizes: [32 * KIB, 4096 * KIB, 262_144 * KIB, 0],
        firmware: 166,
        sdma_firmware: 22,
        ..gfx90a()
    }
}

fn mi210() -> Profile {
    Profile {
        name: "mi210".into(),
        product_name: "AMD Instinct MI210".into(),
        compute_units: 104,
        shader_engines: 8,
        device_memory: 67_092_480 << 10,
        host_memory: 256 * GIB,
        fine_device_pool: false,
        ..gfx90a()
    }
}

/// One of the card's two dies, each of which is an agent.
fn mi250x() -> Profile {
    Profile {
        name: "mi250x".into(),
        product_name: "AMD Instinct MI250X/MI250".into(),
        chip_id: 0x7408,
        compute_units: 110,
        firmware: 78,
        sdma_firmware: 8,
        fine_device_pool: true,
        ..mi210()
    }
}

fn mi300x() -> Profile {
    Profile {
        name: "mi300x".into(),
        product_name: "AMD Instinct MI300X".into(),
        compute_units: 304,
        shader_engines: 32,
        device_memory: 201_310_208 << 10,
        host_memory: 256 * GIB,
        ..gfx942()
    }
}

fn mi300a() -> Profile {
    Profile {
        name: "mi300a".into(),
        product_name: "AMD Instinct MI300A".into(),
        chip_id: 0x74a0,
        compute_units: 228,
        shader_engines: 24,
        firmware: 177,
        sdma_firmware: 24,
        apu: true,
        coherent_host_access: true,
        device_memory: 128 * GIB,
        host_memory: 128 * GIB,
        ..gfx942()
    }
}
