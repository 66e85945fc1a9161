//! The symbols that modules share, and where group and private variables go.

use std::collections::BTreeMap;
use std::sync::Arc;

use doorbell::code_object::brig::{Declaration, Declared, Kernargs, Module, segment};
use doorbell::{KernelObject, KernelSymbol, Result};

use super::{FINALIZATION_FAILED, SYMBOL_MISMATCH, refusal};

/// The most that 32-bit offsets reach, over a work-group of 1,024.
const MAX_SEGMENT: u64 = 1 << 21;

/// A name at module scope.
pub(super) struct Global {
    /// The definition, if any module has one.
    pub(super) declaration: Declaration,
    /// Its name in the library. Its own might be that of a C function, or not be one at all.
    pub(super) native: String,
    /// The bytes of group and private memory that a kernel has.
    segments: Segments,
}

/// What the modules of a program declare at module scope, by the names that HSA looks up.
pub(super) struct Symbols {
    pub(super) globals: BTreeMap<String, Global>,
    /// The offset of each group variable, by its module and the offset of its directive.
    group_offsets: BTreeMap<(usize, u32), u64>,
    /// `gccbrig` gives every private variable of the program its own place. This is room for all.
    pub(super) private_room: u64,
}

#[derive(Clone, Copy, Default)]
struct Segments {
    group: u64,
    private: u64,
}

impl Segments {
    /// Returns the offset of a group variable.
    fn place(&mut self, declaration: &Declaration) -> Result<Option<u64>> {
        let Declared::Variable(variable) = declaration.what else { return Ok(None) };
        let end = match variable.segment {
            segment::GROUP => &mut self.group,
            segment::PRIVATE | segment::SPILL => &mut self.private,
            _ => return Ok(None),
        };
        let offset = end.next_multiple_of(variable.alignment.into());
        *end = offset.saturating_add(variable.size);
        if *end > MAX_SEGMENT {
            let name = &declaration.name;
            let message =
                format!("`{name}` takes its segment past the limit of {MAX_SEGMENT} bytes");
            return Err(refusal(FINALIZATION_FAILED, message));
        }
        Ok((variable.segment == segment::GROUP).then_some(offset))
    }
}

/// `&name`, or `&module::&name` for a symbol that is not declared `prog`.
pub(super) fn full_name(module: &Module, declaration: &Declaration) -> String {
    match declaration.program_linkage {
        true => declaration.name.clone(),
        false => format!("{}::{}", module.name, declaration.name),
    }
}

fn agree(one: &Declared, other: &Declared) -> bool {
    let layout =
        |it: &Kernargs| it.arguments.iter().map(|it| (it.offset, it.size)).collect::<Vec<_>>();
    match (one, other) {
        (Declared::Kernel(one), Declared::Kernel(other)) => layout(one) == layout(other),
        (Declared::Variable(one), Declared::Variable(other)) => {
            one.segment == other.segment
                && (one.size == other.size || one.size.min(other.size) == 0)
        }
        _ => one == other,
    }
}

impl Symbols {
    /// Matches declarations with definitions.
    pub(super) fn collect(modules: &[Arc<Module>]) -> Result<BTreeMap<String, Global>> {
        let mut globals = BTreeMap::<_, Global>::new();
        for module in modules {
            for declaration in module.declarations.iter().filter(|it| it.owner.is_none()) {
                let name = full_name(module, declaration);
                let Some(known) = globals.get_mut(&name) else {
                    let plain = declaration.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                    let native = format!("hsail{}{plain}", globals.len());
                    let (declaration, segments) = (declaration.clone(), Segments::default());
                    globals.insert(name, Global { declaration, native, segments });
                    continue;
                };
                if !agree(&known.declaration.what, &declaration.what) {
                    return Err(refusal(
                        SYMBOL_MISMATCH,
                        format!("the declarations of `{name}` differ"),
                    ));
                } else if declaration.defined && known.declaration.defined {
                    return Err(refusal(SYMBOL_MISMATCH, format!("`{name}` is defined twice")));
                } else if declaration.defined {
                    known.declaration = declaration.clone();
                }
            }
        }
        Ok(globals)
    }

    /// Variables of modules and functions come first, and then those of whichever kernel runs.
    pub(super) fn link(modules: &[Arc<Module>]) -> Result<Self> {
        let mut globals = Self::collect(modules)?;
        let (mut shared, mut shared_offsets) = (Segments::default(), BTreeMap::new());
        for (name, global) in &globals {
            shared_offsets.insert(name.clone(), shared.place(&global.declaration)?);
        }
        let (mut group_offsets, mut private_room) = (BTreeMap::new(), 0_u64);
        for kernels in [false, true] {
            for (index, module) in modules.iter().enumerate() {
                for declaration in &module.declarations {
                    let owner = declaration.owner.map(|owner| &module.declarations[owner]);
                    let kernel = owner.filter(|it| matches!(it.what, Declared::Kernel(_)));
                    if kernel.is_some() != kernels {
                        continue;
                    }
                    let global = kernel.and_then(|it| globals.get_mut(&full_name(module, it)));
                    let offset = match (global, owner) {
                        (Some(kernel), _) => kernel.segments.place(declaration)?,
                        (None, Some(_)) => shared.place(declaration)?,
                        (None, None) => shared_offsets[&full_name(module, declaration)],
                    };
                    group_offsets
                        .extend(offset.map(|offset| ((index, declaration.offset), offset)));
                    if let Declared::Variable(variable) = declaration.what
                        && matches!(variable.segment, segment::PRIVATE | segment::SPILL)
                    {
                        private_room += variable.size + u64::from(variable.alignment);
                    }
                }
            }
            if !kernels {
                globals.values_mut().for_each(|global| global.segments = shared);
            }
        }
        if private_room > MAX_SEGMENT {
            let message =
                format!("its private variables are past the limit of {MAX_SEGMENT} bytes");
            return Err(refusal(FINALIZATION_FAILED, message));
        }
        Ok(Self { globals, group_offsets, private_room })
    }

    pub(super) fn group_offset(&self, module: usize, directive: u32) -> Option<u64> {
        self.group_offsets.get(&(module, directive)).copied()
    }
}

impl Global {
    /// What a launch must know, if this is a kernel.
    pub(super) fn kernel(&self) -> Option<KernelSymbol> {
        let mut kernel = KernelSymbol::from_brig(&self.declaration, KernelObject::NULL)?;
        kernel.group_segment_size = self.segments.group as u32;
        kernel.private_segment_size = self.segments.private as u32;
        Some(kernel)
    }
}
