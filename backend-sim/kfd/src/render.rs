//! A GPU's render node. ROCr uses it, through libdrm, for a few facts and for virtual memory.

use bytemuck::Zeroable;
use doorbell::{Address, AgentId, Permission};
use doorbell_host::lock;

use crate::abi::allocate::VRAM;
use crate::abi::{
    DeviceInfo, DrmVersion, GPU_ADDRESSES, GemAddress, GemMetadata, GemOperation, Info, PAGE,
    PrimeHandle,
};
use crate::gpus::{Gpus, errno};
use crate::memory::{Holder, Memory, offset_of};
use crate::user::Call;
use crate::{Errno, Result};

/// amdgpu's own ioctls, from number 0x40 on.
const NAMES: [&str; 22] = [
    "GEM_CREATE",
    "GEM_MMAP",
    "CTX",
    "BO_LIST",
    "CS",
    "INFO",
    "GEM_METADATA",
    "GEM_WAIT_IDLE",
    "GEM_VA",
    "WAIT_CS",
    "",
    "",
    "",
    "",
    "",
    "",
    "GEM_OP",
    "GEM_USERPTR",
    "WAIT_FENCES",
    "VM",
    "FENCE_TO_HANDLE",
    "SCHED",
];

pub(crate) struct RenderNode<'a> {
    pub(crate) gpus: &'a Gpus,
    pub(crate) memory: &'a Memory,
    pub(crate) gpu: AgentId,
}

