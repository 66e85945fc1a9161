//! The queues of a process, by their ids. A queue's id is also the index of its doorbell.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use doorbell::Address;
use doorbell_host::lock;
use doorbell_sim::internal::queue_layout::{DESCRIPTOR_SIZE, READ_INDEX, WRITE_INDEX};
use doorbell_sim::internal::{Queue, Site};
use slab::Slab;

use crate::abi::{CreateQueue, QueueGws, SetCuMask, UpdateQueue};
use crate::aql::AqlQueue;
use crate::gpus::{Gpus, errno};
use crate::memory::{DOORBELL_BYTES, Memory};
use crate::sdma::Ring;
use crate::{Errno, Result, user};

const PM4: u32 = 0;
const AQL: u32 = 2;
/// On the engine that the driver picks, on one for xGMI, and on one that the caller picks.
const SDMA: [u32; 3] = [1, 3, 4];

enum Entry {
    Aql(Arc<AqlQueue>),
    Sdma(Ring),
}

pub(crate) struct Queues {
    gpus: Gpus,
    entries: Mutex<Slab<Entry>>,
}

/// The upper bits of the percentage pick a chiplet.
fn check_share(percentage: u32, priority: u32) -> Result {
    (percentage & 0xff <= 100 && priority <= 15).then_some(()).ok_or(Errno::INVAL)
}

impl Queues {
    pub(crate) fn new(gpus: Gpus) -> Self {
        Self { gpus, entries: Mutex::default() }
    }

    /// # Safety
    /// Any of the queue's memory that is a user pointer's must stay mapped until it is destroyed.
    pub(crate) unsafe fn create(&self, memory: &Memory, asked: &mut CreateQueue) -> Result {
        let CreateQueue { ring, read_pointer, ring_size, save_area, .. } = *asked;
        check_share(asked.percentage, asked.priority)?;
        let gpu = self.gpus.find(asked.gpu)?;
        if !ring_size.is_power_of_two()
            || ring_size < 64
            || !(ring | read_pointer).is_multiple_of(8)
        {
            return Err(Errno::INVAL);
        }
        let place = |address, size, write| {
            self.gpus.buffers.place(Some(gpu), address, size, write).ok_or(Errno::INVAL)
        };
        let (doorbells, offset) = memory.doorbells(gpu)?;
        let mut entries = lock(&self.entries);
        let slot = Some(entries.vacant_key() as u64 * 8)
            .filter(|&it| it < DOORBELL_BYTES)
            .ok_or(Errno::NOMEM)?;
        let entry = match asked.kind {
            AQL => {
                let address = read_pointer.wrapping_sub(READ_INDEX);
                let descriptor = place(address, DESCRIPTOR_SIZE, true)?;
                if asked.write_pointer != address + WRITE_INDEX {
                    return Err(Errno::INVAL);
                }
                let (slots, register) =
                    ((Address(ring), ring_size / 64), doorbells.buffer.host_address + slot);
                // SAFETY: the caller's promise, and the doorbells last as long as the driver.
                let queue =
                    unsafe { self.gpus.queues.adopt(gpu, Address(address), slots, register) }
                        .map_err(errno)?;
                Entry::Aql(Arc::new(AqlQueue {
                    gpu,
                    queue,
                    descriptor,
                    save_area,
                    is_suspended: false.into(),
                }))
            }
            kind if SDMA.contains(&kind) => {
                let size = ring_size.into();
                let (commands, read_pointer) =
                    (place(ring, size, false)?, place(read_pointer, 8, true)?);
                doorbells.buffer.u64(slot).store(0, SeqCst);
                let doorbell = (doorbells, slot);
                Entry::Sdma(Ring {
                    gpu,
                    generation: self.gpus.profile().chip().version[0],
                    commands,
                    size,
                    read_pointer,
                    doorbell,
                    position: 0,
                    has_failed: false,
                })
            }
            PM4 => return Err(self.gpus.unsupported("queues of PM4 commands")),
            _ => return Err(Errno::INVAL),
        };
        (asked.id, asked.doorbell_offset) = (entries.insert(entry) as u32, offset + slot);
        Ok(())
    }

    /// Returns once the device has let go of its memory.
    pub(crate) fn destroy(&self, id: u32) -> Result {
        let Some(queue) = self.get(id)? else {
            return lock(&self.entries).try_remove(id as usize).map(drop).ok_or(Errno::INVAL);
        };
        // The id stays taken meanwhile, so that no new queue gets a doorbell which is still watched.
        self.gpus.queues.destroy(&queue.queue, Site::Unknown).map_err(errno)?;
        lock(&self.entries).try_remove(id as usize);
        Ok(())
    }

    /// Priorities change nothing here. A share of 0 takes the queue off the GPU.
    pub(crate) fn update(&self, asked: &UpdateQueue) -> Result {
        check_share(asked.percentage, asked.priority)?;
        let is_suspended = asked.percentage & 0xff == 0 || asked.ring == 0 || asked.ring_size == 0;
        self.get(asked.id)?.inspect(|it| it.is_suspended.store(is_suspended, SeqCst));
        Ok(())
    }

    /// Which compute units run a kernel changes nothing here.
    pub(crate) fn set_cu_mask(&self, asked: &SetCuMask) -> Result {
        if asked.bits == 0 || !asked.bits.is_multiple_of(32) {
            return Err(Errno::INVAL);
        }
        user::read_list::<u32>(asked.mask, asked.bits.min(1024) as usize / 32)?;
        self.get(asked.queue).map(drop)
    }

    pub(crate) fn allocate_gws(&self, asked: &mut QueueGws) -> Result {
        asked.first = 0;
        self.get(asked.queue)?.map(drop).ok_or(Errno::INVAL)
    }

    /// `None` for a copy ring.
    fn get(&self, id: u32) -> Result<Option<Arc<AqlQueue>>> {
        match lock(&self.entries).get(id as usize).ok_or(Errno::INVAL)? {
            Entry::Aql(queue) => Ok(Some(queue.clone())),
            Entry::Sdma(_) => Ok(None),
        }
    }

    pub(crate) fn find(&self, queue: &Queue) -> Option<Arc<AqlQueue>> {
        lock(&self.entries).iter().find_map(|it| match it.1 {
            Entry::Aql(it) if std::ptr::eq(&*it.queue, queue) => Some(it.clone()),
            _ => None,
        })
    }

    /// Calls `act` for each copy ring, and says whether any call gave true.
    pub(crate) fn each_ring(&self, mut act: impl FnMut(&mut Ring) -> bool) -> bool {
        lock(&self.entries).iter_mut().fold(false, |any, (_, entry)| match entry {
            Entry::Sdma(ring) => act(ring) || any,
            Entry::Aql(_) => any,
        })
    }
}
