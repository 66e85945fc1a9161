//! A wave's latest looks at memory that it may be waiting on.

/// How many distinct polling instructions one loop can have and still be noticed.
pub(crate) const POLLS_REMEMBERED: usize = 4;

/// What kind of memory a wave polls, which says who could end the wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Polled {
    /// Only the wave's own work-group can write it.
    Lds,
    /// The host cannot write it directly.
    Device,
    #[default]
    Shared,
}

/// One load or atomic that may be part of a wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Poll {
    pub(crate) pc: u64,
    pub(crate) address: u64,
    pub(crate) value: u64,
    pub(crate) memory: Polled,
}

#[derive(Default)]
pub(crate) struct Spin {
    pub(crate) polls: [Poll; POLLS_REMEMBERED],
    pub(crate) repeats: u32,
    /// Digests of the registers at the latest repeats.
    pub(crate) states: [u64; POLLS_REMEMBERED],
    /// The poll at which the wave came back to exactly the same state, if it still does.
    pub(crate) stuck: Option<Poll>,
    /// Its last poll saw what it had seen before.
    pub(crate) is_repeating: bool,
    /// The lanes that have made any poll.
    pub(crate) entered: u64,
    /// The last poll that saw a change after waiting, until the log takes it.
    pub(crate) answered: Option<u64>,
    /// A digest of the registers at its last sleep.
    pub(crate) last_sleep: u64,
}

impl Spin {
    #[inline(always)]
    pub(crate) fn reset(&mut self) {
        self.polls.iter_mut().for_each(|poll| poll.pc = 0);
        (self.stuck, self.is_repeating) = (None, false);
        (self.entered, self.answered) = (0, None);
    }
}

#[inline]
pub(crate) fn mix(value: u64) -> u64 {
    value.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29)
}
