//! Where a kernel's own variables lie in LDS and on its stack, from DWARF.
//!
//! A local variable has its offset in the frame. One in LDS has no address, but LLVM lays those out
//! by falling size, each of over 8 bytes at a multiple of 16. DWARF also lists variables that were
//! optimised away, so a place is given only if every choice of variables that fills the kernel's
//! group segment agrees on it.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{AttributeValue, Dwarf, Operation, UnitOffset};

use crate::arrays::{Entry, Unit, bare_type, linked, number, text};
use crate::source::Reader;

/// With more large variables than this, their choices are too many to try.
const MAX_CANDIDATES: usize = 12;
const SMALL: u64 = 8;
const LARGE_ALIGNMENT: u64 = 16;

/// A variable, and the bytes that it takes. This is an internal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placed {
    /// Its name, with no scope.
    pub name: String,
    /// Its offsets in LDS, or in a work-item's private segment.
    pub range: Range<u64>,
}

/// The variables of one kernel whose places are known. This is an internal.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Places {
    /// Those in LDS.
    pub shared: Vec<Placed>,
    /// Those in its own frame. Two whose lives do not overlap may share bytes.
    pub local: Vec<Placed>,
}

#[derive(Default)]
struct Declared {
    local: Vec<Placed>,
    /// The name and size of each that may be in LDS.
    unplaced: Vec<(String, u64)>,
}

/// By each function's offset in the image.
pub(crate) struct AllPlaces(HashMap<u64, Declared>);

impl AllPlaces {
    pub(crate) fn read(dwarf: &Dwarf<Reader>) -> Self {
        let (mut units, mut all) = (dwarf.units(), HashMap::new());
        while let Ok(Some(header)) = units.next() {
            let Ok(unit) = dwarf.unit(header) else { continue };
            let (unit, mut functions) = (unit.unit_ref(dwarf), Vec::new());
            let mut entries = unit.entries();
            while let Ok(Some(entry)) = entries.next_dfs() {
                if entry.tag() == gimli::DW_TAG_subprogram
                    && let Some(start) = entry.attr_value(gimli::DW_AT_low_pc)
                    && let Ok(Some(start)) = unit.attr_address(start)
                {
                    functions.push((start, entry.offset()));
                }
            }
            all.extend(functions.into_iter().map(|(start, it)| (start, declared(unit, it))));
        }
        Self(all)
    }

    pub(crate) fn of(&self, entry: u64, group_segment_size: u64) -> Places {
        let Some(Declared { local, unplaced }) = self.0.get(&entry) else {
            return Places::default();
        };
        Places { shared: lay_out(unplaced, group_segment_size), local: local.clone() }
    }
}

/// The variables of a function, and of those that are inlined in it.
fn declared(unit: Unit<'_>, function: UnitOffset) -> Declared {
    let (mut found, mut scopes, mut next) = (Declared::default(), vec![function], 0);
    while let Some(Ok(mut entries)) = scopes.get(next).map(|&it| unit.entries_at_offset(it)) {
        next += 1;
        let mut is_first = true;
        while let Ok(Some(entry)) = entries.next_dfs()
            && (std::mem::take(&mut is_first) || entry.depth() > 0)
        {
            let origin = linked(unit, entry, gimli::DW_AT_abstract_origin);
            if entry.tag() == gimli::DW_TAG_variable {
                found.add(unit, entry, origin.as_ref());
            } else if let Some(origin) = origin.filter(|it| it.tag() == gimli::DW_TAG_subprogram)
                && !scopes.contains(&origin.offset())
            {
                scopes.push(origin.offset());
            }
        }
    }
    found
}

