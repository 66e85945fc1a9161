//! When to fail on purpose.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use doorbell_host::{Choice, Host, Line, lock};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::base::{Config, Fault, FaultPoint};

/// Decides, at each fault point, whether to fail.
pub(crate) struct Injector {
    host: Host,
    rules: Vec<Fault>,
    explored: Vec<FaultPoint>,
    reached: [AtomicU64; FaultPoint::COUNT],
    /// The points at which a model checker has chosen to fail, each with the call that it hit.
    chosen: Mutex<Vec<(FaultPoint, Option<Line>)>>,
    choices: Mutex<ChaCha8Rng>,
}

impl Injector {
    pub(super) fn new(config: &Config, host: &Host) -> Self {
        let mut choices = ChaCha8Rng::seed_from_u64(config.seed);
        choices.set_stream(1);
        let (rules, explored) = (config.faults.clone(), config.explored_faults.clone());
        let (reached, chosen) = Default::default();
        Self { host: host.clone(), rules, explored, reached, chosen, choices: Mutex::new(choices) }
    }

    #[inline]
    pub(crate) fn strikes(&self, point: FaultPoint) -> bool {
        !(self.rules.is_empty() && self.explored.is_empty()) && self.decide(point)
    }

    fn decide(&self, point: FaultPoint) -> bool {
        let reached = &self.reached[point as usize];
        // Which thread is the nth depends on the schedule, so a checker must see that count.
        let count =
            1 + if self.rules.iter().any(|it| matches!(it, Fault::Nth(at, _) if *at == point)) {
                self.host.counter(reached).update(Relaxed, |count| Some(count + 1)).0
            } else {
                reached.fetch_add(1, SeqCst)
            };
        if self.explored.contains(&point) && self.host.choose(Choice::Fault, 2) == Some(1) {
            lock(&self.chosen).push((point, self.host.calling_line()));
            return true;
        }
        self.rules.iter().any(|rule| match *rule {
            Fault::Nth(at, n) => at == point && n == count,
            Fault::Percent(at, percent) => {
                at == point && lock(&self.choices).next_u32() % 100 < percent.into()
            }
            _ => false,
        })
    }

    #[cfg(any(feature = "loom", feature = "shuttle"))]
    pub(crate) fn chosen(&self) -> Vec<(FaultPoint, Option<Line>)> {
        lock(&self.chosen).clone()
    }

    /// It counts only while some fault is injected or explored.
    pub(crate) fn times_reached(&self, point: FaultPoint) -> u64 {
        self.reached[point as usize].load(SeqCst)
    }

    pub(crate) fn toss(&self) -> bool {
        lock(&self.choices).next_u32().is_multiple_of(2)
    }

    /// Four bytes, none of them zero.
    pub(crate) fn junk(&self) -> [u8; 4] {
        (lock(&self.choices).next_u32() | 0x8181_8181).to_le_bytes()
    }
}
