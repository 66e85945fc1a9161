//! Ids, calls, scratch, messages and faults.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_isa::{
    Access, Dispatch, FaultKind, Launch, Program, Progress, Scanner, Target, Worker,
};

use crate::builds::{Build, test_on_every_build};
use crate::gpu::{Gpu, Module, file};

test_on_every_build!(
    partial_groups_cover_the_grid_once,
    calls_recurse_and_reach_private_memory,
    registers_can_be_indexed,
    a_half_load_clears_the_other_half_only_with_sram_ecc,
    the_caller_hears_of_interrupts_and_watched_writes,
    bad_accesses_fault_at_the_right_lane,
    bad_code_faults,
    a_static_scan_finds_what_cannot_run,
    a_small_stack_is_enough,
    an_endless_loop_keeps_to_its_budget,
    impossible_launches_are_refused
);

fn fault(gpu: &Gpu, module: &Module, name: &str, arguments: &[u64]) -> (FaultKind, u32) {
    let fault = gpu.run(module, gpu.launch(module, name, 128, 128, arguments)).fault.expect(name);
    (fault.kind, fault.site.item[0])
}

fn partial_groups_cover_the_grid_once(build: Build) {
    let (gpu, module) = &build.load("features");
    let out = gpu.upload(&[0u32; 11 * 6 * 7]);
    let launch = gpu.launch(module, "ids", 1, 1, &[out, 11, 6]);
    gpu.run_clean(module, Launch { grid: [11, 6, 7], workgroup: [5, 4, 6], ..launch });
    let expected: Vec<u32> =
        (0..11 * 6 * 7).map(|i| (i % 11) | (i / 11 % 6) << 8 | (i / 66) << 16).collect();
    assert_eq!(gpu.read::<u32>(out, expected.len()), expected);
}

fn calls_recurse_and_reach_private_memory(build: Build) {
    let (gpu, module) = &build.load("features");
    let out = gpu.upload(&[0u32; 100]);
    gpu.run_clean(
        module,
        Launch { private_segment_size: 1024, ..gpu.launch(module, "recurse", 100, 100, &[out]) },
    );
    assert_eq!(gpu.read::<u32>(out, 100), [0, 1, 1, 2, 3, 5, 8, 13, 21, 34].repeat(10));
    gpu.run_clean(module, gpu.launch(module, "private_bytes", 100, 100, &[out, 40]));
    assert_eq!(gpu.read::<u32>(out, 100), (0..100).map(|i| i % 40 + i).collect::<Vec<_>>());
}

fn registers_can_be_indexed(build: Build) {
    let (gpu, module) = &build.load("features");
    let mut values: Vec<u32> = (0..16 * 64).collect();
    let out = gpu.upload(&values);
    gpu.run_clean(module, gpu.launch(module, "indexed_registers", 64, 64, &[out, 13, 2]));
    values.chunks_mut(16).for_each(|lane| lane[2] = lane[13] + 1);
    assert_eq!(gpu.read::<u32>(out, values.len()), values);
}

fn a_half_load_clears_the_other_half_only_with_sram_ecc(build: Build) {
    let without_ecc = |target, base, code| {
        Program::new(Target::from_name(&format!("{target}:sramecc-:xnack-")).unwrap(), base, code)
    };
    let (cleared, kept) = ([0x1234, 0x1234_0000], [0xAAAA_1234, 0x1234_BBBB]);
    let usual = if build.generation() == 9 { cleared } else { kept };
    for (program, expected) in [(Program::new as fn(_, _, _) -> _, usual), (without_ecc, kept)] {
        let gpu = Gpu::default();
        let module = gpu.load_as(&build.object("features"), program);
        let out = gpu.upload(&[0u32; 11]);
        gpu.run_clean(&module, gpu.launch(&module, "half_loads", 1, 1, &[out]));
        assert_eq!(gpu.read::<u32>(out + 4, 10), expected.repeat(5));
    }
}

fn the_caller_hears_of_interrupts_and_watched_writes(build: Build) {
    let (gpu, module) = &build.load("features");
    gpu.run_clean(module, gpu.launch(module, "interrupt", 128, 128, &[]));
    let watched = gpu.map(4, |region| region.watched = true);
    gpu.run_clean(module, gpu.launch(module, "store", 1, 1, &[watched]));
    assert_eq!(
        (gpu.interrupts.load(Relaxed), gpu.watched_writes.load(Relaxed)),
        (128 / u64::from(build.lanes), 1)
    );
}

fn bad_accesses_fault_at_the_right_lane(build: Build) {
    let (gpu, module) = &build.load("features");
    let write = |address, read_only| FaultKind::Memory {
        address,
        size: 4,
        access: Access::Write,
        read_only,
    };
    let (short, fixed) =
        (gpu.upload(&[0u8; 4 * 99 + 3]), gpu.map(512, |region| region.writable = false));
    assert_eq!(fault(gpu, module, "store", &[short]), (write(short + 4 * 99, false), 99));
    assert_eq!(fault(gpu, module, "store", &[short - 4]), (write(short - 4, false), 0));
    assert_eq!(fault(gpu, module, "store", &[fixed]), (write(fixed, true), 0));
    assert_eq!(
        fault(gpu, module, "store", &[1 << 60]),
        (FaultKind::Aperture { address: 1 << 60 }, 0)
    );
    let read =
        FaultKind::Memory { address: fixed + 512, size: 4, access: Access::Read, read_only: false };
    assert_eq!(fault(gpu, module, "load_uniform", &[short, fixed + 512]).0, read);
    let misaligned = FaultKind::MisalignedAtomic { address: short + 2, size: 4 };
    assert_eq!(fault(gpu, module, "count", &[short + 2]).0, misaligned);
    let launch = Launch {
        private_segment_size: 16,
        ..gpu.launch(module, "private_bytes", 1, 1, &[short, 40])
    };
    assert!(matches!(
        gpu.run(module, launch).fault.unwrap().kind,
        FaultKind::PrivateOverflow { size: 16, .. }
    ));
}

