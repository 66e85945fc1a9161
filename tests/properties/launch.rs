//! What a kernel is told about its grid, and what becomes of a packet of any bytes.

use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use doorbell::aql::{Decoded, Packet};
use doorbell::{Deadline, Device, ErrorKind, Ring, Runtime, discovery, launch};
use doorbell_sim::strategy::{self, GridShape};
use doorbell_sim::{Hazard, Sim};
use proptest::prelude::*;

use super::{BASIC, Timing, check};

const BY_VERSION: [&[u8]; 3] = [
    include_bytes!("../kernels/basic.gfx90a.v4.hsaco"),
    BASIC,
    include_bytes!("../kernels/basic.gfx90a.v6.hsaco"),
];

/// The start of the hidden block, from the tables in LLVM's AMDGPU usage guide.
fn hidden_block(version: usize, shape: GridShape) -> Vec<u8> {
    const NO_GLOBAL_OFFSET: [u8; 24] = [0; 24];
    if version == 4 {
        return NO_GLOBAL_OFFSET.to_vec();
    }
    let axes = || shape.size.into_iter().zip(shape.workgroup);
    let mut block = Vec::new();
    block.extend(axes().flat_map(|(size, group)| ((size / group) as u32).to_le_bytes()));
    block.extend(axes().flat_map(|(_, group)| (group as u16).to_le_bytes()));
    block.extend(axes().flat_map(|(size, group)| ((size % group) as u16).to_le_bytes()));
    block.resize(40, 0);
    block.extend(NO_GLOBAL_OFFSET);
    block.extend((shape.dimensions as u32).to_le_bytes());
    block
}

#[test]
fn a_kernel_sees_the_hidden_arguments_of_its_grid() {
    check(60, (4..=6_usize, strategy::grids(1500), Timing::any()), |(version, shape, timing)| {
        let (sim, expected) = (timing.builder().build()?, hidden_block(version, shape));
        let gpu = Device::first(&sim)?;
        let (queue, module) = (gpu.queue(2)?, gpu.load(BY_VERSION[version - 4])?);
        let mut block = gpu.upload(&vec![0xff_u8; expected.len()])?;
        let (mut items, words) = (gpu.upload(&[0_u32])?, expected.len() as u32 / 4);
        // SAFETY: each kernel stays within its buffer. Every item with x = 0 stores the same block.
        unsafe {
            queue.dispatch(&module.kernel("hidden")?, shape.into(), (&mut block, words))?;
            queue.dispatch(&module.kernel("count")?, shape.into(), (&mut items,))?;
        }
        prop_assert_eq!(block.to_vec()?, expected);
        prop_assert_eq!(items.to_vec()?, [shape.items() as u32]);
        let findings = sim.take_findings();
        let same_value =
            |it: &doorbell_sim::Finding| it.hazard == Hazard::GlobalRace && !it.is_error();
        prop_assert!(findings.iter().all(same_value), "{findings:#?}");
        Ok(())
    });
}

#[test]
fn huge_grids_reach_the_packet_unchanged() {
    check(32, strategy::grids(u32::MAX), |shape| {
        let sim = Sim::new();
        sim.stand_in("idle", |_| Ok(()));
        let gpu = Device::first(&sim)?;
        // SAFETY: the kernel does nothing.
        unsafe {
            gpu.queue(64)?.dispatch(&gpu.load(&[])?.kernel("idle")?, shape.into(), ())?.wait()?
        };
        let packet = sim.dispatches()[0].packet;
        prop_assert_eq!(packet.grid_size.map(|it| it as usize), shape.size);
        prop_assert_eq!(packet.workgroup_size.map(usize::from), shape.workgroup);
        prop_assert_eq!(usize::from(packet.setup), shape.dimensions);
        Ok(())
    });
}

/// Whether a packet that names nothing real completes (`true`), waits for ever, or is refused.
fn completes(packet: Packet) -> Option<bool> {
    let well_formed = packet.header.acquire().and(packet.header.release()).is_some();
    let finishes = match packet.decode() {
        Decoded::BarrierAnd(it) if it.dependencies.iter().all(|it| it.is_null()) => true,
        Decoded::BarrierOr(it) if it.dependencies.iter().all(|it| it.is_null()) => false,
        Decoded::BarrierValue(it) if it.signal.is_null() && it.condition < 4 => true,
        _ => return None,
    };
    (well_formed && packet.completion_signal.is_null()).then_some(finishes)
}

#[test]
fn any_packet_is_run_or_refused_with_a_finding() {
    check(200, strategy::packets(), |packet| {
        let (sim, expected) = (Sim::new(), completes(packet));
        let ring = sim.create_ring(discovery::first_gpu(&sim)?.id, 64)?;
        // SAFETY: none; on the simulator a bad packet is a finding.
        unsafe { launch::submit(&ring, &[packet], Deadline::NEVER)? };
        let deadline = match expected {
            Some(false) => Deadline::after(Duration::from_millis(5)),
            _ => Deadline::NEVER,
        };
        let retired = ring.wait_for_space(ring.size(), deadline, Acquire).map_err(|it| it.kind());
        let (stopped, findings) = (ring.status().is_err(), sim.take_findings());
        match expected {
            Some(true) => prop_assert!(retired.is_ok() && findings.is_empty(), "{findings:#?}"),
            Some(false) => prop_assert_eq!(retired, Err(ErrorKind::TimedOut)),
            None => prop_assert!(stopped && !findings.is_empty(), "{retired:?}: {findings:#?}"),
        }
        Ok(())
    });
}
