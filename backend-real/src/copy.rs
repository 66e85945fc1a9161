//! Asynchronous copies, with any number of dependencies.

use std::ptr;
use std::sync::atomic::{Ordering, fence};

use doorbell::{Address, Error, ErrorKind, Result, Rows, SignalHandle, Transfer};
use hsa_sys::*;

use crate::callback::callback;
use crate::session::{Session, invalid};

const COPY: &str = "copy";
/// ROCr keeps a copy's dependencies in an array of this length, and does not check that they fit.
const MAX_DEPENDENCIES: usize = 5;
/// Well inside the 32 bits that ROCr has for a row.
const MAX_PITCH: usize = 1 << 31;

struct Request {
    session: &'static Session,
    transfer: Transfer,
    rows: Option<Rows>,
    /// The source's and the destination's.
    agents: [hsa_agent_t; 2],
    completion: hsa_signal_t,
}

/// A copy with more dependencies than ROCr takes. Signal handlers wait for them one after another,
/// and the copy starts once the rest fit.
struct Chain {
    request: Request,
    dependencies: Vec<SignalHandle>,
}

/// # Safety
/// As for [`Runtime::copy`](doorbell::Runtime::copy).
#[track_caller]
pub(crate) unsafe fn start(
    session: &'static Session,
    transfer: Transfer,
    rows: Option<Rows>,
    dependencies: &[SignalHandle],
    completion: SignalHandle,
) -> Result<()> {
    let from = session.agent(COPY, transfer.source_agent)?;
    let to = session.agent(COPY, transfer.destination_agent)?;
    // A chain would find this out too late to return it.
    if transfer.source.is_null() || transfer.destination.is_null() || completion.is_null() {
        return Err(invalid(COPY, "an address or the completion signal is null"));
    }
    if let Some(rows) = rows {
        session.gpu(COPY, transfer.source_agent)?;
        // A row may start up to three bytes into the word that ROCr is given as its base.
        let fits = |address: Address, pitch: usize| {
            pitch.is_multiple_of(4)
                && pitch < MAX_PITCH
                && transfer.size <= pitch.saturating_sub(address.0 as usize % 4)
        };
        if !fits(transfer.source, rows.source_pitch)
            || !fits(transfer.destination, rows.destination_pitch)
            || u32::try_from(rows.count).is_err()
        {
            let message = "ROCr copies rows only if each pitch is whole words, and holds its row";
            return Err(Error::new(ErrorKind::Unsupported, COPY, message));
        }
    }
    if !(from.is_cpu() && to.is_cpu()) {
        session.queues.check(COPY)?;
        session.signal(completion).inspect(|it| it.awaits_copy.store(true, Ordering::Relaxed));
    }
    let completion = hsa_signal_t { handle: completion.0 };
    let request = Request { session, transfer, rows, agents: [from.raw, to.raw], completion };
    // SAFETY: the caller's promise is the same.
    let status = unsafe {
        match dependencies.len() {
            // An empty copy is over at once, so its caller need keep nothing alive for a chain.
            _ if transfer.size == 0 || rows.is_some_and(|rows| rows.count == 0) => {
                request.submit(&[])
            }
            ..=MAX_DEPENDENCIES => request.submit(dependencies),
            _ => Box::new(Chain { request, dependencies: dependencies.to_vec() }).advance(),
        }
    };
    session.check(COPY, status)
}

impl Request {
    /// # Safety
    /// As for [`start`], with no more than [`MAX_DEPENDENCIES`].
    unsafe fn submit(&self, dependencies: &[SignalHandle]) -> hsa_status_t {
        let Self { session, transfer, rows, agents: [from, to], completion } = *self;
        // ROCr refuses a list that is empty and not null.
        let list = if dependencies.is_empty() { ptr::null() } else { dependencies.as_ptr().cast() };
        if let Some(rows) = rows {
            let end = |address: Address, pitch| {
                let base = (address.0 & !3) as *mut c_void;
                (
                    hsa_pitched_ptr_t { base, pitch, slice: 0 },
                    hsa_dim3_t { x: address.0 as u32 & 3, y: 0, z: 0 },
                )
            };
            let source = end(transfer.source, rows.source_pitch);
            let destination = end(transfer.destination, rows.destination_pitch);
            let range = hsa_dim3_t { x: transfer.size as u32, y: rows.count as u32, z: 1 };
            // SAFETY: as below. The direction only picks an engine, and each reaches both ends.
            return unsafe {
                (session.hsa.hsa_amd_memory_async_copy_rect)(
                    &destination.0,
                    &destination.1,
                    &source.0,
                    &source.1,
                    &range,
                    from,
                    hsaDeviceToDevice,
                    dependencies.len() as u32,
                    list,
                    completion,
                )
            };
        }
        // SAFETY: a `SignalHandle` has the layout of an `hsa_signal_t`. The caller vouches for the rest.
        unsafe {
            (session.hsa.hsa_amd_memory_async_copy)(
                transfer.destination.0 as *mut c_void,
                to,
                transfer.source.0 as *const c_void,
                from,
                transfer.size,
                dependencies.len() as u32,
                list,
                completion,
            )
        }
    }
}

impl Chain {
    /// Waits for one more dependency, or starts the copy.
    ///
    /// # Safety
    /// As for [`start`].
    unsafe fn advance(mut self: Box<Self>) -> hsa_status_t {
        if self.dependencies.len() <= MAX_DEPENDENCIES {
            // SAFETY: they fit, and the rest is the caller's promise.
            return unsafe { self.request.submit(&self.dependencies) };
        }
        let next = hsa_signal_t { handle: self.dependencies.swap_remove(0).0 };
        let watch = self.request.session.hsa.hsa_amd_signal_async_handler;
        let chain = Box::into_raw(self);
        // SAFETY: the signal lives until the copy is complete, and the handler expects a chain.
        let status =
            unsafe { watch(next, HSA_SIGNAL_CONDITION_EQ, 0, Some(on_dependency), chain.cast()) };
        if status != HSA_STATUS_SUCCESS {
            // SAFETY: this is the box from above, and ROCr has not kept it.
            drop(unsafe { Box::from_raw(chain) });
        }
        status
    }
}

/// # Safety
/// `chain` must come from [`Chain::advance`], which gives it up.
unsafe extern "C" fn on_dependency(_: i64, chain: *mut c_void) -> bool {
    // SAFETY: a handler that returns `false` is called once.
    let chain = unsafe { Box::from_raw(chain.cast::<Chain>()) };
    callback(|| {
        // ROCr loads the value relaxed; this pairs with the release that stored it.
        fence(Ordering::Acquire);
        let Request { session, completion, .. } = chain.request;
        // SAFETY: the copy is not complete, so all that it names is alive.
        unsafe {
            if chain.advance() != HSA_STATUS_SUCCESS {
                (session.hsa.hsa_signal_store_screlease)(completion, -1);
            }
        }
    });
    false
}
