//! libc's input and output, on pages that may be protected.
//!
//! A system call gets `EFAULT` where an instruction would get a fault. So the library stands in for
//! the functions that give buffers to the system. Each keeps its buffers' pages open during the call,
//! and then logs the bytes that were moved as an access of the host's.

use std::ffi::{CStr, c_long};
use std::fs::OpenOptions;
use std::mem::transmute;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use TouchKind::{Load, Store};
use doorbell_sim::internal::{HostFaults, HostTouch, TouchKind, Toucher};
use libc::{iovec, mmsghdr, msghdr};

use super::{host_pages, milestones, schedule};
use crate::base::hidden::Hidden;
use crate::base::hip_call::HipCall;
use crate::base::sites::Call;

/// Gives `$then` each function that takes only integers and pointers, with where its buffers are.
#[macro_export]
macro_rules! for_each_io_function {
    ($then:ident) => {
        $then! {
            read: Flat(1, Store), __read_chk: Flat(1, Store), write: Flat(1, Load),
            pread: Flat(1, Store), pread64: Flat(1, Store), __pread_chk: Flat(1, Store),
            __pread64_chk: Flat(1, Store), pwrite: Flat(1, Load), pwrite64: Flat(1, Load),
            recv: Socket(Store), __recv_chk: Socket(Store), recvfrom: Socket(Store),
            __recvfrom_chk: Socket(Store), send: Socket(Load), sendto: Socket(Load),
            getrandom: Flat(0, Store), getentropy: Whole(0), arc4random_buf: Whole(0),
            readv: Vector(Store), preadv: Vector(Store), preadv64: Vector(Store),
            preadv2: Vector(Store), preadv64v2: Vector(Store), writev: Vector(Load),
            pwritev: Vector(Load), pwritev64: Vector(Load), pwritev2: Vector(Load),
            pwritev64v2: Vector(Load), vmsplice: Vector(Load),
            process_vm_readv: Remote(Store), process_vm_writev: Remote(Load),
            recvmsg: Message(Store), sendmsg: Message(Load),
            recvmmsg: Messages(Store), sendmmsg: Messages(Load),
            fread: Items(1, Store), fread_unlocked: Items(1, Store), __fread_chk: Items(2, Store),
            __fread_unlocked_chk: Items(2, Store), fwrite: Items(1, Load),
            fwrite_unlocked: Items(1, Load),
            aio_read: Later(Store), aio_read64: Later(Store), aio_write: Later(Load),
            aio_write64: Later(Load), setvbuf: Kept(3), setbuffer: Kept(2),
            mlock: Pinned(0), mlock2: Pinned(0),
            fstat: Structures(), fstat64: Structures(), pipe: Structures(), pipe2: Structures(),
            socketpair: Structures(), getrusage: Structures()
        }
    };
}

/// Where a function's arguments name its buffers, and what it does with them.
#[derive(Clone, Copy)]
enum Buffers {
    /// This argument is the address, and the next is the size.
    Flat(usize, TouchKind),
    /// The second is the address and the third is the size.
    Socket(TouchKind),
    /// As `Flat`, and the call fills all of it.
    Whole(usize),
    /// See [`again_if_faulted`]. The call returns an `int`.
    Structures(),
    /// The second and third are `iovec`s and their number.
    Vector(TouchKind),
    /// The same, and the next two are another process's.
    Remote(TouchKind),
    Message(TouchKind),
    Messages(TouchKind),
    /// The first is the address. This one is the size of an item, and the next is their number.
    Items(usize, TouchKind),
    /// The first is an `aiocb`, which a thread of libc's carries out after the call.
    Later(TouchKind),
    /// The second is a buffer that libc uses from now on, and this one is its size.
    Kept(usize),
    /// As `Flat`, but the system only needs the pages to be there.
    Pinned(usize),
}

const PAGE: u64 = 4096;

type Arguments = [usize; 6];

/// A call's buffers are open while this lives. A thread may be cancelled inside the call.
struct Loans<'a> {
    faults: &'a HostFaults,
    /// Past this many, the last loan grows to cover the rest.
    lent: [Range<u64>; 16],
    count: usize,
}

impl Buffers {
    fn kind(self) -> Option<TouchKind> {
        match self {
            Self::Flat(_, kind)
            | Self::Socket(kind)
            | Self::Vector(kind)
            | Self::Remote(kind)
            | Self::Message(kind)
            | Self::Messages(kind)
            | Self::Items(_, kind)
            | Self::Later(kind) => Some(kind),
            Self::Whole(_) => Some(Store),
            Self::Kept(_) | Self::Pinned(_) | Self::Structures() => None,
        }
    }

