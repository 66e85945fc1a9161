//! Describes an instruction for the check that follows uninitialised values.

use smallvec::smallvec;

use super::builder::Builder;
use crate::instruction::effects::{Effects, LaneWise, Place, Portion, Rule, Step};
use crate::instruction::operands::{Input, Operands};
use crate::instruction::reshape::Reshape;
use crate::state::wave::mode;
use crate::table::operation::{Control, Form, Meaning, MemoryOp, Operation};

impl Builder {
    /// How junk passes through the step just lowered. `None` if it can neither move nor misuse any.
    pub(super) fn taint_step(&self, operation: &Operation, operands: &Operands) -> Option<Step> {
        let Effects { sources, steering, results, merges, permutes, .. } = &self.effects;
        let lane_wise =
            lane_wise(operation, operands).filter(|_| !self.variant.has(mode::INDEXING));
        let rule = match (&operation.meaning, operands) {
            _ if self.variant.has(mode::INDEXING) => Rule::Forget,
            // The end of the program settles the last store.
            (Meaning::Control(Control::End), _) => Rule::Clean,
            _ if sources.is_empty() && steering.is_empty() && results.is_empty() => return None,
            _ if lane_wise.is_some() => operation.rule,
            (Meaning::Memory(MemoryOp::Swizzle | MemoryOp::Pull { .. } | MemoryOp::Push), _) => {
                Rule::Keep
            }
            _ if *permutes || *merges && !matches!(results[..], [Place::Half(..)]) => Rule::Clean,
            // These modifiers make lanes stand for other rows and columns.
            (Meaning::Matrix(_), Operands::Matrix(operands))
                if operands.cbsz | operands.blgp != 0 =>
            {
                Rule::Clean
            }
            (Meaning::WaveMatrix(shape), _) => Rule::WaveMatrix(self.wave_layout(*shape)),
            _ => operation.rule,
        };
        Some(Step { rule, effects: self.effects.clone(), lane_wise })
    }
}

fn lane_wise(operation: &Operation, operands: &Operands) -> Option<LaneWise> {
    use Rule::{Bits, Compute, Copy, Pack, Select};
    let (Meaning::Vector(alu), Bits | Compute { .. } | Copy(_) | Pack | Select) =
        (&operation.meaning, operation.rule)
    else {
        return None;
    };
    let half = |high: bool| Some(Reshape::insert(16 * u8::from(high), 16));
    let (portions, permutation, truth_table) = match (alu.form, operands) {
        (Form::Convert(_) | Form::Accumulator { .. }, _) => return None,
        (Form::PackedAccumulate, Operands::Vector(operands)) => {
            let portion = |high| Portion { selects: [Input::half(high); 3], place: half(high) };
            (smallvec![portion(false), portion(true)], operands.permutation, None)
        }
        (form, Operands::Vector(operands)) => {
            let selects = operands.inputs.map(|input| input.select);
            let table = (form == Form::TruthTable).then_some(operands.truth_table);
            (
                smallvec![Portion { selects, place: operands.output.place }],
                operands.permutation,
                table,
            )
        }
        (Form::Mixed { half: result }, Operands::Packed(packed)) => {
            let selects = packed.halves.map(|modifiers| match modifiers.takes_high {
                [high, true] => Reshape::extract(16 * u8::from(high), 16, false),
                [_, false] => Reshape::IDENTITY,
            });
            (smallvec![Portion { selects, place: result.and_then(half) }], packed.permutation, None)
        }
        (Form::Packed, Operands::Packed(packed)) => {
            let portion = |high: bool| Portion {
                selects: packed.halves.map(|modifiers| modifiers.input(high.into()).select),
                place: half(high),
            };
            (smallvec![portion(false), portion(true)], None, None)
        }
        (_, Operands::Packed(packed)) => (
            smallvec![Portion { selects: [Reshape::IDENTITY; 3], place: None }],
            packed.permutation,
            None,
        ),
        _ => return None,
    };
    let function = &alu.function;
    let (sources, result) = (function.sources, function.result);
    Some(LaneWise { function: function.lane, truth_table, sources, result, permutation, portions })
}
