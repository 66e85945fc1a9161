use doorbell_sim::{Host, Sim, Sweep, model};

#[test]
fn holds_under_every_schedule_seed_and_fault() {
    fn scenario<H: Host>(sim: &Sim<H>) -> doorbell::Result<()> {
        sim.stand_in("increment", |k| k.argument().and_then(|x| k.load(x, 0).and_then(|n: u32| k.store(x, 0, n + 1))));
        assert_eq!(outside::increment_twice(sim, &[], 5)?, 7);
        assert_eq!(sim.dispatches().len(), 2);
        Ok(())
    }
    model::check(scenario);
    model::Seeds::new(0..100).check(scenario);
    Sweep::new().check(scenario);
}