fn bad_code_faults(build: Build) {
    let (gpu, module) = &build.load("features");
    let trap = gpu.run(module, gpu.launch(module, "trap", 128, 128, &[])).fault.unwrap();
    // Unoptimised, clang 22 makes a kernel call its own body.
    let callers = if build.optimised || build.is_committed() { 1 } else { 2 };
    assert_eq!(
        (trap.kind, trap.site.item[0], trap.site.callers.len()),
        (FaultKind::Trap { id: 2 }, 70, callers)
    );
    assert_eq!(
        fault(gpu, module, "halt", &[]).0,
        FaultKind::Unsupported { what: "s_sethalt".into() }
    );
    assert_eq!(fault(gpu, module, "illegal", &[]).0, FaultKind::IllegalInstruction { word: !0 });
    assert_eq!(fault(gpu, module, "jump", &[]).0, FaultKind::BadProgramCounter);
}

fn a_static_scan_finds_what_cannot_run(build: Build) {
    let (gpu, module) = &build.load("features");
    let scan = |function: &doorbell_code_object::Function| {
        let mut code = gpu.read::<u8>(module.base + function.offset, function.size as usize);
        // Padding is no problem.
        code.extend([0; 12]);
        Scanner::new(module.program.target()).unsupported_opcodes(&code)
    };
    let mut found: Vec<_> =
        module.object.functions().iter().flat_map(scan).map(|u| u.to_string()).collect();
    found.sort();
    let expected: &[_] = match build.processor {
        "gfx90a" | "gfx942" | "gfx950" => {
            &["0xffffffff", "flat_load_dwordx2", "s_sethalt", "scratch_load_dword"]
        }
        "gfx906" | "gfx908" => &["0xffffffff", "s_sethalt", "scratch_load_dword"],
        _ => &["0xffffffff", "s_sethalt"],
    };
    assert_eq!(found, expected);
}

#[test]
fn arguments_can_be_preloaded() {
    for target in ["gfx90a", "gfx942"] {
        let gpu = Gpu::default();
        let module = gpu.load(&file(&format!("tests/kernels/preload.{target}.O2.hsaco")));
        let out = gpu.upload(&[0u32]);
        let opcodes =
            gpu.opcodes_of(&module, gpu.launch(&module, "difference", 1, 1, &[out, 50, 8]));
        assert_eq!(gpu.read::<u32>(out, 1), [42]);
        assert!(opcodes.iter().all(|opcode| opcode.family != "SMEM"));
    }
}

fn a_small_stack_is_enough(build: Build) {
    let (gpu, module) = &build.load("features");
    let out = gpu.upload(&[0u32; 100]);
    let launch = gpu.launch(module, "private_bytes", 100, 100, &[out, 40]);
    let dispatch = Dispatch::new(Arc::clone(&module.program), launch).unwrap();
    let thread = std::thread::Builder::new().stack_size(64 << 10);
    std::thread::scope(|scope| {
        let progress = thread.spawn_scoped(scope, || gpu.drive(&dispatch, &mut Worker::default()));
        assert_eq!(progress.unwrap().join().unwrap(), Progress::Done);
    });
}

fn an_endless_loop_keeps_to_its_budget(build: Build) {
    let (gpu, module) = &build.load("features");
    let dispatch =
        Dispatch::new(Arc::clone(&module.program), gpu.launch(module, "forever", 1, 1, &[]))
            .unwrap();
    assert_eq!(dispatch.work(&mut Worker::default(), gpu, 1000), Progress::Running);
    assert_eq!((dispatch.waiting_at().len(), dispatch.finish().instructions), (1, 1000));
}

fn impossible_launches_are_refused(build: Build) {
    let (gpu, module) = &build.load("features");
    let refusal = |change: fn(&mut Launch)| {
        let mut launch = gpu.launch(module, "interrupt", 1024, 1024, &[]);
        change(&mut launch);
        Dispatch::new(Arc::clone(&module.program), launch).unwrap_err().kind
    };
    assert!(matches!(refusal(|launch| launch.workgroup[1] = 0), FaultKind::BadLaunch { .. }));
    assert!(matches!(
        refusal(|launch| launch.group_segment_size = (160 << 10) + 1),
        FaultKind::BadLaunch { .. }
    ));
    assert_eq!(refusal(|launch| launch.private_segment_size = !0), FaultKind::ScratchTooLarge);
    assert_eq!(refusal(|launch| launch.descriptor[48] |= 63), FaultKind::TooManyRegisters);
    if build.generation() == 9 {
        assert_eq!(refusal(|launch| launch.descriptor[57] |= 4), FaultKind::BadDescriptor);
    }
    let launch = Launch { group_segment_size: 65537, ..gpu.launch(module, "interrupt", 1, 1, &[]) };
    assert_eq!(
        Dispatch::new(Arc::clone(&module.program), launch).is_ok(),
        build.processor == "gfx950"
    );
}
