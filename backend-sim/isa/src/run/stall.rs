//! Explains a dispatch that has stopped getting anywhere.

use super::group::Group;
use crate::base::report::{Finding, FindingKind, Level};
use crate::base::vector::first_lane;
use crate::state::spin::Polled;
use crate::state::wave::{State, Wave};

fn is_blocked(wave: &Wave) -> bool {
    matches!(wave.state, State::Ended | State::AtBarrier)
        || wave.spin.stuck.is_some()
        || wave.gws_round.is_some()
}

/// `everyone` says that no other group is running or could start, and `unstarted` that some are
/// waiting for room, with how many are resident and how many there are.
pub(crate) fn explain<'a>(
    groups: impl Iterator<Item = &'a Group> + Clone,
    everyone: bool,
    unstarted: Option<[u64; 2]>,
) -> Vec<Finding> {
    let all_blocked = everyone && groups.clone().all(|group| group.waves().iter().all(is_blocked));
    let mut findings: Vec<Finding> = Vec::new();
    for group in groups {
        let running = || {
            group
                .waves()
                .iter()
                .filter(|wave| !matches!(wave.state, State::Ended | State::AtBarrier))
        };
        let sealed =
            running().all(|wave| wave.spin.stuck.is_some_and(|poll| poll.memory == Polled::Lds));
        for wave in running() {
            let poll = wave.spin.stuck;
            let masked = wave.exec() != wave.launched;
            // Had one of its own lanes taken the lock, that lane would have dropped out of the loop.
            let is_lock_abandoned =
                wave.checks.recent.has_claimed && wave.spin.entered & !wave.exec() == 0;
            let message = match poll {
                Some(_) if sealed && masked => {
                    "this wave spins on LDS that only its own masked lanes could write, and they cannot run until it stops"
                }
                Some(_) if sealed => {
                    "this wave spins on LDS, and no wave of its work-group can run to write it"
                }
                _ if all_blocked && let Some([resident, all]) = unstarted => &format!(
                    "every resident wave is waiting, and the remaining work-groups cannot start until one ends: \
                    the grid has {all} work-groups, and only {resident} fit on the GPU at once"
                ),
                Some(_) if all_blocked && masked && is_lock_abandoned => {
                    "every wave is waiting, and this one spins on a lock that no work-item will release"
                }
                Some(_) if all_blocked && masked => {
                    "every wave is waiting, and this one spins with lanes masked off, which cannot run until it stops"
                }
                _ => continue,
            };
            let pc = poll.map_or(wave.pc, |poll| poll.pc);
            match findings.iter_mut().find(|finding| finding.site.pc == pc) {
                Some(finding) => finding.count += 1,
                None => findings.push(Finding {
                    reads_accumulator: false,
                    kind: FindingKind::IntraWaveSpin,
                    // The host may yet write memory that it can reach.
                    level: match poll.map(|poll| poll.memory) {
                        Some(Polled::Shared) => Level::Warning,
                        _ => Level::Error,
                    },
                    advice: match unstarted {
                        _ if sealed || !all_blocked => None,
                        Some(_) => Some(
                            "Launch no more work-groups than fit, as a cooperative launch makes sure of.",
                        ),
                        None => is_lock_abandoned
                            .then_some("Release the lock on every path that takes it."),
                    },
                    doubt: None,
                    message: message.into(),
                    site: group.place.site_of(wave, pc, first_lane(wave.exec())),
                    other: None,
                    address: poll.map(|poll| poll.address),
                    count: 1,
                }),
            }
        }
    }
    findings
}
