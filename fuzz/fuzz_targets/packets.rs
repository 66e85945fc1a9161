//! Any packets and ring operations on two queues, while what they name is changed and destroyed.
#![no_main]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;

use doorbell::aql::PacketType::KernelDispatch;
use doorbell::aql::{BarrierPacket, BarrierValuePacket, Header, KernelDispatchPacket, Packet};
use doorbell::info::PoolKind;
use doorbell::{Address, AgentId, Condition, Executable, KernelObject, Memory, Ring, Runtime};
use doorbell::{Signal, SignalHandle, discovery};
use doorbell_sim::{Checks, Fault, Sim};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

const CODE: &[u8] = include_bytes!("../../tests/kernels/basic.gfx90a.hsaco");
const KERNELS: [&str; 10] =
    ["empty", "fill", "copy", "count", "reverse", "stack", "trap", "wait_flag", "poke", "peek"];
const FAULTS: [Fault; 3] = [Fault::EarlyReadIndex, Fault::BatchedReadIndex, Fault::EagerPickup];
const AGENTS: [AgentId; 2] = [AgentId(0), AgentId(1)];
const MOST_STEPS: usize = 100;
const PATIENCE: Duration = Duration::from_micros(60);

/// Host memory that packets and kernels are pointed at, and must never change.
static CANARY: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

struct World {
    rings: Vec<<Sim as Runtime>::Ring>,
    signals: Vec<<Sim as Runtime>::Signal>,
    memory: Vec<<Sim as Runtime>::Memory>,
    executable: Option<<Sim as Runtime>::Executable>,
    /// Of everything that was made, whether or not it is still there.
    handles: Vec<u64>,
    addresses: Vec<u64>,
    kernels: Vec<u64>,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[choices, seed], steps)) = bytes.split_first_chunk() else { return };
    let checks = [Checks::All, Checks::All, Checks::Launch, Checks::Off][usize::from(choices >> 6)];
    let faults = (0..).zip(FAULTS).filter(|(bit, _)| choices >> bit & 1 != 0);
    let builder = Sim::builder().seed(seed.into()).threads(1).checks(checks);
    let sim = faults.fold(builder, |builder, (_, fault)| builder.inject(fault)).build().unwrap();
    let (mut world, mut input) = (World::new(&sim).unwrap(), Unstructured::new(steps));
    for _ in 0..MOST_STEPS {
        if input.is_empty() || world.step(&mut input).is_err() {
            break;
        }
    }
    world.settle();
    drop(world);
    assert!(sim.finish().iter().all(|finding| !finding.to_string().is_empty()));
    assert!(CANARY.iter().all(|word| word.load(SeqCst) == 0));
});

/// Mostly one of `known`, sometimes near one, and sometimes anything.
fn pick(input: &mut Unstructured<'_>, known: &[u64]) -> Result<u64> {
    Ok(match input.arbitrary::<u8>()? {
        0xFF => input.arbitrary()?,
        0xFE => input.choose(known)?.wrapping_add_signed(input.arbitrary::<i16>()?.into()),
        index => known[usize::from(index) % known.len()],
    })
}

fn any<'a, T>(input: &mut Unstructured<'_>, items: &'a [T]) -> Option<&'a T> {
    input.choose(items).ok()
}

impl World {
    fn new(sim: &Sim) -> doorbell::Result<Self> {
        let [cpu, gpu] = AGENTS;
        let rings = vec![sim.create_ring(gpu, 128)?, sim.create_ring(gpu, 64)?];
        let signals = (0..5).map(|_| sim.create_signal(1)).collect::<doorbell::Result<Vec<_>>>()?;
        let (host, device) = ((cpu, PoolKind::Fine), (gpu, PoolKind::Coarse));
        let mut memory = Vec::new();
        for (owner, kind) in [host, host, host, device] {
            let allocation = sim.allocate(discovery::pool(sim, owner, kind)?.id, 1000)?;
            allocation.allow_access(&[gpu])?;
            memory.push(allocation);
        }
        let executable = sim.load(gpu, CODE)?;
        let kernels = KERNELS.map(|name| executable.kernel(name).unwrap().object.0).to_vec();
        let canary = CANARY.as_ptr() as u64;
        let mut handles: Vec<_> = signals.iter().map(|signal| signal.handle().0).collect();
        let mut addresses: Vec<_> = memory.iter().map(|memory| memory.address().0).collect();
        // Kernels can store to signals, queues and code too.
        addresses.extend([0, canary, handles[0], handles[1] + 8, kernels[0]]);
        addresses.extend([0, 56, 128, 2048].map(|offset| rings[0].info().address.0 + offset));
        handles.extend([0, 0, canary]);
        Ok(Self {
            rings,
            signals,
            memory,
            executable: Some(executable),
            handles,
            addresses,
            kernels,
        })
    }

