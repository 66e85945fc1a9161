//! The command line that repeats one run of a sweep.

use super::Runner;

/// This command line, with the runner's present seed and device in place of their sweeps.
pub(super) fn command(runner: &Runner) -> String {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let seed = runner.options.seeds.as_ref().map(|_| runner.settings.seed);
    narrowed(words.collect(), seed, runner.swept_device.as_deref())
}

fn narrowed(mut words: Vec<String>, seed: Option<u64>, device: Option<&str>) -> String {
    // Our own options come first, so the first match is never one of the command's.
    let mut replace = |options: &[&str], new: [String; 2]| {
        let is_option =
            |word: &String| word.split('=').next().is_some_and(|it| options.contains(&it));
        if let Some(at) = words.iter().position(is_option) {
            let end = if words[at].contains('=') { at } else { at + 1 };
            words.splice(at..=end, new);
        }
    };
    if let Some(seed) = seed {
        replace(&["--seeds"], ["--seed".into(), seed.to_string()]);
    }
    if let Some(device) = device {
        replace(&["--devices", "--devices-of"], ["--device".into(), device.into()]);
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
        let repeat = |words: &[&str]| {
            narrowed(words.iter().map(|&word| word.into()).collect(), Some(7), None)
        };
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
