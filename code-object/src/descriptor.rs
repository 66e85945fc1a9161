//! The 64 bytes that a dispatch packet's kernel object points at.

/// A kernel descriptor: what the packet processor reads to start a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor([u8; Self::SIZE]);

impl Descriptor {
    /// A descriptor's size and alignment in bytes.
    pub const SIZE: usize = 64;

    /// Takes the bytes as they are in memory.
    pub const fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        Self(bytes)
    }

    /// The bytes as they are in memory.
    pub const fn bytes(&self) -> &[u8; Self::SIZE] {
        &self.0
    }

    /// Bytes of group memory for each work-group, without any that is sized at dispatch.
    pub fn group_segment_size(&self) -> u32 {
        u32::from_le_bytes(self.field(0))
    }

    /// Bytes of private memory for each work-item, without any dynamic stack.
    pub fn private_segment_size(&self) -> u32 {
        u32::from_le_bytes(self.field(4))
    }

    /// Bytes of arguments, hidden ones included. Older compilers leave this at 0.
    pub fn kernarg_size(&self) -> u32 {
        u32::from_le_bytes(self.field(8))
    }

    /// Where the first instruction is, relative to the descriptor.
    pub fn entry_offset(&self) -> i64 {
        i64::from_le_bytes(self.field(16))
    }

    /// Whether the kernel needs stack beyond its private segment size, as recursion does.
    pub fn dynamic_stack(&self) -> bool {
        self.properties() & (1 << 11) != 0
    }

    /// Whether the kernel is given the address of its dispatch packet, which has the grid's size.
    pub fn reads_dispatch_packet(&self) -> bool {
        self.properties() & (1 << 1) != 0
    }

    /// Work-items in a wavefront: 32 or 64.
    pub fn wavefront_size(&self) -> u32 {
        if self.properties() & (1 << 10) != 0 { 32 } else { 64 }
    }

    fn properties(&self) -> u16 {
        u16::from_le_bytes(self.field(56))
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|i| self.0[offset + i])
    }
}
