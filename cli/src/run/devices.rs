//! `--devices` and `--devices-of`: the same command on several kinds of GPU.

use std::collections::BTreeSet;
use std::path::Path;

use doorbell_sim::Profile;

use super::verdict::{Verdict, count};
use super::{Runner, repeat, say, target};
use crate::failure::Failure;
use crate::{doctor, inspect};

/// The devices of a sweep.
pub(super) struct Devices {
    /// Each profile, after the word that names it to `--device`.
    pub(super) profiles: Vec<(String, Profile)>,
    /// The program's targets that no built-in profile runs.
    skipped: Vec<String>,
}

impl Devices {
    pub(super) fn named(names: &[String]) -> Result<Self, Failure> {
        let load = |name: &String| Ok((name.clone(), Profile::load(name.trim())?));
        let profiles = names.iter().map(load).collect::<Result<_, Failure>>()?;
        Ok(Self { profiles, skipped: Vec::new() })
    }

    /// One device for each target that a program, library or code object has code for.
    pub(super) fn of(file: &Path) -> Result<Self, Failure> {
        let refuse = |why: &dyn std::fmt::Display| {
            Failure::new(format!(
                "cannot take devices from {}: {why}. Name them with --devices, or give \
                 --devices-of the file that holds the kernels",
                file.display()
            ))
        };
        let path =
            if file.exists() { Some(file.into()) } else { doctor::program::find(file.as_ref()) };
        let (mut names, mut skipped) = (BTreeSet::new(), BTreeSet::new());
        let visitor = |object: doorbell::code_object::CodeObject| {
            match target::built_in_for(object.target()).next() {
                Some(name) => names.insert(name.to_owned()),
                None => skipped.insert(object.target().to_string()),
            };
            std::ops::ControlFlow::Continue(())
        };
        inspect::read(path.as_deref().unwrap_or(file), visitor).map_err(|why| refuse(&why))?;
        let skipped = Vec::from_iter(skipped);
        if names.is_empty() {
            return Err(refuse(&format_args!("no built-in device runs {}", skipped.join(" or "))));
        }
        let mut names = Vec::from_iter(names);
        // By length first, so that gfx942 comes before gfx1030.
        names.sort_by_key(String::len);
        Ok(Self { skipped, ..Self::named(&names)? })
    }
}

/// Stops at the first device that fails, and gives its verdict or else that of the whole sweep.
pub(super) fn run(runner: &mut Runner, devices: Devices) -> Result<Verdict, Failure> {
    let skipped = (!devices.skipped.is_empty()).then(|| {
        format!(
            "the code for {} was not run: no built-in device takes it",
            devices.skipped.join(", ")
        )
    });
    let (mut passed, mut names) = (None, Vec::new());
    for (word, profile) in devices.profiles {
        let name = profile.name.clone();
        runner.change_device(word, profile)?;
        let mut verdict = runner.each_seed()?;
        if verdict.is_abandoned() {
            return Ok(verdict);
        }
        if let Some(signal) = runner.supervisor.stop_signal() {
            verdict.interrupt(signal);
            say(format_args!("stopped at device {name}"));
            return Ok(verdict);
        }
        if verdict.status() != 0 {
            let before = if names.is_empty() {
                String::new()
            } else {
                format!("{} passed, and ", names.join(", "))
            };
            match runner.options.seeds {
                // The sweep of seeds has said how to repeat it.
                Some(_) => say(format_args!("{before}{name} failed")),
                None => say(format_args!(
                    "{before}{name} failed; to repeat it: {}",
                    repeat::command(runner)
                )),
            }
            return Ok(verdict);
        }
        if let Some(earlier) = passed.take() {
            verdict.follow(earlier);
        }
        names.push(name);
        passed = Some(verdict);
    }
    let mut verdict = passed.ok_or_else(|| Failure::new("--devices names no device"))?;
    skipped.iter().for_each(say);
    let list = names.join(", ");
    say(format_args!("{} passed: {list}", count(names.len() as u64, "device", "devices")));
    verdict.cover(list, skipped);
    Ok(verdict)
}
