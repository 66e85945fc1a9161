//! Hand-offs between kernels that nothing else orders.
//!
//! A kernel *sends* by writing a word that may be a flag, and *looks* with an atomic or volatile read.
//! A *link* joins a sender to a kernel that looked at the same word, unless it had stopped looking
//! before the word was written, or the write left the word as it was. A link orders
//!
//! - all that came before the sender, and each access that the sender released before that write,
//! - before each access that the receiver made after its look, and all that comes after the receiver.
//!
//! A read-modify-write by itself waits for nothing, so its link reaches other work only if its kernel
//! also has an acquire fence.
//!
//! A kernel's accesses are known only once it has ended, and a receiver may end first. So a conflict
//! that a running kernel could yet explain is held back until that has ended.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use doorbell::aql::FenceScope;
use doorbell_isa::{Access, Heard};
use smallvec::SmallVec;

use super::chains::Chains;
use super::clock::{Clock, Epoch};
use super::history::{Accessed, History, worst};
use super::order::{Order, Pending};
use super::party::{Cover, Party, Word};
use super::rounds::{self, Side};
use super::routes::Routes;
use super::streams::LateEdges;
use crate::base::{Finding, Findings, Unchecked, WorkId, overlap};
use crate::event::Region;

/// Of the kernels that ended while another ran on, this many are remembered.
const MAX_RECENT: usize = 1024;

pub(super) struct Link {
    pub(super) from: Arc<Party>,
    pub(super) to: Arc<Party>,
    /// Positions among the sends and the looks, for each pair that meets.
    pairs: SmallVec<[(usize, usize); 2]>,
}

/// What the work that has just ended has to do with others.
#[derive(Default)]
pub(super) struct Meeting {
    pub(super) party: Option<Arc<Party>>,
    pub(super) links: Vec<Link>,
    /// What each receiver now comes after.
    pub(super) edges: Vec<(Epoch, Clock)>,
    /// What came before its start, if that is more than the graph knows.
    pub(super) start: Option<Clock>,
    /// The kernels that are running. One of them may have sent to it, or to work before it.
    pub(super) may_have_sent: SmallVec<[WorkId; 2]>,
}

/// A conflict that waits for running kernels.
struct Held {
    finding: Finding,
    old: Arc<Accessed>,
    bytes: Vec<u64>,
    /// What the later access comes after, but for edges yet to be found.
    clock: Clock,
    running: SmallVec<[WorkId; 2]>,
}

#[derive(Default)]
pub(super) struct HandOffs {
    running: SmallVec<[WorkId; 2]>,
    /// Those that ended while others ran, oldest first, each with the others.
    recent: VecDeque<(Arc<Party>, SmallVec<[WorkId; 2]>)>,
    edges: LateEdges,
    /// The allocator's, which order a block's next owner after its last.
    heap_edges: LateEdges,
    held: Vec<Held>,
    routes: Routes,
}

impl Link {
    fn between(from: &Arc<Party>, to: &Arc<Party>) -> Option<Self> {
        let all = (0..from.sends.len())
            .flat_map(|send| (0..to.looks.len()).map(move |look| (send, look)));
        let pairs = SmallVec::from_iter(all.filter(|&(send, look)| {
            let (sent, look) = (&from.sends[send].hull, &to.looks[look].hull);
            overlap(&sent.range, &look.range) && sent.slices[0] <= look.slices[1] && !sent.is_silent
        }));
        (!pairs.is_empty()).then(|| Self { from: from.clone(), to: to.clone(), pairs })
    }

    fn all_words(&self) -> impl Iterator<Item = (&Word, &Word)> {
        self.pairs.iter().map(|&(send, look)| (&self.from.sends[send], &self.to.looks[look]))
    }

    /// Each of the program's own sends, with a look that may have seen it.
    pub(super) fn words(&self) -> impl Iterator<Item = (&Word, &Word)> {
        self.all_words().filter(|it| !it.1.is_allocators)
    }

    /// The times of the last send and of the first look.
    pub(super) fn times(&self) -> [u32; 2] {
        self.words().fold([0, u32::MAX], |[sent, looked], (send, look)| {
            [sent.max(send.hull.times[1]), looked.min(look.hull.times[0])]
        })
    }

    /// Whether the program's own words carry it.
    pub(super) fn is_programs(&self) -> bool {
        self.words().next().is_some()
    }
}

impl HandOffs {
    pub(super) fn launched(&mut self, work: WorkId) {
        if self.running.is_empty() {
            self.routes.note_idle();
        }
        self.running.push(work);
    }

