//! Whatever becomes of a process or of what it wrote, a run that had a finding does not pass.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};

use super::*;
use crate::support::{finish, run};

const MISTAKE: &str = "error[signal-destroyed-in-flight]";
const INCOMPLETE: &str = "the checks are incomplete";

fn make_a_mistake() {
    let stale = signal(1);
    ok!(hsa_signal_destroy(stale));
    call!(hsa_signal_load_relaxed(stale));
}

fn limit(resource: Resource, to: u64) {
    setrlimit(resource, Rlimit { current: Some(to), maximum: Some(to) }).unwrap();
}

fn session() -> PathBuf {
    std::env::var_os("DOORBELL_SESSION").unwrap().into()
}

fn journal() -> PathBuf {
    let mut files = fs::read_dir(session()).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.extension().is_some_and(|it| it == "journal")).unwrap()
}

fn get_into(state: &str) {
    match state {
        "no descriptors" => limit(Resource::Nofile, 0),
        "no space" => limit(Resource::Fsize, 0),
        "space for half a record" => {
            limit(Resource::Fsize, journal().metadata().unwrap().len() + 9)
        }
        "closed descriptors" => {
            for descriptor in 0..1024 {
                // SAFETY: the client has no file open that it will use again.
                unsafe { libc::close(descriptor) };
            }
        }
        "another folder" => std::env::set_current_dir("/proc").unwrap(),
        "another root" => std::os::unix::fs::chroot("/proc").unwrap(),
        // SAFETY: the call takes only a number.
        "another user" => assert_eq!(unsafe { libc::setuid(65534) }, 0),
        _ => panic!("{state}"),
    }
}

/// In each state a finding arrives, and a correct process passes.
fn verdicts_hold_in(states: &[&str]) {
    let client = |case: &str| {
        let (hsa, (state, act)) = (Hsa::start(), case.split_once(':').unwrap());
        get_into(state);
        if act == "mistake" { make_a_mistake() } else { hsa.compute(hsa.queue(None, null_mut())) }
    };
    for state in states {
        let ran = launch_client(&[], &format!("{state}:mistake"), client);
        assert_eq!(ran.expect(66, &["; 1 error\n"]).stderr.matches(MISTAKE).count(), 1, "{state}");
        launch_client(&[], &format!("{state}:work"), client)
            .expect(0, &["1 dispatch", "no findings"]);
    }
}

#[test]
fn verdicts_hold_in_a_process_that_cannot_write_files() {
    verdicts_hold_in(&[
        "no descriptors",
        "no space",
        "space for half a record",
        "closed descriptors",
        "another folder",
    ]);
}

#[test]
#[ignore = "needs root"]
fn verdicts_hold_in_a_process_that_gave_up_its_rights() {
    verdicts_hold_in(&["another root", "another user"]);
}

#[test]
fn a_process_that_cannot_start_the_simulator_fails_the_run() {
    let ran = launch_client(&[], "", |_| {
        LazyLock::force(&FUNCTIONS);
        limit(Resource::Nofile, 0);
        assert_eq!(call!(hsa_init()), HSA_STATUS_ERROR_OUT_OF_RESOURCES);
    });
    ran.expect(125, &["cannot start", INCOMPLETE]);
}

#[test]
fn a_finding_arrives_from_a_process_that_lost_the_variable() {
    for when in ["after loading", "before loading"] {
        let ran = launch_client(&[], when, |when| {
            // SAFETY: no other thread of the client reads the environment.
            unsafe { std::env::remove_var("DOORBELL_SESSION") };
            if when == "before loading" {
                let mut again = Command::new(std::env::current_exe().unwrap());
                again.args(std::env::args().skip(1)).env("CLIENT_CASE", "").status().unwrap();
                return;
            }
            let _hsa = Hsa::start();
            make_a_mistake();
        });
        ran.expect(66, &[MISTAKE]);
    }
}

#[test]
fn a_run_does_not_pass_when_its_records_are_spoiled() {
    for (fate, said) in
        [("torn", "cut short"), ("corrupt", "damaged record"), ("folder deleted", "cannot be read")]
    {
        let ran = launch_client(&[], fate, |fate| {
            drop(Hsa::start());
            let append = |bytes| File::options().append(true).open(journal())?.write_all(bytes);
            match fate {
                "torn" => append(b"{\"Found\":{\"haz"),
                "corrupt" => append(b"\xff\0\n"),
                _ => fs::remove_dir_all(session()),
            }
            .unwrap();
        });
        ran.expect(125, &["findings may be lost", said, INCOMPLETE]);
    }
}

