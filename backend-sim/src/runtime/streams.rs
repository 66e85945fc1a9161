//! The way by which HIP's tracer tells of the program's calls.

use std::sync::Arc;

use crate::base::Site;
use crate::device::Link;
use crate::event::{Event, StreamEvent};
use crate::sink::Origin;

/// Tells what a HIP program asks of its streams. It changes nothing, and only informs the checks.
pub struct Streams {
    pub(super) link: Arc<Link>,
}

impl Streams {
    /// Tells of the steps of the call at `site`, with nothing between them.
    pub fn tell(&self, site: Site, events: impl IntoIterator<Item = StreamEvent>) {
        let mut batch = self.link.sink.begin(Origin::Call(site));
        events.into_iter().for_each(|event| batch.push(|| Event::Stream(event)));
    }
}
