//! `doorbell run` as a launcher, with commands that need no GPU.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::{DOORBELL, LIBRARY, Ran, finish, run};
use rustix::process::{Pid, Signal, kill_process};

fn shell(options: &[&str], script: &str) -> Ran {
    finish(run(options, "sh").args(["-c", script]))
}

/// Starts a script, and gives the first line that it prints.
fn begin(script: &str) -> (Child, String) {
    let mut child = run(&[], "sh").args(["-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    (child, line.trim().into())
}

#[track_caller]
fn disappears(path: impl AsRef<Path>) {
    let (path, started) = (path.as_ref(), Instant::now());
    while path.exists() {
        assert!(started.elapsed() < Duration::from_secs(30), "{} stays", path.display());
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn the_commands_own_status_and_output_come_through() {
    let ran = shell(&[], "echo out; exit 7").expect(7, &["nothing ran on the simulated gfx90a"]);
    assert_eq!((&*ran.stdout, ran.stderr.lines().count()), ("out\n", 1));
    shell(&[], "kill -TERM $$").expect(143, &["SIGTERM"]);
}

#[test]
fn a_command_that_cannot_start_exits_as_in_the_shell() {
    finish(&mut run(&[], "no-such-program")).expect(127, &["no-such-program"]);
    finish(&mut run(&[], "/")).expect(126, &["cannot run"]);
}

#[test]
fn bad_options_are_refused_before_the_command_runs() {
    for options in [
        &["--device", "gfx9000"][..],
        &["--gpus", "100000"],
        &["--checks", "some"],
        &["--seeds", "4..4"],
        &["--seed", "1", "--seeds", "0..2"],
        &["--devices", "gfx90a,gfx9000"],
        &["--devices", "gfx90a,"],
        &["--devices", "gfx90a", "--device", "gfx942"],
        &["--devices", "auto"],
        &["--devices-of", "no-such-file"],
        &["--inject", "gremlins"],
        &["--threads", "0"],
        &["--timeout", "soon"],
        &["--suppress", "/no/such.toml"],
        &["--report", "report.txt"],
        &["--report", "/dev/null/report.json"],
        &["--trace", "/dev/null/trace.json"],
    ] {
        assert_eq!(shell(options, "echo ran").expect(125, &["error"]).stdout, "", "{options:?}");
    }
}

#[test]
fn a_run_with_no_kernel_fails_on_request() {
    shell(&["--require-dispatch"], "true").expect(125, &["no kernel ran"]);
    shell(&["--require-dispatch"], "exit 3").expect(3, &["no kernel ran"]);
}

#[test]
fn children_inherit_the_simulator_and_keep_the_users_settings() {
    let script = r#"sh -c 'grep -c doorbell-hsa /proc/self/maps; cat "$ROCM_TARGET_LST"
        echo "$OMP_TARGET_OFFLOAD ${LD_LIBRARY_PATH#*:} ${ASAN_OPTIONS%%:*}"'"#;
    let mut command = run(&["--device", "mi300x", "--gpus", "2"], "sh");
    command.args(["-c", script]).env_remove("OMP_TARGET_OFFLOAD");
    command.env("LD_LIBRARY_PATH", "/mine").env("ASAN_OPTIONS", "detect_leaks=0");
    let ran = finish(&mut command).expect(0, &[]);
    assert!(!ran.stdout.starts_with("0\n"), "{ran:?}");
    assert!(ran.stdout.ends_with("\ngfx942\ngfx942\nMANDATORY /mine detect_leaks=0\n"), "{ran:?}");
}

#[test]
fn a_timeout_ends_the_whole_tree() {
    let ran = shell(&["--timeout", "1"], "setsid sleep 600 & echo $!; sleep 600");
    let ran = ran.expect(124, &["timed out after 1 s"]);
    assert!(!Path::new("/proc").join(ran.stdout.trim()).exists());
}

#[test]
fn processes_that_outlive_the_command_are_ended() {
    let ran = shell(&[], "sleep 600 & echo $!").expect(0, &["left running"]);
    assert!(!Path::new("/proc").join(ran.stdout.trim()).exists());
}

#[test]
fn signals_reach_the_command() {
    let (mut child, _) = begin("trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done");
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(9));
}

#[test]
fn killing_run_leaves_no_process_and_no_folder() {
    let (mut child, line) =
        begin(r#"setsid sleep 600 & echo $$ $! "${LD_LIBRARY_PATH%%:*}"; wait"#);
    let [shell, daemon, folder] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    assert!(Path::new(folder).is_dir());
    child.kill().unwrap();
    child.wait().unwrap();
    disappears(Path::new("/proc").join(shell));
    disappears(Path::new("/proc").join(daemon));
    disappears(folder);
}

#[test]
fn a_sweep_stops_at_the_first_failure_and_says_how_to_repeat_it() {
    let ran = shell(&["--seeds", "3..6"], "echo x").expect(0, &["3 seeds passed"]);
    assert_eq!(ran.stdout, "x\nx\nx\n");

    let folder = tempfile::tempdir().unwrap();
    let mut command = run(&["--seeds", "3..9"], "sh");
    command.args(["-c", "mkdir second-time-fails"]).current_dir(&folder);
    finish(&mut command)
        .expect(1, &["seed 4 failed", "run --seed 4 -- sh -c 'mkdir second-time-fails'"]);
}

#[test]
fn a_sweep_of_devices_names_those_that_pass_and_the_one_that_fails() {
    let bundle = concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/basic.bundle");
    let ran = shell(&["--devices-of", bundle, "--seeds", "0..2"], "echo x")
        .expect(0, &["simulated gfx90a", "simulated gfx942", "2 devices passed: gfx90a, gfx942"]);
    assert_eq!(ran.stdout, "x\n".repeat(4));

    let cases: [(&[_], _); 2] = [
        (&["--devices=gfx942,mi210,gfx90a"], "run --device mi210 -- sh"),
        (&["--seeds", "5..6", "--devices", "gfx942,mi210"], "run --seed 5 --device mi210 -- sh"),
    ];
    for (options, again) in cases {
        let folder = tempfile::tempdir().unwrap();
        let mut command = run(options, "sh");
        command.args(["-c", "mkdir second-time-fails"]).current_dir(&folder);
        finish(&mut command).expect(1, &["gfx942 passed, and mi210 failed", again]);
    }
}

#[test]
fn odd_paths_work_and_a_missing_library_is_explained() {
    let parent = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = parent.path().join("a b:é$LIB");
    fs::create_dir(&folder).unwrap();
    // A link, since a file that was just written may still be open in another test's child.
    fs::hard_link(DOORBELL, folder.join("doorbell")).unwrap();
    let mut command = Command::new(folder.join("doorbell"));
    command.args(["run", "--", "grep", "-q", "doorbell-hsa", "/proc/self/maps"]);
    command.env("TMPDIR", &folder);
    finish(&mut command).expect(125, &["library is missing"]);
    fs::hard_link(LIBRARY, folder.join("doorbell-hsa")).unwrap();
    assert_eq!(finish(&mut command).expect(0, &[]).stderr.lines().count(), 1);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn running_the_library_says_what_it_is() {
    finish(&mut Command::new(LIBRARY)).expect(126, &["a shared library"]);
}

#[test]
fn doctor_tells_the_simulator_from_rocr() {
    let ran = finish(run(&["--gpus", "2"], DOORBELL).args(["doctor", "sh"])).expect(0, &[]);
    for part in ["which is doorbell's simulator", "finds 2 GPUs", LIBRARY] {
        assert!(ran.stdout.contains(part), "{ran:?}");
    }
    let ran = finish(Command::new(DOORBELL).args(["doctor", "sh"])).expect(0, &[]);
    assert!(ran.stdout.contains("does not link libhsa-runtime64.so.1"), "{ran:?}");
    finish(Command::new(DOORBELL).args(["doctor", "no-such-program"])).expect(127, &["no program"]);
}

#[test]
fn replacing_the_report_of_another_run_gets_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gpu.xml");
    let report = ["--report", path.to_str().unwrap()];
    let warns = |script| shell(&report, script).stderr.contains("the report of another run");
    assert_eq!(["exit 3", "true", "true"].map(warns), [false, true, false]);

    fs::remove_file(&path).unwrap();
    let alongside = format!("'{DOORBELL}' run --report '{}' -- false 2>&-; true", report[1]);
    assert!(warns(&alongside));
}

#[test]
fn runs_that_keep_reports_get_a_file_each() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("v1.0/gpu.sarif.json");
    let options = ["--report", path.to_str().unwrap(), "--keep-reports"];
    std::thread::scope(|scope| {
        for status in 11..14 {
            scope.spawn(move || {
                let ran = shell(&options, &format!("exit {status}")).expect(status, &[]);
                assert!(!ran.stderr.contains("warning"), "{ran:?}");
            });
        }
    });
    let status = |name| {
        let log: serde_json::Value =
            serde_json::from_slice(&fs::read(path.with_file_name(name)).unwrap()).unwrap();
        log["runs"][0]["invocations"][0]["exitCode"].as_i64().unwrap()
    };
    let mut statuses = ["gpu.sarif.json", "gpu.2.sarif.json", "gpu.3.sarif.json"].map(status);
    statuses.sort_unstable();
    assert_eq!(statuses, [11, 12, 13]);
}

#[test]
fn what_cannot_run_on_a_real_rocr_is_refused() {
    let refuses = |options: &[&str], why| finish(&mut run(options, "true")).expect(125, &[why]);
    refuses(&["--rocr", "no-such-file"], "give `system`");
    refuses(&["--rocr", "/bin/sh"], "not ROCr's");
    refuses(&["--rocr", crate::support::LIBRARY], "doorbell's own library");
    refuses(&["--rocr", "system", "--inject", "copy:1"], "needs the drop-in library");
    refuses(&["--rocr", "system", "--leaks"], "--leaks");
}
