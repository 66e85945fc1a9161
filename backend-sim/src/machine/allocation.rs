//! One range of addresses that GPUs can be given.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use doorbell::{Address, AgentId, Permission, PoolId};
use doorbell_isa::WrittenMap;

use super::arena::Block;
use super::raw::{Bytes, Pages};
use super::topology::{CPU, bit};
use super::{Backing, Site};

/// How an [`Allocation`] came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationKind {
    /// From a pool.
    Pool,
    /// Host memory that was pinned.
    Locked,
    /// Virtual memory.
    Mapping,
    /// A loaded code object.
    Code,
    /// Signals and queues.
    Runtime,
}

/// What keeps an allocation's addresses and contents valid.
pub(super) enum Storage {
    Block(Block),
    Pages(Arc<Pages>),
    Mapping(Arc<Backing>),
    /// A variable of finalized HSAIL, whose address is good on the host too.
    Native {
        _library: Arc<crate::hsail::Library>,
    },
    Locked {
        host: u64,
        addresses: Pages,
        _owner: Option<Vec<u8>>,
    },
}

/// Memory with an address. Whoever holds one can touch its contents safely, even after it is freed.
pub struct Allocation {
    /// Counts up from 1 in order of creation, so that reports do not depend on addresses.
    pub(crate) number: u64,
    /// How it came to be.
    pub kind: AllocationKind,
    /// The first byte, as GPUs see it.
    pub address: Address,
    /// The size that was asked for.
    pub size: u64,
    /// The pool that it came from, if any.
    pub pool: Option<PoolId>,
    /// Whose memory it is.
    pub owner: AgentId,
    /// Whether it is coherent only at fences.
    pub coarse: bool,
    /// For `hsa_amd_pointer_info_set_userdata`.
    pub user_data: AtomicU64,
    /// One bit for each agent.
    pub(super) readers: AtomicU64,
    pub(super) writers: AtomicU64,
    /// How many locks of a range have yet to be undone.
    pub(super) locks: AtomicU64,
    /// Only for memory that the host cannot write unseen.
    pub(crate) written: Option<Arc<WrittenMap>>,
    /// The host wrote this device memory over the bus, and has not read it back.
    pub(crate) unflushed: AtomicBool,
    pub(crate) made_at: Site,
    pub(crate) freed_at: OnceLock<Site>,
    pub(super) storage: Storage,
}

impl Allocation {
    /// With no number yet, and open to its owner alone.
    pub(super) fn new(
        kind: AllocationKind,
        address: u64,
        size: u64,
        owner: AgentId,
        storage: Storage,
        site: Site,
    ) -> Self {
        Self {
            number: 0,
            kind,
            address: Address(address),
            size,
            pool: None,
            owner,
            coarse: true,
            user_data: AtomicU64::new(0),
            readers: AtomicU64::new(bit(owner)),
            writers: AtomicU64::new(bit(owner)),
            locks: AtomicU64::new(1),
            written: None,
            unflushed: AtomicBool::new(false),
            made_at: site,
            freed_at: OnceLock::new(),
            storage,
        }
    }

    pub(crate) fn contents(&self) -> Bytes<'_> {
        let all = match &self.storage {
            Storage::Block(block) => block.contents(),
            Storage::Pages(pages) => pages.bytes(),
            Storage::Mapping(backing) => backing.contents(),
            // SAFETY: the variable is in the library, which stays open.
            Storage::Native { .. } => unsafe { Bytes::new(self.address.0, self.size) },
            // SAFETY: we own the memory, or its locker promised that it stays valid while in use.
            Storage::Locked { host, .. } => unsafe { Bytes::new(*host, self.size) },
        };
        all.slice(0, self.size)
    }

    /// Where the contents are in this process. For locked memory, the pointer that was locked.
    pub fn host_address(&self) -> u64 {
        self.contents().address()
    }

    /// The offset of `address`, if it is inside.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.address.0)).filter(|&offset| offset < self.size)
    }

    /// Whether `address` is in the gap that is kept after it.
    pub(crate) fn is_followed_by(&self, address: u64) -> bool {
        let room = match &self.storage {
            Storage::Block(block) => block.contents().size(),
            Storage::Locked { addresses, .. } => {
                addresses.address() + addresses.size() - self.address.0
            }
            Storage::Pages(_) | Storage::Mapping(_) | Storage::Native { .. } => 0,
        };
        (self.size..room).contains(&address.wrapping_sub(self.address.0))
    }

    /// What an agent may do with it.
    pub fn permission(&self, agent: AgentId) -> Permission {
        let has = |set: &AtomicU64| set.load(SeqCst) & bit(agent) != 0;
        match (has(&self.readers), has(&self.writers)) {
            (true, true) => Permission::ReadWrite,
            (true, false) => Permission::Read,
            (false, true) => Permission::Write,
            (false, false) => Permission::None,
        }
    }

    /// As on hardware, permission to write is permission to read too.
    pub(crate) fn allows(&self, agent: AgentId, write: bool) -> bool {
        let readers = if write { 0 } else { self.readers.load(SeqCst) };
        (readers | self.writers.load(SeqCst)) & bit(agent) != 0
    }

    /// Returns the agents that had access and now have none.
    pub(super) fn grant_only(&self, agents: u64) -> u64 {
        (self.readers.swap(agents, SeqCst) | self.writers.swap(agents, SeqCst)) & !agents
    }

    pub(crate) fn is_freed(&self) -> bool {
        self.freed_at.get().is_some()
    }

    pub(crate) fn mark_written(&self, offsets: Range<u64>) {
        if let Some(written) = &self.written {
            written.mark(offsets);
        }
    }
}

impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            AllocationKind::Pool if self.owner == CPU => "host allocation",
            AllocationKind::Pool => "device allocation",
            AllocationKind::Locked => "locked range",
            AllocationKind::Mapping => "mapping",
            AllocationKind::Code => "code object",
            AllocationKind::Runtime => return f.write_str("the runtime's own memory"),
        };
        write!(f, "{what} {} ({} bytes)", self.number, self.size)
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} at {}", self.address)
    }
}
