//! The address map: which allocation holds an address, now or lately.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use doorbell::{Address, AgentId, Error, ErrorKind, Result};

use super::allocation::{Allocation, Piece, Storage};
use super::arena::{Arena, HostView};
use super::pageable::{self, Mapped};
use crate::base::pages::{PAGE, Pages, is_mapped};
use crate::base::{CPU, Config, Site};
use crate::event::AllocationKind;

/// Freed addresses are held back from reuse, so that a stale pointer can be explained, until
/// either of these is passed. Their pages go back to the system at once.
const QUARANTINE_COUNT: usize = 4096;

const QUARANTINE_BYTES: u64 = 1 << 30;

/// Every allocation, by address.
pub struct AddressMap {
    map: RwLock<Map>,
    host_arena: Arc<Arena>,
    device_arena: Arc<Arena>,
    /// Present if memory is unified.
    pub(crate) pageable: Option<Arc<Allocation>>,
}

#[derive(Default)]
struct Map {
    live: BTreeMap<u64, Arc<Allocation>>,
    /// Locked ranges by host address and number. They may overlap.
    locks: BTreeMap<(u64, u64), Arc<Allocation>>,
    freed: VecDeque<Arc<Allocation>>,
    freed_bytes: u64,
    /// Bytes taken from each agent's pools.
    used: BTreeMap<AgentId, u64>,
    numbered: u64,
}

impl AddressMap {
    pub(super) fn new(config: &Config) -> Self {
        let (host_arena, device_arena) =
            (Arena::new(HostView::Contents), Arena::new(HostView::of_device(config)));
        let pageable = config.has_unified_memory.then(|| pageable::allocation(config.checks));
        Self { map: RwLock::default(), host_arena, device_arena, pageable }
    }

