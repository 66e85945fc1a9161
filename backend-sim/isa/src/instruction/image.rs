//! Images and samplers, as their descriptors give them. An image has one level, and its rows lie in order.

use super::format::TexelFormat;
use super::registers::Register;
use super::transfer::Transfer;
use crate::arch::{Family, Target};

/// The layouts of image. Each is numbered as an instruction's `dim` field has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Shape {
    Line = 0,
    Plane = 1,
    Volume = 2,
    Lines = 4,
    Planes = 5,
}

impl Shape {
    pub(crate) fn from_field(field: u32) -> Option<Self> {
        use Shape::*;
        [Line, Plane, Volume, Lines, Planes].into_iter().find(|&it| it as u32 == field)
    }

    /// The axis that each coordinate is along. The third axis also counts layers.
    pub fn axes(self) -> &'static [usize] {
        match self {
            Self::Line => &[0],
            Self::Plane => &[0, 1],
            Self::Lines => &[0, 2],
            Self::Volume | Self::Planes => &[0, 1, 2],
        }
    }

    pub(crate) fn has_layers(self) -> bool {
        matches!(self, Self::Lines | Self::Planes)
    }
}

/// Where an image's texels are, and what they mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image {
    /// The address of its first texel, a multiple of [`Image::ALIGNMENT`].
    pub base: u64,
    /// How it is addressed.
    pub shape: Shape,
    /// Its width, its height, and its depth or number of layers.
    pub size: [u32; 3],
    /// Texels from one row to the next.
    pub pitch: u32,
    /// How each texel is stored.
    pub format: TexelFormat,
    /// Three bits each for red, green, blue and alpha: 0 or 1 for that number, or 4 plus a component.
    pub selects: u32,
}

/// Where a family's descriptor keeps the format and the width: the lowest bit, and how many.
fn fields(family: Family) -> [(usize, usize); 2] {
    match family {
        Family::Gfx9 => [(52, 10), (64, 14)],
        Family::Gfx10 => [(52, 9), (62, 14)],
        Family::Gfx11 => [(52, 8), (62, 14)],
        Family::Gfx12 => [(49, 8), (62, 16)],
    }
}

const HEIGHT: (usize, usize) = (78, 14);
const SELECTS: (usize, usize) = (96, 12);
/// The levels, and the way in which texels are tiled.
const LEVELS_AND_TILING: (usize, usize) = (108, 13);
const TYPE: (usize, usize) = (124, 4);
/// On RDNA, an image with no depth has its pitch here.
const DEPTH: (usize, usize) = (128, 14);
const GFX9_DEPTH: (usize, usize) = (128, 13);
const GFX9_PITCH: (usize, usize) = (141, 16);
/// The type field of a line. Lower values are buffers.
const FIRST_TYPE: u32 = 8;

impl Image {
    /// Of an image's start, and of the bytes between its rows.
    pub const ALIGNMENT: u32 = 256;

    /// The pitch that a row has unless the descriptor gives another.
    pub fn natural_pitch(width: u32, format: TexelFormat) -> u32 {
        width.next_multiple_of(Self::ALIGNMENT / format.bytes().max(1).next_power_of_two())
    }

    /// The address of a texel, if the image has it.
    pub fn address(&self, place: [u32; 3]) -> Option<u64> {
        let [x, y, z] = place.map(u64::from);
        let row = || z * u64::from(self.size[1]) + y;
        (0..3).all(|axis| place[axis] < self.size[axis]).then(|| {
            self.base + (row() * u64::from(self.pitch) + x) * u64::from(self.format.bytes())
        })
    }

    /// The texel that has these values of red, green, blue and alpha.
    pub fn texel(&self, channels: [u32; 4]) -> u128 {
        self.format.element(|component| {
            let shows =
                |channel: &usize| self.selects as usize >> (3 * channel) & 7 == 4 + component;
            (0..4).find(shows).map_or(0, |channel| channels[channel])
        })
    }

