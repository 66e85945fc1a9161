//! Finds out what a kernel object is, since ROCr loads code with no word to the driver.
//!
//! ROCr lists its code objects for debuggers, each by its address and the URI of its file. A file is used
//! only if its read-only segments match what the GPU has, because its memory may have been reused.
//! As in a GPU's instruction cache, what is known stays true until ROCr has the caches invalidated.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use doorbell::code_object::CodeObject;
use doorbell::{Address, AgentId, KernelObject};
use doorbell_sim::internal::{ROCR_KERNEL, Site, Unchecked};
use rustc_hash::FxHashSet;

use crate::gpus::Gpus;
use crate::user;

/// More than any process loads. It ends a walk of a list that has been damaged.
const LONGEST_LIST: usize = 1 << 20;

/// Code that the machine has been told of.
struct Image {
    executable: u64,
    gpu: AgentId,
    start: u64,
    size: u64,
    /// `None` for one kernel that is in no known file.
    file: Option<CodeObject>,
}

#[derive(Default)]
pub(crate) struct Code {
    /// The address of ROCr's `r_debug`.
    pub(crate) debug_list: u64,
    images: Vec<Image>,
    /// The kernel objects that have been looked up since the caches were invalidated.
    known: FxHashSet<u64>,
    /// The same for the executables that have been compared with the GPU's memory.
    compared: FxHashSet<u64>,
}

impl Image {
    fn is_loaded(&self, gpus: &Gpus) -> bool {
        self.file.as_ref().is_some_and(|file| matches_memory(gpus, self.gpu, file, self.start))
    }
}

fn matches_memory(gpus: &Gpus, gpu: AgentId, file: &CodeObject, start: u64) -> bool {
    file.segments().iter().filter(|it| !it.writable).all(|segment| {
        let bytes = &file.bytes()[segment.file_offset as usize..][..segment.file_size as usize];
        let place = gpus.buffers.place(
            Some(gpu),
            start.wrapping_add(segment.offset),
            bytes.len() as u64,
            false,
        );
        let Some(mut loaded) = place.map(|it| it.to_vec()) else { return false };
        // The host may have written to a `__constant__` variable, though its segment is read-only.
        for variable in file.variables() {
            let within =
                |it: u64| it.saturating_sub(segment.offset).min(segment.file_size) as usize;
            let range = within(variable.offset)..within(variable.offset + variable.size);
            loaded[range.clone()].copy_from_slice(&bytes[range]);
        }
        loaded == bytes
    })
}

/// The bytes that a URI such as `file:///a.so#offset=0x1000&size=99` or `memory://7#offset=…` names.
fn fetch(uri: &[u8]) -> Option<Vec<u8>> {
    let uri = str::from_utf8(uri).ok()?;
    let (name, range) = uri.split_once(['#', '?']).unwrap_or((uri, ""));
    let number = |key: &str| {
        let text = range.split('&').find_map(|it| it.strip_prefix(key))?;
        text.strip_prefix("0x").map_or(text.parse(), |it| u64::from_str_radix(it, 16)).ok()
    };
    let (offset, size) = (number("offset=").unwrap_or(0), number("size="));
    let Some(path) = name.strip_prefix("file://") else {
        return user::read_list(offset, size? as usize).ok();
    };
    let file =
        File::open(OsStr::from_bytes(&Vec::from_iter(percent_encoding::percent_decode_str(path))))
            .ok()?;
    let rest = file.metadata().ok()?.len().checked_sub(offset)?;
    let mut bytes = vec![0; size.unwrap_or(rest).min(rest) as usize];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

impl Code {
    pub(crate) fn invalidate(&mut self) {
        self.known.clear();
        self.compared.clear();
    }

    /// Tells the machine of the kernel whose descriptor is at `object`. If there is none, the packet
    /// processor refuses the packet.
    pub(crate) fn look_up(&mut self, gpus: &Gpus, gpu: AgentId, object: u64) {
        let Some(descriptor) = gpus.buffers.place(Some(gpu), object, 64, false) else {
            return self.unload(gpus, object, 1);
        };
        if !self.known.insert(object) {
            return;
        }
        let holder = self.images.iter().find(|it| object.wrapping_sub(it.start) < it.size);
        // The same file may have been loaded again at the same address, for another GPU.
        let holder = holder.filter(|it| it.gpu == gpu);
        if let Some(image) =
            holder.filter(|it| self.compared.contains(&it.executable) || it.is_loaded(gpus))
        {
            self.compared.insert(image.executable);
            return;
        }
        let loaded = match self.listed(gpus, gpu, object) {
            Some((start, file)) => {
                let size = file.image_size();
                self.unload(gpus, start, size);
                let executable = gpus.loader.adopt_code(gpu, file.clone(), Address(start));
                executable.map(|executable| Image {
                    executable,
                    gpu,
                    start,
                    size,
                    file: Some(file),
                })
            }
            None => {
                self.unload(gpus, object, 64);
                // ROCr puts each of its own kernels right behind a header of 256 bytes with no version.
                // No code object has that layout.
                let [version, _, entry, ..]: [u64; 8] =
                    bytemuck::pod_read_unaligned(&descriptor.to_vec());
                let name = if (version, entry) == (0, 256) {
                    ROCR_KERNEL.to_owned()
                } else {
                    gpus.state.findings.give_up(Unchecked::UnknownCode);
                    "unknown kernel".to_owned()
                };
                let executable = gpus.loader.adopt_kernel(gpu, name, KernelObject(object));
                executable.map(|executable| Image {
                    executable,
                    gpu,
                    start: object,
                    size: 64,
                    file: None,
                })
            }
        };
        self.compared.extend(loaded.iter().map(|it| it.executable));
        self.images.extend(loaded);
    }

    /// Forgets all that was in these bytes.
    fn unload(&mut self, gpus: &Gpus, start: u64, size: u64) {
        let overlaps =
            |it: &mut Image| it.start < start.saturating_add(size) && start < it.start + it.size;
        for image in self.images.extract_if(.., overlaps) {
            // It cannot fail, since each is destroyed once.
            let _ = gpus.loader.destroy(image.executable, Site::Unknown);
            self.known.retain(|&it| it.wrapping_sub(image.start) >= image.size);
        }
    }

    /// The listed code object that holds `object`, and where it starts.
    fn listed(&self, gpus: &Gpus, gpu: AgentId, object: u64) -> Option<(u64, CodeObject)> {
        // These are `r_debug` and `link_map` of <link.h>.
        let [_, first] = user::read::<[u64; 2]>(self.debug_list).ok()?;
        let entries = std::iter::successors(user::read::<[u64; 4]>(first).ok(), |&[.., next]| {
            user::read(next).ok()
        });
        let [start, uri, ..] =
            entries.take(LONGEST_LIST).filter(|it| it[0] <= object).max_by_key(|it| it[0])?;
        let file = CodeObject::parse(&fetch(&user::read_text(uri).ok()?)?).ok()?;
        (object - start < file.image_size() && matches_memory(gpus, gpu, &file, start))
            .then_some((start, file))
    }
}
