//! The services of one queue, each set up when a kernel first declares it.

use std::sync::Arc;

use super::heap;
use super::hostcall::Hostcalls;
use super::output::Output;
use super::print_buffer::PrintBuffer;
use crate::code_object::{ArgumentKind, Hidden};
use crate::owned::context::Context;
use crate::owned::lock::{Mutex, lock};
use crate::{Address, KernelSymbol, Result, Runtime};

pub(in crate::owned) struct Services<R: Runtime> {
    pub(in crate::owned) output: Arc<Output>,
    hostcalls: Mutex<Option<Hostcalls<R>>>,
    print_buffers: Mutex<Vec<Arc<PrintBuffer<R>>>>,
}

impl<R: Runtime> Services<R> {
    pub(in crate::owned) fn new(output: Arc<Output>) -> Self {
        Self { output, hostcalls: Mutex::new(None), print_buffers: Mutex::default() }
    }

    /// Points the kernel's hidden arguments at the services that it declares. Returns whether the
    /// host must run a [flusher](Services::flusher) after it.
    #[track_caller]
    pub(in crate::owned) fn fill_in(
        &self,
        context: &Context<R>,
        kernel: &KernelSymbol,
        kernargs: &mut [u8],
    ) -> Result<bool> {
        let mut needs_flush = false;
        for argument in kernel.arguments.iter().flatten().filter(|it| it.size == 8) {
            let address = match argument.kind {
                ArgumentKind::Hidden(Hidden::HostcallBuffer) => self.hostcall_buffer(context)?,
                ArgumentKind::Hidden(Hidden::Heap) => heap::table(context)?,
                ArgumentKind::Hidden(Hidden::PrintfBuffer) => {
                    needs_flush = true;
                    self.print_buffer(context, &kernel.printf_formats)?
                }
                _ => continue,
            };
            kernargs[argument.offset as usize..][..8].copy_from_slice(&address.0.to_le_bytes());
        }
        Ok(needs_flush)
    }

    /// What prints all that the queue's kernels have buffered. Run it while none of them runs.
    pub(in crate::owned) fn flusher(&self) -> impl Fn() + Send + use<R> {
        let (buffers, output) = (lock(&self.print_buffers).clone(), self.output.clone());
        // The host can always reach these buffers, and a lost line must not hold up the queue.
        move || buffers.iter().for_each(|buffer| _ = buffer.flush(&output))
    }

    #[track_caller]
    fn print_buffer(&self, context: &Context<R>, formats: &Arc<[String]>) -> Result<Address> {
        let mut buffers = lock(&self.print_buffers);
        if let Some(buffer) = buffers.iter().find(|buffer| buffer.formats == *formats) {
            return Ok(buffer.address());
        }
        let buffer = Arc::new(PrintBuffer::new(context, formats.clone())?);
        buffers.push(buffer.clone());
        Ok(buffer.address())
    }

    #[track_caller]
    fn hostcall_buffer(&self, context: &Context<R>) -> Result<Address> {
        match &mut *lock(&self.hostcalls) {
            Some(hostcalls) => Ok(hostcalls.address),
            none => Ok(none.insert(Hostcalls::new(context, self.output.clone())?).address),
        }
    }
}
