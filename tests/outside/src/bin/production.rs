//! Passes in a build without `doorbell-sim`, which must get std's very types.

use std::any::TypeId;

macro_rules! assert_from_std {
    ($($($path:ident)::+ $(<$parameter:ty>)?),* $(,)?) => {$(
        assert_eq!(
            TypeId::of::<doorbell::$($path)::+ $(<$parameter>)?>(),
            TypeId::of::<std::$($path)::+ $(<$parameter>)?>(),
            stringify!($($path)::+),
        );
    )*};
}

fn main() {
    assert_from_std!(sync::Mutex<u8>, sync::RwLock<u8>, sync::Condvar, sync::Barrier, sync::Once);
    assert_from_std!(sync::OnceLock<u8>, sync::atomic::AtomicU64, sync::mpsc::Sender<u8>);
    assert_from_std!(thread::JoinHandle<u8>, thread::Thread, time::Instant);
}
