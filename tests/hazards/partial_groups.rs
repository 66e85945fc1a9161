//! Kernels that expect whole work-groups, as HIP's do, on grids that do not divide.

use std::process::Command;

use doorbell::{Device, ErrorKind, Grid, Result};
use doorbell_sim::{Hazard, Sim};

const V4: &[u8] = include_bytes!("../kernels/uniform.gfx90a.v4.hsaco");
const V5: &[u8] = include_bytes!("../kernels/uniform.gfx90a.hsaco");

/// Runs a kernel that should add 1 to each of `n` elements. Returns how many are wrong, and whether
/// there was a warning.
fn run(code: &[u8], kernel: &str, grid: Grid, n: usize) -> Result<(usize, bool)> {
    let sim = Sim::new();
    let gpu = Device::first(&sim)?;
    let kernel = gpu.load(code)?.kernel(kernel)?;
    let mut x = gpu.upload(&vec![0_u32; n])?;
    // SAFETY: each of these kernels stays below `n`.
    unsafe { gpu.queue(64)?.dispatch(&kernel, grid, (&mut x, n as u64))? };
    let wrong = x.to_vec()?.into_iter().filter(|&value| value != 1).count();
    let found = sim.take_findings();
    let warning = found.iter().find(|it| it.hazard == Hazard::PartialWorkGroup);
    assert!(warning.is_none_or(|it| !it.is_error() && it.to_string().contains(file!())));
    assert!(wrong > 0 || found.len() == usize::from(warning.is_some()), "{found:#?}");
    Ok((wrong, warning.is_some()))
}

/// By default a grid-stride kernel is right, and with a work-group that does not divide it is refused.
fn is_right_or_refused(code: &[u8], kernel: &str) -> Result<()> {
    for items in [1, 255, 257, 900, 960, 1000, 1024] {
        for n in [items, 2000] {
            assert_eq!(run(code, kernel, Grid::linear(items), n)?, (0, false), "{items}, {n}");
        }
    }
    let uneven = Grid::linear(900).workgroup([256]);
    assert_eq!(run(code, kernel, uneven, 900).unwrap_err().kind(), ErrorKind::InvalidGrid);
    assert_eq!(run(code, kernel, uneven.whole_workgroups(), 2000)?, (0, false));
    Ok(())
}

#[test]
fn a_grid_stride_kernel_is_right_or_refused() -> Result<()> {
    is_right_or_refused(V4, "stride_by_packet")?;
    is_right_or_refused(V5, "stride_by_packet")?;
    is_right_or_refused(V5, "stride")
}

#[test]
#[ignore = "needs hipcc"]
fn so_is_one_from_hipcc_in_each_version_of_code_object() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [source, code] = ["stride.hip", "stride.hsaco"].map(|name| folder.path().join(name));
    let text = r#"#include <hip/hip_runtime.h>
        extern "C" __global__ void stride(unsigned *x, size_t n) {
          for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) x[i]++;
        }
        // Adds 1 to each element of a work-group whose reduction counts its elements rightly.
        __device__ __forceinline__ void count(unsigned *x, size_t n, unsigned *sums, unsigned size) {
          size_t first = blockIdx.x * size, i = first + threadIdx.x;
          sums[threadIdx.x] = i < n;
          __syncthreads();
          for (unsigned half = size / 2; half; half /= 2) {
            if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
            __syncthreads();
          }
          if (i < n) x[i] += sums[0] == (n - first < size ? n - first : size);
        }
        __shared__ unsigned fixed[256];
        extern __shared__ unsigned dynamic[];
        extern "C" __global__ void by_size(unsigned *x, size_t n) { count(x, n, fixed, blockDim.x); }
        extern "C" __global__ void by_constant(unsigned *x, size_t n) { count(x, n, fixed, 256); }
        extern "C" __global__ void in_dynamic(unsigned *x, size_t n) { count(x, n, dynamic, 256); }"#;
    std::fs::write(&source, text).unwrap();
    for version in 3..=5 {
        let mut hipcc = Command::new("hipcc");
        hipcc.args(["--genco", "--offload-arch=gfx90a:xnack-", "-O2", "-o"]).args([&code, &source]);
        assert!(hipcc.arg(format!("-mcode-object-version={version}")).status().unwrap().success());
        let code = std::fs::read(&code).unwrap();
        is_right_or_refused(&code, "stride")?;
        for (kernel, bytes) in [("by_size", 0), ("by_constant", 0), ("in_dynamic", 1024)] {
            let grid = Grid::linear(900).group_memory(bytes);
            let refusal = run(&code, kernel, grid, 900).map_err(|error| error.kind());
            assert_eq!(refusal, Err(ErrorKind::InvalidGrid), "{kernel} in v{version}");
            let rounded = run(&code, kernel, grid.whole_workgroups(), 900)?;
            assert_eq!(rounded, (0, false), "{kernel} in v{version}");
        }
    }
    Ok(())
}

#[test]
fn the_default_work_group_divides_each_axis_and_keeps_whole_waves_if_it_can() -> Result<()> {
    let sim = Sim::new();
    let gpu = Device::first(&sim)?;
    let (queue, kernel) = (gpu.queue(64)?, gpu.load(V4)?.kernel("stride_by_packet")?);
    for (size, expected) in [
        ([900, 1, 1], [225, 1, 1]),
        ([960, 1, 1], [64, 1, 1]),
        ([257, 1, 1], [1, 1, 1]),
        ([30, 50, 1], [15, 10, 1]),
    ] {
        // SAFETY: with no elements, the kernel touches nothing.
        unsafe { queue.dispatch(&kernel, Grid::new(size), (gpu.buffer::<u32>(1)?, 0_u64))? }
            .wait()?;
        let packet = sim.dispatches().pop().unwrap().packet;
        assert_eq!(
            (packet.grid_size.map(|it| it as usize), packet.workgroup_size),
            (size, expected)
        );
    }
    Ok(())
}

#[test]
fn a_kernel_with_group_memory_gets_no_other_work_group() {
    for code in [V4, V5] {
        let ran = run(code, "stride_by_packet", Grid::linear(900).group_memory(1024), 900);
        assert_eq!(ran.unwrap_err().kind(), ErrorKind::InvalidGrid);
    }
}

#[test]
fn a_partial_work_group_that_is_asked_for_is_counted_and_warned_of() -> Result<()> {
    let grid = Grid::linear(1000).partial_workgroups();
    assert_eq!(run(V5, "stride", grid, 1000)?, (0, true));
    // The 24 work-items that the last work-group lacks leave their elements out.
    assert_eq!(run(V5, "stride", grid, 2000)?, (24, true));
    assert_eq!(run(V5, "stride_by_packet", grid, 1000)?, (232, true));
    Ok(())
}

#[test]
fn a_kernel_that_never_reads_its_grids_size_is_quiet() -> Result<()> {
    assert_eq!(run(V5, "guarded", Grid::linear(1000).partial_workgroups(), 1000)?, (0, false));
    Ok(())
}
