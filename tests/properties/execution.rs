//! Every packet runs once, in an order that the rules allow, wherever the ring's indices stand.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex};

use doorbell::aql::{BarrierPacket, Packet};
use doorbell::{Condition, Deadline, ErrorKind, Ring, Runtime, Signal, discovery, launch};
use doorbell_sim::model::Seeds;
use doorbell_sim::strategy::{self, Operation};
use doorbell_sim::{Fault, FaultPoint, Sim};
use proptest::collection::vec;
use proptest::prelude::*;

use super::reference::{Graph, Or, run_in_order};
use super::{BASIC, Timing, check};

#[test]
fn legal_programs_give_the_sequential_result() {
    let inputs = (strategy::legal_programs(40, 2), Timing::any(), any::<bool>());
    check(64, inputs, |(program, timing, compiled)| {
        let graph = Graph::new(&program, Or::Least);
        prop_assert_eq!((graph.races(), graph.stale_reads()), (vec![], vec![]));

        let sim = timing.builder().build()?;
        if !compiled {
            strategy::add_stand_ins(&sim);
        }
        // SAFETY: either way, these are the expected kernels.
        let outcome =
            unsafe { program.run(&sim, if compiled { BASIC } else { &[] }, Deadline::NEVER)? };
        prop_assert_eq!((outcome.memory, outcome.reads), run_in_order(&program));
        prop_assert!(outcome.signals.iter().all(|&it| it == 0), "{:?}", outcome.signals);
        for ids in outcome.packet_ids {
            let expected = (timing.first_packet_id + 1..).take(ids.len());
            prop_assert_eq!(ids, Vec::from_iter(expected));
        }
        let findings = sim.finish();
        prop_assert!(findings.is_empty(), "{findings:#?}");
        Ok(())
    });
}

