use serde_json::json;

use super::{ProfileFile, assert_has, json, output, refusal, through_the_drop_in};

#[test]
fn text_gives_attributes_with_units() {
    assert_has(
        &output(&["info", "--device", "MI300X", "--gpus", "2"]),
        &[
            "Backend simulator (profile mi300x)",
            "Agent 1: gfx942 (GPU) Product name AMD Instinct MI300X",
            "Compute units 304 Clock 2100 MHz Caches L1 32 KiB, L2 4 MiB, L3 256 MiB",
            "Queue size 64 to 131072 packets",
            "Peers agent 2",
            "coarse Segment global Flags coarse-grained Size 191.98 GiB",
            "AMD loader (bit 513)",
        ],
    );
}

#[test]
fn json_follows_the_profile() {
    let profile = ProfileFile::new("compute_units = 7\npeer_access = false\nlarge_bar = true");
    let machine = json(&["info", "--device", profile.path(), "--gpus", "2"]);
    let gpu = &machine["agents"][2];
    assert_eq!(machine["backend"], "simulator");
    assert_eq!((&gpu["compute_units"], &gpu["peers"]), (&json!(7), &json!([])));
    assert!(gpu["capabilities"].as_array().unwrap().contains(&json!("large-bar")));
    let access = gpu["pools"][0]["access"].as_array().unwrap().iter().map(|it| &it["access"]);
    assert_eq!(access.collect::<Vec<_>>(), ["on-request", "never", "allowed"]);
}

#[test]
fn the_header_counts_gpus() {
    let header = |gpus| output(&["info", "--format", "header", "--gpus", gpus]);
    assert_eq!(
        header("0"),
        "info,gpu,engine,hsa device count:0\ninfo,gpu,engine,no devices available\n"
    );
    assert_has(
        &header("2"),
        &["count:2", "info,gpu,engine,1,name:gfx90a,", "binary_kernels:enabled"],
    );
}

#[test]
fn bad_device_options_are_explained() {
    let misspelt = ProfileFile::new("\ncompute_unit = 7");
    assert_has(&refusal(&["info", "--device", misspelt.path()]), &["line 3", "`compute_units`"]);
    assert_has(&refusal(&["info", "--device", "mi200"]), &["unknown device `mi200`", "mi210"]);
    assert_has(&refusal(&["info", "--gpus", "1000000"]), &["1000000"]);
    assert_has(&refusal(&["info", "--backend", "real", "--gpus", "2"]), &["--backend real"]);
}

#[test]
fn the_real_backend_sees_the_same_machine_through_the_drop_in() {
    let (mut real, sim) = (json(&through_the_drop_in(&["info"])), json(&["info", "--gpus", "2"]));
    assert_eq!(real["backend"], "drop-in");
    // Only the C library has images.
    for place in ["/system", "/agents/1", "/agents/2"] {
        for (key, images) in [("extensions", json!(1)), ("extension_names", json!("images"))] {
            let list = real.pointer_mut(&format!("{place}/{key}")).unwrap();
            assert_eq!(list.as_array_mut().unwrap().remove(1), images);
        }
    }
    assert_eq!(real["system"], sim["system"]);
    for index in 0..3 {
        for (key, value) in sim["agents"][index].as_object().unwrap() {
            assert_eq!(&real["agents"][index][key], value, "{key} of agent {index}");
        }
    }
}

#[test]
fn a_gpu_that_fails_to_start_is_reported_and_the_listing_goes_on() {
    let info = |format| {
        let mut arguments = through_the_drop_in(&["info", "--format", format]);
        arguments.insert(1, "--inject=device-start:1");
        output(&arguments)
    };
    assert_has(&info("text"), &["Agent 1: failed to start", "Agent 2"]);
    assert_has(&info("header"), &["count:2", "engine,0,error:", "engine,1,name:gfx90a,"]);
}
