//! Unified memory, and the driver's files.

use super::*;

fn scale_in_place(hsa: &Hsa, values: *mut f32, before_the_wait: impl FnOnce()) {
    let (kernel, done) = (work::scale_object(hsa, hsa.load()), signal(1));
    dispatch(
        hsa.queue(None, null_mut()),
        kernel,
        work::scale_arguments(hsa, values.cast(), 3),
        done,
    );
    before_the_wait();
    wait(done);
}

#[test]
fn kernels_reach_the_hosts_own_memory_only_when_it_is_unified() {
    let launch = |case| {
        launch_client(&[], case, |case| {
            // SAFETY: this process runs only the one test, which reads no variable meanwhile.
            unsafe { std::env::set_var("HSA_XNACK", if case == "apart" { "0" } else { "1" }) };
            let (hsa, mut values) = (Hsa::start(), vec![1.0_f32, 2.0, 3.0]);
            let pointer = if case == "constant" {
                c"read-only data".as_ptr().cast_mut().cast()
            } else {
                values.as_mut_ptr()
            };
            scale_in_place(&hsa, pointer, || {
                // SAFETY: the element exists. In this case the store races with the kernel on purpose.
                _ = (case == "early").then(|| unsafe { pointer.write_volatile(9.0) })
            });
            assert!(case == "early" || values == [2.0, 4.0, 6.0]);
        })
    };
    launch("unified").expect(0, &["the host's early loads", "; 1 thing not checked"]);
    launch("apart").expect(66, &["error[missing-allow-access]", "no pool allocation or lock"]);
    launch("constant").expect(66, &["error[missing-allow-access]", "no such access"]);
    launch("early").expect(66, &["error[host-access-in-flight]", "ordinary host memory"]);
}

#[test]
fn on_an_apu_attributes_read_back_and_a_prefetch_waits_its_turn() {
    launch_client(&["--device", "mi300a"], "", |_| {
        let hsa = Hsa::start();
        assert!(get!(hsa_system_get_info(HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT) -> bool));
        let memory = {
            let mut at = null_mut();
            ok!(hsa_amd_vmem_address_reserve(&mut at, 8192, 0, 1));
            at
        };
        // SAFETY: such a reservation is ordinary memory.
        unsafe { memory.cast::<u8>().add(8191).write_volatile(1) };
        let pair = |attribute, value| hsa_amd_svm_attribute_pair_t { attribute, value };
        ok!(hsa_amd_svm_attributes_set(
            memory,
            4096,
            &mut pair(HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, 1),
            1
        ));
        let (gate, done) = (signal(1), signal(1));
        ok!(hsa_amd_svm_prefetch_async(memory, 8192, hsa.gpu, 1, &gate, done));
        assert_eq!(
            call!(hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, 20_000_000, 0)),
            1
        );
        call!(hsa_signal_store_screlease(gate, 0));
        wait(done);
        for (size, grain) in [(4096, 1), (8192, 2)] {
            let mut pairs = [HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION]
                .map(|it| pair(it, 99));
            ok!(hsa_amd_svm_attributes_get(memory, size, pairs.as_mut_ptr(), 2));
            assert_eq!(pairs.map(|it| it.value), [grain, hsa.gpu.handle]);
        }
        ok!(hsa_amd_vmem_address_free(memory, 8192));
    })
    .expect(0, &["no findings"]);
}

#[test]
fn the_drivers_files_describe_the_simulated_gpus() {
    launch_client(&["--device", "gfx942", "--gpus", "3"], "", |_| {
        let read = |path: String| std::fs::read_to_string(path).unwrap();
        let nodes = "/sys/class/kfd/kfd/topology/nodes";
        assert_eq!(std::fs::read_dir(nodes).unwrap().count(), 4);
        ok!(hsa_init());
        for (node, &gpu) in list!(hsa_iterate_agents()).iter().enumerate().skip(1) {
            let [domain, place] = [HSA_AMD_AGENT_INFO_DOMAIN, HSA_AMD_AGENT_INFO_BDFID]
                .map(|it| get!(hsa_agent_get_info(gpu, it) -> u32));
            let properties = read(format!("{nodes}/{node}/properties"));
            for line in [
                &format!("location_id {place}\ndomain {domain}\n"),
                "gfx_target_version 90402\n",
                "io_links_count 3\n",
            ] {
                assert!(properties.contains(line), "{properties}");
            }
            let bus = format!("{domain:04x}:{:02x}", place >> 8);
            let device =
                std::fs::canonicalize(format!("/sys/class/pci_bus/{bus}/../../{bus}:00.0"))
                    .unwrap();
            assert_eq!(
                device,
                std::fs::canonicalize(format!("/sys/class/drm/card{}/device", node - 1)).unwrap()
            );
            assert_eq!(read(format!("{}/vendor", device.display())), "0x1002\n");
        }
        assert!(
            std::path::Path::new("/dev/kfd").exists()
                && read("/proc/self/status".into()).contains("Pid:")
        );
    })
    .expect(0, &["no findings"]);
}
