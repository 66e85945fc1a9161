//! The latest dispatches, for tests to assert on.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::Pod;
use doorbell::KernelSymbol;
use doorbell::aql::{Decoded, KernelDispatchPacket};
use doorbell::code_object::ArgumentKind;

use crate::base::WorkId;
use crate::event::Event;

const REMEMBERED: usize = 1024;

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
pub(crate) struct Dispatches(VecDeque<Dispatched>);

impl Dispatches {
    /// It takes the event's arguments, so it comes after the checks.
    pub(crate) fn notice(&mut self, event: &mut Event) {
        if let Event::Launched {
            work: WorkId::Packet { queue, id },
            packet,
            kernel: Some(kernel),
            kernargs,
        } = event
            && let Decoded::KernelDispatch(packet) = packet.decode()
        {
            if self.0.len() == REMEMBERED {
                self.0.pop_front();
            }
            let (kernel, kernargs) = (kernel.symbol.clone(), std::mem::take(kernargs));
            self.0.push_back(Dispatched {
                kernel,
                queue: *queue,
                packet_id: *id,
                packet,
                kernargs,
            });
        }
    }

    pub(crate) fn latest(&self) -> Vec<Dispatched> {
        self.0.clone().into()
    }
}
