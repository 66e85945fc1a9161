//! Executables: code objects placed in device memory, their symbols, and the kernels among them.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use doorbell::code_object::{self, CodeObject, SymbolKind};
use doorbell::{Address, AgentId, Error, ErrorKind, KernelObject, KernelSymbol, Result, Status};
use doorbell_isa::Program;
use rustc_hash::FxHashMap;

use super::allocation::Storage;
use super::raw::{Bytes, PAGE};
use super::topology::CPU;
use super::{Allocation, AllocationKind, Machine, Site, invalid, read, write};
use crate::host::lock;
use crate::hsail::Library;
use crate::observe::Event;
use crate::stand_in::StandIn;
use crate::{Frame, Profile};

/// The kernels of so many destroyed executables are remembered, to explain a late dispatch.
const QUARANTINE: usize = 16;
const LOAD: &str = "load a code object";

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
    Compiled {
        program: Option<Arc<Program>>,
        descriptor: [u8; 64],
    },
    StandIn {
        run: StandIn,
        own_thread: bool,
    },
}

/// What a packet's kernel object leads to.
pub(crate) struct LoadedKernel {
    pub(crate) symbol: Arc<KernelSymbol>,
    pub(crate) agent: AgentId,
    pub(crate) executable: Arc<Executable>,
    pub(crate) image: Option<Arc<Image>>,
    pub(crate) body: Body,
    pub(crate) dispatches: AtomicU64,
}

#[derive(Default)]
pub(super) struct Loader {
    executables: BTreeMap<u64, Arc<Executable>>,
    kernels: FxHashMap<KernelObject, Arc<LoadedKernel>>,
    destroyed: VecDeque<Arc<Executable>>,
    stand_ins: BTreeMap<String, StandIn>,
    created: u64,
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

    fn check_open(&self, operation: &'static str) -> Result<()> {
        match self.is_frozen() {
            true => Err(invalid(operation, "the executable is frozen")
                .with_status(Status::FROZEN_EXECUTABLE)),
            false => Ok(()),
        }
    }

