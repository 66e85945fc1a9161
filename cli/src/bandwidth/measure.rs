//! Times the copies between two pools, and checks what arrives.

use std::mem;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use doorbell::info::{AgentKind, PoolAccess, PoolKind, Segment};
use doorbell::{
    AgentId, Condition, Error, ErrorKind, Memory, PoolId, Result, Runtime, Signal, Transfer,
    discovery,
};
use serde::Serialize;

use super::{Measurement, Statistics};
use crate::info::pool_kind;
use crate::output::Bytes;

const PATIENCE: Duration = Duration::from_secs(60);

/// A pool that a copy can start or end in.
#[derive(Serialize)]
pub(super) struct Endpoint {
    pub(super) id: PoolId,
    pub(super) agent: AgentId,
    pub(super) agent_name: String,
    pub(super) on_gpu: bool,
    pub(super) kind: String,
}

impl Endpoint {
    pub(super) fn all(runtime: &impl Runtime) -> Result<Vec<Self>> {
        let mut endpoints = Vec::new();
        for kind in [AgentKind::Cpu, AgentKind::Gpu] {
            for agent in discovery::agents_of_kind(runtime, kind) {
                let pools = runtime.pools(agent.id)?;
                let usable =
                    pools.iter().filter(|it| it.allocatable && it.segment == Segment::Global);
                endpoints.extend(usable.map(|pool| Self {
                    id: pool.id,
                    agent: agent.id,
                    agent_name: agent.name.clone(),
                    on_gpu: kind == AgentKind::Gpu,
                    kind: pool_kind(pool),
                }));
            }
        }
        Ok(endpoints)
    }
}

/// A copy from one pool to another, and perhaps one back at the same time.
pub(super) struct Route<'a> {
    pub(super) from: &'a Endpoint,
    pub(super) to: &'a Endpoint,
    pub(super) two_way: bool,
}

