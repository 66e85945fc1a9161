//! Compares this crate with ROCr's own headers and library, by writing C++ assertions.
//!
//! Debian's are always used. `HSA_SYS_ROCM_PREFIX` names a second installation, up to 7.2.

use std::collections::BTreeSet;
use std::io::Write;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::*;

/// How C++ writes a type.
pub(crate) trait Spelled {
    fn spell() -> String;
}

macro_rules! named {
    ($type:ty) => { $crate::headers::named!($type = stringify!($type)); };
    ($($type:ty = $name:expr),*) => {$(
        impl $crate::headers::Spelled for $type {
            fn spell() -> String { $name.into() }
        }
    )*};
}
pub(crate) use named;

named!(() = "void", c_void = "void", bool = "bool", usize = "size_t", i8 = "char", u8 = "uint8_t");
named!(u16 = "uint16_t", i32 = "int32_t", u32 = "uint32_t", i64 = "int64_t", u64 = "uint64_t");
named!(hsa_amd_event_t);

impl<T: Spelled> Spelled for *mut T {
    fn spell() -> String {
        format!("{}*", T::spell())
    }
}

impl<T: Spelled> Spelled for *const T {
    fn spell() -> String {
        format!("{} const*", T::spell())
    }
}

impl<T: Spelled, const N: usize> Spelled for [T; N] {
    fn spell() -> String {
        format!("{}[{N}]", T::spell())
    }
}

