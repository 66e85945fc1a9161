//! Puts off the arithmetic that makes addresses.
//!
//! A compiler forms `base[index]` with a move, a 64-bit shift and two additions with carry, and each
//! would be a pass over the lanes. Here they emit no op. Their results are tagged as uniform, or as
//! part of a [`Sum`], and a load or store takes the whole sum for its address. A tagged value is
//! expanded into its register only when something else may read it.
//!
//! Tags last until the block ends or `EXEC` changes. The checks are not affected: they go by each
//! instruction's [`Effects`](crate::instruction::effects::Effects), whatever ops it has.

use std::ops::Range;

use super::builder::Builder;
use super::liveness::{Liveness, Usage, overlap};
use super::operand::{Operand, RESULT, SPARE};
use super::tags::Tags;
use crate::decode::code::Code;
use crate::exec::deferred::{Deferred, EXPAND, EXPAND_CARRY};
use crate::instruction::effects::Place;
use crate::instruction::operands::{Input, Operands, Output};
use crate::instruction::registers::{KEPT, Register};
use crate::instruction::transfer::FOLDED;
use crate::records::counters::slots;
use crate::state::op::{Detail, High, Op, Scalar, Sum};
use crate::table::operation::{Meaning, Operation};

/// A sum names up to three registers. This leaves room in [`KEPT`] for those of one more, and for
/// those of an access's address.
const MOST_SOURCES: usize = KEPT.end as usize - KEPT.start as usize - 6;
/// Past this many tags, those that nothing will read are dropped.
const MOST_TAGS: usize = 24;

/// What is put off in one block.
pub(super) struct Deferral<'a> {
    code: &'a Code,
    liveness: &'a Liveness,
    tags: Tags,
    /// The current instruction has several steps, so its own writes say nothing of what is live.
    is_dual: bool,
    /// For each memory instruction, what a wave must recover if it leaves the block there.
    pub(super) exits: Vec<(u64, Box<[Deferred]>)>,
}

impl<'a> Deferral<'a> {
    pub(super) fn new(code: &'a Code, liveness: &'a Liveness, lanes: u32) -> Self {
        Self { code, liveness, tags: Tags::new(lanes), is_dual: false, exits: Vec::new() }
    }

    /// Takes the step just lowered, whose ops start at `first`.
    pub(super) fn step(
        &mut self,
        builder: &mut Builder,
        first: usize,
        (operation, operands): (&Operation, &Operands),
        is_dual: bool,
    ) {
        let linear = match (&operation.meaning, operands) {
            (Meaning::Vector(alu), Operands::Vector(it)) => alu.linear.filter(|_| {
                (it.inputs, it.output) == ([Input::PLAIN; 3], Output::default())
                    && it.permutation.is_none()
            }),
            _ => None,
        };
        if self.tags.all.is_empty() && linear.is_none() {
            return;
        }
        self.is_dual = is_dual;
        let (mut own, effects) = (builder.ops.split_off(first), builder.effects.clone());
        let mut usage = Usage::default();
        usage.add(operation, operands, &effects);
        // A poll looks at every register, to tell whether the wave is getting anywhere.
        let polls = |op: &Op| matches!(op.detail, Detail::Transfer(it) if it.polls());
        if usage.is_opaque || usage.changes_exec || builder.ends_block || own.iter().any(polls) {
            self.flush(builder);
            return builder.ops.append(&mut own);
        }

        let written = Vec::from_iter(effects.results.iter().map(|&place| slots(place)));
        let covers = |a: &Range<u16>, b: &Range<u16>| a.start <= b.start && b.end <= a.end;
        self.settle(builder, |tags, tag| {
            let own = tags.slots(tag);
            written
                .iter()
                .any(|it| Tags::reads_scalar(tag, it) || overlap(it, &own) && !covers(it, &own))
        });
        let is_replaced = |tags: &Tags, tag: &Deferred| {
            usage.replaces.iter().any(|it| covers(it, &tags.slots(tag)))
        };

        let is_live = |place| slots(place).any(|it| self.is_live_at(builder, builder.next_pc, it));
        if let Some(new) = linear.and_then(|it| self.tags.apply(it, &effects, is_live))
            && self.has_room(builder)
        {
            self.tags.remove(is_replaced);
            return self.tags.all.extend(new);
        }

        let address = match (&own[..], &effects.steering[..]) {
            ([op], &[Place::Vector(low, 2)]) if op.sum.high == High::Register(low + 1) => Some(low),
            _ => None,
        };
        let read = match address {
            Some(_) => {
                let halves = effects.results.iter().filter(|it| matches!(it, Place::Half(..)));
                effects.sources.iter().chain(halves).map(|&place| slots(place)).collect()
            }
            None => usage.reads.clone(),
        };
        self.expand_where(builder, |tags, tag| read.iter().any(|it| overlap(it, &tags.slots(tag))));
        if let Some(low) = address {
            match self.tags.pair(low) {
                Some(sum) if sum == own[0].sum => {}
                Some(sum) => {
                    (own[0].sum, own[0].src[0]) = (sum, SPARE[1]);
                    own[0].scalar[1] = Scalar::constant(own[0].scalar[1].constant | FOLDED);
                }
                None => self.expand_where(builder, |tags, tag| {
                    overlap(&slots(Place::Vector(low, 2)), &tags.slots(tag))
                }),
            }
        }
        self.tags.remove(is_replaced);
        let (pinned, from) = (address.map(|_| own[0].sum), builder.next_pc);
        for register in effects.results.iter().flat_map(|place| place.vectors()) {
            self.keep(builder, register, pinned, from);
        }
        builder.ops.append(&mut own);
        if effects.issue.is_some() && !self.tags.all.is_empty() {
            self.exits.push((builder.pc, self.tags.all[..].into()));
        }
    }

