//! Kernel arguments that a C program changes too soon, found by comparing snapshots.
//!
//! They must be unchanged at launch, at completion, and when the host learns of the completion.
//! The Rust API needs none of this, since its writes are events.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::Address;
use doorbell::aql::KernelDispatchPacket;
use doorbell::code_object::ArgumentKind;

use super::lifetime::Resource;
use super::order::Pending;
use super::{Act, Checker, Context, explain};
use crate::machine::topology::CPU;
use crate::machine::{Allocation, Machine};
use crate::observe::{Touch, WorkId};
use crate::{Finding, Hazard, Severity};

/// Older snapshots are compared one last time and dropped.
const MAX_UNVERIFIED: usize = 256;

pub(super) struct Snapshot {
    allocation: Arc<Allocation>,
    offset: u64,
    bytes: Vec<u8>,
    /// Hidden arguments count only once the kernel is seen to read them: a launcher may put
    /// something else in the place of those that it does not.
    compared: usize,
}

impl Machine {
    /// Replaces `bytes` with as many of `size` bytes at `address` as its allocation has.
    pub(crate) fn read_kernargs(
        &self,
        address: Address,
        size: u64,
        bytes: &mut Vec<u8>,
    ) -> Option<Arc<Allocation>> {
        bytes.clear();
        let allocation = self.find(Some(address).filter(|it| size > 0 && !it.is_null())?)?;
        let offset = address.0 - allocation.address.0;
        bytes.resize(size.min(allocation.size - offset) as usize, 0);
        allocation.contents().read(offset, bytes);
        Some(allocation)
    }
}

impl Checker {
    pub(super) fn note_kernargs(
        &self,
        context: Context<'_>,
        pending: &mut Pending,
        packet: &KernelDispatchPacket,
    ) {
        let (machine, address) = (context.machine, packet.kernarg_address);
        let Some(symbol) = pending.act.kernel.as_ref().map(|kernel| &kernel.symbol) else { return };
        if address.is_null() || symbol.arguments.is_some() && symbol.kernarg_size == 0 {
            return;
        }
        if machine.sees_everything() {
            let Some(allocation) = machine.find(address) else { return };
            pending.uses.push(Resource::Kernargs(allocation.number));
            if allocation.owner != CPU
                && allocation.unflushed.load(SeqCst)
                && !machine.profile().coherent_host_access
            {
                let message = format!(
                    "{} is rung with arguments in {allocation}, which the host wrote and has not read back",
                    pending.act
                );
                report(
                    machine,
                    &pending.act,
                    Hazard::DeviceKernargNotFlushed,
                    message,
                    &allocation,
                );
            }
            return;
        }
        let mut bytes = Vec::new();
        let Some(allocation) =
            machine.read_kernargs(address, symbol.kernarg_size.into(), &mut bytes)
        else {
            return;
        };
        let explicit = symbol.arguments.as_ref().map_or(bytes.len(), |arguments| {
            let explicit =
                arguments.iter().filter(|it| !matches!(it.kind, ArgumentKind::Hidden(_)));
            explicit.map(|it| it.offset as usize + it.size as usize).max().unwrap_or(0)
        });
        pending.uses.push(Resource::Kernargs(allocation.number));
        let (offset, compared) = (address.0 - allocation.address.0, explicit.min(bytes.len()));
        pending.kernargs = Some(Snapshot { allocation, offset, bytes, compared });
    }

    /// False if they have changed, which is then reported if the host must have done it.
    fn verify(&self, machine: &Machine, act: &Act, snapshot: &Snapshot) -> bool {
        if snapshot.allocation.is_freed() {
            return false;
        }
        let contents =
            snapshot.allocation.contents().slice(snapshot.offset, snapshot.compared as u64);
        let mut now = smallvec::SmallVec::<[u8; 512]>::from_elem(0, snapshot.compared);
        contents.read(0, &mut now);
        if now[..] == snapshot.bytes[..snapshot.compared] {
            return true;
        }
        let byte = now.iter().zip(&snapshot.bytes).position(|(now, then)| now != then).unwrap_or(0);
        // A kernel or copy may write them, and the graph judges whether that is ordered.
        let address = contents.address() + byte as u64;
        if !self.history.has_writer(address..address + 1) {
            let message = format!(
                "byte {byte} of the arguments of {act} changed before its completion was waited for"
            );
            report(machine, act, Hazard::KernargReusedInFlight, message, &snapshot.allocation);
        }
        false
    }

    pub(super) fn verify_kernargs_at_launch(&mut self, context: Context<'_>, work: WorkId) {
        let changed = |it: &Pending| {
            it.kernargs
                .as_ref()
                .is_some_and(|snapshot| !self.verify(context.machine, &it.act, snapshot))
        };
        if self.pending.get(&work).is_some_and(|it| changed(it)) {
            self.pending.entry(work).and_modify(|pending| pending.kernargs = None);
        }
    }

    pub(super) fn verify_kernargs_at_end(
        &mut self,
        context: Context<'_>,
        pending: &mut Pending,
        touches: &[Touch],
    ) {
        let Some(mut snapshot) = pending.kernargs.take() else { return };
        let start = snapshot.allocation.address.0 + snapshot.offset;
        let end = start + snapshot.bytes.len() as u64;
        let read = touches
            .iter()
            .filter(|it| !it.sites.is_empty())
            .flat_map(|touch| &touch.ranges)
            .filter(|it| (start..end).contains(&it.start));
        if touches.iter().any(|touch| Arc::ptr_eq(&touch.allocation, &snapshot.allocation)) {
            let read = read.take(64).map(|range| (range.end.min(end) - start) as usize);
            snapshot.compared = read.fold(snapshot.compared, usize::max);
        }
        if self.verify(context.machine, &pending.act, &snapshot)
            && !self.seen.knows(pending.act.epoch)
        {
            self.unverified.push_back((pending.act.clone(), snapshot));
        }
        if self.unverified.len() > MAX_UNVERIFIED
            && let Some((act, oldest)) = self.unverified.pop_front()
        {
            self.verify(context.machine, &act, &oldest);
        }
    }

    pub(super) fn verify_learned_kernargs(&mut self, context: Context<'_>) {
        let mut unverified = std::mem::take(&mut self.unverified);
        unverified.retain(|(act, snapshot)| {
            let learned = self.knows(context, act.epoch);
            if learned {
                self.verify(context.machine, act, snapshot);
            }
            !learned
        });
        self.unverified = unverified;
    }
}

fn report(machine: &Machine, act: &Act, hazard: Hazard, message: String, allocation: &Allocation) {
    let mut finding = Finding::new(hazard, Severity::Error, message);
    finding.kernel = act.kernel.as_ref().map(|kernel| kernel.name());
    finding.labels.extend([act.submitted(machine), explain::origin(machine, allocation)]);
    machine.report(finding);
}
