//! Any sequence of C calls, with arguments made from each function's signature.
//!
//! Handles, addresses and numbers may be anything. What the library cannot check is kept true: a
//! pointer that it must follow is null or valid, and an array is as long as its count.
#![no_main]

extern crate doorbell_capi;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use hsa_sys::*;
use libfuzzer_sys::arbitrary::Unstructured;

const CODE: &[u8] = include_bytes!("../../tests/kernels/basic.gfx90a.hsaco");
const MOST_CALLS: usize = 200;
const LONGEST_ARRAY: u64 = 4;
const HANDLES: &str = "hsa_agent_t hsa_cache_t hsa_isa_t hsa_wavefront_t hsa_signal_t hsa_queue_t \
    hsa_signal_group_t hsa_region_t hsa_amd_memory_pool_t hsa_code_object_reader_t \
    hsa_executable_t hsa_executable_symbol_t hsa_code_object_t hsa_code_symbol_t \
    hsa_amd_vmem_alloc_handle_t hsa_ext_image_t hsa_ext_sampler_t";
/// Beside handles: what was allocated or locked, and what was only reserved.
const ALLOCATED: &str = "allocated";
const RESERVED: &str = "reserved";

/// Host memory to lock and copy, longer than any size that goes with it.
static HOST: [AtomicU64; 1 << 15] = [const { AtomicU64::new(0) }; 1 << 15];
/// What callbacks have been shown.
static VISITED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

struct Caller<'a> {
    input: Unstructured<'a>,
    /// By type, whether or not they are still alive.
    known: BTreeMap<&'static str, Vec<u64>>,
    /// What the current call's pointers lead to, with the type of each.
    buffers: Vec<(&'static str, Vec<u64>)>,
}

macro_rules! functions {
    ($($need:ident fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {
        unsafe extern "C" { $(fn $name($($argument: $type),*) $(-> $output)?;)* }

        #[allow(unused_variables, reason = "some functions have no arguments")]
        const FUNCTIONS: &[(&str, fn(&mut Caller<'_>))] = &[$((stringify!($name), |caller| {
            // SAFETY: `Caller::argument` makes a valid value of each type, as the header asks.
            unsafe {
                $(let $argument = cast::<$type>(caller.argument(stringify!($name), stringify!($argument), stringify!($type)));)*
                $name($($argument),*);
            }
        })),*];
    };
}
for_each_function!(functions);

/// # Safety
/// The low bytes of `word`, or zeros if `T` is longer, must be a valid `T`.
unsafe fn cast<T>(word: u64) -> T {
    // SAFETY: the caller's promise.
    unsafe {
        if size_of::<T>() <= 8 { std::mem::transmute_copy(&word) } else { std::mem::zeroed() }
    }
}

/// Stands for every callback that only has to return success, or false.
extern "C" fn visit<const ITEM: usize>(first: u64, second: u64, third: u64) -> u32 {
    VISITED.lock().unwrap().extend([first, second, third].get(ITEM));
    HSA_STATUS_SUCCESS
}
const IGNORE: extern "C" fn(u64, u64, u64) -> u32 = visit::<3>;

/// The handle that a type is, points to or visits.
fn handle_in(type_name: &str) -> Option<&'static str> {
    let last = type_name.trim_end_matches('>').rsplit([' ', '<']).next()?;
    HANDLES.split(' ').find(|&handle| handle == last)
}

