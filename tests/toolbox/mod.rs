//! Virtual memory, capabilities, HSAIL and timelines, on either backend.

mod capabilities;
mod hsail;
mod rocr_limits;
mod timeline;
mod virtual_memory;
