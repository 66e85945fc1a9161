//! The one error type of every backend.

use std::fmt;
use std::panic::Location;

use crate::Status;

/// The result of anything that can fail in this crate or a backend.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cause of an [`Error`], for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No HSA library could be loaded.
    NoLibrary,
    /// The library loaded, but the GPU driver is missing or refused.
    NoDriver,
    /// The runtime has no such GPU.
    NoGpu,
    /// The device failed to start, or stopped working.
    DeviceLost,
    /// The device or backend lacks what was asked for.
    Unsupported,
    /// A value that the call does not accept, and that no other kind covers.
    InvalidArgument,
    /// A queue size that is no power of two, or is outside the agent's limits.
    InvalidQueueSize,
    /// A grid, work-group or segment size outside the agent's or kernel's limits.
    InvalidGrid,
    /// Kernel arguments that disagree with the kernel's metadata.
    WrongArguments,
    /// Bytes that are not a whole, well-formed code object or HSAIL module.
    InvalidCodeObject,
    /// A code object that was built for another GPU.
    WrongTarget,
    /// The executable has no such kernel or variable.
    SymbolNotFound,
    /// A pool is exhausted.
    OutOfMemory,
    /// Something other than pool memory has run out.
    OutOfResources,
    /// The host or an agent may not touch that memory.
    AccessDenied,
    /// A wait reached its deadline.
    TimedOut,
    /// The simulator ended a wait that nothing would ever satisfy.
    Hang,
    /// A kernel or copy touched an address that it may not.
    MemoryFault,
    /// A kernel trapped or ran an illegal instruction.
    KernelTrap,
    /// The packet processor refused a packet.
    InvalidPacket,
    /// The queue was stopped before the work finished.
    QueueStopped,
    /// The runtime failed for a reason that only [`Error::status`] tells.
    Other,
}

impl ErrorKind {
    fn usual_status(self) -> Status {
        match self {
            Self::NoDriver | Self::OutOfMemory | Self::OutOfResources => Status::OUT_OF_RESOURCES,
            Self::NoGpu => Status::INVALID_AGENT,
            Self::DeviceLost => Status::FATAL,
            Self::Unsupported => Status::NOT_SUPPORTED,
            Self::InvalidArgument | Self::InvalidQueueSize | Self::InvalidGrid => {
                Status::INVALID_ARGUMENT
            }
            Self::WrongArguments | Self::WrongTarget => Status::INCOMPATIBLE_ARGUMENTS,
            Self::InvalidCodeObject => Status::INVALID_CODE_OBJECT,
            Self::SymbolNotFound => Status::INVALID_SYMBOL_NAME,
            Self::AccessDenied | Self::MemoryFault => Status::MEMORY_FAULT,
            Self::KernelTrap => Status::EXCEPTION,
            Self::InvalidPacket => Status::INVALID_PACKET_FORMAT,
            Self::QueueStopped => Status::INVALID_QUEUE,
            Self::NoLibrary | Self::TimedOut | Self::Hang | Self::Other => Status::ERROR,
        }
    }
}

/// What failed, why, with which HSA status, and where it was called from.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    status: Status,
    operation: &'static str,
    message: String,
    location: &'static Location<'static>,
}

impl Error {
    /// An error at the caller's line, with the status that is usual for `kind`.
    #[track_caller]
    #[cold]
    pub fn new(kind: ErrorKind, operation: &'static str, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            status: kind.usual_status(),
            operation,
            message: message.into(),
            location: Location::caller(),
        }))
    }

    /// What a trait's method returns on a backend that was written before it.
    #[track_caller]
    pub(crate) fn not_implemented(operation: &'static str) -> Self {
        Self::new(ErrorKind::Unsupported, operation, "this backend does not implement it")
    }

    /// Replaces the status.
    #[must_use]
    pub fn with_status(mut self, status: Status) -> Self {
        self.0.status = status;
        self
    }

    /// Moves the error to the caller's line, for one that arose elsewhere, as on a device.
    #[must_use]
    #[track_caller]
    pub fn here(self) -> Self {
        self.at(Location::caller())
    }

    /// Moves the error to `location`.
    #[must_use]
    pub fn at(mut self, location: &'static Location<'static>) -> Self {
        self.0.location = location;
        self
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The status that ROCr gives, or would give.
    pub fn status(&self) -> Status {
        self.0.status
    }

    /// What was being done, such as `"create a queue"`.
    pub fn operation(&self) -> &'static str {
        self.0.operation
    }

    /// The cause in words.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file and line of the call that failed.
    pub fn location(&self) -> &'static Location<'static> {
        self.0.location
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { status, operation, message, location, .. } = &*self.0;
        let (file, line) = (location.file(), location.line());
        write!(f, "cannot {operation}: {message} ({status}, at {file}:{line})")
    }
}

// `unwrap` and `main` print this form, so it stays readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}
