//! Conversions to and from the raw types of `hsa-sys`, for code that also calls HSA directly.

use hsa_sys::{
    hsa_agent_dispatch_packet_t, hsa_amd_barrier_value_packet_t, hsa_barrier_and_packet_t,
    hsa_barrier_or_packet_t, hsa_kernel_dispatch_packet_t, hsa_signal_t, hsa_status_t,
};

use crate::aql::{
    AgentDispatchPacket, BarrierPacket, BarrierValuePacket, KernelDispatchPacket, Packet,
};
use crate::{SignalHandle, Status};

impl From<hsa_status_t> for Status {
    fn from(raw: hsa_status_t) -> Self {
        Self(raw)
    }
}

impl From<Status> for hsa_status_t {
    fn from(status: Status) -> Self {
        status.0
    }
}

impl From<hsa_signal_t> for SignalHandle {
    fn from(raw: hsa_signal_t) -> Self {
        Self(raw.handle)
    }
}

impl From<SignalHandle> for hsa_signal_t {
    fn from(signal: SignalHandle) -> Self {
        Self { handle: signal.0 }
    }
}

macro_rules! same_bytes {
    ($($typed:ty = $raw:ty,)*) => {$(
        impl From<$raw> for $typed {
            fn from(raw: $raw) -> Self {
                // SAFETY: both are 64 bytes of numbers and addresses, with no padding.
                unsafe { std::mem::transmute(raw) }
            }
        }

        impl From<$typed> for $raw {
            fn from(packet: $typed) -> Self {
                // SAFETY: as above. The addresses are a GPU's, and carry no provenance.
                unsafe { std::mem::transmute(packet) }
            }
        }

        impl From<$raw> for Packet {
            fn from(raw: $raw) -> Self {
                <$typed>::from(raw).into()
            }
        }
    )*};
}

same_bytes! {
    KernelDispatchPacket = hsa_kernel_dispatch_packet_t,
    AgentDispatchPacket = hsa_agent_dispatch_packet_t,
    BarrierPacket = hsa_barrier_and_packet_t,
    BarrierPacket = hsa_barrier_or_packet_t,
    BarrierValuePacket = hsa_amd_barrier_value_packet_t,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Condition, Permission};

    /// A packet in which no two bytes are alike.
    fn numbered<T: bytemuck::Pod>() -> T {
        bytemuck::cast(std::array::from_fn::<u8, 64, _>(|i| i as u8))
    }

    #[test]
    fn packet_fields_agree_with_the_c_layout() {
        let ours: KernelDispatchPacket = numbered();
        let raw = hsa_kernel_dispatch_packet_t::from(ours);
        assert_eq!(
            ours.workgroup_size,
            [raw.workgroup_size_x, raw.workgroup_size_y, raw.workgroup_size_z]
        );
        assert_eq!(ours.grid_size, [raw.grid_size_x, raw.grid_size_y, raw.grid_size_z]);
        assert_eq!(ours.private_segment_size, raw.private_segment_size);
        assert_eq!(ours.group_segment_size, raw.group_segment_size);
        assert_eq!(ours.kernel_object.0, raw.kernel_object);
        assert_eq!(ours.kernarg_address.0, raw.kernarg_address.addr() as u64);
        assert_eq!(Packet::from(raw).completion_signal, raw.completion_signal.into());

        let ours: AgentDispatchPacket = numbered();
        let raw = hsa_agent_dispatch_packet_t::from(ours);
        assert_eq!((ours.function, ours.arguments), (raw.type_, raw.arg));

        let ours: BarrierPacket = numbered();
        assert_eq!(
            ours.dependencies,
            hsa_barrier_or_packet_t::from(ours).dep_signal.map(SignalHandle::from)
        );

        let ours: BarrierValuePacket = numbered();
        let raw = hsa_amd_barrier_value_packet_t::from(ours);
        assert_eq!((ours.format, ours.signal), (raw.header.AmdFormat, raw.signal.into()));
        assert_eq!((ours.value, ours.mask, ours.condition), (raw.value, raw.mask, raw.cond));
    }

    #[test]
    fn enumerations_have_hsas_numbers() {
        use hsa_sys::*;
        assert_eq!(
            [Condition::Equal, Condition::NotEqual, Condition::Less, Condition::AtLeast]
                .map(|c| c as u32),
            [
                HSA_SIGNAL_CONDITION_EQ,
                HSA_SIGNAL_CONDITION_NE,
                HSA_SIGNAL_CONDITION_LT,
                HSA_SIGNAL_CONDITION_GTE
            ]
        );
        assert_eq!(
            [Permission::None, Permission::Read, Permission::Write, Permission::ReadWrite]
                .map(|p| p as u32),
            [
                HSA_ACCESS_PERMISSION_NONE,
                HSA_ACCESS_PERMISSION_RO,
                HSA_ACCESS_PERMISSION_WO,
                HSA_ACCESS_PERMISSION_RW
            ]
        );
    }
}
