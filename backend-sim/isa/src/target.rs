//! The chips whose code can be run.

use std::fmt;

/// An instruction set that the emulator implements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// CDNA 2: MI210 and MI250.
    Gfx90a,
    /// CDNA 3: MI300.
    Gfx942,
}

impl Target {
    /// Every target.
    pub const ALL: [Self; 2] = [Self::Gfx90a, Self::Gfx942];

    /// Looks up a processor name. Feature suffixes such as `:xnack-` are ignored.
    pub fn from_name(name: &str) -> Option<Self> {
        let processor = name.split(':').next()?;
        Self::ALL.into_iter().find(|t| t.name() == processor)
    }

    /// LLVM's name for the processor.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gfx90a => "gfx90a",
            Self::Gfx942 => "gfx942",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
