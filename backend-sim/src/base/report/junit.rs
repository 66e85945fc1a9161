//! JUnit XML: a test case for the command, one for each finding, and a skipped one for what was not checked.

use super::Report;
use crate::base::{Finding, Severity, printable};

/// A `<testcase>`, with the element that says how it failed.
struct Case {
    class: String,
    name: String,
    verdict: Verdict,
    message: String,
    details: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Passed,
    Failed,
    /// JUnit's `<error>`: the test could not be carried out.
    Unsupported,
    Skipped,
}

pub(super) fn document(report: &Report) -> String {
    let findings = report.findings.iter().enumerate().map(|(index, it)| finding_case(index, it));
    let cases: Vec<_> = [command_case(report)]
        .into_iter()
        .chain(findings)
        .chain(report.unchecked_notes().map(unchecked_case))
        .collect();
    let count = |verdict| cases.iter().filter(|case| case.verdict == verdict).count();
    let totals = format!(
        r#"name="doorbell" tests="{}" failures="{}" errors="{}""#,
        cases.len(),
        count(Verdict::Failed),
        count(Verdict::Unsupported),
    );
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        format!("<testsuites {totals}>"),
        format!(r#"  <testsuite {totals} skipped="{}">"#, count(Verdict::Skipped)),
        "    <properties>".into(),
    ];
    let properties = [
        ("version", Some(report.version.to_string())),
        ("device", report.device.clone()),
        ("seed", report.seed.map(|seed| seed.to_string())),
        ("suppressed", Some(report.suppressed.to_string())),
    ];
    for (name, value) in properties {
        lines.extend(
            value.map(|it| format!(r#"      <property name="{name}" value="{}"/>"#, escape(&it))),
        );
    }
    lines.push("    </properties>".into());
    lines.extend(cases.iter().map(Case::element));
    lines.extend(["  </testsuite>".into(), "</testsuites>\n".into()]);
    lines.join("\n")
}

fn command_case(report: &Report) -> Case {
    let status = report.exit_status.unwrap_or(0);
    Case {
        class: "doorbell".into(),
        name: if report.command.is_empty() { "run".into() } else { report.command.join(" ") },
        verdict: if status == 0 { Verdict::Passed } else { Verdict::Failed },
        message: format!("exit status {status}"),
        details: Vec::from_iter(report.notes.iter().cloned()).join("\n"),
    }
}

fn unchecked_case(note: String) -> Case {
    let (class, details) = ("doorbell.unchecked".into(), String::new());
    Case { class, name: note.clone(), verdict: Verdict::Skipped, message: note, details }
}

fn finding_case(index: usize, finding: &Finding) -> Case {
    // CI servers fold cases of one name, so each has its number.
    let mut name = format!("{}: {}", index + 1, finding.hazard);
    name.extend(finding.kernel.iter().map(|kernel| format!(" in {kernel}")));
    name.extend(finding.test.iter().map(|test| format!(", in {test}")));
    Case {
        class: format!("doorbell.{}", finding.hazard),
        name,
        verdict: match finding.severity {
            Severity::Warning => Verdict::Passed,
            Severity::Error if finding.is_error() => Verdict::Failed,
            Severity::Error => Verdict::Unsupported,
        },
        message: finding.message.clone(),
        details: finding.to_string(),
    }
}

impl Case {
    fn element(&self) -> String {
        let details = self.details.lines().map(escape).collect::<Vec<_>>().join("\n");
        let message = escape(&self.message);
        let body = match self.verdict {
            Verdict::Passed => format!("<system-out>{details}</system-out>"),
            Verdict::Skipped => format!(r#"<skipped message="{message}"/>"#),
            Verdict::Failed => format!(r#"<failure message="{message}">{details}</failure>"#),
            Verdict::Unsupported => format!(r#"<error message="{message}">{details}</error>"#),
        };
        let (class, name) = (escape(&self.class), escape(&self.name));
        format!(
            "    <testcase classname=\"{class}\" name=\"{name}\">\n      {body}\n    </testcase>"
        )
    }
}

/// XML 1.0 cannot hold control characters even as references, so those are spelled out.
fn escape(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
