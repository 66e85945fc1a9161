//! Virtual memory: addresses and backing that are managed apart, with ROCr's errors.

use std::sync::Arc;

use doorbell::{Address, AgentId, Capability, Error, Permission, PoolId, Result, Status};
use doorbell_host::lock;
use doorbell_isa::WrittenMap;

use super::lifetime::{charge, retire};
use crate::base::pages::{PAGE, Pages, Window};
use crate::base::{CPU, Checks, Site, bit, invalid, out_of_resources};
use crate::device::Link;
use crate::event::{AllocationKind, Event};
use crate::sink::Origin;
use crate::state::{Allocation, Backing, Counted, Reservation, Storage};

/// Reserves addresses, and maps backings to them.
pub struct Mappings {
    pub(super) link: Arc<Link>,
}

fn unknown(operation: &'static str, message: String) -> Error {
    invalid(operation, message).with_status(Status::INVALID_ALLOCATION)
}

fn not_whole(operation: &'static str, address: Address, size: u64) -> Error {
    unknown(operation, format!("{size} bytes at {address} are not whole mappings"))
}

impl Mappings {
    fn check_virtual_memory(&self, operation: &'static str, size: u64) -> Result<()> {
        self.link
            .state
            .topology
            .require(CPU, Capability::VirtualMemory)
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
        let pages = Window::inaccessible(hint.0, size.saturating_add(alignment))
            .map_err(|error| out_of_resources(OPERATION, &error))?;
        let address = pages.address().next_multiple_of(alignment);
        self.link
            .state
            .virtual_memory
            .tables()
            .reservations
            .insert(address, Reservation { size, pages, made_at: site });
        Ok(Address(address))
    }

