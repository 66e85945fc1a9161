//! Random code: it must never panic, and must do the same with and without AVX2.

use std::sync::Arc;

use doorbell_isa::{
    Dispatch, Launch, OpcodeInfo, Program, Progress, Target, Tuning, Worker, list, opcodes,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::builds::{PROCESSORS, generation, target};
use crate::encodings::{Encoding, encodings};
use crate::gpu::{Gpu, paths};

const CODE: u64 = 0x1000;
const REGISTERS: u32 = 16;
/// Values at which arithmetic has special cases, as floats of each size and as integers.
#[rustfmt::skip]
const EDGES: [u32; 16] = [
    0, 1, 63, 0x8000_0000, 0x7FFF_FFFF, !0, 0x7F80_0000, 0xFF80_0001, 0x7FC0_0000, 0x0080_0000,
    0x3F80_0000, 0x7FF0_0000, 0xFFF0_0001, 0x7C00_FC01, 0x3C00_8001, 0x4F00_0000,
];

/// The words of an instruction with this opcode and these other fields.
pub(crate) fn encode(target: Target, opcode: OpcodeInfo, fields: u128) -> Vec<u32> {
    let generation = generation(target.name());
    let mut all = encodings(generation);
    all.push(Encoding::of_image(generation, opcode.mnemonic));
    let encoding = all.iter().find(|encoding| encoding.name == opcode.family).unwrap();
    let bytes = [encoding.with(opcode.number, fields), 0].map(u128::to_le_bytes).concat();
    let size = list(target, &bytes).next().unwrap().size;
    bytemuck::pod_collect_to_vec(&bytes[..size as usize])
}

/// The code before and after a body. It moves the first few vector registers from and to the buffer
/// around `s[0:1]`, using `v40`, and mixes `VCC` into the last.
fn frame(target: Target) -> [Vec<u32>; 2] {
    let generation = generation(target.name());
    let named = |name: &str, fields| {
        encode(target, opcodes(target).find(|opcode| opcode.mnemonic == name).unwrap(), fields)
    };
    let exchange = |verb: &'static str| {
        (0..u128::from(REGISTERS)).flat_map(move |register| {
            let offset = (register << 8).wrapping_sub(2048);
            let values = if verb == "load" { [32, 56] } else { [55, 40] }.map(|at| register << at);
            let (size, fields) = match generation {
                9 => ("dword", offset & 0x1FFF | 40 << 32 | values[1]),
                10 => ("dword", offset & 0xFFF | 40 << 32 | values[1]),
                11 => ("b32", offset & 0x1FFF | 40 << 32 | values[1]),
                _ => ("b32", offset << 72 | 40 << 64 | values[0]),
            };
            named(&format!("global_{verb}_{size}"), fields)
        })
    };
    let before =
        [named("v_lshlrev_b32", 0x50_0082), exchange("load").collect(), named("s_waitcnt", 0)];
    let after = [named("v_xor_b32", 0x1E_1E6A), exchange("store").collect(), named("s_endpgm", 0)];
    [before.concat(), after.concat()]
}

