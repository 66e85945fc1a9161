//! The program's streams and events by their handles, its current device, and its captures.

use std::cell::Cell;

use doorbell_sim::internal::{Site, Stream, StreamKind};

use super::context::{Context, Placed};
use super::library::Hip;
use super::meaning::{Handle, Meaning};
use super::objects::objects;
use crate::base::hip_call;

thread_local! {
    /// The thread's current device, until a call may have changed it.
    static DEVICE: Cell<Option<u32>> = const { Cell::new(None) };
    /// The stream on which this thread last began a capture.
    static CAPTURING: Cell<Option<Stream>> = const { Cell::new(None) };
}

/// Why a call has no place.
pub(super) enum Unsound {
    /// It names a stream, or else an event, that was destroyed at this site.
    Destroyed(Option<Stream>, Site),
    /// Which stream it means cannot be told.
    Unknown,
}

pub(super) fn device(hip: &Hip) -> u32 {
    let device = DEVICE.get().unwrap_or_else(|| hip.device());
    DEVICE.set(Some(device));
    device
}

pub(super) fn null_stream(device: u32) -> Stream {
    Stream { device, kind: StreamKind::Null, number: 0 }
}

/// The stream that a handle stands for. [`Handle::DEFAULT`] is taken for the null stream.
pub(super) fn stream(hip: &Hip, handle: Handle) -> Result<Stream, Unsound> {
    match handle {
        Handle::DEFAULT | Handle::LEGACY => Ok(null_stream(device(hip))),
        Handle::PER_THREAD => Ok(Stream {
            device: device(hip),
            kind: StreamKind::PerThread,
            number: hip_call::thread(),
        }),
        Handle(handle) => match objects().streams.get(&handle) {
            Some(&(stream, None)) => Ok(stream),
            Some(&(stream, Some(site))) => Err(Unsound::Destroyed(Some(stream), site)),
            None => Err(Unsound::Unknown),
        },
    }
}

/// `is_per_thread` tells what the caller means by [`Handle::DEFAULT`].
pub(super) fn place(
    hip: &Hip,
    meaning: &Meaning,
    is_per_thread: impl Fn() -> Option<bool>,
) -> Result<Placed, Unsound> {
    for event in meaning.events().into_iter().filter(|&it| it != 0) {
        if let Some(&site) = objects().destroyed_events.get(&event) {
            return Err(Unsound::Destroyed(None, site));
        }
    }
    let handle = match meaning.stream() {
        None => return Ok(Placed::default()),
        Some(Handle::DEFAULT) if is_per_thread().ok_or(Unsound::Unknown)? => Handle::PER_THREAD,
        Some(handle) => handle,
    };
    let stream = stream(hip, handle)?;
    Ok(Placed { stream: Some(stream), capture: capture_of(hip, stream, handle) })
}

fn capture_of(hip: &Hip, stream: Stream, handle: Handle) -> Option<super::library::Capture> {
    // Asking about the null stream during a capture is an error.
    let is_possible = stream.kind != StreamKind::Null && !objects().captures.is_empty();
    is_possible.then(|| hip.capture_of(handle)).flatten()
}

/// The capture that the call's stream is in by now.
pub(super) fn capture_now(context: Context<'_>) -> Option<super::library::Capture> {
    let (stream, handle) = context.placed.stream.zip(context.meaning.stream())?;
    let handle = if stream.kind == StreamKind::PerThread { Handle::PER_THREAD } else { handle };
    capture_of(context.hip, stream, handle)
}

/// The id of the capture that this thread has begun, and that has not ended.
pub(super) fn own_capture() -> Option<u64> {
    let origin = CAPTURING.get()?;
    objects().captures.get(&origin).copied()
}

/// A handle is marked before HIP can give its address to another thread.
pub(super) fn enter(context: Context<'_>) {
    let mut tables = match context.meaning {
        Meaning::DestroyStream(_) | Meaning::DestroyEvent(1..) => objects(),
        _ => return,
    };
    if let Meaning::DestroyEvent(event) = *context.meaning {
        tables.destroyed_events.insert(event, context.site());
    } else if let Some(Handle(handle)) = context.meaning.stream()
        && let Some((stream, destroyed_at)) = tables.streams.get_mut(&handle)
    {
        *destroyed_at = Some(context.site());
        let stream = *stream;
        tables.captures.remove(&stream);
    }
}

pub(super) fn exit(context: Context<'_>, has_succeeded: bool) {
    let Context { hip, placed, .. } = context;
    match (context.meaning, placed.stream) {
        (Meaning::SelectDevice, _) => DEVICE.set(None),
        (Meaning::EndCapture(..), Some(stream)) => {
            objects().captures.remove(&stream);
            CAPTURING.set(CAPTURING.get().filter(|&it| it != stream));
        }
        _ if !has_succeeded => {}
        (Meaning::BeginCapture(_), Some(stream)) => {
            objects().captures.insert(stream, 0);
            let id = capture_now(context).map_or(0, |it| it.id);
            objects().captures.insert(stream, id);
            CAPTURING.set(Some(stream));
        }
        (&Meaning::CreateStream { made, flags }, _) => {
            let kind = if flags & 1 == 0 { StreamKind::Blocking } else { StreamKind::NonBlocking };
            let (device, mut tables) = (device(hip), objects());
            tables.streams_created += 1;
            let stream = Stream { device, kind, number: tables.streams_created };
            tables.streams.insert(made.word(0), (stream, None));
        }
        (Meaning::CreateEvent { made, .. }, _) => {
            _ = objects().destroyed_events.remove(&made.word(0))
        }
        _ => {}
    }
}
