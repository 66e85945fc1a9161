//! Reports the missing wait states that `lower::wait_states` found, once a wave is bound to meet them.

use crate::base::report::FindingKind;
use crate::base::vector::first_lane;
use crate::records::log::Details;
use crate::state::context::{Flow, Scene};
use crate::state::op::{Handlers, detail, plain};
use crate::state::wave::Wave;

/// Begins a block in which hazards begin. Unless the immediate is 0, each needs the wave to have
/// read one of its pairs.
pub(crate) const EXPECT: Handlers = Handlers::plain(|wave, op, context| {
    let read_pairs = wave.checks.read_pairs;
    if op.immediate == 0 || op.immediate & read_pairs != 0 {
        let found = detail!(op, Hasty).iter().filter(|it| it.applies(read_pairs));
        wave.checks.hasty.extend(found.cloned());
        report_certain(wave, &mut context.scene);
    }
    Flow::Next
});

/// Notes the pairs in the immediate as read.
pub(crate) const NOTE_READS: Handlers = plain!(|wave, op| wave.checks.read_pairs |= op.immediate);

/// Takes the pairs in the immediate to be unread again.
pub(crate) const FORGET_READS: Handlers =
    plain!(|wave, op| wave.checks.read_pairs &= !op.immediate);

/// Follows a conditional branch, while the wave may be on its way to a hazard.
pub(crate) const TURNED: Handlers = Handlers::plain(|wave, _, context| {
    if !wave.checks.hasty.is_empty() {
        let pc = wave.pc;
        wave.checks.hasty.retain_mut(|it| it.turns.remove(0) == pc);
        report_certain(wave, &mut context.scene);
    }
    Flow::Next
});

/// Reports and drops the hazards that no branch can now avoid.
fn report_certain(wave: &mut Wave, scene: &mut Scene<'_>) {
    let (place, lane) = (scene.place, first_lane(wave.exec()));
    let certain = Vec::from_iter(wave.checks.hasty.extract_if(.., |it| it.turns.is_empty()));
    for hasty in certain {
        // A compiler that lacks this rule breaks it all over a kernel, so one place stands for all.
        let key = if hasty.if_read.is_some() { [0; 2] } else { hasty.pcs };
        scene.log.report(FindingKind::MissingWaitStates, hasty.level, key, || Details {
            message: hasty.message.to_string(),
            advice: hasty.advice,
            site: place.site_of(wave, hasty.pcs[0], lane),
            other: Some(place.site_of(wave, hasty.pcs[1], lane)),
            ..Details::default()
        });
    }
}
