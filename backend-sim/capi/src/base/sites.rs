//! Where in the host program a call was made.
//!
//! A site is one `u64`: a return address, or the number of a stored call stack. Either is turned
//! into source lines only when a finding needs them. Inside HIP, it also says which call that is in.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::sync::{Arc, LazyLock, Mutex};

use doorbell_sim::internal::{Site, Traced, WorkName};
use doorbell_sim::{Finding, Frame, Hazard, Label, Severity};
use smallvec::SmallVec;

use crate::base::hip_call::{self, HipCall};
use crate::base::lock;
use crate::base::module::Module;

/// No address of a program has this bit.
const STACK_BIT: u64 = 1 << 63;
pub(crate) const MAX_DEPTH: usize = 32;
/// Past this many different stacks, a site is its return address alone.
const MAX_STACKS: usize = 1 << 18;

const FAULT: &str = "a fault";

/// One call into the library.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) function: &'static str,
    pub(crate) return_address: u64,
}

impl Call {
    #[inline(always)]
    pub(crate) const fn new(function: &'static str, return_address: u64) -> Self {
        Self { function, return_address }
    }

    /// The instruction at `address`, as if it had made a call.
    pub(crate) fn at_fault(address: u64) -> Self {
        Self::new(FAULT, address + 1)
    }

    /// The caller alone, which costs nothing.
    #[inline(always)]
    pub(crate) fn caller(self) -> Site {
        hip_call::traced(self.return_address).map_or(Site::Native(self.return_address), Site::Hip)
    }

    /// Whether the caller is a library such as HIP, so that the user's line is further up.
    #[inline]
    pub(crate) fn is_from_library(self) -> bool {
        !self.is_from(Module::main())
    }

    pub(crate) fn is_from(self, module: &Module) -> bool {
        module.addresses.contains(&self.return_address)
    }

    /// Whether the caller is in a shared library that exports `symbol`.
    pub(crate) fn caller_defines(self, symbol: &CStr) -> bool {
        self.callers_symbol(symbol).is_some()
    }

    /// The address of `symbol`, if the caller is in a shared library that exports it.
    pub(crate) fn callers_symbol(self, symbol: &CStr) -> Option<*mut c_void> {
        let module = module_of(self.return_address)?;
        let path = CString::new(module.as_str()).ok()?;
        // SAFETY: both are C strings, `NOLOAD` runs no code, and the handle is closed once.
        let address = unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() {
                return None;
            }
            let address = libc::dlsym(handle, symbol.as_ptr());
            libc::dlclose(handle);
            address
        };
        // The look-up also searches the library's dependencies.
        (module_of(address as u64) == Some(module)).then_some(address)
    }

    /// An error that points at this call.
    pub(crate) fn finding(self, hazard: Hazard, message: String) -> Finding {
        let mut finding = Finding::new(hazard, Severity::Error, message);
        finding.labels.push(label("called here", self.stack()));
        finding
    }

    /// The whole stack from the caller up, which costs microseconds.
    #[inline(never)]
    pub(crate) fn stack(self) -> Site {
        let (addresses, name) = (|| self.return_addresses(), HipCall::current().map(|it| it.name));
        match self.caller() {
            // The call's own stack was taken as it began.
            Site::Hip(traced) if traced.stack != 0 && self.function != FAULT => Site::Hip(traced),
            Site::Hip(traced) => Site::Hip(Traced { stack: intern(addresses(), name), ..traced }),
            caller => {
                Some(addresses()).filter(|it| it.len() > 1).and_then(stored).unwrap_or(caller)
            }
        }
    }

    /// From the caller up.
    pub(crate) fn return_addresses(self) -> Addresses {
        let mut addresses = Addresses::new();
        // SAFETY: only Windows needs the lock that this leaves out.
        unsafe {
            backtrace::trace_unsynchronized(|frame| {
                let address = frame.ip() as u64;
                if !addresses.is_empty() {
                    addresses.push(address);
                } else if self.return_address.wrapping_sub(address) <= 1 {
                    addresses.push(self.return_address);
                }
                addresses.len() < MAX_DEPTH
            });
        }
        addresses
    }

    /// The innermost call into this library, for a callback that has no return address at hand.
    pub(crate) fn from_outside(function: &'static str) -> Self {
        let (ours, mut return_address) = (&Module::ours().addresses, 0);
        // SAFETY: only Windows needs the lock that this leaves out.
        unsafe {
            backtrace::trace_unsynchronized(|frame| {
                return_address = frame.ip() as u64;
                ours.contains(&return_address)
            });
        }
        Self { function, return_address }
    }
}

static STACKS: LazyLock<Mutex<Stacks>> = LazyLock::new(Mutex::default);

pub(crate) type Addresses = SmallVec<[u64; MAX_DEPTH]>;

#[derive(PartialEq, Eq, Hash)]
struct Stack {
    addresses: Addresses,
    hip_call: Option<WorkName>,
}

#[derive(Default)]
struct Stacks {
    numbers: rustc_hash::FxHashMap<Arc<Stack>, u32>,
    stacks: Vec<Arc<Stack>>,
}

