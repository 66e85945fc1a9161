//! The caller's memory. As in a kernel, a bad pointer gives `EFAULT` and never a crash.

use bytemuck::Pod;
use libc::{c_ulong, iovec, pid_t};

use crate::{Errno, Result};

type Transfer =
    unsafe extern "C" fn(pid_t, *const iovec, c_ulong, *const iovec, c_ulong, c_ulong) -> isize;

/// # Safety
/// `function` must be allowed to use `size` bytes at `ours`, and at `theirs` if those are mapped.
unsafe fn transfer(function: Transfer, ours: *const u8, theirs: u64, size: usize) -> Result {
    let [ours, theirs] = [ours as _, theirs as _].map(|iov_base| iovec { iov_base, iov_len: size });
    // SAFETY: the caller's promise. The kernel checks that the bytes are mapped.
    let moved = unsafe { function(libc::getpid(), &ours, 1, &theirs, 1, 0) };
    (moved == size as isize).then_some(()).ok_or(Errno::FAULT)
}

pub(crate) fn read_into(address: u64, bytes: &mut [u8]) -> Result {
    // SAFETY: it writes only to `bytes`.
    unsafe { transfer(libc::process_vm_readv, bytes.as_mut_ptr(), address, bytes.len()) }
}

pub(crate) fn read<T: Pod>(address: u64) -> Result<T> {
    let mut value = T::zeroed();
    read_into(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
}

pub(crate) fn read_list<T: Pod>(address: u64, count: usize) -> Result<Vec<T>> {
    let mut list = bytemuck::try_zeroed_vec(count).map_err(|()| Errno::NOMEM)?;
    read_into(address, bytemuck::cast_slice_mut(&mut list)).map(|()| list)
}

/// A C string of no more than a path's length.
pub(crate) fn read_text(address: u64) -> Result<Vec<u8>> {
    let mut text = vec![0; 2 * libc::PATH_MAX as usize];
    // The read stops short at the end of a mapping, with what came before that in place.
    let _ = read_into(address, &mut text);
    text.truncate(text.iter().position(|&it| it == 0).ok_or(Errno::NAMETOOLONG)?);
    Ok(text)
}

/// One ioctl. It stands for the caller's promise that the driver may write where its argument says.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    request: u32,
    argument: u64,
}

impl Call {
    /// # Safety
    /// Whatever the ioctl writes to must be the caller's to overwrite, if it is mapped.
    pub(crate) unsafe fn new(request: u32, argument: u64) -> Self {
        Self { request, argument }
    }

    /// The letter of its family, and its number there. Its size is left out, since arguments grow.
    pub(crate) fn name(self) -> (u8, u8) {
        ((self.request >> 8) as u8, self.request as u8)
    }

    fn size(self) -> usize {
        self.request as usize >> 16 & 0x3fff
    }

    /// As [`Call::with`], for an array that follows a `Head` in the argument.
    pub(crate) fn with_tail<Head, T: Pod>(
        self,
        count: usize,
        act: impl FnOnce(&mut [T]) -> Result,
    ) -> Result {
        if count > self.size().saturating_sub(size_of::<Head>()) / size_of::<T>() {
            return Err(Errno::INVAL);
        }
        let address = self.argument.wrapping_add(size_of::<Head>() as u64);
        let mut tail = read_list(address, count)?;
        act(&mut tail).and_then(|()| self.write(address, &tail))
    }

    /// Writes to an address that the argument gave.
    pub(crate) fn write<T: Pod>(self, address: u64, values: &[T]) -> Result {
        // SAFETY: it only reads `values`, and the rest was promised to `new`.
        unsafe {
            transfer(libc::process_vm_writev, values.as_ptr().cast(), address, size_of_val(values))
        }
    }

    /// Copies the argument in, and out again even after an error. What the caller's lacks reads as zero.
    pub(crate) fn with<T: Pod>(self, act: impl FnOnce(&mut T) -> Result) -> Result {
        let (is_input, is_output) = (self.request >> 30 & 1 != 0, self.request >> 31 != 0);
        let (size, mut value) = (size_of::<T>().min(self.size()), T::zeroed());
        if is_input {
            read_into(self.argument, &mut bytemuck::bytes_of_mut(&mut value)[..size])?;
        }
        let outcome = act(&mut value);
        if is_output {
            self.write(self.argument, &bytemuck::bytes_of(&value)[..size])?;
        }
        outcome
    }
}
