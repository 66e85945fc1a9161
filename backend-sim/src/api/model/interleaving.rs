//! The story of a failed execution, and which of its steps matter.

use doorbell_host::{Subject, search};
use rustc_hash::FxHashMap;

use crate::base::{Actor, Finding};
use crate::trace::{Entry, Step};

/// A story this short is shown whole.
const SHORT: usize = 16;
/// How many of the latest steps are shown on each thing that matters, and at each line that does.
const OF_EACH_SUBJECT: usize = 8;
const OF_EACH_LINE: usize = 2;

/// The simulator's steps and those on locks, channels and atomics, in the order in which they ran.
pub(super) fn merge(mut story: Vec<Entry>, others: &[search::Step]) -> Vec<Entry> {
    story.extend(others.iter().map(|it| Entry {
        step: Step {
            actor: Actor::from(it.thread).to_string(),
            action: it.to_string(),
            location: Some(it.line),
        },
        time: it.time,
        subjects: [it.subject, None],
    }));
    story.sort_by_key(|entry| entry.time);
    story
}

/// Whether `text` has `name`, and not just the start of a longer number.
fn mentions(text: &str, name: &str) -> bool {
    text.match_indices(name)
        .any(|(at, _)| !text[at + name.len()..].starts_with(|c: char| c.is_ascii_digit()))
}

/// For each step, whether to show it.
///
/// A step matters if the failure names its line, if it is its thread's last, or if it went an unusual
/// way. So do the latest steps on whatever those act on, or the failure names.
pub(super) fn shrink(story: &[Entry], findings: &[Finding], message: Option<&str>) -> Vec<bool> {
    if story.len() <= SHORT {
        return vec![true; story.len()];
    }
    let mut text = message.unwrap_or_default().to_owned();
    for finding in findings.iter().filter(|it| it.fails()) {
        let frames = finding.labels.iter().flat_map(|label| &label.frames).map(ToString::to_string);
        let parts: Vec<_> =
            frames.chain(finding.notes.iter().chain([&finding.message]).cloned()).collect();
        text = format!("{text}\n{}", parts.join("\n"));
    }

    let (mut shown, mut subjects) =
        (vec![false; story.len()], FxHashMap::<Subject, usize>::default());
    let mut counts = FxHashMap::<_, usize>::default();
    let mut is_among_latest = |key, most| {
        let count = counts.entry(key).or_default();
        *count += 1;
        *count <= most
    };
    for (index, Entry { step, subjects: own, .. }) in story.iter().enumerate().rev() {
        let line = step.location.map(|it| format!("{}:{}", it.file(), it.line()));
        let is_unusual = step.action.ends_with("stale)") || step.action.contains("times out");
        let is_named = line.as_ref().is_some_and(|line| mentions(&text, line));
        let is_last = is_among_latest((&step.actor, None), 1);
        shown[index] = is_last
            || (is_named || is_unusual) && is_among_latest((&step.actor, line), OF_EACH_LINE);
        for subject in own.iter().flatten() {
            // The device's last step is often about work that has nothing to do with the failure.
            if shown[index] && step.location.is_some() || mentions(&text, &subject.to_string()) {
                subjects.insert(*subject, OF_EACH_SUBJECT);
            }
        }
    }
    // A loop that polls is shown by its last turn.
    let is_repeated =
        |index: usize| story.get(index + 1).is_some_and(|next| next.step == story[index].step);
    for (index, entry) in story.iter().enumerate().rev() {
        if is_repeated(index) {
            shown[index] = false;
            continue;
        }
        for subject in entry.subjects.iter().flatten() {
            if let Some(left @ 1..) = subjects.get_mut(subject) {
                (*left, shown[index]) = (*left - 1, true);
            }
        }
    }
    shown
}
