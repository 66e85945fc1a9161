//! The queues of one simulator.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use doorbell::Address;
use doorbell_host::lock;

use super::ring::Queue;
use crate::base::Findings;

/// Destroyed queues stay mapped, so that a late use is explained, up to so many and so many slots.
const QUARANTINE: (usize, u64) = (64, 1 << 18);

/// Live queues, and some destroyed ones.
#[derive(Default)]
pub struct RingTable {
    queues: Mutex<Queues>,
    created: AtomicU64,
}

#[derive(Default)]
struct Queues {
    /// By address, quarantined ones included.
    all: BTreeMap<u64, Arc<Queue>>,
    destroyed: VecDeque<Arc<Queue>>,
}

impl RingTable {
    pub(crate) fn next_id(&self) -> u64 {
        self.created.fetch_add(1, SeqCst)
    }

    pub(crate) fn insert(&self, queue: Arc<Queue>) {
        lock(&self.queues).all.insert(queue.info.address.0, queue);
    }

    /// The queue at this address, which may be a destroyed one.
    pub fn find(&self, address: Address) -> Option<Arc<Queue>> {
        lock(&self.queues).all.get(&address.0).cloned()
    }

    pub(crate) fn remove(&self, queue: &Queue) {
        lock(&self.queues).all.remove(&queue.info.address.0);
    }

    /// In order of creation.
    pub(crate) fn live(&self) -> Vec<Arc<Queue>> {
        let queues = lock(&self.queues);
        let mut live: Vec<_> =
            queues.all.values().filter(|it| it.destroyed_at.get().is_none()).cloned().collect();
        live.sort_by_key(|queue| queue.info.id);
        live
    }

    pub(crate) fn quarantine(&self, findings: &Findings, queue: Arc<Queue>) {
        let mut queues = lock(&self.queues);
        queues.destroyed.push_back(queue);
        let slots = |queues: &Queues| queues.destroyed.iter().map(|it| it.size()).sum::<u64>();
        while (queues.destroyed.len() > QUARANTINE.0 || slots(&queues) > QUARANTINE.1)
            && let Some(oldest) = queues.destroyed.pop_front()
        {
            queues.all.remove(&oldest.info.address.0);
            findings.end_quarantine("a queue", oldest.made_at.is_in_hip());
        }
    }
}
