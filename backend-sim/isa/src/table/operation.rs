//! What one row of the table can say about an operation.

use rustc_hash::FxHashMap;

use crate::arch::Scope;
use crate::base::lane::Type;
use crate::exec::gws::GlobalSync;
use crate::instruction::atomic::Atomic;
use crate::instruction::conversion::Conversion;
use crate::instruction::effects::Rule;
use crate::instruction::image::ImageOp;
use crate::instruction::matrix::{Element, Shape, WaveShape};
use crate::instruction::transfer::{Action, Part};
use crate::state::op::{Function, Handlers, Terms};

/// One row for each [`function!`], with any traits in brackets.
macro_rules! vector_rows {
    ($rows:ident: $(
        $name:literal $([$($with:ident $(($argument:expr))?),*])? $($how:ident)+
        |$($operand:tt: $type:ty),*| -> $result:ty $body:block
    )*) => {$(
        $rows
            .vector($name, function!($($how)+ |$($operand: $type),*| -> $result $body))
            $($(.$with($($argument)?))*)?;
    )*};
}
pub(crate) use vector_rows;

/// How closely the emulator can follow an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Accuracy {
    /// The instruction set defines every bit of the result, NaN payloads aside.
    Exact,
    /// Hardware's last bits are not documented: transcendentals, and sums inside matrix and dot
    /// products.
    Approximate,
}

pub(crate) struct Operation {
    pub(crate) meaning: Meaning,
    pub(crate) rule: Rule,
    /// A minimum, maximum or median.
    picks: bool,
    /// It writes `EXEC` without naming it.
    pub(crate) sets_exec: bool,
}

pub(crate) enum Meaning {
    Scalar(ScalarAlu),
    Control(Control),
    Vector(VectorAlu),
    /// Vector arithmetic, done once on scalar registers.
    Uniform(VectorAlu),
    Matrix(Shape),
    /// A matrix product whose operands' formats are modifiers.
    ScaledMatrix(Shape),
    WaveMatrix(WaveShape),
    Memory(MemoryOp),
    /// A hint with no effect on results.
    Nothing,
    /// Valid, but not implemented.
    Unsupported,
}

pub(crate) struct ScalarAlu {
    pub(crate) result: Type,
    pub(crate) sources: [Type; 2],
    pub(crate) handlers: Handlers,
}

#[derive(Clone, Copy)]
pub(crate) struct VectorAlu {
    pub(crate) function: Function,
    pub(crate) form: Form,
    /// A 16-bit result leaves the register's other half alone, even on chips where most clear it.
    pub(crate) keeps_half: bool,
    pub(crate) denormals: Denormals,
    /// The mode that makes half-precision overflow saturate applies to it too.
    pub(crate) saturates_by_mode: bool,
    pub(crate) approximate: bool,
    pub(crate) linear: Option<Linear>,
}

/// The instructions with which compilers make an address from a base and an index.
#[derive(Clone, Copy)]
pub(crate) enum Linear {
    Move,
    SignedShiftRight,
    WideShiftLeft,
    WideShiftAdd,
    /// With a carry out.
    Add,
    AddWithCarry,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Denormals {
    ByMode,
    Flushed,
    Kept,
}

/// Where a vector instruction finds operands that its encoding does not spell out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    /// Copies its source, which needs no staging.
    Move,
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
    /// A dot product of packed operands. Only `pairs` of them take `op_sel` and `neg`.
    Dot {
        pairs: bool,
    },
    /// A dot product in which `neg` says whether a source is signed.
    DotOfEitherSign,
    /// Sources are each single or half precision; so is the result, in the given half.
    Mixed {
        half: Option<bool>,
    },
    /// The result replaces one byte of the destination.
    ByteResult,
    /// The source is one byte of its register.
    ByteSource,
    /// The source is the upper half of its register.
    HighHalf,
    /// Lanes read other lanes, and `op_sel` says what an inactive one gives.
    CrossLane,
    /// A move whose source, destination or both are offset by the field of `M0` at these bits.
    Relative {
        source: Option<u8>,
        dst: Option<u8>,
    },
    /// Any function of three bits, which the instruction lists.
    TruthTable,
    Convert(Conversion),
}

