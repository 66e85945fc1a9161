//! The program's lines, as findings cite them.

use doorbell_host::Line;
use doorbell_host::search::Side;

use crate::base::{Actor, Finding, Frame, Hazard, Label, Severity};

/// Gives the frames of a line, innermost first.
pub type Frames = fn(Line) -> Vec<Frame>;

/// Those of a Rust program. A call stack leaves out doorbell's own frames, wherever its source is kept.
#[cfg(any(feature = "loom", feature = "shuttle"))]
pub(in crate::api) fn frames(line: Line) -> Vec<Frame> {
    let simulator = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let is_ours = |file: &str| {
        let file = std::path::absolute(file).unwrap_or_default();
        file.starts_with(simulator) || file.starts_with(simulator.with_file_name("src"))
    };
    let is_kept = |it: &doorbell_host::Frame| {
        matches!(line, Line::Source(_)) || it.file.as_deref().is_some_and(|it| !is_ours(it))
    };
    let frames = line.frames().into_iter().filter(is_kept);
    frames.map(|it| Frame::new(it.function, it.file, it.line, it.column)).collect()
}

/// Two accesses of instrumented code, of which the `later` is `wrong` in this way.
pub(in crate::api) fn race(earlier: Side, later: Side, wrong: &str, frames: Frames) -> Finding {
    let by = |it: Side| format!("{} by {}", it.verb, Actor::from(it.thread));
    let message = format!("memory is {} {wrong} it was {}", by(later), by(earlier));
    let mut finding = Finding::new(Hazard::HostRace, Severity::Error, message);
    let label = |it: Side| {
        Label::new(format!("{} here by {}", it.verb, Actor::from(it.thread)), frames(it.line))
    };
    finding.labels = vec![label(later), label(earlier)];
    finding
}
