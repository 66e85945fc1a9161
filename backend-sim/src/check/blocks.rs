//! Work that strays from the blocks which a sub-allocator has declared.
//!
//! Work may use the blocks that were declared, and not yet released, when it was submitted. So the
//! verdict does not depend on when it runs.
//!
//! A block of HIP's pools is allocated and freed by operations of streams. Every use of it must also
//! come after the one and before the other.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use doorbell_isa::{Access, Hull};
use rustc_hash::FxHashMap;

use super::act::{Act, Context, use_after_free};
use super::order::{Order, Pending};
use super::race::{self, Races, Use};
use super::streams::Operation;
use crate::base::{Actor, Finding, Findings, Hazard, Label, Severity, Site, WorkId};
use crate::event::{AllocationKind, Event, Region, Touch};
use smallvec::SmallVec;

/// Counts declarations and releases.
type Turn = u64;

#[derive(Default)]
pub(super) struct Blocks {
    /// By the allocation's number.
    tables: FxHashMap<u64, Table>,
    now: Turn,
    /// The turn at which each piece of unfinished work was submitted, and the same work by turn.
    submitted: FxHashMap<WorkId, Turn>,
    by_turn: VecDeque<(Turn, WorkId)>,
}

struct Table {
    /// Work from before the first declaration may use the whole allocation.
    since: Turn,
    /// By offset. A released block stays until another takes some of its bytes.
    blocks: BTreeMap<u64, Block>,
    /// Those that were replaced while work could still use them, with the turn of that.
    replaced: VecDeque<(Turn, Block)>,
}

struct Block {
    offsets: Range<u64>,
    declared: (Turn, Site),
    released: Option<(Turn, Site)>,
    /// The operations that allocate and free it, if it is a pool's.
    allocated: Option<Arc<Operation>>,
    freed: Option<Arc<Operation>>,
}

impl Blocks {
    pub(super) fn submitted(&mut self, actor: Actor, work: WorkId) {
        // A handler may be starting a copy that was asked for earlier, as `doorbell-real` does.
        let is_deferred = actor == Actor::Handler && matches!(work, WorkId::Copy(_));
        if !self.tables.is_empty() && !is_deferred {
            self.submitted.insert(work, self.now);
            self.by_turn.push_back((self.now, work));
        }
    }

    pub(super) fn notice(
        &mut self,
        Context { site, findings, .. }: Context<'_>,
        event: &Event,
        order: &Order,
        races: &Races,
    ) {
        match event {
            Event::BlockDeclared { region, offsets } => {
                self.now += 1;
                let (now, oldest) = (self.now, self.oldest(order));
                let table = self.tables.entry(region.number).or_insert_with(|| Table {
                    since: now,
                    blocks: BTreeMap::new(),
                    replaced: VecDeque::new(),
                });
                table.declare(Block {
                    offsets: offsets.clone(),
                    declared: (now, site),
                    released: None,
                    allocated: order.streams.operation_at(site).cloned(),
                    freed: None,
                });
                table.replaced.drain(..table.replaced.partition_point(|it| it.0 <= oldest));
            }
            Event::BlockReleased { region, offset } => {
                self.now += 1;
                let table = self.tables.get_mut(&region.number);
                if let Some(block) = table.and_then(|table| table.blocks.get_mut(offset)) {
                    block.released = Some((self.now, site));
                    block.freed = order.streams.operation_at(site).cloned();
                    block.check_finished_uses(findings, order, races, region);
                }
            }
            Event::Freed { region, .. } => _ = self.tables.remove(&region.number),
            _ => {}
        }
    }

    pub(super) fn completed(
        &mut self,
        findings: &Findings,
        order: &Order,
        Pending { act, clock, .. }: &Pending,
        touches: &[Touch],
    ) {
        let Some(turn) = act.work().and_then(|work| self.submitted.remove(&work)) else { return };
        self.oldest(order);
        for touch in touches {
            let Some(table) = self.tables.get(&touch.region.number).filter(|it| it.since <= turn)
            else {
                continue;
            };
            let stray = |range| table.first_stray(turn, act, touch, range);
            if let Some(offset) = touch.ranges.iter().find_map(stray) {
                let finding = table.explain(findings, turn, act, touch, offset);
                act.blame(findings, finding, Some(touch.region.origin(findings)));
            }
            for (block, piece) in table.pieces(turn, touch) {
                let byte = piece.ranges[0].start;
                let is_missed = |it: &&Arc<Operation>| !order.chains.knows(clock, it.epoch);
                let is_early = |it: &&Arc<Operation>| !order.is_before(findings, act.epoch, it);
                let (allocated, freed) = (
                    block.allocated.as_ref().filter(is_missed),
                    block.freed.as_ref().filter(is_early),
                );
                for (operation, is_free) in
                    allocated.map(|it| (it, false)).into_iter().chain(freed.map(|it| (it, true)))
                {
                    let inside = Hull::narrowest(&touch.hulls, byte).zip(act.kernel.as_ref());
                    let done =
                        if touch.modifies { "written here, first" } else { "read here, first" };
                    let labels = inside
                        .map(|(hull, it)| it.label(done, &hull.site))
                        .into_iter()
                        .chain([act.submitted(findings)]);
                    let verb = if touch.modifies { "writes" } else { "reads" };
                    let access = Unordered {
                        act,
                        verb,
                        labels: labels.collect(),
                        region: &touch.region,
                        offset: byte - touch.region.address.0,
                    };
                    access.report(findings, order, operation, is_free);
                }
            }
        }
    }

