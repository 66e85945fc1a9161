//! The process's ordinary memory, which GPUs reach when memory is unified, or where a driver shares it.
//!
//! It counts as one allocation that starts at address 0. Which parts of it exist is asked of the
//! system, and holds only until the program next maps or unmaps something.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use doorbell::Address;

use super::allocation::{Allocation, Storage};
use super::host_pages::HostPages;
use crate::base::{CPU, Site};
use crate::event::AllocationKind;

/// A stretch of the process's memory that can be read.
#[derive(Clone)]
pub(crate) struct Mapped {
    pub(crate) addresses: Range<u64>,
    pub(crate) is_writable: bool,
}

/// In order of address. Neighbours that allow the same are joined.
pub(crate) fn process_map() -> Vec<Mapped> {
    let text = fs::read("/proc/self/maps").unwrap_or_default();
    let parse = |line: &str| {
        let ((start, rest), number) =
            (line.split_once('-')?, |it| u64::from_str_radix(it, 16).ok());
        let (end, rights) = rest.split_once(" r")?;
        Some(Mapped {
            addresses: number(start)?..number(end)?,
            is_writable: rights.starts_with('w'),
        })
    };
    let mut all = Vec::from_iter(String::from_utf8_lossy(&text).lines().filter_map(parse));
    all.dedup_by(|next, kept| {
        let joins =
            next.addresses.start == kept.addresses.end && next.is_writable == kept.is_writable;
        if joins {
            kept.addresses.end = next.addresses.end;
        }
        joins
    });
    all
}

pub(super) fn allocation(is_watched: bool, host_pages: &Arc<HostPages>) -> Arc<Allocation> {
    let mut all = Allocation::new(
        AllocationKind::Pageable,
        Address::NULL.0,
        1 << 57,
        CPU,
        Storage::Pageable,
        Site::Unknown,
    );
    // No other allocation's number is this high.
    (all.region.number, all.region.coarse) = (u32::MAX.into(), false);
    (all.region.is_watched, all.host_pages) = (is_watched, Some(host_pages.clone()));
    all.grant_only(u64::MAX);
    Arc::new(all)
}
