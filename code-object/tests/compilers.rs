//! Files made on the spot by real compilers.

use std::process::Command;

use doorbell_code_object::{CodeObject, extract};

fn compile(compiler: &str, file: &str, source: &str, flags: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(file), source).unwrap();
    let mut command = Command::new(compiler);
    command.current_dir(&folder).args(flags.split(' ')).args([file, "-o", "out"]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    std::fs::read(folder.path().join("out")).unwrap()
}

fn opencl(flags: &str) -> CodeObject {
    let flags = format!("-target amdgcn-amd-amdhsa -nogpulib -cl-no-stdinc {flags}");
    let source = "__kernel void k(__global int *p) { *p = 1; }";
    CodeObject::parse(&compile("clang-19", "k.cl", source, &flags)).unwrap()
}

#[test]
#[ignore = "needs clang-19 and lld-19"]
fn elf_flags_name_the_target_that_clang_was_given() {
    let targets = "gfx803 gfx900:xnack+ gfx906:sramecc- gfx908 gfx90a:sramecc+:xnack- gfx90c gfx942 \
        gfx1010 gfx1030 gfx1036 gfx1103 gfx1151 gfx1201 gfx9-generic gfx10-3-generic gfx12-generic";
    for target in targets.split_whitespace() {
        let object = opencl(&format!("-mcode-object-version=6 -mcpu={target}"));
        assert_eq!(object.target().to_string(), target);
    }
}

#[test]
#[ignore = "needs clang-19 and lld-19"]
fn a_stripped_object_has_kernels_and_no_loader_symbols() {
    let object = opencl("-mcpu=gfx90a -Wl,-s");
    assert_eq!((object.kernels().len(), object.symbols().len()), (1, 0));
}

#[test]
#[ignore = "needs clang-19 and lld-19"]
fn compressed_debug_sections_are_read() {
    for method in ["zlib", "zstd"] {
        let object = opencl(&format!("-mcpu=gfx90a -g -Wl,--compress-debug-sections={method}"));
        assert_eq!(object.locate(object.kernels()[0].entry_offset())[0].line, Some(1));
    }
}

#[test]
#[ignore = "needs hipcc"]
fn a_hip_program_gives_one_object_for_each_target() {
    let source =
        "#include <hip/hip_runtime.h>\n__global__ void k(int *p) { *p = 1; }\nint main() {}";
    let flags = "--offload-arch=gfx908 --offload-arch=gfx90a";
    let objects = extract(&compile("hipcc", "k.hip", source, flags)).unwrap();
    let found: Vec<_> =
        objects.iter().map(|o| (o.target().processor(), &*o.kernels()[0].name)).collect();
    assert_eq!(found, [("gfx908", "_Z1kPi"), ("gfx90a", "_Z1kPi")]);
}

#[test]
#[ignore = "needs clang-19, libomp-19-dev and rocm-device-libs"]
fn an_openmp_program_gives_its_image() {
    let source = "int main() { int x;\n#pragma omp target map(from: x)\nx = 0;\nreturn x; }";
    let flags = "-O1 -fopenmp --offload-arch=gfx90a --rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode";
    let objects = extract(&compile("clang-19", "k.c", source, flags)).unwrap();
    assert_eq!(objects.len(), 1);
    assert!(objects[0].kernels()[0].name.starts_with("__omp_offloading_"));
}
