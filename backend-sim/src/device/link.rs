//! Where host and device meet: the steps that either side may take, and their events.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_utils::CachePadded;
use doorbell::Result;
use doorbell_host::{WaitList, Word, acquires};

use super::alarm::Alarm;
use super::headway::Headway;
use super::own_threads::OwnThreads;
use crate::base::Site;
use crate::event::{Event, RingEvent, RingStep};
use crate::sink::{Origin, Sink, announce};
use crate::state::{Queue, SignalCell, State};

pub(crate) struct Link {
    pub(crate) state: Arc<State>,
    pub(crate) sink: Sink,
    pub(crate) alarm: Alarm,
    pub(super) headway: CachePadded<Headway>,
    pub(crate) threads: OwnThreads,
    /// Woken when a signal changes that a handler, or a wait for several signals, watches.
    pub(crate) watchers: WaitList,
}

impl Link {
    pub(crate) fn new(state: Arc<State>) -> Result<Self> {
        let (alarm, threads) =
            (Alarm::new(&state.host, state.config.pacing), OwnThreads::new(&state.host));
        Ok(Self {
            sink: Sink::new(state.clone())?,
            alarm,
            headway: CachePadded::default(),
            threads,
            watchers: WaitList::default(),
            state,
        })
    }

    /// Rings a hardware queue's doorbell, and tells of the packets that this submits.
    #[inline]
    pub(crate) fn ring(&self, queue: &Queue, id: u64, order: Ordering, origin: Origin) {
        let mut batch = self.sink.begin(origin);
        queue.ring(id);
        if self.sink.is_watched() {
            let slot = self.state.config.allowances.direct_stores.then(|| queue.packet(id));
            let step = RingStep::Rung { id, order, slot, indices: queue.indices() };
            batch.push(|| Event::Ring(RingEvent { queue: queue.info.id, step }));
            let mut try_announce = |&id: &u64| {
                let packet = Some(queue.packet(id)).filter(|it| !it.header.is_invalid());
                packet.map(|packet| announce(&self.state, &mut batch, queue, id, packet)).is_some()
            };
            let mut ids = queue.unannounced();
            ids.end = ids.end.min(queue.rung_end());
            // Past a packet that is not published, only the caller's own is known to be meant.
            if ids.find(|id| !try_announce(id)).is_some() && ids.contains(&id) {
                try_announce(&id);
            }
        }
        let takes_guarded_memory = batch.takes_guarded_memory;
        drop(batch);
        self.alarm.wake();
        if takes_guarded_memory {
            self.let_device_run();
        }
    }

    /// Pages are guarded only once work has run, and the host must not get ahead of that by luck.
    pub(crate) fn let_device_run(&self) {
        if self.state.host.thread().is_none() {
            return;
        }
        let queued = |it: &Arc<Queue>| it.rung_end().saturating_sub(it.read_index().peek());
        let backlog: u64 = self.state.rings.live().iter().map(|it| queued(it).min(it.size())).sum();
        self.alarm.wait_until_idle(self.headway.limit(backlog));
        self.sink.flush();
    }

    /// Loads a signal by `load`, for the program, and tells what that may have taught it.
    #[inline]
    pub(crate) fn read_signal(
        &self,
        signal: SignalCell<'_>,
        order: Ordering,
        site: Site,
        load: impl Fn(Word<'_>) -> Option<u64>,
    ) -> Option<i64> {
        let State { host, config, .. } = &*self.state;
        let load = || load(signal.word(host)).map(|value| value as i64);
        if !self.sink.tells_everything() && !signal.is_unacquired() {
            let value = load();
            if value.is_none() || !signal.is_unacquired() {
                return value;
            }
        }
        let mut batch = self.sink.begin(Origin::Call(site));
        let value = load()?;
        if (acquires(order) || config.allowances.own_fences) && host.thread().is_some() {
            signal.set_unacquired(false);
        }
        let is_stale = host.is_scenario() && value != signal.peek();
        batch.push(|| Event::SignalRead { signal: signal.name(), value, order, is_stale });
        Some(value)
    }

    /// Wakes whoever may be waiting for the signal.
    #[inline]
    pub(crate) fn signal_changed(&self, signal: SignalCell<'_>) {
        self.state.host.wake(signal.waiters());
        if signal.is_watched() {
            self.state.host.wake(&self.watchers);
            self.alarm.wake();
        }
        self.alarm.wake_spinning_kernels();
    }
}
