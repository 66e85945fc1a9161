//! What only C can ask of virtual memory and HSAIL, and the tutorial on the real backend.

#[path = "../../examples/tutorial/stream.rs"]
mod tutorial;

use crate::backend;
use std::path::Path;
use std::process::Command;

use crate::support::{finish, run};

#[test]
#[ignore = "needs a C compiler, libhsa-runtime-dev, hsail-tools, gccbrig-11 and libhsail-rt-11-dev"]
fn a_c_program_finalizes_stores_links_and_runs_hsail() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/hsail");
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let mut cc = Command::new("cc");
    cc.args(["-g", "-Wall", "-o"]).arg(&program).arg(sources.join("program.c"));
    finish(cc.arg("-lhsa-runtime64")).expect(0, &[]);
    let modules = ["kernels", "caller", "callee"].map(|name| {
        let text = std::fs::read_to_string(sources.join(name).with_extension("hsail")).unwrap();
        let module = folder.path().join(name);
        std::fs::write(&module, doorbell::Hsail::Text(&text).to_brig().unwrap()).unwrap();
        module
    });
    let command = |options| {
        let mut command = run(options, &program);
        command.args(&modules).env("CASE_TIMEOUT", "120");
        command
    };
    let said = ["`&scaled` is called, and no module defines it", "no findings"];
    finish(&mut command(&[])).expect(0, &said);
    finish(command(&[]).env("PATH", "")).expect(2, &["gccbrig-11", "libhsail-rt-11-dev"]);
}

#[test]
fn the_rust_tutorials_layer_ships() {
    backend::scenario(backend::Setup::default(), |_| tutorial::ship());
}

/// The injected fault refuses the first copy with the status that ROCr gives rows under
/// `HSA_ENABLE_SDMA=0`.
const NO_SDMA: Option<&str> = Some("copy:1");

#[test]
fn a_queue_copies_rows_with_no_sdma_engine() {
    backend::scenario(backend::Setup { inject: NO_SDMA, ..Default::default() }, |runtime| {
        let gpu = doorbell::Device::first(runtime)?;
        let (mut from, mut to) = (gpu.host_buffer::<u32>(6)?, gpu.host_buffer::<u32>(3)?);
        from.write(&[1, 2, 3, 4, 5, 6])?;
        gpu.queue(64)?.copy_rows(&from, &mut to, doorbell::Rows::new(3, 1).source_pitch(2))?;
        assert_eq!(to.to_vec()?, [1, 3, 5]);
        Ok(())
    });
}

#[test]
fn rows_that_were_held_back_are_copied_with_no_sdma_engine() {
    use std::sync::atomic::Ordering::{Acquire, Release};

    use doorbell::{Condition, Deadline, Device, Rows, Runtime, Signal, Transfer};

    backend::scenario(backend::Setup { inject: NO_SDMA, ..Default::default() }, |runtime| {
        let gpu = Device::first(runtime)?;
        let (mut from, to) = (gpu.host_buffer::<u32>(6)?, gpu.host_buffer::<u32>(3)?);
        from.write(&[1, 2, 3, 4, 5, 6])?;
        let (gate, done) = (runtime.create_signal(1)?, runtime.create_signal(1)?);
        let transfer = Transfer::new((from.address(), gpu.agent()), (to.address(), gpu.agent()), 4);
        let rows = Rows::new(3, 4).source_pitch(8);
        // SAFETY: the buffers and the signals outlive the wait.
        unsafe { runtime.copy_rows(transfer, rows, &[gate.handle(); 6], done.handle())? };
        gate.store(0, Release);
        assert_eq!(done.wait(Condition::Less, 1, Deadline::NEVER, Acquire)?, 0);
        assert_eq!(to.to_vec()?, [1, 3, 5]);
        Ok(())
    });
}

