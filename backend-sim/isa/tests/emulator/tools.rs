//! Runs the compilers that the ignored tests need.

use std::io::Write;
use std::process::{Command, Output, Stdio};

pub(crate) fn run_tool(program: &str, arguments: &[&str], input: &[u8]) -> Output {
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| panic!("{program}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    })
}

/// Compiles `source` into the file `output`.
pub(crate) fn clang(arguments: &[&str], source: &str, output: &std::path::Path) {
    let arguments = [arguments, &["-w", "-", "-o", output.to_str().unwrap()]].concat();
    let result = run_tool("clang-22", &arguments, source.as_bytes());
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
}

/// Compiles `source` to a code object.
pub(crate) fn code_object(processor: &str, arguments: &[&str], source: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("kernel.hsaco");
    let processor = format!("-mcpu={processor}");
    clang(
        &[&["-target", "amdgcn-amd-amdhsa", &processor, "-nogpulib"], arguments].concat(),
        source,
        &output,
    );
    std::fs::read(output).unwrap()
}
