//! The chips whose code can be run, and how they differ.

use std::fmt;

/// What varies between chips. The fields follow LLVM's subtarget features.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Arch {
    name: &'static str,
    /// A single-precision atomic add on global memory flushes denormals.
    pub(crate) atomic_add_flushes: bool,
    /// Matrix and dot products of 16-bit floats flush denormal operands and results.
    pub(crate) half_products_flush: bool,
}

/// A chip that the emulator implements, with its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub(crate) arch: &'static Arch,
    /// With error correction on, registers are written whole, so a D16 load clears the other half.
    pub(crate) sram_ecc: bool,
}

#[expect(non_upper_case_globals)]
impl Target {
    /// CDNA 2: MI210 and MI250.
    pub const Gfx90a: Self = Self {
        arch: &Arch { name: "gfx90a", atomic_add_flushes: true, half_products_flush: true },
        sram_ecc: true,
    };
    /// CDNA 3: MI300.
    pub const Gfx942: Self = Self {
        arch: &Arch { name: "gfx942", atomic_add_flushes: false, half_products_flush: false },
        sram_ecc: true,
    };
    /// Every target.
    pub const ALL: [Self; 2] = [Self::Gfx90a, Self::Gfx942];

    /// Looks up a name such as `gfx90a:sramecc-:xnack-`. SRAM ECC is on unless the name turns it off.
    pub fn from_name(name: &str) -> Option<Self> {
        let mut parts = name.split(':');
        let processor = parts.next()?;
        let target = Self::ALL.into_iter().find(|t| t.name() == processor)?;
        Some(Self { sram_ecc: parts.all(|feature| feature != "sramecc-"), ..target })
    }

    /// LLVM's name for the processor.
    pub fn name(self) -> &'static str {
        self.arch.name
    }

    pub(crate) fn is(self, other: Self) -> bool {
        self.arch == other.arch
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