    /// Adds all of `symbols`, or none.
    fn define(&self, operation: &'static str, symbols: Vec<Symbol>) -> Result<()> {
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

impl LoadedKernel {
    pub(crate) fn name(&self) -> String {
        code_object::demangle(&self.symbol.name)
    }

    /// The source of an instruction and of the calls that led to it, innermost first.
    pub(crate) fn frames(&self, site: &doorbell_isa::Site) -> Vec<Frame> {
        let Some(image) = &self.image else { return Vec::new() };
        // A return address is the instruction after the call.
        let addresses =
            [site.pc].into_iter().chain(site.callers.iter().map(|pc| pc.wrapping_sub(4)));
        let offsets = addresses.filter_map(|pc| image.memory.offset_of(pc));
        let located = offsets.flat_map(|offset| image.code_object.locate(offset));
        located
            .map(|it| {
                Frame::new(it.function, it.file, it.line.unwrap_or(0), it.column.unwrap_or(0))
            })
            .collect()
    }
}

/// The error that ROCr gives for a code object that cannot be read or linked.
pub(crate) fn unreadable(error: &code_object::Error) -> Error {
    let status = match error {
        code_object::Error::UndefinedSymbol(_) => Status::VARIABLE_UNDEFINED,
        _ => Status::INVALID_CODE_OBJECT,
    };
    Error::new(ErrorKind::InvalidCodeObject, LOAD, error.to_string()).with_status(status)
}

/// Leaves alone the pages that are right already: a small file can claim gigabytes of zeros.
fn write_sparsely(to: Bytes<'_>, image: &[u8]) {
    let mut present = [0; PAGE as usize];
    for (page, offset) in image.chunks(present.len()).zip((0..).step_by(present.len())) {
        let present = &mut present[..page.len()];
        to.read(offset, present);
        if present != page {
            to.write(offset, page);
        }
    }
}

impl Machine {
    /// Creates an empty executable.
    pub fn create_executable(&self, site: Site) -> Arc<Executable> {
        let mut loader = write(&self.loader);
        loader.created += 1;
        let (destroyed_at, frozen, contents) = Default::default();
        let executable = Arc::new(Executable {
            handle: loader.created,
            made_at: site,
            destroyed_at,
            frozen,
            contents,
        });
        loader.executables.insert(executable.handle, executable.clone());
        executable
    }

    /// The live executable with this handle.
    pub fn executable(&self, handle: u64) -> Result<Arc<Executable>> {
        read(&self.loader).executables.get(&handle).cloned().ok_or_else(|| {
            invalid("find an executable", format!("{handle:#x} is not a live one"))
                .with_status(Status::INVALID_EXECUTABLE)
        })
    }

    /// The live executables, oldest first.
    pub fn executables(&self) -> Vec<Arc<Executable>> {
        read(&self.loader).executables.values().cloned().collect()
    }

    fn check_target(&self, agent: AgentId, built_for: &code_object::Target) -> Result<()> {
        let ours = &self.topology.target;
        if agent != CPU && built_for.runs_on(ours) {
            return Ok(());
        }
        let fits = |name: &&&str| {
            let target = Profile::built_in(name).and_then(|profile| profile.target.parse().ok());
            target.is_some_and(|target| built_for.runs_on(&target))
        };
        let advice = match Profile::BUILT_IN.iter().find(fits) {
            _ if agent == CPU => "load it on a GPU".to_owned(),
            Some(device) => format!("simulate that with `--device {device}`"),
            None => format!("rebuild it with `--offload-arch={}`", ours.processor()),
        };
        let is = if agent == CPU { "a CPU".to_owned() } else { ours.to_string() };
        Err(Error::new(
            ErrorKind::WrongTarget,
            LOAD,
            format!("it was built for {built_for}, and {agent} is {is}: {advice}"),
        ))
    }

    /// Links a code object and places it in a GPU's memory.
    pub fn load_code(
        &self,
        executable: &Arc<Executable>,
        agent: AgentId,
        code_object: CodeObject,
        site: Site,
    ) -> Result<Arc<Image>> {
        executable.check_open(LOAD)?;
        self.check_alive(agent, LOAD)?;
        self.check_target(agent, code_object.target())?;
        let memory =
            self.fresh(AllocationKind::Code, agent, code_object.image_size().max(1), site)?;
        let base = memory.address;
        let external =
            |name: &str| executable.symbol(name, Some(agent)).map(|(_, it)| it.address.0);
        let linked = code_object.link(base.0, &external).map_err(|error| unreadable(&error))?;
        write_sparsely(memory.contents(), &linked);

        let kernels: FxHashMap<_, _> =
            code_object.kernels().iter().map(|it| (it.symbol.as_str(), it)).collect();
        let mut loaded = Vec::new();
        let symbols = code_object.symbols().iter().map(|symbol| {
            let address = base.offset(symbol.offset);
            let kernel = kernels
                .get(symbol.name.as_str())
                .filter(|_| symbol.kind == SymbolKind::Kernel)
                .map(|kernel| {
                    let launch =
                        Arc::new(KernelSymbol::from_metadata(kernel, KernelObject(address.0)));
                    loaded.push((launch.clone(), *kernel.descriptor.bytes()));
                    launch
                });
            Symbol {
                name: symbol.name.clone(),
                agent: Some(agent),
                address,
                size: symbol.size,
                declared: None,
                kernel,
            }
        });
        executable.define(LOAD, symbols.collect())?;

        let code = code_object.segments().iter().filter(|segment| segment.executable);
        let start = code.clone().map(|segment| segment.offset).min().unwrap_or(0);
        let end = code.map(|segment| segment.offset + segment.size).max().unwrap_or(0);
        // Instructions come from the file, whatever size a segment claims.
        let end = end.min(start + code_object.bytes().len() as u64);
        let code = linked[start as usize..end as usize].to_vec();
        let target = doorbell_isa::Target::from_name(&self.topology.target.to_string());
        let program = target.map(|target| Arc::new(Program::new(target, base.0 + start, code)));
        let image =
            Arc::new(Image { memory: self.insert(memory), code_object: code_object.clone() });
        let mut contents = lock(&executable.contents);
        contents.images.push(image.clone());
        contents.memory.push(image.memory.clone());
        drop(contents);
        for (symbol, descriptor) in loaded {
            let body = match read(&self.loader).stand_ins.get(&symbol.name) {
                Some(run) => Body::StandIn { run: run.clone(), own_thread: false },
                None => Body::Compiled { program: program.clone(), descriptor },
            };
            self.register(executable, agent, symbol, Some(image.clone()), body);
        }
        Ok(image)
    }

    /// Adds a kernel that is a closure, and gives `symbol` its kernel object.
    pub(crate) fn load_stand_in(
        &self,
        executable: &Arc<Executable>,
        agent: AgentId,
        symbol: KernelSymbol,
        run: StandIn,
        site: Site,
    ) -> Result<()> {
        let (name, kernel) = (symbol.name.clone(), Some(Arc::new(symbol)));
        let symbol =
            Symbol { name, agent: None, address: Address::NULL, size: 0, kernel, declared: None };
        self.load_native(executable, agent, None, vec![(symbol, Some(run))], site)
    }

    /// Adds kernels that run on the host, and the variables of their `library`: all, or none.
    /// Those of a library may run for long, so each dispatch has its own thread.
    pub(crate) fn load_native(
        &self,
        executable: &Arc<Executable>,
        agent: AgentId,
        library: Option<&Arc<Library>>,
        mut symbols: Vec<(Symbol, Option<StandIn>)>,
        site: Site,
    ) -> Result<()> {
        executable.check_open(LOAD)?;
        self.check_alive(agent, LOAD)?;
        let mut memory = Vec::new();
        for (symbol, _) in &mut symbols {
            symbol.agent = Some(agent);
            if let Some(kernel) = &mut symbol.kernel {
                let descriptor = self.fresh(AllocationKind::Code, agent, 64, site)?;
                (symbol.address, symbol.size) = (descriptor.address, 64);
                Arc::make_mut(kernel).object = KernelObject(descriptor.address.0);
                memory.push(descriptor);
            } else if let Some(library) = library {
                let (kind, storage) =
                    (AllocationKind::Code, Storage::Native { _library: library.clone() });
                memory.push(Allocation::new(
                    kind,
                    symbol.address.0,
                    symbol.size,
                    agent,
                    storage,
                    site,
                ));
            }
        }
        executable.define(LOAD, symbols.iter().map(|(symbol, _)| symbol.clone()).collect())?;
        let memory: Vec<_> = memory.into_iter().map(|it| self.insert(it)).collect();
        lock(&executable.contents).memory.extend(memory);
        for (symbol, run) in symbols.into_iter().filter_map(|(it, run)| it.kernel.zip(run)) {
            let body = Body::StandIn { run, own_thread: library.is_some() };
            self.register(executable, agent, symbol, None, body);
        }
        Ok(())
    }

    fn register(
        &self,
        executable: &Arc<Executable>,
        agent: AgentId,
        symbol: Arc<KernelSymbol>,
        image: Option<Arc<Image>>,
        body: Body,
    ) {
        let (executable, dispatches) = (executable.clone(), AtomicU64::new(0));
        let kernel = LoadedKernel { symbol, agent, executable, image, body, dispatches };
        write(&self.loader).kernels.insert(kernel.symbol.object, Arc::new(kernel));
    }

    pub(crate) fn add_stand_in(&self, name: &str, run: StandIn) {
        write(&self.loader).stand_ins.insert(name.to_owned(), run);
    }

    pub(crate) fn stand_ins(&self) -> Vec<(String, StandIn)> {
        read(&self.loader).stand_ins.iter().map(|(name, run)| (name.clone(), run.clone())).collect()
    }

    /// The kernel at `object`, whose executable may have been destroyed or not yet frozen.
    pub(crate) fn kernel(&self, object: KernelObject) -> Option<Arc<LoadedKernel>> {
        read(&self.loader).kernels.get(&object).cloned()
    }

    pub(super) fn kernels(&self) -> Vec<Arc<LoadedKernel>> {
        read(&self.loader).kernels.values().cloned().collect()
    }

    /// Unloads an executable.
    pub fn destroy_executable(&self, handle: u64, site: Site) -> Result<()> {
        let executable = self.executable(handle)?;
        if executable.destroyed_at.set(site).is_err() {
            return Ok(());
        }
        self.emit(site, Event::ExecutableDestroyed(&executable));
        let memory = lock(&executable.contents).memory.clone();
        memory.iter().for_each(|memory| _ = self.remove(memory, site));
        let mut loader = write(&self.loader);
        loader.executables.remove(&handle);
        loader.destroyed.push_back(executable);
        if loader.destroyed.len() > QUARANTINE
            && let Some(oldest) = loader.destroyed.pop_front()
        {
            let objects = oldest.symbols().into_iter().map(|symbol| KernelObject(symbol.address.0));
            let forgotten: Vec<_> = objects
                .filter_map(|object| {
                    let ours = loader.kernels.get(&object)?.executable.handle == oldest.handle;
                    ours.then(|| loader.kernels.remove(&object))?
                })
                .collect();
            drop(loader);
            forgotten.iter().for_each(|kernel| self.count_dispatches(kernel));
        }
        Ok(())
    }
}