/// Stores a stack, and gives its number. They count from 1, and 0 means that there is no room.
pub(super) fn intern(addresses: Addresses, hip_call: Option<WorkName>) -> u32 {
    let (stack, mut all) = (Stack { addresses, hip_call }, lock(&STACKS));
    if let Some(&number) = all.numbers.get(&stack) {
        return number;
    } else if all.stacks.len() == MAX_STACKS {
        return 0;
    }
    let (stack, number) = (Arc::new(stack), all.stacks.len() as u32 + 1);
    all.stacks.push(stack.clone());
    all.numbers.insert(stack, number);
    number
}

fn stored(addresses: Addresses) -> Option<Site> {
    Some(intern(addresses, None))
        .filter(|&it| it != 0)
        .map(|it| Site::Native(STACK_BIT | u64::from(it)))
}

fn with_stack<T>(number: u32, read: impl FnOnce(&Stack) -> T) -> Option<T> {
    Some(read(lock(&STACKS).stacks.get(number.checked_sub(1)? as usize)?))
}

/// The call of HIP's that a site is inside.
pub(crate) fn hip_call(site: Traced) -> Option<WorkName> {
    with_stack(site.stack, |it| it.hip_call)?
}

/// The site of a call that is over.
pub(crate) fn of_stack(addresses: Addresses) -> Site {
    stored(addresses).unwrap_or_default()
}

/// The site of an access by the host, inside any such call of HIP's.
pub(crate) fn of_access(addresses: &[u64], traced: Option<Traced>) -> Site {
    let addresses = Addresses::from_slice(addresses);
    match traced {
        Some(traced) => Site::Hip(Traced { stack: intern(addresses, hip_call(traced)), ..traced }),
        None => of_stack(addresses),
    }
}

/// From the caller up.
pub(crate) fn return_addresses(site: Site) -> Addresses {
    let number = match site {
        Site::Native(address) if address & STACK_BIT == 0 => {
            return Addresses::from_slice(&[address]);
        }
        Site::Native(number) => number as u32,
        Site::Hip(traced) => traced.stack,
        _ => 0,
    };
    with_stack(number, |it| it.addresses.clone()).unwrap_or_default()
}

pub(crate) fn label(text: &str, site: Site) -> Label {
    Label::new(text, frames_at(&return_addresses(site)))
}

/// Whether the main program made the call itself.
pub(crate) fn is_direct(site: Site) -> bool {
    return_addresses(site).first().is_some_and(|it| Module::main().addresses.contains(it))
}

/// The frames of a site, innermost first and no further out than `main`.
pub(crate) fn frames(site: Site) -> Vec<Frame> {
    frames_at(&return_addresses(site))
}

pub(crate) fn frames_at(addresses: &[u64]) -> Vec<Frame> {
    let mut frames = Vec::new();
    for &address in addresses {
        frames.extend_from_slice(&resolved(address));
        if frames.last().is_some_and(|frame| frame.function.as_deref() == Some("main")) {
            break;
        }
    }
    frames
}

/// The frames at one address. They are remembered, since a mistake in a loop asks again and again.
fn resolved(address: u64) -> Arc<[Frame]> {
    static KNOWN: LazyLock<Mutex<HashMap<u64, Arc<[Frame]>>>> = LazyLock::new(Mutex::default);
    if let Some(frames) = lock(&KNOWN).get(&address) {
        return frames.clone();
    }
    // Resolving takes the dynamic loader's lock, so ours is not held meanwhile.
    let frames = Arc::<[Frame]>::from(resolve(address));
    lock(&KNOWN).insert(address, frames.clone());
    frames
}

/// Whether an address is in this library or in the C library.
pub(crate) fn is_ours_or_libcs(address: u64) -> bool {
    module_of(address).is_some_and(|name| {
        Module::ours().addresses.contains(&address) || name.contains("/libc.so")
    })
}

fn resolve(address: u64) -> Vec<Frame> {
    let (module, mut frames) = (module_of(address), Vec::new());
    // Reading the C library's debug information is slow, and says only how the thread began.
    if address == 0 || is_ours_or_libcs(address) {
        return frames;
    }
    backtrace::resolve(address as *mut c_void, |symbol| {
        let function = symbol.name().map(|name| format!("{name:#}"));
        let file = symbol.filename().map(|path| path.to_string_lossy().into_owned());
        let (line, column) = (symbol.lineno().unwrap_or(0), symbol.colno().unwrap_or(0));
        frames.push(Frame::new(function, file.or_else(|| module.clone()), line, column));
    });
    if frames.is_empty() {
        frames.push(Frame::new(None, module, 0, 0));
    }
    frames
}

/// The shared library that holds an address.
pub(crate) fn module_of(address: u64) -> Option<String> {
    if Module::main().addresses.contains(&address) {
        return None;
    }
    described(address, |it| it.dli_fname)
}

/// The function that holds an address, if its library exports it.
pub(crate) fn exported_function(address: u64) -> Option<String> {
    described(address, |it| it.dli_sname)
}

fn described(address: u64, name: impl Fn(&libc::Dl_info) -> *const libc::c_char) -> Option<String> {
    // SAFETY: all zeroes is a valid `Dl_info`, which `dladdr` fills with names that are null or C
    // strings. It only looks the address up.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as *const c_void, &mut info);
        Some(name(&info))
            .filter(|it| !it.is_null())
            .map(|it| CStr::from_ptr(it).to_string_lossy().into())
    }
}