impl Declared {
    fn add(&mut self, unit: Unit<'_>, variable: &Entry, origin: Option<&Entry>) -> Option<()> {
        let declaration = origin.unwrap_or(variable);
        let name = text(unit, declaration, gimli::DW_AT_name)?;
        let size = size_of(unit, declaration, 0).filter(|&size| size > 0)?;
        let first = match variable.attr_value(gimli::DW_AT_location) {
            Some(AttributeValue::Exprloc(location)) => {
                let operations =
                    Vec::from_iter(location.operations(unit.encoding()).map_while(Result::ok));
                operations.iter().all(|it| !matches!(it, Operation::Piece { .. })).then_some(())?;
                operations.into_iter().next()
            }
            Some(_) => return None,
            None => None,
        };
        match first {
            Some(Operation::FrameOffset { offset }) => {
                let start = u64::try_from(offset).ok()?;
                self.local.push(Placed { name, range: start..start.checked_add(size)? });
            }
            None | Some(Operation::Address { .. } | Operation::AddressIndex { .. })
                if origin.is_none() =>
            {
                self.unplaced.push((name, size));
            }
            _ => {}
        }
        Some(())
    }
}

/// The size of the type that `entry` has, which is an element of arrays `depth` deep.
fn size_of(unit: Unit<'_>, entry: &Entry, depth: usize) -> Option<u64> {
    let kind = bare_type(unit, entry).filter(|_| depth < 8)?;
    if let Some(size) = number(&kind, gimli::DW_AT_byte_size) {
        return Some(size);
    } else if kind.tag() != gimli::DW_TAG_array_type {
        return (kind.tag() == gimli::DW_TAG_pointer_type).then_some(8);
    }
    let mut tree = unit.entries_tree(Some(kind.offset())).ok()?;
    let (mut dimensions, mut size) =
        (tree.root().ok()?.children(), size_of(unit, &kind, depth + 1)?);
    while let Some(dimension) = dimensions.next().ok()? {
        size = size.checked_mul(number(dimension.entry(), gimli::DW_AT_count)?)?;
    }
    Some(size)
}

/// The places that the large variables have in every layout of `total` bytes.
fn lay_out(variables: &[(String, u64)], total: u64) -> Vec<Placed> {
    let fitting = || variables.iter().filter(|it| it.1 <= total);
    let mut large = Vec::from_iter(fitting().filter(|it| it.1 > SMALL));
    // Ties go by mangled name, which starts with the name's length.
    large.sort_by_key(|(name, size)| (total - size, format!("{}{name}", name.len())));
    let small: u64 = fitting().filter(|it| it.1 <= SMALL).map(|it| it.1).sum();
    let choices = if large.len() <= MAX_CANDIDATES { 1_u32 << large.len() } else { 0 };
    let layouts = (1..choices).filter_map(|choice| {
        let (mut placed, mut end) = (Vec::new(), 0_u64);
        for (_, (name, size)) in large.iter().enumerate().filter(|it| choice >> it.0 & 1 != 0) {
            let start = end.next_multiple_of(LARGE_ALIGNMENT);
            end = start + size;
            placed.push(Placed { name: name.clone(), range: start..end });
        }
        let most = if small == 0 { end } else { end.next_multiple_of(SMALL) + small };
        (end..=most).contains(&total).then_some(placed)
    });
    let common = layouts.reduce(|mut common, other| {
        common.retain(|it| other.iter().any(|theirs| theirs.range == it.range));
        common
    });
    common.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::lay_out;

    fn places(variables: &[(&str, u64)], total: u64) -> Vec<(String, u64)> {
        let variables = Vec::from_iter(variables.iter().map(|it| (it.0.to_owned(), it.1)));
        lay_out(&variables, total).into_iter().map(|it| (it.name, it.range.start)).collect()
    }

    #[test]
    fn a_place_in_lds_is_given_only_where_every_choice_of_variables_agrees() {
        let variables = [("second", 256), ("gone", 28), ("first", 256), ("one", 4)];
        assert_eq!(places(&variables, 516), [("first".into(), 0), ("second".into(), 256)]);
        // Either `big`, or the other two.
        assert_eq!(places(&[("big", 512), ("a", 256), ("b", 256)], 512), []);
        // Something that DWARF does not list takes the rest.
        assert_eq!(places(&variables, 1024), []);
    }
}
