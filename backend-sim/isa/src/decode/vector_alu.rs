//! The vector arithmetic encodings and their SDWA and DPP forms, which the families mostly share.

use super::bits::{Bits, DPP, DPP8, DPP8_INACTIVE, FIRST_VECTOR, LITERAL, SDWA};
use super::decoded::{Decoded, Instruction};
use crate::arch::{Arch, Family};
use crate::instruction::operands::{
    HalfModifiers, Input, Operands, Output, PackedOperands, Source, VectorOperands,
};
use crate::instruction::permutation::Permutation;
use crate::instruction::registers::VCC;
use crate::instruction::reshape::Reshape;
use crate::table::opcode_map::Encoding;
use crate::table::operation::{Form, VectorAlu};

/// The offset and width that an SDWA select names.
fn selected(select: u32) -> Option<(u8, u8)> {
    [(0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32)].get(select as usize).copied()
}

fn is_dpp(arch: &Arch, code: u32) -> bool {
    code == DPP || arch.family != Family::Gfx9 && matches!(code, DPP8 | DPP8_INACTIVE)
}

/// From gfx11 on, 16-bit operands name either half of a register, and every encoding takes DPP.
fn is_gfx11_or_later(arch: &Arch) -> bool {
    matches!(arch.family, Family::Gfx11 | Family::Gfx12)
}

/// The source and the pattern of the DPP word at bit `at`, which `code` announced.
fn dpp(bits: Bits, code: u32, at: u32) -> Option<(Source, Permutation)> {
    let family = bits.arch.family;
    let (mut permutation, fetches_inactive) = match code {
        DPP => {
            let (rows, banks) = (bits.field(at + 28, 4), bits.field(at + 24, 4));
            let permutation =
                Permutation::dpp(family, bits.field(at + 8, 9), rows, banks, bits.flag(at + 19))?;
            (permutation, family != Family::Gfx9 && bits.flag(at + 18))
        }
        _ => (Permutation::dpp8(bits.field(at + 8, 24)), code == DPP8_INACTIVE),
    };
    permutation.fetches_inactive = fetches_inactive;
    Some((Source::Vector(bits.vector(at)), permutation))
}

/// Where a result goes if it takes only the given half of its register.
fn half_result(arch: &Arch, alu: &VectorAlu, high: bool) -> Option<Reshape> {
    let keeps = alu.keeps_half
        || arch.keeps_halves && alu.function.result.is_half() && alu.form != Form::PackedAccumulate;
    keeps.then(|| Reshape::insert(16 * u8::from(high), 16))
}

/// Fills in the sources that the form implies.
fn imply_sources(alu: &VectorAlu, operands: &mut VectorOperands) {
    if matches!(alu.form, Form::Accumulate | Form::PackedAccumulate) {
        operands.sources[2] = Source::Vector(operands.dst);
        operands.inputs[2].select =
            Input::half(alu.function.result.is_half() && operands.select & 8 != 0);
    }
}

/// VOP1, VOP2 and VOPC.
pub(crate) fn short(bits: Bits) -> Decoded {
    let opcode = match bits.field(25, 6) {
        0x3E => bits.opcode(Encoding::Vopc, bits.field(17, 8))?,
        0x3F => bits.opcode(Encoding::Vop1, bits.field(9, 8))?,
        number => bits.opcode(Encoding::Vop2, number)?,
    };
    let code = bits.field(0, 9);
    let extended = is_dpp(bits.arch, code) || code == SDWA && !is_gfx11_or_later(bits.arch);
    let size =
        if extended || code == LITERAL || opcode.operation.always_has_literal() { 8 } else { 4 };
    let operands = match opcode.operation.vector_alu() {
        Some(alu) if extended && !alu.takes_lane_modifiers() => None,
        Some(alu) => short_operands(bits, opcode.encoding, alu, extended),
        None => None,
    };
    Ok(bits.instruction(opcode, size, operands.map_or(Operands::Illegal, Operands::Vector)))
}