impl Route<'_> {
    fn directions(&self) -> impl Iterator<Item = [&Endpoint; 2]> {
        [[self.from, self.to], [self.to, self.from]].into_iter().take(1 + usize::from(self.two_way))
    }

    /// Whether the GPU that would do each copy can be granted both pools.
    pub(super) fn is_allowed(&self, runtime: &impl Runtime) -> Result<bool> {
        for ends in self.directions() {
            let Some(gpu) = worker(ends) else { continue };
            for end in ends {
                if runtime.pool_access(gpu, end.id)? == PoolAccess::Never {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    pub(super) fn measure<R: Runtime>(
        &self,
        runtime: &R,
        bytes: Bytes,
        repeats: u32,
    ) -> Result<Measurement> {
        let mut lanes = Vec::new();
        for ends in self.directions() {
            lanes.push(Lane::new(runtime, ends, bytes.0 as usize)?);
        }
        match time(runtime, &lanes, repeats) {
            Ok((rates, valid)) => Ok(Measurement {
                from: self.from.id,
                to: self.to.id,
                two_way: self.two_way,
                bytes,
                gigabytes_per_second: Statistics::of(rates),
                valid,
            }),
            Err(error) => {
                // A copy cannot be cancelled, so what a stuck one uses must never be freed.
                mem::forget(lanes);
                Err(error)
            }
        }
    }
}

/// The rate of each repeat in GB/s, and whether the timed copies delivered the data.
fn time<R: Runtime>(runtime: &R, lanes: &[Lane<R>], repeats: u32) -> Result<(Vec<f64>, bool)> {
    let round = || {
        let start = Instant::now();
        lanes.iter().try_for_each(|lane| lane.start(runtime, &lane.source, &lane.destination))?;
        lanes.iter().try_for_each(Lane::finish)?;
        let bytes: usize = lanes.iter().map(|lane| lane.source.memory.size()).sum();
        Ok(bytes as f64 / start.elapsed().as_nanos().max(1) as f64)
    };
    for lane in lanes {
        lane.write(runtime, &lane.source, &pattern(lane.source.memory.size()))?;
    }
    round()?;
    for lane in lanes {
        // Every byte starts out wrong, so one that is not copied shows.
        let wrong = Vec::from_iter(pattern(lane.source.memory.size()).iter().map(|byte| !byte));
        lane.write(runtime, &lane.destination, &wrong)?;
    }
    let rates = (0..repeats).map(|_| round()).collect::<Result<_>>()?;
    let mut valid = true;
    for lane in lanes {
        valid &= lane.read_destination(runtime)? == pattern(lane.source.memory.size());
    }
    Ok((rates, valid))
}

/// Bytes with no short period, so that a shifted or repeated block shows.
fn pattern(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size.next_multiple_of(8)];
    for (index, word) in (1_u64..).zip(bytes.as_chunks_mut().0) {
        *word = index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
    }
    bytes.truncate(size);
    bytes
}

/// The GPU that does a copy: the source's, or else the destination's.
fn worker(ends: [&Endpoint; 2]) -> Option<AgentId> {
    ends.into_iter().find(|end| end.on_gpu).map(|end| end.agent)
}

struct Block<R: Runtime> {
    memory: R::Memory,
    owner: AgentId,
}

/// The memory and signal for copies in one direction.
struct Lane<R: Runtime> {
    source: Block<R>,
    destination: Block<R>,
    /// Host memory through which both ends are filled and read.
    staging: Block<R>,
    done: R::Signal,
}

impl<R: Runtime> Lane<R> {
    fn new(runtime: &R, ends: [&Endpoint; 2], size: usize) -> Result<Self> {
        let mut gpus: Vec<_> = ends.iter().filter(|end| end.on_gpu).map(|end| end.agent).collect();
        gpus.dedup();
        let block = |pool, owner, users: &[AgentId]| {
            let memory = runtime.allocate(pool, size)?;
            if !users.is_empty() {
                memory.allow_access(users)?;
            }
            Ok::<_, Error>(Block { memory, owner })
        };
        let cpu = discovery::first_cpu(runtime)?.id;
        let worker = worker(ends);
        let [from, to] = ends;
        Ok(Self {
            source: block(from.id, from.agent, worker.as_slice())?,
            destination: block(to.id, to.agent, worker.as_slice())?,
            staging: block(discovery::pool(runtime, cpu, PoolKind::Fine)?.id, cpu, &gpus)?,
            done: runtime.create_signal(0)?,
        })
    }

    fn start(&self, runtime: &R, from: &Block<R>, to: &Block<R>) -> Result<()> {
        let end = |block: &Block<R>| (block.memory.address(), block.owner);
        let transfer = Transfer::new(end(from), end(to), from.memory.size());
        self.done.store(1, Ordering::Relaxed);
        // SAFETY: the lane owns both blocks and the signal, and is leaked unless `finish` follows
        // and succeeds. It has one copy under way at a time.
        unsafe { runtime.copy(transfer, &[], self.done.handle()) }
    }

    fn finish(&self) -> Result<()> {
        match self.done.wait(Condition::Less, 1, PATIENCE.into(), Ordering::Acquire)? {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::DeviceLost, "copy", "the copy engine failed")),
        }
    }

    fn write(&self, runtime: &R, block: &Block<R>, bytes: &[u8]) -> Result<()> {
        self.staging.memory.write(0, bytes)?;
        self.start(runtime, &self.staging, block)?;
        self.finish()
    }

    fn read_destination(&self, runtime: &R) -> Result<Vec<u8>> {
        // The staging block still holds the right answer, which must not pass for a result.
        let mut bytes = vec![0; self.staging.memory.size()];
        self.staging.memory.write(0, &bytes)?;
        self.start(runtime, &self.destination, &self.staging)?;
        self.finish()?;
        self.staging.memory.read(0, &mut bytes)?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use doorbell_sim::Sim;

    use super::*;

    #[test]
    fn data_that_does_not_arrive_is_noticed() -> Result<()> {
        let sim = Sim::new();
        let pools = Endpoint::all(&sim)?;
        let lane = || Lane::new(&sim, [&pools[0], &pools[1]], 100);
        assert!(time(&sim, &[lane()?], 1)?.1);
        // With no timed copy, only the warm-up has run, and that came before the data.
        assert!(!time(&sim, &[lane()?], 0)?.1);
        Ok(())
    }
}
