//! What to do about a finding, in terms of HIP's calls or OpenMP's clauses.

use doorbell_sim::internal::target_region;
use doorbell_sim::{Finding, Hazard};

/// Advice for a program that `uses_hip` or does not.
pub(crate) fn add(finding: &mut Finding, uses_hip: bool) {
    let is_openmp = finding.kernel.as_deref().and_then(target_region).is_some();
    let advice = |applies: bool, table: fn(Hazard) -> Option<&'static str>| {
        table(finding.hazard).filter(|_| applies).map(str::to_owned)
    };
    let (openmp, hip) = (advice(is_openmp, for_openmp), advice(uses_hip, for_hip));
    finding.advice = openmp.or(finding.advice.take()).or(hip);
}

fn for_hip(hazard: Hazard) -> Option<&'static str> {
    Some(match hazard {
        Hazard::MissingDependency => {
            "Put both on one stream, or call hipEventRecord after the first and hipStreamWaitEvent before the second."
        }
        Hazard::HostAccessInFlight => {
            "Call hipStreamSynchronize or hipEventSynchronize before the host touches it, or give the host a second buffer."
        }
        Hazard::MissingAllowAccess => {
            "For another device's memory, call hipSetDevice or hipDeviceEnablePeerAccess. For the host's, \
             use hipHostMalloc, or hipHostRegister and hipHostGetDevicePointer."
        }
        Hazard::HostAccessToDeviceMemory => {
            "Copy it to the host with hipMemcpy, or allocate it with hipMallocManaged."
        }
        Hazard::MemoryFreedInFlight => {
            "Wait for the work before the host frees or unregisters its memory. Call hipFreeAsync on the stream that uses the block last, or after a hipStreamWaitEvent for that."
        }
        _ => return None,
    })
}

fn for_openmp(hazard: Hazard) -> Option<&'static str> {
    Some(match hazard {
        Hazard::UninitialisedRead => {
            "If the region reads a mapped variable, use map(to:) or map(tofrom:): map(from:) and map(alloc:) copy nothing in."
        }
        Hazard::KernelOutOfBounds => {
            "Check that each array section in map, as in a[0:n], covers every element that the region uses."
        }
        Hazard::MissingAllowAccess => {
            "Map what the pointer points to, as in map(p[0:n]). Mapping a pointer or a struct does not map what it points to."
        }
        Hazard::MemoryFreedInFlight => {
            "Keep the data mapped until the last region that uses it has ended."
        }
        Hazard::MissingDependency => "Order the two with depend clauses or a taskwait.",
        Hazard::GlobalRace => "Use a reduction clause or omp atomic, or make the variable private.",
        _ => return None,
    })
}
