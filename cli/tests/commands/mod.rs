//! Runs the `doorbell` binary's own commands, as a user would.

mod bandwidth;
mod explain;
mod info;
mod inspect;
mod selftest;
mod usage;

use std::process::Command;

use serde_json::Value;

const DOORBELL: &str = env!("CARGO_BIN_EXE_doorbell");

/// The stdout of a command that must exit with 0.
#[track_caller]
fn output(arguments: &[&str]) -> String {
    let output = Command::new(DOORBELL).args(arguments).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{arguments:?}: {}\n{stdout}{stderr}", output.status);
    assert!(!stderr.contains("warning[") && !stderr.contains("error["), "{stderr}");
    stdout
}

#[track_caller]
fn json(arguments: &[&str]) -> Value {
    let json: Value =
        serde_json::from_str(&output(&[arguments, &["--format", "json"]].concat())).unwrap();
    assert_eq!(json["version"], 1);
    json
}

/// The stderr of a command that must refuse, with status 125 and nothing on stdout.
#[track_caller]
fn refusal(arguments: &[&str]) -> String {
    let output = Command::new(DOORBELL).args(arguments).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), &*output.stdout),
        (Some(125), &[][..]),
        "{arguments:?}: {stderr}"
    );
    stderr
}

/// Checks that `text` has each of `parts`, however its words are spaced.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(words.contains(part), "no {part:?} in:\n{text}");
    }
}

/// A profile file that differs from the default in `fields`.
struct ProfileFile(tempfile::NamedTempFile);

impl ProfileFile {
    fn new(fields: &str) -> Self {
        let file = tempfile::Builder::new().prefix("my gpu: é").suffix(".toml").tempfile().unwrap();
        std::fs::write(&file, format!("version = 1\n{fields}\n")).unwrap();
        Self(file)
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

/// The arguments that run a command on the real backend, with the simulator in ROCr's place.
fn through_the_drop_in<'a>(command: &[&'a str]) -> Vec<&'a str> {
    [&["run", "--gpus", "2", "--", DOORBELL], command, &["--backend", "real"]].concat()
}
