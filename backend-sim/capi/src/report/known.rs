//! Faults in ROCm itself, which are counted and not reported.

use std::fs;
use std::sync::OnceLock;

use doorbell_sim::internal::Detail;
use doorbell_sim::{Finding, Hazard};

/// A fault of ROCm's, for which the program is not to blame.
pub(crate) struct Known {
    hazard: Hazard,
    /// How the kernel's name starts.
    kernel: &'static str,
    /// How the name of the function that holds one of the accesses starts, unless it may be any.
    function: Option<&'static str>,
    detail: Option<Detail>,
    pub(crate) description: &'static str,
}

const KNOWN: [Known; 7] = [
    Known {
        hazard: Hazard::GlobalRace,
        kernel: "__amd_rocclr_initHeap",
        function: None,
        detail: None,
        description: "HIP 6.0 to 6.3 set up the device heap with a kernel in which one wave fills in a header \
            while the others clear it. ROCm 6.4 adds the barrier",
    },
    Known {
        hazard: Hazard::GridLimits,
        kernel: "__amd_rocclr_",
        function: None,
        detail: Some(Detail::WorkGroupLimit(256)),
        description: "HIP 6.0 to 7.2 compile their copy kernel for 256 work-items and launch it with more, \
            which it does not mind",
    },
    Known {
        hazard: Hazard::MissingWaitcnt,
        kernel: "Cijk_",
        function: None,
        detail: Some(Detail::ReadsAccumulator),
        description: "rocBLAS 7.2's dgemm kernels zero their sums with reads of LDS, and do not wait for those \
            when alpha or K is 0. Dozens of instructions lie between",
    },
    Known {
        hazard: Hazard::MissingWaitStates,
        kernel: "Cijk_",
        function: None,
        detail: None,
        description: "rocBLAS 7.2's kernels for gfx1151 have waves of 64, and read a lane mask that they have just \
            overwritten with none of the waits that LLVM 22 puts there",
    },
    Known {
        hazard: Hazard::LdsRace,
        kernel: "ncclDevKernel",
        // Collective 5 is SendRecv.
        function: Some("RunWorkBatch<(ncclFunc_t)5,"),
        detail: None,
        description: "RCCL 7.2 has several lanes of a 64-lane wave make one update as it sets up its sends and receives",
    },
    Known {
        hazard: Hazard::LdsRace,
        kernel: "ncclDevKernel",
        function: Some("profiler"),
        detail: None,
        description: "RCCL 7.2's profiler reads a batch of work while other waves load the next",
    },
    Known {
        hazard: Hazard::MissingDependency,
        kernel: "",
        function: None,
        detail: Some(Detail::BrokenPromise),
        description: "HIP 5.7 to 7.2 can start a graph's side branches before the earlier work of its stream \
            has ended, and the results are then wrong. Give the graph a single first node",
    },
];

/// The known fault that a finding shows. A kernel of the program's own may have any name, so this
/// holds only in a process that has ROCm's runtime for HIP or OpenCL.
pub(crate) fn known_fault(finding: &Finding) -> Option<&'static Known> {
    let kernel = finding.kernel.as_deref().unwrap_or_default();
    let is_in = |function: &str| {
        let mut innermost =
            finding.labels.iter().filter_map(|it| it.frames.first()?.function.as_ref());
        innermost.any(|it| it.starts_with(function))
    };
    let shows = |it: &&Known| {
        (it.hazard, it.detail) == (finding.hazard, finding.detail)
            && kernel.starts_with(it.kernel)
            && it.function.is_none_or(is_in)
            // The waits whose lack is an error are not known to be missing anywhere.
            && !(it.hazard == Hazard::MissingWaitStates && finding.is_error())
    };
    let has_runtime = || {
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        ["/libamdhip64", "/libamdocl64"]
            .iter()
            .any(|it| String::from_utf8_lossy(&maps).contains(it))
    };
    static HAS_RUNTIME: OnceLock<bool> = OnceLock::new();
    KNOWN.iter().find(shows).filter(|_| *HAS_RUNTIME.get_or_init(has_runtime))
}
