//! The caller's pointers and callbacks, as types that safe code can use.
//!
//! Values of these types come only from the arguments of an exported function. HSA's caller
//! promises that each pointer is null, or good during the call for what the header says of it.
//! That promise is the safety argument of this whole file, and null is always an error.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use doorbell::{Address, Status};
use hsa_sys::*;

/// A failed call's status. `HSA_STATUS_INFO_BREAK` travels this way too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refusal(pub(crate) hsa_status_t);

pub(crate) type Result<T = ()> = std::result::Result<T, Refusal>;

pub(crate) const INVALID_ARGUMENT: Refusal = Refusal(HSA_STATUS_ERROR_INVALID_ARGUMENT);

impl From<doorbell::Error> for Refusal {
    fn from(error: doorbell::Error) -> Self {
        Self(error.status().0)
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status.0)
    }
}

/// Refuses a call whose arguments are not `valid`.
pub(crate) fn require(valid: bool) -> Result {
    if valid { Ok(()) } else { Err(INVALID_ARGUMENT) }
}

/// Carries on only if a callback returned success.
pub(crate) fn proceed(status: hsa_status_t) -> Result {
    if status == HSA_STATUS_SUCCESS { Ok(()) } else { Err(Refusal(status)) }
}

/// What an implementation may take in place of an argument of type `Raw`.
pub(crate) trait FromC<Raw> {
    /// # Safety
    /// `raw` must be an argument of an HSA call, and the result must be used as the header says.
    unsafe fn from_c(raw: Raw) -> Self;
}

impl<T> FromC<T> for T {
    #[inline(always)]
    unsafe fn from_c(raw: T) -> T {
        raw
    }
}

macro_rules! from_c {
    ($([$($generic:ident),*] $raw:ty => $wrapper:ty: |$value:ident| $convert:expr;)*) => {$(
        impl<$($generic),*> FromC<$raw> for $wrapper {
            #[inline(always)]
            unsafe fn from_c($value: $raw) -> Self {
                $convert
            }
        }
    )*};
}

from_c! {
    [T] *mut T => Out<T>: |pointer| Out(pointer);
    [T] *const T => In<T>: |pointer| In(pointer);
    [T] *mut T => In<T>: |pointer| In(pointer);
    [T] *const T => Address: |pointer| Address(pointer as u64);
    [T] *mut T => Address: |pointer| Address(pointer as u64);
    [] *mut c_void => Answer: |pointer| Answer(pointer.cast());
    [] *mut c_void => Data: |pointer| Data(pointer);
    [F] Option<F> => Callback<F>: |function| Callback(function);
}

/// An argument of any type that is not looked at.
pub(crate) struct Ignored;

// One implementation for every type would overlap the one that leaves an argument as it is.
from_c! {
    [T] *mut T => Ignored: |_pointer| Ignored;
    [T] *const T => Ignored: |_pointer| Ignored;
    [F] Option<F> => Ignored: |_function| Ignored;
}

macro_rules! ignorable {
    ($($raw:ty),*) => { from_c! { $([] $raw => Ignored: |_value| Ignored;)* } };
}

ignorable!(bool, i32, u32, u64, usize, hsa_agent_t, hsa_signal_t, hsa_isa_t, hsa_ven_amd_pcs_t);
ignorable!(hsa_ext_image_t, hsa_ext_sampler_t, hsa_amd_vmem_alloc_handle_t);
ignorable!(i64, hsa_amd_ais_file_handle_t);

/// Where a result goes.
pub(crate) struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Fails now if a later write would, so that nothing is made and then lost.
    pub(crate) fn check(&self) -> Result {
        require(!self.is_null())
    }

    pub(crate) fn set(&self, value: T) -> Result {
        self.set_all(&[value])
    }

    /// For a result that the caller need not ask for.
    pub(crate) fn offer(&self, value: T) {
        let _ = self.set(value);
    }

    /// For an array that the caller has made room for.
    pub(crate) fn set_all(&self, values: &[T]) -> Result {
        self.set_prefix(values, size_of_val(values))
    }

    /// Writes no more than the first `size` bytes, for callers built against a shorter type.
    pub(crate) fn set_prefix(&self, values: &[T], size: usize) -> Result {
        self.check()?;
        let size = size.min(size_of_val(values));
        // SAFETY: the caller's promise; copying bytes asks for no alignment.
        unsafe { self.0.cast::<u8>().copy_from(values.as_ptr().cast(), size) };
        Ok(())
    }

    /// The first field, for an argument that is read as well.
    pub(crate) fn leading<Field: Copy>(&self) -> Result<Field> {
        const { assert!(size_of::<Field>() <= size_of::<T>()) };
        In(self.0.cast::<Field>()).get()
    }
}

