//! `doorbell run --seeds` on programs that were not written for it: the cases of `tests/programs/schedules.c`,
//! and the C++ launch layer with each bug of `tests/planted/edits_cpp.toml`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde::Deserialize;

use crate::programs::{ROCR, compile, sources};
use crate::support::{DOORBELL, Ran, finish, run};

const INEXACT: &str = "that the seed repeats this schedule";

fn plain() -> &'static Path {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    PROGRAM.get_or_init(|| compile("schedules.c", "schedules", &[ROCR, "-latomic"]))
}

/// Runs a shell `script` in `folder`, under `doorbell instrument`.
fn instrument(folder: &Path, script: &str) {
    fs::create_dir_all(folder).unwrap();
    let mut command = Command::new(DOORBELL);
    finish(command.args(["instrument", "--", "sh", "-ec", script]).current_dir(folder))
        .expect(0, &[]);
}

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn case(program: &Path, options: &[&str], arguments: &[&str]) -> Ran {
    let options = [&["--timeout", "120"], options].concat();
    finish(run(&options, program).args(arguments).env("CASE_TIMEOUT", "0"))
}

/// A failure's interleaving, and the seed that a sweep names for it.
fn story_and_seed(ran: &Ran) -> (&str, Option<&str>) {
    let (_, story) = ran.stderr.rsplit_once("the interleaving:").expect(&ran.stderr);
    let seed = ran.stderr.split(" --seed ").nth(1).and_then(|it| it.split(' ').next());
    (story.split("\ndoorbell: ").next().unwrap(), seed)
}

