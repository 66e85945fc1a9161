//! The buffer through which a running kernel calls the host, as ROCm's device libraries lay it out.
//!
//! A wave takes a packet from the free stack, fills a slot for each active lane, pushes the packet
//! on the ready stack and adds 1 to the doorbell. It spins until the host has put the answers in
//! the slots and cleared the packet's ready flag, and then frees the packet itself.

use std::collections::HashMap;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::{Pod, Zeroable};

use super::format::{self, Message};
use super::heap;
use super::output::{Output, Printed};
use crate::owned::allocation::Allocation;
use crate::owned::context::Context;
use crate::owned::lock::{Mutex, lock};
use crate::{Address, Condition, Memory, Result, Runtime, Signal, SignalHandle};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Start {
    headers: Address,
    payloads: Address,
    doorbell: SignalHandle,
    /// A stack's links are a packet's index under `index_mask`, and a tag above it. Zero ends it.
    free_stack: u64,
    ready_stack: u64,
    index_mask: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    next: u64,
    active_lanes: u64,
    /// The service in the low half, and [`READY`] in the high.
    control: u64,
}

const READY: u64 = 1 << 32;
const PRINTF: u32 = 2;
const DEVICE_MEMORY: u32 = 3;
/// Eight words for each of 64 lanes.
const SLOT: usize = 64;
const PAYLOAD: usize = 64 * SLOT;

/// The first word of a slot, in a message that may take several calls.
mod descriptor {
    pub(super) const BEGIN: u64 = 1;
    pub(super) const END: u64 = 2;
    pub(super) const LENGTH_SHIFT: u32 = 5;
    pub(super) const ID_SHIFT: u32 = 8;
}

/// One queue's buffer. The runtime's handler thread serves it until it is dropped.
pub(super) struct Hostcalls<R: Runtime> {
    pub(super) address: Address,
    /// Emptied on drop, so that the handler, which the doorbell owns, keeps nothing alive.
    server: Arc<Mutex<Option<Server<R>>>>,
}

struct Server<R: Runtime> {
    doorbell: Arc<R::Signal>,
    buffer: Arc<Allocation<R>>,
    packets: usize,
    /// Messages that have begun and not ended, by id.
    messages: HashMap<u64, Vec<u8>>,
    begun: u64,
    output: Arc<Output>,
    context: Context<R>,
}

fn header_offset(index: usize) -> usize {
    size_of::<Start>() + index * size_of::<Header>()
}

fn payload_offset(packets: usize, index: usize) -> usize {
    header_offset(packets).next_multiple_of(SLOT) + index * PAYLOAD
}

impl<R: Runtime> Hostcalls<R> {
    #[track_caller]
    pub(super) fn new(context: &Context<R>, output: Arc<Output>) -> Result<Self> {
        // A wave never finds the free stack empty, since there is a packet for each that can run.
        let packets =
            (context.gpu.compute_units * context.gpu.waves_per_compute_unit).max(2) as usize;
        let size = payload_offset(packets, packets);
        let buffer = context.allocate(context.host_memory, size)?;
        let (address, doorbell) = (buffer.address, Arc::new(context.runtime.create_signal(0)?));

        // Each link has a tag of 1, so that none is zero.
        let tag = packets.next_power_of_two() as u64;
        let start = Start {
            headers: address.offset(header_offset(0) as u64),
            payloads: address.offset(payload_offset(packets, 0) as u64),
            doorbell: doorbell.handle(),
            free_stack: tag,
            ready_stack: 0,
            index_mask: tag - 1,
        };
        let mut bytes = bytemuck::bytes_of(&start).to_vec();
        for next in (1..packets as u64).map(|index| tag | index).chain([0]) {
            bytes.extend(bytemuck::bytes_of(&Header { next, ..Zeroable::zeroed() }));
        }
        bytes.resize(size, 0);

        let (messages, context) = (HashMap::new(), context.clone());
        let server = Server {
            doorbell: doorbell.clone(),
            buffer,
            packets,
            messages,
            begun: 0,
            output,
            context,
        };
        server.memory().write(0, &bytes)?;
        // On a backend with no atomics a call would never be answered, so the kernel gets no buffer.
        let is_served = server.memory().atomic_load(0).is_ok();
        let hostcalls = Self {
            address: if is_served { address } else { Address::NULL },
            server: Arc::new(Mutex::new(Some(server))),
        };
        let server = hostcalls.server.clone();
        let handler = move |_| lock(&server).as_mut().is_some_and(|server| server.serve().is_ok());
        doorbell.watch(Condition::NotEqual, 0, Box::new(handler))?;
        Ok(hostcalls)
    }
}

