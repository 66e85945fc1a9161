//! `ROCR_VISIBLE_DEVICES`, which hides GPUs from a program and reorders the rest.

use doorbell::AgentId;
use doorbell_sim::internal::Machine;

use crate::base::handles::CPU;

pub(crate) fn agents(machine: &Machine) -> Vec<AgentId> {
    let Some(list) = std::env::var_os("ROCR_VISIBLE_DEVICES") else {
        return machine.state.topology.agents().collect();
    };
    let gpus: Vec<_> = machine.state.topology.agents().filter(|&agent| agent != CPU).collect();
    let uuid =
        |&gpu| machine.state.topology.agent_info(gpu).map(|info| info.uuid).unwrap_or_default();
    let chosen = choose(&list.to_string_lossy(), &gpus.iter().map(uuid).collect::<Vec<_>>());
    [CPU].into_iter().chain(chosen.into_iter().map(|index| gpus[index])).collect()
}

/// Each entry is an index, or the start of exactly one UUID. Any other, or a repeat, ends the list.
fn choose(list: &str, uuids: &[String]) -> Vec<usize> {
    let find = |entry: &str| {
        if !entry.starts_with("GPU-") {
            return entry.parse().ok().filter(|&index| index < uuids.len());
        }
        let mut matches =
            (0..uuids.len()).filter(|&it| uuids[it].to_uppercase().starts_with(entry));
        matches.next().filter(|_| matches.next().is_none())
    };
    let mut chosen = Vec::new();
    for entry in list.to_uppercase().split(',') {
        match find(entry.trim()) {
            Some(index) if !chosen.contains(&index) => chosen.push(index),
            _ => break,
        }
    }
    chosen
}

/// The GPUs as HIP numbers them, given the agents that it is shown.
pub(super) fn hip_devices(visible: &[AgentId]) -> Vec<AgentId> {
    let gpus: Vec<_> = visible.iter().copied().filter(|&agent| agent != CPU).collect();
    let chosen = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    let listed = |list: String| {
        list.split(',')
            .map_while(|it| gpus.get(it.trim().parse::<usize>().ok()?).copied())
            .collect()
    };
    chosen.map_or_else(|| gpus.clone(), listed)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_list_ends_at_its_first_bad_entry() {
        let uuids = ["GPU-a1", "GPU-a2", "GPU-b3"].map(String::from);
        for (list, chosen) in [
            ("2, 0", &[2, 0][..]),
            ("GPU-b,gpu-A2", &[2, 1]),
            ("", &[]),
            ("1,3,0", &[1]),
            ("1,-1,0", &[1]),
            ("1,1,0", &[1]),
            ("2,GPU-a,0", &[2]),
        ] {
            assert_eq!(super::choose(list, &uuids), chosen, "{list}");
        }
    }
}
