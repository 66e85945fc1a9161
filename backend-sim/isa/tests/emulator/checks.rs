//! Each in-kernel check, on mistakes and on their legal twins.

use std::sync::Arc;

use doorbell_isa::FindingKind::{self, *};
use doorbell_isa::{Access, Dispatch, Finding, Launch, Level, Progress, Worker};

use crate::builds::{Build, test_on_every_build};
use crate::gpu::{Gpu, Module};

const ERROR: Level = Level::Error;
const WARNING: Level = Level::Warning;

test_on_every_build!(
    lds_races,
    a_racing_read_counts_only_if_its_value_is_used,
    a_race_names_both_sides_and_is_folded,
    global_races,
    races_between_lanes,
    groups_that_wait_for_each_other_all_finish,
    missing_waits,
    missing_wait_states,
    divergent_barriers,
    a_barrier_orders_global_memory_across_two_units_only_with_fences,
    a_buffer_load_may_not_straddle_the_end,
    uninitialised_reads,
    junk_is_followed_by_the_bit,
    junk_is_followed_between_lanes,
    junk_is_traced_to_its_address_and_leaves_a_copy_unwritten,
    a_wave_that_counts_as_it_sleeps_is_not_waiting,
    stores_mark_exactly_the_bytes_they_write,
    the_group_segment_is_bounded,
    one_address_far_outside_lds_reads_zero_and_is_no_mistake,
    hopeless_spins_are_explained,
    a_kernel_may_wait_for_the_host
);

struct Case {
    gpu: Gpu,
    module: Module,
    launch: Launch,
    out: u64,
    fresh: u64,
}

fn case(build: Build, name: &str) -> Case {
    let (gpu, module) = build.load("hazards");
    let (out, fresh) = (gpu.upload(&[0u32; 1024]), gpu.fresh(4096));
    let launch = gpu.launch(&module, name, 512, 128, &[out, fresh]);
    Case { gpu, module, launch, out, fresh }
}

fn findings(build: Build, name: &str, seed: u64) -> Vec<Finding> {
    let Case { gpu, module, launch, .. } = case(build, name);
    let outcome = gpu.run(&module, Launch { seed, ..launch });
    assert_eq!(outcome.fault, None, "{name} on {build}");
    outcome.findings.into_iter().filter(|finding| finding.level != Level::Quiet).collect()
}

/// Each kernel must give exactly these kinds, whatever the seed.
#[track_caller]
fn expect(build: Build, names: &[&str], expected: &[(FindingKind, Level)]) {
    for name in names {
        for seed in 0..4 {
            let found = findings(build, name, seed);
            let mut kinds: Vec<_> =
                found.iter().map(|finding| (finding.kind, finding.level)).collect();
            kinds.sort();
            kinds.dedup();
            assert_eq!(kinds, expected, "{name} on {build} with seed {seed}: {found:x?}");
        }
    }
}

fn has_global_sync(build: Build) -> bool {
    build.generation() < 12
}

