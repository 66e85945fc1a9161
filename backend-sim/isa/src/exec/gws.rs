//! Global wave sync: barriers and semaphores between the work-groups of a dispatch.
//!
//! On hardware these outlive a dispatch, and HIP sets a barrier's count from an earlier kernel.
//! Here each dispatch has its own, and a barrier that it did not set takes the count that its
//! first wave brings, which is the same number.

use crate::base::lock::lock;
use crate::base::vector::first_lane;
use crate::check;
use crate::instruction::registers::M0;
use crate::state::context::{Context, Flow};
use crate::state::gws::Resource;
use crate::state::op::{Handlers, Op};
use crate::state::wave::{State, Wave};

const RESOURCES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GlobalSync {
    Initialise,
    Barrier,
    Acquire,
    Release,
    ReleaseMany,
    ReleaseAll,
}

impl GlobalSync {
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

/// A wave that must wait runs the instruction again on its next turn.
fn run(wave: &mut Wave, op: &Op, context: &mut Context<'_>, operation: GlobalSync) -> Flow {
    let value = wave.vector(op.src[0])[first_lane(wave.exec())];
    if context.scene.checks {
        check::order::arrive(wave, &context.scene);
    }
    let mut resources = lock(&context.scene.common.gws);
    resources.0.resize(RESOURCES, Resource::default());
    let resource =
        &mut resources.0[((wave.word(M0) >> 16) as usize + op.immediate as usize) % RESOURCES];
    let count = resource.count.unwrap_or(if operation == GlobalSync::Barrier { value } else { 0 });
    let round = resource.round;
    let (count, passes) = match (operation, wave.gws_round) {
        (_, Some(waited)) if waited != round => (count, true),
        (GlobalSync::Initialise, _) => (value, true),
        (GlobalSync::Release, _) => (count.saturating_add(1), true),
        (GlobalSync::ReleaseMany, _) => (count.saturating_add(value), true),
        (GlobalSync::Acquire, _) => (count.saturating_sub(1), count > 0),
        (GlobalSync::Barrier, Some(_)) => (count, false),
        (GlobalSync::Barrier, None) if count > 0 => (count - 1, false),
        (GlobalSync::Barrier | GlobalSync::ReleaseAll, _) => {
            resource.round += 1;
            (if operation == GlobalSync::Barrier { value } else { 0 }, true)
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
        check::order::pass(wave, &mut context.scene);
    }
    Flow::Next
}
