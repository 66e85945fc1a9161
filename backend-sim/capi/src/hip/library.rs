//! The loaded HIP: which release it is, and the questions that this layer asks it.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::transmute_copy;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::meaning::Handle;
use super::table::{self, Row};
use crate::base::module::Module;
use crate::base::sites::Call;

type Name = unsafe extern "C" fn(u32) -> *const c_char;
/// Takes a handle, and stores its answer.
type Ask<T> = unsafe extern "C" fn(u64, *mut T) -> c_int;

/// `hipErrorNotReady`.
pub(super) const NOT_READY: c_int = 600;
/// No release has nearly so many functions.
const MAX_FUNCTIONS: u32 = 2048;

macro_rules! imports {
    ($($field:ident = $name:literal: $type:ty;)*) => {
        struct Imports {
            $($field: $type,)*
        }

        impl Imports {
            fn find(call: Call) -> Option<Self> {
                // SAFETY: these are the signatures that HIP's headers give.
                unsafe { Some(Self { $($field: import(call, $name)?,)* }) }
            }
        }
    };
}

imports! {
    api_name = c"hipApiName": Name;
    error_name = c"hipGetErrorName": Name;
    peek_at_last_error = c"hipPeekAtLastError": unsafe extern "C" fn() -> c_int;
    version = c"hipRuntimeGetVersion": unsafe extern "C" fn(*mut c_int) -> c_int;
    device = c"hipGetDevice": unsafe extern "C" fn(*mut u32) -> c_int;
    capture_info = c"hipStreamGetCaptureInfo_v2": unsafe extern "C" fn(Handle, *mut c_int, *mut u64, *mut u64, *mut *const u64, *mut usize) -> c_int;
    nodes = c"hipGraphGetNodes": unsafe extern "C" fn(u64, *mut u64, *mut usize) -> c_int;
    edges = c"hipGraphGetEdges": unsafe extern "C" fn(u64, *mut u64, *mut u64, *mut usize) -> c_int;
    node_type = c"hipGraphNodeGetType": Ask<u32>;
    child = c"hipGraphChildGraphNodeGetGraph": Ask<u64>;
    recorded_event = c"hipGraphEventRecordNodeGetEvent": Ask<u64>;
    awaited_event = c"hipGraphEventWaitNodeGetEvent": Ask<u64>;
    kernel_parameters = c"hipGraphKernelNodeGetParams": Ask<[u64; 8]>;
    name_of_stub = c"hipKernelNameRefByPtr": unsafe extern "C" fn(u64, Handle) -> *const c_char;
    name_of_function = c"hipKernelNameRef": unsafe extern "C" fn(u64) -> *const c_char;
}

/// # Safety
/// `F` must be the function's type.
unsafe fn import<F>(call: Call, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    call.callers_symbol(name).map(|it| unsafe { transmute_copy(&it) })
}

/// How a release lets itself be traced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interface {
    /// A callback for each function, and another that provides its record.
    Callbacks,
    /// One callback, which fills in the functions to call behind a record of this size.
    Tracer(usize),
}

/// What differs between releases.
#[derive(Clone, Copy)]
pub(super) struct Release {
    pub(super) interface: Interface,
    pub(super) is_before_6: bool,
    /// The value of `hipGraphNodeTypeKernel`, and those of the further kinds of copy.
    first_node_type: u32,
    copy_node_types: &'static [u32],
}

impl Release {
    /// A release is known by its functions, since HIP cannot be asked while it starts. A new layout
    /// of a device's properties gets a new name, and may make a call's record larger.
    fn of(call: Call, functions: &[Function]) -> Option<Self> {
        let names = || functions.iter().map(|it| it.name);
        let properties = names().filter(|it| it.starts_with("hipGetDeviceProperties")).max()?;
        let (interface, is_before_6, first_node_type) = match properties {
            "hipGetDevicePropertiesR0600" => (Interface::Tracer(1520), false, 0),
            "hipGetDeviceProperties" if names().any(|it| it == "hipArrayGetInfo") => {
                (Interface::Tracer(840), true, 0)
            }
            "hipGetDeviceProperties" if call.caller_defines(c"hipRegisterApiCallback") => {
                (Interface::Callbacks, true, 1)
            }
            _ => return None,
        };
        let copy_node_types: &[u32] = if first_node_type == 1 { &[9, 10, 11] } else { &[12, 13] };
        Some(Self { interface, is_before_6, first_node_type, copy_node_types })
    }
}

