#!/bin/sh
# Rebuilds the committed code objects. Needs clang-19 and lld-19.
set -eu
cd "$(dirname "$0")"

# compile SOURCE PROCESSOR OPTIMISATION
compile() {
    "${CLANG:-clang-19}" -x cl -cl-std=CL2.0 -target amdgcn-amd-amdhsa -mcpu="$2" -nogpulib "-$3" \
        "$1.cl" -o "$1.$2.$3.hsaco"
    chmod a-x "$1.$2.$3.hsaco"
}

for processor in gfx90a gfx942; do
    compile instructions "$processor" O2
    compile features "$processor" O2
    compile hazards "$processor" O2
done
compile features gfx90a O0
compile hazards gfx90a O0
