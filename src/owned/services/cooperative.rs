//! Cooperative launch: a grid whose work-groups all run at once, and the barrier between them.

use bytemuck::{Pod, Zeroable};

use crate::aql::{KernelDispatchPacket, Packet};
use crate::code_object::{ArgumentKind, Hidden};
use crate::info::QueueInfo;
use crate::launch::{self, ToKernarg};
use crate::owned::context::Context;
use crate::owned::module::{Kernel, Module};
use crate::{Address, Capability, Error, ErrorKind, Grid, KernelSymbol, Result, Runtime};

/// `set_barrier.cl`, for each GPU whose device library counts work-groups in hardware. Later ones
/// count in memory.
const SET_BARRIER: &[u8] = include_bytes!("set_barrier.bundle");

/// What the device library reads through the hidden argument for grid synchronisation.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GridState {
    /// For a barrier between GPUs, as are the next three.
    between_grids: Address,
    grid: u32,
    grids: u32,
    earlier_items: u64,
    items: u64,
    /// Where work-groups count themselves. It is left ready for the next barrier.
    counter: [u32; 2],
    groups: u32,
    padding: u32,
}

/// What a cooperative queue needs.
pub(in crate::owned) struct Cooperation<R: Runtime> {
    /// The kernel that sets the hardware's count, with its packet and kernargs.
    set_barrier: Option<(Kernel<R>, KernelDispatchPacket, Vec<u8>)>,
}

/// Where the parts of one launch's barrier are in its kernargs.
#[derive(Clone, Copy)]
pub(in crate::owned) struct GridBarrier {
    pointer: Option<usize>,
    state: usize,
    setter: Option<(KernelDispatchPacket, usize)>,
}

/// Appends `part`, aligned as kernargs are, and returns where.
fn append(bytes: &mut Vec<u8>, part: &[u8]) -> usize {
    let offset = bytes.len().next_multiple_of(16);
    bytes.resize(offset, 0);
    bytes.extend(part);
    offset
}

impl<R: Runtime> Cooperation<R> {
    #[track_caller]
    pub(in crate::owned) fn new(context: &Context<R>) -> Result<Self> {
        context.runtime.require(context.agent(), Capability::CooperativeQueues)?;
        if !["gfx90", "gfx10"].iter().any(|family| context.gpu.name.starts_with(family)) {
            return Ok(Self { set_barrier: None });
        }
        let (kernel, mut bytes) =
            (Module::load(context, SET_BARRIER)?.kernel("set_barrier")?, Vec::new());
        let (grid, count, queue) = (Grid::linear(1), [0_u32.to_kernarg()], QueueInfo::default());
        let packet =
            launch::prepare(kernel.symbol(), grid, &count, &context.limits, &queue, &mut bytes)?;
        Ok(Self { set_barrier: Some((kernel, packet, bytes)) })
    }

    /// Checks that the grid fits the GPU at once, and adds its barrier to `kernargs`.
    #[track_caller]
    pub(in crate::owned) fn prepare(
        &self,
        context: &Context<R>,
        kernel: &KernelSymbol,
        packet: &KernelDispatchPacket,
        kernargs: &mut Vec<u8>,
    ) -> Result<GridBarrier> {
        let (grid, group) = (packet.grid_size, packet.workgroup_size);
        let along = |axis: usize| u64::from(grid[axis].div_ceil(group[axis].into()));
        let groups = (0..3).map(along).fold(1, u64::saturating_mul);
        let each = context.limits.resident_groups(kernel, group, packet.group_segment_size);
        let (name, units) = (&kernel.name, context.gpu.compute_units);
        if groups > u64::from(each * units) {
            let message = format!(
                "`{name}` has {groups} work-groups, and only {each} fit on each of {units} compute units at once"
            );
            return Err(Error::new(ErrorKind::InvalidGrid, "launch cooperatively", message));
        }
        let (groups, items) = (groups as u32, grid.map(u64::from).iter().product());
        let state = GridState { groups, items, ..Zeroable::zeroed() };
        let mut hidden = kernel.arguments.iter().flatten().filter(|it| it.size == 8);
        let pointer = hidden.find(|it| it.kind == ArgumentKind::Hidden(Hidden::MultigridSync));
        Ok(GridBarrier {
            pointer: pointer.map(|argument| argument.offset as usize),
            state: append(kernargs, bytemuck::bytes_of(&state)),
            setter: self.set_barrier.as_ref().map(|(_, packet, bytes)| {
                let offset = append(kernargs, bytes);
                kernargs[offset..][..4].copy_from_slice(&(groups - 1).to_le_bytes());
                (*packet, offset)
            }),
        })
    }
}

impl GridBarrier {
    /// Links up kernargs that will be at `address`. Returns the packet that must run first, if any.
    pub(in crate::owned) fn place(self, address: Address, kernargs: &mut [u8]) -> Option<Packet> {
        if let Some(pointer) = self.pointer {
            let state = address.offset(self.state as u64);
            kernargs[pointer..][..8].copy_from_slice(&state.0.to_le_bytes());
        }
        let (packet, offset) = self.setter?;
        Some(
            KernelDispatchPacket { kernarg_address: address.offset(offset as u64), ..packet }
                .into(),
        )
    }
}
