//! Instructions whose lanes are not independent.

use crate::op::{Handlers, detail, hot, plain};
use crate::vector::{Lanes, Vector, first_lane, mask_where};
use crate::wave::{EXEC, SAVED_EXEC};

pub(crate) const SELECT: Handlers = hot!(|wave, op| {
    let take = Vector::expand(op.scalar[0].pair(wave));
    let (a, b) = (&wave.vector(op.src[0]).0, &wave.vector(op.src[1]).0);
    let out = Vector::from_fn(|l| a[l] ^ (a[l] ^ b[l]) & take.0[l]);
    wave.write(op.dst, &out)
});

pub(crate) const SWAP: Handlers = plain!(|wave, op| {
    let (source, old) = (*wave.vector(op.src[0]), *wave.vector(op.dst));
    wave.write(op.dst, &source);
    wave.write(op.src[0], &old)
});

pub(crate) const READ_FIRST: Handlers = plain!(|wave, op| {
    wave.set_word(op.scalar_dst, wave.vector(op.src[0])[first_lane(wave.exec())])
});

pub(crate) const READ_LANE: Handlers = plain!(|wave, op| {
    let lane = op.scalar[1].word(wave) as usize % 64;
    wave.set_word(op.scalar_dst, wave.vector(op.src[0])[lane])
});

pub(crate) const WRITE_LANE: Handlers = plain!(|wave, op| {
    let lane = op.scalar[1].word(wave) as usize % 64;
    wave.vector_mut(op.dst)[lane] = op.scalar[0].word(wave)
});

/// Adds to the second source the number of the first's bits that stand for lower lanes.
macro_rules! count_below {
    ($half:literal) => {
        hot!(|wave, op| {
            let (a, b) = (&wave.vector(op.src[0]).0, &wave.vector(op.src[1]).0);
            let below = |lane: usize| (((1u64 << lane) - 1) >> $half) as u32;
            let out = Vector::from_fn(|l| (a[l] & below(l)).count_ones().wrapping_add(b[l]));
            wave.write(op.dst, &out)
        })
    };
}
pub(crate) const COUNT_BELOW_LOW: Handlers = count_below!(0);
pub(crate) const COUNT_BELOW_HIGH: Handlers = count_below!(32);

/// A fixed pattern of lanes, from DPP or `ds_swizzle_b32`.
pub(crate) struct Permutation {
    from: [u8; 64],
    /// The lanes that have a source.
    sourced: u64,
    /// The lanes that may be written.
    enabled: u64,
    /// A lane whose source is missing or inactive reads 0; otherwise it is not written.
    zero_fills: bool,
}

impl Permutation {
    fn new(source: impl Fn(usize) -> Option<usize>, enabled: u64, zero_fills: bool) -> Self {
        let from = std::array::from_fn(|lane| source(lane).unwrap_or(0) as u8);
        Self { from, sourced: mask_where(|lane| source(lane).is_some()), enabled, zero_fills }
    }

    pub(crate) fn dpp(control: u32, rows: u32, banks: u32, zero_fills: bool) -> Option<Self> {
        let (control, n) = (control as usize, control as usize & 15);
        let source = |lane: usize| {
            let (row, column) = (lane & !15, lane & 15);
            Some(match control {
                0x000..=0x0FF => Some(lane & !3 | control >> (2 * (lane & 3)) & 3),
                0x101..=0x10F => (column + n < 16).then_some(lane + n),
                0x111..=0x11F => column.checked_sub(n).map(|column| row + column),
                0x121..=0x12F => Some(row + (column + 16 - n) % 16),
                0x130 => (lane < 63).then_some(lane + 1),
                0x134 => Some((lane + 1) % 64),
                0x138 => lane.checked_sub(1),
                0x13C => Some((lane + 63) % 64),
                0x140 => Some(lane ^ 15),
                0x141 => Some(lane ^ 7),
                0x142 => row.checked_sub(1),
                0x143 => (lane >= 32).then_some(31),
                0x150..=0x15F => Some(row + n),
                _ => return None,
            })
        };
        source(0)?;
        let enabled = mask_where(|lane| rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1 != 0);
        Some(Self::new(|lane| source(lane).flatten(), enabled, zero_fills))
    }

    pub(crate) fn swizzle(pattern: u32) -> Self {
        let pattern = pattern as usize;
        let (low, middle, high) = (pattern & 31, pattern >> 5 & 31, pattern >> 10 & 31);
        let source = |lane: usize| match pattern {
            // The FFT pattern: a bit reversal.
            0xE000.. => {
                let reversed = usize::from((lane as u8 & 31).reverse_bits() >> 3);
                reversed >> low.count_ones() | lane & (low | 32)
            }
            0xC000.. => {
                let step = if high & 1 != 0 { 32 - middle } else { middle };
                lane & (low | 32) | (lane + step) & !low & 31
            }
            0x8000.. => lane & !3 | pattern >> (2 * (lane & 3)) & 3,
            _ => lane & 32 | (lane & low | middle) ^ high,
        };
        Self::new(|lane| Some(source(lane)), !0, true)
    }
}

/// Permutes the immediate's number of registers, then narrows `EXEC` to the lanes to be written.
pub(crate) const PERMUTE: Handlers = hot!(|wave, op| {
    let pattern = detail!(op, Permutation);
    let exec = wave.exec();
    let from = |lane: usize| pattern.from[lane] as usize % 64;
    let active = if exec == !0 { !0 } else { mask_where(|lane| exec >> from(lane) & 1 != 0) };
    let valid = pattern.sourced & active;
    let keep = Vector::expand(valid);
    for word in 0..op.immediate as u16 {
        let source = &wave.vector(op.src[0] + word).0;
        let out = Vector::from_fn(|lane| source[from(lane)] & keep.0[lane]);
        wave.write(op.dst + word, &out);
    }
    wave.set_pair(SAVED_EXEC, exec);
    wave.set_pair(EXEC, exec & pattern.enabled & if pattern.zero_fills { !0 } else { valid })
});

#[inline(always)]
fn addressed_lane(address: u32, offset: u64) -> usize {
    (address.wrapping_add(offset as u32) / 4 % 64) as usize
}

/// `ds_bpermute_b32`: each lane reads from the lane it names.
pub(crate) const PULL: Handlers = hot!(|wave, op| {
    let mut source = Vector::ZERO;
    source.merge(wave.vector(op.src[1]), wave.exec());
    let addresses = &wave.vector(op.src[0]).0;
    let out = Vector::from_fn(|lane| source.0[addressed_lane(addresses[lane], op.immediate)]);
    wave.write(op.dst, &out)
});

/// `ds_permute_b32`: each lane writes to the lane it names.
pub(crate) const PUSH: Handlers = plain!(|wave, op| {
    let mut out = Vector::ZERO;
    for lane in Lanes(wave.exec()) {
        out[addressed_lane(wave.vector(op.src[0])[lane], op.immediate)] =
            wave.vector(op.src[1])[lane];
    }
    wave.write(op.dst, &out)
});
