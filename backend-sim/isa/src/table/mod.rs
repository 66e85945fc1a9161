//! The opcode table: each opcode's number, name and meaning, once, for both targets.

/// One row for each [`function!`](crate::exec::lanes::function), with any traits in brackets.
macro_rules! vector_rows {
    ($rows:ident, $encoding:ident: $(
        $number:literal $name:literal $([$($with:ident $(($argument:expr))?),*])? $($how:ident)+
        |$($operand:tt: $type:ty),*| -> $result:ty $body:block
    )*) => {$(
        $rows
            .vector($encoding, $number, $name,
                function!($($how)+ |$($operand: $type),*| -> $result $body))
            $($(.$with($($argument)?))*)?;
    )*};
}

mod compare;
mod float;
mod integer;
mod matrix;
mod memory;
mod scalar;

use std::sync::LazyLock;

use crate::exec::lanes::{Function, Type};
use crate::exec::matrix::Shape;
use crate::op::Handlers;
use crate::{Accuracy, Target};

pub(crate) use memory::MemoryOp;
pub(crate) use scalar::Control;

/// An upper bound on the number of rows.
pub(crate) const CAPACITY: usize = 1344;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Sop2,
    Sopk,
    Sop1,
    Sopc,
    Sopp,
    Smem,
    Vop2,
    Vop1,
    Vopc,
    Vop3,
    Vop3p,
    Ds,
    Flat,
    Scratch,
    Global,
    Mubuf,
    Mtbuf,
}

const ENCODING_NAMES: [&str; 17] = [
    "SOP2", "SOPK", "SOP1", "SOPC", "SOPP", "SMEM", "VOP2", "VOP1", "VOPC", "VOP3", "VOP3P", "DS",
    "FLAT", "SCRATCH", "GLOBAL", "MUBUF", "MTBUF",
];

impl Encoding {
    pub(crate) fn name(self) -> &'static str {
        ENCODING_NAMES[self as usize]
    }
}

/// The targets that have an opcode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Targets {
    Both,
    Only(Target),
}

impl Targets {
    pub(crate) fn has(self, target: Target) -> bool {
        !matches!(self, Self::Only(only) if !only.is(target))
    }
}

pub(crate) struct Opcode {
    /// The row's position in the table.
    pub(crate) id: u16,
    pub(crate) name: String,
    pub(crate) encoding: Encoding,
    pub(crate) number: u16,
    pub(crate) targets: Targets,
    pub(crate) meaning: Meaning,
}

pub(crate) enum Meaning {
    Scalar(ScalarAlu),
    Control(Control),
    Vector(VectorAlu),
    Matrix(Shape),
    Memory(MemoryOp),
    /// A hint with no effect on results.
    Nothing,
    /// Valid, but only of use to graphics, debuggers or trap handlers.
    Unsupported,
}

pub(crate) struct ScalarAlu {
    pub(crate) result: Type,
    pub(crate) sources: [Type; 2],
    pub(crate) handlers: Handlers,
}

pub(crate) struct VectorAlu {
    pub(crate) function: Function,
    pub(crate) form: Form,
    /// A 16-bit result leaves the register's other half alone, where older opcodes clear it.
    pub(crate) keeps_half: bool,
    /// Denormals are flushed whatever the mode says.
    pub(crate) flushes: bool,
    pub(crate) approximate: bool,
}

/// Where a vector instruction finds operands that its encoding does not spell out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    /// The last source is the destination.
    Accumulate,
    /// The second source is a literal.
    LiteralFactor,
    /// The third source is a literal.
    LiteralAddend,
    /// Writes a lane mask, and perhaps `EXEC`, in place of a vector.
    Compare {
        predicate: u8,
        sets_exec: bool,
    },
    /// Also reads a lane mask.
    MaskIn,
    /// Also writes a lane mask.
    MaskOut,
    MaskInOut,
    /// Also reads `VCC`, in either encoding.
    VccIn,
    /// Writes a scalar register from one lane.
    ReadLane,
    WriteLane,
    Swap,
    /// A move whose source, destination or both are accumulator registers.
    Accumulator {
        from: bool,
        to: bool,
    },
    /// The function applies to the low and to the high half of each operand.
    Packed,
    PackedAccumulate,
    PackedMove,
    /// A dot product of packed operands.
    Dot,
    /// Sources are each single or half precision; so is the result, in the given half.
    Mixed {
        half: Option<bool>,
    },
    /// The result replaces one byte of the destination.
    ByteResult,
}

