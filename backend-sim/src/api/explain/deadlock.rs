//! Why no thread of a scenario can go on: who waits where, for what, and who has that.

use doorbell_host::search::{Failed, Hold, LiveThread, Wait};
use doorbell_host::{Line, ThreadNumber};

use super::lines::Frames;
use crate::base::{Actor, Finding, Hazard, Label, Severity};
use crate::runtime::Machine;

/// The findings, the likeliest cause first.
pub(in crate::api) fn explain(
    failed: &Failed,
    machine: Option<&Machine>,
    frames: Frames,
) -> Vec<Finding> {
    let blocked = Blocked { failed, machine, frames };
    if let Some(cycle) = blocked.lock_cycle() {
        return vec![blocked.finding(Hazard::ThreadDeadlock, cycle)];
    }

    // A handler that is blocked holds up the work behind it, which is then no cause.
    let is_handler_blocked = blocked.waits().any(|it| it.0.is_none());
    let mut findings =
        machine.filter(|_| !is_handler_blocked).map(|it| it.waits.stalls(true)).unwrap_or_default();
    let is_in_hsa =
        failed.threads.iter().any(|it| it.number.is_some() && it.is_blocked && it.wait.is_none());
    // A join only passes on another thread's hang.
    let first = blocked.awaited_by_first().or_else(|| blocked.waits().find(|it| !is_join(&it.1)));
    let all_join = || failed.threads.iter().all(|it| it.is_blocked) && !is_in_hsa;
    if let Some((thread, wait)) = first.or_else(|| blocked.waits().next().filter(|_| all_join())) {
        let message =
            format!("{} {}, and no thread can go on", blocked.name(thread), describe(&wait));
        // Work that nobody waits for is no cause.
        let place = if is_in_hsa { findings.len() } else { 0 };
        findings.insert(place, blocked.finding(Hazard::ThreadDeadlock, message));
    } else if !findings.iter().any(Finding::fails) {
        let message = "every thread is blocked, or spins on something that will not change";
        findings.push(blocked.finding(Hazard::WaitNeverSatisfied, message.to_owned()));
    }
    findings
}

fn is_join(wait: &Wait) -> bool {
    wait.verb == "waits to join"
}

fn describe(wait: &Wait) -> String {
    wait.subject.map_or(wait.verb.to_owned(), |subject| format!("{} {subject}", wait.verb))
}

struct Blocked<'a> {
    failed: &'a Failed,
    machine: Option<&'a Machine>,
    frames: Frames,
}

type Thread = Option<ThreadNumber>;

