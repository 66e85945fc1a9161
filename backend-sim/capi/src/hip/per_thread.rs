//! Whether a caller's default stream is the per-thread one.
//!
//! Code that is built with `-fgpu-default-stream=per-thread` calls the `_spt` twin of a function, and
//! HIP tells its tracer of the plain one. So the caller's own binary has to say which it called.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Mutex;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache};

use super::library::{Function, Hip};
use crate::base::{host_code, lock, sites};

/// `None` if the caller imports both twins, and reached this one by a way that cannot be followed.
pub(super) fn is_per_thread(hip: &Hip, function: &Function, stack: &[u64]) -> Option<bool> {
    let caller = stack.iter().find(|it| !hip.module.addresses.contains(it));
    let Some((twins, &caller)) = function.twins.zip(caller) else { return Some(false) };
    static IMPORTS: Mutex<BTreeMap<String, BTreeSet<String>>> = Mutex::new(BTreeMap::new());
    let path = sites::module_of(caller).unwrap_or_else(|| "/proc/self/exe".to_owned());
    let mut all = lock(&IMPORTS);
    let imports = all.entry(path).or_insert_with_key(|path| imports_of(path).unwrap_or_default());
    match [function.name, &format!("{}_spt", function.name)].map(|it| imports.contains(it)) {
        [true, true] => {
            let callee = host_code::imported_callee(caller)?;
            twins.iter().position(|&it| it == callee).map(|index| index == 1)
        }
        [_, imports_twin] => Some(imports_twin),
    }
}

fn imports_of(path: &str) -> Option<BTreeSet<String>> {
    let cache = ReadCache::new(File::open(path).ok()?);
    let file = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    let undefined = file.dynamic_symbols().filter(ObjectSymbol::is_undefined);
    Some(undefined.filter_map(|it| Some(it.name().ok()?.to_owned())).collect())
}