    /// Visits the buffers in the order in which the call fills or empties them.
    ///
    /// # Safety
    /// The arguments must be valid for the function.
    unsafe fn each(self, arguments: Arguments, visit: &mut dyn FnMut(Range<u64>)) {
        let mut one =
            |start: usize, size: usize| visit(start as u64..start.saturating_add(size) as u64);
        // SAFETY: the caller's promise.
        unsafe {
            let mut vector = |list: *const iovec, count: usize| {
                let all = items(list, count);
                all.iter().for_each(|it| one(it.iov_base as usize, it.iov_len));
            };
            match self {
                Self::Vector(_) | Self::Remote(_) => {
                    vector(arguments[1] as _, arguments[2] as u32 as usize)
                }
                Self::Message(_) => items(arguments[1] as *const msghdr, 1)
                    .iter()
                    .for_each(|it| vector(it.msg_iov, it.msg_iovlen)),
                Self::Messages(_) => {
                    let all = items(arguments[1] as *const mmsghdr, arguments[2] as u32 as usize);
                    all.iter().for_each(|it| vector(it.msg_hdr.msg_iov, it.msg_hdr.msg_iovlen));
                }
                Self::Kept(size) => {
                    one(arguments[1], if arguments[1] == 0 { 0 } else { arguments[size] })
                }
                Self::Structures() => {}
                Self::Socket(_) => one(arguments[1], arguments[2]),
                Self::Flat(first, _) | Self::Whole(first) | Self::Pinned(first) => {
                    one(arguments[first], arguments[first + 1])
                }
                Self::Items(size, _) => {
                    one(arguments[0], arguments[size].saturating_mul(arguments[size + 1]))
                }
                Self::Later(_) => items(arguments[0] as *const libc::aiocb, 1)
                    .iter()
                    .for_each(|it| one(it.aio_buf as usize, it.aio_nbytes)),
            }
        }
    }

    /// How many bytes a call with this result has moved.
    fn moved(self, arguments: Arguments, result: isize) -> u64 {
        match self {
            Self::Items(size, _) => (result as u64).saturating_mul(arguments[size] as u64),
            // These return an `int`. Only the first of several messages is sure to have its first byte used.
            Self::Messages(_) => (result as i32 > 0).into(),
            Self::Later(_) if result as i32 == 0 => u64::MAX,
            Self::Later(_) => 0,
            Self::Whole(_) => u64::MAX,
            _ => result.max(0) as u64,
        }
    }
}

/// The system refuses a list that is null or too long, and so touches no buffer.
///
/// # Safety
/// Any other list must be valid.
unsafe fn items<'a, T>(list: *const T, count: usize) -> &'a [T] {
    const MOST: usize = 1024;
    if list.is_null() || count > MOST {
        &[]
    } else {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(list, count) }
    }
}

impl Loans<'_> {
    fn add(&mut self, range: Range<u64>) {
        if range.is_empty() || !self.faults.lend(&range) {
            return;
        } else if let Some(free) = self.lent.get_mut(self.count) {
            (*free, self.count) = (range, self.count + 1);
            return;
        }
        let last = &mut self.lent[self.count - 1];
        let both = last.start.min(range.start)..last.end.max(range.end);
        self.faults.lend(&both);
        [std::mem::replace(last, both), range].iter().for_each(|it| self.faults.end_loan(it));
    }
}

impl Drop for Loans<'_> {
    fn drop(&mut self) {
        self.lent[..self.count].iter().for_each(|it| self.faults.end_loan(it));
    }
}

/// Makes a call with its buffers open.
///
/// # Safety
/// As for the function.
#[inline(always)]
unsafe fn with_buffers(
    buffers: Buffers,
    arguments: Arguments,
    call: impl Fn(Arguments) -> isize,
) -> isize {
    match host_pages::faults().filter(|it| it.pages.has_areas()) {
        // SAFETY: the caller's promise.
        Some(faults) => unsafe { watch(faults, buffers, arguments, &call) },
        None => call(arguments),
    }
}

