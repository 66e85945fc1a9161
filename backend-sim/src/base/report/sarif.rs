//! SARIF 2.1.0: a rule for each hazard that was found, and a result for each finding.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::Report;
use crate::base::{Finding, Frame, Hazard, Label, printable};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

pub(super) fn log(report: &Report) -> Value {
    let hazards: BTreeSet<_> = report.findings.iter().map(|finding| finding.hazard).collect();
    let mut invocation = json!({ "executionSuccessful": true, "arguments": report.command });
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
            "results": report.findings.iter().map(result).collect::<Value>(),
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

fn result(finding: &Finding) -> Value {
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
        "locations": finding.location().map(location).into_iter().collect::<Value>(),
        "relatedLocations": related.collect::<Value>(),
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
        let numbers = [("startLine", frame.line), ("startColumn", frame.column)];
        for (key, number) in numbers.into_iter().take_while(|&(_, number)| number != 0) {
            physical["region"][key] = number.into();
        }
    }
    location
}

/// Code scanning finds a file by its path in the checkout, so one under the current folder is
/// named relative to that.
fn uri(file: &str) -> String {
    let here = std::env::current_dir().ok().filter(|folder| folder.parent().is_some());
    let path = Path::new(file);
    let path = here.and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path);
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
