//! The junk in an instruction's operands.

use crate::instruction::effects::Place;
use crate::records::marks::{Mark, Taint};
use crate::state::wave::Wave;

pub(super) fn words(place: Place) -> u16 {
    match place {
        Place::Constant(_) | Place::Half(..) => 1,
        Place::Scalar(_, words) | Place::Vector(_, words) => words,
    }
}

/// One word of an operand, by lane.
#[inline(always)]
pub(super) fn word_of(taint: &Taint, place: Place, word: u16) -> Mark {
    match place {
        _ if word >= words(place) => Mark::default(),
        Place::Vector(first, _) | Place::Half(first, _) => taint.vector(first + word),
        Place::Scalar(first, _) => {
            let mark = taint.scalar(first + word as u8);
            Mark { bits: mark.junk as u32, ..spread(mark) }
        }
        Place::Constant(_) => Mark::default(),
    }
}

/// As [`word_of`], for an instruction that does not tell its bits apart.
pub(super) fn lanes(taint: &Taint, place: Place, word: u16) -> Mark {
    word_of(taint, place, word).whole()
}

/// All of a mark if any of it.
pub(super) fn spread(mark: Mark) -> Mark {
    let all = |bits: u64| if bits != 0 { !0 } else { 0 };
    Mark { junk: all(mark.junk), computed: all(mark.computed), ..mark }
}

/// One lane of a vector register, as a scalar's mark.
pub(super) fn of_lane(mark: Mark, lane: usize) -> Mark {
    let bits = |lanes: u64| (lanes >> lane & 1) * u64::from(mark.bits);
    Mark {
        junk: bits(mark.junk),
        computed: bits(mark.computed),
        origin: mark.origin.in_lane(lane),
        ..mark
    }
}

/// Whether any of these registers holds junk at all.
#[inline(always)]
pub(super) fn has_junk(taint: &Taint, places: &[Place]) -> bool {
    places.iter().any(|&place| match place {
        Place::Scalar(first, count) => {
            (first..first + count as u8).any(|it| taint.scalar_junk(it) != 0)
        }
        _ => place.vectors().any(|register| taint.vector_junk(register) != 0),
    })
}

/// The lanes in which any word of any of `places` is junk.
pub(super) fn any(taint: &Taint, places: &[Place]) -> Mark {
    let marks = places
        .iter()
        .flat_map(|&place| (0..words(place)).map(move |word| lanes(taint, place, word)));
    marks.fold(Mark::default(), Mark::or)
}

/// A scalar operand, by bit.
pub(super) fn mask_bits(taint: &Taint, place: Place) -> Mark {
    let Place::Scalar(first, count) = place else { return Mark::default() };
    let high = if count > 1 { taint.scalar(first + 1) } else { Mark::default() };
    taint.scalar(first).or(Mark { junk: high.junk << 32, computed: high.computed << 32, ..high })
}

pub(super) fn value(wave: &Wave, place: Place) -> u64 {
    match place {
        Place::Constant(value) => value,
        Place::Scalar(first, 2..) => wave.pair(first),
        Place::Scalar(first, _) => wave.word(first).into(),
        Place::Vector(..) | Place::Half(..) => 0,
    }
}
