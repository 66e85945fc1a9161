//! The owned API's views, copies, pool, lists, events and kernel services, on either backend.

mod blocks;
mod buffers;
mod events;
#[path = "../../examples/network/forward.rs"]
pub(crate) mod forward;
mod kernels;
pub(crate) mod model;
mod services;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use doorbell::{Device, ErrorKind, Module, Queue, Result, Runtime, Signal};

use crate::backend::{Backend, Setup, scenario};

const BASIC: &[u8] = include_bytes!("../kernels/basic.gfx90a.hsaco");
const SERVICES: &[u8] = include_bytes!("../kernels/services.gfx90a.hsaco");

/// Every kernel here stays inside its buffers, unless the test is about what happens otherwise.
macro_rules! dispatch {
    ($queue:expr, $kernel:expr, $items:expr, $arguments:expr) => {{
        let (kernel, grid, arguments) = (&$kernel, doorbell::Grid::linear($items), $arguments);
        // SAFETY: see above; on the simulator a stray access is a finding.
        unsafe { $queue.dispatch(kernel, grid, arguments) }
    }};
}
use dispatch;

fn on_gpu(body: impl FnOnce(&Device<Backend>, &Module<Backend>) -> Result<()>) {
    scenario(Setup::default(), |runtime| {
        let gpu = Device::first(runtime)?;
        body(&gpu, &gpu.load(BASIC)?)
    });
}

/// Holds back a queue's later work until it is dropped.
struct Gate(Arc<<Backend as Runtime>::Signal>);

impl Gate {
    fn on(gpu: &Device<Backend>, queue: &Queue<Backend>) -> Result<Self> {
        let signal = Arc::new(gpu.runtime().create_signal(1)?);
        queue.wait_for([&gpu.event_from(signal.clone())])?;
        Ok(Self(signal))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.store(0, Ordering::Release);
    }
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.message().contains(words), "{error}");
    assert_eq!(error.location().file(), std::panic::Location::caller().file(), "{error}");
}

#[test]
fn the_network_example_matches_the_host() {
    scenario(Setup::default(), |runtime| {
        let shape = forward::Shape { samples: 5, widths: [20, 70, 3], batches: 3 };
        assert!(forward::forward(runtime, shape)?.iter().any(|&value| value != 0.0));
        Ok(())
    });
}
