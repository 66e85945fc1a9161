//! Copies to the host of device memory that nothing has written.

use std::ops::Range;

use crate::base::{CPU, Finding, Findings, Hazard, Severity};
use crate::state::{Allocation, Piece};

/// Padding is shorter than the largest usual alignment.
const MAX_PADDING: u64 = 15;
/// An array of structs has padding at least this often.
const MAX_STRUCT: u64 = 256;

pub(crate) fn check_copy(findings: &Findings, from: &Piece, to: &Piece) -> Option<Finding> {
    let is_download = to.allocation().is_none_or(|it| it.owner == CPU);
    let source = from.allocation().filter(|_| is_download)?;
    let start = source.address.0 + from.offset();
    check(findings, source, std::slice::from_ref(&(start..start + to.size())))
}

/// The finding for a download of these addresses, if it has holes other than padding.
pub(super) fn check(
    findings: &Findings,
    source: &Allocation,
    ranges: &[Range<u64>],
) -> Option<Finding> {
    let (written, base) = (source.written.as_ref()?, source.address.0);
    if let Some(offset) =
        ranges.iter().find_map(|it| written.first_result(it.start - base..it.end - base))
    {
        let byte = source.byte(findings, offset as i64);
        let message = format!(
            "a copy to the host includes {byte}, which was computed from memory that nothing had written"
        );
        let mut finding = Finding::new(Hazard::UninitialisedRead, Severity::Error, message);
        finding.labels.clone_from(&doorbell_host::lock(&source.junk_from));
        finding.labels.push(source.origin(findings));
        return Some(finding);
    }
    let hole = ranges.iter().find_map(|range| {
        let offsets = range.start - base..range.end - base;
        source.note_host_touches(offsets.clone());
        telling_hole(written.holes(offsets.clone()), offsets)
    })?;
    let message = format!(
        "a copy to the host includes {} bytes that nothing had written, from {}",
        hole.end - hole.start,
        source.byte(findings, hole.start as i64)
    );
    let mut finding = Finding::new(Hazard::UninitialisedDownload, Severity::Warning, message);
    finding.labels.push(source.origin(findings));
    finding
        .notes
        .push("bytes count as unwritten too if they were only copied from such bytes".into());
    Some(finding)
}

/// The first of the holes in `range` that is unlikely to be padding.
fn telling_hole(holes: impl Iterator<Item = Range<u64>>, range: Range<u64>) -> Option<Range<u64>> {
    let (mut first, mut count) = (None, 0);
    for hole in holes {
        // Padding follows a field, and ends where an alignment larger than itself begins.
        let len = hole.end - hole.start;
        if len > MAX_PADDING
            || hole.start == range.start
            || hole.end % (len + 1).next_power_of_two() != 0
        {
            return Some(hole);
        }
        (first, count) = (first.or(Some(hole)), count + 1);
    }
    let len = range.end - range.start;
    first.filter(|_| count * MAX_STRUCT < len)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn telling(holes: &[(u64, u64)], len: u64) -> Option<u64> {
        telling_hole(holes.iter().map(|&(start, end)| start..end), 0..len).map(|hole| hole.start)
    }

    #[test]
    fn padding_is_quiet_and_missing_elements_are_not() {
        let char_then_int = Vec::from_iter((0..100).map(|n| (8 * n + 1, 8 * n + 4)));
        assert_eq!(telling(&char_then_int, 800), None);
        assert_eq!(telling(&[(4, 8)], 16), None);
        assert_eq!(telling(&[(1020, 1024)], 1024), Some(1020));
        assert_eq!(telling(&[(0, 4)], 16), Some(0));
        assert_eq!(telling(&[(8, 12)], 16), Some(8));
        assert_eq!(telling(&[(1, 4), (32, 64)], 64), Some(32));
    }
}
