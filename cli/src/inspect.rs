//! `doorbell inspect`: what GPU code a file holds, and whether the simulator can run it.

mod text;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use doorbell::code_object::{
    self, ArgumentKind, CodeObject, Error, Function, Target, demangle, limits,
};
use doorbell_isa::Scanner;
use serde::Serialize;

use crate::failure::{Failure, Outcome};
use crate::output::{Bytes, Format, print_json, print_lines};

/// List the targets, kernels, arguments and unsupported opcodes of a code object or program
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  doorbell inspect kernels.hsaco
  doorbell inspect /opt/rocm/lib/librocblas.so --kernel axpy
  doorbell inspect ./my_hip_test --format json")]
pub(crate) struct Options {
    /// A code object, an offload bundle, or a program or library built with HIP or OpenMP
    file: PathBuf,

    /// List only the kernels with this in their names
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,

    /// List the hidden arguments too; JSON always does
    #[arg(long)]
    hidden: bool,

    /// How to print it
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Text)]
    format: Format,
}

const MAX_FILE_SIZE: Bytes = Bytes(8 << 30);

/// With more kernels than this, the text has only a summary, unless `--kernel` picks some.
const MAX_LISTED: usize = 1000;

pub(crate) fn run(options: &Options) -> Outcome {
    let file = options.file.display().to_string();
    let (mut code_objects, mut scanners, mut listed) = (Vec::<Object>::new(), HashMap::new(), 0);
    let is_limited = matches!(options.format, Format::Text) && options.kernel.is_none();
    let visitor = |object: CodeObject| {
        listed += object.kernels().len();
        let is_listed = |name: &str| {
            let is_picked = |part: &String| name.contains(part) || demangle(name).contains(part);
            !(is_limited && listed > MAX_LISTED) && options.kernel.as_ref().is_none_or(is_picked)
        };
        code_objects.push(Object::of(&object, is_listed, &mut scanners));
        ControlFlow::Continue(())
    };
    read(&options.file, visitor)
        .map_err(|why| Failure::new(format!("cannot inspect {file}: {why}")))?;
    let contents = Contents { file, code_objects };
    match options.format {
        Format::Text if is_limited && listed > MAX_LISTED => print_lines(text::summary(&contents))?,
        Format::Text => {
            print_lines(text::lines(&contents, options.hidden, options.kernel.is_some()))?
        }
        Format::Json => print_json(1, &contents)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Shows `visitor` each code object in a file. A library may hold gigabytes of them.
pub(crate) fn read(
    path: &Path,
    mut visitor: impl FnMut(CodeObject) -> ControlFlow<()>,
) -> Result<(), Box<dyn std::error::Error>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err("it is not a regular file".into());
    }
    // A bare code object has a lower limit, and its header is enough to tell one.
    let mut header = Vec::new();
    fs::File::open(path)?.take(64).read_to_end(&mut header)?;
    let limit = match CodeObject::parse(&header) {
        Err(Error::NotElf | Error::NotAmdgpu | Error::Bundled) => MAX_FILE_SIZE,
        _ => Bytes(limits::MAX_FILE_SIZE),
    };
    if metadata.len() > limit.0 {
        return Err(format!("it is larger than the limit of {limit}").into());
    }
    let mut is_empty = true;
    code_object::visit(&fs::read(path)?, &mut |object| {
        is_empty = false;
        visitor(object)
    })?;
    if is_empty {
        return Err(
            "it holds no compiled AMD GPU code; a program's kernels may be in a library that \
            it loads, or be compiled as it runs"
                .into(),
        );
    }
    Ok(())
}

#[derive(Serialize)]
struct Contents {
    file: String,
    code_objects: Vec<Object>,
}

#[derive(Serialize)]
struct Object {
    target: String,
    code_object_version: u8,
    /// The built-in profiles that run it.
    devices: Vec<&'static str>,
    /// Where only its features keep it off those, the `target` of a profile that would run it.
    profile_target: Option<String>,
    kernels: Vec<Kernel>,
    /// Those that are not listed count too.
    #[serde(skip)]
    kernel_count: usize,
    /// `None` for a processor whose code cannot be decoded.
    unsupported_opcodes: Option<Vec<Unsupported>>,
}

#[derive(Serialize)]
struct Kernel {
    name: String,
    demangled_name: String,
    kernarg_size: u32,
    kernarg_alignment: u32,
    group_segment_size: u32,
    private_segment_size: u32,
    dynamic_stack: bool,
    wavefront_size: u32,
    max_workgroup_size: u32,
    required_workgroup_size: Option<[u32; 3]>,
    /// `None` where the compiler wrote no metadata.
    arguments: Option<Vec<Argument>>,
}

#[derive(Serialize)]
struct Argument {
    offset: u32,
    size: u32,
    kind: String,
    name: Option<String>,
    #[serde(rename = "type")]
    type_name: Option<String>,
}

/// The uses of one opcode in one function.
#[derive(Serialize)]
struct Unsupported {
    opcode: String,
    function: String,
    count: usize,
}

