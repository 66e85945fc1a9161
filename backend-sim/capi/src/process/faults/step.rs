//! Lets one instruction touch a page that stays closed, through the page's other view.
//!
//! A copy of the instruction runs in a *trampoline*, with a prefix that adds the GS register's base to
//! its address. Linux programs leave that register alone, and the trampoline puts it back. So a step
//! takes one signal, and no other thread can slip through an open page meanwhile.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use doorbell_sim::internal::{HostFaults, HostTouch, TouchKind};
use iced_x86::Instruction;
use libc::{REG_RAX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, ucontext_t};
use rustix::mm::{self, MapFlags, ProtFlags};

pub(super) use super::instruction::is_atomic;
use super::instruction::{self, Shape, register};
use super::libc_code;
use crate::base::lock;

const PAGE: u64 = 4096;
const SLOTS: usize = 1 << 15;
const SLOT_SIZE: usize = 128;
/// How many slots are tried for one instruction.
const PROBES: usize = 16;
/// Where the instruction is in its slot.
const INSTRUCTION: usize = 32;

type Slot = [u8; SLOT_SIZE];

/// A slot never changes once it is written, so any thread may be running it.
static TRAMPOLINES: OnceLock<Mutex<&'static mut [Slot]>> = OnceLock::new();

/// Without the instructions that set GS, or without memory that can be run, no access is stepped.
pub(super) fn prepare() {
    const HAS_FSGSBASE: usize = 1 << 1;
    instruction::prepare();
    if TRAMPOLINES.get().is_none() && rustix::param::linux_hwcap().1 & HAS_FSGSBASE != 0 {
        let (protection, flags) = (
            ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC,
            MapFlags::PRIVATE | MapFlags::NORESERVE,
        );
        // SAFETY: the kernel picks the place. The mapping is zeroed, ours alone, and never unmapped.
        unsafe {
            if let Ok(start) =
                mm::mmap_anonymous(std::ptr::null_mut(), SLOTS * SLOT_SIZE, protection, flags)
            {
                _ = TRAMPOLINES
                    .set(Mutex::new(std::slice::from_raw_parts_mut(start.cast(), SLOTS)));
            }
        }
    }
}

/// The code that runs `instruction` with `shift` added to its address, and then counts the step as done.
fn assemble(at: u64, instruction: &Instruction, shift: u64, under_way: &AtomicU32) -> Slot {
    let moved = instruction.ip().wrapping_sub(at + INSTRUCTION as u64 + 1);
    let shift =
        if instruction.is_ip_rel_memory_operand() { shift.wrapping_add(moved) } else { shift };
    let parts: [&[u8]; 13] = [
        // lea rsp, [rsp - 128], past the red zone; push rax; rdgsbase rax; push rax; mov rax, shift
        b"\x48\x8d\x64\x24\x80\x50\xf3\x48\x0f\xae\xc8\x50\x48\xb8",
        &shift.to_le_bytes(),
        // wrgsbase rax; mov rax, [rsp + 8]
        b"\xf3\x48\x0f\xae\xd8\x48\x8b\x44\x24\x08",
        // The prefix for GS.
        b"\x65",
        &instruction::code_at(instruction.ip())[..instruction.len()],
        // mov [rsp + 8], rax; pop rax; wrgsbase rax
        b"\x48\x89\x44\x24\x08\x58\xf3\x48\x0f\xae\xd8",
        // pushfq; mov rax, under_way
        b"\x9c\x48\xb8",
        &(under_way.as_ptr() as u64).to_le_bytes(),
        // lock dec dword [rax]; popfq; pop rax
        b"\xf0\xff\x08\x9d\x58",
        // lea rsp, [rsp + 128]
        b"\x48\x8d\xa4\x24\x80\x00\x00\x00",
        // jmp [rip]
        b"\xff\x25\x00\x00\x00\x00",
        &instruction.next_ip().to_le_bytes(),
        b"\xcc",
    ];
    let (mut slot, mut size) = ([0; SLOT_SIZE], 0);
    for part in parts {
        slot[size..size + part.len()].copy_from_slice(part);
        size += part.len();
    }
    slot
}

fn trampoline(instruction: &Instruction, shift: u64, under_way: &AtomicU32) -> Option<u64> {
    let mut slots = lock(TRAMPOLINES.get()?);
    let hash =
        (instruction.ip() ^ shift).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2());
    (hash as usize..).take(PROBES).find_map(|index| {
        let slot = &mut slots[index % SLOTS];
        let at = slot.as_ptr() as u64;
        let code = assemble(at, instruction, shift, under_way);
        if slot[0] == 0 {
            *slot = code;
        }
        (*slot == code).then_some(at)
    })
}

