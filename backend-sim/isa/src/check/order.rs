//! What orders two accesses to global memory.
//!
//! Each access takes a time from the dispatch's clock. Any write may be a flag, so it leaves on its
//! line how far its wave has *released*. An atomic or volatile read picks that up. An access is
//! ordered before a later one if the later one's wave has picked up a time that covers it, and its
//! own wave or group has released it.
//!
//! | | Release | Acquire, before a cached load |
//! |---|---|---|
//! | Within a group, on one compute unit | Nothing | Nothing |
//! | Within a group that spans two, at a flag or a barrier | A wait for stores | Any invalidation |
//! | Between groups | A wait for stores. Where the GPU has several L2 caches, a write-back too. | An invalidation of agent scope |
//!
//! These are what LLVM emits for fences, with one addition. A volatile store is always waited for,
//! so a lock without fences looks released. Two stores are therefore ordered between groups only if
//! the code shows a fence on at least one side.
//!
//! Times stand in for vector clocks. They cost the same for any grid and never invent a race, but
//! a wave that picks up one flag also counts as having seen the flags that were set before it.

use crate::arch::Scope;
use crate::base::memory::Region;
use crate::base::report::Heard;
use crate::records::access::{Kind, MAX_WAVES, Traits};
use crate::records::company::Company;
use crate::records::horizons::{AtBarrier, Horizons, Published, Reach};
use crate::records::log::count_look;
use crate::records::shadow::{Record, group_of};
use crate::state::context::{Common, Flow, Scene};
use crate::state::op::{Handlers, Op};
use crate::state::wave::Wave;

/// Why an access is not ordered after an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gap {
    Unordered,
    /// A flag or lock passed between them, but its fence is missing on the earlier side, on the
    /// later side, or on both.
    NoRelease,
    NoAcquire,
    NoFence,
    /// A volatile store was handed over with no release fence. It reaches memory all the same.
    OnlyVolatile,
    /// The group spans two compute units, and its barrier came with no wait for the store.
    BareBarrier,
    /// Or with no invalidation after it.
    StaleAfterBarrier,
}

/// What one wave knows as it makes an access.
pub(super) struct View<'a> {
    pub(super) horizons: Horizons,
    pub(super) published: &'a Published,
    pub(super) common: &'a Common,
    /// Only for a group that spans two compute units.
    pub(super) unretired: Option<AtBarrier>,
}

