//! The program's own machine code: where a thread is in it and, on x86-64, what it does next.

use std::fs::File;
use std::os::unix::fs::FileExt;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register,
};

/// How many instructions are followed.
const REACH: usize = 24;

#[cfg(target_arch = "x86_64")]
pub(crate) fn program_counter(registers: &libc::ucontext_t) -> u64 {
    registers.uc_mcontext.gregs[libc::REG_RIP as usize] as u64
}

#[cfg(target_arch = "aarch64")]
pub(crate) fn program_counter(registers: &libc::ucontext_t) -> u64 {
    registers.uc_mcontext.pc
}

/// Reads this process's memory as far as it can be, and tells how far that is.
fn read(address: u64, bytes: &mut [u8]) -> usize {
    let read = File::open("/proc/self/mem").and_then(|it| it.read_at(bytes, address));
    read.ok().filter(|_| cfg!(target_arch = "x86_64")).unwrap_or(0)
}

/// The instructions from `address` on, as far as they can be read.
fn instructions(address: u64) -> Vec<Instruction> {
    let mut bytes = [0; 160];
    let size = read(address, &mut bytes);
    let decoder = Decoder::with_ip(64, &bytes[..size], address, DecoderOptions::NONE);
    decoder.into_iter().take_while(|it| !it.is_invalid()).take(REACH).collect()
}

/// The function that the call before `return_address` reached, if it went through an import's slot.
pub(crate) fn imported_callee(return_address: u64) -> Option<u64> {
    let ends_there = |size| {
        instructions(return_address - size)
            .into_iter()
            .next()
            .filter(|it| it.next_ip() == return_address)
    };
    let jump = match ends_there(5).filter(|it| it.flow_control() == FlowControl::Call) {
        Some(call) => instructions(call.near_branch_target())
            .into_iter()
            .find(|it| it.flow_control() != FlowControl::Next)?,
        None => ends_there(6)?,
    };
    let mut slot = [0; 8];
    (jump.is_ip_rel_memory_operand() && read(jump.ip_rel_memory_address(), &mut slot) == 8)
        .then(|| u64::from_ne_bytes(slot))
}

/// Whether the result of a call is certainly thrown away. `stack` has the call's return address, and
/// then those of its callers.
pub(crate) fn ignores_result(stack: &[u64]) -> bool {
    stack.split_first().is_some_and(|(&next, callers)| is_dead(next, callers, 6))
}

/// Whether every path from `address` overwrites the result register before reading it.
fn is_dead(address: u64, callers: &[u64], jumps_left: u32) -> bool {
    let follow = |address, callers| jumps_left > 0 && is_dead(address, callers, jumps_left - 1);
    let mut factory = InstructionInfoFactory::new();
    for instruction in instructions(address) {
        let used = factory.info(&instruction).used_registers().iter();
        let accesses: Vec<_> =
            used.filter(|it| it.register().full_register() == Register::RAX).collect();
        if !accesses.is_empty() {
            return accesses.iter().all(|it| it.access() == OpAccess::Write);
        }
        match instruction.flow_control() {
            FlowControl::Next => {}
            FlowControl::Call | FlowControl::IndirectCall => return true,
            FlowControl::Return => {
                return callers.split_first().is_some_and(|(&next, rest)| follow(next, rest));
            }
            FlowControl::UnconditionalBranch => {
                return follow(instruction.near_branch_target(), callers);
            }
            FlowControl::ConditionalBranch if follow(instruction.near_branch_target(), callers) => {
            }
            _ => return false,
        }
    }
    false
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    fn at(code: &'static [u8]) -> u64 {
        code.as_ptr().addr() as u64
    }

    const TESTS: &[u8] = b"\x85\xc0\xc3";
    const CLEARS: &[u8] = b"\x48\x89\xdf\x31\xc0\xc3";
    const RETURNS: &[u8] = b"\x5d\xc3";

    #[test]
    fn a_result_is_ignored_only_if_no_path_reads_it() {
        assert!(ignores_result(&[at(CLEARS)]) && !ignores_result(&[at(TESTS)]));
        assert!(ignores_result(&[at(RETURNS), at(CLEARS)]));
        assert!(!ignores_result(&[at(RETURNS), at(TESTS)]) && !ignores_result(&[at(RETURNS)]));
        // A branch over `xor eax, eax` to `test eax, eax`.
        assert!(!ignores_result(&[at(b"\x74\x02\x31\xc0\x85\xc0\xc3")]));
    }
}
