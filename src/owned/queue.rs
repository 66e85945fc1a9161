//! A queue that runs its work in order and keeps alive what that uses.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::argument::Arguments;
use super::buffer::Buffer;
use super::context::invalid;
use super::event::{Event, Kernargs, Pending};
use super::launcher::{Launcher, uses};
use super::lock::one_step;
use super::module::Kernel;
use super::region::Region;
use super::services::Printed;
use super::stream::Stream;
use super::transfer;
use super::uses::Access;
use super::view::Destination;
use crate::info::QueueInfo;
use crate::{Grid, Result, Ring, Rows, Runtime};

/// A queue whose work runs in order. Any number of threads may share it, and their packets are
/// published in the order of their slots.
///
/// An error on the device stops the queue for good and fails its unfinished work, along with any
/// queue that is waiting for that work. Other queues carry on.
///
/// Dropping a queue, and its command lists, waits for its work. It abandons the work instead if a
/// wait for it has already timed out, so that a hung kernel cannot hang the error path too.
pub struct Queue<R: Runtime>(pub(super) Arc<Launcher<R>>);

impl<R: Runtime> Queue<R> {
    /// Its id and size.
    pub fn info(&self) -> &QueueInfo {
        self.stream().ring().info()
    }

    /// Submits a kernel, to run after this queue's earlier work and after conflicting work on its
    /// buffers. It blocks only while the queue is full.
    ///
    /// # Errors
    /// A grid or arguments that the kernel does not accept, a stopped queue, a buffer whose last
    /// writer failed, or the device's time-out on a full queue. The kernel is then not submitted.
    ///
    /// # Safety
    /// With this grid and these arguments, the kernel must stay inside its buffers and must not
    /// write one that is passed by shared reference. Memory that it reaches in another way, such as
    /// by an [`Address`](crate::Address), must stay alive and free of conflicting use until it
    /// completes. An [`ArgumentList`](crate::ArgumentList) borrows nothing, so during this call no
    /// other thread may start a conflicting use of its buffers. The same goes for the
    /// [globals](crate::Module::global) of the kernel's module.
    #[track_caller]
    pub unsafe fn dispatch<A: Arguments<R>>(
        &self,
        kernel: &Kernel<R>,
        grid: Grid,
        arguments: A,
    ) -> Result<Pending<R, A>> {
        let _step = one_step();
        let stream = self.stream();
        let mut event = stream.arm()?;
        let state = event.draft();
        let Kernargs { memory, bytes } = &mut state.kernargs;
        let launch = self.0.prepare(kernel, grid, &arguments, bytes)?;
        let mut packets = SmallVec::<[_; 2]>::new();
        self.0.store(memory, (bytes, launch.alignment), |address, bytes| {
            launch.emit(address, bytes, &mut packets);
        })?;
        let uses = uses(kernel, &arguments);
        state.held.memory.extend(uses.clone().map(|(region, _)| region.allocation().clone()));
        let span = tracing::debug_span!(
            "dispatch",
            kernel = kernel.symbol().name,
            queue = self.info().id,
            packet = tracing::field::Empty
        );
        state.held.span = (!span.is_disabled()).then_some(span);

        stream.order(uses.clone())?;
        // SAFETY: the event holds the kernargs, buffers and executable. Conflicting work comes
        // first, the buffers make later work wait, and the caller vouches for the kernel.
        let event = unsafe { self.0.submit(&mut packets, event, launch.prints)? };
        uses.for_each(|(region, access)| region.record(access, &event));
        Ok(Pending { event, arguments })
    }

    /// Starts a copy between buffers or views of one length, in order with this queue's other work.
    #[track_caller]
    pub fn copy<T: Pod>(
        &self,
        from: &impl Borrow<Buffer<R, T>>,
        to: &mut impl Destination<R, T>,
    ) -> Result<Event<R>> {
        let _step = one_step();
        let ends = from.borrow().ends(to.buffer())?;
        let start = self.start_copies(Some(ends.0), ends.1)?;
        let last = transfer::copy(&self.stream().context, ends, Some(&start))?;
        self.end_copies(start, Some(last))
    }

