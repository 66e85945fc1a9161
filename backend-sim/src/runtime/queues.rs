//! A queue's life, from creation to destruction.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use doorbell::info::QueueType;
use doorbell::{
    Address, AgentId, Capability, Error, ErrorKind, QueueConfig, Result, SignalHandle, Status,
};
use doorbell_host::lock;

use crate::base::pages::Pages;
use crate::base::{CPU, FaultPoint, Site, invalid, out_of_resources};
use crate::device::{Handlers, Link, Mail, Mailbox};
use crate::event::Event;
use crate::sink::Origin;
use crate::state::{DESCRIPTOR_SIZE, Queue, QueueShape, Stop};

const CREATE: &str = "create a queue";
const COOPERATIVE_SIZE: u32 = 16_384;
const MAX_SOFT_SIZE: u32 = 1 << 24;
const KERNEL_DISPATCH: u32 = 1;

/// What to create a queue with.
#[derive(Debug)]
pub enum QueueRequest {
    /// A queue that this GPU's packet processor serves.
    Hardware(AgentId, QueueConfig),
    /// A queue that the program serves itself.
    Soft {
        /// The number of slots.
        size: u32,
        /// Kept as given.
        queue_type: QueueType,
        /// Kept as given.
        features: u32,
        /// An ordinary signal.
        doorbell: SignalHandle,
    },
}

/// Creates, stops and destroys queues.
pub struct Queues {
    pub(super) link: Arc<Link>,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) handlers: Arc<Handlers>,
}

impl Queues {
    /// Creates a queue, or shares the GPU's cooperative one.
    pub fn create(&self, request: QueueRequest, site: Site) -> Result<Arc<Queue>> {
        let (QueueRequest::Hardware(_, QueueConfig { size, queue_type, .. })
        | QueueRequest::Soft { size, queue_type, .. }) = request;
        if !size.is_power_of_two() {
            return Err(Error::new(
                ErrorKind::InvalidQueueSize,
                CREATE,
                format!("the size {size} is not a power of two"),
            ));
        }
        let (gpu, config) = match request {
            QueueRequest::Soft { .. } if size > MAX_SOFT_SIZE => {
                return Err(too_large(size, MAX_SOFT_SIZE));
            }
            QueueRequest::Soft { features, doorbell, .. } => {
                return self.build(
                    QueueShape { gpu: None, size, queue_type, features },
                    doorbell,
                    site,
                );
            }
            QueueRequest::Hardware(gpu, config) => (gpu, config),
        };
        let (state, size) = (&self.link.state, self.hardware_queue_size(gpu, size, queue_type)?);
        let is_shared =
            |it: &Arc<Queue>| it.info.agent == Some(gpu) && it.facts.queue_type == queue_type;
        if queue_type == QueueType::Cooperative
            && let Some(queue) = state.rings.live().into_iter().find(is_shared)
        {
            queue.owners.fetch_add(1, SeqCst);
            queue.set_profiling(config.timed || queue.is_profiling());
            return Ok(queue);
        }
        let doorbell = state.signals.create(&state.findings, 0, false, site);
        let doorbell = doorbell.ok_or_else(|| out_of_resources(CREATE, &"no signal is left"))?;
        let shape = QueueShape { gpu: Some(gpu), size, queue_type, features: KERNEL_DISPATCH };
        let queue = self
            .build(shape, doorbell.handle(), site)
            .inspect_err(|_| _ = state.signals.destroy(doorbell, site))?;
        doorbell.make_doorbell(&queue);
        queue.set_profiling(config.timed);
        *lock(&queue.on_error) = config.on_error;
        self.mailbox.send(&self.link, Mail::Queue(queue.clone()));
        Ok(queue)
    }

    /// Has a GPU's packet processor serve a queue that a real ROCr has laid out at `descriptor`, with
    /// `size` slots at `slots`.
    ///
    /// # Safety
    /// Both must stay mapped until the queue is destroyed. So must the host's word at `register`, to
    /// which a store rings its doorbell.
    pub unsafe fn adopt(
        &self,
        gpu: AgentId,
        descriptor: Address,
        (slots, size): (Address, u32),
        register: u64,
    ) -> Result<Arc<Queue>> {
        let (state, queue_type) = (&self.link.state, QueueType::Multi);
        let place = |address: Address, size| {
            let holder = state.memory.find_whole(gpu, address, size, true);
            Some((holder.filter(|_| address.0.is_multiple_of(64))?, address))
        };
        let places = place(descriptor, DESCRIPTOR_SIZE).zip(place(slots, u64::from(size) * 64));
        let is_free = size.is_power_of_two() && state.rings.find(descriptor).is_none();
        let places =
            places.filter(|_| is_free).ok_or_else(|| invalid(CREATE, "its memory is unfit"))?;
        state.topology.check_alive(gpu, CREATE)?;
        self.check_room(gpu)?;
        let shape = QueueShape { gpu: Some(gpu), size, queue_type, features: KERNEL_DISPATCH };
        // SAFETY: the caller's promise.
        let queue = unsafe {
            Queue::adopt(&state.host, (state.rings.next_id(), shape), places.into(), register)
        };
        let queue = Arc::new(queue.map_err(|error| out_of_resources(CREATE, &error))?);
        self.register(&queue, Site::Unknown);
        self.mailbox.send(&self.link, Mail::Queue(queue.clone()));
        Ok(queue)
    }

