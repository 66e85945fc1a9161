//! Everything about a launch that can fail, done before a slot is claimed.

use bytemuck::Zeroable;
use doorbell_code_object::{Argument, ArgumentKind};

use super::grid::Grid;
use super::hidden::HiddenArguments;
use super::kernarg::{Kernarg, Value};
use super::limits::Limits;
use crate::aql::{Header, KernelDispatchPacket, PacketType};
use crate::info::QueueInfo;
use crate::{Error, ErrorKind, KernelSymbol, Result};

/// HIP's default stack, for a kernel whose own the compiler could not bound.
const DEFAULT_STACK: u32 = 1024;
/// Far above any compiler's, so that broken metadata cannot ask for gigabytes.
const MAX_KERNARG_SEGMENT: usize = 1 << 20;

/// How many work-groups of `grid` fit on one compute unit at once.
#[track_caller]
pub(crate) fn occupancy(kernel: &KernelSymbol, grid: Grid, limits: &Limits) -> Result<u32> {
    let group_memory = kernel.group_segment_size.saturating_add(grid.group_memory);
    match grid.resolve(kernel, limits) {
        Ok((_, workgroup)) => Ok(limits.resident_groups(kernel, workgroup, group_memory)),
        Err(why) => Err(Error::new(ErrorKind::InvalidGrid, "work out an occupancy", why)),
    }
}

/// Checks a launch, replaces the contents of `kernargs` with its explicit and hidden arguments,
/// and returns its packet, with the barrier bit and system fences.
///
/// What is left to do: copy `kernargs` to memory that the GPU may read, aligned to
/// [`KernelSymbol::kernarg_alignment`], and set the packet's kernarg address and signal.
#[track_caller]
pub fn prepare(
    kernel: &KernelSymbol,
    grid: Grid,
    arguments: &[Kernarg<'_>],
    limits: &Limits,
    queue: &QueueInfo,
    kernargs: &mut Vec<u8>,
) -> Result<KernelDispatchPacket> {
    let refusal = 'refused: {
        let (grid_size, workgroup_size) = match grid.resolve(kernel, limits) {
            Ok(sizes) => sizes,
            Err(why) => break 'refused (ErrorKind::InvalidGrid, why),
        };
        // `extern __shared__` memory starts where the static part ends, and arguments' comes next.
        let mut group = u64::from(kernel.group_segment_size) + u64::from(grid.group_memory);
        if let Err(why) = lay_out(kernel, arguments, &mut group, kernargs) {
            break 'refused (ErrorKind::WrongArguments, why);
        }
        let stack = grid.stack.unwrap_or(if kernel.dynamic_stack { DEFAULT_STACK } else { 0 });
        let private = u64::from(kernel.private_segment_size) + u64::from(stack);
        for (what, size, limit) in [
            ("group memory", group, limits.group_segment),
            ("scratch for each work-item", private, limits.private_segment),
        ] {
            if size > limit {
                let name = &kernel.name;
                let why =
                    format!("`{name}` would need {size} bytes of {what}; the limit is {limit}");
                break 'refused (ErrorKind::InvalidGrid, why);
            }
        }
        let spanned = (0..3).rfind(|&axis| workgroup_size[axis] > 1).map_or(1, |axis| axis + 1);
        let packet = KernelDispatchPacket {
            header: Header::new(PacketType::KernelDispatch),
            setup: grid.dimensions.max(spanned as u16),
            workgroup_size,
            grid_size,
            private_segment_size: private as u32,
            group_segment_size: group as u32,
            kernel_object: kernel.object,
            ..Zeroable::zeroed()
        };
        fill_hidden(kernel, &packet, queue, kernargs);
        return Ok(packet);
    };
    Err(Error::new(refusal.0, "launch a kernel", refusal.1))
}

fn is_explicit(argument: &&Argument) -> bool {
    !matches!(argument.kind, ArgumentKind::Hidden(_))
}

/// Writes the explicit arguments, and grows `group` by the group memory that they ask for.
fn lay_out(
    kernel: &KernelSymbol,
    arguments: &[Kernarg<'_>],
    group: &mut u64,
    kernargs: &mut Vec<u8>,
) -> Result<(), String> {
    let name = &kernel.name;
    let all = kernel.arguments.as_deref().unwrap_or_default();
    let ends = all.iter().map(|argument| argument.offset as usize + argument.size as usize);
    let size = ends.fold(kernel.kernarg_size as usize, usize::max);
    if size > MAX_KERNARG_SEGMENT {
        return Err(format!("`{name}` declares {size} bytes of arguments; the limit is 1 MiB"));
    }
    let mut declared = all.iter().filter(is_explicit);
    let (wanted, given) = (declared.clone().count(), arguments.len());
    if kernel.arguments.is_some() && wanted != given {
        return Err(format!("`{name}` takes {wanted} arguments, not {given}"));
    }
    kernargs.clear();
    kernargs.resize(size, 0);
    let mut end = 0_usize;
    for (index, Kernarg(value)) in arguments.iter().enumerate() {
        let (size, alignment) = value.layout();
        let declared = declared.next();
        if let Some(Err(why)) = declared.map(|declared| value.check(declared)) {
            let label = declared.and_then(|declared| declared.name.as_ref());
            let label = label.map(|label| format!(" (`{label}`)")).unwrap_or_default();
            return Err(format!("argument {index}{label} of `{name}` {why}"));
        }
        let offset = declared.map_or(end.next_multiple_of(alignment), |it| it.offset as usize);
        end = offset + size;
        kernargs.resize(kernargs.len().max(end), 0);
        let place = &mut kernargs[offset..end];
        match *value {
            Value::Bytes { bytes, .. } => place.copy_from_slice(bytes),
            Value::Pointer(address) => place.copy_from_slice(&address.0.to_le_bytes()),
            Value::Group(bytes) => {
                let alignment = declared.and_then(|it| it.pointee_alignment).unwrap_or(16).max(1);
                let start = group.next_multiple_of(alignment.into());
                place.copy_from_slice(&(start as u32).to_le_bytes());
                *group = start + u64::from(bytes);
            }
        }
    }
    Ok(())
}

fn fill_hidden(
    kernel: &KernelSymbol,
    packet: &KernelDispatchPacket,
    queue: &QueueInfo,
    kernargs: &mut [u8],
) {
    let dynamic = packet.group_segment_size - kernel.group_segment_size;
    let mut block = None;
    for argument in kernel.arguments.iter().flatten() {
        if let ArgumentKind::Hidden(field) = argument.kind {
            let block = block.get_or_insert_with(|| {
                let block = HiddenArguments::new(packet, dynamic, queue);
                if kernel.uniform_workgroups { block.rounded_up() } else { block }
            });
            let size = (argument.size as usize).min(8);
            kernargs[argument.offset as usize..][..size]
                .copy_from_slice(&block.field(field).to_le_bytes()[..size]);
        }
    }
}
