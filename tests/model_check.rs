//! The shipped launch path and owned API under every interleaving, and under seeded ones.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use doorbell::aql::{BarrierPacket, Packet};
use doorbell::{
    Address, Deadline, Device, ErrorKind, Executable, Grid, Kernel, Result, Ring, Runtime, Signal,
    launch,
};
use doorbell_sim::model::{Model, Seeds};
use doorbell_sim::{Fault, FaultPoint, Host, Loom, Shuttle, Sim};
use test_support::*;

#[track_caller]
fn check(scenario: impl Fn(&Sim<Loom>) -> Result<()> + Send + Sync + 'static) -> u64 {
    Model::new().inside_owned_calls(true).check(scenario)
}

/// A kernel that adds its second argument to the word that its first points at.
fn adder<H: Host>(sim: &Sim<H>, gpu: &Device<Sim<H>>) -> Result<Kernel<Sim<H>>> {
    sim.stand_in("add", |call| {
        let (total, amount): (Address, u32) = (call.argument()?, call.argument()?);
        let old: u32 = call.load(total, 0)?;
        call.store(total, 0, old + amount)
    });
    gpu.load(&[])?.kernel("add")
}

macro_rules! add {
    ($queue:expr, $kernel:expr, $total:expr, $amount:expr) => {
        // SAFETY: the kernel touches one element.
        unsafe { $queue.dispatch(&$kernel, Grid::linear(1), (&mut $total, $amount as u32)) }
    };
}

fn counter<H: Host>(gpu: &Device<Sim<H>>) -> Result<doorbell::Buffer<Sim<H>, u32>> {
    let mut total = gpu.host_buffer(1)?;
    total.write(&[0])?;
    Ok(total)
}

/// Two producers submit batches of tagged packets to a ring of two slots. Each packet must run
/// once, in its producer's order.
fn two_producers<H: Host>(
    sim: &Sim<H>,
    ours: &'static [&[u32]],
    theirs: &'static [&[u32]],
) -> Result<()> {
    let ran = Arc::new(Mutex::new(Vec::new()));
    let log = ran.clone();
    sim.stand_in("note", move |call| {
        log.lock().unwrap().push(call.packet().grid_size[0]);
        Ok(())
    });
    let (executable, ring) = (sim.load(GPU, &[])?, Arc::new(sim.create_ring(GPU, 2)?));
    let template = Launch::new(sim, &executable.kernel("note")?, Grid::linear(1), &[])?;
    let tags = [ours.concat(), theirs.concat()];
    template.done.store((tags[0].len() + tags[1].len()) as i64, Relaxed);
    let packet = template.packet;
    let produce = move |batches: &[&[u32]]| {
        batches.iter().try_for_each(|tags| {
            let tagged = |&tag| {
                Packet::from(doorbell::aql::KernelDispatchPacket {
                    grid_size: [tag, 1, 1],
                    ..packet
                })
            };
            // SAFETY: the template outlives the wait.
            unsafe {
                launch::submit(
                    &*ring,
                    &tags.iter().map(tagged).collect::<Vec<_>>(),
                    Deadline::NEVER,
                )
                .map(drop)
            }
        })
    };
    let other = sim.spawn({
        let produce = produce.clone();
        move |_| produce(theirs)
    });
    produce(ours)?;
    other.join()?;
    wait(&template.done)?;
    let ran = ran.lock().unwrap().clone();
    for tags in tags {
        assert_eq!(ran.iter().copied().filter(|tag| tags.contains(tag)).collect::<Vec<_>>(), tags);
    }
    Ok(())
}

#[test]
fn two_producers_wrap_around() {
    let executions =
        Model::new().preemption_bound(3).check(|sim| two_producers(sim, &[&[1], &[2]], &[&[3]]));
    println!("{executions} executions");
    assert!(executions > 1000);
}

#[test]
fn batches_stay_whole() {
    check(|sim| two_producers(sim, &[&[1, 2]], &[&[3], &[4]]));
}

#[test]
fn the_processor_may_pick_up_early_and_release_early_or_late() {
    for fault in [Fault::EagerPickup, Fault::EarlyReadIndex, Fault::BatchedReadIndex] {
        Model::new()
            .sim(Sim::builder().inject(fault))
            .check(|sim| two_producers(sim, &[&[1], &[2]], &[&[3]]));
    }
}

#[test]
fn barrier_and_orders_two_queues() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (kernel, mut total, queues) =
            (adder(sim, &gpu)?, counter(&gpu)?, [gpu.queue(2)?, gpu.queue(2)?]);
        add!(queues[0], kernel, total, 1)?;
        add!(queues[1], kernel, total, 2)?;
        assert_eq!(total.to_vec()?, [3]);
        Ok(())
    });
}