pub(super) struct Function {
    pub(super) name: &'static str,
    /// `None` if the table lacks it.
    pub(super) row: Option<Row>,
    /// The addresses of it and of its `_spt` twin, if it has one. HIP traces both under its name.
    pub(super) twins: Option<[u64; 2]>,
}

/// The capture that a stream is in.
#[derive(Clone, Copy)]
pub(super) struct Capture {
    /// 0 once it has been invalidated.
    pub(super) id: u64,
    /// The node that the stream's next one will depend on, if there is just one.
    pub(super) last_node: Option<u64>,
}

/// What HIP says that a graph's node is.
pub(super) enum NodeKind {
    /// With its `hipKernelNodeParams`.
    Kernel([u64; 8]),
    Transfer,
    Callback,
    Child(u64),
    /// Empty, or an allocation or a free.
    Empty,
    Wait(u64),
    Record(u64),
    Unknown,
}

pub(super) struct Hip {
    pub(super) module: Module,
    pub(super) release: Release,
    /// By the numbers that it gives a tracer.
    pub(super) functions: Vec<Function>,
    imports: Imports,
    last_result: Option<unsafe extern "C" fn() -> c_int>,
    /// Whether an error stays until it is read, as from HIP 7 on.
    has_sticky_errors: OnceLock<bool>,
}

static HIP: OnceLock<Hip> = OnceLock::new();

thread_local!(static IS_OUR_CALL: Cell<bool> = const { Cell::new(false) });

/// Whether the call that HIP is telling of is one that this layer made itself.
pub(super) fn is_our_call() -> bool {
    IS_OUR_CALL.get()
}

/// Makes a call of HIP's. One that fails would change the program's last error, so none may.
macro_rules! ask {
    ($function:expr $(, $argument:expr)*) => {{
        IS_OUR_CALL.set(true);
        // SAFETY: HIP is loaded, since the thread is inside one of its calls. Each handle is one that
        // HIP has just accepted or given, and each result has room.
        let result = unsafe { ($function)($($argument),*) };
        IS_OUR_CALL.set(false);
        result
    }};
}

