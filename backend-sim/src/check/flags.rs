//! What work did with each byte that the host can reach, and which accesses of the host's may meet that.
//!
//! | Work | A load | A store | An atomic update |
//! |---|---|---|---|
//! | reads it | legal | error | error |
//! | writes it | error | error | error |
//! | loads it as an atomic, or as `volatile` | legal | sets it | sets it |
//! | updates it atomically, with no release | warning | error, unless the update may be a poll | legal |
//! | releases it, or writes it as a stream's value | acquires | error | acquires |
//! | does either, with the value that it had already | legal | error | legal |
//! | writes it in a way that may be a release | acquires, with a warning | error | the same |
//!
//! A flag that the host loads must be fine-grained and have system scope. So must the data that the same
//! kernel writes for the host, or else the flag does not cover it.
//!
//! A load that *acquires* comes after all that came before the work, and after what the work released.
//! A store that *sets* a word comes before what the work does once it has polled, and before all later
//! work. So do the accesses that the host made before it, with two exceptions. Once the host has set a
//! word, and until it has acquired one or waited for anything, the kernel may be at work on what it was
//! given. So the host may not then load what the kernel writes, or store again to what it has handed over.
//! After the first answer, that holds only for what `mailbox` finds.

use std::ops::Range;
use std::sync::Arc;

use doorbell_isa::{Access, Heard, Hull, Release};

use super::act::Act;
use super::fences::{encoding, is_coarse};
use crate::base::{CPU, Hazard, merged, split};
use crate::event::{AllocationKind, Claim, HostTouch, Region, Touch, TouchKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Read,
    Write,
    Poll,
    /// It `observes` if it gets the old value, by which it could be waiting.
    Update {
        observes: bool,
    },
    Flag,
    /// The host cannot tell from this word whether the work has got there.
    StaleFlag,
    PossibleFlag,
}

/// What an access of the host's comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meeting {
    Harmless,
    /// It would acquire, had the work changed the word.
    LearnsNothing,
    Sets,
    Acquires,
    /// It acquires if the write was a release.
    MayAcquire,
    /// It may be a look at a counter.
    Peeks,
    Conflicts,
    /// The host has waited for the work, but with no fence to write this out of the GPU's cache.
    Unpublished,
    /// It conflicts, whatever the host has acquired in earlier rounds.
    Intrudes,
}

/// The bytes of one allocation that work used in one way.
pub(super) struct Part {
    pub(super) role: Role,
    pub(super) region: Region,
    /// By the program's addresses.
    pub(super) ranges: Arc<[Range<u64>]>,
    /// They are non-coherent host memory, and may stay in a GPU's cache after the kernel has ended.
    pub(super) needs_system_fence: bool,
    /// Why the host may not see these writes while the kernel runs, if it may not.
    pub(super) fault: Option<Hazard>,
    /// For each instruction: its hull, whether a release followed it, and whether a poll came before.
    hulls: Vec<(Range<u64>, bool, bool)>,
}

/// What has passed between the host and one kernel that polls.
#[derive(Default)]
pub(super) struct Exchange {
    /// The number of the latest access that set a word.
    pub(super) last_set: Option<u64>,
    /// The host may have set a word, or heard an answer, unseen.
    is_unseen: bool,
    /// The host has set a word, and has had no answer since.
    awaits_answer: bool,
    /// The version of what the host had waited for at its last access.
    version: u64,
    /// What it has stored since the last answer: before its latest set, and after.
    handed: Vec<Range<u64>>,
    staged: Vec<Range<u64>>,
}

impl Exchange {
    /// The host may have set a word, unseen, as late as `unseen_set`.
    pub(super) fn new(unseen_set: Option<u64>) -> Self {
        Self { last_set: unseen_set, is_unseen: unseen_set.is_some(), ..Self::default() }
    }

    pub(super) fn is_seen(&self) -> bool {
        !self.is_unseen
    }

