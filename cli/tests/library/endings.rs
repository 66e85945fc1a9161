//! However a process ends, its kernels' findings arrive, and a crash is told with the latest call.

use std::process::Command;

use super::*;
use crate::support::Ran;

const HAZARDS: &[u8] = include_bytes!("../../../tests/kernels/hazards.gfx90a.hsaco");
const RACE: &str = "error[global-race]";

/// Submits two work-groups of 128 work-items, and gives the signal of their completion.
fn start(hsa: &Hsa, queue: *mut hsa_queue_t, code: &[u8], kernel: &str) -> hsa_signal_t {
    let name = std::ffi::CString::new(format!("{kernel}.kd")).unwrap();
    let symbol = hsa.symbol(hsa.load_from(code), &name);
    let (buffer, arguments) = (hsa.allocate(hsa.gpu, 4096), hsa.allocate(hsa.cpu, 512));
    write(buffer, &[0_u32; 1024]);
    write(arguments, &[buffer]);
    let packet = hsa_kernel_dispatch_packet_t {
        kernel_object: get!(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT) -> u64),
        group_segment_size: 512,
        kernarg_address: arguments,
        completion_signal: signal(1),
        ..Default::default()
    };
    submit_groups(queue, packet, 2, 128);
    packet.completion_signal
}

/// Holds up the queue's later packets, as `hipStreamAddCallback` does.
fn hold_for_slow_callback(queue: *mut hsa_queue_t) {
    extern "C" fn open(_: i64, gate: *mut c_void) -> bool {
        std::thread::sleep(std::time::Duration::from_millis(300));
        call!(hsa_signal_store_screlease(hsa_signal_t { handle: gate as u64 }, 0));
        false
    }
    let gate = signal(1);
    let id = call!(hsa_queue_add_write_index_relaxed(queue, 1));
    // SAFETY: the first slot of a new queue is free, and a barrier's dependencies start at its second word.
    unsafe {
        let slot = (*queue).base_address.cast::<u64>();
        slot.add(1).copy_from([gate.handle, 0, 0, 0, 0, 0, 0].as_ptr(), 7);
        std::sync::atomic::AtomicU64::from_ptr(slot)
            .store(HSA_PACKET_TYPE_BARRIER_AND as u64, std::sync::atomic::Ordering::Release);
        call!(hsa_signal_store_screlease((*queue).doorbell_signal, id as i64));
    }
    let (equal, data) = (HSA_SIGNAL_CONDITION_EQ, gate.handle as *mut c_void);
    assert_eq!(call!(hsa_amd_signal_async_handler(signal(0), equal, 0, Some(open), data)), 0);
}

fn end_by(way: &str) {
    let (shell, end) = (c"/bin/sh".as_ptr(), null::<libc::c_char>());
    let script = c"test \"$*\" = '1 2 3 4 5 6'".as_ptr();
    let [a, b, c, d, e, f] = [c"1", c"2", c"3", c"4", c"5", c"6"].map(CStr::as_ptr);
    unsafe extern "C" {
        fn quick_exit(status: libc::c_int) -> !;
    }
    extern "C" fn report(signal: libc::c_int) {
        // SAFETY: the default action is always valid.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    extern "C" fn log(_: libc::c_int) {}
    extern "C" fn raise_again(signal: libc::c_int) {
        // SAFETY: it has no preconditions.
        unsafe { libc::raise(signal) };
    }
    // SAFETY: the lists of C strings end in null, and the faults are meant.
    unsafe {
        match way {
            "exit" => libc::exit(0),
            "_exit" => libc::_exit(0),
            "quick_exit" => quick_exit(0),
            "execv" => libc::execv(shell, [shell, c"-c".as_ptr(), c":".as_ptr(), end].as_ptr()),
            "execl" => {
                libc::execl(shell, shell, c"-c".as_ptr(), script, shell, a, b, c, d, e, f, end)
            }
            "abort" => libc::abort(),
            "abort with a reporter" => {
                libc::signal(libc::SIGABRT, report as *const () as usize);
                libc::abort()
            }
            "abort with a logger" => {
                assert_eq!(libc::signal(libc::SIGABRT, log as *const () as usize), libc::SIG_DFL);
                libc::abort()
            }
            "SIGFPE with a handler for once" => {
                let mut once: libc::sigaction = std::mem::zeroed();
                once.sa_sigaction = raise_again as *const () as usize;
                once.sa_flags = libc::SA_RESETHAND;
                libc::sigaction(libc::SIGFPE, &once, null_mut());
                libc::raise(libc::SIGFPE)
            }
            "survive SIGABRT" => {
                libc::signal(libc::SIGABRT, log as *const () as usize);
                libc::raise(libc::SIGABRT);
                assert_eq!(libc::signal(libc::SIGABRT, libc::SIG_DFL), log as *const () as usize);
                libc::exit(0)
            }
            "fault with a reporter" => {
                libc::signal(libc::SIGSEGV, report as *const () as usize);
                libc::strlen(std::hint::black_box(std::ptr::dangling())) as i32
            }
            "fault" => libc::strlen(std::hint::black_box(std::ptr::dangling())) as i32,
            "fault in a call" => {
                call!(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, 8 as _)) as i32
            }
            "SIGFPE" => libc::raise(libc::SIGFPE),
            "SIGKILL" => libc::raise(libc::SIGKILL),
            _ => panic!("{way}"),
        }
    };
    panic!("{way} came back");
}

