//! Executables: code objects placed in device memory, their symbols, and the kernels among them.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use doorbell::code_object::{self, CodeObject};
use doorbell::{Address, AgentId, KernelObject, KernelSymbol, Result, Status};
use doorbell_host::lock;
use doorbell_isa::Program;
use rustc_hash::FxHashMap;

use super::allocation::Allocation;
use crate::base::{Site, invalid};
use crate::event::KernelFacts;

/// The kernels of so many destroyed executables are remembered, to explain a late dispatch.
const QUARANTINE: usize = 16;

/// A set of code objects that link with each other.
pub struct Executable {
    /// Its name in the C API. It is never zero.
    pub handle: u64,
    pub(crate) made_at: Site,
    pub(crate) destroyed_at: OnceLock<Site>,
    frozen: OnceLock<()>,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    images: Vec<Arc<Image>>,
    memory: Vec<Arc<Allocation>>,
    symbols: Vec<Symbol>,
    by_name: FxHashMap<(Option<AgentId>, String), usize>,
}

/// A code object in one GPU's memory.
#[derive(Debug)]
pub struct Image {
    /// What was loaded.
    pub code_object: CodeObject,
    /// Where. Its owner is the GPU.
    pub memory: Arc<Allocation>,
    /// `None` for a target that the emulator does not run.
    pub(crate) program: Option<Arc<Program>>,
}

/// A kernel or variable of an executable.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// As ROCr spells it: a compiled kernel's ends in `.kd`.
    pub name: String,
    /// `None` for a variable defined for the whole program.
    pub agent: Option<AgentId>,
    /// A variable's address, or a kernel object.
    pub address: Address,
    /// A variable's size.
    pub size: u64,
    /// What a launch needs, if this is a kernel.
    pub kernel: Option<Arc<KernelSymbol>>,
    /// What HSAIL says of a variable, and whether that is its definition.
    pub declared: Option<(code_object::brig::Variable, bool)>,
}

pub(crate) enum Body {
    /// `program` is `None` for a target that the emulator does not run.
    Compiled { program: Option<Arc<Program>>, descriptor: [u8; 64] },
    /// Code that runs on the host, in a form that only the device knows.
    OnHost(Box<dyn Any + Send + Sync>),
}

/// What a packet's kernel object leads to.
pub(crate) struct LoadedKernel {
    pub(crate) facts: Arc<KernelFacts>,
    pub(crate) executable: Arc<Executable>,
    pub(crate) body: Body,
    pub(crate) dispatches: AtomicU64,
    /// How often it has run without touching watched memory, or `u32::MAX` once it has touched some.
    runs_apart: AtomicU32,
}

impl Executable {
    /// Whether it can run, and no longer change.
    pub fn is_frozen(&self) -> bool {
        self.frozen.get().is_some()
    }

    /// In order of loading.
    pub fn images(&self) -> Vec<Arc<Image>> {
        lock(&self.contents).images.clone()
    }

    /// In order of definition. A symbol's index never changes.
    pub fn symbols(&self) -> Vec<Symbol> {
        lock(&self.contents).symbols.clone()
    }

    /// The symbol at an index of [`Executable::symbols`].
    pub fn symbol_at(&self, index: usize) -> Option<Symbol> {
        lock(&self.contents).symbols.get(index).cloned()
    }

    /// The symbol with this exact name and agent, and its index.
    pub fn symbol(&self, name: &str, agent: Option<AgentId>) -> Option<(usize, Symbol)> {
        let contents = lock(&self.contents);
        contents
            .by_name
            .get(&(agent, name.to_owned()))
            .map(|&index| (index, contents.symbols[index].clone()))
    }

    /// As [`Executable::symbol`], but an HSAIL symbol needs no `&module::` if only one module has
    /// it, and no agent if it is a variable of the whole program.
    pub fn hsail_symbol(&self, name: &str, agent: Option<AgentId>) -> Option<(usize, Symbol)> {
        let contents = lock(&self.contents);
        let mut found = contents.symbols.iter().enumerate().filter(|(_, it)| {
            let shared = it.declared.is_some_and(|(variable, _)| !variable.for_each_agent);
            (it.name == name || it.name.rsplit("::").next() == Some(name))
                && (shared || it.agent == agent)
        });
        let (index, symbol) = found.next()?;
        found.all(|(_, other)| other.name == symbol.name).then(|| (index, symbol.clone()))
    }

    pub(crate) fn check_open(&self, operation: &'static str) -> Result<()> {
        match self.is_frozen() {
            true => Err(invalid(operation, "the executable is frozen")
                .with_status(Status::FROZEN_EXECUTABLE)),
            false => Ok(()),
        }
    }

    /// Adds all of `symbols`, or none.
    pub(crate) fn define(&self, operation: &'static str, symbols: Vec<Symbol>) -> Result<()> {
        let mut contents = lock(&self.contents);
        if let Some(twice) =
            symbols.iter().find(|it| contents.by_name.contains_key(&(it.agent, it.name.clone())))
        {
            let message = format!("`{}` is already defined", twice.name);
            return Err(invalid(operation, message).with_status(Status::VARIABLE_ALREADY_DEFINED));
        }
        for symbol in symbols {
            let index = contents.symbols.len();
            contents.by_name.insert((symbol.agent, symbol.name.clone()), index);
            contents.symbols.push(symbol);
        }
        Ok(())
    }

    /// Takes over the memory of what was just defined.
    pub(crate) fn adopt(&self, image: Option<Arc<Image>>, memory: Vec<Arc<Allocation>>) {
        let mut contents = lock(&self.contents);
        contents.images.extend(image);
        contents.memory.extend(memory);
    }

