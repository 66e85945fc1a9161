//! A hand-written launcher with one mistake at a time. Each must be caught under its own name.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Zeroable;
use doorbell::aql::{AgentDispatchPacket, Header, Packet};
use doorbell::launch::ToKernarg;
use doorbell::{
    Address, Condition, Deadline, Executable, Grid, Memory, Result, Ring, Runtime, Signal,
};
use doorbell_sim::model::{Model, Replay, Search, Seeds, check};
use doorbell_sim::{Hazard, Host, Loom, Sim};
use test_support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    None,
    RelaxedHeader,
    HeaderBeforeBody,
    NoFullRingCheck,
    OffByOne,
    RelaxedFullRingCheck,
    DoorbellBeforeHeader,
    NoDoorbell,
    RungWithFirstId,
    SlotLeftUnpublished,
    ZeroedSlot,
}

fn launch(ring: &impl Ring, packets: &[Packet], mistake: Mistake) {
    let made = |this| mistake == this;
    let first = ring.add_write_index(
        packets.len() as u64 + u64::from(made(Mistake::SlotLeftUnpublished)),
        Relaxed,
    );
    let last = first + packets.len() as u64 - 1;
    let order = if made(Mistake::RelaxedFullRingCheck) { Relaxed } else { Acquire };
    while !made(Mistake::NoFullRingCheck)
        && last >= ring.read_index(order) + ring.size() + u64::from(made(Mistake::OffByOne))
    {}
    if made(Mistake::DoorbellBeforeHeader) {
        ring.ring_doorbell(last, Release);
    }
    for (id, packet) in (first..).zip(packets) {
        // SAFETY: on the simulator, a mistake is a finding.
        unsafe {
            let publish = || {
                ring.store_header(
                    id,
                    packet.header,
                    packet.setup,
                    if made(Mistake::RelaxedHeader) { Relaxed } else { Release },
                )
            };
            if made(Mistake::ZeroedSlot) {
                ring.write_slot(id, &Packet::zeroed());
            } else if made(Mistake::HeaderBeforeBody) {
                publish();
            }
            ring.write_body(id, packet);
            if !made(Mistake::HeaderBeforeBody) {
                publish();
            }
        }
    }
    if !made(Mistake::NoDoorbell) && !made(Mistake::DoorbellBeforeHeader) {
        ring.ring_doorbell(if made(Mistake::RungWithFirstId) { first } else { last }, Release);
    }
}

/// One thread launches a batch of two and another a single packet, on a ring of two slots.
fn scenario<H: Host>(sim: &Sim<H>, mistake: Mistake) -> Result<()> {
    let (ring, left) = (Arc::new(sim.create_ring(GPU, 2)?), sim.create_signal(3)?);
    let packet = marker(NONE, left.handle());
    let other = sim.spawn({
        let ring = ring.clone();
        move |_| launch(&*ring, &[packet], mistake)
    });
    launch(&*ring, &[packet; 2], mistake);
    other.join();
    wait(&left)
}

#[track_caller]
fn caught(search: Search, hazard: Hazard) {
    assert_eq!(
        search.failure.as_ref().and_then(|failure| failure.hazard()),
        Some(hazard),
        "{search}"
    );
}

macro_rules! mutants {
    ($($name:ident: $mistake:ident => $hazard:ident,)*) => {$(
        #[test]
        fn $name() {
            caught(Model::new().run(|sim| scenario(sim, Mistake::$mistake)), Hazard::$hazard);
        }
    )*};
}

mutants! {
    a_relaxed_header: RelaxedHeader => HeaderStoreNotAtomic,
    header_before_body: HeaderBeforeBody => HeaderBeforeBody,
    no_full_ring_check: NoFullRingCheck => RingOverrun,
    an_off_by_one_full_ring_check: OffByOne => RingOverrun,
    a_relaxed_full_ring_check: RelaxedFullRingCheck => RingOverrun,
    doorbell_before_header: DoorbellBeforeHeader => DoorbellAhead,
    no_doorbell: NoDoorbell => DoorbellBehind,
    a_batch_rung_with_its_first_id: RungWithFirstId => DoorbellBehind,
    a_claimed_slot_left_unpublished: SlotLeftUnpublished => SlotNeverPublished,
    a_zeroed_slot: ZeroedSlot => SlotHeaderZeroed,
}

#[test]
fn with_no_mistake_it_passes_spin_loop_and_all() {
    check(|sim| scenario(sim, Mistake::None));
    Seeds::new(0..50).check(|sim| scenario(sim, Mistake::None));
}

#[test]
fn a_failure_tells_the_interleaving_with_our_lines_and_replays() {
    let mutant = |sim: &Sim<Loom>| scenario(sim, Mistake::RungWithFirstId);
    let failure = Model::new().run(mutant).failure.unwrap();
    let text = failure.to_string();
    for words in [
        "error[doorbell-behind]",
        "claims packets 1..3 of queue 0  at tests/mutants.rs:",
        "rings queue 0 with 1",
        "reads packet 1",
        "DOORBELL_REPLAY=v1:loom:2:",
    ] {
        assert!(text.contains(words), "{words}:\n{text}");
    }
    let replay: Replay = failure.replay.to_string().parse().unwrap();
    assert_eq!(
        Model::new().preemption_bound(0).replay(replay).run(mutant).failure.unwrap().steps,
        failure.steps
    );
}

