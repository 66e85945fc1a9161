//! Explicit kernel arguments, and whether they fit what a kernel declares.

use std::ops::Range;

use bytemuck::NoUninit;
use doorbell_code_object::{Argument, ArgumentKind};

use crate::Address;

/// One explicit argument, made by [`ToKernarg`].
#[derive(Clone, Copy, Debug)]
pub struct Kernarg<'a>(pub(super) Value<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Bytes { bytes: &'a [u8], alignment: usize, class: Class },
    Pointer(Address),
    Group(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Integer,
    Float,
    Other,
}

/// A value that a kernel can take: a number, an [`Address`], [`ByValue`] or [`GroupMemory`].
pub trait ToKernarg {
    /// The argument as the launch path lays it out.
    fn to_kernarg(&self) -> Kernarg<'_>;
}

/// Passes a `#[repr(C)]` struct, an array or a vector by value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByValue<T>(pub T);

/// So many bytes of group memory, for an OpenCL `__local` pointer argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupMemory(pub u32);

impl<'a> Kernarg<'a> {
    pub(crate) fn pointer(address: Address) -> Self {
        Self(Value::Pointer(address))
    }

    /// Without metadata, it is aligned as a number or vector of its size would be.
    pub(crate) fn untyped(bytes: &'a [u8]) -> Self {
        let alignment = 1 << bytes.len().trailing_zeros().min(4);
        Self(Value::Bytes { bytes, alignment, class: Class::Other })
    }

    fn bytes_of<T: NoUninit>(value: &'a T, class: Class) -> Self {
        Self(Value::Bytes { bytes: bytemuck::bytes_of(value), alignment: align_of::<T>(), class })
    }
}

/// Arguments with their own copy of their bytes.
#[derive(Default)]
pub(crate) struct KernargList {
    /// Each with no bytes, and the range of `bytes` that it should have.
    values: Vec<(Value<'static>, Range<usize>)>,
    bytes: Vec<u8>,
}

impl KernargList {
    pub(crate) fn push(&mut self, Kernarg(value): Kernarg<'_>) {
        let start = self.bytes.len();
        let value = match value {
            Value::Bytes { bytes, alignment, class } => {
                self.bytes.extend(bytes);
                Value::Bytes { bytes: &[], alignment, class }
            }
            Value::Pointer(address) => Value::Pointer(address),
            Value::Group(size) => Value::Group(size),
        };
        self.values.push((value, start..self.bytes.len()));
    }

    pub(crate) fn clear(&mut self) {
        self.values.clear();
        self.bytes.clear();
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Kernarg<'_>> {
        self.values.iter().map(|(value, range)| match *value {
            Value::Bytes { alignment, class, .. } => {
                Kernarg(Value::Bytes { bytes: &self.bytes[range.clone()], alignment, class })
            }
            other => Kernarg(other),
        })
    }
}

macro_rules! numbers {
    ($class:ident: $($number:ty),*) => {$(
        impl ToKernarg for $number {
            fn to_kernarg(&self) -> Kernarg<'_> {
                Kernarg::bytes_of(self, Class::$class)
            }
        }
    )*};
}

numbers!(Integer: bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
numbers!(Float: f32, f64);

impl<T: NoUninit> ToKernarg for ByValue<T> {
    fn to_kernarg(&self) -> Kernarg<'_> {
        Kernarg::bytes_of(&self.0, Class::Other)
    }
}

impl ToKernarg for Address {
    fn to_kernarg(&self) -> Kernarg<'_> {
        Kernarg::pointer(*self)
    }
}

impl ToKernarg for GroupMemory {
    fn to_kernarg(&self) -> Kernarg<'_> {
        Kernarg(Value::Group(self.0))
    }
}

impl Value<'_> {
    /// Size and alignment in a C struct.
    pub(super) fn layout(&self) -> (usize, usize) {
        match *self {
            Self::Bytes { bytes, alignment, .. } => (bytes.len(), alignment),
            Self::Pointer(_) => (8, 8),
            Self::Group(_) => (4, 4),
        }
    }

    /// Says how this differs from `declared`, if it does.
    pub(super) fn check(&self, declared: &Argument) -> Result<(), String> {
        // Only OpenCL and HSAIL record type names, so for other kernels the size is all there is.
        let class = match declared.type_name.as_deref() {
            Some("float" | "double" | "f32" | "f64") => Class::Float,
            Some("char" | "uchar" | "short" | "ushort" | "int" | "uint" | "long" | "ulong") => {
                Class::Integer
            }
            Some("u8" | "u16" | "u32" | "u64" | "s8" | "s16" | "s32" | "s64") => Class::Integer,
            _ => Class::Other,
        };
        let fits = match (self, &declared.kind) {
            (Self::Bytes { class: given, .. }, ArgumentKind::Value) => {
                *given == class || *given == Class::Other || class == Class::Other
            }
            (Self::Pointer(_), ArgumentKind::Value) => class != Class::Float,
            // In HSAIL, a pointer to group memory is a plain offset.
            (Self::Group(_), ArgumentKind::Value) => declared.type_name.as_deref() == Some("u32"),
            (Self::Pointer(_), ArgumentKind::Buffer | ArgumentKind::Other(_))
            | (Self::Group(_), ArgumentKind::DynamicShared) => true,
            _ => false,
        };
        if fits && self.layout().0 == declared.size as usize {
            return Ok(());
        }
        let wanted = match &declared.kind {
            ArgumentKind::Value => describe(class, declared.size as usize),
            ArgumentKind::DynamicShared => "`GroupMemory`".to_owned(),
            _ => "a pointer".to_owned(),
        };
        let given = match *self {
            Self::Bytes { bytes, class, .. } => describe(class, bytes.len()),
            Self::Pointer(_) => "a pointer".to_owned(),
            Self::Group(_) => "`GroupMemory`".to_owned(),
        };
        Err(format!("must be {wanted}, not {given}"))
    }
}

fn describe(class: Class, size: usize) -> String {
    let noun = match class {
        Class::Integer => "an integer",
        Class::Float => "a float",
        Class::Other => "a value",
    };
    format!("{noun} of {size} bytes")
}
