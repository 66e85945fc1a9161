//! `doorbell run` over real work. The client is this program, running some of its other tests.

use serde_json::Value;

use crate::support::{Ran, finish, run};

const LEGAL: &str = "work::a_kernel_runs_and_is_timed";

/// Runs each test in a process of its own.
fn launch(options: &[&str], tests: &[&str]) -> Ran {
    let script = r#"for test; do "$0" --exact "$test" || exit; done"#;
    finish(
        run(options, "sh").args(["-c", script]).arg(std::env::current_exe().unwrap()).args(tests),
    )
}

/// Gives an option a file, and reads what was written there.
fn written(option: &str, tests: &[&str], status: i32) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a b:é/out.json");
    launch(&[option, path.to_str().unwrap()], tests).expect(status, &[]);
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn the_closing_line_adds_up_every_process() {
    let line = "2 dispatches of 1 kernel and 0 copies from 2 processes ran on the simulated gfx90a";
    launch(&["--require-dispatch"], &[LEGAL, LEGAL]).expect(0, &[line, "no findings"]);
}

#[test]
fn an_error_outranks_a_gap_and_a_gap_outranks_the_commands_status() {
    let gap = "handles::the_manual_gives_each_functions_true_status";
    launch(&[], &[gap]).expect(69, &["error[unsupported]: `hsa_amd_ipc_memory_create`"]);
    launch(&[], &[gap, "work::a_bad_packet_goes_to_the_queues_callback"])
        .expect(66, &["error[malformed-packet]"]);
}

#[test]
fn options_reach_the_simulator() {
    launch(&["--inject", "allocation:1"], &[LEGAL]).expect(101, &["0 dispatches"]);
    launch(&["--device", "gfx942"], &[LEGAL]).expect(101, &["simulated gfx942"]);
    let misuse = ["handles::stale_handles_are_refused"];
    launch(&[], &misuse).expect(66, &["error[signal-destroyed-in-flight]"]);
    launch(&["--checks", "off"], &misuse).expect(0, &["no findings"]);
}

#[test]
fn the_report_has_the_findings_and_the_work() {
    let report =
        written("--report", &[LEGAL, "work::a_page_fault_goes_to_the_systems_handler"], 66);
    assert_eq!(report["exit_status"], 66);
    assert_eq!(report["findings"][0]["hazard"], "kernel-out-of-bounds");
    assert_eq!(report["dispatches"]["scale"], 2);
    assert!(report["instructions"]["exact"].as_array().unwrap().contains(&"s_endpgm".into()));
}

#[test]
fn the_timeline_has_each_process() {
    let events = written("--trace", &[LEGAL, LEGAL], 0);
    let dispatches = events.as_array().unwrap().iter().filter(|event| event["name"] == "scale");
    let pids: Vec<_> = dispatches.map(|event| &event["pid"]).collect();
    assert!(pids.len() == 2 && pids[0] != pids[1], "{pids:?}");
}
