//! `--seeds`: the same command under many schedules.

use std::io::{self, Seek};
use std::ops::RangeInclusive;

use indicatif::{ProgressBar, ProgressStyle};

use super::verdict::{Verdict, count};
use super::{Runner, cannot, repeat, say};
use crate::failure::Failure;

/// Stops at the first seed that fails, and gives its verdict or else that of the whole sweep.
pub(super) fn run(runner: &mut Runner, seeds: RangeInclusive<u64>) -> Result<Verdict, Failure> {
    let (mut seed, last) = seeds.into_inner();
    let total = (last - seed).saturating_add(1);
    let style = ProgressStyle::with_template("seeds {wide_bar} {pos}/{len}, {eta} left");
    let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
    bar.tick();
    let mut passed = None;
    loop {
        // Output would tear the bar, so on a terminal only the failing seed's is shown.
        let capture = (!bar.is_hidden()).then(|| tempfile::tempfile_in(runner.sandbox.path()));
        let capture = capture.transpose().map_err(cannot("write to the private folder"))?;
        let mut verdict = runner.attempt(seed, capture.as_ref())?;
        if verdict.is_abandoned() {
            return Ok(verdict);
        }
        if let Some(signal) = runner.supervisor.stop_signal() {
            bar.finish_and_clear();
            verdict.interrupt(signal);
            verdict.print_closing();
            say(format_args!("stopped at seed {seed}"));
            return Ok(verdict);
        }
        if verdict.status() != 0 {
            bar.finish_and_clear();
            if let Some(mut output) = capture {
                // There is nowhere left to complain of a closed stderr.
                let _ = output.rewind().and_then(|()| io::copy(&mut output, &mut io::stderr()));
            }
            verdict.print_closing();
            let again = repeat::command(runner);
            say(format_args!("seed {seed} failed; to repeat it: {again}"));
            return Ok(verdict);
        }
        if let Some(earlier) = passed.take() {
            verdict.follow(earlier);
        }
        if seed == last {
            bar.finish_and_clear();
            verdict.print_closing();
            say(format_args!("{} passed", count(total, "seed", "seeds")));
            return Ok(verdict);
        }
        passed = Some(verdict);
        seed += 1;
        bar.inc(1);
    }
}