#[test]
fn barrier_or_goes_on_with_either_queue_or_the_host() {
    check(|sim| {
        let [first, second] = [sim.create_ring(GPU, 2)?, sim.create_ring(GPU, 2)?];
        let [from_queue, from_host, done] =
            [(); 3].map(|()| Arc::new(sim.create_signal(1).unwrap()));
        let host = sim.spawn({
            let from_host = from_host.clone();
            move |_| from_host.store(0, Release)
        });
        submit(
            &second,
            BarrierPacket::or([from_queue.handle(), from_host.handle()], done.handle()),
        )?;
        submit(&first, marker(NONE, from_queue.handle()))?;
        wait(&*done)?;
        assert_eq!(from_queue.load(Relaxed) * from_host.load(Relaxed), 0);
        host.join();
        wait(&*from_queue)
    });
}

#[test]
fn copies_are_ordered_with_kernels() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (kernel, mut total, queue) = (adder(sim, &gpu)?, gpu.upload(&[5_u32])?, gpu.queue(2)?);
        add!(queue, kernel, total, 1)?;
        assert_eq!(total.to_vec()?, [6]);
        Ok(())
    });
}

#[test]
fn signals_and_kernargs_are_reused_only_after_completion() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (kernel, mut total, queue) = (adder(sim, &gpu)?, counter(&gpu)?, gpu.queue(2)?);
        for amount in [1, 10, 100, 1000] {
            add!(queue, kernel, total, amount)?;
        }
        assert_eq!(total.to_vec()?, [1111]);
        Ok(())
    });
}

#[test]
fn two_threads_share_a_queue_and_its_spare_signals() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let shared = Arc::new((adder(sim, &gpu)?, gpu.queue(2)?, gpu));
        let work = move |amount: u32| -> Result<()> {
            let (kernel, queue, gpu) = &*shared;
            let mut total = counter(gpu)?;
            add!(queue, *kernel, total, amount)?;
            assert_eq!(total.to_vec()?, [amount]);
            Ok(())
        };
        let other = sim.spawn({
            let work = work.clone();
            move |_| work(1)
        });
        work(2)?;
        other.join()
    });
}

#[test]
fn a_time_out_leaves_no_hole() {
    check(|sim| {
        let (ring, gate) = (Arc::new(sim.create_ring(GPU, 2)?), sim.create_signal(1)?);
        submit(&*ring, marker(gate.handle(), NONE))?;
        let impatient = move |ring: Arc<<Sim as Runtime>::Ring>| {
            // SAFETY: the packet names nothing.
            unsafe { launch::submit(&*ring, &[marker(NONE, NONE)], Duration::from_secs(1).into()) }
                .map_err(|it| it.kind())
        };
        let other = sim.spawn({
            let ring = ring.clone();
            move |_| impatient(ring)
        });
        let outcomes = [impatient(ring.clone()), other.join()];
        assert!(
            outcomes.contains(&Ok(1)) && outcomes.contains(&Err(ErrorKind::TimedOut)),
            "{outcomes:?}"
        );
        assert_eq!(ring.write_index(Relaxed), 2);
        gate.store(0, Release);
        drain(sim, &ring)
    });
}

#[test]
fn dropping_everything_with_work_in_flight_is_safe() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (kernel, mut total, queue) = (adder(sim, &gpu)?, gpu.upload(&[0_u32])?, gpu.queue(2)?);
        add!(queue, kernel, total, 1)?;
        drop((total, kernel, gpu, queue));
        assert_eq!(sim.dispatches().len(), 1);
        Ok(())
    });
}

#[test]
fn abandoned_work_either_completes_or_fails() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (kernel, mut total, queue) = (adder(sim, &gpu)?, counter(&gpu)?, gpu.queue(2)?);
        add!(queue, kernel, total, 1)?;
        queue.abandon();
        let result = total.to_vec().map_err(|error| error.kind());
        assert!(result == Ok(vec![1]) || result == Err(ErrorKind::QueueStopped), "{result:?}");
        Ok(())
    });
}

#[test]
fn a_trap_reaches_the_queue_that_depends_on_it() {
    Model::new()
        .inside_owned_calls(true)
        .sim(Sim::builder().inject(Fault::Nth(FaultPoint::Trap, 1)))
        .check(|sim| {
            let gpu = Device::first(sim)?;
            let (kernel, mut total, queues) =
                (adder(sim, &gpu)?, counter(&gpu)?, [gpu.queue(2)?, gpu.queue(2)?]);
            add!(queues[0], kernel, total, 1)?;
            let result =
                add!(queues[1], kernel, total, 2).and_then(|pending| pending.wait().map(drop));
            assert_eq!(result.unwrap_err().kind(), ErrorKind::KernelTrap);
            assert_eq!(sim.dispatches().len(), 1);
            Ok(())
        });
}

#[test]
fn compiled_kernels_run_under_loom_too() {
    check(|sim| {
        let gpu = Device::first(sim)?;
        let (fill, out) = (gpu.load(BASIC)?.kernel("fill")?, gpu.host_buffer::<u32>(3)?);
        // SAFETY: the grid is as long as the buffer.
        let pending = unsafe { gpu.queue(2)?.dispatch(&fill, Grid::linear(3), (out, 7_u32))? };
        assert_eq!(pending.wait()?.0.to_vec()?, [7; 3]);
        Ok(())
    });
}