    /// As [`Queue::copy`], for rows that start at the first element of each buffer. The elements
    /// between rows are left as they are.
    #[track_caller]
    pub fn copy_rows<T: Pod>(
        &self,
        from: &impl Borrow<Buffer<R, T>>,
        to: &mut impl Destination<R, T>,
        rows: Rows,
    ) -> Result<Event<R>> {
        let _step = one_step();
        let (from, to) = (from.borrow(), to.buffer());
        const COPY: &str = "copy rows";
        if rows.source_pitch.min(rows.destination_pitch) < rows.len {
            return Err(invalid(COPY, format!("a pitch is shorter than a row in {rows:?}")));
        }
        let fits =
            |&[source, destination]: &[usize; 2]| source <= from.len() && destination <= to.len();
        let Some(extents) = rows.extents().filter(fits) else {
            let lengths = (from.len(), to.len());
            let message = format!("{rows:?} does not fit buffers of {lengths:?} elements");
            return Err(invalid(COPY, message));
        };
        let [source, destination] = extents.map(|len| len * size_of::<T>());
        let (from, to) = (from.region.part(0, source), to.region.part(0, destination));
        let ends = from.apart_from(&to)?;
        let start = self.start_copies(Some(ends.0), ends.1)?;
        let rows = rows.in_bytes(size_of::<T>());
        let last = transfer::copy_rows(&self.stream().context, ends, rows, &start)?;
        self.end_copies(start, Some(last))
    }

    /// Starts setting every element to `value`, in order with this queue's other work.
    #[track_caller]
    pub fn fill<T: Pod>(&self, to: &mut impl Destination<R, T>, value: T) -> Result<Event<R>> {
        let _step = one_step();
        let to = &to.buffer().region;
        let (start, pattern) = (self.start_copies(None, to)?, bytemuck::bytes_of(&value));
        let last = transfer::fill(&self.stream().context, to, pattern, Some(&start))?;
        self.end_copies(start, last)
    }

    /// Makes this queue's later work wait, on the device, for `events`. Buffers do this by
    /// themselves; it is for work that is linked in some other way.
    #[track_caller]
    pub fn wait_for<'a>(&self, events: impl IntoIterator<Item = &'a Event<R>>) -> Result<()> {
        let _step = one_step();
        self.stream().wait_for(events).map(drop)
    }

    /// An event that completes once all work submitted so far has.
    #[track_caller]
    pub fn marker(&self) -> Result<Event<R>> {
        let _step = one_step();
        self.stream().barrier(&[])
    }

    /// Blocks until all work submitted so far is complete.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let _step = one_step();
        self.marker()?.wait()?;
        self.stream().retire();
        Ok(())
    }

    /// Stops the queue now. Its unfinished work fails with
    /// [`QueueStopped`](crate::ErrorKind::QueueStopped).
    #[track_caller]
    pub fn abandon(&self) {
        self.stream().abandon();
    }

    /// Gives what this queue's kernels print to `handler`, in place of stdout and stderr.
    ///
    /// It runs on the runtime's handler thread while the kernel waits, so it must not wait for the
    /// device, or use or own this queue.
    pub fn on_print(&self, handler: impl FnMut(Printed) + Send + 'static) {
        self.0.services.output.redirect(Box::new(handler));
    }

    /// The ring, for packets of your own. They run in order with the queue's if they have the
    /// barrier bit. Nothing that they use is tracked, so end them with a [marker](Queue::marker).
    ///
    /// # Safety
    /// The queue trusts every producer of its ring, so use it only as [`launch::submit`] does.
    /// Stop it only with [`Queue::abandon`].
    ///
    /// [`launch::submit`]: crate::launch::submit
    pub unsafe fn ring(&self) -> &R::Ring {
        self.stream().ring()
    }

    pub(super) fn stream(&self) -> &Stream<R> {
        &self.0.stream
    }

    /// Checks the ends of some copies, and returns the event that they must follow.
    #[track_caller]
    fn start_copies(&self, from: Option<&Region<R>>, to: &Region<R>) -> Result<Event<R>> {
        let ends = from.map(|from| (from, Access::Read)).into_iter().chain([(to, Access::Write)]);
        for (region, access) in ends {
            region.admit(&self.stream().context, "copy")?;
            region.check(access)?;
        }
        self.marker()
    }

    /// Makes later work wait for the `last` of some copies.
    #[track_caller]
    fn end_copies(&self, start: Event<R>, last: Option<Event<R>>) -> Result<Event<R>> {
        let end = match self.stream().wait_for(&last)? {
            Some(barrier) => barrier,
            None => self.marker()?,
        };
        Ok(end.timed_from(self.stream().timed.then_some(start)))
    }
}

impl<R: Runtime> fmt::Debug for Queue<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(self.info()).finish()
    }
}
