//! What the tests and benchmarks share. The functions here are the steps of raw launch logic.
#![allow(missing_docs, reason = "only this workspace's tests use it")]

pub mod heap;
pub mod manual;
pub mod problems;
pub mod setup;
pub mod workloads;

use std::sync::atomic::Ordering::Acquire;

use doorbell::aql::{BarrierPacket, FenceScope, KernelDispatchPacket, Packet};
use doorbell::info::{PoolKind, QueueInfo};
use doorbell::launch::{self, Kernarg, Limits};
use doorbell::{
    AgentId, Condition, Deadline, Grid, KernelSymbol, Memory, Result, Ring, Runtime, Signal,
    SignalHandle, Transfer, discovery,
};

pub const BASIC: &[u8] = include_bytes!("../../kernels/basic.gfx90a.hsaco");
pub const CPU: AgentId = AgentId(0);
pub const GPU: AgentId = AgentId(1);
pub const NONE: SignalHandle = SignalHandle::NULL;

/// A barrier-AND that waits for `after` and completes `done`.
pub fn marker(after: SignalHandle, done: SignalHandle) -> Packet {
    BarrierPacket::and([after], done).into()
}

pub fn without_barrier(packet: Packet) -> Packet {
    packet.with_header(packet.header.with_barrier(false))
}

pub fn with_fences(packet: Packet, acquire: FenceScope, release: FenceScope) -> Packet {
    packet.with_header(packet.header.with_fences(acquire, release))
}

#[track_caller]
pub fn submit(ring: &impl Ring, packet: impl Into<Packet>) -> Result<u64> {
    // SAFETY: these tests run only on the simulator, where a mistake is a finding.
    unsafe { launch::submit(ring, &[packet.into()], Deadline::NEVER) }
}

#[track_caller]
pub fn wait(signal: &impl Signal) -> Result<()> {
    signal.wait(Condition::Equal, 0, Deadline::NEVER, Acquire).map(drop)
}

/// Waits for everything in `ring`.
#[track_caller]
pub fn drain<R: Runtime>(runtime: &R, ring: &R::Ring) -> Result<()> {
    let done = runtime.create_signal(1)?;
    submit(ring, marker(NONE, done.handle()))?;
    wait(&done)
}

/// Zeroed host memory that the GPU may touch.
#[track_caller]
pub fn host_memory<R: Runtime>(runtime: &R, size: usize) -> Result<R::Memory> {
    let memory = runtime.allocate(discovery::pool(runtime, CPU, PoolKind::Fine)?.id, size)?;
    memory.allow_access(&[GPU])?;
    memory.write(0, &vec![0; size])?;
    Ok(memory)
}

#[track_caller]
pub fn device_memory<R: Runtime>(runtime: &R, size: usize) -> Result<R::Memory> {
    runtime.allocate(discovery::pool(runtime, GPU, PoolKind::Coarse)?.id, size)
}

#[track_caller]
pub fn word(memory: &impl Memory, index: usize) -> Result<u32> {
    let mut bytes = [0; 4];
    memory.read(index * 4, &mut bytes)?;
    Ok(u32::from_le_bytes(bytes))
}

/// Has the GPU copy all of `from`.
#[track_caller]
pub fn copy<R: Runtime>(
    runtime: &R,
    from: &R::Memory,
    to: &R::Memory,
    after: &[SignalHandle],
    done: &R::Signal,
) -> Result<()> {
    let transfer = Transfer::new((from.address(), GPU), (to.address(), GPU), from.size());
    // SAFETY: as for `submit`.
    unsafe { runtime.copy(transfer, after, done.handle()) }
}

/// A dispatch packet with its own kernargs and completion signal.
pub struct Launch<R: Runtime> {
    pub packet: KernelDispatchPacket,
    pub bytes: Vec<u8>,
    pub kernargs: R::Memory,
    pub done: R::Signal,
}

impl<R: Runtime> Launch<R> {
    #[track_caller]
    pub fn new(
        runtime: &R,
        kernel: &KernelSymbol,
        grid: Grid,
        arguments: &[Kernarg<'_>],
    ) -> Result<Self> {
        let (limits, mut bytes) = (Limits::of(runtime, GPU)?, Vec::new());
        let mut packet =
            launch::prepare(kernel, grid, arguments, &limits, &QueueInfo::default(), &mut bytes)?;
        let (kernargs, done) = (host_memory(runtime, 512)?, runtime.create_signal(1)?);
        kernargs.write(0, &bytes)?;
        (packet.kernarg_address, packet.completion_signal) = (kernargs.address(), done.handle());
        Ok(Self { packet, bytes, kernargs, done })
    }

    #[track_caller]
    pub fn run(&self, ring: &R::Ring) -> Result<()> {
        submit(ring, self.packet)?;
        wait(&self.done)
    }
}

/// A named part of a benchmark.
pub type Section = (&'static str, fn() -> Result<()>);

/// Runs the sections named on the command line, or all. Under `cargo test` it runs none.
pub fn run_sections(sections: &[Section]) -> Result<()> {
    let (flags, names): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|it| it.starts_with('-'));
    let wanted = |name: &str| {
        flags.contains(&"--bench".to_owned())
            && (names.is_empty() || names.iter().any(|it| it == name))
    };
    sections.iter().filter(|section| wanted(section.0)).try_for_each(|(name, run)| {
        println!("\n== {name}");
        run()
    })
}
