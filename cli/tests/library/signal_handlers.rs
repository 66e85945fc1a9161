//! `--trap-stores` beside a program that has signal handlers of its own.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use libc::{SIGSEGV, SIGTRAP, sighandler_t, siginfo_t};
use object::{Object, ObjectSymbol};

use super::*;

const TRAP: &[&str] = &["--trap-stores"];

/// A page that faults until a handler opens it.
static GUARD: AtomicUsize = AtomicUsize::new(0);
static CALLS: AtomicU32 = AtomicU32::new(0);
static CHAINED_TO: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t;
}

extern "C" fn recover(_: c_int) {
    CALLS.fetch_add(1, SeqCst);
    // SAFETY: the page is the test's own, or null, which fails.
    unsafe { libc::mprotect(GUARD.load(SeqCst) as *mut c_void, 1, libc::PROT_READ) };
}

extern "C" fn chain(number: c_int, _: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the earlier handler is `recover`.
    unsafe { std::mem::transmute::<usize, extern "C" fn(c_int)>(CHAINED_TO.load(SeqCst))(number) }
}

fn install(how: &str, number: c_int) {
    let recover = recover as *const () as sighandler_t;
    // SAFETY: each handler has the signature that its flags say, and the stack is never freed.
    unsafe {
        if how == "ISO C" {
            __sysv_signal(number, recover);
            return;
        }
        libc::signal(number, recover);
        if how == "chain" {
            let size = 16 << 10;
            let ss_sp = vec![0_u8; size].leak().as_mut_ptr().cast();
            libc::sigaltstack(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: size }, null_mut());
            let (mut new, mut old): (libc::sigaction, libc::sigaction) = zeroed();
            new.sa_sigaction = chain as *const () as sighandler_t;
            new.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            assert_eq!((libc::sigaction(number, &new, &mut old), old.sa_sigaction), (0, recover));
            CHAINED_TO.store(old.sa_sigaction, SeqCst);
        }
    }
}

fn fault() {
    // SAFETY: the page is new, and either a handler opens it or the process is meant to die.
    unsafe {
        let page = libc::mmap(null_mut(), 1, 0, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        GUARD.store(page as usize, SeqCst);
        page.cast::<u8>().read_volatile();
    }
}

#[test]
fn the_programs_handlers_get_its_own_faults_and_none_of_ours() {
    for case in ["signal", "ISO C", "chain", "chain early"] {
        let ran = launch_client(TRAP, case, |case| {
            let install_both = || {
                let how = case.trim_end_matches(" early");
                [SIGSEGV, SIGTRAP].into_iter().for_each(|number| install(how, number));
            };
            let is_early = case.ends_with("early");
            is_early.then(install_both);
            let hsa = Hsa::start();
            let queue = hsa.queue(None, null_mut());
            hsa.compute(queue);
            (!is_early).then(install_both);
            hsa.compute(queue);
            assert_eq!(CALLS.load(SeqCst), 0);
            fault();
            // SAFETY: the instruction only raises SIGTRAP.
            unsafe { std::arch::asm!("int3") };
            hsa.compute(queue);
            assert_eq!(CALLS.load(SeqCst), 2);
        });
        ran.expect(0, &["3 dispatches", "no findings"]);
    }
}

#[test]
fn a_fault_with_no_handler_left_still_kills() {
    for case in ["default", "ignored", "spent"] {
        let ran = launch_client(TRAP, case, |case| {
            let hsa = Hsa::start();
            if case == "spent" {
                install("ISO C", SIGSEGV);
                fault();
            } else {
                let action = if case == "default" { libc::SIG_DFL } else { libc::SIG_IGN };
                // SAFETY: both actions are always valid.
                unsafe { libc::signal(SIGSEGV, action) };
            }
            hsa.compute(hsa.queue(None, null_mut()));
            fault();
        });
        ran.expect(128 + SIGSEGV, &["1 dispatch"]);
    }
}

#[test]
fn stores_are_still_seen_beside_a_handler_and_with_signals_blocked() {
    let ran = launch_client(TRAP, "", |_| {
        let hsa = Hsa::start();
        let (queue, done) = (hsa.queue(None, null_mut()), signal(1));
        install("chain", SIGSEGV);
        // SAFETY: the set is valid, and the queue is alive and has room.
        unsafe {
            let mut all = zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, null_mut());
            call!(hsa_queue_add_write_index_relaxed(queue, 1));
            let slot = (*queue).base_address.cast::<u64>();
            slot.cast::<u32>().write_volatile(HSA_PACKET_TYPE_BARRIER_AND);
            slot.add(7).write_volatile(done.handle);
        }
    });
    // The whole stack is taken, though the handler began on a small alternate one.
    ran.expect(66, &["error[header-before-body]", "launch_client at"]);
}

