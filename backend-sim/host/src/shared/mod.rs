//! What threads share. Each operation here tells the checker, if there is one, and keeps the
//! ordering, so nothing above this layer has to remember to.

pub(crate) mod border;
mod call;
mod family;
pub(crate) mod hold;
mod host;
mod object;
mod os;
mod os_thread_lock;
mod wait_list;
mod word;

pub(crate) use call::watch;
pub use call::{Call, Callback, Hidden, WholeCall, as_program, confirm};
pub use hold::{Holds, Peer};
pub use host::{Host, Join, Timeline};
pub(crate) use object::{Object, fence};
pub(crate) use os::bequeath;
pub use os_thread_lock::OsThreadLock;
pub use wait_list::WaitList;
pub use word::Word;