fn short_operands(
    bits: Bits,
    encoding: Encoding,
    alu: &VectorAlu,
    extended: bool,
) -> Option<VectorOperands> {
    let (code, literal) = (bits.field(0, 9), bits.word(1));
    let sources = [
        bits.source(code, Some(literal)),
        Source::Vector(bits.vector(9)),
        Source::Literal(literal),
    ];
    let mut operands = VectorOperands {
        scalar_dst: bits.scalar_register(bits.field(17, 8)),
        ..VectorOperands::plain(bits.vector(17), sources)
    };
    operands.output.place = half_result(bits.arch, alu, false);
    if extended && code == SDWA {
        sdwa(bits, encoding, alu, &mut operands)?;
    } else if extended {
        if encoding == Encoding::Vopc && !is_gfx11_or_later(bits.arch) {
            return None;
        }
        let (source, permutation) = dpp(bits, code, 32)?;
        (operands.sources[0], operands.permutation) = (source, Some(permutation));
        for (input, at) in operands.inputs.iter_mut().zip([52, 54]).filter(|_| code == DPP) {
            (input.negate, input.absolute) = (bits.flag(at), bits.flag(at + 1));
        }
    }
    if alu.form == Form::LiteralFactor {
        operands.sources.swap(1, 2);
    }
    if is_gfx11_or_later(bits.arch) && alu.form != Form::PackedAccumulate {
        name_halves(bits.arch, alu, &mut operands);
    }
    imply_sources(alu, &mut operands);
    Some(operands)
}

/// The top bit of a 16-bit operand's register number picks the half.
fn name_halves(arch: &Arch, alu: &VectorAlu, operands: &mut VectorOperands) {
    for (n, kind) in alu.function.sources.into_iter().enumerate() {
        if let (Source::Vector(number @ 128..), true) = (operands.sources[n], kind.is_half()) {
            (operands.sources[n], operands.inputs[n].select) =
                (Source::Vector(number - 128), Input::half(true));
            operands.select |= 1 << n;
        }
    }
    if alu.function.result.is_half() && operands.dst >= 128 {
        (operands.dst, operands.output.place) = (operands.dst - 128, half_result(arch, alu, true));
        operands.select |= 8;
    }
}

fn sdwa(
    bits: Bits,
    encoding: Encoding,
    alu: &VectorAlu,
    operands: &mut VectorOperands,
) -> Option<()> {
    for (n, number, at) in [(0, 32, 48), (1, 9, 56)] {
        let (offset, width) = selected(bits.field(at, 3))?;
        let select = Reshape::extract(offset, width, bits.flag(at + 3));
        operands.inputs[n] =
            Input { select, negate: bits.flag(at + 4), absolute: bits.flag(at + 5) };
        let code = bits.field(number, 8) + if bits.flag(at + 7) { 0 } else { FIRST_VECTOR };
        operands.sources[n] = bits.source(code, None);
    }
    if encoding == Encoding::Vopc {
        operands.mask_out = if bits.flag(47) { bits.scalar(40) } else { VCC };
    } else if !alu.function.result.is_wide() {
        let (offset, width) = selected(bits.field(40, 3))?;
        let place = (width != 32).then(|| match bits.field(43, 2) {
            2 => Reshape::insert(offset, width),
            unused => Reshape::place(offset, width, unused == 1),
        });
        operands.output = Output { clamp: bits.flag(45), scale: bits.field(46, 2), place };
    }
    Some(())
}

/// The sources of a 64-bit encoding, with whatever a third word adds.
struct LongSources {
    sources: [Source; 3],
    permutation: Option<Permutation>,
    size: u32,
}

fn long_sources(bits: Bits) -> LongSources {
    let codes = [32, 41, 50].map(|lowest| bits.field(lowest, 9));
    let permutes = is_gfx11_or_later(bits.arch) && is_dpp(bits.arch, codes[0]);
    let has_literal = bits.arch.family != Family::Gfx9 && !permutes && codes.contains(&LITERAL);
    let mut sources = codes.map(|code| bits.source(code, has_literal.then(|| bits.word(2))));
    let permuted = if permutes { dpp(bits, codes[0], 64) } else { None };
    if let Some((source, _)) = permuted {
        sources[0] = source;
    }
    let size = if permutes || has_literal { 12 } else { 8 };
    LongSources { sources, permutation: permuted.map(|(_, permutation)| permutation), size }
}

