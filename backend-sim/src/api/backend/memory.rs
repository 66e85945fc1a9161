//! Simulated memory. Each is live until its drop, so freeing it cannot fail.

use std::sync::Arc;

use doorbell::{Address, AgentId, Error, ErrorKind, Memory, Permission, Reservation, Result};
use doorbell_host::{Hidden, OsThreadLock};

use super::site::{here, hold_back};
use crate::base::Site;
use crate::event::AllocationKind;
use crate::runtime::Machine;
use crate::state::Allocation;

/// Memory of a [`Sim`](crate::Sim).
#[derive(Debug)]
pub struct SimMemory {
    machine: Arc<Machine>,
    allocation: Arc<Allocation>,
    /// Held for each access, atomic or not, so that safe code cannot race. Aliases share one.
    host: Arc<OsThreadLock>,
    _reservation: Option<Arc<Reserved>>,
    dropping: Hidden,
}

/// Reserved addresses of a [`Sim`](crate::Sim).
#[derive(Debug)]
pub struct SimReservation(Arc<Reserved>);

#[derive(Debug)]
struct Reserved {
    machine: Arc<Machine>,
    address: Address,
    size: usize,
    dropping: Hidden,
}

/// Device memory of a [`Sim`](crate::Sim) that has no address.
#[derive(Debug)]
pub struct SimBacking {
    machine: Arc<Machine>,
    handle: u64,
    size: usize,
    host: Arc<OsThreadLock>,
    dropping: Hidden,
}

impl SimMemory {
    pub(super) fn new(machine: &Arc<Machine>, allocation: Arc<Allocation>) -> Self {
        Self {
            machine: machine.clone(),
            allocation,
            host: Arc::default(),
            _reservation: None,
            dropping: Hidden::default(),
        }
    }

    fn block_at(&self, offset: usize) -> Result<Address> {
        if offset >= self.size() {
            let why = format!("byte {offset} is outside {}", self.allocation);
            return Err(Error::new(ErrorKind::InvalidArgument, "find a block", why));
        }
        Ok(self.address().offset(offset as u64))
    }

    #[track_caller]
    fn access(&self, offset: usize, size: usize, write: bool, touch: impl FnOnce()) -> Result<()> {
        let in_turn = || {
            let _turn = self.host.lock();
            touch();
        };
        here(|site| {
            self.machine.host_access.access(
                &self.allocation,
                offset as u64,
                size as u64,
                write,
                site,
                in_turn,
            )?;
            hold_back(&self.machine, site);
            Ok(())
        })
    }
}

impl Memory for SimMemory {
    fn address(&self) -> Address {
        self.allocation.address
    }

    fn size(&self) -> usize {
        self.allocation.size as usize
    }

    fn allow_access(&self, agents: &[AgentId]) -> Result<()> {
        here(|site| self.machine.allocations.allow_access(self.address(), agents, false, site))
    }

    fn set_access(&self, agent: AgentId, permission: Permission) -> Result<()> {
        here(|site| {
            self.machine.mappings.set_access(
                self.address(),
                self.allocation.size,
                &[(agent, permission)],
                site,
            )
        })
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.access(offset, bytes.len(), false, || {
            self.allocation.contents().read(offset as u64, bytes)
        })
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.access(offset, bytes.len(), true, || {
            self.allocation.contents().write(offset as u64, bytes)
        })
    }

    fn atomic_load(&self, offset: usize) -> Result<u64> {
        let _hidden = Hidden::now();
        let _turn = self.host.lock();
        here(|site| self.machine.host_access.exchange(&self.allocation, offset as u64, None, site))
    }

    fn atomic_exchange(&self, offset: usize, value: u64) -> Result<u64> {
        let _hidden = Hidden::now();
        let (allocation, offset) = (&self.allocation, offset as u64);
        let _turn = self.host.lock();
        here(|site| self.machine.host_access.exchange(allocation, offset, Some(value), site))
    }

    fn declare_block(&self, offset: usize, size: usize) -> Result<()> {
        here(|site| self.machine.blocks.declare(self.block_at(offset)?, size as u64, site))
    }

    fn release_block(&self, offset: usize) -> Result<()> {
        here(|site| self.machine.blocks.release(self.block_at(offset)?, site))
    }
}

impl Drop for SimMemory {
    fn drop(&mut self) {
        self.dropping.begin();
        let (machine, allocation) = (&self.machine, &self.allocation);
        match allocation.kind {
            AllocationKind::Locked => {
                machine.allocations.unlock(allocation.host_address, Site::Unknown)
            }
            AllocationKind::Mapping => {
                _ = machine.mappings.unmap(allocation.address, allocation.size, Site::Unknown)
            }
            _ => _ = machine.allocations.free(allocation.address, Site::Unknown),
        }
    }
}

impl SimReservation {
    pub(super) fn new(machine: &Arc<Machine>, address: Address, size: usize) -> Self {
        Self(Arc::new(Reserved {
            machine: machine.clone(),
            address,
            size,
            dropping: Hidden::default(),
        }))
    }

    pub(super) fn map(
        &self,
        machine: &Arc<Machine>,
        offset: usize,
        backing: &SimBacking,
        site: Site,
    ) -> Result<SimMemory> {
        let refuse = |why| Err(Error::new(ErrorKind::InvalidArgument, "map memory", why));
        if !Arc::ptr_eq(machine, &self.0.machine) || !Arc::ptr_eq(machine, &backing.machine) {
            return refuse("the reservation or backing is another simulator's".to_owned());
        } else if offset >= self.0.size {
            return refuse(format!(
                "the offset {offset} is outside the reservation of {} bytes",
                self.0.size
            ));
        }
        let allocation = machine.mappings.map(
            self.0.address.offset(offset as u64),
            backing.size as u64,
            backing.handle,
            site,
        )?;
        Ok(SimMemory {
            machine: machine.clone(),
            allocation,
            host: backing.host.clone(),
            _reservation: Some(self.0.clone()),
            dropping: Hidden::default(),
        })
    }
}

impl Reservation for SimReservation {
    fn address(&self) -> Address {
        self.0.address
    }

    fn size(&self) -> usize {
        self.0.size
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.dropping.begin();
        let _ = self.machine.mappings.free_reservation(self.address, self.size as u64);
    }
}

impl SimBacking {
    pub(super) fn new(machine: &Arc<Machine>, handle: u64, size: usize) -> Self {
        Self {
            machine: machine.clone(),
            handle,
            size,
            host: Arc::default(),
            dropping: Hidden::default(),
        }
    }
}

impl Drop for SimBacking {
    fn drop(&mut self) {
        self.dropping.begin();
        let _ = self.machine.mappings.release_backing(self.handle);
    }
}
