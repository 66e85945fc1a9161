//! Instruction sets, and their wavefronts.

use doorbell::code_object::Target;
use doorbell::info::AgentInfo;

use super::prelude::*;

const INVALID_NAME: Refusal = Refusal(HSA_STATUS_ERROR_INVALID_ISA_NAME);

impl Runtime {
    /// The one handle of a target.
    pub(crate) fn isa_handle(&self, target: &Target) -> hsa_isa_t {
        let isas = &mut self.tables().isas;
        let index = isas.iter().position(|known| known == target).unwrap_or_else(|| {
            isas.push(target.clone());
            isas.len() - 1
        });
        hsa_isa_t { handle: self.handles.handle(Kind::Isa, index as u64) }
    }

    pub(crate) fn isa(&self, isa: hsa_isa_t) -> Result<Target> {
        let index = self.handles.number(Kind::Isa, isa.handle)?;
        self.tables().isas.get(index as usize).cloned().ok_or(Kind::Isa.invalid())
    }

    pub(super) fn isas_of(&self, agent: &AgentInfo) -> Result<Vec<hsa_isa_t>> {
        agent.isas.iter().map(|name| Ok(self.isa_handle(&named(name)?))).collect()
    }
}

fn named(name: &str) -> Result<Target> {
    name.strip_prefix(Target::ISA_PREFIX).and_then(|name| name.parse().ok()).ok_or(INVALID_NAME)
}

/// GFX10 and later run waves of 32.
fn wavefront_size(target: &Target) -> u32 {
    if target.processor().starts_with("gfx1") { 32 } else { 64 }
}

pub(crate) fn hsa_agent_iterate_isas(
    _: Call,
    agent: hsa_agent_t,
    callback: Visit<hsa_isa_t>,
    data: Data,
) -> Result {
    let runtime = started()?;
    callback.each(
        runtime.isas_of(&runtime.machine.state.topology.agent_info(runtime.agent(agent)?)?)?,
        data,
    )
}

pub(crate) fn hsa_isa_from_name(_: Call, name: In<c_char>, isa: Out<hsa_isa_t>) -> Result {
    let runtime = started()?;
    isa.check()?;
    isa.set(runtime.isa_handle(&named(&name.text()?)?))
}

/// `index` names a call convention, and there is one.
pub(crate) fn hsa_isa_get_info(
    call: Call,
    isa: hsa_isa_t,
    attribute: hsa_isa_info_t,
    index: u32,
    value: Answer,
) -> Result {
    started()?.isa(isa)?;
    if index != 0 {
        return Err(Refusal(HSA_STATUS_ERROR_INVALID_INDEX));
    }
    hsa_isa_get_info_alt(call, isa, attribute, value)
}

pub(crate) fn hsa_isa_get_info_alt(
    _: Call,
    isa: hsa_isa_t,
    attribute: hsa_isa_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    let target = runtime.isa(isa)?;
    // Unlike a symbol's, this name has a NUL, and its length counts it.
    let name = format!("{}{target}\0", Target::ISA_PREFIX);
    let chip = runtime.machine.state.topology.profile().chip();
    match attribute {
        HSA_ISA_INFO_NAME_LENGTH => value.set(name.len() as u32),
        HSA_ISA_INFO_NAME => value.set_text(&name),
        HSA_ISA_INFO_CALL_CONVENTION_COUNT => value.set(1_u32),
        HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONT_SIZE => value.set(wavefront_size(&target)),
        HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONTS_PER_COMPUTE_UNIT => {
            value.set(runtime.machine.state.topology.profile().waves_per_cu)
        }
        // These are indexed by the enumerations: large model, base profile, nearest rounding.
        HSA_ISA_INFO_MACHINE_MODELS => value.set([false, true]),
        HSA_ISA_INFO_PROFILES => value.set([true, false]),
        HSA_ISA_INFO_DEFAULT_FLOAT_ROUNDING_MODES
        | HSA_ISA_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES => value.set([false, false, true]),
        HSA_ISA_INFO_FAST_F16_OPERATION => value.set(true),
        HSA_ISA_INFO_WORKGROUP_MAX_DIM => value.set([chip.workgroup_max_size; 3]),
        HSA_ISA_INFO_WORKGROUP_MAX_SIZE => value.set(u32::from(chip.workgroup_max_size)),
        HSA_ISA_INFO_GRID_MAX_DIM => value.set(chip.grid_max_dimensions),
        HSA_ISA_INFO_GRID_MAX_SIZE => value.set(u64::MAX),
        HSA_ISA_INFO_FBARRIER_MAX_SIZE => value.set(chip.fbarriers),
        _ => Err(unknown_attribute("an ISA", attribute)),
    }
}

pub(crate) fn hsa_isa_get_exception_policies(
    _: Call,
    isa: hsa_isa_t,
    profile: hsa_profile_t,
    mask: Out<u16>,
) -> Result {
    started()?.isa(isa)?;
    require(profile <= HSA_PROFILE_FULL)?;
    mask.set(0)
}

pub(crate) fn hsa_isa_get_round_method(
    _: Call,
    isa: hsa_isa_t,
    fp_type: hsa_fp_type_t,
    flush_mode: hsa_flush_mode_t,
    method: Out<hsa_round_method_t>,
) -> Result {
    started()?.isa(isa)?;
    require([HSA_FP_TYPE_16, HSA_FP_TYPE_32, HSA_FP_TYPE_64].contains(&fp_type))?;
    require([HSA_FLUSH_MODE_FTZ, HSA_FLUSH_MODE_NON_FTZ].contains(&flush_mode))?;
    method.set(HSA_ROUND_METHOD_SINGLE)
}

pub(crate) fn hsa_isa_iterate_wavefronts(
    _: Call,
    isa: hsa_isa_t,
    callback: Visit<hsa_wavefront_t>,
    data: Data,
) -> Result {
    let size = wavefront_size(&started()?.isa(isa)?);
    callback.each(
        [hsa_wavefront_t { handle: Handles::SHARED.handle(Kind::Wavefront, size.into()) }],
        data,
    )
}

pub(crate) fn hsa_wavefront_get_info(
    _: Call,
    wavefront: hsa_wavefront_t,
    attribute: hsa_wavefront_info_t,
    value: Answer,
) -> Result {
    started()?;
    let size = Handles::SHARED.number(Kind::Wavefront, wavefront.handle)?;
    require(attribute == HSA_WAVEFRONT_INFO_SIZE)?;
    value.set(size as u32)
}

pub(crate) fn hsa_isa_compatible(
    _: Call,
    code_isa: hsa_isa_t,
    agent_isa: hsa_isa_t,
    result: Out<bool>,
) -> Result {
    let runtime = started()?;
    result.check()?;
    result.set(runtime.isa(code_isa)?.runs_on(&runtime.isa(agent_isa)?))
}
