//! Where host and device meet: the steps that either side may take, and their events.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_utils::CachePadded;
use doorbell::aql::PacketType;
use doorbell::{Result, SignalHandle};
use doorbell_host::{WaitList, Word, acquires};

use super::alarm::Alarm;
use super::firmware::Firmware;
use super::headway::Headway;
use super::own_threads::OwnThreads;
use crate::base::Site;
use crate::event::{Event, RingEvent, RingStep};
use crate::sink::{Origin, Sink, announce};
use crate::state::{Queue, SignalCell, State, Stop};

/// Makes a load of a signal that is news to its thread. It gets the site, whether that is news to every
/// thread, and the load, which it tells whether to count for this thread alone.
pub(crate) type AroundNews = fn(Site, bool, &mut dyn FnMut(bool));

pub(crate) struct Link {
    pub(crate) state: Arc<State>,
    pub(crate) sink: Sink,
    pub(crate) alarm: Arc<Alarm>,
    pub(super) headway: CachePadded<Headway>,
    pub(crate) threads: OwnThreads,
    /// Woken when a signal changes that a handler, or a wait for several signals, watches.
    pub(crate) watchers: WaitList,
    /// Some kernel never ends because the user asked for that.
    pub(super) has_injected_hang: AtomicBool,
    /// Those that were accepted and have yet to move their bytes.
    pub(crate) pending_copies: AtomicU64,
    pub(crate) around_news: OnceLock<AroundNews>,
    pub(crate) firmware: OnceLock<Weak<dyn Firmware>>,
}

impl Link {
    pub(crate) fn new(state: Arc<State>) -> Result<Self> {
        let (alarm, threads) =
            (Arc::new(Alarm::new(&state.host, state.config.pacing)), OwnThreads::new(&state.host));
        Ok(Self {
            sink: Sink::new(state.clone())?,
            alarm,
            headway: CachePadded::default(),
            threads,
            watchers: WaitList::default(),
            has_injected_hang: false.into(),
            pending_copies: 0.into(),
            around_news: OnceLock::new(),
            firmware: OnceLock::new(),
            state,
        })
    }

    /// Present behind the driver.
    #[inline]
    pub(super) fn firmware(&self) -> Option<Arc<dyn Firmware>> {
        self.firmware.get()?.upgrade()
    }

    /// The newest value of a signal that a packet names, if there is such a signal.
    #[inline]
    pub(super) fn peek_signal(&self, handle: SignalHandle) -> Option<i64> {
        let own = self.state.signals.get(handle).map(SignalCell::peek);
        own.or_else(|| self.firmware()?.signal(handle))
    }

    /// Rings a hardware queue's doorbell, and tells of the packets that this submits.
    #[inline]
    pub(crate) fn ring(&self, queue: &Queue, id: u64, order: Ordering, origin: Origin) {
        self.state.config.client.iter().for_each(|client| client.set_kernels_pending(true));
        let mut batch = self.sink.begin(origin);
        queue.ring(id);
        if self.sink.is_watched() && !queue.is_adopted() {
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
        let needs_snapshots = batch.needs_snapshots;
        drop(batch);
        self.alarm.wake();
        if needs_snapshots {
            self.await_snapshots();
        }
    }

    /// Memory that cannot be protected is compared with what work left in it, so the host must not get
    /// ahead of that work by luck.
    pub(crate) fn await_snapshots(&self) {
        self.alarm.await_device(self.state.host.thread().is_none());
    }

    /// Returns once the device can do no more without the host, and has been checked.
    pub(crate) fn let_device_run(&self) {
        self.let_device_run_until(&|| false);
    }

    /// The same, unless the caller `has_given_up`. Says whether the work seems to have no end.
    pub(crate) fn let_device_run_until(&self, has_given_up: &dyn Fn() -> bool) -> bool {
        if self.state.host.thread().is_none() {
            return true;
        }
        let is_in_vain = self.patience();
        self.alarm.wait_until_idle(|| is_in_vain() || has_given_up());
        self.sink.flush();
        is_in_vain()
    }

    /// Tells when to stop waiting for the work that is queued now.
    pub(super) fn patience(&self) -> impl Fn() -> bool {
        let queued = |it: &Arc<Queue>| it.rung_end().saturating_sub(it.read_index().peek());
        let backlog: u64 = self.state.rings.live().iter().map(|it| queued(it).min(it.size())).sum();
        self.headway.limit(backlog)
    }

    /// A number that grows while some kernel computes, and not while kernels only spin.
    pub(crate) fn slices_run(&self) -> u64 {
        self.headway.slices()
    }

    /// A number that grows when the device works, or when a kernel that spins has signalled.
    pub(crate) fn activity(&self) -> u64 {
        self.alarm.progress().wrapping_add(self.headway.signalling_slices())
    }

    /// Whether a running queue still holds a kernel's packet. A slot is reset as its kernel ends.
    pub(crate) fn has_pending_kernel(&self) -> bool {
        let holds_kernel = |queue: &Arc<Queue>| {
            let read = queue.read_index().peek();
            let mut ids = read..queue.write_index().peek().min(read.saturating_add(queue.size()));
            queue.info.agent.is_some()
                && queue.stop().peek() == Stop::Running as u64
                && ids.any(|id| queue.header(id).packet_type() == Some(PacketType::KernelDispatch))
        };
        !self.has_injected_hang.load(Ordering::SeqCst)
            && self.state.rings.live().iter().any(holds_kernel)
    }

    /// Whether a kernel or a copy may have yet to touch memory.
    pub(crate) fn has_pending_work(&self) -> bool {
        self.has_pending_kernel() || self.pending_copies.load(Ordering::SeqCst) > 0
    }

    /// Tells the client if no kernel is pending any more.
    pub(crate) fn review_pending_kernels(&self) {
        if let Some(client) =
            self.state.config.client.as_ref().filter(|_| !self.has_pending_kernel())
        {
            client.set_kernels_pending(false);
            // A packet is published before its doorbell rings, so this sees any ring that was undone.
            if self.has_pending_kernel() {
                client.set_kernels_pending(true);
            }
        }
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
        if !self.sink.tells_everything() && !signal.is_news(host) {
            let value = load();
            if value.is_none() || !signal.is_news(host) {
                return value;
            }
        }
        let mut seen = None;
        let mut tell = |is_alone| {
            let mut batch = self.sink.begin(Origin::Call(site));
            seen = load();
            let Some(value) = seen else { return };
            match host.thread().filter(|_| acquires(order) || config.allowances.own_fences) {
                Some(thread) if is_alone => signal.set_acquired_by(thread),
                Some(_) => signal.set_unacquired(false),
                None => {}
            }
            let is_stale = host.is_scenario() && value != signal.peek();
            batch.push(|| Event::SignalRead { signal: signal.name(), value, order, is_stale });
        };
        match self.around_news.get().filter(|_| !site.is_in_hip() && !host.sees_all_order()) {
            Some(around) => load().map(|_| around(site, signal.is_unacquired(), &mut tell))?,
            None => tell(false),
        }
        seen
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
