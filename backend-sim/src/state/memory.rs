//! The address map: which allocation holds an address, now or lately.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use doorbell::{Address, AgentId, Error, ErrorKind, Result};

use super::allocation::{Allocation, Piece, Storage};
use super::arena::{Arena, HostView};
use super::host_pages::HostPages;
use super::pageable::{self, Mapped};
use crate::base::pages::{PAGE, Pages, is_mapped};
use crate::base::{CPU, Config, Findings, Site, merged, split};
use crate::event::AllocationKind;

/// Freed addresses are held back from reuse, so that a stale pointer can be explained, until
/// either of these is passed. Their pages go back to the system at once.
const QUARANTINE_COUNT: usize = 4096;

const QUARANTINE_BYTES: u64 = 1 << 30;

/// Freed allocations, oldest first, and the sum of their sizes.
#[derive(Default)]
struct Quarantine {
    held: VecDeque<Arc<Allocation>>,
    bytes: u64,
}

/// Every allocation, by address.
pub struct AddressMap {
    map: RwLock<Map>,
    host_arena: Arc<Arena>,
    device_arena: Arc<Arena>,
    /// For a C program's own host memory, and its device memory if that is behind a large BAR.
    watched_arenas: [Option<Arc<Arena>>; 2],
    /// Which of a C program's pages are closed.
    pub host_pages: Arc<HostPages>,
    /// Present if memory is unified, and behind a driver.
    pub(crate) pageable: Option<Arc<Allocation>>,
    /// Whether every GPU reaches all of that. Otherwise each has what was shared with it.
    is_unified: bool,
}

#[derive(Default)]
struct Map {
    live: BTreeMap<u64, Arc<Allocation>>,
    /// Locked ranges by host address and number. They may overlap.
    locks: BTreeMap<(u64, u64), Arc<Allocation>>,
    /// The program's, and HIP's own. Apart, so that HIP's buffers do not push the program's out.
    freed: [Quarantine; 2],
    /// Bytes taken from each agent's pools.
    used: BTreeMap<AgentId, u64>,
    /// The pageable memory that each GPU was given, as sorted ranges with gaps between them.
    shared: BTreeMap<AgentId, Vec<Range<u64>>>,
    numbered: u64,
}

impl AddressMap {
    pub(super) fn new(config: &Config) -> Self {
        let (host_arena, device_arena) =
            (Arena::new(HostView::Contents), Arena::new(HostView::of_device(config)));
        let is_watching = config.watches_host();
        let host_pages =
            Arc::new(if is_watching { HostPages::with_room() } else { HostPages::default() });
        let watched_arenas = [false, true].map(|is_device| {
            let is_visible = !is_device || config.profile.large_bar;
            (is_watching && is_visible).then(|| Arena::watched(&host_pages, is_device))
        });
        let pageable = (config.has_unified_memory || config.is_behind_driver)
            .then(|| pageable::allocation(is_watching, &host_pages));
        Self {
            map: RwLock::default(),
            host_arena,
            device_arena,
            watched_arenas,
            host_pages,
            pageable,
            is_unified: config.has_unified_memory,
        }
    }

