//! AMD's loader extension, whose functions are reached through a table and are not exported.

use std::sync::Arc;

use doorbell_sim::internal::{Executable, Image};

use super::prelude::*;

function_table! {
    pub(super) TABLE: hsa_ven_amd_loader_1_03_pfn_t;
    hsa_ven_amd_loader_query_host_address:
        host_address(device: *const c_void, host: *mut *const c_void);
    hsa_ven_amd_loader_query_segment_descriptors:
        segments(descriptors: *mut hsa_ven_amd_loader_segment_descriptor_t, count: *mut usize);
    hsa_ven_amd_loader_query_executable:
        executable_at(device: *const c_void, executable: *mut hsa_executable_t);
    hsa_ven_amd_loader_executable_iterate_loaded_code_objects:
        iterate_images(executable: hsa_executable_t, callback: MemberVisitor<hsa_executable_t, hsa_loaded_code_object_t>, data: *mut c_void);
    hsa_ven_amd_loader_loaded_code_object_get_info:
        image_attribute(image: hsa_loaded_code_object_t, attribute: u32, value: *mut c_void);
    hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size:
        read_part(file: hsa_file_t, offset: usize, size: usize, reader: *mut hsa_code_object_reader_t);
    hsa_ven_amd_loader_iterate_executables:
        iterate_executables(callback: Visitor<hsa_executable_t>, data: *mut c_void);
}

/// The bytes in the table of version 1.`minor`.
pub(super) fn table_length(minor: u16) -> Option<usize> {
    [3, 5, 6, 7].get(usize::from(minor)).map(|entries| entries * size_of::<usize>())
}

impl Runtime {
    pub(super) fn image_handle(
        &self,
        executable: &Executable,
        index: usize,
    ) -> hsa_loaded_code_object_t {
        hsa_loaded_code_object_t {
            handle: self.handles.member(Kind::Image, executable.handle, index),
        }
    }

    fn images(&self) -> impl Iterator<Item = (hsa_executable_t, Arc<Image>)> {
        self.machine.state.code.executables().into_iter().flat_map(|executable| {
            let handle = self.executable_handle(&executable);
            executable.images().into_iter().map(move |image| (handle, image))
        })
    }

    fn image_at(&self, address: Address) -> Result<(hsa_executable_t, Arc<Image>)> {
        self.images()
            .find(|(_, image)| image.memory.offset_of(address.0).is_some())
            .ok_or(INVALID_ARGUMENT)
    }
}

fn host_address(device: Address, host: Out<*const c_void>) -> Result {
    let (_, image) = started()?.image_at(device)?;
    host.set((image.memory.host_address + (device.0 - image.memory.address.0)) as *const c_void)
}

fn executable_at(device: Address, executable: Out<hsa_executable_t>) -> Result {
    executable.set(started()?.image_at(device)?.0)
}

/// With no array and a count of 0, it gives the count.
fn segments(
    descriptors: Out<hsa_ven_amd_loader_segment_descriptor_t>,
    count: Out<usize>,
) -> Result {
    let runtime = started()?;
    let room = count.leading::<usize>()?;
    require(descriptors.is_null() == (room == 0))?;
    let mut all = Vec::new();
    for (executable, image) in runtime.images() {
        let file = image.code_object.bytes();
        all.extend(image.code_object.segments().iter().map(|segment| {
            hsa_ven_amd_loader_segment_descriptor_t {
                agent: agent_handle(image.memory.owner),
                executable,
                code_object_storage_type: HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_MEMORY,
                code_object_storage_base: file.as_ptr().cast(),
                code_object_storage_size: file.len(),
                code_object_storage_offset: segment.file_offset as usize,
                segment_base: image.memory.address.offset(segment.offset).0 as *const c_void,
                segment_size: segment.size as usize,
            }
        }));
    }
    match room {
        0 => count.set(all.len()),
        _ if room == all.len() => descriptors.set_all(&all),
        _ => Err(Refusal(HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS)),
    }
}

fn iterate_images(
    handle: hsa_executable_t,
    callback: VisitMember<hsa_executable_t, hsa_loaded_code_object_t>,
    data: Data,
) -> Result {
    let runtime = started()?;
    let executable = runtime.executable(handle)?;
    callback.each_of(
        handle,
        (0..executable.images().len()).map(|index| runtime.image_handle(&executable, index)),
        data,
    )
}

fn image_attribute(image: hsa_loaded_code_object_t, attribute: u32, value: Answer) -> Result {
    let runtime = started()?;
    let (number, index) = runtime.handles.owner_and_index(Kind::Image, image.handle)?;
    let executable =
        runtime.machine.state.code.executable(number).map_err(|_| Kind::Image.invalid())?;
    let image = executable.images().get(index).cloned().ok_or(Kind::Image.invalid())?;
    let (file, memory) = (image.code_object.bytes(), &image.memory);
    let uri =
        format!("memory://{}#offset={:p}&size={}", std::process::id(), file.as_ptr(), file.len());
    match attribute {
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_EXECUTABLE => {
            value.set(runtime.executable_handle(&executable))
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_KIND => {
            value.set(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_KIND_AGENT)
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_AGENT => value.set(agent_handle(memory.owner)),
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_TYPE => {
            value.set(HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_MEMORY)
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_BASE => {
            value.set(file.as_ptr())
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_SIZE => {
            value.set(file.len())
        }
        // An image starts at address 0 of its file, so the two are equal.
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_DELTA
        | HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE => value.set(memory.address),
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE => value.set(memory.size),
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI_LENGTH => value.set(uri.len() as u32),
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI => value.set_text(&uri),
        _ => Err(unknown_attribute("a loaded code object", attribute)),
    }
}

fn read_part(
    file: hsa_file_t,
    offset: usize,
    size: usize,
    reader: Out<hsa_code_object_reader_t>,
) -> Result {
    super::code_object::read_file(file, offset as u64, Some(size as u64), &reader)
}

fn iterate_executables(callback: Visit<hsa_executable_t>, data: Data) -> Result {
    let runtime = started()?;
    callback.each(
        runtime.machine.state.code.executables().iter().map(|it| runtime.executable_handle(it)),
        data,
    )
}
