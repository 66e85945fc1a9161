#!/bin/sh
# Rebuilds the committed code objects. Needs clang-19 and lld-19.
set -eu
cd "$(dirname "$0")"

# compile SOURCE PROCESSOR OPTIMISATION [FLAGS]
compile() {
    source=$1 processor=$2 level=$3
    shift 3
    "${CLANG:-clang-19}" -x cl -cl-std=CL2.0 -target amdgcn-amd-amdhsa -mcpu="$processor" -nogpulib \
        "-$level" "$@" "$source.cl" -o "$source.$processor.$level.hsaco"
    chmod a-x "$source.$processor.$level.hsaco"
}

for processor in gfx90a gfx942; do
    compile instructions "$processor" O2
    compile features "$processor" O2
    compile hazards "$processor" O2
    compile preload "$processor" O2 -mllvm -amdgpu-kernarg-preload-count=16
done
compile features gfx90a O0
compile hazards gfx90a O0
