//! Global wave sync: barriers and semaphores between the work-groups of a dispatch.
//!
//! On hardware these outlive a dispatch, and HIP sets a barrier's count from an earlier kernel.
//! Here each dispatch has its own, and a barrier that it did not set takes the count that its
//! first wave brings, which is the same number.

use crate::check;
use crate::context::{Context, lock};
use crate::op::{Flow, Handlers, Op};
use crate::vector::first_lane;
use crate::wave::{M0, State, Wave};

const RESOURCES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Initialise,
    Barrier,
    Acquire,
    Release,
    ReleaseMany,
    ReleaseAll,
}

impl Operation {
    pub(crate) fn takes_value(self) -> bool {
        matches!(self, Self::Initialise | Self::Barrier | Self::ReleaseMany)
    }

    pub(crate) fn handlers(self) -> Handlers {
        Handlers::plain(match self {
            Self::Initialise => |wave, op, context| run(wave, op, context, Self::Initialise),
            Self::Barrier => |wave, op, context| run(wave, op, context, Self::Barrier),
            Self::Acquire => |wave, op, context| run(wave, op, context, Self::Acquire),
            Self::Release => |wave, op, context| run(wave, op, context, Self::Release),
            Self::ReleaseMany => |wave, op, context| run(wave, op, context, Self::ReleaseMany),
            Self::ReleaseAll => |wave, op, context| run(wave, op, context, Self::ReleaseAll),
        })
    }
}

#[derive(Default)]
pub(crate) struct Resources(Vec<Resource>);

#[derive(Clone, Default)]
struct Resource {
    count: Option<u32>,
    /// Goes up each time that every waiting wave is let go.
    round: u64,
}

/// A wave that must wait runs the instruction again on its next turn.
fn run(wave: &mut Wave, op: &Op, context: &mut Context<'_>, operation: Operation) -> Flow {
    let value = wave.vector(op.src[0])[first_lane(wave.exec())];
    let mut resources = lock(&context.scene.common.gws);
    resources.0.resize(RESOURCES, Resource::default());
    let resource =
        &mut resources.0[((wave.word(M0) >> 16) as usize + op.immediate as usize) % RESOURCES];
    let count = resource.count.unwrap_or(if operation == Operation::Barrier { value } else { 0 });
    let round = resource.round;
    let (count, passes) = match (operation, wave.gws_round) {
        (_, Some(waited)) if waited != round => (count, true),
        (Operation::Initialise, _) => (value, true),
        (Operation::Release, _) => (count.saturating_add(1), true),
        (Operation::ReleaseMany, _) => (count.saturating_add(value), true),
        (Operation::Acquire, _) => (count.saturating_sub(1), count > 0),
        (Operation::Barrier, Some(_)) => (count, false),
        (Operation::Barrier, None) if count > 0 => (count - 1, false),
        (Operation::Barrier | Operation::ReleaseAll, _) => {
            resource.round += 1;
            (if operation == Operation::Barrier { value } else { 0 }, true)
        }
    };
    resource.count = Some(count);
    drop(resources);
    wave.gws_round = (!passes).then_some(round);
    if !passes {
        (wave.pc, wave.state) = (op.pc, State::Idle);
        return Flow::Leave;
    }
    context.scene.progressed = true;
    if context.scene.checks {
        check::global::synchronise(wave, &mut context.scene);
    }
    Flow::Next
}
