//! Virtual memory: addresses and backing that are managed apart, with ROCr's errors.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use doorbell::{Address, AgentId, Capability, Error, Permission, PoolId, Result, Status};

use super::allocation::Storage;
use super::raw::{Bytes, PAGE, Pages};
use super::topology::{CPU, bit};
use super::{Allocation, AllocationKind, Machine, Site, invalid, out_of_resources};
use crate::host::lock;
use crate::observe::Event;

/// Device memory with no address.
#[derive(Debug)]
pub struct Backing {
    /// Its name in the C API. It is never zero.
    pub handle: u64,
    /// Where it came from.
    pub pool: PoolId,
    /// Whether it was asked for as pinned.
    pub pinned: bool,
    owner: AgentId,
    contents: Pages,
    /// Gone once it is released, since quarantined mappings outlast it.
    file: Mutex<Option<OwnedFd>>,
    made_at: Site,
}

impl Backing {
    pub(super) fn contents(&self) -> Bytes<'_> {
        self.contents.bytes()
    }
}

struct Reservation {
    size: u64,
    pages: Pages,
    made_at: Site,
}

/// A backing, with how many handles and mappings keep it.
struct Counted {
    backing: Arc<Backing>,
    handles: u32,
    mappings: u32,
}

#[derive(Default)]
pub(super) struct VirtualMemory {
    reservations: BTreeMap<u64, Reservation>,
    backings: BTreeMap<u64, Counted>,
    mappings: BTreeMap<u64, Arc<Allocation>>,
    numbered: u64,
}

fn unknown(operation: &'static str, message: String) -> Error {
    invalid(operation, message).with_status(Status::INVALID_ALLOCATION)
}

impl VirtualMemory {
    fn reservation(&self, address: Address, size: u64) -> Option<&Reservation> {
        let (start, reservation) = self.reservations.range(..=address.0).next_back()?;
        (size > 0 && (address.0 - start).checked_add(size)? <= reservation.size)
            .then_some(reservation)
    }

    /// The adjoining mappings that make up exactly this range.
    fn run(
        &self,
        operation: &'static str,
        address: Address,
        size: u64,
    ) -> Result<Vec<Arc<Allocation>>> {
        let (mut run, mut covered) = (Vec::new(), 0);
        while covered < size {
            let next = self
                .mappings
                .get(&address.offset(covered).0)
                .filter(|it| it.size <= size - covered);
            let mapping = next.ok_or_else(|| {
                unknown(operation, format!("{size} bytes at {address} are not whole mappings"))
            })?;
            covered += mapping.size;
            run.push(mapping.clone());
        }
        Ok(run)
    }
}

impl Machine {
    fn check_virtual_memory(&self, operation: &'static str, size: u64) -> Result<()> {
        self.require(CPU, Capability::VirtualMemory)
            .map_err(|error| error.with_status(Status::INVALID_ARGUMENT))?;
        if size == 0 || !size.is_multiple_of(PAGE) {
            return Err(invalid(
                operation,
                format!("the size {size} is not a positive multiple of {PAGE}"),
            ));
        }
        Ok(())
    }

    /// Reserves addresses, at `hint` if that is free. An `alignment` of 0 means a page.
    pub fn reserve(&self, size: u64, hint: Address, alignment: u64, site: Site) -> Result<Address> {
        const OPERATION: &str = "reserve addresses";
        self.check_virtual_memory(OPERATION, size)?;
        let alignment = alignment.max(PAGE);
        if !alignment.is_power_of_two() {
            return Err(invalid(
                OPERATION,
                format!("the alignment {alignment} is no power of two"),
            ));
        }
        let pages = Pages::inaccessible(hint.0, size.saturating_add(alignment))
            .map_err(|error| out_of_resources(OPERATION, &error))?;
        let address = pages.address().next_multiple_of(alignment);
        lock(&self.virtual_memory)
            .reservations
            .insert(address, Reservation { size, pages, made_at: site });
        Ok(Address(address))
    }

    /// The start and size of the reservation that holds `address`.
    pub fn find_reservation(&self, address: Address) -> Option<(Address, u64)> {
        let state = lock(&self.virtual_memory);
        let (&start, reservation) = state.reservations.range(..=address.0).next_back()?;
        (address.0 - start < reservation.size).then_some((Address(start), reservation.size))
    }

