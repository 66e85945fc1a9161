//! Links the `doorbell-hsa` and `doorbell-kfd` targets as shared libraries.
//!
//! `cargo install` delivers only `[[bin]]` targets, so a library has to pose as one.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

/// The names that stand in for libc's, and so must have no version.
const UNVERSIONED: &str = "sigaction signal __sysv_signal open open64 __open_2 __open64_2 openat openat64 \
    fopen fopen64 opendir scandir access faccessat stat stat64 lstat lstat64 fstatat fstatat64 statx __xstat \
    __xstat64 readlink realpath __realpath_chk _exit _Exit execve execv execvp execvpe execl execlp execle \
    fexecve execveat";

/// The same, for a seed's virtual time.
const FOR_TIME: &str = "sched_yield sleep usleep nanosleep clock_nanosleep clock_gettime gettimeofday time \
    timespec_get poll ppoll select pselect epoll_wait epoll_pwait";

/// The same for the heap. The library's calls to any other of its own symbols are bound as it is
/// linked, but its blocks must go back to whichever allocator gave them, which may be the program's.
const REPLACEABLE: &str = "malloc calloc realloc reallocarray memalign posix_memalign aligned_alloc valloc \
    malloc_usable_size free mmap mmap64 munmap mremap";

/// The same, for the calls that watched pages would disturb.
const FOR_WATCHED_PAGES: &str = "read __read_chk write pread pread64 __pread_chk __pread64_chk pwrite pwrite64 recv \
    __recv_chk recvfrom __recvfrom_chk send sendto getrandom readv preadv preadv64 preadv2 \
    preadv64v2 writev pwritev pwritev64 pwritev2 pwritev64v2 vmsplice process_vm_readv \
    process_vm_writev recvmsg sendmsg recvmmsg sendmmsg fread fread_unlocked __fread_chk \
    __fread_unlocked_chk fwrite fwrite_unlocked aio_read aio_read64 aio_write aio_write64 \
    setvbuf setbuffer mlock mlock2 getentropy arc4random_buf fstat fstat64 pipe pipe2 socketpair \
    getrusage syscall pthread_sigmask sigprocmask sigsuspend";

/// The same for OpenMP's runtimes.
const OPENMP: &str = "GOMP_target_ext GOMP_target_data_ext GOMP_target_enter_exit_data GOMP_target_update_ext \
    __tgt_target_kernel __tgt_target_data_begin_nowait_mapper __tgt_target_data_end_nowait_mapper \
    __tgt_target_data_update_nowait_mapper __kmpc_omp_target_task_alloc __kmpc_omp_task \
    __kmpc_omp_task_with_deps ompt_start_tool dlopen";

/// The functions by which threads hand over to each other. They are replaceable too, since a sanitizer
/// in the program must see the library's own threads start.
const FOR_THREADS: &str = "pthread_mutex_lock pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock \
    pthread_spin_lock pthread_spin_trylock sem_wait sem_trywait sem_timedwait sem_clockwait \
    pthread_rwlock_rdlock pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock \
    pthread_rwlock_wrlock pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock \
    pthread_join pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np pthread_mutex_unlock \
    pthread_spin_unlock pthread_rwlock_unlock sem_post pthread_cond_signal pthread_cond_broadcast \
    pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait pthread_barrier_wait pthread_once \
    pthread_create pthread_exit pthread_cancel pthread_cond_destroy mtx_lock mtx_trylock mtx_timedlock \
    mtx_unlock cnd_signal cnd_broadcast cnd_wait cnd_timedwait cnd_destroy call_once thrd_create thrd_join \
    thrd_exit thrd_sleep thrd_yield";

/// What `doorbell-kfd` exports beside [`UNVERSIONED`]. HSA's functions are left to ROCr.
const FOR_DRIVER: &str =
    "ioctl mmap mmap64 fstat fstat64 __fxstat __fxstat64 hsa_doorbell_note_rust_backend";

/// Clients that were linked against ROCr ask for each of its symbols under the version `ROCR_1`.
///
/// A script cannot say that a name has no version. It can only leave the name out, so `local` has
/// patterns for everything that parts from the unversioned names at some letter.
fn version_script() -> String {
    let names = Vec::from_iter(
        [UNVERSIONED, FOR_TIME, REPLACEABLE, FOR_WATCHED_PAGES, OPENMP, FOR_THREADS]
            .into_iter()
            .flat_map(str::split_whitespace),
    );
    let starts =
        BTreeSet::from_iter(names.iter().flat_map(|name| (0..=name.len()).map(|end| &name[..end])));
    let pattern = |start: &&str| {
        let letters = ('a'..='z').chain('A'..='Z').chain('0'..='9').chain(['_']);
        let others = letters.filter(|letter| !starts.contains(&*format!("{start}{letter}")));
        format!("{start}[{}]*;", String::from_iter(others))
    };
    let local = String::from_iter(starts.iter().map(pattern));
    format!("ROCR_1 {{ global: hsa_*; _amdgpu_r_debug; local: {local} }};")
}

/// A list of names in the syntax of the linker's scripts.
fn list(lists: [&str; 2]) -> String {
    lists.into_iter().flat_map(str::split_whitespace).map(|name| format!("{name}; ")).collect()
}

/// Each of `scripts` is an option of the linker's, and the text of its file.
fn link(target: &str, soname: &str, scripts: &[(&str, String)]) {
    let pass = |argument: &str| println!("cargo::rustc-link-arg-bin={target}={argument}");
    // Clients unload the library while its threads and signal handlers are still in place.
    ["-nostartfiles", "-Wl,--no-pie,-shared", "-Wl,-z,nodelete", &format!("-Wl,-soname,{soname}")]
        .into_iter()
        .for_each(pass);
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (option, text) in scripts {
        let path = folder.join(format!("{target}.{option}"));
        fs::write(&path, text).expect("OUT_DIR is writable");
        // Unlike `-Wl`, this leaves a comma in the path alone.
        ["-Xlinker", &format!("--{option}={}", path.display())].into_iter().for_each(pass);
    }
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let replaceable = format!("{{ {}}};", list([REPLACEABLE, FOR_THREADS]));
    link(
        "doorbell-hsa",
        "libhsa-runtime64.so.1",
        &[("version-script", version_script()), ("dynamic-list", replaceable)],
    );
    let exports = format!("{{ global: {}local: *; }};", list([UNVERSIONED, FOR_DRIVER]));
    link("doorbell-kfd", "libdoorbell-kfd.so", &[("version-script", exports)]);
}