    fn hardware_queue_size(&self, gpu: AgentId, size: u32, queue_type: QueueType) -> Result<u32> {
        let state = &self.link.state;
        state.topology.check_alive(gpu, CREATE)?;
        let (profile, least) = (&state.config.profile, state.topology.queue_min_size);
        if gpu == CPU {
            return Err(Error::new(ErrorKind::NoGpu, CREATE, "a CPU has no packet processor")
                .with_status(Status::ERROR));
        } else if queue_type == QueueType::Cooperative {
            let able = state.topology.require(gpu, Capability::CooperativeQueues);
            return able
                .map(|()| COOPERATIVE_SIZE)
                .map_err(|it| it.with_status(Status::INVALID_QUEUE_CREATION));
        } else if size > profile.queue_max_size {
            return Err(too_large(size, profile.queue_max_size));
        } else if size < least && !profile.round_up_small_queues {
            return Err(Error::new(
                ErrorKind::InvalidQueueSize,
                CREATE,
                format!("the size {size} is below the least, {least}"),
            ));
        }
        self.check_room(gpu).map(|()| size.max(least))
    }

    fn check_room(&self, gpu: AgentId) -> Result<()> {
        let (state, profile) = (&self.link.state, &self.link.state.config.profile);
        let refuse = |why| Err(Error::new(ErrorKind::OutOfResources, CREATE, why));
        if state.faults.strikes(FaultPoint::Queue) {
            return refuse("the driver refused (injected)".to_owned());
        }
        if state.rings.live().iter().filter(|it| it.info.agent == Some(gpu)).count()
            >= profile.queues_max as usize
        {
            return refuse(format!("{gpu} already has its limit of {} queues", profile.queues_max));
        }
        Ok(())
    }

    fn build(&self, shape: QueueShape, doorbell: SignalHandle, site: Site) -> Result<Arc<Queue>> {
        let state = &self.link.state;
        let queue =
            Queue::new((&state.config, &state.host), state.rings.next_id(), shape, doorbell, site);
        let queue = Arc::new(queue.map_err(|error| out_of_resources(CREATE, &error))?);
        self.register(&queue, site);
        Ok(queue)
    }

    fn register(&self, queue: &Arc<Queue>, site: Site) {
        let state = &self.link.state;
        own_pages(queue).for_each(|pages| _ = state.memory.share_with_gpus(pages.clone()));
        state.rings.insert(queue.clone());
        self.link.sink.emit(Origin::Call(site), || Event::QueueCreated(queue.facts));
    }

    /// Stops a hardware queue, and returns once none of its packets can complete.
    pub fn inactivate(&self, queue: &Queue, site: Site) {
        self.stop(queue, site);
    }

    /// Returns whether it was running.
    fn stop(&self, queue: &Queue, site: Site) -> bool {
        let (Link { state, sink, alarm, .. }, Some(gpu)) = (&*self.link, queue.info.agent) else {
            return false;
        };
        // Release pairs with the processor's acquire.
        let request = |stop: u64| stop.max(Stop::Requested as u64);
        let (before, _) = queue.stop().update(Release, |stop| Some(request(stop)));
        alarm.wake();
        state.host.wake(&queue.waiters);
        // The device thread is between steps whenever it runs a handler.
        if !self.handlers.is_on_device_thread() {
            state.host.block(&queue.waiters, None, &|| {
                queue.stop().peek() == Stop::Done as u64 || alarm.is_stopping()
            });
            queue.stop().load_newest(Acquire);
        }
        sink.emit(Origin::Call(site), || Event::QueueStopped { queue: queue.info.id, gpu });
        before == Stop::Running as u64
    }

    /// Destroys a queue without draining it.
    pub fn destroy(&self, queue: &Arc<Queue>, site: Site) -> Result<()> {
        let state = &self.link.state;
        queue.check_live(&state.findings, site)?;
        if queue.owners.fetch_sub(1, SeqCst) != 1 {
            return Ok(());
        }
        let was_running = self.stop(queue, site);
        self.link.sink.emit(Origin::Call(site), || {
            let read = queue.read_index().peek();
            let mut claimed =
                read..queue.write_index().peek().min(read.saturating_add(queue.size()));
            let hole =
                was_running.then(|| claimed.find(|&id| queue.header(id).is_invalid())).flatten();
            Event::QueueDestroyed { queue: queue.info.id, was_running, hole }
        });
        queue.destroyed_at.get_or_init(|| site);
        // A handler may own anything, so it is dropped with no lock held.
        let handler = lock(&queue.on_error).take();
        drop(handler);
        for pages in own_pages(queue) {
            state
                .memory
                .find(Address(pages.address()))
                .map(|it| state.memory.remove(&state.findings, &it, site));
        }
        if let (Some(_), Some(doorbell)) = (queue.info.agent, state.signals.get(queue.doorbell)) {
            state.signals.destroy(doorbell, site);
        }
        // ROCr uses the address of an adopted one again at once.
        if queue.is_adopted() {
            state.rings.remove(queue);
        } else {
            state.rings.quarantine(&state.findings, queue.clone());
        }
        Ok(())
    }
}

/// The pages that the simulator made for a queue.
fn own_pages(queue: &Queue) -> impl Iterator<Item = &Arc<Pages>> {
    [&queue.spare].into_iter().chain((!queue.is_adopted()).then_some(&queue.slots))
}

fn too_large(size: u32, most: u32) -> Error {
    Error::new(
        ErrorKind::InvalidQueueSize,
        CREATE,
        format!("the size {size} is above the most, {most}"),
    )
    .with_status(Status::OUT_OF_RESOURCES)
}
