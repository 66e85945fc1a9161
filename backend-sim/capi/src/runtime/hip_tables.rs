//! What is known of a HIP program's objects.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use doorbell::Address;
use doorbell_sim::internal::{Site, Stream};
use doorbell_sim::{Finding, Hazard, Severity};
use rustc_hash::FxHashMap;

use super::hip_graphs::Graphs;
use crate::base::sites;

/// The lock is never held across a call of HIP's.
#[derive(Default)]
pub(crate) struct HipTables {
    /// By handle: each stream, and where it was destroyed if it was.
    pub(crate) streams: FxHashMap<u64, (Stream, Option<Site>)>,
    pub(crate) streams_created: u32,
    pub(crate) destroyed_events: FxHashMap<u64, Site>,
    /// The id of each capture that has begun and not ended, by the stream that it began on.
    pub(crate) captures: FxHashMap<Stream, u64>,
    /// The program's pinned, registered and managed memory, by its start.
    pub(crate) host_memory: BTreeMap<u64, Range<u64>>,
    /// The device that was current when each allocation or array was made.
    pub(crate) devices_of: FxHashMap<u64, u32>,
    /// The blocks that pools have handed out, with where each piece of them was declared.
    pub(crate) blocks: BTreeMap<Address, Vec<Address>>,
    /// The program's allocations by number, and where it freed those that HIP has yet to free.
    pub(crate) frees: HashMap<u64, Option<Site>>,
    /// They become findings as the process, or a pytest test, ends.
    pub(crate) unread_errors: Vec<UnreadError>,
    pub(crate) graphs: Graphs,
    /// With `--leaks`: what the program has made and not released, by handle or address.
    pub(crate) alive: HashMap<u64, Made>,
    pub(crate) made: u64,
}

pub(crate) struct UnreadError {
    /// The thread that could still ask for it.
    pub(crate) thread: rustix::thread::Pid,
    pub(crate) finding: Finding,
}

pub(crate) struct Made {
    /// Counts up in order of creation.
    pub(crate) number: u64,
    /// Such as "a stream".
    pub(crate) what: &'static str,
    pub(crate) function: &'static str,
    pub(crate) site: Site,
}

impl Made {
    pub(crate) fn leaked(&self) -> Finding {
        let message = format!("{} from {} is still alive at the end", self.what, self.function);
        let mut finding = Finding::new(Hazard::Leak, Severity::Error, message);
        finding.labels.push(sites::label("created here", self.site));
        finding
    }
}