impl Object {
    fn of(
        object: &CodeObject,
        is_listed: impl Fn(&str) -> bool,
        scanners: &mut HashMap<doorbell_isa::Target, Scanner>,
    ) -> Self {
        let target = object.target();
        let accepts = |agent: &str| agent.parse().is_ok_and(|agent: Target| target.runs_on(&agent));
        let devices: Vec<_> = crate::run::target::built_in_for(target).collect();
        let isa = doorbell_isa::Target::ALL.into_iter().find(|isa| accepts(isa.name()));
        Self {
            target: target.to_string(),
            code_object_version: object.version(),
            profile_target: isa
                .filter(|_| devices.is_empty())
                .map(|isa| profile_target(isa, target)),
            devices,
            kernels: object
                .kernels()
                .iter()
                .filter(|it| is_listed(&it.name))
                .map(Kernel::of)
                .collect(),
            kernel_count: object.kernels().len(),
            unsupported_opcodes: isa.map(|isa| {
                unsupported(object, scanners.entry(isa).or_insert_with(|| Scanner::new(isa)))
            }),
        }
    }
}

/// The `target` of a profile of this processor that runs code for `code`.
fn profile_target(processor: doorbell_isa::Target, code: &Target) -> String {
    if !processor.name().starts_with("gfx9") {
        return processor.to_string();
    }
    let sign = |on| if on { '+' } else { '-' };
    let (sramecc, xnack) = (code.sramecc().unwrap_or(true), code.xnack().unwrap_or(false));
    format!("{processor}:sramecc{}:xnack{}", sign(sramecc), sign(xnack))
}

fn unsupported(object: &CodeObject, scanner: &mut Scanner) -> Vec<Unsupported> {
    let (mut found, mut scanned) = (Vec::new(), 0);
    let functions = object.functions();
    for (index, function) in functions.iter().enumerate() {
        // An alias names code that has been seen.
        if function.offset < scanned {
            continue;
        }
        let next = functions[index..].iter().find(|next| next.offset > function.offset);
        let code = instructions(object, function, next).unwrap_or_default();
        scanned = function.offset + code.len() as u64;
        let mut counts = BTreeMap::new();
        for opcode in scanner.unsupported_opcodes(code) {
            *counts.entry(opcode.to_string()).or_insert(0) += 1;
        }
        found.extend(counts.into_iter().map(|(opcode, count)| Unsupported {
            opcode,
            function: demangle(&function.name),
            count,
        }));
    }
    found
}

/// A function's bytes. Assembly may state no size, and then they run up to the `next` function.
fn instructions<'a>(
    object: &'a CodeObject,
    function: &Function,
    next: Option<&Function>,
) -> Option<&'a [u8]> {
    let segment = object.segments().iter().rfind(|segment| segment.offset <= function.offset)?;
    let bytes =
        object.bytes().get(segment.file_offset as usize..)?.get(..segment.file_size as usize)?;
    let rest = bytes.get((function.offset - segment.offset) as usize..)?;
    let size = match function.size {
        0 => next.map_or(u64::MAX, |next| next.offset - function.offset),
        size => size,
    };
    rest.get(..rest.len().min(size as usize))
}

impl Kernel {
    fn of(kernel: &code_object::Kernel) -> Self {
        let arguments = kernel.arguments.iter().map(Argument::of);
        Self {
            name: kernel.name.clone(),
            demangled_name: demangle(&kernel.name),
            kernarg_size: kernel.kernarg_size,
            kernarg_alignment: kernel.kernarg_alignment,
            group_segment_size: kernel.group_segment_size,
            private_segment_size: kernel.private_segment_size,
            dynamic_stack: kernel.dynamic_stack,
            wavefront_size: kernel.wavefront_size,
            max_workgroup_size: kernel.max_workgroup_size,
            required_workgroup_size: kernel.required_workgroup_size,
            arguments: kernel.has_metadata.then(|| arguments.collect()),
        }
    }
}

impl Argument {
    const HIDDEN: &str = "hidden";

    fn of(argument: &code_object::Argument) -> Self {
        let (kind, name) = match &argument.kind {
            ArgumentKind::Value => ("value", None),
            ArgumentKind::Buffer => ("buffer", None),
            ArgumentKind::DynamicShared => ("group", None),
            ArgumentKind::Other(kind) => (&**kind, None),
            ArgumentKind::Hidden(field) => (Self::HIDDEN, Some(hidden_name(*field))),
            _ => ("unknown", None),
        };
        Self {
            offset: argument.offset,
            size: argument.size,
            kind: kind.into(),
            name: name.or_else(|| argument.name.clone()),
            type_name: argument.type_name.clone(),
        }
    }
}

/// `block_count_x` for `BlockCount(0)`.
fn hidden_name(field: code_object::Hidden) -> String {
    let debug = format!("{field:?}").replace("(0)", "X").replace("(1)", "Y").replace("(2)", "Z");
    let mut name = String::new();
    for letter in debug.chars() {
        name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_lowercase());
    }
    name
}
