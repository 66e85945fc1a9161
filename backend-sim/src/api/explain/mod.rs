//! Puts a failed schedule into words, for a search and for a scheduled process alike.

pub(super) mod deadlock;
pub(super) mod interleaving;
pub(super) mod lines;

use doorbell_host::Line;
use doorbell_host::search::{Failed, Side, Step};
use rustc_hash::FxHashSet;

pub use self::lines::Frames;
use crate::base::{Finding, Frame, Site};
use crate::runtime::Machine;

/// A process's story is told from this many steps before its failure.
const STEPS_TOLD: usize = 2000;
/// The failure of a process may be an assertion that names nothing, so its last steps are all shown.
const LAST_STEPS: usize = 16;

/// Why no thread of a process can go on, the likeliest cause first.
pub fn deadlock(failed: &Failed, machine: Option<&Machine>, frames: Frames) -> Vec<Finding> {
    deadlock::explain(failed, machine, frames)
}

/// The innermost frame that is in the user's own source.
pub fn place(line: Line, frames: Frames) -> Option<Frame> {
    frames(line).into_iter().find(Frame::is_users)
}

/// Two accesses of instrumented code that nothing orders.
pub fn race(earlier: Side, later: Side, frames: Frames) -> Finding {
    lines::race(earlier, later, "with nothing to order that after", frames)
}

/// The lines that tell how a process came to its first error, or else to the present. `others` are
/// findings that are not the machine's.
pub fn interleaving(
    machine: Option<&Machine>,
    steps: &[Step],
    others: &[Finding],
    frames: Frames,
) -> Vec<String> {
    let end = machine.and_then(|it| it.state.findings.failed_at()).unwrap_or(u64::MAX);
    let mut findings = others.to_vec();
    findings.extend(
        machine.into_iter().flat_map(|it| it.results.findings().into_iter().find(Finding::fails)),
    );
    let mut story = machine.map(|it| it.results.story()).unwrap_or_default();
    // HIP's packets and signals mean nothing to the program, whose calls of HIP are told instead.
    let has_hip = story.iter().any(|it| it.site.is_in_hip());
    story.retain(|it| {
        it.time <= end && !(has_hip && (it.site.is_in_hip() || it.site == Site::Unknown))
    });
    story.drain(..story.len().saturating_sub(STEPS_TOLD));
    for (machine, entry) in
        machine.into_iter().cycle().zip(&mut story).filter(|it| it.1.site != Site::Unknown)
    {
        entry.step.frame =
            machine.state.findings.frames(entry.site).into_iter().find(Frame::is_users);
    }
    // A library's locking while it loads is not told, so neither is its unlocking.
    let mut used = FxHashSet::default();
    let is_told = |it: &&Step| match it.verb {
        "unlocks" => used.contains(&(it.thread, it.subject)),
        _ => {
            used.insert((it.thread, it.subject));
            true
        }
    };
    let steps =
        Vec::from_iter(steps.iter().take_while(|it| it.time <= end).filter(is_told).copied());
    let mut story =
        interleaving::merge(story, &steps[steps.len().saturating_sub(STEPS_TOLD)..], frames);
    let earlier = story.drain(..story.len().saturating_sub(STEPS_TOLD)).len();
    let mut shown = interleaving::shrink(&story, &findings, "");
    shown.iter_mut().rev().take(LAST_STEPS).for_each(|it| *it = true);
    let lines = interleaving::lines(story.iter().map(|it| &it.step).zip(shown));
    (earlier > 0).then(|| "(earlier steps)".to_owned()).into_iter().chain(lines).collect()
}
