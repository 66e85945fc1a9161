//! Asynchronous copies, with any number of dependencies.
//!
//! ROCr takes five, so a copy with more is *held back* until signal handlers have seen them all met.
//! ROCr's rings run in order, and a later copy that waited on one for the held copy would keep that
//! from ever running. So while any copy is held back, later copies that have dependencies are too.

use std::ptr;
use std::sync::atomic::{Ordering, fence};

use doorbell::{
    Address, Condition, Deadline, Error, ErrorKind, Result, Rows, Signal, SignalHandle, Status,
    Transfer,
};
use hsa_sys::*;

use crate::callback::callback;
use crate::session::{Session, invalid};
use crate::signal::RocrSignal;

const COPY: &str = "copy";
/// ROCr keeps a copy's dependencies in an array of this length, and does not check that they fit.
const MAX_DEPENDENCIES: usize = 5;
/// Well inside the 32 bits that ROCr has for a row.
const MAX_PITCH: usize = 1 << 31;

#[derive(Clone, Copy)]
struct Request {
    session: &'static Session,
    transfer: Transfer,
    rows: Option<Rows>,
    /// The source's and the destination's.
    agents: [hsa_agent_t; 2],
    completion: hsa_signal_t,
}

/// A copy that is held back. It counts in [`Session::held_copies`] until ROCr has all of it.
struct Held {
    request: Request,
    /// Those that no handler has seen met yet.
    dependencies: Vec<SignalHandle>,
    /// Once ROCr has refused its rows as one copy: the next row, and the signal of the one before.
    by_row: Option<(usize, RocrSignal)>,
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
    // A held copy would find this out too late to return it.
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
    // An empty copy is over at once, so its caller need keep nothing alive for a handler.
    let is_empty = transfer.size == 0 || rows.is_some_and(|rows| rows.count == 0);
    let dependencies = if is_empty { &[] } else { dependencies };
    // Acquire pairs with the drop of a `Held`, so ROCr has that copy before this one.
    let room = if session.held_copies.load(Ordering::Acquire) == 0 { MAX_DEPENDENCIES } else { 0 };
    if dependencies.len() > room {
        session.held_copies.fetch_add(1, Ordering::Relaxed);
        let held = Held { request, dependencies: dependencies.to_vec(), by_row: None };
        // SAFETY: the caller's promise is the same.
        return session.check(COPY, unsafe { Box::new(held).advance() });
    }
    // SAFETY: the dependencies fit, and the rest is the caller's promise.
    let status = unsafe { request.submit(dependencies) };
    if request.lacks_sdma(status) {
        let message = "ROCr copies rows only on an SDMA engine, and has none for this GPU";
        return Err(Error::new(ErrorKind::Unsupported, COPY, message).with_status(Status(status)));
    }
    session.check(COPY, status)
}

impl Request {
    /// Whether `status` is how ROCr refuses rows under `HSA_ENABLE_SDMA=0`.
    fn lacks_sdma(&self, status: hsa_status_t) -> bool {
        self.rows.is_some() && status == HSA_STATUS_ERROR_OUT_OF_RESOURCES
    }

    /// One of `rows`, as a linear copy.
    fn row(&self, rows: Rows, index: usize) -> Self {
        let mut transfer = self.transfer;
        transfer.source = transfer.source.offset((index * rows.source_pitch) as u64);
        transfer.destination = transfer.destination.offset((index * rows.destination_pitch) as u64);
        Self { transfer, rows: None, ..*self }
    }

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

impl Held {
    /// Waits for one more dependency, or starts the copy or its next row.
    ///
    /// # Safety
    /// As for [`start`].
    unsafe fn advance(mut self: Box<Self>) -> hsa_status_t {
        if let Some(next) = self.dependencies.pop() {
            // SAFETY: the caller keeps the dependencies alive.
            return unsafe { self.resume_after(hsa_signal_t { handle: next.0 }) };
        }
        let request = self.request;
        if self.by_row.is_none() {
            // SAFETY: every dependency has been met, and the rest is the caller's promise.
            let status = unsafe { request.submit(&[]) };
            if !request.lacks_sdma(status) {
                return status;
            }
            self.by_row = RocrSignal::new(request.session, 0).ok().map(|signal| (0, signal));
        }
        let (Some(rows), Some((index, signal))) = (request.rows, &mut self.by_row) else {
            return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
        };
        let mut row = request.row(rows, *index);
        *index += 1;
        let is_last = *index == rows.count;
        if !is_last {
            signal.store(1, Ordering::Relaxed);
            row.completion = signal.raw;
        }
        // SAFETY: the row is part of the caller's copy. Its signal is the caller's, or lives in `self`.
        unsafe {
            match row.submit(&[]) {
                HSA_STATUS_SUCCESS if !is_last => self.resume_after(row.completion),
                status => status,
            }
        }
    }

    /// Has a handler call [`Held::advance`] once `signal` is 0.
    ///
    /// # Safety
    /// As for [`start`], and `signal` must live until then.
    unsafe fn resume_after(self: Box<Self>, signal: hsa_signal_t) -> hsa_status_t {
        let watch = self.request.session.hsa.hsa_amd_signal_async_handler;
        let held = Box::into_raw(self);
        // SAFETY: the signal is alive, and the handler expects a `Held`.
        let status =
            unsafe { watch(signal, HSA_SIGNAL_CONDITION_EQ, 0, Some(on_met), held.cast()) };
        if status == HSA_STATUS_SUCCESS {
            return status;
        }
        // SAFETY: this is the box from above, and ROCr has not kept it.
        let held = unsafe { Box::from_raw(held) };
        if let Some((_, row_done)) = &held.by_row {
            // A row is under way, and the failure must not tell the caller that its memory is free.
            _ = row_done.wait(Condition::Less, 1, Deadline::NEVER, Ordering::Acquire);
        }
        status
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.request.session.held_copies.fetch_sub(1, Ordering::Release);
    }
}

/// # Safety
/// `held` must come from [`Held::resume_after`], which gives it up.
unsafe extern "C" fn on_met(_: i64, held: *mut c_void) -> bool {
    // SAFETY: a handler that returns `false` is called once.
    let held = unsafe { Box::from_raw(held.cast::<Held>()) };
    callback(|| {
        // ROCr loads the value relaxed; this pairs with the release that stored it.
        fence(Ordering::Acquire);
        let Request { session, completion, .. } = held.request;
        // SAFETY: the copy is not complete, so all that it names is alive.
        unsafe {
            if held.advance() != HSA_STATUS_SUCCESS {
                (session.hsa.hsa_signal_store_screlease)(completion, -1);
            }
        }
    });
    false
}