/// A sweep finds the mistake, and its seed then gives the same story each time.
#[track_caller]
fn finds(program: &Path, options: &[&str], arguments: &[&str], replays: usize) -> Ran {
    let found = case(program, &[options, &["--seeds", "0..1000"]].concat(), arguments);
    assert!(found.status != 0 && !found.stderr.contains(INEXACT), "{arguments:?}: {found:?}");
    let (story, seed) = story_and_seed(&found);
    for _ in 0..replays {
        let again = case(program, &[options, &["--seed", seed.unwrap()]].concat(), arguments);
        assert_eq!((again.status, story_and_seed(&again).0), (found.status, story));
    }
    found
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn a_seed_names_one_order_of_the_threads() {
    let order = |seed: u32| {
        case(plain(), &["--seed", &seed.to_string()], &["turns"]).expect(0, &["no findings"]).stdout
    };
    let orders = Vec::from_iter((0..8).map(order));
    assert_eq!(orders, Vec::from_iter((0..8).map(order)));
    assert!(BTreeSet::from_iter(&orders).len() > 4, "{orders:?}");
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn legal_programs_pass_and_say_whether_the_schedule_was_exact() {
    for name in [
        "an_hour",
        "cancelled",
        "left_behind",
        "forked",
        "no_starving",
        "polled",
        "c11",
        "destructors",
    ] {
        case(plain(), &["--seeds", "0..5"], &[name])
            .expect(0, &["no findings", "not seen: the program's atomics", "5 seeds passed"]);
    }
    case(plain(), &[], &["c11"]).expect(0, &["no findings"]);
    for name in ["spins", "piped", "foreign_thread"] {
        case(plain(), &["--seed", "1"], &[name]).expect(0, &[INEXACT]);
    }
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn hangs_are_found_with_no_rebuild() {
    for (name, lines) in [
        ("lost_wake_up", &["// the wait", "// the notification"][..]),
        ("lock_inversion", &["// the second lock"]),
        ("beside_a_heartbeat", &["// the second lock"]),
        ("destroyed_under_a_waiter", &["// the destruction"]),
    ] {
        finds(plain(), &[], &[name], 3).expect(66, &[&["error[thread-deadlock]"], lines].concat());
        case(plain(), &["--seeds", "0..10"], &[name, "fixed"]).expect(0, &["no findings"]);
    }
}

#[test]
#[ignore = "needs a C compiler and libhsa-runtime-dev"]
fn an_instrumented_program_shows_races_and_stale_loads() {
    let (folder, source) = (folder("schedules-instrumented"), sources().join("schedules.c"));
    instrument(
        &folder,
        &format!("cc $CFLAGS -g -O1 -c {source:?}; cc schedules.o $LDFLAGS -pthread {ROCR}"),
    );
    let program = &folder.join("a.out");
    finds(program, &[], &["relaxed_flag"], 3)
        .expect(66, &["error[host-race]", "// the write", "// the read"]);
    finds(program, &[], &["store_buffering"], 3).expect(1, &["not true: inside++ == 0"]);
    finds(program, &[], &["copied"], 0).expect(66, &["error[host-race]", "// the copy"]);
    for name in [
        "relaxed_flag",
        "store_buffering",
        "copied",
        "spins",
        "polled",
        "c11",
        "destructors",
        "wide_atomic",
    ] {
        case(program, &["--seeds", "0..10"], &[name, "fixed"]).expect(0, &["no findings"]);
    }
    case(program, &[], &["turns"]).expect(0, &["no findings"]);
}

#[test]
#[ignore = "needs hipcc"]
fn an_instrumented_hip_program_is_ordered_by_callbacks_atomics_and_exceptions() {
    let (folder, source) = (folder("schedules-hip"), repository("tests/programs/schedules.hip"));
    instrument(&folder, &format!("hipcc -g -std=c++17 --offload-arch=gfx90a -pthread {source:?}"));
    let program = &folder.join("a.out");
    for name in ["callback", "pinned"] {
        finds(program, &[], &[name], 1).expect(66, &["error[host-race]", &format!("// {name}")]);
    }
    for name in ["callback", "pinned", "atomic", "exception"] {
        case(program, &["--seeds", "0..3"], &[name, "fixed"]).expect(0, &["no findings"]);
    }
}

/// An entry of `edits_cpp.toml`.
#[derive(Deserialize)]
struct Bug {
    scenario: String,
    verdicts: Vec<String>,
    cites: String,
    edits: Vec<(String, String)>,
}

const RACING: &[&str] = &["--racing-time-outs"];

fn repository(path: &str) -> String {
    format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
#[ignore = "needs CMake, a C++ compiler and libhsa-runtime-dev"]
fn the_cpp_layer_passes() {
    let (folder, source) = (folder("layer"), repository("examples/launch_layer/cpp"));
    // CMake keeps the flags of its first run, which name a folder of that build of doorbell's.
    _ = fs::remove_dir_all(&folder);
    instrument(&folder, &format!("cmake -S {source:?} -DCMAKE_BUILD_TYPE=Debug; cmake --build ."));
    let code = repository("tests/kernels/basic.gfx90a.hsaco");
    for options in [&[][..], &["--seeds", "0..10"], &["--seeds", "0..10", RACING[0]]] {
        case(&folder.join("launch_layer"), options, &[&code]).expect(0, &["no findings"]);
    }
}

/// `REPLAYS` in the environment says how often to repeat each failure.
#[test]
#[ignore = "needs a C++ compiler and libhsa-runtime-dev"]
fn each_bug_in_the_cpp_layer_is_found_and_replayed() {
    let read = |path: &str| fs::read_to_string(repository(path)).unwrap();
    let bugs: std::collections::BTreeMap<String, Bug> =
        toml::from_str(&read("tests/planted/edits_cpp.toml")).unwrap();
    let [layer, scenarios] =
        ["layer", "scenarios"].map(|it| read(&format!("examples/launch_layer/cpp/{it}.hpp")));
    // The copies make one program, a namespace each, so that the standard library is compiled once.
    let includes = layer.lines().chain(scenarios.lines()).filter(|it| it.starts_with("#include <"));
    let (mut source, mut main) =
        (String::from_iter(includes.map(|it| format!("{it}\n"))), String::new());
    let folder = folder("planted-layers");
    for (name, bug) in &bugs {
        let edit = |text: String, (old, new): &(String, String)| {
            assert_eq!(
                text.matches(old).count(),
                1,
                "for `{name}`, the layer must have this just once: {old}"
            );
            text.replace(old, new)
        };
        fs::create_dir_all(folder.join(name)).unwrap();
        fs::write(folder.join(name).join("layer.hpp"), bug.edits.iter().fold(layer.clone(), edit))
            .unwrap();
        fs::write(folder.join(name).join("scenarios.hpp"), &scenarios).unwrap();
        source += &format!("namespace {name} {{\n#include \"{name}/scenarios.hpp\"\n}}\n");
        main += &format!(
            "if (!strcmp(argv[1], {name:?})) return !{name}::run(argv[2], {:?});\n",
            bug.scenario
        );
    }
    fs::write(folder.join("all.cpp"), format!("{source}int main(int, char **argv) {{\n{main}}}\n"))
        .unwrap();
    instrument(
        &folder,
        &format!("c++ $CXXFLAGS -std=c++17 -g -c all.cpp; c++ all.o $LDFLAGS -pthread {ROCR}"),
    );

    let replays = std::env::var("REPLAYS").map_or(2, |it| it.parse().unwrap());
    let code = repository("tests/kernels/basic.gfx90a.hsaco");
    for (name, bug) in &bugs {
        let Ran { stderr, .. } = finds(&folder.join("a.out"), RACING, &[name, &code], replays);
        let is_right = bug.verdicts.iter().any(|it| stderr.contains(it));
        let mut text = fs::read_to_string(folder.join(name).join("layer.hpp")).unwrap();
        text.truncate(text.find(&bug.cites).expect(name));
        let line = format!("layer.hpp:{}", text.matches('\n').count() + 1);
        assert!(is_right && stderr.contains(&line), "`{name}` must cite {line}:\n{stderr}");
    }
}
