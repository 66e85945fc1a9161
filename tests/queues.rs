//! Signals, queues and memory through the raw layer, on OS threads.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use doorbell::aql::{
    AgentDispatchPacket, BarrierPacket, BarrierValuePacket, Decoded, Header, Packet,
};
use doorbell::info::{PoolAccess, PoolKind};
use doorbell::launch::{self, ToKernarg};
use doorbell::{
    AgentId, Condition, Deadline, ErrorKind, Executable, Grid, KernelObject, Memory, QueueConfig,
    Result, Ring, Runtime, Signal, SignalOp, Status, discovery,
};
use doorbell_sim::{Checks, Fault, FaultPoint, Hazard, Profile, Sim, Sweep};
use test_support::*;

const BRIEFLY: Duration = Duration::from_millis(20);

fn stays_unfinished(signal: &impl Signal) -> bool {
    signal
        .wait(Condition::Less, 1, BRIEFLY.into(), Acquire)
        .is_err_and(|it| it.kind() == ErrorKind::TimedOut)
}

#[test]
fn eight_producers_push_a_million_packets_through_64_slots() -> Result<()> {
    const PRODUCERS: u32 = 8;
    const EACH: u32 = 125_000;
    let sim = Sim::new();
    let next = Arc::new(Mutex::new([1; PRODUCERS as usize]));
    sim.stand_in("note", {
        let next = next.clone();
        move |call| {
            let [number, producer, _] = call.packet().grid_size;
            let expected = &mut next.lock().unwrap()[producer as usize - 1];
            assert_eq!(number, *expected, "producer {producer}");
            *expected += 1;
            Ok(())
        }
    });
    let (executable, ring) = (sim.load(GPU, &[])?, sim.create_ring(GPU, 64)?);
    let template = Launch::new(&sim, &executable.kernel("note")?, Grid::new([1, 1]), &[])?;
    template.done.store((PRODUCERS * EACH).into(), Relaxed);
    std::thread::scope(|scope| {
        for producer in 1..=PRODUCERS {
            let (ring, mut packet) = (&ring, template.packet);
            scope.spawn(move || {
                for number in 1..=EACH {
                    packet.grid_size = [number, producer, 1];
                    submit(ring, packet).unwrap();
                }
            });
        }
    });
    ring.status()?;
    wait(&template.done)?;
    assert_eq!(*next.lock().unwrap(), [EACH + 1; PRODUCERS as usize]);
    Ok(())
}

