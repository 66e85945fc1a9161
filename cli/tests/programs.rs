//! The C programs in `tests/programs`, built against ROCr and run on the simulator.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::support::{DOORBELL, LIBRARY, Ran, finish, run};

pub(crate) fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/programs")
}

pub(crate) fn compile(source: &str, output: &str, flags: &[&str]) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(output);
    let mut cc = Command::new("cc");
    cc.args(["-g", "-O1", "-Wall", "-pthread"]).arg(sources().join(source)).arg("-o").arg(&program);
    finish(cc.args(flags)).expect(0, &[]);
    program
}

pub(crate) const ROCR: &str = "-lhsa-runtime64";

fn lifecycle_program() -> &'static Path {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    PROGRAM.get_or_init(|| compile("lifecycle.c", "lifecycle", &[ROCR]))
}

fn lifecycle(options: &[&str], way: &str) -> Ran {
    finish(run(options, lifecycle_program()).arg(way).env("CASE_TIMEOUT", "60"))
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn each_hazard_is_named_and_its_legal_twin_is_quiet() {
    let files: Vec<_> = std::fs::read_dir(sources().join("hazards")).unwrap().collect();
    assert!(files.len() >= 7);
    for file in files {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let program = compile(&format!("hazards/{name}.c"), name, &[ROCR]);
        let case = |options: &[&str], arguments: &[&str]| {
            let options = [&["--timeout", "30"], options].concat();
            finish(run(&options, &program).args(arguments).env("CASE_TIMEOUT", "0"))
        };
        let title = format!("error[{}]:", name.replace('_', "-"));
        let ran = case(&[], &[]).expect(66, &[&title, &format!("{name}.c:")]);
        assert!(!ran.stderr.contains("timed out"), "{}", ran.stderr);
        case(&[], &["fixed"]).expect(0, &["no findings"]);
        case(&["--trap-stores"], &["fixed"]).expect(0, &["no findings"]);
    }
}

#[test]
#[ignore = "needs a C compiler, libhsa-runtime-dev and valgrind"]
fn valgrind_finds_nothing_in_the_library() {
    let program = compile("hazards/memory_freed_in_flight.c", "under_valgrind", &[ROCR]);
    let mut command = run(&["--timeout", "300"], "valgrind");
    command.args(["--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite"]);
    finish(command.arg(program).arg("fixed").env("CASE_TIMEOUT", "0"))
        .expect(0, &["ERROR SUMMARY: 0 errors", "no findings"]);
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn legal_ways_to_start_and_end_are_quiet() {
    for way in [
        "repeat",
        "exit_in_flight",
        "fork_exec",
        "slow_thread",
        "slow_joined_thread",
        "slow_handler",
        "own_fault_handler",
    ] {
        lifecycle(&[], way).expect(0, &["no findings"]);
    }
    finish(&mut run(&[], compile("unload.c", "unload", &["-ldl"]))).expect(0, &["no findings"]);
    lifecycle(&[], "null_pointer").expect(139, &["; 1 process crashed\n"]);
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn findings_survive_their_process_and_are_merged() {
    let title = "error[memory-freed-in-flight]";
    lifecycle(&[], "bug_then_kill").expect(66, &[title]);
    let mut twice = run(&[], "sh");
    twice.args(["-c", r#""$0" bug_then_exit; "$0" bug_then_exit"#]).arg(lifecycle_program());
    let ran = finish(&mut twice).expect(66, &["happened 2 times", "from 2 processes", "1 error"]);
    assert_eq!(ran.stderr.matches(title).count(), 1);
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn a_hang_behind_a_join_needs_no_timeout() {
    lifecycle(&[], "joined_hang").expect(66, &["error[wait-never-satisfied]", "for ever"]);
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn a_timeout_says_what_was_awaited() {
    lifecycle(&["--timeout", "2"], "unprovable_hang")
        .expect(124, &["[wait-never-satisfied]", "lifecycle.c:", "timed out"]);
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn trapped_stores_show_a_header_that_came_first() {
    lifecycle(&["--trap-stores"], "early_header")
        .expect(66, &["error[header-before-body]", "lifecycle.c:"]);
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn the_library_alone_prints_its_findings() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(LIBRARY, folder.path().join("libhsa-runtime64.so.1")).unwrap();
    let alone = |way: &str| {
        finish(Command::new(lifecycle_program()).arg(way).env("LD_LIBRARY_PATH", folder.path()))
    };
    assert_eq!(alone("once").expect(0, &[]).stderr, "");
    alone("bug_then_exit").expect(0, &["error[memory-freed-in-flight]"]);
}

#[test]
#[ignore = "needs a C compiler with AddressSanitizer, and libhsa-runtime-dev"]
fn a_sanitized_program_runs() {
    let program = compile("lifecycle.c", "sanitized", &["-fsanitize=address", ROCR]);
    finish(run(&[], program).arg("repeat")).expect(0, &["no findings"]);
}

/// Runs each case of `heap.c` with one allocator, which is linked with `flags` or else preloaded.
fn follows_the_heap(name: &str, flags: &[&str], preload: &str) {
    let flags =
        [&["-fno-builtin", "-Wl,--no-as-needed"], flags, &[ROCR, "-lstdc++", "-lm"]].concat();
    let program = compile("heap.c", &format!("heap-{name}"), &flags);
    let case = |arguments: &[&str]| {
        let mut command = run(&["--timeout", "120"], &program);
        command.env("ASAN_OPTIONS", "allocator_may_return_null=1:detect_leaks=0");
        finish(command.args(arguments).env("LD_PRELOAD", preload).env("CASE_TIMEOUT", "0"))
    };
    let contract = case(&["contract"]).expect(0, &[]);
    assert!(name != "glibc" || contract.stdout == "lazy\n");
    case(&["neighbours"]).expect(0, &["no findings"]);
    for way in case(&[]).expect(0, &[]).stdout.lines() {
        case(&[way, "fixed"]).expect(0, &["no findings"]);
        case(&[way]).expect(66, &["error[memory-freed-in-flight]", "WAYS(DEFINE)"]);
    }
}

#[test]
#[ignore = "needs a C compiler, libhsa-runtime-dev, libjemalloc-dev and libtcmalloc-minimal4"]
fn each_release_of_locked_memory_is_seen_under_each_allocator() {
    follows_the_heap("glibc", &[], "");
    follows_the_heap("asan", &["-fsanitize=address"], "");
    follows_the_heap("jemalloc", &["-ljemalloc"], "");
    follows_the_heap("jemalloc-static", &["-l:libjemalloc_pic.a"], "");
    follows_the_heap("jemalloc-preloaded", &[], "libjemalloc.so.2");
    follows_the_heap("tcmalloc", &["-l:libtcmalloc_minimal.so.4"], "");
    follows_the_heap("tcmalloc-preloaded", &[], "libtcmalloc_minimal.so.4");
}

#[test]
#[ignore = "needs a C compiler, libhsa-runtime-dev and libjemalloc-dev"]
fn an_allocator_that_cannot_be_followed_is_named_as_unchecked() {
    let flags = ["-s", "-l:libjemalloc_pic.a", ROCR, "-lstdc++", "-lm"];
    finish(run(&[], compile("heap.c", "heap-stripped", &flags)).args(["free", "fixed"]))
        .expect(0, &["not checked: frees and overruns of heap blocks", "1 thing not checked"]);
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn an_rpath_does_not_win_and_doctor_names_it() {
    let rocr = finish(Command::new("cc").arg("-print-file-name=libhsa-runtime64.so.1")).stdout;
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(rocr.trim(), folder.path().join("libhsa-runtime64.so.1")).unwrap();
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", folder.path().display());
    let program = compile("lifecycle.c", "with-rpath", &[&rpath, ROCR]);
    finish(run(&[], &program).arg("once")).expect(0, &["2 copies"]);
    let ran = finish(Command::new(DOORBELL).arg("doctor").arg(&program)).expect(0, &[]);
    assert!(ran.stdout.contains("through RPATH") && ran.stdout.contains("gets the simulator"));
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn a_suppressed_finding_is_counted_and_fails_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rule = "version = 1\n[[suppress]]\nfunction = 'free_in_flight'\nreason = 'a test'";
    std::fs::write(&file, rule).unwrap();
    lifecycle(&["--suppress", file.path().to_str().unwrap()], "free_in_flight")
        .expect(0, &["1 suppressed"]);
}

#[test]
#[ignore = "needs rocminfo"]
fn rocminfo_lists_the_gpus() {
    let ran = finish(&mut run(&["--device", "mi210", "--gpus", "2"], "rocminfo")).expect(0, &[]);
    assert_eq!(ran.stdout.matches("amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-").count(), 2);
    assert!(ran.stdout.contains("AMD Instinct MI210") && ran.stdout.contains("*** Done ***"));
}
