//! Copies and fills.

use doorbell::{SignalHandle, Transfer};
use doorbell_sim::internal::{CopyRequest, Rows};

use super::prelude::*;
use crate::base::hip_call::HipCall;
use crate::base::sites;
use crate::openmp;
use crate::process::fork::started_for_work;
use crate::process::heap::Overrun;

/// ROCr keeps the dependencies of a copy in an array of this size, and does not check their number.
const MAX_DEPENDENCIES: usize = 5;

pub(crate) fn hsa_memory_copy(call: Call, to: Address, from: Address, size: usize) -> Result {
    let runtime = started_for_work(call)?;
    let site = runtime.stack(call);
    runtime.prevent_overruns(call, [from, to].map(|it| (it, size as u64)));
    openmp::gcc::before_copy(&runtime, to, site);
    // SAFETY: HSA's caller vouches for both ranges.
    Ok(unsafe { runtime.machine.host_access.copy(to, from, size as u64, site) }?)
}

pub(crate) fn hsa_amd_memory_fill(
    call: Call,
    pointer: Address,
    value: u32,
    count: usize,
) -> Result {
    let runtime = started_for_work(call)?;
    // SAFETY: HSA's caller does not race with its own fill.
    Ok(unsafe {
        runtime.machine.host_access.fill(pointer, value, count as u64, runtime.stack(call))
    }?)
}

pub(super) fn request(
    transfer: Transfer,
    count: u32,
    dependencies: &In<hsa_signal_t>,
    completion: hsa_signal_t,
) -> Result<CopyRequest> {
    require(dependencies.is_null() == (count == 0))?;
    let dependencies =
        dependencies.slice(count as usize)?.iter().map(|it| SignalHandle(it.handle)).collect();
    let completion = SignalHandle(completion.handle);
    Ok(CopyRequest {
        transfer,
        rows: None,
        further: Vec::new(),
        engine: None,
        dependencies,
        completion,
    })
}

impl Runtime {
    pub(super) fn transfer(
        &self,
        to: Address,
        to_agent: hsa_agent_t,
        from: Address,
        from_agent: hsa_agent_t,
        size: usize,
    ) -> Result<Transfer> {
        require(!to.is_null() && !from.is_null())?;
        Ok(Transfer::new((from, self.agent(from_agent)?), (to, self.agent(to_agent)?), size))
    }

    /// A bit for each engine that can copy from `agent`.
    fn engines_from(&self, agent: AgentId) -> u32 {
        let chip = self.machine.state.topology.profile().chip();
        let barred = u32::from(chip.first_engine_only_uploads && agent != CPU);
        ((1 << chip.copy_engines) - 1) & !barred
    }

    /// The source of a copy that an engine could make.
    fn engine_source(&self, to_agent: hsa_agent_t, from_agent: hsa_agent_t) -> Result<AgentId> {
        match [self.agent(to_agent)?, self.agent(from_agent)?] {
            [CPU, CPU] => Err(Kind::Agent.invalid()),
            [_, from] => Ok(from),
        }
    }

    fn submit(&self, call: Call, request: CopyRequest) -> Result {
        let (count, transfer) = (request.dependencies.len(), &request.transfer);
        // A copy between two CPU agents is made by a thread, and not by an engine.
        if count > MAX_DEPENDENCIES
            && [transfer.source_agent, transfer.destination_agent] != [CPU; 2]
        {
            self.too_many_dependencies(call, count, MAX_DEPENDENCIES);
            return Err(INVALID_ARGUMENT);
        }
        self.start_copy(call, request)
    }

    /// Compares a copy's source and destination with the heap's blocks, unless HIP's tracer or OpenMP's
    /// tool has done so.
    fn prevent_overruns(&self, call: Call, ends: [(Address, u64); 2]) {
        for ((start, size), is_written) in ends.into_iter().zip([false, true]) {
            if HipCall::current().is_none()
                && (is_written || !openmp::gcc::has_reported_upload())
                && let Some(overrun) = Overrun::at(self, start.0, size, is_written)
                && !(openmp::tool::is_attached() && call.caller_defines(c"__tgt_register_lib"))
            {
                overrun.prevent(self, sites::frames(self.stack(call)));
            }
        }
    }

    pub(super) fn start_copy(&self, call: Call, request: CopyRequest) -> Result {
        let flat = Rows { count: [1; 2], source_pitch: [0; 2], destination_pitch: [0; 2] };
        let Rows { count, source_pitch, destination_pitch } = request.rows.unwrap_or(flat);
        let last_row = |pitches: [u64; 2]| {
            let steps = [0, 1].map(|it| pitches[it].saturating_mul(u64::from(count[it]) - 1));
            steps[0].saturating_add(steps[1])
        };
        for it in [&request.transfer].into_iter().chain(&request.further) {
            if it.size > 0 && !count.contains(&0) {
                let span = |pitches| last_row(pitches).saturating_add(it.size as u64);
                let ends =
                    [(it.source, span(source_pitch)), (it.destination, span(destination_pitch))];
                self.prevent_overruns(call, ends);
            }
        }
        // SAFETY: HSA's caller keeps both ranges valid until the copy completes.
        Ok(unsafe { self.machine.copies.start(request, true, self.stack(call)) }?)
    }
}

