//! HSAIL kernels, which GCC's BRIG front end compiles for the host.
//!
//! A [`Program`] collects modules. To finalize it, `link` matches their symbols, `rewrite` makes
//! each global access ask where its address is on the host, and `compiler` runs `gccbrig`. The
//! [`Code`] that results is opened by `library`, and `launch` runs its work-items.
//!
//! It is an internal, which only the C library reaches.

mod code;
mod compiler;
mod launch;
mod library;
mod link;
mod memory;
mod rewrite;

use std::sync::Arc;

pub use code::Code;
pub(crate) use compiler::availability;
use doorbell::code_object::brig::{Control, Modes, Module};
use doorbell::{Error, ErrorKind, Result, Status};
use library::Library;

const INVALID_MODULE: Status = Status(0x2001);
const INCOMPATIBLE_MODULE: Status = Status(0x2002);
const MODULE_ALREADY_INCLUDED: Status = Status(0x2003);
const SYMBOL_MISMATCH: Status = Status(0x2004);
const FINALIZATION_FAILED: Status = Status(0x2005);
const DIRECTIVE_MISMATCH: Status = Status(0x2006);

const FINALIZE: &str = "finalize HSAIL";

fn refusal(status: Status, message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidCodeObject, FINALIZE, message).with_status(status)
}

fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, FINALIZE, format!("the simulator cannot run {what}"))
        .with_status(FINALIZATION_FAILED)
}

/// The error for bytes that are not a module, given what is wrong with them.
pub fn malformed(why: String) -> Error {
    refusal(INVALID_MODULE, format!("the module is not valid BRIG: {why}"))
}

/// Modules that are finalized together.
#[derive(Clone, Debug)]
pub struct Program {
    modes: Modes,
    modules: Vec<Arc<Module>>,
}

impl Program {
    /// With no modules yet.
    pub fn new(modes: Modes) -> Self {
        Self { modes, modules: Vec::new() }
    }

    /// What it was created for.
    pub fn modes(&self) -> Modes {
        self.modes
    }

    /// Adds a module, or leaves the program as it was.
    pub fn add(&mut self, module: Module) -> Result<()> {
        let (name, ours, theirs) = (&module.name, self.modes, module.modes);
        // Programs take their profile from the agent, whose is base. Native code has the full one.
        let differences = [
            ("machine model", ours.machine_model != theirs.machine_model),
            ("profile", ours.profile > theirs.profile),
            (
                "rounding mode",
                ours.rounding * theirs.rounding != 0 && ours.rounding != theirs.rounding,
            ),
        ];
        if let Some((what, _)) = differences.iter().find(|(_, differs)| *differs) {
            return Err(refusal(
                INCOMPATIBLE_MODULE,
                format!("the {what} of `{name}` is not the program's"),
            ));
        }
        if self.modules.iter().any(|known| known.bytes() == module.bytes()) {
            return Err(refusal(
                MODULE_ALREADY_INCLUDED,
                format!("the program has `{name}` already"),
            ));
        }
        let mut modules = self.modules.clone();
        modules.push(Arc::new(module));
        link::Symbols::collect(&modules)?;
        self.modules = modules;
        Ok(())
    }

    /// Fails if the control directives `asked` for disagree with each other, or with a module's.
    pub fn check_controls(&self, asked: &[Control]) -> Result<()> {
        if !Control::can_all_hold(asked) {
            return Err(refusal(DIRECTIVE_MISMATCH, "no dispatch fits the control directives"));
        }
        for declaration in self.modules.iter().flat_map(|module| &module.declarations) {
            for stated in &declaration.controls {
                if let Some(asked) = asked.iter().find(|it| !it.agrees_with(stated)) {
                    let message = format!(
                        "control directive {} is {:?} in `{}`, and {:?} was asked for",
                        stated.directive, stated.values, declaration.name, asked.values
                    );
                    return Err(refusal(DIRECTIVE_MISMATCH, message));
                }
            }
        }
        Ok(())
    }
}
