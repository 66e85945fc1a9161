//! What a program's author calls its kernels.

use doorbell::code_object::demangle;

/// The place in the source that a kernel was made from, if it is one of OpenMP's.
pub fn target_region(kernel: &str) -> Option<String> {
    // LLVM names a region `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE`, and GCC `FUNCTION._omp_fn.N`.
    if let Some((function, _)) = kernel.split_once("._omp_fn.") {
        return Some(format!("a target region in `{}`", demangle(function)));
    }
    let (function, line) =
        kernel.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
    let line: u32 = line.split('_').next()?.parse().ok()?;
    Some(format!("the target region in `{}` at line {line}", demangle(function)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_go_by_function_and_line() {
        let kernels = ["__omp_offloading_fe00_1a2b__Z6my_logPi_l12_1", "solve._omp_fn.0", "k"];
        let expected = [
            Some("the target region in `my_log(int*)` at line 12"),
            Some("a target region in `solve`"),
            None,
        ];
        assert_eq!(kernels.map(target_region), expected.map(|it| it.map(String::from)));
    }
}
