//! A GPU that fails to start. Only doorbell's own HSA layer can list one, so this never runs on AMD's ROCr.

use doorbell::{Capability, Device, ErrorKind, Runtime};

use crate::backend::{Setup, scenario};

#[test]
fn a_gpu_that_fails_to_start_is_listed_and_the_next_one_works() {
    scenario(Setup { gpus: 2, inject: Some("device-start:1"), ..Setup::default() }, |runtime| {
        let [_, broken, working] = runtime.agents()[..] else { panic!("not three agents") };
        assert_eq!(runtime.agent_info(broken).unwrap_err().kind(), ErrorKind::DeviceLost);
        assert_eq!(Device::new(runtime, broken).unwrap_err().kind(), ErrorKind::DeviceLost);
        let gpu = Device::first(runtime)?;
        assert_eq!((gpu.agent(), Device::all(runtime)?.len()), (working, 1));
        assert_eq!(gpu.upload(&[1_u8, 2])?.to_vec()?, [1, 2]);
        assert!(!runtime.supports(working, Capability::PeerAccess), "its only peer is broken");
        Ok(())
    });
}
