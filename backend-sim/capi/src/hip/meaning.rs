//! What a call of HIP's can mean, and the arguments that a meaning is read from.

use doorbell_sim::internal::stream::{Comparison, Object, Value};
use smallvec::SmallVec;

/// The first words of the record that HIP gives its tracer. Arguments lie there as in a struct,
/// except that each pointer to a known type is followed by room for what it points to.
pub(super) type Words = [u64; 32];

/// One call's arguments.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a> {
    pub(super) words: &'a Words,
    /// HIP 6 changed the layout of a few types, and the values of `hipMemoryType`.
    pub(super) is_before_6: bool,
}

impl std::ops::Index<usize> for Arguments<'_> {
    type Output = u64;

    fn index(&self, index: usize) -> &u64 {
        &self.words[index]
    }
}

/// A pointer that the program gave to HIP, which HIP reads or writes during the call.
#[derive(Clone, Copy)]
pub(super) struct Pointer(pub(super) u64);

impl Pointer {
    /// The word at `index`, or 0 if the pointer is null.
    pub(super) fn word(self, index: usize) -> u64 {
        let pointer = (self.0 as *const u64).wrapping_add(index);
        // SAFETY: the table makes a `Pointer` only of an argument whose type has that word, and HIP
        // itself relies on the program's having passed one.
        if self.0 == 0 { 0 } else { unsafe { pointer.read_unaligned() } }
    }

    pub(super) fn skip(self, words: usize) -> Self {
        Self(if self.0 == 0 { 0 } else { self.0 + 8 * words as u64 })
    }
}

/// A `hipStream_t`, as the program gave it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) u64);

impl Handle {
    /// The null stream or the per-thread one, by how the caller was compiled.
    pub(super) const DEFAULT: Self = Self(0);
    pub(super) const LEGACY: Self = Self(1);
    pub(super) const PER_THREAD: Self = Self(2);
}

pub(super) enum Meaning {
    /// It orders nothing, and touches none of the program's memory on a GPU.
    Nothing,
    /// It gives a stream an operation. With no stream, that is the default one.
    Enqueue(Option<Handle>, Work),
    /// One kernel on each of these streams, which all start and end together.
    LaunchOnDevices(SmallVec<[Handle; 1]>),
    /// It names the stream of the thread's next [`Meaning::LaunchConfigured`].
    Configure(Handle),
    LaunchConfigured,
    Record {
        event: u64,
        stream: Handle,
    },
    StreamWait {
        stream: Handle,
        event: u64,
    },
    /// If it returns success, the work is over.
    WaitForStream(Handle),
    WaitForEvents([u64; 2]),
    WaitForDevice,
    ResetDevice,
    /// It may change the thread's current device.
    SelectDevice,
    CreateStream {
        made: Pointer,
        flags: u32,
    },
    DestroyStream(Handle),
    /// It needs the stream to be alive, and does no more with it.
    AskStream(Handle),
    CreateEvent {
        made: Pointer,
        flags: u32,
    },
    DestroyEvent(u64),
    Allocate(Pointer, Memory),
    /// It waits for the device, and frees.
    Free(u64),
    Register {
        start: u64,
        size: u64,
    },
    Unregister(u64),
    /// Where the runtime offers no shared virtual memory, HIP passes advice on to nobody.
    Advise {
        start: u64,
        size: u64,
        advice: u32,
    },
    /// It gives the program memory that nothing here has to follow.
    Map,
    /// It takes memory, or a GPU's access to it, away with no wait.
    Unmap,
    /// It makes something else that can leak.
    Make(Pointer, Object),
    /// It releases a pool.
    Destroy(u64),
    /// It releases code, with no wait.
    Unload(u64),
    /// It tells the program the thread's last error.
    ReadError,
    BeginCapture(Handle),
    EndCapture(Handle, Pointer),
    Graph(GraphCall),
}

/// What a stream is given.
pub(super) enum Work {
    /// `events` are recorded before and after it. One that `is_any_order` lacks the barrier bit.
    Kernel {
        events: [u64; 2],
        is_any_order: bool,
    },
    Transfer(Transfer, Blocking),
    /// This many copies, which never block. Linear ones have arrays of destinations, sources and sizes.
    Copies(u64, Option<[Pointer; 3]>),
    /// It moves memory and changes none, as a prefetch does.
    Other,
    Callback,
    /// The words go by the program's addresses.
    Values(Vec<Value>),
    Allocate {
        made: Pointer,
        size: u64,
    },
    Free(u64),
    Graph(u64),
}

