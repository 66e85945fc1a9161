//! `--seeds`: the same command under many schedules.

use std::ffi::OsString;
use std::io::{self, Seek};
use std::ops::RangeInclusive;

use indicatif::{ProgressBar, ProgressStyle};

use super::verdict::{Verdict, count};
use super::{Runner, cannot, say};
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
            let again = repeat_command(std::env::args_os(), seed);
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

/// This command line, with `--seed` in place of `--seeds`.
fn repeat_command(words: impl Iterator<Item = OsString>, seed: u64) -> String {
    let mut words: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    let is_option = |word: &String| word == "--seeds" || word.starts_with("--seeds=");
    if let Some(at) = words.iter().position(is_option) {
        let end = if words[at] == "--seeds" { at + 1 } else { at };
        words.splice(at..=end, ["--seed".into(), seed.to_string()]);
    }
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

/// One word for a shell, on one line.
fn quoted(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "+,-./:=@_".contains(c)) {
        word.into()
    } else if word.contains(|c: char| c.is_ascii_control()) {
        let escape = |c: char| match c {
            '\\' | '\'' => format!("\\{c}"),
            _ if c.is_ascii_control() => format!("\\x{:02x}", c as u8),
            _ => c.into(),
        };
        format!("$'{}'", word.chars().map(escape).collect::<String>())
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_repeat_command_changes_only_our_own_option() {
        let repeat = |words: &[&str]| repeat_command(words.iter().map(OsString::from), 7);
        assert_eq!(
            repeat(&["doorbell", "run", "--seeds", "0..9", "--", "./it's", "--seeds", ""]),
            r"doorbell run --seed 7 -- './it'\''s' --seeds ''"
        );
        assert_eq!(
            repeat(&["doorbell", "run", "--seeds=0..9", "sh", "-c", "a\nb"]),
            r"doorbell run --seed 7 sh -c $'a\x0ab'"
        );
    }
}