pub(crate) fn hsa_amd_memory_async_copy(
    call: Call,
    to: Address,
    to_agent: hsa_agent_t,
    from: Address,
    from_agent: hsa_agent_t,
    size: usize,
    count: u32,
    dependencies: In<hsa_signal_t>,
    completion: hsa_signal_t,
) -> Result {
    let runtime = started_for_work(call)?;
    let transfer = runtime.transfer(to, to_agent, from, from_agent, size)?;
    runtime.submit(call, request(transfer, count, &dependencies, completion)?)
}

pub(crate) fn hsa_amd_memory_async_copy_on_engine(
    call: Call,
    to: Address,
    to_agent: hsa_agent_t,
    from: Address,
    from_agent: hsa_agent_t,
    size: usize,
    count: u32,
    dependencies: In<hsa_signal_t>,
    completion: hsa_signal_t,
    engine: hsa_amd_sdma_engine_id_t,
    force_sdma: bool,
) -> Result {
    let runtime = started_for_work(call)?;
    let mut transfer = runtime.transfer(to, to_agent, from, from_agent, size)?;
    let [to_agent, from_agent] = [runtime.agent(to_agent)?, runtime.agent(from_agent)?];
    // Within one GPU ROCr takes any engine, though it does not list them all as free.
    let from_agent = if to_agent == from_agent { CPU } else { from_agent };
    require(engine.is_power_of_two() && engine & runtime.engines_from(from_agent) != 0)?;
    // Unless it is forced to, it then uses its copy kernel and not that engine's ring.
    if force_sdma {
        transfer.source_agent = from_agent;
    }
    let request = request(transfer, count, &dependencies, completion)?;
    runtime.submit(call, CopyRequest { engine: Some(engine.ilog2()), ..request })
}

/// An engine can always take another copy.
pub(crate) fn hsa_amd_memory_copy_engine_status(
    _: Call,
    to_agent: hsa_agent_t,
    from_agent: hsa_agent_t,
    free_engines: Out<u32>,
) -> Result {
    let runtime = started()?;
    free_engines.set(runtime.engines_from(runtime.engine_source(to_agent, from_agent)?))
}

/// No engine is better than another, which ROCr says with an empty mask.
pub(crate) fn hsa_amd_memory_get_preferred_copy_engine(
    _: Call,
    to_agent: hsa_agent_t,
    from_agent: hsa_agent_t,
    engines: Out<u32>,
) -> Result {
    started()?.engine_source(to_agent, from_agent)?;
    engines.set(0)
}

pub(crate) fn hsa_amd_memory_async_copy_rect(
    call: Call,
    to: In<hsa_pitched_ptr_t>,
    to_offset: In<hsa_dim3_t>,
    from: In<hsa_pitched_ptr_t>,
    from_offset: In<hsa_dim3_t>,
    range: In<hsa_dim3_t>,
    agent: hsa_agent_t,
    direction: hsa_amd_copy_direction_t,
    count: u32,
    dependencies: In<hsa_signal_t>,
    completion: hsa_signal_t,
) -> Result {
    let runtime = started_for_work(call)?;
    let range = range.get()?;
    let (to, destination_pitch) = corner(to.get()?, to_offset.get()?, range)?;
    let (from, source_pitch) = corner(from.get()?, from_offset.get()?, range)?;
    require((hsaHostToDevice..=hsaDeviceToDevice).contains(&direction))?;
    runtime.gpu(agent)?;
    let mut transfer = runtime.transfer(to, agent, from, agent, range.x as usize)?;
    // The direction picks the ring.
    if direction == hsaHostToDevice {
        transfer.source_agent = CPU;
    }
    let rows = Rows { count: [range.y, range.z], source_pitch, destination_pitch };
    let request = request(transfer, count, &dependencies, completion)?;
    runtime.submit(call, CopyRequest { rows: Some(rows), ..request })
}

/// The first byte of a box, and the pitches. Copy engines need them to be whole 32-bit words.
fn corner(
    memory: hsa_pitched_ptr_t,
    offset: hsa_dim3_t,
    range: hsa_dim3_t,
) -> Result<(Address, [u64; 2])> {
    let [base, pitch, slice] = [memory.base as u64, memory.pitch as u64, memory.slice as u64];
    let [x, y, z] = [offset.x, offset.y, offset.z].map(u64::from);
    require(base != 0 && (base | pitch | slice).is_multiple_of(4))?;
    require(x + u64::from(range.x) <= pitch && (slice > 0 || range.z <= 1))?;
    require(slice == 0 || (y + u64::from(range.y)).saturating_mul(pitch) <= slice)?;
    let start = Address(base).offset(x).offset(y.wrapping_mul(pitch)).offset(z.wrapping_mul(slice));
    Ok((start, [pitch, slice]))
}

/// Every copy is timed, since that costs next to nothing.
pub(crate) fn hsa_amd_profiling_async_copy_enable(_: Call, _enable: bool) -> Result {
    started().map(drop)
}
