//! Notices a wave that is waiting on memory, so that it gives way to the others.

use crate::instruction::registers::{SCALAR_COUNT, V0};
use crate::state::spin::{POLLS_REMEMBERED, Poll, mix};
use crate::state::wave::{State, Wave};

/// Makes the wave give way at the end of its block if it has seen all this before.
pub(crate) fn polled(wave: &mut Wave, poll: Poll) {
    wave.spin.entered |= wave.exec();
    let spin = &mut wave.spin;
    let was_repeating = std::mem::replace(&mut spin.is_repeating, spin.polls.contains(&poll));
    match spin.polls.iter_mut().find(|earlier| earlier.pc == poll.pc) {
        Some(earlier) if *earlier == poll => spin.repeats = spin.repeats.wrapping_add(1),
        Some(earlier) => {
            if was_repeating && earlier.address == poll.address {
                spin.answered = Some(poll.pc);
            }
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
    spin.states[spin.repeats as usize % POLLS_REMEMBERED] = state;
    wave.state = if spin.stuck.is_some() { State::Idle } else { State::Yielded };
}

/// A wave that sleeps gives way. It is idle only if it is waiting, and not if it is counting down.
pub(crate) fn slept(wave: &mut Wave, pc: u64) {
    let is_idle = wave.spin.is_repeating || {
        let state = digest(wave) ^ pc;
        std::mem::replace(&mut wave.spin.last_sleep, state) == state
    };
    wave.state = if is_idle { State::Idle } else { State::Yielded };
}

/// Sums each register's lanes, and mixes the sums.
fn digest(wave: &Wave) -> u64 {
    let sums = wave.v[V0.into()..].iter().map(|v| v.0.iter().fold(0u32, |a, &b| a.wrapping_add(b)));
    let words = wave.s[..SCALAR_COUNT].iter().copied().chain(sums);
    words.fold(0, |hash, word| mix(hash ^ u64::from(word)))
}
