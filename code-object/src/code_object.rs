//! One parsed code object.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use object::read::elf::FileHeader;

use crate::arrays::{Array, Arrays};
use crate::elf::{self, Elf, LE};
use crate::image::Layout;
use crate::metadata::{KernelEntry, Metadata};
use crate::places::{AllPlaces, Places};
use crate::source::DebugInfo;
use crate::symbol::Definitions;
use crate::{
    Descriptor, Error, Function, Kernel, Segment, SourceLocation, Symbol, SymbolKind, Target,
    bundle, demangle, limits,
};

/// A linked AMDGPU ELF file, checked and indexed. Clones share one copy of it.
#[derive(Clone)]
pub struct CodeObject(Arc<Parsed>);

struct Parsed {
    bytes: Vec<u8>,
    target: Target,
    version: u8,
    layout: Layout,
    definitions: Definitions,
    kernels: Vec<Kernel>,
    kernel_by_name: HashMap<String, usize>,
    debug_info: OnceLock<Option<DebugInfo>>,
    arrays: OnceLock<Option<Arrays>>,
    places: OnceLock<Option<AllPlaces>>,
}

impl CodeObject {
    /// Checks and copies a code object. For a bundle or a host program, use
    /// [`extract`](crate::extract).
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        if bundle::is_bundle(bytes) {
            return Err(Error::Bundled);
        }
        let header = elf::device_header(bytes)?;
        limits::check("code object", bytes.len() as u64, limits::MAX_FILE_SIZE)?;
        let version = match u16::from(header.e_ident.abi_version) + 2 {
            version @ 3..=6 => version as u8,
            other => return Err(Error::UnsupportedVersion(other)),
        };
        let file = Elf::parse(bytes)?;
        let layout = Layout::read(&file)?;
        let definitions = Definitions::read(&file, layout.size)?;

        let mut entries = HashMap::new();
        let mut named_target = None;
        for note in file.metadata_notes()? {
            let metadata = Metadata::parse(note)?;
            named_target = named_target.or(metadata.target);
            entries.extend(metadata.kernels.into_iter().map(|k| (k.symbol.clone(), k)));
        }
        let target = match Target::from_elf_flags(header.e_flags(LE).0, version) {
            // A processor newer than this crate still has its name in the metadata.
            Err(error @ Error::UnknownProcessor(_)) => {
                named_target.and_then(|name| name.parse().ok()).ok_or(error)?
            }
            other => other?,
        };

        let symbols = definitions.symbols.iter().filter(|s| s.kind == SymbolKind::Kernel);
        let kernels = symbols
            .map(|symbol| read_kernel(bytes, &layout, symbol, entries.remove(&symbol.name)))
            .collect::<Result<Vec<_>, _>>()?;
        let kernel_by_name = kernels.iter().map(|k| k.name.clone()).zip(0..).collect();

        let mut copy = limits::zeroed(bytes.len() as u64)?;
        copy.copy_from_slice(bytes);
        Ok(Self(Arc::new(Parsed {
            bytes: copy,
            target,
            version,
            layout,
            definitions,
            kernels,
            kernel_by_name,
            debug_info: OnceLock::new(),
            arrays: OnceLock::new(),
            places: OnceLock::new(),
        })))
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// What the code was compiled for.
    pub fn target(&self) -> &Target {
        &self.0.target
    }

    /// The code object version, from 3 to 6.
    pub fn version(&self) -> u8 {
        self.0.version
    }

    /// Every kernel, in order of descriptor offset.
    pub fn kernels(&self) -> &[Kernel] {
        &self.0.kernels
    }

