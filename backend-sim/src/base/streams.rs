//! What a HIP program calls its streams and its work.

use std::fmt;

/// One of HIP's streams. No two are equal, even after one has been destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    /// HIP's number for its GPU.
    pub device: u32,
    /// How it stands to the other streams of that GPU.
    pub kind: StreamKind,
    /// Created streams count from 1. A per-thread stream has its thread's number.
    pub number: u32,
}

/// The kinds of [`Stream`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StreamKind {
    /// The legacy default stream.
    Null,
    /// A thread's own default stream, which is a blocking one.
    PerThread,
    /// It takes turns with the null stream.
    Blocking,
    /// It waits for nothing but what it is told to.
    NonBlocking,
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            StreamKind::Null if self.device == 0 => f.write_str("the default stream"),
            StreamKind::Null => write!(f, "the default stream of device {}", self.device),
            StreamKind::PerThread => f.write_str("a per-thread stream"),
            _ => write!(f, "stream {}", self.number),
        }
    }
}

/// The call of HIP's that a packet or a copy belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkName {
    /// Such as `hipMemsetAsync`.
    pub function: &'static str,
    /// `None` if the call has no argument for one.
    pub stream: Option<Stream>,
    /// What the call runs.
    pub kind: WorkKind,
}

/// What a call of HIP's runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkKind {
    /// A kernel of the program's.
    Kernel,
    /// A graph's nodes.
    Graph,
    /// Whatever HIP needs to carry the call out.
    Call,
}

impl WorkName {
    /// Words for one piece of the call's work, which is `what` unless the call says it all.
    pub(crate) fn describe(self, what: impl fmt::Display) -> String {
        let place = self.stream.map(|it| format!(" on {it}")).unwrap_or_default();
        match self.kind {
            WorkKind::Kernel => format!("{what}{place}"),
            WorkKind::Graph => format!("{what} in a graph{place}"),
            WorkKind::Call => format!("{}{place}", self.function),
        }
    }
}
