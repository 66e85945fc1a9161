//! Small programs on the layer. Each checks its results, and runs on any [`Runtime`].

use doorbell::launch::ToKernarg;
use doorbell::time::Duration;
use doorbell::{
    Deadline, ErrorKind, Executable, Grid, KernelSymbol, Memory, Result, Runtime, discovery, thread,
};

use super::layer::{Capacity, Launch, Layer, Ticket};

const NEVER: Deadline = Deadline::NEVER;

/// A layer, and a kernel to launch on it.
struct Setup<R: Runtime> {
    layer: Layer<R>,
    /// `fill(uint *out, uint value)`.
    fill: KernelSymbol,
    _code: R::Executable,
}

impl<R: Runtime> Setup<R> {
    fn new(runtime: &R, kernarg_slots: u64, signals: usize) -> Result<Self> {
        let code = runtime.load(discovery::first_gpu(runtime)?.id, super::CODE)?;
        let layer = Layer::new(runtime, Capacity { kernarg_slots, signals })?;
        Ok(Self { layer, fill: code.kernel("fill")?, _code: code })
    }

    fn fill(
        &self,
        stream: usize,
        block: &R::Memory,
        value: u32,
        deadline: Deadline,
    ) -> Result<Ticket> {
        let address = block.address();
        let arguments = &[address.to_kernarg(), value.to_kernarg()];
        let launch = Launch { kernel: &self.fill, grid: Grid::linear(1), arguments };
        // SAFETY: one work-item writes four bytes, and every block here has them.
        unsafe { self.layer.launch(stream, &launch, deadline) }
    }

    /// Fills a block, waits, and checks it.
    fn round_trip(&self, stream: usize, value: u32) -> Result<()> {
        let block = self.layer.allocate(4)?;
        self.layer.wait(self.fill(stream, &block, value, NEVER)?, NEVER)?;
        self.check_and_free(block, value)
    }

    fn check_and_free(&self, block: R::Memory, expected: u32) -> Result<()> {
        let mut bytes = [0; 4];
        block.read(0, &mut bytes)?;
        assert_eq!(u32::from_le_bytes(bytes), expected);
        self.layer.free(block);
        Ok(())
    }
}

/// Runs `producer` as 0 on this thread, and as 1 on another.
fn on_two_threads(producer: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let other = scope.spawn(|| producer(1));
        producer(0).and(other.join().unwrap())
    })
}

/// Two producers make one launch each, on a stream each.
pub(crate) fn two_producers(runtime: &impl Runtime) -> Result<()> {
    let setup = Setup::new(runtime, 1, 2)?;
    on_two_threads(|me| setup.round_trip(me, 7 + me as u32))
}

/// Two producers make `launches` each on one stream, and so wrap its kernarg ring.
pub(crate) fn shared_stream(runtime: &impl Runtime, slots: u64, launches: u32) -> Result<()> {
    let setup = Setup::new(runtime, slots, slots as usize + 1)?;
    on_two_threads(|me| {
        let (block, first) = (setup.layer.allocate(4)?, 1000 * me as u32);
        for value in first..first + launches - 1 {
            setup.fill(0, &block, value, NEVER)?;
        }
        setup.layer.wait(setup.fill(0, &block, first + launches, NEVER)?, NEVER)?;
        setup.check_and_free(block, first + launches)
    })
}

/// A block is freed while its kernel may still be running, and another is asked for.
pub(crate) fn free_in_flight(runtime: &impl Runtime) -> Result<()> {
    let setup = Setup::new(runtime, 1, 2)?;
    let block = setup.layer.allocate(4)?;
    setup.fill(0, &block, 1, NEVER)?;
    setup.layer.free(block);
    setup.round_trip(1, 2)
}

/// The host polls for a result.
pub(crate) fn polling(runtime: &impl Runtime) -> Result<()> {
    let setup = Setup::new(runtime, 1, 1)?;
    let block = setup.layer.allocate(4)?;
    let ticket = setup.fill(0, &block, 1, NEVER)?;
    while !setup.layer.is_done(ticket) {
        thread::yield_now();
    }
    setup.check_and_free(block, 1)
}

/// One stream overwrites what the other has written, with no wait on the host between them.
pub(crate) fn across_streams(runtime: &impl Runtime) -> Result<()> {
    let setup = Setup::new(runtime, 1, 4)?;
    let block = setup.layer.allocate(4)?;
    setup.fill(0, &block, 1, NEVER)?;
    setup.layer.order(0, 1, NEVER)?;
    setup.layer.wait(setup.fill(1, &block, 2, NEVER)?, NEVER)?;
    setup.check_and_free(block, 2)
}

/// Two threads order the streams in opposite ways. Each needs two of the `signals`.
pub(crate) fn crossing(runtime: &impl Runtime, signals: usize) -> Result<()> {
    let setup = Setup::new(runtime, 1, signals)?;
    on_two_threads(|me| setup.layer.order(me, 1 - me, NEVER))
}

/// A launch and a wait may time out, and the layer must go on working.
pub(crate) fn impatience(runtime: &impl Runtime) -> Result<()> {
    let setup = Setup::new(runtime, 1, 2)?;
    let soon = || Deadline::after(Duration::from_millis(1));
    let is_late =
        |result: &Result<_>| result.as_ref().is_err_and(|it| it.kind() == ErrorKind::TimedOut);
    let block = setup.layer.allocate(4)?;
    setup.fill(0, &block, 1, NEVER)?;
    let launched = setup.fill(0, &block, 2, soon());
    let ticket = if is_late(&launched.clone().map(drop)) {
        setup.fill(0, &block, 2, NEVER)
    } else {
        launched
    }?;
    let waited = setup.layer.wait(ticket, soon());
    if is_late(&waited) { setup.layer.wait(ticket, NEVER) } else { waited }?;
    setup.check_and_free(block, 2)?;
    // This needs every signal.
    setup.layer.order(0, 1, NEVER)
}
