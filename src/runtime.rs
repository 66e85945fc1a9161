//! What a backend provides.

use std::fmt;
use std::sync::Arc;

use crate::info::{AgentInfo, PoolAccess, PoolInfo, SystemInfo};
use crate::{
    Address, AgentId, Capability, Error, Hsail, KernelSymbol, PoolId, QueueConfig, Result, Ring,
    Rows, Signal, SignalHandle, Variable,
};

/// What stands behind a [`Runtime`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Backend {
    /// The simulator, linked in.
    Simulator,
    /// AMD's runtime.
    Rocr,
    /// The real backend, with doorbell's simulator loaded in ROCr's place.
    DropIn,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Simulator => "simulator",
            Self::Rocr => "ROCr",
            Self::DropIn => "simulator, loaded in place of ROCr",
        })
    }
}

/// An HSA runtime. Clones are cheap and share it, and what it creates is freed on drop.
///
/// # Implementing it
/// This crate reaches a device only through `unsafe` methods, and what it promises them rests on
/// the runtime's own answers: memory is where [`Memory::address`] says, and work is complete when
/// its [`Signal`] says so. An implementation that passes such a call on to another runtime must
/// therefore pass those answers on unchanged. Nothing else is trusted.
pub trait Runtime: Clone + Send + Sync + 'static {
    /// A queue.
    type Ring: Ring;
    /// A signal.
    type Signal: Signal;
    /// An allocation, a locked host range or a virtual-memory mapping.
    type Memory: Memory;
    /// Code loaded on one agent.
    type Executable: Executable;
    /// A range of addresses with nothing behind it.
    type Reservation: Reservation;
    /// Device memory with no address.
    type Backing: Send + Sync + 'static;

    /// Whether this is hardware.
    fn backend(&self) -> Backend;

    /// A number that clones share and that no other live runtime of this type has.
    ///
    /// With it, the owned API refuses buffers, kernels and events of another runtime. By default
    /// there is none, and it cannot.
    fn identity(&self) -> Option<usize> {
        None
    }

    /// Attributes of the whole system.
    #[track_caller]
    fn system_info(&self) -> Result<SystemInfo>;

    /// Every agent, CPUs first. One that failed to start is listed too.
    fn agents(&self) -> Vec<AgentId>;

    /// An agent's attributes, or why it failed to start.
    #[track_caller]
    fn agent_info(&self, agent: AgentId) -> Result<AgentInfo>;

    /// The pools that an agent owns.
    #[track_caller]
    fn pools(&self, agent: AgentId) -> Result<Vec<PoolInfo>>;

    /// Whether an agent can reach allocations from a pool.
    #[track_caller]
    fn pool_access(&self, agent: AgentId, pool: PoolId) -> Result<PoolAccess>;

    /// Succeeds if the agent has the capability.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported), with the reason.
    #[track_caller]
    fn require(&self, agent: AgentId, capability: Capability) -> Result<()>;

    /// Whether the agent has the capability.
    fn supports(&self, agent: AgentId, capability: Capability) -> bool {
        self.require(agent, capability).is_ok()
    }

    /// Creates a queue on a GPU.
    #[track_caller]
    fn create_ring(&self, agent: AgentId, config: impl Into<QueueConfig>) -> Result<Self::Ring>;

    /// Creates a queue with no packet processor. Ringing it stores the id to `doorbell`.
    #[track_caller]
    fn create_soft_ring(&self, size: u32, doorbell: Arc<Self::Signal>) -> Result<Self::Ring>;

    /// Creates a signal.
    #[track_caller]
    fn create_signal(&self, value: i64) -> Result<Self::Signal>;

    /// Allocates `size` bytes of unspecified content. At first only the pool's owner has access.
    #[track_caller]
    fn allocate(&self, pool: PoolId, size: usize) -> Result<Self::Memory>;

    /// The bytes of a GPU's own memory that can still be allocated.
    #[track_caller]
    fn free_memory(&self, gpu: AgentId) -> Result<u64> {
        let _ = gpu;
        Err(Error::not_implemented("ask for free memory"))
    }

    /// Pins host memory for `agents`, or for every GPU if there are none.
    #[track_caller]
    fn lock(&self, bytes: Box<[u8]>, agents: &[AgentId]) -> Result<Self::Memory>;

    /// Starts a copy that waits for each of any number of dependencies to be 0, and decrements
    /// `completion` when done. A copy that fails makes `completion` negative. As on ROCr, a copy of zero bytes
    /// succeeds and never touches the signal.
    ///
    /// A copy that waits may hold up later copies of its GPU, since ROCr puts them on in-order
    /// rings. So submit each copy after those that it depends on. That sharing orders nothing.
    ///
    /// # Safety
    /// Both ranges and all the signals must be this runtime's and stay alive until completion, and
    /// nothing else may write the source or touch the destination while the copy can run.
    #[track_caller]
    unsafe fn copy(
        &self,
        transfer: Transfer,
        dependencies: &[SignalHandle],
        completion: SignalHandle,
    ) -> Result<()>;

    /// As [`Runtime::copy`], for `rows`, whose length must be the transfer's size. Both of its
    /// agents name the GPU that does the work.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the backend cannot do it as one copy.
    /// ROCr needs pitches that are multiples of four, and SDMA engines that are not turned off.
    ///
    /// # Safety
    /// As for [`Runtime::copy`], for each row.
    #[track_caller]
    unsafe fn copy_rows(
        &self,
        transfer: Transfer,
        rows: Rows,
        dependencies: &[SignalHandle],
        completion: SignalHandle,
    ) -> Result<()> {
        let _ = (transfer, rows, dependencies, completion);
        Err(Error::not_implemented("copy rows"))
    }

    /// Loads and freezes a code object on a GPU.
    #[track_caller]
    fn load(&self, agent: AgentId, code_object: &[u8]) -> Result<Self::Executable>;

    /// Compiles, loads and freezes an HSAIL module. It needs [`Capability::Finalizer`].
    #[track_caller]
    fn finalize(&self, agent: AgentId, module: Hsail<'_>) -> Result<Self::Executable>;

    /// Reserves addresses. It needs [`Capability::VirtualMemory`].
    #[track_caller]
    fn reserve(&self, size: usize) -> Result<Self::Reservation>;

    /// Takes whole granules from a GPU's pool, for [`Runtime::map`].
    #[track_caller]
    fn create_backing(&self, pool: PoolId, size: usize) -> Result<Self::Backing>;

    /// Maps all of `backing` at `offset` in `reservation`. It may be mapped elsewhere too.
    ///
    /// Nobody has access until [`Memory::set_access`]. The mapping keeps both alive, and dropping
    /// it unmaps.
    #[track_caller]
    fn map(
        &self,
        reservation: &Self::Reservation,
        offset: usize,
        backing: &Self::Backing,
    ) -> Result<Self::Memory>;
}

