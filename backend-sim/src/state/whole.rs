//! The parts of the state, side by side, and the few questions that span two of them.

use doorbell::{Address, Result};
use doorbell_host::{Host, Word};

use super::allocation::Piece;
use super::code::CodeTable;
use super::faults::Injector;
use super::memory::AddressMap;
use super::ring_table::RingTable;
use super::signals::SignalTable;
use super::topology::Topology;
use super::virtual_memory::VirtualMemory;
use crate::base::{Config, FaultPoint, Findings, Severity, out_of_resources, pages};

/// Each part owns its lock.
pub struct State {
    pub(crate) host: Host,
    pub(crate) config: Config,
    /// Agents and pools.
    pub topology: Topology,
    /// Allocations, by address.
    pub memory: AddressMap,
    /// Reservations, backings and mappings.
    pub virtual_memory: VirtualMemory,
    pub(crate) signals: SignalTable,
    /// Queues, by address.
    pub rings: RingTable,
    /// Executables and their kernels.
    pub code: CodeTable,
    pub(crate) faults: Injector,
    /// What has been found wrong.
    pub findings: Findings,
}

impl State {
    pub(crate) fn new(config: Config, host: Host) -> Result<Self> {
        config.validate()?;
        let faults = Injector::new(&config, &host);
        let topology = Topology::new(&config, || faults.strikes(FaultPoint::DeviceStart))?;
        let signals =
            SignalTable::new().map_err(|error| out_of_resources("start the simulator", &error))?;
        let memory = AddressMap::new(&config);
        memory.share_with_gpus(signals.pages().clone());
        let (virtual_memory, rings, code) = Default::default();
        let findings = Findings::new(&config, &host);
        Ok(Self {
            host,
            config,
            topology,
            memory,
            virtual_memory,
            signals,
            rings,
            code,
            faults,
            findings,
        })
    }

    /// Keeps `word` from being loaded stale, if unseen locks are being allowed for. A launcher's
    /// write index and completion signals are what such locks guard.
    #[inline]
    pub(crate) fn excuse_unseen_locks<'a>(&self, word: impl FnOnce() -> Option<Word<'a>>) {
        if self.config.thread_races.with_thread == Severity::Warning {
            word().inspect(|word| word.assume_handed_over());
        }
    }

    /// Whether `address`, which is in no live allocation, is memory that the process mapped itself.
    pub(crate) fn is_plain_host_memory(&self, address: u64) -> bool {
        !self.memory.keeps(address)
            && self.virtual_memory.find_reservation(Address(address)).is_none()
            && pages::is_mapped(address)
    }

    /// A piece for the CPU, to which plain host memory is open too. Freed memory and the gaps
    /// around allocations are not.
    ///
    /// # Safety
    /// If the runtime does not know the range, it must be valid for the uses made of the piece.
    pub(crate) unsafe fn host_piece(&self, address: Address, size: u64) -> Option<Piece> {
        // SAFETY: the caller's promise.
        let plain = || unsafe { Piece::plain(address, size) };
        self.memory
            .piece(address, size)
            .or_else(|| self.is_plain_host_memory(address.0).then(plain))
    }
}
