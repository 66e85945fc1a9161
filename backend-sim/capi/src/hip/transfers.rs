//! Which copies and fills make the host wait, by the kinds of memory at their ends.
//!
//! | Call | Ends | The host |
//! |---|---|---|
//! | Blocking | Either is the host's | waits |
//! | Blocking, linear copy | Two GPUs' | waits by custom |
//! | Blocking fill | Inside a GPU's allocation, past its start | waits by custom |
//! | Asynchronous | From pageable memory to a GPU's | waits by custom |
//! | Asynchronous | Any others with pageable memory | waits |
//! | Asynchronous copy | Pinned, registered or managed, both | waits by custom |
//!
//! Nothing else waits, whatever its name: not `hipMemset`, and not `hipMemcpy` within one GPU.

use doorbell::{Address, AgentId};
use doorbell_sim::internal::stream::{self, Custom, Outcome, Pitched};

use super::meaning::{Blocking, End, Transfer};
use super::objects::objects;
use crate::base::handles::CPU;
use crate::runtime::Runtime;

/// What memory an end is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Pageable,
    /// Pinned, registered or managed.
    Pinned,
    /// With its GPU, which is not known of an array or a variable, and whether the end is past the
    /// start of its allocation.
    Device(Option<AgentId>, bool),
}

pub(super) fn kind(runtime: &Runtime, end: End) -> Kind {
    let End::At { address, .. } = end else { return Kind::Device(None, false) };
    let is_programs = || {
        let tables = objects();
        tables.host_memory.range(..=address).next_back().is_some_and(|(_, it)| address < it.end)
    };
    match runtime.machine.state.memory.find(Address(address)) {
        Some(it) if it.owner != CPU => Kind::Device(Some(it.owner), address != it.address.0),
        Some(it) if !it.is_hips() => Kind::Pinned,
        _ if is_programs() => Kind::Pinned,
        _ => Kind::Pageable,
    }
}

/// What it writes, and what it reads.
pub(super) fn kinds(runtime: &Runtime, transfer: &Transfer) -> (Kind, Option<Kind>) {
    (kind(runtime, transfer.to), transfer.from.map(|it| kind(runtime, it)))
}

pub(super) fn is_on_host((to, from): (Kind, Option<Kind>)) -> bool {
    [to].into_iter().chain(from).all(|end| !matches!(end, Kind::Device(..)))
}

/// How the host waits for a transfer between these kinds of memory, if it does.
pub(super) fn wait(
    transfer: &Transfer,
    blocking: Blocking,
    to: Kind,
    from: Option<Kind>,
) -> Option<Outcome> {
    use Kind::{Device, Pageable, Pinned};
    let by_custom = Outcome::Customary(Custom::Undocumented);
    Some(match (blocking, to, from) {
        (Blocking::Sync, Device(Some(to), _), Some(Device(Some(from), _)))
            if to != from && transfer.extent[1..] == [1, 1] =>
        {
            by_custom
        }
        (Blocking::Sync, Device(_, true), None) => by_custom,
        (_, Device(..), None | Some(Device(..))) => return None,
        (Blocking::Sync | Blocking::Peer(_), ..) => Outcome::Promised,
        (Blocking::Async, Device(..), Some(Pageable)) => Outcome::Customary(Custom::PageableUpload),
        (Blocking::Async, Pageable, Some(_)) | (Blocking::Async, _, Some(Pageable)) => {
            Outcome::Promised
        }
        (Blocking::Async, Pinned, Some(Pinned)) => by_custom,
        (Blocking::Async, ..) => return None,
    })
}

/// What a graph's node that makes this transfer is known by.
pub(super) fn signature(runtime: &Runtime, transfer: &Transfer) -> stream::Transfer {
    let [width, rows, planes] = transfer.extent;
    let pitched = |end: End| {
        let End::At { address, pitch, slice } = end else { return None };
        let last_row = rows
            .checked_sub(1)?
            .checked_mul(pitch)?
            .checked_add(planes.checked_sub(1)?.checked_mul(slice)?)?;
        let hull = address..address.checked_add(last_row)?.checked_add(width)?;
        let pitch = if last_row == 0 { width } else { pitch };
        (kind(runtime, end) != Kind::Pageable && pitch > 0).then_some(Pitched {
            hull,
            width,
            pitch,
        })
    };
    stream::Transfer {
        to: pitched(transfer.to),
        from: transfer.from.and_then(pitched),
        is_fill: transfer.from.is_none(),
        bytes: if transfer.is_in_elements {
            0
        } else {
            width.saturating_mul(rows).saturating_mul(planes)
        },
    }
}
