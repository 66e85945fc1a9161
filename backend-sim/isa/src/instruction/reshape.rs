//! Moves fields within a word.

/// Moves a field within a word. This one form covers SDWA and `op_sel` on sources and results, and
/// `abs` and `neg`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reshape {
    /// Shifts the field to the top, down again with its sign, and up to its new place.
    shifts: [u8; 3],
    and: u32,
    xor: u32,
    /// The destination's bits that survive.
    keep: u32,
}

impl Reshape {
    pub(crate) const IDENTITY: Self = Self { shifts: [0; 3], and: !0, xor: 0, keep: 0 };

    /// Takes `width` bits from `offset`.
    pub(crate) fn extract(offset: u8, width: u8, signed: bool) -> Self {
        let and = if signed { !0 } else { !0 >> (32 - width) };
        Self { shifts: [32 - width - offset, 32 - width, 0], and, ..Self::IDENTITY }
    }

    /// Puts the low `width` bits at `offset`. Zeros go below, and zeros or the sign above.
    pub(crate) fn place(offset: u8, width: u8, signed: bool) -> Self {
        let and = if signed { !0 } else { !0 >> (32 - width) << offset };
        Self { shifts: [32 - width, 32 - width, offset], and, ..Self::IDENTITY }
    }

    /// Puts the low `width` bits at `offset`, and leaves the destination's other bits.
    pub(crate) fn insert(offset: u8, width: u8) -> Self {
        let placed = Self::place(offset, width, false);
        Self { keep: !placed.and, ..placed }
    }

    /// Then puts the low half of what was extracted in one half of the destination.
    pub(crate) fn into_half(self, high: bool, keeps_other: bool) -> Self {
        let up = 16 * u8::from(high);
        Self {
            shifts: [self.shifts[0], self.shifts[1], up],
            and: (self.and & 0xFFFF) << up,
            xor: 0,
            keep: if keeps_other { !(0xFFFF << up) } else { 0 },
        }
    }

    /// Then clears some bits and flips some.
    pub(crate) fn with_signs(self, clear: u32, flip: u32) -> Self {
        Self { and: self.and & !clear, xor: flip, ..self }
    }

    #[inline(always)]
    pub(crate) fn apply(self, value: u32, old: u32) -> u32 {
        let field = (value << (self.shifts[0] & 31)) as i32 >> (self.shifts[1] & 31);
        ((field as u32) << (self.shifts[2] & 31) & self.and ^ self.xor) | old & self.keep
    }
}