    /// What image instructions take. `None` if the target's descriptor cannot hold the pitch.
    pub fn descriptor(&self, target: Target) -> Option<[u32; 8]> {
        let (family, [width, height, depth]) = (target.arch.family, self.size);
        let ([format_field, width_field], code) = (fields(family), self.format.code(family)?);
        let mut words =
            [(self.base >> 8) as u32, (self.base >> 40) as u32 & 0xFF, 0, 0, 0, 0, 0, 0];
        let mut set = |(lowest, _): (usize, usize), value: u32| {
            let bits = u64::from(value) << (lowest % 32);
            words[lowest / 32] |= bits as u32;
            words[lowest / 32 + 1] |= (bits >> 32) as u32;
        };
        set(format_field, if family == Family::Gfx9 { code >> 3 | (code & 7) << 6 } else { code });
        set(width_field, width - 1);
        set(HEIGHT, height - 1);
        set(SELECTS, self.selects);
        set(TYPE, FIRST_TYPE + self.shape as u32);
        match (family, self.shape) {
            (Family::Gfx9, _) if self.pitch <= 1 << GFX9_PITCH.1 => {
                set(GFX9_DEPTH, depth - 1);
                set(GFX9_PITCH, self.pitch - 1);
            }
            (_, Shape::Line | Shape::Plane) if self.pitch <= 1 << DEPTH.1 => {
                set(DEPTH, self.pitch - 1)
            }
            _ if self.pitch == Self::natural_pitch(width, self.format) => set(DEPTH, depth - 1),
            _ => return None,
        }
        Some(words)
    }

    /// What buffer instructions take, to reach the first row.
    pub fn buffer_descriptor(&self, target: Target) -> Option<[u32; 4]> {
        let (code, stride) = (self.format.code(target.arch.family)?, self.format.bytes());
        let high = (self.base >> 32) as u32 & 0xFFFF;
        Some([self.base as u32, high | stride << 16, self.size[0], self.selects | code << 12])
    }

    /// Reads a descriptor, or says what it has that is not simulated.
    pub(crate) fn from_descriptor(family: Family, words: &[u32]) -> Result<Self, &'static str> {
        let field = |(lowest, count): (usize, usize)| {
            let pair = u64::from(words[lowest / 32]) | u64::from(words[lowest / 32 + 1]) << 32;
            (pair >> (lowest % 32)) as u32 & ((1 << count) - 1)
        };
        let [code, last_column] = fields(family).map(field);
        let code = if family == Family::Gfx9 { (code & 63) << 3 | code >> 6 & 7 } else { code };
        let shape = field(TYPE).checked_sub(FIRST_TYPE).and_then(Shape::from_field);
        let shape = shape.ok_or("a descriptor that is no image's, or a cube's")?;
        let format = TexelFormat::from_code(family, code).filter(|it| it.bytes() > 0);
        let format = format.ok_or("an image of this format")?;
        if field(LEVELS_AND_TILING) != 0 {
            return Err("an image with tiles or several levels");
        }
        let natural = Self::natural_pitch(last_column + 1, format);
        let (depth, pitch) = match (family, shape) {
            (Family::Gfx9, _) => (field(GFX9_DEPTH) + 1, field(GFX9_PITCH) + 1),
            (_, Shape::Line | Shape::Plane) => (1, natural.max(field(DEPTH) + 1)),
            _ => (field(DEPTH) + 1, natural),
        };
        let base = u64::from(words[0]) << 8 | u64::from(words[1] & 0xFF) << 40;
        let size = [last_column + 1, field(HEIGHT) + 1, depth];
        Ok(Self { base, shape, size, pitch, format, selects: field(SELECTS) })
    }
}

/// What a sampler gives beyond an image's edge. Each is numbered as in a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// The image again.
    Wrap = 0,
    /// Its mirror image, and so on.
    Mirror = 1,
    /// The nearest texel.
    Clamp = 2,
    /// Zeros.
    Border = 6,
}