#[test]
fn the_library_exports_nothing_else_that_could_hide_a_programs_symbol() {
    let bytes = std::fs::read(support::LIBRARY).unwrap();
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).unwrap();
    let defined = file.dynamic_symbols().filter(|symbol| symbol.section_index().is_some());
    let names = defined.map(|symbol| symbol.name().unwrap());
    let mut others: Vec<_> = names.filter(|name| !name.starts_with("hsa_")).collect();
    others.sort_unstable();
    let expected = "GOMP_target_data_ext GOMP_target_enter_exit_data GOMP_target_ext \
        GOMP_target_update_ext _Exit __fread_chk __fread_unlocked_chk \
        __kmpc_omp_target_task_alloc __kmpc_omp_task __kmpc_omp_task_with_deps __open64_2 \
        __open_2 __pread64_chk __pread_chk __read_chk __realpath_chk __recv_chk __recvfrom_chk \
        __sysv_signal __tgt_target_data_begin_nowait_mapper __tgt_target_data_end_nowait_mapper \
        __tgt_target_data_update_nowait_mapper __tgt_target_kernel __xstat __xstat64 \
        _amdgpu_r_debug _exit access aio_read aio_read64 aio_write aio_write64 aligned_alloc \
        arc4random_buf call_once calloc clock_gettime clock_nanosleep cnd_broadcast cnd_destroy \
        cnd_signal cnd_timedwait cnd_wait dlopen epoll_pwait epoll_wait execl execle execlp \
        execv execve execveat execvp execvpe faccessat fexecve fopen fopen64 fread \
        fread_unlocked free fstat fstat64 fstatat fstatat64 fwrite fwrite_unlocked getentropy \
        getrandom getrusage gettimeofday lstat lstat64 malloc malloc_usable_size memalign mlock \
        mlock2 mmap mmap64 mremap mtx_lock mtx_timedlock mtx_trylock mtx_unlock munmap nanosleep \
        ompt_start_tool open open64 openat openat64 opendir pipe pipe2 poll posix_memalign ppoll \
        pread pread64 preadv preadv2 preadv64 preadv64v2 process_vm_readv process_vm_writev \
        pselect pthread_barrier_wait pthread_cancel pthread_clockjoin_np pthread_cond_broadcast \
        pthread_cond_clockwait pthread_cond_destroy pthread_cond_signal pthread_cond_timedwait \
        pthread_cond_wait pthread_create pthread_exit pthread_join pthread_mutex_clocklock \
        pthread_mutex_lock pthread_mutex_timedlock pthread_mutex_trylock pthread_mutex_unlock \
        pthread_once pthread_rwlock_clockrdlock pthread_rwlock_clockwrlock pthread_rwlock_rdlock \
        pthread_rwlock_timedrdlock pthread_rwlock_timedwrlock pthread_rwlock_tryrdlock \
        pthread_rwlock_trywrlock pthread_rwlock_unlock pthread_rwlock_wrlock pthread_sigmask \
        pthread_spin_lock pthread_spin_trylock pthread_spin_unlock pthread_timedjoin_np \
        pthread_tryjoin_np pwrite pwrite64 pwritev pwritev2 pwritev64 pwritev64v2 read readlink \
        readv realloc reallocarray realpath recv recvfrom recvmmsg recvmsg scandir sched_yield \
        select sem_clockwait sem_post sem_timedwait sem_trywait sem_wait send sendmmsg sendmsg \
        sendto setbuffer setvbuf sigaction signal sigprocmask sigsuspend sleep socketpair stat \
        stat64 statx syscall thrd_create thrd_exit thrd_join thrd_sleep thrd_yield time \
        timespec_get usleep valloc vmsplice write writev";
    assert_eq!(others.join(" "), expected);
}
