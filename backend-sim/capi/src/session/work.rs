//! Tells the program's work from its runtime's.
//!
//! A kernel is the runtime's if its name is one that the runtime reserves, however it was launched.
//! HIP makes one copy with a kernel, with the CPU, or with any number of transfers, so its tracer
//! counts the copies that the program asked for. Without a tracer, as under OpenCL, each transfer
//! and each launch of a copying kernel counts as one.

use std::collections::BTreeMap;

use doorbell_sim::report::Report;

use crate::clients;

/// A report of all the work so far. `traced_copies` is the count of HIP's tracer, if there is one.
pub(super) fn apart(
    dispatches: BTreeMap<String, u64>,
    transfers: u64,
    traced_copies: Option<u64>,
) -> Report {
    let mut work = Report::new();
    (work.runtime_dispatches, work.dispatches) = dispatches
        .into_iter()
        .partition(|(kernel, _)| doorbell_sim::internal::is_runtime_kernel(kernel));
    let copying = work.runtime_dispatches.iter().filter(|it| clients::is_copy_kernel(it.0));
    (work.copies, work.runtime_copies) = match traced_copies {
        Some(copies) => (copies, transfers),
        None => (transfers + copying.map(|it| it.1).sum::<u64>(), 0),
    };
    work
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_tracer_a_copying_kernel_is_a_copy_and_no_dispatch() {
        let kernels = [("__amd_rocclr_copyBufferAligned", 2), ("__amd_rocclr_fillBuffer", 1)];
        let kernels = BTreeMap::from(kernels.map(|(name, count)| (name.to_owned(), count)));
        let mut all = kernels.clone();
        all.insert("copyBuffer".into(), 5);
        let work = apart(all, 3, None);
        assert_eq!(Vec::from_iter(work.dispatches), [("copyBuffer".into(), 5)]);
        assert_eq!((work.runtime_dispatches, work.copies, work.runtime_copies), (kernels, 5, 0));
    }
}