impl<R: Runtime> Drop for Hostcalls<R> {
    fn drop(&mut self) {
        let server = lock(&self.server).take();
        drop(server);
    }
}

impl<R: Runtime> Server<R> {
    fn memory(&self) -> &R::Memory {
        self.buffer.on_host().expect("the buffer is on the host")
    }

    /// Answers every call that is ready. Whatever a kernel has written, it stays in the buffer.
    fn serve(&mut self) -> Result<()> {
        // First, so that a call which comes too late for this turn rings for the next. Acquire
        // makes the push of each call that has rung visible to the exchange below. No test can miss
        // it, since on the simulator that exchange always finds the newest value.
        self.doorbell.exchange(0, Ordering::Acquire);
        let mut link = self.memory().atomic_exchange(offset_of!(Start, ready_stack), 0)?;
        let mut ready = Vec::new();
        while link != 0 && ready.len() < self.packets {
            let index = link as usize & (self.packets.next_power_of_two() - 1);
            link = self.memory().atomic_load(header_offset(index) + offset_of!(Header, next))?;
            ready.push(index);
        }
        ready.into_iter().rev().try_for_each(|index| self.answer(index))
    }

    fn answer(&mut self, index: usize) -> Result<()> {
        let header = header_offset(index);
        let lanes = self.memory().atomic_load(header + offset_of!(Header, active_lanes))?;
        let control = self.memory().atomic_load(header + offset_of!(Header, control))?;
        for lane in (0..64).filter(|lane| lanes >> lane & 1 == 1) {
            let slot = payload_offset(self.packets, index) + lane * SLOT;
            let mut words = [0; 8];
            for (place, word) in (slot..).step_by(8).zip(&mut words) {
                *word = self.memory().atomic_load(place)?;
            }
            let answer = match (control as u32, words) {
                (PRINTF, _) => self.append(words),
                (DEVICE_MEMORY, [0, size, ..]) => heap::allocate(&self.context, size).0,
                (DEVICE_MEMORY, [address, ..]) => {
                    heap::free(&self.context, Address(address));
                    0
                }
                (service, _) => {
                    let text = format!(
                        "doorbell: a kernel asked for host service {service}, which it lacks\n"
                    );
                    self.output.print(Printed { text, is_stderr: true });
                    0
                }
            };
            self.memory().atomic_exchange(slot, answer)?;
        }
        self.memory().atomic_exchange(header + offset_of!(Header, control), control & !READY)?;
        Ok(())
    }

    /// Adds to a `printf` message. Returns the descriptor to go on with, or at its end the length.
    fn append(&mut self, [mut first, data @ ..]: [u64; 8]) -> u64 {
        use descriptor::{BEGIN, END, ID_SHIFT, LENGTH_SHIFT};
        if first & BEGIN != 0 {
            self.begun += 1;
            first = first & 0xff & !BEGIN | self.begun << ID_SHIFT;
        }
        let (id, length) = (first >> ID_SHIFT, (first >> LENGTH_SHIFT & 7) as usize);
        self.messages.entry(id).or_default().extend(bytemuck::cast_slice(&data[..length]));
        if first & END == 0 {
            return first;
        }
        // Its first word says which stream it is for. The format follows, and then the arguments.
        let bytes = self.messages.remove(&id).unwrap_or_default();
        let mut message = Message::Packed(&bytes);
        let is_stderr = message.word().is_some_and(|stream| stream & 1 == 1);
        let text = format::format(message.string().unwrap_or_default(), message);
        self.output.print(Printed::new(&text, is_stderr));
        text.len() as u64
    }
}
