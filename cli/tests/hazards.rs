//! Each case in `tests/programs/catalogue` is reported under its own name, and its twin is quiet.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::support::{Ran, finish, run};
use doorbell_sim::Hazard;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// Most cases sleep for most of their time.
const AT_ONCE: usize = 4;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("catalogue");
    let mut cc = Command::new("cc");
    cc.args(["-g", "-O1", "-pthread", "tests/programs/catalogue/main.c", "-o"]);
    finish(cc.arg(&program).arg("-lhsa-runtime64").current_dir(ROOT)).expect(0, &[]);
    program
});

struct Case {
    name: String,
    /// Such as `error[ring-overrun]`, or empty for a legal pattern with no buggy twin.
    finding: String,
    options: String,
}

fn cases() -> Vec<Case> {
    let listing = finish(&mut Command::new(&*PROGRAM)).expect(0, &[]).stdout;
    let case = |line: &str| {
        let mut fields = line.split('\t').map(str::to_owned);
        Some(Case { name: fields.next()?, finding: fields.next()?, options: fields.next()? })
    };
    listing.lines().map(|line| case(line).expect("three fields")).collect()
}

impl Case {
    fn run(&self, extra: &[&str], fixed: bool) -> Ran {
        let mut options: Vec<_> = self.options.split_whitespace().collect();
        // A short time-out is how some hangs get explained. Nothing else should meet one.
        let short = options.iter().position(|&it| it == "--timeout");
        if let (Some(at), true) = (short, fixed) {
            options.drain(at..at + 2);
        }
        if short.is_none() || fixed {
            options.extend(["--timeout", "60"]);
        }
        options.extend(extra.iter().filter(|&&it| it != self.options));
        let mut command = run(&options, &*PROGRAM);
        command.arg(&self.name).args(fixed.then_some("fixed"));
        finish(command.current_dir(ROOT).env("CASE_TIMEOUT", "0"))
    }
}

/// Fails with every case for which `judge` returns a run.
fn each_case(judge: impl Fn(&Case) -> Option<Ran> + Sync) {
    let (waiting, failures) = (Mutex::new(cases()), Mutex::new(String::new()));
    let next = || waiting.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some(case) = next() {
                    if let Some(Ran { status, stderr, .. }) = judge(&case) {
                        let text = format!("== {} exits {status}:\n{stderr}\n", case.name);
                        failures.lock().unwrap().push_str(&text);
                    }
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{failures}");
}

fn twins_are_quiet(options: &[&str]) {
    each_case(|case| {
        let closing = if case.finding.contains("not checked") {
            "; 1 thing not checked"
        } else {
            "; no findings"
        };
        Some(case.run(options, true)).filter(|ran| ran.status != 0 || !ran.stderr.contains(closing))
    });
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn each_mistake_is_named() {
    each_case(|case| {
        let ran = (!case.finding.is_empty()).then(|| case.run(&[], false))?;
        let status = if case.finding.starts_with("error") { 66 } else { 0 };
        let is_named = ran.stderr.lines().any(|line| line.starts_with(&case.finding));
        let hung = ran.stderr.contains("timed out") && !case.options.contains("--timeout");
        (ran.status != status || !is_named || hung).then_some(ran)
    });
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn legal_twins_are_quiet() {
    twins_are_quiet(&[]);
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn what_was_not_checked_is_in_each_report_and_can_fail_the_run() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["report.json", "report.xml", "report.sarif"] {
        let report = folder.path().join(name);
        let mut command =
            run(&["--require-checked", "--report", report.to_str().unwrap()], &*PROGRAM);
        finish(command.arg("everything_by_direct_access").current_dir(ROOT))
            .expect(125, &["--require-checked was given"]);
        assert!(
            std::fs::read_to_string(report)
                .unwrap()
                .contains("whose doorbell was stored with no call")
        );
    }
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn legal_twins_are_quiet_with_trapped_stores_and_awkward_timings() {
    twins_are_quiet(&[
        "--trap-stores",
        "--inject=early-read-index",
        "--inject=eager-pickup",
        "--inject=dirty-memory",
    ]);
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn each_kind_has_a_case_or_a_stated_reason() {
    let findings: BTreeSet<_> = cases().into_iter().map(|case| case.finding).collect();
    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/findings.md")).unwrap();
    let (_, unseen) = page.split_once("## What a C program hides").expect("the section");
    for hazard in Hazard::ALL.iter().filter(|&&it| it != Hazard::Unsupported) {
        let only_warns = [Hazard::PartialWorkGroup, Hazard::UninitialisedDownload].contains(hazard);
        let severity = if only_warns { "warning" } else { "error" };
        let has_case = findings.contains(&format!("{severity}[{hazard}]"));
        // The library's tests have the cases for leaks, traps and crashes, and `tests/clients` those for the others.
        let is_rare = [
            Hazard::Leak,
            Hazard::ThreadDeadlock,
            Hazard::UnreadError,
            Hazard::UsedAfterDestroy,
            Hazard::EscapedCapture,
            Hazard::ThreadSanitizer,
            Hazard::KernelTrap,
            Hazard::ProcessCrashed,
            Hazard::ResultDropped,
            Hazard::CopyOutOfBounds,
        ]
        .contains(hazard);
        let reason = if is_rare { "Only" } else { "Never" };
        assert!(has_case || unseen.contains(&format!("| `{hazard}` | {reason}")), "{hazard}");
    }
}