    /// What finished work touched, with each block of a pool apart.
    pub(super) fn uses<'a>(&self, act: &Act, touches: &'a [Touch]) -> SmallVec<[Use<'a>; 4]> {
        let turn = act.work().and_then(|work| self.submitted.get(&work));
        let mut uses = SmallVec::new();
        for touch in touches {
            let table = turn.zip(self.tables.get(&touch.region.number));
            let pieces = table.map(|(&turn, table)| table.pieces(turn, touch)).unwrap_or_default();
            if pieces.is_empty() {
                // A graph's allocation nodes map a pool's memory anew at each launch.
                let is_graphs =
                    touch.region.kind == AllocationKind::Mapping && touch.region.is_hips();
                let generation = if is_graphs { u64::MAX - touch.region.number } else { 0 };
                uses.push(Use { touch: Cow::Borrowed(touch), generation });
            }
            uses.extend(pieces.into_iter().map(|(block, piece)| Use {
                touch: Cow::Owned(piece),
                generation: block.declared.0,
            }));
        }
        uses
    }

    /// The turn of the oldest unfinished work. It forgets work that is over, or was abandoned.
    fn oldest(&mut self, order: &Order) -> Turn {
        while let Some(&(turn, work)) = self.by_turn.front() {
            if order.pending.contains_key(&work) {
                return turn;
            }
            self.submitted.remove(&work);
            self.by_turn.pop_front();
        }
        self.now
    }
}

/// A use of a pool's block that is not ordered with its allocation or its free.
struct Unordered<'a> {
    act: &'a Act,
    verb: &'static str,
    labels: Vec<Label>,
    region: &'a Region,
    offset: u64,
}

impl Unordered<'_> {
    fn report(self, findings: &Findings, order: &Order, operation: &Operation, is_free: bool) {
        let Self { act, verb, labels, region, offset } = self;
        let call =
            findings.work_name(operation.site).map_or("a call".to_owned(), |it| it.describe(""));
        let (hazard, does) = match is_free {
            true => (Hazard::MemoryFreedInFlight, "frees"),
            false => (Hazard::MissingDependency, "allocates"),
        };
        let byte = region.byte(findings, offset as i64);
        let message =
            format!("{act} {verb} {byte}, which {call} {does}, and nothing orders the two");
        let mut finding = Finding::new(hazard, Severity::Error, message);
        finding.kernel = act.kernel.as_ref().map(|it| it.name());
        finding.labels = labels;
        finding.labels.push(findings.label(format!("{call} was submitted here"), operation.site));
        finding.labels.push(region.origin(findings));
        let (work, call) = (act.operation.as_deref(), Some(operation));
        let (earlier, later) = if is_free { (work, call) } else { (call, work) };
        order.qualify(findings, &mut finding, earlier, later);
        findings.report(finding);
    }
}

impl Block {
    /// Reports the uses that have ended already, and that its free is not ordered after.
    fn check_finished_uses(
        &self,
        findings: &Findings,
        order: &Order,
        races: &Races,
        region: &Region,
    ) {
        let (Some(free), base) = (&self.freed, region.host_address) else { return };
        let mut told = Vec::new();
        races.history().within(base + self.offsets.start..base + self.offsets.end, |old, byte| {
            if old.generation == self.declared.0
                && !order.is_before(findings, old.act.epoch, free)
                && !told.contains(&old.act.doer)
            {
                told.push(old.act.doer);
                let labels = race::labels(findings, old, "the host", byte);
                let access = Unordered {
                    act: &old.act,
                    verb: race::verb(old),
                    labels,
                    region,
                    offset: byte - base,
                };
                access.report(findings, order, free, true);
            }
        });
    }

    fn was_live_at(&self, turn: Turn) -> bool {
        self.declared.0 <= turn && self.released.is_none_or(|(released, _)| released > turn)
    }
}

impl Table {
    fn declare(&mut self, new: Block) {
        while let Some((&start, old)) = self.blocks.range(..new.offsets.end).next_back()
            && old.offsets.end > new.offsets.start
        {
            self.replaced.extend(self.blocks.remove(&start).map(|old| (new.declared.0, old)));
        }
        self.blocks.insert(new.offsets.start, new);
    }

    /// The blocks that hold `offset`, as far as work submitted at `turn` needs to know them.
    fn holding(&self, turn: Turn, offset: u64) -> impl Iterator<Item = &Block> {
        let replaced = self.replaced.range(self.replaced.partition_point(|it| it.0 <= turn)..);
        let current = self.blocks.range(..=offset).next_back().map(|it| it.1);
        let all = current.into_iter().chain(replaced.map(|it| &it.1));
        all.filter(move |block| block.offsets.contains(&offset))
    }