impl<T> Out<T> {
    /// Where a call that is made on the caller's behalf can put its result.
    pub(crate) fn to<R>(place: &mut T, call: impl FnOnce(Self) -> R) -> R {
        call(Self(place))
    }

    /// Each element of an array that is both read and written, whose length is another argument.
    pub(crate) fn elements(
        &self,
        count: usize,
    ) -> Result<impl Iterator<Item = (In<T>, Self)> + use<T>> {
        let first = self.0;
        require(count == 0 || !first.is_null())?;
        Ok((0..count)
            .map(move |index| (In(first.wrapping_add(index)), Self(first.wrapping_add(index)))))
    }
}

impl Out<*mut c_void> {
    pub(crate) fn set_address(&self, address: Address) -> Result {
        self.set(address.0 as *mut c_void)
    }
}

/// Where an attribute goes. Its type depends on which was asked for.
pub(crate) struct Answer(*mut u8);

impl Answer {
    pub(crate) fn check(&self) -> Result {
        require(!self.0.is_null())
    }

    pub(crate) fn set<T: Copy>(&self, value: T) -> Result {
        self.as_out().set(value)
    }

    /// Text with no terminator.
    pub(crate) fn set_text(&self, text: &str) -> Result {
        self.as_out().set_all(text.as_bytes())
    }

    /// Text in an array of `size` characters, which is filled up with NULs.
    pub(crate) fn set_padded(&self, text: &str, size: usize) -> Result {
        let mut bytes: Vec<_> = text.bytes().take(size - 1).collect();
        bytes.resize(size, 0);
        self.as_out().set_all(&bytes)
    }

    pub(crate) fn as_out<T>(&self) -> Out<T> {
        Out(self.0.cast())
    }
}

/// A value, an array or a string to read. It may also be a field of a structure that C passes.
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}

impl<T: Copy> In<T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn get(&self) -> Result<T> {
        require(!self.is_null())?;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.0.read_unaligned() })
    }

    /// The array, whose length is another argument. An empty one may be null.
    pub(crate) fn slice(&self, length: usize) -> Result<&[T]> {
        if length == 0 {
            return Ok(&[]);
        }
        let fits =
            length.checked_mul(size_of::<T>()).is_some_and(|size| size <= isize::MAX as usize);
        require(!self.is_null() && self.0.is_aligned() && fits)?;
        // SAFETY: the caller's promise, and the checks above.
        Ok(unsafe { std::slice::from_raw_parts(self.0, length) })
    }
}

impl In<c_char> {
    pub(crate) fn text(&self) -> Result<String> {
        require(!self.is_null())?;
        // SAFETY: the caller's promise.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned())
    }
}

impl In<c_void> {
    pub(crate) fn address(&self) -> Address {
        Address(self.0 as u64)
    }

    pub(crate) fn as_bytes(&self) -> In<u8> {
        self.cast()
    }

    /// For a pointer whose type another argument or field gives.
    pub(crate) fn cast<T>(&self) -> In<T> {
        In(self.0.cast())
    }
}

/// The caller's own pointer, which is only ever handed back.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Data(*mut c_void);

// SAFETY: it is never dereferenced, and HSA says that callbacks run on other threads.
unsafe impl Send for Data {}
// SAFETY: as above.
unsafe impl Sync for Data {}

impl Data {
    pub(crate) fn raw(self) -> *mut c_void {
        self.0
    }
}

/// A function of the caller's, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Callback<F>(Option<F>);

