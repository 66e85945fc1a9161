//! The HSAIL finalizer extension, which the simulator lacks.
#![allow(clippy::too_many_arguments, reason = "the signatures are HSA's")]

use crate::calls::prelude::*;

crate::calls::refuse! {
    "HSAIL finalizer" {
        hsa_ext_program_create(_, _, _, _, _);
        hsa_ext_program_destroy(_);
        hsa_ext_program_add_module(_, _);
        hsa_ext_program_iterate_modules(_, _, _);
        hsa_ext_program_get_info(_, _, _);
        hsa_ext_program_finalize(_, _, _, _, _, _, _);
    }
}

/// Writes at most `length` bytes of the extension's table.
pub(crate) fn finalizer_table(_: &Runtime, _length: usize, _table: &Answer) -> Result {
    Err(Refusal(HSA_STATUS_ERROR))
}