#[test]
fn legal_programs_give_the_sequential_result_under_shuttle() {
    check(12, (strategy::legal_programs(24, 2), Timing::any()), |(program, timing)| {
        Seeds::new(0..3).sim(timing.builder()).check(move |sim| {
            strategy::add_stand_ins(sim);
            // SAFETY: the stand-ins are the expected kernels.
            let outcome = unsafe { program.run(sim, &[], Deadline::NEVER)? };
            assert_eq!((outcome.memory, outcome.reads), run_in_order(&program));
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn kernels_run_once_and_after_all_that_they_must() {
    let overtaken = std::cell::Cell::new(0);
    check(96, (strategy::programs(30, 2), Timing::any()), |(mut program, timing)| {
        // Each kernel becomes a `fill` that logs its own index.
        let mut kernels = Vec::new();
        for (index, operation) in program.operations.iter_mut().enumerate() {
            if let Some((queue, header)) =
                operation.packet().filter(|_| !operation.writes().is_empty())
            {
                *operation = Operation::FillKernel { queue, header, to: 0..1, value: index as u32 };
                kernels.push(index);
            }
        }
        let (sim, log) = (timing.builder().build()?, Arc::new(Mutex::new(Vec::new())));
        let writer = log.clone();
        sim.stand_in("fill", move |call| {
            let (_, index): (u64, u32) = (call.argument()?, call.argument()?);
            writer.lock().unwrap().push(index as usize);
            Ok(())
        });
        // SAFETY: the kernel touches nothing, and on the simulator a race is only a finding.
        unsafe { program.run(&sim, &[], Deadline::NEVER)? };
        drop(sim.finish());

        let (graph, mut log) = (Graph::new(&program, Or::Least), log.lock().unwrap());
        for (place, &early) in log.iter().enumerate() {
            prop_assert!(
                log[place + 1..].iter().all(|&late| !graph.orders(late, early)),
                "{log:?}"
            );
        }
        overtaken.set(overtaken.get() + u32::from(!log.is_sorted()));
        log.sort_unstable();
        prop_assert_eq!(&*log, &kernels);
        Ok(())
    });
    assert!(overtaken.get() > 0, "the simulator never used its freedom to reorder");
}

#[test]
fn producers_share_a_ring_across_laps() {
    let producers = vec(vec(1..=8_u64, 0..12), 1..4);
    check(48, (1..4_u32, producers, Timing::any()), |(log_size, producers, timing)| {
        let (sim, size) = (timing.builder().build()?, 1_u64 << log_size);
        let ring = sim.create_ring(discovery::first_gpu(&sim)?.id, size as u32)?;
        prop_assert_eq!(ring.size(), size);
        let produce = |batches: &[u64]| -> doorbell::Result<_> {
            let total = batches.iter().map(|it| *it.min(&size) as i64).sum();
            let (left, mut ids) = (sim.create_signal(total)?, Vec::new());
            for count in batches.iter().map(|it| *it.min(&size)) {
                let batch: Vec<Packet> =
                    vec![BarrierPacket::and([], left.handle()).into(); count as usize];
                // SAFETY: the packets name only `left`, which outlives the wait.
                let first = unsafe { launch::submit(&ring, &batch, Deadline::NEVER)? };
                assert!(first + count <= ring.read_index(Acquire) + size, "a slot was overrun");
                ids.extend(first..first + count);
            }
            left.wait(Condition::Less, 1, Deadline::NEVER, Acquire)?;
            Ok((ids, left))
        };
        let results = std::thread::scope(|scope| {
            let threads = Vec::from_iter(producers.iter().map(|it| scope.spawn(|| produce(it))));
            threads.into_iter().map(|it| it.join().unwrap()).collect::<doorbell::Result<Vec<_>>>()
        })?;

        let mut ids: Vec<_> = results.iter().flat_map(|it| it.0.clone()).collect();
        ids.sort_unstable();
        let end = timing.first_packet_id + ids.len() as u64;
        prop_assert_eq!(ids, Vec::from_iter(timing.first_packet_id..end));
        ring.wait_for_space(end + size - 1, Deadline::NEVER, Acquire)?;
        prop_assert_eq!((ring.read_index(Acquire), ring.write_index(Relaxed)), (end, end));
        prop_assert!((end..end + size).all(|id| ring.load_header(id, Acquire).is_invalid()));
        prop_assert!(results.iter().all(|(_, left)| left.load(Acquire) == 0));
        Ok(())
    });
}

#[test]
fn a_refused_call_ends_a_program_cleanly() {
    let points = [FaultPoint::Allocation, FaultPoint::Signal, FaultPoint::Queue, FaultPoint::Copy];
    let fault = (proptest::sample::select(points.to_vec()), 1..3_u64);
    check(32, (strategy::legal_programs(20, 1), fault), |(program, (point, nth))| {
        let sim = Sim::builder().inject(Fault::Nth(point, nth)).build()?;
        strategy::add_stand_ins(&sim);
        // SAFETY: the stand-ins are the expected kernels.
        match unsafe { program.run(&sim, &[], Deadline::NEVER) } {
            Ok(outcome) => prop_assert_eq!(outcome.memory, run_in_order(&program).0),
            Err(error) => prop_assert!(error.message().contains("injected"), "{error}"),
        }
        prop_assert!(sim.live_resources().is_empty());
        let findings = sim.finish();
        prop_assert!(findings.is_empty(), "{findings:#?}");
        Ok(())
    });
}

#[test]
fn a_program_edited_into_nonsense_is_refused() {
    check(8, strategy::legal_programs(4, 1), |program| {
        let last = program.operations.len();
        for nonsense in [
            Operation::HostRead(0..program.words + 1),
            Operation::Wait(last),
            Operation::Copy { from: 0..2, to: 1..3, after: Vec::new() },
        ] {
            let mut program = program.clone();
            program.operations.push(nonsense);
            // SAFETY: nothing runs.
            let error = unsafe { program.run(&Sim::new(), &[], Deadline::NEVER) }.unwrap_err();
            prop_assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            prop_assert!(error.message().contains(&format!("operation {last} ")), "{error}");
        }
        Ok(())
    });
}
