//! The threads that help the device thread with kernels of many work-groups, and with many kernels.

use std::sync::{Arc, Weak};

use crossbeam_channel::{Receiver, Sender};
use doorbell_isa::{Progress, Worker};

use super::catch_up::mark_device_thread;
use super::job::{Job, Jobs, SLICE};
use super::link::Link;

type Channel<T> = (Sender<T>, Receiver<T>);

/// Starts its threads when they are first needed. Dropping it ends them.
#[derive(Default)]
pub(super) struct Pool {
    channel: Option<Channel<Weak<Job>>>,
    started: u64,
    /// The kernels that it has been offered, of any queue or GPU.
    running: Vec<Weak<Job>>,
}

impl Pool {
    pub(super) fn share(&mut self, link: &Arc<Link>, jobs: &Arc<Jobs>, job: &Arc<Job>) {
        let threads: u64 = link.state.config.threads.into();
        self.running.retain(|job| job.strong_count() > 0);
        // The device thread takes one group itself, unless another kernel has need of it.
        let wanted = job.dispatch.group_count() - u64::from(self.running.is_empty());
        let helpers = wanted.min(threads.saturating_sub(1));
        self.running.push(Arc::downgrade(job));
        if helpers == 0 {
            return;
        }
        let (sender, receiver) = self.channel.get_or_insert_with(crossbeam_channel::unbounded);
        let most = (helpers + self.running.len() as u64 - 1).min(threads - 1);
        while self.started < most {
            let shared = (link.clone(), jobs.clone(), receiver.clone());
            let task = move || help(&shared.0, &shared.1, &shared.2);
            // The device thread can do all the work itself.
            if link.threads.spawn("worker", true, task).is_err() {
                break;
            }
            self.started += 1;
        }
        (0..helpers.min(self.started)).for_each(|_| _ = sender.send(Arc::downgrade(job)));
    }
}

fn help(link: &Link, jobs: &Jobs, offers: &Receiver<Weak<Job>>) {
    mark_device_thread();
    let mut worker = Worker::default();
    for job in offers.iter().filter_map(|job| job.upgrade()) {
        link.alarm.worker_began();
        // A kernel that only spins is left to the device thread, which naps between looks.
        let mut patience = 64;
        while patience > 0 {
            match job.work(link, jobs, &mut worker, SLICE) {
                Progress::Running => patience = 64,
                Progress::Waiting => patience -= 1,
                Progress::Done | Progress::Busy => break,
            }
        }
        link.alarm.worker_ended();
    }
}
