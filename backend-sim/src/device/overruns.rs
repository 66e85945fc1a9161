//! Accesses that leave their array and stay inside its allocation, LDS or stack.
//!
//! Nothing lies between such arrays, so an address alone is never wrong. It is an error for one
//! instruction to run a little way over a variable's edge, which symbols and debug information show.
//! The source's text also says which array an instruction subscripts, and so finds more. A source
//! file may be missing, so those are warnings.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use doorbell::code_object::{Array, CodeObject, Placed, Places, Symbol, demangle};
use doorbell_host::lock;
use doorbell_isa::{Hull, Touched};
use rustc_hash::FxHashMap;

use super::attempt::Attempt;
use super::expression::Expression;
use crate::base::{Finding, Frame, Hazard, Severity, Unchecked};
use crate::event::KernelFacts;

/// A compiler may merge accesses to the ends of two arrays that are smaller than this.
const MERGEABLE: u64 = 64;
/// An overrun is taken to be at most this part of what its instruction touches rightly.
const EXCESS: u64 = 4;
/// Likewise in LDS and scratch, where one instruction often serves two buffers in turn.
const EXCESS_OF_BUFFERS: u64 = 16;

const FROM_TEXT: &str = "this is only a warning since it takes the source's text to show it, and the exit status depends on the binary alone";

/// The array that an instruction subscripts.
#[derive(PartialEq)]
struct Subscripted {
    array: Array,
    is_shared: bool,
    /// The calls that it was inlined through, each of which has a local array of its own.
    inlined: Vec<Frame>,
}

/// The code's allocation by number, an instruction, and whether it writes.
type Instruction = (u64, u64, bool);

/// Remembers what the source says, since each dispatch runs the same instructions.
#[derive(Default)]
pub(super) struct Overruns {
    subscripts: Mutex<FxHashMap<Instruction, Option<Arc<Subscripted>>>>,
    /// By the number of the code's allocation.
    is_from_gcc: Mutex<FxHashMap<u64, bool>>,
    /// By the number of the code's allocation, and the kernel's descriptor.
    places: Mutex<FxHashMap<(u64, u64), Arc<Places>>>,
}

/// One instruction's accesses to an array.
struct Use<'a> {
    hull: &'a Hull,
    writes: bool,
    target: Arc<Subscripted>,
}

fn len(range: &Range<u64>) -> u64 {
    range.end - range.start
}

fn subscripted(object: &CodeObject, frames: &[Frame], writes: bool) -> Option<Subscripted> {
    let (here, inlined) = frames.split_first().filter(|it| it.0.is_users() && it.0.column > 0)?;
    let expression = Expression::at(here)?;
    let (name, rank) = expression.element(writes)?;
    let array = object.array(here.function.as_ref()?, name).filter(|it| it.rank == rank)?.clone();
    let is_shared = expression.declares_shared(array.line);
    let inlined = if is_shared { Vec::new() } else { inlined.to_vec() };
    Some(Subscripted { array, is_shared, inlined })
}

