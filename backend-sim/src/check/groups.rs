//! Whose accesses a kernel's flag follows, if its work-groups never hear of each other.
//!
//! A release then orders only what its own group did. So a flag that one group sets says nothing of the
//! others' results, and each group's own flag says nothing of its neighbour's. Nor does it cover the
//! group's other waves, unless a barrier lies between.
//!
//! A wave is taken to touch every byte between the first and the last that each instruction gave it,
//! which can only hide a mistake.

use std::ops::Range;
use std::sync::Mutex;

use doorbell_host::lock;
use rustc_hash::FxHashMap;

use super::flags::{Role, role};
use crate::base::{merged, split};
use crate::event::{HostTouch, Touch};

/// All addresses are the program's.
pub(super) struct Groups {
    /// In order of address, each with the group that sets it.
    flags: Vec<(Range<u64>, Option<u32>)>,
    widest_flag: u64,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The bytes of each group that the host has no flag of, and those that no release follows.
    unheard: FxHashMap<Option<u32>, Vec<Range<u64>>>,
    /// Those of the others.
    acquired: Vec<Range<u64>>,
}

impl Groups {
    /// `None` if any of the kernel's flags may follow all of its groups.
    pub(super) fn of(touches: &[Touch]) -> Option<Self> {
        let hulls =
            || touches.iter().flat_map(|touch| touch.hulls.iter().map(move |it| (touch, it)));
        if hulls().any(|(touch, it)| it.observes || role(touch, Some(it)) == Role::PossibleFlag) {
            return None;
        }
        let (mut flags, mut progress) = (Vec::new(), Progress::default());
        for (touch, hull) in hulls().filter(|it| it.0.region.is_watched) {
            for (group, range) in hull.by_wave.as_ref()?.iter() {
                let range = touch.region.in_program(range);
                match role(touch, Some(hull)) {
                    Role::Flag => flags.push((range, *group)),
                    _ => progress.unheard.entry(*group).or_default().push(range),
                }
            }
        }
        flags.sort_unstable_by_key(|it| (it.0.start, it.1));
        let is_set_by = |group: &Option<u32>| flags.binary_search_by_key(group, |it| it.1).is_ok();
        let is_one_counter =
            flags.iter().all(|it| it.0 == flags[0].0) && progress.unheard.keys().all(is_set_by);
        let widest_flag = flags.iter().map(|it| it.0.end - it.0.start).max()?;
        (!is_one_counter && !progress.unheard.is_empty()).then(|| Self {
            flags,
            widest_flag,
            progress: progress.into(),
        })
    }

    /// The host has loaded flags by this access.
    pub(super) fn acquire(&self, touch: &HostTouch) {
        let (hull, Progress { unheard, acquired }) = (touch.hull(), &mut *lock(&self.progress));
        let first = self.flags.partition_point(|it| it.0.start + self.widest_flag <= hull.start);
        let near = self.flags[first..].iter().take_while(|it| it.0.start < hull.end);
        let loaded = near.filter(|it| touch.first_byte_in(std::slice::from_ref(&it.0)).is_some());
        acquired.extend(loaded.filter_map(|it| unheard.remove(&it.1)).flatten());
        *acquired = merged(std::mem::take(acquired));
    }

    pub(super) fn are_all_acquired(&self) -> bool {
        lock(&self.progress).unheard.is_empty()
    }

    /// The first byte of `touch` in these sorted ranges that no acquired group has touched.
    pub(super) fn first_unacquired(&self, touch: &HostTouch, ranges: &[Range<u64>]) -> Option<u64> {
        let touched = split(&[touch.hull()], ranges).0;
        touch.first_byte_in(&split(&touched, &lock(&self.progress).acquired).1)
    }
}
