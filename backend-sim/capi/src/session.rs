//! How `doorbell run` and the processes under it talk: files in a private folder.
//!
//! `run` writes the [`Settings`]. Each process appends [`Record`]s to a journal of its own, a line
//! at a time, so that what it has said survives however it ends. A shared ledger takes the records
//! that a journal cannot, and shows when one has been lost or a process has crashed.

pub(crate) mod current_test;
mod folder;
mod journal;
mod ledger;
pub(crate) mod reporter;
mod settings;
pub(crate) mod test_errors;
pub(crate) mod vitals;
mod work;

pub use self::folder::{FOLDER, Session, UNCHECKED_VARIABLE, VARIABLE};
pub use self::journal::{Journal, Record, new_lines};
pub use self::ledger::LedgerReader;
pub use self::settings::{Schedule, Settings, target_under_xnack};
pub use self::vitals::LastState;
