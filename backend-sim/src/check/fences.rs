//! The fences, scopes and kinds of memory that a link between two kernels needs.
//!
//! | Between | Flag | Data that the running sender writes |
//! |---|---|---|
//! | Kernels on one GPU | Anywhere | A release, and an acquire before a cached load |
//! | GPUs, or the host and a GPU | Fine-grained, and of system scope | Also fine-grained, and both fences of system scope |
//!
//! Atomics on two GPUs exclude each other only in fine-grained memory.
//! Uncached memory needs no particular scope, and nor does data that is loaded past the caches.

use doorbell::aql::FenceScope;
use doorbell_isa::{Access, Heard, Hull, Release};

use super::act::Act;
use super::chains::Missing;
use super::history::{Accessed, worst};
use super::partners::Link;
use super::party::{Party, Word};
use crate::base::{CPU, Finding, Findings, Hazard, Severity, is_runtime_kernel};
use crate::event::{Region, Touch};

/// How the accesses of two linked kernels to one byte stand.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HandOff {
    /// The one did not come before a flag, or the other did not come after a look at it.
    Absent,
    NoRelease,
    NoAcquire,
    NarrowRelease,
    NarrowAcquire,
    CoarseData,
    /// The reader's only acquire came before it saw the flag, which is seldom harmful.
    EarlyAcquire,
    Complete,
}

impl HandOff {
    /// The worst pair of instructions that touched `byte`, each by the best of the links.
    pub(super) fn between(
        links: &[&Link],
        region: &Region,
        [one, other]: [&Accessed; 2],
        byte: u64,
    ) -> Self {
        let links = Vec::from_iter(links.iter().map(|link| (link, link.times())));
        let pair = |ours: &Hull, theirs: &Hull| {
            let each =
                links.iter().map(|&(link, times)| match link.from.act.doer == one.act.doer {
                    true => Self::of(region, times, (one, ours), (other, theirs)),
                    false => Self::of(region, times, (other, theirs), (one, ours)),
                });
            each.max()
        };
        let least = worst(one, byte, |ours| worst(other, byte, |theirs| pair(ours, theirs)));
        least.flatten().flatten().unwrap_or(Self::Absent)
    }

    fn of(
        region: &Region,
        [sent_at, looked_at]: [u32; 2],
        (from, sent): (&Accessed, &Hull),
        (to, received): (&Accessed, &Hull),
    ) -> Self {
        let is_cached = from.modifies && to.access == Access::Read;
        let is_far = || {
            is_cached
                && from.act.agent != to.act.agent
                && !encoding(&to.act, received).has_cache_bits
        };
        match received.heard {
            _ if sent.times[0] > sent_at || received.times[1] < looked_at => Self::Absent,
            Heard::Nothing => Self::Absent,
            // The flag itself needs no release.
            _ if !sent.is_released && sent.times[1] != sent_at => Self::NoRelease,
            Heard::Polled if is_cached => Self::NoAcquire,
            _ if !region.uncached && sent.fences.is_release_narrow && is_far() => {
                Self::NarrowRelease
            }
            _ if !region.uncached && received.fences.is_acquire_narrow && is_far() => {
                Self::NarrowAcquire
            }
            _ if is_coarse(region) && is_far() => Self::CoarseData,
            Heard::AfterInvalidating if is_cached => Self::EarlyAcquire,
            _ => Self::Complete,
        }
    }

    pub(super) fn missing(self) -> Option<Missing> {
        match self {
            Self::NoRelease => Some(Missing::Release(FenceScope::Agent)),
            Self::NoAcquire | Self::EarlyAcquire => Some(Missing::Acquire(FenceScope::Agent)),
            Self::NarrowRelease => Some(Missing::Release(FenceScope::System)),
            Self::NarrowAcquire => Some(Missing::Acquire(FenceScope::System)),
            Self::Absent | Self::CoarseData | Self::Complete => None,
        }
    }

    pub(super) fn advice(self) -> Option<&'static str> {
        match self {
            Self::NoRelease | Self::NoAcquire | Self::EarlyAcquire => Some(
                "Put __threadfence between writing the data and setting the flag, and between seeing the flag and reading the data.",
            ),
            Self::NarrowRelease | Self::NarrowAcquire => Some(WIDEN),
            Self::Absent | Self::CoarseData | Self::Complete => None,
        }
    }
}

pub(super) const WIDEN: &str =
    "Beyond one GPU, use __threadfence_system, and atomics of system scope on both sides.";

pub(super) fn encoding(act: &Act, hull: &Hull) -> doorbell_isa::Encoded {
    act.kernel.as_ref().map(|it| it.encoded(hull.site.pc)).unwrap_or_default()
}

/// The host memory that HIP gets for a `__managed__` variable may be of any sort here, and is fine-grained on a GPU.
pub(super) fn is_coarse(region: &Region) -> bool {
    region.coarse && !(region.owner == CPU && region.is_hips())
}

/// Whether both are atomic updates, by kernels on two GPUs, of memory in which each GPU keeps its own copy.
pub(super) fn loses_updates(region: &Region, [one, other]: [&Accessed; 2]) -> bool {
    let updates = |it: &Accessed| it.access == Access::Atomic && it.modifies && is_programs(it);
    is_coarse(region) && one.act.agent != other.act.agent && updates(one) && updates(other)
}

