//! Notices a wave that is waiting on memory, so that it gives way to the others.

use crate::wave::{SCALAR_COUNT, State, V0, Wave};

/// How many distinct polling instructions one loop can have and still be noticed.
const MEMORY: usize = 4;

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
    polls: [Poll; MEMORY],
    repeats: u32,
    /// Digests of the registers at the latest repeats.
    states: [u64; MEMORY],
    /// The poll at which the wave came back to exactly the same state, if it still does.
    pub(crate) stuck: Option<Poll>,
}

impl Spin {
    pub(crate) fn reset(&mut self) {
        self.polls.iter_mut().for_each(|poll| poll.pc = 0);
        self.stuck = None;
    }
}

/// Makes the wave give way at the end of its block if it has seen all this before.
pub(crate) fn polled(wave: &mut Wave, poll: Poll) {
    let spin = &mut wave.spin;
    match spin.polls.iter_mut().find(|earlier| earlier.pc == poll.pc) {
        Some(earlier) if *earlier == poll => spin.repeats = spin.repeats.wrapping_add(1),
        Some(earlier) => {
            *earlier = poll;
            spin.stuck = None;
            return;
        }
        None => {
            spin.polls.rotate_right(1);
            spin.polls[0] = poll;
            return;
        }
    }
    let state = digest(wave) ^ poll.pc;
    let spin = &mut wave.spin;
    spin.stuck = spin.states.contains(&state).then_some(poll);
    spin.states[spin.repeats as usize % MEMORY] = state;
    wave.state = if spin.stuck.is_some() { State::Idle } else { State::Yielded };
}

/// Sums each register's lanes, and mixes the sums.
fn digest(wave: &Wave) -> u64 {
    let sums = wave.v[V0.into()..].iter().map(|v| v.0.iter().fold(0u32, |a, &b| a.wrapping_add(b)));
    let words = wave.s[..SCALAR_COUNT].iter().copied().chain(sums);
    words.fold(0, |hash, word| mix(hash ^ u64::from(word)))
}

pub(crate) fn mix(value: u64) -> u64 {
    value.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29)
}
