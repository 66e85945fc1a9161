//! Slices, splits and casts of a buffer.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};

use bytemuck::Pod;

use super::buffer::Buffer;
use super::context::invalid;
use crate::{Result, Runtime};

/// A borrowed part of a [`Buffer`]. It dereferences to a buffer, so it goes wherever `&Buffer` does.
pub struct View<'a, R: Runtime, T>(Buffer<R, T>, PhantomData<&'a ()>);

/// A part of a [`Buffer`] that may be written: by the host, by a kernel, or as a [`Destination`].
///
/// It never lends a `&mut Buffer`, since that could be swapped out to become a second owner:
///
/// ```compile_fail,E0596
/// # let gpu = doorbell::Device::first(&doorbell_sim::Sim::new())?;
/// let mut x = gpu.buffer::<u32>(2)?;
/// let alias = std::mem::replace(&mut *x.slice_mut(..)?, gpu.buffer(2)?);
/// # Ok::<(), doorbell::Error>(())
/// ```
///
/// ```compile_fail,E0277
/// # let gpu = doorbell::Device::first(&doorbell_sim::Sim::new())?;
/// let mut x = gpu.buffer::<u32>(2)?;
/// let mut view = x.slice_mut(..)?;
/// let alias: &mut doorbell::Buffer<doorbell_sim::Sim, u32> = std::borrow::BorrowMut::borrow_mut(&mut view);
/// # Ok::<(), doorbell::Error>(())
/// ```
pub struct ViewMut<'a, R: Runtime, T>(Buffer<R, T>, PhantomData<&'a mut ()>);

/// What a copy or a fill may write: a [`Buffer`] or a [`ViewMut`]. The trait is sealed.
pub trait Destination<R: Runtime, T>: sealed::Destination<R, T> {}

impl<R: Runtime, T, D: sealed::Destination<R, T>> Destination<R, T> for D {}

mod sealed {
    use super::{Buffer, Runtime};

    pub trait Destination<R: Runtime, T> {
        fn buffer(&self) -> &Buffer<R, T>;
    }
}

impl<R: Runtime, T> sealed::Destination<R, T> for Buffer<R, T> {
    fn buffer(&self) -> &Buffer<R, T> {
        self
    }
}

impl<R: Runtime, T> sealed::Destination<R, T> for ViewMut<'_, R, T> {
    fn buffer(&self) -> &Buffer<R, T> {
        &self.0
    }
}

impl<R: Runtime, T, D: sealed::Destination<R, T>> sealed::Destination<R, T> for &mut D {
    fn buffer(&self) -> &Buffer<R, T> {
        D::buffer(self)
    }
}

impl<R: Runtime, T: Pod> Buffer<R, T> {
    /// A range of the elements. Work on it conflicts only with work on ranges that overlap it.
    ///
    /// ```
    /// let gpu = doorbell::Device::first(&doorbell_sim::Sim::new())?;
    /// let mut x = gpu.upload(&[1_u32, 2, 3, 4])?;
    /// let (low, mut high) = x.split_at_mut(2)?;
    /// gpu.copy(&low, &mut high)?;
    /// assert_eq!(x.slice(1..)?.to_vec()?, [2, 1, 2]);
    /// # Ok::<(), doorbell::Error>(())
    /// ```
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, R, T>> {
        Ok(View(self.part(range)?, PhantomData))
    }

    /// As [`Buffer::slice`], for writing.
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, R, T>> {
        Ok(ViewMut(self.part(range)?, PhantomData))
    }

    /// The elements before `middle` and the rest, which two queues can write at once.
    #[track_caller]
    pub fn split_at_mut(
        &mut self,
        middle: usize,
    ) -> Result<(ViewMut<'_, R, T>, ViewMut<'_, R, T>)> {
        let (before, rest) = (self.part(..middle)?, self.part(middle..)?);
        Ok((ViewMut(before, PhantomData), ViewMut(rest, PhantomData)))
    }

    /// As [`Buffer::split_at_mut`], into two buffers. The memory is freed once both are dropped.
    #[track_caller]
    pub fn into_split(self, middle: usize) -> Result<(Self, Self)> {
        Ok((self.part(..middle)?, self.part(middle..)?))
    }

