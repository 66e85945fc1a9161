//! Queues and signals of ROCr's that are destroyed on drop.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;

use doorbell::Address;
use hsa_sys::*;

use crate::callback::in_callback;
use crate::logic::failure::RawQueue;
use crate::logic::watch::Watches;

pub(crate) struct OwnedSignal {
    pub(crate) hsa: Arc<Functions>,
    pub(crate) raw: hsa_signal_t,
    /// Whether a copy was to complete it since the host last set it. A copy that faults reports
    /// nothing through its signal, and setting the value would tell callers that its memory is free.
    pub(crate) awaits_copy: AtomicBool,
    pub(crate) watches: Watches,
}

impl Drop for OwnedSignal {
    fn drop(&mut self) {
        // SAFETY: the signal is ours, and this is the last use of it.
        unsafe { (self.hsa.hsa_signal_destroy)(self.raw) };
    }
}

pub(crate) struct OwnedQueue {
    pub(crate) hsa: Arc<Functions>,
    pub(crate) address: Address,
    pub(crate) on_gpu: bool,
}

impl OwnedQueue {
    pub(crate) fn pointer(&self) -> *mut hsa_queue_t {
        self.address.0 as *mut hsa_queue_t
    }
}

impl RawQueue for OwnedQueue {
    fn address(&self) -> Address {
        self.address
    }

    fn is_on_gpu(&self) -> bool {
        self.on_gpu
    }

    fn inactivate(&self) {
        // SAFETY: the queue lives until drop, and may be inactivated more than once.
        unsafe { (self.hsa.hsa_queue_inactivate)(self.pointer()) };
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        let (function, address) = (self.hsa.hsa_queue_destroy, self.address);
        // SAFETY: the queue is ours, and this is the last use of it.
        let destroy = move || unsafe { function(address.0 as *mut _) };
        if in_callback() && self.on_gpu {
            // Destroying waits for the thread that we are on. With no other to be had, leak.
            self.inactivate();
            drop(thread::Builder::new().name("doorbell-destroy".into()).spawn(destroy));
        } else {
            destroy();
        }
    }
}
