//! Loading code objects and stand-ins into executables, and unloading them.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use doorbell::code_object::{self, CodeObject, Segment, SymbolKind};
use doorbell::{Address, AgentId, Error, ErrorKind, KernelObject, KernelSymbol, Result, Status};
use doorbell_host::lock;
use doorbell_isa::{CodeBytes, Landmarks, Program};
use rustc_hash::FxHashMap;

use super::lifetime::retire;
use crate::base::{CPU, Profile, Site, invalid};
use crate::device::{HostKernel, Link, StandIn};
use crate::event::{AllocationKind, Event, KernelFacts};
use crate::sink::Origin;
use crate::state::{Allocation, Body, Executable, Image, Storage, Symbol};

const LOAD: &str = "load a code object";

/// Fills and empties executables.
pub struct Loader {
    pub(super) link: Arc<Link>,
    /// By the name of the kernel that each replaces.
    pub(super) stand_ins: Mutex<BTreeMap<String, StandIn>>,
}

/// The error that ROCr gives for a code object that cannot be read or linked.
pub(crate) fn unreadable(error: &code_object::Error) -> Error {
    let status = match error {
        code_object::Error::UndefinedSymbol(_) => Status::VARIABLE_UNDEFINED,
        _ => Status::INVALID_CODE_OBJECT,
    };
    Error::new(ErrorKind::InvalidCodeObject, LOAD, error.to_string()).with_status(status)
}

/// A code object's instructions, where they lie in its file.
struct Text(CodeObject, Range<usize>);

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes()[self.1.clone()]
    }
}

/// Fills the image, whose memory is zeros. Returns where the instructions start, and their bytes.
fn link(
    code_object: &CodeObject,
    memory: &Allocation,
    external: &dyn Fn(&str) -> Option<u64>,
) -> Result<(u64, CodeBytes)> {
    let (image, mut is_patched) = (memory.contents(), false);
    let in_file = |it: &Segment| it.file_offset as usize..(it.file_offset + it.file_size) as usize;
    code_object
        .segments()
        .iter()
        .for_each(|it| image.write(it.offset, &code_object.bytes()[in_file(it)]));
    let code = Vec::from_iter(code_object.segments().iter().filter(|segment| segment.executable));
    let Range { start, end } = text(code_object);
    let mut patch = |offset: u64, bytes: &[u8]| {
        is_patched |= offset < end && start < offset + bytes.len() as u64;
        image.write(offset, bytes);
    };
    code_object
        .relocate(memory.address.0, external, &mut patch)
        .map_err(|error| unreadable(&error))?;
    // Libraries hold gigabytes of code, so it is not copied again without need.
    if let ([only], false) = (&code[..], is_patched) {
        return Ok((start, Box::new(Text(code_object.clone(), in_file(only)))));
    }
    Ok((start, read_code(memory, start..end)))
}

/// The offsets of a code object's instructions in its image.
fn text(code_object: &CodeObject) -> Range<u64> {
    let mut code = code_object.segments().iter().filter(|segment| segment.executable);
    let start = code.clone().next().map_or(0, |it| it.offset);
    // Instructions come from the file, whatever size a segment claims.
    let end = code.next_back().map_or(0, |it| it.offset + it.size);
    start..end.min(start + code_object.bytes().len() as u64)
}

fn read_code(memory: &Allocation, Range { start, end }: Range<u64>) -> CodeBytes {
    let mut bytes = vec![0; (end - start) as usize];
    memory.contents().read(start, &mut bytes);
    Box::new(bytes)
}

fn landmarks(code_object: &CodeObject, base: Address) -> Landmarks {
    let function = |name: &str| {
        let function = code_object.functions().iter().find(|it| it.name == name)?;
        Some(base.0 + function.offset..base.0 + function.offset + function.size)
    };
    Landmarks {
        allocate: function("__ockl_dm_alloc"),
        free: function("__ockl_dm_dealloc"),
        has_source: code_object.has_debug_info(),
    }
}

fn on_host(run: StandIn, needs_thread: bool) -> Body {
    Body::OnHost(Box::new(HostKernel { run, needs_thread }))
}

impl Loader {
    fn check_target(&self, agent: AgentId, built_for: &code_object::Target) -> Result<()> {
        let ours = &self.link.state.topology.target;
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
        self.link.state.topology.check_alive(agent, LOAD)?;
        self.check_target(agent, code_object.target())?;
        let memory = self.link.state.memory.fresh(
            AllocationKind::Code,
            agent,
            code_object.image_size().max(1),
            site,
        )?;
        let external =
            |name: &str| executable.symbol(name, Some(agent)).map(|(_, it)| it.address.0);
        let code = link(&code_object, &memory, &external)?;
        self.define(executable, code_object, memory, code, |it| self.link.state.memory.insert(it))
    }

    /// Takes in a code object that a real ROCr has linked and placed at `base`. Gives its executable.
    pub fn adopt_code(&self, gpu: AgentId, code_object: CodeObject, base: Address) -> Result<u64> {
        let memory = self.placed(gpu, base, code_object.image_size())?;
        let Range { start, end } = text(&code_object);
        let code = (start, read_code(&memory, start..end.min(memory.size)));
        let executable = self.link.state.code.create_executable(Site::Unknown);
        self.define(&executable, code_object, memory, code, Arc::new)?;
        executable.freeze().map(|()| executable.handle)
    }

