//! Programs over the owned API give the right results whatever the simulated device chooses.

use doorbell::{Buffer, Device, ErrorKind};
use doorbell_sim::{Fault, FaultPoint, Hazard, Profile};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::{Timing, check};
use crate::owned::model::{self, Step, steps};

fn matches_the_model(timing: &Timing, fault: Option<Fault>, steps: &[Step]) -> TestCaseResult {
    let sim = fault.into_iter().fold(timing.builder(), |it, fault| it.inject(fault)).build()?;
    model::compare(&sim, fault.is_some(), steps)?;
    // A fault can cost a new buffer its first fill.
    let mut findings = sim.finish();
    findings.retain(|it| fault.is_none() || it.hazard != Hazard::UninitialisedDownload);
    prop_assert!(findings.is_empty(), "{}", findings[0]);
    Ok(())
}

#[test]
fn work_on_views_of_several_queues_and_gpus_runs_as_if_in_sequence() {
    check(150, (Timing::any(), steps()), |(timing, steps)| {
        matches_the_model(&timing, None, &steps)
    });
}

#[test]
fn under_faults_a_read_fails_or_is_right() {
    use FaultPoint::*;
    let points = prop::sample::select(vec![Allocation, Signal, Copy, KillQueue, Trap]);
    check(250, (Timing::any(), points, 1..25_u64, steps()), |(timing, point, nth, steps)| {
        matches_the_model(&timing, Some(Fault::Nth(point, nth)), &steps)
    });
}

/// Each step takes a buffer for a queue or, if its slot has one, checks and drops that.
#[test]
fn a_pools_buffers_keep_their_contents_while_others_come_and_go() {
    const MEMORY: usize = 256 << 10;
    let step = (0..12_usize, 0..2_usize, prop_oneof![0..100_usize, 0..MEMORY / 16], any::<u8>());
    check(60, (Timing::any(), prop::collection::vec(step, 1..60)), |(timing, steps)| {
        let mut profile = Profile::default();
        profile.device_memory = MEMORY as u64;
        let sim = timing.builder().device(profile).build()?;
        let gpu = Device::first(&sim)?;
        let (pool, queues) = (gpu.pool(), [gpu.queue(64)?, gpu.queue(64)?]);
        let (mut slots, mut checks) = ([const { None }; 12], Vec::new());
        for (tag, (slot, queue, len, chance)) in (1_u32..).zip(steps) {
            if let Some((buffer, tag)) = slots[slot].take() {
                // The copy is still waiting or running as the buffer is dropped.
                let mut seen = gpu.host_buffer(Buffer::len(&buffer))?;
                queues[queue].copy(&buffer, &mut seen)?;
                checks.push((seen, tag));
                continue;
            }
            match pool.buffer::<u32>(&queues[queue], len) {
                Ok(mut buffer) => {
                    queues[queue ^ usize::from(chance < 64)].fill(&mut buffer, tag)?;
                    slots[slot] = Some((buffer, tag));
                }
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::OutOfMemory),
            }
            if chance > 240 {
                pool.trim();
            }
        }
        for (buffer, tag) in checks.into_iter().chain(slots.into_iter().flatten()) {
            prop_assert!(buffer.to_vec()?.iter().all(|&value| value == tag));
        }
        prop_assert_eq!(pool.used(), 0);
        pool.trim();
        prop_assert_eq!(pool.reserved(), 0);
        drop((queues, pool, gpu));
        let findings = sim.finish();
        prop_assert!(findings.is_empty(), "{}", findings[0]);
        Ok(())
    });
}
