//! ThreadSanitizer's reports, as findings.

use doorbell_sim::{Finding, Frame, Hazard, Label, Severity};

/// A finding for each report in `log`.
pub(super) fn findings(log: &str) -> impl Iterator<Item = Finding> {
    log.lines().filter_map(|line| line.strip_prefix("SUMMARY: ThreadSanitizer: ")).map(finding)
}

/// A summary reads `data race /src/a.cpp:12:3 in main`, or has `(module+offset)` for the place.
fn finding(summary: &str) -> Finding {
    let (front, function) =
        summary.split_once(" in ").map_or((summary, None), |(front, it)| (front, Some(it)));
    let is_word = |it: &&str| it.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    let kind = Vec::from_iter(front.split(' ').take_while(is_word)).join(" ");
    let mut finding = Finding::new(
        Hazard::ThreadSanitizer,
        Severity::Error,
        format!("ThreadSanitizer reports: {kind}"),
    );
    let mut parts = front[kind.len()..].trim().split(':');
    let file =
        parts.next().filter(|it| !it.is_empty() && !it.starts_with(['(', '?'])).map(str::to_owned);
    let mut number = || parts.next().and_then(|it| it.parse().ok()).unwrap_or(0);
    let frame = Frame::new(function.map(str::to_owned), file, number(), number());
    finding.labels.push(Label::new("reported here", vec![frame]));
    finding
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_summary_gives_its_kind_and_place() {
        let log = "WARNING: ThreadSanitizer: data race (pid=7)\n\
            SUMMARY: ThreadSanitizer: data race /my src/a.cpp:12:3 in f(int, char)\n\
            SUMMARY: ThreadSanitizer: thread leak (/bin/a+0x4d2) in main\n";
        let read = findings(log).map(|it| format!("{}; {}", it.message, it.labels[0].frames[0]));
        assert_eq!(
            Vec::from_iter(read),
            [
                "ThreadSanitizer reports: data race; f(int, char) at /my src/a.cpp:12:3",
                "ThreadSanitizer reports: thread leak; main",
            ]
        );
    }
}
