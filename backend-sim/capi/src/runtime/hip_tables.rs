//! What is known of a HIP program's objects.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use doorbell::Address;
use doorbell_sim::internal::Site;
use doorbell_sim::{Finding, Hazard, Severity};

use crate::base::host_memory::StackFrame;
use crate::base::sites;

/// The lock is never held across a call of HIP's.
#[derive(Default)]
pub(crate) struct HipTables {
    /// The number of each live stream, by its handle.
    pub(crate) streams: BTreeMap<u64, u32>,
    pub(crate) streams_created: u32,
    /// The blocks that pools have handed out.
    pub(crate) blocks: BTreeMap<Address, Block>,
    /// Those that have been freed in a stream and not handed out again, oldest first.
    pub(crate) freed_blocks: Vec<FreedBlock>,
    /// The program's allocations by number, and where it freed those that HIP has yet to free.
    pub(crate) frees: HashMap<u64, Option<Site>>,
    /// They become findings as the process, or a pytest test, ends.
    pub(crate) unread_errors: Vec<UnreadError>,
    pub(crate) graphs: Graphs,
    /// With `--leaks`: what the program has made and not released, by handle or address.
    pub(crate) alive: HashMap<u64, Made>,
    pub(crate) made: u64,
}

pub(crate) struct Block {
    /// Where each piece of it was declared.
    pub(crate) pieces: Vec<Address>,
    pub(crate) size: u64,
}

pub(crate) struct FreedBlock {
    pub(crate) addresses: Range<u64>,
    /// HIP's handles of the stream that freed it, and of a live event just after the free.
    pub(crate) stream: u64,
    pub(crate) event: u64,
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

/// The copies in graphs that have an end in the program's ordinary memory.
#[derive(Default)]
pub(crate) struct Graphs {
    /// How many captures have begun and not ended.
    pub(crate) capturing: u32,
    pub(crate) ends: HashMap<Holder, Vec<HostEnd>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Holder {
    /// By the capture's id.
    Capture(u64),
    Graph(u64),
    Executable(u64),
}

#[derive(Clone)]
pub(crate) struct HostEnd {
    pub(crate) address: u64,
    pub(crate) is_written: bool,
    /// Where the copy was put into the graph.
    pub(crate) site: Site,
    pub(crate) frame: Option<StackFrame>,
    pub(crate) freed_at: Option<Site>,
}

impl Graphs {
    /// `addresses` are sorted.
    pub(crate) fn note_freed(&mut self, addresses: &[u64], site: Site) {
        let ends = self.ends.values_mut().flatten();
        for end in ends.filter(|it| addresses.binary_search(&it.address).is_ok()) {
            end.freed_at.get_or_insert(site);
        }
    }
}