/// Which of HIP's rules says whether a copy or fill blocks the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Blocking {
    Async,
    Sync,
    /// As `hipMemcpyPeer`, which does not block, and holds up the null stream of this device.
    Peer(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    Device,
    /// Pinned or managed, and this many bytes.
    Host(u64),
    Array,
}

/// A copy, or with no source a fill.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) to: End,
    pub(super) from: Option<End>,
    /// The bytes in a row, the rows in a plane, and the planes.
    pub(super) extent: [u64; 3],
    /// The first of those counts an array's elements instead.
    pub(super) is_in_elements: bool,
}

#[derive(Clone, Copy)]
pub(super) enum End {
    /// The first byte, and the bytes from row to row and from plane to plane.
    At { address: u64, pitch: u64, slice: u64 },
    /// An array or a variable, which is on a device.
    Object,
}

/// A call that makes or changes a graph. Edges are not here, since HIP is asked for those.
pub(super) enum GraphCall {
    AddNode(Pointer, Node),
    SetNode(u64, Node),
    Clone { made: Pointer, original: u64 },
    Destroy(u64),
    Instantiate { made: Pointer, graph: u64 },
    Update { executable: u64, graph: u64 },
    SetExecutableNode { executable: u64, node: u64, to: Node },
    Enable { executable: u64, node: u64, is_enabled: bool },
    DestroyExecutable(u64),
}

/// What a call says that a node is to do.
pub(super) enum Node {
    /// With its `hipKernelNodeParams`.
    Kernel(Pointer),
    Transfer(Transfer),
    Child(u64),
    Record(u64),
    Wait(u64),
    /// Its kind says all that matters.
    Other,
}

impl Meaning {
    /// The one stream that it names, where `Some(DEFAULT)` also stands for naming none.
    pub(super) fn stream(&self) -> Option<Handle> {
        match *self {
            Self::Enqueue(stream, _) => Some(stream.unwrap_or(Handle::DEFAULT)),
            Self::LaunchOnDevices(ref streams) => streams.first().copied(),
            Self::Record { stream, .. }
            | Self::StreamWait { stream, .. }
            | Self::WaitForStream(stream)
            | Self::DestroyStream(stream)
            | Self::AskStream(stream)
            | Self::BeginCapture(stream)
            | Self::EndCapture(stream, _) => Some(stream),
            _ => None,
        }
    }

    /// The events that it names. A null one is none.
    pub(super) fn events(&self) -> [u64; 2] {
        match *self {
            Self::Enqueue(_, Work::Kernel { events, .. }) | Self::WaitForEvents(events) => events,
            Self::Record { event, .. }
            | Self::StreamWait { event, .. }
            | Self::DestroyEvent(event) => [event, 0],
            _ => [0; 2],
        }
    }
}

impl End {
    pub(super) fn linear(address: u64) -> Self {
        Self::pitched(address, 0)
    }

    pub(super) fn pitched(address: u64, pitch: u64) -> Self {
        Self::At { address, pitch, slice: 0 }
    }

    /// The end that starts at `position` in planes of `rows` rows.
    fn boxed(base: u64, pitch: u64, rows: u64, [x, y, z]: [u64; 3]) -> Self {
        let slice = pitch.wrapping_mul(rows);
        let offset = x.wrapping_add(y.wrapping_mul(pitch)).wrapping_add(z.wrapping_mul(slice));
        Self::At { address: base.wrapping_add(offset), pitch, slice }
    }
}

impl Transfer {
    pub(super) fn copy(to: End, from: End, width: u64, rows: u64) -> Self {
        Self { to, from: Some(from), extent: [width, rows, 1], is_in_elements: false }
    }

    pub(super) fn fill(to: End, width: u64, rows: u64) -> Self {
        Self { to, from: None, extent: [width, rows, 1], is_in_elements: false }
    }

    /// Of `hipMemset3D`: a `hipPitchedPtr`, the value, and a `hipExtent`.
    pub(super) fn fill_3d(a: Arguments<'_>) -> Self {
        Self {
            extent: [a[5], a[6], a[7]],
            ..Self::fill(End::boxed(a[0], a[1], a[3], [0; 3]), 0, 0)
        }
    }

