//! What an x86-64 instruction that has faulted does with memory. Nothing here allocates.

use std::arch::x86_64::__cpuid_count;
use std::ffi::c_int;
use std::ops::Range;

use doorbell_sim::internal::{HostTouch, TouchKind};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use libc::ucontext_t;

use crate::base::host_code::program_counter;

const PAGE: u64 = 4096;
const LONGEST_INSTRUCTION: u64 = 15;
/// How many instructions are searched for the first use of a vector that was loaded.
const REACH: usize = 16;
const DIRECTION_FLAG: i64 = 1 << 10;

pub(super) enum Shape {
    /// It has one operand in memory, and can run at another address.
    Plain {
        instruction: Instruction,
        touch: HostTouch,
    },
    /// A `movs` or a `stos`, towards higher addresses.
    String {
        is_copy: bool,
        is_repeated: bool,
        width: u64,
        next: u64,
    },
    Other,
}

/// Has the decoder build its tables, which it must not do in a handler.
pub(super) fn prepare() {
    _ = Decoder::new(64, b"\x90", DecoderOptions::NONE).decode();
}

/// The code at `address`, which is about to run, up to the end of the page in which that instruction ends.
pub(super) fn code_at(address: u64) -> &'static [u8] {
    let bytes = |end: u64| {
        // SAFETY: the processor has fetched from these pages, and code does not change under it.
        unsafe { std::slice::from_raw_parts(address as *const u8, (end - address) as usize) }
    };
    let in_page = bytes((address + 1).next_multiple_of(PAGE));
    let mut decoder = Decoder::new(64, in_page, DecoderOptions::NONE);
    let is_cut = (in_page.len() as u64) < LONGEST_INSTRUCTION
        && decoder.decode().is_invalid()
        && decoder.last_error() == iced_x86::DecoderError::NoMoreBytes;
    if is_cut { bytes(address + LONGEST_INSTRUCTION) } else { in_page }
}

pub(super) fn register(registers: &ucontext_t, index: c_int) -> u64 {
    registers.uc_mcontext.gregs[index as usize] as u64
}

fn value(registers: &ucontext_t, name: Register) -> Option<u64> {
    use libc::*;
    const BY_NUMBER: [c_int; 16] = [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ];
    match name {
        Register::DS | Register::SS | Register::ES | Register::CS => Some(0),
        _ => name.is_gpr64().then(|| register(registers, BY_NUMBER[name.number()])),
    }
}

/// The value of one of AVX-512's mask registers, from the state that the kernel saved.
fn mask(registers: &ucontext_t, name: Register) -> u64 {
    const COMPONENT: u32 = 5;
    const HEADER: usize = 512;
    static OFFSET: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        #[allow(unused_unsafe, reason = "the function is safe in newer Rust")]
        // SAFETY: a processor that runs a masked instruction has this leaf.
        unsafe {
            __cpuid_count(0xd, COMPONENT).ebx as usize
        }
    });
    let saved = registers.uc_mcontext.fpregs.cast::<u8>();
    // SAFETY: on such a processor the kernel saves in XSAVE's standard form. A component that its
    // header leaves out is all zeros.
    unsafe {
        let is_saved = saved.add(HEADER).cast::<u64>().read() >> COMPONENT & 1 != 0;
        if is_saved { saved.add(*OFFSET).cast::<u64>().add(name.number()).read() } else { 0 }
    }
}

/// Whether it picks some elements out of a vector, or scans bytes as `memchr` does. A compiler may load
/// whole vectors for the former, and libc reads past the end for the latter.
fn may_drop_bytes(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Shufps
            | Shufpd
            | Pshufb
            | Pshufd
            | Pshuflw
            | Pshufhw
            | Unpcklps
            | Unpckhps
            | Unpcklpd
            | Unpckhpd
            | Movlhps
            | Movhlps
            | Punpckldq
            | Punpckhdq
            | Punpcklqdq
            | Punpckhqdq
            | Blendps
            | Blendpd
            | Pblendw
            | Vshufps
            | Vshufpd
            | Vpshufb
            | Vpshufd
            | Vunpcklps
            | Vunpckhps
            | Vunpcklpd
            | Vunpckhpd
            | Vmovlhps
            | Vpunpckldq
            | Vpunpckhdq
            | Vpunpcklqdq
            | Vpunpckhqdq
            | Vblendps
            | Vblendpd
            | Vpblendd
            | Vpblendw
            | Vpermd
            | Vpermps
            | Vpermq
            | Vpermpd
            | Vpermilps
            | Vpermt2d
            | Vpermt2ps
            | Vpermt2q
            | Vpermt2pd
            | Vpermi2d
            | Vpermi2ps
            | Vpermi2q
            | Vpermi2pd
            | Vperm2f128
            | Vperm2i128
            | Pcmpeqb
            | Vpcmpeqb
            | Vpcmpb
            | Vpcmpub
            | Pminub
            | Vpminub
            | Vptestmb
            | Vptestnmb
            | Pcmpistri
            | Vpcmpistri
    )
}

