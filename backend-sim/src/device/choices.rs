//! What hardware leaves open. The seed decides it, and a checker tries the other ways too.

use doorbell_host::{Choice, Host};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::base::{Fault, ReadIndexTiming};
use crate::state::State;

pub(super) struct Choices {
    host: Host,
    random: ChaCha8Rng,
    always_early: bool,
    early_slots: ReadIndexTiming,
    /// Nothing else can happen, so slow work goes ahead.
    pub(super) is_catching_up: bool,
}

impl Choices {
    pub(super) fn new(State { host, config, .. }: &State) -> Self {
        Self {
            host: host.clone(),
            random: ChaCha8Rng::seed_from_u64(config.seed),
            always_early: config.injects(Fault::EarlyReadIndex),
            early_slots: config.early_slots,
            is_catching_up: false,
        }
    }

    /// A number below `count`.
    pub(super) fn below(&mut self, count: usize) -> usize {
        if count < 2 { 0 } else { self.random.next_u32() as usize % count }
    }

    pub(super) fn kernel_seed(&mut self) -> u64 {
        self.random.next_u32().into()
    }

    /// Whether a packet or copy takes so long that all else that can happen comes first. One such
    /// choice lets any amount of other work overtake it.
    pub(super) fn is_slow(&self) -> bool {
        self.branch()
    }

    /// Whether a packet gives its slot back as it launches.
    pub(super) fn frees_slot_early(&self, is_dispatch: bool) -> bool {
        self.always_early
            || match self.early_slots {
                ReadIndexTiming::None => false,
                ReadIndexTiming::Dispatches => is_dispatch && self.branch(),
                ReadIndexTiming::Any => self.branch(),
            }
    }

    fn branch(&self) -> bool {
        self.host.choose(Choice::Device, 2) == Some(1)
    }
}
