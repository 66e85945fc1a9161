//! What a launcher must know about a kernel.

use std::sync::Arc;

use crate::Descriptor;

/// A kernel, from its descriptor and its metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The symbol's name without `.kd`. C++ names are mangled.
    pub name: String,
    /// The name under which an HSA executable knows the kernel: [`name`](Self::name) and `.kd`.
    pub symbol: String,
    /// The descriptor, as it is in the file.
    pub descriptor: Descriptor,
    /// Where the descriptor is in the loaded image.
    pub descriptor_offset: u64,
    /// Explicit and hidden arguments, in order. Each lies within the kernarg size.
    pub arguments: Vec<Argument>,
    /// Whether metadata describes the arguments. If not, as with GCC, they cannot be checked.
    pub has_metadata: bool,
    /// Bytes of arguments, hidden ones included.
    pub kernarg_size: u32,
    /// The alignment that the arguments need, a power of two. HSA asks for at least 16 besides.
    pub kernarg_alignment: u32,
    /// Bytes of group memory for each work-group, without any that is sized at dispatch.
    pub group_segment_size: u32,
    /// Bytes of private memory for each work-item, without any dynamic stack.
    pub private_segment_size: u32,
    /// Whether the launcher must add stack space to the private segment.
    pub dynamic_stack: bool,
    /// The most work-items in a work-group that the kernel was compiled for.
    pub max_workgroup_size: u32,
    /// The only work-group size that the kernel accepts, if it has one.
    pub required_workgroup_size: Option<[u32; 3]>,
    /// Whether the code assumes that no work-group is partial.
    pub uniform_workgroups: bool,
    /// Whether it is known to be right with a partial work-group, as OpenCL is from 2.0 on. Neither
    /// this nor [`uniform_workgroups`](Self::uniform_workgroups) holds where the metadata cannot tell:
    /// code objects before v5, and LLVM 15's, do not record that assumption.
    pub partial_workgroups: bool,
    /// Work-items in a wavefront: 32 or 64.
    pub wavefront_size: u32,
    /// The formats of its buffered `printf` calls, as the metadata's `amdhsa.printf` lists them.
    pub printf_formats: Arc<[String]>,
}

impl Kernel {
    /// A kernel as far as its descriptor tells: with no metadata, and so no known arguments.
    pub fn from_descriptor(name: &str, descriptor: Descriptor, descriptor_offset: u64) -> Self {
        Self {
            name: name.into(),
            symbol: format!("{name}.kd"),
            descriptor,
            descriptor_offset,
            arguments: Vec::new(),
            has_metadata: false,
            kernarg_size: descriptor.kernarg_size(),
            kernarg_alignment: 16,
            group_segment_size: descriptor.group_segment_size(),
            private_segment_size: descriptor.private_segment_size(),
            dynamic_stack: descriptor.dynamic_stack(),
            max_workgroup_size: 1024,
            required_workgroup_size: None,
            uniform_workgroups: false,
            partial_workgroups: false,
            wavefront_size: descriptor.wavefront_size(),
            printf_formats: Arc::default(),
        }
    }

    /// Where the first instruction is in the loaded image, if the descriptor is sound.
    pub fn entry_offset(&self) -> u64 {
        self.descriptor_offset.wrapping_add_signed(self.descriptor.entry_offset())
    }
}

/// One argument of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Argument {
    /// Its name in the source, if the compiler kept it.
    pub name: Option<String>,
    /// Its type in the source, if the compiler kept it.
    pub type_name: Option<String>,
    /// Where it starts in the kernarg segment.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
    /// What it holds.
    pub kind: ArgumentKind,
    /// For [`ArgumentKind::DynamicShared`], the alignment of the group memory: a power of two.
    pub pointee_alignment: Option<u32>,
}

/// What an argument holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentKind {
    /// A number or a structure, copied as it is.
    Value,
    /// An address in global memory.
    Buffer,
    /// An offset into group memory that is sized at dispatch.
    DynamicShared,
    /// An OpenCL `image`, `sampler`, `pipe` or `queue`, by the metadata's name for it.
    Other(String),
    /// Added by the compiler, for the launcher to fill.
    Hidden(Hidden),
}

/// What the launcher puts in a hidden argument. Axes are 0, 1 and 2 for x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hidden {
    /// The number of full work-groups along an axis.
    BlockCount(usize),
    /// The size of a full work-group along an axis.
    GroupSize(usize),
    /// The size of the partial work-group along an axis, or 0.
    Remainder(usize),
    /// OpenCL's global offset along an axis.
    GlobalOffset(usize),
    /// The number of dimensions of the grid.
    GridDims,
    /// The buffer for OpenCL's `printf`.
    PrintfBuffer,
    /// The buffer for calls to the host, such as HIP's `printf`.
    HostcallBuffer,
    /// The state for synchronising a cooperative launch.
    MultigridSync,
    /// The heap for `malloc` on the device.
    Heap,
    /// OpenCL's default device queue.
    DefaultQueue,
    /// The link from an enqueued kernel to its parent.
    CompletionAction,
    /// Bytes of group memory that are sized at dispatch.
    DynamicLdsSize,
    /// The high half of the private aperture's base.
    PrivateBase,
    /// The high half of the group aperture's base.
    SharedBase,
    /// The address of the queue.
    QueuePointer,
    /// Padding that the kernel does not read.
    None,
    /// A kind newer than this crate.
    Unknown,
}
