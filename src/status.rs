//! HSA status codes.

use std::fmt;

/// An `hsa_status_t`. Codes that this crate has no name for are kept as they are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Status(pub u32);

macro_rules! statuses {
    ($($name:ident = $code:literal,)*) => {
        impl Status {
            /// `HSA_STATUS_SUCCESS`.
            pub const SUCCESS: Self = Self(0);
            /// `HSA_STATUS_ERROR`, the failure with no code of its own.
            pub const ERROR: Self = Self(0x1000);
            $(
                #[doc = concat!("`HSA_STATUS_ERROR_", stringify!($name), "`.")]
                pub const $name: Self = Self($code);
            )*

            /// The name in HSA's headers.
            pub fn name(self) -> Option<&'static str> {
                match self {
                    Self::SUCCESS => Some("HSA_STATUS_SUCCESS"),
                    Self::ERROR => Some("HSA_STATUS_ERROR"),
                    $(Self::$name => Some(concat!("HSA_STATUS_ERROR_", stringify!($name))),)*
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    INVALID_MEMORY_POOL = 40,
    MEMORY_APERTURE_VIOLATION = 41,
    ILLEGAL_INSTRUCTION = 42,
    MEMORY_FAULT = 43,
    OUT_OF_REGISTERS = 45,
    RESOURCE_BUSY = 46,
    NOT_SUPPORTED = 47,
    INVALID_ARGUMENT = 0x1001,
    INVALID_QUEUE_CREATION = 0x1002,
    INVALID_ALLOCATION = 0x1003,
    INVALID_AGENT = 0x1004,
    INVALID_REGION = 0x1005,
    INVALID_SIGNAL = 0x1006,
    INVALID_QUEUE = 0x1007,
    OUT_OF_RESOURCES = 0x1008,
    INVALID_PACKET_FORMAT = 0x1009,
    RESOURCE_FREE = 0x100a,
    NOT_INITIALIZED = 0x100b,
    REFCOUNT_OVERFLOW = 0x100c,
    INCOMPATIBLE_ARGUMENTS = 0x100d,
    INVALID_INDEX = 0x100e,
    INVALID_ISA = 0x100f,
    INVALID_CODE_OBJECT = 0x1010,
    INVALID_EXECUTABLE = 0x1011,
    FROZEN_EXECUTABLE = 0x1012,
    INVALID_SYMBOL_NAME = 0x1013,
    VARIABLE_ALREADY_DEFINED = 0x1014,
    VARIABLE_UNDEFINED = 0x1015,
    EXCEPTION = 0x1016,
    INVALID_ISA_NAME = 0x1017,
    INVALID_CODE_SYMBOL = 0x1018,
    INVALID_EXECUTABLE_SYMBOL = 0x1019,
    INVALID_FILE = 0x1020,
    INVALID_CODE_OBJECT_READER = 0x1021,
    INVALID_CACHE = 0x1022,
    INVALID_WAVEFRONT = 0x1023,
    INVALID_SIGNAL_GROUP = 0x1024,
    INVALID_RUNTIME_STATE = 0x1025,
    FATAL = 0x1026,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "HSA status {:#x}", self.0),
        }
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
