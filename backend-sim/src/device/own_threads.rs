//! The threads that a simulator starts for itself.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use doorbell_host::{Host, Join, lock};

pub(crate) struct OwnThreads {
    host: Host,
    joins: Mutex<Vec<Join>>,
    running: Arc<AtomicUsize>,
}

impl OwnThreads {
    pub(super) fn new(host: &Host) -> Self {
        Self { host: host.clone(), joins: Mutex::default(), running: Arc::default() }
    }

    /// If the thread `is_optional`, a checker that is short of threads refuses it.
    pub(crate) fn spawn(
        &self,
        name: &str,
        is_optional: bool,
        task: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<()> {
        let running = self.running.clone();
        let counted = move || {
            running.fetch_add(1, SeqCst);
            task();
            running.fetch_sub(1, SeqCst);
        };
        let join = self.host.spawn(name, is_optional, Box::new(counted))?;
        lock(&self.joins).push(join);
        Ok(())
    }

    /// It never counts too many.
    pub(crate) fn running(&self) -> usize {
        self.running.load(SeqCst)
    }

    pub(crate) fn join_all(&self) {
        loop {
            let Some(thread) = lock(&self.joins).pop() else { break };
            thread.join(None);
        }
    }
}
