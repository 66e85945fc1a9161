//! The algebra of the values that `defer` puts off: what each instruction makes of them.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::liveness::overlap;
use crate::exec::deferred::Deferred;
use crate::instruction::effects::{Effects, Place};
use crate::instruction::registers::{Register, VCC};
use crate::records::counters::slots;
use crate::state::op::{High, Scalar, Sum};
use crate::table::operation::Linear;

/// A register that a [`Sum`] names stands for what it really holds, even if it has a tag itself.
pub(super) struct Tags {
    pub(super) all: Vec<Deferred>,
    /// The scalar registers in a lane mask.
    mask_words: u16,
}

/// What one word of an operand is known to be.
#[derive(Clone, Copy)]
enum Word {
    Uniform(Scalar),
    Low(Sum),
    High(Sum),
}

fn sum_of(tag: &Deferred) -> Option<&Sum> {
    match tag {
        Deferred::Uniform(..) => None,
        Deferred::Low(_, sum) | Deferred::High(_, sum) | Deferred::Carry(_, sum) => Some(sum),
    }
}

/// The sum with this low word and that high one.
fn join(low: Sum, high: Word) -> Option<Sum> {
    match high {
        Word::High(sum) if sum.low_word() == low => Some(sum),
        Word::Uniform(it) if low.is_bare() => Some(Sum { base: [Scalar::ZERO, it], ..low }),
        Word::Low(it) if low.is_bare() && it.is_bare() => {
            Some(Sum { high: High::Register(it.low), ..low })
        }
        _ => None,
    }
}

fn has_no_base(sum: &Sum) -> bool {
    sum.base == [Scalar::ZERO; 2] && sum.upper.is_none()
}

fn shifted(sum: Sum, by: u64) -> Option<Sum> {
    let shift = u8::try_from(by).ok()?.checked_add(sum.shift).filter(|&it| it < 32)?;
    has_no_base(&sum).then_some(Sum { shift, ..sum })
}

impl Tags {
    pub(super) fn new(lanes: u32) -> Self {
        Self { all: Vec::new(), mask_words: lanes as u16 / 32 }
    }

    /// The registers that a tag is for.
    pub(super) fn slots(&self, tag: &Deferred) -> Range<u16> {
        slots(match *tag {
            Deferred::Uniform(it, _) | Deferred::Low(it, _) | Deferred::High(it, _) => {
                Place::Vector(it, 1)
            }
            Deferred::Carry(it, _) => Place::Scalar(it, self.mask_words),
        })
    }

    pub(super) fn reads_scalar(tag: &Deferred, slots: &Range<u16>) -> bool {
        let scalars = match *tag {
            Deferred::Uniform(_, value) => [value; 2],
            Deferred::Low(_, sum) | Deferred::High(_, sum) | Deferred::Carry(_, sum) => sum.base,
        };
        scalars.iter().any(|it| it.register < VCC && slots.contains(&it.register.into()))
    }

    pub(super) fn reads_vector(tag: &Deferred, register: Register) -> bool {
        sum_of(tag).is_some_and(|sum| sum.registers().any(|it| it == register))
    }

    /// The vector registers that the tags are computed from.
    pub(super) fn sources(&self) -> Vec<Register> {
        let mut sources =
            Vec::from_iter(self.all.iter().filter_map(sum_of).flat_map(Sum::registers));
        sources.sort_unstable();
        sources.dedup();
        sources
    }

    pub(super) fn rename(&mut self, from: Register, to: Register) {
        let renamed = |it| if it == from { to } else { it };
        for tag in &mut self.all {
            if let Deferred::Low(_, sum) | Deferred::High(_, sum) | Deferred::Carry(_, sum) = tag {
                (sum.low, sum.upper) = (renamed(sum.low), sum.upper.map(renamed));
                sum.high = sum.high.register().map_or(sum.high, |it| High::Register(renamed(it)));
            }
        }
    }

    pub(super) fn remove(&mut self, chosen: impl Fn(&Self, &Deferred) -> bool) {
        self.all = self.all.iter().filter(|tag| !chosen(self, tag)).copied().collect();
    }

    /// Removes the tag of the register after `dst`, if that is the high word of the same sum.
    pub(super) fn take_high_of(&mut self, dst: Register, low: &Sum) -> Option<Sum> {
        let is_it = |tag: &Deferred| matches!(tag, Deferred::High(it, sum) if *it == dst + 1 && sum.low_word() == *low);
        let index = self.all.iter().position(is_it)?;
        sum_of(&self.all.remove(index)).copied()
    }

    /// Likewise for the register before `dst`, and the low word.
    pub(super) fn take_low_of(&mut self, dst: Register, whole: &Sum) -> bool {
        let is_it = |tag: &Deferred| matches!(tag, Deferred::Low(it, sum) if *it + 1 == dst && *sum == whole.low_word());
        self.all.iter().position(is_it).map(|index| self.all.remove(index)).is_some()
    }

