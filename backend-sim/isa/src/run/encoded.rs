//! What a memory instruction's encoding tells of how far it reaches.

use crate::arch::{Pipeline, Scope, Target};
use crate::decode::code::decode_first;
use crate::instruction::atomic::Atomic;
use crate::instruction::operands::{BufferOperands, FlatOperands, Operands};
use crate::instruction::transfer::Action;
use crate::table::operation::{Meaning, MemoryOp};

/// Facts about one access to global memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoded {
    /// The target encodes system scope, and this has less.
    pub is_narrow: bool,
    /// It asks something of the caches, as a volatile, atomic or non-temporal access does.
    pub has_cache_bits: bool,
    /// It is a floating-point atomic that does nothing to fine-grained memory.
    pub is_lost_if_fine_grained: bool,
    /// It is one that does nothing to the host's fine-grained memory.
    pub is_lost_in_host_memory: bool,
}

/// Of the first instruction of `code`.
pub fn encoded(target: Target, code: &[u8]) -> Option<Encoded> {
    let (instruction, arch) = (decode_first(target, code).ok()?, target.arch);
    let (Operands::Flat(FlatOperands { policy, .. })
    | Operands::Buffer(BufferOperands { policy, .. })) = instruction.operands
    else {
        return None;
    };
    let atomic = match instruction.meaning() {
        Meaning::Memory(MemoryOp::Move(Action::Atomic { atomic, .. }, _)) => Some(*atomic),
        _ => None,
    };
    // On gfx942 one of the two bits makes an atomic return, and the other alone means system scope.
    let system =
        if atomic.is_some() && !arch.caches.scopes_atomics { Scope::Agent } else { Scope::System };
    use Atomic::{BrainAdd, FloatAdd, FloatMax, FloatMin, HalfAdd};
    let is_float = matches!(atomic, Some(FloatAdd | FloatMin | FloatMax | HalfAdd | BrainAdd));
    use Pipeline::{Cdna1, Cdna2, Rdna2, Rdna3, Rdna3Half};
    Some(Encoded {
        is_narrow: arch.caches.marks_atomic_stores && policy.scope < system,
        has_cache_bits: policy.is_marked,
        is_lost_if_fine_grained: is_float && matches!(arch.pipeline, Cdna1 | Cdna2),
        is_lost_in_host_memory: is_float && matches!(arch.pipeline, Rdna2 | Rdna3 | Rdna3Half),
    })
}
