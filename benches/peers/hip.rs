//! What the checks add to HIP programs.
//!
//! The peer is the command in `DOORBELL_PEER`, such as an earlier release, or else `--checks off`.

use std::path::{Path, PathBuf};
use std::process::Command;

use doorbell::Result;

use crate::{command, in_turns};

const CALLS: [&str; 6] = [
    "launches back to back",
    "a launch and its wait",
    "64 KiB pinned copies back to back",
    "a 64 KiB pinned copy and its wait",
    "a blocking 64 KiB pageable copy",
    "an 8-byte hipMemcpy, in processor time",
];

fn peer() -> (PathBuf, &'static str) {
    std::env::var_os("DOORBELL_PEER").map_or((command(), "off"), |peer| (peer.into(), "all"))
}

pub(crate) fn build(name: &str, level: &str) -> PathBuf {
    let program = command().with_file_name(format!("bench-{name}{level}"));
    let source = format!("{}/benches/peers/{name}.hip", env!("CARGO_MANIFEST_DIR"));
    let mut hipcc = Command::new("hipcc");
    hipcc.args([level, "-g", "-w", "-std=c++17", "--offload-arch=gfx90a", &source, "-o"]);
    assert!(hipcc.arg(&program).status().unwrap().success());
    program
}

/// The numbers that a program prints, under doorbell and under the peer.
fn run_both(program: &Path, argument: &str) -> [Vec<f64>; 2] {
    [(command(), "all"), peer()].map(|(command, checks)| {
        let mut run = Command::new(command);
        run.args(["run", "--threads", "1", "--checks", checks, "--"]).arg(program).arg(argument);
        let output = run.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).lines().map(|line| line.parse().unwrap()).collect()
    })
}

pub(crate) fn calls() -> Result<()> {
    let (program, checks) = (build("calls", "-O2"), peer().1);
    let times = in_turns::<{ 2 * CALLS.len() }>(|| {
        Ok(run_both(&program, "").concat().try_into().unwrap())
    })?;
    let (ours, theirs) = times.split_at(CALLS.len());
    for ((call, ours), theirs) in CALLS.iter().zip(ours).zip(theirs) {
        println!(
            "HIP, {call}: {ours:.0} ns, {:.2}x the peer with --checks {checks}",
            ours / theirs
        );
    }
    Ok(())
}

pub(crate) fn double_buffer() -> Result<()> {
    let (program, checks) = (build("double_buffer", "-O2"), peer().1);
    for half in [64, 1000, 4 << 10, 100_000, 1 << 20, 64 << 20] {
        let times = in_turns::<4>(|| {
            Ok(run_both(&program, &half.to_string()).concat().try_into().unwrap())
        })?;
        for (work, index) in [("a copy", 0), ("a copy and a kernel", 1)] {
            let (ours, theirs) = (times[index], times[index + 2]);
            println!(
                "HIP, a hand-over of {half} bytes to {work}: {:.1} µs, {:.2}x the peer with --checks {checks}, or {:.1} µs more",
                ours / 1e3,
                ours / theirs,
                (ours - theirs) / 1e3
            );
        }
    }
    Ok(())
}

pub(crate) fn sort() -> Result<()> {
    for (level, keys) in [("-O2", "500000"), ("-O2", "10000"), ("-O0", "10000")] {
        let (program, checks) = (build("sort", level), peer().1);
        let [ours, theirs] = in_turns(|| Ok(run_both(&program, keys).map(|times| times[0])))?;
        println!(
            "rocPRIM sorts {keys} keys at {level}: {:.0} ms, {:.2}x the peer with --checks {checks}",
            ours * 1e3,
            ours / theirs
        );
    }
    Ok(())
}
