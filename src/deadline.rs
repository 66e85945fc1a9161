//! How long a wait may last.

use std::time::Duration;
#[cfg(not(feature = "checked-sync"))]
use std::time::Instant;

// Even under `doorbell instrument`, where std's clock is virtual for the program but not for doorbell's own code.
#[cfg(feature = "checked-sync")]
use doorbell_host::time::Instant;

/// The moment at which a wait gives up. A [`Duration`] converts into one that starts now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(Option<(Instant, Duration)>);

impl Deadline {
    /// Wait for as long as it takes.
    pub const NEVER: Self = Self(None);

    /// Give up after `span`. Zero makes the wait a poll.
    pub fn after(span: Duration) -> Self {
        Self(Instant::now().checked_add(span).map(|end| (end, span)))
    }

    /// The time left, or `None` for [`Deadline::NEVER`].
    pub fn remaining(self) -> Option<Duration> {
        self.0.map(|(end, _)| end.saturating_duration_since(Instant::now()))
    }

    /// The span first asked for. A model checker orders time-outs by this, since it has no clock.
    pub fn span(self) -> Option<Duration> {
        self.0.map(|(_, span)| span)
    }
}

impl From<Duration> for Deadline {
    fn from(span: Duration) -> Self {
        Self::after(span)
    }
}

impl From<Option<Duration>> for Deadline {
    fn from(span: Option<Duration>) -> Self {
        span.map_or(Self::NEVER, Self::after)
    }
}
