//! The programs of `posix.c` and `standard.cpp`. Each that takes `is_right` has a mistake without it,
//! and each returns whether its result is as it should be.

unsafe extern "C" {
    pub safe fn posix_condition(is_right: bool) -> bool;
    pub safe fn posix_read_write_lock(is_right: bool) -> bool;
    pub safe fn posix_semaphore_and_barrier() -> bool;
    pub safe fn posix_spin_lock_and_once() -> bool;
    pub safe fn posix_time_outs() -> bool;
    pub safe fn c11_flag(is_right: bool) -> bool;

    pub safe fn cpp_mutexes(is_right: bool) -> bool;
    pub safe fn cpp_shared_pointer(is_right: bool) -> bool;
    pub safe fn cpp_static_and_future() -> bool;

    /// Orderings are numbered as `std::memory_order` is.
    pub fn cpp_load(word: *mut u64, order: i32) -> u64;
    pub fn cpp_store(word: *mut u64, value: u64, order: i32);
    pub fn cpp_swap(word: *mut u64, value: u64, order: i32) -> u64;
    pub fn cpp_compare_and_swap(word: *mut u64, expected: u64, value: u64, order: i32) -> u64;
    pub safe fn cpp_fence(order: i32);
}
