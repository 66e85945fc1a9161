//! The drop-in library, called through its C ABI as any client would.

use std::ffi::CStr;
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use crate::support;
use hsa_sys::*;

const CODE: &[u8] = include_bytes!("../../../tests/kernels/basic.gfx90a.hsaco");

static LIBRARY: LazyLock<libloading::Library> = LazyLock::new(|| {
    // SAFETY: it is this package's own library.
    unsafe { libloading::Library::new(env!("CARGO_BIN_EXE_doorbell-hsa")) }.unwrap()
});

/// Calls a function by name, and gives what it returns.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {{
        let function = FUNCTIONS.$name;
        #[allow(unused_unsafe, reason = "an argument may be another call")]
        // SAFETY: each pointer that the tests pass is null, only a handle, or valid.
        let result = unsafe { function($($argument),*) };
        result
    }};
}

macro_rules! ok {
    ($($call:tt)*) => { assert_eq!(call!($($call)*), HSA_STATUS_SUCCESS, stringify!($($call)*)) };
}

/// Gives the result that a function writes through its last argument.
macro_rules! get {
    ($name:ident($($argument:expr),*) -> $type:ty) => {{
        let mut value = <$type>::default();
        ok!($name($($argument,)* (&raw mut value).cast()));
        value
    }};
}

/// Gives the items that a function iterates over.
macro_rules! list {
    ($name:ident($($argument:expr),*)) => {{
        let mut items = Vec::new();
        ok!($name($($argument,)* visitor(&items), (&raw mut items).cast()));
        items
    }};
}

fn visitor<T>(_: &[T]) -> Visitor<T> {
    unsafe extern "C" fn push<T>(item: T, items: *mut c_void) -> hsa_status_t {
        // SAFETY: `list!` passes its vector.
        unsafe { (*items.cast::<Vec<T>>()).push(item) };
        HSA_STATUS_SUCCESS
    }
    Some(push::<T>)
}

/// The table with nothing optional, since this library has every function.
macro_rules! functions {
    ($($need:ident fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];

        struct All { $($name: unsafe extern "C" fn($($type),*) $(-> $output)?,)* }

        static FUNCTIONS: LazyLock<All> = LazyLock::new(|| All {
            // SAFETY: the table gives each function's signature.
            $($name: *unsafe { LIBRARY.get(stringify!($name)) }.expect(stringify!($name)),)*
        });

        /// Calls all but `hsa_init` and `hsa_shut_down` with null pointers, zeros, and `handle` in
        /// each handle. Gives each name, with what it returned if that was a status.
        fn call_all(handle: u64) -> Vec<(&'static str, Option<hsa_status_t>)> {
            let mut results = Vec::new();
            $(if !["hsa_init", "hsa_shut_down"].contains(&stringify!($name)) {
                // SAFETY: all zeroes is valid for every argument's type, and the library is to
                // refuse what it cannot use.
                let result = unsafe { (FUNCTIONS.$name)($(bad::<$type>(stringify!($type), handle)),*) };
                let status = (&result as &dyn std::any::Any).downcast_ref().copied();
                results.push((stringify!($name), status.filter(|_| stringify!($($output)?) == "hsa_status_t")));
            })*
            results
        }
    };
}
for_each_function!(functions);

/// # Safety
/// All zeroes must be a valid `T`.
unsafe fn bad<T>(type_name: &str, handle: u64) -> T {
    let is_handle = type_name.starts_with("hsa_")
        && !type_name.contains("callback")
        && !type_name.contains("handler");
    // SAFETY: the caller's promise; and an eight-byte type of HSA's that is no callback is a number.
    unsafe {
        match size_of::<T>() == 8 && (is_handle || type_name == "*const hsa_queue_t") {
            true => std::mem::transmute_copy(&handle),
            false => zeroed(),
        }
    }
}

/// The process has one runtime, so the tests take turns with it.
struct Hsa {
    cpu: hsa_agent_t,
    gpu: hsa_agent_t,
    _turn: MutexGuard<'static, ()>,
}

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Hsa {
    fn start() -> Self {
        let _turn = take_turn();
        ok!(hsa_init());
        let [cpu, gpu] = list!(hsa_iterate_agents())[..] else { panic!("not two agents") };
        Self { cpu, gpu, _turn }
    }

    fn pool(&self, owner: hsa_agent_t) -> hsa_amd_memory_pool_t {
        list!(hsa_amd_agent_iterate_memory_pools(owner))[0]
    }

    /// Memory of `owner`'s that the GPU may use.
    fn allocate(&self, owner: hsa_agent_t, size: usize) -> *mut c_void {
        let pointer = get!(hsa_amd_memory_pool_allocate(self.pool(owner), size, 0) -> *mut c_void);
        ok!(hsa_amd_agents_allow_access(1, &self.gpu, null(), pointer));
        pointer
    }

    fn load(&self) -> hsa_executable_t {
        self.load_from(CODE)
    }

    fn load_from(&self, code: &[u8]) -> hsa_executable_t {
        let reader = get!(hsa_code_object_reader_create_from_memory(code.as_ptr().cast(), code.len()) -> hsa_code_object_reader_t);
        let executable =
            get!(hsa_executable_create_alt(HSA_PROFILE_BASE, 0, null()) -> hsa_executable_t);
        ok!(hsa_executable_load_agent_code_object(
            executable,
            self.gpu,
            reader,
            null(),
            null_mut()
        ));
        ok!(hsa_executable_freeze(executable, null()));
        ok!(hsa_code_object_reader_destroy(reader));
        executable
    }

    fn symbol(&self, executable: hsa_executable_t, name: &CStr) -> hsa_executable_symbol_t {
        get!(hsa_executable_get_symbol_by_name(executable, name.as_ptr(), &self.gpu) -> hsa_executable_symbol_t)
    }

    fn queue(&self, callback: QueueErrorCallback, data: *mut c_void) -> *mut hsa_queue_t {
        get!(hsa_queue_create(self.gpu, 64, HSA_QUEUE_TYPE_MULTI, callback, data, u32::MAX, u32::MAX) -> *mut hsa_queue_t)
    }
}

