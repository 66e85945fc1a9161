//! KFD events, by which the device wakes a thread that sleeps on a signal, and tells of faults.
//!
//! Raising an event wakes those who wait for it then. If nobody does, it is kept for the next waiter,
//! who resets it unless it resets by hand. Each raise also adds to its age, and a waiter that names an
//! age returns at once if that is not the present one.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use bytemuck::Zeroable;
use doorbell::{Address, AgentId};
use doorbell_host::lock;
use slab::Slab;

use crate::abi::{CreateEvent, EventData, HardwareException, MemoryException, WaitEvents};
use crate::memory::Shared;
use crate::user::{self, Call};
use crate::{Errno, Result};

const SIGNAL: u32 = 0;
const HARDWARE_EXCEPTION: u32 = 3;
const DEBUG: u32 = 5;
const MEMORY_EXCEPTION: u32 = 8;
/// The mailboxes in the event page. No event has the first.
const SLOTS: u64 = 4096;
const EMPTY_MAILBOX: u64 = u64::MAX;

struct Event {
    /// Tells it from a later one with the same id.
    serial: u64,
    kind: u32,
    auto_reset: bool,
    is_raised: bool,
    age: u64,
    waiters: usize,
    /// What went wrong, for an exception.
    data: [u64; 4],
}

#[derive(Default)]
struct Table {
    /// By id, less one.
    events: Slab<Event>,
    created: u64,
    page: Option<(Arc<Shared>, Address)>,
}

#[derive(Default)]
pub(crate) struct Events {
    table: Mutex<Table>,
    changed: Condvar,
}

/// One event of a wait.
struct Waiter {
    id: u32,
    serial: u64,
    /// The event's age when the wait began, unless it was raised already.
    age: Option<u64>,
}

impl Event {
    fn is_signal(&self) -> bool {
        matches!(self.kind, SIGNAL | DEBUG)
    }

    /// Says whether anybody is to be woken.
    fn raise(&mut self) -> bool {
        (self.is_raised, self.age) = (!self.auto_reset || self.waiters == 0, self.age + 1);
        self.waiters > 0
    }
}

impl Table {
    fn get(&mut self, id: u32) -> Result<&mut Event> {
        self.events.get_mut((id as usize).wrapping_sub(1)).ok_or(Errno::INVAL)
    }

    fn signal(&mut self, id: u32) -> Result<&mut Event> {
        Some(self.get(id)?).filter(|it| it.is_signal()).ok_or(Errno::INVAL)
    }

    /// Fails if it has been destroyed.
    fn awaited(&mut self, waiter: &Waiter) -> Result<&mut Event> {
        self.get(waiter.id).ok().filter(|it| it.serial == waiter.serial).ok_or(Errno::IO)
    }

    fn is_over(&mut self, waiters: &[Waiter], for_all: bool) -> Result<bool> {
        let mut raised = 0;
        for waiter in waiters {
            raised += usize::from(Some(self.awaited(waiter)?.age) != waiter.age);
        }
        Ok(raised == waiters.len() || raised > 0 && !for_all)
    }
}

impl Events {
    /// The first call brings the `page` of mailboxes, which kernels write to before they interrupt.
    pub(crate) fn create(
        &self,
        asked: &mut CreateEvent,
        page: Option<(Arc<Shared>, Address)>,
    ) -> Result {
        let mut table = lock(&self.table);
        if let Some((page, address)) = page {
            if table.page.is_some() || !page.buffer.is_shared() || page.buffer.size < SLOTS * 8 {
                return Err(Errno::INVAL);
            }
            (0..SLOTS).for_each(|slot| page.buffer.u64(slot * 8).store(EMPTY_MAILBOX, SeqCst));
            table.page = Some((page, address));
        }
        if table.events.len() as u64 + 1 >= SLOTS {
            return Err(Errno::NOSPC);
        }
        table.created += 1;
        let (serial, kind, auto_reset) = (table.created, asked.kind, asked.auto_reset != 0);
        let event =
            Event { serial, kind, auto_reset, is_raised: false, age: 1, waiters: 0, data: [0; 4] };
        // ROCr only tests whether this offset is 0, which means that there is no mailbox.
        asked.page = event.is_signal().into();
        let id = table.events.insert(event) as u32 + 1;
        (asked.id, asked.trigger, asked.slot) = (id, id, id);
        Ok(())
    }

