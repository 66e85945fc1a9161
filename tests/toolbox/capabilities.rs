//! Capabilities, and the profile switches for them.

use doorbell::{Capability, Device, ErrorKind, Hsail, Runtime, discovery, skip_unless};

use crate::backend::{Backend, Setup, is_on_rocr, scenario};

const ALL_ON: &str = "large_bar = true";
const ALL_OFF: &str = "virtual_memory = false\npeer_access = false\nfinalizer = false\n\
    cooperative_queues = false\nlarge_bar = false";

/// The finalizer depends on what is installed, and ROCr has no query for barrier-value packets.
const SWITCHED: [Capability; 4] = [
    Capability::VirtualMemory,
    Capability::PeerAccess,
    Capability::CooperativeQueues,
    Capability::LargeBar,
];

fn runs(gpu: &Device<Backend>, capability: Capability) -> bool {
    skip_unless!(gpu, capability, false);
    true
}

#[test]
fn capabilities_that_are_on_skip_nothing() {
    scenario(Setup { profile: ALL_ON, gpus: 2, ..Setup::default() }, |runtime| {
        let (gpu, cpu) = (Device::first(runtime)?, discovery::first_cpu(runtime)?.id);
        for capability in SWITCHED.into_iter().chain([Capability::BarrierValue]) {
            assert!(runs(&gpu, capability), "{capability}");
            let of_the_system = capability == Capability::VirtualMemory;
            assert_eq!(runtime.supports(cpu, capability), of_the_system, "{capability}");
        }
        assert_eq!(discovery::peers(runtime, gpu.agent())?.len(), 1);
        Ok(())
    });
}

#[test]
fn capabilities_that_are_off_are_skipped_and_refused() {
    scenario(Setup { profile: ALL_OFF, gpus: 2, ..Setup::default() }, |runtime| {
        let gpu = Device::first(runtime)?;
        // A driver has no way to take virtual memory from a ROCr that has it.
        let is_off = |it: &Capability| *it != Capability::VirtualMemory || !is_on_rocr();
        for capability in SWITCHED.into_iter().chain([Capability::Finalizer]).filter(is_off) {
            assert!(!runs(&gpu, capability), "{capability}");
            assert_eq!(gpu.require(capability).unwrap_err().kind(), ErrorKind::Unsupported);
        }
        let refusal = is_off(&Capability::VirtualMemory).then_some(ErrorKind::Unsupported);
        assert_eq!(runtime.reserve(4096).err().map(|it| it.kind()), refusal);
        assert_eq!(gpu.load_hsail(Hsail::Text("")).unwrap_err().kind(), ErrorKind::Unsupported);
        assert!(!gpu.info().extensions.contains(&doorbell::info::Extension::FINALIZER));
        assert_eq!(discovery::peers(runtime, gpu.agent())?, []);
        Ok(())
    });
}
