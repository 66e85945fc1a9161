//! How the lanes of a plain access lie, apart from where they are.
//!
//! An instruction nearly always lays its lanes out as it did the last time, from another base. One
//! comparison confirms that, and its pattern and bounds are then known.

use super::pattern::{Pattern, classify, follow, steps};
use super::pieces::Pieces;
use crate::base::simd::Simd;
use crate::base::vector::{Vector, Words, each_lane, first_lane};

/// Instructions whose addresses differ by less than this many double words have a layout each.
const LAYOUTS: usize = 64;
/// Lanes that lie further apart than this have no arrangement.
const WIDEST: u32 = 1 << 30;

/// The offsets of some lanes from the lowest. Its fields are private, since `Span` relies on them:
/// there is a lane, idle lanes have the offset 0, and no lane's bytes pass `extent`.
#[derive(Clone, Copy)]
pub(crate) struct Arrangement<'a> {
    offsets: &'a Vector,
    lanes: u64,
    extent: u32,
    bytes: u8,
    pattern: Pattern,
    /// They are right only with the checks on, and only if the lanes do not cover one range.
    pieces: &'a Pieces,
}

macro_rules! getters {
    ($($field:ident: $type:ty),*) => {$(
        #[inline(always)]
        pub(crate) fn $field(&self) -> $type {
            self.$field
        }
    )*};
}

impl<'a> Arrangement<'a> {
    getters!(offsets: &'a Vector, lanes: u64, extent: u32, bytes: u8, pattern: Pattern);
    getters!(pieces: &'a Pieces);

    /// All `N` lanes, if their indices shifted left give one after another of `bytes`.
    #[inline(always)]
    pub(crate) fn dense<const N: usize, V: Simd>(
        indices: &Vector,
        shift: u32,
        bytes: u8,
    ) -> Option<Self> {
        let step = u32::from(bytes) >> shift;
        (step << shift == bytes.into() && follow::<N, V>(indices, step)).then(|| Self {
            offsets: steps::<N>(bytes.into()),
            lanes: Words::<N>::ALL,
            extent: N as u32 * u32::from(bytes),
            bytes,
            pattern: Pattern::Dense,
            pieces: &Pieces::NONE,
        })
    }
}

/// What the checks want of a layout's pieces.
#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    Nothing,
    /// For a load, the lanes that repeat an address add nothing.
    Distinct,
    All,
}

impl Wanted {
    #[inline(always)]
    pub(crate) fn of(checks: bool, stores: bool) -> Self {
        match (checks, stores) {
            (false, _) => Self::Nothing,
            (true, false) => Self::Distinct,
            (true, true) => Self::All,
        }
    }
}

/// The arrangement that an instruction had last.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    offsets: Vector,
    lanes: u64,
    /// The lanes in a wave, the shift, the bytes for each lane, and what is [`Wanted`].
    key: [u8; 4],
    /// A lane whose offset is 0.
    lowest: u8,
    extent: u32,
    pattern: Pattern,
    pieces: Pieces,
}

pub(crate) struct Layouts(Box<[Layout; LAYOUTS]>);

impl Default for Layouts {
    fn default() -> Self {
        let (offsets, pattern, pieces) = (Vector::ZERO, Pattern::Scattered, Pieces::NONE);
        let none = Layout { offsets, lanes: 0, key: [0; 4], lowest: 0, extent: 0, pattern, pieces };
        // An array would be built on the stack, which may be small.
        Self(vec![none; LAYOUTS].try_into().ok().expect("there are that many"))
    }
}

impl Layouts {
    #[inline(always)]
    pub(crate) fn of(&mut self, pc: u64) -> &mut Layout {
        &mut self.0[(pc / 8) as usize % LAYOUTS]
    }
}

impl Layout {
    /// The arrangement of `lanes`, and the index of the lowest. Each lane's offset is its index less
    /// that one, modulo 2^32, shifted left. Indices are compared after `bias` is added.
    #[inline(always)]
    pub(crate) fn arrange<const N: usize, V: Simd>(
        &mut self,
        (indices, bias, shift): (&Vector, u32, u32),
        lanes: u64,
        (bytes, wanted): (u8, Wanted),
    ) -> Option<(Arrangement<'_>, u32)> {
        let (lanes, key) = (lanes & Words::<N>::ALL, [N as u8, shift as u8, bytes, wanted as u8]);
        if lanes == 0 {
            return None;
        }
        let mut least = indices.0[usize::from(self.lowest) % N];
        let changes = Words::<N>::from_fn(
            #[inline(always)]
            |l| indices.0[l].wrapping_sub(least) ^ self.offsets.0[l] >> shift,
        );
        if (self.lanes, self.key) != (lanes, key) || changes.has_any_in::<V>(lanes) {
            let layout = &mut *self;
            least = V::outlined(
                #[inline(always)]
                move || layout.learn::<N, V>((indices, bias, shift), lanes, key),
            )?;
        }
        let &mut Self { ref offsets, extent, pattern, ref pieces, .. } = self;
        Some((Arrangement { offsets, lanes, extent, bytes, pattern, pieces }, least))
    }

    #[inline(always)]
    fn learn<const N: usize, V: Simd>(
        &mut self,
        (indices, bias, shift): (&Vector, u32, u32),
        lanes: u64,
        key @ [.., bytes, wanted]: [u8; 4],
    ) -> Option<u32> {
        let (active, mut least, mut most) = (Words::<N>::expand::<V>(lanes), u32::MAX, 0);
        each_lane!(l in N => {
            let index = indices.0[l].wrapping_add(bias);
            (least, most) = (least.min(index | !active.0[l]), most.max(index & active.0[l]))
        });
        let range = Some(most - least).filter(|&it| it < WIDEST >> shift)?;
        let least = least.wrapping_sub(bias);
        let offsets = Words::<N>::from_fn(
            #[inline(always)]
            |l| indices.0[l].wrapping_sub(least) << shift,
        );
        let (pattern, kept) = classify::<N, V>(&offsets, lanes, bytes.into());
        self.offsets.0[N..].fill(0);
        self.offsets.set(&kept);
        self.lowest = first_lane(lanes & Words::<N>::mask_where::<V>(|l| offsets.0[l] == 0)) as u8;
        (self.lanes, self.key, self.pattern) = (lanes, key, pattern);
        self.extent = (range << shift) + u32::from(bytes);
        if wanted != Wanted::Nothing as u8 {
            let mut before = kept;
            before.0[1..].copy_from_slice(&kept.0[..N - 1]);
            let same = Words::<N>::mask_where::<V>(|l| kept.0[l] == before.0[l]);
            let repeats = if wanted == Wanted::Distinct as u8 { same & lanes << 1 } else { 0 };
            self.pieces.set(&self.offsets, [lanes, repeats], pattern, bytes);
        }
        Some(least)
    }
}
