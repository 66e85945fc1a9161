//! The shape of a dispatch.

use doorbell_code_object::{ArgumentKind, Hidden};

use super::limits::Limits;
use crate::KernelSymbol;

/// The work-items of a dispatch, how they are grouped, and their extra memory.
///
/// Sizes count work-items, and exactly that many run. Some kernels, HIP's among them, compute wrong
/// values if the last work-group is partial. For those the default work-group divides the grid, and
/// a work-group that does not is refused. One that uses group memory is refused and not regrouped.
///
/// ```
/// let each = doorbell::Grid::linear(900);
/// let tiles = doorbell::Grid::new([640, 480]).workgroup([16, 16]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub(super) dimensions: u16,
    size: [usize; 3],
    workgroup: Option<[usize; 3]>,
    edge: Edge,
    pub(super) group_memory: u32,
    pub(super) stack: Option<u32>,
}

/// What to do where the grid ends inside a work-group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Edge {
    AsKernelNeeds,
    RoundUp,
    Partial,
}

const WAVE: usize = 64;

impl Grid {
    /// A grid of one dimension.
    pub fn linear(items: usize) -> Self {
        Self::new([items])
    }

    /// A grid of one to three dimensions.
    pub fn new<const N: usize>(items: [usize; N]) -> Self {
        let size = padded(items);
        Self {
            dimensions: N as u16,
            size,
            workgroup: None,
            edge: Edge::AsKernelNeeds,
            group_memory: 0,
            stack: None,
        }
    }

    /// Sets the work-group's shape. By default it is the one that the kernel requires, or else up
    /// to 256 work-items. Set it for a kernel that counts on a certain size or number of work-groups.
    #[must_use]
    pub fn workgroup<const N: usize>(self, items: [usize; N]) -> Self {
        let dimensions = self.dimensions.max(N as u16);
        Self { dimensions, workgroup: Some(padded(items)), ..self }
    }

    /// Rounds the grid up to a whole number of work-groups, as a HIP launch always has. The kernel
    /// must then compare its index with the number of elements, since some work-items are spare.
    #[must_use]
    pub fn whole_workgroups(self) -> Self {
        Self { edge: Edge::RoundUp, ..self }
    }

    /// Lets the last work-group be partial for any kernel. It is for one that you know to be right
    /// with that, though its code object does not say so.
    #[must_use]
    pub fn partial_workgroups(self) -> Self {
        Self { edge: Edge::Partial, ..self }
    }

    /// Adds dynamic group memory, as HIP's `extern __shared__` needs.
    #[must_use]
    pub fn group_memory(self, bytes: u32) -> Self {
        Self { group_memory: bytes, ..self }
    }

    /// Sets the scratch that each work-item gets beyond the kernel's fixed size. By default it is
    /// 1,024 bytes for a kernel with a dynamic stack, and none for others.
    #[must_use]
    pub fn stack(self, bytes: u32) -> Self {
        Self { stack: Some(bytes), ..self }
    }