    /// Ends a reservation, which must have no mappings left.
    pub fn free_reservation(&self, address: Address, size: u64) -> Result<()> {
        const OPERATION: &str = "free addresses";
        let mut tables = self.link.state.virtual_memory.tables();
        match tables.reservations.get(&address.0).map(|reservation| reservation.size) {
            _ if size == 0 => Err(invalid(OPERATION, "the size is zero")),
            None => Err(unknown(OPERATION, format!("{address} is not the start of a reservation"))),
            Some(whole) if whole != size => {
                Err(invalid(OPERATION, format!("the reservation has {whole} bytes, not {size}")))
            }
            Some(_) if tables.mappings.range(address.0..address.0 + size).next().is_some() => {
                Err(invalid(OPERATION, "part of it is still mapped")
                    .with_status(Status::RESOURCE_FREE))
            }
            Some(_) => {
                tables.reservations.remove(&address.0);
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
        let owner = self
            .link
            .state
            .topology
            .pool(pool)
            .map_err(|error| error.with_status(Status::INVALID_ARGUMENT))?
            .owner;
        if owner == CPU {
            return Err(invalid(OPERATION, format!("{pool} is not a GPU's")));
        }
        charge(&self.link.state, pool, size)?;
        let (contents, file) = Pages::in_file(size).map_err(|error| {
            self.link.state.memory.refund(owner, size);
            out_of_resources(OPERATION, &error)
        })?;
        let mut tables = self.link.state.virtual_memory.tables();
        tables.numbered += 1;
        let (handle, file) = (tables.numbered, Some(file).into());
        let is_checked = self.link.state.config.checks == Checks::All;
        let written = is_checked.then(|| Arc::new(WrittenMap::new(size)));
        let backing = Arc::new(Backing {
            handle,
            pool,
            pinned,
            owner,
            contents,
            written,
            file,
            made_at: site,
        });
        tables
            .backings
            .insert(handle, Counted { backing: backing.clone(), handles: 1, mappings: 0 });
        Ok(backing)
    }

    /// The backing with this handle, if one is held.
    pub fn backing(&self, handle: u64) -> Result<Arc<Backing>> {
        let tables = self.link.state.virtual_memory.tables();
        let held = tables.backings.get(&handle).filter(|it| it.handles > 0);
        held.map(|it| it.backing.clone())
            .ok_or_else(|| unknown("find backing", format!("{handle:#x} is no live handle")))
    }

    /// Takes another handle to the backing of the mapping that starts at `address`.
    pub fn retain_backing(&self, address: Address) -> Result<u64> {
        let mut tables = self.link.state.virtual_memory.tables();
        let Some(Storage::Mapping(backing)) = tables.mappings.get(&address.0).map(|it| &it.storage)
        else {
            return Err(unknown(
                "retain backing",
                format!("{address} is not the start of a mapping"),
            ));
        };
        let handle = backing.handle;
        tables.backings.entry(handle).and_modify(|it| it.handles += 1);
        Ok(handle)
    }

    /// Gives up one handle. The memory goes with the last handle and mapping.
    pub fn release_backing(&self, handle: u64) -> Result<()> {
        self.backing(handle)?;
        self.count_down(handle, |it| it.handles = it.handles.saturating_sub(1));
        Ok(())
    }

    fn count_down(&self, handle: u64, change: impl FnOnce(&mut Counted)) {
        let mut tables = self.link.state.virtual_memory.tables();
        let Some(counted) = tables.backings.get_mut(&handle) else { return };
        change(counted);
        if counted.handles + counted.mappings == 0 {
            let backing = counted.backing.clone();
            tables.backings.remove(&handle);
            drop(tables);
            let size = backing.contents.size();
            if let Some(file) = lock(&backing.file).take() {
                let hole =
                    rustix::fs::FallocateFlags::PUNCH_HOLE | rustix::fs::FallocateFlags::KEEP_SIZE;
                // Failing to return the pages early costs only memory.
                let _ = rustix::fs::fallocate(file, hole, 0, size);
            }
            self.link.state.memory.refund(backing.owner, size);
            let start = backing.contents.address();
            self.link
                .sink
                .emit(Origin::Call(Site::Unknown), || Event::BackingReleased(start..start + size));
        }
    }

    /// Maps the first `size` bytes of a backing inside one reservation, with access for nobody.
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
        let mut tables = self.link.state.virtual_memory.tables();
        if size > backing.contents.size() {
            return Err(invalid(
                OPERATION,
                format!("the backing has only {} bytes, not {size}", backing.contents.size()),
            ));
        }
        if tables.reservation(address, size).is_none() || !(address.0 | size).is_multiple_of(PAGE) {
            return Err(invalid(
                OPERATION,
                format!("{size} bytes at {address} are not whole pages of one reservation"),
            ));
        }
        if tables
            .mappings
            .range(..address.0 + size)
            .next_back()
            .is_some_and(|(start, it)| start + it.size > address.0)
        {
            return Err(invalid(OPERATION, format!("{size} bytes at {address} overlap a mapping")));
        }
        let (pool, owner, written) = (backing.pool, backing.owner, backing.written.clone());
        let mut mapping = Allocation::new(
            AllocationKind::Mapping,
            address.0,
            size,
            owner,
            Storage::Mapping(backing),
            site,
        );
        (mapping.pool, mapping.region.coarse) =
            (Some(pool), self.link.state.topology.pool(pool)?.flags.coarse_grained);
        mapping.written = written;
        mapping.grant_only(0);
        let mapping = self.link.state.memory.insert(mapping);
        tables.mappings.insert(address.0, mapping.clone());
        tables.backings.entry(handle).and_modify(|it| it.mappings += 1);
        Ok(mapping)
    }

    /// Unmaps one mapping, or several that adjoin.
    pub fn unmap(&self, address: Address, size: u64, site: Site) -> Result<()> {
        const OPERATION: &str = "unmap memory";
        if size == 0 {
            return Err(invalid(OPERATION, "the size is zero"));
        }
        let mut tables = self.link.state.virtual_memory.tables();
        let run = tables.run(address, size).ok_or_else(|| not_whole(OPERATION, address, size))?;
        for mapping in &run {
            if let Some(reservation) = tables.reservation(mapping.address, mapping.size) {
                let hidden = reservation.pages.overlay(mapping.address.0, mapping.size, None);
                hidden.map_err(|error| out_of_resources(OPERATION, &error))?;
            }
            tables.mappings.remove(&mapping.address.0);
        }
        drop(tables);
        for mapping in &run {
            if let (true, Storage::Mapping(backing)) =
                (retire(&self.link, mapping, site), &mapping.storage)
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
        grants
            .iter()
            .try_for_each(|grant| self.link.state.topology.check_agent(grant.0, OPERATION))?;
        let tables = self.link.state.virtual_memory.tables();
        let reservation = tables.reservation(address, size);
        let reservation = reservation.ok_or_else(|| {
            invalid(OPERATION, format!("{size} bytes at {address} are not reserved"))
        })?;
        let mut revoked = Vec::new();
        for mapping in
            tables.run(address, size).ok_or_else(|| not_whole(OPERATION, address, size))?
        {
            for &(agent, permission) in grants {
                let (reads, writes) = (permission as u8 & 1 != 0, permission as u8 & 2 != 0);
                if let (CPU, Storage::Mapping(backing)) = (agent, &mapping.storage) {
                    // The host's stores are not seen.
                    backing.written.iter().filter(|_| writes).for_each(|it| it.mark_all());
                    let file = lock(&backing.file);
                    let view = file.as_ref().filter(|_| reads || writes).map(|file| (file, writes));
                    let shown = reservation.pages.overlay(mapping.address.0, mapping.size, view);
                    shown.map_err(|error| out_of_resources(OPERATION, &error))?;
                }
                if permission == Permission::None && mapping.allows(agent, false) {
                    revoked.push((mapping.clone(), bit(agent)));
                }
                mapping.permit(bit(agent), permission);
            }
        }
        drop(tables);
        for (allocation, agents) in &revoked {
            self.link.sink.emit(Origin::Call(site), || Event::Revoked {
                region: allocation.region,
                agents: *agents,
            });
        }
        Ok(())
    }
}
