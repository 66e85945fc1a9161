//! What [`Queue::dispatch`](crate::Queue::dispatch) accepts as arguments.

use bytemuck::NoUninit;

use super::Buffer;
use super::buffer::Storage;
use crate::launch::{Kernarg, ToKernarg};
use crate::{Address, ByValue, GroupMemory, Runtime};

/// One kernel argument: a number, [`ByValue`], [`GroupMemory`], an untracked [`Address`], or a
/// [`Buffer`], owned or borrowed.
pub trait Argument<R: Runtime>: sealed::Argument<R> {}

/// A tuple of up to 24 [`Argument`]s.
pub trait Arguments<R: Runtime>: sealed::Arguments<R> {}

impl<R: Runtime, A: sealed::Argument<R>> Argument<R> for A {}
impl<R: Runtime, A: sealed::Arguments<R>> Arguments<R> for A {}

/// A buffer that a kernel uses, and whether it may write it.
pub(super) type Use<'a, R> = Option<(&'a Storage<R>, bool)>;

pub(super) mod sealed {
    use super::{Kernarg, Runtime, Use};

    pub trait Argument<R: Runtime> {
        fn kernarg(&self) -> Kernarg<'_>;

        fn buffer(&self) -> Use<'_, R> {
            None
        }
    }

    pub trait Arguments<R: Runtime> {
        fn kernargs(&self) -> impl AsRef<[Kernarg<'_>]>;
        fn buffers(&self) -> impl Iterator<Item = (&super::Storage<R>, bool)>;
    }
}

macro_rules! plain {
    ($($type:ty $(where $parameter:ident)?),*) => {$(
        impl<R: Runtime $(, $parameter: NoUninit)?> sealed::Argument<R> for $type {
            fn kernarg(&self) -> Kernarg<'_> {
                self.to_kernarg()
            }
        }
    )*};
}

plain!(bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64);
plain!(Address, GroupMemory, ByValue<T> where T);

macro_rules! buffers {
    ($($type:ty => $writes:literal),*) => {$(
        impl<R: Runtime, T> sealed::Argument<R> for $type {
            fn kernarg(&self) -> Kernarg<'_> {
                Kernarg::pointer(self.address())
            }

            fn buffer(&self) -> Use<'_, R> {
                Some((self.storage(), $writes))
            }
        }
    )*};
}

buffers!(Buffer<R, T> => true, &mut Buffer<R, T> => true, &Buffer<R, T> => false);

macro_rules! tuples {
    () => { tuples!(@one); };
    ($head:ident $($tail:ident)*) => { tuples!(@one $head $($tail)*); tuples!($($tail)*); };
    (@one $($name:ident)*) => {
        #[allow(non_snake_case)]
        impl<R: Runtime, $($name: sealed::Argument<R>),*> sealed::Arguments<R> for ($($name,)*) {
            fn kernargs(&self) -> impl AsRef<[Kernarg<'_>]> {
                let ($($name,)*) = self;
                [$($name.kernarg()),*] as [Kernarg<'_>; _]
            }

            fn buffers(&self) -> impl Iterator<Item = (&Storage<R>, bool)> {
                let ($($name,)*) = self;
                ([$($name.buffer()),*] as [Use<'_, R>; _]).into_iter().flatten()
            }
        }
    };
}

tuples!(A B C D E F G H I J K L M N O P Q S T U V W X Y);