impl Caller<'_> {
    fn byte(&mut self) -> u64 {
        self.input.arbitrary::<u8>().unwrap_or(0).into()
    }

    fn anything(&mut self) -> u64 {
        self.input.arbitrary().unwrap_or(0)
    }

    fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..0x80 => small % 32,
            power @ ..0xC0 => 1 << (power % 64),
            amd @ ..0xFC => 0xA000 + (amd % 2) * 0x100 + self.byte() % 32,
            0xFC => u64::MAX,
            _ => self.anything(),
        }
    }

    /// Small enough to fill, or too large to be granted.
    fn size(&mut self) -> u64 {
        match self.byte() {
            pages @ ..0x80 => (pages + 1) % 4 * 4096,
            bytes @ ..0xF0 => bytes - 0x80,
            _ => self.number() | 1 << 50,
        }
    }

    /// Recent ones are the likeliest to be alive.
    fn known(&mut self, kind: &str) -> Option<u64> {
        let age = self.byte() as usize;
        let all = self.known.get(kind).filter(|_| age < 0xF0)?;
        Some(all[all.len() - 1 - age % all.len()])
    }

    fn handle(&mut self, kind: &str) -> u64 {
        match self.known(kind) {
            Some(handle) => handle,
            None if self.byte() < 0x80 => {
                let other = HANDLES.split(' ').nth(self.byte() as usize % 18).unwrap_or(ALLOCATED);
                self.known(other).unwrap_or(0)
            }
            None => self.number(),
        }
    }

    fn copied(&mut self) -> u64 {
        self.known(ALLOCATED).unwrap_or(HOST.as_ptr() as u64)
    }

    /// A pointer to `words`, with room for any answer, or now and then null.
    fn buffer(&mut self, kind: &'static str, mut words: Vec<u64>) -> u64 {
        words.resize(256, 0);
        let address = words.as_mut_ptr() as u64;
        self.buffers.push((kind, words));
        if self.byte() == 0xFF { 0 } else { address }
    }

    fn array(&mut self, kind: &'static str, item: impl Fn(&mut Self) -> Vec<u64>) -> u64 {
        let words = (0..LONGEST_ARRAY).flat_map(|_| item(self)).collect();
        self.buffer(kind, words)
    }

    fn argument(&mut self, function: &str, name: &str, type_name: &str) -> u64 {
        // `stringify!` spaces out the tokens of a type that has passed through a macro.
        let words: Vec<_> = type_name.split_whitespace().collect();
        let type_name = &*words.join(" ").replace("* ", "*").replace(" <", "<").replace(" >", ">");
        let handle = handle_in(type_name);
        let is_absent =
            ["amd_image_create", "ipc_signal", "spm", "pcs"].iter().any(|it| function.contains(it));
        match (name, type_name) {
            (_, "bool") => self.byte() % 2,
            ("allocate", _) => 0,
            ("callback" | "handler", _) => {
                self.buffers.push((handle.unwrap_or(""), Vec::new()));
                (match type_name.split('<').next() {
                    Some("Visitor") => visit::<0>,
                    Some("MemberVisitor") => visit::<1>,
                    _ => IGNORE,
                }) as usize as u64
            }
            _ if is_absent => 0,
            ("row_pitch" | "slice_pitch", _) => self.byte() % 4 * 256,
            ("access" | "layout", _) => self.byte() % 4,
            ("data", "*const c_void") if function.contains("image") => self.handle(ALLOCATED),
            ("to" | "from", "*mut c_void" | "*const c_void") if function.contains("image") => {
                HOST.as_ptr() as u64
            }
            (_, "*const hsa_ext_image_descriptor_t") => {
                let format = self.byte() % 16 | (self.byte() % 10) << 32;
                let extents = [(); 4].map(|()| self.byte() % 9);
                let words = [&[self.byte() % 8][..], &extents, &[format]].concat();
                self.buffer("", words)
            }
            // These are a few small numbers of 32 bits.
            (_, name) if name.starts_with("*const hsa_ext_") && handle.is_none() => {
                let words = (0..3).map(|_| self.byte() % 5 | (self.byte() % 5) << 32).collect();
                self.buffer("", words)
            }
            ("timeout", _) => self.byte(),
            ("bit_count", _) => self.byte() % 16 * 16,
            ("size", _) if function.contains("code_object") => CODE.len() as u64 - self.byte() / 8,
            ("size", "usize") if function.contains("copy") || function.contains("lock") => {
                self.size() % (1 << 16)
            }
            ("size", "usize") => self.size(),
            ("size", _) => 1 << (self.byte() % 8 + 4) << (self.byte() / 0xF0 * 21),
            ("count", _) if function == "hsa_amd_memory_fill" => self.size() / 4,
            _ if name.ends_with("count") && !type_name.starts_with('*') => {
                self.byte() % (LONGEST_ARRAY + 1)
            }
            ("dependencies" | "flags", _) if type_name.starts_with('*') && self.byte() < 0x80 => 0,
            ("bytes", "*const c_void" | "*mut c_void") => CODE.as_ptr() as u64,
            ("host_pointer", _) => HOST.as_ptr() as u64 + self.byte() * 100,
            ("to" | "from", "*mut c_void" | "*const c_void") => self.copied(),
            ("pointer" | "address", "*mut c_void" | "*const c_void") => {
                let kind = if function.contains("vmem") { RESERVED } else { ALLOCATED };
                let offset = if self.byte() < 0xC0 { 0 } else { self.size() };
                self.handle(kind).wrapping_add(offset)
            }
            (_, "*const c_char") => {
                let texts = [c"scale.kd", c"tally", c"", c"amdgcn-amd-amdhsa--gfx90a", c"\xff::"];
                texts.get(self.byte() as usize % 6).map_or(0, |text| text.as_ptr() as u64)
            }
            (_, "*const hsa_queue_t" | "*mut hsa_queue_t") => self.handle("hsa_queue_t"),
            (_, "*const hsa_pitched_ptr_t") => {
                let words = vec![self.copied(), self.byte(), self.byte() * 16];
                self.buffer("", words)
            }
            (_, "*const hsa_dim3_t") => {
                let words = vec![(self.byte() % 8) << 32 | self.byte(), self.byte() % 8];
                self.buffer("", words)
            }
            (_, "*const hsa_amd_memory_access_desc_t") => {
                self.array("", |caller| vec![caller.byte() % 5, caller.handle("hsa_agent_t")])
            }
            (_, "*mut *mut c_void") if function.contains("vmem") => self.buffer(RESERVED, vec![]),
            (_, "*mut *mut c_void") => self.buffer(ALLOCATED, vec![]),
            _ => match (type_name.starts_with('*'), handle) {
                (true, Some(kind)) if name.ends_with('s') || type_name.starts_with("*const") => {
                    self.array("", |caller| vec![caller.handle(kind)])
                }
                (true, Some(kind)) => self.buffer(kind, vec![]),
                (true, None) => {
                    let first = self.byte();
                    self.buffer("", vec![first])
                }
                (false, Some(kind)) => self.handle(kind),
                (false, None) => self.number(),
            },
        }
    }

    /// Makes a call, and remembers what it gave.
    fn call(&mut self, function: fn(&mut Caller<'_>)) {
        function(self);
        let visited = std::mem::take(&mut *VISITED.lock().unwrap());
        for (kind, words) in self.buffers.drain(..).filter(|(kind, _)| !kind.is_empty()) {
            for &word in words.get(..1).unwrap_or(&visited).iter().filter(|&&word| word != 0) {
                self.known.entry(kind).or_default().push(word);
            }
        }
    }

    /// Starts the runtime, and finds its agents and pools.
    fn start(&mut self) {
        // SAFETY: it has no conditions.
        assert_eq!(unsafe { hsa_init() }, HSA_STATUS_SUCCESS);
        // The last runtime's addresses may be anyone's by now.
        self.known.remove(ALLOCATED);
        let input = std::mem::replace(&mut self.input, Unstructured::new(&[]));
        for (name, agent) in [
            ("hsa_amd_register_system_event_handler", &[0]),
            ("hsa_iterate_agents", &[0]),
            ("hsa_agent_iterate_regions", &[0]),
            ("hsa_amd_agent_iterate_memory_pools", &[1]),
            ("hsa_amd_agent_iterate_memory_pools", &[0]),
        ] {
            self.input = Unstructured::new(agent);
            self.call(FUNCTIONS.iter().find(|function| function.0 == name).unwrap().1);
        }
        self.input = input;
    }
}

fn stop() {
    // SAFETY: it has no conditions.
    while unsafe { hsa_shut_down() } == HSA_STATUS_SUCCESS {}
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = Unstructured::new(bytes);
    let mut caller = Caller { input, known: BTreeMap::new(), buffers: Vec::new() };
    caller.start();
    for _ in 0..MOST_CALLS {
        let Ok(index) = caller.input.arbitrary::<u16>() else { break };
        match FUNCTIONS[usize::from(index) % FUNCTIONS.len()] {
            _ if caller.input.is_empty() => break,
            ("hsa_shut_down", _) => {
                stop();
                caller.start();
            }
            // These have no time-out.
            (name, _) if name.starts_with("hsa_signal_group_wait") => {}
            (_, function) => caller.call(function),
        }
    }
    stop();
});
