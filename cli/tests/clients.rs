//! What the options of `doorbell run` do to real HIP and OpenMP programs, built by Debian's compilers.
//!
//! `tests/clients/cases.py` checks the programs' own cases, on each release of HIP.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Ran, finish, run};

const OPTIONS: [&str; 5] = ["--gpus", "2", "--timeout", "300", "--require-dispatch"];

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/clients").join(name)
}

fn compile(compiler: &str, name: &str, variant: &str, flags: &[&str]) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}{variant}.out"));
    finish(Command::new(compiler).arg(source(name)).args(flags).arg("-o").arg(&program))
        .expect(0, &[]);
    program
}

fn hip(name: &str, level: &str) -> PathBuf {
    compile("hipcc", name, level, &["--offload-arch=gfx90a", level, "-g"])
}

/// Runs a program that checks its own results, and requires that nothing is found, warnings too.
#[track_caller]
fn passes(program: &Path, arguments: &[&str]) -> Ran {
    finish(run(&OPTIONS, program).args(arguments)).expect(0, &["no findings"])
}

/// `NAME:LINE:` for each line of a source that has `marker`.
fn marked_lines(name: &str, marker: &str) -> Vec<String> {
    let text = fs::read_to_string(source(name)).unwrap();
    let marked = text.lines().zip(1..).filter(|(line, _)| line.contains(marker));
    let places: Vec<_> = marked.map(|(_, number)| format!("{name}:{number}")).collect();
    assert!(!places.is_empty(), "{name} has no `{marker}`");
    places
}

#[test]
#[ignore = "needs hipcc"]
fn a_program_for_another_target_gets_advice() {
    let program = hip("vadd.hip", "-O2");
    let other = finish(&mut run(&["--device", "gfx942", "--timeout", "300"], &program));
    assert!(other.status != 0 && other.stderr.contains("--device gfx90a"), "{other:?}");
}

#[test]
#[ignore = "needs hipcc"]
fn a_kernel_calls_into_another_code_object() {
    let flags = ["--offload-arch=gfx90a", "-O2", "-g"];
    let library = [&flags[..], &["-DLIBRARY", "-shared", "-fPIC"]].concat();
    let library = compile("hipcc", "callback.hip", "-library", &library);
    let link = format!("-Wl,{}", library.display());
    passes(&compile("hipcc", "callback.hip", "", &[&flags[..], &[&link]].concat()), &[]);
}

#[test]
#[ignore = "needs hipcc"]
fn kernels_on_two_threads_never_see_half_of_a_pair() {
    let options = ["--checks", "off", "--threads", "2", "--timeout", "300"];
    finish(&mut run(&options, hip("pairs.hip", "-O2"))).expect(0, &["2 dispatches of 2 kernels"]);
}

/// The other processors that HIP 5.2 knows. `.ci/rocm7` covers the newer ones.
#[test]
#[ignore = "needs hipcc"]
fn the_programs_run_on_gfx906_gfx908_and_gfx1030() {
    let flags = ["--offload-arch=gfx906", "--offload-arch=gfx908", "--offload-arch=gfx1030", "-O2"];
    let options = [&OPTIONS[..], &["--devices", "auto"]].concat();
    for name in ["memory.hip", "streams.hip", "kernels.hip"] {
        let ran = finish(&mut run(&options, compile("hipcc", name, "-others", &flags)))
            .expect(0, &["3 devices passed: gfx906, gfx908, gfx1030"]);
        assert_eq!(ran.stderr.matches("; no findings").count(), 3, "{ran:?}");
    }
}

#[test]
#[ignore = "needs hipcc"]
fn one_command_shows_a_sum_that_assumes_64_lanes() {
    let flags = ["--offload-arch=gfx90a", "--offload-arch=gfx1030", "-O2"];
    let program = compile("hipcc", "wave_size.hip", "", &flags);
    let sweep = || run(&["--devices", "auto", "--timeout", "300"], &program);
    finish(&mut sweep()).expect(1, &["gfx90a passed, and gfx1030 failed", "run --device gfx1030"]);
    finish(sweep().arg("fixed")).expect(0, &["2 devices passed"]);
}

#[test]
#[ignore = "needs hipcc"]
fn textures_and_surfaces_work() {
    let flags = ["--offload-arch=gfx90a", "--offload-arch=gfx906", "--offload-arch=gfx1030", "-O2"];
    let program = compile("hipcc", "textures.hip", "", &flags);
    let ran = finish(&mut run(&["--devices", "auto", "--timeout", "300"], program))
        .expect(0, &["3 devices passed"]);
    assert_eq!(
        (ran.stdout.matches("with images").count(), ran.stderr.matches("no findings").count()),
        (3, 3)
    );
}

#[test]
#[ignore = "needs hipcc"]
fn with_xnack_ordinary_memory_is_reached_and_checked() {
    let program =
        compile("hipcc", "unified.hip", "", &["--offload-arch=gfx90a:xnack+", "-O2", "-g"]);
    let unified = |case| finish(run(&OPTIONS, &program).arg(case).env("HSA_XNACK", "1"));
    unified("").expect(0, &["the host's early loads", "; 1 thing not checked"]);
    unified("refill").expect(66, &["error[host-access-in-flight]"]);
    unified("streams").expect(66, &["error[missing-dependency]"]);
    let apart = finish(&mut run(&OPTIONS, &program));
    assert!(apart.status != 0 && apart.stderr.contains("set HSA_XNACK=1"), "{apart:?}");
}