    /// Ends a reservation, which must have no mappings left.
    pub fn free_reservation(&self, address: Address, size: u64) -> Result<()> {
        const OPERATION: &str = "free addresses";
        let mut state = lock(&self.virtual_memory);
        match state.reservations.get(&address.0).map(|reservation| reservation.size) {
            _ if size == 0 => Err(invalid(OPERATION, "the size is zero")),
            None => Err(unknown(OPERATION, format!("{address} is not the start of a reservation"))),
            Some(whole) if whole != size => {
                Err(invalid(OPERATION, format!("the reservation has {whole} bytes, not {size}")))
            }
            Some(_) if state.mappings.range(address.0..address.0 + size).next().is_some() => {
                Err(invalid(OPERATION, "part of it is still mapped")
                    .with_status(Status::RESOURCE_FREE))
            }
            Some(_) => {
                state.reservations.remove(&address.0);
                Ok(())
            }
        }
    }

    /// Takes memory from a GPU's pool, with one handle to it.
    pub fn create_backing(
        &self,
        pool: PoolId,
        size: u64,
        pinned: bool,
        site: Site,
    ) -> Result<Arc<Backing>> {
        const OPERATION: &str = "create backing";
        self.check_virtual_memory(OPERATION, size)?;
        let owner =
            self.pool(pool).map_err(|error| error.with_status(Status::INVALID_ARGUMENT))?.owner;
        if owner == CPU {
            return Err(invalid(OPERATION, format!("{pool} is not a GPU's")));
        }
        self.charge(pool, size)?;
        let made =
            Pages::file(size).and_then(|file| Ok((Pages::of_file(&file, size, true)?, file)));
        let (contents, file) = made.map_err(|error| {
            self.refund(owner, size);
            out_of_resources(OPERATION, &error)
        })?;
        let mut state = lock(&self.virtual_memory);
        state.numbered += 1;
        let (handle, file) = (state.numbered, Some(file).into());
        let backing =
            Arc::new(Backing { handle, pool, pinned, owner, contents, file, made_at: site });
        state
            .backings
            .insert(handle, Counted { backing: backing.clone(), handles: 1, mappings: 0 });
        Ok(backing)
    }

    /// The backing with this handle, if one is held.
    pub fn backing(&self, handle: u64) -> Result<Arc<Backing>> {
        let state = lock(&self.virtual_memory);
        let held = state.backings.get(&handle).filter(|it| it.handles > 0);
        held.map(|it| it.backing.clone())
            .ok_or_else(|| unknown("find backing", format!("{handle:#x} is no live handle")))
    }

    /// Takes another handle to the backing of the mapping that starts at `address`.
    pub fn retain_backing(&self, address: Address) -> Result<u64> {
        let mut state = lock(&self.virtual_memory);
        let Some(Storage::Mapping(backing)) = state.mappings.get(&address.0).map(|it| &it.storage)
        else {
            return Err(unknown(
                "retain backing",
                format!("{address} is not the start of a mapping"),
            ));
        };
        let handle = backing.handle;
        state.backings.entry(handle).and_modify(|it| it.handles += 1);
        Ok(handle)
    }

    /// Gives up one handle. The memory goes with the last handle and mapping.
    pub fn release_backing(&self, handle: u64) -> Result<()> {
        self.backing(handle)?;
        self.count_down(handle, |it| it.handles = it.handles.saturating_sub(1));
        Ok(())
    }

    fn count_down(&self, handle: u64, change: impl FnOnce(&mut Counted)) {
        let mut state = lock(&self.virtual_memory);
        let Some(counted) = state.backings.get_mut(&handle) else { return };
        change(counted);
        if counted.handles + counted.mappings == 0 {
            let backing = counted.backing.clone();
            state.backings.remove(&handle);
            drop(state);
            let size = backing.contents.size();
            if let Some(file) = lock(&backing.file).take() {
                let hole =
                    rustix::fs::FallocateFlags::PUNCH_HOLE | rustix::fs::FallocateFlags::KEEP_SIZE;
                // Failing to return the pages early costs only memory.
                let _ = rustix::fs::fallocate(file, hole, 0, size);
            }
            self.refund(backing.owner, size);
            let start = backing.contents.address();
            self.emit(Site::Unknown, Event::BackingReleased(start..start + size));
        }
    }