    /// The same bytes as elements of another type, for which their size and address must be fit.
    #[track_caller]
    pub fn cast<U: Pod>(&self) -> Result<View<'_, R, U>> {
        Ok(View(Buffer::over(self.region.clone(), "cast a buffer")?, PhantomData))
    }

    /// As [`Buffer::cast`], for writing.
    #[track_caller]
    pub fn cast_mut<U: Pod>(&mut self) -> Result<ViewMut<'_, R, U>> {
        Ok(ViewMut(Buffer::over(self.region.clone(), "cast a buffer")?, PhantomData))
    }

    #[track_caller]
    fn part(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        // Wider than `usize`, so that an inclusive end cannot overflow.
        let start = match range.start_bound() {
            Bound::Included(&first) => first as u128,
            Bound::Excluded(&before) => before as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len() as u128,
        };
        if start > end || end > self.len() as u128 {
            let message = format!("{start}..{end} is not a range of its {} elements", self.len());
            return Err(invalid("slice a buffer", message));
        }
        let (start, len) = (start as usize, (end - start) as usize);
        Ok(Self::new(self.region.part(start * size_of::<T>(), len * size_of::<T>()), len))
    }
}

// These keep the borrow of the whole buffer, so that a function can return a view of a view.
impl<'a, R: Runtime, T: Pod> View<'a, R, T> {
    /// As [`Buffer::slice`]. The result may outlive this view.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(View(self.0.slice(range)?.0, PhantomData))
    }

    /// As [`Buffer::cast`]. The result may outlive this view.
    #[track_caller]
    pub fn cast<U: Pod>(&self) -> Result<View<'a, R, U>> {
        Ok(View(self.0.cast()?.0, PhantomData))
    }
}

impl<'a, R: Runtime, T: Pod> ViewMut<'a, R, T> {
    /// As [`Buffer::write`].
    #[track_caller]
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        self.0.write(values)
    }

    /// As [`Buffer::slice_mut`].
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, R, T>> {
        self.0.slice_mut(range)
    }

    /// As [`Buffer::split_at_mut`].
    #[track_caller]
    pub fn split_at_mut(
        &mut self,
        middle: usize,
    ) -> Result<(ViewMut<'_, R, T>, ViewMut<'_, R, T>)> {
        self.0.split_at_mut(middle)
    }

    /// As [`Buffer::cast_mut`].
    #[track_caller]
    pub fn cast_mut<U: Pod>(&mut self) -> Result<ViewMut<'_, R, U>> {
        self.0.cast_mut()
    }

    /// As [`Buffer::slice_mut`], in place of this view.
    #[track_caller]
    pub fn into_slice(mut self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(ViewMut(self.0.slice_mut(range)?.0, PhantomData))
    }

    /// As [`Buffer::cast_mut`], in place of this view.
    #[track_caller]
    pub fn into_cast<U: Pod>(mut self) -> Result<ViewMut<'a, R, U>> {
        Ok(ViewMut(self.0.cast_mut()?.0, PhantomData))
    }

    /// As [`Buffer::split_at_mut`], in place of this view.
    #[track_caller]
    pub fn into_split(self, middle: usize) -> Result<(Self, Self)> {
        let (before, rest) = self.0.into_split(middle)?;
        Ok((ViewMut(before, PhantomData), ViewMut(rest, PhantomData)))
    }
}

impl<R: Runtime, T> Clone for View<'_, R, T> {
    fn clone(&self) -> Self {
        Self(Buffer::new(self.region.clone(), self.len()), PhantomData)
    }
}

macro_rules! views {
    ($($view:ident),*) => {$(
        impl<R: Runtime, T> Deref for $view<'_, R, T> {
            type Target = Buffer<R, T>;

            fn deref(&self) -> &Buffer<R, T> {
                &self.0
            }
        }

        impl<R: Runtime, T> Borrow<Buffer<R, T>> for $view<'_, R, T> {
            fn borrow(&self) -> &Buffer<R, T> {
                self
            }
        }

        impl<R: Runtime, T> fmt::Debug for $view<'_, R, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($view)).field(&self.0).finish()
            }
        }
    )*};
}

views!(View, ViewMut);
