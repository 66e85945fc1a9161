//! The way by which HIP's tracer tells of the program's calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::Address;
use doorbell_isa::Access;

use crate::base::Site;
use crate::device::Link;
use crate::event::{CallEvent, Event, Pitched, StreamEvent, Task, ThreadEvent, Touch, Transfer};
use crate::sink::Origin;

/// Tells what a HIP program asks of its streams. It changes nothing, and only informs the checks.
pub struct Streams {
    pub(super) link: Arc<Link>,
}

impl Streams {
    /// Tells of the steps of the call at `site`, with nothing between them.
    pub fn tell(&self, site: Site, events: impl IntoIterator<Item = StreamEvent>) {
        let mut batch = self.link.sink.begin(Origin::Call(site));
        for event in events {
            if let StreamEvent::Enqueue { task: Task::Callback | Task::Graph(_), .. } = event {
                self.link.alarm.catch_up.expects_callback.store(true, SeqCst);
            }
            batch.push(|| Event::Stream(event));
        }
    }

    /// Tells of a step of the calling thread's, which need not be using HIP.
    pub fn tell_thread(&self, site: Site, event: ThreadEvent) {
        self.link.sink.emit(Origin::Call(site), || Event::Thread(event));
    }

    /// Tells of something about the call at `site` that has no bearing on order.
    pub fn tell_call(&self, site: Site, event: CallEvent) {
        self.link.sink.emit(Origin::Call(site), || Event::Call(event));
    }

    /// Tells that the call at `site`, or a node of its graph, has made a transfer with no end on a GPU.
    pub fn tell_moved_on_host(&self, site: Site, node: Option<usize>, transfer: &Transfer) {
        let ends = [(&transfer.from, Access::Read), (&transfer.to, Access::Write)];
        let touches = ends
            .into_iter()
            .filter_map(|(end, access)| self.touch(end.as_ref()?, access))
            .collect();
        self.link.sink.emit(Origin::Call(site), || Event::MovedOnHost { node, touches });
    }

    fn touch(&self, end: &Pitched, access: Access) -> Option<Touch> {
        let (memory, start) = (&self.link.state.memory, end.hull.start);
        let lock = || memory.locks_in(start..start + 1).into_iter().find(|it| !it.is_hips());
        let (region, base) = match memory.find(Address(start)) {
            Some(it) => (it.region, it.address.0),
            None => lock().map(|it| (it.region, it.host_address))?,
        };
        let on_device = |address: u64| region.address.0 + (address - base).min(region.size);
        let ranges = end.rows().into_iter().map(|it| on_device(it.start)..on_device(it.end));
        Some(Touch::new(region, access, ranges.collect()))
    }
}
