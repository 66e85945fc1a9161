//! Stand-ins for the calls that clang makes of target constructs. Each has the contract of LLVM's.

use std::ffi::{CStr, c_char, c_int, c_void};

use doorbell_sim::internal::Unchecked;

use super::tool;
use crate::base::sites::Call;

type Pointer = *mut c_void;

#[allow(clippy::too_many_arguments, reason = "the signature is LLVM's")]
pub(crate) unsafe fn __tgt_target_kernel(
    _: Call,
    next: impl FnOnce() -> c_int,
    location: Pointer,
    _device: i64,
    _teams: i32,
    _threads: i32,
    _region: Pointer,
    _arguments: Pointer,
) -> c_int {
    // SAFETY: it is null or an `ident_t`, whose third word is null or a constant C string.
    let place = unsafe {
        let text = location.cast::<[*const c_char; 3]>().as_ref().map(|it| it[2]);
        text.filter(|it| !it.is_null()).map(|it| CStr::from_ptr(it))
    };
    let outer = tool::REGION.replace(place);
    let status = next();
    tool::REGION.set(outer);
    if status == 0 && !tool::is_attached() {
        super::checking().inspect(|it| it.machine.state.findings.give_up(Unchecked::OpenMp));
    }
    status
}
