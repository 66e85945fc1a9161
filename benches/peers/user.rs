//! The test of a crate that sets no profile. It prints each kernel's seconds with all checks.
#![cfg(test)]

mod clock;

use test_support::problems::{MAIN, Problem};

#[test]
fn kernels() {
    for problem in MAIN.map(|name| Problem::new(name, 256)) {
        let sim = doorbell_sim::Sim::builder().threads(1);
        let time = clock::simulated_by(sim, &problem, |run| clock::processor_time(run)).unwrap();
        println!("\n{} {time}", problem.name);
    }
}