/// Runs `words` in the descriptor's `mode`, whose top bit asks for waves of 32 where there are any.
/// Returns the outcome and the buffer.
fn run(
    target: Target,
    tuning: Tuning,
    words: &[u32],
    data: &[u32],
    mode: u32,
    checks: bool,
) -> String {
    let narrow = u32::from(generation(target.name()) > 9) & mode >> 31;
    let gpu = Gpu::default();
    let buffer = gpu.fresh(4 * data.len());
    gpu.write(buffer, data);
    let mut descriptor = [0u32; 16];
    descriptor[4] = CODE as u32;
    (descriptor[12], descriptor[13], descriptor[14]) = (mode << 12, 2 << 1, 1 << 3 | narrow << 10);
    let launch = Launch {
        descriptor: bytemuck::cast(descriptor),
        descriptor_address: 0,
        grid: [if checks { 200 } else { 61 }, 1, 1],
        workgroup: [100, 1, 1],
        group_segment_size: 1001,
        private_segment_size: 70,
        kernarg_address: buffer + 2048,
        packet_address: 0,
        queue_address: 0,
        dispatch_id: 0,
        seed: 0,
        checks,
        is_cooperative: false,
        resident_groups: 2,
    };
    let program = Arc::new(
        Program::new(target, CODE, bytemuck::cast_slice(words).to_vec()).with_tuning(tuning),
    );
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
fn instruction(random: &mut ChaCha8Rng, target: Target, opcode: OpcodeInfo) -> Vec<u32> {
    let (family, generation) = (opcode.family, generation(target.name()));
    let is_vector_memory = matches!(family, "FLAT" | "GLOBAL" | "SCRATCH" | "MUBUF" | "MTBUF");
    let masks: [u32; 4] = match family {
        "VOP1" | "VOP2" | "VOPC" => [0x011E_1F0F, 0xFFFF_FF0F, 0, 0],
        "VOP3" | "VOP3P" => [0x0000_FF0F, 0xFC3E_1F0F, 0xFFFF_FF0F, 0],
        "VOPD" => [0x03C0_1F0F, 0x0F0E_1F0F, !0, 0],
        "SMEM" => [0x0003_C3C0, 0x0000_0FFF, 0, 0],
        _ if is_vector_memory && generation == 12 => [0, 0xC7FE_000F, 0x0003_FF0F, 0],
        _ if is_vector_memory || family == "DS" => [!0, 0x0F00_0F0F, 0, 0],
        _ => [!0; 4],
    };
    let masks = if random.random_ratio(1, 8) { [!0; 4] } else { masks };
    let mut words = masks.map(|mask| random.random::<u32>() & mask);
    // DPP8, or else SDWA, and DPP.
    let extension = [if generation > 10 { 233 } else { 249 }, 250][random.random_range(0..2)];
    match (family, random.random_range(0..4)) {
        ("VOP1" | "VOP2" | "VOPC", 0) => words[0] = words[0] & !0x1FF | extension,
        ("VOP1" | "VOP2" | "VOPC", 1..3) => words[0] |= 1 << 8,
        ("VOP3", 0) if generation > 10 => words[1] = words[1] & !0x1FF | extension,
        ("VOP3" | "VOP3P", 0..3) => words[1] |= 1 << 8 | 1 << 17 | 1 << 26,
        ("GLOBAL", 0..3) if generation == 12 => words[2] = words[2] & !0xFF | 40,
        ("GLOBAL", 0..3) => words[1] = words[1] & !0xFF | 40,
        _ => {}
    }
    // On CDNA, runs of registers must start at even ones.
    if generation == 9 && random.random_ratio(3, 4) {
        let odd = match family {
            "VOP1" | "VOP2" | "VOPC" if words[0] & 1 << 8 != 0 => [1 << 17 | 1 << 9 | 1, 0],
            "VOP3" | "VOP3P" => [1, 1 << 18 | 1 << 9 | 1],
            _ if is_vector_memory || family == "DS" => [0, 0x0100_0101],
            _ => [0, 0],
        };
        (words[0], words[1]) = (words[0] & !odd[0], words[1] & !odd[1]);
    }
    encode(target, opcode, bytemuck::cast(words))
}

fn mode(random: &mut ChaCha8Rng) -> u32 {
    let float = if random.random() { 0xAF0 } else { random.random::<u32>() & 0x4AFF };
    float | random.random::<u32>() << 31
}

pub(crate) fn rounds() -> u64 {
    std::env::var("DOORBELL_FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

#[test]
fn vector_and_portable_code_agree_on_every_opcode() {
    for (round, target) in (0..).zip(PROCESSORS.map(target).repeat(rounds() as usize)) {
        let mut random = ChaCha8Rng::seed_from_u64(round);
        let ([before, after], mut completed) = (frame(target), 0);
        for opcode in opcodes(target) {
            let (body, data) = (instruction(&mut random, target, opcode), data(&mut random));
            let (words, mode) = ([&before[..], &body, &after].concat(), mode(&mut random));
            let [fast, avx2, portable] =
                paths().map(|(_, tuning)| run(target, tuning, &words, &data, mode, false));
            assert!(
                fast == portable && avx2 == portable,
                "{target}: {} as {body:x?} in mode {mode:#x}",
                opcode.mnemonic
            );
            completed += usize::from(fast.starts_with("true None"));
        }
        assert!(
            completed > opcodes(target).count() / 2,
            "{target}: only {completed} ran to the end"
        );
    }
}

#[test]
fn random_code_ends_in_an_outcome() {
    let targets = PROCESSORS.map(target).map(|it| (it, Vec::from_iter(opcodes(it)), frame(it)));
    let mut faults = 0;
    for seed in 0..1800 * rounds() {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (target, all, [before, after]) = &targets[seed as usize % targets.len()];
        let (target, mut body) = (*target, before.clone());
        for _ in 0..random.random_range(1..12) {
            let opcode = all[random.random_range(0..all.len())];
            match seed % 5 {
                0 => body.push(random.random()),
                _ => body.extend(instruction(&mut random, target, opcode)),
            }
        }
        body.extend(after);
        let outcome =
            run(target, Tuning::best(), &body, &data(&mut random), mode(&mut random), true);
        faults += u64::from(!outcome.contains(" None "));
    }
    assert!((1..1800 * rounds()).contains(&faults), "{faults} faults");
}
