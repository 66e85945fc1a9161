//! One traced call, with all that the parts of this layer need to know of it.

use doorbell_sim::internal::stream::{CallEvent, StreamEvent};
use doorbell_sim::internal::{Site, Stream};

use super::library::{Capture, Hip};
use super::meaning::Meaning;
use crate::base::hip_call::HipCall;
use crate::runtime::Runtime;

/// Where a call goes, as found when it began.
#[derive(Clone, Copy, Default)]
pub(super) struct Placed {
    /// `None` for a call that concerns no stream.
    pub(super) stream: Option<Stream>,
    /// The capture that this stream is in. Its work then goes into a graph, and does not run.
    pub(super) capture: Option<Capture>,
}

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) hip: &'a Hip,
    pub(super) call: HipCall,
    pub(super) meaning: &'a Meaning,
    pub(super) placed: Placed,
}

impl Context<'_> {
    pub(super) fn site(self) -> Site {
        Site::Hip(self.call.traced)
    }

    pub(super) fn tell(self, events: impl IntoIterator<Item = StreamEvent>) {
        self.runtime.machine.streams.tell(self.site(), events);
    }

    pub(super) fn tell_call(self, event: CallEvent) {
        self.runtime.machine.streams.tell_call(self.site(), event);
    }
}
