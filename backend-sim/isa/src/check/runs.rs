//! Describes an access in the terms of the shadow.

use std::ops::Range;

use crate::base::report::{Heard, Release};
use crate::base::vector::Lanes;
use crate::instruction::transfer::Transfer;
use crate::records::access::{Kind, Traits};
use crate::records::global_shadow::Class;
use crate::records::recent::Spread;
use crate::records::shadow::{LINE, Record};
use crate::records::shape::Shape;
use crate::state::context::Scene;
use crate::state::layout::Arrangement;
use crate::state::pattern::Pattern;
use crate::state::pieces::Pieces;
use crate::state::span::Span;
use crate::state::wave::Wave;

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

    /// Of a span that has every lane of its wave, one after another.
    #[inline(always)]
    pub(super) fn whole(span: &Span<'_>, lanes: Arrangement<'_>) -> Self {
        Self::unbroken(span.offsets().0, lanes.extent() as u16, 0, lanes.bytes())
    }

    /// Of a span whose lanes each touch `size` bytes, if they cover one range.
    #[inline(always)]
    pub(super) fn if_unbroken(span: &Span<'_>, size: u8) -> Option<Self> {
        let (lane, count) = span.unbroken()?;
        Some(Self::unbroken(span.address(lane), count as u16 * u16::from(size), lane, size))
    }

    /// Of any other span. It may borrow `room`.
    #[inline(always)]
    pub(super) fn broken(span: &Span<'_>, size: u8, room: &'a mut Option<Pieces>) -> Self {
        let ((origin, offsets), pieces) = (span.offsets(), room.insert(Pieces::NONE));
        pieces.set(offsets, [span.lanes(), 0], span.pattern(), size);
        Self::of_pieces(pieces, origin, pieces.at(origin).hull())
    }

    #[inline(always)]
    pub(super) fn of_pieces(pieces: &'a Pieces, origin: u64, hull: Range<u64>) -> Self {
        let shape = pieces.at(origin);
        Self { shape, hull, first: origin + u64::from(shape.starts[0]), spread: pieces.spread }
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
    ($V:ty, $quickly:ident::<$stores:ident>($($name:ident: $type:ty),*; $span:ident, $lanes:ident)) => {{
        use $crate::check::runs::Extent;
        use $crate::state::pieces::Pieces;
        use $crate::state::tuning::outlined;
        match $span.unbroken() {
            Some((lane, count)) => {
                let (first, range) = ($span.address(lane), [lane as u8, count as u8, $lanes.bytes()]);
                outlined!(in $V, $stores, |$($name: $type,)* first: u64, range: [u8; 3]| -> bool {
                    let [lane, count, size] = range;
                    let extent = Extent::unbroken(first, u16::from(count) * u16::from(size), lane.into(), size);
                    $quickly::<$stores>($($name,)* &extent)
                })
            }
            None if $stores && !$crate::check::runs::shows_overlaps(&$span) => false,
            None => {
                let (pieces, origin) = ($lanes.pieces(), $span.offsets().0);
                let end = origin + u64::from($lanes.extent());
                outlined!(in $V, $stores, |$($name: $type,)* pieces: &Pieces, origin: u64, end: u64| -> bool {
                    $quickly::<$stores>($($name,)* &Extent::of_pieces(pieces, origin, origin..end))
                })
            }
        }
    }};
}
pub(super) use quickly;

/// Whether a span's lanes are known to overlap only where the pieces of its shape do.
#[inline(always)]
pub(super) fn shows_overlaps(span: &Span<'_>) -> bool {
    span.pattern() != Pattern::Broadcasts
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

/// [`kind`], for a plain access while no load is known to be a guess.
#[inline(always)]
pub(super) fn note_plain<const STORES: bool>(
    wave: &mut Wave,
    pc: u64,
    transfer: &Transfer,
    region: u64,
    extent: &Extent<'_>,
) {
    if !STORES {
        wave.checks.recent.note_load(transfer.hints.slot, Some((extent.first, extent.spread)));
        wave.checks.recent.note_read(pc, region, extent.first);
    }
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
    let shape = (&wave.calls[..], transfer.hints.traced_width, false);
    scene.log.touch((region, class, pc), range, (&record, Heard::Nothing), shape, || {
        (site(), Release::Absent, false)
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
