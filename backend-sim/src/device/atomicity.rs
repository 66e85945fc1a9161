//! Whether an access that looks plain in machine code is an atomic in the source.
//!
//! The exit status must not depend on a source file being in place. So debug information, which is
//! in the binary, may settle any finding, and the source's text only one that is no error.

use super::expression::Expression;
use crate::event::KernelFacts;

/// The store that replaces an unused exchange has no place of its own, and takes that of an instruction
/// before it. These are how many lines away the exchange is looked for.
const NEAR: usize = 8;
const JUST_AFTER: usize = 3;

/// How the names of clang's atomic builtins begin, and those of OpenCL's loads and stores.
const BUILTINS: [&str; 8] = [
    "__atomic_",
    "__hip_atomic_",
    "__scoped_atomic_",
    "__opencl_atomic_",
    "__c11_atomic_",
    "__sync_",
    "atomic_load",
    "atomic_store",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Atomicity {
    Atomic,
    Plain,
    /// It may be an exchange that the compiler has turned into a store.
    MaybeExchange,
    Unknown,
}

/// What is known of one instruction.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    /// It is never `Plain`, since a builtin leaves no trace in debug information.
    pub(super) in_binary: Atomicity,
    pub(super) in_text: Atomicity,
}

impl Evidence {
    /// Of the instruction at `pc`. `may_be_exchange` is for a store.
    pub(super) fn of(kernel: &KernelFacts, pc: u64, may_be_exchange: bool) -> Self {
        let innermost = kernel.frames_at(pc).into_iter().next().unwrap_or_default();
        let is_librarys = innermost.file.is_some() && !innermost.is_users();
        let names_atomic = |name: &str| name.to_lowercase().contains("atomic");
        let may_be_exchange = may_be_exchange && kernel.hides_exchanges();
        let in_binary = if is_librarys && innermost.function.as_deref().is_some_and(names_atomic) {
            Atomicity::Atomic
        } else if may_be_exchange && !kernel.has_own_place(pc) {
            Atomicity::MaybeExchange
        } else {
            Atomicity::Unknown
        };

        let here = Expression::at(&innermost);
        let call = here.as_ref().and_then(Expression::call);
        let is_near = |before, after| {
            let frames = kernel.frames_near(pc);
            let users = frames.iter().find(|frame| frame.is_users()).and_then(Expression::at);
            users.is_some_and(|it| it.is_near_exchange(before, after))
        };
        let assigns = here.as_ref().is_some_and(Expression::assigns);
        let in_text = match call {
            Some(name) if BUILTINS.iter().any(|it| name.starts_with(it)) => Atomicity::Atomic,
            _ if may_be_exchange && assigns && !is_near(0, JUST_AFTER) => Atomicity::Plain,
            _ if may_be_exchange && !assigns && is_near(NEAR, NEAR) => Atomicity::Atomic,
            None if !may_be_exchange && here.is_some() && innermost.column > 0 => Atomicity::Plain,
            _ => Atomicity::Unknown,
        };
        Self { in_binary, in_text }
    }
}
