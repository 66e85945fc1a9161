//! Each thread has its own thread-locals, and no execution starts from what another left behind.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use doorbell_host::sync::atomic::AtomicU32;
use doorbell_host::sync::{LazyLock, Mutex, OnceLock, RwLock, mpsc};
use doorbell_host::thread;

use crate::searching::{ALL, BOTH, Search, assert_outcomes, beside, seeds};

#[test]
fn a_thread_local_is_private_and_starts_afresh() {
    thread_local!(static DEVICE: Cell<u32> = const { Cell::new(0) });
    assert_outcomes([((0, 1), (0, 2))], || {
        let steps = AtomicU32::new(0);
        let choose = |device| {
            let first = DEVICE.replace(device);
            steps.fetch_add(1, Relaxed);
            (first, DEVICE.get())
        };
        beside(|| choose(1), || choose(2))
    });
}

#[test]
fn a_thread_local_is_dropped_under_the_schedule_and_before_a_join() {
    struct Return(Arc<Mutex<Vec<u32>>>, u32);
    impl Drop for Return {
        fn drop(&mut self) {
            self.0.lock().unwrap().push(self.1);
        }
    }
    thread_local!(static CACHED: RefCell<Option<Return>> = const { RefCell::new(None) });
    assert_outcomes([vec![1, 2], vec![2, 1]], || {
        let pool = Arc::new(Mutex::new(Vec::new()));
        let cached = Return(pool.clone(), 1);
        let other = thread::spawn(move || CACHED.set(Some(cached)));
        pool.lock().unwrap().push(2);
        other.join().unwrap();
        pool.lock().unwrap().clone()
    });
}

#[test]
fn a_pass_on_a_checkers_own_threads_says_that_they_share_thread_locals() {
    let shares = |search: Search, body: fn()| search.run(body).unseen.shares_thread_locals;
    assert!(BOTH.iter().all(|&search| !shares(search, || ())));
    assert!(shares(ALL, || drop(loom::sync::Mutex::new(()).lock())));
    assert!(shares(seeds(2), || drop(shuttle::sync::Mutex::new(()).lock())));
}

#[test]
fn a_destructor_may_use_the_checkers_types_too() {
    struct Pool(shuttle::sync::Mutex<()>);
    impl Drop for Pool {
        fn drop(&mut self) {
            drop(self.0.lock());
        }
    }
    assert_eq!(seeds(3).passes(|| drop(Pool(shuttle::sync::Mutex::new(())).0.lock())), 3);
}

/// Runs `body` in a scenario that has several executions.
fn repeated(body: impl Fn() + Send + Sync + 'static) -> impl Fn() + Send + Sync + 'static {
    move || {
        let steps = AtomicU32::new(0);
        beside(|| steps.swap(1, Relaxed), || steps.swap(2, Relaxed));
        body();
    }
}

#[test]
fn state_that_an_earlier_execution_changed_is_refused() {
    static FLAG: Mutex<bool> = Mutex::new(false);
    static TABLE: RwLock<u32> = RwLock::new(0);
    static NEXT: AtomicU32 = AtomicU32::new(0);
    static CELL: OnceLock<u32> = OnceLock::new();
    static LAZY: LazyLock<u32> = LazyLock::new(|| 1);
    let bodies: [(&str, fn()); 5] = [
        ("mutex", || *FLAG.lock().unwrap() = true),
        ("lock", || *TABLE.write().unwrap() = 1),
        ("atomic", || _ = NEXT.fetch_add(1, SeqCst)),
        ("initialiser", || _ = CELL.get_or_init(|| 1)),
        ("initialiser", || assert_eq!(*LAZY, 1)),
    ];
    // The second search finds each as the first has left it.
    for ((kind, body), search) in bodies.into_iter().flat_map(|it| BOTH.map(|search| (it, search)))
    {
        let advice = search.refuses(repeated(body));
        assert!(advice.contains(&format!("{kind} that is used at {}", file!())), "{advice}");
    }
    let (sender, _receiver) = mpsc::channel();
    assert!(ALL.refuses(repeated(move || sender.send(()).unwrap())).contains("channel"));
}

#[test]
fn state_that_is_only_read_or_is_put_back_or_replaced_is_accepted() {
    static SETTING: Mutex<u32> = Mutex::new(0);
    static CELL: OnceLock<u32> = OnceLock::new();
    static USERS: AtomicU32 = AtomicU32::new(0);
    static RESET: AtomicU32 = AtomicU32::new(0);
    *SETTING.lock().unwrap() = 5;
    CELL.get_or_init(|| 5);
    for search in BOTH {
        search.passes(repeated(|| {
            assert_eq!(*SETTING.lock().unwrap(), *CELL.get_or_init(|| 6));
            assert_eq!((USERS.fetch_add(1, SeqCst), USERS.fetch_sub(1, SeqCst)), (0, 1));
            RESET.store(1, SeqCst);
            assert_eq!(RESET.fetch_add(1, SeqCst), 1);
        }));
    }
}

#[test]
fn a_scenario_that_follows_a_static_of_stds_is_refused() {
    static RUNS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let advice = ALL.refuses(|| {
        (0..RUNS.fetch_add(1, Relaxed)).for_each(|_| thread::spawn(|| ()).join().unwrap());
        repeated(|| ())();
    });
    assert!(advice.contains("same schedule"), "{advice}");
}
