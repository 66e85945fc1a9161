#!/bin/sh
# Rebuilds the committed code objects. Needs clang-19, clang-tools-19, lld-19, clang-22 and lld-22.
set -eu
cd "$(dirname "$0")"
clang=${CLANG:-clang-19}
resources=$("$clang" -print-resource-dir)

# compile OUTPUT SOURCE PROCESSOR CODE_OBJECT_VERSION [FLAGS]
compile() {
    output=$1 source=$2 processor=$3 version=$4
    shift 4
    "$clang" -x cl -target amdgcn-amd-amdhsa -mcpu="$processor" -nogpulib -O2 \
        -mcode-object-version="$version" -g -ffile-prefix-map="$PWD"=. -fdebug-compilation-dir=. \
        -fdebug-prefix-map="$resources"=clang -cl-kernel-arg-info "$@" "$source" -o "$output"
    chmod a-x "$output"
}

# OpenCL 2.0 allows partial work-groups and program-scope variables; clang hides the latter by default.
basic() { compile "$1" basic.cl "$2" "$3" -cl-std=CL2.0 -fvisibility=protected; }

for processor in gfx90a gfx942; do
    compile "bench.$processor.hsaco" bench.cl "$processor" 5
    compile "wide.$processor.hsaco" wide.cl "$processor" 5 -g0
    compile "services.$processor.hsaco" services.cl "$processor" 5 -cl-std=CL2.0
    compile "print_buffer.$processor.hsaco" print_buffer.cl "$processor" 5 -cl-std=CL2.0
    basic "basic.$processor.hsaco" "$processor" 5
done
for processor in gfx906 gfx908 gfx950 gfx1030 gfx1100 gfx1151 gfx1201; do
    (clang=clang-22 && compile "bench.$processor.hsaco" bench.cl "$processor" 5 -g0 -w)
done
for processor in gfx10-3-generic gfx11-generic gfx12-generic; do
    (clang=clang-22 && compile "bench.$processor.hsaco" bench.cl "$processor" 6 -g0 -w)
done
basic basic.gfx1100.hsaco gfx1100 5
basic basic.gfx90a.v4.hsaco gfx90a 4
basic basic.gfx90a.v6.hsaco gfx90a 6
compile uniform.gfx90a.hsaco uniform.cl gfx90a 5 -cl-uniform-work-group-size
compile uniform.gfx90a.v4.hsaco uniform.cl gfx90a 4 -cl-uniform-work-group-size
compile sample.gfx90a.hsaco sample.cl gfx90a 5

"$clang" -x hip --cuda-device-only --no-gpu-bundle-output --offload-arch=gfx90a -nogpulib -nogpuinc -O2 \
    -mprintf-kind=buffered -cuid=0 -c print_buffer.hip -o print_buffer.hip.hsaco
chmod a-x print_buffer.hip.hsaco
compile hazards.gfx90a.hsaco hazards.cl gfx90a 5 -cl-std=CL2.0
clang-offload-bundler-19 --type=o --compress --output=basic.bundle \
    --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx90a,hipv4-amdgcn-amd-amdhsa--gfx942 \
    --input=/dev/null --input=basic.gfx90a.hsaco --input=basic.gfx942.hsaco

# bundle SOURCE PROCESSOR...: SOURCE.cl for each, as version 4, which every supported ROCr loads.
bundle() {
    stem=$1 parts=$(mktemp -d) inputs=--input=/dev/null targets=host-x86_64-unknown-linux-gnu
    shift
    for processor; do
        "$clang" -x cl -target amdgcn-amd-amdhsa -mcpu="$processor" -nogpulib -O2 \
            -mcode-object-version=4 "$stem.cl" -o "$parts/$processor"
        inputs="$inputs --input=$parts/$processor" targets=$targets,hipv4-amdgcn-amd-amdhsa--$processor
    done
    clang-offload-bundler-19 --type=o --compress --output="$stem.bundle" --targets="$targets" $inputs
    rm -r "$parts"
}
bundle ../../src/owned/services/set_barrier gfx900 gfx902 gfx904 gfx906 gfx908 gfx909 gfx90a gfx90c \
    gfx1010 gfx1011 gfx1012 gfx1013 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036
bundle ../../examples/network/dense gfx90a gfx942 gfx1030 gfx1100
