//! Typed memory that remembers the work that uses it.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::context::invalid;
use super::lock::one_step;
use super::region::Region;
use super::transfer;
use crate::{Address, Error, ErrorKind, Result, Runtime};

/// An array of `T` that kernels and copies can use.
///
/// As a kernel argument, `&buffer` is read, and `&mut buffer` or `buffer` is read and written.
/// Work that conflicts on a range of it runs in the order submitted, on any queue or GPU, with no
/// wait on the host. The memory is freed once the buffer is dropped and its work is complete.
///
/// To use only a part of it, take a [`slice`](Buffer::slice).
pub struct Buffer<R: Runtime, T> {
    pub(super) region: Region<R>,
    len: usize,
    element: PhantomData<T>,
}

/// The bytes that `len` elements take.
#[track_caller]
pub(super) fn size_for<T>(len: usize) -> Result<usize> {
    match len.checked_mul(size_of::<T>()) {
        Some(size) => Ok(size),
        None => {
            let message = format!("{len} elements of {} bytes overflow", size_of::<T>());
            Err(Error::new(ErrorKind::OutOfMemory, "allocate", message))
        }
    }
}

impl<R: Runtime, T: Pod> Buffer<R, T> {
    /// Waits for the work that writes the buffer, and returns its contents.
    ///
    /// # Errors
    /// Why that work failed, if it did.
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let _step = one_step();
        let mut values = vec![T::zeroed(); self.len];
        self.read(&mut values)?;
        Ok(values)
    }

    /// As [`Buffer::to_vec`], into `values`, which must be as long.
    #[track_caller]
    pub fn read(&self, values: &mut [T]) -> Result<()> {
        let _step = one_step();
        self.check_len("read a buffer", values.len())?;
        transfer::read(&self.region, bytemuck::cast_slice_mut(values))
    }

    /// Waits for all work that uses the buffer, then replaces its contents with `values`, which
    /// must be as long. This also clears the failure of an earlier writer.
    #[track_caller]
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        let _step = one_step();
        self.check_len("write a buffer", values.len())?;
        transfer::write(&self.region, bytemuck::cast_slice(values))
    }

    /// All of `region`, which must be a whole number of aligned elements.
    #[track_caller]
    pub(super) fn over(region: Region<R>, operation: &'static str) -> Result<Self> {
        let (size, name) = (size_of::<T>(), std::any::type_name::<T>());
        if size == 0 || !region.size.is_multiple_of(size) {
            let message =
                format!("{} bytes are no whole number of `{name}`, of {size} each", region.size);
            return Err(invalid(operation, message));
        }
        if !region.address.0.is_multiple_of(align_of::<T>() as u64) {
            let message = format!("{} is not aligned for `{name}`", region.address);
            return Err(invalid(operation, message));
        }
        let len = region.size / size;
        Ok(Self::new(region, len))
    }
}

impl<R: Runtime, T> Buffer<R, T> {
    pub(super) fn new(region: Region<R>, len: usize) -> Self {
        Self { region, len, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element. Work that is given only this is not tracked.
    pub fn address(&self) -> Address {
        self.region.address
    }

    #[track_caller]
    fn check_len(&self, operation: &'static str, len: usize) -> Result<()> {
        if len != self.len {
            let message = format!("the buffer has {} elements, not {len}", self.len);
            return Err(invalid(operation, message));
        }
        Ok(())
    }

    /// The two ends of a copy of all of this buffer.
    #[track_caller]
    pub(super) fn ends<'a>(&'a self, to: &'a Self) -> Result<(&'a Region<R>, &'a Region<R>)> {
        if self.len != to.len {
            let message =
                format!("the source has {} elements, the destination {}", self.len, to.len);
            return Err(invalid("copy", message));
        }
        self.region.apart_from(&to.region)
    }
}

impl<R: Runtime, T> fmt::Debug for Buffer<R, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("address", &self.address()).field("len", &self.len).finish()
    }
}