/// # Safety
/// As for the function.
#[inline(never)]
unsafe fn watch(
    faults: &HostFaults,
    buffers: Buffers,
    arguments: Arguments,
    call: &dyn Fn(Arguments) -> isize,
) -> isize {
    let mut loans = Loans { faults, lent: Default::default(), count: 0 };
    // A call may block for long, and the other threads' accesses to its pages must be seen meanwhile.
    let mut given = arguments;
    if let Buffers::Flat(first, _) = buffers {
        let start = arguments[first] as u64;
        let alias = faults
            .pages
            .alias_in_arena(&(start..start.saturating_add(arguments[first + 1] as u64)));
        given[first] = alias.unwrap_or(start) as usize;
    }
    if given == arguments {
        // SAFETY: the caller's promise.
        unsafe { buffers.each(arguments, &mut |range| loans.add(range)) };
    }
    let result = call(given);
    if loans.count == 0 && given == arguments {
        return result;
    }
    // SAFETY: the location is this thread's own.
    let errno = unsafe { *libc::__errno_location() };
    let (mut left, kind) = (buffers.moved(arguments, result), buffers.kind());
    let unwind = || host_pages::stack_of(Call::from_outside("a system call"));
    let mut log = |Range { start, end }: Range<u64>| {
        let used = start..start + left.min(end - start);
        left -= used.end - used.start;
        if let Some(kind) = kind.filter(|_| !used.is_empty()) {
            let toucher = Toucher { place: None, traced: HipCall::current().map(|it| it.traced) };
            faults.log_call(HostTouch::new(used, kind), toucher, &unwind);
        }
    };
    // SAFETY: the caller's promise, and the location is this thread's own.
    unsafe {
        buffers.each(arguments, &mut log);
        if let Buffers::Later(_) | Buffers::Kept(_) = buffers {
            // Nothing tells when libc is done with them.
            let pages =
                |it: &Range<u64>| (it.start / PAGE..it.end.div_ceil(PAGE)).map(|it| it * PAGE);
            loans.lent[..loans.count]
                .iter()
                .flat_map(pages)
                .for_each(|it| _ = faults.keep_open(it));
        }
        drop(loans);
        *libc::__errno_location() = errno;
    }
    result
}

/// Another process of the run may have protected the pages that it shares with this one, as MPI does
/// within a node. Its memory can be reached through its file whatever their protection.
///
/// # Safety
/// As for `process_vm_readv`.
unsafe fn transfer_through_file(kind: TouchKind, arguments: Arguments) -> Option<isize> {
    let [process, local, locals, remote, remotes, _] = arguments;
    let path = format!("/proc/{}/mem", process as i32);
    let file = OpenOptions::new().read(true).write(kind == Load).open(path).ok()?;
    // SAFETY: the caller's promise.
    let [locals, remotes] =
        unsafe { [items(local as *const iovec, locals), items(remote as *const iovec, remotes)] };
    let mut remotes = remotes.iter().map(|it| (it.iov_base as u64, it.iov_len));
    let (mut moved, (mut address, mut room)) = (0, (0, 0));
    for local in locals.iter().filter(|it| it.iov_len > 0) {
        // SAFETY: the caller gave the buffer for the system to use.
        let mut bytes =
            unsafe { std::slice::from_raw_parts_mut(local.iov_base.cast::<u8>(), local.iov_len) };
        while !bytes.is_empty() {
            if room == 0 {
                let Some(next) = remotes.next() else { return Some(moved) };
                (address, room) = next;
            }
            let piece = bytes.split_off_mut(..room.min(bytes.len()))?;
            match kind {
                Load => file.write_all_at(piece, address).ok()?,
                _ => file.read_exact_at(piece, address).ok()?,
            }
            (moved, address, room) =
                (moved + piece.len() as isize, address + piece.len() as u64, room - piece.len());
        }
    }
    Some(moved)
}

