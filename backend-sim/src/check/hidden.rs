//! Whether what a kernel read of its hidden arguments and its packet fits the dispatch.

use doorbell::aql::KernelDispatchPacket;
use doorbell::code_object::{Argument, ArgumentKind, Hidden};
use doorbell::info::QueueInfo;
use doorbell::launch::HiddenArguments;

use super::act::Act;
use crate::base::{Findings, Hazard, Severity};
use crate::event::{KernelEnd, KernelFacts, Submission};

struct Run<'a> {
    findings: &'a Findings,
    act: &'a Act,
    kernel: &'a KernelFacts,
    packet: &'a KernelDispatchPacket,
    end: &'a KernelEnd,
}

pub(super) fn check(
    findings: &Findings,
    (act, submission): (&Act, &Submission),
    end: &KernelEnd,
    has_faulted: bool,
) {
    let (Some(kernel), Some(packet)) = (&act.kernel, submission.dispatch()) else {
        return;
    };
    let run = Run { findings, act, kernel, packet: &packet, end };
    // A kernel that runs on the host has no hidden arguments.
    if end.read.is_some() {
        run.check_partial_group();
        end.kernargs.iter().for_each(|bytes| run.check_hidden(bytes, has_faulted));
    }
}

impl Run<'_> {
    fn report(&self, hazard: Hazard, severity: Severity, why: &str) {
        self.act.blame(self.findings, self.kernel.finding(hazard, severity, why), None);
    }

    fn has_read(&self, argument: &Argument) -> bool {
        let (start, end) = (u64::from(argument.offset), u64::from(argument.offset + argument.size));
        self.end.read.iter().flatten().any(|it| it.start < end && start < it.end)
    }

    /// Warns if a kernel that expects whole work-groups has a partial one, and reads its grid's
    /// size along that axis, from its hidden arguments or from its packet.
    fn check_partial_group(&self) {
        let (symbol, packet) = (&self.kernel.symbol, self.packet);
        let reads_size = |axis: usize| {
            let count = ArgumentKind::Hidden(Hidden::BlockCount(axis));
            let mut counts = symbol.arguments.iter().flatten().filter(|it| it.kind == count);
            counts.any(|it| self.has_read(it)) || self.end.read_grid[axis]
        };
        for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
            let (grid, group) = (packet.grid_size[axis], u32::from(packet.workgroup_size[axis]));
            if symbol.uniform_workgroups && !grid.is_multiple_of(group) && reads_size(axis) {
                let why = format!(
                    "was compiled for whole work-groups and reads its grid's size, but {grid} work-items in {name} are no multiple of {group}"
                );
                return self.report(Hazard::PartialWorkGroup, Severity::Warning, &why);
            }
        }
    }

    fn check_hidden(&self, bytes: &[u8], faulted: bool) {
        let symbol = &self.kernel.symbol;
        let report = |hazard, severity, why: String| self.report(hazard, severity, &why);
        if bytes.len() < symbol.kernarg_size as usize && !faulted {
            let why = format!(
                "declares {} bytes of arguments, and their allocation has only {}",
                symbol.kernarg_size,
                bytes.len()
            );
            report(Hazard::ImplicitKernargsUnset, Severity::Warning, why);
        }
        let held_by = |argument: &Argument| {
            let held =
                bytes.get(argument.offset as usize..)?.get(..argument.size.min(8) as usize)?;
            Some(held.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
        };
        // A kernel that expects whole work-groups may be told that a partial one is whole.
        let mut expected = HiddenArguments::new(self.packet, 0, &QueueInfo::default());
        let whole = expected.rounded_up();
        let is_rounded_up = symbol.arguments.iter().flatten().all(|it| match it.kind {
            ArgumentKind::Hidden(field @ Hidden::BlockCount(_)) => {
                held_by(it) == Some(whole.field(field))
            }
            _ => true,
        });
        if symbol.uniform_workgroups && is_rounded_up {
            expected = whole;
        }
        for argument in symbol.arguments.iter().flatten() {
            let ArgumentKind::Hidden(field) = argument.kind else { continue };
            let (name, axis) = match field {
                Hidden::BlockCount(axis) => ("block count", axis),
                Hidden::GroupSize(axis) => ("group size", axis),
                Hidden::Remainder(axis) => ("remainder", axis),
                Hidden::GridDims => ("number of dimensions", 3),
                _ => continue,
            };
            let Some(held) = held_by(argument) else { continue };
            let wanted = expected.field(field);
            if held == wanted {
                continue;
            }
            let group = self.packet.workgroup_size.get(axis).map_or(0, |&extent| u64::from(extent));
            let grid = self.packet.grid_size.get(axis).map_or(0, |&extent| u64::from(extent));
            let items = held.saturating_mul(group);
            let axis = ["in x ", "in y ", "in z ", ""][axis.min(3)];
            if matches!(field, Hidden::BlockCount(_))
                && items > u32::MAX.into()
                && grid.wrapping_sub(items & 0xffff_ffff) < group
            {
                let why = format!(
                    "has {held} work-groups of {group} {axis}by its hidden arguments, which wraps to the packet's grid of {grid}"
                );
                return report(Hazard::GridLimits, Severity::Error, why);
            } else if self.has_read(argument) {
                let why = format!(
                    "reads its hidden {name} {axis}as {held}, where the packet means {wanted}"
                );
                return report(Hazard::ImplicitKernargsUnset, Severity::Error, why);
            }
        }
    }
}
