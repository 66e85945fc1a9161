//! Image instructions. Each texel is an ordinary access to global memory, and is checked as one.
//!
//! In their ops `scalar` holds the image's and the sampler's descriptors, and `src[0]` is a pair of
//! temporaries for addresses.

use super::access::{self, Pointer};
use super::texel::{element, set_element};
use crate::base::float::half_to_single;
use crate::base::report::FaultKind;
use crate::base::simd::Portable;
use crate::base::vector::{Lanes, first_lane};
use crate::instruction::image::{Image, ImageAccess, ImageOp, Sampler, Shape};
use crate::instruction::transfer::Transfer;
use crate::records::marks::Mark;
use crate::state::context::{Context, Flow};
use crate::state::op::{Handlers, Op, detail};
use crate::state::wave::Wave;

/// A texture unit keeps eight bits of a coordinate's fraction.
const STEPS: f32 = 256.0;

/// Four values for each lane.
type Values = [[u32; 4]; 64];

pub(crate) const ACCESS: Handlers = Handlers::plain(|wave, op, context| {
    let (access, arch) = (&**detail!(op, Image), context.scene.common.target.arch);
    let words = |which: usize| &wave.s[op.scalar[which].register.into()..];
    let sampler = access.op.has_sampler().then(|| Sampler::from_descriptor(words(1))).transpose();
    let (image, sampler) = match (Image::from_descriptor(arch.family, words(0)), sampler) {
        (Ok(image), Ok(sampler)) => (image, sampler),
        (Err(what), _) | (_, Err(what)) => {
            let fault = FaultKind::Unsupported { what: what.into() };
            return context.scene.raise(wave, op.pc, first_lane(wave.exec()), fault);
        }
    };
    let shape = access.shape.unwrap_or(image.shape);
    let mut unit = TextureUnit { wave, op, context, access, image, shape };
    let done = match (access.op, sampler) {
        (_, Some(sampler)) => unit.sample(sampler),
        (ImageOp::Store, _) => unit.store(arch.stores_repeat_first_component),
        (ImageOp::Measure, _) => unit.measure(),
        _ => unit.load(),
    };
    done.map_or(Flow::Leave, |()| Flow::Next)
});

/// Its methods give `None` after a fault.
struct TextureUnit<'a, 'b> {
    wave: &'a mut Wave,
    op: &'a Op,
    context: &'a mut Context<'b>,
    access: &'a ImageAccess,
    image: Image,
    shape: Shape,
}

impl TextureUnit<'_, '_> {
    /// Each lane's coordinates by axis, as they are in its registers.
    fn coordinates(&self) -> [[u32; 3]; 64] {
        let ImageAccess { op, addresses, has_short_addresses, .. } = *self.access;
        std::array::from_fn(|lane| {
            let mut place = [0; 3];
            let fields = op.coordinates(self.shape, has_short_addresses);
            for (&axis, (index, shift)) in self.shape.axes().iter().zip(fields) {
                let word = self.wave.vector(addresses[index])[lane] >> shift;
                place[axis] = match (has_short_addresses, op.has_sampler()) {
                    (false, _) => word,
                    (true, false) => word & 0xFFFF,
                    (true, true) => half_to_single(u64::from(word & 0xFFFF)).to_bits(),
                };
            }
            place
        })
    }

    /// Moves a texel between the temporaries and memory, for each lane that names one of the
    /// image's. Returns those lanes.
    fn transfer(&mut self, place: impl Fn(usize) -> Option<[u32; 3]>) -> Option<u64> {
        let (register, mut lanes) = (self.op.src[0], 0);
        for lane in Lanes(self.wave.exec()) {
            if let Some(address) = place(lane).and_then(|place| self.image.address(place)) {
                self.wave.set_lane(register, lane, true, address);
                lanes |= 1 << lane;
            }
        }
        let transfer = Transfer { bytes: self.image.format.bytes() as u8, ..self.access.transfer };
        self.wave.checks.taint.clear(transfer.dst, 4, !0);
        let pointer = Pointer { base: 0, register, wide: true, flat: false };
        let flow = access::global::<64, Portable>(
            self.wave,
            self.op,
            self.context,
            &transfer,
            pointer,
            lanes,
        );
        (flow == Flow::Next).then_some(lanes)
    }

    /// The channels of one texel for each lane, where any outside the image is stored as zeros.
    fn fetch(&mut self, place: impl Fn(usize) -> Option<[u32; 3]>) -> Option<Values> {
        let (inside, Image { format, selects, .. }) = (self.transfer(place)?, self.image);
        Some(std::array::from_fn(|lane| {
            let stored = (inside >> lane & 1 != 0)
                .then(|| element(self.wave, self.access.transfer.dst, lane));
            [0, 3, 6, 9].map(|at| format.channel(stored.unwrap_or(0), selects >> at))
        }))
    }

    /// Writes the chosen ones of each lane's values, and marks them with any junk.
    fn deliver(&mut self, values: &Values, chosen: u32, junk: Mark) {
        let (&ImageAccess { data, has_halves, .. }, exec) = (self.access, self.wave.exec());
        let number = self.image.format.number;
        for (slot, channel) in (0..).zip(Lanes(chosen.into())) {
            let register = data + if has_halves { slot / 2 } else { slot };
            for lane in Lanes(exec) {
                let (value, word) =
                    (values[lane][channel], &mut self.wave.vector_mut(register)[lane]);
                *word = match (has_halves, slot % 2) {
                    (false, _) => value,
                    (true, 0) => number.to_half(value),
                    (true, _) => *word | number.to_half(value) << 16,
                };
            }
            self.wave.checks.taint.set(register, exec, junk);
        }
    }

