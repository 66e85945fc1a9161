//! Each in-kernel check, on mistakes and on their legal twins.

use std::sync::Arc;

use doorbell_isa::FindingKind::{self, *};
use doorbell_isa::{Access, Dispatch, Finding, Launch, Progress, Worker};

use crate::gpu::{Gpu, Module, file};

const OPTIMISED: &[&str] = &["gfx90a.O2", "gfx942.O2"];
const ALL: &[&str] = &["gfx90a.O2", "gfx942.O2", "gfx90a.O0"];
const ERROR: bool = true;
const WARNING: bool = false;

struct Case {
    gpu: Gpu,
    module: Module,
    launch: Launch,
    out: u64,
    fresh: u64,
}

fn case(build: &str, name: &str) -> Case {
    let gpu = Gpu::default();
    let module = gpu.load(&file(&format!("tests/kernels/hazards.{build}.hsaco")));
    let (out, fresh) = (gpu.upload(&[0u32; 1024]), gpu.fresh(4096));
    let launch = gpu.launch(&module, name, 512, 128, &[out, fresh]);
    Case { gpu, module, launch, out, fresh }
}

fn findings(build: &str, name: &str, seed: u64) -> Vec<Finding> {
    let Case { gpu, module, launch, .. } = case(build, name);
    let outcome = gpu.run(&module, Launch { seed, ..launch });
    assert_eq!(outcome.fault, None, "{name} on {build}");
    outcome.findings
}

/// Each kernel must give exactly these kinds, whatever the seed.
#[track_caller]
fn expect(builds: &[&str], names: &[&str], expected: &[(FindingKind, bool)]) {
    for (build, name) in builds.iter().flat_map(|build| names.iter().map(move |name| (build, name)))
    {
        for seed in 0..4 {
            let found = findings(build, name, seed);
            let mut kinds: Vec<_> =
                found.iter().map(|finding| (finding.kind, finding.severe)).collect();
            kinds.sort();
            kinds.dedup();
            assert_eq!(kinds, expected, "{name} on {build} with seed {seed}: {found:#x?}");
        }
    }
}

#[test]
fn lds_races() {
    let racy = [
        "lds_no_barrier",
        "lds_refill_early",
        "lds_read_meets_atomic",
        "lds_barrier_overtakes_write",
    ];
    expect(ALL, &racy, &[(LdsRace, ERROR)]);
    expect(
        ALL,
        &[
            "lds_with_barriers",
            "lds_within_a_wave",
            "lds_same_value",
            "lds_last_one_sums",
            "lds_flag",
        ],
        &[],
    );
}

#[test]
fn a_racing_read_counts_only_if_its_value_is_used() {
    expect(ALL, &["argument_used_by_another_wave"], &[(LdsRace, ERROR)]);
    expect(&["gfx90a.O0"], &["argument_unused_by_another_wave"], &[]);
}

#[test]
fn a_race_names_both_sides_and_is_folded() {
    let [race] = &findings("gfx90a.O2", "lds_no_barrier", 0)[..] else { panic!("not one finding") };
    let other = race.other.as_ref().unwrap();
    assert_eq!(race.site.item[0] + other.item[0], 127);
    assert!(race.site.pc != other.pc && race.count >= 4);
}

#[test]
fn global_races() {
    expect(ALL, &["global_plain_sum", "global_neighbour_wave"], &[(GlobalRace, ERROR)]);
    expect(OPTIMISED, &["global_flag_without_release"], &[(GlobalRace, ERROR)]);
    expect(ALL, &["global_flag_without_acquire"], &[(GlobalRace, WARNING)]);
    let legal = [
        "global_atomic_sum",
        "global_same_value",
        "global_with_barrier",
        "global_chain",
        "global_lock",
        "global_grid_sync",
    ];
    expect(ALL, &legal, &[]);
}

#[test]
fn groups_that_wait_for_each_other_all_finish() {
    for (name, index, expected) in
        [("global_chain", 0, 4), ("global_lock", 0, 8), ("global_grid_sync", 512, 511)]
    {
        for checks in [false, true] {
            let Case { gpu, module, launch, out, .. } = case("gfx90a.O2", name);
            gpu.run_clean(&module, Launch { checks, ..launch });
            assert_eq!(gpu.read::<u32>(out, 1024)[index], expected, "{name}");
        }
    }
}

#[test]
fn missing_waits() {
    let hasty = [
        "wait_none",
        "wait_too_few",
        "wait_overwrite",
        "wait_scalar_out_of_order",
        "wait_none_for_lds",
    ];
    expect(ALL, &hasty, &[(MissingWaitcnt, ERROR)]);
    expect(ALL, &["wait_for_oldest", "wait_same_register", "wait_for_lds"], &[]);
}

