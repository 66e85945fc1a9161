//! Allocations, mappings and copies.

use std::sync::atomic::Ordering::Release;

use doorbell::{
    Address, AgentId, Capability, Device, Memory, Permission, Reservation, Runtime, Signal,
    Transfer, discovery,
};

use super::fixture::{
    Fixture, PATIENCE, Pinned, Stop, Verdict, completes, ensure, same, same_elements, stays_pending,
};

const PAGE: usize = 4096;

fn pattern(size: usize) -> Vec<u8> {
    (0..size).map(|index| (index % 251 + 1) as u8).collect()
}

fn contents(memory: &impl Memory) -> Verdict<Vec<u8>> {
    let mut bytes = vec![0; memory.size()];
    memory.read(0, &mut bytes)?;
    Ok(bytes)
}

impl<R: Runtime> Fixture<R> {
    /// Host memory that holds `bytes`, and that the GPU may use.
    fn host_block(&self, bytes: &[u8]) -> Verdict<Pinned<R::Memory>> {
        let memory = self.runtime().allocate(self.host_pool.id, bytes.len())?;
        memory.allow_access(&[self.gpu.agent()])?;
        memory.write(0, bytes)?;
        Ok(Pinned::new(memory))
    }

    fn device_block(&self, size: usize) -> Verdict<Pinned<R::Memory>> {
        Ok(Pinned::new(self.runtime().allocate(self.device_pool.id, size)?))
    }

    fn on_host(&self, memory: &R::Memory) -> (Address, AgentId) {
        (memory.address(), self.cpu)
    }

    fn on_gpu(&self, memory: &R::Memory) -> (Address, AgentId) {
        (memory.address(), self.gpu.agent())
    }

    /// Copies, and waits.
    ///
    /// # Safety
    /// Both ranges must be [`Pinned`], and otherwise unused.
    unsafe fn copy(&self, transfer: Transfer) -> Verdict {
        let done = Pinned::new(self.signal(1)?);
        // SAFETY: the signal is pinned, and the caller vouches for the ranges.
        unsafe { self.runtime().copy(transfer, &[], done.handle())? };
        completes("a copy", &*done)?;
        done.release();
        Ok(())
    }
}

pub(super) fn host_memory<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let mut blocks = Vec::new();
    for (fill, size) in (1..).zip([1, PAGE - 1, PAGE, PAGE + 1]) {
        let memory = on.runtime().allocate(on.host_pool.id, size)?;
        same("an allocation's size", memory.size(), size)?;
        ensure(
            "an allocation is aligned",
            memory.address().0.is_multiple_of(on.host_pool.alignment),
        )?;
        memory.write(0, &vec![fill; size])?;
        blocks.push((memory, vec![fill; size]));
    }
    blocks
        .iter()
        .try_for_each(|(memory, bytes)| same_elements("a block", &contents(memory)?, bytes))
}

pub(super) fn copies<R: Runtime>(on: &Fixture<R>) -> Verdict {
    for size in [1, 3, PAGE, (1 << 20) + 5] {
        let data = pattern(size);
        let (first, mut second) = (on.gpu.upload(&data)?, on.gpu.buffer(size)?);
        on.gpu.copy(&first, &mut second)?;
        same_elements(&format!("a round trip of {size} bytes"), &second.to_vec()?, &data)?;
    }

    let (data, device) = (pattern(100), on.device_block(PAGE)?);
    let (source, result) = (on.host_block(&data)?, on.host_block(&[0; 100])?);
    let inside = |(address, agent): (Address, AgentId), offset| (address.offset(offset), agent);
    let middle = inside(on.on_gpu(&device), 7);
    // SAFETY: all three are pinned, and the ranges lie within them.
    unsafe {
        on.copy(Transfer::new(inside(on.on_host(&source), 1), middle, 61))?;
        on.copy(Transfer::new(middle, inside(on.on_host(&result), 3), 61))?;
    }
    let found = contents(&*result)?;
    [source, device, result].into_iter().for_each(Pinned::release);
    same_elements("an unaligned copy", &found, &[&[0; 3], &data[1..62], &[0; 36]].concat())
}