/// VOP3. Its numbers begin with those of VOPC, then VOP2 from 256, then VOP1 from `first_unary`.
pub(crate) fn long(bits: Bits, first_unary: u32) -> Decoded {
    let (encoding, number) = match bits.field(16, 10) {
        number @ 0..256 => (Encoding::Vopc, number),
        number @ 256..320 => (Encoding::Vop2, number - 256),
        number if (first_unary..first_unary + 128).contains(&number) => {
            (Encoding::Vop1, number - first_unary)
        }
        number => (Encoding::Vop3, number),
    };
    let opcode = bits.opcode(encoding, number)?;
    if opcode.short_only {
        return Err(bits.illegal());
    }
    let LongSources { sources, permutation, size } = long_sources(bits);
    let alu = opcode
        .operation
        .vector_alu()
        .filter(|alu| permutation.is_none() || alu.takes_lane_modifiers());
    let operands =
        alu.map(|alu| VectorOperands { permutation, ..long_operands(bits, alu, sources) });
    Ok(bits.instruction(opcode, size, operands.map_or(Operands::Illegal, Operands::Vector)))
}

fn long_operands(bits: Bits, alu: &VectorAlu, sources: [Source; 3]) -> VectorOperands {
    // In these the scalar destination takes the place of `abs` and `op_sel`.
    let writes_mask = matches!(alu.form, Form::MaskOut | Form::MaskInOut);
    // In these the truth table takes the place of `neg`, `abs` and `omod`.
    let modifies = alu.form != Form::TruthTable;
    let select = if writes_mask { 0 } else { bits.field(11, 4) as u8 };
    let mut inputs = [0, 1, 2].map(|n| Input {
        select: Input::half(select >> n & 1 != 0 && alu.function.sources[n as usize].is_half()),
        absolute: modifies && !writes_mask && bits.flag(8 + n),
        negate: modifies && bits.flag(61 + n),
    });
    if alu.form == Form::ByteSource {
        inputs[0].select = Reshape::extract(16 * (select & 1) + 4 * (select & 2), 8, false);
    }
    let place = match alu.form {
        Form::ByteResult => Some(Reshape::insert(8 * (select >> 2), 8)),
        _ => half_result(bits.arch, alu, select & 8 != 0),
    };
    let scalar_dst = bits.scalar_register(bits.field(0, 8));
    let mut operands = VectorOperands {
        scalar_dst,
        inputs,
        output: Output {
            clamp: bits.flag(15),
            scale: if modifies { bits.field(59, 2) } else { 0 },
            place,
        },
        mask_in: sources[2],
        mask_out: if writes_mask { bits.scalar(8) } else { scalar_dst },
        select,
        truth_table: (bits.field(61, 3) | bits.field(8, 3) << 3 | bits.field(59, 2) << 6) as u8,
        ..VectorOperands::plain(bits.vector(0), sources)
    };
    imply_sources(alu, &mut operands);
    operands
}

/// VOP3P, apart from gfx9's matrix instructions.
pub(crate) fn packed(bits: Bits) -> Decoded {
    let LongSources { sources, permutation, size } = long_sources(bits);
    let halves = [0, 1, 2].map(|n| HalfModifiers {
        takes_high: [bits.flag(11 + n), bits.flag(if n == 2 { 14 } else { 59 + n })],
        negate: [bits.flag(61 + n), bits.flag(8 + n)],
    });
    let operands =
        PackedOperands { dst: bits.vector(0), sources, halves, clamp: bits.flag(15), permutation };
    bits.fixed(Encoding::Vop3p, bits.field(16, 7), size, Operands::Packed(operands))
}

/// VOPD: two operations in one instruction.
pub(crate) fn dual(bits: Bits) -> Decoded {
    let (literal, dst) = (bits.word(2), bits.vector(56));
    let mut size = 8;
    let mut half = |number: u32, at: u32, dst: u16| {
        let opcode = bits.opcode(Encoding::Vopd, number)?;
        let alu = opcode.operation.vector_alu().ok_or(bits.illegal())?;
        let code = bits.field(at, 9);
        if code == LITERAL || opcode.operation.always_has_literal() {
            size = 12;
        }
        let sources = [
            bits.source(code, Some(literal)),
            Source::Vector(bits.vector(at + 9)),
            Source::Literal(literal),
        ];
        let mut operands = VectorOperands::plain(dst, sources);
        if alu.form == Form::LiteralFactor {
            operands.sources.swap(1, 2);
        }
        imply_sources(alu, &mut operands);
        Ok((opcode, operands))
    };
    let (opcode, first) = half(bits.field(22, 4), 0, dst)?;
    // One destination is even and the other odd.
    let second = half(bits.field(17, 5), 32, (bits.field(49, 7) as u16) << 1 | !dst & 1)?;
    Ok(Instruction {
        second: Some(Box::new(second)),
        ..bits.instruction(opcode, size, Operands::Vector(first))
    })
}
