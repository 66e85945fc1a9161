//! Mistakes in a HIP program's calls that have nothing to do with order.
//!
//! - An object *leaks* if no call has released it when the program ends.
//! - An error of a launch, a copy or a free is *unread* if the caller's code throws the result away,
//!   and its thread is given no error by a later call before the test or the program ends.
//! - A stream or an event may not be named after its destruction, and memory may not be freed twice.
//!   HIP refuses most second frees, and then the rule above applies.
//! - A graph keeps a copy's pointers, and not its data, so each launch needs that memory to be there.

use rustc_hash::FxHashMap;

use super::act::{Context, host_use_after_free, use_after_free};
use crate::base::{Finding, Findings, Hazard, Severity, Site, Unchecked};
use crate::event::{Attempt, CallEvent, CopyEnd, Fate, Object};

/// More unread errors than this are not kept.
const MAX_UNREAD: usize = 256;

#[derive(Default)]
pub(super) struct Calls {
    /// By handle.
    alive: FxHashMap<u64, Made>,
    made: u64,
    unread: Vec<Unread>,
    /// A queue has failed. That has a finding of its own, and HIP now fails every call.
    pub(super) has_faulted: bool,
    /// By the addresses that graphs' copies point at.
    heap: FxHashMap<u64, Pointee>,
}

struct Made {
    /// Counts up in order of creation.
    number: u64,
    object: Object,
    function: &'static str,
    site: Site,
}

struct Unread {
    /// The thread that could still ask for it.
    thread: Option<u32>,
    function: &'static str,
    attempt: Attempt,
    error: String,
    caller: Site,
}

#[derive(Default)]
struct Pointee {
    /// The number of the latest end that is here.
    latest: u64,
    /// The latest free, and what `latest` was then.
    freed: Option<(Site, u64)>,
}

impl Calls {
    pub(super) fn notice(&mut self, context: Context<'_>, event: &CallEvent) {
        let Context { findings, site, .. } = context;
        let thread = if let Site::Hip(traced) = site { Some(traced.thread()) } else { None };
        match *event {
            CallEvent::Made { function, object, handle } => {
                self.made += 1;
                self.alive.insert(handle, Made { number: self.made, object, function, site });
            }
            CallEvent::Released(handle) => _ = self.alive.remove(&handle),
            CallEvent::Reset => self.alive.clear(),
            CallEvent::ResultIgnored { attempt: Attempt::Other, .. } => {}
            CallEvent::ResultIgnored { .. } if self.has_faulted => {}
            CallEvent::ResultIgnored { .. } if self.unread.len() >= MAX_UNREAD => {
                findings.give_up(Unchecked::UnreadErrors)
            }
            CallEvent::ResultIgnored { function, attempt, ref error, caller } => {
                self.unread.push(Unread { thread, function, attempt, error: error.clone(), caller })
            }
            // Whichever error the program is given, it knows that something failed.
            CallEvent::ErrorRead => self.unread.retain(|it| it.thread != thread),
            CallEvent::Dangling { function, stream, destroyed_at } => {
                let what = stream.map_or("an event".to_owned(), |it| it.to_string());
                let message = format!("{function} is given {what}, which was destroyed");
                let mut finding = context.finding(
                    Hazard::UsedAfterDestroy,
                    Severity::Error,
                    message,
                    "used here",
                );
                finding.labels.push(findings.label("destroyed here", destroyed_at));
                findings.report(finding);
            }
            CallEvent::FreedAgain { function, freed_at } => {
                let message = format!("{function} is given memory that was freed already");
                let mut finding = context.finding(
                    Hazard::UsedAfterDestroy,
                    Severity::Error,
                    message,
                    "freed again here",
                );
                finding.labels.push(findings.label("freed here", freed_at));
                findings.report(finding);
            }
            CallEvent::TouchedFreed { offset, size, is_write, freed_at } => {
                let byte = format!("byte {offset} of managed memory ({size} bytes)");
                findings.report(host_use_after_free(context, is_write, &byte, freed_at));
            }
            CallEvent::CopyAdded(end) => {
                let pointee = self.heap.entry(end.address).or_default();
                pointee.latest = pointee.latest.max(end.number);
            }
            CallEvent::HeapFreed(address) => {
                self.heap.entry(address).and_modify(|it| it.freed = Some((site, it.latest)));
            }
            CallEvent::CopyLaunched(end, fate) => self.launch_copy(context, end, fate),
            CallEvent::Mapped { .. }
            | CallEvent::Unmapped(_)
            | CallEvent::TaskMade(_)
            | CallEvent::TasksAwaited(_) => {}
            CallEvent::TestEnded => self.report_unread(findings),
            CallEvent::ProgramEnded => {
                self.report_unread(findings);
                let mut alive = Vec::from_iter(self.alive.drain().map(|it| it.1));
                alive.sort_by_key(|it| it.number);
                alive.iter().for_each(|it| findings.report(it.leaked(findings)));
            }
        }
    }

    fn report_unread(&mut self, findings: &Findings) {
        for Unread { function, attempt, error, caller, .. } in self.unread.drain(..) {
            let loss = if attempt == Attempt::Launch { ", so the kernel did not run" } else { "" };
            let message = format!(
                "{function} failed with {error}{loss}, and the program never looked at the error"
            );
            let mut finding = Finding::new(Hazard::UnreadError, Severity::Error, message);
            finding.labels.push(findings.label("called here", caller));
            findings.report(finding);
        }
    }

