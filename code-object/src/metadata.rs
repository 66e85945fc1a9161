//! The MessagePack note that describes each kernel's arguments.

use std::sync::Arc;

use serde::Deserialize;

use crate::{Argument, ArgumentKind, Error, Hidden, Kernel, limits};

/// Real metadata nests five deep; skipping an unknown key recurses as deep as its value does.
const MAX_DEPTH: usize = 32;

#[derive(Deserialize)]
pub(crate) struct Metadata {
    #[serde(rename = "amdhsa.target")]
    pub(crate) target: Option<String>,
    #[serde(rename = "amdhsa.kernels", default)]
    pub(crate) kernels: Vec<KernelEntry>,
    #[serde(rename = "amdhsa.printf", default)]
    printf_formats: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct KernelEntry {
    #[serde(rename = ".symbol")]
    pub(crate) symbol: String,
    #[serde(rename = ".kernarg_segment_size")]
    kernarg_size: u32,
    #[serde(rename = ".kernarg_segment_align")]
    kernarg_alignment: u32,
    #[serde(rename = ".args")]
    arguments: Option<Vec<ArgumentEntry>>,
    #[serde(rename = ".uses_dynamic_stack", default)]
    dynamic_stack: bool,
    #[serde(rename = ".max_flat_workgroup_size", default)]
    max_workgroup_size: u32,
    #[serde(rename = ".reqd_workgroup_size")]
    required_workgroup_size: Option<[u32; 3]>,
    #[serde(rename = ".uniform_work_group_size", default)]
    uniform_workgroups: u32,
    #[serde(rename = ".language_version")]
    language_version: Option<[u32; 2]>,
    /// Its note's.
    #[serde(skip)]
    printf_formats: Arc<[String]>,
}

#[derive(Deserialize)]
struct ArgumentEntry {
    #[serde(rename = ".offset")]
    offset: u32,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
    #[serde(rename = ".name")]
    name: Option<String>,
    #[serde(rename = ".type_name")]
    type_name: Option<String>,
    #[serde(rename = ".pointee_align")]
    pointee_alignment: Option<u32>,
}

impl Metadata {
    pub(crate) fn parse(note: &[u8]) -> Result<Self, Error> {
        let mut reader = rmp_serde::Deserializer::from_read_ref(note);
        reader.set_max_depth(MAX_DEPTH);
        let mut metadata =
            Self::deserialize(&mut reader).map_err(|error| Error::Metadata(error.to_string()))?;
        let formats = Arc::<[_]>::from(std::mem::take(&mut metadata.printf_formats));
        metadata.kernels.iter_mut().for_each(|kernel| kernel.printf_formats = formats.clone());
        Ok(metadata)
    }
}

impl KernelEntry {
    /// Adds what the descriptor does not tell.
    pub(crate) fn describe(self, kernel: &mut Kernel) -> Result<(), Error> {
        // GCC states a size and lists no arguments; clang omits the list only when it is empty.
        kernel.has_metadata = self.arguments.is_some() || self.kernarg_size == 0;
        let arguments = self.arguments.unwrap_or_default();

        // Hand-written assembly sometimes understates the size.
        let ends = arguments.iter().map(|a| u64::from(a.offset) + u64::from(a.size));
        let size = ends.fold(self.kernarg_size.max(kernel.kernarg_size).into(), u64::max);
        limits::check("kernarg segment", size, limits::MAX_KERNARG_SIZE)?;
        kernel.kernarg_size = size as u32;
        kernel.kernarg_alignment = alignment(self.kernarg_alignment, &self.symbol)?;

        kernel.arguments = Vec::with_capacity(arguments.len());
        for entry in arguments {
            let pointee_alignment = entry.pointee_alignment.map(|a| alignment(a, &self.symbol));
            kernel.arguments.push(Argument {
                name: entry.name,
                type_name: entry.type_name,
                offset: entry.offset,
                size: entry.size,
                kind: argument_kind(entry.kind),
                pointee_alignment: pointee_alignment.transpose()?,
            });
        }
        kernel.dynamic_stack |= self.dynamic_stack;
        if self.max_workgroup_size != 0 {
            kernel.max_workgroup_size = self.max_workgroup_size;
        }
        kernel.required_workgroup_size = self.required_workgroup_size.filter(|s| *s != [0; 3]);
        kernel.uniform_workgroups = self.uniform_workgroups != 0;
        // HIP's kernels claim to be OpenCL 2.0 once the device libraries are linked in, but only
        // OpenCL's own name the types of their arguments.
        let is_opencl = kernel.arguments.iter().any(|it| it.type_name.is_some());
        kernel.partial_workgroups =
            is_opencl && self.language_version >= Some([2, 0]) && !kernel.uniform_workgroups;
        kernel.printf_formats = self.printf_formats;
        Ok(())
    }
}

fn alignment(stated: u32, symbol: &str) -> Result<u32, Error> {
    let alignment = stated.max(1);
    if !alignment.is_power_of_two() || u64::from(alignment) > limits::MAX_KERNARG_SIZE {
        return Err(Error::Metadata(format!("{symbol:?} asks for an alignment of {stated}")));
    }
    Ok(alignment)
}

fn argument_kind(name: String) -> ArgumentKind {
    match name.as_str() {
        "by_value" => ArgumentKind::Value,
        "global_buffer" => ArgumentKind::Buffer,
        "dynamic_shared_pointer" => ArgumentKind::DynamicShared,
        other => match other.strip_prefix("hidden_") {
            Some(rest) => ArgumentKind::Hidden(hidden(rest)),
            None => ArgumentKind::Other(name),
        },
    }
}

fn hidden(name: &str) -> Hidden {
    let along_axis = name
        .rsplit_once('_')
        .and_then(|(stem, axis)| Some((stem, ["x", "y", "z"].iter().position(|&a| a == axis)?)));
    match (along_axis, name) {
        (Some(("block_count", axis)), _) => Hidden::BlockCount(axis),
        (Some(("group_size", axis)), _) => Hidden::GroupSize(axis),
        (Some(("remainder", axis)), _) => Hidden::Remainder(axis),
        (Some(("global_offset", axis)), _) => Hidden::GlobalOffset(axis),
        (_, "grid_dims") => Hidden::GridDims,
        (_, "printf_buffer") => Hidden::PrintfBuffer,
        (_, "hostcall_buffer") => Hidden::HostcallBuffer,
        (_, "multigrid_sync_arg") => Hidden::MultigridSync,
        (_, "heap_v1") => Hidden::Heap,
        (_, "default_queue") => Hidden::DefaultQueue,
        (_, "completion_action") => Hidden::CompletionAction,
        (_, "dynamic_lds_size") => Hidden::DynamicLdsSize,
        (_, "private_base") => Hidden::PrivateBase,
        (_, "shared_base") => Hidden::SharedBase,
        (_, "queue_ptr") => Hidden::QueuePointer,
        (_, "none") => Hidden::None,
        _ => Hidden::Unknown,
    }
}