    /// Takes in the next access, with how it meets the kernel. Tells whether a later set can order it.
    pub(super) fn follow(
        &mut self,
        number: u64,
        touch: &HostTouch,
        version: u64,
        met: impl Iterator<Item = (Meeting, Role)> + Clone,
    ) -> bool {
        let is_unseen = touch.kind == TouchKind::Unseen;
        let has = |holds: fn(Meeting, Role) -> bool| met.clone().any(|it| holds(it.0, it.1));
        self.is_unseen |= is_unseen && has(|_, role| role.may_poll() || role.is_flag());
        let has_waited = std::mem::replace(&mut self.version, version) != version;
        if has_waited || has(|meeting, _| meeting.acquires() || meeting == Meeting::Peeks) {
            self.awaits_answer = false;
            self.handed.clear();
        }
        if has(|meeting, _| meeting == Meeting::Sets) || is_unseen && has(|_, role| role.may_poll())
        {
            (self.last_set, self.awaits_answer) = (self.last_set.max(Some(number)), true);
            self.handed.append(&mut self.staged);
            self.handed = merged(std::mem::take(&mut self.handed));
        } else if touch.kind == TouchKind::Load {
            return self.is_unseen || !self.awaits_answer;
        } else if !is_unseen && has(|meeting, _| meeting == Meeting::Conflicts) {
            self.staged.extend(touch.elements());
            return self.is_unseen || touch.first_byte_in(&self.handed).is_none();
        }
        true
    }
}

impl Meeting {
    pub(super) fn acquires(self) -> bool {
        matches!(self, Self::Acquires | Self::MayAcquire)
    }
}

impl Role {
    /// The work `is_waiting` if it had not ended when the device had done all that it could.
    pub(super) fn meet(self, touch: &HostTouch, is_waiting: bool) -> Meeting {
        use TouchKind::{Load, Store, Update};
        let is_word = touch.size <= 8;
        match (self, touch.kind) {
            (Self::Read | Self::Poll, Load) => Meeting::Harmless,
            (Self::Poll, Store | Update) if is_word => Meeting::Sets,
            (Self::Update { observes: true }, Store | Update) if is_word && is_waiting => {
                Meeting::Sets
            }
            (Self::Update { .. }, Update) => Meeting::Harmless,
            (Self::Update { .. }, Load) => Meeting::Peeks,
            (Self::Flag, Load | Update) => Meeting::Acquires,
            (Self::StaleFlag, Load | Update) => Meeting::LearnsNothing,
            (Self::PossibleFlag, Load | Update) => Meeting::MayAcquire,
            _ => Meeting::Conflicts,
        }
    }

    pub(super) fn is_flag(self) -> bool {
        matches!(self, Self::Flag | Self::PossibleFlag)
    }

    pub(super) fn may_poll(self) -> bool {
        matches!(self, Self::Poll | Self::Update { observes: true })
    }

    pub(super) fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::Poll)
    }
}

/// The role of one instruction of `touch`, or with `None` that of a copy.
pub(super) fn role(touch: &Touch, hull: Option<&Hull>) -> Role {
    match (hull.map(|it| it.release), touch.access, touch.modifies) {
        (Some(Release::Shown), ..) if hull.is_some_and(|it| it.is_silent) => Role::StaleFlag,
        (Some(Release::Shown), ..) => Role::Flag,
        (Some(Release::Possible), Access::Write, _) => Role::PossibleFlag,
        (_, Access::Atomic, true) => Role::Update { observes: hull.is_some_and(|it| it.observes) },
        (_, Access::Atomic, false) => Role::Poll,
        _ if hull.is_some_and(|it| it.is_guess) => Role::Update { observes: false },
        (.., true) => Role::Write,
        (.., false) => Role::Read,
    }
}

