//! C and C++ that is linked into a test.

use doorbell_sim::Hazard::{HostRace, ThreadDeadlock};
use unported::*;

use crate::{fails, passes};

#[test]
fn posixs_locks_order_and_block() {
    passes(|| assert!(posix_condition(true)));
    passes(|| assert!(posix_read_write_lock(true)));
    passes(|| assert!(posix_semaphore_and_barrier()));
    passes(|| assert!(posix_spin_lock_and_once()));
    passes(|| assert!(posix_time_outs()));
    fails(Some(ThreadDeadlock), &["pthread_cond_wait(&changed"], || _ = posix_condition(false));
    fails(Some(HostRace), &["data++"], || _ = posix_read_write_lock(false));
}

#[test]
fn a_relaxed_flag_of_c11s_is_a_race_with_both_lines() {
    passes(|| assert!(c11_flag(true)));
    fails(Some(HostRace), &["data = 1;", "return (void *)(intptr_t)data;"], || _ = c11_flag(false));
}

#[test]
fn the_standard_library_of_cpp_is_searched() {
    passes(|| assert!(cpp_mutexes(true)));
    passes(|| assert!(cpp_shared_pointer(true)));
    passes(|| assert!(cpp_static_and_future()));
    fails(Some(ThreadDeadlock), &["inverted(outer)", "second(inner)"], || _ = cpp_mutexes(false));
    fails(None, &["cpp_shared_pointer(false)"], || assert!(cpp_shared_pointer(false)));
}
