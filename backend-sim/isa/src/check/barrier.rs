//! Orders waves at a barrier, and notices when they do not all meet at the same one.
//!
//! Hardware only counts the waves that arrive and forgets those that have ended, and programs rely
//! on both. So an uneven meeting is remembered, and reported only on further evidence.

use crate::base::report::{FindingKind, Level, Site};
use crate::base::vector::first_lane;
use crate::records::log::Details;
use crate::records::meetings::{History, Stand};
use crate::state::context::Scene;
use crate::state::op::{Handlers, plain};
use crate::state::wave::{Arrival, State, Wave};

/// The size of `s_barrier`: a waiting wave's `pc` is just past it.
const BARRIER_BYTES: u64 = 4;

/// What came of an uneven meeting.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Harm {
    Race,
    UninitialisedRead,
}

#[inline(always)]
fn stand(wave: &Wave, lanes: u64) -> Stand {
    Stand {
        pc: wave.pc.wrapping_sub(BARRIER_BYTES),
        wave: wave.index,
        lane: first_lane(lanes) as u32,
    }
}

/// Notes which of the wave's LDS instructions its signal covers.
pub(crate) const SIGNALLED: Handlers = plain!(|wave, _| wave.checks.counters.note_signal());

/// The time of the first LDS access that the wave had not retired when it arrived.
#[inline(always)]
fn first_unordered(wave: &Wave) -> Option<u32> {
    match (wave.state, wave.arrival) {
        (State::Ended, _) => None,
        (_, Arrival::Signalled) => wave.checks.counters.first_lds_time_after_signal(),
        _ => wave.checks.counters.oldest_lds_time(),
    }
}

/// Runs when every wave that has not ended has arrived at a barrier.
#[inline(always)]
pub(crate) fn passed(waves: &mut [Wave], scene: &mut Scene<'_>) {
    let Some(leader) = waves.iter().find(|wave| wave.state == State::AtBarrier) else { return };
    let here = stand(leader, leader.exec());
    let now = scene.global_time();
    scene.group.lds.pass_barrier(waves.iter().map(first_unordered));
    (scene.group.unretired.time, scene.group.unretired.waves) = (now, 0);
    for wave in waves {
        if wave.checks.recent.has_unretired() && wave.state != State::Ended {
            scene.group.unretired.waves |= 1 << wave.index;
            scene.group.unretired.retired[wave.index as usize] = wave.checks.recent.retired(now);
        }
        wave.checks.horizons.join_group(&scene.group.furthest, now);
        if !matches!(wave.state, State::Ended | State::AtBarrier) {
            // It has signalled, and has yet to show where it waits.
            continue;
        }
        let history = &mut scene.group.barriers;
        let ended = wave.state == State::Ended;
        let absent = if ended { wave.launched } else { wave.launched & !wave.exec() };
        if absent != 0 {
            history.short.get_or_insert([here, stand(wave, absent)]);
        }
        if ended && wave.checks.last_access > here.pc {
            (history.bypass, history.short) =
                (wave.checks.last_access, Some([here, stand(wave, absent)]));
        }
        if !ended && stand(wave, 0).pc != here.pc {
            history.mismatched.get_or_insert([here, stand(wave, wave.exec())]);
        }
        // Waves with different jobs, as in OpenMP's generic mode, never come to each other's barriers.
        let is_ahead = ended && wave.checks.last_barrier == here.pc;
        if !ended {
            wave.checks.last_barrier = stand(wave, 0).pc;
        }
        if let (true, Some(stands)) = (is_ahead, history.mismatched) {
            let message = "waves met at different barriers, and some then ended while others had a barrier to go";
            report(scene, Level::Warning, stands, message.into());
        }
        wave.checks.last_access = 0;
    }
}

/// A wave that passed a barrier has come to an access that another made without passing it.
#[cold]
pub(crate) fn bypassed(scene: &mut Scene<'_>) {
    if let Some(stands) = scene.group.barriers.short {
        report(
            scene,
            Level::Warning,
            stands,
            "some waves wait at this barrier, while others go round it and carry on".into(),
        );
    }
}

/// Reports an earlier uneven meeting, now that harm has come to the group's LDS.
#[cold]
pub(crate) fn blame(scene: &mut Scene<'_>, harm: Harm) {
    let History { mismatched, short, bypass } = scene.group.barriers;
    let result = match harm {
        Harm::Race => "a race on LDS followed",
        Harm::UninitialisedRead => "the rest then used LDS that nothing had written",
    };
    if let Some(stands) = mismatched {
        report(
            scene,
            Level::Error,
            stands,
            format!("waves met at different barriers, and {result}"),
        );
    } else if let Some(stands) = short.filter(|_| harm == Harm::UninitialisedRead || bypass != 0) {
        report(
            scene,
            Level::Error,
            stands,
            format!("some work-items never reached this barrier, and {result}"),
        );
    }
}

#[cold]
fn report(scene: &mut Scene<'_>, level: Level, [one, other]: [Stand; 2], message: String) {
    let site = |stand: Stand| -> Site { scene.place.site(stand.pc, stand.wave, stand.lane) };
    let details =
        Details { message, site: site(one), other: Some(site(other)), ..Details::default() };
    scene.log.report(FindingKind::DivergentBarrier, level, [one.pc, other.pc], || details);
}