/// The safe API cannot make most of these mistakes.
#[test]
fn virtual_memory_calls_fail_as_those_of_rocr_do() {
    use hsa_sys::*;

    /// Every argument of these functions travels as one 64-bit word.
    type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> u32;
    macro_rules! calls {
        ($library:ident: $($name:ident($($argument:expr),*) => $status:ident;)*) => {$(
            let mut words = [$($argument as u64),*].into_iter();
            let [a, b, c, d, e] = std::array::from_fn(|_| words.next().unwrap_or(0));
            // SAFETY: spare arguments are ignored, and each pointer that may be followed is valid.
            let status = unsafe { $library.get::<Function>(stringify!($name)).unwrap()(a, b, c, d, e) };
            assert_eq!(status, $status, "{}", stringify!($name($($argument),*)));
        )*};
    }
    extern "C" fn keep_last(item: u64, last: &mut u64) -> u32 {
        *last = item;
        HSA_STATUS_SUCCESS
    }
    extern "C" fn keep_first(item: u64, first: &mut u64) -> u32 {
        *first = item;
        HSA_STATUS_INFO_BREAK
    }
    const PAGE: u64 = 4096;
    const OK: u32 = HSA_STATUS_SUCCESS;
    const ARGUMENT: u32 = HSA_STATUS_ERROR_INVALID_ARGUMENT;
    const ALLOCATION: u32 = HSA_STATUS_ERROR_INVALID_ALLOCATION;
    const AGENT: u32 = HSA_STATUS_ERROR_INVALID_AGENT;

    backend::scenario(backend::Setup::default(), |runtime| {
        // SAFETY: the library is loaded already.
        let hsa = unsafe { libloading::Library::new(runtime.library().path()) }.unwrap();
        let [mut cpu, mut gpu, mut pool, mut base, mut handle, mut second, mut found] = [0_u64; 7];
        let mut small = 9_u32;
        calls! { hsa:
            hsa_iterate_agents(keep_first as *const (), &raw mut cpu) => HSA_STATUS_INFO_BREAK;
            hsa_iterate_agents(keep_last as *const (), &raw mut gpu) => OK;
            hsa_amd_agent_iterate_memory_pools(gpu, keep_first as *const (), &raw mut pool) => HSA_STATUS_INFO_BREAK;
            hsa_amd_vmem_address_reserve_align(&raw mut base, 4 * PAGE, 0, 1 << 24, 0) => OK;
            hsa_amd_vmem_handle_create(pool, PAGE, 2, 0, &raw mut handle) => ARGUMENT;
            hsa_amd_vmem_handle_create(1, PAGE, 0, 0, &raw mut handle) => ARGUMENT;
            hsa_amd_vmem_handle_create(pool, PAGE, 1, 0, &raw mut handle) => OK;
            hsa_amd_vmem_get_alloc_properties_from_handle(handle, &raw mut found, &raw mut small) => OK;
        }
        assert_eq!((base % (1 << 24), found, small), (0, pool, 1));
        let (grant, to_nobody) = ([1, gpu], [1, 1_u64]);
        calls! { hsa:
            hsa_amd_vmem_get_alloc_properties_from_handle(1, &raw mut found, &raw mut small) => ALLOCATION;
            hsa_amd_vmem_map(base, 2 * PAGE, 0, handle, 0) => ARGUMENT;
            hsa_amd_vmem_map(base, 0, 0, handle, 0) => ARGUMENT;
            hsa_amd_vmem_map(base + 4 * PAGE, PAGE, 0, handle, 0) => ARGUMENT;
            hsa_amd_vmem_map(base, PAGE, 0, 1, 0) => ARGUMENT;
            hsa_amd_vmem_map(base, PAGE, 0, handle, 0) => OK;
            hsa_amd_vmem_map(base, PAGE, 0, handle, 0) => ARGUMENT;
            hsa_amd_vmem_map(base + PAGE, PAGE, 77, handle, 77) => OK;
            hsa_amd_vmem_get_access(base + 9, &raw mut small, gpu) => OK;
        }
        assert_eq!(small, HSA_ACCESS_PERMISSION_NONE);
        calls! { hsa:
            hsa_amd_vmem_set_access(base, PAGE, &raw const to_nobody, 1) => AGENT;
            hsa_amd_vmem_set_access(PAGE, PAGE, &raw const grant, 1) => ARGUMENT;
            hsa_amd_vmem_set_access(base, 0, &raw const grant, 1) => ARGUMENT;
            hsa_amd_vmem_set_access(base, 3 * PAGE, &raw const grant, 1) => ALLOCATION;
            hsa_amd_vmem_set_access(base, 2 * PAGE, &raw const grant, 1) => OK;
            hsa_amd_vmem_get_access(base + PAGE + 9, &raw mut small, gpu) => OK;
        }
        assert_eq!(small, HSA_ACCESS_PERMISSION_RO);
        calls! { hsa:
            hsa_amd_vmem_get_access(base, &raw mut small, cpu) => AGENT;
            hsa_amd_vmem_get_access(base + 2 * PAGE, &raw mut small, gpu) => ALLOCATION;
            hsa_amd_vmem_retain_alloc_handle(&raw mut second, base + 8) => ALLOCATION;
            hsa_amd_vmem_retain_alloc_handle(&raw mut second, base) => OK;
            hsa_amd_vmem_handle_release(handle) => OK;
            hsa_amd_vmem_handle_release(second) => OK;
            hsa_amd_vmem_handle_release(handle) => ALLOCATION;
            hsa_amd_vmem_address_free(base + PAGE, 4 * PAGE) => ALLOCATION;
            hsa_amd_vmem_address_free(base, PAGE) => ARGUMENT;
            hsa_amd_vmem_address_free(base, 4 * PAGE) => HSA_STATUS_ERROR_RESOURCE_FREE;
            hsa_amd_vmem_unmap(base, 0) => ARGUMENT;
            hsa_amd_vmem_unmap(base, PAGE / 2) => ALLOCATION;
            hsa_amd_vmem_unmap(base, 3 * PAGE) => ALLOCATION;
            hsa_amd_vmem_unmap(base, 2 * PAGE) => OK;
            hsa_amd_vmem_get_access(base, &raw mut small, gpu) => ALLOCATION;
            hsa_amd_vmem_address_free(base, 4 * PAGE) => OK;
            hsa_amd_vmem_address_free(base, 4 * PAGE) => ALLOCATION;
        }
        Ok(())
    });
}
