//! A whole launch layer, in `layer/`, run from one source on OS threads, under loom and under seeds.
//!
//! With the argument `real`, `doorbell_real::Rocr` runs the same layer and scenarios on ROCr.

mod layer;
mod scenarios;

use doorbell::Result;
use doorbell_sim::Sim;
use doorbell_sim::model::{Model, Seeds};

const CODE: &[u8] = include_bytes!("../../tests/kernels/basic.gfx90a.hsaco");

/// A scenario is a generic function, which only a macro can pass to several kinds of runtime.
macro_rules! check {
    ($title:literal, $scenario:expr) => {
        check!($title, $scenario, racing_time_outs = false)
    };
    ($title:literal, $scenario:expr, racing_time_outs = $races:literal) => {
        println!("{}", $title);
        if std::env::args().nth(1).as_deref() == Some("real") {
            $scenario(&doorbell_real::Rocr::open()?)?;
            println!("  on ROCr: passed");
        } else {
            $scenario(&Sim::new())?;
            println!("  on OS threads: passed");
            let searches = [
                ("loom", Model::new().racing_time_outs($races).run($scenario)),
                ("seeds", Seeds::new(0..100).racing_time_outs($races).run($scenario)),
            ];
            for (checker, search) in searches {
                println!("  under {checker}: {search}");
                assert!(search.passed());
            }
        }
    };
}

fn main() -> Result<()> {
    check!("Two producers, on a stream each", scenarios::two_producers);
    check!("Two producers, on one kernarg slot", |sim: &_| scenarios::shared_stream(sim, 1, 1));
    check!("A block that is freed in flight", scenarios::free_in_flight);
    check!("Polling", scenarios::polling);
    check!("One stream behind the other", scenarios::across_streams);
    check!("Each stream behind the other", |sim: &_| scenarios::crossing(sim, 4));
    check!("The same, short of signals", |sim: &_| scenarios::crossing(sim, 2));
    check!("Time-outs", scenarios::impatience, racing_time_outs = true);
    Ok(())
}
