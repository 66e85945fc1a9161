//! Which registers and words of scratch hold junk: values from never-written memory.

use crate::instruction::registers::{Register, VECTOR_COUNT};
use crate::instruction::transfer::{Action, Transfer};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Space {
    #[default]
    Global,
    Lds,
    Scratch,
}

/// The load that brought junk into a register.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    pub(crate) pc: u64,
    pub(crate) address: u64,
    pub(crate) space: Space,
}

/// The junk in one register: by lane for a vector register, by bit for a scalar one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub(crate) junk: u64,
    /// The part of `junk` that is more than a copy.
    pub(crate) computed: u64,
    pub(crate) origin: Origin,
}

impl Mark {
    pub(crate) fn only(self, bits: u64) -> Self {
        Self { junk: self.junk & bits, computed: self.computed & bits, ..self }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        let origin = if self.junk != 0 { self.origin } else { other.origin };
        Self { junk: self.junk | other.junk, computed: self.computed | other.computed, origin }
    }

    pub(crate) fn computed(self) -> Self {
        Self { computed: self.junk, ..self }
    }
}

#[derive(Default)]
pub(crate) struct Taint {
    /// Empty until the wave holds junk. Then it has the vector registers, and the scalar ones after.
    marks: Vec<Mark>,
    /// By vector register, the lanes in which only the low or only the high half is junk.
    halves: Vec<[Mark; 2]>,
}

impl Taint {
    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        !self.marks.is_empty()
    }

    #[inline(always)]
    pub(crate) fn reset(&mut self) {
        self.marks.clear();
        self.halves.clear();
    }

    /// Makes the wave run the variant with steps, from its next instruction on.
    pub(crate) fn activate(&mut self) {
        self.marks.resize(VECTOR_COUNT + 256, Mark::default());
    }

    /// Takes everything to be initialised, while staying in the variant that the wave is running.
    pub(crate) fn forget(&mut self) {
        self.marks.fill(Mark::default());
        self.halves.clear();
    }

    #[inline]
    pub(crate) fn vector(&self, register: Register) -> Mark {
        self.marks.get(usize::from(register)).copied().unwrap_or_default()
    }

    pub(crate) fn scalar(&self, register: u8) -> Mark {
        self.vector(VECTOR_COUNT as u16 + u16::from(register))
    }

    /// Replaces the marks of `lanes`.
    pub(crate) fn set(&mut self, register: Register, lanes: u64, mark: Mark) {
        if mark.junk & lanes != 0 {
            self.activate();
        }
        if let Some(old) = self.marks.get_mut(usize::from(register)) {
            *old = mark.only(lanes).or(old.only(!lanes));
        }
        if let Some(halves) = self.halves.get_mut(usize::from(register)) {
            *halves = halves.map(|half| half.only(!lanes));
        }
    }

    pub(crate) fn half(&self, register: Register, high: bool) -> Mark {
        let halves = self.halves.get(usize::from(register)).copied().unwrap_or_default();
        self.vector(register).or(halves[usize::from(high)])
    }

    /// Replaces the marks of one half of `lanes`.
    pub(crate) fn set_half(&mut self, register: Register, high: bool, lanes: u64, mark: Mark) {
        let mut halves = [false, true].map(|high| self.half(register, high));
        let changed = &mut halves[usize::from(high)];
        *changed = mark.only(lanes).or(changed.only(!lanes));
        let both = halves[0].junk & halves[1].junk;
        self.set(register, !0, halves[0].or(halves[1]).only(both));
        if halves[0].junk != halves[1].junk {
            self.activate();
            self.halves.resize(VECTOR_COUNT, Default::default());
            self.halves[usize::from(register)] = halves.map(|half| half.only(!both));
        }
    }

    /// The junk in the `word`th word that a store or atomic sends.
    pub(crate) fn outgoing(&self, transfer: &Transfer, word: u16) -> Mark {
        match transfer.action {
            Action::Store { part } if transfer.bytes <= 2 => {
                self.half(transfer.data, part.is_high())
            }
            _ => self.vector(transfer.data + word),
        }
    }

    pub(crate) fn set_scalar(&mut self, register: u8, mark: Mark) {
        self.set(VECTOR_COUNT as u16 + u16::from(register), !0, mark.only(u32::MAX.into()));
    }

    pub(crate) fn mark_scalar(&mut self, register: u8, origin: Origin) {
        self.set_scalar(register, Mark { junk: !0, computed: 0, origin });
    }

    pub(crate) fn clear(&mut self, first: Register, words: u16, lanes: u64) {
        (first..first + words).for_each(|register| self.set(register, lanes, Mark::default()));
    }
}

/// One word of the private segment, by lane. A word with any byte written counts as defined.
#[derive(Clone, Copy, Default)]
pub(crate) struct ScratchRow {
    pub(crate) defined: u64,
    /// Of the others, those computed from uninitialised values.
    pub(crate) computed: u64,
}
