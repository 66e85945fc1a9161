//! [`std::sync`], in a form that the simulator can check.
//!
//! Import locks, channels and atomics from here, and threads from [`thread`](crate::thread). In a
//! production build they are std's own types. In a build that includes `doorbell-sim` they are
//! stand-ins with the same interface, which a model checker can schedule, and whose ordering the
//! simulator sees. Under `doorbell instrument` they are std's again, since a search then sees
//! those. `docs/threads.md` is the manual.
//!
//! ```
//! use doorbell::sync::{Mutex, mpsc};
//! use doorbell::thread;
//!
//! let (free_slots, (done, finished)) = (Mutex::new(Vec::new()), mpsc::channel());
//! thread::scope(|scope| {
//!     scope.spawn(|| finished.into_iter().for_each(|slot| free_slots.lock().unwrap().push(slot)));
//!     done.send(7).unwrap();
//!     drop(done);
//! });
//! assert_eq!(free_slots.into_inner().unwrap(), [7]);
//! ```

#[cfg(any(not(feature = "checked-sync"), doorbell_instrumented))]
use std::sync as chosen;
pub use std::sync::{Arc, LockResult, PoisonError, TryLockError, TryLockResult, Weak};

pub use chosen::{
    Barrier, BarrierWaitResult, Condvar, LazyLock, Mutex, MutexGuard, Once, OnceLock, OnceState,
    RwLock, RwLockReadGuard, RwLockWriteGuard, WaitTimeoutResult,
};
#[cfg(all(feature = "checked-sync", not(doorbell_instrumented)))]
use doorbell_host::sync as chosen;

/// [`std::sync::atomic`], in a form that the simulator can check.
pub mod atomic {
    pub use super::chosen::atomic::{
        AtomicBool, AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicIsize, AtomicPtr, AtomicU8,
        AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering, compiler_fence, fence,
    };
}

/// [`std::sync::mpsc`], in a form that the simulator can check.
pub mod mpsc {
    pub use super::chosen::mpsc::{
        IntoIter, Iter, Receiver, RecvError, RecvTimeoutError, SendError, Sender, SyncSender,
        TryIter, TryRecvError, TrySendError, channel, sync_channel,
    };
}
