//! How junk passes through vector arithmetic, bit by bit.
//!
//! Where only some bits of a result can depend on junk, the instruction's own function finds them:
//! it is run with the junk bits clear and with them set.

use super::operands::{mask_bits, value, word_of};
use crate::base::lane::Type;
use crate::base::vector::{Lanes, first_lane};
use crate::instruction::effects::{Effects, LaneWise, Place, Portion, Rule};
use crate::records::marks::Mark;
use crate::state::wave::Wave;

/// Bytes that no shift but one by whole bytes turns into each other.
const PROBE: u64 = 0x9D6B_C73B_E5A9_5387;

/// An operand, with its modifiers applied.
#[derive(Clone, Copy)]
struct Operand {
    place: Place,
    /// For each word.
    marks: [Mark; 2],
}

struct Instruction<'a> {
    wave: &'a Wave,
    shape: &'a LaneWise,
    portion: &'a Portion,
    operands: [Operand; 3],
}

fn width(kind: Type) -> u32 {
    if kind.is_half() { 0xFFFF } else { !0 }
}

/// Returns the junk in any result, which a lane mask that it writes depends on.
pub(super) fn follow(wave: &mut Wave, effects: &Effects, rule: Rule, shape: &LaneWise) -> Mark {
    let exec = wave.exec();
    let lanes = shape.permutation.as_ref().map_or(exec, |pattern| pattern.written(exec));
    let mut results = [[Mark::default(); 2]; 2];
    for (portion, marks) in shape.portions.iter().zip(&mut results) {
        *marks = Instruction::new(wave, effects, shape, portion, lanes).result(effects, rule);
    }
    let registers = effects.results.iter().flat_map(|place| place.vectors());
    for (word, register) in registers.enumerate() {
        for (portion, marks) in shape.portions.iter().zip(&results) {
            let mark = marks[word.min(1)].map_bits(|bits| bits & width(shape.result));
            let (kept, mark) = match portion.place {
                Some(place) => (place.apply(0, !0), mark.map_bits(|bits| place.apply(bits, 0))),
                None => (0, mark),
            };
            wave.checks.taint.set_part(register, lanes, kept, mark);
        }
    }
    results[0][1].whole().only(lanes)
}

impl<'a> Instruction<'a> {
    fn new(
        wave: &'a Wave,
        effects: &Effects,
        shape: &'a LaneWise,
        portion: &'a Portion,
        lanes: u64,
    ) -> Self {
        let operands = [0, 1, 2].map(|n| {
            let kind = shape.sources[n];
            let place = effects.sources.get(n).filter(|_| kind != Type::None);
            let place = place.copied().unwrap_or(Place::Constant(0));
            let mut marks = [0, 1].map(|word| word_of(&wave.checks.taint, place, word));
            if let (0, Some(pattern)) = (n, &shape.permutation) {
                marks = marks.map(|mark| mark.moved(|lane| pattern.source(lane, wave.exec())));
            }
            marks[0] = marks[0].map_bits(|bits| portion.selects[n].apply(bits, 0) & width(kind));
            Operand { place, marks: marks.map(|mark| mark.only(lanes)) }
        });
        Self { wave, shape, portion, operands }
    }