#[test]
fn removing_a_finding_does_not_make_the_run_pass() {
    for fate in ["emptied", "deleted"] {
        let ran = launch_client(&[], fate, |fate| {
            let _hsa = Hsa::start();
            make_a_mistake();
            let path = journal();
            if fate == "emptied" { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
        });
        // Which of the two depends on whether the run had read the journal by then.
        assert!([66, 125].contains(&ran.status) && !ran.stderr.contains("no findings"), "{ran:?}");
    }
}

#[test]
fn a_finding_that_never_reaches_the_run_is_missed() {
    let report = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    let ran = launch_client(&["--report", report.path().to_str().unwrap()], "", |_| {
        let _hsa = Hsa::start();
        // Writes then succeed and go nowhere, as if the journal were deleted before it is read.
        let (journal, link) = (journal(), session().join("link"));
        std::os::unix::fs::symlink("/dev/null", &link).unwrap();
        fs::rename(link, journal).unwrap();
        make_a_mistake();
    });
    ran.expect(125, &["0 of the 1 findings"]);
    assert!(fs::read_to_string(report).unwrap().contains("0 of the 1 findings"));
}

#[test]
fn a_finding_outranks_the_loss_of_the_folder() {
    let ran = launch_client(&[], "", |_| {
        let _hsa = Hsa::start();
        fs::remove_dir_all(session()).unwrap();
        make_a_mistake();
    });
    ran.expect(66, &[MISTAKE, INCOMPLETE]);
}

#[test]
fn a_process_that_outlives_the_command_with_a_simulator_fails_the_run() {
    let ran = launch_client(&[], "parent", |role| {
        if role == "parent" {
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.args(std::env::args().skip(1)).env("CLIENT_CASE", "child");
            #[expect(clippy::zombie_processes, reason = "that is the mistake")]
            child.spawn().unwrap();
            while !session().join("ready").exists() {
                std::thread::sleep(Duration::from_millis(10));
            }
        } else {
            let _hsa = Hsa::start();
            fs::write(session().join("ready"), "").unwrap();
            std::thread::sleep(Duration::from_secs(600));
        }
    });
    ran.expect(125, &["did not wait for process", INCOMPLETE]);
}

fn fork_and(act: &str) {
    let hsa = Hsa::start();
    let (queue, done, memory) = (hsa.queue(None, null_mut()), signal(1), hsa.allocate(hsa.cpu, 8));
    // SAFETY: the child calls only the library, which supports that, and `exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        match act {
            "submit" => _ = call!(hsa_queue_add_write_index_relaxed(queue, 1)),
            "copy" => _ = call!(hsa_memory_copy(memory, memory.wrapping_byte_add(4), 4)),
            "wait" => {
                _ = call!(hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, u64::MAX, 0))
            }
            "start, then submit" => {
                ok!(hsa_init());
                call!(hsa_queue_add_write_index_relaxed(queue, 1));
            }
            "start afresh" => {
                ok!(hsa_init());
                hsa.compute(hsa.queue(None, null_mut()));
            }
            _ => _ = [call!(hsa_signal_destroy(done)), call!(hsa_queue_destroy(queue))],
        }
        std::process::exit(0);
    }
    let mut status = -1;
    // SAFETY: `status` has room for the result.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    hsa.compute(queue);
}

#[test]
fn a_forked_child_may_tidy_up_or_start_afresh_but_not_use_what_it_inherited() {
    for act in ["submit", "copy", "wait", "start, then submit"] {
        launch_client(&[], act, fork_and).expect(66, &["error[use-after-fork]", "evidence.rs:"]);
    }
    for act in ["tidy up", "start afresh"] {
        launch_client(&[], act, fork_and).expect(0, &["no findings"]);
    }
    let rules = tempfile::NamedTempFile::new().unwrap();
    fs::write(&rules, "version = 1\n[[suppress]]\nhazard = 'use-after-fork'\nreason = 'a test'")
        .unwrap();
    launch_client(&["--suppress", rules.path().to_str().unwrap()], "submit", fork_and)
        .expect(0, &["1 suppressed"]);
}

#[test]
fn an_unknown_attribute_is_named_and_fails_nothing() {
    let client = |then: &str| {
        let hsa = Hsa::start();
        for attribute in [0xA1F0, 0xA1F0, u32::MAX] {
            let status = call!(hsa_agent_get_info(hsa.gpu, attribute, [0_u64].as_mut_ptr().cast()));
            assert_eq!(status, HSA_STATUS_ERROR_INVALID_ARGUMENT);
        }
        if then == "go on" {
            hsa.compute(hsa.queue(None, null_mut()));
        }
    };
    let named = "does not know attribute 0xa1f0 of an agent";
    launch_client(&[], "give up", client).expect(0, &[named, "; 1 refused query\n"]);
    launch_client(&[], "go on", client).expect(0, &[named, "; no findings\n"]);
}

#[test]
fn a_function_that_the_library_lacks_is_named() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let source = "unsafe extern \"C\" { safe fn hsa_amd_of_the_future(); } fn main() { hsa_amd_of_the_future() }";
    fs::write(folder.path().join("future.rs"), source).unwrap();
    let stub = "#[unsafe(no_mangle)] extern \"C\" fn hsa_amd_of_the_future() {}";
    fs::write(folder.path().join("newer.rs"), stub).unwrap();
    for arguments in [
        "newer.rs --crate-type=cdylib -Clink-arg=-Wl,-soname,libhsa-runtime64.so.1",
        "future.rs -L. -lnewer",
    ] {
        let mut rustc = Command::new("rustc");
        finish(rustc.arg("--edition=2024").args(arguments.split(' ')).current_dir(&folder))
            .expect(0, &[]);
    }
    finish(&mut run(&[], folder.path().join("future")))
        .expect(69, &["error[unsupported]: the program needs `hsa_amd_of_the_future`"]);
}
