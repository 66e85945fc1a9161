//! What [`Queue::dispatch`](crate::Queue::dispatch) accepts as arguments.

use std::fmt;

use bytemuck::NoUninit;
use smallvec::SmallVec;

use super::buffer::Buffer;
use super::region::Region;
use super::uses::Access;
use super::view::{View, ViewMut};
use crate::launch::{Kernarg, KernargList, ToKernarg};
use crate::{Address, ByValue, GroupMemory, Runtime};

/// One kernel argument: a number, [`ByValue`], [`GroupMemory`], an untracked [`Address`], or a
/// [`Buffer`] or a view of one, owned or borrowed.
pub trait Argument<R: Runtime>: sealed::Argument<R> {}

/// A tuple of up to 24 [`Argument`]s, or a borrowed [`ArgumentList`].
pub trait Arguments<R: Runtime>: sealed::Arguments<R> {}

impl<R: Runtime, A: sealed::Argument<R>> Argument<R> for A {}
impl<R: Runtime, A: sealed::Arguments<R>> Arguments<R> for A {}

/// Memory that a kernel uses, and how.
type Use<'a, R> = (&'a Region<R>, Access);

pub(super) mod sealed {
    use super::{Kernarg, Runtime, Use};

    pub trait Argument<R: Runtime> {
        fn kernarg(&self) -> Kernarg<'_>;

        fn region(&self) -> Option<Use<'_, R>> {
            None
        }
    }

    pub trait Arguments<R: Runtime> {
        fn kernargs(&self) -> impl AsRef<[Kernarg<'_>]>;
        fn regions(&self) -> impl Iterator<Item = Use<'_, R>> + Clone;
    }
}

/// Kernel arguments whose number and types are known only at run time.
///
/// [`Kernel::symbol`](crate::Kernel::symbol) tells what a kernel takes. The list copies values and
/// keeps buffers alive, so it borrows nothing, and can be [cleared](Self::clear) and used again
/// with no allocation.
///
/// ```
/// # use doorbell::{ArgumentList, Device, Grid};
/// # let gpu = Device::first(&doorbell_sim::Sim::new())?;
/// # let scale = gpu.load(include_bytes!("../../tests/kernels/basic.gfx90a.hsaco"))?.kernel("scale")?;
/// let mut x = gpu.upload(&[1.0_f32, 2.0])?;
/// let mut arguments = ArgumentList::new();
/// arguments.push(&mut x).push(3.0_f32).push_bytes(&2_u32.to_le_bytes());
/// // SAFETY: `scale` touches only the first two elements of `x`.
/// unsafe { gpu.queue(64)?.dispatch(&scale, Grid::linear(2), &arguments)? };
/// assert_eq!(x.to_vec()?, [3.0, 6.0]);
/// # Ok::<(), doorbell::Error>(())
/// ```
pub struct ArgumentList<R: Runtime> {
    values: KernargList,
    regions: Vec<(Region<R>, Access)>,
}

impl<R: Runtime> ArgumentList<R> {
    /// An empty list.
    pub fn new() -> Self {
        Self { values: KernargList::default(), regions: Vec::new() }
    }

    /// Adds an argument, which means what it does in a tuple.
    pub fn push(&mut self, argument: impl Argument<R>) -> &mut Self {
        self.values.push(argument.kernarg());
        self.regions.extend(argument.region().map(|(region, access)| (region.clone(), access)));
        self
    }

    /// Adds a value of a type that Rust does not know. Only its size is checked.
    pub fn push_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.values.push(Kernarg::untyped(bytes));
        self
    }

    /// Removes every argument.
    pub fn clear(&mut self) {
        self.values.clear();
        self.regions.clear();
    }
}

impl<R: Runtime> Default for ArgumentList<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: Runtime> fmt::Debug for ArgumentList<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values.iter()).finish()
    }
}

impl<R: Runtime> sealed::Arguments<R> for &ArgumentList<R> {
    fn kernargs(&self) -> impl AsRef<[Kernarg<'_>]> {
        self.values.iter().collect::<SmallVec<[_; 32]>>()
    }

    fn regions(&self) -> impl Iterator<Item = Use<'_, R>> + Clone {
        self.regions.iter().map(|(region, access)| (region, *access))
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
    ($($type:ty => $access:ident),*) => {$(
        impl<R: Runtime, T> sealed::Argument<R> for $type {
            fn kernarg(&self) -> Kernarg<'_> {
                Kernarg::pointer(self.address())
            }

            fn region(&self) -> Option<Use<'_, R>> {
                Some((&self.region, Access::$access))
            }
        }
    )*};
}

buffers!(Buffer<R, T> => Write, &mut Buffer<R, T> => Write, &Buffer<R, T> => Read);
buffers!(ViewMut<'_, R, T> => Write, &mut ViewMut<'_, R, T> => Write, &ViewMut<'_, R, T> => Read);
buffers!(View<'_, R, T> => Read, &View<'_, R, T> => Read);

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

            fn regions(&self) -> impl Iterator<Item = Use<'_, R>> + Clone {
                let ($($name,)*) = self;
                ([$($name.region()),*] as [Option<Use<'_, R>>; _]).into_iter().flatten()
            }
        }
    };
}

tuples!(A B C D E F G H I J K L M N O P Q S T U V W X Y);
