#!/bin/sh
# Rebuilds the committed code objects. Needs clang and lld, in versions 19 and 22.
set -eu
cd "$(dirname "$0")"

# clang 22 also compiles each kernel as a function, and warns of that copy's LDS.
drop_copies="-w -mllvm -amdgpu-internalize-symbols"

# compile SOURCE PROCESSOR OPTIMISATION [FLAGS]
compile() {
    source=$1 processor=$2 level=$3
    shift 3
    output=$source.$processor.$level.hsaco lanes=64 clang="clang-22 $drop_copies"
    case $processor in
        gfx90a | gfx942) clang=clang-19 ;;
        gfx1*) lanes=32 ;;
    esac
    $clang -x cl -cl-std=CL2.0 -target amdgcn-amd-amdhsa -mcpu="$processor" -nogpulib \
        "-$level" -DLANES=$lanes "$@" "$source.cl" -o "$output"
    chmod a-x "$output"
}

for processor in gfx90a gfx942 gfx1030 gfx1100 gfx1201; do
    compile features "$processor" O2
    compile hazards "$processor" O2
done
for processor in gfx1030 gfx1100 gfx1201; do
    compile rdna "$processor" O2
done
compile scripted gfx90a O2
compile scripted gfx1100 O2
compile features gfx90a O0
compile hazards gfx90a O0
for processor in gfx90a gfx942; do
    compile instructions "$processor" O2
    compile preload "$processor" O2 -mllvm -amdgpu-kernarg-preload-count=16
done
