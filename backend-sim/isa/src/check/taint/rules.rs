//! How junk passes through each instruction.
//!
//! Vector registers are followed by the bit, in `lane_wise`. Elsewhere, junk that shares a word with
//! good data is taken to be good. Scalar registers, and so lane masks, are followed by the bit.

use smallvec::SmallVec;

use super::operands::{any, has_junk, lanes, mask_bits, of_lane, spread, value, word_of, words};
use super::{lane_wise, report};
use crate::base::vector::{first_lane, mask_where};
use crate::check::unused;
use crate::instruction::effects::{Effects, LaneWise, Place, Rule, Step};
use crate::instruction::matrix::{Shape, WaveLayout};
use crate::instruction::registers::{EXEC, SCC};
use crate::records::marks::{Mark, Taint};
use crate::records::sieve::Sieve;
use crate::state::context::{Context, Flow, Scene};
use crate::state::op::{Handlers, Op, Scalar, detail};
use crate::state::tuning::Tuning;
use crate::state::wave::Wave;

/// Fills in a [`FOLLOW`] op. Its scalars sieve the step's vector and scalar registers, and its
/// immediate says that the step is needed whatever those hold.
pub(crate) fn describe(op: &mut Op, tuning: Tuning) {
    let Step { effects, rule, .. } = &**detail!(op, Taint);
    let places = effects.sources.iter().chain(&effects.steering).chain(&effects.results);
    let vectors = Sieve::of(places.clone().flat_map(|place| place.vectors()).map(usize::from));
    let scalars = places.flat_map(|&place| match place {
        Place::Scalar(first, count) => usize::from(first)..usize::from(first) + usize::from(count),
        _ => 0..0,
    });
    let scalars = Sieve::of(scalars.chain([SCC.into()]));
    op.immediate = u64::from(matches!(rule, Rule::Forget) || !tuning.takes_shortcuts);
    op.scalar = [vectors.0, scalars.0].map(Scalar::constant);
}

pub(crate) const FOLLOW: Handlers = Handlers::plain(|wave, op, context| {
    let ([vectors, scalars], checks) = (op.scalar.map(|it| it.constant), &wave.checks);
    let junk = checks.taint.sieves[0].0 & vectors | checks.taint.sieves[1].0 & scalars;
    if junk | op.immediate != 0 || checks.unused.concern(Sieve(vectors)) {
        follow(wave, op, context);
    }
    Flow::Next
});

#[inline(never)]
fn follow(wave: &mut Wave, op: &Op, context: &mut Context<'_>) {
    let step = detail!(op, Taint);
    if wave.checks.unused.is_active() {
        unused::step(wave, &mut context.scene, &step.effects, matches!(step.rule, Rule::Copy(0)));
    }
    let mut follower = Follower {
        exec: wave.exec(),
        wave,
        scene: &mut context.scene,
        pc: op.pc,
        effects: &step.effects,
    };
    follower.check_steering();
    let has_junk = |places: &[Place]| has_junk(follower.taint(), places);
    if has_junk(&step.effects.sources)
        || has_junk(&step.effects.results)
        || follower.taint().scalar_junk(SCC) != 0
    {
        match &step.lane_wise {
            Some(shape) => follower.lane_wise(step.rule, shape),
            None => follower.apply(step.rule),
        }
    } else if let Rule::Forget = step.rule {
        follower.apply(step.rule);
    }
}

struct Follower<'a, 'b> {
    wave: &'a mut Wave,
    scene: &'a mut Scene<'b>,
    effects: &'a Effects,
    pc: u64,
    exec: u64,
}

impl Follower<'_, '_> {
    fn taint(&self) -> &Taint {
        &self.wave.checks.taint
    }

    fn source(&self, index: usize) -> Place {
        self.effects.sources.get(index).copied().unwrap_or(Place::Constant(0))
    }

    fn decides_branch(&mut self, mark: Mark) {
        if mark.junk != 0 {
            report(self.wave, self.pc, self.scene, mark, "decides a branch here");
        }
    }

    fn lane_wise(&mut self, rule: Rule, shape: &LaneWise) {
        let mark = lane_wise::follow(self.wave, self.effects, rule, shape);
        for &place in &self.effects.results {
            self.write_bits(place, mark);
        }
        if let Rule::Compute { sets_exec: true, .. } = rule {
            self.decides_branch(mark);
        }
    }

    #[inline(always)]
    fn check_steering(&mut self) {
        if !has_junk(self.taint(), &self.effects.steering) {
            return;
        }
        let mark = any(self.taint(), &self.effects.steering).only(self.exec);
        if mark.junk == 0 {
            return;
        }
        if self.effects.issue.is_some() {
            return report(self.wave, self.pc, self.scene, mark, "decides this address");
        }
        // One good bit that is set settles whether a mask is zero.
        let place = self.effects.steering[0];
        if value(self.wave, place) & !mask_bits(self.taint(), place).junk == 0 {
            self.decides_branch(mark);
        }
    }

