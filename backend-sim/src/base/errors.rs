//! The errors that every kind of operation can give.

use std::fmt;

use doorbell::{Error, ErrorKind};

pub(crate) fn invalid(operation: &'static str, message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, operation, message)
}

pub(crate) fn out_of_resources(operation: &'static str, cause: &dyn fmt::Display) -> Error {
    Error::new(ErrorKind::OutOfResources, operation, format!("the host refused: {cause}"))
}