/// The case is a kernel, whether it is waited for and how the process ends, perhaps as a child.
fn client(case: &str) {
    if let Some(case) = case.strip_prefix("child/") {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(std::env::args().skip(1)).env("CLIENT_CASE", case).status().unwrap();
        return;
    }
    let [kernel, wait_or_not, way] = case.split('/').collect::<Vec<_>>()[..] else {
        panic!("{case}")
    };
    let hsa = Hsa::start();
    let queue = hsa.queue(None, null_mut());
    if wait_or_not == "callback" {
        hold_for_slow_callback(queue);
    }
    let done = start(&hsa, queue, HAZARDS, kernel);
    if wait_or_not == "wait" {
        wait(done);
    }
    end_by(way);
}

fn launch(case: &str) -> Ran {
    launch_client(&[], case, client)
}

#[test]
fn a_process_that_does_not_wait_loses_no_finding() {
    for way in ["exit", "_exit", "quick_exit", "execv", "execl"] {
        launch(&format!("global_race_bug/go/{way}")).expect(66, &[RACE, "; 2 errors\n"]);
        launch(&format!("global_race_ok/go/{way}")).expect(0, &["1 dispatch", "; no findings\n"]);
    }
    for way in ["abort", "abort with a reporter", "fault", "SIGFPE"] {
        launch(&format!("global_race_bug/go/{way}"))
            .expect(66, &[RACE, "; 2 errors, 1 process crashed\n"]);
    }
}

#[test]
fn a_kernel_that_waits_for_the_host_is_finished_too() {
    for way in ["exit", "_exit"] {
        launch(&format!("global_race_bug/callback/{way}")).expect(66, &[RACE, "; 2 errors\n"]);
        launch(&format!("global_race_ok/callback/{way}"))
            .expect(0, &["1 dispatch", "; no findings\n"]);
    }
}

#[test]
fn a_crash_is_noticed_with_the_checks_off() {
    launch_client(&["--checks", "off"], "child/global_race_ok/wait/fault with a reporter", client)
        .expect(66, &["crashed with signal 11 (SIGSEGV)"]);
}

#[test]
fn a_signal_that_the_program_survives_is_no_crash() {
    launch("child/global_race_ok/wait/survive SIGABRT").expect(0, &["; no findings\n"]);
    launch("global_race_ok/wait/survive SIGABRT").expect(0, &["; no findings\n"]);
}

#[test]
fn a_baseline_holds_a_crash_that_comes_with_another_error() {
    let (folder, case) = (tempfile::tempdir().unwrap(), "child/global_race_bug/wait/abort");
    let baseline = folder.path().join("baseline.json");
    let baseline = baseline.to_str().unwrap();
    launch_client(&["--record-baseline", baseline], case, client);
    launch_client(&["--baseline", baseline], case, client)
        .expect(0, &["suppressed, 1 process crashed\n"]);
}

#[test]
fn a_run_that_could_not_finish_a_kernel_does_not_pass() {
    let incomplete = "the checks are incomplete";
    for way in ["exit", "_exit", "execv"] {
        launch(&format!("intra_wave_spin_bug/go/{way}"))
            .expect(125, &["`intra_wave_spin_bug` was still running", incomplete]);
    }
    launch("child/intra_wave_spin_bug/go/SIGKILL")
        .expect(125, &["before its kernels did", incomplete]);
}

#[test]
fn a_crash_is_told_with_the_latest_call() {
    for (way, status, told) in [
        ("abort", 134, "crashed with signal 6 (SIGABRT) after hsa_signal_wait_scacquire"),
        ("abort with a reporter", 134, "crashed with signal 6 (SIGABRT) after hsa_signal_wait"),
        ("abort with a logger", 134, "crashed with signal 6 (SIGABRT) after hsa_signal_wait"),
        ("SIGFPE with a handler for once", 136, "crashed with signal 8 (SIGFPE) after hsa_signal"),
        ("fault", 139, "crashed with signal 11 (SIGSEGV) after hsa_signal_wait_scacquire"),
        ("fault in a call", 139, "crashed with signal 11 (SIGSEGV) in hsa_system_get_info"),
        ("SIGFPE", 136, "crashed with signal 8 (SIGFPE) after hsa_signal_wait_scacquire"),
    ] {
        launch(&format!("global_race_ok/wait/{way}"))
            .expect(status, &[told, "; 1 process crashed\n"]);
        launch(&format!("child/global_race_ok/wait/{way}"))
            .expect(66, &[told, "error[process-crashed]"]);
    }
}

#[test]
fn a_parent_may_kill_an_idle_child_or_expect_its_crash() {
    let killed = "; 1 process was killed\n";
    launch("global_race_ok/wait/SIGKILL").expect(137, &["(SIGKILL) after hsa_signal_wait", killed]);
    launch("child/global_race_ok/wait/SIGKILL").expect(0, &["after hsa_signal_wait", killed]);

    let rules = tempfile::NamedTempFile::new().unwrap();
    let rule = "version = 1\n[[suppress]]\nhazard = 'process-crashed'\nreason = 'a death test'";
    std::fs::write(&rules, rule).unwrap();
    let options = ["--suppress", rules.path().to_str().unwrap()];
    launch_client(&options, "child/global_race_ok/wait/abort", client)
        .expect(0, &["; 1 suppressed, 1 process crashed\n"]);
}

#[test]
fn a_trap_is_an_error_even_if_the_callback_lets_it_pass() {
    extern "C" fn failed(status: hsa_status_t, _: *mut hsa_queue_t, mailbox: *mut c_void) {
        post(mailbox, status.into());
    }
    for checks in ["all", "off"] {
        let ran = launch_client(&["--checks", checks], "", |_| {
            let (hsa, (data, receive)) = (Hsa::start(), mailbox());
            start(&hsa, hsa.queue(Some(failed), data), CODE, "trap");
            assert_eq!(receive(), u64::from(HSA_STATUS_ERROR_EXCEPTION));
        });
        ran.expect(66, &["error[kernel-trap]", "basic.cl:", "; 1 error\n"]);
    }
}
