//! Lowers VOP3P: packed arithmetic, dot products, mixed precision and matrices.

use super::operand::{Operand, RESULT, SPARE, STAGED, VECTOR};
use super::vector::{Input, Output};
use super::{Builder, Lowered, Place};
use crate::Target;
use crate::decode::Instruction;
use crate::exec::lanes::Type;
use crate::exec::matrix::{self, Element, Product, Shape};
use crate::exec::modifiers::Reshape;
use crate::op::Detail;
use crate::table::{self, Encoding, Form, Meaning, VectorAlu};
use crate::wave::{Register, ZERO};

/// The VOP1 opcodes that convert between half and single precision.
const TO_HALF: u32 = 10;
const FROM_HALF: u32 = 11;

/// One source's `op_sel` and `neg` bits, for the low and the high half of the result.
#[derive(Clone, Copy)]
struct Halves {
    takes_high: [bool; 2],
    negate: [bool; 2],
}

fn halves(i: &Instruction, n: usize) -> Halves {
    let n = n as u32;
    let takes_high = [i.flag(11 + n), i.flag(if n == 2 { 14 } else { 59 + n })];
    Halves { takes_high, negate: [i.flag(61 + n), i.flag(8 + n)] }
}

fn source_code(i: &Instruction, n: usize) -> u32 {
    i.field(32 + 9 * n as u32, 9)
}

