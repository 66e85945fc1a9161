//! The owned API: launches that order themselves and keep alive what they use.
//!
//! Each block of memory remembers the events of the work that last used each range of it, and each
//! event holds what its work needs until that work is seen to be complete. Nothing rests on a
//! destructor running, so `mem::forget` can only leak.
//!
//! No mutex here is held across a wait for the device, but for a producer's, between the two parts
//! of a batch that fills over half its ring. They are taken in this order: a queue's
//! services, their server, modules' copy locks, any one other, an event's, and that of the spares.

mod allocation;
mod arena;
mod argument;
mod buffer;
mod command_list;
mod context;
mod device;
mod event;
mod free_list;
mod future;
mod in_flight;
mod launcher;
mod lock;
mod module;
mod pool;
mod queue;
mod region;
mod services;
mod stream;
mod transfer;
mod uses;
mod view;
mod wakers;

pub use argument::{Argument, ArgumentList, Arguments};
pub use buffer::Buffer;
pub use command_list::CommandList;
pub use device::Device;
pub use event::{Event, Pending};
pub use future::Finished;
pub use module::{Kernel, Module};
pub use pool::BufferPool;
pub use queue::Queue;
pub use services::Printed;
pub use view::{Destination, View, ViewMut};
