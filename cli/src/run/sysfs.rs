//! The files by which Linux's driver describes AMD GPUs, for the simulated ones.
//!
//! ROCr, ROCm SMI and RCCL read these. The library sends them here.

use std::fmt::Display;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use doorbell::Runtime;
use doorbell::info::AgentInfo;
use doorbell_capi::driver_files::PCI_DOMAIN;
use doorbell_sim::{Builder, Profile};

const NODES: &str = "sys/devices/virtual/kfd/kfd/topology/nodes";
const AMD: u32 = 0x1002;
/// The driver's numbers for kinds of link, each with the distance that it stands for.
const PCIE: (u32, u32) = (2, 20);
const XGMI: (u32, u32) = (11, 15);

/// Bits of a node's `capability`. Without the last, ROCr asks for no exceptions.
const WATCH_POINTS: u32 = 1 << 7;
const AQL_DOORBELLS: u32 = 2 << 12;
const SRAM_ECC: u32 = 1 << 26;
const SHARED_VIRTUAL_MEMORY: u32 = 1 << 27;
const DEBUG_FIRMWARE: u32 = 1 << 29;
const GPU_DATA_CACHE: u64 = 9;

struct Tree<'a> {
    root: &'a Path,
    profile: &'a Profile,
    agents: Vec<AgentInfo>,
}

/// Writes the files under `root`, which stands for `/`.
pub(super) fn write(root: &Path, profile: &Profile, gpus: u32) -> io::Result<()> {
    let sim =
        Builder::default().device(profile.clone()).gpus(gpus).build().map_err(io::Error::other)?;
    let agents = sim.agents().into_iter().map(|id| sim.agent_info(id).map_err(io::Error::other));
    let tree = Tree { root, profile, agents: agents.collect::<io::Result<_>>()? };
    tree.file("dev/kfd", "")?;
    tree.file("sys/module/amdgpu/initstate", "live")?;
    tree.link("sys/class/kfd/kfd", "../../devices/virtual/kfd/kfd")?;
    tree.file(&format!("{NODES}/../generation_id"), 1)?;
    tree.file(
        &format!("{NODES}/../system_properties"),
        "platform_oem 0\nplatform_id 0\nplatform_rev 0",
    )?;
    fs::create_dir_all(root.join("sys/class/kfd/kfd/proc"))?;
    tree.agents.iter().try_for_each(|agent| tree.node(agent))?;
    tree.agents[1..].iter().try_for_each(|gpu| tree.pci_device(gpu))
}

fn table(rows: &[(&str, u64)]) -> String {
    Vec::from_iter(rows.iter().map(|(name, value)| format!("{name} {value}"))).join("\n")
}

fn unique_id(gpu: &AgentInfo) -> u64 {
    u64::from_str_radix(gpu.uuid.trim_start_matches("GPU-"), 16).unwrap_or(0)
}

