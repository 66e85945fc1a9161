//! The kinds of mistake that the simulator names.

mod catalogue;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use self::catalogue::Hazard;
use crate::base::settings;

impl Hazard {
    /// The hazard of that name in any letter case, or a complaint with the nearest name.
    pub(crate) fn named(name: &str) -> settings::Parsed<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|hazard| settings::same_name(hazard.name(), name))
            .ok_or_else(|| settings::unknown("hazard", name, Self::ALL.iter().map(|h| h.name())))
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Hazard {
    type Err = doorbell::Error;

    fn from_str(name: &str) -> doorbell::Result<Self> {
        Self::named(name).map_err(|problem| settings::refusal("name a hazard", None, &problem))
    }
}

impl Serialize for Hazard {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Hazard {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::named(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
