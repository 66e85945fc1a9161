//! Kernels that race with other threads see, and leave, only whole values.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use doorbell_isa::{Launch, Memory};

use crate::gpu::{Gpu, file, paths};

const ITEMS: usize = 1024;
const ROUNDS: usize = 100;
/// Two floats each. No byte of one is a byte of the other.
const VALUES: [u64; 2] = [0x5111_1111_5111_1111, 0x6222_2222_6222_2222];

#[test]
fn aligned_values_are_never_torn() {
    let object = file("../../tests/kernels/wide.gfx90a.hsaco");
    // Dense words, rows of words, scattered words and dense pairs, with the bytes of one value.
    for (name, size) in [("relu", 4), ("transpose", 4), ("naive_transpose", 4), ("hash64", 8)] {
        for (checks, tuning) in paths() {
            let gpu = Gpu::default();
            let module = gpu.load_with(&object, tuning);
            // The offset makes vector moves straddle cache lines.
            let [output, input] = [(); 2].map(|()| gpu.map(8 + size * ITEMS, |_| {}) + 8);
            let [outputs, inputs] =
                [output, input].map(|it| gpu.region(it).unwrap().keep_alive.unwrap());
            let [outputs, inputs] =
                [&outputs, &inputs].map(|it| &it.downcast_ref::<Vec<AtomicU64>>().unwrap()[1..]);
            let (grid, workgroup, n) = match name.contains("transpose") {
                true => ([32, 32, 1], [16, 16, 1], 32),
                false => ([ITEMS as u32, 1, 1], [256, 1, 1], ITEMS as u64),
            };
            let launch = Launch {
                grid,
                workgroup,
                checks,
                ..gpu.launch(&module, name, 1, 1, &[output, input, n])
            };
            let fill = |value| inputs.iter().for_each(|cell| cell.store(value, Relaxed));
            let answers = VALUES.map(|value| {
                fill(value);
                gpu.run_clean(&module, launch.clone());
                outputs[0].load(Relaxed)
            });
            assert_ne!(answers[0], answers[1]);
            let parts: &[u64] = if size == 8 { &[!0] } else { &[!0 >> 32, !0 << 32] };
            let is_whole = |cell: &AtomicU64| {
                let seen = cell.load(Relaxed);
                parts.iter().all(|part| answers.iter().any(|answer| (answer ^ seen) & part == 0))
            };

            let is_over = AtomicBool::new(false);
            std::thread::scope(|scope| {
                let host = scope.spawn(|| {
                    VALUES.into_iter().cycle().take_while(|_| !is_over.load(Relaxed)).all(|value| {
                        fill(value);
                        outputs.iter().all(is_whole)
                    })
                });
                let device = scope.spawn(|| {
                    (0..ROUNDS).all(|_| {
                        gpu.run_clean(&module, launch.clone());
                        outputs.iter().all(is_whole)
                    })
                });
                let by_device = device.join();
                is_over.store(true, Relaxed);
                assert!(by_device.unwrap() && host.join().unwrap(), "{name}, {tuning:?}");
            });
        }
    }
}
