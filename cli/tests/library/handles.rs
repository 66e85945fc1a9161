//! Every function, with handles that are null, foreign or stale.

use super::*;

#[test]
fn nothing_works_before_init() {
    let _turn = take_turn();
    for (name, status) in call_all(0) {
        let expected = match name {
            "hsa_status_string" => HSA_STATUS_ERROR_INVALID_ARGUMENT,
            _ => HSA_STATUS_ERROR_NOT_INITIALIZED,
        };
        assert!(status.is_none_or(|status| status == expected), "{name} gave {status:x?}");
    }
    assert_eq!(call!(hsa_shut_down()), HSA_STATUS_ERROR_NOT_INITIALIZED);
}

#[test]
fn null_and_foreign_handles_are_refused() {
    let _hsa = Hsa::start();
    // ROCr takes a null pointer for these.
    let lenient = [
        "hsa_memory_free",
        "hsa_amd_memory_pool_free",
        "hsa_amd_memory_unlock",
        "hsa_memory_register",
        "hsa_memory_deregister",
        "hsa_amd_profiling_async_copy_enable",
    ];
    for handle in [0, 1, 0x1000, 0xdead_beef_0000, CODE.as_ptr() as u64, u64::MAX] {
        for (name, status) in call_all(handle) {
            assert_eq!(status == Some(HSA_STATUS_SUCCESS), lenient.contains(&name), "{name}");
            assert_ne!(status, Some(HSA_STATUS_ERROR_FATAL), "{name} panicked");
        }
    }
}

#[test]
fn stale_handles_are_refused() {
    let hsa = Hsa::start();
    let (queue, signal, executable) = (hsa.queue(None, null_mut()), signal(5), hsa.load());
    let symbol = hsa.symbol(executable, c"scale.kd");
    assert_eq!(call!(hsa_queue_add_write_index_relaxed(queue, 0)), 0);
    ok!(hsa_queue_destroy(queue));
    ok!(hsa_signal_destroy(signal));
    assert_eq!(call!(hsa_queue_destroy(queue)), HSA_STATUS_ERROR_INVALID_QUEUE);
    assert_eq!(call!(hsa_signal_destroy(signal)), HSA_STATUS_ERROR_INVALID_SIGNAL);
    assert_eq!(call!(hsa_signal_load_relaxed(signal)), 0);

    ok!(hsa_shut_down());
    ok!(hsa_init());
    hsa.load();
    assert_eq!(call!(hsa_executable_destroy(executable)), HSA_STATUS_ERROR_INVALID_EXECUTABLE);
    let status = call!(hsa_executable_symbol_get_info(symbol, 0, [0_u32].as_mut_ptr().cast()));
    assert_eq!(status, HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL);
    assert_eq!(call!(hsa_queue_inactivate(queue)), HSA_STATUS_ERROR_INVALID_QUEUE);
}

#[test]
fn an_iteration_gives_the_status_that_stopped_it() {
    extern "C" fn stop(_: hsa_agent_t, mailbox: *mut c_void) -> hsa_status_t {
        post(mailbox, 1);
        HSA_STATUS_INFO_BREAK
    }
    let _hsa = Hsa::start();
    let (data, receive) = mailbox();
    assert_eq!(call!(hsa_iterate_agents(Some(stop), data)), HSA_STATUS_INFO_BREAK);
    post(data, 2);
    assert_eq!([receive(), receive()], [1, 2]);
}

/// Each row of the page's table has a status, and patterns in which `*` stands for any ending.
#[test]
fn the_manual_gives_each_functions_true_status() {
    let page = include_str!("../../../docs/compatibility.md");
    let rows = page.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" | "));
    let mut patterns = Vec::new();
    for (status, rest) in rows.filter(|row| ["Works", "No effect", "Absent"].contains(&row.0)) {
        let names = rest.split(" | ").next().unwrap().split('`').skip(1).step_by(2);
        patterns.extend(names.map(|pattern| (pattern, status)));
    }
    let fits = |pattern: &str, name: &str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    };
    for (pattern, _) in &patterns {
        assert!(NAMES.iter().any(|name| fits(pattern, name)), "{pattern} names nothing");
    }
    let _hsa = Hsa::start();
    let results = call_all(0);
    for name in NAMES {
        let listed: Vec<_> = patterns.iter().filter(|(pattern, _)| fits(pattern, name)).collect();
        let [(_, status)] = listed[..] else { panic!("{name} is listed as {listed:?}") };
        let is_absent = results.contains(&(name, Some(HSA_STATUS_ERROR_NOT_SUPPORTED)));
        // These tests have no unified memory, and `unified.rs` has those that do.
        let needs_more = name.starts_with("hsa_amd_svm_");
        assert_eq!(*status == "Absent" || needs_more, is_absent, "{name}");
    }
}
