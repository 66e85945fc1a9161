//! An instruction as the table of hazards sees it: its classes, and its operands by role.

use std::ops::Range;

use smallvec::SmallVec;

use crate::arch::{Family, Pipeline, Target};
use crate::decode::decoded::Instruction;
use crate::instruction::effects::{Effects, Issue, Place, Wait};
use crate::instruction::matrix::{Element, Shape};
use crate::instruction::operands::{Operands, Source};
use crate::instruction::registers::{A0, EXEC, EXECZ, M0, NULL, SCALAR_COUNT, V0, VCC, VCCZ};
use crate::table::opcode_map::{Encoding, Opcode};
use crate::table::operation::{Control, Form, Meaning, MemoryOp};

macro_rules! flags {
    ($($(#[$doc:meta])* $name:ident)*) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms, reason = "it numbers constants")]
        enum Bit { $($name),* }
        $($(#[$doc])* pub(in super::super) const $name: u64 = 1 << Bit::$name as u32;)*
    };
}

/// Kinds of instruction. Most are of several.
pub(super) mod class {
    flags! {
        ANY SALU SMEM VALU VMEM LDS
        /// Vector memory, other than through a flat address.
        UNFLAT
        /// A vector instruction other than `v_nop`.
        WORKING
        /// A vector instruction other than a matrix product.
        ORDINARY
        /// An ordinary one that is no transcendental.
        NOT_TRANS
        /// An ordinary one that is no dot product.
        NOT_DOT
        TRANS DOT DPP CMPX MFMA DGEMM WMMA PERMLANE FMA64 DIV_FMAS ACC_READ ACC_WRITE
        /// A product that runs on gfx942's matrix core: of anything but single and double precision.
        XDL
        /// `v_readlane`, `v_readfirstlane` or `v_writelane`.
        LANE_MOVE
        /// Its result is moved up within its register, by SDWA or `op_sel`.
        SHIFTS_RESULT
        /// It sends more than 8 bytes a lane to memory, with no scalar offset.
        WIDE_STORE
        /// It reads `M0` before a scalar write to that would have arrived.
        EARLY_M0
        /// It keeps part of its destination, and so reads that.
        MERGES
        /// It waits for every vector store.
        DRAINS
        /// A 32-bit integer product, which runs at a quarter of the usual rate.
        SLOW
        BARRIER
        /// The fields of `s_waitcnt_depctr` and `s_wait_alu`, where they are 0.
        VA_VDST VA_SDST VA_VCC SA_SDST
    }
}

/// What an operand is to its instruction. Most have several roles.
pub(super) mod role {
    flags! {
        VECTOR_OUT SCALAR_OUT VECTOR_IN SCALAR_IN
        /// A source among `v0` to `v255`, and so no accumulator register.
        VGPR_IN
        /// A scalar source that is a value, and so neither of the next two.
        CONSTANT
        CARRY MASK LANE_SELECT
        /// `vccz` or `execz` as a value.
        ZERO_FLAG
        /// The source that DPP moves between lanes.
        PERMUTED
        /// A DPP instruction's other vector sources, and the result that idle lanes keep.
        UNPERMUTED
        /// A or B of a matrix or dot product, or its indices or scales.
        FACTOR
        ADDEND STORED
        /// `EXEC`, which every vector instruction reads.
        LANES
        /// A hardware register that `s_setreg` or `s_getreg` names.
        SETTING_OUT SETTING_IN
        /// The double-precision unit, which hazards treat as one register.
        DOUBLES
    }
}

/// Registers of all kinds have one numbering. The scalar ones come first. A vector register takes
/// two numbers, since RDNA can name its halves apart.
const SETTINGS: u16 = 128;
const DOUBLES: u16 = SETTINGS + 64;
const VECTORS: u16 = 256;

#[derive(Clone)]
pub(super) struct Operand {
    pub(super) registers: Range<u16>,
    pub(super) roles: u64,
}

impl Operand {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.registers.start < other.registers.end && other.registers.start < self.registers.end
    }

    /// The pairs of scalar registers that it lies in, but for `M0` and `EXEC`.
    pub(super) fn scalar_pairs(&self) -> u64 {
        let scalars = self.registers.clone().take_while(|&it| it < M0.into());
        scalars.fold(0, |pairs, it| pairs | 1 << (it / 2))
    }

    pub(super) fn is_vcc(&self) -> bool {
        self.registers.start / 2 == u16::from(VCC) / 2
    }

    pub(super) fn is_m0(&self) -> bool {
        self.registers.start == M0.into()
    }

    pub(super) fn is_exec(&self) -> bool {
        self.registers.start / 2 == u16::from(EXEC) / 2
    }

    /// Names the first register that it shares with `other`.
    pub(super) fn shared_name(&self, other: &Self) -> String {
        match self.registers.start.max(other.registers.start) {
            number if number >= VECTORS + 2 * A0 => format!("a{}", (number - VECTORS) / 2 - A0),
            number if number >= VECTORS => format!("v{}", (number - VECTORS) / 2 - V0),
            DOUBLES => "the double-precision unit".into(),
            number if number >= SETTINGS => format!("hwreg({})", number - SETTINGS),
            number if number / 2 == u16::from(VCC) / 2 => "vcc".into(),
            number if number >= EXEC.into() => "exec".into(),
            number if number == M0.into() => "m0".into(),
            number => format!("s{number}"),
        }
    }
}

#[derive(Clone)]
pub(super) struct Summary {
    pub(super) pc: u64,
    pub(super) end: u64,
    pub(super) opcode: &'static Opcode,
    pub(super) classes: u64,
    pub(super) operands: SmallVec<[Operand; 6]>,
    /// The wait states that it gives to those around it.
    pub(super) states: u8,
    /// For a matrix product, its passes through the matrix unit.
    pub(super) passes: u8,
    /// The pairs of scalar registers that it and the vector instructions before it have read.
    pub(super) read_pairs: u64,
    has_halves: bool,
}

impl Summary {
    /// It has no operands until [`Self::add`] has seen its steps.
    pub(super) fn new(target: Target, pc: u64, instruction: &Instruction) -> Self {
        let mut summary = Self {
            pc,
            end: pc.wrapping_add(instruction.size.into()),
            opcode: instruction.opcode,
            classes: class::ANY,
            operands: SmallVec::new(),
            states: 1,
            passes: 0,
            read_pairs: 0,
            has_halves: target.arch.family != Family::Gfx9,
        };
        use Encoding::*;
        match instruction.opcode.encoding {
            Sop1 | Sop2 | Sopk | Sopc | Sopp => summary.classify_scalar(target, instruction),
            Vop1 | Vop2 | Vop3 | Vop3p | Vopc | Vopd => {
                summary.classify_vector(target, instruction)
            }
            Smem => summary.classes |= class::SMEM,
            Ds => summary.classes |= class::LDS,
            Flat => summary.classes |= class::VMEM,
            Scratch | Global | Mubuf | Mtbuf | Mimg => {
                summary.classes |= class::VMEM | class::UNFLAT
            }
        }
        summary
    }

    pub(super) fn is(&self, classes: u64) -> bool {
        self.classes & classes != 0
    }

    pub(super) fn with_role(&self, roles: u64) -> impl Iterator<Item = &Operand> {
        self.operands.iter().filter(move |it| it.roles & roles != 0)
    }

    fn push(&mut self, first: u16, count: u16, roles: u64) {
        self.operands.push(Operand { registers: first..first + count, roles });
    }

    fn classify_scalar(&mut self, target: Target, instruction: &Instruction) {
        use class::*;
        self.classes |= SALU;
        let Operands::Scalar(operands) = &instruction.operands else { return };
        let (field, name) = (operands.immediate, instruction.opcode.name);
        match instruction.meaning() {
            Meaning::Nothing if name == "s_nop" => self.states += field as u8 & 15,
            Meaning::Nothing if matches!(name, "s_waitcnt_depctr" | "s_wait_alu") => {
                let fields = [(0xF000, VA_VDST), (0x0E00, VA_SDST), (2, VA_VCC), (1, SA_SDST)];
                self.classes |=
                    fields.iter().filter(|it| field & it.0 == 0).map(|it| it.1).sum::<u64>();
            }
            Meaning::Control(Control::SetRegister { .. }) => {
                self.push(SETTINGS + (field & 63), 1, role::SETTING_OUT | role::SETTING_IN);
            }
            Meaning::Control(Control::Barrier) => self.classes |= BARRIER,
            Meaning::Control(Control::GetRegister) => {
                self.push(SETTINGS + (field & 63), 1, role::SETTING_IN);
            }
            Meaning::Control(Control::MoveRelative { .. } | Control::Message) => self.reads_m0(),
            _ if target.arch.family == Family::Gfx11 && name.contains("exec_b") => {
                self.push(EXEC.into(), 2, role::SCALAR_OUT);
            }
            _ => {}
        }
    }

    fn reads_m0(&mut self) {
        self.classes |= class::EARLY_M0;
        self.push(M0.into(), 1, role::SCALAR_IN);
    }

    fn classify_vector(&mut self, target: Target, instruction: &Instruction) {
        use class::*;
        let name = instruction.opcode.name;
        self.classes |= if name == "v_nop" { VALU } else { VALU | WORKING };
        self.push(EXEC.into(), 2, role::LANES);
        if let Meaning::Matrix(shape) | Meaning::ScaledMatrix(shape) = *instruction.meaning() {
            self.passes = passes(target.arch.pipeline, shape, instruction);
            self.classes |= match shape.a {
                Element::F64 => MFMA | DGEMM,
                Element::F32 => MFMA,
                _ => MFMA | XDL,
            };
            if self.is(DGEMM) {
                self.push(DOUBLES, 1, role::DOUBLES);
            }
            return;
        }
        self.classes |= match name.split('_').nth(1).unwrap_or_default() {
            "exp" | "log" | "rcp" | "rsq" | "sqrt" | "sin" | "cos" => TRANS,
            "readlane" | "readfirstlane" | "writelane" => LANE_MOVE,
            "wmma" | "swmmac" => WMMA,
            "cmpx" => CMPX,
            "mul" if name.ends_with("_lo_u32") || name.ends_with("_hi_u32") => SLOW,
            "fma" | "fmac" if name.ends_with("f64") => FMA64,
            stem if stem.starts_with("dot") => DOT,
            stem if stem.starts_with("permlane") => PERMLANE,
            _ => 0,
        };
        self.classes |= ORDINARY
            | if self.is(TRANS) { 0 } else { NOT_TRANS }
            | if self.is(DOT) { 0 } else { NOT_DOT };
        if self.is(CMPX) {
            self.push(EXEC.into(), 2, role::SCALAR_OUT);
        } else if self.is(FMA64) {
            self.push(DOUBLES, 1, role::DOUBLES);
        }
        let Some(alu) = instruction.opcode.operation.vector_alu() else { return };
        self.classes |= match alu.form {
            Form::VccIn => DIV_FMAS,
            Form::Accumulator { from: true, to: false } => ACC_READ,
            Form::Accumulator { from: false, to: true } => ACC_WRITE,
            _ if shifts_result(instruction) => SHIFTS_RESULT,
            _ => 0,
        };
    }

    /// Takes the operands of one of the instruction's steps.
    pub(super) fn add(&mut self, instruction: &Instruction, effects: &Effects) {
        use role::*;
        let form = instruction.opcode.operation.vector_alu().map(|alu| alu.form);
        self.classes |= if effects.permutes { class::DPP } else { 0 };
        self.classes |= if effects.merges && self.is(class::VALU) { class::MERGES } else { 0 };
        if effects.wait.is_some_and(|Wait(counts)| counts[Issue::Vector.queue()] == 0) {
            self.classes |= class::DRAINS;
        }
        for &place in &effects.results {
            let kept = if effects.permutes { UNPERMUTED } else { 0 };
            self.add_place(place, VECTOR_OUT | kept, SCALAR_OUT);
        }
        for &place in &effects.steering {
            self.add_place(place, VECTOR_IN, SCALAR_IN);
        }
        let last = effects.sources.len().wrapping_sub(1);
        let is_sparse =
            matches!(instruction.meaning(), Meaning::Matrix(Shape { sparse: true, .. }))
                || matches!(instruction.meaning(), Meaning::WaveMatrix(shape) if shape.sparse);
        for (position, &place) in effects.sources.iter().enumerate() {
            let vector = match position {
                _ if self.is(class::VMEM) => STORED,
                0 if effects.permutes => PERMUTED,
                _ if effects.permutes => UNPERMUTED,
                _ => 0,
            } | if position == 2 + usize::from(is_sparse) { ADDEND } else { FACTOR };
            let scalar = match form {
                Some(Form::MaskInOut) if position == last => CARRY,
                Some(Form::MaskIn | Form::VccIn) if position == last => MASK,
                _ if self.is(class::LANE_MOVE) && position == 1 => CONSTANT | LANE_SELECT,
                _ => CONSTANT,
            };
            self.add_place(place, VECTOR_IN | vector, SCALAR_IN | scalar);
        }
        if form == Some(Form::Swap) || self.is(class::PERMLANE) && effects.results.len() == 2 {
            effects.results.iter().for_each(|&place| self.add_place(place, VECTOR_IN, 0));
        }
        if self.is(class::VMEM | class::LDS) {
            self.classify_memory(instruction, effects);
        }
    }

    fn add_place(&mut self, place: Place, as_vector: u64, as_scalar: u64) {
        match place {
            Place::Scalar(VCCZ, _) => self.push(VCC.into(), 2, role::ZERO_FLAG),
            Place::Scalar(EXECZ, _) => self.push(EXEC.into(), 2, role::ZERO_FLAG),
            Place::Scalar(first, count) if usize::from(first) < SCALAR_COUNT => {
                self.push(first.into(), count, as_scalar);
            }
            _ if place.vectors().start >= V0 => {
                let Range { start, end } = place.vectors();
                let is_vgpr = start < A0 && as_vector & role::VECTOR_IN != 0;
                let roles = as_vector | if is_vgpr { role::VGPR_IN } else { 0 };
                match place {
                    Place::Half(_, high) if self.has_halves => {
                        self.push(VECTORS + 2 * start + u16::from(high), 1, roles)
                    }
                    _ => self.push(VECTORS + 2 * start, 2 * (end - start), roles),
                }
            }
            _ => {}
        }
    }

    fn classify_memory(&mut self, instruction: &Instruction, effects: &Effects) {
        let (is_exposed, is_global_share) = match &instruction.operands {
            Operands::Buffer(buffer) => {
                (!matches!(buffer.scalar_offset, Source::Scalar(number) if number != NULL), false)
            }
            Operands::Flat(_) => (true, false),
            Operands::Lds(lds) => (false, lds.global_share),
            _ => (false, false),
        };
        let stored: usize = effects.sources.iter().map(|it| it.vectors().len()).sum();
        if is_exposed && stored > 2 {
            self.classes |= class::WIDE_STORE;
        }
        let is_by_lane = matches!(instruction.meaning(), Meaning::Memory(MemoryOp::ByLane(_)));
        let is_flat = matches!(instruction.operands, Operands::Flat(_));
        if is_global_share || is_by_lane || is_flat && effects.issue == Some(Issue::IntoLds) {
            self.reads_m0();
        }
    }
}

/// Whether it is an SDWA instruction that writes part of a register, or `op_sel` picks the top half.
fn shifts_result(instruction: &Instruction) -> bool {
    const SDWA: u32 = 249;
    let Operands::Vector(operands) = &instruction.operands else { return false };
    let is_sdwa = instruction.word >> 31 == 0 && instruction.word & 0x1FF == SDWA;
    operands.output.place.is_some() && (is_sdwa || operands.select & 8 != 0)
}

/// How many passes of four cycles a product takes.
fn passes(pipeline: Pipeline, shape: Shape, instruction: &Instruction) -> u8 {
    let full = shape.size as u8 / 2;
    match (shape.a, &instruction.operands) {
        (Element::F64, _) if shape.size == 4 => 4,
        (Element::F64, _) if pipeline == Pipeline::Cdna4 => 16,
        (Element::F32 | Element::F64, _) => full,
        _ if shape.blocks > 1 || matches!(pipeline, Pipeline::Cdna1 | Pipeline::Cdna2) => full,
        // Formats 0 and 1 have eight bits, and take twice as long as the narrower ones.
        (_, Operands::Matrix(operands))
            if matches!(instruction.meaning(), Meaning::ScaledMatrix(_))
                && operands.cbsz.min(operands.blgp) < 2 =>
        {
            full
        }
        _ => full / 2,
    }
}
