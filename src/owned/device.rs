//! One GPU, and the copies that it does.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::event::Spares;
use super::in_flight::InFlight;
use super::{Buffer, Event, Module, Queue};
use crate::code_object::{self, CodeObject, Target};
use crate::info::{AgentInfo, AgentKind, PoolInfo, PoolKind};
use crate::launch::Limits;
use crate::{
    AgentId, Capability, Error, ErrorKind, Hsail, PoolId, Result, Runtime, Transfer, discovery,
};

/// A GPU: where queues, buffers and kernels come from. Clones are cheap and share it.
pub struct Device<R: Runtime>(pub(super) Arc<Shared<R>>);

pub(super) struct Shared<R: Runtime> {
    copies: InFlight<R>,
    spares: Arc<Spares<R>>,
    pub(super) gpu: AgentInfo,
    pub(super) cpu: AgentId,
    pub(super) limits: Limits,
    pub(super) timeout: Option<Duration>,
    pub(super) kernarg_pool: PoolId,
    pub(super) host_pool: PoolInfo,
    device_pool: PoolInfo,
    // Last, so that it outlives what the other fields free.
    pub(super) runtime: R,
}

impl<R: Runtime> Device<R> {
    /// The first GPU that started.
    #[track_caller]
    pub fn first(runtime: &R) -> Result<Self> {
        Self::open(runtime, discovery::first_gpu(runtime)?, None)
    }

    /// Every GPU that started.
    #[track_caller]
    pub fn all(runtime: &R) -> Result<Vec<Self>> {
        let mut devices = Vec::new();
        for gpu in discovery::agents_of_kind(runtime, AgentKind::Gpu) {
            devices.push(Self::open(runtime, gpu, None)?);
        }
        Ok(devices)
    }

    /// The GPU with this id.
    #[track_caller]
    pub fn new(runtime: &R, agent: AgentId) -> Result<Self> {
        let gpu = runtime.agent_info(agent)?;
        if gpu.kind != AgentKind::Gpu {
            return Err(Error::new(ErrorKind::NoGpu, "open a GPU", format!("{agent} is not one")));
        }
        Self::open(runtime, gpu, None)
    }

    /// The same GPU, on which every wait that has no deadline of its own gives up after `timeout`:
    /// for completion, for space in a queue, and for a buffer.
    #[track_caller]
    pub fn with_timeout(&self, timeout: Duration) -> Result<Self> {
        Self::open(self.runtime(), self.info().clone(), Some(timeout))
    }

    #[track_caller]
    fn open(runtime: &R, gpu: AgentInfo, timeout: Option<Duration>) -> Result<Self> {
        let cpu = discovery::first_cpu(runtime)?.id;
        Ok(Self(Arc::new(Shared {
            copies: InFlight::new(),
            spares: Spares::new(),
            limits: Limits::of(runtime, gpu.id)?,
            timeout,
            kernarg_pool: discovery::pool(runtime, cpu, PoolKind::Kernarg)?.id,
            host_pool: discovery::pool(runtime, cpu, PoolKind::Fine)?,
            device_pool: discovery::pool(runtime, gpu.id, PoolKind::Coarse)?,
            gpu,
            cpu,
            runtime: runtime.clone(),
        })))
    }

    /// The runtime, for raw calls.
    pub fn runtime(&self) -> &R {
        &self.0.runtime
    }

    /// The agent's id, for raw calls.
    pub fn agent(&self) -> AgentId {
        self.0.gpu.id
    }

    /// The agent's attributes.
    pub fn info(&self) -> &AgentInfo {
        &self.0.gpu
    }

    /// Succeeds if this GPU has the capability, and otherwise says why not.
    #[track_caller]
    pub fn require(&self, capability: Capability) -> Result<()> {
        self.runtime().require(self.agent(), capability)
    }

    /// Creates a queue of `size` slots, a power of two.
    #[track_caller]
    pub fn queue(&self, size: u32) -> Result<Queue<R>> {
        Queue::new(self, size)
    }

    /// Loads a code object, or this GPU's from an offload bundle such as `hipcc --genco` writes.
    #[track_caller]
    pub fn load(&self, code: &[u8]) -> Result<Module<R>> {
        let chosen = if code_object::is_bundle(code) { Some(self.choose(code)?) } else { None };
        let code = chosen.as_ref().map_or(code, CodeObject::bytes);
        Ok(Module::new(self, self.runtime().load(self.agent(), code)?))
    }

