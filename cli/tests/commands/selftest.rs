use super::{ProfileFile, assert_has, output, refusal, through_the_drop_in};

#[test]
fn the_simulator_passes() {
    assert_has(
        &output(&["selftest"]),
        &[
            "backend: simulator (profile gfx90a)",
            "ok virtual memory",
            "ok kernel atomics",
            " 0 failed",
        ],
    );
}

#[test]
fn the_real_backend_passes_through_the_drop_in() {
    let text = output(&through_the_drop_in(&["selftest"]));
    assert_has(&text, &["loaded in place of ROCr", "ok virtual memory", "ok copies between peers"]);
    let may_skip = |line: &str| line.contains("HSAIL") || line.contains("host access to device");
    assert!(text.lines().filter(|line| line.starts_with("skip")).all(may_skip), "{text}");
}

#[test]
#[ignore = "needs HSAILasm and gccbrig"]
fn hsail_runs_through_the_drop_in() {
    assert_has(&output(&through_the_drop_in(&["selftest", "hsail"])), &["1 passed, 0 skipped"]);
}

#[test]
fn what_the_device_lacks_is_skipped_with_the_reason() {
    let profile = ProfileFile::new("virtual_memory = false\nfinalizer = false\ntarget = 'gfx908'");
    let text = output(&["selftest", "--device", profile.path(), "virtual", "HSAIL", "atomics"]);
    assert_has(
        &text,
        &[
            "skip virtual memory: ",
            "skip HSAIL kernel: ",
            "skip kernel atomics: the suite has no kernels for gfx908",
            "0 passed, 3 skipped, 0 failed",
        ],
    );
}

#[test]
fn a_failure_is_named_and_the_suite_goes_on() {
    let profile = ProfileFile::new("device_memory = '64 KiB'");
    let arguments = ["selftest", "--device", profile.path(), "copies", "a new queue"];
    let output = std::process::Command::new(super::DOORBELL).args(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let text = String::from_utf8(output.stdout).unwrap();
    assert_has(&text, &["FAIL copies: cannot allocate", "ok a new queue", "1 failed"]);
}

#[test]
fn running_nothing_is_no_pass() {
    assert_has(&refusal(&["selftest", "--gpus", "0"]), &["GPU"]);
    assert_has(&refusal(&["selftest", "copeis"]), &["`copeis`", "copies with dependencies"]);
}