    fn live(&self, turn: Turn, offset: u64) -> Option<&Block> {
        self.holding(turn, offset).find(|block| block.was_live_at(turn))
    }

    /// The parts of `touch` that are in each block of a pool that was live at `turn`.
    fn pieces(&self, turn: Turn, touch: &Touch) -> Vec<(&Block, Touch)> {
        let (base, mut pieces) = (touch.region.address.0, Vec::<(&Block, Touch)>::new());
        for range in &touch.ranges {
            let mut start = range.start;
            while start < range.end
                && let Some(block) =
                    self.live(turn, start - base).filter(|it| it.allocated.is_some())
            {
                let part = start..range.end.min(base + block.offsets.end);
                start = part.end;
                match pieces.last_mut().filter(|it| std::ptr::eq(it.0, block)) {
                    Some((_, piece)) => piece.ranges.push(part),
                    None => {
                        let (ranges, hulls) = (vec![part], touch.hulls.clone());
                        pieces.push((
                            block,
                            Touch {
                                ranges,
                                hulls,
                                unprotected: Vec::new(),
                                snapshots: Vec::new(),
                                ..*touch
                            },
                        ));
                    }
                }
            }
        }
        pieces
    }

    /// The offset of the first of some device addresses that the work may not use.
    fn first_stray(&self, turn: Turn, act: &Act, touch: &Touch, range: &Range<u64>) -> Option<u64> {
        let base = touch.region.address.0;
        let mut address = range.start;
        while address < range.end {
            match self.live(turn, address - base) {
                Some(block) => address = base + block.offsets.end,
                None if address > range.start && is_widening(act, touch, address..range.end) => {
                    break;
                }
                None => return Some(address - base),
            }
        }
        None
    }

    fn explain(
        &self,
        findings: &Findings,
        turn: Turn,
        act: &Act,
        touch: &Touch,
        offset: u64,
    ) -> Finding {
        let released = self.holding(turn, offset).find(|block| block.declared.0 <= turn);
        let late = || self.holding(turn, offset).next();
        let known = self.blocks.values().chain(self.replaced.iter().map(|it| &it.1));
        let distance =
            |it: &&Block| it.offsets.start.abs_diff(offset).min(it.offsets.end.abs_diff(offset));
        let nearest = || known.filter(|it| it.was_live_at(turn)).min_by_key(distance);
        let (hazard, block, why) = match released.or_else(late) {
            Some(block) if released.is_some() => (
                Hazard::MemoryFreedInFlight,
                Some(block),
                "which was released before that was submitted",
            ),
            Some(block) => (
                Hazard::KernelOutOfBounds,
                Some(block),
                "which was declared only after that was submitted",
            ),
            None => (Hazard::KernelOutOfBounds, nearest(), "which is outside it"),
        };
        let (verb, done) = if touch.modifies { ("writes", "written") } else { ("reads", "read") };
        let place = match block {
            Some(Block { offsets, .. }) => {
                let (byte, size) =
                    (offset.wrapping_sub(offsets.start) as i64, offsets.end - offsets.start);
                format!("byte {byte} of a block of {size} bytes in {}, {why}", touch.region)
            }
            None => format!("byte {offset} of {}, which has no live block", touch.region),
        };
        let mut finding = Finding::new(hazard, Severity::Error, format!("{act} {verb} {place}"));
        if hazard == Hazard::MemoryFreedInFlight {
            finding = use_after_free(finding);
        }
        let address = touch.region.address.0 + offset;
        let site = Hull::narrowest(&touch.hulls, address).zip(act.kernel.as_ref());
        finding
            .labels
            .extend(site.map(|(hull, it)| it.label(&format!("{done} here, first"), &hull.site)));
        let declared = block.map(|it| ("the block was declared here", it.declared.1));
        let released =
            released.and_then(|it| Some(("the block was released here", it.released?.1)));
        let known = released.into_iter().chain(declared).filter(|it| it.1 != Site::Unknown);
        finding.labels.extend(known.map(|(text, site)| findings.label(text, site)));
        finding
    }
}

/// Whether a read of these addresses, just past a block, is only of scalar loads that the compiler
/// has widened. Those start inside the block, and stay in one aligned unit.
fn is_widening(act: &Act, touch: &Touch, excess: Range<u64>) -> bool {
    let Some(kernel) = act.kernel.as_ref().filter(|_| touch.access == Access::Read) else {
        return false;
    };
    let mut readers = touch.hulls.iter().filter(|hull| hull.range.contains(&excess.start));
    readers.all(|Hull { range, site, .. }| {
        let size = range.end - range.start;
        let unit = if [16, 32, 64].contains(&size) { size } else { 4 };
        excess.end <= excess.start.next_multiple_of(unit) && kernel.is_scalar_access(site)
    })
}