    fn packet(&self, input: &mut Unstructured<'_>) -> Result<Packet> {
        let signal = |input: &mut Unstructured<'_>| pick(input, &self.handles).map(SignalHandle);
        let size = |input: &mut Unstructured<'_>| pick(input, &[1, 64, 3, 0, 1024, 1 << 12]);
        let done = signal(input)?;
        let packet: Packet = match input.int_in_range(0..=7)? {
            0 => BarrierPacket::and([signal(input)?, signal(input)?], done).into(),
            1 => BarrierPacket::or([signal(input)?, signal(input)?], done).into(),
            2 => BarrierValuePacket::new(signal(input)?, Condition::Equal, 0, done).into(),
            3 => return Ok(bytemuck::cast(input.arbitrary::<[u64; 8]>()?)),
            _ => KernelDispatchPacket {
                header: Header::new(KernelDispatch).with_barrier(input.arbitrary()?),
                setup: 1,
                workgroup_size: [size(input)? as u16, 1, 1],
                grid_size: [size(input)? as u32, 1, 1],
                private_segment_size: pick(input, &[512, 0, 131_056, 131_060])? as u32,
                group_segment_size: pick(input, &[4096, 0, 65_536, 65_540])? as u32,
                kernel_object: KernelObject(pick(input, &self.kernels)?),
                kernarg_address: Address(pick(input, &self.addresses)?),
                completion_signal: done,
                ..bytemuck::Zeroable::zeroed()
            }
            .into(),
        };
        let mut bytes: [u8; 64] = bytemuck::cast(packet);
        for _ in 0..input.int_in_range(0..=2)? {
            bytes[input.choose_index(64)?] ^= input.arbitrary::<u8>()?;
        }
        Ok(bytemuck::cast(bytes))
    }

    fn step(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let index = input.choose_index(self.rings.len())?;
        let ring = &self.rings[index];
        let next = ring.write_index(Relaxed);
        let near = [next, next.wrapping_sub(1), next.wrapping_add(5), 0, 1 << 63, u64::MAX];
        // SAFETY: none of these steps is legal in general, but the simulator must survive them.
        unsafe {
            match input.int_in_range(0..=23)? {
                0..=9 => {
                    let (packet, id) = (self.packet(input)?, ring.add_write_index(1, Relaxed));
                    ring.write_body(id, &packet);
                    ring.store_header(id, packet.header, packet.setup, Release);
                    ring.ring_doorbell(id, Release);
                }
                10 => ring.write_slot(pick(input, &near)?, &self.packet(input)?),
                11 => ring.store_header16(pick(input, &near)?, Header(input.arbitrary()?), Release),
                12 => ring.ring_doorbell(pick(input, &near)?, Release),
                13 => ring.store_write_index(pick(input, &near)?, Release),
                14 => ring.store_read_index(pick(input, &near)?, Release),
                15 => ring.inactivate(),
                16 => self.settle(),
                17 => drop(self.signals.pop()),
                18 => drop(self.memory.pop()),
                19 => self.executable = None,
                20 => drop(self.rings.swap_remove(index)),
                21 => {
                    let value = pick(input, &[0, 1, u64::MAX])? as i64;
                    any(input, &self.signals).inspect(|signal| signal.store(value, Release));
                }
                _ => {
                    let arguments = [pick(input, &self.addresses)?, pick(input, &self.addresses)?];
                    let bytes = bytemuck::bytes_of(&arguments);
                    any(input, &self.memory).map(|memory| memory.write(0, bytes));
                }
            }
        }
        Ok(())
    }

    /// Gives the device a moment to take what it can.
    fn settle(&self) {
        for ring in &self.rings {
            let last = ring.write_index(Relaxed).wrapping_add(ring.size() - 1);
            let _ = ring.wait_for_space(last, PATIENCE.into(), SeqCst);
        }
    }
}