    /// Gives each word of the vector results the mark by lane that `mark` returns. A scalar result
    /// is a lane mask, and takes the last word's.
    fn write_lanes(&mut self, mark: impl Fn(&Taint, u16) -> Mark) {
        let marks = [0, 1].map(|word| mark(self.taint(), word));
        for &place in &self.effects.results {
            match place {
                Place::Vector(first, count) => {
                    (0..count).for_each(|w| {
                        self.wave.checks.taint.set(
                            first + w,
                            self.exec,
                            marks[usize::from(w.min(1))],
                        )
                    });
                }
                Place::Half(register, high) => {
                    let kept = if high { 0xFFFF } else { !0xFFFF };
                    let mark = marks[0].map_bits(|bits| bits & !kept);
                    self.wave.checks.taint.set_part(register, self.exec, kept, mark)
                }
                _ => self.write_bits(place, marks[1].only(self.exec)),
            }
        }
    }

    fn write_bits(&mut self, place: Place, mark: Mark) {
        let Place::Scalar(first, count) = place else { return };
        if first == EXEC {
            return self.decides_branch(mark);
        }
        for word in 0..count {
            let shift = 32 * word.min(1);
            let part = Mark { junk: mark.junk >> shift, computed: mark.computed >> shift, ..mark };
            self.wave.checks.taint.set_scalar(first + word as u8, part);
        }
    }

    fn write_scalar(&mut self, mark: Mark, scc: Option<Mark>) {
        if let Some(&place) = self.effects.results.first() {
            self.write_bits(place, mark);
        }
        if let Some(scc) = scc {
            self.wave.checks.taint.set_scalar(SCC, spread(scc));
        }
    }

    fn apply(&mut self, rule: Rule) {
        let (sources, none) = (&self.effects.sources[..], Mark::default());
        let (first, second) = (self.source(0), self.source(1));
        let scalar_result = self.effects.results.first().is_none_or(|it| it.vectors().is_empty());
        match rule {
            Rule::Forget => self.wave.checks.taint.forget(),
            Rule::Clean => self.write_lanes(|_, _| none),
            Rule::Copy(_) if scalar_result => {
                self.write_scalar(mask_bits(self.taint(), first), None)
            }
            Rule::Copy(index) => {
                let source = self.source(index);
                self.write_lanes(|taint, word| word_of(taint, source, word));
            }
            Rule::Keep => {}
            Rule::Bits | Rule::Pack | Rule::Select => self.write_lanes(|_, _| none),
            Rule::Packed => {
                // Packed single precision lists each source's two words one after the other.
                let by_half = sources.iter().all(|&place| words(place) == 1)
                    && self.effects.results.len() == 1;
                self.write_lanes(|taint, word| {
                    let marks = (0..).zip(sources).map(|(index, &place)| match by_half {
                        true if index % 2 == word => lanes(taint, place, 0),
                        true => none,
                        false => lanes(taint, place, word).or(lanes(taint, place, 0)),
                    });
                    marks.fold(none, Mark::or).computed()
                });
            }
            Rule::Compute { masked, sets_exec } => {
                let (values, mask) = sources.split_at(sources.len().saturating_sub(masked.into()));
                let mark = mask.iter().fold(any(self.taint(), values), |mark, &mask| {
                    mark.or(mask_bits(self.taint(), mask))
                });
                self.write_lanes(|_, _| mark.computed());
                if sets_exec {
                    self.decides_branch(mark.only(self.exec));
                }
            }
            Rule::Swap => {
                let registers = self.effects.results.iter().flat_map(|place| place.vectors());
                let marks: SmallVec<[_; 2]> =
                    registers.clone().map(|it| self.taint().vector(it)).collect();
                for (register, mark) in registers.zip(marks.into_iter().rev()) {
                    self.wave.checks.taint.set(register, self.exec, mark);
                }
            }
            Rule::PackedMove => {
                let sources = [first, self.source(2)];
                self.write_lanes(|taint, word| word_of(taint, sources[usize::from(word)], 0));
            }
            Rule::Rows(rows) => {
                let select = |n: usize, lane: usize| match self.source(n).vectors().next() {
                    Some(register) => self.wave.vector(register)[lane],
                    None => value(self.wave, self.source(n)) as u32,
                };
                let from = |lane| Some(rows.source(lane, [select(1, lane), select(2, lane)]));
                let mark = word_of(self.taint(), first, 0).only(self.exec).moved(from);
                self.write_lanes(|_, _| mark);
            }
            Rule::OtherHalf if self.wave.lane_count() == 32 => {}
            Rule::OtherHalf => {
                self.write_lanes(|taint, _| word_of(taint, first, 0).moved(|lane| Some(lane ^ 32)))
            }
            Rule::ReadFirst | Rule::ReadLane => {
                let lane = match rule {
                    Rule::ReadFirst => first_lane(self.exec),
                    _ => value(self.wave, second) as usize % self.wave.lane_count(),
                };
                self.write_scalar(of_lane(word_of(self.taint(), first, 0), lane), None)
            }
            Rule::WriteLane => {
                self.exec = 1 << (value(self.wave, second) % self.wave.lane_count() as u64);
                self.write_lanes(|taint, _| word_of(taint, first, 0));
            }
            Rule::Matrix(shape) => self.matrix(shape),
            Rule::WaveMatrix(layout) => self.wave_matrix(layout),
            Rule::And { invert, into_exec } => self.and(invert, into_exec),
            Rule::ScalarXor => {
                let mark = mask_bits(self.taint(), first).or(mask_bits(self.taint(), second));
                let settled =
                    (value(self.wave, first) ^ value(self.wave, second)) & !mark.junk != 0;
                self.write_scalar(mark, Some(if settled { none } else { mark }));
            }
            Rule::ScalarSelect => {
                let chosen = mask_bits(self.taint(), if self.wave.scc() { first } else { second });
                self.write_scalar(spread(self.taint().scalar(SCC)).computed().or(chosen), None);
            }
            Rule::Scalar { reads_scc, sets_scc } => {
                // Part of a lane mask does not count, since the instruction may pick out good bits.
                let junk = |&place: &Place| {
                    Some(mask_bits(self.taint(), place)).filter(|mark| {
                        mark.junk.count_ones() >= 32 * u32::from(words(place))
                            || mark.junk & !mark.computed != 0 && words(place) == 1
                    })
                };
                let carry = if reads_scc { self.taint().scalar(SCC) } else { none };
                let mark = spread(sources.iter().filter_map(junk).fold(carry, Mark::or)).computed();
                self.write_scalar(mark, sets_scc.then_some(mark));
            }
        }
    }