    /// The grid and work-group sizes for a packet, or what is wrong with them.
    pub(super) fn resolve(
        &self,
        kernel: &KernelSymbol,
        limits: &Limits,
    ) -> Result<([u32; 3], [u16; 3]), String> {
        let most =
            kernel.max_workgroup_size.unwrap_or(u32::MAX).min(limits.workgroup_size) as usize;
        let required = kernel.required_workgroup_size.map(|size| size.map(|n| n as usize));
        let (size, name) = (self.size, &kernel.name);
        if size.contains(&0) {
            return Err(format!("the grid {size:?} has an extent of zero"));
        }
        let chosen = self.workgroup.or(required);
        let mut group = chosen.unwrap_or_else(|| self.default_workgroup(most));
        if group.contains(&0) {
            return Err(format!("the work-group {group:?} has an extent of zero"));
        }
        let is_partial = (0..3).any(|axis| !size[axis].is_multiple_of(group[axis]));
        let mut is_misfit = false;
        if is_partial && self.edge == Edge::AsKernelNeeds && self.needs_whole_workgroups(kernel) {
            // Tiles and reductions count on their work-group's size, so no other is tried.
            if chosen.is_none() && !self.uses_group_memory(kernel) {
                group = std::array::from_fn(|axis| divisor(size[axis], group[axis]));
            } else {
                is_misfit = true;
            }
        }
        let groups: [usize; 3] = std::array::from_fn(|axis| size[axis].div_ceil(group[axis]));
        let size = match self.edge == Edge::RoundUp {
            true => std::array::from_fn(|axis| groups[axis].saturating_mul(group[axis])),
            false => size,
        };
        if size.iter().any(|&items| items > u32::MAX as usize) {
            return Err(format!("the grid {size:?} exceeds the 32 bits that a packet has for it"));
        }
        if (0..3).any(|axis| groups[axis] > limits.groups[axis] as usize) {
            let limit = limits.groups;
            return Err(format!("the grid's {groups:?} work-groups exceed the agent's {limit:?}"));
        }
        if (0..3).any(|axis| group[axis] > limits.workgroup[axis].into()) {
            let limit = limits.workgroup;
            return Err(format!("the work-group {group:?} exceeds the agent's {limit:?}"));
        }
        if let Some(required) = required.filter(|&required| required != group) {
            return Err(format!("`{name}` requires a work-group of {required:?}, not {group:?}"));
        }
        if group.iter().product::<usize>() > most {
            return Err(format!("the work-group {group:?} exceeds the {most} items of `{name}`"));
        }
        if is_misfit {
            return Err(format!(
                "`{name}` may compute wrong values in a partial work-group, and the grid {size:?} is \
                 no multiple of {group:?}; if the kernel checks its index, round the grid up with \
                 `Grid::whole_workgroups`"
            ));
        }
        Ok((size.map(|n| n as u32), group.map(|n| n as u16)))
    }

    fn uses_group_memory(&self, kernel: &KernelSymbol) -> bool {
        kernel.descriptor.is_some() && (kernel.group_segment_size > 0 || self.group_memory > 0)
    }

    /// Whether a partial work-group may make the kernel go wrong. Older code objects do not say that
    /// they assume whole ones, so each kernel that could tell the difference is taken to.
    fn needs_whole_workgroups(&self, kernel: &KernelSymbol) -> bool {
        !kernel.partial_workgroups && (reads_grid(kernel) || self.uses_group_memory(kernel))
    }

    fn default_workgroup(&self, most: usize) -> [usize; 3] {
        let mut left = most.clamp(1, 256);
        let mut widest = if self.size[1..] == [1, 1] { 256 } else { 16 };
        self.size.map(|items| {
            let extent = items.min(widest).min(left);
            (left, widest) = (left / extent, 256);
            extent
        })
    }
}

/// Whether the kernel can learn the size of its grid and work-group.
fn reads_grid(kernel: &KernelSymbol) -> bool {
    let mut arguments = kernel.arguments.iter().flatten();
    kernel.descriptor.is_some_and(|it| it.reads_dispatch_packet())
        || arguments.any(|it| matches!(it.kind, ArgumentKind::Hidden(Hidden::BlockCount(_))))
}

/// An extent of at most `most` that divides `items`. Kernels that shuffle or reduce need whole waves,
/// and often a power of two, so that comes before the largest.
fn divisor(items: usize, most: usize) -> usize {
    let divisors = || (1..=most).rev().filter(|&extent| items.is_multiple_of(extent));
    let of_whole_waves = divisors().find(|&extent| extent >= WAVE && extent.is_power_of_two());
    match items.is_multiple_of(most) {
        true => most,
        false => of_whole_waves.or_else(|| divisors().next()).unwrap_or(1),
    }
}

fn padded<const N: usize>(extents: [usize; N]) -> [usize; 3] {
    const { assert!(N >= 1 && N <= 3, "a grid has one to three dimensions") };
    std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1))
}