    fn read(&self) -> RwLockReadGuard<'_, Map> {
        self.map.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Map> {
        self.map.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The live allocation that holds `address`.
    pub fn find(&self, address: Address) -> Option<Arc<Allocation>> {
        let map = self.read();
        let (_, below) = map.live.range(..=address.0).next_back()?;
        below.offset_of(address.0).map(|_| below.clone())
    }

    pub(crate) fn is_guarded(&self, address: Address) -> bool {
        // Most arguments are small numbers.
        let is_pageable =
            || self.pageable.as_ref().is_some_and(|it| it.is_guarded()) && is_mapped(address.0);
        address.0 >> 32 != 0 && self.find(address).map_or_else(is_pageable, |it| it.is_guarded())
    }

    /// The stretch of the process's own memory around `address`, up to any that is the simulator's.
    pub(crate) fn pageable_around(&self, address: u64, process: &[Mapped]) -> Option<Mapped> {
        let mut found = process.iter().find(|it| it.addresses.contains(&address))?.clone();
        if self.find(Address(address)).is_some() || self.keeps(address) {
            return None;
        }
        let neighbours = self.neighbours(address).into_iter().flatten();
        let neighbours = neighbours.map(|it| it.address.0..it.address.0 + it.size);
        for ours in neighbours.chain(self.host_arena.extents()).chain(self.device_arena.extents()) {
            pageable::clip(&mut found.addresses, address, ours);
        }
        Some(found)
    }

    /// As much of a range as GPUs can reach as ordinary host memory.
    pub(crate) fn pageable_piece(&self, address: Address, size: u64, write: bool) -> Option<Piece> {
        let allocation = self.pageable.clone()?;
        let around = self.pageable_around(address.0, &pageable::process_map());
        let end = around.filter(|it| it.is_writable || !write)?.addresses.end;
        Some(Piece::of(allocation, address.0, size.min(end - address.0)))
    }

    /// The locked range that holds the host address `host`. Of several, the one reaching furthest.
    pub fn find_lock(&self, host: u64) -> Option<Arc<Allocation>> {
        let map = self.read();
        let below =
            map.locks.range(..=(host, u64::MAX)).map(|((start, _), it)| (start + it.size, it));
        below.filter(|(end, _)| host < *end).max_by_key(|(end, _)| *end).map(|(_, it)| it.clone())
    }

    /// The newest quarantined allocation that held `address`.
    pub(crate) fn find_freed(&self, address: u64) -> Option<Arc<Allocation>> {
        self.read().freed.iter().rfind(|it| it.offset_of(address).is_some()).cloned()
    }

    /// The live allocations on either side of `address`.
    pub(crate) fn neighbours(&self, address: u64) -> [Option<Arc<Allocation>>; 2] {
        let live = &self.read().live;
        [live.range(..=address).next_back(), live.range(address..).next()]
            .map(|it| Some(it?.1.clone()))
    }

    /// As much of a range as lies in the allocation or locked range that holds its start.
    pub(crate) fn piece(&self, address: Address, size: u64) -> Option<Piece> {
        let (allocation, start) = match self.find(address) {
            Some(found) => (found.clone(), found.address.0),
            None => self.find_lock(address.0).map(|lock| (lock.clone(), lock.host_address))?,
        };
        Some(Piece::of(allocation, address.0 - start, size))
    }

    /// Replaces `bytes` with as many of `size` bytes at `address` as its allocation has.
    pub(crate) fn read_into(
        &self,
        address: Address,
        size: u64,
        bytes: &mut Vec<u8>,
    ) -> Option<Arc<Allocation>> {
        bytes.clear();
        let allocation = self.find(Some(address).filter(|it| size > 0 && !it.is_null())?)?;
        let offset = address.0 - allocation.address.0;
        bytes.resize(size.min(allocation.size - offset) as usize, 0);
        let _open = allocation.open();
        allocation.contents().read(offset, bytes);
        Some(allocation)
    }

    /// As [`AddressMap::read_into`], for memory that the program may have unmapped while it was locked.
    pub(crate) fn sample(&self, address: Address, size: u64) -> Vec<u8> {
        let is_there = |it: Arc<Allocation>| {
            let Range { start, end } = it.on_host(&(address.0..address.0 + size));
            it.kind != AllocationKind::Locked || is_mapped(start) && is_mapped(end - 1)
        };
        let mut bytes = Vec::new();
        if self.find(address).is_some_and(is_there) {
            self.read_into(address, size, &mut bytes);
        } else if let Some(piece) = self.pageable_piece(address, size, false) {
            bytes.resize(piece.size() as usize, 0);
            piece.bytes().read(0, &mut bytes);
        }
        bytes
    }

    /// Whether `address` is in a gap, in quarantine or otherwise held back from the process.
    pub(super) fn keeps(&self, address: u64) -> bool {
        self.host_arena.contains(address)
            || self.device_arena.contains(address)
            || self.neighbours(address)[0].as_ref().is_some_and(|it| it.is_followed_by(address))
            || self.find_freed(address).is_some()
    }

    /// In order of creation.
    pub(crate) fn live(&self) -> Vec<Arc<Allocation>> {
        let mut all: Vec<_> = self.read().live.values().cloned().collect();
        all.sort_by_key(|allocation| allocation.number);
        all
    }

    /// Memory of `owner`'s, not yet on the map.
    pub(crate) fn fresh(
        &self,
        kind: AllocationKind,
        owner: AgentId,
        size: u64,
        site: Site,
    ) -> Result<Allocation> {
        let arena = if owner == CPU { &self.host_arena } else { &self.device_arena };
        let block = arena.take(size).map_err(|error| {
            let message = format!("the host refused {size} bytes: {error}");
            Error::new(ErrorKind::OutOfMemory, "allocate", message)
        })?;
        Ok(Allocation::new(kind, block.address(), size, owner, Storage::Block(block), site))
    }

    pub(crate) fn insert(&self, mut allocation: Allocation) -> Arc<Allocation> {
        let mut map = self.write();
        if allocation.kind != AllocationKind::Runtime {
            map.numbered += 1;
            allocation.region.number = map.numbered;
        }
        let allocation = Arc::new(allocation);
        map.live.insert(allocation.address.0, allocation.clone());
        if allocation.kind == AllocationKind::Locked {
            map.locks.insert((allocation.host_address, allocation.number), allocation.clone());
        }
        allocation
    }

    /// Takes an allocation off the map. False if another thread got there first.
    pub(crate) fn remove(&self, allocation: &Arc<Allocation>, site: Site) -> bool {
        if allocation.freed_at.set(site).is_err() {
            return false;
        }
        let mut map = self.write();
        map.live.remove(&allocation.address.0);
        if allocation.kind == AllocationKind::Runtime {
            return true;
        }
        map.locks.remove(&(allocation.host_address, allocation.number));
        map.freed.push_back(allocation.clone());
        map.freed_bytes += allocation.size;
        while map.freed.len() > QUARANTINE_COUNT
            || map.freed_bytes > QUARANTINE_BYTES && map.freed.len() > 1
        {
            map.freed_bytes -= map.freed.pop_front().map_or(0, |oldest| oldest.size);
        }
        true
    }

    /// Lets every GPU reach signals or a queue.
    pub(crate) fn share_with_gpus(&self, pages: Arc<Pages>) -> Arc<Allocation> {
        let (address, size) = (pages.address(), pages.size());
        let mut allocation = Allocation::new(
            AllocationKind::Runtime,
            address,
            size,
            CPU,
            Storage::Pages(pages),
            Site::Unknown,
        );
        allocation.region.coarse = false;
        allocation.grant_only(u64::MAX);
        self.insert(allocation)
    }

    /// The bytes taken from an agent's pools.
    pub(crate) fn used(&self, owner: AgentId) -> u64 {
        self.read().used.get(&owner).copied().unwrap_or(0)
    }

    /// Takes `size` bytes, rounded up to a page, or returns how many of `capacity` are left.
    pub(crate) fn charge(&self, owner: AgentId, size: u64, capacity: u64) -> Result<(), u64> {
        let (mut map, size) = (self.write(), size.next_multiple_of(PAGE));
        let used = map.used.entry(owner).or_default();
        let left = capacity - *used;
        (size <= left).then(|| *used += size).ok_or(left)
    }

    pub(crate) fn refund(&self, owner: AgentId, size: u64) {
        *self.write().used.entry(owner).or_default() -= size.next_multiple_of(PAGE);
    }

    /// Counts one more lock of exactly this range, if it is locked already.
    pub(crate) fn lock_again(&self, host: u64, size: u64) -> Option<Arc<Allocation>> {
        let again = |count| (count > 0).then(|| count + 1);
        self.first_lock_at(host, |it| {
            it.size == size && it.locks.fetch_update(SeqCst, SeqCst, again).is_ok()
        })
    }

    /// Undoes the oldest lock of `host`, and returns its range if that was its last.
    pub(crate) fn unlock_once(&self, host: u64) -> Option<Arc<Allocation>> {
        let mut is_last = false;
        let undo = |lock: &Allocation| {
            let before = lock.locks.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
            is_last = before == Ok(1);
            before.is_ok()
        };
        self.first_lock_at(host, undo).filter(|_| is_last)
    }

    fn first_lock_at(
        &self,
        host: u64,
        mut accepts: impl FnMut(&Allocation) -> bool,
    ) -> Option<Arc<Allocation>> {
        let map = self.read();
        map.locks.range((host, 0)..=(host, u64::MAX)).map(|it| it.1).find(|it| accepts(it)).cloned()
    }

    /// The live locks that have any of these bytes of the host's.
    pub(crate) fn locks_in(&self, Range { start, end }: Range<u64>) -> Vec<Arc<Allocation>> {
        let locks = &self.read().locks;
        let below = locks.range(..(end, 0)).map(|it| it.1);
        below.filter(|it| it.host_address + it.size > start).cloned().collect()
    }
}
