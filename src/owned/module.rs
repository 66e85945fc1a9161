//! Loaded code, its kernels and its variables.

use std::fmt;

use bytemuck::Pod;

use super::allocation::Allocation;
use super::buffer::Buffer;
use super::context::Context;
use super::region::Region;
use crate::code_object::{self, CodeObject, Target};
use crate::{Error, ErrorKind, Executable, Grid, KernelSymbol, Result, Runtime, Variable, launch};

/// Code on one GPU. It stays loaded while it, a kernel of it or a dispatch of one is alive.
pub struct Module<R: Runtime> {
    /// Every address, since any dispatch may use any variable.
    pub(super) code: Region<R>,
}

/// A kernel that a [`Queue`](crate::Queue) of its GPU can run.
pub struct Kernel<R: Runtime> {
    symbol: KernelSymbol,
    pub(super) module: Module<R>,
}

impl<R: Runtime> Module<R> {
    pub(super) fn new(context: &Context<R>, executable: R::Executable) -> Self {
        Self { code: Region::whole(context, Allocation::code(executable, context.agent())) }
    }

    #[track_caller]
    pub(super) fn load(context: &Context<R>, code: &[u8]) -> Result<Self> {
        let chosen = if code_object::is_bundle(code) { Some(choose(context, code)?) } else { None };
        let code = chosen.as_ref().map_or(code, CodeObject::bytes);
        Ok(Self::new(context, context.runtime.load(context.agent(), code)?))
    }

    /// Looks up a kernel by name. A C++ kernel's name is mangled unless it is `extern "C"`.
    #[track_caller]
    pub fn kernel(&self, name: &str) -> Result<Kernel<R>> {
        Ok(Kernel { symbol: self.executable().kernel(name)?, module: self.clone() })
    }

    /// Every kernel.
    #[track_caller]
    pub fn kernels(&self) -> Result<Vec<Kernel<R>>> {
        let symbols = self.executable().kernels()?.into_iter();
        Ok(symbols.map(|symbol| Kernel { symbol, module: self.clone() }).collect())
    }

    /// Looks up a global variable's address and size. [`Module::global`] reads and writes it.
    #[track_caller]
    pub fn variable(&self, name: &str) -> Result<Variable> {
        self.executable().variable(name)
    }

    /// A global variable, as a buffer of as many `T` as it holds.
    ///
    /// Reads, writes and copies of it are ordered with every dispatch of this module's kernels.
    /// Dispatches on two queues are not ordered with each other unless it is an argument.
    #[track_caller]
    pub fn global<T: Pod>(&self, name: &str) -> Result<Buffer<R, T>> {
        let Variable { address, size } = self.variable(name)?;
        Buffer::over(self.code.part(address.0 as usize, size), "use a global variable")
    }

    fn executable(&self) -> &R::Executable {
        self.code.allocation().executable().expect("a module's memory is code")
    }
}

/// If none suits, it is the first, for the backend to say what is wrong with it.
#[track_caller]
fn choose<R: Runtime>(context: &Context<R>, bundle: &[u8]) -> Result<CodeObject> {
    let invalid = |why| Error::new(ErrorKind::InvalidCodeObject, "load a bundle", why);
    let objects = match code_object::extract(bundle) {
        Ok(objects) => objects,
        Err(error) => return Err(invalid(error.to_string()).here()),
    };
    let ours = context.gpu.isas.first().and_then(|isa| isa.parse::<Target>().ok());
    let suits = |it: &CodeObject| ours.as_ref().is_some_and(|ours| it.target().runs_on(ours));
    let is_generic = |it: &CodeObject| it.target().processor().ends_with("-generic");
    match objects.into_iter().min_by_key(|it| (!suits(it), is_generic(it))) {
        Some(object) => Ok(object),
        None => Err(invalid("it holds no compiled AMD GPU code".to_owned()).here()),
    }
}

impl<R: Runtime> Kernel<R> {
    /// Its name, arguments and limits.
    pub fn symbol(&self) -> &KernelSymbol {
        &self.symbol
    }

    /// How many work-groups of `grid` one compute unit can run at once, going by waves, registers
    /// and group memory. Count [`GroupMemory`](crate::GroupMemory) arguments in
    /// [`Grid::group_memory`].
    #[track_caller]
    pub fn occupancy(&self, grid: Grid) -> Result<u32> {
        launch::occupancy(&self.symbol, grid, &self.module.code.context().limits)
    }
}

impl<R: Runtime> Clone for Module<R> {
    fn clone(&self) -> Self {
        Self { code: self.code.clone() }
    }
}

impl<R: Runtime> Clone for Kernel<R> {
    fn clone(&self) -> Self {
        Self { symbol: self.symbol.clone(), module: self.module.clone() }
    }
}

impl<R: Runtime> fmt::Debug for Module<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let agent = self.code.context().agent();
        f.debug_struct("Module").field("agent", &agent).finish_non_exhaustive()
    }
}

impl<R: Runtime> fmt::Debug for Kernel<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.symbol.name).finish()
    }
}