/// Scalar instructions that do more than compute a value.
#[derive(Clone, Copy)]
pub(crate) enum Control {
    /// A relative branch. The handler tests this register, if any, and jumps.
    Branch(Option<u8>, Handlers),
    Call,
    GetPc,
    SetPc,
    SwapPc,
    End,
    Barrier,
    /// The two halves of a barrier on gfx12.
    SignalBarrier {
        tells_first: bool,
    },
    AwaitBarrier,
    WaitFor(Awaited),
    Sleep,
    Message,
    /// A message that has an answer.
    Query {
        words: u8,
    },
    Trap,
    Halt,
    GetRegister,
    SetRegister {
        literal: bool,
    },
    /// Sets four bits of `MODE`.
    SetMode {
        lowest: u8,
    },
    /// A move whose source or destination is offset by `M0`.
    MoveRelative {
        source: bool,
        words: u8,
    },
    IndexingOn,
    IndexingOff,
    IndexingMode,
    SkipVector,
}

/// Which counters a wait's immediate counts.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    /// It has a field for each, as the architecture table says.
    Fields,
    Everything,
    Scalars,
    Lds,
    ScalarsAndLds,
    Loads,
    Stores,
    /// The first is in the high byte, and LDS in the low one.
    LoadsAndLds,
    StoresAndLds,
}

/// What a memory instruction does. Its encoding says how the address is formed.
#[derive(Clone, Copy)]
pub(crate) enum MemoryOp {
    /// Moves this many bytes for each lane, or for the wave.
    Move(Action, u8),
    /// As `Move`, through a buffer descriptor in scalar registers.
    ScalarBuffer(Action, u8),
    /// Two LDS moves, whose offsets count this many elements.
    Pair(Action, u8, u8),
    /// A move of a word for each lane, at consecutive addresses.
    ByLane(Action),
    /// A load whose result goes to LDS.
    IntoLds(Action, u8),
    /// A load of `bytes` for each lane, whose elements of `bits` are then transposed.
    Transposed {
        bits: u8,
        bytes: u8,
    },
    /// Converts this many components from or to a buffer's format.
    Formatted {
        store: bool,
        components: u8,
        part: Option<Part>,
    },
    Image(ImageOp),
    Swizzle,
    /// Each lane reads the lane that it names.
    Pull {
        fetches_inactive: bool,
    },
    /// Each lane writes the lane that it names.
    Push,
    /// Adds the number of active lanes to an LDS counter, or takes it away.
    Count(Atomic),
    GlobalSync(GlobalSync),
    Time,
    Cycles,
    /// Acts on the caches up to a scope. If the opcode has none, the cache bits give it.
    Cache {
        scope: Option<Scope>,
        invalidates: bool,
        writes_back: bool,
    },
}

impl VectorAlu {
    /// Whether it has SDWA and DPP forms.
    pub(crate) fn takes_lane_modifiers(&self) -> bool {
        use Form::*;
        !matches!(
            self.form,
            LiteralFactor
                | LiteralAddend
                | ReadLane
                | WriteLane
                | Swap
                | CrossLane
                | Accumulator { .. }
        )
    }
}

impl Operation {
    pub(crate) fn vector_alu(&self) -> Option<&VectorAlu> {
        match &self.meaning {
            Meaning::Vector(alu) | Meaning::Uniform(alu) => Some(alu),
            _ => None,
        }
    }

    /// Whether applying it to its own result gives something new again, as adding does.
    pub(crate) fn accumulates(&self) -> bool {
        !self.picks
            && matches!(self.rule, Rule::Compute { .. } | Rule::Packed | Rule::Scalar { .. })
    }

    pub(crate) fn always_has_literal(&self) -> bool {
        matches!(self.meaning, Meaning::Control(Control::SetRegister { literal: true }))
            || self
                .vector_alu()
                .is_some_and(|alu| matches!(alu.form, Form::LiteralFactor | Form::LiteralAddend))
    }

