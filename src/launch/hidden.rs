//! The arguments that the compiler adds after a kernel's own. Neither ROCr nor the GPU fills them.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use doorbell_code_object::Hidden;

use crate::Address;
use crate::aql::KernelDispatchPacket;
use crate::info::QueueInfo;

/// The hidden block of code objects v5 and v6. It follows the explicit arguments, aligned to 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct HiddenArguments {
    /// Whole work-groups in each dimension: the grid over the work-group, rounded down.
    pub block_count: [u32; 3],
    /// Work-items in a whole work-group.
    pub group_size: [u16; 3],
    /// Work-items in the partial last work-group, or zero.
    pub remainder: [u16; 3],
    reserved0: [u64; 2],
    /// What is added to global ids.
    pub global_offset: [u64; 3],
    /// The number of dimensions.
    pub grid_dimensions: u16,
    reserved1: [u16; 3],
    /// The buffer for OpenCL's `printf`.
    pub printf_buffer: Address,
    /// The buffer for calls to the host.
    pub hostcall_buffer: Address,
    /// The state of a grid-wide barrier.
    pub multigrid_sync: Address,
    /// The heap for device `malloc`.
    pub heap: Address,
    /// The queue for device-side enqueue.
    pub default_queue: Address,
    /// The completion action for device-side enqueue.
    pub completion_action: Address,
    /// Bytes of dynamic group memory.
    pub dynamic_group_size: u32,
    reserved2: [u32; 17],
    /// The high half of flat addresses that reach scratch.
    pub private_base: u32,
    /// The high half of flat addresses that reach group memory.
    pub shared_base: u32,
    /// The queue's `amd_queue_t`.
    pub queue: Address,
    reserved3: [u64; 6],
}

macro_rules! assert_offsets {
    ($($field:ident: $offset:literal,)*) => {
        const _: () = {
            assert!(size_of::<HiddenArguments>() == 256);
            $(assert!(offset_of!(HiddenArguments, $field) == $offset);)*
        };
    };
}

assert_offsets! {
    block_count: 0, group_size: 12, remainder: 18, global_offset: 40, grid_dimensions: 64,
    printf_buffer: 72, hostcall_buffer: 80, multigrid_sync: 88, heap: 96, default_queue: 104,
    completion_action: 112, dynamic_group_size: 120, private_base: 192, shared_base: 196,
    queue: 200,
}

impl HiddenArguments {
    /// The block for `packet` on `queue`. The pointers to runtime services are left null.
    pub fn new(packet: &KernelDispatchPacket, dynamic_group_size: u32, queue: &QueueInfo) -> Self {
        let mut hidden = Self {
            group_size: packet.workgroup_size,
            grid_dimensions: packet.setup & 3,
            dynamic_group_size,
            private_base: queue.private_aperture,
            shared_base: queue.group_aperture,
            queue: queue.address,
            ..Zeroable::zeroed()
        };
        for axis in 0..3 {
            let group = u32::from(packet.workgroup_size[axis]).max(1);
            hidden.block_count[axis] = packet.grid_size[axis] / group;
            hidden.remainder[axis] = (packet.grid_size[axis] % group) as u16;
        }
        hidden
    }

    /// The same block with each partial work-group counted as a whole one.
    ///
    /// A kernel with [uniform work-groups](crate::KernelSymbol::uniform_workgroups) never looks at
    /// the remainder, so without this it would take its grid to end before its last work-group.
    #[must_use]
    pub fn rounded_up(mut self) -> Self {
        for (count, remainder) in self.block_count.iter_mut().zip(&mut self.remainder) {
            *count = count.saturating_add((std::mem::take(remainder) != 0).into());
        }
        self
    }

    /// The value of one field, wherever a kernel's metadata puts it. That also serves v4 objects,
    /// whose block has another layout.
    pub fn field(&self, field: Hidden) -> u64 {
        fn on<T: Copy + Into<u64>>(values: [T; 3], axis: usize) -> u64 {
            values.get(axis).map_or(0, |&value| value.into())
        }
        match field {
            Hidden::BlockCount(axis) => on(self.block_count, axis),
            Hidden::GroupSize(axis) => on(self.group_size, axis),
            Hidden::Remainder(axis) => on(self.remainder, axis),
            Hidden::GlobalOffset(axis) => on(self.global_offset, axis),
            Hidden::GridDims => self.grid_dimensions.into(),
            Hidden::PrintfBuffer => self.printf_buffer.0,
            Hidden::HostcallBuffer => self.hostcall_buffer.0,
            Hidden::MultigridSync => self.multigrid_sync.0,
            Hidden::Heap => self.heap.0,
            Hidden::DefaultQueue => self.default_queue.0,
            Hidden::CompletionAction => self.completion_action.0,
            Hidden::DynamicLdsSize => self.dynamic_group_size.into(),
            Hidden::PrivateBase => self.private_base.into(),
            Hidden::SharedBase => self.shared_base.into(),
            Hidden::QueuePointer => self.queue.0,
            _ => 0,
        }
    }
}