impl View<'_> {
    /// What is missing between two waves of one group, though a barrier came between their accesses.
    #[inline(always)]
    pub(super) fn gap_at_barrier(&self, old: &Record, new: &Record) -> Option<Gap> {
        let unretired = self.unretired.as_ref().filter(|_| old.kind.is_plain_store())?;
        let wave = old.agent as usize % MAX_WAVES;
        if unretired.time == self.horizons.group
            && unretired.waves >> wave & 1 != 0
            && old.time > unretired.retired[wave]
        {
            return Some(Gap::BareBarrier);
        }
        let is_cached = new.kind == Kind::Read && !new.has(Traits::DIRECT);
        (is_cached && old.time > self.horizons.refreshed.max(self.horizons.acquired_in_group))
            .then_some(Gap::StaleAfterBarrier)
    }

    /// What is missing between two waves' accesses to `line`. They meet in a flag if `is_polled`, which
    /// says that an atomic or volatile access has touched those bytes.
    #[inline(never)]
    pub(super) fn gap(
        &self,
        old: &Record,
        new: &Record,
        (line, is_polled): (u64, bool),
    ) -> Option<Gap> {
        let (Horizons { seen, .. }, time) = (self.horizons, old.time);
        let is_neighbour = group_of(old.agent) == group_of(new.agent);
        if is_neighbour && time <= self.horizons.group {
            return self.gap_at_barrier(old, new);
        } else if time > seen.told {
            return Some(Gap::Unordered);
        } else if is_neighbour && !self.common.launch.spans_two_units(self.common.target.arch) {
            return None;
        }
        let published = self.published.of(old.agent);
        // An atomic has happened once it has returned, or once its effect has been seen.
        let has_happened =
            old.kind.is_atomic() && (old.has(Traits::DIRECT) || line == self.horizons.polled);
        // A wave's latest write hands itself over only if it is the flag.
        let is_handed_over = time < published.retired || time == published.retired && is_polled;
        if (time > seen.retired || !is_handed_over) && !has_happened {
            return Some(if time < published.told { Gap::NoRelease } else { Gap::Unordered });
        }
        let may_be_stale = !old.kind.only_reads()
            && match new.kind {
                Kind::Poll => new.has(Traits::NARROW) && !is_neighbour,
                kind => kind.only_reads() && !new.has(Traits::DIRECT),
            };
        if is_neighbour {
            let is_stale = may_be_stale && time > self.horizons.acquired_in_group;
            return is_stale.then_some(Gap::NoAcquire);
        }
        let is_fenced = time <= seen.fenced.min(published.fenced);
        // A grid-wide barrier invalidates the cache before it waits, as `pass` explains.
        let is_acquired = time <= self.horizons.acquired
            || self.common.launch.is_cooperative && self.horizons.heard >= Heard::AfterInvalidating;
        if lingers(self.common, old) && !is_fenced {
            Some(Gap::NoRelease)
        } else if may_be_stale && !is_acquired {
            Some(Gap::NoAcquire)
        } else if old.kind.is_plain_store() && new.kind == Kind::Write && !is_fenced && !is_acquired
        {
            Some(Gap::NoFence)
        } else if self.common.target.arch.caches.needs_write_back
            && old.kind.is_plain_store()
            && !is_fenced
            && line != self.horizons.polled
        {
            Some(Gap::OnlyVolatile)
        } else {
            None
        }
    }
}

/// Whether it is a store that stays in one of several L2 caches until that is written back.
fn lingers(common: &Common, access: &Record) -> bool {
    let is_cached = access.kind.is_plain_store() || access.has(Traits::NARROW);
    common.target.arch.caches.needs_write_back
        && is_cached
        && !access.kind.only_reads()
        && !access.has(Traits::DIRECT)
}

/// Whether some later write could have handed this access over to another dispatch.
pub(crate) fn is_released(common: &Common, published: &Published, access: &Record) -> bool {
    let reach = published.of(access.agent);
    access.time < reach.retired && (!lingers(common, access) || access.time <= reach.fenced)
}

/// Hands over what a write would if it were a flag. The horizons are the wave's.
#[inline(always)]
pub(super) fn release(
    wave: &Wave,
    (company, &Horizons { group, seen, fence, .. }): (Company, &Horizons),
    published: &Published,
    write: &Record,
) -> Reach {
    let (now, retired) = (write.time, wave.checks.recent.retired(write.time));
    let told = if write.kind.is_atomic() || write.has(Traits::DIRECT) { now } else { 0 };
    // A fence covers what the rest of the group did before it, and another wave's fence counts too.
    let known = group.max(seen.told);
    published.raise(
        company,
        write.agent,
        Reach { told, retired, fenced: fence.min(retired) },
        Reach {
            told: told.min(known + 1),
            retired: retired.max(fence).min(known + 1),
            fenced: fence.min(known),
        },
    );
    Reach { told: now, retired: retired.max(fence), fenced: fence }.max(seen)
}

/// Runs just after an access that polls: the wave now knows what the value's writers knew.
#[inline(never)]
pub(crate) fn after_poll(wave: &mut Wave, scene: &mut Scene<'_>, region: &Region) {
    let (agent, mut horizons) = (scene.agent(wave), wave.checks.horizons);
    scene.group.informed_by = count_look();
    scene.common.shadow().each_line(region.id, &scene.group.lds.runs, |page, index, run| {
        let stamp = page.lines[index].stamp_for(agent, run.bytes);
        if group_of(stamp.agent) == group_of(agent) && stamp.reach.told > horizons.group {
            horizons.learn(&scene.group.furthest);
            horizons.lds = scene.group.lds.clock;
        }
        (horizons.seen, horizons.polled) = (horizons.seen.max(stamp.reach), run.line);
    });
    horizons.heard = horizons.heard.max(heard_by_look(scene));
    share(wave, scene, horizons);
}

