// Each function describes what it saw, which must not depend on the schedule.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe, catch_unwind};
use std::rc::Rc;

use sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use sync::atomic::{AtomicBool, AtomicI8, AtomicPtr, AtomicU32, AtomicUsize};
use sync::{Arc, Barrier, Condvar, LazyLock, Mutex, Once, OnceLock, RwLock, mpsc};
use time::{Duration, Instant};

const BRIEF: Duration = Duration::from_millis(2);

macro_rules! seen {
    ($($value:expr),* $(,)?) => { vec![$({ let text = format!("{:?}", $value); text }),*] };
}

fn panics<T>(action: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(action)).is_err()
}

/// An inherent constant hides a trait's, but only where its bound holds.
macro_rules! traits_of {
    ($($type:ty),* $(,)?) => {
        vec![$((stringify!($type), traits_of!(@ $type: Send, Sync, Unpin, UnwindSafe, RefUnwindSafe, Default, Clone))),*]
    };
    (@ $type:ty: $($trait:ident),*) => {[$({
        struct Probe<T>(PhantomData<T>);
        #[allow(dead_code)]
        trait No { const HOLDS: bool = false; }
        impl<T> No for Probe<T> {}
        #[allow(dead_code)]
        impl<T: $trait> Probe<T> { const HOLDS: bool = true; }
        <Probe<$type>>::HOLDS
    }),*]};
}

pub(super) fn auto_traits() -> Vec<String> {
    macro_rules! holding {
        ($t:ty) => {
            traits_of![
                Mutex<$t>,
                sync::MutexGuard<'static, $t>,
                RwLock<$t>,
                sync::RwLockReadGuard<'static, $t>,
                sync::RwLockWriteGuard<'static, $t>,
                OnceLock<$t>,
                LazyLock<$t>,
                AtomicPtr<$t>,
                mpsc::Sender<$t>,
                mpsc::SyncSender<$t>,
                mpsc::Receiver<$t>,
                mpsc::IntoIter<$t>,
            ]
        };
    }
    let plain = traits_of![
        Condvar,
        Once,
        Barrier,
        AtomicBool,
        thread::Thread,
        thread::ThreadId,
        thread::Builder,
        thread::Scope<'static, 'static>,
        Instant,
        sync::WaitTimeoutResult,
    ];
    let all = [plain, holding!(u8), holding!(Cell<u8>), holding!(Rc<u8>)].concat();
    all.iter().map(|it| format!("{it:?}")).collect()
}

pub(super) fn locks() -> Vec<String> {
    let (mutex, lock): (Arc<Mutex<[u8]>>, _) = (Arc::new(Mutex::new([0, 0])), RwLock::from(0));
    thread::scope(|scope| {
        for index in 0..2 {
            let (mutex, lock) = (&mutex, &lock);
            scope.spawn(move || {
                mutex.lock().unwrap()[index] += 1;
                *lock.write().unwrap() += 1;
            });
        }
    });
    let (held, read) = (mutex.lock().unwrap(), lock.read().unwrap());
    let mut seen = seen![held, read, mutex, mutex.try_lock(), lock.try_read(), lock.try_write()];
    drop((held, read));
    let written = lock.try_write().unwrap();
    seen.extend(seen![mutex, lock, lock.try_read()]);
    drop(written);
    seen.extend(seen![lock.into_inner(), Mutex::<u8>::default().get_mut()]);
    seen
}

pub(super) fn poisoning() -> Vec<String> {
    let (mut mutex, lock) = (Mutex::new(1), RwLock::new(2));
    seen![
        panics(|| lock.read().map(|_held| panic!())),
        lock.is_poisoned(),
        panics(|| mutex.lock().map(|_held| lock.write().map(|_held| panic!()))),
        (mutex.is_poisoned(), &mutex, &lock),
        mutex.lock().unwrap_err().into_inner(),
        Condvar::new().wait_timeout(mutex.lock().unwrap_err().into_inner(), BRIEF).is_err(),
        (mutex.try_lock(), lock.read()),
        mutex.get_mut(),
        mutex.clear_poison(),
        (mutex.into_inner(), lock.into_inner()),
    ]
}

pub(super) fn condition_variables() -> Vec<String> {
    let (count, changed) = (Mutex::new(0), Condvar::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            *count.lock().unwrap() += 1;
            changed.notify_one();
        });
        seen![
            changed.wait_while(count.lock().unwrap(), |it| *it == 0),
            changed.wait_timeout_while(count.lock().unwrap(), BRIEF, |it| *it == 1),
            changed.wait_timeout_while(count.lock().unwrap(), Duration::MAX, |it| *it == 0),
            changed,
        ]
    })
}

pub(super) fn initialisers() -> Vec<String> {
    let (once, mut cell, runs) = (Once::new(), OnceLock::new(), AtomicU32::new(0));
    let lazy = LazyLock::new(|| runs.fetch_add(1, Relaxed) + 5);
    let mut seen = seen![once, cell, lazy, panics(|| once.call_once(|| panic!()))];
    seen.extend(seen![
        panics(|| once.call_once(|| ())),
        panics(|| once.wait()),
        once.is_completed()
    ]);
    once.call_once_force(|state| seen.push(format!("{state:?}")));
    seen.extend(seen![once.is_completed(), panics(|| cell.get_or_init(|| panic!())), cell.get()]);
    thread::scope(|scope| {
        scope.spawn(|| cell.set(*lazy));
        seen.extend(seen![*lazy, cell.wait(), cell.set(9)]);
    });
    seen.extend(seen![lazy, runs, cell.clone() == OnceLock::from(5), cell.take(), cell]);
    seen
}