impl<F: Copy> Callback<F> {
    pub(crate) fn get(&self) -> Result<Function<F>> {
        self.0.map(Function).ok_or(INVALID_ARGUMENT)
    }
}

/// A function of the caller's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Function<F>(F);

macro_rules! arities {
    ($($alias:ident($($argument:ident: $type:ident),*);)*) => {$(
        pub(crate) type $alias<$($type,)* R = hsa_status_t> = unsafe extern "C" fn($($type),*) -> R;

        impl<$($type,)* R> Function<$alias<$($type,)* R>> {
            pub(crate) fn call(self, $($argument: $type),*) -> R {
                // SAFETY: the caller gave this function to be called with such arguments.
                doorbell_host::as_program(|| unsafe { (self.0)($($argument),*) })
            }
        }
    )*};
}

arities! {
    Fn1(a: A);
    Fn2(a: A, b: B);
    Fn3(a: A, b: B, c: C);
    Fn4(a: A, b: B, c: C, d: D);
}

/// The callback of an iteration.
pub(crate) type Visit<T> = Callback<Fn2<T, *mut c_void>>;
/// The callback of an iteration over the members of `Owner`.
pub(crate) type VisitMember<Owner, T> = Callback<Fn3<Owner, T, *mut c_void>>;

impl<T> Visit<T> {
    /// Stops at the first result other than success, and gives that.
    pub(crate) fn each(&self, items: impl IntoIterator<Item = T>, data: Data) -> Result {
        let visit = self.get()?;
        items.into_iter().try_for_each(|item| proceed(visit.call(item, data.0)))
    }
}

impl<Owner: Copy, T> VisitMember<Owner, T> {
    pub(crate) fn each_of(
        &self,
        owner: Owner,
        items: impl IntoIterator<Item = T>,
        data: Data,
    ) -> Result {
        let visit = self.get()?;
        items.into_iter().try_for_each(|item| proceed(visit.call(owner, item, data.0)))
    }
}

impl Function<Fn1<usize, *mut c_void>> {
    /// Copies `values` into memory from this function, which works as `malloc` does.
    pub(crate) fn allocate_copy<T: Copy>(self, values: &[T]) -> Result<*mut T> {
        let copy = Out(self.call(size_of_val(values).max(1)).cast());
        copy.set_all(values).map_err(|_| Refusal(HSA_STATUS_ERROR_OUT_OF_RESOURCES))?;
        Ok(copy.0)
    }
}

impl Function<Fn3<usize, hsa_callback_data_t, *mut *mut c_void>> {
    /// Copies `bytes` into memory that this function provides.
    pub(crate) fn allocate_copy(self, bytes: &[u8], data: hsa_callback_data_t) -> Result<Address> {
        let mut copy = std::ptr::null_mut();
        proceed(self.call(bytes.len(), data, &raw mut copy))?;
        Out(copy.cast()).set_all(bytes).map_err(|_| Refusal(HSA_STATUS_ERROR_OUT_OF_RESOURCES))?;
        Ok(Address(copy as u64))
    }
}

/// What an implementation may return for a function whose C result is `Raw`.
pub(crate) trait IntoC<Raw> {
    fn into_c(self) -> Raw;

    /// The result of a call that panicked.
    fn after_panic() -> Self;
}

impl IntoC<hsa_status_t> for Result {
    fn into_c(self) -> hsa_status_t {
        self.map_or_else(|Refusal(status)| status, |()| HSA_STATUS_SUCCESS)
    }

    fn after_panic() -> Self {
        Err(Refusal(HSA_STATUS_ERROR_FATAL))
    }
}

impl<T: Default> IntoC<T> for T {
    #[inline(always)]
    fn into_c(self) -> T {
        self
    }

    fn after_panic() -> T {
        T::default()
    }
}

/// Runs the body of a C function, which must not unwind.
#[inline(always)]
pub(crate) fn catch_panic<Raw, T: IntoC<Raw>>(implementation: impl FnOnce() -> T) -> Raw {
    catch_unwind(AssertUnwindSafe(implementation)).unwrap_or_else(|_| T::after_panic()).into_c()
}