    pub(crate) fn accuracy(&self) -> Accuracy {
        let approximate = match &self.meaning {
            Meaning::Matrix(shape) | Meaning::ScaledMatrix(shape) => shape.is_float(),
            Meaning::WaveMatrix(shape) => shape.result != Element::I32,
            Meaning::Memory(MemoryOp::Image(op)) => op.has_sampler(),
            _ => self.vector_alu().is_some_and(|alu| alu.approximate),
        };
        if approximate { Accuracy::Approximate } else { Accuracy::Exact }
    }

    pub(super) fn rule(&mut self, rule: Rule) -> &mut Self {
        self.rule = rule;
        self
    }

    fn edit(&mut self, change: impl FnOnce(&mut VectorAlu)) -> &mut Self {
        if let Meaning::Vector(alu) = &mut self.meaning {
            change(alu);
        }
        self
    }

    /// Sets the form, and the rule that goes with it.
    pub(super) fn form(&mut self, form: Form) -> &mut Self {
        let rule = match form {
            Form::Move | Form::Accumulator { .. } => Rule::Copy(0),
            Form::ReadLane | Form::Swap | Form::CrossLane => Rule::Clean,
            Form::PackedMove => Rule::PackedMove,
            Form::Relative { .. } => Rule::Forget,
            Form::WriteLane => Rule::WriteLane,
            Form::MaskIn => Rule::Select,
            Form::TruthTable => Rule::Bits,
            Form::MaskInOut | Form::VccIn => Rule::Compute { masked: true, sets_exec: false },
            Form::Compare { sets_exec, .. } => Rule::Compute { masked: false, sets_exec },
            _ => self.rule,
        };
        self.rule(rule).edit(|alu| alu.form = form)
    }

    pub(super) fn keeps_half(&mut self) -> &mut Self {
        self.edit(|alu| alu.keeps_half = true)
    }

    pub(super) fn flushes(&mut self) -> &mut Self {
        self.edit(|alu| alu.denormals = Denormals::Flushed)
    }

    pub(super) fn keeps_denormals(&mut self) -> &mut Self {
        self.edit(|alu| alu.denormals = Denormals::Kept)
    }

    pub(super) fn saturates_by_mode(&mut self) -> &mut Self {
        self.edit(|alu| alu.saturates_by_mode = true)
    }

    pub(super) fn rounds(&mut self, terms: Terms) -> &mut Self {
        self.edit(|alu| alu.function.terms = Some(terms))
    }

    pub(super) fn quiets(&mut self) -> &mut Self {
        self.edit(|alu| alu.function.quiets = true)
    }

    pub(super) fn linear(&mut self, linear: Linear) -> &mut Self {
        self.edit(|alu| alu.linear = Some(linear))
    }

    pub(super) fn approximate(&mut self) -> &mut Self {
        self.edit(|alu| alu.approximate = true)
    }
}

/// Operations by name.
#[derive(Default)]
pub(crate) struct Rows(FxHashMap<String, Box<Operation>>);

impl Rows {
    pub(super) fn get(&self, name: &str) -> &Operation {
        self.0.get(name).unwrap_or_else(|| panic!("no operation is named {name}"))
    }

    #[inline(never)]
    pub(super) fn add(&mut self, name: &str, meaning: Meaning) -> &mut Operation {
        debug_assert!(!self.0.contains_key(name), "two operations are named {name}");
        let rule = match meaning {
            Meaning::Scalar(_) => Rule::Scalar { reads_scc: false, sets_scc: true },
            Meaning::Vector(_) => Rule::Compute { masked: false, sets_exec: false },
            _ => Rule::Clean,
        };
        let picks = ["_min", "_max", "_med3"].iter().any(|word| name.contains(word));
        let sets_exec = name.contains("_saveexec_") || name.contains("_wrexec_");
        self.0.entry(name.into()).or_insert(Box::new(Operation { meaning, rule, picks, sets_exec }))
    }

    #[inline(never)]
    pub(super) fn vector(&mut self, name: &str, function: Function) -> &mut Operation {
        let alu = VectorAlu {
            function,
            form: Form::Plain,
            keeps_half: false,
            denormals: Denormals::ByMode,
            saturates_by_mode: false,
            approximate: false,
            linear: None,
        };
        self.add(name, Meaning::Vector(alu))
    }
}