impl Edge {
    /// The texel that `index` stands for along an axis of this size, unless that is the border.
    pub(crate) fn texel(self, index: i64, size: u32) -> Option<u32> {
        let size = i64::from(size);
        let folded = match self {
            Self::Wrap => index.rem_euclid(size),
            Self::Mirror => index.rem_euclid(2 * size).min((-1 - index).rem_euclid(2 * size)),
            Self::Clamp => index.clamp(0, size - 1),
            Self::Border => index,
        };
        (0..size).contains(&folded).then_some(folded as u32)
    }
}

/// How coordinates choose texels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampler {
    /// For each axis.
    pub edges: [Edge; 3],
    /// Coordinates run from 0 to 1, and not to the image's size.
    pub is_normalised: bool,
    /// The nearest texels are blended.
    pub is_linear: bool,
}

impl Sampler {
    /// What sampling instructions take.
    pub fn descriptor(&self) -> [u32; 4] {
        let [x, y, z] = self.edges.map(|edge| edge as u32);
        let filter = u32::from(self.is_linear);
        [
            x | y << 3 | z << 6 | u32::from(!self.is_normalised) << 15,
            0,
            filter << 20 | filter << 22,
            0,
        ]
    }

    pub(crate) fn from_descriptor(words: &[u32]) -> Result<Self, &'static str> {
        let known = [Edge::Wrap, Edge::Mirror, Edge::Clamp, Edge::Border];
        let edges =
            [0, 3, 6].map(|at| known.into_iter().find(|&it| it as u32 == words[0] >> at & 7));
        let ([Some(x), Some(y), Some(z)], 0) = (edges, words[3] >> 30) else {
            return Err("a sampler with this edge or border");
        };
        let (is_normalised, is_linear) = (words[0] >> 15 & 1 == 0, words[2] >> 20 & 1 != 0);
        Ok(Self { edges: [x, y, z], is_normalised, is_linear })
    }
}

/// What an image instruction does. With one level, any level of detail that it is given is moot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ImageOp {
    Load,
    Store,
    /// Gives the size.
    Measure,
    Sample,
    /// Two derivatives for each axis come before the coordinates.
    SampleWithSlopes,
    /// The same with derivatives of 16 bits, two to a register.
    SampleWithShortSlopes,
    /// Gives one channel of each of the four texels that a linear filter would blend.
    Gather,
}

impl ImageOp {
    pub(crate) fn has_sampler(self) -> bool {
        !matches!(self, Self::Load | Self::Store | Self::Measure)
    }

    /// For each coordinate, its position among the addresses and the bit at which it starts.
    pub(crate) fn coordinates(
        self,
        shape: Shape,
        are_short: bool,
    ) -> impl Iterator<Item = (usize, u32)> {
        let count = shape.axes().len();
        let sloped = count - usize::from(shape.has_layers());
        let (first, count) = match self {
            Self::Measure => (0, 0),
            Self::SampleWithSlopes => (2 * sloped, count),
            Self::SampleWithShortSlopes => (2 * sloped.div_ceil(2), count),
            _ => (0, count),
        };
        (0..count).map(move |index| match are_short {
            true => (first + index / 2, index as u32 % 2 * 16),
            false => (first + index, 0),
        })
    }
}

/// The most addresses that any [`ImageOp`] looks at.
pub(crate) const ADDRESSES: usize = 9;

/// One image instruction.
pub(crate) struct ImageAccess {
    pub(crate) op: ImageOp,
    /// gfx9 takes it from the descriptor.
    pub(crate) shape: Option<Shape>,
    pub(crate) addresses: [Register; ADDRESSES],
    pub(crate) data: Register,
    /// A bit each for red, green, blue and alpha.
    pub(crate) channels: u32,
    /// Two values share each register.
    pub(crate) has_halves: bool,
    /// Two coordinates share each register.
    pub(crate) has_short_addresses: bool,
    pub(crate) is_unnormalised: bool,
    /// Between memory and four temporaries. Its size is not known yet.
    pub(crate) transfer: Transfer,
}
