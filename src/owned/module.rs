//! Loaded code and its kernels.

use std::fmt;
use std::sync::Arc;

use super::Device;
use crate::{Executable, KernelSymbol, Result, Runtime, Variable};

/// Code on one GPU. It stays loaded while it, a kernel of it or a dispatch of one is alive.
pub struct Module<R: Runtime> {
    pub(super) executable: Arc<R::Executable>,
    pub(super) device: Device<R>,
}

/// A kernel that a [`Queue`](crate::Queue) of its GPU can run.
pub struct Kernel<R: Runtime> {
    symbol: KernelSymbol,
    pub(super) module: Module<R>,
}

impl<R: Runtime> Module<R> {
    pub(super) fn new(device: &Device<R>, executable: R::Executable) -> Self {
        Self { executable: Arc::new(executable), device: device.clone() }
    }

    /// Looks up a kernel by name. A C++ kernel's name is mangled unless it is `extern "C"`.
    #[track_caller]
    pub fn kernel(&self, name: &str) -> Result<Kernel<R>> {
        Ok(Kernel { symbol: self.executable.kernel(name)?, module: self.clone() })
    }

    /// Looks up a global variable.
    #[track_caller]
    pub fn variable(&self, name: &str) -> Result<Variable> {
        self.executable.variable(name)
    }
}

impl<R: Runtime> Kernel<R> {
    /// Its name, arguments and limits.
    pub fn symbol(&self) -> &KernelSymbol {
        &self.symbol
    }
}

impl<R: Runtime> Clone for Module<R> {
    fn clone(&self) -> Self {
        Self { executable: self.executable.clone(), device: self.device.clone() }
    }
}

impl<R: Runtime> Clone for Kernel<R> {
    fn clone(&self) -> Self {
        Self { symbol: self.symbol.clone(), module: self.module.clone() }
    }
}

impl<R: Runtime> fmt::Debug for Module<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("device", &self.device).finish_non_exhaustive()
    }
}

impl<R: Runtime> fmt::Debug for Kernel<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.symbol.name).finish()
    }
}