macro_rules! function_pointers {
    () => { function_pointers!(@one); };
    (@one $($argument:ident)*) => {
        impl<R: Spelled, $($argument: Spelled),*> Spelled for Option<unsafe extern "C" fn($($argument),*) -> R> {
            fn spell() -> String {
                let types: &[String] = &[R::spell(), $($argument::spell()),*];
                format!("Function<{}>", types.join(", "))
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        function_pointers!(@one $first $($rest)*);
        function_pointers!($($rest)*);
    };
}
function_pointers!(A B C D E F G H I J);

pub(crate) struct Structure {
    pub(crate) name: &'static str,
    pub(crate) size: usize,
    pub(crate) alignment: usize,
    /// Name, offset and type.
    pub(crate) fields: Vec<(&'static str, usize, String)>,
}

macro_rules! structure {
    ($name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        $crate::headers::Structure {
            name: stringify!($name),
            size: size_of::<$name>(),
            alignment: align_of::<$name>(),
            fields: vec![$((
                stringify!($field).trim_end_matches('_'),
                std::mem::offset_of!($name, $field),
                <$type as $crate::headers::Spelled>::spell(),
            )),*],
        }
    };
}
pub(crate) use structure;

/// Name, type, and whether it is required.
fn functions() -> Vec<(&'static str, String, bool)> {
    macro_rules! list {
        ($($need:ident fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {
            vec![$((
                stringify!($name),
                <Option<unsafe extern "C" fn($($type),*) $(-> $output)?>>::spell(),
                stringify!($need) == "required",
            )),*]
        };
    }
    for_each_function!(list)
}

fn structures() -> Vec<Structure> {
    let mut event = structure!(hsa_amd_event_t { event_type: u32 });
    let details = offset_of!(hsa_amd_event_t, details);
    event.fields.extend([
        ("memory_fault", details, hsa_amd_gpu_memory_fault_info_t::spell()),
        ("hw_exception", details, hsa_amd_gpu_hw_exception_info_t::spell()),
        ("memory_error", details, hsa_amd_gpu_memory_error_info_t::spell()),
    ]);
    let listed = [types::HANDLES, types::STRUCTURES, shared::SHARED].concat();
    listed.into_iter().map(|describe| describe()).chain([event]).collect()
}

/// `Plain` drops what Rust does not say: `volatile`, and which enumeration a 32-bit number is.
const PRELUDE: &str = r#"
#include <cstddef>
#include <type_traits>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ext_finalize.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
template <class R, class... A> using Function = R (*)(A...);
template <class T, bool = std::is_enum_v<T>> struct Strip { using type = T; };
template <class T> using Plain = typename Strip<T>::type;
template <class T> struct Strip<T, true> { static_assert(sizeof(T) == 4); using type = uint32_t; };
template <class T> struct Strip<volatile T, false> { using type = Plain<T>; };
template <class T> struct Strip<const T, false> { using type = const Plain<T>; };
template <class T> struct Strip<const T, true> { using type = const Plain<T>; };
template <class T> struct Strip<T*, false> { using type = Plain<T>*; };
template <class R, class... A> struct Strip<R(A...), false> { using type = Plain<R>(Plain<A>...); };
"#;

fn compile(prefix: &Path, action: &str, source: &str) -> Result<String, String> {
    let mut compiler = Command::new("c++")
        .args(["-std=c++17", "-w", "-x", "c++", action, "-", "-I"])
        .arg(prefix.join("include"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = compiler.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(source.as_bytes()));
        compiler.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Fields that ROCr 7 keeps in `amd_queue_v2_t`, or points at one.
const MOVED_TO_QUEUE_V2: [&str; 3] =
    ["scratch_backing_memory_byte_size", "scratch_last_used_index", "queue_ptr"];

/// One assertion for each fact that the headers under `prefix` also state.
fn assertions(prefix: &Path) -> Vec<String> {
    let text = compile(prefix, "-E", PRELUDE).unwrap();
    let declared: BTreeSet<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let mut facts = Vec::new();
    for (name, value) in constants::ALL.concat() {
        if declared.contains(name) {
            // C enumerations have 32 bits, and whether they are signed varies by release.
            facts.push(format!("uint32_t({name}) == uint32_t({value})"));
        }
    }
    for (name, spelled, _) in functions() {
        if declared.contains(name) {
            facts.push(format!("std::is_same_v<Plain<decltype(&{name})>, {spelled}>"));
        }
    }
    for Structure { name, size, alignment, fields } in structures() {
        if !declared.contains(name) {
            continue;
        }
        // A table of functions grows at its end, so an older one stops at the first that it lacks.
        let mut newer =
            fields.iter().filter(|it| name.ends_with("_pfn_t") && !declared.contains(it.0));
        let size = newer.next().map_or(size, |it| it.1);
        facts.push(format!("sizeof({name}) == {size} && alignof({name}) == {alignment}"));
        for (field, offset, spelled) in fields {
            // Releases carve new fields out of reserved ones.
            let has_moved =
                declared.contains("amd_queue_v2_t") && MOVED_TO_QUEUE_V2.contains(&field);
            if declared.contains(field) && !field.starts_with("reserved") && !has_moved {
                facts.push(format!("offsetof({name}, {field}) == {offset}"));
                facts.push(format!("std::is_same_v<Plain<decltype({name}::{field})>, {spelled}>"));
            }
        }
    }
    facts
}

fn check(prefix: &Path, facts: &[String]) -> Result<String, String> {
    let lines: String = facts.iter().map(|f| format!("static_assert({f}, \"{f}\");\n")).collect();
    compile(prefix, "-fsyntax-only", &format!("{PRELUDE}{lines}"))
}

fn prefixes() -> impl Iterator<Item = PathBuf> {
    std::env::var_os("HSA_SYS_ROCM_PREFIX").map(PathBuf::from).into_iter().chain(["/usr".into()])
}

#[test]
#[ignore = "needs a C++ compiler and libhsa-runtime-dev"]
fn sizes_offsets_constants_and_signatures_match_the_headers() {
    for prefix in prefixes() {
        assert!(prefix.join("include/hsa/hsa.h").exists(), "no headers in {prefix:?}");
        let facts = assertions(&prefix);
        println!("{prefix:?}: {} assertions", facts.len());
        assert!(facts.len() > 900);
        check(&prefix, &facts).unwrap_or_else(|errors| panic!("{prefix:?}:\n{errors}"));
    }
}

#[test]
#[ignore = "needs a C++ compiler and libhsa-runtime-dev"]
fn a_wrong_signature_is_noticed() {
    let fact = "std::is_same_v<Plain<decltype(&hsa_memory_free)>, Function<uint32_t, void const*>>";
    assert!(check(Path::new("/usr"), &[fact.into()]).unwrap_err().contains("static assertion"));
}

#[test]
#[ignore = "needs nm and libhsa-runtime-dev"]
fn the_table_has_every_export_and_requires_only_exports() {
    let functions = functions();
    for prefix in prefixes() {
        let folders = ["lib".into(), format!("lib/{}-linux-gnu", std::env::consts::ARCH)];
        let mut paths = folders.iter().map(|f| prefix.join(f).join("libhsa-runtime64.so.1"));
        let library = paths.find(|path| path.exists()).unwrap();
        let output = Command::new("nm").args(["-D", "--defined-only"]).arg(&library).output();
        let listing = String::from_utf8(output.unwrap().stdout).unwrap();
        let words = listing.split([' ', '@', '\n']);
        let mut exports: BTreeSet<_> = words.filter(|word| word.starts_with("hsa_")).collect();
        for (name, _, required) in &functions {
            assert!(exports.remove(name) || !required, "{library:?} lacks {name}");
        }
        assert!(exports.is_empty(), "{library:?} also exports {exports:?}");
    }
}