impl Overruns {
    pub(super) fn report(&self, attempt: &Attempt<'_>, footprint: &[Touched]) {
        let Some((object, code)) = &attempt.kernel.code else { return };
        let report = |finding| attempt.link.sink.blame(attempt.work, finding, false);
        if *lock(&self.is_from_gcc).entry(code.number).or_insert_with(|| object.is_from_gcc()) {
            attempt.link.state.findings.give_up(Unchecked::PackedVariables);
        }
        let of = |region| footprint.iter().filter(move |touched| touched.region == region);
        let uses = |region| of(region).flat_map(|touched| self.uses(attempt.kernel, touched));

        let over_an_edge = |region| {
            of(region).next()?;
            let places = self.places(attempt.kernel)?;
            let hulls = of(region).flat_map(|it| it.hulls.iter().map(|hull| (hull, it.modifies)));
            over_an_edge(attempt.kernel, &places, region, &Vec::from_iter(hulls))
        };

        let shared: Vec<_> = uses(Touched::LDS).filter(|it| it.target.is_shared).collect();
        let too_wide = || wider_than_its_array(attempt.kernel, &shared, "__shared__");
        let found = over_an_edge(Touched::LDS).or_else(too_wide);
        found.or_else(|| overlapping(attempt.kernel, &shared)).into_iter().for_each(report);

        let is_local =
            |it: &Use<'_>| it.target.array.function.is_some() && !it.hull.has_other_callers;
        let locals: Vec<_> = uses(Touched::SCRATCH).filter(is_local).collect();
        let too_wide = || wider_than_its_array(attempt.kernel, &locals, "local");
        over_an_edge(Touched::SCRATCH).or_else(too_wide).into_iter().for_each(report);

        for touched in of(code.number) {
            let uses = self.uses(attempt.kernel, touched);
            for hull in &touched.hulls {
                let array = uses
                    .iter()
                    .find(|it| it.hull.site.pc == hull.site.pc)
                    .map(|it| &it.target.array);
                let variables = Variables { object, base: code.address.0, kernel: attempt.kernel };
                let in_binary = variables.overrun(touched, hull, None);
                let in_text = || variables.overrun(touched, hull, Some(array?));
                in_binary.or_else(in_text).into_iter().for_each(report);
            }
        }
    }

    fn places(&self, kernel: &KernelFacts) -> Option<Arc<Places>> {
        let ((object, code), mut known) = (kernel.code.as_ref()?, lock(&self.places));
        let find = || {
            let own = object
                .kernels()
                .iter()
                .find(|it| code.address.0 + it.descriptor_offset == kernel.symbol.object.0);
            Arc::new(own.map(|it| object.places(it)).unwrap_or_default())
        };
        Some(known.entry((code.number, kernel.symbol.object.0)).or_insert_with(find).clone())
    }

    fn uses<'a>(&self, kernel: &KernelFacts, touched: &'a Touched) -> Vec<Use<'a>> {
        let Some((object, code)) = &kernel.code else { return Vec::new() };
        let (mut known, writes) = (lock(&self.subscripts), touched.modifies);
        let each = touched.hulls.iter().filter_map(|hull| {
            let find = || {
                let found = subscripted(object, &kernel.frames_at(hull.site.pc), writes);
                found.filter(|_| !kernel.borrows_its_place(hull.site.pc)).map(Arc::new)
            };
            let target =
                known.entry((code.number, hull.site.pc, writes)).or_insert_with(find).clone()?;
            let (Array { size, element, .. }, width) = (&target.array, u64::from(hull.width));
            let may_be_merged =
                width > *element && (len(&hull.range) <= width || *size < MERGEABLE);
            (!may_be_merged).then_some(Use { hull, writes, target })
        });
        each.collect()
    }
}

impl Use<'_> {
    fn shares_array(&self, other: &Self) -> bool {
        self.target == other.target
            && (self.target.is_shared || self.hull.site.callers == other.hull.site.callers)
    }

    /// An array is aligned, so an access that starts at an odd place is the likelier to be wrong.
    fn trust(&self) -> (bool, u32) {
        (
            len(&self.hull.range) == self.target.array.size && self.writes,
            self.hull.range.start.trailing_zeros().min(4),
        )
    }
}