#[test]
fn an_unfinished_search_is_no_pass() {
    let model = Model::new().max_executions(5);
    let search = model.run(|sim| two_producers(sim, &[&[1]], &[&[2]]));
    assert_eq!(
        (search.executions, search.preemption_bound, search.finished, search.passed()),
        (5, Some(2), false, false)
    );
    assert!(search.failure.is_none());
    let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        model.check(|sim| two_producers(sim, &[&[1]], &[&[2]]))
    }));
    assert!(checked.unwrap_err().downcast::<String>().unwrap().contains("unfinished"));
}

#[test]
fn a_scenarios_own_panic_is_told_with_its_interleaving() {
    let search = Model::new().run(|sim| {
        let marker = Device::first(sim)?.queue(2).and_then(|queue| Ok((queue.marker()?, queue)))?;
        assert!(!marker.0.is_complete()?, "too quick");
        Ok(())
    });
    let text = search.failure.unwrap().to_string();
    assert!(text.contains("too quick") && text.contains("completes packet 0 of queue 0"), "{text}");
}

/// Four threads, each with a queue, pass buffers through copies and each other's queues.
fn many_queues(sim: &Sim<Shuttle>) -> Result<()> {
    let gpu = Device::first(sim)?;
    let queues = (0..4).map(|_| gpu.queue(4)).collect::<Result<Vec<_>>>()?;
    let shared = Arc::new((adder(sim, &gpu)?, queues, gpu));
    let threads = [0, 1, 2, 3].map(|first: usize| {
        let shared = shared.clone();
        sim.spawn(move |_| -> Result<()> {
            let (kernel, queues, gpu) = &*shared;
            let mut total = gpu.upload(&[0_u32])?;
            for turn in 0..40 {
                add!(queues[(first + turn / 2) % 4], *kernel, total, turn)?;
                if turn % 8 == 0 {
                    let mut moved = gpu.buffer(1)?;
                    gpu.copy(&total, &mut moved)?;
                    total = moved;
                }
            }
            assert_eq!(total.to_vec()?, [780]);
            Ok(())
        })
    });
    threads.into_iter().try_for_each(|thread| thread.join())
}

#[test]
fn hundreds_of_packets_pass_under_seeded_schedules() {
    assert_eq!(Seeds::new(0..10).inside_owned_calls(true).shard(0, 3).check(many_queues), 4);
    assert_eq!(Seeds::new(0..10).inside_owned_calls(true).shard(2, 3).check(many_queues), 3);
}

#[test]
fn several_jobs_come_to_the_same_end_as_one() {
    fn count_twice<H: Host>(sim: &Sim<H>, is_locked: bool) -> Result<()> {
        let (queue, total) = (Device::first(sim)?.queue(2)?, doorbell::sync::Mutex::new(0));
        let count = || {
            let mut guard = total.lock().unwrap();
            let old = *guard;
            if !is_locked {
                drop(guard);
                guard = total.lock().unwrap();
            }
            *guard = old + 1;
            queue.synchronize().unwrap();
        };
        doorbell::thread::scope(|scope| _ = (scope.spawn(count), count()));
        assert_eq!(*total.lock().unwrap(), 2);
        Ok(())
    }
    for is_locked in [true, false] {
        let ends = |jobs| {
            let model = Model::new().jobs(jobs).run(move |it| count_twice(it, is_locked));
            let seeds = Seeds::new(0..40).jobs(jobs).run(move |it| count_twice(it, is_locked));
            assert_eq!([model.passed(), seeds.passed()], [is_locked; 2], "{model}{seeds}");
            [model, seeds]
                .map(|it| (it.executions, it.failure.map(|it| (it.replay, it.steps.len()))))
        };
        assert_eq!(ends(3), ends(1));
    }
}

#[test]
fn an_execution_that_fails_only_as_a_job_is_no_pass() {
    let has_run = std::sync::atomic::AtomicBool::new(false);
    let search = Seeds::new(0..4).jobs(2).run(move |_| {
        assert!(has_run.swap(true, Relaxed));
        Ok(())
    });
    assert!(!search.passed() && search.to_string().contains("call `jobs(1)`"), "{search}");
}

#[test]
fn one_seed_gives_one_trace() {
    let trace = |seed| {
        let steps = Arc::new(Mutex::new(Vec::new()));
        let kept = steps.clone();
        Seeds::new(seed..seed + 1)
            .check(move |sim| many_queues(sim).map(|()| *kept.lock().unwrap() = sim.steps()));
        steps.lock().unwrap().clone()
    };
    let first = trace(1);
    assert!(first.len() > 1000);
    assert!(first == trace(1) && first != trace(2));
}
