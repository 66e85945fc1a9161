//! The copy engines. Copies are ordered only by their signals, or by naming one engine.

use std::sync::Arc;

use doorbell::{Address, AgentId, Error, ErrorKind, SignalHandle};
use doorbell_isa::Access;
use rustc_hash::FxHashSet;

use super::{Device, Failure, Step};
use crate::check::explain;
use crate::machine::topology::CPU;
use crate::machine::{Copy, Machine, PageFault, Piece, Site};
use crate::observe::{Event, Touch, WorkId};

/// Of the copies that are ready, the seed picks among this many of the oldest.
const CHOICE: usize = 4;

#[derive(Default)]
pub(super) struct CopyEngine {
    /// Oldest first, each with the dependencies that it has not yet seen met.
    waiting: std::collections::VecDeque<(Arc<Copy>, Vec<SignalHandle>)>,
}

impl CopyEngine {
    pub(super) fn accept(&mut self, copy: Arc<Copy>) {
        let unmet = copy.request.dependencies.clone();
        self.waiting.push_back((copy, unmet));
    }

    /// Whether a dependency was met by a store with no call.
    pub(super) fn has_news(&self, machine: &Machine) -> bool {
        let unmet = self.waiting.iter().flat_map(|(_, unmet)| unmet.first());
        unmet.filter_map(|&signal| machine.signals.get(signal)).any(|signal| signal.peek() == 0)
    }

    pub(super) fn step(&mut self, device: &mut Device, machine: &Arc<Machine>) -> Step {
        if self.waiting.is_empty() {
            return Step::Idle;
        }
        let mut ready = Vec::new();
        let mut taken_engines = FxHashSet::default();
        for (index, (copy, unmet)) in self.waiting.iter_mut().enumerate() {
            // Stopping soon after the first that is ready keeps a long chain linear.
            if ready.first().is_some_and(|first| index >= first + CHOICE) {
                break;
            }
            unmet.retain(|&signal| {
                !machine.dependency_met(WorkId::Copy(copy.number), signal, |value| value == 0)
            });
            let its_turn =
                copy.request.engine.is_none_or(|engine| taken_engines.insert((copy.agent, engine)));
            if unmet.is_empty() && its_turn || machine.topology.is_dead(copy.agent) {
                ready.push(index);
            }
        }
        let chosen =
            ready.get(device.choose(ready.len())).and_then(|&index| self.waiting.remove(index));
        let Some((copy, _)) = chosen else { return Step::Idle };

        machine.emit(Site::Unknown, Event::CopyStarted(&copy));
        let (started, mut touches) = (Machine::timestamp(), Vec::new());
        let failure = run(machine, &copy, &mut touches).err();
        let failed = failure.is_some();
        machine.announce_page_fault(failure.and_then(|failure| failure.page_fault));
        touches.iter_mut().for_each(Touch::tidy);
        machine.complete(
            WorkId::Copy(copy.number),
            touches,
            copy.request.completion,
            Some(started),
            failed,
        );
        Step::Worked
    }
}

fn run(machine: &Machine, copy: &Copy, touches: &mut Vec<Touch>) -> Result<(), Box<Failure>> {
    if machine.topology.is_dead(copy.agent) {
        return Err(Failure::of(Error::new(ErrorKind::DeviceLost, "copy", "the GPU was lost")));
    }
    let size = copy.request.transfer.size as u64;
    for (source, destination) in copy.rows() {
        let mut done = 0;
        while done < size {
            let from = reach(machine, copy, source.offset(done), size - done, false)?;
            let to = reach(machine, copy, destination.offset(done), from.size, true)?;
            to.copy_from(&from, to.size);
            done += to.size;
            for (piece, access) in [(&from, Access::Read), (&to, Access::Write)] {
                if let Some(allocation) =
                    piece.allocation.as_ref().filter(|_| machine.is_observed())
                {
                    let start = allocation.address.0 + piece.offset;
                    Touch::add(touches, allocation, access, start..start + to.size);
                }
            }
        }
    }
    Ok(())
}

fn reach(
    machine: &Machine,
    copy: &Copy,
    address: Address,
    size: u64,
    write: bool,
) -> Result<Piece, Box<Failure>> {
    // The Rust API's copies never name memory that the runtime does not know.
    let plain = copy.agent == CPU && !machine.sees_everything();
    let piece =
        if plain { machine.host_piece(address, size) } else { machine.piece(address, size) };
    let allowed =
        |piece: &Piece| piece.allocation.as_ref().is_none_or(|it| it.allows(copy.agent, write));
    piece.filter(allowed).ok_or_else(|| page_fault(machine, copy, copy.agent, address, write))
}

#[cold]
fn page_fault(
    machine: &Machine,
    copy: &Copy,
    agent: AgentId,
    address: Address,
    write: bool,
) -> Box<Failure> {
    let finding = explain::bad_copy(machine, &copy.to_string(), agent, address.0, write, copy.site);
    let error = Error::new(ErrorKind::MemoryFault, "copy", finding.message.clone());
    machine.report(finding);
    let read_only = machine.find(address).is_some_and(|it| it.allows(agent, false));
    let page_fault = Some(PageFault { agent, address, read_only, error: error.clone() });
    Box::new(Failure { error, page_fault, explained: true })
}