    pub(crate) fn memory(&self) -> Vec<Arc<Allocation>> {
        lock(&self.contents).memory.clone()
    }

    /// Defines an external variable for code that is loaded later.
    pub fn define_variable(
        &self,
        name: &str,
        agent: Option<AgentId>,
        address: Address,
    ) -> Result<()> {
        const OPERATION: &str = "define a variable";
        self.check_open(OPERATION)?;
        self.define(
            OPERATION,
            vec![Symbol {
                name: name.to_owned(),
                agent,
                address,
                size: 0,
                kernel: None,
                declared: None,
            }],
        )
    }

    /// Lets its kernels run.
    pub fn freeze(&self) -> Result<()> {
        self.check_open("freeze an executable")?;
        self.frozen.get_or_init(|| ());
        Ok(())
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "executable {}", self.handle)
    }
}

/// Every executable and kernel.
#[derive(Default)]
pub struct CodeTable(Mutex<Table>);

#[derive(Default)]
struct Table {
    executables: BTreeMap<u64, Arc<Executable>>,
    kernels: FxHashMap<KernelObject, Arc<LoadedKernel>>,
    destroyed: VecDeque<Arc<Executable>>,
    /// The dispatches of kernels that have been forgotten, by name.
    dispatches: BTreeMap<String, u64>,
    created: u64,
}

impl CodeTable {
    /// Creates an empty executable.
    pub fn create_executable(&self, site: Site) -> Arc<Executable> {
        let mut table = lock(&self.0);
        table.created += 1;
        let (destroyed_at, frozen, contents) = Default::default();
        let executable = Arc::new(Executable {
            handle: table.created,
            made_at: site,
            destroyed_at,
            frozen,
            contents,
        });
        table.executables.insert(executable.handle, executable.clone());
        executable
    }

    /// The live executable with this handle.
    pub fn executable(&self, handle: u64) -> Result<Arc<Executable>> {
        lock(&self.0).executables.get(&handle).cloned().ok_or_else(|| {
            invalid("find an executable", format!("{handle:#x} is not a live one"))
                .with_status(Status::INVALID_EXECUTABLE)
        })
    }

    /// The live executables, oldest first.
    pub fn executables(&self) -> Vec<Arc<Executable>> {
        lock(&self.0).executables.values().cloned().collect()
    }

    /// The code of the live image that holds `address`.
    pub(crate) fn program_at(&self, address: u64) -> Option<Arc<Program>> {
        let mut images = self.executables().into_iter().flat_map(|it| it.images());
        images.find(|image| image.memory.offset_of(address).is_some())?.program.clone()
    }

    pub(crate) fn register(&self, executable: &Arc<Executable>, facts: KernelFacts, body: Body) {
        let (object, executable) = (facts.symbol.object, executable.clone());
        let kernel = LoadedKernel {
            facts: Arc::new(facts),
            executable,
            body,
            dispatches: 0.into(),
            runs_apart: 0.into(),
        };
        lock(&self.0).kernels.insert(object, Arc::new(kernel));
    }

    /// The kernel at `object`, whose executable may have been destroyed or not yet frozen.
    pub(crate) fn kernel(&self, object: KernelObject) -> Option<Arc<LoadedKernel>> {
        lock(&self.0).kernels.get(&object).cloned()
    }

    /// How often each kernel has been launched, by its demangled name.
    pub(crate) fn dispatch_counts(&self) -> BTreeMap<String, u64> {
        let table = lock(&self.0);
        let mut counts = table.dispatches.clone();
        table.kernels.values().for_each(|kernel| tally(&mut counts, kernel));
        counts
    }

    pub(crate) fn quarantine(&self, executable: Arc<Executable>) {
        let mut table = lock(&self.0);
        table.executables.remove(&executable.handle);
        table.destroyed.push_back(executable);
        let is_full = table.destroyed.len() > QUARANTINE;
        let Some(oldest) = is_full.then(|| table.destroyed.pop_front()).flatten() else { return };
        let mut forgotten = Vec::new();
        for object in oldest.symbols().into_iter().map(|symbol| KernelObject(symbol.address.0)) {
            if table.kernels.get(&object).is_some_and(|it| it.facts.executable == oldest.handle) {
                forgotten.extend(table.kernels.remove(&object));
            }
        }
        forgotten.iter().for_each(|kernel| tally(&mut table.dispatches, kernel));
        // A stand-in may own anything, so it is dropped with no lock held.
        drop(table);
    }
}

impl LoadedKernel {
    /// Closing the host's pages costs more than a launch does. So a kernel that has run this often, and
    /// never touched them, closes them only if an argument points there. A miss is counted as unchecked.
    const RUNS_FOR_TRUST: u32 = 256;

    pub(crate) fn keeps_off_host(&self) -> bool {
        self.runs_apart.load(Relaxed) == Self::RUNS_FOR_TRUST
    }

    /// Only the device thread calls this.
    pub(crate) fn note_run(&self, has_touched_host: bool) {
        match self.runs_apart.load(Relaxed) {
            _ if has_touched_host => self.runs_apart.store(u32::MAX, Relaxed),
            runs @ ..Self::RUNS_FOR_TRUST => self.runs_apart.store(runs + 1, Relaxed),
            _ => {}
        }
    }
}

fn tally(dispatches: &mut BTreeMap<String, u64>, kernel: &LoadedKernel) {
    let count = kernel.dispatches.load(Relaxed);
    if count > 0 {
        *dispatches.entry(kernel.facts.name()).or_default() += count;
    }
}