impl Blocked<'_> {
    fn waits(&self) -> impl Iterator<Item = (Thread, Wait)> {
        self.failed.threads.iter().filter_map(|thread| Some((thread.number, thread.wait?)))
    }

    fn holders(&self, wait: &Wait) -> impl Iterator<Item = &Hold> {
        self.failed.holds.iter().filter(move |hold| Some(hold.subject) == wait.subject)
    }

    fn name(&self, thread: Thread) -> String {
        let live = self.failed.threads.iter().find(|it| it.number == thread);
        match (thread, live.and_then(|it| it.name.as_ref())) {
            (None, _) => "a handler".to_owned(),
            (Some(number), Some(name)) => format!("{number} (`{name}`)"),
            (Some(number), None) => number.to_string(),
        }
    }

    /// The wait that holds up the scenario's own thread. Others may only be idle.
    fn awaited_by_first(&self) -> Option<(Thread, Wait)> {
        let wait_of = |thread| self.waits().find(|it| it.0 == Some(ThreadNumber(thread)));
        let joins = std::iter::successors(wait_of(0), |it| wait_of(it.1.subject?.number));
        joins.take(self.failed.threads.len()).find(|it| !is_join(&it.1))
    }

    /// The story of threads that wait for each other's locks, or to join a thread that does.
    fn lock_cycle(&self) -> Option<String> {
        self.waits()
            .filter(|it| !is_join(&it.1))
            .find_map(|(start, _)| self.path(start, start, self.failed.threads.len()))
            .map(|links| links.join(", and "))
    }

    fn path(&self, from: Thread, to: Thread, most: usize) -> Option<Vec<String>> {
        let (_, wait) = self.waits().find(|it| it.0 == from && most > 0)?;
        let joined =
            wait.subject.filter(|_| is_join(&wait)).map(|it| Some(ThreadNumber(it.number)));
        self.holders(&wait).map(|hold| hold.thread).chain(joined).find_map(|next| {
            let mut links = if next == to { Vec::new() } else { self.path(next, to, most - 1)? };
            let holder = match next {
                _ if is_join(&wait) => String::new(),
                _ if next == from => ", which it holds itself".to_owned(),
                _ => format!(", which {} holds", self.name(next)),
            };
            links.insert(0, format!("{} {}{holder}", self.name(from), describe(&wait)));
            Some(links)
        })
    }

    /// Who last notified the condition variable that `thread` waits on, and whether that was lost.
    fn last_notification(&self, thread: Thread, wait: &Wait) -> Option<(String, Line)> {
        let steps = &self.failed.steps;
        let last = steps.iter().rfind(|it| it.subject == wait.subject && it.verb == "notifies")?;
        let own = |verb| steps.iter().rfind(|it| it.thread == thread && it.verb == verb);
        let is_after = |verb| own(verb).is_some_and(|it| it.time < last.time);
        let how = match last.remark {
            _ if is_after(wait.verb) => ", which woke only another thread",
            _ if is_after("locks") => ", too soon: the waiter had looked, and was not yet waiting",
            "" => ", before this wait began",
            _ => ", when nobody was waiting",
        };
        Some((format!("{} last notified it here{how}", self.name(last.thread)), last.line))
    }

    fn advice(&self, thread: Thread, wait: &Wait) -> Option<String> {
        let (steps, subject) = (&self.failed.steps, wait.subject?);
        let has_happened =
            |verb| steps.iter().any(|it| it.subject == wait.subject && it.verb == verb);
        let is_first = self.awaited_by_first().is_some_and(|it| it.0 == thread);
        match wait.verb {
            "waits on" if !has_happened("notifies") => {
                Some(format!("nothing has notified {subject}"))
            }
            "waits to receive from" if is_first => Some(format!(
                "a sender of {subject} has not been dropped, so the wait does not end"
            )),
            _ => None,
        }
    }

    fn finding(&self, hazard: Hazard, message: String) -> Finding {
        let mut finding = Finding::new(hazard, Severity::Error, message);
        let mut waits: Vec<_> = self.waits().collect();
        let first = self.awaited_by_first().map(|it| it.0);
        waits.sort_by_key(|it| (Some(it.0) != first, is_join(&it.1)));
        for (thread, wait) in waits {
            let mut label =
                |text, line: Line| finding.labels.push(Label::new(text, (self.frames)(line)));
            label(format!("{} {} here", self.name(thread), describe(&wait)), wait.line);
            for hold in self.holders(&wait) {
                label(
                    format!(
                        "{} took {} here, and still holds it",
                        self.name(hold.thread),
                        hold.subject
                    ),
                    hold.line,
                );
            }
            if let Some((text, line)) = self.last_notification(thread, &wait) {
                label(text, line);
            }
            finding.notes.extend(self.advice(thread, &wait));
        }
        for (machine, waiter) in self
            .machine
            .iter()
            .flat_map(|&it| it.waits.waiters().into_iter().map(move |waiter| (it, waiter)))
        {
            let thread = if let Actor::Thread(number) = waiter.actor { Some(number) } else { None };
            let text = format!("{} waits for {} here", self.name(thread), waiter.awaited);
            finding.labels.push(machine.state.findings.label(text, waiter.site));
        }
        // Beside a cycle of locks, such a thread may still be running.
        let is_hidden = |it: &&LiveThread| !it.is_blocked && it.number.is_some();
        for thread in
            self.failed.threads.iter().filter(is_hidden).filter(|_| self.lock_cycle().is_none())
        {
            finding.notes.push(format!(
                "{} is blocked in one of the checker's own types; with `doorbell::sync`, its line would be known",
                self.name(thread.number)
            ));
        }
        finding
    }
}
