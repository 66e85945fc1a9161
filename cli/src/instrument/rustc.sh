#!/bin/sh
# Cargo's RUSTC_WRAPPER under `doorbell instrument`.
here=$(dirname "$0")
compiler=$1
shift
run() {
    exec ${DOORBELL_RUSTC_WRAPPER:+"$DOORBELL_RUSTC_WRAPPER"} "$compiler" "$@"
}

case " $* " in
*" --target "*) ;;
# A build script or a macro, which runs inside the build. Any C that it links has hooks all the same.
*) run "$@" "-Clink-arg=$DOORBELL_HOOKS" ;;
esac
# Link-time optimisation would take the standard library from its bitcode, which has no hooks.
set -- -Cdebuginfo=line-tables-only "$@" --sysroot "$here" --cfg doorbell_instrumented -Cstrip=none -Clto=off
set -- "$@" "-Cpasses=forceattrs tsan" -Cllvm-args=-force-attribute=sanitize_thread -Cllvm-args=-tsan-distinguish-volatile
case " $* " in
# These serve the hooks and read the call stacks, so they must be fast. Their atomics still need
# hooks, since other crates borrow their copies of generic code, such as an `Arc`'s destructor.
*" --crate-name doorbell_host "* | *" --crate-name backtrace "*)
    run "$@" -Copt-level=2 -Cllvm-args=-tsan-instrument-memory-accesses=0 \
        -Cllvm-args=-tsan-instrument-memintrinsics=0 -Cllvm-args=-tsan-instrument-func-entry-exit=0 ;;
*) run "$@" ;;
esac
