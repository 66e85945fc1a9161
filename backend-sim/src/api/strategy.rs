//! [`proptest`](mod@proptest) strategies for packets, grids and whole programs (feature `proptest`).
//!
//! A [`Program`] is plain data, so it can drive a launcher of your own. [`Program::run`] runs it
//! through doorbell's, on any [`Runtime`](doorbell::Runtime).
//!
//! ```
//! use doorbell::Deadline;
//! use doorbell_sim::{Sim, strategy};
//! use proptest::prelude::*;
//!
//! // A legal program gives one result, whatever the device chooses to do first.
//! proptest!(ProptestConfig::with_cases(8), |(program in strategy::legal_programs(20, 1))| {
//!     let run = |seed| {
//!         let sim = Sim::builder().seed(seed).build()?;
//!         strategy::add_stand_ins(&sim);
//!         // SAFETY: the stand-ins are the kernels that a program expects.
//!         unsafe { program.run(&sim, &[], Deadline::NEVER) }
//!     };
//!     prop_assert_eq!(run(1)?.memory, run(2)?.memory);
//! });
//! ```

mod generate;
mod program;
mod run;

use doorbell::aql::{BarrierValuePacket, FenceScope, Header, Packet, PacketType};
use doorbell::{Grid, SignalHandle};
use proptest::prelude::*;
use proptest::sample::select;

pub use generate::{legal_programs, programs};
pub use program::{Operation, Program, QueueShape};
pub use run::{Outcome, add_stand_ins};

/// The most work-items in a work-group that every kernel accepts by default.
const MAX_WORKGROUP: usize = 256;

/// Well-formed headers of one type, with any barrier bit and fences. They shrink towards
/// [`Header::new`].
pub fn headers(packet_type: PacketType) -> impl Strategy<Value = Header> + Clone {
    let scope = || select(&[FenceScope::System, FenceScope::Agent, FenceScope::None][..]);
    (any::<bool>(), scope(), scope()).prop_map(move |(overlaps, acquire, release)| {
        Header::new(packet_type).with_barrier(!overlaps).with_fences(acquire, release)
    })
}

/// Published packets of every type, most of them malformed, for code that reads or refuses packets.
///
/// Their handles and addresses name nothing, so they are not for a real GPU.
pub fn packets() -> impl Strategy<Value = Packet> + Clone {
    use PacketType::{AgentDispatch, BarrierAnd, BarrierOr, KernelDispatch, Vendor};
    let types = select(&[BarrierAnd, BarrierOr, KernelDispatch, AgentDispatch, Vendor][..]);
    let header = prop_oneof![
        4 => types.prop_flat_map(headers),
        1 => any::<u16>().prop_map(Header).prop_filter("published", |it| !it.is_invalid()),
    ];
    let setup = prop_oneof![0..4_u16, Just(BarrierValuePacket::FORMAT.into()), any::<u16>()];
    let word = prop_oneof![6 => Just(0), 1 => 0..1024_u32, 1 => any::<u32>()];
    let body = prop_oneof![Just([0; 13]), proptest::array::uniform(word)];
    let signal = prop_oneof![4 => Just(0), 1 => any::<u64>()].prop_map(SignalHandle);
    (header, setup, body, signal).prop_map(|(header, setup, body, completion_signal)| Packet {
        header,
        setup,
        body,
        completion_signal,
    })
}

/// A [`Grid`] whose sizes can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GridShape {
    /// From 1 to 3.
    pub dimensions: usize,
    /// Work-items along each axis. Unused axes are 1.
    pub size: [usize; 3],
    /// Work-items of a whole work-group along each axis. Unused axes are 1.
    pub workgroup: [usize; 3],
}

impl GridShape {
    /// The number of work-items.
    pub fn items(&self) -> usize {
        self.size.iter().product()
    }
}

impl From<GridShape> for Grid {
    fn from(shape: GridShape) -> Self {
        let ([x, y, z], [width, height, depth]) = (shape.size, shape.workgroup);
        match shape.dimensions {
            1 => Self::new([x]).workgroup([width]),
            2 => Self::new([x, y]).workgroup([width, height]),
            _ => Self::new([x, y, z]).workgroup([width, height, depth]),
        }
    }
}

/// Valid grids of up to `max_items` work-items, in work-groups of up to 256. The last work-group
/// along an axis is often partial.
///
/// # Panics
/// If `max_items` is zero.
#[track_caller]
pub fn grids(max_items: u32) -> impl Strategy<Value = GridShape> + Clone {
    assert!(max_items > 0, "a grid has at least one work-item");
    let shares = || proptest::array::uniform3(0.0..=1.0_f64);
    (1..=3_usize, shares(), shares()).prop_map(move |(dimensions, size, workgroup)| {
        let size = extents(&size[..dimensions], max_items as usize);
        let workgroup = extents(&workgroup[..dimensions], MAX_WORKGROUP);
        GridShape { dimensions, size, workgroup: [0, 1, 2].map(|it| workgroup[it].min(size[it])) }
    })
}

/// Gives each axis its share, on a logarithmic scale, of what the earlier ones left of `budget`.
fn extents(shares: &[f64], mut budget: usize) -> [usize; 3] {
    let mut extents = [1; 3];
    for (extent, &share) in extents.iter_mut().zip(shares) {
        *extent = ((budget as f64).powf(share).round() as usize).clamp(1, budget);
        budget /= *extent;
    }
    extents
}