/// The two ends of an asynchronous copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// The first byte to read.
    pub source: Address,
    /// The agent that does the work if it is a GPU.
    pub source_agent: AgentId,
    /// The first byte to write.
    pub destination: Address,
    /// The agent that does the work otherwise.
    pub destination_agent: AgentId,
    /// How many bytes.
    pub size: usize,
}

impl Transfer {
    /// A copy of `size` bytes, with each end given as an address and the agent that owns it.
    pub fn new(from: (Address, AgentId), to: (Address, AgentId), size: usize) -> Self {
        let ((source, source_agent), (destination, destination_agent)) = (from, to);
        Self { source, source_agent, destination, destination_agent, size }
    }
}

/// What an agent may do with a virtual-memory mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Permission {
    /// Nothing.
    None = 0,
    /// Load.
    Read = 1,
    /// Store.
    Write = 2,
    /// Load and store.
    ReadWrite = 3,
}

/// Memory that agents can be given access to.
pub trait Memory: Send + Sync + 'static {
    /// The address for packets, kernel arguments and copies.
    fn address(&self) -> Address;

    /// The size asked for, in bytes.
    fn size(&self) -> usize;

    /// Replaces the list of agents that have access. The owner always keeps its own.
    #[track_caller]
    fn allow_access(&self, agents: &[AgentId]) -> Result<()>;

    /// Sets one agent's permission on a mapping made by [`Runtime::map`].
    #[track_caller]
    fn set_access(&self, agent: AgentId, permission: Permission) -> Result<()>;

    /// Reads on the host. Bytes that unfinished work may write are unspecified.
    ///
    /// # Errors
    /// [`AccessDenied`](crate::ErrorKind::AccessDenied) for device memory that the CPU was not
    /// granted, and [`InvalidArgument`](crate::ErrorKind::InvalidArgument) past the end.
    #[track_caller]
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;

    /// Writes on the host, and fails as [`Memory::read`] does.
    #[track_caller]
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Loads an aligned word with acquire ordering. Unlike [`Memory::read`], it may run while a
    /// kernel uses fine-grained memory. The simulator takes it to order host threads, and not the
    /// host with a kernel, so use it for the data too or wait for the kernel.
    #[track_caller]
    fn atomic_load(&self, offset: usize) -> Result<u64> {
        let _ = offset;
        Err(Error::not_implemented("load a word atomically"))
    }

    /// As [`Memory::atomic_load`], and in the same step stores `value` with release ordering.
    #[track_caller]
    fn atomic_exchange(&self, offset: usize, value: u64) -> Result<u64> {
        let _ = (offset, value);
        Err(Error::not_implemented("exchange a word atomically"))
    }

    /// Tells the simulator that a sub-allocator has handed out `size` bytes at `offset`. That includes
    /// the simulator under `doorbell run`. On ROCm it does nothing.
    ///
    /// From the first call on, kernels and copies may touch this memory only in blocks that were
    /// declared when they were submitted. Leave a gap after each block, or an overrun will land in the next one.
    ///
    /// # Errors
    /// On the simulator, a block that is empty, passes the end or overlaps another.
    #[track_caller]
    #[inline]
    fn declare_block(&self, offset: usize, size: usize) -> Result<()> {
        let _ = (offset, size);
        Ok(())
    }

    /// Ends the block that was [declared](Memory::declare_block) at `offset`. Work that has been
    /// submitted already may go on using it, as with a stream-ordered free.
    ///
    /// # Errors
    /// On the simulator, if no block starts there.
    #[track_caller]
    #[inline]
    fn release_block(&self, offset: usize) -> Result<()> {
        let _ = offset;
        Ok(())
    }
}

/// Addresses set aside for [`Runtime::map`].
pub trait Reservation: Send + Sync + 'static {
    /// The first address.
    fn address(&self) -> Address;

    /// The size in bytes.
    fn size(&self) -> usize;
}

/// Code that is loaded on one agent.
pub trait Executable: Send + Sync + 'static {
    /// Looks up a kernel by its name, without `.kd`.
    #[track_caller]
    fn kernel(&self, name: &str) -> Result<KernelSymbol>;

    /// Every kernel.
    #[track_caller]
    fn kernels(&self) -> Result<Vec<KernelSymbol>> {
        Err(Error::not_implemented("list kernels"))
    }

    /// Looks up a global variable.
    #[track_caller]
    fn variable(&self, name: &str) -> Result<Variable>;
}
