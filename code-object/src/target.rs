//! Target names, and which code runs on which agent.

use std::{fmt, str::FromStr};

use crate::Error;

/// A processor and the features that code needs of it, such as `gfx90a:sramecc+:xnack-`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    processor: String,
    sramecc: Option<bool>,
    xnack: Option<bool>,
}

impl Target {
    /// What HSA puts before a target's name to make the name of an ISA.
    pub const ISA_PREFIX: &str = "amdgcn-amd-amdhsa--";

    /// The processor alone, such as `gfx90a` or `gfx11-generic`.
    pub fn processor(&self) -> &str {
        &self.processor
    }

    /// Whether error-correcting SRAM is on; `None` if either will do or the processor has none.
    pub fn sramecc(&self) -> Option<bool> {
        self.sramecc
    }

    /// Whether page faults are replayed; `None` if either will do or the processor cannot.
    pub fn xnack(&self) -> Option<bool> {
        self.xnack
    }

    /// Whether ROCr would load code built for this target on an agent whose target is `agent`.
    ///
    /// The processor must be the agent's, or its generic family. A feature that both sides state
    /// must agree.
    pub fn runs_on(&self, agent: &Target) -> bool {
        let agrees = |code: Option<bool>, agent| code.zip(agent).is_none_or(|(a, b)| a == b);
        (self.processor == agent.processor || family(&agent.processor) == Some(&self.processor))
            && agrees(self.sramecc, agent.sramecc)
            && agrees(self.xnack, agent.xnack)
    }

    pub(crate) fn from_elf_flags(flags: u32, version: u8) -> Result<Self, Error> {
        let number = flags as u8;
        let processor = processor(number).ok_or(Error::UnknownProcessor(number))?;
        if processor.ends_with("-generic") && flags >> 24 == 0 {
            return Err(Error::malformed("its generic target has no version"));
        }
        let (sramecc, xnack) = if version == 3 {
            // One bit each, which is clear also where the processor lacks the feature.
            let starts = |prefixes: &[&str]| prefixes.iter().any(|p| processor.starts_with(p));
            (
                starts(&["gfx906", "gfx908", "gfx90a", "gfx94"]).then_some(flags & 0x200 != 0),
                starts(&["gfx801", "gfx810", "gfx9", "gfx101"]).then_some(flags & 0x100 != 0),
            )
        } else {
            let setting = |bits: u32| (bits & 2 != 0).then_some(bits & 1 != 0);
            (setting(flags >> 10), setting(flags >> 8))
        };
        Ok(Self { processor: processor.into(), sramecc, xnack })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = self.processor.clone();
        for (feature, setting) in [(":sramecc", self.sramecc), (":xnack", self.xnack)] {
            if let Some(on) = setting {
                name.extend([feature, if on { "+" } else { "-" }]);
            }
        }
        f.pad(&name)
    }
}

impl FromStr for Target {
    type Err = Error;

    /// Accepts a name with or without [`Target::ISA_PREFIX`]. The processor need not be a known
    /// one, so that GPUs newer than this crate work.
    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = || Error::InvalidTarget(text.into());
        let name = text.trim().to_ascii_lowercase();
        let mut parts = name.strip_prefix(Self::ISA_PREFIX).unwrap_or(&name).split(':');
        let processor = parts.next().unwrap_or_default();
        let model = processor.strip_prefix("gfx").ok_or_else(invalid)?;
        if !model.starts_with(|c: char| c.is_ascii_digit())
            || !model.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        {
            return Err(invalid());
        }
        let mut target = Self { processor: processor.into(), sramecc: None, xnack: None };
        for part in parts {
            let feature = match part {
                "sramecc+" | "sramecc-" => &mut target.sramecc,
                "xnack+" | "xnack-" => &mut target.xnack,
                _ => return Err(invalid()),
            };
            if feature.replace(part.ends_with('+')).is_some() {
                return Err(invalid());
            }
        }
        Ok(target)
    }
}

/// The generic target whose code `processor` runs.
fn family(processor: &str) -> Option<&'static str> {
    Some(match processor.strip_prefix("gfx")? {
        "900" | "902" | "904" | "906" | "909" | "90c" => "gfx9-generic",
        "940" | "941" | "942" | "950" => "gfx9-4-generic",
        "1010" | "1011" | "1012" | "1013" => "gfx10-1-generic",
        "1030" | "1031" | "1032" | "1033" | "1034" | "1035" | "1036" => "gfx10-3-generic",
        "1100" | "1101" | "1102" | "1103" | "1150" | "1151" | "1152" | "1153" => "gfx11-generic",
        "1200" | "1201" => "gfx12-generic",
        "1250" | "1251" => "gfx12-5-generic",
        _ => return None,
    })
}

/// The processor that the low byte of the ELF flags stands for.
fn processor(number: u8) -> Option<&'static str> {
    #[rustfmt::skip]
    const FROM_0X20: [&str; 64] = [
        "gfx600", "gfx601", "gfx700", "gfx701", "gfx702", "gfx703", "gfx704", "",
        "gfx801", "gfx802", "gfx803", "gfx810", "gfx900", "gfx902", "gfx904", "gfx906",
        "gfx908", "gfx909", "gfx90c", "gfx1010", "gfx1011", "gfx1012", "gfx1030", "gfx1031",
        "gfx1032", "gfx1033", "gfx602", "gfx705", "gfx805", "gfx1035", "gfx1034", "gfx90a",
        "gfx940", "gfx1100", "gfx1013", "gfx1150", "gfx1103", "gfx1036", "gfx1101", "gfx1102",
        "gfx1200", "gfx1250", "gfx1151", "gfx941", "gfx942", "", "gfx1201", "gfx950",
        "", "gfx9-generic", "gfx10-1-generic", "gfx10-3-generic", "gfx11-generic", "gfx1152", "", "",
        "gfx1153", "gfx12-generic", "gfx1251", "gfx12-5-generic", "", "", "", "gfx9-4-generic",
    ];
    let name = *FROM_0X20.get(usize::from(number.checked_sub(0x20)?))?;
    (!name.is_empty()).then_some(name)
}
