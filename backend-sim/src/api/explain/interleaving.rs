//! The story of a failed execution, and which of its steps matter.

use doorbell_host::{Line, Subject, search};
use rustc_hash::FxHashMap;

use super::lines::Frames;
use crate::base::{Actor, Finding, Frame, Hazard, Site};
use crate::trace::{Entry, Role, Step};

/// A story this short is shown whole.
const SHORT: usize = 12;
/// How many of the latest steps are shown on each thing that matters, and at each line that does.
const OF_EACH_SUBJECT: usize = 6;
const OF_EACH_LINE: usize = 2;
/// Through how many threads a piece of news is followed back.
const HAND_OVERS: usize = 3;

/// The simulator's steps and those on locks, channels and atomics, in the order in which they ran.
pub(in crate::api) fn merge(
    mut story: Vec<Entry>,
    others: &[search::Step],
    frames: Frames,
) -> Vec<Entry> {
    story.extend(others.iter().map(|it| Entry {
        step: Step {
            actor: Actor::from(it.thread).to_string(),
            action: it.to_string(),
            location: match it.line {
                // A function that is passed by name, as in `map(JoinHandle::join)`, is called from std.
                Line::Source(location) => {
                    Some(location).filter(|it| !it.file().starts_with("/rustc/"))
                }
                Line::Code(_) => None,
            },
            frame: match it.line {
                Line::Source(_) => None,
                Line::Code(_) => frames(it.line).into_iter().find(Frame::is_users),
            },
        },
        site: Site::Unknown,
        time: it.time,
        role: role_of(it.verb),
        subjects: [it.subject, None],
    }));
    story.sort_by_key(|entry| entry.time);
    story
}

fn role_of(verb: &str) -> Role {
    match verb.split(' ').next().unwrap_or_default() {
        "locks" | "read-locks" | "write-locks" => Role::Lock,
        "unlocks" => Role::Unlock,
        "sends" => Role::Send,
        "receives" => Role::Receive,
        "loads" | "fails" | "finds" | "sees" => Role::Look,
        "waits" | "times" | "wakes" | "sleeps" | "keeps" => Role::Wait,
        _ => Role::Change,
    }
}

/// The work that was submitted and had not completed, each with where it was submitted.
#[cfg(any(feature = "loom", feature = "shuttle"))]
pub(in crate::api) fn unfinished_work(story: &[Entry]) -> Vec<String> {
    let mut unfinished = Vec::new();
    for Entry { step, role, .. } in story {
        match *role {
            Role::Submit(work) => unfinished.push((work, step.location)),
            Role::Complete(work) => unfinished.retain(|it| it.0 != work),
            _ => {}
        }
    }
    let from = |it: &std::panic::Location<'_>| format!(", from {}:{}", it.file(), it.line());
    unfinished
        .iter()
        .map(|(work, at)| format!("{work}{}", at.map(from).unwrap_or_default()))
        .collect()
}

/// A line for each step that is shown, and one that counts each run of those that are not.
pub(in crate::api) fn lines<'a>(steps: impl Iterator<Item = (&'a Step, bool)>) -> Vec<String> {
    let steps = Vec::from_iter(steps);
    let of_run = |run: &[(&Step, bool)]| match run {
        [(_, false)] => vec!["(1 other step)".to_owned()],
        [(_, false), ..] => vec![format!("({} other steps)", run.len())],
        _ => run.iter().map(|it| it.0.to_string()).collect(),
    };
    steps.chunk_by(|one, other| one.1 == other.1).flat_map(of_run).collect()
}

/// Whether `text` has `name`, and not just the start of a longer number.
fn mentions(text: &str, name: &str) -> bool {
    text.match_indices(name)
        .any(|(at, _)| !text[at + name.len()..].starts_with(|c: char| c.is_ascii_digit()))
}

/// Whether the single steps of a submission can explain it.
fn is_about_a_ring(hazard: Hazard) -> bool {
    use Hazard::*;
    matches!(
        hazard,
        HeaderBeforeBody
            | SlotHeaderZeroed
            | RingOverrun
            | DoorbellBehind
            | DoorbellAhead
            | SlotNeverPublished
            | HeaderStoreNotAtomic
            | SingleQueueManyProducers
            | WaitNeverSatisfied
    )
}

