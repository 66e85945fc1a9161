//! The rounds in which the host asks a running kernel, and is answered.
//!
//! A round begins when the host sets a word that the kernel polls, and has its answer when the host
//! next acquires a flag. Bytes that the host uses between every two sets are a *mailbox*, which is the
//! kernel's until it has answered. The slots of a ring or of a double buffer are none, since the host
//! may use one while the kernel has another.

use std::ops::Range;

use crate::base::{merged, split};
use crate::event::HostTouch;

/// An access: the caller's number for it, itself, and how many sets came before it.
type Use = (usize, HostTouch, usize);

#[derive(Default)]
pub(super) struct Rounds {
    sets: usize,
    /// What the host has used since its last set.
    used: Vec<Range<u64>>,
    /// What it used between every two sets.
    mailbox: Option<Vec<Range<u64>>>,
    /// The accesses since the host asked, while it has no answer.
    waiting: Option<Vec<Use>>,
    /// Those that an answer has followed.
    unanswered: Vec<Use>,
}

impl Rounds {
    pub(super) fn set(&mut self) {
        let used = merged(std::mem::take(&mut self.used));
        if self.sets > 0 {
            self.mailbox =
                Some(self.mailbox.as_ref().map_or_else(|| used.clone(), |it| split(it, &used).0));
        }
        self.sets += 1;
        self.waiting.get_or_insert_default();
    }

    pub(super) fn acquire(&mut self) {
        self.unanswered.extend(self.waiting.take().into_iter().flatten());
    }

    /// The host has waited for other work, which may have brought the answer.
    pub(super) fn wait(&mut self) {
        self.waiting = None;
    }

    /// An access that conflicts with what the kernel does after a poll.
    pub(super) fn touch(&mut self, number: usize, touch: HostTouch) {
        if self.mailbox.as_ref().is_none_or(|it| !it.is_empty()) {
            self.used.extend(touch.elements());
            self.waiting.iter_mut().for_each(|it| it.push((number, touch, self.sets)));
        }
    }

    /// The first access to the mailbox while it was the kernel's, and the byte.
    pub(super) fn first_intrusion(&self) -> Option<(usize, u64)> {
        // One round cannot show by itself that its bytes are used in every round.
        let mut judged = self.unanswered.iter().filter(|it| self.sets > 2 || it.2 == self.sets);
        judged.find_map(|it| Some((it.0, it.1.first_byte_in(self.mailbox.as_ref()?)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::TouchKind;

    /// `s` sets, `a` acquires, `w` waits, and a digit uses that slot. Gives the place of the intrusion.
    fn judge(steps: &str) -> Option<usize> {
        let mut rounds = Rounds::default();
        for (place, step) in steps.bytes().enumerate() {
            match step {
                b's' => rounds.set(),
                b'a' => rounds.acquire(),
                b'w' => rounds.wait(),
                slot => {
                    let start = 8 * u64::from(slot);
                    rounds.touch(place, HostTouch::new(start..start + 8, TouchKind::Store))
                }
            }
        }
        rounds.first_intrusion().map(|it| it.0)
    }

    #[test]
    fn a_mailbox_is_the_kernels_until_it_answers() {
        assert_eq!(judge("0sa10sa10sa1"), None);
        assert_eq!(judge("0sa10s1a1"), Some(6));
        assert_eq!(judge("0sa10s0a10sa1"), Some(6));
        assert_eq!(judge("0sa10sw1a"), None);
        // The last set only stops the kernel.
        assert_eq!(judge("0sa10sa1s1"), None);
    }

    #[test]
    fn slots_that_take_turns_are_no_mailbox() {
        assert_eq!(judge("0s1sa"), None);
        assert_eq!(judge("0s1sa0sa1sa"), None);
        assert_eq!(judge("a0120s1s2sa"), None);
    }
}
