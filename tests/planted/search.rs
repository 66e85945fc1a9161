//! Executions and time to finish: of the launch layer's scenarios, on `doorbell::sync` and on loom's
//! own types; of a server on the owned API; and of one program with no GPU, beside plain loom and
//! shuttle. Also how many seeds each strategy takes to find a wrapped kernarg ring.
//!
//! Arguments pick rows by name: `cargo bench -p planted -- two_producers`.

mod server;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use doorbell_sim::model::{Model, Search, Seeds, Strategy};

const CODE: &[u8] = include_bytes!("../kernels/basic.gfx90a.hsaco");
const LIMIT: Duration = Duration::from_secs(30);
/// How many times each strategy hunts the bug, from different seeds.
const HUNTS: u64 = 21;
const SEEDS_PER_HUNT: u64 = 2000;

include!(concat!(env!("OUT_DIR"), "/unchanged.rs"));
include!(concat!(env!("OUT_DIR"), "/on_looms_types.rs"));
include!(concat!(env!("OUT_DIR"), "/kernarg_slot_reused_early.rs"));

fn is_wanted(name: &str) -> bool {
    let filters = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    filters.is_empty() || filters.iter().any(|it| name.contains(it))
}

fn rate(executions: u64, start: Instant) -> String {
    let seconds = start.elapsed().as_secs_f64();
    format!("{executions} in {seconds:.2} s, {:.0} a second", executions as f64 / seconds)
}

/// Three threads each take two slots from a pool and give them back.
macro_rules! pool {
    ($library:ident) => {{
        use $library::sync::{Arc, Mutex};
        let idle = Arc::new(Mutex::new(vec![0, 1, 2]));
        let work = |idle: &Mutex<Vec<u32>>| {
            for _ in 0..2 {
                let slot = idle.lock().unwrap().pop().unwrap();
                idle.lock().unwrap().push(slot);
            }
        };
        let others =
            [idle.clone(), idle.clone()].map(|it| $library::thread::spawn(move || work(&it)));
        work(&idle);
        others.into_iter().for_each(|it| it.join().unwrap());
    }};
}

fn beside_plain_checkers() {
    const SEEDS: u64 = 5000;
    static LOOMS: AtomicU64 = AtomicU64::new(0);
    let row = |name: &str, run: &dyn Fn() -> u64| {
        let start = Instant::now();
        println!("| {name} | {} |", rate(run(), start));
    };
    let ours = || {
        pool!(doorbell);
        Ok(())
    };
    println!("\n| A pool with no GPU | Executions |\n|---|---|");
    row("`Model`, bound 2", &|| Model::new().run(move |_| ours()).executions);
    row("loom, bound 2", &|| {
        let mut loom = loom::model::Builder::new();
        loom.preemption_bound = Some(2);
        loom.check(|| _ = (LOOMS.fetch_add(1, Relaxed), pool!(loom)));
        LOOMS.load(Relaxed)
    });
    row("`Seeds`", &|| Seeds::new(0..SEEDS).run(move |_| ours()).executions);
    row("shuttle, random", &|| {
        shuttle::check_random(|| pool!(shuttle), SEEDS as usize);
        SEEDS
    });
}

fn measure(may_run_out_of_steps: bool, search: impl FnOnce(Model) -> Search) -> String {
    let (start, search) = (Instant::now(), search(Model::new().max_duration(LIMIT)));
    if may_run_out_of_steps && search.to_string().contains("too many steps for loom") {
        return "Fails with too many steps for loom".into();
    }
    assert!(search.failure.is_none(), "{search}");
    let remark = if search.finished { "" } else { ", unfinished" };
    rate(search.executions, start) + remark
}

macro_rules! compare {
    ($($scenario:ident($($argument:expr),*)),*) => {$(
        if is_wanted(stringify!($scenario)) {
            let ours = measure(false, |it| it.run(|sim| unchanged::scenarios::$scenario(sim $(, $argument)*)));
            let looms = measure(true, |it| it.run(|sim| on_looms_types::scenarios::$scenario(sim $(, $argument)*)));
            println!("| `{}` | {ours} | {looms} |", stringify!($scenario));
        }
    )*};
}

fn hunt(strategy: Strategy, slots: u64) -> String {
    let seeds_taken = |hunt| {
        let seeds = Seeds::new(hunt * SEEDS_PER_HUNT..(hunt + 1) * SEEDS_PER_HUNT);
        let search = seeds.strategy(strategy).run(move |sim| {
            kernarg_slot_reused_early::scenarios::shared_stream(sim, slots, slots as u32)
        });
        search.failure.map_or(u64::MAX, |_| search.executions)
    };
    let mut taken = Vec::from_iter((0..HUNTS).map(seeds_taken));
    taken.sort();
    let show =
        |it: u64| if it == u64::MAX { format!("over {SEEDS_PER_HUNT}") } else { it.to_string() };
    format!("{} (at most {})", show(taken[taken.len() / 2]), show(taken[taken.len() - 1]))
}

fn main() {
    println!("| Executions at bound 2 | On `doorbell::sync` | On `loom::sync` |\n|---|---|---|");
    compare!(
        two_producers(),
        shared_stream(1, 1),
        free_in_flight(),
        polling(),
        across_streams(),
        crossing(4)
    );
    if is_wanted("server") {
        println!("\n| Kernels in a request | One job | Two jobs |\n|---|---|---|");
        for kernels in 1..=3 {
            let with = |jobs| {
                measure(false, |it| {
                    it.jobs(jobs).run(move |sim| server::serve(sim, kernels, false))
                })
            };
            println!("| {kernels} | {} | {} |", with(1), with(2));
        }
    }
    if is_wanted("pool") {
        beside_plain_checkers();
    }
    if is_wanted("seeds") {
        println!(
            "\n| Median seeds to the bug | `Random` | `Priority` | `Mixed` |\n|---|---|---|---|"
        );
        for slots in [4, 16] {
            let all =
                [Strategy::Random, Strategy::Priority, Strategy::Mixed].map(|it| hunt(it, slots));
            println!("| {slots} slots | {} |", all.join(" | "));
        }
    }
}
