//! Findings name the test that caused them, and a baseline hides only the old ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{Ran, finish, run};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/clients/runners");

/// The folder with `libkernels.so` and `plain`.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("runners");
    fs::create_dir_all(&folder).unwrap();
    library(&Path::new(SOURCES).join("kernels.hip"), &folder);
    link(&folder, "cc", "plain.c", &[]);
    folder
});

fn library(source: &Path, folder: &Path) {
    let mut hipcc = Command::new("hipcc");
    hipcc.args(["-g", "-O2", "--offload-arch=gfx90a", "-shared", "-fPIC"]).arg(source);
    finish(hipcc.arg("-o").arg(folder.join("libkernels.so"))).expect(0, &[]);
}

fn link(folder: &Path, compiler: &str, source: &str, flags: &[&str]) -> PathBuf {
    let (program, mut command) = (folder.join(source).with_extension(""), Command::new(compiler));
    command.arg("-g").arg(Path::new(SOURCES).join(source)).arg("-L").arg(folder).arg("-lkernels");
    let prefix = if compiler == "rustc" { "-Clink-arg=" } else { "" };
    command.arg(format!("{prefix}-Wl,-rpath,{}", folder.display())).args(flags);
    finish(command.arg("-o").arg(&program)).expect(0, &[]);
    program
}

#[track_caller]
fn blames(command: &mut Command, tests: &[&str]) -> Ran {
    let ran = finish(command).expect(66, &[&format!("in test `{}`", tests[0])]);
    let named = ran.stderr.lines().filter_map(|line| {
        line.strip_prefix("doorbell: test `")?.strip_suffix("` had an error finding")
    });
    assert_eq!(Vec::from_iter(named), tests, "{}", ran.stderr);
    ran
}

#[test]
#[ignore = "needs hipcc and GoogleTest"]
fn googletest() {
    let program = link(&BUILT, "c++", "google.cpp", &["-lgtest", "-lgtest_main"]);
    blames(&mut run(&[], program), &["my_counts.with_a_race"]);
}

#[test]
#[ignore = "needs hipcc and Catch2"]
fn catch2() {
    blames(&mut run(&[], link(&BUILT, "c++", "catch2.cpp", &[])), &["counts, with a race"]);
}

#[test]
#[ignore = "needs hipcc"]
fn rusts_harness_with_any_threads_and_debug_information() {
    for level in ["-Cdebuginfo=2", "-Cdebuginfo=0", "-Copt-level=2"] {
        let program = link(&BUILT, "rustc", "harness.rs", &["--test", "--edition=2024", level]);
        for threads in ["--test-threads=1", "--test-threads=2"] {
            blames(run(&[], &program).arg(threads), &["counts::with_a_race"]);
        }
    }
}

#[test]
#[ignore = "needs hipcc and ctest"]
fn ctest() {
    let (folder, plain) = (tempfile::tempdir().unwrap(), BUILT.join("plain"));
    let list = format!("add_test(good {plain:?} correct)\nadd_test([[with a race]] {plain:?})\n");
    fs::write(folder.path().join("CTestTestfile.cmake"), list).unwrap();
    blames(run(&[], "ctest").args(["-j2", "--test-dir"]).arg(folder.path()), &["with a race"]);
}

fn pytest(options: &[&str], arguments: &[&str]) -> Command {
    let mut command = run(options, "pytest-3");
    command.args(["-p", "no:cacheprovider", "--rootdir", SOURCES, SOURCES]).args(arguments);
    command.env("RUNNERS", &*BUILT).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

#[test]
#[ignore = "needs hipcc and pytest"]
fn pytest_fails_those_tests_and_they_are_named_without_the_plug_in_too() {
    let tests = ["test_child_that_races", "test_launch[racy again]", "test_launch[racy]"]
        .map(|name| format!("test_counts.py::{name}"));
    let tests = tests.each_ref().map(String::as_str);
    let with = blames(&mut pytest(&[], &[]), &tests).stdout;
    assert!(with.contains("3 failed, 3 passed") && with.contains("total[1] += 1"), "{with}");
    let without = blames(&mut pytest(&[], &["-p", "no:doorbell"]), &tests).stdout;
    assert!(without.contains("6 passed"), "{without}");
}

#[test]
#[ignore = "needs hipcc and pytest"]
fn what_a_baseline_holds_fails_no_test() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("known.json").display().to_string();
    finish(&mut pytest(&["--record-baseline", &file], &[])).expect(66, &["recorded 6 findings"]);
    let ran = finish(&mut pytest(&["--baseline", &file], &[])).expect(0, &["suppressed"]);
    assert!(ran.stdout.contains("6 passed"), "{ran:?}");
}

#[test]
#[ignore = "needs hipcc"]
fn a_baseline_survives_edits_and_hides_no_new_race_in_the_same_kernel() {
    let folder = tempfile::tempdir().unwrap();
    let [source, file] = ["kernels.hip", "known.json"].map(|name| folder.path().join(name));
    let original = fs::read_to_string(Path::new(SOURCES).join("kernels.hip")).unwrap();
    let run_with = |text: &str, option: &str| {
        fs::write(&source, text).unwrap();
        library(&source, folder.path());
        let program = link(folder.path(), "cc", "plain.c", &[]);
        finish(&mut run(&[option, file.to_str().unwrap()], program))
    };
    run_with(&original, "--record-baseline").expect(66, &[]);
    run_with(&format!("\n\n\n{original}"), "--baseline").expect(0, &["suppressed"]);
    let worse = original.replace("  if (is_atomic)", "  total[0] += blockIdx.x;\n  if (is_atomic)");
    run_with(&worse, "--baseline").expect(66, &["total[0] += blockIdx.x", "2 errors, "]);
}

#[test]
fn a_bad_baseline_is_refused_with_its_cause_and_a_run_of_nothing_records_none() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("known.json").display().to_string();
    let with = |option| finish(&mut run(&[option, &file], "true"));
    with("--baseline").expect(125, &["known.json", "No such file"]);
    for (text, cause) in [("{\"version\": 2}", "upgrade"), ("{\"version\": 1}", "`known`")] {
        fs::write(&file, text).unwrap();
        with("--baseline").expect(125, &["known.json", cause]);
    }
    let stored = include_str!("formats/baseline.v1.json");
    let saved_on_windows = format!("\u{feff}{}", stored.replace('\n', "\r\n"));
    fs::write(&file, &saved_on_windows).unwrap();
    with("--baseline").expect(0, &[]);
    with("--record-baseline").expect(0, &["was not written"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), saved_on_windows);
}
