//! C enumerations, as integer aliases and constants: a library may pass values that are not listed.

/// Declares each alias with its constants, and lists them for the comparison with the C headers.
macro_rules! constants {
    ($($(#[$doc:meta])* $alias:ident: $integer:ty { $($name:ident = $value:expr,)* })*) => {
        $(
            $(#[$doc])*
            pub type $alias = $integer;
            $(
                #[doc = concat!("A value of [`", stringify!($alias), "`].")]
                pub const $name: $alias = $value;
            )*
        )*

        #[cfg(test)]
        pub(super) const LISTED: &[(&str, i64)] = &[$($((stringify!($name), $name as i64),)*)*];
    };
}

mod code;
mod image;
mod memory;
mod queue;
mod system;

pub use self::{code::*, image::*, memory::*, queue::*, system::*};

#[cfg(test)]
pub(crate) const ALL: [&[(&str, i64)]; 5] =
    [code::LISTED, image::LISTED, memory::LISTED, queue::LISTED, system::LISTED];
