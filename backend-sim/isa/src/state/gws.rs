//! The barriers and semaphores that a dispatch's work-groups share.

#[derive(Default)]
pub(crate) struct Resources(pub(crate) Vec<Resource>);

#[derive(Clone, Default)]
pub(crate) struct Resource {
    pub(crate) count: Option<u32>,
    /// Goes up each time that every waiting wave is let go.
    pub(crate) round: u64,
}
