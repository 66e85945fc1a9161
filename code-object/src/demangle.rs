//! C++ symbol names in readable form.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// Back-references let a short name expand exponentially.
const MAX_LENGTH: usize = 64 << 10;

/// The readable form of a C++ symbol name, such as `add(float*, int)` for `_Z3addPfi`.
///
/// A kernel symbol's `.kd` is dropped. A name that is not mangled is otherwise returned as it is.
pub fn demangle(name: &str) -> String {
    let name = name.strip_suffix(".kd").unwrap_or(name);
    // Without the prefix, a C function named `f` would be read as the type `float`.
    if name.starts_with("_Z")
        && name.len() <= MAX_LENGTH
        && let Ok(symbol) = Symbol::new(name)
    {
        let mut text = Bounded(String::new());
        if symbol.structured_demangle(&mut text, &DemangleOptions::new()).is_ok() {
            return text.0;
        }
    }
    name.into()
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_LENGTH {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