fn names(instruction: &Instruction, whole: Register) -> bool {
    (0..instruction.op_count()).any(|it| {
        instruction.op_kind(it) == OpKind::Register
            && instruction.op_register(it).full_register() == whole
    })
}

/// The bytes that a memory operand covers.
fn operand(instruction: &Instruction, registers: &ucontext_t, index: u32) -> Option<Range<u64>> {
    let start = instruction.virtual_address(index, 0, |name, _, _| value(registers, name))?;
    let (size, element) =
        (instruction.memory_size().size() as u64, instruction.memory_size().element_size() as u64);
    if instruction.op_mask() == Register::None || instruction.is_broadcast() || size == element {
        return (size > 0).then(|| start..start + size);
    }
    let lanes = mask(registers, instruction.op_mask()) & u64::MAX >> (64 - size / element);
    let used = u64::from(lanes.trailing_zeros())..u64::from(64 - lanes.leading_zeros());
    (lanes != 0).then(|| start + used.start * element..start + used.end * element)
}

/// The instruction that faulted at `address`.
pub(super) fn decode(registers: &ucontext_t, address: u64, is_write: bool) -> Shape {
    let at = program_counter(registers);
    let mut decoder = Decoder::with_ip(64, code_at(at), at, DecoderOptions::NONE);
    let instruction = decoder.decode();
    let kinds = || (0..instruction.op_count()).map(|it| instruction.op_kind(it));
    if instruction.op0_kind() == OpKind::MemoryESRDI && is_moving(instruction.mnemonic()) {
        let is_plain = register(registers, libc::REG_EFL) as i64 & DIRECTION_FLAG == 0
            && !instruction.has_segment_prefix();
        return match is_plain {
            true => Shape::String {
                is_copy: instruction.op1_kind() == OpKind::MemorySegRSI,
                is_repeated: instruction.has_rep_prefix() || instruction.has_repne_prefix(),
                width: instruction.memory_size().size() as u64,
                next: instruction.next_ip(),
            },
            false => Shape::Other,
        };
    }
    // Elsewhere it runs with another stack pointer, and under a prefix of its own.
    let can_move = instruction.flow_control() == FlowControl::Next
        && !instruction.is_stack_instruction()
        && !instruction.has_segment_prefix()
        && !names(&instruction, Register::RSP)
        && instruction.memory_base() != Register::RSP
        && (instruction.len() as u64) < LONGEST_INSTRUCTION;
    let index = kinds().position(|it| it == OpKind::Memory).filter(|_| can_move);
    let range = index.and_then(|it| operand(&instruction, registers, it as u32));
    let Some(range) = range.filter(|it| it.contains(&address) || it.end - it.start > 8) else {
        return Shape::Other;
    };
    let kind = match is_write {
        true if is_locked(&instruction) => TouchKind::Update,
        true => TouchKind::Store,
        false => TouchKind::Load,
    };
    use Mnemonic::{Vmaskmovpd, Vmaskmovps, Vpmaskmovd, Vpmaskmovq};
    if matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq) {
        return Shape::Other;
    }
    let mut touch = HostTouch::new(range.clone(), kind);
    if kind == TouchKind::Load && range.end - range.start > 8 {
        let loaded = instruction.op0_register().full_register();
        let first_use = decoder.iter().take(REACH).find(|it| names(it, loaded));
        touch.may_be_unused =
            [instruction].into_iter().chain(first_use).any(|it| may_drop_bytes(it.mnemonic()));
    }
    Shape::Plain { instruction, touch }
}

fn is_moving(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic, Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq)
}

fn is_locked(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg
}

/// Whether the instruction that faulted reads and writes in one atomic step.
pub(super) fn is_atomic(registers: &ucontext_t) -> bool {
    let at = program_counter(registers);
    is_locked(&Decoder::new(64, code_at(at), DecoderOptions::NONE).decode())
}
