//! Runs scenarios on the real backend: each test starts itself again under `doorbell run`.
//!
//! They use the drop-in library, unless `DOORBELL_TEST_ROCR` gives a value for `--rocr`.

use std::process::Command;

use doorbell::{Result, Runtime};
use doorbell_real::Rocr;

use crate::support::{finish, run};
pub(crate) use test_support::setup::Setup;

pub(crate) type Backend = Rocr;
pub(crate) const IS_SIMULATOR: bool = false;

const INSIDE: &str = "TOOLBOX_INSIDE";
const ROCR: &str = "DOORBELL_TEST_ROCR";

/// Whether AMD's own ROCr is below the backend. Only what a driver can see is then checked.
pub(crate) fn is_on_rocr() -> bool {
    std::env::var_os(ROCR).is_some()
}

fn inside(body: impl FnOnce(&Rocr) -> Result<()>) {
    if std::env::var_os(INSIDE).is_some() {
        let runtime = Rocr::open().unwrap();
        assert_eq!(runtime.backend() != doorbell::Backend::DropIn, is_on_rocr());
        body(&runtime).unwrap();
        println!("{INSIDE} passed");
        std::process::exit(0);
    }
}

fn this_test(options: &[&str]) -> Command {
    let rocr = Vec::from_iter(std::env::var(ROCR).map(|it| format!("--rocr={it}")));
    let rocr = Vec::from_iter(rocr.iter().map(String::as_str));
    let mut command =
        run(&[&["--timeout", "120"], options, &rocr].concat(), std::env::current_exe().unwrap());
    command.args(["--exact", "--include-ignored", "--nocapture"]).env(INSIDE, "");
    command.arg(std::thread::current().name().unwrap());
    command
}

pub(crate) fn scenario(setup: Setup, body: impl FnOnce(&Rocr) -> Result<()>) {
    inside(body);
    let (profile, gpus) = (setup.profile_file(), setup.gpus.to_string());
    let mut options = vec!["--device", profile.path().to_str().unwrap(), "--gpus", &gpus];
    options.extend(setup.inject.into_iter().flat_map(|fault| ["--inject", fault]));
    let status = if setup.findings.is_empty() { 0 } else { 66 };
    let says: &[_] = if is_on_rocr() { &["which a driver cannot see"] } else { &[] };
    let ran = finish(&mut this_test(&options)).expect(status, says);
    assert!(ran.stdout.contains(&format!("{INSIDE} passed")), "{}", ran.stderr);
    setup.check_findings(&ran.stderr);
}

/// The timeline of `body`, which can read what there is so far.
pub(crate) fn traced(
    crashes: bool,
    body: impl FnOnce(&Rocr, &dyn Fn() -> String) -> Result<()>,
) -> String {
    let so_far = || std::fs::read_to_string(std::env::var_os(INSIDE).unwrap()).unwrap();
    inside(|runtime| body(runtime, &so_far));
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = this_test(&["--trace", file.path().to_str().unwrap()]);
    finish(command.env(INSIDE, file.path())).expect(if crashes { 128 + 9 } else { 0 }, &[]);
    std::fs::read_to_string(file).unwrap()
}