fn lds_races(build: Build) {
    let racy = ["lds_no_barrier", "lds_refill_early", "lds_read_meets_atomic"];
    expect(build, &racy, &[(LdsRace, ERROR)]);
    let race = [(LdsRace, ERROR)];
    expect(
        build,
        &["lds_barrier_overtakes_write"],
        if build.processor == "gfx906" { &[] } else { &race },
    );
    expect(build, &["lds_within_64_lanes"], if build.lanes == 32 { &race } else { &[] });
    if build.generation() >= 12 {
        expect(
            build,
            &["lds_read_before_the_wait", "lds_write_after_the_signal"],
            &[(LdsRace, ERROR)],
        );
        expect(build, &["lds_work_between_signal_and_wait"], &[]);
    }
    expect(
        build,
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

fn a_racing_read_counts_only_if_its_value_is_used(build: Build) {
    expect(build, &["argument_used_by_another_wave"], &[(LdsRace, ERROR)]);
    if !build.optimised {
        expect(build, &["argument_unused_by_another_wave"], &[]);
    }
}

fn a_race_names_both_sides_and_is_folded(build: Build) {
    let [race] = &findings(build, "lds_no_barrier", 0)[..] else { panic!("not one finding") };
    let other = race.other.as_ref().unwrap();
    assert_eq!(race.site.item[0] + other.item[0], 127);
    assert!(race.site.pc != other.pc && race.count >= 4);
}

fn global_races(build: Build) {
    expect(
        build,
        &[
            "global_plain_sum",
            "global_neighbour_wave",
            "global_search_during_atomics",
            "global_lock_without_fences",
        ],
        &[(GlobalRace, ERROR)],
    );
    if build.optimised {
        expect(build, &["global_flag_without_release"], &[(GlobalRace, ERROR)]);
    }
    expect(build, &["global_flag_without_acquire"], &[(GlobalRace, ERROR)]);
    let legal = [
        "global_atomic_sum",
        "global_same_value",
        "global_with_barrier",
        "global_chain",
        "global_lock",
        "global_guess_then_swap",
    ];
    expect(build, &legal, &[]);
    if has_global_sync(build) {
        expect(build, &["global_grid_sync"], &[]);
    }
}

fn races_between_lanes(build: Build) {
    expect(build, &["lanes_store_far_apart", "lanes_count"], &[(GlobalRace, ERROR)]);
    // Elsewhere a store to one word is encoded as an atomic one would be.
    let is_marked =
        build.processor == "gfx942" || build.processor == "gfx950" || build.generation() >= 12;
    let level = if is_marked { ERROR } else { WARNING };
    expect(build, &["lanes_store_different_values"], &[(GlobalRace, level)]);
    expect(build, &["lanes_share_bins"], &[(LdsRace, ERROR)]);
    expect(build, &["lanes_repeat_an_update"], &[(GlobalRace, WARNING)]);
    expect(build, &["lanes_store_equal_values", "lanes_set_a_bit", "lanes_transpose"], &[]);
}

fn groups_that_wait_for_each_other_all_finish(build: Build) {
    for (name, index, expected) in
        [("global_chain", 0, 4), ("global_lock", 0, 8), ("global_grid_sync", 512, 511)]
    {
        if name == "global_grid_sync" && !has_global_sync(build) {
            continue;
        }
        for checks in [false, true] {
            let Case { gpu, module, launch, out, .. } = case(build, name);
            gpu.run_clean(&module, Launch { checks, ..launch });
            assert_eq!(gpu.read::<u32>(out, 1024)[index], expected, "{name}");
        }
    }
}

fn a_barrier_orders_global_memory_across_two_units_only_with_fences(build: Build) {
    let on_rdna = |level| Vec::from_iter((build.generation() >= 10).then_some((GlobalRace, level)));
    // Unoptimised code waits for its stack all the time.
    if build.optimised {
        expect(build, &["barrier_bare"], &on_rdna(ERROR));
    }
    expect(build, &["barrier_unacquired"], &on_rdna(WARNING));
    expect(build, &["barrier_fenced"], &[]);
}

fn a_buffer_load_may_not_straddle_the_end(build: Build) {
    expect(build, &["buffer_ragged"], &[(Straddle, WARNING)]);
    expect(build, &["buffer_padded"], &[]);
}

fn missing_wait_states(build: Build) {
    let only_if =
        |applies: bool, level| Vec::from_iter(applies.then_some((MissingWaitStates, level)));
    let has_hazards = build.generation() != 10;
    let hasty = ["states_none", "states_past_a_branch", "states_round_a_loop"];
    expect(build, &hasty, &only_if(has_hazards, ERROR));
    expect(build, &["states_jumped_over"], &only_if(has_hazards, WARNING));
    expect(build, &["states_enough", "states_on_a_path_not_taken"], &[]);
    if build.generation() == 9 {
        expect(build, &["states_past_two_branches"], &[(MissingWaitStates, ERROR)]);
        expect(build, &["states_avoided_at_the_second_branch"], &[]);
        let message = &findings(build, "states_none", 0)[0].message;
        assert!(message.ends_with("it needs 2 wait states and has 0, so add s_nop 1"), "{message}");
    } else if build.generation() == 12 {
        expect(build, &["states_scalar_rewritten"], &[(MissingWaitStates, WARNING)]);
        expect(build, &["states_scalar_awaited", "states_scalar_never_read"], &[]);
    }
}

fn missing_waits(build: Build) {
    let hasty = [
        "wait_none",
        "wait_too_few",
        "wait_overwrite",
        "wait_on_the_wrong_counter",
        "wait_scalar_out_of_order",
    ];
    expect(build, &hasty, &[(MissingWaitcnt, ERROR)]);
    expect(build, &["wait_for_oldest", "wait_same_register", "wait_for_lds_read"], &[]);
    // Later chips cannot load straight into LDS.
    if build.generation() <= 10 {
        expect(build, &["wait_none_for_lds"], &[(MissingWaitcnt, ERROR)]);
        expect(build, &["wait_for_lds"], &[]);
    }
    if build.generation() >= 11 {
        expect(build, &["wait_none_for_a_half"], &[(MissingWaitcnt, ERROR)]);
        expect(build, &["wait_none_reading_the_other_half"], &[]);
        let erratum = [(MissingWaitcnt, WARNING)];
        expect(
            build,
            &["wait_none_writing_the_other_half"],
            if build.generation() == 11 { &erratum } else { &[] },
        );
    }
    // From gfx10 on, stores have a counter of their own.
    let apart = [(MissingWaitcnt, ERROR)];
    expect(build, &["wait_past_a_store"], if build.generation() >= 10 { &apart } else { &[] });
}

fn divergent_barriers(build: Build) {
    expect(
        build,
        &["barrier_tail_returns"],
        &[(DivergentBarrier, ERROR), (UninitialisedRead, ERROR)],
    );
    expect(build, &["barrier_in_a_branch", "barrier_one_too_many"], &[(DivergentBarrier, WARNING)]);
    expect(build, &["barrier_wave_leaves", "barrier_ping_pong", "barrier_for_each_job"], &[]);
}

fn uninitialised_reads(build: Build) {
    let used = [
        "junk_computed",
        "junk_address",
        "junk_branch",
        "junk_uniform",
        "junk_counter",
        "junk_scratch",
    ];
    if build.optimised {
        expect(build, &["junk_half", "junk_half_float"], &[(UninitialisedRead, ERROR)]);
    }
    expect(build, &used, &[(UninitialisedRead, ERROR)]);
    expect(
        build,
        &[
            "junk_copied",
            "junk_other_half",
            "junk_selected_away",
            "junk_masked_test",
            "junk_padding",
        ],
        &[],
    );
    if !["gfx906", "gfx1030"].contains(&build.processor) {
        expect(build, &["junk_matrix_row"], &[(UninitialisedRead, ERROR)]);
        expect(build, &["junk_matrix_padding"], &[]);
    }
}

fn junk_is_followed_by_the_bit(build: Build) {
    let used = ["junk_shifted", "junk_byte_picked", "junk_merged_and_picked"];
    expect(build, &used, &[(UninitialisedRead, ERROR)]);
    let stored = findings(build, "junk_signed_shift", 0);
    assert!(matches!(&stored[..], [it] if matches!(it.kind, JunkStored { .. })), "{stored:x?}");
    expect(build, &["junk_merged_and_dropped", "junk_masked_away", "junk_bit_field"], &[]);
}

fn junk_is_followed_between_lanes(build: Build) {
    for way in ["permute", "swizzle", "dpp", "readlane"] {
        expect(build, &[&format!("junk_moved_by_{way}")], &[(UninitialisedRead, ERROR)]);
        expect(build, &[&format!("junk_left_by_{way}")], &[]);
    }
    expect(build, &["idle_lane_stored"], &[(UninitialisedRead, ERROR)]);
    expect(build, &["idle_lane_summed"], &[(UninitialisedRead, WARNING)]);
    expect(build, &["idle_lane_selected_away"], &[]);
}

fn junk_is_traced_to_its_address_and_leaves_a_copy_unwritten(build: Build) {
    let Case { gpu, module, fresh, .. } = case(build, "junk_copied");
    let (copy, written) =
        (gpu.fresh(4096), |at| doorbell_isa::Memory::region(&gpu, at).unwrap().written.unwrap());
    written(copy).mark(0..4096);
    [0..1300, 1304..4096].into_iter().for_each(|range| written(fresh).mark(range));
    gpu.run_clean(&module, gpu.launch(&module, "junk_copied", 512, 128, &[copy, fresh]));
    assert_eq!(
        written(copy).holes(0..4096).map(|it| (it.start, it.end)).collect::<Vec<_>>(),
        [(1300, 1304)]
    );

    let found =
        gpu.run(&module, gpu.launch(&module, "junk_computed", 512, 128, &[fresh, copy])).findings;
    let places: Vec<_> =
        found.iter().map(|it| (it.address, it.site.group[0], it.site.item[0])).collect();
    assert_eq!(places, [(Some(copy + 1300), 2, 69)]);
}

fn a_wave_that_counts_as_it_sleeps_is_not_waiting(build: Build) {
    let Case { gpu, module, launch, .. } = case(build, "sleep_for_a_while");
    gpu.run_clean(&module, launch);
}

fn stores_mark_exactly_the_bytes_they_write(build: Build) {
    let Case { gpu, module, launch, fresh, .. } = case(build, "junk_padding");
    gpu.run_clean(&module, launch);
    let written = doorbell_isa::Memory::region(&gpu, fresh).unwrap().written.unwrap();
    assert!(
        (0..4096).all(|byte| written.is_written(byte..byte + 1) == (byte % 4 == 0 && byte < 2048))
    );
}

fn the_group_segment_is_bounded(build: Build) {
    expect(
        build,
        &["segment_overrun", "segment_underrun", "segment_wild_index"],
        &[(GroupSegmentTooSmall, ERROR)],
    );
    expect(build, &["segment_overrun_dropped"], &[(GroupSegmentTooSmall, WARNING)]);
    expect(build, &["segment_unused_by_permutes"], &[]);
    let Case { gpu, module, launch, out, .. } = case(build, "segment_overrun");
    gpu.run_clean(&module, Launch { checks: false, ..launch });
    assert_eq!(gpu.read::<u32>(out, 128)[126..], [1, 0]);
}

fn one_address_far_outside_lds_reads_zero_and_is_no_mistake(build: Build) {
    let Case { gpu, module, launch, out, .. } = case(build, "segment_left_on_purpose");
    gpu.run_clean(&module, launch);
    assert_eq!(gpu.read::<u32>(out, 512), [6, 1].repeat(256));
}

fn hopeless_spins_are_explained(build: Build) {
    for (name, resident_groups, waves, says) in [
        ("spin_on_own_lane", 4, 4 * 128 / build.lanes, "its own masked lanes"),
        ("spin_on_last_group", 3, 3 * 128 / build.lanes, "has 4 work-groups, and only 3 fit"),
        ("spin_on_abandoned_lock", 4, 3, "a lock that no work-item will release"),
    ] {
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
        assert_eq!(dispatch.waiting_at().len(), waves as usize);
        let found = dispatch.finish().findings;
        assert!(
            matches!(&found[..], [it] if it.kind == IntraWaveSpin && it.message.contains(says)),
            "{name} on {build}: {found:x?}"
        );
    }
}

fn a_kernel_may_wait_for_the_host(build: Build) {
    let Case { gpu, module, launch, out, .. } = case(build, "spin_on_host");
    let (dispatch, mut worker) =
        (Dispatch::new(Arc::clone(&module.program), launch).unwrap(), Worker::default());
    assert_eq!(gpu.drive(&dispatch, &mut worker), Progress::Waiting);
    assert!(dispatch.stalls().iter().all(|stall| stall.level == WARNING));
    gpu.write(out + 4000, &[1u32]);
    assert_eq!(gpu.drive(&dispatch, &mut worker), Progress::Done);
    assert_eq!(dispatch.finish().findings, []);
}

#[test]
fn the_footprint_is_exact() {
    let Case { gpu, module, launch, out, .. } = case(Build::usual("gfx942"), "global_chain");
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
    assert_eq!(
        (&written.hulls[0].range, written.hulls[0].site.group),
        (&(out..out + 2048), [3, 0, 0])
    );
}
