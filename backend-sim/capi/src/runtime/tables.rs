//! The objects and settings that only the C API has.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use doorbell::code_object::{CodeObject, Target};
use doorbell::{Address, AgentId};
use doorbell_isa::Image;
use doorbell_sim::internal::RangeAttributes;
use doorbell_sim::internal::hsail::{self, Code};
use hsa_sys::*;

use crate::base::abi::{Data, Fn2, Function};
use crate::base::handles::Table;

pub(crate) type EventHandler = (Function<Fn2<*const hsa_amd_event_t, *mut c_void>>, Data);
pub(crate) type FreeHandler = (Function<Fn2<*mut c_void, *mut c_void, ()>>, Data);

/// What only the C API has. The lock is never held across a callback.
#[derive(Default)]
pub(crate) struct Tables {
    pub(crate) event_handlers: Vec<EventHandler>,
    /// By the start of the allocation, each with the address that it was registered for.
    pub(crate) free_handlers: HashMap<Address, Vec<(Address, FreeHandler)>>,
    pub(crate) isas: Vec<Target>,
    pub(crate) signal_groups: Table<Arc<[hsa_signal_t]>>,
    pub(crate) readers: Table<Read>,
    pub(crate) code_objects: Table<StoredCode>,
    pub(crate) programs: Table<Arc<Mutex<Program>>>,
    /// The profile and rounding mode that each executable was created with.
    pub(crate) executable_modes: HashMap<u64, (hsa_profile_t, hsa_default_float_rounding_mode_t)>,
    pub(crate) compute_unit_masks: HashMap<Address, Vec<u32>>,
    pub(crate) kept_scratch_limits: HashMap<AgentId, u64>,
    pub(crate) noncoherent: HashSet<AgentId>,
    /// By handle, which is the address of the descriptor.
    pub(crate) images: HashMap<u64, Image>,
    pub(crate) samplers: HashSet<u64>,
    /// How often each allocation has been attached through a handle for sharing.
    pub(crate) attachments: HashMap<Address, u64>,
    pub(crate) svm: RangeAttributes,
    /// Reservations that are ordinary host memory, by address: the size, and the allocation.
    pub(crate) plain_reservations: BTreeMap<u64, (u64, Address)>,
}

impl Tables {
    /// The start and size of the reservation of ordinary memory that holds `address`.
    pub(crate) fn plain_reservation(&self, address: Address) -> Option<(Address, u64)> {
        let (&start, &(size, _)) = self.plain_reservations.range(..=address.0).next_back()?;
        (address.0 - start < size).then_some((Address(start), size))
    }
}

/// What a reader holds. Anything wrong with it is reported only when it is loaded.
#[derive(Clone)]
pub(crate) enum Read {
    Compiled(CodeObject),
    Other(Arc<[u8]>),
}

/// What a code object's handle leads to.
#[derive(Clone)]
pub(crate) enum StoredCode {
    Compiled(CodeObject),
    /// With the target that it was finalized for.
    Hsail(Arc<Code>, Target),
}

/// A program, and what C has given to it and had from it.
pub(crate) struct Program {
    pub(crate) inner: hsail::Program,
    /// The modules, as the caller knows them.
    pub(crate) modules: Vec<Address>,
    /// Compiling again would give the same.
    pub(crate) finalized: Option<Arc<Code>>,
}
