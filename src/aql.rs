//! AQL packets, laid out as the packet processor reads them.

use std::fmt;
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::{Address, Condition, KernelObject, SignalHandle};

/// What a slot holds, from the low byte of its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PacketType {
    /// A vendor's own packet. A zeroed slot reads as this, not as empty.
    Vendor = 0,
    /// An empty slot, at which the packet processor stops.
    Invalid = 1,
    /// A [`KernelDispatchPacket`].
    KernelDispatch = 2,
    /// A [`BarrierPacket`] that waits for all its dependencies.
    BarrierAnd = 3,
    /// An [`AgentDispatchPacket`].
    AgentDispatch = 4,
    /// A [`BarrierPacket`] that waits for any dependency.
    BarrierOr = 5,
}

/// How far a packet's acquire or release fence reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FenceScope {
    /// No fence.
    None = 0,
    /// Other work on the same GPU.
    Agent = 1,
    /// The host, copy engines and other GPUs too.
    System = 2,
}

/// The first 16 bits of a packet: type, barrier bit and fence scopes. Any bits are representable.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Header(pub u16);

const BARRIER_BIT: u16 = 1 << 8;
const ACQUIRE_SHIFT: u16 = 9;
const RELEASE_SHIFT: u16 = 11;

impl Header {
    /// The header of an empty slot.
    pub const INVALID: Self = Self(PacketType::Invalid as u16);

    /// The safe default: the barrier bit, and both fences at system scope.
    pub const fn new(packet_type: PacketType) -> Self {
        Self(packet_type as u16 | BARRIER_BIT).with_fences(FenceScope::System, FenceScope::System)
    }

    /// Sets whether the packet waits for all earlier packets of its queue to complete.
    #[must_use]
    pub const fn with_barrier(self, barrier: bool) -> Self {
        Self(self.0 & !BARRIER_BIT | if barrier { BARRIER_BIT } else { 0 })
    }

    /// Sets both fence scopes.
    #[must_use]
    pub const fn with_fences(self, acquire: FenceScope, release: FenceScope) -> Self {
        let rest = self.0 & !(3 << ACQUIRE_SHIFT | 3 << RELEASE_SHIFT);
        Self(rest | (acquire as u16) << ACQUIRE_SHIFT | (release as u16) << RELEASE_SHIFT)
    }

    /// The type, or `None` if HSA defines no such type.
    pub const fn packet_type(self) -> Option<PacketType> {
        Some(match self.0 as u8 {
            0 => PacketType::Vendor,
            1 => PacketType::Invalid,
            2 => PacketType::KernelDispatch,
            3 => PacketType::BarrierAnd,
            4 => PacketType::AgentDispatch,
            5 => PacketType::BarrierOr,
            _ => return None,
        })
    }

    /// Whether the type is [`PacketType::Invalid`], whatever the other bits.
    pub const fn is_invalid(self) -> bool {
        self.0 as u8 == PacketType::Invalid as u8
    }

    /// The barrier bit.
    pub const fn barrier(self) -> bool {
        self.0 & BARRIER_BIT != 0
    }

    /// The acquire scope, or `None` for the reserved value.
    pub const fn acquire(self) -> Option<FenceScope> {
        self.scope(ACQUIRE_SHIFT)
    }

    /// The release scope, or `None` for the reserved value.
    pub const fn release(self) -> Option<FenceScope> {
        self.scope(RELEASE_SHIFT)
    }