    fn arenas(&self) -> impl Iterator<Item = &Arc<Arena>> {
        [&self.host_arena, &self.device_arena]
            .into_iter()
            .chain(self.watched_arenas.iter().flatten())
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

    /// The live allocation in which `agent` may use all of `size` bytes at `address`.
    pub(crate) fn find_whole(
        &self,
        agent: AgentId,
        address: Address,
        size: u64,
        write: bool,
    ) -> Option<Arc<Allocation>> {
        let has_all = |it: &Allocation| size <= it.address.0 + it.size - address.0;
        self.find(address).filter(|it| has_all(it) && it.allows(agent, write))
    }

    /// Whether `address` is in watched memory, some of which cannot be protected.
    pub(crate) fn is_partly_unprotected(&self, address: Address) -> bool {
        let is_outside = |range| !self.host_pages.gaps(&[range]).is_empty();
        let is_pageable = || {
            self.pageable.is_some() && is_mapped(address.0) && is_outside(address.0..address.0 + 1)
        };
        let is_so = |it: Arc<Allocation>| {
            it.is_watched
                && it.host_pages.is_some()
                && is_outside(it.host_address..it.host_address + it.size)
        };
        self.find(address).map_or_else(is_pageable, is_so)
    }

    /// Gives `gpu` a range of pageable memory, or takes it away.
    pub(crate) fn share(&self, gpu: AgentId, range: Range<u64>, is_shared: bool) {
        let mut map = self.write();
        let all = map.shared.entry(gpu).or_default();
        *all = match is_shared {
            true => merged([all, &[range][..]].concat()),
            false => split(all, &[range]).1,
        };
    }

    /// The addresses around `address` at which `gpu` may use whatever pageable memory there is.
    pub(crate) fn shared_around(&self, gpu: AgentId, address: u64) -> Option<Range<u64>> {
        if self.is_unified {
            return Some(0..u64::MAX);
        }
        let map = self.read();
        let all = map.shared.get(&gpu)?;
        all.get(all.partition_point(|it| it.end <= address))
            .filter(|it| it.start <= address)
            .cloned()
    }

    /// The stretch of the process's own memory around `address`, up to any that is the simulator's.
    pub(crate) fn pageable_around(&self, address: u64, process: &[Mapped]) -> Option<Mapped> {
        if self.find(Address(address)).is_some() || self.keeps(address) {
            return None;
        }
        // Watched pages may be closed, which the process's map then shows.
        let mut found = Mapped { addresses: 0..u64::MAX, is_writable: true };
        if !self.host_pages.narrow(&mut found.addresses, address) {
            let mapped = process.iter().find(|it| it.addresses.contains(&address))?;
            let (ours, theirs) = (&found.addresses, &mapped.addresses);
            found = Mapped {
                addresses: ours.start.max(theirs.start)..ours.end.min(theirs.end),
                ..*mapped
            };
        }
        let neighbours = self.neighbours(address).into_iter().flatten();
        let neighbours = neighbours.map(|it| it.address.0..it.address.0 + it.size);
        for ours in neighbours.chain(self.arenas().flat_map(|it| it.extents())) {
            crate::base::clip(&mut found.addresses, address, ours);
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
        let map = self.read();
        let freed = map.freed.iter().flat_map(|it| &it.held);
        freed.filter(|it| it.offset_of(address).is_some()).max_by_key(|it| it.number).cloned()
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
        allocation.open(offset, bytes.len() as u64).bytes().read(0, bytes);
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
            piece.open(piece.size()).bytes().read(0, &mut bytes);
        }
        bytes
    }

    /// Whether `address` is in a gap, in quarantine or otherwise held back from the process.
    pub(super) fn keeps(&self, address: u64) -> bool {
        self.arenas().any(|it| it.contains(address))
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

    /// Pool memory in which the host's loads and stores are seen, if there can be such.
    pub(crate) fn fresh_watched(
        &self,
        owner: AgentId,
        size: u64,
        site: Site,
    ) -> Option<Allocation> {
        let block = self.watched_arenas[usize::from(owner != CPU)].as_ref()?.take(size).ok()?;
        let (kind, address) = (AllocationKind::Pool, block.address());
        let mut allocation =
            Allocation::new(kind, address, size, owner, Storage::Block(block), site);
        allocation.region.is_watched = true;
        Some(allocation)
    }

    /// A number for something that lies inside an allocation, and so is not put on the map.
    pub(crate) fn next_number(&self) -> u64 {
        let mut map = self.write();
        map.numbered += 1;
        map.numbered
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
    pub(crate) fn remove(
        &self,
        findings: &Findings,
        allocation: &Arc<Allocation>,
        site: Site,
    ) -> bool {
        if allocation.freed_at.set(site).is_err() {
            return false;
        }
        let mut map = self.write();
        map.live.remove(&allocation.address.0);
        if allocation.kind == AllocationKind::Runtime {
            return true;
        }
        map.locks.remove(&(allocation.host_address, allocation.number));
        let freed = &mut map.freed[usize::from(allocation.is_hips())];
        freed.held.push_back(allocation.clone());
        freed.bytes += allocation.size;
        while freed.held.len() > QUARANTINE_COUNT
            || freed.bytes > QUARANTINE_BYTES && freed.held.len() > 1
        {
            let Some(oldest) = freed.held.pop_front() else { break };
            freed.bytes -= oldest.size;
            findings.end_quarantine("memory", oldest.is_hips());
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
