//! Where some of the program's own memory lies: on a stack, or in pages that can be protected.

use std::fs;
use std::ops::Range;

use doorbell_sim::internal::Sharing;

/// A frame on some thread's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StackFrame {
    /// An address in its function.
    pub(crate) code: u64,
    caller: Place,
    /// The outermost frame, which tells one stack from another.
    root: Place,
}

/// A frame's stack pointer, and where its function goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    stack: u64,
    code: u64,
}

/// Innermost first.
fn places() -> Vec<Place> {
    let mut places = Vec::new();
    // SAFETY: only Windows needs the lock that this leaves out.
    unsafe {
        backtrace::trace_unsynchronized(|frame| {
            places.push(Place { stack: frame.sp() as u64, code: frame.ip() as u64 });
            true
        });
    }
    places
}

impl StackFrame {
    /// The frame of this thread's that holds `address`.
    pub(crate) fn holding(address: u64) -> Option<Self> {
        let places = places();
        let pair = places.windows(2).find(|it| (it[0].stack..it[1].stack).contains(&address))?;
        Some(Self { code: pair[0].code, caller: pair[1], root: *places.last()? })
    }

    /// False if it is on another stack than the caller's, where that cannot be told.
    pub(crate) fn has_returned(&self) -> bool {
        let places = places();
        places.last() == Some(&self.root) && !places.contains(&self.caller)
    }
}

/// How `range` is mapped, if it is all writable data of one sort, and no part of this thread's stack,
/// where a fault could not be handled.
pub(crate) fn sharing(range: Range<u64>) -> Option<Sharing> {
    let (maps, mut next) = (fs::read("/proc/self/maps").ok()?, range.start);
    let (stack, mut sharing) = (&raw const maps as u64, None);
    for (mapped, rest) in String::from_utf8_lossy(&maps).lines().filter_map(mapping) {
        let its = if rest.starts_with("rw-s") { Sharing::Shared } else { Sharing::Private };
        // A second view can be made of only one shared mapping at a time.
        let continues = sharing.is_none() || [sharing, Some(its)] == [Some(Sharing::Private); 2];
        let is_data =
            rest.starts_with("rw-") && !rest.ends_with("[stack]") && !mapped.contains(&stack);
        if mapped.contains(&next) && next < range.end && is_data && continues {
            (next, sharing) = (mapped.end, Some(its));
        }
    }
    sharing.filter(|_| next >= range.end)
}

pub(crate) fn is_mapped(address: u64) -> bool {
    let page = address - address % rustix::param::page_size() as u64;
    // SAFETY: an asynchronous sync changes nothing, and fails on a page that is not mapped.
    unsafe { rustix::mm::msync(page as *mut _, 1, rustix::mm::MsyncFlags::ASYNC).is_ok() }
}

fn mapping(line: &str) -> Option<(Range<u64>, &str)> {
    let ((start, rest), number) = (line.split_once('-')?, |it| u64::from_str_radix(it, 16).ok());
    let (end, rest) = rest.split_once(' ')?;
    Some((number(start)?..number(end)?, rest))
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[inline(never)]
    fn frame_of_a_local() -> StackFrame {
        let local = black_box([0_u8; 64]);
        let frame = StackFrame::holding(black_box(&local).as_ptr() as u64).unwrap();
        assert!(!frame.has_returned());
        frame
    }

    #[test]
    fn a_frame_is_known_to_have_returned_on_its_own_thread_only() {
        let frame = frame_of_a_local();
        assert!(frame.has_returned());
        assert!(!std::thread::spawn(move || frame.has_returned()).join().unwrap());
    }

    #[test]
    fn only_writable_data_off_the_stack_can_be_protected() {
        let range = |bytes: &[u8]| bytes.as_ptr() as u64..bytes.as_ptr_range().end as u64;
        assert_eq!(sharing(range(&vec![0; 1 << 20])), Some(Sharing::Private));
        assert_eq!(sharing(range(black_box(&[black_box(0); 64]))), None);
        assert_eq!(sharing(range(b"constant")), None);
    }
}
