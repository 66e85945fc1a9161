//! Work that strays from the blocks which a sub-allocator has declared.
//!
//! Work may use the blocks that were declared, and not yet released, when it was submitted. So the
//! verdict does not depend on when it runs.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use doorbell_isa::{Access, Hull};
use rustc_hash::FxHashMap;

use super::act::{Act, Context, use_after_free};
use super::order::Order;
use crate::base::{Actor, Finding, Findings, Hazard, Severity, Site, WorkId};
use crate::event::{Event, Touch};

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
        Context { site, .. }: Context<'_>,
        event: &Event,
        order: &Order,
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
                });
                table.replaced.drain(..table.replaced.partition_point(|it| it.0 <= oldest));
            }
            Event::BlockReleased { region, offset } => {
                self.now += 1;
                let table = self.tables.get_mut(&region.number);
                if let Some(block) = table.and_then(|table| table.blocks.get_mut(offset)) {
                    block.released = Some((self.now, site));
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
        act: &Act,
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
        }
    }

    /// For work that stands for a free: its touches, with its store spread over the whole block.
    pub(super) fn freed_by(&self, act: &Act, touches: &[Touch]) -> Option<Vec<Touch>> {
        let &turn = self.submitted.get(&act.work().filter(|_| act.is_free())?)?;
        let spread = |touch: &Touch| {
            let base = touch.region.address.0;
            let table = self.tables.get(&touch.region.number).filter(|_| touch.modifies)?;
            let Range { start, end } =
                table.live(turn, touch.ranges.first()?.start - base)?.offsets;
            Some(Touch {
                ranges: Vec::from_iter(Some(base + start..base + end)),
                hulls: Vec::new(),
                ..touch.clone()
            })
        };
        Some(touches.iter().map(|it| spread(it).unwrap_or_else(|| it.clone())).collect())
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

impl Block {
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
