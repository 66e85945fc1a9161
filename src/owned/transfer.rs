//! Copies between regions, and the fills and host transfers that are made of them.

use std::panic::Location;

use smallvec::{SmallVec, smallvec};

use super::context::Context;
use super::event::{Event, Events};
use super::lock::{MutexGuard, lock};
use super::region::Region;
use super::uses::Access;
use crate::{ErrorKind, Memory, Result, Rows, Runtime, Transfer};

/// The host moves this much at a time, which bounds the staging memory.
const PIECE: usize = 16 << 20;
/// Staging memory beyond this is given back.
const KEPT_STAGING: usize = 4 * PIECE;
/// A fill starts with at most this much from the host, and doubles it on the device.
const FILL_SEED: usize = 64 << 10;

type Ends<'a, R> = (&'a Region<R>, &'a Region<R>);

/// Starts a copy that follows `after` and conflicting work.
#[track_caller]
pub(super) fn copy<R: Runtime>(
    context: &Context<R>,
    ends: Ends<'_, R>,
    after: Option<&Event<R>>,
) -> Result<Event<R>> {
    let _locks = lock_globals(ends);
    let dependencies = conflicts(context, ends, after)?;
    let event = start(context, ends, None, dependencies)?;
    Ok(record(ends, event, after))
}

/// As [`copy`], for `rows` of bytes that reach to the end of each region.
#[track_caller]
pub(super) fn copy_rows<R: Runtime>(
    context: &Context<R>,
    ends @ (from, to): Ends<'_, R>,
    rows: Rows,
    after: &Event<R>,
) -> Result<Event<R>> {
    let _locks = lock_globals(ends);
    let dependencies = conflicts(context, ends, Some(after))?;
    match start(context, ends, Some(rows), dependencies.clone()) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {}
        result => return Ok(record(ends, result?, Some(after))),
    }
    // One row at a time, each after the one before, so that the last stands for them all.
    let caller = Location::caller();
    let start_row = |row: usize, dependencies| {
        let from = from.part(row * rows.source_pitch, rows.len);
        let to = to.part(row * rows.destination_pitch, rows.len);
        start(context, (&from, &to), None, dependencies)
    };
    let mut last = start_row(0, dependencies).map_err(|error| error.at(caller))?;
    let rest = (1..rows.count)
        .try_for_each(|row| start_row(row, smallvec![last.clone()]).map(|event| last = event));
    let last = record(ends, last, Some(after));
    rest.map(|()| last).map_err(|error| error.at(caller))
}

/// Starts copies that repeat `pattern` all through `to`, whose size is a multiple of it. Returns
/// the last, unless there is nothing to do.
#[track_caller]
pub(super) fn fill<R: Runtime>(
    context: &Context<R>,
    to: &Region<R>,
    pattern: &[u8],
    after: Option<&Event<R>>,
) -> Result<Option<Event<R>>> {
    if to.size == 0 {
        return Ok(None);
    }
    let seed = pattern.repeat(to.size.min(FILL_SEED).div_ceil(pattern.len()));
    let mut last = upload(context, &seed, &to.part(0, seed.len()), after)?;
    let mut filled = seed.len();
    while filled < to.size {
        let size = filled.min(to.size - filled);
        last = copy(context, (&to.part(0, size), &to.part(filled, size)), Some(&last))?;
        filled += size;
    }
    Ok(Some(last))
}

/// Takes the [`CopyLock`](super::allocation::CopyLock) of each end that has one.
#[track_caller]
fn lock_globals<'a, R: Runtime>((from, to): Ends<'a, R>) -> SmallVec<[MutexGuard<'a, ()>; 2]> {
    let mut locks: SmallVec<[_; 2]> =
        [from, to].into_iter().filter_map(|end| end.allocation().copy_lock()).collect();
    locks.sort_by_key(|it| it.number);
    locks.dedup_by_key(|it| it.number);
    locks.into_iter().map(|it| lock(&it.mutex)).collect()
}

/// Grants access to both ends, and returns all that a copy between them must wait for.
#[track_caller]
fn conflicts<R: Runtime>(
    context: &Context<R>,
    (from, to): Ends<'_, R>,
    after: Option<&Event<R>>,
) -> Result<Events<R>> {
    from.admit(context, "copy")?;
    to.admit(context, "copy")?;
    let mut events: Events<R> = after.cloned().into_iter().collect();
    // `after` does not stand for other queues' work, since it ends early if its own is stopped.
    from.conflicts(Access::Read, None, &mut events);
    to.conflicts(Access::Write, None, &mut events);
    Ok(events)
}