/// Has `log` see the access that faulted at `address`, and lets it happen unless that says no.
/// False if the page must be opened for it instead.
pub(super) fn step(
    faults: &HostFaults,
    registers: &mut ucontext_t,
    (address, is_write): (u64, bool),
    log: &dyn Fn(HostTouch) -> bool,
) -> bool {
    match instruction::decode(registers, address, is_write) {
        Shape::Plain { instruction, mut touch } => {
            let Some((shift, under_way)) = faults.begin_step(&touch.hull()) else {
                log(touch);
                return false;
            };
            let mut is_used = true;
            if !is_write && libc_code::is_in_string_function(instruction.ip()) {
                let used = used_of_string(registers, touch.hull(), shift);
                (is_used, touch) = (!used.is_empty(), HostTouch::new(used, TouchKind::Load));
            }
            let can_step = !is_used || log(touch);
            let at = can_step.then(|| trampoline(&instruction, shift, under_way)).flatten();
            match at {
                Some(at) => registers.uc_mcontext.gregs[REG_RIP as usize] = at as i64,
                None => _ = under_way.fetch_sub(1, SeqCst),
            }
            at.is_some()
        }
        Shape::String { is_copy, is_repeated, width, next } => {
            let [to, from] = [REG_RDI, REG_RSI].map(|it| register(registers, it));
            let count = if is_repeated { register(registers, REG_RCX) } else { 1 };
            let room = |address: u64| (PAGE - address % PAGE).div_ceil(width);
            let done = count.min(room(to)).min(if is_copy { room(from) } else { u64::MAX });
            let [to, from] = [to, from].map(|it| it..it + done * width);
            let fill = register(registers, REG_RAX).to_le_bytes();
            if !move_bytes(
                faults,
                to.clone(),
                is_copy.then_some(from.clone()),
                &fill[..width as usize],
                log,
            ) {
                return false;
            }
            let mut set =
                |index: i32, value: u64| registers.uc_mcontext.gregs[index as usize] = value as i64;
            set(REG_RDI, to.end);
            is_copy.then(|| set(REG_RSI, from.end));
            is_repeated.then(|| set(REG_RCX, count - done));
            (done == count).then(|| set(REG_RIP, next));
            true
        }
        Shape::Other => {
            log(HostTouch::new(
                address..address + 1,
                if is_write { TouchKind::Store } else { TouchKind::Load },
            ));
            false
        }
    }
}

/// The part of a load by one of libc's string functions that is its string's. `shift` leads to the other view.
///
/// Such a function may begin with aligned loads from before the string, if that is near a page's end, and its loop loads up to four
/// vectors before it looks for a zero in any.
fn used_of_string(
    registers: &ucontext_t,
    Range { start, end }: Range<u64>,
    shift: u64,
) -> Range<u64> {
    const FOUR_VECTORS: u64 = 256;
    // The instruction that last loaded a zero, and that byte, for each of a call's two strings.
    thread_local!(static ENDS: Cell<[(u64, u64); 2]> = const { Cell::new([(0, 0); 2]) });
    let (at, ends) = (register(registers, REG_RIP), ENDS.get());
    let is_past = |&(earlier, zero): &(u64, u64)| {
        (earlier + 1..earlier + FOUR_VECTORS).contains(&at)
            && (zero + 1..zero + FOUR_VECTORS).contains(&start)
    };
    if ends.iter().any(is_past) {
        return start..start;
    }
    let pointers = [REG_RDI, REG_RSI, REG_RDX, REG_RCX].map(|it| register(registers, it));
    let page_end = end.next_multiple_of(PAGE);
    let reach = if page_end - start <= FOUR_VECTORS { page_end } else { end };
    let start = pointers
        .into_iter()
        .filter(|it| (start..reach).contains(it))
        .max()
        .unwrap_or(start)
        .min(end);
    // SAFETY: the step keeps the other view of these bytes mapped.
    let is_zero = |it: &u64| unsafe { (it.wrapping_add(shift) as *const u8).read_volatile() } == 0;
    let zero = (start..end).find(is_zero);
    // A load by the same instruction or an earlier one belongs to a later round or call.
    ENDS.set([zero.map_or((0, 0), |it| (at, it)), if ends[0].0 < at { ends[0] } else { (0, 0) }]);
    start..zero.map_or(end, |it| it + 1)
}

/// Does what a string instruction would, whose ends may each be watched or not.
fn move_bytes(
    faults: &HostFaults,
    to: Range<u64>,
    from: Option<Range<u64>>,
    fill: &[u8],
    log: &dyn Fn(HostTouch) -> bool,
) -> bool {
    let ends = [(from.clone(), TouchKind::Load), (Some(to.clone()), TouchKind::Store)];
    let steps = ends.clone().map(|(range, _)| faults.begin_step(&range?));
    let touches = ends
        .into_iter()
        .zip(steps)
        .filter_map(|((range, kind), step)| step.and(Some(HostTouch::new(range?, kind))));
    let can_step = touches.map(log).reduce(|one, other| one & other) == Some(true);
    let [source, destination] =
        [(from.as_ref(), steps[0]), (Some(&to), steps[1])].map(|(range, step)| {
            range.map(|it| it.start.wrapping_add(step.map_or(0, |it| it.0)) as *mut u8)
        });
    if let (true, Some(destination)) = (can_step, destination) {
        for offset in (0..(to.end - to.start) as usize).step_by(fill.len()) {
            let element = source.map_or(fill.as_ptr(), |it| it.wrapping_add(offset).cast_const());
            // SAFETY: the program's instruction was about to touch these bytes, in this order. An
            // end that is watched is touched in its other view, which a step keeps mapped.
            unsafe { std::ptr::copy(element, destination.add(offset), fill.len()) };
        }
    }
    steps.into_iter().flatten().for_each(|it| _ = it.1.fetch_sub(1, SeqCst));
    can_step
}
