//! Random code: it must never panic, and must do the same with and without AVX2.

use std::sync::Arc;

use doorbell_isa::{Dispatch, Launch, Program, Progress, Target, Worker, list, opcodes};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::encodings::first_word;
use crate::gpu::Gpu;

const CODE: u64 = 0x1000;
const REGISTERS: u32 = 16;
const END: u32 = 0xBF81_0000;
/// Values at which arithmetic has special cases, as floats of each size and as integers.
#[rustfmt::skip]
const EDGES: [u32; 16] = [
    0, 1, 63, 0x8000_0000, 0x7FFF_FFFF, !0, 0x7F80_0000, 0xFF80_0001, 0x7FC0_0000, 0x0080_0000,
    0x3F80_0000, 0x7FF0_0000, 0xFFF0_0001, 0x7C00_FC01, 0x3C00_8001, 0x4F00_0000,
];

/// Moves the first few vector registers from or to the buffer in `s[0:1]`, using `v40`.
fn exchange(store: bool) -> impl Iterator<Item = u32> {
    (0..REGISTERS).flat_map(move |register| match store {
        false => [0xDC50_8000 | register << 8, 40 | register << 24],
        true => [0xDC70_8000 | register << 8, 40 | register << 8],
    })
}

/// Runs `body` between a load and a store of the registers, and returns the buffer and `VCC`.
fn run(
    target: Target,
    program: fn(Target, u64, Vec<u8>) -> Program,
    body: &[u32],
    data: &[u32],
    mode: u32,
    checks: bool,
) -> String {
    // v_lshlrev_b32 v40, 2, v0; and later v_xor_b32 v15, vcc_lo, v15.
    let words = [0x2450_0082]
        .into_iter()
        .chain(exchange(false))
        .chain([0xBF8C_0000])
        .chain(body.iter().copied());
    let words: Vec<u32> = words.chain([0x2A1E_1E6A]).chain(exchange(true)).chain([END]).collect();
    let gpu = Gpu::default();
    let buffer = gpu.fresh(4 * data.len());
    gpu.write(buffer, data);
    let mut descriptor = [0u32; 16];
    descriptor[4] = CODE as u32;
    (descriptor[12], descriptor[13], descriptor[14]) = (mode << 12, 2 << 1, 1 << 3);
    let launch = Launch {
        descriptor: bytemuck::cast(descriptor),
        descriptor_address: 0,
        grid: [if checks { 200 } else { 61 }, 1, 1],
        workgroup: [100, 1, 1],
        group_segment_size: 1001,
        private_segment_size: 70,
        kernarg_address: buffer,
        packet_address: 0,
        queue_address: 0,
        dispatch_id: 0,
        seed: 0,
        checks,
        resident_groups: 2,
    };
    let program = Arc::new(program(target, CODE, bytemuck::cast_slice(&words).to_vec()));
    let dispatch = Dispatch::new(program, launch).unwrap();
    let done = dispatch.work(&mut Worker::default(), &gpu, 400) == Progress::Done;
    format!("{done} {:?} {:x?}", dispatch.finish().fault, gpu.read::<u32>(buffer, data.len()))
}

fn data(random: &mut ChaCha8Rng) -> Vec<u32> {
    let mut value = || match random.random_range(0..4) {
        0 => random.random(),
        1 => random.random_range(0..1100),
        _ => EDGES[random.random_range(0..EDGES.len())],
    };
    (0..64 * REGISTERS + 64).map(|_| value()).collect()
}

/// An instruction with this opcode and random fields, which mostly name low registers.
fn instruction(random: &mut ChaCha8Rng, target: Target, family: &str, number: u32) -> Vec<u32> {
    let (word, free) = first_word(family, number);
    let masks = match family {
        "VOP1" | "VOP2" | "VOPC" => [0x001E_1F0F, 0xFFFF_FF0F],
        "VOP3" | "VOP3P" => [0x0000_FF0F, 0xFC3E_1F0F],
        "SMEM" => [0x0003_C3C0, 0x0000_0FFF],
        "DS" | "FLAT" | "GLOBAL" | "SCRATCH" | "MUBUF" | "MTBUF" => [!0, 0x0F00_0F0F],
        _ => [!0, !0],
    };
    let masks = if random.random_ratio(1, 8) { [!0; 2] } else { masks };
    let mut words =
        vec![word | random.random::<u32>() & masks[0] & free, random.random::<u32>() & masks[1]];
    match (family, random.random_range(0..4)) {
        ("VOP1" | "VOP2" | "VOPC", 0) => {
            words[0] = words[0] & !0x1FF | random.random_range(249..251)
        }
        ("VOP1" | "VOP2" | "VOPC", 1..3) => words[0] |= 1 << 8,
        ("VOP3" | "VOP3P", 0..3) => words[1] |= 1 << 8 | 1 << 17 | 1 << 26,
        ("GLOBAL", 0..3) => words[1] = words[1] & !0xFF | 40,
        _ => {}
    }
    // Runs of registers must start at even ones.
    if random.random_ratio(3, 4) {
        let odd = match family {
            "VOP1" | "VOP2" | "VOPC" if words[0] & 1 << 8 != 0 => [1 << 17 | 1 << 9 | 1, 0],
            "VOP3" | "VOP3P" => [1, 1 << 18 | 1 << 9 | 1],
            "DS" | "FLAT" | "GLOBAL" | "SCRATCH" | "MUBUF" | "MTBUF" => [0, 0x0100_0101],
            _ => [0, 0],
        };
        words = vec![words[0] & !(odd[0] & free), words[1] & !odd[1]];
    }
    let size = list(target, bytemuck::cast_slice(&words)).next().unwrap().size;
    words.truncate(size as usize / 4);
    words
}

fn rounds() -> u64 {
    std::env::var("DOORBELL_FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

#[test]
fn avx2_and_portable_code_agree_on_every_opcode() {
    for (round, target) in (0..).zip(Target::ALL.repeat(rounds() as usize)) {
        let mut random = ChaCha8Rng::seed_from_u64(round);
        let mut completed = 0;
        for opcode in opcodes(target) {
            let (body, data) =
                (instruction(&mut random, target, opcode.family, opcode.number), data(&mut random));
            let mode = if random.random() { 0xAF0 } else { random.random::<u32>() & 0x4AFF };
            let [fast, portable] = [Program::new, Program::portable]
                .map(|new| run(target, new, &body, &data, mode, false));
            assert!(fast == portable, "{} as {body:x?} in mode {mode:#x}", opcode.mnemonic);
            completed += usize::from(fast.starts_with("true None"));
        }
        assert!(completed > opcodes(target).count() / 2, "only {completed} ran to the end");
    }
}

#[test]
fn random_code_ends_in_an_outcome() {
    let mut faults = 0;
    for seed in 0..600 * rounds() {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let target = Target::ALL[seed as usize % 2];
        let all: Vec<_> = opcodes(target).collect();
        let mut body = Vec::new();
        for _ in 0..random.random_range(1..12) {
            let opcode = all[random.random_range(0..all.len())];
            match seed % 5 {
                0 => body.push(random.random()),
                _ => body.extend(instruction(&mut random, target, opcode.family, opcode.number)),
            }
        }
        let outcome = run(
            target,
            Program::new,
            &body,
            &data(&mut random),
            random.random::<u32>() & 0x4AFF,
            true,
        );
        faults += u64::from(!outcome.contains(" None "));
    }
    assert!((1..600 * rounds()).contains(&faults), "{faults} faults");
}