fn heard_by_look(scene: &Scene<'_>) -> Heard {
    match scene.group.invalidated {
        Some(Scope::Agent | Scope::System) => Heard::AfterInvalidating,
        _ => Heard::Polled,
    }
}

#[inline(always)]
fn share(wave: &mut Wave, scene: &mut Scene<'_>, horizons: Horizons) {
    wave.checks.horizons = horizons;
    scene.group.furthest.learn(&horizons);
}

#[inline(always)]
fn invalidate(wave: &mut Wave, scene: &mut Scene<'_>, scope: Scope) {
    let mut horizons = wave.checks.horizons;
    (horizons.acquired_in_group, horizons.refreshed) = (horizons.seen.told, horizons.group);
    (wave.checks.recent.has_invalidated, wave.checks.recent.has_read) = (true, false);
    if scope >= Scope::Agent {
        horizons.acquired = horizons.seen.told;
        if horizons.heard != Heard::Nothing {
            horizons.heard = Heard::Acquired;
        }
        // Where a release is only a wait, this is all that shows of a full fence.
        if !scene.common.target.arch.caches.needs_write_back {
            horizons.fence = horizons.fence.max(wave.checks.recent.retired(scene.global_time()));
        }
    }
    scene.group.invalidated = scene.group.invalidated.max(Some(scope));
    share(wave, scene, horizons);
}

pub(crate) const INVALIDATE_GROUP: Handlers = Handlers::plain(|wave, _, context| {
    invalidate(wave, &mut context.scene, Scope::Group);
    Flow::Next
});

/// Notes a write-back (0) or an invalidation (1), whose immediate is 1 if it has system scope.
fn note_fence(scene: &mut Scene<'_>, op: &Op, sort: usize) {
    let scope = if op.immediate == 1 { Scope::System } else { Scope::Agent };
    scene.log.fences[sort] = scene.log.fences[sort].max(Some(scope));
}

pub(crate) const INVALIDATE: Handlers = Handlers::plain(|wave, op, context| {
    note_fence(&mut context.scene, op, 1);
    invalidate(wave, &mut context.scene, Scope::Agent);
    Flow::Next
});

pub(crate) const WRITE_BACK: Handlers = Handlers::plain(|wave, op, context| {
    note_fence(&mut context.scene, op, 0);
    let recent = &mut wave.checks.recent;
    (recent.wrote_back, recent.has_invalidated) = (Some(recent.wrote), false);
    let horizons = Horizons { fence: context.scene.global_time(), ..wave.checks.horizons };
    share(wave, &mut context.scene, horizons);
    Flow::Next
});

/// The wave has come to a global barrier or semaphore.
pub(crate) fn arrive(wave: &Wave, scene: &Scene<'_>) {
    // As a write would, it hands over what came strictly before it.
    let now = scene.global_time();
    let all = Reach { retired: now.saturating_add(1), ..Reach::all(now) };
    scene.common.shadow().published.raise(scene.log.company, scene.agent(wave), all, all);
}

/// The wave has passed a global barrier or semaphore. A grid sync may invalidate the cache before
/// it and not after: no line that it hands over can be loaded in between without a race.
pub(crate) fn pass(wave: &mut Wave, scene: &mut Scene<'_>) {
    let now = scene.global_time();
    scene.group.informed_by = count_look();
    let horizons = Horizons {
        seen: Reach::all(now),
        acquired: now,
        acquired_in_group: now,
        // Another group may have looked at a flag on this one's behalf.
        heard: wave.checks.horizons.heard.max(heard_by_look(scene)),
        ..wave.checks.horizons
    };
    share(wave, scene, horizons);
}