impl Builder<'_> {
    pub(super) fn packed(&mut self, i: &Instruction, alu: &'static VectorAlu) -> Lowered {
        match alu.form {
            Form::Accumulator { from, to } => {
                self.accumulator_move(i, source_code(i, 0), i.field(0, 8), from, to)
            }
            Form::Mixed { half } => self.mixed(i, alu, half),
            Form::Dot => self.dot(i, alu),
            _ if alu.function.result.is_half() => {
                let operands = self.packed_operands(i, alu)?;
                let inputs = [0, 1].map(|half| {
                    [0, 1, 2].map(|n| {
                        let Halves { takes_high, negate } = halves(i, n);
                        Input {
                            select: Input::half(takes_high[half]),
                            negate: negate[half],
                            absolute: false,
                        }
                    })
                });
                let dst = self.vector_result(i.field(0, 8), 1, false)?;
                self.both_halves(i, alu, operands, inputs, dst, i.flag(15));
                Ok(())
            }
            _ => self.both_words(i, alu),
        }
    }

    fn packed_operands(&mut self, i: &Instruction, alu: &VectorAlu) -> Lowered<[Operand; 3]> {
        let mut operands = [Operand::Vector(0); 3];
        for (n, kind) in alu.function.sources.into_iter().enumerate() {
            if kind != Type::None {
                operands[n] = self.operand(i, source_code(i, n), kind)?;
            }
        }
        Ok(operands)
    }

    pub(super) fn both_halves(
        &mut self,
        i: &Instruction,
        alu: &'static VectorAlu,
        operands: [Operand; 3],
        inputs: [[Input; 3]; 2],
        dst: Register,
        clamp: bool,
    ) {
        let output = Output { clamp, ..Output::default() };
        self.compute(i, alu, operands, inputs[0], SPARE[1], output);
        let high = Output { place: Some(Reshape::insert(16, 16)), ..output };
        self.compute(i, alu, operands, inputs[1], SPARE[1], high);
        self.copy(Operand::Vector(SPARE[1]), dst);
    }

    /// Packed single precision, in which each half is a register.
    fn both_words(&mut self, i: &Instruction, alu: &'static VectorAlu) -> Lowered {
        let moves = alu.form == Form::PackedMove;
        let count = if moves {
            2
        } else {
            alu.function.sources.iter().filter(|&&kind| kind != Type::None).count()
        };
        let mut operands = [[Operand::Vector(0); 3]; 2];
        let mut inputs = [[Input::PLAIN; 3]; 2];
        for n in 0..count {
            let Halves { takes_high, negate } = halves(i, n);
            let takes_high = if moves { [takes_high[0]; 2] } else { takes_high };
            // Only the registers that are used count as read: the other may have a load pending.
            let code = source_code(i, n);
            let is_register = !(128..VECTOR).contains(&code);
            let words = takes_high.map(|high| code + u32::from(high && is_register));
            for half in 0..2 {
                if is_register
                    && words[half] % 128 == 0
                    && words[half] != code
                    && code != VECTOR + 127
                {
                    return Err(self.illegal());
                }
                operands[half][n] = self.operand(i, words[half], Type::F32)?;
                inputs[half][n].negate = negate[half];
            }
        }
        if moves {
            operands[1][0] = operands[1][1];
        }
        let dst = self.vector_result(i.field(0, 8), 2, false)?;
        let reads_low =
            operands[1].iter().any(|operand| matches!(*operand, Operand::Vector(r) if r == dst));
        let low = if reads_low { SPARE[0] } else { dst };
        let output = Output { clamp: i.flag(15), ..Output::default() };
        for (half, dst) in [low, dst + 1].into_iter().enumerate() {
            if moves {
                self.copy(operands[half][0], dst);
            } else {
                self.compute(i, alu, operands[half], inputs[half], dst, output);
            }
        }
        if reads_low {
            self.copy(Operand::Vector(low), dst);
        }
        Ok(())
    }

    fn dot(&mut self, i: &Instruction, alu: &'static VectorAlu) -> Lowered {
        let mut operands = self.packed_operands(i, alu)?;
        let pairs = i.opcode.name.starts_with("v_dot2");
        for n in (0..2).filter(|_| pairs) {
            let Halves { takes_high, negate } = halves(i, n);
            if (takes_high, negate) == ([false, true], [false; 2]) {
                continue;
            }
            for half in 0..2 {
                let input = Input {
                    select: Input::half(takes_high[half]),
                    negate: negate[half],
                    absolute: false,
                };
                let staged = self.stage(operands[n], Type::F16, input, RESULT);
                self.reshape(Reshape::insert(16 * half as u8, 16), staged, STAGED[n]);
            }
            operands[n] = Operand::Vector(STAGED[n]);
        }
        let addend = Input {
            negate: halves(i, 2).negate[0] && alu.function.result == Type::F32,
            ..Input::PLAIN
        };
        let dst = self.vector_result(i.field(0, 8), 1, false)?;
        let output = Output { clamp: i.flag(15), ..Output::default() };
        self.compute(i, alu, operands, [Input::PLAIN, Input::PLAIN, addend], dst, output);
        Ok(())
    }

    /// In these `op_sel_hi` says that a source is a half, and `neg_hi` means `abs`.
    fn mixed(&mut self, i: &Instruction, alu: &'static VectorAlu, half: Option<bool>) -> Lowered {
        let mut operands = [Operand::Vector(0); 3];
        let mut inputs = [Input::PLAIN; 3];
        // Conversions stage through the first temporary, so the first source goes last.
        for n in (0..3).rev() {
            let Halves { takes_high: [high, is_half], negate: [negate, absolute] } = halves(i, n);
            operands[n] =
                self.operand(i, source_code(i, n), if is_half { Type::F16 } else { Type::F32 })?;
            inputs[n] = Input { negate, absolute, ..Input::PLAIN };
            if is_half {
                let constant =
                    matches!(operands[n], Operand::Scalar(scalar) if scalar.register == ZERO);
                let input = Input { select: Input::half(high && !constant), ..Input::PLAIN };
                self.convert(i, FROM_HALF, operands[n], input, STAGED[n], Output::default())?;
                operands[n] = Operand::Vector(STAGED[n]);
            }
        }
        let dst = self.vector_result(i.field(0, 8), 1, false)?;
        let output = Output { clamp: i.flag(15), ..Output::default() };
        self.compute(i, alu, operands, inputs, if half.is_some() { SPARE[0] } else { dst }, output);
        if let Some(high) = half {
            self.effects.merges = true;
            let output = Output {
                place: Some(Reshape::insert(16 * u8::from(high), 16)),
                ..Output::default()
            };
            self.convert(i, TO_HALF, Operand::Vector(SPARE[0]), Input::PLAIN, dst, output)?;
        }
        Ok(())
    }

    fn convert(
        &mut self,
        i: &Instruction,
        number: u32,
        source: Operand,
        input: Input,
        dst: Register,
        output: Output,
    ) -> Lowered {
        let opcode =
            table::find(self.target, Encoding::Vop1, number).ok_or_else(|| self.illegal())?;
        let Meaning::Vector(alu) = &opcode.meaning else { return Err(self.illegal()) };
        self.compute(&Instruction { opcode, ..*i }, alu, [source; 3], [input; 3], dst, output);
        Ok(())
    }

    pub(super) fn matrix(&mut self, i: &Instruction, shape: Shape) -> Lowered {
        let [a_words, b_words, d_words] = shape.registers();
        let (accumulates, double) = (i.flag(15), shape.a == Element::F64);
        let mut src = [0; 3];
        let third = if shape.sparse { (1, false) } else { (d_words, accumulates) };
        for (n, (words, accumulator)) in
            [(a_words, i.flag(59)), (b_words, i.flag(60)), third].into_iter().enumerate()
        {
            src[n] = match source_code(i, n).checked_sub(VECTOR) {
                Some(number) => self.vector_source(number, words, accumulator)?,
                None if n == 2 && !shape.sparse => {
                    let kind = if double { Type::F64 } else { Type::F32 };
                    let constant = self.operand(i, source_code(i, n), kind)?;
                    self.stage(constant, kind, Input::PLAIN, STAGED[2])
                }
                None => return Err(self.illegal()),
            };
        }
        let dst = self.vector_result(i.field(0, 8), d_words, accumulates)?;
        if shape.sparse {
            self.effects.sources.push(Place::Vector(dst, d_words));
        }
        let negates = double && self.target.is(Target::Gfx942);
        let product = Product {
            shape,
            broadcast: if double { 0 } else { i.field(8, 3) },
            chosen: i.field(11, 4) as usize,
            pattern: if double || shape.sparse { 0 } else { i.field(61, 3) },
            negate: [61, 62, 63].map(|bit| negates && i.flag(bit)),
            flushes: self.target.arch.half_products_flush
                && matches!(shape.a, Element::F16 | Element::Bf16),
            uniform_c: source_code(i, 2) < VECTOR,
        };
        let op = self.emit(matrix::handlers(shape));
        (op.dst, op.src, op.detail) = (dst, src, Detail::Product(Box::new(product)));
        Ok(())
    }
}