impl Tree<'_> {
    fn make_room(&self, path: &str) -> io::Result<std::path::PathBuf> {
        let path = self.root.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all).map(|()| path)
    }

    fn file(&self, path: &str, contents: impl Display) -> io::Result<()> {
        fs::write(self.make_room(path)?, format!("{contents}\n"))
    }

    fn link(&self, path: &str, target: &str) -> io::Result<()> {
        symlink(target, self.make_room(path)?)
    }

    /// The CPU is node 0. Each GPU has a link to it and to its peers. It has links back only with a large BAR.
    fn node(&self, agent: &AgentInfo) -> io::Result<()> {
        let (profile, chip, node) = (self.profile, self.profile.chip(), agent.node);
        let (folder, is_gpu) = (format!("{NODES}/{node}"), node > 0);
        let is_linked = |other: &u32| {
            *other != node
                && (*other == 0 || if is_gpu { profile.peer_access } else { profile.large_bar })
        };
        let linked = Vec::from_iter(self.agents.iter().map(|it| it.node).filter(is_linked));
        for (index, &other) in linked.iter().enumerate() {
            let (kind, weight) = if other == 0 || !is_gpu { PCIE } else { XGMI };
            let rows = [
                ("type", kind),
                ("version_major", 0),
                ("version_minor", 0),
                ("node_from", node),
                ("node_to", other),
                ("weight", weight),
                ("min_latency", 0),
                ("max_latency", 0),
                ("min_bandwidth", 0),
                ("max_bandwidth", 0),
                ("recommended_transfer_size", 0),
                ("flags", 1),
            ];
            self.file(
                &format!("{folder}/io_links/{index}/properties"),
                table(&rows.map(|it| (it.0, it.1.into()))),
            )?;
        }
        // ROCm SMI aborts if either is missing.
        for links in ["io_links", "p2p_links"] {
            fs::create_dir_all(self.root.join(&folder).join(links))?;
        }

        let of_gpu = |value: u32| if is_gpu { u64::from(value) } else { 0 };
        let first_unit = of_gpu((1 << 31) + (node << 12));
        let memory = [
            ("heap_type", of_gpu(if profile.large_bar { 1 } else { 2 })),
            ("size_in_bytes", if is_gpu { profile.device_memory } else { profile.host_memory }),
            ("flags", 0),
            ("width", of_gpu(chip.memory_bus_bits)),
            ("mem_clk_max", of_gpu(chip.memory_clock_mhz)),
        ];
        let caches = agent.cache_sizes.into_iter().zip(1..).filter(|it| is_gpu && it.0 > 0);
        let caches = Vec::from_iter(caches);
        for (index, &(size, level)) in caches.iter().enumerate() {
            let rows = [
                ("processor_id_low", first_unit),
                ("level", level),
                ("size", u64::from(size) / 1024),
                ("cache_line_size", profile.cache_line_size.into()),
                ("type", GPU_DATA_CACHE),
            ];
            self.file(
                &format!("{folder}/caches/{index}/properties"),
                table(&rows) + "\nsibling_map 1",
            )?;
        }
        let ecc = if profile.target.contains("sramecc+") { SRAM_ECC } else { 0 };
        let always = WATCH_POINTS | AQL_DOORBELLS | SHARED_VIRTUAL_MEMORY | DEBUG_FIRMWARE;
        let numbers = chip.watch_points.ilog2() << 8 | (profile.asic_revision & 15) << 22;
        let properties = [
            ("cpu_cores_count", if is_gpu { 0 } else { agent.compute_units.into() }),
            ("simd_count", of_gpu(profile.compute_units * profile.simds_per_cu)),
            ("mem_banks_count", 1),
            ("caches_count", caches.len() as u64),
            ("io_links_count", linked.len() as u64),
            ("p2p_links_count", 0),
            ("simd_id_base", first_unit),
            ("capability", of_gpu(always | ecc | numbers)),
            ("max_slots_scratch_cu", of_gpu(32)),
            ("num_gws", of_gpu(if profile.cooperative_queues { 64 } else { 0 })),
            ("num_cp_queues", of_gpu(24)),
            ("num_sdma_queues_per_engine", of_gpu(8)),
            ("max_waves_per_simd", of_gpu(profile.waves_per_cu / profile.simds_per_cu)),
            ("lds_size_in_kb", of_gpu(profile.group_memory / 1024)),
            ("wave_front_size", of_gpu(profile.wavefront_size)),
            ("array_count", of_gpu(profile.shader_engines * profile.shader_arrays)),
            ("simd_arrays_per_engine", of_gpu(profile.shader_arrays)),
            (
                "cu_per_simd_array",
                of_gpu(
                    profile.compute_units.div_ceil(profile.shader_engines * profile.shader_arrays),
                ),
            ),
            ("simd_per_cu", of_gpu(profile.simds_per_cu)),
            (
                "gfx_target_version",
                of_gpu(chip.version.iter().fold(0, |all, part| all * 100 + part)),
            ),
            ("vendor_id", of_gpu(AMD)),
            ("device_id", of_gpu(profile.chip_id)),
            ("location_id", of_gpu(node << 8)),
            ("domain", of_gpu(PCI_DOMAIN)),
            ("drm_render_minor", of_gpu(127 + node)),
            ("hive_id", of_gpu((profile.peer_access && self.agents.len() > 2).into())),
            ("num_sdma_engines", of_gpu(chip.copy_engines)),
            ("num_sdma_xgmi_engines", 0),
            ("max_engine_clk_fcompute", of_gpu(profile.clock_mhz)),
            ("local_mem_size", 0),
            ("fw_version", of_gpu(profile.firmware)),
            ("sdma_fw_version", of_gpu(profile.sdma_firmware)),
            ("unique_id", unique_id(agent)),
            ("num_xcc", of_gpu(chip.xccs)),
        ];
        self.file(&format!("{folder}/mem_banks/0/properties"), table(&memory))?;
        self.file(&format!("{folder}/properties"), table(&properties))?;
        self.file(&format!("{folder}/gpu_id"), node)?;
        self.file(&format!("{folder}/name"), if is_gpu { &agent.name } else { "" })
    }

    /// Each GPU is device 0 of a bus of its own, as HSA's attributes say too.
    fn pci_device(&self, gpu: &AgentInfo) -> io::Result<()> {
        let (profile, bus) = (self.profile, format!("{PCI_DOMAIN:04x}:{:02x}", gpu.node));
        let (name, root) = (format!("{bus}:00.0"), format!("devices/pci{bus}"));
        let files = [
            ("vendor", format!("{AMD:#06x}")),
            ("device", format!("{:#06x}", profile.chip_id)),
            ("subsystem_vendor", format!("{AMD:#06x}")),
            ("subsystem_device", "0x0000".into()),
            ("revision", format!("{:#04x}", profile.asic_revision)),
            ("class", "0x038000".into()),
            ("numa_node", "0".into()),
            ("max_link_speed", "16.0 GT/s PCIe".into()),
            ("max_link_width", "16".into()),
            ("product_name", profile.product_name.clone()),
            ("unique_id", format!("{:x}", unique_id(gpu))),
            ("mem_info_vram_total", profile.device_memory.to_string()),
            ("pp_dpm_sclk", format!("0: {}Mhz *", profile.clock_mhz)),
            ("pp_dpm_mclk", format!("0: {}Mhz *", profile.chip().memory_clock_mhz)),
            ("fw_version/mec_fw_version", format!("{:#010x}", profile.firmware)),
            ("fw_version/sdma_fw_version", format!("{:#010x}", profile.sdma_firmware)),
        ];
        for (file, contents) in files {
            self.file(&format!("sys/{root}/{name}/{file}"), contents)?;
        }
        for node in [format!("card{}", gpu.node - 1), format!("renderD{}", 127 + gpu.node)] {
            self.link(
                &format!("sys/{root}/{name}/drm/{node}/device"),
                &format!("../../../{name}"),
            )?;
            self.link(
                &format!("sys/class/drm/{node}"),
                &format!("../../{root}/{name}/drm/{node}"),
            )?;
        }
        let minor = 127 + gpu.node;
        self.file(&format!("dev/dri/renderD{minor}"), "")?;
        self.link(
            &format!("sys/dev/char/226:{minor}"),
            &format!("../../{root}/{name}/drm/renderD{minor}"),
        )?;
        self.file(&format!("sys/{root}/pci_bus/{bus}/cpulistaffinity"), 0)?;
        self.link(&format!("sys/class/pci_bus/{bus}"), &format!("../../{root}/pci_bus/{bus}"))?;
        self.link(&format!("sys/bus/pci/devices/{name}"), &format!("../../../{root}/{name}"))
    }
}