    /// Of a `hipMemsetParams`.
    pub(super) fn fill_of(p: Pointer) -> Self {
        let width = p.word(5).wrapping_mul(p.word(1) as u32 as u64);
        Self::fill(End::pitched(p.word(0), p.word(3)), width, p.word(2))
    }

    /// Of a `hipMemcpy3DParms`, or of a `hipMemcpy3DPeerParms`, which `has_devices` after its ends.
    pub(super) fn copy_3d(p: Pointer, has_devices: bool) -> Self {
        let end = |p: Pointer| match p.word(0) {
            0 => End::boxed(p.word(4), p.word(5), p.word(7), [1, 2, 3].map(|it| p.word(it))),
            _ => End::Object,
        };
        let size = 8 + usize::from(has_devices);
        let (to, from) = (end(p.skip(size)), end(p));
        Self {
            extent: [0, 1, 2].map(|axis| p.word(2 * size + axis)),
            is_in_elements: matches!((to, from), (End::Object, _) | (_, End::Object)),
            ..Self::copy(to, from, 0, 0)
        }
    }

    /// Of a `hip_Memcpy2D`.
    pub(super) fn driver_2d(a: Arguments<'_>, p: Pointer) -> Self {
        let end = |p: Pointer| a.driver_end(p.skip(2), p.word(6), 0, [p.word(0), p.word(1), 0]);
        Self::copy(end(p.skip(7)), end(p), p.word(14), p.word(15))
    }

    /// Of a `HIP_MEMCPY3D`, whose sizes had 32 bits before HIP 6.
    pub(super) fn driver_3d(a: Arguments<'_>, p: Pointer) -> Self {
        let size = |p: Pointer, index: usize| match a.is_before_6 {
            true => (p.word(index / 2) >> (index % 2 * 32)) as u32 as u64,
            false => p.word(index),
        };
        let (position, whole) = if a.is_before_6 { (2, 7) } else { (4, 10) };
        let end = |p: Pointer| {
            let pitches = p.skip(position + 4);
            a.driver_end(
                p.skip(position),
                size(pitches, 0),
                size(pitches, 1),
                [0, 1, 2].map(|it| size(p, it)),
            )
        };
        let extent = [0, 1, 2].map(|axis| size(p.skip(2 * whole), axis));
        Self { extent, ..Self::copy(end(p.skip(whole)), end(p), 0, 0) }
    }
}

impl Arguments<'_> {
    /// `p` is at a `hipMemoryType`, which a host pointer and a device pointer follow.
    fn driver_end(self, p: Pointer, pitch: u64, rows: u64, position: [u64; 3]) -> End {
        let (host, array) = if self.is_before_6 { (0, 2) } else { (1, 10) };
        match p.word(0) as u32 {
            kind if kind == array => End::Object,
            kind => End::boxed(p.word(if kind == host { 1 } else { 2 }), pitch, rows, position),
        }
    }

    /// The node of a `hipGraphNodeParams`.
    pub(super) fn node(self, p: Pointer) -> Node {
        match p.word(0) as u32 {
            0 => Node::Kernel(p.skip(2)),
            1 => Node::Transfer(Transfer::copy_3d(p.skip(4), false)),
            2 => Node::Transfer(Transfer::fill_of(p.skip(2))),
            4 => Node::Child(p.word(2)),
            6 => Node::Wait(p.word(2)),
            7 => Node::Record(p.word(2)),
            _ => Node::Other,
        }
    }
}

/// The steps of `count` `hipStreamBatchMemOpParams`.
pub(super) fn batched_values(p: Pointer, count: u32) -> Vec<Value> {
    let step = |p: Pointer| {
        let kind = p.word(0) as u32;
        let mask = if kind <= 2 { u32::MAX.into() } else { u64::MAX };
        let (word, operand, flags) = (p.word(1), p.word(2) & mask, p.word(3) as u32);
        match kind {
            1 | 4 => Some(Value::Wait(word, Comparison { flags, operand, mask })),
            2 | 5 => Some(Value::Write(word, operand)),
            _ => None,
        }
    };
    // HIP refuses a longer batch without reading it.
    (0..count as usize)
        .take_while(|_| count <= 256)
        .filter_map(|index| step(p.skip(6 * index)))
        .collect()
}
