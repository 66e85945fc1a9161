//! Sends each ioctl to the part that serves it, and is the firmware that the device calls.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use doorbell::aql::{Decoded, Packet, PacketType};
use doorbell::{AgentId, Error, SignalHandle};
use doorbell_host::lock;
use doorbell_sim::internal::{Firmware, Machine, PM4_FORMAT, PageFault, Queue};

use crate::abi::{CreateEvent, MemoryPolicy, RuntimeEnable, TileConfig, ValueOfGpu};
use crate::aql::Signal;
use crate::code::Code;
use crate::events::Events;
use crate::gpus::Gpus;
use crate::memory::{HostMapping, Memory};
use crate::queues::Queues;
use crate::render::RenderNode;
use crate::svm::Ranges;
use crate::user::Call;
use crate::{Errno, Result};

/// The mainline driver's ioctls that are not simulated, without `AMDKFD_IOC_`.
const UNSUPPORTED: [(u8, &str); 5] = [
    (0x06, "GET_PROCESS_APERTURES"),
    (0x1b, "GET_QUEUE_WAVE_STATE"),
    (0x1f, "SMI_EVENTS"),
    (0x22, "CRIU_OP"),
    (0x26, "DBG_TRAP"),
];

/// One of the driver's device files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// `/dev/kfd`.
    Kfd,
    /// The render node of the GPU with this index, from 0.
    Render(u32),
}

/// The kernel driver, as one process sees it.
pub struct Driver {
    gpus: Gpus,
    memory: Memory,
    shared: Ranges,
    events: Events,
    queues: Queues,
    code: Mutex<Code>,
    /// Whether ROCr has asked to be told of a queue's errors as exceptions.
    has_exceptions: AtomicBool,
}

impl Driver {
    /// Drives a machine that was started behind the driver. Releases of ROCr before 6 do not tell the
    /// driver where their list of code objects is, so `debug_list` is its address, or 0.
    pub fn new(machine: Arc<Machine>, debug_list: u64) -> Arc<Self> {
        let (gpus, mut code) = (Gpus(machine), Code::default());
        code.debug_list = debug_list;
        let driver = Arc::new(Self {
            memory: Memory::new(gpus.clone()),
            shared: Ranges::default(),
            events: Events::default(),
            queues: Queues::new(gpus.clone()),
            code: code.into(),
            has_exceptions: false.into(),
            gpus,
        });
        driver.gpus.buffers.attach(Arc::<Self>::downgrade(&driver));
        driver
    }

    /// Serves an `ioctl` on one of the device files.
    ///
    /// # Safety
    /// Any pointer may be null or unmapped. But what the ioctl writes to must be the caller's to overwrite,
    /// and memory that it pins or shares must stay mapped while a GPU uses it.
    pub unsafe fn ioctl(&self, node: Node, request: u32, argument: u64) -> Result {
        // SAFETY: the caller's promise.
        let call = unsafe { Call::new(request, argument) };
        match (node, call.name()) {
            // SAFETY: the caller's promise.
            (Node::Kfd, (b'K', number)) => unsafe { self.kfd(call, number) },
            (Node::Render(index), (b'd', number)) => {
                let gpu = self.gpus.find(index.wrapping_add(1))?;
                RenderNode { gpus: &self.gpus, memory: &self.memory, gpu }.ioctl(call, number)
            }
            _ => Err(Errno::NOTTY),
        }
    }

