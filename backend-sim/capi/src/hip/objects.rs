//! What is known of a HIP program's objects.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard};

use doorbell::Address;
use doorbell_sim::internal::{Site, Stream};
use rustc_hash::FxHashMap;

use super::executables::Graphs;
use crate::base::lock;

/// The lock is never held across a call of HIP's.
#[derive(Default)]
pub(super) struct Objects {
    /// By handle: each stream, and where it was destroyed if it was.
    pub(super) streams: FxHashMap<u64, (Stream, Option<Site>)>,
    pub(super) streams_created: u32,
    pub(super) destroyed_events: FxHashMap<u64, Site>,
    /// The id of each capture that has begun and not ended, by the stream that it began on.
    pub(super) captures: FxHashMap<Stream, u64>,
    /// The program's pinned, registered and managed memory, by its start.
    pub(super) host_memory: BTreeMap<u64, Range<u64>>,
    /// The device that was current when each allocation or array was made.
    pub(super) devices_of: FxHashMap<u64, u32>,
    /// The blocks that pools have handed out, with where each piece of them was declared.
    pub(super) blocks: BTreeMap<Address, Vec<Address>>,
    /// The program's allocations by number, and where it freed those that HIP has yet to free.
    pub(super) frees: HashMap<u64, Option<Site>>,
    pub(super) graphs: Graphs,
}

pub(super) fn objects() -> MutexGuard<'static, Objects> {
    static OBJECTS: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);
    lock(&OBJECTS)
}