#[test]
fn a_failing_seed_replays() {
    let failure = Seeds::new(0..100).run(|sim| scenario(sim, Mistake::NoDoorbell)).failure.unwrap();
    let again =
        Seeds::new(0..0).replay(failure.replay).run(|sim| scenario(sim, Mistake::NoDoorbell));
    assert_eq!(again.failure.as_ref().unwrap().steps, failure.steps);
    caught(again, Hazard::DoorbellBehind);
}

#[test]
fn replays_of_version_1_open() {
    assert_eq!(
        "v1:loom:3:17".parse::<Replay>().unwrap(),
        Replay::Execution { bound: Some(3), number: 17 }
    );
    assert_eq!(
        "v1:loom:none:1".parse::<Replay>().unwrap(),
        Replay::Execution { bound: None, number: 1 }
    );
    assert_eq!("v1:seed:9".parse::<Replay>().unwrap(), Replay::Seed(9));
    assert!("v2:seed:9".parse::<Replay>().is_err());
}

type Finish = fn(
    &Sim<Loom>,
    &<Sim as Runtime>::Ring,
    &Launch<Sim<Loom>>,
    &Arc<<Sim as Runtime>::Memory>,
) -> Result<()>;

/// Launches a kernel that writes 7, and has `finish` wait for it and look.
fn with_a_kernel(finish: Finish) -> Search {
    Model::new().run(move |sim| {
        sim.stand_in("seven", |call| {
            call.argument().and_then(|out: Address| call.store(out, 0, 7_u32))
        });
        let (executable, ring, out) =
            (sim.load(GPU, &[])?, sim.create_ring(GPU, 2)?, Arc::new(host_memory(sim, 4)?));
        let seven = Launch::new(
            sim,
            &executable.kernel("seven")?,
            Grid::linear(1),
            &[out.address().to_kernarg()],
        )?;
        submit(&ring, seven.packet)?;
        finish(sim, &ring, &seven, &out)
    })
}

#[test]
fn a_relaxed_completion_wait() {
    let search = with_a_kernel(|_, _, seven, out| {
        seven.done.wait(Condition::Equal, 0, Deadline::NEVER, Relaxed)?;
        word(&**out, 0).map(drop)
    });
    caught(search, Hazard::MissingDependency);
    let fenced = with_a_kernel(|_, ring, seven, out| {
        seven.done.wait(Condition::Equal, 0, Deadline::NEVER, Relaxed)?;
        ring.fence(Acquire);
        word(&**out, 0).map(|word| assert_eq!(word, 7))
    });
    assert!(fenced.passed(), "{fenced}");
}

#[test]
fn a_completion_passed_to_another_thread_by_a_relaxed_flag() {
    let search = with_a_kernel(|sim, _, seven, out| {
        let flag = Arc::new(sim.create_signal(1)?);
        let reader = sim.spawn({
            let (flag, out) = (flag.clone(), out.clone());
            move |_| wait(&*flag).and_then(|()| word(&*out, 0))
        });
        wait(&seven.done)?;
        flag.store(0, Relaxed);
        reader.join().map(drop)
    });
    caught(search, Hazard::MissingDependency);
}

#[test]
fn kernargs_recycled_on_the_read_index() {
    let search = with_a_kernel(|_, ring, seven, _| {
        while ring.read_index(Acquire) == 0 {}
        seven.kernargs.write(0, &seven.bytes)?;
        wait(&seven.done)
    });
    caught(search, Hazard::KernargReusedInFlight);
}

/// The simulator's own processor has this mutant in its unit tests.
#[test]
fn a_consumer_that_moves_the_read_index_before_it_is_done_with_the_slot() {
    let consume = |hasty: bool| {
        Model::new().run(move |sim| {
            let doorbell = Arc::new(sim.create_signal(-1)?);
            let ring = Arc::new(sim.create_soft_ring(2, doorbell)?);
            let producer = sim.spawn({
                let ring = ring.clone();
                move |_| {
                    (0..3).try_for_each(|n| {
                        submit(&*ring, AgentDispatchPacket::new(n, [0; 4], NONE)).map(drop)
                    })
                }
            });
            for id in 0..3 {
                while ring.load_header(id, Acquire).is_invalid() {}
                if hasty {
                    ring.store_read_index(id + 1, Release);
                }
                assert!(hasty || ring.read_slot(id).setup == id as u16);
                // SAFETY: the slot is the consumer's, unless this is the mutant.
                unsafe { ring.store_header16(id, Header::INVALID, Relaxed) };
                ring.store_read_index(id + 1, Release);
            }
            producer.join()
        })
    };
    assert!(consume(false).passed());
    caught(consume(true), Hazard::RingOverrun);
}