    /// Serves an `mmap` of any of the device files.
    ///
    /// # Safety
    /// As for `mmap`.
    pub unsafe fn map(&self, mapping: HostMapping) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.memory.map_for_host(mapping) }
    }

    /// # Safety
    /// As for [`Driver::ioctl`].
    unsafe fn kfd(&self, call: Call, number: u8) -> Result {
        let Self { gpus, memory, events, queues, .. } = self;
        let check_gpu = |id| gpus.find(id).map(drop);
        match number {
            // GET_VERSION
            0x01 => call.with(|it| {
                *it = [1_u32, 16];
                Ok(())
            }),
            // SAFETY: the caller's promise.
            0x02 => call.with(|it| unsafe { queues.create(memory, it) }),
            0x03 => call.with(|&mut id| queues.destroy(id)),
            0x04 => call.with(|it: &mut MemoryPolicy| match it.policies {
                [0 | 1, 0 | 1] => check_gpu(it.gpu),
                _ => Err(Errno::INVAL),
            }),
            0x05 => call.with(|it| gpus.read_clocks(it)),
            0x07 => call.with(|it| queues.update(it)),
            0x08 => call.with(|it: &mut CreateEvent| {
                let page = (it.page != 0).then(|| memory.buffer(it.page)).transpose()?;
                events.create(it, page)
            }),
            0x09 => call.with(|&mut id| events.destroy(id)),
            0x0a => call.with(|&mut id| events.raise(id)),
            0x0b => call.with(|&mut id| events.reset(id)),
            0x0c => {
                // The caller may be about to wait for work whose doorbell the device has yet to notice.
                gpus.buffers.wake_device();
                call.with(|it| events.wait(call, it))
            }
            // SET_SCRATCH_BACKING_VA. The emulator has private memory of its own.
            0x11 => call.with(|it: &mut ValueOfGpu| check_gpu(it.gpu)),
            // Only chips before gfx9 have tables of tiling modes.
            0x12 => call.with(|it: &mut TileConfig| {
                (it.counts, it.address_config) = ([0; 2], 0);
                check_gpu(it.gpu)
            }),
            // SET_TRAP_HANDLER. The emulator reports traps itself.
            0x13 => call.with(|&mut [.., gpu]: &mut [u32; 5]| check_gpu(gpu)),
            0x14 => call.with(|it| gpus.list_apertures(call, it)),
            // ACQUIRE_VM. KFD and the render nodes always share one page table here.
            0x15 => call.with(|&mut [_, gpu]: &mut [u32; 2]| check_gpu(gpu)),
            // SAFETY: the caller's promise.
            0x16 => call.with(|it| unsafe { memory.allocate(it) }),
            0x17 => call.with(|&mut handle| memory.free(handle)),
            0x18 => call.with(|it| memory.set_mapped(it, true)),
            0x19 => call.with(|it| memory.set_mapped(it, false)),
            0x1a => call.with(|it| queues.set_cu_mask(it)),
            0x1c => call.with(|it| memory.describe(it)),
            0x1d => call.with(|it| memory.import(it)),
            0x1e => call.with(|it| queues.allocate_gws(it)),
            // SAFETY: the caller's promise.
            0x20 => call.with(|it| unsafe { self.shared.ioctl(gpus, call, it) }),
            0x21 => call.with(|it| gpus.set_xnack(it)),
            0x23 => call.with(|it: &mut ValueOfGpu| {
                gpus.find(it.gpu).map(|gpu| it.value = memory.available(gpu))
            }),
            0x24 => call.with(|it| memory.export(it)),
            0x25 => call.with(|it| self.enable_runtime(it)),
            _ => Err(match UNSUPPORTED.iter().find(|it| it.0 == number) {
                Some((_, name)) => gpus.unsupported(format_args!("ioctl AMDKFD_IOC_{name}")),
                // ROCr tries those of AMD's own build of the driver, and does without them.
                None => Errno::INVAL,
            }),
        }
    }

    fn enable_runtime(&self, asked: &mut RuntimeEnable) -> Result {
        /// Without it, ROCr would dump the GPU's core itself, through the debugger's ioctl.
        const DUMPS_CORE: u32 = 1 << 31;
        let is_enabled = asked.mode & 1 != 0;
        if self.has_exceptions.swap(is_enabled, SeqCst) && is_enabled {
            return Err(Errno::BUSY);
        }
        (lock(&self.code).debug_list, asked.capabilities) = (asked.debug_list, DUMPS_CORE);
        Ok(())
    }
}

impl Firmware for Driver {
    fn signal(&self, handle: SignalHandle) -> Option<i64> {
        Signal::at(&self.gpus, handle.0).map(|it| it.value())
    }

    fn complete(&self, handle: SignalHandle, times: Option<[u64; 2]>) {
        if let Some(signal) = Signal::at(&self.gpus, handle.0) {
            times.inspect(|&it| signal.set_times(it));
            signal.add(&self.events, -1);
        }
    }

    fn admit(&self, queue: &Queue, packet: &Packet, is_drained: bool) -> doorbell::Result<bool> {
        let Some(queue) = self.queues.find(queue).filter(|it| !it.is_suspended.load(SeqCst)) else {
            return Ok(false);
        };
        if let Decoded::KernelDispatch(dispatch) = packet.decode() {
            lock(&self.code).look_up(&self.gpus, queue.gpu, dispatch.kernel_object.0);
            return Ok(queue.has_scratch(&self.gpus, &self.events, &dispatch, is_drained));
        }
        if packet.header.packet_type() == Some(PacketType::Vendor)
            && packet.setup as u8 == PM4_FORMAT
        {
            queue.check_pm4(&self.gpus, packet)?;
            lock(&self.code).invalidate();
        }
        Ok(true)
    }

    fn fail(&self, gpu: AgentId, queue: &Queue, error: &Error, fault: Option<&PageFault>) {
        if let Some(fault) = fault {
            self.events.page_fault(gpu, fault.address.0, fault.read_only);
        } else if self.gpus.buffers.is_lost(gpu) {
            self.events.gpu_reset(gpu);
        } else if let Some(queue) = self.queues.find(queue) {
            queue.report(&self.gpus, &self.events, error, self.has_exceptions.load(SeqCst));
        }
    }

    fn is_mailbox(&self, address: u64) -> bool {
        self.events.is_mailbox(address)
    }

    fn interrupt(&self) {
        self.events.read_mailboxes();
    }

    fn has_news(&self) -> bool {
        self.queues.each_ring(|it| it.is_ready(&self.gpus))
    }

    fn step(&self) -> bool {
        self.queues.each_ring(|it| it.step(&self.gpus, &self.events))
    }
}
