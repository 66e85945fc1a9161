//! The shortcuts change no value, no finding and no footprint.

use doorbell_isa::{Dispatch, FindingKind, Launch, Outcome, Progress, Tuning, Worker};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::gpu::{Gpu, file, untimed};

const ITEMS: u32 = 384;
const BYTES: u32 = 16 << 10;
/// The bytes that each action of `scripted.cl` touches, and how often to draw it.
const ACTIONS: [(u32, usize); 12] = [
    (4, 8),
    (4, 5),
    (4, 3),
    (4, 2),
    (4, 1),
    (4, 1),
    (1, 1),
    (1, 1),
    (16, 2),
    (16, 1),
    (4, 4),
    (4, 1),
];

/// Steps mostly keep to one place for each work-item, so that a race comes late or not at all.
fn script(random: &mut ChaCha8Rng) -> Vec<u32> {
    let actions = (0..).zip(ACTIONS).flat_map(|(code, (size, weight))| vec![(code, size); weight]);
    let (actions, mut words) = (Vec::from_iter(actions), Vec::new());
    let usual = random.random_range(0..5);
    for _ in 0..random.random_range(2..9) {
        let (code, size) = actions[random.random_range(0..actions.len())];
        let layout = if random.random_bool(0.8) { usual } else { random.random_range(0..7) };
        let base = random.random_range(0..4) * 2048 + [0, 0, 0, 16][random.random_range(0..4)];
        let (from, every) = [(0, 1), (0, 1), (70, 1), (0, 3)][random.random_range(0..4)];
        words.push(code);
        words.extend((0..ITEMS).map(|item| {
            let element = match layout {
                0 => item,
                1 => item / 8 * 16 + item % 8,
                2 => item * 149 % ITEMS,
                3 => 2 * item,
                4 => ITEMS - 1 - item,
                5 => item / 8,
                _ => random.random_range(0..1024),
            };
            if item >= from && item % every == 0 { (base + element * size) % BYTES } else { !0 }
        }));
    }
    words
}

fn play(
    object: &[u8],
    kernel: &str,
    script: &[u32],
    seed: u64,
    tuning: Tuning,
) -> (Outcome, [Vec<u32>; 2]) {
    let gpu = Gpu::default();
    let module = gpu.load_with(object, tuning);
    let buffer = match seed % 4 {
        0 => gpu.fresh(BYTES as usize),
        _ => gpu.upload(&[0_u8; BYTES as usize]),
    };
    let (out, steps) = (gpu.upload(&[0_u32; ITEMS as usize]), script.len() as u32 / (ITEMS + 1));
    let arguments = [out, buffer, gpu.upload(script), steps.into(), ITEMS.into()];
    let launch = Launch { seed, ..gpu.launch(&module, kernel, ITEMS, 128, &arguments) };
    let dispatch = Dispatch::new(module.program.clone(), launch).unwrap();
    // Records are kept in one way by a thread that is alone, and in another by one that may not be.
    let (work, mut worker) = (
        if seed.is_multiple_of(3) { Dispatch::work } else { Dispatch::work_alone },
        Worker::default(),
    );
    let budget = if seed.is_multiple_of(2) { 100 } else { 1 << 16 };
    assert!((0..10_000).any(|_| work(&dispatch, &mut worker, &gpu, budget) == Progress::Done));
    (
        untimed(dispatch.finish()),
        [gpu.read(out, ITEMS as usize), gpu.read(buffer, BYTES as usize / 4)],
    )
}

#[test]
fn random_accesses_are_judged_alike_with_and_without_journals() {
    const SCRIPTS: u64 = 400;
    for target in ["gfx90a", "gfx1100"] {
        let object = file(&format!("tests/kernels/scripted.{target}.O2.hsaco"));
        for (kernel, race) in
            [("in_global", FindingKind::GlobalRace), ("in_lds", FindingKind::LdsRace)]
        {
            let mut racy = 0;
            for seed in 0..SCRIPTS {
                let script = script(&mut ChaCha8Rng::seed_from_u64(seed));
                let best = if seed.is_multiple_of(5) {
                    Tuning::best().without_avx512()
                } else {
                    Tuning::best()
                };
                let [(fast, values), (plain, plain_values)] =
                    [best, Tuning::PLAIN].map(|it| play(&object, kernel, &script, seed, it));
                assert_eq!(fast.fault, None);
                assert!(values == plain_values, "{kernel} on {target}, seed {seed}");
                assert_eq!(
                    format!("{fast:#x?}"),
                    format!("{plain:#x?}"),
                    "{kernel} on {target}, seed {seed}"
                );
                racy += u64::from(fast.findings.iter().any(|finding| finding.kind == race));
            }
            assert!((SCRIPTS / 10..SCRIPTS * 9 / 10).contains(&racy), "{kernel}: {racy} raced");
        }
    }
}

#[test]
fn every_hazard_and_its_twins_are_judged_alike_with_and_without_shortcuts() {
    for build in ["gfx90a.O0", "gfx90a.O2", "gfx942.O2", "gfx1100.O2"] {
        let object = file(&format!("tests/kernels/hazards.{build}.hsaco"));
        for kernel in Gpu::default().load(&object).object.kernels() {
            let [fast, plain] = [Tuning::best(), Tuning::PLAIN].map(|tuning| {
                let gpu = Gpu::default();
                let module = gpu.load_with(&object, tuning);
                let arguments = [gpu.upload(&[0_u32; 1024]), gpu.fresh(4096)];
                let launch = gpu.launch(&module, &kernel.name, 512, 128, &arguments);
                let dispatch = Dispatch::new(module.program.clone(), launch).unwrap();
                // Some never end.
                dispatch.work(&mut Worker::default(), &gpu, 1 << 19);
                format!("{:#x?}", untimed(dispatch.finish()))
            });
            assert_eq!(fast, plain, "{} of {build}", kernel.name);
        }
    }
}