impl Hip {
    pub(super) fn get() -> Option<&'static Self> {
        HIP.get()
    }

    /// `None` unless the caller is a HIP that can be traced. A second copy of HIP is left alone.
    pub(super) fn find(call: Call) -> Option<&'static Self> {
        let imports = Imports::find(call)?;
        let module = Module::holding(imports.api_name as usize as u64)?;
        if let Some(hip) = HIP.get() {
            return Some(hip).filter(|hip| hip.module == module);
        }
        let mut names =
            Vec::from_iter((0..MAX_FUNCTIONS).map(|number| text(imports.api_name, number)));
        names.truncate(names.iter().rposition(|it| it != "unknown").map_or(0, |last| last + 1));
        let address = |name: String| Some(call.callers_symbol(&CString::new(name).ok()?)? as u64);
        let function = |name: String| Function {
            row: table::row(&name),
            twins: address(format!("{name}_spt"))
                .and_then(|twin| Some([address(name.clone())?, twin])),
            name: name.leak(),
        };
        let functions = Vec::from_iter(names.into_iter().map(function));
        let release = Release::of(call, &functions)?;
        // SAFETY: that is its signature.
        let last_result = unsafe { import(call, c"hipExtGetLastError") };
        let has_sticky_errors = OnceLock::new();
        Some(HIP.get_or_init(|| Self {
            module,
            release,
            functions,
            imports,
            last_result,
            has_sticky_errors,
        }))
    }

    /// Comes before a call's [`result`](Self::result) is asked for, as that call begins.
    pub(super) fn prepare(&self) {
        self.has_sticky_errors.get_or_init(|| {
            let mut version = 0;
            ask!(self.imports.version, &mut version);
            version >= 70_000_000
        });
    }

    /// This thread's last error, which stays as it is.
    pub(super) fn last_error(&self) -> c_int {
        ask!(self.imports.peek_at_last_error)
    }

    /// What the call that is ending returns.
    pub(super) fn result(&self) -> c_int {
        let Some(last_result) =
            self.last_result.filter(|_| self.has_sticky_errors.get() == Some(&true))
        else {
            return self.last_error();
        };
        let result = ask!(last_result);
        if result != 0 && result != NOT_READY {
            // Reading the result cleared it, and a peek sets it to the last error again.
            self.last_error();
        }
        result
    }

    pub(super) fn error_name(&self, error: c_int) -> String {
        text(self.imports.error_name, error as u32)
    }

    /// HIP's number for the thread's current GPU.
    pub(super) fn device(&self) -> u32 {
        let mut device = 0;
        ask!(self.imports.device, &mut device);
        device
    }

    /// `stream` must be alive, and not the null stream.
    pub(super) fn capture_of(&self, stream: Handle) -> Option<Capture> {
        let (mut status, mut id, mut nodes, mut count) = (0, 0, std::ptr::null(), 0);
        ask!(
            self.imports.capture_info,
            stream,
            &mut status,
            &mut id,
            null_mut(),
            &mut nodes,
            &mut count
        );
        // SAFETY: HIP has just given the address of that many nodes.
        (status != 0).then(|| Capture { id, last_node: (count == 1).then(|| unsafe { *nodes }) })
    }

    pub(super) fn nodes(&self, graph: u64) -> Vec<u64> {
        let mut count = 0;
        ask!(self.imports.nodes, graph, null_mut(), &mut count);
        let mut nodes = vec![0; count];
        if count > 0 {
            ask!(self.imports.nodes, graph, nodes.as_mut_ptr(), &mut count);
        }
        nodes
    }

    /// Each as the earlier node and the later one.
    pub(super) fn edges(&self, graph: u64) -> impl Iterator<Item = (u64, u64)> + use<> {
        let mut count = 0;
        ask!(self.imports.edges, graph, null_mut(), null_mut(), &mut count);
        let (mut from, mut to) = (vec![0; count], vec![0; count]);
        if count > 0 {
            ask!(self.imports.edges, graph, from.as_mut_ptr(), to.as_mut_ptr(), &mut count);
        }
        from.into_iter().zip(to)
    }

    pub(super) fn node_kind(&self, node: u64) -> NodeKind {
        fn answer<T: Default>(question: Ask<T>, node: u64) -> T {
            let mut answer = T::default();
            ask!(question, node, &mut answer);
            answer
        }
        let Imports { node_type, child, recorded_event, awaited_event, kernel_parameters, .. } =
            self.imports;
        let node_type = answer(node_type, node);
        match node_type.wrapping_sub(self.release.first_node_type) {
            _ if self.release.copy_node_types.contains(&node_type) => NodeKind::Transfer,
            0 => NodeKind::Kernel(answer(kernel_parameters, node)),
            1 | 2 => NodeKind::Transfer,
            3 => NodeKind::Callback,
            4 => NodeKind::Child(answer(child, node)),
            5 | 10 | 11 => NodeKind::Empty,
            6 => NodeKind::Wait(answer(awaited_event, node)),
            7 => NodeKind::Record(answer(recorded_event, node)),
            _ => NodeKind::Unknown,
        }
    }

    /// The mangled name of a kernel node's function, which is a host stub or a `hipFunction_t`.
    pub(super) fn kernel_name(&self, function: u64) -> Option<String> {
        let mut name = ask!(self.imports.name_of_stub, function, Handle::DEFAULT);
        if name.is_null() {
            name = ask!(self.imports.name_of_function, function);
        }
        // SAFETY: HIP gives a C string that lives as long as the function does.
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
    }
}

fn text(name: Name, number: u32) -> String {
    // SAFETY: both functions take any number, and give a C string.
    unsafe { CStr::from_ptr(name(number)) }.to_string_lossy().into_owned()
}