    fn marks(&self) -> impl Iterator<Item = Mark> + '_ {
        self.operands.iter().flat_map(|operand| operand.marks).filter(|mark| mark.junk != 0)
    }

    /// The marks of the result's two words.
    fn result(&self, effects: &Effects, rule: Rule) -> [Mark; 2] {
        let mask = || effects.sources.last().copied().unwrap_or(Place::Constant(0));
        let mask_junk = || mask_bits(&self.wave.checks.taint, mask()).computed();
        match rule {
            Rule::Copy(index) => self.operands[index].marks,
            Rule::Select => {
                let (chosen, [first, second, _]) = (value(self.wave, mask()), self.operands);
                let picked = first.marks[0].only(!chosen).or(second.marks[0].only(chosen));
                [picked.or(mask_junk()); 2]
            }
            Rule::Bits | Rule::Pack => self.probed(rule),
            Rule::Compute { masked, .. } => {
                let carry = if masked { mask_junk() } else { Mark::default() };
                let whole = self.marks().fold(carry, |sum, mark| sum.or(mark.whole())).computed();
                match self.marks().any(|mark| mark.junk & !whole.junk != 0) {
                    true => self.probed(rule).map(|part| whole.or(part)),
                    false => [whole; 2],
                }
            }
            _ => Default::default(),
        }
    }

    fn value(&self, n: usize, lane: usize) -> u64 {
        let from = match (n, &self.shape.permutation) {
            (0, Some(pattern)) => pattern.source(lane, self.wave.exec()),
            _ => Some(lane),
        };
        let (place, is_wide) = (self.operands[n].place, self.shape.sources[n].is_wide());
        let raw = match place.vectors().next() {
            Some(register) => from.map_or(0, |from| self.wave.lane(register, from, is_wide)),
            None => value(self.wave, place),
        };
        if is_wide { raw } else { self.portion.selects[n].apply(raw as u32, 0).into() }
    }

    fn apply(&self, [a, b, c]: [u64; 3]) -> u64 {
        let Some(table) = self.shape.truth_table else { return (self.shape.function)(a, b, c) };
        let term = |index: usize| {
            let side = |bit: usize, value: u64| if index >> bit & 1 != 0 { value } else { !value };
            side(2, a) & side(1, b) & side(0, c)
        };
        Lanes(table.into()).fold(0, |result, index| result | term(index))
    }

    fn probed(&self, rule: Rule) -> [Mark; 2] {
        let lanes = self.marks().fold(0, |lanes, mark| lanes | mark.junk);
        let is_alike = |operand: &Operand| {
            let words = &operand.marks[..operand.place.vectors().len().min(2)];
            words
                .iter()
                .all(|it| it.junk == lanes && it.beside == 0 && [0, lanes].contains(&it.computed))
        };
        if lanes != 0 && self.operands.iter().all(is_alike) {
            let every = |lane: u64| if lane != 0 { lanes } else { 0 };
            return (self.probe(rule, first_lane(lanes))).map(|it| Mark {
                junk: every(it.junk),
                computed: every(it.computed),
                ..it
            });
        }
        Lanes(lanes).fold(Default::default(), |sum: [Mark; 2], lane| {
            let marks = self.probe(rule, lane);
            [sum[0].or(marks[0]), sum[1].or(marks[1])]
        })
    }

    /// The marks of one lane's result.
    fn probe(&self, rule: Rule, lane: usize) -> [Mark; 2] {
        let is_junk = |mark: &Mark| mark.junk >> lane & 1 != 0;
        let pair = |n: usize, of: &dyn Fn(&Mark) -> u32| {
            let [low, high] = self.operands[n].marks.each_ref().map(|mark| u64::from(of(mark)));
            low | high << 32
        };
        let values = [0, 1, 2].map(|n| self.value(n, lane));
        let junk = [0, 1, 2].map(|n| pair(n, &|it| if is_junk(it) { it.bits } else { 0 }));
        let with = |bits: u64, flipped: [u64; 3]| {
            self.apply([0, 1, 2].map(|n| (values[n] & !junk[n] | bits & junk[n]) ^ flipped[n]))
        };
        let (base, probed) = (with(0, [0; 3]), with(PROBE, [0; 3]));
        let bits = (with(!0, [0; 3]) ^ base) | (probed ^ base);

        let sources = || self.marks().filter(is_junk);
        let source = sources().fold(Mark::default(), |sum, it| sum.or(Mark { bits: !0, ..it }));
        let has_whole = sources().any(|mark| mark.bits == !0);
        let is_cut = has_whole && bits.count_ones() < junk.iter().map(|it| it.count_ones()).sum();
        let (beside, is_computed) = if matches!(rule, Rule::Bits) {
            // A good vector is data, and a scalar is taken for a constant.
            let data = [0, 1, 2].map(|n| match self.operands[n].place.vectors().is_empty() {
                true => 0,
                false => pair(n, &|it| if is_junk(it) { it.beside } else { !0 }),
            });
            // Masking the good part off what is still all there, such as padding, leaves a copy.
            let kept = (0..3).filter(|&n| junk[n] == bits).fold(0, |kept, n| kept | data[n]);
            (with(0, data) ^ base | kept, has_whole && !is_moved_by_bytes(probed, bits))
        } else {
            (!0, true)
        };
        [0, 32].map(|shift| {
            let computed = if is_computed { 1 << lane } else { source.computed };
            let is_cut = is_cut || sources().any(|mark| mark.is_cut);
            let mark = Mark { computed, is_cut, ..source }.only(1 << lane);
            let (bits, beside) = ((bits >> shift) as u32, (beside >> shift) as u32);
            Mark { bits, beside: beside & !bits, ..mark }.map_bits(|bits| bits)
        })
    }
}

/// Whether each of `bits` in a result made from [`PROBE`] is where it was, or moved with its byte.
fn is_moved_by_bytes(probed: u64, bits: u64) -> bool {
    let bytes = probed.to_le_bytes().into_iter().zip(bits.to_le_bytes());
    bytes.zip(PROBE.to_le_bytes()).all(|((byte, mask), own)| {
        (byte ^ own) & mask == 0 || mask == 0xFF && PROBE.to_le_bytes().contains(&byte)
    })
}