    /// If none suits, it is the first, for the backend to say what is wrong with it.
    #[track_caller]
    fn choose(&self, bundle: &[u8]) -> Result<CodeObject> {
        let invalid = |why| Error::new(ErrorKind::InvalidCodeObject, "load a bundle", why);
        let objects = match code_object::extract(bundle) {
            Ok(objects) => objects,
            Err(error) => return Err(invalid(error.to_string()).here()),
        };
        let ours = self.info().isas.first().and_then(|isa| isa.parse::<Target>().ok());
        let suits = |it: &CodeObject| ours.as_ref().is_some_and(|ours| it.target().runs_on(ours));
        let is_generic = |it: &CodeObject| it.target().processor().ends_with("-generic");
        match objects.into_iter().min_by_key(|it| (!suits(it), is_generic(it))) {
            Some(object) => Ok(object),
            None => Err(invalid("it holds no compiled AMD GPU code".to_owned()).here()),
        }
    }

    /// Compiles and loads an HSAIL module. Its kernels have names like `&square`.
    #[track_caller]
    pub fn load_hsail(&self, module: Hsail<'_>) -> Result<Module<R>> {
        Ok(Module::new(self, self.runtime().finalize(self.agent(), module)?))
    }

    /// Allocates device memory of unspecified content.
    #[track_caller]
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<R, T>> {
        self.buffer_in(&self.0.device_pool, len)
    }

    /// Allocates fine-grained host memory of unspecified content, which this GPU reaches in place.
    #[track_caller]
    pub fn host_buffer<T: Pod>(&self, len: usize) -> Result<Buffer<R, T>> {
        self.buffer_in(&self.0.host_pool, len)
    }

    /// Allocates from any pool that this GPU can be granted.
    #[track_caller]
    pub fn buffer_in<T: Pod>(&self, pool: &PoolInfo, len: usize) -> Result<Buffer<R, T>> {
        Buffer::new(self, pool, len)
    }

    /// Allocates device memory and starts copying `values` to it.
    #[track_caller]
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<R, T>> {
        let mut buffer = self.buffer(values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }

    /// Starts a copy between buffers of one length, ordered after earlier work on either.
    #[track_caller]
    pub fn copy<T: Pod>(&self, from: &Buffer<R, T>, to: &mut Buffer<R, T>) -> Result<Event<R>> {
        if from.len() != to.len() {
            let message =
                format!("the source has {} elements, the destination {}", from.len(), to.len());
            return Err(Error::new(ErrorKind::InvalidArgument, "copy", message));
        }
        for end in [from.storage(), to.storage()] {
            self.owns("copy", "a buffer", end.runtime)?;
        }
        self.0.copies.retire();
        let event = self.arm()?;
        let (source, destination) = (from.storage(), to.storage());
        let mut dependencies = smallvec::SmallVec::<[Event<R>; 5]>::new();
        source.conflicts(false, &mut dependencies);
        destination.conflicts(true, &mut dependencies);
        for dependency in &dependencies {
            dependency.add_dependent(event.as_dependent())?;
        }
        let signals: Vec<_> = dependencies.iter().map(Event::signal).collect();

        // The GPU named first does the work, so naming this one twice keeps the grants simple.
        let agent = |on_host| if on_host { self.0.cpu } else { self.agent() };
        let transfer = Transfer::new(
            (from.address(), agent(source.on_host)),
            (to.address(), agent(destination.on_host)),
            // ROCr never signals an empty copy, and an empty buffer owns one byte.
            (from.len() * size_of::<T>()).max(1),
        );
        source.grant(self.agent())?;
        destination.grant(self.agent())?;
        let mut state = event.state();
        state.held.memory.extend([source.memory.clone(), destination.memory.clone()]);
        state.held.dependencies = dependencies;
        drop(state);
        // SAFETY: the event holds both ranges and every signal, and stays in `copies` until it is
        // complete. The copy waits for conflicting work, and the buffers make later work wait.
        unsafe { self.runtime().copy(transfer, &signals, event.signal())? };
        self.0.copies.push(event.clone());
        source.record(false, &event);
        destination.record(true, &event);
        Ok(event)
    }

    /// Refuses what belongs to another runtime, whose addresses and handles mean nothing here.
    #[track_caller]
    pub(super) fn owns(
        &self,
        operation: &'static str,
        what: &str,
        owner: Option<usize>,
    ) -> Result<()> {
        if owner != self.runtime().identity() {
            let message = format!("{what} belongs to another runtime");
            return Err(Error::new(ErrorKind::InvalidArgument, operation, message));
        }
        Ok(())
    }

    #[track_caller]
    pub(super) fn arm(&self) -> Result<Event<R>> {
        self.0.spares.arm(self.runtime(), self.0.timeout)
    }
}

impl<R: Runtime> Drop for Shared<R> {
    fn drop(&mut self) {
        // A copy cannot be cancelled, so what a stuck one uses must never be freed.
        self.copies.drain().into_iter().for_each(std::mem::forget);
    }
}

impl<R: Runtime> Clone for Device<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Runtime> fmt::Debug for Device<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("agent", &self.agent())
            .field("name", &self.0.gpu.name)
            .finish()
    }
}