    /// Finds the links of work that has just ended, and takes in what they order.
    pub(super) fn meet(
        &mut self,
        (findings, order): (&Findings, &Order),
        history: &History,
        pending: &Pending,
        accesses: &[(&Region, Accessed)],
    ) -> Meeting {
        let chains = &order.chains;
        self.running.retain(|work| order.pending.contains_key(work));
        let mut meeting = Meeting::default();
        if !self.edges.is_empty() {
            meeting.start = Some(self.followed(chains, &pending.clock, None));
        }
        let start = meeting.start.as_ref().unwrap_or(&pending.clock);
        let has_words =
            accesses.iter().any(|it| it.1.access == Access::Atomic || it.1.before.is_some());
        let is_after_look = !self.running.is_empty()
            && self.recent.iter().rev().any(|(it, running)| {
                !it.looks.is_empty()
                    && running.iter().any(|it| self.running.contains(it))
                    && chains.knows(start, it.act.epoch)
            });
        if has_words || is_after_look {
            let touches = Vec::from_iter(
                accesses
                    .iter()
                    .map(|(region, it)| (*region, it.access, it.modifies, &it.hulls[..])),
            );
            let flags = accesses.iter().filter(|it| it.1.modifies && it.1.before.is_some());
            let party = match pending.submission.is_programs_kernel() {
                true => Party::new(&pending.act, start, &touches),
                false => {
                    Party::of_copy(&pending.act, start, flags.map(|it| (it.0, it.1.ranges.hull())))
                }
            };
            let party = Arc::new(Party { first_hop: self.routes.first_hop(), ..party });
            if is_after_look || !party.looks.is_empty() {
                meeting.may_have_sent.clone_from(&self.running);
            }
            meeting.links = self.links(chains, history, &party, accesses);
            meeting.edges = self.add_edges(chains, &meeting.links);
            if has_words && !self.running.is_empty() {
                self.recent.push_back((party.clone(), self.running.clone()));
            }
            meeting.party = Some(party);
        }
        while let Some((oldest, running)) = self.recent.front() {
            let is_needed = running.iter().any(|it| self.running.contains(it));
            if is_needed && self.recent.len() <= MAX_RECENT {
                break;
            } else if is_needed && !oldest.looks.is_empty() {
                findings.give_up(Unchecked::HandOffs);
            }
            self.recent.pop_front();
        }
        meeting
    }

    fn links(
        &mut self,
        chains: &Chains,
        history: &History,
        party: &Arc<Party>,
        accesses: &[(&Region, Accessed)],
    ) -> Vec<Link> {
        let is_beside = |other: &Party| {
            other.act.epoch != party.act.epoch
                && !chains.knows(&party.clock, other.act.epoch)
                && !chains.knows(&other.clock, party.act.epoch)
        };
        let mut others =
            Vec::from_iter(self.recent.iter().map(|it| &it.0).filter(|it| is_beside(it)).cloned());
        for (_, new) in accesses.iter().filter(|it| it.1.hulls.iter().any(|it| it.observes)) {
            let is_sender =
                |old: &Accessed| old.modifies && old.party.as_deref().is_some_and(is_beside);
            history.meet(new, is_sender, |old, _| others.extend(old.party.clone()));
        }
        others.sort_by_key(|it| it.act.doer);
        others.dedup_by_key(|it| it.act.doer);
        let both_ways = others
            .iter()
            .flat_map(|other| [Link::between(other, party), Link::between(party, other)]);
        let mut links = Vec::from_iter(both_ways.flatten());
        links.iter().for_each(|it| self.routes.add([&it.from, &it.to], it.all_words()));
        // A sender that had ended before another began has nothing to add.
        let waits =
            |link: &&Link| Arc::ptr_eq(&link.to, party) && link.words().any(|it| it.1.waits);
        let mut over = Clock::default();
        links.iter().filter(waits).for_each(|link| over.join(&link.from.clock));
        links.retain(|link| {
            !Arc::ptr_eq(&link.to, party) || !chains.knows(&over, link.from.act.epoch)
        });
        links
    }

    fn add_edges(&mut self, chains: &Chains, links: &[Link]) -> Vec<(Epoch, Clock)> {
        let mut edges = Vec::new();
        for link @ Link { from, to, .. } in links {
            let (mut clock, [sent, looked]) = (from.clock.clone(), link.times());
            if link.all_words().any(|it| it.1.is_allocators) {
                let mut clock = clock.clone();
                clock.add(from.act.epoch, true);
                self.heap_edges.add(to.act.epoch, clock);
            }
            if link.words().any(|it| it.1.waits) {
                from.sent_until.fetch_max(sent, Relaxed);
                to.heard_from.fetch_min(looked, Relaxed);
                clock.add_released_part(from.act.epoch);
                if from.busy_until <= sent {
                    clock.add(from.act.epoch, true);
                }
                chains.acquire(&mut clock, to.act.agent, FenceScope::System);
                self.edges.add(to.act.epoch, clock.clone());
                edges.push((to.act.epoch, clock));
            }
        }
        // The sender may itself have received from a third.
        edges.iter_mut().for_each(|it| self.edges.follow(chains, &mut it.1));
        edges
    }

    /// `clock` with all that links lead to it, and to `receiver` too.
    fn followed(&self, chains: &Chains, clock: &Clock, receiver: Option<Epoch>) -> Clock {
        let mut clock = clock.clone();
        receiver.inspect(|&it| clock.add_released_part(it));
        self.edges.follow(chains, &mut clock);
        clock
    }

