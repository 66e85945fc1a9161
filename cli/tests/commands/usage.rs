use std::process::Command;

use super::{DOORBELL, assert_has, output, refusal};

#[test]
fn every_command_has_examples_and_completions() {
    assert_has(&output(&["--help"]), &["Examples: doorbell"]);
    let scripts = ["bash", "zsh", "fish"].map(|shell| output(&["completions", shell]));
    for command in [
        "run",
        "instrument",
        "explain",
        "doctor",
        "inspect",
        "info",
        "selftest",
        "bandwidth",
        "completions",
    ] {
        assert_has(&output(&[command, "--help"]), &[&format!("Examples: doorbell {command}")]);
        scripts.iter().for_each(|script| assert_has(script, &[command]));
    }
}

#[test]
fn bad_options_exit_125() {
    assert_has(&refusal(&[]), &["Usage"]);
    assert_has(&refusal(&["inof"]), &["info"]);
    assert_has(&refusal(&["info", "--format", "yaml"]), &["text, json, header"]);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for arguments in [&["info"][..], &["--help"], &["completions", "bash"], &["selftest", "pool"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = Command::new(DOORBELL).args(arguments).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]), "{arguments:?}");
    }
}
