//! Findings in the words of an OpenMP program. Kinds, kernels and frames stay, so suppressions still match.

use doorbell_sim::{Finding, Hazard};

pub(crate) fn reword(finding: &mut Finding) {
    let labels = finding.labels.iter_mut().map(|label| &mut label.text);
    let mut is_openmp = false;
    for text in [&mut finding.message].into_iter().chain(labels).chain(&mut finding.notes) {
        while let Some(reworded) = with_first_region_named(text) {
            (*text, is_openmp) = (reworded, true);
        }
    }
    if let Some(advice) = advice(finding.hazard).filter(|_| is_openmp) {
        finding.advice = Some(advice.to_owned());
    }
}

fn with_first_region_named(text: &str) -> Option<String> {
    let (kernel, region) = text.split('`').find_map(|it| Some((it, region(it)?)))?;
    let (before, after) = text.split_once(&format!("`{kernel}`"))?;
    let unqueued = after.strip_prefix(" (packet ").and_then(|it| it.split_once(')'));
    Some(format!("{before}{region}{}", unqueued.map_or(after, |it| it.1)))
}

/// LLVM names a region `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE`, and GCC `FUNCTION._omp_fn.N`.
fn region(kernel: &str) -> Option<String> {
    let demangle = doorbell::code_object::demangle;
    if let Some((function, _)) = kernel.split_once("._omp_fn.") {
        return Some(format!("a target region in `{}`", demangle(function)));
    }
    let (function, line) =
        kernel.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
    let line: u32 = line.split('_').next()?.parse().ok()?;
    Some(format!("the target region in `{}` at line {line}", demangle(function)))
}

fn advice(hazard: Hazard) -> Option<&'static str> {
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

#[cfg(test)]
mod tests {
    use doorbell_sim::Severity;

    use super::*;

    #[test]
    fn regions_go_by_function_and_line() {
        let message = "`__omp_offloading_fe00_1a2b__Z6my_logPi_l12_1` (packet 3 of queue 0) and `solve._omp_fn.0`, not `k`";
        let mut finding = Finding::new(Hazard::UninitialisedRead, Severity::Error, message);
        reword(&mut finding);
        assert_eq!(
            finding.message,
            "the target region in `my_log(int*)` at line 12 and a target region in `solve`, not `k`"
        );
        assert!(finding.advice.unwrap().contains("map(to:)"));
    }
}