    /// Instructions change the registers from `VCC` on without naming them, so those make no tags.
    fn word(&self, place: Place, index: u16) -> Option<Word> {
        Some(match place {
            Place::Constant(it) => {
                Word::Uniform(Scalar::constant(it >> (32 * index) & 0xFFFF_FFFF))
            }
            Place::Scalar(first, _) => {
                let register = first.checked_add(index as u8).filter(|&it| it < VCC)?;
                let slot = slots(Place::Scalar(register, 1));
                let is_stale = self.all.iter().any(|tag| overlap(&self.slots(tag), &slot));
                (!is_stale).then_some(Word::Uniform(Scalar::register(register)))?
            }
            Place::Vector(first, _) => {
                let register = first + index;
                let tagged = self.all.iter().find_map(|&tag| match tag {
                    Deferred::Uniform(it, value) if it == register => Some(Word::Uniform(value)),
                    Deferred::Low(it, sum) if it == register => Some(Word::Low(sum)),
                    Deferred::High(it, sum) if it == register => Some(Word::High(sum)),
                    _ => None,
                });
                tagged.unwrap_or(Word::Low(Sum::of(register)))
            }
            Place::Half(..) => return None,
        })
    }

    /// What a pair of vector registers holds.
    pub(super) fn pair(&self, low: Register) -> Option<Sum> {
        self.sum(Place::Vector(low, 2))
    }

    fn sum(&self, place: Place) -> Option<Sum> {
        let Word::Low(low) = self.word(place, 0)? else { return None };
        join(low, self.word(place, 1)?)
    }

    /// `sum` plus a uniform pair.
    fn plus(&self, sum: Sum, place: Place) -> Option<Sum> {
        match (self.word(place, 0)?, self.word(place, 1)?) {
            (Word::Uniform(low), Word::Uniform(high)) if has_no_base(&sum) => {
                Some(Sum { base: [low, high], ..sum })
            }
            _ => None,
        }
    }

    /// The high word of `low`'s sum, given the two words that are added with its carry.
    fn carried(low: Sum, own: Word, added: Word) -> Option<Sum> {
        let sum = join(Sum { base: [Scalar::ZERO; 2], ..low }, own).filter(has_no_base)?;
        match added {
            Word::Uniform(it) => Some(Sum { base: [low.base[0], it], ..sum }),
            Word::Low(it) if it.is_bare() => {
                Some(Sum { base: low.base, upper: Some(it.low), ..sum })
            }
            _ => None,
        }
    }

    /// The tags of an instruction's results, if they can have any. `is_live` says whether anything
    /// reads a result.
    pub(super) fn apply(
        &self,
        linear: Linear,
        effects: &Effects,
        is_live: impl Fn(Place) -> bool,
    ) -> Option<SmallVec<[Deferred; 2]>> {
        let (&Place::Vector(dst, _), mask) = (effects.results.first()?, effects.results.get(1))
        else {
            return None;
        };
        let both =
            |sum: Sum| smallvec![Deferred::Low(dst, sum.low_word()), Deferred::High(dst + 1, sum)];
        match (linear, &effects.sources[..]) {
            (Linear::Move, &[source]) => Some(smallvec![match self.word(source, 0)? {
                Word::Uniform(value) => Deferred::Uniform(dst, value),
                Word::Low(sum) => Deferred::Low(dst, sum),
                Word::High(sum) => Deferred::High(dst, sum),
            }]),
            (Linear::SignedShiftRight, &[Place::Constant(31), source]) => {
                match self.word(source, 0)? {
                    Word::Low(sum) if sum.is_bare() => {
                        Some(smallvec![Deferred::High(dst, Sum { high: High::Sign, ..sum })])
                    }
                    _ => None,
                }
            }
            (Linear::WideShiftLeft, &[Place::Constant(by), source]) => {
                shifted(self.sum(source)?, by).map(both)
            }
            (Linear::WideShiftAdd, &[a, Place::Constant(by @ ..8), c]) => match self.sum(a) {
                Some(sum) => self.plus(shifted(sum, by)?, c),
                None => self.plus(self.sum(c).filter(|_| by == 0)?, a),
            }
            .map(both),
            (Linear::Add, &[a, b]) => {
                let ((Word::Uniform(base), Word::Low(sum)) | (Word::Low(sum), Word::Uniform(base))) =
                    (self.word(a, 0)?, self.word(b, 0)?)
                else {
                    return None;
                };
                let sum = has_no_base(&sum).then_some(Sum { base: [base, Scalar::ZERO], ..sum })?;
                let mut tags: SmallVec<_> = smallvec![Deferred::Low(dst, sum)];
                if let Some(&place @ Place::Scalar(first, _)) = mask {
                    tags.push(Deferred::Carry(first, sum));
                    Some(()).filter(|()| !Self::reads_scalar(&tags[0], &slots(place)))?;
                }
                Some(tags)
            }
            (Linear::AddWithCarry, &[a, b, Place::Scalar(carry, _)]) => {
                let low = self.all.iter().find_map(|&tag| match tag {
                    Deferred::Carry(it, sum) if it == carry => Some(sum),
                    _ => None,
                })?;
                let (a, b) = (self.word(a, 0)?, self.word(b, 0)?);
                let sum = Self::carried(low, b, a).or(Self::carried(low, a, b))?;
                let tag = Deferred::High(dst, sum);
                let is_needed = |&it: &Place| is_live(it) || Self::reads_scalar(&tag, &slots(it));
                (!mask.is_some_and(is_needed)).then(|| smallvec![tag])
            }
            _ => None,
        }
    }
}
