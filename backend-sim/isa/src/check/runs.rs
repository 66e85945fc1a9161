//! Describes an access in the terms of the shadow.

use std::ops::Range;

use crate::base::report::{Heard, Release};
use crate::base::vector::{Lanes, first_lane};
use crate::instruction::transfer::Transfer;
use crate::records::access::{Kind, Traits};
use crate::records::global_shadow::Class;
use crate::records::recent::Spread;
use crate::records::shadow::{LINE, Record};
use crate::records::shape::Shape;
use crate::state::context::Scene;
use crate::state::pattern::{Pattern, ROW};
use crate::state::span::Span;
use crate::state::wave::Wave;

/// The first lane of each row.
const ROW_LEADERS: u64 = u64::MAX / ((1 << ROW) - 1);

/// Where an access lies.
#[derive(Clone)]
pub(super) struct Extent<'a> {
    pub(super) shape: Shape<'a>,
    pub(super) hull: Range<u64>,
    /// The first active lane's address.
    pub(super) first: u64,
    pub(super) spread: Spread,
}

impl<'a> Extent<'a> {
    /// One range, whose lanes are `stride` apart.
    #[inline(always)]
    pub(super) fn unbroken(first: u64, len: u16, lane: usize, stride: u8) -> Self {
        let shape = Shape::unbroken(first, len, lane, stride as i8);
        let spread =
            if stride == 0 || len == stride.into() { Spread::One } else { Spread::OneEach };
        Self { shape, hull: first..first + u64::from(len), first, spread }
    }

    /// Of a span whose lanes each touch `size` bytes, if they cover one range.
    #[inline(always)]
    pub(super) fn if_unbroken(span: &Span<'_>, size: u8) -> Option<Self> {
        let (lane, count) = span.unbroken()?;
        Some(Self::unbroken(span.address(lane), count as u16 * u16::from(size), lane, size))
    }

    /// Of any other span. It may borrow `room`.
    #[inline(always)]
    pub(super) fn broken(span: &Span<'a>, size: u8, room: &'a mut Room) -> Self {
        let (shape, hull) = broken_shape(span, size, room);
        Self { shape, hull, first: span.first_address(), spread: spread(span) }
    }
}

/// Runs `$body` with the transfer and extent of an access. It is compiled apart for plain loads and
/// plain stores, and for those that cover one range, since most of its work then folds away.
macro_rules! specialised {
    ($tuning:expr, |$($name:ident: $type:ty),*; $transfer:ident, $span:ident, $extent:ident| $body:expr) => {{
        use $crate::check::runs::Extent;
        use $crate::state::tuning::outlined;
        let (tuning, is_unbroken) = ($tuning, $span.unbroken().is_some());
        let $span = &{ $span };
        if !tuning.takes_shortcuts || !$transfer.is_plain() {
            outlined!(tuning, |$($name: $type,)* $transfer: &Transfer, $span: &Span<'_>| {
                let (mut room, size) = (Default::default(), $transfer.bytes);
                let unbroken = Extent::if_unbroken($span, size);
                let $extent = unbroken.unwrap_or_else(|| Extent::broken($span, size, &mut room));
                let $transfer = *$transfer;
                $body
            })
        } else if is_unbroken {
            outlined!(tuning, |$($name: $type,)* $transfer: &Transfer, $span: &Span<'_>| {
                let $extent = Extent::if_unbroken($span, $transfer.bytes).expect("it is unbroken");
                $transfer.as_plain(#[inline(always)] |$transfer| $body)
            })
        } else {
            outlined!(tuning, |$($name: $type,)* $transfer: &Transfer, $span: &Span<'_>| {
                let mut room = Default::default();
                let $extent = Extent::broken($span, $transfer.bytes, &mut room);
                $transfer.as_plain(#[inline(always)] |$transfer| $body)
            })
        }
    }};
}
pub(super) use specialised;

/// Tries `$quickly` on a plain access, with whether it `$stores` known as it is compiled. That is a
/// function with no rare cases in it, which either does all the checks' work or says that it has not.
macro_rules! quickly {
    ($V:ty, $quickly:ident::<$stores:ident>($($name:ident: $type:ty),*; $span:ident, $size:expr)) => {{
        use $crate::check::runs::Extent;
        use $crate::state::tuning::outlined;
        match $span.unbroken() {
            Some((lane, count)) => {
                let (first, range) = ($span.address(lane), [lane as u8, count as u8, $size]);
                outlined!(in $V, $stores, |$($name: $type,)* first: u64, range: [u8; 3]| -> bool {
                    let [lane, count, size] = range;
                    let extent = Extent::unbroken(first, u16::from(count) * u16::from(size), lane.into(), size);
                    $quickly::<$stores>($($name,)* &extent)
                })
            }
            None if $stores && !$crate::check::runs::shows_overlaps(&$span) => false,
            None => {
                let (span, size) = (&{ $span }, $size);
                outlined!(in $V, $stores, |$($name: $type,)* span: &Span<'_>, size: u8| -> bool {
                    let mut room = Default::default();
                    $quickly::<$stores>($($name,)* &Extent::broken(span, size, &mut room))
                })
            }
        }
    }};
}
pub(super) use quickly;

