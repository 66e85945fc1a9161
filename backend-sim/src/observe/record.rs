//! The latest dispatches, for tests to assert on.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::Pod;
use doorbell::KernelSymbol;
use doorbell::aql::{Decoded, KernelDispatchPacket};
use doorbell::code_object::ArgumentKind;

use super::{Event, WorkId};
use crate::machine::Machine;

const REMEMBERED: usize = 1024;
/// How much is kept of the arguments of a kernel that does not state their size.
const UNSTATED_SIZE: u64 = 256;

/// A dispatch as the packet processor launched it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dispatched {
    /// The kernel.
    pub kernel: Arc<KernelSymbol>,
    /// The id of its queue.
    pub queue: u64,
    /// Its id in that queue.
    pub packet_id: u64,
    /// Its grid, work-group, segment sizes and fences.
    pub packet: KernelDispatchPacket,
    /// Its arguments, hidden ones included.
    pub kernargs: Vec<u8>,
}

impl Dispatched {
    /// The explicit argument at `index`, if the kernel's metadata has one there of `T`'s size.
    pub fn argument<T: Pod>(&self, index: usize) -> Option<T> {
        let declared = self.kernel.arguments.as_ref()?.iter();
        let argument =
            declared.filter(|it| !matches!(it.kind, ArgumentKind::Hidden(_))).nth(index)?;
        (argument.size as usize == size_of::<T>())
            .then(|| self.argument_at(argument.offset as usize))?
    }

    /// The argument at a byte offset, for a kernel with no metadata.
    pub fn argument_at<T: Pod>(&self, offset: usize) -> Option<T> {
        self.kernargs.get(offset..)?.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) dispatches: VecDeque<Dispatched>,
}

impl Record {
    pub(super) fn notice(&mut self, machine: &Machine, event: &Event<'_>) {
        let &Event::Launched { work: WorkId::Packet { queue, id }, packet, kernel: Some(kernel) } =
            event
        else {
            return;
        };
        let Decoded::KernelDispatch(packet) = packet.decode() else { return };
        let oldest = (self.dispatches.len() == REMEMBERED).then(|| self.dispatches.pop_front());
        let mut kernargs = oldest.flatten().map(|oldest| oldest.kernargs).unwrap_or_default();
        let size = if kernel.symbol.arguments.is_some() {
            kernel.symbol.kernarg_size.into()
        } else {
            UNSTATED_SIZE
        };
        machine.read_kernargs(packet.kernarg_address, size, &mut kernargs);
        self.dispatches.push_back(Dispatched {
            kernel: kernel.symbol.clone(),
            queue,
            packet_id: id,
            packet,
            kernargs,
        });
    }
}