pub(super) fn copy_dependencies<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (data, device) = (pattern(PAGE), on.device_block(PAGE)?);
    let (source, result) = (on.host_block(&data)?, on.host_block(&[0; PAGE])?);
    let signals = Pinned::new([on.signal(1)?, on.signal(1)?, on.signal(1)?]);
    let [gate, arrived, returned] = &*signals;
    let out = Transfer::new(on.on_host(&source), on.on_gpu(&device), PAGE);
    let back = Transfer::new(on.on_gpu(&device), on.on_host(&result), PAGE);
    // SAFETY: the memory and signals are pinned, and the second copy depends on the first.
    let started = unsafe {
        (on.runtime().copy(out, &[gate.handle()], arrived.handle()))
            .and_then(|()| on.runtime().copy(back, &[arrived.handle()], returned.handle()))
    };
    let waited = stays_pending("a copy whose dependency is not 0", arrived);
    // Whatever has gone wrong, no copy engine is left waiting.
    gate.store(0, Release);
    started?;
    completes("the second copy", returned)?;
    let found = contents(&*result)?;
    [source, device, result].into_iter().for_each(Pinned::release);
    signals.release();
    waited.and(same_elements("the data", &found, &data))
}

pub(super) fn peer_copies<R: Runtime>(on: &Fixture<R>) -> Verdict {
    on.require(Capability::PeerAccess)?;
    let Some(&peer) = discovery::peers(on.runtime(), on.gpu.agent())?.first() else {
        return Err(Stop::Failed("the GPU claims peer access, and has no peer".into()));
    };
    let peer = Device::new(on.runtime(), peer)?.with_timeout(PATIENCE)?;
    let data = pattern(3 * PAGE + 1);
    let (here, mut there) = (on.gpu.upload(&data)?, peer.buffer(data.len())?);
    on.gpu.copy(&here, &mut there)?;
    same_elements("the peer's copy", &there.to_vec()?, &data)
}

pub(super) fn locked_memory<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let data = pattern(PAGE + 100);
    let source = Pinned::new(on.runtime().lock(data.clone().into(), &[on.gpu.agent()])?);
    let result = Pinned::new(on.runtime().lock(vec![0; data.len()].into(), &[])?);
    let device = on.device_block(data.len())?;
    // SAFETY: all three are pinned, and as long as the copies.
    unsafe {
        on.copy(Transfer::new(on.on_host(&source), on.on_gpu(&device), data.len()))?;
        on.copy(Transfer::new(on.on_gpu(&device), on.on_host(&result), data.len()))?;
    }
    let found = contents(&*result)?;
    [source, device, result].into_iter().for_each(Pinned::release);
    same_elements("the data", &found, &data)
}

pub(super) fn large_bar<R: Runtime>(on: &Fixture<R>) -> Verdict {
    on.require(Capability::LargeBar)?;
    let data = pattern(PAGE);
    let (source, device) = (on.host_block(&data)?, on.device_block(PAGE)?);
    device.allow_access(&[on.cpu, on.gpu.agent()])?;
    // SAFETY: both are pinned, and a page long.
    unsafe { on.copy(Transfer::new(on.on_host(&source), on.on_gpu(&device), PAGE))? };
    let found = contents(&*device)?;
    [source, device].into_iter().for_each(Pinned::release);
    same_elements("device memory as the host reads it", &found, &data)
}

pub(super) fn virtual_memory<R: Runtime>(on: &Fixture<R>) -> Verdict {
    on.require(Capability::VirtualMemory)?;
    const SIZE: usize = 2 << 20;
    let runtime = on.runtime();
    let reservation = runtime.reserve(2 * SIZE)?;
    let backing = runtime.create_backing(on.device_pool.id, SIZE)?;
    let map = |offset: usize, permission| {
        let mapping = runtime.map(&reservation, offset, &backing)?;
        same(
            "a mapping's address",
            mapping.address(),
            reservation.address().offset(offset as u64),
        )?;
        mapping.set_access(on.gpu.agent(), permission)?;
        Verdict::Ok(Pinned::new(mapping))
    };
    let data = pattern(PAGE);
    let holds_the_data = |what, mapping: Pinned<R::Memory>| {
        let result = on.host_block(&[0; PAGE])?;
        // SAFETY: both are pinned, and at least a page long.
        unsafe { on.copy(Transfer::new(on.on_gpu(&mapping), on.on_host(&result), PAGE))? };
        let found = contents(&*result)?;
        [mapping, result].into_iter().for_each(Pinned::release);
        same_elements(what, &found, &data)
    };

    let (source, first) = (on.host_block(&data)?, map(0, Permission::ReadWrite)?);
    // SAFETY: both are pinned, and at least a page long.
    unsafe { on.copy(Transfer::new(on.on_host(&source), on.on_gpu(&first), PAGE))? };
    holds_the_data("a read-only alias", map(SIZE, Permission::Read)?)?;
    [source, first].into_iter().for_each(Pinned::release);
    holds_the_data("memory that was unmapped and mapped again", map(0, Permission::ReadWrite)?)
}