/// Whether the host may poll some word of it.
pub(super) fn has_flag(touch: &Touch) -> bool {
    touch.hulls.iter().any(|it| role(touch, Some(it)).is_flag())
}

/// What keeps a running kernel's writes of this role from the host.
fn fault_of(act: &Act, touch: &Touch, wanted: Role) -> Option<Hazard> {
    let (region, is_flag) = (&touch.region, wanted == Role::Flag);
    // The GPU's own memory usually holds data for later work, which a flag does order.
    let is_for_host = is_flag || wanted == Role::Write && region.owner == CPU;
    let is_narrow = |hull: &Hull| match encoding(act, hull) {
        encoded if is_flag => encoded.is_narrow,
        encoded => hull.fences.is_release_narrow && !encoded.has_cache_bits,
    };
    let mut hulls = touch.hulls.iter().filter(|it| is_for_host && role(touch, Some(it)) == wanted);
    if is_coarse(region) {
        hulls.next().map(|_| Hazard::WrongMemoryGrain)
    } else {
        (!region.uncached && hulls.any(is_narrow)).then_some(Hazard::FenceScopeTooWeak)
    }
}

impl Part {
    /// Splits a touch by role. Where the hulls of instructions overlap, the most lenient role has the bytes.
    pub(super) fn of(act: &Act, touch: &Touch, writes_values: bool) -> impl Iterator<Item = Self> {
        let region = touch.region;
        let hulls =
            Vec::from_iter(touch.hulls.iter().map(|it| {
                (region.in_program(&it.range), it.is_released, it.heard != Heard::Nothing)
            }));
        let is_non_coherent = region.coarse
            && region.owner == CPU
            && region.kind == AllocationKind::Pool
            && !region.is_hips();
        let needs_system_fence = is_non_coherent
            && touch.modifies
            && !touch.hulls.iter().any(|it| it.fences.may_publish);
        let is_stale = !touch.hulls.is_empty() && touch.hulls.iter().all(|it| it.is_silent);
        let usual = match writes_values && touch.modifies {
            true if is_stale => Role::StaleFlag,
            true => Role::Flag,
            false => role(touch, None),
        };
        let special = [true, false].map(|observes| Role::Update { observes });
        let roles =
            [Role::Flag, Role::PossibleFlag].into_iter().chain(special).chain([Role::StaleFlag]);
        let mut rest = Vec::from_iter(touch.ranges.iter().map(|it| region.in_program(it)));
        let roles = roles.filter(move |&it| it != usual && usual != Role::Flag).chain([usual]);
        roles.filter_map(move |wanted| {
            let ranges;
            (ranges, rest) = if wanted == usual {
                (std::mem::take(&mut rest), Vec::new())
            } else {
                let ours = touch.hulls.iter().filter(|it| role(touch, Some(it)) == wanted);
                let ours = merged(ours.map(|it| region.in_program(&it.range)).collect());
                split(Some(&rest).filter(|_| !ours.is_empty())?, &ours)
            };
            let part = || Self {
                role: wanted,
                region,
                ranges: ranges[..].into(),
                needs_system_fence,
                fault: fault_of(act, touch, wanted).filter(|_| !writes_values),
                hulls: hulls.clone(),
            };
            (!ranges.is_empty()).then(part)
        })
    }

    /// A word that is polled is watched for stores, which the host's earlier accesses come before.
    pub(super) fn claim(&self) -> Claim {
        let ranges = self.ranges.clone();
        if self.role.writes() { Claim::Writes(ranges) } else { Claim::Reads(ranges) }
    }

    pub(super) fn is_released(&self, byte: u64) -> bool {
        let is_followed = || self.hulls.iter().any(|it| it.0.contains(&byte) && it.1);
        self.role.is_flag() || self.fault.is_none() && is_followed()
    }

    pub(super) fn follows_poll(&self, byte: u64) -> bool {
        self.hulls.iter().any(|it| it.0.contains(&byte) && it.2)
    }
}
