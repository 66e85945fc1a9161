//! What an idle packet processor saw in the first slot that no ring covers yet.
//!
//! A C program's stores cannot be seen, so this shows a header that stood there before its body.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use doorbell::aql::Packet;

use super::Queue;
use crate::host::lock;

/// A briefer state is caught only by luck, and would make a test fail now and then.
const LASTING: Duration = Duration::from_millis(3);

#[derive(Default)]
pub(super) struct Glimpse {
    /// One past the id of the packet seen, which spares a lock for all the others.
    end: AtomicU64,
    seen: Mutex<Option<(Packet, Instant)>>,
}

impl Queue {
    /// Remembers packet `id`, the next to be fetched, if it is published.
    pub(crate) fn glimpse(&self, id: u64) {
        if self.glimpse.end.load(SeqCst) != id + 1 && id < self.write_index().load(SeqCst) {
            let packet = self.packet(id);
            if !packet.header.is_invalid() {
                *lock(&self.glimpse.seen) = Some((packet, Instant::now()));
                self.glimpse.end.store(id + 1, SeqCst);
            }
        }
    }

    /// How packet `id` looked some time ago, if it was published then.
    pub(crate) fn glimpsed(&self, id: u64) -> Option<Packet> {
        let end = || self.glimpse.end.load(SeqCst);
        let (packet, when) = (end() == id + 1).then(|| *lock(&self.glimpse.seen))??;
        (when.elapsed() >= LASTING).then_some(packet)
    }
}
