//! Races on plain memory.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, fence};

use doorbell_sim::Hazard::HostRace;

use crate::{Plain, beside, fails, passes};

fn count_under_spin_lock(take: Ordering, give: Ordering, is_store_late: bool) {
    let (is_locked, count) = (AtomicBool::new(false), Plain::default());
    let add = || {
        while is_locked.swap(true, take) {
            std::thread::yield_now();
        }
        let old = count.get();
        if !is_store_late {
            count.set(old + 1);
        }
        is_locked.store(false, give);
        if is_store_late {
            count.set(old + 1);
        }
    };
    beside(add, add);
    assert_eq!(count.get(), 2);
}

#[test]
fn a_spin_lock_guards_a_cell_only_while_it_is_held_and_only_if_it_orders() {
    passes(|| count_under_spin_lock(Acquire, Release, false));
    let both_lines = ["unsafe { *self.0.get() }", "unsafe { *self.0.get() = value }"];
    fails(Some(HostRace), &both_lines, || count_under_spin_lock(Relaxed, Release, false));
    fails(Some(HostRace), &[], || count_under_spin_lock(Acquire, Release, true));
}

#[test]
fn fences_order_a_relaxed_flag() {
    let hand_over = |has_fence: bool| {
        let (flag, data) = (AtomicBool::new(false), Plain::default());
        let give = || {
            data.set(1);
            fence(Release);
            flag.store(true, Relaxed);
        };
        beside(give, || {
            while !flag.load(Relaxed) {}
            has_fence.then(|| fence(Acquire));
            assert_eq!(data.get(), 1);
        });
    };
    passes(move || hand_over(true));
    fails(Some(HostRace), &[], move || hand_over(false));
}

#[test]
fn neighbouring_bytes_do_not_race() {
    passes(|| {
        let mut bytes = [0_u8; 8];
        let (low, high) = bytes.split_at_mut(3);
        beside(|| low.fill(1), || high.fill(2));
    });
}

#[test]
fn an_atomic_at_an_old_address_has_no_old_values() {
    passes(|| {
        for round in 0..2 {
            let word = AtomicU32::new(round);
            beside(|| word.store(round + 1, Relaxed), || assert!(word.load(Relaxed) >= round));
        }
    });
}

#[test]
fn a_block_is_not_used_after_it_is_freed() {
    fails(Some(HostRace), &["after it was freed"], || {
        let shared = AtomicPtr::new(Box::into_raw(Box::new(7_u32)));
        let has_freed = AtomicBool::new(false);
        let free = || {
            // SAFETY: it is not. The search stops at the use.
            drop(unsafe { Box::from_raw(shared.load(Relaxed)) });
            has_freed.store(true, Release);
        };
        beside(free, || {
            while !has_freed.load(Acquire) {}
            // SAFETY: as above.
            assert_eq!(unsafe { *shared.load(Relaxed) }, 7);
        });
    });
}

#[test]
fn a_copy_of_a_slice_is_an_access() {
    fails(Some(HostRace), &["copy_from_slice"], || {
        let words: [Plain; 16] = Default::default();
        // SAFETY: it is not safe, and the search stops there.
        let fill = || {
            unsafe { std::slice::from_raw_parts_mut(words.as_ptr().cast::<u8>().cast_mut(), 64) }
                .copy_from_slice(&[1; 64])
        };
        beside(fill, fill);
    });
}
