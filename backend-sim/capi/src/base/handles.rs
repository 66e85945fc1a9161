//! The numbers that C holds in place of things.
//!
//! None is a pointer, so a null, stale or foreign one is refused and never followed. Signals and
//! queues are the exception, and the machine knows those by address.

use std::collections::HashMap;

use doorbell::{AgentId, PoolId};
use hsa_sys::*;

use crate::base::abi::{Refusal, Result};

/// What a handle names. It is the top byte.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Agent = 0xd0,
    Pool,
    Cache,
    Isa,
    Wavefront,
    SignalGroup,
    Reader,
    CodeObject,
    CodeSymbol,
    Executable,
    Symbol,
    Image,
    Backing,
    Program,
}

impl Kind {
    /// What ROCr answers to a bad handle of this kind.
    pub(crate) fn invalid(self) -> Refusal {
        Refusal(match self {
            Self::Agent => HSA_STATUS_ERROR_INVALID_AGENT,
            Self::Pool => HSA_STATUS_ERROR_INVALID_MEMORY_POOL,
            Self::Cache => HSA_STATUS_ERROR_INVALID_CACHE,
            Self::Isa => HSA_STATUS_ERROR_INVALID_ISA,
            Self::Wavefront => HSA_STATUS_ERROR_INVALID_WAVEFRONT,
            Self::SignalGroup => HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP,
            Self::Reader => HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER,
            Self::CodeObject => HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
            Self::CodeSymbol => HSA_STATUS_ERROR_INVALID_CODE_SYMBOL,
            Self::Executable => HSA_STATUS_ERROR_INVALID_EXECUTABLE,
            Self::Symbol => HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL,
            Self::Image => HSA_STATUS_ERROR_INVALID_ARGUMENT,
            Self::Program => HSA_EXT_STATUS_ERROR_INVALID_PROGRAM,
            Self::Backing => HSA_STATUS_ERROR_INVALID_ALLOCATION,
        })
    }
}

const NUMBER_BITS: u32 = 48;
/// Of a number that names a member of something, such as a symbol, the low bits are its index.
const INDEX_BITS: u32 = 22;

/// Makes and reads handles that are good for one runtime.
#[derive(Clone, Copy)]
pub(crate) struct Handles(u8);

impl Handles {
    /// For what every runtime of a process has alike.
    pub(crate) const SHARED: Self = Self(0);

    /// Starting and stopping each advance the epoch.
    pub(crate) fn new(epoch: u64) -> Self {
        Self((epoch / 2) as u8)
    }

    pub(crate) fn handle(self, kind: Kind, number: u64) -> u64 {
        ((kind as u64) << 8 | u64::from(self.0)) << NUMBER_BITS | number
    }

    pub(crate) fn number(self, kind: Kind, handle: u64) -> Result<u64> {
        let number = handle ^ self.handle(kind, 0);
        if number >> NUMBER_BITS == 0 { Ok(number) } else { Err(kind.invalid()) }
    }

    pub(crate) fn member(self, kind: Kind, owner: u64, index: usize) -> u64 {
        self.handle(kind, owner << INDEX_BITS | index as u64)
    }

    pub(crate) fn owner_and_index(self, kind: Kind, handle: u64) -> Result<(u64, usize)> {
        let number = self.number(kind, handle)?;
        Ok((number >> INDEX_BITS, (number % (1 << INDEX_BITS)) as usize))
    }
}

/// The machine has one CPU, which comes first.
pub(crate) const CPU: AgentId = AgentId(0);

pub(crate) fn agent_handle(agent: AgentId) -> hsa_agent_t {
    hsa_agent_t { handle: Handles::SHARED.handle(Kind::Agent, agent.0.into()) }
}

/// A pool and its region are one thing.
pub(crate) fn pool_handle(pool: PoolId) -> u64 {
    Handles::SHARED.handle(Kind::Pool, pool.0.into())
}

/// Things that C creates and destroys, by numbers that are never reused.
pub(crate) struct Table<T> {
    items: HashMap<u64, T>,
    created: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { items: HashMap::new(), created: 0 }
    }
}

impl<T: Clone> Table<T> {
    pub(crate) fn insert(&mut self, item: T) -> u64 {
        self.created += 1;
        self.items.insert(self.created, item);
        self.created
    }

    pub(crate) fn get(&self, number: u64) -> Option<T> {
        self.items.get(&number).cloned()
    }

    pub(crate) fn remove(&mut self, number: u64) -> Option<T> {
        self.items.remove(&number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_is_good_for_one_kind_and_one_runtime() {
        let (first, second) = (Handles::new(1), Handles::new(3));
        let handle = first.member(Kind::Symbol, 7, 9);
        assert_eq!(first.owner_and_index(Kind::Symbol, handle), Ok((7, 9)));
        assert_eq!(second.number(Kind::Symbol, handle), Err(Kind::Symbol.invalid()));
        for foreign in [handle, 0, u64::MAX, 0x7fff_0000_1000] {
            assert_eq!(first.number(Kind::Reader, foreign), Err(Kind::Reader.invalid()));
        }
    }
}
