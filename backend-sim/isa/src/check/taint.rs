//! Follows values that came from never-written memory, which we call junk.
//!
//! Junk may be loaded, copied and selected away. It is a mistake only when it decides an address
//! or a branch, or when something computed from it is stored to global memory. A wave pays nothing
//! until it loads some; from then on it runs blocks in which a [`Step`] precedes each instruction.

use super::barrier;
use super::log::Details;
pub(crate) use super::taint_rules::{FOLLOW, Step};
use crate::FindingKind;
use crate::context::Scene;
use crate::exec::access::{Action, Transfer};
use crate::exec::span::Span;
use crate::op::Op;
use crate::vector::{Lanes, first_lane};
use crate::wave::{Register, VECTOR_COUNT, Wave};
use crate::written::low_bits;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Space {
    #[default]
    Global,
    Lds,
    Scratch,
}

/// The load that brought junk into a register.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    pub(super) pc: u64,
    pub(super) address: u64,
    pub(super) space: Space,
}

/// The junk in one register: by lane for a vector register, by bit for a scalar one.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) junk: u64,
    /// The part of `junk` that is more than a copy.
    pub(super) computed: u64,
    pub(super) origin: Origin,
}

impl Mark {
    pub(super) fn only(self, bits: u64) -> Self {
        Self { junk: self.junk & bits, computed: self.computed & bits, ..self }
    }

    pub(super) fn or(self, other: Self) -> Self {
        let origin = if self.junk != 0 { self.origin } else { other.origin };
        Self { junk: self.junk | other.junk, computed: self.computed | other.computed, origin }
    }

    pub(super) fn computed(self) -> Self {
        Self { computed: self.junk, ..self }
    }
}

#[derive(Default)]
pub(crate) struct Taint {
    /// Empty until the wave holds junk. Then it has the vector registers, and the scalar ones after.
    marks: Vec<Mark>,
}

impl Taint {
    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        !self.marks.is_empty()
    }

    #[inline(always)]
    pub(super) fn reset(&mut self) {
        self.marks.clear();
    }

    /// Makes the wave run the variant with steps, from its next instruction on.
    pub(super) fn activate(&mut self) {
        self.marks.resize(VECTOR_COUNT + 256, Mark::default());
    }

    /// Takes everything to be initialised, while staying in the variant that the wave is running.
    pub(super) fn forget(&mut self) {
        self.marks.fill(Mark::default());
    }

    #[inline]
    pub(super) fn vector(&self, register: Register) -> Mark {
        self.marks.get(usize::from(register)).copied().unwrap_or_default()
    }

    pub(super) fn scalar(&self, register: u8) -> Mark {
        self.vector(VECTOR_COUNT as u16 + u16::from(register))
    }

    /// Replaces the marks of `lanes`.
    pub(super) fn set(&mut self, register: Register, lanes: u64, mark: Mark) {
        if mark.junk & lanes != 0 {
            self.activate();
        }
        if let Some(old) = self.marks.get_mut(usize::from(register)) {
            *old = mark.only(lanes).or(old.only(!lanes));
        }
    }

    pub(super) fn set_scalar(&mut self, register: u8, mark: Mark) {
        self.set(VECTOR_COUNT as u16 + u16::from(register), !0, mark.only(u32::MAX.into()));
    }

    pub(super) fn mark_scalar(&mut self, register: u8, origin: Origin) {
        self.set_scalar(register, Mark { junk: !0, computed: 0, origin });
    }

    pub(crate) fn clear(&mut self, first: Register, words: u16, lanes: u64) {
        (first..first + words).for_each(|register| self.set(register, lanes, Mark::default()));
    }
}

/// Marks what a load is about to bring in. `state` gives the defined and the computed bytes from an
/// address. A word with any byte defined counts as defined, so that padding raises no alarm.
#[inline(never)]
pub(super) fn loaded(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: &Span<'_>,
    space: Space,
    state: impl Fn(&Scene<'_>, u64) -> (u64, u64),
) {
    let mut marks = [Mark::default(); 4];
    let marks = &mut marks[..transfer.words().into()];
    for lane in Lanes(span.lanes()) {
        let address = span.address(lane);
        let (defined, computed) = state(scene, address);
        for (word, mark) in marks.iter_mut().enumerate() {
            let bytes = low_bits(transfer.bytes.min(4).into()) << (4 * word);
            if defined & bytes == 0 {
                let origin = Origin { pc: op.pc, address: address + 4 * word as u64, space };
                *mark = mark.or(Mark {
                    junk: 1 << lane,
                    computed: u64::from(computed & bytes != 0) << lane,
                    origin,
                });
            }
        }
    }
    match transfer.action {
        Action::Atomic { atomic, .. } if !atomic.exchanges() && marks[0].junk != 0 => {
            report(wave, op.pc, scene, marks[0], "is updated by this atomic");
        }
        Action::Load { part, .. } if !part.merges() => {
            (transfer.dst..)
                .zip(marks)
                .for_each(|(register, mark)| wave.checks.taint.set(register, span.lanes(), *mark));
        }
        _ => {}
    }
}

/// Checks what a store or atomic sends to global memory.
pub(super) fn check_stored(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: &Span<'_>,
) {
    let sums = matches!(transfer.action, Action::Atomic { atomic, .. } if !atomic.exchanges());
    for register in transfer.data..transfer.data + transfer.words() {
        let mark = wave.checks.taint.vector(register).only(span.lanes());
        let mark = if sums { mark } else { mark.only(mark.computed) };
        if mark.junk != 0 {
            return report(wave, op.pc, scene, mark, "goes into the result stored here");
        }
    }
}

#[cold]
pub(super) fn report(wave: &Wave, pc: u64, scene: &mut Scene<'_>, mark: Mark, consequence: &str) {
    let (place, origin, lane) = (scene.place, mark.origin, first_lane(mark.junk));
    scene.log.report(FindingKind::UninitialisedRead, true, [pc, origin.pc], || {
        let space = ["global memory", "LDS", "scratch"][origin.space as usize];
        Details {
            message: format!("a value from never-written {space} {consequence}"),
            site: place.site_of(wave, pc, lane),
            other: (origin.pc != pc).then(|| place.site(origin.pc, wave.index, lane as u32)),
            address: (origin.space != Space::Scratch).then_some(origin.address),
        }
    });
    if origin.space == Space::Lds {
        barrier::blame(scene, barrier::Harm::UninitialisedRead);
    }
}