impl Drop for Hsa {
    fn drop(&mut self) {
        call!(hsa_shut_down());
    }
}

fn signal(value: i64) -> hsa_signal_t {
    get!(hsa_signal_create(value, 0, null()) -> hsa_signal_t)
}

fn wait(signal: hsa_signal_t) {
    let minute = 60_000_000_000;
    assert_eq!(call!(hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, minute, 0)), 0);
}

fn write<T>(to: *mut c_void, values: &[T]) {
    ok!(hsa_memory_copy(to, values.as_ptr().cast(), size_of_val(values)));
}

fn read<T: Copy + Default, const N: usize>(from: *const c_void) -> [T; N] {
    let mut values = [T::default(); N];
    ok!(hsa_memory_copy(values.as_mut_ptr().cast(), from, size_of_val(&values)));
    values
}

/// A one-dimensional dispatch of 64 work-items, with system-scope fences.
fn dispatch(
    queue: *mut hsa_queue_t,
    kernel_object: u64,
    kernarg_address: *mut c_void,
    completion_signal: hsa_signal_t,
) {
    let packet = hsa_kernel_dispatch_packet_t {
        kernel_object,
        kernarg_address,
        completion_signal,
        ..Default::default()
    };
    submit(queue, packet);
}

/// The same, with the rest of the packet as given.
fn submit(queue: *mut hsa_queue_t, packet: hsa_kernel_dispatch_packet_t) {
    submit_groups(queue, packet, 1, 64);
}

fn submit_groups(
    queue: *mut hsa_queue_t,
    mut packet: hsa_kernel_dispatch_packet_t,
    groups: u32,
    size: u16,
) {
    packet.header = 1;
    (packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z) = (size, 1, 1);
    (packet.grid_size_x, packet.grid_size_y, packet.grid_size_z) = (groups * u32::from(size), 1, 1);
    let id = call!(hsa_queue_add_write_index_relaxed(queue, 1));
    // SAFETY: the queue is alive and has room, and the slot is aligned.
    let doorbell = unsafe {
        let slot = (*queue).base_address.cast::<hsa_kernel_dispatch_packet_t>().add(id as usize);
        slot.write(packet);
        let first_word = 1 << 16 | 2 << 11 | 2 << 9 | HSA_PACKET_TYPE_KERNEL_DISPATCH;
        std::sync::atomic::AtomicU32::from_ptr(slot.cast())
            .store(first_word, std::sync::atomic::Ordering::Release);
        (*queue).doorbell_signal
    };
    call!(hsa_signal_store_screlease(doorbell, id as i64));
}

/// A callback's data, and where what it sends arrives.
fn mailbox() -> (*mut c_void, impl Fn() -> u64) {
    let (sender, receiver) = mpsc::channel::<u64>();
    (Box::into_raw(Box::new(sender)).cast(), move || {
        receiver.recv_timeout(Duration::from_secs(60)).unwrap()
    })
}

fn post(mailbox: *mut c_void, value: u64) {
    // SAFETY: the tests give callbacks only what `mailbox` made, which is never freed.
    unsafe { &*mailbox.cast::<mpsc::Sender<u64>>() }.send(value).unwrap();
}

/// Runs `client` in a process of its own under `doorbell run`, by starting the calling test again
/// there. The client is given `case`. In that process this does not return.
fn launch_client(options: &[&str], case: &str, client: fn(&str)) -> support::Ran {
    if let Ok(case) = std::env::var("CLIENT_CASE") {
        client(&case);
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let options = [&["--timeout", "120"], options].concat();
    let mut command = support::run(&options, std::env::current_exe().unwrap());
    support::finish(
        command
            .args(["--exact", "--include-ignored", "--nocapture", &test])
            .env("CLIENT_CASE", case),
    )
}

impl Hsa {
    /// Runs a kernel on `queue`, and checks its result.
    fn compute(&self, queue: *mut hsa_queue_t) {
        let (done, x, executable) = (signal(1), self.allocate(self.gpu, 4), self.load());
        write(x, &[21.0_f32]);
        dispatch(
            queue,
            work::scale_object(self, executable),
            work::scale_arguments(self, x, 1),
            done,
        );
        wait(done);
        assert_eq!(read::<f32, 1>(x), [42.0_f32]);
    }
}

mod endings;
mod evidence;
mod handles;
mod images;
mod launched;
mod limits;
mod memory;
mod next_hip;
mod rocr7;
#[cfg(target_arch = "x86_64")]
mod signal_handlers;
mod unified;
mod work;
