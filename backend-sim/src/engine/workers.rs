//! The threads that help the device thread with kernels of many work-groups.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, RwLock, Weak};

use crossbeam_channel::{Receiver, Sender};
use doorbell_isa::{Progress, Worker};

use super::job::{Job, SLICE};
use crate::machine::Machine;

type Channel<T> = (Sender<T>, Receiver<T>);

/// Starts its threads when they are first needed. Dropping it ends them.
#[derive(Default)]
pub(super) struct Pool {
    channel: Option<Channel<Weak<Job>>>,
    started: u64,
    /// Held shared for each slice that a helper runs.
    inside: Arc<RwLock<()>>,
}

impl Pool {
    pub(super) fn share(&mut self, machine: &Arc<Machine>, job: &Arc<Job>) {
        let threads = if machine.host.is_model() { 1 } else { machine.config.threads.into() };
        let helpers = job.dispatch.group_count().min(threads).saturating_sub(1);
        if helpers == 0 {
            return;
        }
        let (sender, receiver) = self.channel.get_or_insert_with(crossbeam_channel::unbounded);
        while self.started < helpers {
            let (jobs, inside) = (receiver.clone(), self.inside.clone());
            // The device thread can do all the work itself.
            if machine.spawn("worker", move |machine| help(&machine, &jobs, &inside)).is_err() {
                break;
            }
            self.started += 1;
        }
        (0..helpers.min(self.started)).for_each(|_| _ = sender.send(Arc::downgrade(job)));
    }

    /// Waits for the slices that are running now.
    pub(super) fn quiesce(&self) {
        drop(self.inside.write());
    }
}

fn help(machine: &Machine, jobs: &Receiver<Weak<Job>>, inside: &RwLock<()>) {
    let mut worker = Worker::default();
    for job in jobs.iter().filter_map(|job| job.upgrade()) {
        machine.inbox.busy_workers.fetch_add(1, SeqCst);
        // A kernel that only spins is left to the device thread, which naps between looks.
        let mut patience = 64;
        while patience > 0 {
            let _inside = inside.read();
            if job.cancelled.load(SeqCst) {
                break;
            }
            match job.work(machine, &mut worker, SLICE) {
                Progress::Running => patience = 64,
                Progress::Waiting => patience -= 1,
                Progress::Done | Progress::Busy => break,
            }
        }
        machine.note_progress();
        machine.kick();
        machine.inbox.busy_workers.fetch_sub(1, SeqCst);
    }
}
