//! Follows a block's wait counters as it is lowered, so that most uses need no check when it runs.

use rustc_hash::FxHashMap;

use crate::instruction::effects::Wait;
use crate::records::counters::{Exposure, SCALAR_QUEUE, Use};

/// What is in flight at the instruction being lowered. Tickets count from the block's start, so
/// those of earlier loads are at most 0.
pub(super) struct Flight {
    issued: [i64; 4],
    /// Each queue's tickets up to here are retired, whatever was in flight at the start.
    retired: [i64; 4],
    /// The queue and ticket of the block's last load into each register that it has loaded.
    loads: FxHashMap<u16, (usize, i64)>,
    pub(super) exposures: Vec<Exposure>,
}

impl Flight {
    pub(super) fn new() -> Self {
        Self {
            issued: [0; 4],
            retired: [i64::MIN; 4],
            loads: FxHashMap::default(),
            exposures: Vec::new(),
        }
    }

    /// Whether a use may come too soon after one of the block's own loads. If it could only come too
    /// soon after an earlier load, it is added to the exposures.
    pub(super) fn needs_check(&mut self, used: &Use) -> bool {
        if let Some(&(queue, ticket)) = self.loads.get(&used.slot) {
            return ticket > self.retired[queue] && used.excused != Some(queue as u8);
        }
        // Waits only retire more, so a register's first use is the most exposed.
        let is_known = self.exposures.iter().any(|it| it.slot == used.slot && it.excused.is_none());
        if !is_known && self.retired[..3].iter().any(|&retired| retired < 0) {
            let retired = self.retired.map(|it| it.max(i16::MIN.into()) as i16);
            self.exposures.push(Exposure { slot: used.slot, excused: used.excused, retired });
        }
        false
    }

    /// Mirrors `Tally::of`. The queue holds at most `capacity`.
    pub(super) fn issue(&mut self, queue: usize, capacity: i16, slots: std::ops::Range<u16>) {
        self.issued[queue] += 1;
        if queue != SCALAR_QUEUE {
            self.retire_all_but(queue, capacity.into());
        }
        self.loads.extend(slots.map(|slot| (slot, (queue, self.issued[queue]))));
    }

    /// Likewise.
    pub(super) fn wait(&mut self, Wait(counts): Wait) {
        for (queue, count) in counts.into_iter().enumerate() {
            if queue != SCALAR_QUEUE || count == 0 {
                self.retire_all_but(queue, count.into());
            }
        }
    }

    fn retire_all_but(&mut self, queue: usize, newest: i64) {
        self.retired[queue] = self.retired[queue].max(self.issued[queue] - newest);
    }
}
