//! The built-in profiles. The values of products come from published `rocminfo` listings,
//! except where a comment says that they are guessed.
//!
//! An Instinct's BAR covers all its memory. A Radeon's does only if the host has resized it, so
//! theirs is small: a program that works with that works with either.

use super::Profile;

const KIB: u32 = 1024;
const GIB: u64 = 1 << 30;

/// Makes the profile of the name that it is given.
type Recipe = fn(&str) -> Profile;

/// For each processor, its small profile comes before those of products.
const ALL: [(&str, Recipe); 29] = [
    ("gfx90a", |_| gfx90a()),
    ("gfx942", |_| gfx942()),
    ("mi210", |_| mi210()),
    ("mi250x", |_| mi250x()),
    ("mi300x", |_| mi300x()),
    ("mi300a", |_| mi300a()),
    ("gfx906", |name| gfx9(name, 0x66a1)),
    ("gfx908", |name| gfx9(name, 0x738c)),
    ("gfx950", |_| gfx950()),
    ("gfx1030", |name| rdna(name, 0x73bf)),
    ("gfx1031", |name| rdna(name, 0x73df)),
    ("gfx1032", |name| rdna(name, 0x73ff)),
    ("gfx1033", |name| rdna_apu(name, 0x163f)),
    ("gfx1034", |name| rdna(name, 0x743f)),
    ("gfx1035", |name| rdna_apu(name, 0x1681)),
    ("gfx1036", |name| rdna_apu(name, 0x164e)),
    ("gfx1100", |name| rdna(name, 0x744c)),
    ("gfx1101", |name| rdna(name, 0x747e)),
    ("gfx1102", |name| rdna(name, 0x7480)),
    ("gfx1103", |name| rdna_apu(name, 0x15bf)),
    ("gfx1150", |name| rdna_apu(name, 0x150e)),
    ("gfx1151", |name| rdna_apu(name, 0x1586)),
    ("gfx1152", |name| rdna_apu(name, 0x1114)),
    ("gfx1153", |name| rdna_apu(name, 0x1902)),
    ("gfx1200", |name| rdna(name, 0x7590)),
    ("gfx1201", |name| rdna(name, 0x7550)),
    ("mi350x", |_| mi350x()),
    ("rx7900xtx", |_| rx7900xtx()),
    ("rx9070xt", |_| rx9070xt()),
];

pub(super) const NAMES: [&str; ALL.len()] = {
    let (mut names, mut index) = ([""; ALL.len()], 0);
    while index < ALL.len() {
        names[index] = ALL[index].0;
        index += 1;
    }
    names
};

/// The profile of the `index`th name.
pub(super) fn make(index: usize) -> Profile {
    let (name, recipe) = ALL[index];
    recipe(name)
}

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

/// A small gfx9 chip. It reports gfx90a's clock, caches and firmware, which are guesses for it.
fn gfx9(processor: &str, chip_id: u32) -> Profile {
    Profile {
        name: processor.into(),
        target: format!("{processor}:sramecc+:xnack-"),
        product_name: format!("doorbell simulated {processor}"),
        chip_id,
        waves_per_cu: 40,
        ..gfx90a()
    }
}

/// Its revision, caches and firmware are guessed to be gfx942's.
fn gfx950() -> Profile {
    let Profile { name, target, product_name, chip_id, .. } = gfx9("gfx950", 0x75a0);
    Profile {
        name,
        target,
        product_name,
        chip_id,
        clock_mhz: 2200,
        group_memory: 160 * KIB,
        ..gfx942()
    }
}

/// A small RDNA chip. It reports the RX 7900 XTX's clock, caches and firmware, which are guesses
/// for the others.
fn rdna(processor: &str, chip_id: u32) -> Profile {
    Profile {
        target: processor.into(),
        asic_revision: 0,
        simds_per_cu: 2,
        waves_per_cu: 32,
        wavefront_size: 32,
        clock_mhz: 2482,
        cache_sizes: [32 * KIB, 6144 * KIB, 98_304 * KIB, 0],
        cache_line_size: 128,
        firmware: 412,
        sdma_firmware: 24,
        ..gfx9(processor, chip_id)
    }
}

fn rdna_apu(processor: &str, chip_id: u32) -> Profile {
    Profile { apu: true, ..rdna(processor, chip_id) }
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
        large_bar: true,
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
        large_bar: true,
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
        large_bar: true,
        ..gfx942()
    }
}

/// Its memory is the data sheet's, and its shader engines are guessed to be the MI300X's.
fn mi350x() -> Profile {
    Profile {
        name: "mi350x".into(),
        product_name: "AMD Instinct MI350X".into(),
        compute_units: 256,
        shader_engines: 32,
        device_memory: 288 * GIB,
        host_memory: 512 * GIB,
        large_bar: true,
        ..gfx950()
    }
}

fn rx7900xtx() -> Profile {
    Profile {
        name: "rx7900xtx".into(),
        product_name: "AMD Radeon RX 7900 XTX".into(),
        compute_units: 96,
        shader_engines: 6,
        shader_arrays: 2,
        device_memory: 25_149_440 << 10,
        fine_device_pool: false,
        ..rdna("gfx1100", 0x744c)
    }
}

/// Its pools are guessed to be those of the RX 7900 XTX.
fn rx9070xt() -> Profile {
    Profile {
        name: "rx9070xt".into(),
        product_name: "AMD Radeon RX 9070 XT".into(),
        asic_revision: 1,
        compute_units: 64,
        shader_engines: 4,
        shader_arrays: 2,
        clock_mhz: 2400,
        cache_sizes: [32 * KIB, 8192 * KIB, 65_536 * KIB, 0],
        cache_line_size: 256,
        firmware: 358,
        sdma_firmware: 662,
        device_memory: 16_695_296 << 10,
        fine_device_pool: false,
        ..rdna("gfx1201", 0x7550)
    }
}
