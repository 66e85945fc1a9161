//! Explains why ROCr did not start. It gives one status, out of resources, for every cause.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use doorbell::ErrorKind;

/// The likeliest cause, judged by the kernel driver's files under `root`. None is opened for use.
pub(crate) fn diagnose(root: &Path) -> (ErrorKind, &'static str) {
    let path = CString::new(root.join("dev/kfd").into_os_string().into_vec()).unwrap_or_default();
    // SAFETY: the path is a C string. The call goes through libc, as ROCr's own do.
    let is_open = unsafe { libc::access(path.as_ptr(), libc::R_OK | libc::W_OK) } == 0;
    match if is_open { Ok(()) } else { Err(io::Error::last_os_error().kind()) } {
        Err(io::ErrorKind::NotFound) => (
            ErrorKind::NoDriver,
            "there is no /dev/kfd, so the amdgpu driver is not loaded or is not passed to this \
             container. To run with no GPU, use `doorbell run`",
        ),
        Err(_) => (
            ErrorKind::NoDriver,
            "this user may not open /dev/kfd. Join the group that owns it, usually `render`",
        ),
        Ok(()) if !lists_a_gpu(root) => (ErrorKind::NoGpu, "the amdgpu driver lists no GPU"),
        Ok(()) => (
            ErrorKind::NoDriver,
            "the driver lists a GPU that ROCr cannot use. Check access to /dev/dri/renderD*, and \
             that this ROCm release supports the GPU",
        ),
    }
}

fn lists_a_gpu(root: &Path) -> bool {
    let nodes = std::fs::read_dir(root.join("sys/class/kfd/kfd/topology/nodes"));
    let mut nodes = nodes.into_iter().flatten().flatten();
    // A CPU's node has the id 0.
    nodes.any(|node| {
        std::fs::read_to_string(node.path().join("gpu_id")).is_ok_and(|id| id.trim() != "0")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_driver_and_no_gpu_are_told_apart() {
        let root = tempfile::tempdir().unwrap();
        let add = |file: &str, text: &str| {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
            diagnose(root.path())
        };
        assert_eq!(diagnose(root.path()).0, ErrorKind::NoDriver);
        assert_eq!(add("dev/kfd", "").0, ErrorKind::NoGpu);
        assert_eq!(add("sys/class/kfd/kfd/topology/nodes/0/gpu_id", "0\n").0, ErrorKind::NoGpu);
        assert!(add("sys/class/kfd/kfd/topology/nodes/1/gpu_id", "4106\n").1.contains("/dev/dri"));
    }
}