    fn load(&mut self) -> Option<()> {
        let places = self.coordinates();
        let values = self.fetch(|lane| Some(places[lane]))?;
        // HIP copies arrays with loads and stores, so these pass no junk on.
        self.deliver(&values, self.access.channels, Mark::default());
        Some(())
    }

    fn store(&mut self, repeats_first: bool) -> Option<()> {
        let ImageAccess { data, channels, has_halves, transfer, .. } = *self.access;
        for lane in Lanes(self.wave.exec()) {
            let value = |slot: u16| match has_halves {
                true => self
                    .image
                    .format
                    .number
                    .widen_half(self.wave.vector(data + slot / 2)[lane] >> (16 * (slot % 2))),
                false => self.wave.vector(data + slot)[lane],
            };
            let mut values = [if repeats_first { value(0) } else { 0 }; 4];
            (0..)
                .zip(Lanes(channels.into()))
                .for_each(|(slot, channel)| values[channel] = value(slot));
            set_element(self.wave, transfer.data, lane, self.image.texel(values));
        }
        let places = self.coordinates();
        self.transfer(|lane| Some(places[lane])).map(drop)
    }

    fn measure(&mut self) -> Option<()> {
        let mut size = [0, 0, 0, 1];
        self.shape.axes().iter().zip(&mut size).for_each(|(&axis, it)| *it = self.image.size[axis]);
        self.deliver(&[size; 64], self.access.channels, Mark::default());
        Some(())
    }

    /// Along each axis, the first texel that a lane's coordinate takes, and the next one's weight.
    fn footprint(&self, sampler: Sampler, blends: bool, place: [u32; 3]) -> [(i64, f32); 3] {
        std::array::from_fn(|axis| {
            let (coordinate, size) = (f32::from_bits(place[axis]), self.image.size[axis]);
            if !self.shape.axes().contains(&axis) {
                return (0, 0.0);
            } else if axis == 2 && self.shape.has_layers() {
                return ((coordinate.round_ties_even() as i64).clamp(0, i64::from(size) - 1), 0.0);
            }
            let is_normalised = sampler.is_normalised && !self.access.is_unnormalised;
            let texels = f64::from(coordinate) * f64::from(if is_normalised { size } else { 1 });
            let steps = (texels * f64::from(STEPS)).round().clamp(-1e15, 1e15) as i64;
            match blends {
                true => ((steps - 128) >> 8, ((steps - 128) & 255) as f32 / STEPS),
                false => (steps >> 8, 0.0),
            }
        })
    }

    fn sample(&mut self, sampler: Sampler) -> Option<()> {
        let gathers = self.access.op == ImageOp::Gather;
        let blends = gathers || sampler.is_linear && !self.image.format.number.is_integer();
        let footprints = self.coordinates().map(|place| self.footprint(sampler, blends, place));
        // A corner has a bit for each axis along which it takes the second texel.
        let corners: &[usize] = if gathers { &[2, 3, 1, 0] } else { &[0, 1, 2, 3, 4, 5, 6, 7] };
        let (size, mut results, mut junk) = (self.image.size, [[0; 4]; 64], Mark::default());
        for (slot, &corner) in corners.iter().enumerate() {
            let weight = |lane: usize| -> f32 {
                let along = |(axis, &(_, next)): (usize, &(i64, f32))| {
                    if corner >> axis & 1 != 0 { next } else { 1.0 - next }
                };
                if gathers { 1.0 } else { footprints[lane].iter().enumerate().map(along).product() }
            };
            // A texel with no weight is not read, so it cannot race or be uninitialised.
            let weighted = Lanes(self.wave.exec()).filter(|&lane| weight(lane) != 0.0);
            let weighted = weighted.fold(0_u64, |lanes, lane| lanes | 1 << lane);
            if weighted == 0 {
                continue;
            }
            let texels = self.fetch(|lane| {
                let along = |axis: usize| {
                    let index = footprints[lane][axis].0 + (corner >> axis & 1) as i64;
                    sampler.edges[axis].texel(index, size[axis])
                };
                Some([along(0)?, along(1)?, along(2)?]).filter(|_| weighted >> lane & 1 != 0)
            })?;
            let loaded = self.wave.checks.taint.vector(self.access.transfer.dst);
            junk = junk.or(loaded.map_bits(|bits| if bits & 0xFF == 0xFF { !0 } else { 0 }));
            for lane in Lanes(weighted) {
                let (result, texel, weight) = (&mut results[lane], texels[lane], weight(lane));
                if gathers {
                    result[slot] = texel[self.access.channels.trailing_zeros() as usize];
                } else if weight == 1.0 {
                    *result = texel;
                } else {
                    let add = |at: usize| {
                        f32::from_bits(texel[at]).mul_add(weight, f32::from_bits(result[at]))
                    };
                    *result = [0, 1, 2, 3].map(|at| add(at).to_bits());
                }
            }
        }
        self.deliver(&results, if gathers { 15 } else { self.access.channels }, junk);
        Some(())
    }
}