/// Makes later work on the ends wait for `event`.
fn record<R: Runtime>(
    (from, to): Ends<'_, R>,
    mut event: Event<R>,
    after: Option<&Event<R>>,
) -> Event<R> {
    event.awaited_by = after.and_then(|after| after.queue().or(after.awaited_by));
    from.record(Access::Read, &event);
    to.record(Access::Write, &event);
    event
}

/// Starts one copy, after its [`conflicts`]. The caller must [`record`] it, or a copy that follows.
#[track_caller]
fn start<R: Runtime>(
    context: &Context<R>,
    (from, to): Ends<'_, R>,
    rows: Option<Rows>,
    mut dependencies: Events<R>,
) -> Result<Event<R>> {
    assert!(match rows {
        Some(rows) => rows.extents() == Some([from.size, to.size]),
        None => from.size == to.size,
    });
    let mut event = context.arm()?;
    // ROCr never signals an empty copy.
    if to.size == 0 {
        event.complete();
        return Ok(event);
    }
    let held = &mut event.draft().held;
    held.memory.extend([from.allocation().clone(), to.allocation().clone()]);
    held.dependencies = dependencies.clone();
    for dependency in &dependencies {
        dependency.add_dependent(event.as_dependent())?;
    }
    // Work that the host has seen end would only lengthen the backend's chain.
    dependencies.retain(|dependency| !dependency.is_settled());
    let signals: SmallVec<[_; 5]> = dependencies.iter().map(Event::signal).collect();

    // The GPU named first does the work, so naming this one twice keeps the grants simple.
    let end = |region: &Region<R>| match region.allocation().on_host() {
        Some(_) if rows.is_none() => (region.address, context.host_memory.owner),
        _ => (region.address, context.agent()),
    };
    let transfer = Transfer::new(end(from), end(to), rows.map_or(to.size, |rows| rows.len));
    // SAFETY: the event holds both ranges and every signal, and stays in `copies` until it is
    // complete. The copy waits for conflicting work, and the caller makes later work wait.
    unsafe {
        match rows {
            Some(rows) => context.runtime.copy_rows(transfer, rows, &signals, event.signal())?,
            None => context.runtime.copy(transfer, &signals, event.signal())?,
        }
    }
    context.copies.push(event.clone());
    Ok(event)
}

/// Waits for the writers of `from`, and reads it.
#[track_caller]
pub(super) fn read<R: Runtime>(from: &Region<R>, bytes: &mut [u8]) -> Result<()> {
    // A copy cannot be cancelled, so it starts only once a time-out cannot strand it.
    from.wait(Access::Read)?;
    if let Some(memory) = from.allocation().on_host() {
        return memory.read(from.allocation().offset_of(from.address), bytes);
    }
    let context = from.context();
    for (index, piece) in bytes.chunks_mut(PIECE).enumerate() {
        let staging = stage(context, piece.len())?;
        copy(context, (&from.part(index * PIECE, piece.len()), &staging), None)?;
        read(&staging, piece)?;
    }
    Ok(())
}

/// Waits for the users of `to`, and writes it or starts to.
#[track_caller]
pub(super) fn write<R: Runtime>(to: &Region<R>, bytes: &[u8]) -> Result<()> {
    to.wait(Access::Write)?;
    if let Some(memory) = to.allocation().on_host() {
        return memory.write(to.allocation().offset_of(to.address), bytes);
    }
    // With two pieces under way, the host stages one while the device copies the other.
    let mut under_way: [Option<Event<R>>; 2] = [None, None];
    for (index, piece) in bytes.chunks(PIECE).enumerate() {
        if let Some(earlier) = under_way[index % 2].take() {
            earlier.wait()?;
        }
        let part = to.part(index * PIECE, piece.len());
        under_way[index % 2] = Some(upload(to.context(), piece, &part, None)?);
    }
    Ok(())
}

#[track_caller]
fn upload<R: Runtime>(
    context: &Context<R>,
    bytes: &[u8],
    to: &Region<R>,
    after: Option<&Event<R>>,
) -> Result<Event<R>> {
    let staging = stage(context, bytes.len())?;
    write(&staging, bytes)?;
    copy(context, (&staging, to), after)
}

#[track_caller]
fn stage<R: Runtime>(context: &Context<R>, size: usize) -> Result<Region<R>> {
    let region = Region::leased(context, &context.staging, size, None)?;
    if context.staging.reserved() > KEPT_STAGING {
        context.staging.trim();
    }
    Ok(region)
}