    const fn scope(self, shift: u16) -> Option<FenceScope> {
        match self.0 >> shift & 3 {
            0 => Some(FenceScope::None),
            1 => Some(FenceScope::Agent),
            2 => Some(FenceScope::System),
            _ => None,
        }
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Header({:#06x})", self.0)
    }
}

/// The 64 bytes of a slot. Each typed packet converts into one, and back out of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Packet {
    /// Published last, together with `setup`.
    pub header: Header,
    /// The rest of the first 32 bits, whose meaning depends on the type.
    pub setup: u16,
    /// Bytes 4 to 55.
    pub body: [u32; 13],
    /// Decremented by one on completion.
    pub completion_signal: SignalHandle,
}

impl Packet {
    /// Reads the bytes as the type that the header names.
    pub fn decode(self) -> Decoded {
        match self.header.packet_type() {
            Some(PacketType::Invalid) => Decoded::Invalid,
            Some(PacketType::KernelDispatch) => Decoded::KernelDispatch(bytemuck::cast(self)),
            Some(PacketType::AgentDispatch) => Decoded::AgentDispatch(bytemuck::cast(self)),
            Some(PacketType::BarrierAnd) => Decoded::BarrierAnd(bytemuck::cast(self)),
            Some(PacketType::BarrierOr) => Decoded::BarrierOr(bytemuck::cast(self)),
            Some(PacketType::Vendor) if self.setup as u8 == BarrierValuePacket::FORMAT => {
                Decoded::BarrierValue(bytemuck::cast(self))
            }
            Some(PacketType::Vendor) | None => Decoded::Unknown,
        }
    }

    /// The same packet with another header.
    #[must_use]
    pub const fn with_header(mut self, header: Header) -> Self {
        self.header = header;
        self
    }
}

/// A [`Packet`] read as its own type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decoded {
    /// An empty slot.
    Invalid,
    /// Runs a kernel.
    KernelDispatch(KernelDispatchPacket),
    /// Asks a soft queue's consumer for a service.
    AgentDispatch(AgentDispatchPacket),
    /// Waits for all dependencies.
    BarrierAnd(BarrierPacket),
    /// Waits for any dependency.
    BarrierOr(BarrierPacket),
    /// Waits for a condition on one signal.
    BarrierValue(BarrierValuePacket),
    /// A type or vendor format that this crate does not know.
    Unknown,
}

/// Runs a kernel over a grid. [`launch::prepare`](crate::launch::prepare) fills one in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct KernelDispatchPacket {
    /// Type, barrier bit and fences.
    pub header: Header,
    /// The number of dimensions, 1 to 3, in the low two bits.
    pub setup: u16,
    /// Work-items in each work-group. Unused dimensions are 1.
    pub workgroup_size: [u16; 3],
    /// Zero.
    pub reserved0: u16,
    /// Work-items, not work-groups, in the grid. Unused dimensions are 1.
    pub grid_size: [u32; 3],
    /// Bytes of scratch for each work-item.
    pub private_segment_size: u32,
    /// Bytes of group memory for each work-group, static and dynamic together.
    pub group_segment_size: u32,
    /// The kernel.
    pub kernel_object: KernelObject,
    /// The arguments, which must stay unchanged until completion.
    pub kernarg_address: Address,
    /// Ignored.
    pub reserved2: u64,
    /// Decremented by one on completion.
    pub completion_signal: SignalHandle,
}

/// Asks the consumer of a soft queue to run a function. A GPU refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct AgentDispatchPacket {
    /// Type, barrier bit and fences.
    pub header: Header,
    /// A code that producer and consumer agree on.
    pub function: u16,
    /// Zero.
    pub reserved0: u32,
    /// Where the consumer puts the result.
    pub return_address: Address,
    /// The function's arguments.
    pub arguments: [u64; 4],
    /// Zero.
    pub reserved2: u64,
    /// Decremented by one on completion.
    pub completion_signal: SignalHandle,
}

impl AgentDispatchPacket {
    /// A call of `function`, with no return address.
    pub fn new(function: u16, arguments: [u64; 4], completion_signal: SignalHandle) -> Self {
        let header = Header::new(PacketType::AgentDispatch);
        Self { header, function, arguments, completion_signal, ..Zeroable::zeroed() }
    }
}

/// Holds back later packets until all (AND) or any (OR) of five signals have been seen at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct BarrierPacket {
    /// Type, barrier bit and fences.
    pub header: Header,
    /// Zero.
    pub reserved0: [u16; 3],
    /// A null handle counts as met for AND, and as unmet for OR.
    pub dependencies: [SignalHandle; 5],
    /// Zero.
    pub reserved2: u64,
    /// Decremented by one on completion.
    pub completion_signal: SignalHandle,
}