    /// The kernel with this name, given without `.kd`.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        Some(&self.0.kernels[*self.0.kernel_by_name.get(name)?])
    }

    /// The kernels and variables that ROCr's loader exposes, in order of offset.
    ///
    /// ROCr reads only the full symbol table, so a stripped file has none, though
    /// [`kernels`](Self::kernels) still lists its kernels.
    pub fn symbols(&self) -> &[Symbol] {
        let definitions = &self.0.definitions;
        if definitions.stripped { &[] } else { &definitions.symbols }
    }

    /// The code of every kernel and function, in order of offset.
    pub fn functions(&self) -> &[Function] {
        &self.0.definitions.functions
    }

    /// Bytes of memory that the loaded image takes.
    pub fn image_size(&self) -> u64 {
        self.0.layout.size
    }

    /// The parts of the image, in order of offset. They do not overlap.
    pub fn segments(&self) -> &[Segment] {
        &self.0.layout.segments
    }

    /// The image as it must be at address `base`: zero-filled, with relocations applied.
    ///
    /// `resolve` gives the address of each symbol that the code uses and does not define.
    pub fn link(&self, base: u64, resolve: &dyn Fn(&str) -> Option<u64>) -> Result<Vec<u8>, Error> {
        self.0.layout.link(&Elf::parse(self.bytes())?, base, resolve)
    }

    /// Passes `patch` what [`link`](Self::link) would change, with its offset. This is an internal.
    #[doc(hidden)]
    pub fn relocate(
        &self,
        base: u64,
        resolve: &dyn Fn(&str) -> Option<u64>,
        patch: &mut dyn FnMut(u64, &[u8]),
    ) -> Result<(), Error> {
        self.0.layout.relocate(&Elf::parse(self.bytes())?, base, resolve, patch)
    }

    /// Every variable in global memory, static ones too, in order of offset. This is an internal.
    #[doc(hidden)]
    pub fn variables(&self) -> &[Symbol] {
        &self.0.definitions.variables
    }

    /// Whether it was built with debug information. This is an internal.
    #[doc(hidden)]
    pub fn has_debug_info(&self) -> bool {
        Elf::parse(self.bytes()).is_ok_and(|file| file.section_named(".debug_info").is_some())
    }

    /// The array that `name` means in a demangled function. This is an internal.
    #[doc(hidden)]
    pub fn array(&self, function: &str, name: &str) -> Option<&Array> {
        let arrays = self.0.arrays.get_or_init(|| Some(Arrays::read(&self.debug_info()?.dwarf)));
        arrays.as_ref()?.find(function, name)
    }

    /// Where a kernel's own variables lie, as far as debug information tells. This is an internal.
    #[doc(hidden)]
    pub fn places(&self, kernel: &Kernel) -> Places {
        let all = self.0.places.get_or_init(|| Some(AllPlaces::read(&self.debug_info()?.dwarf)));
        let size = kernel.group_segment_size.into();
        all.as_ref().map(|all| all.of(kernel.entry_offset(), size)).unwrap_or_default()
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        self.0.debug_info.get_or_init(|| DebugInfo::read(self.bytes())).as_ref()
    }

    /// The major version of the oldest clang that compiled any of it. This is an internal.
    #[doc(hidden)]
    pub fn oldest_clang(&self) -> Option<u32> {
        let comment = self.comment()?;
        let versions = comment.split("clang version ").skip(1);
        versions.filter_map(|version| version.split('.').next()?.parse().ok()).min()
    }

    /// Whether GCC compiled any of it. This is an internal.
    #[doc(hidden)]
    pub fn is_from_gcc(&self) -> bool {
        self.comment().is_some_and(|it| it.contains("GCC:"))
    }

    fn comment(&self) -> Option<String> {
        let file = Elf::parse(self.bytes()).ok()?;
        Some(String::from_utf8_lossy(file.contents(file.section_named(".comment")?).ok()?).into())
    }

    /// Where the instruction at `offset` in the image came from, innermost inlined frame first.
    ///
    /// Without debug information this is the function's name alone, and outside every function
    /// it is empty. Debug information is read at the first call.
    pub fn locate(&self, offset: u64) -> Vec<SourceLocation> {
        if offset >= self.image_size() {
            return Vec::new();
        }
        let mut frames = self.debug_info().map(|d| d.frames(offset)).unwrap_or_default();
        if let Some(function) = self.0.definitions.function_at(offset) {
            if frames.is_empty() {
                frames.push(SourceLocation::default());
            }
            if let Some(outermost) = frames.last_mut() {
                outermost.function.get_or_insert_with(|| demangle(&function.name));
            }
        }
        frames
    }
}

impl fmt::Debug for CodeObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CodeObject")
            .field("target", &format_args!("{}", self.target()))
            .field("version", &self.version())
            .field("kernels", &self.kernels().len())
            .finish_non_exhaustive()
    }
}

fn read_kernel(
    bytes: &[u8],
    layout: &Layout,
    symbol: &Symbol,
    metadata: Option<KernelEntry>,
) -> Result<Kernel, Error> {
    let name = symbol.name.strip_suffix(".kd").unwrap_or(&symbol.name);
    let descriptor = layout
        .file_bytes(bytes, symbol.offset)
        .and_then(<[u8]>::first_chunk)
        .ok_or_else(|| Error::Malformed(format!("kernel {name:?} has no descriptor")))?;
    let mut kernel =
        Kernel::from_descriptor(name, Descriptor::from_bytes(*descriptor), symbol.offset);
    limits::check("kernarg segment", kernel.kernarg_size.into(), limits::MAX_KERNARG_SIZE)?;
    if let Some(metadata) = metadata {
        metadata.describe(&mut kernel)?;
    }
    Ok(kernel)
}
