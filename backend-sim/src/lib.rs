//! A simulated AMD GPU for doorbell that checks launch logic.

mod finding;
mod hazard;
mod profile;
pub mod report;
mod settings;
mod suppress;

pub use finding::{Finding, Frame, Label, Severity, printable};
pub use hazard::Hazard;
pub use profile::Profile;
pub use suppress::Suppressions;