impl VectorAlu {
    /// Whether the opcode has no VOP3 form.
    pub(crate) fn short_only(&self) -> bool {
        use Form::*;
        let reads_first = self.form == ReadLane && self.function.sources[1] == Type::None;
        reads_first
            || matches!(
                self.form,
                LiteralFactor | LiteralAddend | Swap | PackedAccumulate | Accumulator { .. }
            )
    }
}

impl Opcode {
    pub(crate) fn always_has_literal(&self) -> bool {
        match &self.meaning {
            Meaning::Vector(alu) => matches!(alu.form, Form::LiteralFactor | Form::LiteralAddend),
            Meaning::Control(control) => matches!(control, Control::SetRegister { literal: true }),
            _ => false,
        }
    }

    pub(crate) fn accuracy(&self) -> Accuracy {
        match &self.meaning {
            Meaning::Vector(alu) if alu.approximate => Accuracy::Approximate,
            Meaning::Matrix(shape) if shape.is_float() => Accuracy::Approximate,
            _ => Accuracy::Exact,
        }
    }

    fn only(&mut self, target: Target) -> &mut Self {
        self.targets = Targets::Only(target);
        self
    }

    fn gfx90a(&mut self) -> &mut Self {
        self.only(Target::Gfx90a)
    }

    fn gfx942(&mut self) -> &mut Self {
        self.only(Target::Gfx942)
    }

    fn edit(&mut self, change: impl FnOnce(&mut VectorAlu)) -> &mut Self {
        if let Meaning::Vector(alu) = &mut self.meaning {
            change(alu);
        }
        self
    }

    fn form(&mut self, form: Form) -> &mut Self {
        self.edit(|alu| alu.form = form)
    }

    fn keeps_half(&mut self) -> &mut Self {
        self.edit(|alu| alu.keeps_half = true)
    }

    fn flushes(&mut self) -> &mut Self {
        self.edit(|alu| alu.flushes = true)
    }

    fn approximate(&mut self) -> &mut Self {
        self.edit(|alu| alu.approximate = true)
    }
}

/// Collects rows.
#[derive(Default)]
struct Rows(Vec<Opcode>);

impl Rows {
    #[inline(never)]
    fn add(
        &mut self,
        encoding: Encoding,
        number: u16,
        name: &str,
        meaning: Meaning,
    ) -> &mut Opcode {
        let id = self.0.len();
        assert!(id < CAPACITY);
        let (name, targets) = (name.to_owned(), Targets::Both);
        self.0.push(Opcode { id: id as u16, name, encoding, number, targets, meaning });
        &mut self.0[id]
    }

    #[inline(never)]
    fn vector(
        &mut self,
        encoding: Encoding,
        number: u16,
        name: &str,
        function: Function,
    ) -> &mut Opcode {
        let form = Form::Plain;
        let alu =
            VectorAlu { function, form, keeps_half: false, flushes: false, approximate: false };
        self.add(encoding, number, name, Meaning::Vector(alu))
    }
}

struct Table {
    rows: Vec<Opcode>,
    /// Row ids by target, encoding and number.
    index: [[Vec<Option<u16>>; ENCODING_NAMES.len()]; 2],
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut rows = Rows::default();
    scalar::add(&mut rows);
    integer::add(&mut rows);
    float::add(&mut rows);
    compare::add(&mut rows);
    matrix::add(&mut rows);
    memory::add(&mut rows);
    let mut table = Table { rows: rows.0, index: Default::default() };
    for row in &table.rows {
        for target in Target::ALL.into_iter().filter(|&target| row.targets.has(target)) {
            let ids =
                &mut table.index[usize::from(target.is(Target::Gfx942))][row.encoding as usize];
            ids.resize(ids.len().max(usize::from(row.number) + 1), None);
            let earlier = ids[usize::from(row.number)].replace(row.id);
            debug_assert!(earlier.is_none(), "{} has a number that is taken", row.name);
        }
    }
    table
});

pub(crate) fn all() -> &'static [Opcode] {
    &TABLE.rows
}

pub(crate) fn find(target: Target, encoding: Encoding, number: u32) -> Option<&'static Opcode> {
    let id = (*TABLE.index[usize::from(target.is(Target::Gfx942))][encoding as usize]
        .get(number as usize)?)?;
    Some(&TABLE.rows[usize::from(id)])
}
