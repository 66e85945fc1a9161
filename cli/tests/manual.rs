//! Follows the HIP tutorial, and holds each page that shows its finding to the real one.

use test_support::manual;

use std::fs;
use std::process::Command;

use crate::support::{Ran, finish, run};

const SOURCE: &str = include_str!("../../examples/tutorial/streams.hip");
const TUTORIAL: &str = include_str!("../../docs/tutorial-hip.md");

/// What the tutorial's two commands print, with the folder taken out of paths.
fn build_and_run(source: &str, status: i32) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("streams.hip"), source).unwrap();
    let [build, start] = ["$ hipcc ", "$ doorbell run -- "]
        .map(|prompt| TUTORIAL.lines().find_map(|line| line.strip_prefix(prompt)).unwrap());
    finish(Command::new("hipcc").args(build.split(' ')).current_dir(&folder)).expect(0, &[]);
    let Ran { stdout, stderr, .. } =
        finish(run(&[], start).current_dir(&folder)).expect(status, &[]);
    (stdout + &stderr).replace(&format!("{}/", folder.path().display()), "")
}

#[test]
#[ignore = "needs hipcc"]
fn the_bug_is_found_as_shown_and_the_fix_works() {
    let before = build_and_run(SOURCE, 66);
    manual::assert_blocks_are_from(include_str!("../../README.md"), "console", &before);
    manual::assert_blocks_are_from(include_str!("../../docs/findings.md"), "text", &before);
    manual::assert_blocks_are_from(TUTORIAL, "cpp", SOURCE);

    let side = |without: char| -> String {
        let lines =
            manual::blocks(TUTORIAL, "diff")[0].lines().filter(|it| !it.starts_with(without));
        lines.map(|line| format!("{}\n", &line[1..])).collect()
    };
    let after = build_and_run(&SOURCE.replace(&side('+'), &side('-')), 0);
    manual::assert_blocks_are_from(TUTORIAL, "console", &(before + &after));
}
