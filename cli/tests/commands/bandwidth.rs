use serde_json::Value;

use super::{ProfileFile, assert_has, json, output, refusal, through_the_drop_in};

const QUICK: [&str; 5] = ["bandwidth", "--sizes", "1001", "--repeats", "2"];

/// The numbers of one-way and two-way copies, all of which must be valid and timed.
fn counts(survey: &Value) -> (usize, usize) {
    let copies = survey["copies"].as_array().unwrap();
    for copy in copies {
        assert_eq!(copy["valid"], true, "{copy}");
        assert!(copy["gigabytes_per_second"]["median"].as_f64().unwrap() > 0.0, "{copy}");
    }
    let two_way = copies.iter().filter(|copy| copy["two_way"] == true).count();
    (copies.len() - two_way, two_way)
}

/// How many allocatable pools `info` lists for the CPU and for a GPU.
fn pools() -> (usize, usize) {
    let machine = json(&["info"]);
    let count = |agent: usize| {
        let pools = machine["agents"][agent]["pools"].as_array().unwrap();
        pools.iter().filter(|pool| pool["allocatable"] == true).count()
    };
    (count(0), count(1))
}

#[test]
fn every_pair_of_pools_is_measured() {
    let (host, device) = pools();
    let all = host + device;
    assert_eq!(counts(&json(&QUICK)), (all * all, all * (all + 1) / 2));
}

#[test]
fn gpus_that_are_not_peers_are_left_out() {
    let profile = ProfileFile::new("peer_access = false");
    let survey = json(&[&QUICK[..], &["--device", profile.path(), "--gpus", "2"]].concat());
    let (host, device) = pools();
    let (all, apart) = (host + 2 * device, device * device);
    assert_eq!(counts(&survey), (all * all - 2 * apart, all * (all + 1) / 2 - apart));
}

#[test]
fn the_real_backend_measures_the_same_pairs_through_the_drop_in() {
    let survey = json(&through_the_drop_in(&QUICK));
    assert_eq!(survey["simulated"], true);
    assert_eq!(counts(&survey), counts(&json(&[&QUICK[..], &["--gpus", "2"]].concat())));
}

#[test]
fn text_has_each_size_a_matrix_and_a_caveat() {
    assert_has(
        &output(&["bandwidth", "--from", "1", "--to", "0", "--sizes", "1k..3KiB,1"]),
        &[
            "Mean Median Std dev 1 -> 0 1 B",
            "1 -> 0 2 KiB",
            "1 <-> 0 3 KiB",
            "One-way median at 3 KiB",
            "these rates are the host's",
        ],
    );
}

#[test]
fn impossible_requests_are_refused() {
    for sizes in ["0", "2..1", "5GiB", "1 parsec", "", "99999999999999999999", "99999999TiB"] {
        assert_has(&refusal(&["bandwidth", "--sizes", sizes]), &["--sizes"]);
    }
    assert_has(&refusal(&["bandwidth", "--repeats", "0"]), &["--repeats"]);
    assert_has(&refusal(&["bandwidth", "--from", "99"]), &["pool 99"]);
}
