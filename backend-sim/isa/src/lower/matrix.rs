//! Lowers matrix instructions.

use super::builder::{Builder, Lowered};
use super::operand::STAGED;
use crate::arch::Family;
use crate::base::float::{E2M1, E2M3, E3M2, E4M3, E5M2, Format};
use crate::base::lane::Type;
use crate::exec::matrix::multiplier;
use crate::exec::narrow::SCALED_MULTIPLY;
use crate::exec::wave_matrix::WAVE_MULTIPLY;
use crate::instruction::effects::Place;
use crate::instruction::matrix::{
    Element, Product, ScaledProduct, Shape, WaveLayout, WaveProduct, WaveShape,
};
use crate::instruction::operands::{Input, MatrixOperands, PackedOperands, Source};
use crate::instruction::registers::Register;
use crate::state::op::{Detail, Handlers};

/// The formats that `cbsz` and `blgp` choose among for a scaled product.
const SCALED_FORMATS: [Format; 5] = [E4M3, E5M2, E2M3, E3M2, E2M1];

impl Builder {
    fn matrix_source(
        &mut self,
        source: Source,
        words: u16,
        accumulator: bool,
    ) -> Lowered<Register> {
        let Source::Vector(number) = source else { return Err(self.illegal()) };
        self.vector_source(number, words, accumulator)
    }

    /// C, and whether it is a constant that every element shares.
    fn addend(
        &mut self,
        source: Source,
        words: u16,
        accumulator: bool,
        kind: Type,
    ) -> Lowered<(Register, bool)> {
        if let Source::Vector(number) = source {
            return Ok((self.vector_source(number, words, accumulator)?, false));
        }
        let constant = self.operand(source, kind)?;
        Ok((self.stage(constant, kind, Input::PLAIN, STAGED[2]), true))
    }

    /// Emits a product of A and B in the given registers, with C or with sparse indices. `detail`
    /// is told whether C is a constant.
    fn product(
        &mut self,
        handlers: Handlers,
        operands: &MatrixOperands,
        words: [u16; 3],
        addend: Option<Type>,
        detail: impl FnOnce(bool) -> Detail,
    ) -> Lowered {
        let MatrixOperands { sources, accumulators, .. } = *operands;
        let a = self.matrix_source(sources[0], words[0], accumulators[0])?;
        let b = self.matrix_source(sources[1], words[1], accumulators[1])?;
        let (third, uniform_c) = match addend {
            Some(kind) => self.addend(sources[2], words[2], accumulators[2], kind)?,
            None => (self.matrix_source(sources[2], 1, false)?, false),
        };
        let dst = self.vector_result(operands.dst, words[2], accumulators[2])?;
        if addend.is_none() {
            self.effects.sources.push(Place::Vector(dst, words[2]));
        }
        let op = self.emit(handlers);
        (op.dst, op.src, op.detail) = (dst, [a, b, third], detail(uniform_c));
        Ok(())
    }

    pub(super) fn matrix(&mut self, shape: Shape, operands: &MatrixOperands) -> Lowered {
        let (arch, double) = (self.target.arch, shape.a == Element::F64);
        let addend = (!shape.sparse).then_some(if double { Type::F64 } else { Type::F32 });
        self.product(multiplier(shape), operands, shape.registers(), addend, |uniform_c| {
            Detail::Product(Box::new(Product {
                shape,
                broadcast: if double { 0 } else { operands.cbsz },
                chosen: operands.abid as usize,
                pattern: if double || shape.sparse { 0 } else { operands.blgp },
                negate: [0, 1, 2]
                    .map(|bit| double && arch.negates_matrices && operands.blgp >> bit & 1 != 0),
                flushes: arch.half_products_flush
                    && matches!(shape.a, Element::F16 | Element::Bf16),
                uniform_c,
            }))
        })
    }

    pub(super) fn scaled_matrix(&mut self, shape: Shape, operands: &MatrixOperands) -> Lowered {
        let [Some(&a), Some(&b)] =
            [operands.cbsz, operands.blgp].map(|field| SCALED_FORMATS.get(field as usize))
        else {
            return Err(self.illegal());
        };
        let mut scales = [(0, 0); 2];
        for (n, &(source, byte)) in operands.scales.iter().flatten().enumerate() {
            let value = self.operand(source, Type::B32)?;
            scales[n] = (self.stage(value, Type::B32, Input::PLAIN, STAGED[n]), byte);
        }
        // The checks expect A, B and C first.
        let scale_places = std::mem::take(&mut self.effects.sources);
        let words = [a.bits() as u16, b.bits() as u16, shape.registers()[2]];
        self.product(SCALED_MULTIPLY, operands, words, Some(Type::F32), |uniform_c| {
            let scales = operands.scales.map(|_| scales);
            Detail::ScaledProduct(Box::new(ScaledProduct {
                shape,
                formats: [a, b],
                scales,
                uniform_c,
            }))
        })?;
        self.effects.sources.extend(scale_places);
        Ok(())
    }

    pub(super) fn wave_layout(&self, shape: WaveShape) -> WaveLayout {
        let groups = self.variant.lanes() as usize / 16;
        WaveLayout { shape, groups, replicated: self.target.arch.family == Family::Gfx11 }
    }

    pub(super) fn wave_matrix(&mut self, shape: WaveShape, packed: &PackedOperands) -> Lowered {
        if packed.permutation.is_some() {
            return Err(self.illegal());
        }
        let (layout, select) =
            (self.wave_layout(shape), packed.halves.map(|half| half.takes_high[0]));
        let addend = (!shape.sparse).then_some(match shape.result {
            Element::F16 => Type::F16,
            Element::Bf16 => Type::Bf16,
            _ => Type::F32,
        });
        let PackedOperands { dst, sources, clamp, .. } = *packed;
        let operands = MatrixOperands {
            dst,
            sources,
            accumulators: [false; 3],
            cbsz: 0,
            abid: 0,
            blgp: 0,
            scales: None,
        };
        self.product(WAVE_MULTIPLY, &operands, layout.registers(), addend, |uniform_c| {
            Detail::WaveProduct(Box::new(WaveProduct {
                layout,
                negate: packed.halves.map(|half| half.negate),
                clamp,
                high_half: select[2],
                index_set: usize::from(select[0]) | usize::from(select[1]) << 1,
                uniform_c,
            }))
        })
    }
}
