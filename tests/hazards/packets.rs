//! Packets that do not fit their kernel or their GPU.

use doorbell::aql::Header;
use doorbell::info::PoolKind;
use doorbell::{Address, GroupMemory, KernelObject, Memory, Runtime, discovery};
use doorbell_sim::{Profile, Sim};

use super::{Bench, attempt};
use test_support::*;

fn large_bar() -> doorbell_sim::Builder {
    let mut profile = Profile::default();
    profile.large_bar = true;
    Sim::builder().device(profile)
}

twins! {
    grid_limits: GridLimits => |sim, bug| {
        // A grid need not be a multiple of its work-group.
        let bench = Bench::new(sim)?;
        let mut launch = bench.launch("empty", 300, &[])?;
        launch.packet.grid_size[1] += u32::from(bug);
        attempt(&bench.ring, &launch)
    }

    a_grid_that_wrapped: GridLimits => |sim, bug| {
        let (bench, out) = (Bench::new(sim)?, device_memory(sim, 12)?);
        let launch = bench.launch("geometry", 256, &[&out.address()])?;
        let blocks: u32 = if bug { (1 << 24) + 1 } else { 1 };
        launch.kernargs.write(8, &blocks.to_le_bytes())?;
        attempt(&bench.ring, &launch)
    }

    malformed_packet: MalformedPacket => |sim, bug| {
        // HIP keeps an id in the reserved field.
        let bench = Bench::new(sim)?;
        let mut launch = bench.launch("empty", 1, &[])?;
        launch.packet.reserved2 = 77;
        if bug {
            launch.packet.kernel_object = KernelObject::NULL;
        }
        attempt(&bench.ring, &launch)
    }

    a_reserved_fence_scope: MalformedPacket => |sim, bug| {
        let bench = Bench::new(sim)?;
        let mut launch = bench.launch("empty", 1, &[])?;
        launch.packet.header = Header(launch.packet.header.0 | u16::from(bug) << 9);
        attempt(&bench.ring, &launch)
    }

    implicit_kernargs_unset: ImplicitKernargsUnset => |sim, bug| {
        // Hidden fields that the kernel does not read may hold anything.
        let (bench, out) = (Bench::new(sim)?, device_memory(sim, 12)?);
        let launch = bench.launch("geometry", 64, &[&out.address()])?;
        launch.kernargs.write(if bug { 8 } else { 48 }, &[0; 200])?;
        attempt(&bench.ring, &launch)
    }

    no_room_for_hidden_arguments: ImplicitKernargsUnset => |sim, bug| {
        let (bench, out) = (Bench::new(sim)?, device_memory(sim, 12)?);
        let mut launch = bench.launch("geometry", 64, &[&out.address()])?;
        let kernargs = host_memory(sim, if bug { 8 } else { launch.bytes.len() })?;
        kernargs.write(0, &launch.bytes[..kernargs.size()])?;
        launch.packet.kernarg_address = kernargs.address();
        attempt(&bench.ring, &launch)
    }

    kernarg_layout: KernargLayout => |sim, bug| {
        let (bench, out) = (Bench::new(sim)?, device_memory(sim, 4)?);
        let mut launch = bench.launch("fill", 1, &[&out.address(), &1_u32])?;
        let offset = if bug { 8 } else { 16 };
        launch.kernargs.write(offset, &launch.bytes)?;
        launch.packet.kernarg_address = launch.kernargs.address().offset(offset as u64);
        attempt(&bench.ring, &launch)
    }

    a_pointer_packed_with_no_padding: KernargLayout => |sim, bug| {
        let (bench, from, to) = (Bench::new(sim)?, host_memory(sim, 4)?, device_memory(sim, 4)?);
        let launch = bench.launch("add", 1, &[&to.address(), &Address::NULL, &Address::NULL, &1_u32])?;
        launch.kernargs.write(if bug { 12 } else { 8 }, &from.address().0.to_le_bytes())?;
        if !bug {
            launch.kernargs.write(16, &from.address().0.to_le_bytes())?;
        }
        attempt(&bench.ring, &launch)
    }

    kernarg_wrong_pool: KernargWrongPool => |sim, bug| {
        // The heap will do once it is locked.
        let (bench, out) = (Bench::new(sim)?, device_memory(sim, 4)?);
        let mut launch = bench.launch("fill", 1, &[&out.address(), &1_u32])?;
        let locked = sim.lock(launch.bytes.clone().into(), &[])?;
        launch.packet.kernarg_address = if bug { Address(launch.bytes.as_ptr() as u64) } else { locked.address() };
        attempt(&bench.ring, &launch)
    }

    device_kernarg_not_flushed: DeviceKernargNotFlushed on large_bar() => |sim, bug| {
        let (bench, out, kernargs) = (Bench::new(sim)?, device_memory(sim, 4)?, device_memory(sim, 512)?);
        let mut launch = bench.launch("fill", 1, &[&out.address(), &1_u32])?;
        kernargs.allow_access(&[CPU])?;
        kernargs.write(0, &launch.bytes)?;
        if !bug {
            word(&kernargs, 2)?;
        }
        launch.packet.kernarg_address = kernargs.address();
        attempt(&bench.ring, &launch)
    }

    private_segment_too_small: PrivateSegmentTooSmall => |sim, bug| {
        let (bench, out) = (Bench::new(sim)?, device_memory(sim, 4)?);
        let mut launch = bench.launch("stack", 1, &[&out.address(), &1_u32])?;
        launch.packet.private_segment_size = if bug { 16 } else { 4096 };
        attempt(&bench.ring, &launch)
    }

    group_segment_too_small: GroupSegmentTooSmall => |sim, bug| {
        let (bench, x) = (Bench::new(sim)?, host_memory(sim, 512)?);
        let tile = GroupMemory(if bug { 256 } else { 1024 });
        attempt(&bench.ring, &bench.launch("reverse", 128, &[&x.address(), &tile])?)
    }

    missing_allow_access: MissingAllowAccess => |sim, bug| {
        let (from, done) = (host_memory(sim, 64)?, sim.create_signal(1)?);
        let to = sim.allocate(discovery::pool(sim, CPU, PoolKind::Fine)?.id, 64)?;
        if !bug {
            to.allow_access(&[GPU])?;
        }
        copy(sim, &from, &to, &[], &done)?;
        doorbell::Signal::wait(&done, doorbell::Condition::Less, 1, doorbell::Deadline::NEVER, std::sync::atomic::Ordering::Acquire).map(drop)
    }

    a_grant_replaces_the_earlier_one: MissingAllowAccess on Sim::builder().gpus(2) => |sim, bug| {
        let (bench, out, other) = (Bench::new(sim)?, host_memory(sim, 4)?, doorbell::AgentId(2));
        out.allow_access(&[other, GPU][..2 - usize::from(bug)])?;
        attempt(&bench.ring, &bench.launch("fill", 1, &[&out.address(), &1_u32])?)
    }

    host_access_to_device_memory: HostAccessToDeviceMemory on large_bar() => |sim, bug| {
        let memory = device_memory(sim, 4)?;
        if !bug {
            memory.allow_access(&[CPU])?;
        }
        memory.write(0, &[1])
    }
}
