//! Those who keep events for people to read. Like the checks, they see nothing but events.

mod dispatches;
mod story;
mod timeline;

pub use dispatches::Dispatched;
pub(crate) use dispatches::Dispatches;
pub(crate) use story::Role;
pub use story::Step;
pub(crate) use story::{Entry, Story};
pub(crate) use timeline::Timeline;