#[test]
fn divergent_barriers() {
    expect(
        ALL,
        &["barrier_tail_returns"],
        &[(DivergentBarrier, ERROR), (UninitialisedRead, ERROR)],
    );
    expect(ALL, &["barrier_in_a_branch", "barrier_one_too_many"], &[(DivergentBarrier, WARNING)]);
    expect(ALL, &["barrier_wave_leaves", "barrier_ping_pong"], &[]);
}

#[test]
fn uninitialised_reads() {
    let used = [
        "junk_computed",
        "junk_address",
        "junk_branch",
        "junk_uniform",
        "junk_counter",
        "junk_scratch",
        "junk_matrix_row",
    ];
    expect(ALL, &used, &[(UninitialisedRead, ERROR)]);
    expect(
        ALL,
        &[
            "junk_copied",
            "junk_selected_away",
            "junk_masked_test",
            "junk_padding",
            "junk_matrix_padding",
        ],
        &[],
    );
}

#[test]
fn stores_mark_exactly_the_bytes_they_write() {
    let Case { gpu, module, launch, fresh, .. } = case("gfx90a.O2", "junk_padding");
    gpu.run_clean(&module, launch);
    let written = doorbell_isa::Memory::region(&gpu, fresh).unwrap().written.unwrap();
    assert!(
        (0..4096).all(|byte| written.is_written(byte..byte + 1) == (byte % 4 == 0 && byte < 2048))
    );
}

#[test]
fn the_group_segment_is_bounded() {
    expect(
        ALL,
        &["segment_overrun", "segment_underrun", "segment_wild_index"],
        &[(GroupSegmentTooSmall, ERROR)],
    );
    expect(ALL, &["segment_unused_by_permutes"], &[]);
    let Case { gpu, module, launch, out, .. } = case("gfx90a.O2", "segment_overrun");
    gpu.run_clean(&module, Launch { checks: false, ..launch });
    assert_eq!(gpu.read::<u32>(out, 128)[126..], [1, 0]);
}

#[test]
fn one_address_far_outside_lds_reads_zero_and_is_no_mistake() {
    for build in ALL {
        let Case { gpu, module, launch, out, .. } = case(build, "segment_left_on_purpose");
        gpu.run_clean(&module, launch);
        assert_eq!(gpu.read::<u32>(out, 512), [6, 1].repeat(256));
    }
}

#[test]
fn hopeless_spins_are_explained() {
    for build in ALL {
        for (name, resident_groups) in [("spin_on_own_lane", 4), ("spin_on_last_group", 3)] {
            let Case { gpu, module, launch, fresh, .. } = case(build, name);
            doorbell_isa::Memory::region(&gpu, fresh).unwrap().written.unwrap().mark(0..4);
            let dispatch =
                Dispatch::new(Arc::clone(&module.program), Launch { resident_groups, ..launch })
                    .unwrap();
            assert_eq!(
                gpu.drive(&dispatch, &mut Worker::default()),
                Progress::Waiting,
                "{name} on {build}"
            );
            assert_eq!(dispatch.waiting_at().len(), 2 * resident_groups as usize);
            let kinds: Vec<_> =
                dispatch.finish().findings.iter().map(|finding| finding.kind).collect();
            assert_eq!(kinds, [IntraWaveSpin], "{name} on {build}");
        }
    }
}

#[test]
fn a_kernel_may_wait_for_the_host() {
    for build in ALL {
        let Case { gpu, module, launch, out, .. } = case(build, "spin_on_host");
        let (dispatch, mut worker) =
            (Dispatch::new(Arc::clone(&module.program), launch).unwrap(), Worker::default());
        assert_eq!(gpu.drive(&dispatch, &mut worker), Progress::Waiting);
        assert!(dispatch.stalls().iter().all(|stall| !stall.severe));
        gpu.write(out + 4000, &[1u32]);
        assert_eq!(gpu.drive(&dispatch, &mut worker), Progress::Done);
        assert_eq!(dispatch.finish().findings, []);
    }
}

#[test]
fn the_footprint_is_exact() {
    let Case { gpu, module, launch, out, .. } = case("gfx942.O2", "global_chain");
    let footprint = gpu.run_clean(&module, launch).footprint;
    let offsets = |access, modifies| -> Vec<_> {
        let entries = footprint
            .iter()
            .filter(|touched| (touched.access, touched.modifies) == (access, modifies));
        let ranges = entries
            .flat_map(|touched| &touched.ranges)
            .filter(|range| (out..out + 4096).contains(&range.start));
        ranges.map(|range| (range.start - out, range.end - out)).collect()
    };
    assert_eq!(offsets(Access::Read, false), [(512, 2560)]);
    assert_eq!(offsets(Access::Write, true), [(0, 2048)]);
    assert_eq!(offsets(Access::Atomic, false), [(4004, 4016)]);
    assert_eq!(offsets(Access::Atomic, true), [(4000, 4016)]);
    let written = footprint.iter().find(|touched| touched.access == Access::Write).unwrap();
    assert_eq!((&written.sites[0].0, written.sites[0].1.group), (&(out..out + 2048), [3, 0, 0]));
}
