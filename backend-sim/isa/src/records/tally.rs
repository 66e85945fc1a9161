//! What a run of memory instructions and waits does to a wave's counters, worked out as it is lowered.

use std::ops::Range;

use super::counters::{Counts, LDS_QUEUE, SCALAR_QUEUE, UNLIMITED};
use crate::instruction::effects::Wait;

/// One instruction that changes the counters.
#[derive(Clone)]
pub(crate) enum Change {
    Issue(Issued),
    Wait(Wait),
}

/// A memory instruction.
#[derive(Clone)]
pub(crate) struct Issued {
    pub(crate) pc: u64,
    pub(crate) queue: usize,
    /// The most that its queue holds.
    pub(crate) capacity: i16,
    /// The registers that it loads, and which halves of them.
    pub(crate) slots: Range<u16>,
    pub(crate) halves: u8,
    /// It reaches only the stack.
    pub(crate) is_private: bool,
}

impl Change {
    /// Whether it advances the group's clock for LDS.
    pub(crate) fn ticks(&self) -> bool {
        matches!(self, Self::Issue(it) if it.queue != SCALAR_QUEUE)
    }
}

/// An instruction of a [`Tally`] whose ticket must be kept.
pub(crate) struct Ticket {
    pub(crate) of: Issued,
    /// How many come after it in its queue, and how many ticks of the clock.
    pub(crate) later: i16,
    pub(crate) ticks_later: u32,
}

pub(crate) struct Tally {
    /// By queue, how many instructions it issues.
    pub(crate) issued: Counts,
    /// The most that are in flight at its end.
    pub(crate) left: Counts,
    /// The same, going only by what was retired at its last wait, if it has one.
    pub(crate) awaited: Option<Counts>,
    pub(crate) ticks: u32,
    /// The last vector or LDS instruction that may reach beyond the stack, or 0.
    pub(crate) last_access: u64,
    pub(crate) tickets: Box<[Ticket]>,
}

impl Tally {
    /// Tickets that the run itself retires are left out, unless their queue is in `kept`, a mask.
    pub(crate) fn of<'a>(changes: impl Iterator<Item = &'a Change>, kept: u8) -> Self {
        let (mut issued, mut left, mut awaited) = ([0; 4], [UNLIMITED; 4], None::<Counts>);
        let (mut ticks, mut last_access, mut tickets) = (0, 0, Vec::new());
        for change in changes {
            ticks += u32::from(change.ticks());
            match change {
                Change::Issue(it @ Issued { queue, .. }) => {
                    issued[*queue] += 1;
                    left[*queue] = (left[*queue] + 1).min(it.capacity);
                    if let Some(awaited) = &mut awaited {
                        awaited[*queue] += 1;
                    }
                    // A function that returns early still restores registers from the stack.
                    if change.ticks() && !it.is_private {
                        last_access = it.pc;
                    }
                    tickets.push((it, issued[*queue], ticks));
                }
                Change::Wait(Wait(counts)) => {
                    for (queue, &count) in counts.iter().enumerate() {
                        // Scalar loads return in any order, so only a wait for all of them tells.
                        if queue != SCALAR_QUEUE || count == 0 {
                            left[queue] = left[queue].min(count.into());
                        }
                    }
                    awaited = Some(left);
                }
            }
        }
        let tickets = tickets.into_iter().map(|(it, number, tick)| Ticket {
            of: it.clone(),
            later: issued[it.queue] - number,
            ticks_later: ticks - tick,
        });
        let is_needed = |Ticket { of, later, .. }: &Ticket| {
            (*later < left[of.queue] || kept >> of.queue & 1 != 0)
                && (of.queue == LDS_QUEUE || !of.slots.is_empty())
        };
        let tickets = tickets.filter(is_needed).collect();
        Self { issued, left, awaited, ticks, last_access, tickets }
    }
}
