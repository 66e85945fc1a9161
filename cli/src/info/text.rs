//! The listing for people: a heading for each thing, and its attributes with their units.

use std::fmt::Debug;

use doorbell::info::{AgentInfo, AgentKind, Extension, PoolAccess};

use super::{Agent, Machine, Pool, Started, pool_kind};
use crate::output::{Bytes, list};

type Row = (&'static str, String);

pub(super) fn lines(machine: &Machine, backend: &str) -> Vec<String> {
    let system = &machine.system.info;
    let rows = vec![
        ("Backend", backend.into()),
        ("Runtime version", version(system.version)),
        ("AMD extension version", system.amd_extension_version.map_or("unknown".into(), version)),
        ("Timestamp frequency", format!("{} MHz", system.timestamp_frequency as f64 / 1e6)),
        ("Machine model", word(system.machine_model)),
        ("Extensions", extensions(&system.extensions)),
    ];
    let mut lines = section(0, "System".into(), rows);
    for agent in &machine.agents {
        lines.push(String::new());
        match agent {
            Agent::Failed { id, error } => {
                lines.push(format!("Agent {}: failed to start: {error}", id.0));
            }
            Agent::Started(agent) => {
                let AgentInfo { id, kind, name, .. } = &agent.info;
                let heading = format!("Agent {}: {name} ({})", id.0, word(kind).to_uppercase());
                lines.extend(section(0, heading, agent_rows(agent)));
                for pool in &agent.pools {
                    let heading = format!("Pool {}: {}", pool.info.id.0, pool_kind(&pool.info));
                    lines.extend(section(2, heading, pool_rows(pool)));
                }
            }
        }
    }
    lines
}

fn section(indent: usize, heading: String, rows: Vec<Row>) -> Vec<String> {
    let width = 26 - indent;
    let rows = rows.into_iter().map(|(name, value)| format!("  {name:width$}{value}"));
    [heading].into_iter().chain(rows).map(|line| " ".repeat(indent) + &line).collect()
}

fn agent_rows(agent: &Started) -> Vec<Row> {
    let it = &agent.info;
    let features = [("kernel dispatch", it.kernel_dispatch), ("agent dispatch", it.agent_dispatch)];
    let caches = (1..).zip(it.cache_sizes).filter(|&(_, size)| size != 0);
    let mut rows = vec![
        ("Product name", it.product_name.clone()),
        ("Vendor", it.vendor.clone()),
        ("UUID", it.uuid.clone()),
        ("Chip id", format!("{:#06x}", it.chip_id)),
        ("Node", it.node.to_string()),
        ("HSA version", version(it.version)),
        ("Features", flags(features)),
        ("Machine model", word(it.machine_model)),
        ("Profile", word(it.profile)),
        ("Default rounding", word(it.default_rounding_mode)),
        ("Base-profile rounding", list(it.base_profile_rounding_modes.iter().map(word))),
        ("Fast f16", yes_or_no(it.fast_f16)),
        ("Compute units", it.compute_units.to_string()),
        ("Clock", format!("{} MHz", it.clock_mhz)),
        ("Caches", list(caches.map(|(level, size)| format!("L{level} {}", Bytes(size.into()))))),
        ("Cache line", Bytes(it.cache_line_size.into()).to_string()),
        ("Extensions", extensions(&it.extensions)),
    ];
    // A CPU runs no kernels, and answers zero to all of these.
    if it.kind != AgentKind::Cpu {
        let group = it.workgroup_max_dimensions.map(u32::from);
        rows.extend([
            ("ISA", list(&it.isas)),
            ("Wavefront size", format!("{} work-items", it.wavefront_size)),
            ("Waves per compute unit", it.waves_per_compute_unit.to_string()),
            ("Work-group limit", limit(it.workgroup_max_size, group)),
            ("Grid limit", limit(it.grid_max_size, it.grid_max_dimensions)),
            ("Fbarriers", format!("at most {} in a work-group", it.fbarrier_max_size)),
            ("Queues", format!("at most {}", it.queues_max)),
            ("Queue size", format!("{} to {} packets", it.queue_min_size, it.queue_max_size)),
            ("Queue type", word(it.queue_type)),
            ("Capabilities", list(&agent.capabilities)),
            ("Peers", list(&agent.peers)),
        ]);
    }
    rows
}

fn pool_rows(pool: &Pool) -> Vec<Row> {
    let it = &pool.info;
    let set = [
        ("kernarg", it.flags.kernarg),
        ("fine-grained", it.flags.fine_grained),
        ("coarse-grained", it.flags.coarse_grained),
        ("extended scope", it.flags.extended_scope),
    ];
    let agents = |access| list(pool.access.iter().filter(|a| a.access == access).map(|a| a.agent));
    vec![
        ("Segment", word(it.segment)),
        ("Flags", flags(set)),
        ("Size", Bytes(it.size).to_string()),
        ("Allocatable", yes_or_no(it.allocatable)),
        ("Granule", Bytes(it.granule).to_string()),
        ("Alignment", Bytes(it.alignment).to_string()),
        ("Accessible by all", yes_or_no(it.accessible_by_all)),
        ("Access by default", agents(PoolAccess::Allowed)),
        ("Access on request", agents(PoolAccess::OnRequest)),
    ]
}

fn extensions(extensions: &[Extension]) -> String {
    list(extensions.iter().map(|extension| format!("{extension} (bit {})", extension.0)))
}

fn flags<const N: usize>(flags: [(&str, bool); N]) -> String {
    list(flags.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| name))
}

fn limit(total: u32, [x, y, z]: [u32; 3]) -> String {
    format!("{total} work-items, within {x} x {y} x {z}")
}

fn version((major, minor): (u16, u16)) -> String {
    format!("{major}.{minor}")
}

fn word(choice: impl Debug) -> String {
    format!("{choice:?}").to_lowercase()
}

fn yes_or_no(answer: bool) -> String {
    if answer { "yes" } else { "no" }.into()
}
