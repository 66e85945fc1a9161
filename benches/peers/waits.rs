//! Whole commands, from start to exit, in the processor time and the memory of all their processes.

use std::path::Path;
use std::process::{Command, Stdio};

use doorbell::{Device, Grid, Result};
use doorbell_sim::Sim;
use test_support::BASIC;

use crate::hip::build;
use crate::{best, command};

/// The exit status of a run that has findings.
const FINDINGS: i32 = 66;

#[derive(Clone, Copy)]
struct Cost {
    milliseconds: f64,
    peak_megabytes: f64,
}

/// The least of three runs under doorbell, each of which must end with `status`.
fn cost(options: &[&str], program: &Path, arguments: &str, status: i32) -> Cost {
    let once = |_| {
        let mut run = Command::new(command());
        run.args(["run", "--threads", "1", "--require-dispatch"]).args(options).arg("--");
        run.arg(program).args(arguments.split(' ')).stderr(Stdio::null());
        let id = run.spawn().unwrap().id() as i32;
        // SAFETY: zeros are a valid `rusage`, and both pointers are valid for writes.
        let (ended, usage) = unsafe {
            let (mut ended, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
            assert_eq!(libc::wait4(id, &raw mut ended, 0, &raw mut usage), id);
            (ended, usage)
        };
        assert_eq!(ended, status << 8, "{run:?}");
        let times = [usage.ru_utime, usage.ru_stime];
        Cost {
            milliseconds: times
                .iter()
                .map(|it| it.tv_sec as f64 * 1e3 + it.tv_usec as f64 / 1e3)
                .sum(),
            peak_megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6,
        }
    };
    (0..3).map(once).min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds)).unwrap()
}

/// Prints a program's costs with all checks, and with none.
fn compare(title: &str, program: &Path, arguments: &str) {
    let [all, off] = ["all", "off"].map(|it| cost(&["--checks", it], program, arguments, 0));
    println!(
        "{title}: {:.0} ms and {:.0} MB at the peak, {:.2}x the time with --checks off ({:.0} MB)",
        all.milliseconds,
        all.peak_megabytes,
        all.milliseconds / off.milliseconds,
        off.peak_megabytes
    );
}

/// Buffers that are used in many small parts.
pub(crate) fn buffers() -> Result<()> {
    let program = build("waits", "-O2");
    compare("two streams on different fields of 16 MB of structs", &program, "fields 16");
    compare("16,000 copies from pieces of one registered buffer", &program, "pieces 16000");
    Ok(())
}

pub(crate) fn commands() -> Result<()> {
    let (hip, openmp) = (build("waits", "-O2"), command().with_file_name("bench-openmp"));
    let mut clang = Command::new("clang-19");
    clang.args(["-O2", "-g", "-fopenmp", "-fopenmp-offload-mandatory", "--offload-arch=gfx90a"]);
    clang.arg("--rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode");
    clang.args([
        concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/waits.c"),
        "-Wl,-rpath,/usr/lib/llvm-19/lib",
    ]);
    assert!(clang.arg("-o").arg(&openmp).status().unwrap().success());
    compare("HIP, a process with one tiny test", &hip, "tests 1");
    compare("HIP, a process with 5,000", &hip, "tests 5000");
    compare("OpenMP, a process with one target region", &openmp, "1");
    compare("OpenMP, a process with 5,000", &openmp, "5000");

    let test = || -> Result<()> {
        let gpu = Device::first(&Sim::new())?;
        let (count, mut total) = (gpu.load(BASIC)?.kernel("count")?, gpu.upload(&[0_u32])?);
        // SAFETY: the kernel adds to one word.
        unsafe { gpu.queue(64)?.dispatch(&count, Grid::linear(1), (&mut total,)) }?.wait()?;
        total.to_vec().map(|total| assert_eq!(total, [1]))
    };
    let time = best(200, || test().unwrap());
    println!("Rust, a test with a Sim and a kernel of its own: {:.2} ms elapsed", time * 1e3);

    let file = |name: &str| command().with_file_name(name).display().to_string();
    let more = |title: &str, options: &[&str], arguments: &str, status, base: Cost| {
        let cost = cost(options, &hip, arguments, status);
        println!("{title}: {:.0} ms more", cost.milliseconds - base.milliseconds);
        cost
    };
    let bare = cost(&[], &hip, "tests 1", 0);
    more("printing one finding", &[], "findings 1", FINDINGS, bare);
    let printed = more("printing 200 findings", &[], "findings 200", FINDINGS, bare);
    more("meeting those 100 times each", &[], "findings 20000", FINDINGS, printed);
    for report in ["bench.json", "bench.xml", "bench.sarif"] {
        let title = format!("writing the 200 to {report}");
        more(&title, &["--report", &file(report)], "findings 200", FINDINGS, printed);
    }
    let untraced = cost(&[], &hip, "tests 5000", 0);
    more(
        "a trace of 5,000 tiny tests",
        &["--trace", &file("bench.trace")],
        "tests 5000",
        0,
        untraced,
    );
    Ok(())
}
