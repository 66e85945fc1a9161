//! `doorbell run` over real work. The client is this program, running some of its other tests.

use serde_json::Value;

use crate::support::{DOORBELL, Ran, finish, run};

const LEGAL: &str = "library::work::a_kernel_runs_and_is_timed";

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
    let gap = "library::handles::the_manual_gives_each_functions_true_status";
    launch(&[], &[gap]).expect(69, &["error[unsupported]: `hsa_amd_ipc_signal_create`"]);
    launch(&[], &[gap, "library::work::a_bad_packet_goes_to_the_queues_callback"])
        .expect(66, &["error[malformed-packet]"]);
}

#[test]
fn runs_at_the_same_time_do_not_meet() {
    let folder = tempfile::tempdir().unwrap();
    // Neither ends until both have done their work.
    let script =
        r#""$0" --exact "$1"; touch "$2"; until [ -e a ] && [ -e b ]; do sleep 0.01; done"#;
    let start = |test: &str, mark: &str| {
        let mut command = run(&["--timeout", "60"], "sh");
        command.args(["-c", script]).arg(std::env::current_exe().unwrap()).args([test, mark]);
        finish(command.current_dir(&folder).env("TMPDIR", folder.path()))
    };
    std::thread::scope(|scope| {
        let faulty =
            scope.spawn(|| start("library::work::a_bad_packet_goes_to_the_queues_callback", "a"));
        start(LEGAL, "b").expect(0, &["1 dispatch of 1 kernel", "no findings"]);
        faulty.join().unwrap().expect(66, &["0 dispatches", "1 error"]);
    });
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn every_path_may_have_spaces_colons_and_accents() {
    let parent = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = parent.path().join("a b:é");
    std::fs::create_dir(&folder).unwrap();
    let [doorbell, library, program, profile, rules, report, trace] =
        ["doorbell", "doorbell-hsa", "c d:è", "ü :.toml", "ö :.toml", "ñ :.sarif", "å :.json"]
            .map(|name| folder.join(name));
    std::fs::hard_link(DOORBELL, &doorbell).unwrap();
    std::fs::hard_link(crate::support::LIBRARY, library).unwrap();
    std::fs::hard_link(std::env::current_exe().unwrap(), &program).unwrap();
    for settings in [&profile, &rules] {
        std::fs::write(settings, "version = 1").unwrap();
    }
    let mut command = std::process::Command::new(doorbell);
    command.arg("run").arg("--device").arg(profile).arg("--suppress").arg(rules);
    command.arg("--report").arg(&report).arg("--trace").arg(&trace).arg("--").arg(program);
    command.args(["--exact", LEGAL, "library::work::a_page_fault_goes_to_the_systems_handler"]);
    finish(command.current_dir(&folder).env("TMPDIR", &folder))
        .expect(66, &["2 dispatches", "work.rs:"]);
    for (file, part) in [(report, "kernel-out-of-bounds"), (trace, "scale")] {
        let json: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        assert!(json.to_string().contains(part));
    }
}

#[test]
fn leaks_are_reported_on_request() {
    launch(&["--leaks"], &[LEGAL]).expect(66, &["error[leak]", "queue 0", "created here"]);
    launch(&["--leaks"], &["library::launched::a_tidy_program"]).expect(0, &["no findings"]);
}

#[test]
fn a_tidy_program() {
    use super::*;

    let hsa = Hsa::start();
    ok!(hsa_amd_memory_pool_free(hsa.allocate(hsa.cpu, 64)));
    ok!(hsa_queue_destroy(hsa.queue(None, null_mut())));
    ok!(hsa_signal_destroy(signal(1)));
    ok!(hsa_executable_destroy(hsa.load()));
}

#[test]
fn options_reach_the_simulator() {
    launch(&["--inject", "allocation:1"], &[LEGAL]).expect(101, &["0 dispatches"]);
    launch(&["--device", "gfx942"], &[LEGAL]).expect(101, &["simulated gfx942"]);
    let misuse = ["library::handles::stale_handles_are_refused"];
    launch(&[], &misuse).expect(66, &["error[signal-destroyed-in-flight]"]);
    launch(&["--checks", "off"], &misuse).expect(0, &["no findings"]);
}

#[test]
fn the_report_has_the_findings_and_the_work() {
    let report = written(
        "--report",
        &[LEGAL, "library::work::a_page_fault_goes_to_the_systems_handler"],
        66,
    );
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