fn is_programs(access: &Accessed) -> bool {
    access.act.kernel.as_ref().is_some_and(|it| !is_runtime_kernel(&it.symbol.name))
}

/// Whether one polls `byte` for data that carries its own flag, as RCCL's low-latency protocols do.
///
/// The load that waits for a peer's store is then an ordinary one but for its cache bits.
pub(super) fn carries_its_flag(region: &Region, [one, other]: [&Accessed; 2], byte: u64) -> bool {
    let (load, store) = if one.modifies { (other, one) } else { (one, other) };
    let is_poll = |hull: &Hull| hull.width >= 8 && encoding(&load.act, hull).has_cache_bits;
    !region.coarse
        && !load.modifies
        && load.act.agent != store.act.agent
        && is_programs(load)
        && is_programs(store)
        && worst(load, byte, is_poll) == Some(true)
}

/// What is wrong with a word as a flag beyond one GPU.
fn fault_of(act: &Act, word: &Word) -> Option<Hazard> {
    if is_coarse(&word.region) {
        Some(Hazard::WrongMemoryGrain)
    } else {
        let is_narrow = !word.region.uncached && encoding(act, &word.hull).is_narrow;
        is_narrow.then_some(Hazard::FenceScopeTooWeak)
    }
}

fn bad_flag(
    findings: &Findings,
    hazard: Hazard,
    (act, look): (&Act, &Word),
    sender: &str,
) -> Finding {
    let what =
        look.region.byte(findings, (look.hull.range.start - look.region.host_address) as i64);
    let is_coarse = hazard == Hazard::WrongMemoryGrain;
    let why = if is_coarse {
        "that memory is coarse-grained, so it may never see the change"
    } else {
        "the flag's atomics do not have system scope"
    };
    let message = format!("{act} waits for {sender} to set a flag in {what}, but {why}");
    let mut finding = Finding::new(hazard, Severity::Error, message);
    finding
        .labels
        .extend(act.kernel.as_ref().map(|it| it.label("read here, first", &look.hull.site)));
    finding.advice = (!is_coarse).then(|| WIDEN.into());
    finding
}

/// Reports a link between two GPUs that has no sound flag. Tells whether there was one.
pub(super) fn check_flag(findings: &Findings, link: &Link) -> bool {
    let (from, to) = (&link.from.act, &link.to.act);
    let fault = |(send, look): (&Word, &Word)| fault_of(to, look).or_else(|| fault_of(from, send));
    if from.agent == to.agent || link.words().any(|it| fault(it).is_none()) {
        return false;
    }
    // A small plain store and a volatile load may well be data.
    let is_flag =
        |it: &(&Word, &Word)| it.0.access == Access::Atomic || it.0.hull.release == Release::Shown;
    let Some((hazard, (send, look))) =
        link.words().filter(is_flag).find_map(|it| Some((fault(it)?, it)))
    else {
        return false;
    };
    let mut finding = bad_flag(findings, hazard, (to, look), &format!("{from} on another GPU"));
    finding
        .labels
        .extend(from.kernel.as_ref().map(|it| it.label("set here, first", &send.hull.site)));
    finding.labels.push(from.submitted(findings));
    to.blame(findings, finding, Some(look.region.origin(findings)));
    true
}

/// Reports a wait for a word of host memory that changed meanwhile, if `is_hosts` says that no work wrote it.
pub(super) fn check_host_flags(
    findings: &Findings,
    party: &Party,
    is_hosts: impl Fn(&Word) -> bool,
) {
    for look in party.looks.iter().filter(|it| it.hull.was_answered && it.region.owner == CPU) {
        if let Some(hazard) = fault_of(&party.act, look).filter(|_| is_hosts(look)) {
            let finding = bad_flag(findings, hazard, (&party.act, look), "the host");
            party.act.blame(findings, finding, Some(look.region.origin(findings)));
        }
    }
}

/// Reports the hardware's floating-point atomics on memory where they do nothing.
pub(super) fn check_float_atomics(findings: &Findings, act: &Act, touch: &Touch) {
    let (Touch { region, hulls, .. }, Some(kernel)) = (touch, &act.kernel) else { return };
    if region.coarse || touch.access != Access::Atomic {
        return;
    }
    for hull in hulls {
        let encoded = kernel.encoded(hull.site.pc);
        if encoded.is_lost_if_fine_grained || encoded.is_lost_in_host_memory && region.owner == CPU
        {
            let what = region.byte(findings, (hull.range.start - region.address.0) as i64);
            let why = format!(
                "uses a hardware floating-point atomic on {what}, which is fine-grained: on this GPU that does nothing"
            );
            let mut finding = kernel.finding(Hazard::WrongMemoryGrain, Severity::Error, &why);
            finding.labels.push(kernel.label("updated here, first", &hull.site));
            finding.advice = Some("Sum in memory from hipMalloc, give managed memory the advice hipMemAdviseSetCoarseGrain, or add with a loop of atomicCAS.".into());
            act.blame(findings, finding, Some(region.origin(findings)));
        }
    }
}
