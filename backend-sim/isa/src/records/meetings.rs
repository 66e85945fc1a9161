//! How a work-group's waves have met at barriers.

/// A barrier's address, and a wave that waited there.
#[derive(Clone, Copy)]
pub(crate) struct Stand {
    pub(crate) pc: u64,
    pub(crate) wave: u32,
    pub(crate) lane: u32,
}

#[derive(Default)]
pub(crate) struct History {
    /// Two waves that met at different barriers.
    pub(crate) mismatched: Option<[Stand; 2]>,
    /// A barrier that some work-items did not reach, and one of them.
    pub(crate) short: Option<[Stand; 2]>,
    /// An access that an ended wave made without passing that barrier, or 0.
    pub(crate) bypass: u64,
}