impl RenderNode<'_> {
    pub(crate) fn ioctl(&self, call: Call, number: u8) -> Result {
        match number {
            0x00 => call.with(|it| version(call, it)),
            0x09 => call.with(|&mut handle| self.close(handle)),
            0x2d => call.with(|it| self.export(it)),
            0x2e => call.with(|it| self.import(it)),
            0x41 => call.with(|it: &mut u64| {
                let handle = *it as u32;
                self.memory
                    .table()
                    .of_render_node(self.gpu, handle)
                    .map(|_| *it = offset_of(handle as usize - 1))
            }),
            0x45 => call.with(|it| self.answer(call, it)),
            0x46 => call.with(|it| self.metadata(it)),
            0x48 => call.with(|it| self.change_page_table(it)),
            0x50 => call.with(|it| self.describe(call, it)),
            _ => Err(
                match NAMES.get(usize::from(number).wrapping_sub(0x40)).filter(|it| !it.is_empty())
                {
                    Some(name) => {
                        self.gpus.unsupported(format_args!("ioctl DRM_IOCTL_AMDGPU_{name}"))
                    }
                    None => self.gpus.unsupported(format_args!("DRM ioctl {number:#04x}")),
                },
            ),
        }
    }

    fn answer(&self, call: Call, asked: &Info) -> Result {
        let reply = |bytes: &[u8]| {
            // As from a newer driver's answer, a field that is not known here reads as zero.
            let mut bytes = bytes.to_vec();
            bytes.resize(asked.size.min(1024) as usize, 0);
            call.write(asked.answer, &bytes)
        };
        let (profile, left) = (self.gpus.profile(), self.memory.available(self.gpu));
        match asked.query {
            _ if asked.size == 0 || asked.answer == 0 => Err(Errno::INVAL),
            // ACCEL_WORKING
            0x00 => reply(&[1]),
            // HW_IP_COUNT, and READ_MMR_REG, whose registers describe tiling
            0x03 | 0x15 => reply(&[]),
            // VRAM_USAGE
            0x10 => reply(&(profile.device_memory - left).to_le_bytes()),
            0x16 => reply(bytemuck::bytes_of(&self.device_info())),
            query => Err(self
                .gpus
                .unsupported(format_args!("query {query:#04x} of DRM_IOCTL_AMDGPU_INFO"))),
        }
    }

    fn device_info(&self) -> DeviceInfo {
        let profile = self.gpus.profile();
        DeviceInfo {
            device_id: profile.chip_id,
            revisions: [profile.asic_revision; 3],
            // AMDGPU_FAMILY_AI, NV, GC_11_0_0 and GC_12_0_0
            family: match self.gpus.profile().chip().version[0] {
                ..=9 => 141,
                10 => 143,
                11 => 145,
                _ => 152,
            },
            shader_engines: profile.shader_engines,
            shader_arrays: profile.shader_arrays,
            counter_khz: (self.gpus.state.topology.system_info().timestamp_frequency / 1000) as u32,
            clocks_khz: [profile.clock_mhz, profile.chip().memory_clock_mhz]
                .map(|it| u64::from(it) * 1000),
            compute_units: profile.compute_units,
            addresses: GPU_ADDRESSES,
            alignment: PAGE as u32,
            fragment_size: 2 << 20,
            page_size: PAGE as u32,
            ..Zeroable::zeroed()
        }
    }

    /// A buffer has one handle in a node, however often it is imported.
    fn import(&self, asked: &mut PrimeHandle) -> Result {
        let (mut table, holder) = (self.memory.table(), Holder::Render(self.gpu));
        let shared = table.exported(asked.file)?;
        let key = table.find(holder, Some(&shared)).unwrap_or_else(|| table.insert(shared, holder));
        asked.handle = key as u32 + 1;
        Ok(())
    }

    fn export(&self, asked: &mut PrimeHandle) -> Result {
        let mut table = self.memory.table();
        let shared = table.of_render_node(self.gpu, asked.handle)?.shared.clone();
        table.export(shared, asked.flags).map(|file| asked.file = file)
    }

    fn close(&self, handle: u32) -> Result {
        let mut table = self.memory.table();
        let object = table.of_render_node(self.gpu, handle).map_err(|_| Errno::INVAL)?;
        object.mappings.iter().for_each(|&(gpu, address)| self.gpus.buffers.unmap(gpu, address));
        table.objects.remove(handle as usize - 1);
        Ok(())
    }

    fn change_page_table(&self, asked: &GemAddress) -> Result {
        let (mut table, address) = (self.memory.table(), Address(asked.address));
        let object = table.of_render_node(self.gpu, asked.handle)?;
        let existing = object.mappings.iter().position(|it| it.1 == address);
        match asked.operation {
            1 if existing.is_none() => {
                let permission = match asked.flags {
                    flags if flags & 1 << 2 != 0 => Permission::ReadWrite,
                    flags if flags & 1 << 1 != 0 => Permission::Read,
                    _ => Permission::None,
                };
                let source = (&object.shared.buffer, asked.offset);
                self.gpus
                    .buffers
                    .map(self.gpu, source, (address, asked.size), permission)
                    .map_err(errno)?;
                object.mappings.push((self.gpu, address));
            }
            2 => self
                .gpus
                .buffers
                .unmap(self.gpu, object.mappings.swap_remove(existing.ok_or(Errno::NOENT)?).1),
            3 | 4 => {
                return Err(self.gpus.unsupported("AMDGPU_VA_OP_CLEAR or AMDGPU_VA_OP_REPLACE"));
            }
            _ => return Err(Errno::INVAL),
        }
        Ok(())
    }

    fn metadata(&self, asked: &mut GemMetadata) -> Result {
        let shared = self.memory.table().of_render_node(self.gpu, asked.handle)?.shared.clone();
        match asked.operation {
            1 if asked.size as usize <= size_of_val(&asked.data) => {
                *lock(&shared.metadata) = *asked
            }
            2 => {
                *asked =
                    GemMetadata { handle: asked.handle, operation: 2, ..*lock(&shared.metadata) }
            }
            _ => return Err(Errno::INVAL),
        }
        Ok(())
    }

    /// Gives the size, alignment, domain and flags that a buffer was made with.
    fn describe(&self, call: Call, asked: &GemOperation) -> Result {
        let shared = self.memory.table().of_render_node(self.gpu, asked.handle)?.shared.clone();
        match asked.operation {
            0 => call.write(
                asked.value,
                &[shared.buffer.size, PAGE, if shared.flags & VRAM != 0 { 4 } else { 2 }, 0],
            ),
            1 => Err(self.gpus.unsupported("AMDGPU_GEM_OP_SET_PLACEMENT")),
            _ => Err(Errno::INVAL),
        }
    }
}

/// The caller asks once for the texts' lengths, and again for the texts.
fn version(call: Call, asked: &mut DrmVersion) -> Result {
    asked.numbers = [3, 57, 0, 0];
    for ([length, address], text) in asked.texts.iter_mut().zip(["amdgpu", "0", "AMD GPU"]) {
        let room = if *address == 0 { 0 } else { text.len().min(*length as usize) };
        call.write(*address, &text.as_bytes()[..room])?;
        *length = text.len() as u64;
    }
    Ok(())
}