#[test]
#[ignore = "needs hipcc"]
fn without_debug_information_an_unused_exchange_is_at_most_a_warning() {
    let program = compile("hipcc", "device.hip", "-bare", &["--offload-arch=gfx90a", "-O2"]);
    finish(run(&OPTIONS, &program).arg("unused-exchange"))
        .expect(0, &["warning[global-race]", "-g"]);
}

#[test]
#[ignore = "needs hipcc"]
fn the_exit_status_is_the_same_without_the_source() {
    let flags = ["--offload-arch=gfx90a", "-O2", "-g", "-fdebug-prefix-map=/=/moved/"];
    let program = compile("hipcc", "device.hip", "-moved", &flags);
    for (case, status, says) in [
        ("past-a-shared-array", 66, "past the end of the __shared__ array `left`"),
        ("past-a-local-array", 66, "of the local array"),
        ("groups-store-to-one-row", 66, "error[global-race]"),
        ("past-a-variable", 0, "no findings"),
        ("atomic-stores", 0, "warning[global-race]"),
        ("unused-exchange", 0, "warning[global-race]"),
    ] {
        finish(run(&OPTIONS, &program).arg(case)).expect(status, &[says]);
    }
}

#[test]
#[ignore = "needs hipcc and libclang-common-15-dev"]
fn thread_sanitizer_sees_the_gpu_and_nothing_of_doorbell() {
    let flags = ["--offload-arch=gfx90a", "-O1", "-g", "-Xarch_host", "-fsanitize=thread"];
    let program = compile("hipcc", "host.hip", "-thread", &flags);
    let listed = finish(&mut run(&[], &program)).stdout;
    assert!(listed.lines().count() >= 30, "{listed}");

    for (case, _) in listed.lines().filter_map(|line| line.split_once(':')) {
        passes(&program, &[case, "fixed"]);
    }
    let line = marked_lines("host.hip", "// the store to part of a page").remove(0);
    finish(run(&OPTIONS, &program).arg("part-of-a-page"))
        .expect(66, &["error[host-access-in-flight]", &line]);
    let line = marked_lines("host.hip", "// the load from a global").remove(0);
    finish(run(&OPTIONS, &program).arg("global"))
        .expect(66, &["error[thread-sanitizer]", "'GPU work'", &line]);
}

#[test]
#[ignore = "needs hipcc"]
fn one_run_shows_every_fault_and_only_the_programs_leaks() {
    let (program, line) =
        (hip("suite.hip", "-O2"), |marker| marked_lines("suite.hip", marker).remove(0));
    let ran = finish(run(&["--keep-going"], &program).arg("faults")).expect(
        66,
        &[&line("// the overrun"), &line("// the late use"), "use after free: ", "; 2 errors"],
    );
    assert!(ran.stdout == "went on to 2\n" && !ran.stderr.contains("help: wait"), "{ran:?}");

    finish(run(&["--leaks"], &program).arg("tidy")).expect(0, &["no findings"]);
    finish(run(&["--leaks"], &program).arg("leaks")).expect(
        66,
        &[
            "memory from hipMalloc",
            "a stream from hipStreamCreate",
            &line("// the leaks"),
            "; 2 errors",
        ],
    );
}

#[test]
#[ignore = "needs libamdhip64-dev and python3"]
fn a_python_client_is_seen_too() {
    let python = || {
        let mut command = run(&["--timeout", "300"], "python3");
        command.arg(source("refill.py"));
        command
    };
    finish(&mut python())
        .expect(66, &["error[host-access-in-flight]", "hipMemcpyAsync on stream 1"]);
    finish(python().arg("fixed")).expect(0, &["no findings"]);
}

#[test]
#[ignore = "needs hipcc"]
fn a_time_out_says_where_the_host_is() {
    let line = marked_lines("host.hip", "// the endless loop").remove(0);
    finish(run(&["--timeout", "15"], hip("host.hip", "-O1")).arg("spin"))
        .expect(124, &["the main thread is running", &line]);
}

#[test]
#[ignore = "needs hipcc"]
fn a_process_in_an_awkward_state_gets_the_right_verdict() {
    let program = hip("process.hip", "-O2");
    for (state, hazard) in [
        ("descriptors", "error[global-race]"),
        ("full", "error[global-race]"),
        ("fork", "error[use-after-fork]"),
    ] {
        finish(run(&OPTIONS, &program).arg(state)).expect(66, &[hazard]);
        passes(&program, &[state, "fixed"]);
    }
    finish(run(&["--trap-stores", "--timeout", "300"], &program).arg("handler"))
        .expect(0, &["2 dispatches", "no findings"]);
}

#[test]
#[ignore = "needs clang-19, libomp-19-dev and rocm-device-libs"]
fn a_wrong_map_is_told_in_the_words_of_openmp() {
    let flags = [
        "-O2",
        "-g",
        "-fopenmp",
        "--offload-arch=gfx90a",
        "--rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode",
        "-Wl,-rpath,/usr/lib/llvm-19/lib",
    ];
    let program = compile("clang-19", "openmp_map.c", "", &flags);
    finish(&mut run(&OPTIONS, &program)).expect(
        66,
        &[
            "error[uninitialised-read]",
            "openmp_map.c",
            "the target region in `main` at line",
            "map(tofrom:)",
        ],
    );
    passes(&program, &["fixed"]);
}
