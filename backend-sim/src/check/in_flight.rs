//! Plain loads and stores of the host's, in memory that unfinished work uses.
//!
//! Work counts from when it has run, since until then the host may be holding it back.
//!
//! This check asks for a page to be protected only while every access of that kind to the page would
//! be a mistake, so that no system call of a legal program fails. The one exception is an allocation of
//! a single word, which may be a result or a flag: the faulting code tells which.

use std::ops::Range;

use doorbell::{Address, Permission};

use super::act::{Act, Context};
use super::clock::Clock;
use super::flags::{is_small, unseen_flags};
use super::order::{Order, Pending};

use crate::base::{Findings, Hazard, Severity, Site, Unchecked};
use crate::event::{Event, HostFault, Region, Touch};

/// Past this many, the older half are forgotten.
const MAX_USES: usize = 512;
/// The most separate runs of pages that are protected for one access of one piece of work.
const MAX_RUNS: usize = 16;

/// What the host may do with some pages from now on.
pub(crate) struct Protection {
    pub(crate) allocation: Address,
    pub(crate) pages: Range<u64>,
    pub(crate) permission: Permission,
}

/// Whole pages that one piece of work reads or writes.
struct Use {
    act: Act,
    region: Region,
    pages: Range<u64>,
    writes: bool,
    /// If it is one word, which the host may poll as a flag: what came before the work.
    flag: Option<Box<Clock>>,
}

#[derive(Default)]
pub(super) struct InFlight {
    uses: Vec<Use>,
    /// The version of the host's knowledge when finished work was last dropped.
    version: u64,
    /// To be carried out in order.
    pub(super) wanted: Vec<Protection>,
    /// The site of the latest fault that was a mistake.
    pub(super) last_mistake: Site,
}

impl InFlight {
    pub(super) fn completed(
        &mut self,
        findings: &Findings,
        order: &Order,
        pending: &Pending,
        touches: &[Touch],
    ) {
        let passes_flag = unseen_flags(&pending.act, touches).next().is_some();
        if passes_flag {
            self.remove(|it| order.chains.knows(&pending.clock, it.act.epoch));
        }
        if order.host_has_waited(pending.act.epoch) {
            return;
        }
        for touch in touches.iter().filter(|it| it.region.is_guarded() && it.freed_at.is_none()) {
            let is_scalar = touch.modifies && touch.ranges.iter().all(is_small);
            let runs = touch.ranges.iter().filter_map(|range| touch.region.whole_pages(range));
            if runs.clone().nth(MAX_RUNS).is_some() {
                findings.give_up(Unchecked::HostPages);
            }
            for pages in runs.take(if passes_flag && !is_scalar { 0 } else { MAX_RUNS }) {
                let flag = is_scalar.then(|| Box::new(pending.clock.clone()));
                self.add(
                    findings,
                    Use {
                        act: pending.act.clone(),
                        region: touch.region,
                        pages,
                        writes: touch.modifies,
                        flag,
                    },
                );
            }
        }
    }

    fn add(&mut self, findings: &Findings, new: Use) {
        if let Some(same) =
            self.uses.iter_mut().find(|it| it.pages == new.pages && it.writes == new.writes)
        {
            return *same = new;
        }
        let (allocation, pages) = (new.region.address, new.pages.clone());
        self.uses.push(new);
        self.protect(allocation, &pages);
        if self.uses.len() > MAX_USES {
            findings.give_up(Unchecked::HostPages);
            let mut ages = 0..;
            self.remove(|_| ages.next() < Some(MAX_USES / 2));
        }
    }

    /// Asks for the protection that the uses of these pages need.
    fn protect(&mut self, allocation: Address, range: &Range<u64>) {
        for (writes, permission) in [(false, Permission::Read), (true, Permission::None)] {
            let uses = self.uses.iter().filter(|it| it.writes == writes);
            let shared =
                uses.map(|it| it.pages.start.max(range.start)..it.pages.end.min(range.end));
            self.wanted.extend(shared.filter(|it| !it.is_empty()).map(|pages| Protection {
                allocation,
                pages,
                permission,
            }));
        }
    }

    fn remove(&mut self, mut is_over: impl FnMut(&Use) -> bool) {
        let removed: Vec<_> = self.uses.extract_if(.., |it| is_over(it)).collect();
        for Use { region, pages, .. } in removed {
            self.wanted.push(Protection {
                allocation: region.address,
                pages: pages.clone(),
                permission: Permission::ReadWrite,
            });
            self.protect(region.address, &pages);
        }
    }

    /// Opens the pages of work that the host now knows to be finished.
    pub(super) fn drop_finished(&mut self, order: &Order) {
        let version = order.waits();
        if std::mem::replace(&mut self.version, version) != version && !self.uses.is_empty() {
            self.remove(|it| order.host_has_waited(it.act.epoch));
        }
    }

    pub(super) fn notice(&mut self, context: Context<'_>, event: &Event, order: &mut Order) {
        match *event {
            Event::Freed { region, .. } | Event::FreedWhileLocked(region)
                if region.is_guarded() =>
            {
                self.uses.retain(|it| it.region.number != region.number)
            }
            Event::HostFaulted(fault) => {
                if self.judge(context, order, fault) {
                    self.last_mistake = context.site;
                }
                // One finding is enough, and the program must be able to go on.
                self.remove(|it| it.pages.contains(&fault.address.0));
            }
            _ => {}
        }
    }

    /// Tells whether it was a mistake.
    fn judge(
        &self,
        context: Context<'_>,
        order: &mut Order,
        HostFault { address, is_write, may_poll }: HostFault,
    ) -> bool {
        // HIP may carry an operation out on the calling thread, once those before it are over.
        let before_call = order.before_call(context.site);
        let conflicts = |it: &&Use| {
            it.pages.contains(&address.0)
                && (it.writes || is_write)
                && !order.knows(context.actor, it.act.epoch)
                && before_call.as_ref().is_none_or(|clock| !order.chains.knows(clock, it.act.epoch))
        };
        let Some(Use { act, region, writes, flag, .. }) =
            self.uses.iter().filter(conflicts).max_by_key(|it| it.writes)
        else {
            return false;
        };
        if let Some(before) = flag.as_ref().filter(|_| may_poll && !is_write) {
            let mut clock = Clock::clone(before);
            clock.add(act.epoch, true);
            order.teach_host(&clock);
            return false;
        }
        // A kernel that is running now may have set a flag that says this work is done.
        let may_have_told = |it: &Pending| {
            it.submission.takes_guarded_memory
                && it.has_started
                && order.chains.knows(&it.clock, act.epoch)
        };
        if order.pending.values().any(|it| may_have_told(it)) {
            return false;
        }
        let (does, done) =
            if is_write { ("writes", "written here") } else { ("reads", "read here") };
        let doing = if *writes { "writing" } else { "reading" };
        let message = format!(
            "the host {does} byte {} of {region}, which {act} may still be {doing}",
            address.0 - region.address.0
        );
        let is_unsure = flag.is_some() && act.is_programs_kernel();
        let mut finding = context.finding(
            Hazard::HostAccessInFlight,
            if is_unsure { Severity::Warning } else { Severity::Error },
            message,
            done,
        );
        finding.notes.extend(is_unsure.then(|| {
            "this is harmless if the host is polling a flag that the kernel sets".to_owned()
        }));
        finding.kernel = act.kernel.as_ref().map(|it| it.name());
        finding.labels.extend([act.submitted(context.findings), region.origin(context.findings)]);
        order.qualify_for_host(context.findings, &mut finding, act);
        context.findings.report(finding);
        true
    }
}