    /// Takes in a kernel of which only the descriptor is known. Its code is somewhere in the same
    /// allocation. Gives its executable.
    pub fn adopt_kernel(&self, gpu: AgentId, name: String, object: KernelObject) -> Result<u64> {
        let (header, mut descriptor) = (self.placed(gpu, Address(object.0), 64)?, [0; 64]);
        header.contents().read(0, &mut descriptor);
        let holder = self.link.state.memory.find(header.address);
        let holder = holder.ok_or_else(|| invalid(LOAD, "its memory has gone"))?;
        let program =
            self.program(holder.address.0, read_code(&holder, 0..holder.size)).map(Arc::new);
        let executable = self.link.state.code.create_executable(Site::Unknown);
        let symbol = Arc::new(KernelSymbol::new(name, object));
        let facts = KernelFacts { symbol, agent: gpu, executable: executable.handle, code: None };
        self.link.state.code.register(&executable, facts, Body::Compiled { program, descriptor });
        executable.freeze().map(|()| executable.handle)
    }

    /// Code that lies inside memory which `gpu` can read.
    fn placed(&self, gpu: AgentId, base: Address, size: u64) -> Result<Allocation> {
        let memory = &self.link.state.memory;
        let holder = memory.find_whole(gpu, base, size, false);
        let holder = holder
            .ok_or_else(|| invalid(LOAD, format!("{size} bytes at {base} are not mapped")))?;
        let host = holder.on_host(&(base.0..base.0)).start;
        let storage = Storage::Buffer { host, _keeper: Some(holder) };
        let mut placed =
            Allocation::new(AllocationKind::Code, base.0, size, gpu, storage, Site::Unknown);
        placed.region.number = memory.next_number();
        Ok(placed)
    }

    /// `None` for a target that the emulator does not run.
    fn program(&self, address: u64, code: CodeBytes) -> Option<Program> {
        let target = doorbell_isa::Target::from_name(&self.link.state.topology.target.to_string())?;
        Some(Program::shared(target, address, code))
    }

    /// Adds the symbols and kernels of a linked image, whose instructions begin at offset `start`.
    /// Its memory is given to `place` unless that fails.
    fn define(
        &self,
        executable: &Arc<Executable>,
        code_object: CodeObject,
        memory: Allocation,
        (start, code): (u64, CodeBytes),
        place: impl FnOnce(Allocation) -> Arc<Allocation>,
    ) -> Result<Arc<Image>> {
        let (base, agent) = (memory.address, memory.owner);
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

        let program = self.program(base.0 + start, code);
        let program = program.map(|it| Arc::new(it.with_landmarks(landmarks(&code_object, base))));
        let image = Arc::new(Image {
            memory: place(memory),
            code_object: code_object.clone(),
            program: program.clone(),
        });
        let variables = code_object.variables().iter();
        let variables = variables.map(|it| (it.offset..it.offset + it.size, it.name.clone()));
        self.link.state.findings.name_variables(image.memory.number, variables.collect());
        executable.adopt(Some(image.clone()), vec![image.memory.clone()]);
        for (symbol, descriptor) in loaded {
            let body = match lock(&self.stand_ins).get(&symbol.name) {
                Some(run) => on_host(run.clone(), false),
                None => Body::Compiled { program: program.clone(), descriptor },
            };
            let code = Some((code_object.clone(), image.memory.region));
            let facts = KernelFacts { symbol, agent, executable: executable.handle, code };
            self.link.state.code.register(executable, facts, body);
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
        library: Option<&Arc<dyn Any + Send + Sync>>,
        mut symbols: Vec<(Symbol, Option<StandIn>)>,
        site: Site,
    ) -> Result<()> {
        executable.check_open(LOAD)?;
        self.link.state.topology.check_alive(agent, LOAD)?;
        let mut memory = Vec::new();
        for (symbol, _) in &mut symbols {
            symbol.agent = Some(agent);
            if let Some(kernel) = &mut symbol.kernel {
                let descriptor =
                    self.link.state.memory.fresh(AllocationKind::Code, agent, 64, site)?;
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
        let memory: Vec<_> =
            memory.into_iter().map(|it| self.link.state.memory.insert(it)).collect();
        executable.adopt(None, memory);
        for (symbol, run) in symbols.into_iter().filter_map(|(it, run)| it.kernel.zip(run)) {
            let facts = KernelFacts { symbol, agent, executable: executable.handle, code: None };
            self.link.state.code.register(executable, facts, on_host(run, library.is_some()));
        }
        Ok(())
    }

    pub(crate) fn add_stand_in(&self, name: &str, run: StandIn) {
        // The one that it replaces may own anything, so that is dropped with no lock held.
        let replaced = lock(&self.stand_ins).insert(name.to_owned(), run);
        drop(replaced);
    }

    pub(crate) fn stand_ins(&self) -> BTreeMap<String, StandIn> {
        lock(&self.stand_ins).clone()
    }

    /// Unloads an executable.
    pub fn destroy(&self, handle: u64, site: Site) -> Result<()> {
        let executable = self.link.state.code.executable(handle)?;
        if executable.destroyed_at.set(site).is_ok() {
            self.link.sink.emit(Origin::Call(site), || Event::ExecutableDestroyed(handle));
            for memory in executable.memory().iter() {
                // A real ROCr frees what it has placed.
                if !matches!(memory.storage, Storage::Buffer { .. }) {
                    retire(&self.link, memory, site);
                }
                self.link.state.findings.forget_variables(memory.number);
            }
            self.link.state.code.quarantine(executable);
        }
        Ok(())
    }
}
