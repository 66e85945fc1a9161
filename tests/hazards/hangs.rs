//! Waits that nothing will end.

use doorbell::aql::BarrierPacket;
use doorbell::{ErrorKind, Runtime, Signal};
use doorbell_sim::Sim;

use test_support::*;

twins! {
    wait_never_satisfied: WaitNeverSatisfied on Sim::builder().inject("copy:1".parse().unwrap()) => |sim, bug| {
        let (memory, done) = (host_memory(sim, 4)?, sim.create_signal(1)?);
        if copy(sim, &memory, &memory, &[], &done).is_err() && !bug {
            done.store(0, std::sync::atomic::Ordering::Release);
        }
        wait(&done)
    }

    a_barrier_or_of_nothing_never_ends: WaitNeverSatisfied => |sim, bug| {
        let ring = sim.create_ring(GPU, 64)?;
        submit(&ring, if bug { BarrierPacket::or([], NONE) } else { BarrierPacket::and([], NONE) })?;
        drain(sim, &ring)
    }

    barrier_deadlock: BarrierDeadlock => |sim, bug| {
        // A waiter may be submitted before its producer on another queue.
        let (rings, signals) = ([sim.create_ring(GPU, 64)?, sim.create_ring(GPU, 64)?], [sim.create_signal(1)?, sim.create_signal(1)?]);
        submit(&rings[0], marker(signals[1].handle(), signals[0].handle()))?;
        submit(&rings[1], marker(if bug { signals[0].handle() } else { NONE }, signals[1].handle()))?;
        wait(&signals[0])
    }
}

#[test]
fn a_hang_is_an_error_that_comes_with_its_chain() -> doorbell::Result<()> {
    let sim = Sim::builder().hang_timeout(std::time::Duration::from_millis(50)).build()?;
    let (done, ring) = (sim.create_signal(1)?, sim.create_ring(GPU, 64)?);
    doorbell::Ring::add_write_index(&ring, 1, std::sync::atomic::Ordering::Relaxed);
    submit(&ring, marker(NONE, done.handle()))?;
    let error = wait(&done).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Hang && error.message().contains("slot-never-published"),
        "{error}"
    );
    let notes = sim.finish().remove(0).notes;
    assert!(notes[0].ends_with("waits for signal 1 == 0"), "{notes:?}");
    assert_eq!(
        notes[1..],
        [
            "signal 1 would be decremented by packet 1 of queue 0",
            "packet 1 of queue 0 has not been launched"
        ]
    );
    Ok(())
}
