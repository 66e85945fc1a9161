//! The listing for people. It ends with what to do next, since the kernels may fill many screens.

use std::collections::{BTreeMap, BTreeSet};

use super::{Argument, Contents, Kernel, Object};
use crate::output::{Bytes, list};

pub(super) fn lines(contents: &Contents, hidden: bool, is_picked: bool) -> Vec<String> {
    let objects = &contents.code_objects;
    let mut lines = Vec::new();
    for (number, object) in
        (1..).zip(objects).filter(|(_, it)| !is_picked || !it.kernels.is_empty())
    {
        lines.push(format!(
            "Code object {number} of {}: {}, version {}",
            objects.len(),
            object.target,
            object.code_object_version
        ));
        for kernel in &object.kernels {
            lines.extend(kernel_lines(kernel, hidden));
        }
        match object.unsupported_opcodes.as_deref() {
            None => lines.push("  Unsupported opcodes: not checked for this processor".into()),
            Some([]) => lines.push("  Unsupported opcodes: none".into()),
            Some(opcodes) => {
                lines.push("  Unsupported opcodes, which stop a kernel that reaches them:".into());
                lines.extend(
                    opcodes
                        .iter()
                        .map(|it| format!("    {} ({} in {})", it.opcode, it.count, it.function)),
                );
            }
        }
        lines.push(String::new());
    }
    if lines.is_empty() {
        lines.push("No kernel has that in its name.".into());
    }
    lines.extend(what_runs_each_target(objects));
    lines
}

/// For a library with too many kernels to read through.
pub(super) fn summary(contents: &Contents) -> Vec<String> {
    let mut by_target = BTreeMap::<_, Vec<_>>::new();
    contents.code_objects.iter().for_each(|it| by_target.entry(&it.target).or_default().push(it));
    let mut lines = Vec::new();
    for (target, objects) in by_target {
        let kernels: usize = objects.iter().map(|it| it.kernel_count).sum();
        let opcodes =
            objects.iter().map(|it| it.unsupported_opcodes.as_ref()).collect::<Option<Vec<_>>>();
        let opcodes = opcodes
            .map(|all| list(BTreeSet::from_iter(all.into_iter().flatten().map(|it| &it.opcode))));
        let opcodes = opcodes.as_deref().unwrap_or("not checked");
        lines.push(format!(
            "{target}: {kernels} kernels in {} code objects; unsupported opcodes: {opcodes}",
            objects.len()
        ));
    }
    lines.extend([
        "To list some of the kernels, add --kernel with part of a name.".into(),
        String::new(),
    ]);
    lines.extend(what_runs_each_target(&contents.code_objects));
    lines
}

fn what_runs_each_target(objects: &[Object]) -> BTreeSet<String> {
    objects.iter().map(|object| format!("{}: {}", object.target, advice(object))).collect()
}

fn advice(object: &Object) -> String {
    match (&object.devices[..], &object.profile_target) {
        ([only], _) => format!("run with --device {only}"),
        ([first, others @ ..], _) => format!("run with --device {first} (or {})", list(others)),
        ([], Some(target)) => {
            format!("run with --device FILE.toml, a profile that sets target = \"{target}\"")
        }
        ([], None) => "not simulated; build for a processor such as gfx90a or gfx1100".into(),
    }
}

fn kernel_lines(kernel: &Kernel, hidden: bool) -> Vec<String> {
    let mut lines = vec![format!("  Kernel {}", kernel.demangled_name)];
    if kernel.name != kernel.demangled_name {
        lines.push(format!("    symbol {}", kernel.name));
    }
    let shape = match kernel.required_workgroup_size {
        Some([x, y, z]) => format!("exactly {x} x {y} x {z}"),
        None => format!("up to {}", kernel.max_workgroup_size),
    };
    lines.push(format!(
        "    kernargs {}, group memory {}, scratch {}{}, wave{}, work-groups of {shape}",
        Bytes(kernel.kernarg_size.into()),
        Bytes(kernel.group_segment_size.into()),
        Bytes(kernel.private_segment_size.into()),
        if kernel.dynamic_stack { " and a dynamic stack" } else { "" },
        kernel.wavefront_size,
    ));
    let Some(arguments) = &kernel.arguments else {
        lines.push("    arguments unknown: the compiler wrote no metadata".into());
        return lines;
    };
    let (shown, left_out): (Vec<_>, Vec<_>) =
        arguments.iter().partition(|argument| hidden || argument.kind != Argument::HIDDEN);
    lines.extend(shown.into_iter().map(|it| {
        let words: Vec<_> = it.type_name.iter().chain(&it.name).map(String::as_str).collect();
        format!("    at {:>3}  {:>3} B  {:6}  {}", it.offset, it.size, it.kind, words.join(" "))
    }));
    if !left_out.is_empty() {
        lines.push(format!("    and {} hidden arguments", left_out.len()));
    }
    lines
}