#[test]
fn a_time_out_on_a_full_ring_leaves_no_hole() -> Result<()> {
    let sim = Sim::new();
    let (ring, gate) = (sim.create_ring(GPU, 64)?, sim.create_signal(1)?);
    (0..64).try_for_each(|_| submit(&ring, marker(gate.handle(), NONE)).map(drop))?;
    // SAFETY: the packet names nothing.
    let late =
        |count| unsafe { launch::submit(&ring, &vec![marker(NONE, NONE); count], BRIEFLY.into()) };
    assert_eq!(late(1).unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(late(65).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(ring.write_index(Relaxed), 64);
    gate.store(0, Release);
    drain(&sim, &ring)
}

#[test]
fn signals_do_every_operation() -> Result<()> {
    let sim = Sim::new();
    let signal = sim.create_signal(12)?;
    use SignalOp::*;
    for (op, operand, after) in
        [(Add, 3, 15), (And, 6, 6), (Or, 9, 15), (Xor, 5, 10), (Subtract, 11, -1)]
    {
        signal.update(op, operand, AcqRel);
        assert_eq!(signal.load(Acquire), after, "{op:?}");
    }
    assert_eq!(signal.exchange(4, AcqRel), -1);
    assert_eq!(
        (signal.compare_exchange(5, 6, AcqRel), signal.compare_exchange(4, 7, AcqRel)),
        (Err(4), Ok(4))
    );
    use Condition::*;
    for (condition, met, unmet) in [(Equal, 7, 8), (NotEqual, 8, 7), (Less, 8, 7), (AtLeast, 7, 8)]
    {
        assert_eq!(signal.wait(condition, met, Deadline::NEVER, Acquire)?, 7);
        assert_eq!(
            signal.wait(condition, unmet, Duration::ZERO.into(), Acquire).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
    }
    Ok(())
}

#[test]
fn a_handler_fires_while_its_condition_holds_and_it_asks_to() -> Result<()> {
    let sim = Sim::new();
    let (signal, (sender, calls), mut left) = (sim.create_signal(1)?, mpsc::channel(), 3);
    signal.watch(
        Condition::Less,
        1,
        Box::new(move |value| {
            sender.send(value).unwrap();
            left -= 1;
            left > 0
        }),
    )?;
    assert!(calls.recv_timeout(BRIEFLY).is_err());
    signal.store(-4, Release);
    assert_eq!(calls.iter().collect::<Vec<_>>(), [-4; 3]);
    Ok(())
}

#[test]
fn barriers_wait_for_all_any_or_a_value() -> Result<()> {
    let sim = Sim::new();
    let ring = sim.create_ring(GPU, 64)?;
    let [a, b, any, all, value] = [(); 5].map(|()| sim.create_signal(1).unwrap());
    submit(&ring, BarrierPacket::or([NONE, a.handle(), b.handle()], any.handle()))?;
    submit(
        &ring,
        without_barrier(BarrierPacket::and([a.handle(), NONE, b.handle()], all.handle()).into()),
    )?;
    let mut masked = BarrierValuePacket::new(a.handle(), Condition::AtLeast, 4, value.handle());
    masked.mask = 0xf;
    submit(&ring, masked)?;
    assert!(stays_unfinished(&any));
    b.store(0, Release);
    wait(&any)?;
    assert!(stays_unfinished(&all));
    a.store(0, Release);
    wait(&all)?;
    a.store(0x13, Release);
    assert!(stays_unfinished(&value));
    a.store(0x14, Release);
    wait(&value)
}

#[test]
fn only_the_barrier_bit_makes_a_kernel_wait_for_the_one_before() -> Result<()> {
    for barrier in [false, true] {
        let sim = Sim::new();
        let (executable, ring, flag) =
            (sim.load(GPU, BASIC)?, sim.create_ring(GPU, 64)?, host_memory(&sim, 4)?);
        let slow = Launch::new(
            &sim,
            &executable.kernel("wait_flag")?,
            Grid::linear(1),
            &[flag.address().to_kernarg()],
        )?;
        let mut quick = Launch::new(&sim, &executable.kernel("empty")?, Grid::linear(1), &[])?;
        quick.packet.header = quick.packet.header.with_barrier(barrier);
        submit(&ring, slow.packet)?;
        submit(&ring, quick.packet)?;
        if barrier {
            assert!(stays_unfinished(&quick.done));
        } else {
            wait(&quick.done)?;
        }
        assert_eq!(ring.read_index(Acquire), 0);
        flag.write(0, &[1])?;
        drain(&sim, &ring)?;
    }
    Ok(())
}

#[test]
fn each_bad_packet_stops_its_queue_with_rocrs_status() -> Result<()> {
    let sim = Sim::builder().checks(Checks::Off).build()?;
    let executable = sim.load(GPU, BASIC)?;
    let good = Launch::new(&sim, &executable.kernel("empty")?, Grid::linear(1), &[])?;
    let changed = |change: fn(&mut doorbell::aql::KernelDispatchPacket)| {
        let mut packet = good.packet;
        change(&mut packet);
        Packet::from(packet)
    };
    for (packet, status) in [
        (changed(|it| it.setup = 4), Status::INCOMPATIBLE_ARGUMENTS),
        (changed(|it| it.group_segment_size = 1 << 17), Status::INVALID_ALLOCATION),
        (changed(|it| it.kernel_object = KernelObject::NULL), Status::INVALID_CODE_OBJECT),
        (changed(|it| it.workgroup_size = [1024, 2, 1]), Status::INVALID_ARGUMENT),
        (changed(|it| it.private_segment_size = 1 << 20), Status::OUT_OF_RESOURCES),
        (changed(|it| it.header = Header(9)), Status::INVALID_PACKET_FORMAT),
        (
            AgentDispatchPacket::new(1, [0; 4], good.done.handle()).into(),
            Status::INVALID_PACKET_FORMAT,
        ),
    ] {
        let (sender, errors) = mpsc::channel();
        let ring = sim.create_ring(
            GPU,
            QueueConfig::new(64).on_error(move |error| sender.send(error).unwrap()),
        )?;
        submit(&ring, packet)?;
        assert_eq!(errors.recv().unwrap().status(), status);
        assert_eq!(submit(&ring, good.packet).unwrap_err().status(), status);
        assert_eq!(good.done.load(Acquire), 1);
    }
    good.run(&sim.create_ring(GPU, 64)?)
}

#[test]
fn an_inactivated_queue_drops_its_work() -> Result<()> {
    let sim = Sim::new();
    let (ring, gate, done) =
        (sim.create_ring(GPU, 64)?, sim.create_signal(1)?, sim.create_signal(1)?);
    submit(&ring, marker(gate.handle(), done.handle()))?;
    ring.inactivate();
    ring.inactivate();
    gate.store(0, Release);
    assert!(stays_unfinished(&done));
    assert_eq!(ring.status().unwrap_err().kind(), ErrorKind::QueueStopped);
    Ok(())
}

#[test]
fn a_profile_can_round_small_queues_up() -> Result<()> {
    let sim = Sim::builder()
        .device(Profile::from_toml("version = 1\nround_up_small_queues = true")?)
        .build()?;
    assert_eq!(sim.create_ring(GPU, 4)?.size(), 64);
    Ok(())
}

#[test]
fn a_soft_queue_is_served_by_the_program() -> Result<()> {
    let sim = Sim::new();
    let doorbell = Arc::new(sim.create_signal(-1)?);
    let ring = Arc::new(sim.create_soft_ring(2, doorbell.clone())?);
    let producer = sim.spawn({
        let ring = ring.clone();
        move |_| {
            (0..9).try_for_each(|n| {
                submit(&*ring, AgentDispatchPacket::new(7, [n; 4], NONE)).map(drop)
            })
        }
    });
    for id in 0..9 {
        doorbell.wait(Condition::AtLeast, id as i64, Deadline::NEVER, Acquire)?;
        assert!(!ring.load_header(id, Acquire).is_invalid());
        assert_eq!(
            ring.read_slot(id).decode(),
            Decoded::AgentDispatch(AgentDispatchPacket::new(7, [id; 4], NONE))
        );
        // SAFETY: the slot is the consumer's until the read index passes it.
        unsafe { ring.store_header16(id, Header::INVALID, Relaxed) };
        ring.store_read_index(id + 1, Release);
    }
    producer.join()
}

#[test]
fn discovery_finds_pools_and_peers() -> Result<()> {
    let sim = Sim::builder().device(Profile::load("mi300x")?).gpus(3).build()?;
    let gpu = discovery::first_gpu(&sim)?;
    assert_eq!((gpu.name.as_str(), gpu.compute_units, gpu.wavefront_size), ("gfx942", 304, 64));
    assert_eq!(discovery::peers(&sim, AgentId(2))?, [AgentId(1), AgentId(3)]);
    assert_eq!(discovery::pool(&sim, GPU, PoolKind::Group)?.size, 65_536);
    assert_eq!(
        discovery::pool(&sim, GPU, PoolKind::Kernarg).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    let (kernarg, coarse) = (
        discovery::pool(&sim, CPU, PoolKind::Kernarg)?,
        discovery::pool(&sim, GPU, PoolKind::Coarse)?,
    );
    assert_eq!(
        (sim.pool_access(GPU, kernarg.id)?, sim.pool_access(CPU, coarse.id)?),
        (PoolAccess::OnRequest, PoolAccess::OnRequest)
    );
    // More than this machine has, so it can only be committed lazily.
    sim.allocate(coarse.id, 150 << 30).map(drop)
}

#[test]
fn copies_wait_for_their_dependencies_and_reach_locked_memory() -> Result<()> {
    let sim = Sim::new();
    let (locked, device, back) =
        (sim.lock([9; 8].into(), &[])?, device_memory(&sim, 8)?, host_memory(&sim, 8)?);
    let [gate, up, down] = [(); 3].map(|()| sim.create_signal(1).unwrap());
    copy(&sim, &locked, &device, &[gate.handle()], &up)?;
    copy(&sim, &device, &back, &[up.handle()], &down)?;
    assert!(stays_unfinished(&down));
    gate.store(0, Release);
    wait(&down)?;
    assert_eq!(word(&back, 1)?, 0x0909_0909);
    Ok(())
}

#[test]
fn faults_strike_by_rule_and_by_seed() -> Result<()> {
    let outcomes = |fault: &str, seed| -> Result<Vec<bool>> {
        let sim = Sim::builder().inject(fault.parse()?).seed(seed).build()?;
        Ok((0..32).map(|_| device_memory(&sim, 1).is_ok()).collect())
    };
    assert_eq!(outcomes("allocation:3", 0)?, (1..=32).map(|n| n != 3).collect::<Vec<_>>());
    assert_eq!(outcomes("allocation:50%", 1)?, outcomes("allocation:50%", 1)?);
    assert_ne!(outcomes("allocation:50%", 1)?, outcomes("allocation:50%", 2)?);
    assert!("allocation:0".parse::<Fault>().is_err() && "alocation".parse::<Fault>().is_err());

    let sim = Sim::builder().inject(Fault::DirtyMemory).build()?;
    assert_ne!(word(&sim.allocate(discovery::pool(&sim, CPU, PoolKind::Fine)?.id, 4)?, 0)?, 0);
    Ok(())
}

fn pipeline(sim: &Sim, timeout: Duration) -> Result<()> {
    let gpu = doorbell::Device::first(sim)?.with_timeout(timeout)?;
    let (scale, queues, mut x) = (
        gpu.load(BASIC)?.kernel("scale")?,
        [gpu.queue(64)?, gpu.queue(64)?],
        gpu.upload(&[1.0_f32; 4])?,
    );
    for queue in queues.iter().cycle().take(4) {
        // SAFETY: `scale` touches the first four elements.
        unsafe { queue.dispatch(&scale, Grid::linear(4), (&mut x, 2.0_f32, 4_u32))? };
    }
    assert_eq!(x.to_vec()?, [16.0; 4]);
    Ok(())
}

#[test]
fn the_owned_api_survives_every_fault() {
    assert!(Sweep::new().check(|sim| pipeline(sim, Duration::from_secs(60))) > 25);
}

#[test]
fn the_owned_api_survives_every_hung_kernel_given_a_time_out() {
    let scenario = |sim: &Sim| {
        pipeline(sim, Duration::from_millis(300))
            .or_else(|it| if it.kind() == ErrorKind::TimedOut { Ok(()) } else { Err(it) })
    };
    assert!(Sweep::new().points([FaultPoint::Hang]).check(scenario) > 1);
}

#[test]
fn a_sweep_finds_the_error_path_that_leaks() {
    let failure = Sweep::new().run(|sim| {
        let signal = std::mem::ManuallyDrop::new(sim.create_signal(0)?);
        device_memory(sim, 4)?;
        drop(std::mem::ManuallyDrop::into_inner(signal));
        Ok(())
    });
    let failure = failure.unwrap_err();
    assert_eq!(
        (failure.fault, failure.findings[0].hazard),
        (Some(Fault::Nth(FaultPoint::Allocation, 1)), Hazard::Leak)
    );
}

/// The first allocation's failure makes `hang` run, which must not return.
fn hang_on_error(hang: fn(&Sim) -> Result<()>) -> doorbell_sim::SweepFailure {
    let sweep = Sweep::new().sim(Sim::builder().hang_timeout(Duration::from_millis(500)));
    let failure = sweep.run(move |sim| device_memory(sim, 4).map(drop).or_else(|_| hang(sim)));
    let failure = failure.unwrap_err();
    assert_eq!(failure.fault, Some(Fault::Nth(FaultPoint::Allocation, 1)), "{failure}");
    failure
}

#[test]
fn a_sweep_finds_the_error_path_that_hangs() {
    let parked = hang_on_error(|_| {
        loop {
            doorbell::thread::park();
        }
    });
    assert!(parked.message.unwrap().starts_with("it hangs"));
    let waiting = hang_on_error(|sim| wait(&sim.create_signal(1)?));
    assert_eq!(waiting.findings[0].hazard, Hazard::WaitNeverSatisfied);
}

#[test]
fn a_sweep_finds_the_error_path_that_retries_for_ever() {
    let retrying = hang_on_error(|sim| {
        let never = sim.create_signal(1)?;
        loop {
            let deadline = Duration::from_millis(30).into();
            _ = never.wait(
                doorbell::Condition::Equal,
                0,
                deadline,
                std::sync::atomic::Ordering::Acquire,
            );
        }
    });
    assert!(retrying.message.unwrap().starts_with("it hangs"));
}

#[test]
fn a_sweep_lets_a_long_time_out_run_its_course() {
    let sweep =
        Sweep::new().points([]).sim(Sim::builder().hang_timeout(Duration::from_millis(250)));
    sweep.check(|sim| {
        let never = std::sync::Arc::new(sim.create_signal(1)?);
        let waited =
            doorbell::Device::first(sim)?.event_from(never).wait_until(Duration::from_secs(1));
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::TimedOut);
        Ok(())
    });
}