impl BarrierPacket {
    /// A barrier-AND. More than five dependencies do not compile.
    pub fn and<const N: usize>(dependencies: [SignalHandle; N], completion: SignalHandle) -> Self {
        const { assert!(N <= 5, "a barrier packet has five dependencies") };
        let header = Header::new(PacketType::BarrierAnd);
        let mut packet = Self { header, completion_signal: completion, ..Zeroable::zeroed() };
        packet.dependencies[..N].copy_from_slice(&dependencies);
        packet
    }

    /// A barrier-OR. More than five dependencies do not compile.
    pub fn or<const N: usize>(dependencies: [SignalHandle; N], completion: SignalHandle) -> Self {
        Self { header: Header::new(PacketType::BarrierOr), ..Self::and(dependencies, completion) }
    }
}

/// AMD's barrier that waits until `signal & mask` meets a condition.
///
/// It needs [`Capability::BarrierValue`](crate::Capability::BarrierValue).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct BarrierValuePacket {
    /// Of type [`PacketType::Vendor`].
    pub header: Header,
    /// [`Self::FORMAT`].
    pub format: u8,
    /// Zero.
    pub reserved0: [u8; 5],
    /// A null handle counts as met.
    pub signal: SignalHandle,
    /// What the masked signal is compared with.
    pub value: i64,
    /// The bits of the signal that count.
    pub mask: i64,
    /// A [`Condition`], as its number.
    pub condition: u32,
    /// Zero.
    pub reserved1: [u32; 5],
    /// Decremented by one on completion.
    pub completion_signal: SignalHandle,
}

impl BarrierValuePacket {
    /// The vendor format byte of this packet.
    pub const FORMAT: u8 = 2;

    /// A barrier on all bits of `signal`.
    pub fn new(
        signal: SignalHandle,
        condition: Condition,
        value: i64,
        completion_signal: SignalHandle,
    ) -> Self {
        Self {
            header: Header::new(PacketType::Vendor),
            format: Self::FORMAT,
            signal,
            value,
            mask: -1,
            condition: condition as u32,
            completion_signal,
            ..Zeroable::zeroed()
        }
    }
}

macro_rules! layout {
    ($packet:ty { $($field:ident: $offset:literal),* }) => {
        const _: () = {
            assert!(size_of::<$packet>() == 64 && offset_of!($packet, completion_signal) == 56);
            $(assert!(offset_of!($packet, $field) == $offset);)*
        };

        impl From<$packet> for Packet {
            fn from(packet: $packet) -> Self {
                bytemuck::cast(packet)
            }
        }
    };
}

layout!(KernelDispatchPacket {
    header: 0,
    setup: 2,
    workgroup_size: 4,
    grid_size: 12,
    private_segment_size: 24,
    group_segment_size: 28,
    kernel_object: 32,
    kernarg_address: 40
});
layout!(AgentDispatchPacket { header: 0, function: 2, return_address: 8, arguments: 16 });
layout!(BarrierPacket { header: 0, dependencies: 8 });
layout!(BarrierValuePacket { header: 0, format: 2, signal: 8, value: 16, mask: 24, condition: 32 });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_bits_sit_where_hsa_puts_them() {
        let header = Header::new(PacketType::KernelDispatch);
        assert_eq!(header.0, 0x1502);
        let weak = header.with_barrier(false).with_fences(FenceScope::Agent, FenceScope::None);
        assert_eq!(weak.0, 0x0202);
        assert_eq!(weak.acquire(), Some(FenceScope::Agent));
        assert_eq!(Header(3 << 11).release(), None);
    }

    #[test]
    fn a_zeroed_slot_is_not_empty() {
        assert_eq!(Packet::zeroed().decode(), Decoded::Unknown);
        assert_eq!(Packet::zeroed().with_header(Header::INVALID).decode(), Decoded::Invalid);
    }
}
