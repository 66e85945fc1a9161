//! Lowers image instructions.

use super::builder::{Builder, Lowered, unsupported};
use super::operand::{SPARE, STAGED};
use crate::arch::{Family, Scope};
use crate::exec::image::ACCESS;
use crate::instruction::image::{ImageAccess, ImageOp, Shape};
use crate::instruction::operands::ImageOperands;
use crate::instruction::registers::V0;
use crate::instruction::transfer::{Action, Part, Transfer};
use crate::state::op::{Detail, Scalar};

impl Builder {
    pub(super) fn image(&mut self, op: ImageOp, operands: &ImageOperands) -> Lowered {
        let ImageOperands { values, channels, has_halves, is_unnormalised, policy, .. } = *operands;
        let shape = operands.shape.map(Shape::from_field);
        let has_short_addresses = operands.has_short_addresses;
        // Only on gfx9 does `a16` shorten the derivatives too.
        let op = match (op, self.target.arch.family) {
            (ImageOp::SampleWithSlopes, Family::Gfx9) if has_short_addresses => {
                ImageOp::SampleWithShortSlopes
            }
            _ => op,
        };
        if operands.is_exotic || shape == Some(None) {
            return Err(unsupported("an image access with r128, tfe, a cube or several samples"));
        }
        let shape = shape.flatten();
        for (index, _) in op.coordinates(shape.unwrap_or(Shape::Line), has_short_addresses) {
            self.address(operands.addresses[index], 1)?;
        }
        // On gfx9, only the descriptor tells how many of these are read.
        let addresses = operands.addresses.map(|number| V0 + number.min(255));
        self.registers =
            addresses.iter().fold(self.registers, |most, &it| most.max(usize::from(it) + 1));

        let channels = channels.max(1);
        let count = if op == ImageOp::Gather { 4 } else { channels.count_ones() as u16 };
        let words = if has_halves { count.div_ceil(2) } else { count };
        let (data, action) = match op {
            ImageOp::Store => (
                self.vector_source(values.data, words, values.accumulator)?,
                Action::Store { part: Part::Whole },
            ),
            _ => (
                self.vector_result(values.dst, words, values.accumulator)?,
                Action::Load { signed: false, part: Part::Whole },
            ),
        };
        let synchronises = policy.scope > Scope::Wave;
        let transfer =
            Transfer { dst: STAGED[0], data: STAGED[0], synchronises, ..Transfer::new(action, 0) };

        let descriptor = self.scalar_address(operands.descriptor, 8)?;
        let sampler =
            if op.has_sampler() { self.scalar_address(operands.sampler, 4)? } else { Scalar::ZERO };
        if self.target.arch.family == Family::Gfx12 && (op.has_sampler() || op == ImageOp::Measure)
        {
            // These have a counter of their own, which is not followed. What they bring may be junk,
            // which only the next block can be specialised for.
            (self.effects.issue, self.ends_block) = (None, true);
        }
        let access = ImageAccess {
            op,
            shape,
            addresses,
            data,
            channels,
            has_halves,
            has_short_addresses,
            is_unnormalised,
            transfer,
        };
        let op = self.emit(ACCESS);
        (op.src[0], op.scalar, op.detail) =
            (SPARE[0], [descriptor, sampler], Detail::Image(Box::new(access)));
        Ok(())
    }
}
