#!/bin/sh
# Runs the client programs on HIP 6, and Triton's kernels, for gfx90a and gfx942.
#
# Usage: hip6.sh DOORBELL PREFIX PYTHON OUT
#   DOORBELL  the command
#   PREFIX    a conda environment with hip-runtime-amd=6.3.3, rocr-runtime=6.3.3, rocm-comgr and
#             rocm-device-libs
#   PYTHON    an interpreter with triton==3.9.0 and numpy
#   OUT       a folder for what is built; a program there is rebuilt when its source is newer
# It also needs clang-19 and lld-19. LEVELS chooses the optimisations (default: "-O2 -O0").
set -eu
[ $# -eq 4 ] || { sed -n '4,10s/^# //p' "$0" >&2; exit 2; }
doorbell=$1 prefix=$2 python=$3 out=$4
here=$(dirname "$0")
clean='; no findings$'
failures=0

# conda ships no HIP headers, and Triton's wheel does.
wheel=$("$python" -c 'import importlib.util as u; print(u.find_spec("triton").submodule_search_locations[0])')
mkdir -p "$out/include"
ln -sfn "$wheel/backends/amd/include/hip" "$out/include/hip"

# build NAME TARGET FLAGS...
build() {
    source=$here/$1.hip program=$out/$1-$2$3 architecture=$2
    shift 2
    [ "$program" -nt "$source" ] && return
    clang++-19 "$@" -x hip --offload-arch="$architecture" --rocm-path=/usr -I"$out/include" \
        --rocm-device-lib-path="$prefix/lib/amdgcn/bitcode" -c "$source" -o "$program.o"
    clang++-19 "$program.o" -o "$program" -L"$prefix/lib" -lamdhip64 -Wl,-rpath,"$prefix/lib"
}

# expect STATUS PATTERN COMMAND...
expect() {
    wanted=$1 text=$2 status=0
    shift 2
    "$doorbell" run --device "$target" --gpus 2 --timeout 300 --require-dispatch ${options:-} -- "$@" >"$out/log" 2>&1 || status=$?
    if [ "$status" -eq "$wanted" ] && grep -qE "$text" "$out/log"; then
        echo "ok: $target $*"
    else
        echo "FAILED with status $status: $target $*"
        cat "$out/log"
        failures=$((failures + 1))
    fi
}

for target in gfx90a gfx942; do
    expect 0 "$clean" env TRITON_LIBHIP_PATH="$prefix/lib/libamdhip64.so" \
        TRITON_CACHE_DIR="$out/triton" sh -c 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"' \
        "$prefix/lib/libstdc++.so.6" "$python" "$here/triton_kernels.py"
    build unified $target -O2 -g
    expect 0 "$clean" env HSA_XNACK=1 "$program"
    build kernels $target -O2 -g
    expect 0 'known faults? of ROCm' "$program"
    options=--show-known
    expect 0 '^warning.global-race.: in .__amd_rocclr_initHeap' "$program"
    options=
    for level in ${LEVELS:--O2 -O0}; do
        for name in vadd memory kernels streams textures; do
            build $name $target $level -g
            expect 0 "$clean" "$program"
            [ $name != kernels ] || expect 134 'work-group .1,0,0., lane 5' "$program" fail
        done
        build host $target $level -g
        for case in $("$doorbell" run --device "$target" -- "$program" 2>/dev/null); do
            [ -z "${case#*:}" ] || expect 66 "^error.${case#*:}.:" "$program" "${case%:*}"
            expect 0 "$clean" "$program" "${case%:*}" fixed
        done
        build device $target $level -g
        for case in $("$doorbell" run --device "$target" -- "$program" 2>/dev/null); do
            name=${case%%:*} kind=${case##*:}
            case $case in
                *:error:*) expect 66 "^error.$kind.:" "$program" "$name" ;;
                *:warning:*) expect 0 "^warning.$kind.:" "$program" "$name" ;;
            esac
            expect 0 "$clean" "$program" "$name" fixed
        done
        build mistakes $target $level -g
        for case in event:missing-dependency barrier:lds-race bounds:kernel-out-of-bounds; do
            expect 66 "^error.${case#*:}.:" "$program" "${case%:*}"
            expect 0 "$clean" "$program" "${case%:*}" fixed
        done
    done
done
[ "$failures" -eq 0 ]
