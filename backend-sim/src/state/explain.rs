//! What lies at a bad address, in the words of a finding.

use doorbell::{Address, AgentId};

use super::allocation::Allocation;
use super::whole::State;
use crate::base::{CPU, Finding, Hazard, Label, Severity, Site};
use crate::event::AllocationKind;

/// An access further than this from every allocation is not described by its distance.
const NEAR: u64 = 1 << 20;
/// This near below an allocation, a stray access is one of its own, whatever is mapped there.
const UNDERRUN: u64 = 1024;

fn finding(hazard: Hazard, message: String, labels: impl IntoIterator<Item = Label>) -> Finding {
    let mut finding = Finding::new(hazard, Severity::Error, message);
    finding.labels.extend(labels);
    finding
}

/// Why `agent` may not touch `size` bytes at `address`.
pub(crate) fn bad_access(
    state: &State,
    who: &str,
    agent: AgentId,
    address: u64,
    size: u64,
    write: bool,
) -> Finding {
    let verb = if write { "writes" } else { "reads" };
    let act =
        if size > 1 { format!("{who} {verb} {size} bytes at") } else { format!("{who} {verb}") };
    let about = |hazard, allocation: &Allocation, text: String| {
        finding(hazard, format!("{act} {text}"), [allocation.origin(&state.findings)])
    };
    let byte =
        |it: &Allocation| it.byte(&state.findings, address.wrapping_sub(it.address.0) as i64);
    let [below, above] = state
        .memory
        .neighbours(address)
        .map(|it| it.filter(|it| it.kind != AllocationKind::Runtime));

    if let Some(it) = state.memory.find(Address(address)) {
        let gpu = state.findings.agent(agent);
        return if !it.allows(agent, false) {
            about(
                Hazard::MissingAllowAccess,
                &it,
                format!("{}, which {gpu} was not granted", byte(&it)),
            )
        } else if write && !it.allows(agent, true) {
            about(
                Hazard::MissingAllowAccess,
                &it,
                format!("{}, which is read-only for {gpu}", byte(&it)),
            )
        } else {
            about(Hazard::KernelOutOfBounds, &it, format!("{}, and so passes its end", byte(&it)))
        };
    }
    if let Some(it) = state.memory.find_freed(address) {
        let is_code = it.kind == AllocationKind::Code;
        let hazard =
            if is_code { Hazard::ExecutableDestroyedInFlight } else { Hazard::MemoryFreedInFlight };
        let fate = it.fate();
        let mut finding = about(hazard, &it, format!("{}, which was {fate}", byte(&it)));
        finding.labels.insert(
            0,
            state
                .findings
                .label(format!("{fate} here"), it.freed_at.get().copied().unwrap_or_default()),
        );
        return finding;
    }
    if let Some((start, reserved)) = state.virtual_memory.find_reservation(Address(address)) {
        let message = format!(
            "{act} byte {} of a reservation of {reserved} bytes, where nothing is mapped",
            address - start.0
        );
        return finding(Hazard::KernelOutOfBounds, message, []);
    }
    if let Some(it) = state.memory.find_lock(address) {
        return about(
            Hazard::MissingAllowAccess,
            &it,
            format!("the host's address of {it}, not the agent address that locking returned"),
        );
    }
    let just_before = above.as_ref().is_some_and(|it| it.address.0 - address <= UNDERRUN);
    if !just_before && state.is_plain_host_memory(address) {
        let why = match state.config.has_unified_memory {
            true => "the process has no such access to it itself",
            false => "no pool allocation or lock holds it",
        };
        let message = format!("{act} {address:#x}, which is ordinary host memory: {why}");
        return finding(Hazard::MissingAllowAccess, message, []);
    }
    let past = below.map(|it| (address - it.address.0 - it.size, "past its end", it));
    let before = above.map(|it| (it.address.0 - address, "before its start", it));
    match past.into_iter().chain(before).min_by_key(|it| it.0).filter(|it| it.0 < NEAR) {
        Some((_, side, it)) => {
            about(Hazard::KernelOutOfBounds, &it, format!("{}, {side}", byte(&it)))
        }
        None => finding(
            Hazard::KernelOutOfBounds,
            format!("{act} {address:#x}, which is in no allocation"),
            [],
        ),
    }
}

pub(crate) fn bad_copy(
    state: &State,
    who: &str,
    agent: AgentId,
    address: u64,
    write: bool,
    site: Site,
) -> Finding {
    let mut finding = bad_access(state, who, agent, address, 1, write);
    finding.labels.insert(0, state.findings.label("the copy was asked for here", site));
    finding
}

pub(crate) fn host_touch(
    state: &State,
    allocation: &Allocation,
    offset: u64,
    site: Site,
) -> Finding {
    let byte = allocation.byte(&state.findings, offset as i64);
    let message = format!("the host touches {byte}, to which the CPU has no such access");
    let mut finding = finding(
        Hazard::HostAccessToDeviceMemory,
        message,
        [state.findings.label("touched here", site), allocation.origin(&state.findings)],
    );
    finding.notes.extend(small_bar(state, allocation));
    finding
}

/// Says so if only the size of the BAR keeps the CPU from an allocation.
pub(crate) fn small_bar(state: &State, allocation: &Allocation) -> Option<String> {
    let profile = &state.config.profile;
    let is_cause =
        !profile.large_bar && allocation.owner != CPU && allocation.kind == AllocationKind::Pool;
    is_cause.then(|| {
        format!(
            "the simulated {} has a small BAR, which hides its memory from the CPU; for a large \
             one, use an Instinct's profile such as `mi300x`, or set `large_bar = true`",
            profile.name
        )
    })
}
