//! The names that a code object defines.

use object::elf;
use object::read::elf::Sym;

use crate::Error;
use crate::elf::{Elf, LE};

/// A kernel or variable that an HSA executable exposes once the code object is loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol {
    /// Its name; a kernel's ends in `.kd`.
    pub name: String,
    /// What it is.
    pub kind: SymbolKind,
    /// Where it is in the loaded image; for a kernel, where the descriptor is.
    pub offset: u64,
    /// Its size in bytes. It lies within the image.
    pub size: u64,
}

/// What a [`Symbol`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SymbolKind {
    /// A kernel's descriptor.
    Kernel,
    /// A variable in global memory.
    Variable,
}

/// The instructions of a kernel or of a function that kernels call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// Its name. C++ names are mangled.
    pub name: String,
    /// Where it starts in the loaded image.
    pub offset: u64,
    /// Its size in bytes, which assembly may leave at 0. It lies within the image.
    pub size: u64,
}

/// Each list is in order of offset.
pub(crate) struct Definitions {
    pub(crate) symbols: Vec<Symbol>,
    /// The variables among those, and the ones that are not exposed.
    pub(crate) variables: Vec<Symbol>,
    pub(crate) functions: Vec<Function>,
    /// Whether they come from the dynamic table, for want of the full one.
    pub(crate) stripped: bool,
}

impl Definitions {
    pub(crate) fn read(file: &Elf<'_>, image_size: u64) -> Result<Self, Error> {
        let mut table = file.symbols(elf::SHT_SYMTAB)?;
        let stripped = table.is_empty();
        if stripped {
            table = file.symbols(elf::SHT_DYNSYM)?;
        }
        let (mut symbols, mut variables, mut functions) = (Vec::new(), Vec::new(), Vec::new());
        for entry in table.iter() {
            let function = entry.st_type() == elf::STT_FUNC;
            let object = entry.st_type() == elf::STT_OBJECT;
            let exported = object && entry.st_bind() != elf::STB_LOCAL;
            let placed =
                ![elf::SHN_UNDEF, elf::SHN_ABS, elf::SHN_COMMON].contains(&entry.st_shndx(LE));
            if !(placed && (function || object)) {
                continue;
            }
            let name = file.symbol_name(&table, entry)?;
            let (offset, size) = (entry.st_value(LE), entry.st_size(LE));
            if offset.saturating_add(size) > image_size {
                if !function && !exported {
                    continue;
                }
                return Err(Error::Malformed(format!("symbol {name:?} lies outside the image")));
            }
            if function {
                functions.push(Function { name, offset, size });
            } else {
                let kind =
                    if name.ends_with(".kd") { SymbolKind::Kernel } else { SymbolKind::Variable };
                let symbol = Symbol { name, kind, offset, size };
                variables
                    .extend((kind == SymbolKind::Variable && size > 0).then(|| symbol.clone()));
                symbols.extend(exported.then_some(symbol));
            }
        }
        symbols.sort_by_key(|symbol| symbol.offset);
        variables.sort_by_key(|symbol| symbol.offset);
        functions.sort_by_key(|function| function.offset);
        Ok(Self { symbols, variables, functions, stripped })
    }

    pub(crate) fn function_at(&self, offset: u64) -> Option<&Function> {
        let before = self.functions.partition_point(|f| f.offset <= offset);
        let function = self.functions[..before].last()?;
        (function.size == 0 || offset - function.offset < function.size).then_some(function)
    }
}
