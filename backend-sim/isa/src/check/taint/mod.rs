//! Follows values that came from never-written memory, or from an idle lane, which we call junk.
//!
//! Junk may be loaded, copied and selected away. It is a mistake only when it decides an address
//! or a branch, or when something made from it reaches the host. A store of it to device memory
//! leaves the destination unwritten, and notes whether it was such a result. A wave pays nothing until it holds some; from then on it runs blocks in
//! which a step of [`rules`] precedes each instruction.

mod lane_wise;
pub(crate) mod memory;
pub(crate) mod moves;
mod operands;
pub(crate) mod rules;

use super::barrier;
use crate::base::report::{FindingKind, Level};
use crate::base::vector::first_lane;
use crate::records::log::Details;
use crate::records::marks::{Mark, Space};
use crate::state::context::Scene;
use crate::state::wave::Wave;

/// Reports a use of junk. What comes from an idle lane is 0, which reductions often rely on.
#[cold]
fn report(wave: &Wave, pc: u64, scene: &mut Scene<'_>, mark: Mark, consequence: &str) {
    let level = if mark.origin.space == Space::IdleLane { Level::Warning } else { Level::Error };
    report_as(level, wave, pc, scene, mark, consequence);
}

#[cold]
fn report_as(
    level: Level,
    wave: &Wave,
    pc: u64,
    scene: &mut Scene<'_>,
    mark: Mark,
    consequence: &str,
) {
    report_kind((FindingKind::UninitialisedRead, level), wave, pc, scene, mark, consequence);
}

#[cold]
fn report_kind(
    (kind, level): (FindingKind, Level),
    wave: &Wave,
    pc: u64,
    scene: &mut Scene<'_>,
    mark: Mark,
    consequence: &str,
) {
    let (place, lane) = (scene.place, first_lane(mark.junk));
    let origin = mark.origin.in_lane(lane);
    if origin.space == Space::PastLds {
        scene.log.used_overruns.insert(origin.pc);
        return;
    }
    scene.log.report(kind, level, [pc, origin.pc], || {
        let source = match origin.space {
            Space::Global => "from never-written global memory".into(),
            Space::Lds | Space::PastLds => format!("from never-written LDS, at offset {},", origin.address),
            Space::Scratch => "from never-written scratch".into(),
            Space::IdleLane => format!("that a shuffle took from idle lane {}", origin.address),
        };
        let load = || place.site(origin.pc, origin.wave.into(), origin.lane.into());
        Details {
            message: format!("a value {source} {consequence}"),
            advice: (origin.space == Space::IdleLane).then_some(
                "Move the shuffle out of the branch, or give it a width that covers only lanes that run.",
            ),
            site: place.site_of(wave, pc, lane),
            other: (origin.pc != pc).then(load),
            address: (origin.space == Space::Global).then_some(origin.address),
            ..Details::default()
        }
    });
    if origin.space == Space::Lds
        && (level == Level::Error || kind != FindingKind::UninitialisedRead)
    {
        barrier::blame(scene, barrier::Harm::UninitialisedRead);
    }
}
