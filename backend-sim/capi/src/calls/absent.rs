//! The functions of features that the simulator lacks.
//!
//! Every query says that they are absent. A program that calls one anyway gets an error and an
//! `unsupported` finding.

use super::prelude::*;

/// Defines functions that refuse, whatever their arguments.
macro_rules! refuse {
    ($($feature:literal { $($name:ident($($argument:tt),*);)* })*) => {$($(
        pub(crate) fn $name(call: Call $(, $argument: Ignored)*) -> Result {
            Err(started()?.unsupported(call, $feature))
        }
    )*)*};
}

refuse! {
    "images with several levels" {
        hsa_ext_image_mipmap_array_get_level();
    }
    "semaphores shared with graphics" {
        hsa_amd_external_semaphore_handle_open();
        hsa_amd_external_semaphore_handle_close();
        hsa_amd_queue_signal_external_semaphore();
        hsa_amd_queue_wait_external_semaphore();
    }
    "queues that several users share" {
        hsa_amd_counted_queue_acquire();
        hsa_amd_counted_queue_release();
    }
    "driver events" {
        hsa_amd_signal_get_event_id();
    }
    "graphics interop" {
        hsa_amd_interop_map_buffer(_, _, _, _, _, _, _, _);
        hsa_amd_interop_map_buffer_with_size();
        hsa_amd_interop_unmap_buffer(_);
        hsa_amd_image_create(_, _, _, _, _, _);
        hsa_amd_image_create_v2();
    }
    "sharing between processes" {
        hsa_amd_ipc_signal_create(_, _);
        hsa_amd_ipc_signal_attach(_, _);
        hsa_amd_vmem_export_fabric_handle();
        hsa_amd_vmem_import_fabric_handle();
    }
    "dma-buf sharing" {
        hsa_amd_portable_export_dmabuf(_, _, _, _);
        hsa_amd_portable_export_dmabuf_v2(_, _, _, _, _);
        hsa_amd_portable_close_dmabuf(_);
        hsa_amd_vmem_export_shareable_handle(_, _, _);
        hsa_amd_vmem_import_shareable_handle(_, _);
    }
    "direct transfers between files and GPUs" {
        hsa_amd_ais_file_read(_, _, _, _, _, _);
        hsa_amd_ais_file_write(_, _, _, _, _, _);
    }
    "performance monitors" {
        hsa_amd_spm_acquire(_);
        hsa_amd_spm_release(_);
        hsa_amd_spm_set_dest_buffer(_, _, _, _, _, _);
    }
    "program-counter sampling" {
        hsa_ven_amd_pcs_iterate_configuration(_, _, _);
        hsa_ven_amd_pcs_create(_, _, _, _, _, _, _, _, _);
        hsa_ven_amd_pcs_create_from_id(_, _, _, _, _, _, _, _, _, _);
        hsa_ven_amd_pcs_destroy(_);
        hsa_ven_amd_pcs_start(_);
        hsa_ven_amd_pcs_stop(_);
        hsa_ven_amd_pcs_flush(_);
    }
}
