//! Why a file cannot be read or linked.

/// Why a file cannot be read or linked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not an ELF file.
    #[error("not a code object: it does not start with an ELF header")]
    NotElf,
    /// A bundle was given where one code object is needed; [`extract`](crate::extract) opens it.
    #[error("this is an offload bundle, not a code object: extract the one for the device first")]
    Bundled,
    /// The ELF file is for another machine or operating system.
    #[error("not a code object: the ELF file is not for amdgcn-amd-amdhsa")]
    NotAmdgpu,
    /// The ELF file is not a shared object.
    #[error("the code object is not linked: pass it through `ld.lld -shared`")]
    NotLinked,
    /// The code object's version is outside 3 to 6.
    #[error("code object v{0} is not supported: v3 to v6 are")]
    UnsupportedVersion(u16),
    /// The ELF flags hold a processor number that is not known, and no metadata names it.
    #[error("the code object is for an unknown processor (number {0:#x})")]
    UnknownProcessor(u8),
    /// The text is not a target name.
    #[error("{0:?} is not a target name such as \"gfx90a\" or \"gfx90a:sramecc+:xnack-\"")]
    InvalidTarget(String),
    /// The named part runs past the end of the file.
    #[error("the file is truncated: it ends before the end of its {0}")]
    Truncated(&'static str),
    /// The file contradicts itself or its format.
    #[error("the file is malformed: {0}")]
    Malformed(String),
    /// The kernel metadata cannot be read.
    #[error("the kernel metadata is malformed: {0}")]
    Metadata(String),
    /// A compressed bundle cannot be decompressed.
    #[error("the compressed bundle cannot be read: {0}")]
    Compression(String),
    /// The input is past one of the [`limits`](crate::limits).
    #[error("the {what} takes {size} bytes, and the limit is {limit}")]
    TooLarge {
        /// What is too large.
        what: &'static str,
        /// Its size in bytes.
        size: u64,
        /// The most that is accepted.
        limit: u64,
    },
    /// The host could not provide this many bytes.
    #[error("out of memory: {0} bytes are needed")]
    OutOfMemory(u64),
    /// A dynamic relocation has a type that HSA loaders do not apply.
    #[error("relocation type {0} is not supported")]
    UnsupportedRelocation(u32),
    /// The code refers to a symbol that nothing defines.
    #[error("undefined symbol {0:?}")]
    UndefinedSymbol(String),
}

impl Error {
    pub(crate) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }
}
