//! The benchmark kernels, against answers computed on the host.

use std::sync::Arc;

use doorbell_isa::{Dispatch, Launch, Outcome, Progress, Tuning, Worker};

use crate::builds::Build;
use crate::gpu::{Gpu, file, paths, untimed};
use test_support::problems::{self, HELD_OUT, MAIN, PROCESSORS, Problem, TUNED};

fn object(problem: &Problem, processor: &str) -> Vec<u8> {
    file(&format!("../../tests/kernels/{}", problem.file(processor)))
}

fn solve(problem: &Problem, object: &[u8], checks: bool, tuning: Tuning) -> (Outcome, Vec<u32>) {
    let gpu = Gpu::default();
    let module = gpu.load_with(object, tuning);
    let (launch, output) = gpu.pose(&module, problem);
    let outcome = gpu.run_clean(&module, Launch { checks, seed: 7, ..launch });
    (outcome, gpu.read(output, problem.initial.len()))
}

/// Every path gives the right answer, and the same bits and footprint as the plain one.
fn compare_paths(problem: &Problem, object: &[u8], build: &str) {
    let plain = solve(problem, object, true, Tuning::PLAIN);
    assert!(problem.is_solved_by(&plain.1), "{} on {build}", problem.name);
    for (checks, tuning) in paths().into_iter().chain([(false, Tuning::best())]) {
        let (outcome, output) = solve(problem, object, checks, tuning);
        assert!(output == plain.1, "{} on {build}, {tuning:?}", problem.name);
        assert_eq!(outcome.instructions, plain.0.instructions);
        assert!(!checks || outcome.footprint == plain.0.footprint, "{} on {build}", problem.name);
    }
}

#[test]
fn every_kernel_is_right_on_every_path() {
    for name in problems::names() {
        let problem = Problem::new(name, 32);
        for processor in if MAIN.contains(&name) { &PROCESSORS[..] } else { &PROCESSORS[..2] } {
            compare_paths(&problem, &object(&problem, processor), processor);
        }
    }
}

#[test]
#[ignore = "needs clang-22"]
fn the_wide_set_is_right_on_every_path_on_rdna() {
    let folder = format!("{}/../../tests/kernels", env!("CARGO_MANIFEST_DIR"));
    for processor in ["gfx1030", "gfx1100", "gfx1201"] {
        let arguments = ["-x", "cl", "-I", &folder];
        let object = Build::usual(processor).compile(&arguments, "#include \"wide.cl\"");
        for name in TUNED.into_iter().chain(HELD_OUT) {
            compare_paths(&Problem::new(name, 32), &object, processor);
        }
    }
}

#[test]
fn threads_share_a_dispatch() {
    for problem in problems::names().map(|name| Problem::new(name, 32)) {
        let (gpu, object) = (Gpu::default(), object(&problem, "gfx90a"));
        let module = gpu.load(&object);
        let (launch, output) = gpu.pose(&module, &problem);
        let alone = gpu.run_clean(&module, launch.clone());
        gpu.write(output, &problem.initial);
        let dispatch = Dispatch::new(Arc::clone(&module.program), launch).unwrap();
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
        let (shared, name) = (untimed(dispatch.finish()), problem.name);
        assert!(problem.is_solved_by(&gpu.read(output, problem.initial.len())), "{name}");
        let ranges = |it: &Outcome| Vec::from_iter(it.footprint.iter().map(|it| it.ranges.clone()));
        assert!(ranges(&shared) == ranges(&alone), "{name}");
        assert_eq!((shared.instructions, shared.findings), (alone.instructions, vec![]));
    }
}
