//! Findings in the words of a HIP program. Kinds, kernels and frames stay, so suppressions still match.

use doorbell::AgentId;
use doorbell_sim::{Finding, Hazard};

use crate::base::handles::CPU;

/// The GPUs as HIP numbers them, given the agents that it is shown.
pub(crate) fn devices(visible: &[AgentId]) -> Vec<AgentId> {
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

pub(crate) fn reword(finding: &mut Finding, devices: &[AgentId]) {
    let labels = finding.labels.iter_mut().map(|label| &mut label.text);
    for text in [&mut finding.message].into_iter().chain(labels).chain(&mut finding.notes) {
        *text = with_device_numbers(text, devices)
            .replace("locked range", "registered range")
            .replace("unlocked", "unregistered");
    }
    finding.advice = finding.advice.take().or(advice(finding.hazard).map(str::to_owned));
}

fn with_device_numbers(text: &str, devices: &[AgentId]) -> String {
    let mut pieces = text.split("agent ");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let agent = piece[..piece.len() - rest.len()].parse().ok().map(AgentId);
        match devices.iter().position(|&it| Some(it) == agent) {
            Some(number) => format!("{done}device {number}{rest}"),
            None => format!("{done}agent {piece}"),
        }
    })
}

fn advice(hazard: Hazard) -> Option<&'static str> {
    Some(match hazard {
        Hazard::MissingDependency => {
            "Put both on one stream, or call hipEventRecord after the first and hipStreamWaitEvent before the second."
        }
        Hazard::HostAccessInFlight => {
            "Call hipStreamSynchronize or hipEventSynchronize before the host touches it, or give the host a second buffer."
        }
        Hazard::MissingAllowAccess => {
            "For another device's memory, call hipSetDevice or hipDeviceEnablePeerAccess. For the host's, \
             use hipHostMalloc, or hipHostRegister and hipHostGetDevicePointer."
        }
        Hazard::HostAccessToDeviceMemory => {
            "Copy it to the host with hipMemcpy, or allocate it with hipMallocManaged."
        }
        Hazard::MemoryFreedInFlight => {
            "Wait for the work before the host frees or unregisters its memory. Call hipFreeAsync on the stream that uses the block last, or after a hipStreamWaitEvent for that."
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_agents_that_hip_numbers_are_renamed() {
        let text = with_device_numbers(
            "agent 12, agent 1's agent has agent 2",
            &[AgentId(2), AgentId(12)],
        );
        assert_eq!(text, "device 1, agent 1's agent has device 0");
    }
}