    /// Maps all of a backing inside one reservation, with access for nobody.
    pub fn map(
        &self,
        address: Address,
        size: u64,
        handle: u64,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        const OPERATION: &str = "map memory";
        let backing =
            self.backing(handle).map_err(|error| error.with_status(Status::INVALID_ARGUMENT))?;
        let mut state = lock(&self.virtual_memory);
        if size != backing.contents.size() {
            return Err(invalid(
                OPERATION,
                format!("the backing has {} bytes, not {size}", backing.contents.size()),
            ));
        }
        if state.reservation(address, size).is_none() || !address.0.is_multiple_of(PAGE) {
            return Err(invalid(
                OPERATION,
                format!("{size} bytes at {address} are not whole pages of one reservation"),
            ));
        }
        if state
            .mappings
            .range(..address.0 + size)
            .next_back()
            .is_some_and(|(start, it)| start + it.size > address.0)
        {
            return Err(invalid(OPERATION, format!("{size} bytes at {address} overlap a mapping")));
        }
        let (pool, owner) = (backing.pool, backing.owner);
        let mut mapping = Allocation::new(
            AllocationKind::Mapping,
            address.0,
            size,
            owner,
            Storage::Mapping(backing),
            site,
        );
        (mapping.pool, mapping.coarse) = (Some(pool), self.pool(pool)?.flags.coarse_grained);
        mapping.grant_only(0);
        let mapping = self.insert(mapping);
        state.mappings.insert(address.0, mapping.clone());
        state.backings.entry(handle).and_modify(|it| it.mappings += 1);
        Ok(mapping)
    }

    /// Unmaps one mapping, or several that adjoin.
    pub fn unmap(&self, address: Address, size: u64, site: Site) -> Result<()> {
        const OPERATION: &str = "unmap memory";
        if size == 0 {
            return Err(invalid(OPERATION, "the size is zero"));
        }
        let mut state = lock(&self.virtual_memory);
        let run = state.run(OPERATION, address, size)?;
        for mapping in &run {
            if let Some(reservation) = state.reservation(mapping.address, mapping.size) {
                let hidden = reservation.pages.overlay(mapping.address.0, mapping.size, None);
                hidden.map_err(|error| out_of_resources(OPERATION, &error))?;
            }
            state.mappings.remove(&mapping.address.0);
        }
        drop(state);
        for mapping in &run {
            if let (true, Storage::Mapping(backing)) =
                (self.remove(mapping, site), &mapping.storage)
            {
                self.count_down(backing.handle, |it| it.mappings -= 1);
            }
        }
        Ok(())
    }

    /// Sets permissions on one mapping, or several that adjoin.
    pub fn set_access(
        &self,
        address: Address,
        size: u64,
        grants: &[(AgentId, Permission)],
        site: Site,
    ) -> Result<()> {
        const OPERATION: &str = "set access";
        grants.iter().try_for_each(|grant| self.check_agent(grant.0, OPERATION))?;
        let state = lock(&self.virtual_memory);
        let reservation = state.reservation(address, size);
        let reservation = reservation.ok_or_else(|| {
            invalid(OPERATION, format!("{size} bytes at {address} are not reserved"))
        })?;
        let mut revoked = Vec::new();
        for mapping in state.run(OPERATION, address, size)? {
            for &(agent, permission) in grants {
                let (reads, writes) = (permission as u8 & 1 != 0, permission as u8 & 2 != 0);
                if let (CPU, Storage::Mapping(backing)) = (agent, &mapping.storage) {
                    let file = lock(&backing.file);
                    let view = file.as_ref().filter(|_| reads || writes).map(|file| (file, writes));
                    let shown = reservation.pages.overlay(mapping.address.0, mapping.size, view);
                    shown.map_err(|error| out_of_resources(OPERATION, &error))?;
                }
                if permission == Permission::None && mapping.allows(agent, false) {
                    revoked.push((mapping.clone(), bit(agent)));
                }
                for (set, on) in [(&mapping.readers, reads), (&mapping.writers, writes)] {
                    if on {
                        set.fetch_or(bit(agent), SeqCst)
                    } else {
                        set.fetch_and(!bit(agent), SeqCst)
                    };
                }
            }
        }
        drop(state);
        for (allocation, agents) in &revoked {
            self.emit(site, Event::Revoked { allocation, agents: *agents });
        }
        Ok(())
    }

    /// The reservations and backings that are still held.
    pub(super) fn live_virtual_memory(&self) -> Vec<(String, Site)> {
        let state = lock(&self.virtual_memory);
        let reservations = state
            .reservations
            .values()
            .map(|it| (format!("a reservation of {} bytes", it.size), it.made_at));
        let backings = state.backings.values().map(|Counted { backing, .. }| {
            (
                format!("backing {} ({} bytes)", backing.handle, backing.contents.size()),
                backing.made_at,
            )
        });
        reservations.chain(backings).collect()
    }
}
