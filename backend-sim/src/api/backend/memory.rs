//! Simulated memory. Each is live until its drop, so freeing it cannot fail.

use std::sync::{Arc, Mutex};

use doorbell::{Address, AgentId, Error, ErrorKind, Memory, Permission, Reservation, Result};
use doorbell_host::lock;

use super::site::here;
use crate::base::Site;
use crate::event::AllocationKind;
use crate::runtime::Machine;
use crate::state::Allocation;

/// Memory of a [`Sim`](crate::Sim).
#[derive(Debug)]
pub struct SimMemory {
    machine: Arc<Machine>,
    allocation: Arc<Allocation>,
    /// Held for each read or write, so that safe code cannot race. Aliases share one.
    host: Arc<Mutex<()>>,
    _reservation: Option<Arc<Reserved>>,
}

/// Reserved addresses of a [`Sim`](crate::Sim).
#[derive(Debug)]
pub struct SimReservation(Arc<Reserved>);

#[derive(Debug)]
struct Reserved {
    machine: Arc<Machine>,
    address: Address,
    size: usize,
}

/// Device memory of a [`Sim`](crate::Sim) that has no address.
#[derive(Debug)]
pub struct SimBacking {
    machine: Arc<Machine>,
    handle: u64,
    size: usize,
    host: Arc<Mutex<()>>,
}

impl SimMemory {
    pub(super) fn new(machine: &Arc<Machine>, allocation: Arc<Allocation>) -> Self {
        Self { machine: machine.clone(), allocation, host: Arc::default(), _reservation: None }
    }

    #[track_caller]
    fn access(&self, offset: usize, size: usize, write: bool, touch: impl FnOnce()) -> Result<()> {
        let in_turn = || {
            let _turn = lock(&self.host);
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
            )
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
}

impl Drop for SimMemory {
    fn drop(&mut self) {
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
        Self(Arc::new(Reserved { machine: machine.clone(), address, size }))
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
        let _ = self.machine.mappings.free_reservation(self.address, self.size as u64);
    }
}

impl SimBacking {
    pub(super) fn new(machine: &Arc<Machine>, handle: u64, size: usize) -> Self {
        Self { machine: machine.clone(), handle, size, host: Arc::default() }
    }
}

impl Drop for SimBacking {
    fn drop(&mut self) {
        let _ = self.machine.mappings.release_backing(self.handle);
    }
}
