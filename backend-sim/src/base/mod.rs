//! The vocabulary: ids, findings, profiles, stored formats and raw memory. Nothing here acts.

mod attributes;
mod baseline;
mod client;
mod config;
mod errors;
mod fault;
mod finding;
mod findings;
mod hazard;
mod ids;
pub(crate) mod pages;
mod profile;
mod ranges;
pub mod report;
mod settings;
mod streams;
mod suppress;
mod text;
mod unchecked;
mod words;

pub use attributes::RangeAttributes;
pub use baseline::Baseline;
pub(crate) use client::Allowances;
pub use client::{
    Client, DetectorNews, PageFault, Purpose, ROCR_KERNEL, Ran, Site, Traced, is_runtime_kernel,
};
pub use config::Checks;
pub(crate) use config::{Config, Pacing, ReadIndexTiming, ThreadRaces};
pub(crate) use errors::{invalid, out_of_resources};
pub use fault::{Fault, FaultPoint};
pub use finding::{Detail, Finding, Frame, Label, Severity, is_repeat};
pub use findings::Findings;
pub use hazard::Hazard;
pub(crate) use ids::{Actor, WorkId, bit};
pub use ids::{CPU, timestamp};
pub use profile::{Chip, Profile};
pub(crate) use ranges::{clip, merged, overlap, split};
pub use streams::{Stream, StreamKind, WorkKind, WorkName};
pub use suppress::Suppressions;
pub use text::{printable, source_lines};
pub use unchecked::Unchecked;
pub use words::target_region;
