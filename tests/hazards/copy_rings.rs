//! Copies that share one of ROCr's in-order rings.

use std::time::Duration;

use doorbell::{AgentId, Memory, Result, Runtime, Signal, Transfer};
use doorbell_sim::{Finding, Hazard, Sim};

use test_support::*;

/// A copy's source agent, destination agent and size.
type Shape = (AgentId, AgentId, usize);

const UPLOAD: Shape = (CPU, GPU, 4);
const DOWNLOAD: Shape = (GPU, CPU, 4);
const SMALL: Shape = (GPU, GPU, 4);
const LARGE: Shape = (GPU, GPU, 1 << 20);
const ON_CPU: Shape = (CPU, CPU, 4);

/// Submits a copy that waits for a second one, and then the second.
fn inverted(first: Shape, second: Shape) -> Result<Vec<Finding>> {
    let sim = Sim::builder().hang_timeout(Duration::from_millis(150)).build()?;
    let (size, signals) = (first.2.max(second.2), [sim.create_signal(1)?, sim.create_signal(1)?]);
    let memory = host_memory(&sim, 3 * size)?;
    let dependencies: [&[_]; 2] = [&[signals[1].handle()], &[]];
    for (index, (from, to, bytes)) in [first, second].into_iter().enumerate() {
        let destination = memory.address().offset(((index + 1) * size) as u64);
        let transfer = Transfer::new((memory.address(), from), (destination, to), bytes);
        // SAFETY: the destinations are apart, and the simulator keeps alive what a stuck copy names.
        unsafe { sim.copy(transfer, dependencies[index], signals[index].handle())? };
    }
    let (has_ended, found) = (wait(&signals[0]).is_ok(), sim.take_findings());
    assert_eq!(has_ended, found.is_empty());
    _ = sim.finish();
    Ok(found)
}

#[test]
fn a_copy_that_waits_for_a_later_one_on_its_ring_is_a_deadlock_that_names_both() -> Result<()> {
    for (first, second) in [(UPLOAD, UPLOAD), (DOWNLOAD, SMALL), (LARGE, LARGE)] {
        let found = inverted(first, second)?;
        let [Finding { hazard: Hazard::BarrierDeadlock, message, .. }] = &found[..] else {
            panic!("{found:#?}");
        };
        assert!(message.contains("copy 2 is queued behind copy 1"), "{message}");
    }
    Ok(())
}

#[test]
fn a_copy_on_another_ring_overtakes() -> Result<()> {
    for (first, second) in [(UPLOAD, DOWNLOAD), (SMALL, UPLOAD), (LARGE, SMALL), (ON_CPU, ON_CPU)] {
        assert!(inverted(first, second)?.is_empty());
    }
    Ok(())
}

#[test]
fn sharing_a_ring_orders_nothing() -> Result<()> {
    let sim = Sim::new();
    let [x, y, z] = [host_memory(&sim, 4)?, host_memory(&sim, 4)?, host_memory(&sim, 4)?];
    let [gate, first, second] = [1; 3].map(|value| sim.create_signal(value).unwrap());
    copy(&sim, &x, &y, &[gate.handle()], &first)?;
    copy(&sim, &y, &z, &[], &second)?;
    gate.store(0, std::sync::atomic::Ordering::Release);
    wait(&first).and(wait(&second))?;
    assert_eq!(sim.take_findings()[0].hazard, Hazard::MissingDependency);
    Ok(())
}
