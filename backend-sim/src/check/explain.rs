//! Findings that need no history: what lies at a bad address, or behind a stale handle.

use doorbell::{Address, AgentId};

use crate::machine::{Allocation, AllocationKind, Machine, Queue, SignalCell, Site};
use crate::{Finding, Hazard, Label, Severity};

/// An access further than this from every allocation is not described by its distance.
const NEAR: u64 = 1 << 20;
/// This near below an allocation, a stray access is one of its own, whatever is mapped there.
const UNDERRUN: u64 = 1024;

pub(super) fn origin(machine: &Machine, allocation: &Allocation) -> Label {
    machine.label(format!("{allocation} was made here"), allocation.made_at)
}

fn finding(hazard: Hazard, message: String, labels: impl IntoIterator<Item = Label>) -> Finding {
    let mut finding = Finding::new(hazard, Severity::Error, message);
    finding.labels.extend(labels);
    finding
}

/// Why `agent` may not touch `size` bytes at `address`.
pub(super) fn bad_access(
    machine: &Machine,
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
        finding(hazard, format!("{act} {text}"), [origin(machine, allocation)])
    };
    let byte =
        |it: &Allocation| format!("byte {} of {it}", address.wrapping_sub(it.address.0) as i64);
    let [below, above] =
        machine.neighbours(address).map(|it| it.filter(|it| it.kind != AllocationKind::Runtime));

    if let Some(it) = machine.find(Address(address)) {
        return if !it.allows(agent, false) {
            about(
                Hazard::MissingAllowAccess,
                &it,
                format!("{}, which {agent} was not granted", byte(&it)),
            )
        } else if write && !it.allows(agent, true) {
            about(
                Hazard::MissingAllowAccess,
                &it,
                format!("{}, which is read-only for {agent}", byte(&it)),
            )
        } else {
            about(Hazard::KernelOutOfBounds, &it, format!("{}, and so passes its end", byte(&it)))
        };
    }
    if let Some(it) = machine.find_freed(address) {
        let (hazard, fate) = match it.kind {
            AllocationKind::Code => (Hazard::ExecutableDestroyedInFlight, "unloaded"),
            AllocationKind::Locked => (Hazard::MemoryFreedInFlight, "unlocked"),
            AllocationKind::Mapping => (Hazard::MemoryFreedInFlight, "unmapped"),
            _ => (Hazard::MemoryFreedInFlight, "freed"),
        };
        let mut finding = about(hazard, &it, format!("{}, which was {fate}", byte(&it)));
        finding.labels.insert(
            0,
            machine.label(format!("{fate} here"), it.freed_at.get().copied().unwrap_or_default()),
        );
        return finding;
    }
    if let Some((start, reserved)) = machine.find_reservation(Address(address)) {
        let message = format!(
            "{act} byte {} of a reservation of {reserved} bytes, where nothing is mapped",
            address - start.0
        );
        return finding(Hazard::KernelOutOfBounds, message, []);
    }
    if let Some(it) = machine.find_lock(address) {
        return about(
            Hazard::MissingAllowAccess,
            &it,
            format!("the host's address of {it}, not the agent address that locking returned"),
        );
    }
    let just_before = above.as_ref().is_some_and(|it| it.address.0 - address <= UNDERRUN);
    if !just_before && machine.is_plain_host_memory(address) {
        let message = format!(
            "{act} {address:#x}, which is ordinary host memory: no pool allocation or lock holds it"
        );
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
    machine: &Machine,
    who: &str,
    agent: AgentId,
    address: u64,
    write: bool,
    site: Site,
) -> Finding {
    let mut finding = bad_access(machine, who, agent, address, 1, write);
    finding.labels.insert(0, machine.label("the copy was asked for here", site));
    finding
}

pub(crate) fn host_touch(
    machine: &Machine,
    allocation: &Allocation,
    offset: u64,
    site: Site,
) -> Finding {
    let message = format!(
        "the host touches byte {offset} of {allocation}, to which the CPU has no such access"
    );
    finding(
        Hazard::HostAccessToDeviceMemory,
        message,
        [machine.label("touched here", site), origin(machine, allocation)],
    )
}

pub(crate) fn stale_signal(
    machine: &Machine,
    signal: SignalCell<'_>,
    who: &str,
    site: Site,
) -> Finding {
    let labels =
        [machine.label("used here", site), machine.label("destroyed here", signal.destroyed_at())];
    finding(
        Hazard::SignalDestroyedInFlight,
        format!("{who} names {signal}, which was destroyed"),
        labels,
    )
}

pub(crate) fn stale_queue(
    machine: &Machine,
    queue: &Queue,
    destroyed_at: Site,
    site: Site,
) -> Finding {
    let labels = [machine.label("used here", site), machine.label("destroyed here", destroyed_at)];
    finding(Hazard::TeardownInFlight, format!("{queue} is used after its destruction"), labels)
}
