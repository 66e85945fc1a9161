//! The litmus tests of the host's memory model, on the simulator's signals.

#[path = "../backend-sim/host/tests/host/litmus/catalogue.rs"]
mod catalogue;
#[path = "../backend-sim/host/tests/host/litmus/program.rs"]
mod program;
#[path = "../backend-sim/host/tests/host/litmus/reference.rs"]
mod reference;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use doorbell::{Result, Runtime, Signal};
use doorbell_sim::model::{Model, Seeds};
use doorbell_sim::{Host, Sim};
use program::{Outcomes, Program, Word};

impl<S: Signal> Word for S {
    fn load(&self, order: Ordering) -> u64 {
        Signal::load(self, order) as u64
    }

    fn store(&self, value: u64, order: Ordering) {
        Signal::store(self, value as i64, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.exchange(value as i64, order) as u64
    }

    fn compare_and_swap(&self, expected: u64, value: u64, order: Ordering) -> u64 {
        let (Ok(found) | Err(found)) = self.compare_exchange(expected as i64, value as i64, order);
        found as u64
    }
}

type Scenario<H> = Box<dyn Fn(&Sim<H>) -> Result<()> + Send + Sync>;

fn outcomes<H: Host>(program: &Program, check: impl FnOnce(Scenario<H>) -> u64) -> Outcomes {
    let (program, seen) = (program.clone(), Arc::<Mutex<Outcomes>>::default());
    let theirs = seen.clone();
    check(Box::new(move |sim| {
        let outcome = program.run(|| sim.create_signal(0).unwrap());
        theirs.lock().unwrap().insert(outcome);
        Ok(())
    }));
    std::mem::take(&mut seen.lock().unwrap())
}

catalogue::tests!(|program, verdicts| {
    let model = Model::new().preemption_bound(None);
    verdicts.assert_complete(&outcomes(program, |it| model.check(it)));
    verdicts.assert_sampled(|seeds| outcomes(program, |it| Seeds::new(seeds).check(it)));
});