pub(super) fn barriers() -> Vec<String> {
    let barrier = Barrier::new(2);
    let rounds = || [(); 2].map(|()| barrier.wait().is_leader());
    let (ours, theirs) = thread::scope(|scope| {
        let other = scope.spawn(rounds);
        (rounds(), other.join().unwrap())
    });
    seen![ours[0] != theirs[0], ours[1] != theirs[1], barrier, Barrier::new(0).wait()]
}

pub(super) fn channels() -> Vec<String> {
    let (sender, receiver) = mpsc::channel();
    let mut seen = seen![sender, receiver, receiver.try_recv(), receiver.recv_timeout(BRIEF)];
    seen.extend(seen![sender.send(1), sender.send(2), Vec::from_iter(receiver.try_iter())]);
    for sender in [sender.clone(), sender] {
        thread::spawn(move || sender.send(3));
    }
    seen.extend(seen![
        Vec::from_iter(&receiver),
        receiver.try_recv(),
        receiver.recv_timeout(BRIEF)
    ]);
    let ((sender, receiver), unread) = (mpsc::channel(), Arc::new(()));
    sender.send(unread.clone()).unwrap();
    drop(receiver);
    seen.extend(seen![Arc::strong_count(&unread), sender.send(unread)]);
    seen
}

pub(super) fn bounded_channels() -> Vec<String> {
    let mut seen = Vec::new();
    for bound in [0, 1] {
        let (sender, receiver) = mpsc::sync_channel(bound);
        seen.extend(seen![sender.try_send(1), sender.try_send(2), receiver.try_recv()]);
        let other = thread::spawn(move || {
            while sender.try_send(3).is_err() {
                thread::yield_now();
            }
            (4..).find_map(|value| sender.send(value).err()).is_some()
        });
        seen.extend(seen![Vec::from_iter(receiver.into_iter().take(2)), other.join().unwrap()]);
    }
    seen
}

#[allow(invalid_atomic_ordering, reason = "they must panic")]
pub(super) fn atomics() -> Vec<String> {
    let (mut small, flag, mut word) = (AtomicI8::new(127), AtomicBool::default(), 7);
    let pointer = AtomicPtr::<u32>::default();
    // SAFETY: `word` outlives it, and is not touched meanwhile.
    let foreign = unsafe { AtomicU32::from_ptr(&raw mut word) };
    seen![
        (small.fetch_add(1, Relaxed), small.fetch_sub(2, AcqRel), small.fetch_min(-3, Release)),
        (small.fetch_max(-9, SeqCst), small.fetch_nand(6, Acquire), small.fetch_xor(1, Relaxed)),
        (small.fetch_or(8, Relaxed), small.fetch_and(-2, Relaxed), small.swap(4, Relaxed)),
        (
            small.compare_exchange(3, 5, AcqRel, Acquire),
            small.compare_exchange(4, 5, Relaxed, SeqCst)
        ),
        (
            small.fetch_update(SeqCst, SeqCst, |_| None),
            small.fetch_update(SeqCst, SeqCst, |it| Some(-it))
        ),
        (std::mem::replace(small.get_mut(), 1), small.load(Relaxed), small.into_inner()),
        (flag.fetch_not(Relaxed), flag.fetch_nand(true, Relaxed), &flag),
        (panics(|| flag.load(Release)), panics(|| flag.store(true, AcqRel))),
        (
            panics(|| flag.compare_exchange(true, true, SeqCst, Release)),
            panics(|| sync::atomic::fence(Relaxed))
        ),
        (foreign.fetch_add(1, Relaxed), word),
        (pointer.swap(&raw mut word, AcqRel), pointer.load(Acquire) == &raw mut word),
    ]
}

pub(super) fn threads() -> Vec<String> {
    let (first, count) = (thread::current(), AtomicUsize::new(0));
    let seen = thread::scope(|scope| {
        let body = || {
            scope.spawn(|| count.fetch_add(1, Relaxed));
            while count.load(Acquire) < 2 {
                thread::park();
            }
            (thread::current().id(), thread::current().name().map(str::to_owned))
        };
        let other = thread::Builder::new().name("reaper".into()).spawn_scoped(scope, body).unwrap();
        while count.load(Relaxed) == 0 {}
        count.fetch_add(1, Release);
        let handle = other.thread().clone();
        handle.unpark();
        while !other.is_finished() {}
        let (id, name) = other.join().unwrap();
        seen![id == handle.id(), id == first.id(), name, handle.name()]
    });
    thread::park_timeout(BRIEF);
    [seen, seen![first.id() == thread::current().id(), thread::panicking()]].concat()
}

pub(super) fn thread_panics() -> Vec<String> {
    let fail = || -> () { std::panic::resume_unwind(Box::new(7)) };
    seen![
        thread::spawn(fail).join().unwrap_err().downcast::<i32>().unwrap(),
        panics(|| thread::scope(|scope| drop(scope.spawn(fail)))),
        panics(|| thread::scope(|scope| drop(scope.spawn(fail).join()))),
    ]
}

pub(super) fn clock() -> Vec<String> {
    let start = Instant::now();
    thread::sleep(BRIEF);
    let slept = start.elapsed() >= BRIEF;
    while start.elapsed() < 2 * BRIEF {}
    seen![slept, start + BRIEF - start, start - Instant::now(), start.checked_add(Duration::MAX)]
}
