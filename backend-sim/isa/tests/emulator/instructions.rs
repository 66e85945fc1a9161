//! Single instructions with known answers. The cases are in `instructions.cl`, `cdna4.cl` and
//! `rdna.cl`, in `tests/kernels`.

use doorbell_isa::{FindingKind, Launch, Level};

use crate::builds::{Build, each};
use crate::gpu::{Gpu, paths};

#[test]
fn every_case_gives_its_answer() {
    each(Build::committed().filter(|build| build.optimised), answer);
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn every_case_gives_its_answer_in_the_other_builds() {
    let has_cases = |build: &Build| build.generation() > 9 || build.processor == "gfx950";
    each(Build::all().filter(has_cases).filter(|it| it.optimised && !it.is_committed()), answer);
}

fn answer(build: Build) {
    let source = match build.processor {
        "gfx90a" | "gfx942" => "instructions",
        "gfx950" => "cdna4",
        _ => "rdna",
    };
    let mut wrong = Vec::new();
    for (checks, tuning) in paths() {
        let gpu = Gpu::default();
        let module = gpu.load_with(&build.object(source), tuning);
        for kernel in module.object.kernels() {
            let out = gpu.upload(&vec![0u64; 32_000]);
            let launch = gpu.launch(&module, &kernel.name, build.lanes, build.lanes as u16, &[out]);
            // The cases show what instructions compute, and are not padded as a GPU would need.
            let mut outcome = gpu.run(&module, Launch { checks, ..launch });
            outcome
                .findings
                .retain(|it| it.level != Level::Quiet && it.kind != FindingKind::MissingWaitStates);
            assert_eq!((outcome.fault, outcome.findings), (None, Vec::new()));
            let count = gpu.read::<u64>(out, 1)[0] as usize;
            assert!(count >= 5, "{} recorded {count} cases", kernel.name);
            for case in gpu.read::<[u64; 3]>(out + 8, 64 * count).chunks(64) {
                if let Some((lane, [line, got, want])) =
                    case.iter().enumerate().find(|(_, r)| r[1] != r[2])
                {
                    wrong.push(format!("{build} line {line} lane {lane}: {got:#x}, not {want:#x}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