    /// How far links, by way of any other work, order two accesses to `byte`. `start` is the new one's.
    pub(super) fn cover(
        &self,
        chains: &Chains,
        [old, new]: [&Accessed; 2],
        start: &Clock,
        byte: u64,
    ) -> Cover {
        if self.edges.is_empty() {
            return Cover::None;
        }
        let after = |access: &Accessed, clock: &Clock| {
            let has_heard = access
                .party
                .as_ref()
                .is_some_and(|party| worst(access, byte, |it| party.has_heard(it)) == Some(true));
            self.followed(chains, clock, has_heard.then_some(access.act.epoch))
        };
        let backwards =
            old.party.as_ref().map(|it| covered(chains, &after(old, &it.clock), new, byte));
        covered(chains, &after(new, start), old, byte).max(backwards.unwrap_or(Cover::None))
    }

    /// One of the bytes that the two touch for which no flag is the right one.
    pub(super) fn unrouted(
        &self,
        chains: &Chains,
        accesses: [&Accessed; 2],
        bytes: &[u64],
    ) -> Option<u64> {
        self.running.is_empty().then(|| self.routes.racing_byte(chains, accesses, bytes))?
    }

    /// A byte that the two touch in waves, or in rounds of their loops, which nothing orders.
    pub(super) fn racing_round(
        &self,
        chains: &Chains,
        [old, new]: [&Accessed; 2],
        start: &Clock,
    ) -> Option<u64> {
        let knows_end = |of: &Accessed, other: &Accessed, clock: &Clock| {
            chains.knows(&self.followed(chains, clock, Some(other.act.epoch)), of.act.epoch)
        };
        let side = |accessed, other: &Accessed, others_start: &Clock| Side {
            accessed,
            is_end_known: knows_end(accessed, other, others_start),
            is_release_known: chains.knows_released_part(
                &self.followed(chains, others_start, None),
                accessed.act.epoch,
            ),
        };
        let old_start = &old.party.as_ref()?.clock;
        rounds::racing_byte([side(old, new, start), side(new, old, old_start)])
    }

    /// Whether the allocator may have given a block of the device heap to one after the other.
    pub(super) fn is_reallocated(
        &self,
        chains: &Chains,
        [old, new]: [&Accessed; 2],
        start: &Clock,
    ) -> bool {
        let is_after = |clock: &Clock, later: &Accessed, earlier: &Accessed| {
            let mut clock = clock.clone();
            clock.add_released_part(later.act.epoch);
            self.heap_edges.follow(chains, &mut clock);
            chains.knows(&clock, earlier.act.epoch)
        };
        !self.heap_edges.is_empty()
            && (is_after(start, new, old)
                || old.party.as_ref().is_some_and(|it| is_after(&it.clock, old, new)))
    }

    /// Keeps a finding until the kernels that may have sent have ended.
    pub(super) fn hold(
        &mut self,
        finding: Finding,
        old: Arc<Accessed>,
        new: &Accessed,
        meeting: &Meeting,
    ) {
        let Some(party) = &meeting.party else { return };
        let (bytes, mut clock) = (shared_bytes(&old, new), party.clock.clone());
        if bytes.iter().all(|&byte| worst(new, byte, |it| it.heard != Heard::Nothing) == Some(true))
        {
            clock.add_released_part(new.act.epoch);
        }
        self.held.push(Held { finding, old, bytes, clock, running: meeting.may_have_sent.clone() });
    }

    /// Reports the held findings that nothing can explain any more.
    pub(super) fn settle(&mut self, findings: &Findings, order: &Order) {
        let mut held = std::mem::take(&mut self.held);
        for it in held
            .extract_if(.., |it| !it.running.iter().any(|work| order.pending.contains_key(work)))
        {
            let mut clock = self.followed(&order.chains, &it.clock, None);
            if it.old.is_in_heap {
                self.heap_edges.follow(&order.chains, &mut clock);
            }
            if it
                .bytes
                .iter()
                .any(|&byte| covered(&order.chains, &clock, &it.old, byte) == Cover::None)
            {
                findings.report(it.finding);
            }
        }
        self.held = held;
        if self.held.is_empty() {
            self.edges.forget_spent(&order.chains);
            self.heap_edges.forget_spent(&order.chains);
        }
    }
}

/// How far an access to `byte` comes before `clock`.
fn covered(chains: &Chains, clock: &Clock, access: &Accessed, byte: u64) -> Cover {
    match &access.party {
        _ if chains.knows(clock, access.act.epoch) => Cover::All,
        Some(party) if chains.knows_released_part(clock, access.act.epoch) => {
            worst(access, byte, |it| party.has_sent(it)).unwrap_or(Cover::None)
        }
        _ => Cover::None,
    }
}

/// A byte that both touch, for each change in the instructions that touch it.
pub(super) fn shared_bytes(one: &Accessed, other: &Accessed) -> Vec<u64> {
    let edges = one.hulls.iter().chain(&other.hulls).flat_map(|it| [it.range.start, it.range.end]);
    let starts = BTreeSet::from_iter(edges.chain([0, u64::MAX]));
    let pairs = starts.iter().zip(starts.iter().skip(1));
    pairs.filter_map(|(&start, &end)| one.ranges.first_shared(&other.ranges, start..end)).collect()
}