/// For each step, whether to show it. The story ends at the failure.
///
/// A step matters if it is the last, if the failure names its line, or if it went an unusual way.
/// So do the latest steps on whatever those act on, and the steps by which their threads got news.
pub(in crate::api) fn shrink(story: &[Entry], findings: &[Finding], message: &str) -> Vec<bool> {
    if story.len() <= SHORT {
        return vec![true; story.len()];
    }
    let errors = || findings.iter().filter(|it| it.fails());
    let mut text = message.to_owned();
    for finding in errors() {
        let frames = finding.labels.iter().flat_map(|label| &label.frames).map(ToString::to_string);
        let parts: Vec<_> =
            frames.chain(finding.notes.iter().chain([&finding.message]).cloned()).collect();
        text = format!("{text}\n{}", parts.join("\n"));
    }
    let tells_protocol = errors().any(|it| is_about_a_ring(it.hazard));
    // A loop that polls is told by its last turn.
    let is_told = |index: &usize| {
        let Entry { step, role, .. } = &story[*index];
        *role != Role::Unlock
            && (tells_protocol || *role != Role::Protocol)
            && story.get(index + 1).is_none_or(|next| next.step != *step)
    };
    let told = Vec::from_iter((0..story.len()).filter(is_told));

    let (mut shown, anchors) = (vec![false; story.len()], anchors(story, &told, &text));
    let mut subjects = FxHashMap::<Subject, usize>::default();
    for &index in &anchors {
        shown[index] = true;
        show_news(story, index, HAND_OVERS, &mut shown);
        if story[index].role != Role::Lock {
            subjects
                .extend(story[index].subjects.iter().flatten().map(|&it| (it, OF_EACH_SUBJECT)));
        }
    }
    for &index in told.iter().rev() {
        for subject in story[index].subjects.iter().flatten() {
            let if_named = || usize::from(mentions(&text, &subject.to_string())) * OF_EACH_SUBJECT;
            if let left @ 1.. = subjects.entry(*subject).or_insert_with(if_named) {
                (*left, shown[index]) = (*left - 1, true);
            }
        }
    }
    shown
}

/// The steps among `told` that matter in themselves, given the failure's `text`.
fn anchors(story: &[Entry], told: &[usize], text: &str) -> Vec<usize> {
    let mut counts = FxHashMap::<_, usize>::default();
    let is_anchor = |index: &&usize| {
        let Entry { step, role, .. } = &story[**index];
        let line = step.line();
        let is_named = line.as_ref().is_some_and(|line| mentions(text, line));
        let is_unusual = step.action.ends_with("stale)")
            || *role == Role::Wait && !step.action.starts_with("waits");
        let count = counts.entry((&step.actor, line, is_unusual)).or_default();
        *count += 1;
        // A thread that is told by the line where it waits has often waited there before.
        let most = if matches!(role, Role::Wait | Role::Receive) && !is_unusual {
            1
        } else {
            OF_EACH_LINE
        };
        Some(*index) == told.last() || (is_named || is_unusual) && *count <= most
    };
    told.iter().rev().filter(is_anchor).copied().collect()
}

/// Shows what the thread of step `index` had last looked at, and any lock that it had taken since,
/// each with the step of another thread that it came after.
fn show_news(story: &[Entry], index: usize, hand_overs: usize, shown: &mut [bool]) {
    let mut has_lock = false;
    for earlier in (0..=index).rev().filter(|&it| story[it].step.actor == story[index].step.actor) {
        let role = story[earlier].role;
        let is_look = matches!(role, Role::Look | Role::Receive);
        if !is_look && (role != Role::Lock || has_lock) {
            continue;
        }
        let source =
            source_of(story, earlier).filter(|&it| story[it].step.actor != story[index].step.actor);
        shown[earlier] |= is_look || source.is_some();
        if let Some(source) = source {
            (shown[source], has_lock) = (true, true);
            if is_look && hand_overs > 1 && story[source].step.line().is_some() {
                show_news(story, source, hand_overs - 1, shown);
            }
        }
        if is_look {
            return;
        }
    }
}

/// The step whose effect a look, a receive or a lock came upon.
fn source_of(story: &[Entry], index: usize) -> Option<usize> {
    let subject = story[index].subjects[0];
    let mut before =
        (0..index).filter(|&it| subject.is_some() && story[it].subjects.contains(&subject));
    let has_role = |role| move |it: &usize| story[*it].role == role;
    match story[index].role {
        Role::Receive => {
            let received = before.clone().filter(has_role(Role::Receive)).count();
            before.filter(has_role(Role::Send)).nth(received)
        }
        Role::Lock => before.rfind(has_role(Role::Lock)),
        _ => before.rfind(|&it| matches!(story[it].role, Role::Change | Role::Complete(_))),
    }
}
