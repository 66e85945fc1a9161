//! What the firmware does for an AQL queue beside running its packets: signals, scratch, PM4 and errors.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::aql::{KernelDispatchPacket, Packet};
use doorbell::{AgentId, Error, ErrorKind, Status};
use doorbell_sim::internal::queue_layout::{INACTIVE_SIGNAL, PROPERTIES, SCRATCH_PER_LANE};
use doorbell_sim::internal::{Place, Queue};

use crate::events::Events;
use crate::gpus::Gpus;
use crate::user;

/// A bit of the queue's properties.
const USE_SCRATCH_ONCE: u32 = 1 << 4;

/// What the firmware stores in a queue's inactive signal.
const NEEDS_SCRATCH: u64 = 1;
const NEEDS_SCRATCH_FOR_WAVE32: u64 = 0x400;
const IS_DONE_WITH_SCRATCH: u64 = 512;

/// For each error, what goes in the inactive signal, and the number of the driver's exception.
const ERRORS: [(Status, u64, u32); 9] = [
    (Status::INCOMPATIBLE_ARGUMENTS, 2, 16),
    (Status::INVALID_ALLOCATION, 4, 17),
    (Status::INVALID_CODE_OBJECT, 8, 18),
    (Status::INVALID_PACKET_FORMAT, 32, 20),
    (Status::INVALID_SIGNAL, 32, 20),
    (Status::INVALID_ARGUMENT, 64, 21),
    (Status::NOT_SUPPORTED, 256, 23),
    (Status::MEMORY_APERTURE_VIOLATION, 1 << 29, 6),
    (Status::ILLEGAL_INSTRUCTION, 1 << 30, 4),
];
const TRAP: (u64, u32) = (1 << 31, 2);

/// An `amd_signal_t`.
pub(crate) struct Signal(Place);

impl Signal {
    pub(crate) fn at(gpus: &Gpus, address: u64) -> Option<Self> {
        gpus.buffers.place(None, address, 64, true).filter(|_| address.is_multiple_of(8)).map(Self)
    }

    pub(crate) fn value(&self) -> i64 {
        self.0.u64(8).load(SeqCst) as i64
    }

    pub(crate) fn set_times(&self, [start, end]: [u64; 2]) {
        self.0.u64(32).store(start, SeqCst);
        self.0.u64(40).store(end, SeqCst);
    }

    /// Adds to its value, and raises its event if it has one.
    pub(crate) fn add(&self, events: &Events, change: i64) {
        // The host may destroy it as soon as the value has changed.
        let event = (self.0.u64(16).load(SeqCst) != 0).then(|| self.0.u32(24).load(SeqCst));
        self.0.u64(8).fetch_add(change as u64, SeqCst);
        event.map(|id| events.raise(id));
    }
}

pub(crate) struct AqlQueue {
    pub(crate) gpu: AgentId,
    pub(crate) queue: Arc<Queue>,
    pub(crate) descriptor: Place,
    /// Where waves would be saved. Its header says how to tell ROCr of an exception.
    pub(crate) save_area: u64,
    pub(crate) is_suspended: AtomicBool,
}

impl AqlQueue {
    fn inactive_signal(&self, gpus: &Gpus) -> Option<Signal> {
        Signal::at(gpus, self.descriptor.u64(INACTIVE_SIGNAL).load(SeqCst))
    }

    /// Asks ROCr for the scratch that a dispatch needs, and says whether it has been given.
    /// ROCr frees the old scratch then, so the queue must be drained first.
    pub(crate) fn has_scratch(
        &self,
        gpus: &Gpus,
        events: &Events,
        packet: &KernelDispatchPacket,
        is_drained: bool,
    ) -> bool {
        // A packet with no dimensions is about to be refused, and ROCr could not size its scratch.
        if packet.private_segment_size == 0 || packet.setup & 3 == 0 {
            return true;
        }
        let code = gpus.buffers.place(Some(self.gpu), packet.kernel_object.0, 64, false);
        let Some((signal, code)) = self.inactive_signal(gpus).zip(code) else { return true };
        if signal.value() != 0 {
            return false;
        }
        let is_wave32 = code.to_vec()[57] & 1 << 2 != 0;
        let (lanes, request) =
            if is_wave32 { (32, NEEDS_SCRATCH_FOR_WAVE32) } else { (64, NEEDS_SCRATCH) };
        let per_wave = u64::from(self.descriptor.u32(SCRATCH_PER_LANE).load(SeqCst)) * 64;
        let is_enough = u64::from(packet.private_segment_size) * lanes <= per_wave;
        if !is_enough && is_drained {
            signal.add(events, request as i64);
        } else if is_enough && self.descriptor.u32(PROPERTIES).load(SeqCst) & USE_SCRATCH_ONCE != 0
        {
            // The emulator keeps private memory of its own, so this can go back before the kernel has run.
            signal.add(events, IS_DONE_WITH_SCRATCH as i64);
        }
        is_enough
    }

    /// Checks that a vendor packet's PM4 commands only invalidate caches, which is all that ROCr asks.
    pub(crate) fn check_pm4(&self, gpus: &Gpus, packet: &Packet) -> doorbell::Result<()> {
        const NOP: u32 = 0x10;
        const INDIRECT_BUFFER: u32 = 0x3f;
        const ACQUIRE_MEM: u32 = 0x58;
        let opcode = |header: u32| header >> 8 & 0xff;
        let refuse = |status, why: &str| {
            Error::new(ErrorKind::InvalidPacket, "run PM4 commands", why).with_status(status)
        };
        let [_, jump, low, high, size, ..]: [u32; 16] = bytemuck::cast(*packet);
        let (address, size) =
            (u64::from(high) << 32 | u64::from(low & !3), u64::from(size & 0xf_ffff) * 4);
        let commands = gpus
            .buffers
            .place(Some(self.gpu), address, size, false)
            .filter(|_| opcode(jump) == INDIRECT_BUFFER);
        let commands =
            commands.ok_or_else(|| refuse(Status::INVALID_PACKET_FORMAT, "they are not mapped"))?;
        let mut offset = 0;
        while offset < size {
            let header = commands.u32(offset).load(SeqCst);
            if !matches!(opcode(header), NOP | ACQUIRE_MEM) {
                gpus.unsupported(format_args!("PM4 command {:#04x}", opcode(header)));
                return Err(refuse(Status::NOT_SUPPORTED, "one is not simulated"));
            }
            offset += u64::from((header >> 16 & 0x3fff) + 2) * 4;
        }
        Ok(())
    }

    /// Tells ROCr of an error: as an exception if it has asked for those, and otherwise by the inactive signal.
    pub(crate) fn report(&self, gpus: &Gpus, events: &Events, error: &Error, has_exceptions: bool) {
        let row = ERRORS.iter().find(|it| it.0 == error.status());
        let (code, exception) = row.map_or(TRAP, |it| (it.1, it.2));
        if !has_exceptions {
            self.inactive_signal(gpus).inspect(|it| it.add(events, code as i64));
        } else if let Ok([.., reason, event]) = user::read::<[u64; 5]>(self.save_area) {
            let reason =
                gpus.buffers.place(None, reason, 8, true).filter(|_| reason.is_multiple_of(8));
            reason.inspect(|it| _ = it.u64(0).fetch_or(1 << (exception - 1), SeqCst));
            // ROCr leaves the id 0 if it polls.
            let _ = events.raise(event as u32);
        }
    }
}
