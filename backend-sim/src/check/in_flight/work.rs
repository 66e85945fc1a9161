//! What the host may still run into, of work that has ended.

use std::sync::atomic::AtomicBool;

use crate::check::act::Act;
use crate::check::clock::Clock;
use crate::check::flags::Part;
use crate::check::groups::Groups;
use crate::event::HostTouch;

/// Work that has ended, and that the host has not waited for.
pub(super) struct Work {
    pub(super) act: Act,
    pub(super) before: Clock,
    pub(super) parts: Vec<Part>,
    /// A release follows all that it did, so to acquire its flag is as good as to wait for it.
    pub(super) is_all_released: bool,
    pub(super) is_acquired: AtomicBool,
    /// If a flag follows only some of its work-groups.
    pub(super) groups: Option<Groups>,
    /// One error about it is enough, and the program should go on at full speed.
    pub(super) is_reported: AtomicBool,
}

impl Work {
    /// What the host learns by one of its flags.
    pub(super) fn behind_flag(&self) -> Clock {
        let mut clock = self.before.clone();
        if self.is_all_released && self.groups.as_ref().is_none_or(Groups::are_all_acquired) {
            clock.add(self.act.epoch, true);
        }
        clock
    }

    /// The first byte of `touch` in this part that only groups with no acquired flag have used.
    pub(super) fn first_unacquired(&self, part: usize, touch: &HostTouch) -> Option<u64> {
        let part = Some(&self.parts[part]).filter(|it| !it.role.is_flag())?;
        self.groups.as_ref()?.first_unacquired(touch, &part.ranges)
    }

    pub(super) fn has_same_parts(&self, other: &Self) -> bool {
        let same = |(ours, theirs): (&Part, &Part)| {
            (ours.role, &ours.ranges) == (theirs.role, &theirs.ranges)
        };
        self.parts.len() == other.parts.len() && self.parts.iter().zip(&other.parts).all(same)
    }
}