/// Where the starts of a shape's pieces are kept, if they are not the span's own offsets.
#[derive(Default)]
pub(super) struct Room {
    rows: Option<[u32; 64 / ROW]>,
    lanes: Option<[u32; 64]>,
}

#[inline(always)]
fn broken_shape<'a>(span: &Span<'a>, size: u8, room: &'a mut Room) -> (Shape<'a>, Range<u64>) {
    let (origin, offsets) = span.offsets();
    // A row that is dense or shares one address counts as a single wide lane.
    let (lanes, len) = match span.pattern() {
        Pattern::Broadcasts => (ROW_LEADERS & span.lanes(), size),
        Pattern::Rows if size <= 8 => (ROW_LEADERS & span.lanes(), size * ROW as u8),
        _ => (span.lanes(), size),
    };
    let (first, count) = (first_lane(lanes), lanes.count_ones() as usize);
    let step = i64::from(offsets[(first + 1) % 64]) - i64::from(offsets[first]);
    let has_neighbour = count > 1 && span.lanes() >> first & 2 != 0;
    let stride = i8::try_from(step).ok().filter(|_| has_neighbour).unwrap_or(0);
    let shape = |starts| Shape { origin, starts, lanes, len: len.into(), stride };
    if lanes != span.lanes() {
        let starts: [_; 64 / ROW] = std::array::from_fn(|row| offsets[ROW * (row & (count - 1))]);
        let shape = shape(&room.rows.insert(starts)[..count]);
        return (shape, span.hull().unwrap_or_else(|| shape.hull()));
    }
    let starts = if (lanes >> first).trailing_ones() as usize == count {
        &offsets.0[first..first + count]
    } else {
        let starts = room.lanes.insert([0; 64]);
        Lanes(lanes).enumerate().for_each(|(index, lane)| starts[index % 64] = offsets[lane]);
        &starts[..count]
    };
    (shape(starts), span.hull().unwrap_or_else(|| shape(starts).hull()))
}

/// Whether a span's lanes are known to overlap only where the pieces of its shape do.
#[inline(always)]
pub(super) fn shows_overlaps(span: &Span<'_>) -> bool {
    span.pattern() != Pattern::Broadcasts
}

#[inline(always)]
fn spread(span: &Span<'_>) -> Spread {
    let last = 63 - (span.lanes() | 1).leading_zeros() as usize;
    match span.pattern() {
        _ if span.address(last) == span.first_address() => Spread::One,
        Pattern::Dense | Pattern::Rows => Spread::OneEach,
        _ => Spread::Several,
    }
}

/// An access's kind, as the accesses before it show it. It is noted for those after it.
#[inline(always)]
pub(super) fn kind(
    wave: &mut Wave,
    scene: &mut Scene<'_>,
    pc: u64,
    transfer: &Transfer,
    region: u64,
    &Extent { first: address, spread, .. }: &Extent<'_>,
) -> Kind {
    let (kind, recent) = (Kind::of(transfer), &mut wave.checks.recent);
    if kind.only_reads() {
        recent.note_load(transfer.hints.slot, Some((address, spread)));
    }
    match kind {
        Kind::Read => {
            recent.note_read(pc, region, address);
            if scene.log.is_guess(pc) {
                return Kind::Guess;
            }
        }
        Kind::Claim => {
            scene.log.guesses.extend(recent.guesses(region, address));
            recent.has_claimed = true;
        }
        Kind::Publish => recent.has_claimed |= transfer.writes_registers(),
        _ => {}
    }
    kind
}

/// Adds an access to the hull of its instruction in LDS or scratch, which `region` stands for.
#[inline(never)]
pub(crate) fn trace(
    wave: &Wave,
    scene: &mut Scene<'_>,
    (pc, transfer): (u64, &Transfer),
    (region, range): (u64, Range<u64>),
    lane: usize,
) {
    let class = if transfer.writes_memory() { Class::Write } else { Class::Read };
    let record = Record::new(u32::MAX, 0, pc, Kind::of(transfer), Traits::default());
    let site = || scene.place.site_of(wave, pc, lane);
    let shape = (&wave.calls[..], transfer.hints.traced_width);
    scene.log.touch((region, class, pc), range, (&record, Heard::Nothing), shape, || {
        (site(), Release::Absent)
    });
}

/// The bytes of a line that a store is about to leave as they are.
#[cold]
pub(crate) fn unchanged(wave: &Wave, transfer: &Transfer, span: &Span<'_>, line: u64) -> u64 {
    if Kind::of(transfer) != Kind::Write {
        return 0;
    }
    let mut changed = 0;
    for lane in Lanes(span.lanes()) {
        let (old, new) = (span.peek(lane), transfer.outgoing(wave, lane));
        // A word counts as a whole, or different values would seem to share their high bytes.
        for byte in (0..usize::from(transfer.bytes)).filter(|byte| old[byte / 4] != new[byte / 4]) {
            let offset = (span.address(lane) + byte as u64).wrapping_sub(line);
            changed |= if offset < LINE { 1 << offset } else { 0 };
        }
    }
    !changed
}

/// The lane that touches `address`.
pub(crate) fn lane_at(span: &Span<'_>, size: u8, address: u64) -> usize {
    Lanes(span.lanes())
        .find(|&lane| address.wrapping_sub(span.address(lane)) < size.into())
        .unwrap_or(0)
}