fn finding(kernel: &KernelFacts, why: &str, mut uses: [&Use<'_>; 2]) -> Finding {
    uses.sort_by_key(|it| it.trust());
    let mut finding = kernel.finding(Hazard::KernelOutOfBounds, Severity::Warning, why);
    finding.notes.push(FROM_TEXT.into());
    let count = if std::ptr::eq(uses[0], uses[1]) { 1 } else { 2 };
    for Use { hull, writes, target } in &uses[..count] {
        let (done, Range { start, end }) = (if *writes { "written" } else { "read" }, &hull.range);
        let what = format!(
            "`{}` is {done} here, at offsets {start} to {}, first",
            target.array.name,
            end - 1
        );
        finding.labels.push(kernel.label(&what, &hull.site));
    }
    finding
}

/// An instruction that lies in one variable of LDS or of the kernel's frame, but for a little over its edge.
fn over_an_edge(
    kernel: &KernelFacts,
    places: &Places,
    region: u64,
    hulls: &[(&Hull, bool)],
) -> Option<Finding> {
    let is_shared = region == Touched::LDS;
    let (variables, sort) =
        if is_shared { (&places.shared, "__shared__") } else { (&places.local, "local") };
    let holds = |variable: &Placed, hull: &Hull| {
        variable.range.start <= hull.range.start && hull.range.end <= variable.range.end
    };
    // A place in LDS is inferred, so another instruction must start or stop at the edge.
    let is_sure = |edge: u64| {
        let mut inside =
            hulls.iter().filter(|it| variables.iter().any(|variable| holds(variable, it.0)));
        !is_shared || inside.any(|it| it.0.range.start == edge || it.0.range.end == edge)
    };
    hulls.iter().find_map(|&(hull, writes)| {
        let (Range { start, end }, width) = (hull.range.clone(), u64::from(hull.width));
        let is_kernels = is_shared || hull.site.callers.is_empty();
        if !is_kernels || hull.has_other_callers || end - start <= width || variables.iter().any(|it| holds(it, hull)) {
            return None;
        }
        let variable = variables.iter().find(|&it| {
            let inside = it.range.end.min(end).saturating_sub(it.range.start.max(start));
            // A wide access that straddles the edge may be two that the compiler merged.
            let is_whole = inside > 0 && inside.is_multiple_of(width.max(1));
            is_whole && end - start - inside <= width.max(inside / EXCESS_OF_BUFFERS) && is_sure(if end > it.range.end { it.range.end } else { it.range.start })
        })?;
        // With no column of its own, the instruction may stand for accesses to both variables.
        kernel.frames_at(hull.site.pc).first().filter(|it| it.column > 0)?;
        let side = if end > variable.range.end { "past the end" } else { "before the start" };
        let (verb, done) = if writes { ("writes", "written") } else { ("reads", "read") };
        let why = format!(
            "{verb} {side} of the {sort} array `{}` ({} bytes): one instruction touches its bytes {} to {}",
            variable.name,
            len(&variable.range),
            start.wrapping_sub(variable.range.start) as i64,
            end - 1 - variable.range.start,
        );
        let mut finding = kernel.finding(Hazard::KernelOutOfBounds, Severity::Error, &why);
        finding.labels.push(kernel.label(&format!("{done} here, first"), &hull.site));
        Some(finding)
    })
}

/// Two uses of one array that together span more bytes than it has.
fn wider_than_its_array(kernel: &KernelFacts, uses: &[Use<'_>], sort: &str) -> Option<Finding> {
    let lone = uses.iter().map(|it| [it, it]);
    let pairs = uses.iter().filter_map(|low| {
        Some([
            low,
            uses.iter().filter(|it| it.shares_array(low)).max_by_key(|it| it.hull.range.end)?,
        ])
    });
    lone.chain(pairs).find_map(|[low, high]| {
        let (Array { name, size, .. }, span) = (&low.target.array, high.hull.range.end - low.hull.range.start);
        // An array whose every index is a constant may have been split up.
        let is_indexed = [low, high].iter().any(|it| len(&it.hull.range) > it.hull.width.into());
        let why = format!("indexes the {sort} array `{name}` ({size} bytes) out of bounds: its accesses span {span} bytes");
        (span > *size && is_indexed).then(|| finding(kernel, &why, [high, low]))
    })
}

/// Uses of two arrays in LDS that touch the same bytes.
fn overlapping(kernel: &KernelFacts, uses: &[Use<'_>]) -> Option<Finding> {
    let mut pairs = uses.iter().flat_map(|one| uses.iter().map(move |other| [one, other]));
    let [one, other] = pairs.find(|[one, other]| {
        one.hull.range.contains(&other.hull.range.start) && !one.shares_array(other)
    })?;
    let why = format!(
        "indexes a __shared__ array out of bounds: its accesses to `{}` and to `{}` meet at LDS offset {}",
        one.target.array.name, other.target.array.name, other.hull.range.start
    );
    Some(finding(kernel, &why, [one, other]))
}

/// The variables of a kernel's code object.
struct Variables<'a> {
    object: &'a CodeObject,
    base: u64,
    kernel: &'a KernelFacts,
}

impl Variables<'_> {
    fn range(&self, variable: &Symbol) -> Range<u64> {
        self.base + variable.offset..self.base + variable.offset + variable.size
    }

    fn at(&self, address: u64) -> Option<&Symbol> {
        let all = self.object.variables();
        let below = all[..all.partition_point(|it| self.base + it.offset <= address)].last();
        below.filter(|it| self.range(it).contains(&address))
    }

    fn named(&self, array: &Array) -> Option<&Symbol> {
        let is_it = |it: &&Symbol| {
            it.size == array.size && demangle(&it.name).rsplit("::").next() == Some(&array.name)
        };
        let mut found = self.object.variables().iter().filter(is_it);
        found.next().filter(|_| found.next().is_none())
    }

    /// The variable that a hull mostly lies in, if it runs on a little over one of its ends.
    fn outrun(&self, touched: &Touched, hull: &Hull) -> Option<&Symbol> {
        let variable = self.at(hull.range.start + len(&hull.range) / 2)?;
        let own = self.range(variable);
        let inside = own.end.min(hull.range.end) - own.start.max(hull.range.start);
        let edge = if hull.range.end > own.end { own.end } else { own.start };
        let crosses = touched.ranges.iter().any(|range| range.start < edge && edge < range.end);
        let is_slight = (1..=inside / EXCESS).contains(&(len(&hull.range) - inside));
        (is_slight && crosses && !hull.has_other_callers).then_some(variable)
    }

    fn overrun(&self, touched: &Touched, hull: &Hull, array: Option<&Array>) -> Option<Finding> {
        let (first, last) = (self.at(hull.range.start), self.at(hull.range.end - 1));
        let is_within = |it: &Symbol| first == Some(it) && last == Some(it);
        let is_its_own =
            |it: &Array| first.is_some_and(|first| is_within(first) && first.name == it.name);
        let named = array.filter(|it| !is_its_own(it)).and_then(|it| self.named(it));
        let variable = named.or_else(|| self.outrun(touched, hull)).filter(|it| !is_within(it))?;
        let own = self.range(variable);
        let is_widened =
            || len(&hull.range) <= hull.width.into() && own.contains(&hull.range.start);
        if !touched.modifies && is_widened() && self.kernel.is_scalar_access(&hull.site) {
            return None;
        }
        let stray = if hull.range.start < own.start {
            hull.range.start
        } else {
            own.end.max(hull.range.start)
        };
        let into = self.at(stray).map(|it| format!(", and so reaches `{}`", demangle(&it.name)));
        let (verb, done) = if touched.modifies { ("writes", "written") } else { ("reads", "read") };
        let why = format!(
            "{verb} byte {} of the variable `{}` ({} bytes), which is outside it{}",
            stray.wrapping_sub(own.start) as i64,
            demangle(&variable.name),
            variable.size,
            into.unwrap_or_default()
        );
        // With no line of its own, the instruction may stand for accesses to both variables.
        let is_merged =
            || self.kernel.frames_at(hull.site.pc).first().is_none_or(|it| it.column == 0);
        let is_sure = named.is_none() && (self.at(stray).is_none() || !is_merged());
        let severity = if is_sure { Severity::Error } else { Severity::Warning };
        let mut finding = self.kernel.finding(Hazard::KernelOutOfBounds, severity, &why);
        finding.notes.extend(named.map(|_| FROM_TEXT.into()));
        finding.labels.push(self.kernel.label(&format!("{done} here, first"), &hull.site));
        Some(finding)
    }
}