    fn launch_copy(&self, Context { findings, site, .. }: Context<'_>, end: CopyEnd, fate: Fate) {
        let freed = self.heap.get(&end.address).and_then(|it| it.freed);
        let freed_at = freed.filter(|it| end.number <= it.1).map(|it| it.0);
        let memory = match fate {
            Fate::Returned(function) => {
                let name = findings.frames(function).pop().and_then(|it| it.function);
                let name = name.map_or("a function".to_owned(), |it| format!("`{it}`"));
                format!("a local variable of {name}, which has returned")
            }
            _ if freed_at.is_some() => "host memory that was freed".to_owned(),
            Fate::Unmapped => "host memory that was unmapped".to_owned(),
            Fate::Present => return,
        };
        let verb = if end.is_written { "writes" } else { "reads" };
        let message = format!("a copy in a graph {verb} {memory}");
        let mut finding =
            use_after_free(Finding::new(Hazard::MemoryFreedInFlight, Severity::Error, message));
        finding.labels.push(findings.label("the copy was put into the graph here", end.added_at));
        finding.labels.extend(freed_at.map(|it| findings.label("freed here", it)));
        finding.labels.push(findings.label("the graph is launched here", site));
        finding.advice = Some("A graph keeps a copy's pointers, and not its data. Keep that memory alive for as long as the graph is launched.".to_owned());
        findings.report(finding);
    }
}

impl Made {
    fn leaked(&self, findings: &Findings) -> Finding {
        let what = match self.object {
            Object::Memory => "memory",
            Object::Stream => "a stream",
            Object::Event => "an event",
            Object::ExecutableGraph => "an executable graph",
            Object::Module => "a module",
            Object::Pool => "a pool",
        };
        let message = format!("{what} from {} is still alive at the end", self.function);
        let mut finding = Finding::new(Hazard::Leak, Severity::Error, message);
        finding.labels.push(findings.label("created here", self.site));
        finding
    }
}

#[cfg(test)]
mod tests {
    use doorbell_host::Host;

    use super::CallEvent::*;
    use super::*;
    use crate::base::{Actor, Config, Traced};
    use crate::check::Suite;
    use crate::event::{Event, Record};

    /// The findings, with their counts, and what went unchecked. Each event comes with its thread.
    fn judge(events: impl IntoIterator<Item = (u64, CallEvent)>) -> Vec<String> {
        let config = Config::new(|| Ok(()));
        let (findings, mut suite) = (Findings::new(&config, &Host::current()), Suite::new(&config));
        for (thread, event) in events.into_iter().chain([(0, ProgramEnded)]) {
            let site =
                Site::Hip(Traced { call: thread << Traced::COUNT_BITS, ..Traced::default() });
            let (actor, event) = (Actor::Device, Event::Call(event));
            suite.notice(&findings, &Record { actor, site, step: 0, moment: None, event });
        }
        let found = findings.all().into_iter().map(|it| format!("{} {}", it.count, it.message));
        found.chain(findings.unchecked().into_keys()).collect()
    }

    const NOTHING: [&str; 0] = [];

    fn ignored(attempt: Attempt) -> (u64, CallEvent) {
        (1, ResultIgnored { function: "f", attempt, error: "e".into(), caller: Site::Unknown })
    }

    #[test]
    fn only_what_is_neither_released_nor_reset_leaks() {
        let made = |object, handle| (1, CallEvent::Made { function: "f", object, handle });
        let (stream, event) = (made(Object::Stream, 2), made(Object::Event, 3));
        let events = [made(Object::Memory, 1), (1, Reset), stream, event, (2, Released(3))];
        assert_eq!(judge(events), ["1 a stream from f is still alive at the end"]);
    }

    #[test]
    fn an_error_is_read_only_by_its_own_thread_and_within_its_test() {
        let unread = ["1 f failed with e, and the program never looked at the error"];
        assert_eq!(judge([ignored(Attempt::Memory), (1, ErrorRead)]), NOTHING);
        assert_eq!(judge([ignored(Attempt::Other)]), NOTHING);
        assert_eq!(judge([ignored(Attempt::Memory), (2, ErrorRead)]), unread);
        assert_eq!(judge([(1, ErrorRead), ignored(Attempt::Memory)]), unread);
        assert_eq!(judge([ignored(Attempt::Memory), (1, TestEnded), (1, ErrorRead)]), unread);
    }

    #[test]
    fn more_unread_errors_than_are_kept_go_unchecked() {
        let events = (0..=MAX_UNREAD).map(|_| ignored(Attempt::Launch)).chain([(1, ErrorRead)]);
        assert_eq!(judge(events), [Unchecked::UnreadErrors.to_string()]);
    }

    #[test]
    fn a_destroyed_event_may_not_be_named() {
        let event = Dangling { function: "f", stream: None, destroyed_at: Site::Unknown };
        assert_eq!(judge([(1, event)]), ["1 f is given an event, which was destroyed"]);
    }

    #[test]
    fn memory_may_not_be_freed_again() {
        let event = CallEvent::FreedAgain { function: "f", freed_at: Site::Unknown };
        assert_eq!(judge([(1, event)]), ["1 f is given memory that was freed already"]);
    }

    #[test]
    fn a_free_spoils_only_the_copies_that_were_added_before_it() {
        let [old, new] = [(1, false), (2, true)].map(|(number, is_written)| CopyEnd {
            number,
            address: 64,
            is_written,
            added_at: Site::Unknown,
        });
        let launch = |end| CopyLaunched(end, Fate::Present);
        let events =
            [CopyAdded(old), launch(old), HeapFreed(64), CopyAdded(new), launch(new), launch(old)];
        assert_eq!(
            judge(events.map(|it| (1, it))),
            ["1 use after free: a copy in a graph reads host memory that was freed"]
        );
        assert_eq!(
            judge([(1, CopyAdded(new)), (1, CopyLaunched(new, Fate::Unmapped))]),
            ["1 use after free: a copy in a graph writes host memory that was unmapped"]
        );
    }
}
