//! Single instructions with known answers. The cases are in `tests/kernels/instructions.cl`.

use doorbell_isa::{Launch, Program, Target};

use crate::gpu::{Gpu, file};

#[test]
fn every_case_gives_its_answer() {
    let mut wrong = Vec::new();
    for target in Target::ALL {
        for (checks, program) in
            [(true, Program::new as fn(_, _, _) -> _), (false, Program::portable)]
        {
            let gpu = Gpu::default();
            let module = gpu.load_with(
                &file(&format!("tests/kernels/instructions.{target}.O2.hsaco")),
                program,
            );
            for kernel in module.object.kernels() {
                let out = gpu.upload(&vec![0u64; 32_000]);
                gpu.run_clean(
                    &module,
                    Launch { checks, ..gpu.launch(&module, &kernel.name, 64, 64, &[out]) },
                );
                let count = gpu.read::<u64>(out, 1)[0] as usize;
                assert!(count >= 5, "{} recorded {count} cases", kernel.name);
                for case in gpu.read::<[u64; 3]>(out + 8, 64 * count).chunks(64) {
                    if let Some((lane, [line, got, want])) =
                        case.iter().enumerate().find(|(_, r)| r[1] != r[2])
                    {
                        wrong.push(format!(
                            "{target} line {line} lane {lane}: {got:#x}, not {want:#x}"
                        ));
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
