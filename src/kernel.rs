//! The symbols of an executable.

use std::sync::Arc;

use doorbell_code_object::brig::{Control, Declaration, Declared};
use doorbell_code_object::{Argument, Descriptor, Kernel};

use crate::{Address, KernelObject};

/// A loaded kernel, with what a launch must know of it. It does not keep its executable alive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelSymbol {
    /// The name, without `.kd`.
    pub name: String,
    /// What a packet calls it.
    pub object: KernelObject,
    /// Explicit and hidden arguments. With `None`, arguments are laid out as a C struct, unchecked.
    pub arguments: Option<Vec<Argument>>,
    /// Bytes of arguments, hidden ones included. Zero may mean unstated.
    pub kernarg_size: u32,
    /// The alignment of the arguments, at least 16.
    pub kernarg_alignment: u32,
    /// Bytes of static group memory.
    pub group_segment_size: u32,
    /// Bytes of scratch for each work-item, before any dynamic stack.
    pub private_segment_size: u32,
    /// Whether the kernel recurses or calls through pointers, and so needs more scratch.
    pub dynamic_stack: bool,
    /// The most work-items in a work-group, if the kernel says.
    pub max_workgroup_size: Option<u32>,
    /// The only work-group shape that it was compiled for, if there is one.
    pub required_workgroup_size: Option<[u32; 3]>,
    /// Whether it was compiled on the promise that no work-group is partial, as HIP's kernels are.
    pub uniform_workgroups: bool,
    /// What the packet processor reads to start it, if it was compiled for the GPU.
    pub descriptor: Option<Descriptor>,
    /// Whether it is known to be right with a partial work-group.
    pub(crate) partial_workgroups: bool,
    pub(crate) printf_formats: Arc<[String]>,
}

impl KernelSymbol {
    /// A kernel of which nothing more is known yet.
    pub fn new(name: impl Into<String>, object: KernelObject) -> Self {
        Self {
            name: name.into(),
            object,
            arguments: None,
            kernarg_size: 0,
            kernarg_alignment: 16,
            group_segment_size: 0,
            private_segment_size: 0,
            dynamic_stack: false,
            max_workgroup_size: None,
            required_workgroup_size: None,
            uniform_workgroups: false,
            partial_workgroups: false,
            descriptor: None,
            printf_formats: Arc::default(),
        }
    }

    /// What HSAIL says of a kernel, which leaves its segments' sizes to the finalizer.
    #[doc(hidden)]
    pub fn from_brig(declaration: &Declaration, object: KernelObject) -> Option<Self> {
        let Declared::Kernel(kernargs) = &declaration.what else { return None };
        let control = |directive| {
            let found = declaration.controls.iter().find(|it| it.directive == directive);
            found.map(|it| it.values.map(|value| value as u32))
        };
        Some(Self {
            arguments: Some(kernargs.arguments.clone()),
            kernarg_size: kernargs.size.next_multiple_of(16),
            kernarg_alignment: kernargs.alignment,
            max_workgroup_size: control(Control::MAX_FLAT_WORKGROUP_SIZE).map(|it| it[0]),
            required_workgroup_size: control(Control::REQUIRED_WORKGROUP_SIZE),
            ..Self::new(&declaration.name, object)
        })
    }

    /// A code object's kernel that was loaded at `object`.
    pub fn from_metadata(kernel: &Kernel, object: KernelObject) -> Self {
        Self {
            name: kernel.name.clone(),
            object,
            arguments: kernel.has_metadata.then(|| kernel.arguments.clone()),
            kernarg_size: kernel.kernarg_size,
            kernarg_alignment: kernel.kernarg_alignment.max(16),
            group_segment_size: kernel.group_segment_size,
            private_segment_size: kernel.private_segment_size,
            dynamic_stack: kernel.dynamic_stack,
            max_workgroup_size: Some(kernel.max_workgroup_size).filter(|&size| size != 0),
            required_workgroup_size: kernel.required_workgroup_size,
            uniform_workgroups: kernel.uniform_workgroups,
            partial_workgroups: kernel.partial_workgroups,
            descriptor: Some(kernel.descriptor),
            printf_formats: kernel.printf_formats.clone(),
        }
    }
}

/// A global variable of an executable, in device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable {
    /// Where it is.
    pub address: Address,
    /// Its size in bytes.
    pub size: usize,
}

impl Variable {
    /// A variable of `size` bytes at `address`.
    pub fn new(address: Address, size: usize) -> Self {
        Self { address, size }
    }
}
