//! The five benchmark kernels, against answers computed on the host.

use std::sync::Arc;

use doorbell_isa::{Dispatch, Launch, Progress, Worker};

use crate::builds::PROCESSORS;
use crate::gpu::{Gpu, Module, file, paths};

pub(crate) struct Workload {
    pub launch: Launch,
    pub output: u64,
    pub initial: Vec<u32>,
    pub expected: Vec<u32>,
}

pub(crate) const NAMES: [&str; 5] = ["saxpy", "sgemm", "reduce", "mandel", "histogram"];

fn word(index: usize) -> u32 {
    let scrambled = (index as u32).wrapping_mul(2654435761);
    (scrambled ^ scrambled >> 15).wrapping_mul(2246822519)
}

/// Small integers, so that every sum is exact.
fn floats(count: usize, from: usize) -> Vec<f32> {
    (from..from + count).map(|index| (word(index) >> 28) as f32).collect()
}

fn escape_count(x: usize, y: usize, step: f32, limit: u32) -> u32 {
    let (cr, ci) = (x as f32 * step - 2.0, y as f32 * step - 1.5);
    let (mut zr, mut zi, mut count) = (0f32, 0f32, 0);
    while count < limit && zr * zr + zi * zi <= 4.0 {
        (zr, zi, count) = (zr * zr - zi * zi + cr, 2.0 * zr * zi + ci, count + 1);
    }
    count
}

/// Linear kernels get `items` work-items, and the others a square of `side`.
pub(crate) fn workload(
    gpu: &Gpu,
    module: &Module,
    name: &str,
    items: usize,
    side: usize,
) -> Workload {
    let words: Vec<u32> = (0..items).map(word).collect();
    let mut initial = None;
    let (arguments, expected): (Vec<u64>, Vec<u32>) = match name {
        "saxpy" => {
            let (x, y) = (floats(items, 0), floats(items, items));
            initial = Some(y.iter().map(|y| y.to_bits()).collect());
            let sums = x.iter().zip(&y).map(|(x, y)| (3.0 * x + y).to_bits());
            (vec![gpu.upload(&x), 3f32.to_bits().into()], sums.collect())
        }
        "sgemm" => {
            let (a, b) = (floats(side * side, 0), floats(side * side, items));
            let cell = |i: usize| {
                (0..side).map(|k| a[i / side * side + k] * b[k * side + i % side]).sum::<f32>()
            };
            (
                vec![gpu.upload(&a), gpu.upload(&b), side as u64],
                (0..side * side).map(|i| cell(i).to_bits()).collect(),
            )
        }
        "reduce" => {
            let sums =
                words.chunks(256).map(|chunk| chunk.iter().fold(0u32, |a, &b| a.wrapping_add(b)));
            (vec![gpu.upload(&words)], sums.collect())
        }
        "mandel" => {
            let step = 3.0 / side as f32;
            let counts =
                (0..side * side).map(|i| escape_count(i % side, i / side, step, side as u32));
            (vec![side as u64, step.to_bits().into(), side as u64], counts.collect())
        }
        _ => {
            let mut bins = vec![0; 256];
            words.iter().for_each(|word| bins[(word >> 24) as usize] += 1);
            (vec![gpu.upload(&words)], bins)
        }
    };
    let initial = initial.unwrap_or_else(|| vec![0; expected.len()]);
    let output = gpu.upload(&initial);
    let mut launch =
        gpu.launch(module, name, items as u32, 256, &[&[output], &arguments[..]].concat());
    if matches!(name, "sgemm" | "mandel") {
        (launch.grid, launch.workgroup) = ([side as u32, side as u32, 1], [16, 16, 1]);
    }
    Workload { launch, output, initial, expected }
}

pub(crate) fn object(target: &str) -> Vec<u8> {
    file(&format!("../../tests/kernels/bench.{target}.hsaco"))
}

#[test]
fn every_kernel_is_right_on_every_path() {
    for target in PROCESSORS {
        for (checks, tuning) in paths() {
            let gpu = Gpu::default();
            let module = gpu.load_with(&object(target), tuning);
            for name in NAMES {
                let work = workload(&gpu, &module, name, 4096, 32);
                let opcodes = gpu.opcodes_of(&module, Launch { checks, seed: 7, ..work.launch });
                assert_eq!(
                    gpu.read::<u32>(work.output, work.expected.len()),
                    work.expected,
                    "{name} on {target}"
                );
                assert!(opcodes.iter().any(|opcode| opcode.mnemonic == "s_endpgm"));
            }
        }
    }
}

#[test]
fn threads_share_a_dispatch() {
    let gpu = Gpu::default();
    let module = gpu.load(&object("gfx90a"));
    for name in NAMES {
        let work = workload(&gpu, &module, name, 16384, 48);
        let alone = gpu.run_clean(&module, work.launch.clone());
        gpu.write(work.output, &work.initial);
        let dispatch = Dispatch::new(Arc::clone(&module.program), work.launch).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let mut worker = Worker::default();
                    while dispatch.work(&mut worker, &gpu, 50) != Progress::Done {
                        std::thread::yield_now();
                    }
                });
            }
        });
        let shared = dispatch.finish();
        assert_eq!(gpu.read::<u32>(work.output, work.expected.len()), work.expected, "{name}");
        assert_eq!((shared.instructions, shared.findings), (alone.instructions, vec![]));
    }
}