    pub(crate) fn destroy(&self, id: u32) -> Result {
        lock(&self.table).events.try_remove((id as usize).wrapping_sub(1)).ok_or(Errno::INVAL)?;
        self.changed.notify_all();
        Ok(())
    }

    pub(crate) fn raise(&self, id: u32) -> Result {
        if lock(&self.table).signal(id)?.raise() {
            self.changed.notify_all();
        }
        Ok(())
    }

    pub(crate) fn reset(&self, id: u32) -> Result {
        lock(&self.table).signal(id).map(|it| it.is_raised = false)
    }

    pub(crate) fn is_mailbox(&self, address: u64) -> bool {
        lock(&self.table).page.as_ref().is_some_and(|it| address.wrapping_sub(it.1.0) < SLOTS * 8)
    }

    /// Raises each event whose mailbox has been written.
    pub(crate) fn read_mailboxes(&self) {
        let Table { events, page: Some((page, _)), .. } = &mut *lock(&self.table) else { return };
        for (key, event) in events {
            let mailbox = page.buffer.u64((key as u64 + 1) * 8);
            if mailbox.load(SeqCst) != EMPTY_MAILBOX {
                mailbox.store(EMPTY_MAILBOX, SeqCst);
                event.raise();
            }
        }
        self.changed.notify_all();
    }

    pub(crate) fn page_fault(&self, gpu: AgentId, address: u64, read_only: bool) {
        let (not_present, read_only) = ((!read_only).into(), read_only.into());
        let address = address - address % crate::abi::PAGE;
        let fault =
            MemoryException { not_present, read_only, address, gpu: gpu.0, ..Zeroable::zeroed() };
        self.raise_all(MEMORY_EXCEPTION, bytemuck::cast(fault));
    }

    pub(crate) fn gpu_reset(&self, gpu: AgentId) {
        let reset = HardwareException { memory_lost: 1, gpu: gpu.0, ..Zeroable::zeroed() };
        self.raise_all(HARDWARE_EXCEPTION, bytemuck::cast(reset));
    }

    fn raise_all(&self, kind: u32, data: [u64; 4]) {
        for (_, event) in lock(&self.table).events.iter_mut().filter(|it| it.1.kind == kind) {
            event.data = data;
            event.raise();
        }
        self.changed.notify_all();
    }

    pub(crate) fn wait(&self, call: Call, asked: &mut WaitEvents) -> Result {
        let [complete, timed_out, failed] = [0, 1, 2];
        asked.result = failed;
        let mut list: Vec<EventData> = user::read_list(asked.list, asked.count as usize)?;
        let mut table = lock(&self.table);
        list.iter().try_for_each(|it| table.get(it.id).map(drop))?;
        let waiters = list.iter().map(|&EventData { id, data: [seen, ..], .. }| {
            let event = table.get(id)?;
            let is_raised = event.is_raised || event.is_signal() && seen != 0 && seen != event.age;
            event.is_raised &= !event.auto_reset;
            event.waiters += usize::from(!is_raised);
            Ok(Waiter { id, serial: event.serial, age: (!is_raised).then_some(event.age) })
        });
        let (waiters, for_all) = (waiters.collect::<Result<Vec<_>>>()?, asked.for_all != 0);
        let limit = match asked.milliseconds {
            u32::MAX => Duration::MAX,
            count => Duration::from_millis(count.into()),
        };
        let waited = self
            .changed
            .wait_timeout_while(table, limit, |it| it.is_over(&waiters, for_all) == Ok(false));
        let mut table = waited.unwrap_or_else(PoisonError::into_inner).0;
        for (waiter, entry) in waiters.iter().zip(&mut list) {
            let Ok(event) = table.awaited(waiter) else { continue };
            event.waiters -= usize::from(waiter.age.is_some());
            match Some(event.age) == waiter.age {
                true => {}
                false if !event.is_signal() => entry.data = event.data,
                false if entry.data[0] != 0 => entry.data[0] = event.age,
                false => {}
            }
        }
        let is_over = table.is_over(&waiters, for_all)?;
        drop(table);
        if is_over {
            call.write(asked.list, &list)?;
        }
        asked.result = if is_over { complete } else { timed_out };
        Ok(())
    }
}
