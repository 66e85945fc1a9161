//! SARIF 2.1.0: a rule for each hazard that was found, and a result for each finding.
//!
//! GitHub's code scanning asks more than the schema does, and refuses a whole file for one fault.
//! Each result needs a file and a line, and there are limits on results and on their locations.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};

use super::Report;
use crate::base::{Finding, Frame, Hazard, Label, printable};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// GitHub's limits, for a run and for one result.
const MAX_RESULTS: usize = 25_000;
const MAX_RELATED_LOCATIONS: usize = 100;

pub(super) fn log(report: &Report) -> Value {
    let hazards: BTreeSet<_> = report.findings.iter().map(|finding| finding.hazard).collect();
    let mut findings = Vec::from_iter(&report.findings);
    let mut notes = report.notes.clone();
    notes.extend(report.unchecked_notes());
    if findings.len() > MAX_RESULTS {
        notes.insert(format!("{} more findings are left out", findings.len() - MAX_RESULTS));
        findings.sort_by_key(|finding| !finding.is_error());
        findings.truncate(MAX_RESULTS);
    }
    let notifications = notes.iter().map(|note| json!({ "message": message([note]) }));
    let mut invocation = json!({
        // After a time-out, a failure of doorbell or a command that never ran, the absence of a
        // result must not close its alert.
        "executionSuccessful": !matches!(report.exit_status, Some(124..=127)),
        "arguments": report.command,
        "toolExecutionNotifications": notifications.collect::<Value>(),
    });
    let program = report.command.first().filter(|it| !it.is_empty()).map_or("doorbell", |it| it);
    if let Some(status) = report.exit_status {
        invocation["exitCode"] = status.into();
    }
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "doorbell",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": hazards.into_iter().map(rule).collect::<Value>(),
            } },
            "invocations": [invocation],
            "results": findings.iter().map(|it| result(it, program)).collect::<Value>(),
            "properties": {
                "device": report.device,
                "seed": report.seed,
                "suppressed": report.suppressed,
            },
        }],
    })
}

fn rule(hazard: Hazard) -> Value {
    json!({
        "id": hazard.name(),
        "shortDescription": { "text": hazard.description() },
        "fullDescription": {
            "text": format!("{} On hardware: {}", hazard.description(), hazard.on_hardware()),
        },
        "help": { "text": hazard.fix() },
    })
}

/// A finding with no source file, as from a build without `-g`, is put at the top of the `program`.
fn result(finding: &Finding, program: &str) -> Value {
    let place = finding.location().cloned().unwrap_or_else(|| {
        let innermost = finding.labels.iter().find_map(|label| label.frames.first());
        Frame::new(innermost.and_then(|it| it.function.clone()), Some(program.into()), 0, 0)
    });
    // What has no place in a file goes in the message, so that no viewer loses it.
    let unplaced = finding.labels.iter().filter(|label| label.location().is_none());
    let lines = [finding.message.clone()]
        .into_iter()
        .chain(finding.kernel.iter().map(|kernel| format!("in kernel {kernel}")))
        .chain(unplaced.map(|label| label.text.clone()))
        .chain(finding.notes.iter().cloned());
    let related = finding.labels.iter().enumerate().filter_map(|(id, label)| {
        let mut location = location(label.location()?);
        (location["id"], location["message"]) = (id.into(), message([&label.text]));
        Some(location)
    });
    // The schema forbids equal stacks.
    let labels = finding.labels.iter().enumerate();
    let stacks =
        labels.filter(|&(at, it)| it.frames.len() > 1 && !finding.labels[..at].contains(it));
    json!({
        "ruleId": finding.hazard.name(),
        "level": finding.severity.to_string(),
        "message": message(lines),
        "occurrenceCount": finding.count.max(1),
        "locations": [location(&place)],
        "relatedLocations": related.take(MAX_RELATED_LOCATIONS).collect::<Value>(),
        "stacks": stacks.map(|(_, label)| stack(label)).collect::<Value>(),
    })
}

fn stack(label: &Label) -> Value {
    let frames = label.frames.iter().map(|frame| json!({ "location": location(frame) }));
    json!({ "message": message([&label.text]), "frames": frames.collect::<Value>() })
}

/// In SARIF's plain text, `{0}` is a placeholder and `[a](b)` a link.
fn message(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Value {
    let lines: Vec<_> =
        lines.into_iter().map(|line| printable(line.as_ref()).into_owned()).collect();
    json!({ "text": lines.join("\n").replace('{', "{{").replace('}', "}}").replace("](", "] (") })
}

fn location(frame: &Frame) -> Value {
    let mut location = json!({});
    if let Some(function) = &frame.function {
        location["logicalLocations"] =
            json!([{ "fullyQualifiedName": function, "kind": "function" }]);
    }
    if let Some(file) = &frame.file {
        let physical = &mut location["physicalLocation"];
        physical["artifactLocation"] = json!({ "uri": uri(file) });
        physical["region"] = json!({ "startLine": frame.line.max(1) });
        if frame.line != 0 && frame.column != 0 {
            physical["region"]["startColumn"] = frame.column.into();
        }
    }
    location
}

/// Code scanning finds a file by its path in the checkout, so one under the current folder is
/// named relative to that.
fn uri(file: &str) -> String {
    let here = std::env::current_dir().ok().filter(|folder| folder.parent().is_some());
    // A build in a folder of its own names its sources as in `build/../src/a.hip`.
    let mut whole = PathBuf::new();
    for part in Path::new(file).components() {
        match (part, whole.components().next_back()) {
            (Component::ParentDir, Some(Component::Normal(_))) => _ = whole.pop(),
            _ => whole.push(part),
        }
    }
    let path = here.and_then(|here| whole.strip_prefix(here).ok()).unwrap_or(&whole);
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let mut uri = String::from(if path.is_absolute() { "file://" } else { "" });
    for byte in path.to_string_lossy().trim_start_matches("./").bytes() {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            uri.push(byte.into());
        } else {
            uri += &format!("%{byte:02X}");
        }
    }
    uri
}
