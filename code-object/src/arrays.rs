//! The arrays that the source declares, from DWARF. It gives no address for one in LDS.

use std::collections::{HashMap, HashSet};

use gimli::{AttributeValue, DebuggingInformationEntry, Dwarf, UnitOffset, UnitRef};

use crate::demangle;
use crate::source::Reader;

/// Types and declarations that refer on to others further than this are ignored.
const MAX_LINKS: usize = 16;

pub(crate) type Unit<'a> = UnitRef<'a, Reader>;
pub(crate) type Entry = DebuggingInformationEntry<Reader>;

/// An array of numbers, of a fixed size. This is an internal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Array {
    /// Its name, with no scope.
    pub name: String,
    /// The demangled function that declares it, if any does.
    pub function: Option<String>,
    /// The line that declares it.
    pub line: u64,
    /// Its size in bytes.
    pub size: u64,
    /// The size of one element.
    pub element: u64,
    /// The number of its dimensions.
    pub rank: usize,
}

/// By function and name. `None` is for a name that is not, or not always, one such array.
pub(crate) struct Arrays(HashMap<(Option<String>, String), Option<Array>>);

impl Arrays {
    pub(crate) fn read(dwarf: &Dwarf<Reader>) -> Self {
        let (mut units, mut arrays) = (dwarf.units(), Self(HashMap::new()));
        while let Ok(Some(header)) = units.next() {
            if let Ok(unit) = dwarf.unit(header) {
                arrays.add(unit.unit_ref(dwarf));
            }
        }
        arrays
    }

    fn add(&mut self, unit: Unit<'_>) {
        let (mut entries, mut functions) = (unit.entries(), Vec::<(isize, UnitOffset)>::new());
        let mut variables = Vec::new();
        while let Ok(Some(entry)) = entries.next_dfs() {
            functions.truncate(functions.partition_point(|it| it.0 < entry.depth()));
            match entry.tag() {
                gimli::DW_TAG_subprogram => functions.push((entry.depth(), entry.offset())),
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    let (name, function) = (text(unit, entry, gimli::DW_AT_name), functions.last());
                    variables.extend(
                        name.map(|name| (function.map(|it| it.1), array(unit, entry, &name), name)),
                    );
                }
                _ => {}
            }
        }
        let arrays = variables.iter().filter(|it| it.1.is_some());
        let names: HashSet<_> = arrays.map(|it| it.2.clone()).collect();
        for (function, array, name) in variables.into_iter().filter(|it| names.contains(&it.2)) {
            let function = function.map(|it| function_name(unit, it).unwrap_or_default());
            let array = array.map(|array| Array { function: function.clone(), ..array });
            let known = self.0.entry((function, name)).or_insert_with(|| array.clone());
            known.take_if(|known| Some(&*known) != array.as_ref());
        }
    }

    pub(crate) fn find(&self, function: &str, name: &str) -> Option<&Array> {
        let declared =
            |function: Option<&str>| self.0.get(&(function.map(str::to_owned), name.to_owned()));
        declared(Some(function)).or_else(|| declared(None))?.as_ref()
    }
}

pub(crate) fn text(unit: Unit<'_>, entry: &Entry, attribute: gimli::DwAt) -> Option<String> {
    Some(
        String::from_utf8_lossy(&unit.attr_string(entry.attr_value(attribute)?).ok()?).into_owned(),
    )
}

pub(crate) fn number(entry: &Entry, attribute: gimli::DwAt) -> Option<u64> {
    entry.attr_value(attribute)?.udata_value()
}

pub(crate) fn linked(unit: Unit<'_>, entry: &Entry, attribute: gimli::DwAt) -> Option<Entry> {
    let AttributeValue::UnitRef(offset) = entry.attr_value(attribute)? else { return None };
    unit.entry(offset).ok()
}

fn function_name(unit: Unit<'_>, function: UnitOffset) -> Option<String> {
    let declaration = |entry: &Entry| {
        let links = [gimli::DW_AT_specification, gimli::DW_AT_abstract_origin];
        links.into_iter().find_map(|link| linked(unit, entry, link))
    };
    let entries = || std::iter::successors(unit.entry(function).ok(), declaration).take(MAX_LINKS);
    let name = |attribute| entries().find_map(|entry| text(unit, &entry, attribute));
    Some(demangle(&name(gimli::DW_AT_linkage_name).or_else(|| name(gimli::DW_AT_name))?))
}

/// The type that `entry` has, with no qualifiers and no other names.
pub(crate) fn bare_type(unit: Unit<'_>, entry: &Entry) -> Option<Entry> {
    let next = |entry: &Entry| linked(unit, entry, gimli::DW_AT_type);
    let wrappers = [gimli::DW_TAG_typedef, gimli::DW_TAG_const_type, gimli::DW_TAG_volatile_type];
    std::iter::successors(next(entry), next)
        .take(MAX_LINKS)
        .find(|it| !wrappers.contains(&it.tag()))
}

fn array(unit: Unit<'_>, variable: &Entry, name: &str) -> Option<Array> {
    let array = bare_type(unit, variable).filter(|it| it.tag() == gimli::DW_TAG_array_type)?;
    let element = bare_type(unit, &array)?;
    let element = match element.tag() {
        gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => {
            number(&element, gimli::DW_AT_byte_size)?
        }
        _ => return None,
    };
    let mut tree = unit.entries_tree(Some(array.offset())).ok()?;
    let (mut dimensions, mut size, mut rank) = (tree.root().ok()?.children(), element, 0);
    while let Some(dimension) = dimensions.next().ok()? {
        (size, rank) =
            (size.checked_mul(number(dimension.entry(), gimli::DW_AT_count)?)?, rank + 1);
    }
    let line = number(variable, gimli::DW_AT_decl_line)?;
    (size > 0 && rank > 0).then(|| Array {
        name: name.to_owned(),
        function: None,
        line,
        size,
        element,
        rank,
    })
}