    /// Expands whatever may be read from the builder's `pc` on.
    pub(super) fn flush(&mut self, builder: &mut Builder) {
        self.settle(builder, |_, _| true);
    }

    fn is_live_at(&self, builder: &Builder, pc: u64, slot: u16) -> bool {
        let is_live = |pc| self.liveness.is_live(self.code, builder.variant.lanes(), pc, slot);
        is_live(pc) || self.is_dual && (is_live(builder.pc) || is_live(builder.next_pc))
    }

    /// Forgets the chosen tags that nothing reads from `pc` on.
    fn drop_dead(&mut self, builder: &Builder, pc: u64, chosen: impl Fn(&Tags, &Deferred) -> bool) {
        let stays = |tag: &&Deferred| {
            !chosen(&self.tags, tag)
                || self.tags.slots(tag).any(|it| self.is_live_at(builder, pc, it))
        };
        self.tags.all = self.tags.all.iter().filter(stays).copied().collect();
    }

    fn has_room(&mut self, builder: &Builder) -> bool {
        let fits = |tags: &Tags| tags.all.len() < MOST_TAGS && tags.sources().len() <= MOST_SOURCES;
        if !fits(&self.tags) {
            self.drop_dead(builder, builder.pc, |_, _| true);
        }
        fits(&self.tags)
    }

    /// Gets rid of the chosen tags.
    fn settle(&mut self, builder: &mut Builder, chosen: impl Fn(&Tags, &Deferred) -> bool) {
        self.drop_dead(builder, builder.pc, &chosen);
        self.expand_where(builder, chosen);
    }

    fn expand_where(&mut self, builder: &mut Builder, chosen: impl Fn(&Tags, &Deferred) -> bool) {
        while let Some(index) = self.tags.all.iter().position(|tag| chosen(&self.tags, tag)) {
            let tag = self.tags.all.remove(index);
            let (sum, dst) = match tag {
                Deferred::Carry(dst, sum) => {
                    let op = builder.emit(EXPAND_CARRY);
                    (op.sum, op.scalar_dst) = (sum, dst);
                    continue;
                }
                Deferred::Uniform(dst, value) => {
                    self.keep(builder, dst, None, builder.pc);
                    builder.copy(Operand::Scalar(value), dst);
                    continue;
                }
                Deferred::Low(dst, sum) => match self.tags.take_high_of(dst, &sum) {
                    Some(whole) => (whole, [dst, dst + 1]),
                    None => (sum, [dst, RESULT]),
                },
                Deferred::High(dst, sum) if self.tags.take_low_of(dst, &sum) => {
                    (sum, [dst - 1, dst])
                }
                Deferred::High(dst, sum) => (sum, [RESULT, dst]),
            };
            dst.into_iter().for_each(|it| self.keep(builder, it, Some(sum), builder.pc));
            if dst[1] == RESULT && sum.is_bare() {
                builder.copy(Operand::Vector(sum.low), dst[0]);
            } else {
                let op = builder.emit(EXPAND);
                (op.sum, op.dst, op.src[0]) = (sum, dst[0], dst[1]);
            }
        }
    }

    /// `register` is about to be written. If a tag that may be read from `pc` on is computed from it,
    /// this copies it to a temporary that neither a tag nor `pinned` is using.
    fn keep(&mut self, builder: &mut Builder, register: Register, pinned: Option<Sum>, pc: u64) {
        self.drop_dead(builder, pc, |_, tag| Tags::reads_vector(tag, register));
        let mut used = self.tags.sources();
        if used.contains(&register) {
            used.extend(pinned.iter().flat_map(Sum::registers));
            let free = KEPT.into_iter().find(|it| !used.contains(it)).expect("`has_room` left one");
            builder.copy(Operand::Vector(register), free);
            self.tags.rename(register, free);
        }
    }
}
