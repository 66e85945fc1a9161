//! Memory of a runtime's, and which GPUs may use it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::lock::{Mutex, lock};
use crate::{Address, AgentId, Error, ErrorKind, Memory, PoolId, Result, Runtime};

pub(super) struct Allocation<R: Runtime> {
    pub(super) address: Address,
    /// What was asked for. [`Memory::size`] is safe to implement, so it is not trusted.
    pub(super) size: usize,
    source: Source<R>,
}

enum Source<R: Runtime> {
    /// `first` has had access from the start, so it needs no lock.
    Pool { memory: R::Memory, on_host: bool, first: AgentId, granted: Mutex<Granted> },
    /// Whoever made it has granted access.
    Adopted(R::Memory),
    /// The variables of an executable, which only its own GPU reaches.
    Code { executable: R::Executable, gpu: AgentId, copies: CopyLock },
}

/// Any number of buffers may name one variable, so no borrow keeps two threads' copies apart. A
/// copy holds this from its look for conflicting work until it is on record itself.
pub(super) struct CopyLock {
    /// A copy between two modules locks the lower number first.
    pub(super) number: u64,
    pub(super) mutex: Mutex<()>,
}

type Granted = SmallVec<[AgentId; 2]>;

/// A pool, with what an allocation must know of it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) pool: PoolId,
    pub(super) owner: AgentId,
    pub(super) on_host: bool,
}

impl<R: Runtime> Allocation<R> {
    /// Memory that `gpu` may use.
    #[track_caller]
    pub(super) fn new(runtime: &R, place: Place, size: usize, gpu: AgentId) -> Result<Arc<Self>> {
        let Place { pool, owner, on_host } = place;
        let memory = runtime.allocate(pool, size.max(1))?;
        let first = if on_host { gpu } else { owner };
        if on_host {
            memory.allow_access(&[gpu])?;
        }
        let (address, granted) = (memory.address(), Mutex::new(smallvec::smallvec![first]));
        let source = Source::Pool { memory, on_host, first, granted };
        let allocation = Self { address, size, source };
        allocation.grant(gpu)?;
        Ok(Arc::new(allocation))
    }

    pub(super) fn adopted(memory: R::Memory) -> Arc<Self> {
        let (address, size) = (memory.address(), memory.size());
        Arc::new(Self { address, size, source: Source::Adopted(memory) })
    }

    /// Its variables may be at any address.
    pub(super) fn code(executable: R::Executable, gpu: AgentId) -> Arc<Self> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let copies = CopyLock { number, mutex: Mutex::new(()) };
        let source = Source::Code { executable, gpu, copies };
        Arc::new(Self { address: Address::NULL, size: usize::MAX, source })
    }

    pub(super) fn memory(&self) -> Option<&R::Memory> {
        match &self.source {
            Source::Pool { memory, .. } | Source::Adopted(memory) => Some(memory),
            Source::Code { .. } => None,
        }
    }

    /// The memory, if the host reads and writes it in place.
    pub(super) fn on_host(&self) -> Option<&R::Memory> {
        match &self.source {
            Source::Pool { memory, on_host: true, .. } => Some(memory),
            _ => None,
        }
    }

    pub(super) fn executable(&self) -> Option<&R::Executable> {
        match &self.source {
            Source::Code { executable, .. } => Some(executable),
            _ => None,
        }
    }

    pub(super) fn copy_lock(&self) -> Option<&CopyLock> {
        match &self.source {
            Source::Code { copies, .. } => Some(copies),
            _ => None,
        }
    }

    pub(super) fn offset_of(&self, address: Address) -> usize {
        (address.0 - self.address.0) as usize
    }

    /// Adds `gpu` to the agents that have access.
    #[track_caller]
    pub(super) fn grant(&self, gpu: AgentId) -> Result<()> {
        match &self.source {
            Source::Pool { memory, first, granted, .. } if *first != gpu => {
                let mut granted = lock(granted);
                if !granted.contains(&gpu) {
                    let mut agents = granted.clone();
                    agents.push(gpu);
                    memory.allow_access(&agents)?;
                    *granted = agents;
                }
                Ok(())
            }
            Source::Code { gpu: owner, .. } if *owner != gpu => {
                let message = format!("it is loaded on {owner}, which {gpu} cannot reach");
                Err(Error::new(ErrorKind::AccessDenied, "use a global variable", message))
            }
            _ => Ok(()),
        }
    }
}
