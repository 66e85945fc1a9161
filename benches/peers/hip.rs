//! What the checks add to HIP's launches and copies.

use std::path::PathBuf;
use std::process::Command;

use doorbell::Result;

use crate::{command, in_turns};

const CALLS: [&str; 5] = [
    "launches back to back",
    "a launch and its wait",
    "64 KiB pinned copies back to back",
    "a 64 KiB pinned copy and its wait",
    "a blocking 64 KiB pageable copy",
];

/// The peer is the command in `DOORBELL_PEER`, such as an earlier release, or else `--checks off`.
pub(crate) fn calls() -> Result<()> {
    let program = command().with_file_name("bench-hip");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/calls.hip");
    let mut hipcc = Command::new("hipcc");
    hipcc.args(["-O2", "--offload-arch=gfx90a", source, "-o"]).arg(&program);
    assert!(hipcc.status().unwrap().success());
    let run = |command: &PathBuf, checks| -> [f64; CALLS.len()] {
        let mut run = Command::new(command);
        let output = run.args(["run", "--checks", checks, "--"]).arg(&program).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        Vec::from_iter(text.lines().map(|line| line.parse().unwrap())).try_into().unwrap()
    };
    let (peer, checks) = match std::env::var_os("DOORBELL_PEER") {
        Some(peer) => (peer.into(), "all"),
        None => (command(), "off"),
    };
    let times = in_turns::<{ 2 * CALLS.len() }>(|| {
        Ok(bytemuck::cast([run(&command(), "all"), run(&peer, checks)]))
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