/// # Safety
/// As for the function that `call` makes with these arguments.
#[inline(always)]
unsafe fn pass_on(
    buffers: Buffers,
    arguments: Arguments,
    call: impl Fn(Arguments) -> isize,
) -> isize {
    if let Buffers::Structures() = buffers {
        return again_if_faulted(&arguments, || call(arguments) as i32 as isize);
    }
    let (buffers, is_socket) = match buffers {
        Buffers::Socket(kind) => (Buffers::Flat(1, kind), true),
        _ => (buffers, matches!(buffers, Buffers::Message(_) | Buffers::Messages(_))),
    };
    // SAFETY: the caller's promise.
    unsafe {
        with_buffers(buffers, arguments, |given| {
            let call = || match buffers {
                Buffers::Flat(1, kind)
                | Buffers::Vector(kind)
                | Buffers::Message(kind)
                | Buffers::Messages(kind) => {
                    schedule::through_file(arguments[0] as i32, kind == Load, || call(given))
                }
                _ => call(given),
            };
            let result = match buffers.kind().filter(|_| is_socket) {
                Some(kind) => milestones::through_socket(kind == Load, call),
                None => call(),
            };
            let Buffers::Remote(kind) = buffers else { return result };
            let (errno, mut wanted) = (*libc::__errno_location(), 0);
            buffers.each(arguments, &mut |it| wanted += (it.end - it.start) as isize);
            let is_cut_short = (0..wanted).contains(&result) || result < 0 && errno == libc::EFAULT;
            let whole = is_cut_short.then(|| transfer_through_file(kind, arguments)).flatten();
            *libc::__errno_location() = errno;
            whole.unwrap_or(result)
        })
    }
}

const fn c_name(name: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name has no zero but its last"),
    }
}

macro_rules! stand_ins {
    ($($name:ident: $shape:ident $details:tt),*) => {
        #[allow(non_upper_case_globals)]
        mod hidden {
            $(pub(super) static $name: super::Hidden = super::Hidden::new(super::c_name(concat!(stringify!($name), "\0")));)*
        }

        /// Looks the functions up now, since a signal handler may call them and must not run `dlsym`.
        pub(crate) fn find_libc() {
            SYSCALL.find_anywhere();
            $(hidden::$name.find_anywhere();)*
        }

        $(
            /// Stands in for libc's function of this name.
            ///
            /// # Safety
            /// As for that one.
            pub unsafe fn $name(arguments: Arguments) -> isize {
                type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> isize;
                // SAFETY: it takes at most six integers, and ignores the rest. The caller vouches for those.
                unsafe {
                    let function: Function = transmute(hidden::$name.find_anywhere());
                    pass_on(Buffers::$shape $details, arguments, |[a, b, c, d, e, f]| function(a, b, c, d, e, f))
                }
            }
        )*
    };
}

for_each_io_function!(stand_ins);

static SYSCALL: Hidden = Hidden::new(c"syscall");

/// Stands in for libc's `syscall`.
///
/// # Safety
/// As for that one.
pub unsafe fn syscall(number: c_long, arguments: Arguments) -> isize {
    type Function = unsafe extern "C-unwind" fn(c_long, ...) -> isize;
    // SAFETY: that is its type, and the caller vouches for the arguments.
    let call = |[a, b, c, d, e, f]: Arguments| unsafe {
        transmute::<*mut libc::c_void, Function>(SYSCALL.find_anywhere())(number, a, b, c, d, e, f)
    };
    let buffers = match number {
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_recvfrom => Buffers::Flat(1, Store),
        libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_sendto => Buffers::Flat(1, Load),
        libc::SYS_getrandom => Buffers::Flat(0, Store),
        libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 => Buffers::Vector(Store),
        libc::SYS_writev | libc::SYS_pwritev | libc::SYS_pwritev2 | libc::SYS_vmsplice => {
            Buffers::Vector(Load)
        }
        libc::SYS_process_vm_readv => Buffers::Remote(Store),
        libc::SYS_process_vm_writev => Buffers::Remote(Load),
        libc::SYS_recvmsg => Buffers::Message(Store),
        libc::SYS_sendmsg => Buffers::Message(Load),
        libc::SYS_recvmmsg => Buffers::Messages(Store),
        libc::SYS_sendmmsg => Buffers::Messages(Load),
        _ => return again_if_faulted(&arguments, || call(arguments)),
    };
    // SAFETY: the caller's promise.
    unsafe { pass_on(buffers, arguments, call) }
}

/// Makes a call whose arguments may point to structures, and that does nothing if it cannot reach them.
/// Their use is not logged.
/// The simulator's own locks come here too, so nothing is looked up unless the call has failed.
pub(super) fn again_if_faulted(arguments: &[usize], call: impl Fn() -> isize) -> isize {
    let result = call();
    let has_faulted =
        result < 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT);
    let Some(faults) = host_pages::faults().filter(|_| has_faulted) else { return result };
    let mut loans = Loans { faults, lent: Default::default(), count: 0 };
    arguments.iter().for_each(|&it| loans.add(it as u64..(it as u64).saturating_add(PAGE)));
    if loans.count == 0 { result } else { call() }
}
