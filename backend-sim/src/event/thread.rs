//! How a C program's threads come after each other's waits. `check/streams/threads.rs` keeps what each knows.

/// A step of the thread that caused the record.
#[derive(Clone, Copy, Debug)]
pub enum ThreadEvent {
    /// A wait is ending beside other threads. Until it has [reached](Self::Reached) its milestone, what
    /// this thread reads of a signal is news to it alone.
    Waited {
        /// The wait was held until the others had blocked, so whatever they do next may follow from it.
        /// `None` if another thread's wait for the same work has ended already.
        is_confirmed: Option<bool>,
    },
    /// All that the thread has waited for so far goes by this name.
    Reached(Milestone),
    /// A lock, a join or the like has put the thread after that point of another.
    Acquired(Milestone),
}

/// A point in a thread's life, just after a wait. Each comes after the earlier ones of its chain.
#[derive(Clone, Copy, Debug)]
pub struct Milestone {
    /// A thread adds to a chain whose last member it comes after.
    pub chain: u8,
    /// Counts from 1.
    pub count: u64,
}
