//! A timeline in the Trace Event format, which Perfetto opens.
//!
//! Each event is one line, written as it happens. The format lets the closing bracket be missing,
//! so the file opens after a crash too, with the unfinished work left open.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use doorbell::{Error, ErrorKind, Result, SignalHandle};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::story;
use crate::base::{Actor, WorkId, timestamp};
use crate::event::{Awaited, Completion, Event, Record, RingEvent, RingStep};

/// A ring for a larger batch gets arrows to only its last packets.
const MAX_ARROWS: u64 = 64;

pub(crate) struct Timeline {
    /// Dropped after a failed write, which is logged once.
    file: Option<File>,
    tracks: FxHashMap<String, usize>,
    /// Work in progress and its track. Packets that overlap get a track each.
    open: FxHashMap<WorkId, usize>,
    /// Work to which an arrow has begun. A driver is not told who rings a doorbell, so it has none.
    submitted: FxHashSet<WorkId>,
    /// The arrow that each signal's last completion began.
    completions: FxHashMap<SignalHandle, String>,
    waits: FxHashMap<Actor, Awaited>,
    /// One past the highest id rung, for each queue.
    rung: FxHashMap<u64, u64>,
}

impl Timeline {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).and_then(|mut file| file.write_all(b"[\n").map(|()| file));
        let file = file.map_err(|error| {
            Error::new(
                ErrorKind::InvalidArgument,
                "write the trace",
                format!("{}: {error}", path.display()),
            )
        })?;
        let (tracks, open, submitted, completions, waits, rung) = Default::default();
        Ok(Self { file: Some(file), tracks, open, submitted, completions, waits, rung })
    }

    fn write(&mut self, track: usize, phase: &str, name: &str, mut event: Value) {
        event["ph"] = phase.into();
        event["name"] = name.into();
        event["pid"] = std::process::id().into();
        event["tid"] = track.into();
        event["ts"] = (timestamp() as f64 / 1000.0).into();
        if let Some(Err(error)) =
            self.file.as_mut().map(|file| file.write_all(format!("{event},\n").as_bytes()))
        {
            tracing::error!("the trace ends here: {error}");
            self.file = None;
        }
    }

    fn track(&mut self, name: String) -> usize {
        if let Some(&track) = self.tracks.get(&name) {
            return track;
        }
        // Above any process id, which Perfetto would take for the main thread.
        let track = (1 << 23) + self.tracks.len();
        self.write(track, "M", "thread_name", json!({ "args": { "name": name } }));
        self.tracks.insert(name, track);
        track
    }

    fn arrow(&mut self, track: usize, phase: &str, id: &str) {
        let id = format!("{}:{id}", std::process::id());
        self.write(track, phase, "order", json!({ "cat": "order", "id": id, "bp": "e" }));
    }

    /// A brief slice on the calling thread, from which arrows lead to `works`.
    fn submit(&mut self, thread: Actor, name: &str, works: impl Iterator<Item = WorkId>) {
        let track = self.track(thread.to_string());
        self.write(track, "B", name, json!({}));
        for work in works {
            self.submitted.insert(work);
            self.arrow(track, "s", &format!("start {work}"));
        }
        self.write(track, "E", name, json!({}));
    }

    fn begin(&mut self, work: WorkId, engine: &str, name: &str, mut details: Value) {
        let mut lanes = (1..)
            .map(|lane| if lane == 1 { engine.to_owned() } else { format!("{engine} ({lane})") });
        let busy = |lane: &String| {
            self.tracks.get(lane).is_some_and(|track| self.open.values().any(|it| it == track))
        };
        let track = self.track(lanes.find(|lane| !busy(lane)).unwrap_or_default());
        self.open.insert(work, track);
        details["id"] = work.to_string().into();
        self.write(track, "B", name, json!({ "args": details }));
        if self.submitted.remove(&work) {
            self.arrow(track, "f", &format!("start {work}"));
        }
    }

    fn receive(&mut self, track: usize, signal: SignalHandle) {
        if let Some(arrow) = self.completions.remove(&signal) {
            self.arrow(track, "f", &arrow);
        }
    }

    pub(crate) fn notice(&mut self, &Record { actor: thread, ref event, .. }: &Record) {
        match *event {
            Event::QueueCreated(queue) => _ = self.rung.insert(queue.id, queue.first_id),
            Event::Ring(RingEvent { queue, step: RingStep::Rung { id, .. } }) => {
                let rung = self.rung.entry(queue).or_default();
                let first = (*rung).max(id.saturating_sub(MAX_ARROWS));
                *rung = (*rung).max(id.wrapping_add(1));
                let works = (first..=id).map(|id| WorkId::Packet { queue, id });
                self.submit(thread, &format!("doorbell of queue {queue}"), works);
            }
            Event::Submitted(ref copy) if copy.packet.is_none() => {
                self.submit(thread, "submit a copy", [copy.work].into_iter())
            }
            Event::Launched {
                work: work @ WorkId::Packet { queue, .. },
                packet,
                ref kernel,
                ..
            } => {
                let name = kernel
                    .as_ref()
                    .map_or(story::kind(packet.header).to_owned(), |kernel| kernel.name());
                let details = match packet.decode() {
                    doorbell::aql::Decoded::KernelDispatch(it) => {
                        json!({ "grid": it.grid_size, "workgroup": it.workgroup_size })
                    }
                    _ => json!({}),
                };
                self.begin(work, &format!("queue {queue}"), &name, details);
            }
            Event::CopyStarted { work, agent, bytes } => {
                self.begin(
                    work,
                    &format!("copy engine of {agent}"),
                    "copy",
                    json!({ "bytes": bytes }),
                );
            }
            Event::DependencyMet { work, signal, .. } => {
                if let Some(&track) = self.open.get(&work) {
                    self.receive(track, signal.handle);
                }
            }
            Event::Completed(Completion { work, signal, .. }) => {
                let Some(track) = self.open.remove(&work) else { return };
                if let Some(signal) = signal {
                    self.arrow(track, "s", &format!("end {work}"));
                    self.completions.insert(signal.handle, format!("end {work}"));
                }
                self.write(track, "E", "", json!({}));
            }
            Event::WaitBegan(awaited) => {
                let track = self.track(thread.to_string());
                self.waits.insert(thread, awaited);
                self.write(track, "B", &format!("wait for {awaited}"), json!({}));
            }
            Event::WaitEnded { is_met } => {
                let track = self.track(thread.to_string());
                if let (Some(Awaited::Signal { signal, .. }), true) =
                    (self.waits.remove(&thread), is_met)
                {
                    self.receive(track, signal.handle);
                }
                self.write(track, "E", "", json!({}));
            }
            // A wait that need not block, or a poll, has no slice of its own.
            Event::SignalRead { signal, .. }
                if !self.waits.contains_key(&thread)
                    && self.completions.contains_key(&signal.handle) =>
            {
                let track = self.track(thread.to_string());
                self.write(track, "B", &format!("read {signal}"), json!({}));
                self.receive(track, signal.handle);
                self.write(track, "E", "", json!({}));
            }
            Event::QueueFailed { queue, .. }
            | Event::QueueStopped { queue, .. }
            | Event::QueueDestroyed { queue, .. } => {
                let ours = |work: &WorkId| matches!(work, WorkId::Packet { queue: id, .. } if *id == queue);
                let cut_short: Vec<_> = self.open.extract_if(|work, _| ours(work)).collect();
                for (_, track) in cut_short {
                    self.write(track, "E", "", json!({ "args": { "finished": false } }));
                }
            }
            Event::SignalDestroyed { signal, .. } => _ = self.completions.remove(&signal.handle),
            _ => {}
        }
    }
}
