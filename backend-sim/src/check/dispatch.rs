//! Dispatch packets that hardware would launch, though they do not fit their kernel.

use doorbell::aql::KernelDispatchPacket;
use doorbell::code_object::ArgumentKind;

use super::act::Act;
use crate::base::{Detail, Finding, Findings, Hazard, Severity};
use crate::event::KernelFacts;

/// Before code object v5, LLVM itself adds this much to the fixed size for a dynamic stack.
const ASSUMED_STACK: u32 = 16 << 10;
const WAVE: u32 = 64;

pub(super) fn check(
    findings: &Findings,
    act: &Act,
    kernel: &KernelFacts,
    packet: &KernelDispatchPacket,
) {
    let symbol = &*kernel.symbol;
    let flag = |hazard, severity, why: String| {
        act.blame(findings, Finding::new(hazard, severity, format!("{act} {why}")), None);
    };
    let error = |hazard, why| flag(hazard, Severity::Error, why);

    let (grid, group) = (packet.grid_size, packet.workgroup_size.map(u32::from));
    let dimensions = usize::from(packet.setup & 3);
    if grid.contains(&0) || group.contains(&0) {
        error(
            Hazard::GridLimits,
            format!(
                "has an extent of zero in its grid {grid:?} or work-group {group:?}, so nothing runs"
            ),
        );
    } else if (dimensions..3).any(|axis| grid[axis] != 1 || group[axis] != 1) {
        error(
            Hazard::GridLimits,
            format!(
                "has {dimensions} dimensions, but the rest of its grid {grid:?} and work-group {group:?} is not 1"
            ),
        );
    } else if let Some(required) =
        symbol.required_workgroup_size.filter(|&required| required != group)
    {
        error(
            Hazard::GridLimits,
            format!("has the work-group {group:?}, and was compiled for {required:?}"),
        );
    } else if let Some(most) =
        symbol.max_workgroup_size.filter(|&most| group.iter().product::<u32>() > most)
    {
        // Hardware never sees this limit. The compiler sizes group memory by it, and drops barriers
        // if it is one wave. Other code depends on it only by chance, and runs here as it would there.
        let is_relied_on = symbol.group_segment_size > 0 || most <= WAVE;
        let finding = Finding::new(
            Hazard::GridLimits,
            if is_relied_on { Severity::Error } else { Severity::Warning },
            format!(
                "{act} has the work-group {group:?}, and was compiled for at most {most} work-items"
            ),
        );
        act.blame(
            findings,
            Finding { detail: Some(Detail::WorkGroupLimit(most)), ..finding },
            None,
        );
    }

    let (given, fixed) = (packet.group_segment_size, symbol.group_segment_size);
    if given < fixed {
        error(
            Hazard::GroupSegmentTooSmall,
            format!("gets {given} bytes of group memory, and has {fixed} of its own"),
        );
    }
    let (given, fixed) = (packet.private_segment_size, symbol.private_segment_size);
    if given < fixed {
        error(
            Hazard::PrivateSegmentTooSmall,
            format!("gets {given} bytes of scratch for each work-item, and needs {fixed}"),
        );
    } else if given == fixed && fixed < ASSUMED_STACK && symbol.dynamic_stack {
        flag(
            Hazard::PrivateSegmentTooSmall,
            Severity::Warning,
            format!("has a dynamic stack, and gets only its fixed {fixed} bytes of scratch"),
        );
    }

    let (address, alignment) = (packet.kernarg_address, symbol.kernarg_alignment);
    let takes_any =
        || symbol.arguments.iter().flatten().any(|it| !matches!(it.kind, ArgumentKind::Hidden(_)));
    if address.is_null() && takes_any() {
        error(Hazard::KernargLayout, "takes arguments, and has a null kernarg address".to_owned());
    } else if !address.0.is_multiple_of(alignment.into())
        && (symbol.kernarg_size > 0 || symbol.arguments.is_none())
    {
        error(
            Hazard::KernargLayout,
            format!("has its arguments at {address}, which is not aligned to {alignment} bytes"),
        );
    }
}
