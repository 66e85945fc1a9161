//! The doorbell command.