    /// A good 0 on either side makes a bit of an AND good.
    fn and(&mut self, invert: [bool; 2], into_exec: bool) {
        let operands = [
            self.source(0),
            if into_exec {
                Place::Scalar(EXEC, self.wave.lane_count() as u16 / 32)
            } else {
                self.source(1)
            },
        ];
        let marks = operands.map(|place| mask_bits(self.taint(), place));
        let values = [0, 1].map(|n| value(self.wave, operands[n]) ^ if invert[n] { !0 } else { 0 });
        let mark =
            marks[0].or(marks[1]).only((values[0] | marks[0].junk) & (values[1] | marks[1].junk));
        if into_exec {
            self.decides_branch(mark);
            return self.write_scalar(Mark::default(), Some(Mark::default()));
        }
        let result = (values[0] & values[1]) ^ if invert[0] { !0 } else { 0 };
        let settled = result & !mark.junk != 0;
        self.write_scalar(mark, Some(if settled { Mark::default() } else { mark }));
    }

    /// Junk in A spoils a row, and junk in B a column.
    fn wave_matrix(&mut self, layout: WaveLayout) {
        let Some(&Place::Vector(dst, count)) = self.effects.results.first() else { return };
        let all = self.wave.all_lanes;
        let [a, b] = [0, 1].map(|n| any(self.taint(), &[self.source(n)]).only(all));
        let addend = self.source(if layout.shape.sparse { 3 } else { 2 });
        let spoils = |mark: Mark, index: usize| mark.junk >> index & 0x0001_0001_0001_0001 != 0;
        let items = layout.results_per_lane() / usize::from(count);
        for word in 0..count {
            let junk = mask_where(|lane| {
                let spoils_row =
                    |item| spoils(a, layout.row(usize::from(word) * items + item, lane / 16) % 16);
                // A word that holds two results is junk only if both are.
                (0..items).all(spoils_row) || spoils(b, lane % 16)
            });
            let mark = Mark { junk, ..a.or(b) }.or(lanes(self.taint(), addend, word)).computed();
            self.wave.checks.taint.set(dst + word, all, mark);
        }
    }

    /// Junk in A spoils a row of its block, and junk in B a column.
    fn matrix(&mut self, shape: Shape) {
        let Some(&Place::Vector(dst, count)) = self.effects.results.first() else { return };
        let [a, b] = [0, 1].map(|n| any(self.taint(), &[self.source(n)]));
        let addend = self.source(if shape.sparse { 3 } else { 2 });
        let spoils = |mark: Mark, block: usize, index: usize| {
            (block..64 / shape.size)
                .step_by(shape.blocks)
                .any(|group| mark.junk >> (group * shape.size + index) & 1 != 0)
        };
        for word in 0..count {
            let junk = if a.junk | b.junk == 0 {
                0
            } else {
                mask_where(|lane| {
                    let (block, row) =
                        shape.row(usize::from(word) / shape.accumulator_words(), lane / shape.size);
                    spoils(a, block, row) || spoils(b, block, lane % shape.size)
                })
            };
            let mark = Mark { junk, ..a.or(b) }.or(lanes(self.taint(), addend, word)).computed();
            self.wave.checks.taint.set(dst + word, !0, mark);
        }
    }
}
