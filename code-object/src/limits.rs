//! How much input may ask for, in bytes. Anything larger is [`Error::TooLarge`].

use crate::Error;

/// One code object's file.
pub const MAX_FILE_SIZE: u64 = 2 << 30;
/// One code object once loaded, zero-filled variables included.
pub const MAX_IMAGE_SIZE: u64 = 4 << 30;
/// One compressed bundle once decompressed.
pub const MAX_DECOMPRESSED_SIZE: u64 = 4 << 30;
/// Everything that one call of [`extract`](crate::extract) decompresses and returns, together.
pub const MAX_EXTRACTED_SIZE: u64 = 16 << 30;
/// One kernel's arguments.
pub const MAX_KERNARG_SIZE: u64 = 16 << 20;

pub(crate) fn check(what: &'static str, size: u64, limit: u64) -> Result<(), Error> {
    if size > limit {
        return Err(Error::TooLarge { what, size, limit });
    }
    Ok(())
}

/// Zeroed bytes, or an error where `vec!` would abort. Pages are committed only once written.
pub(crate) fn zeroed(size: u64) -> Result<Vec<u8>, Error> {
    usize::try_from(size)
        .ok()
        .and_then(|size| bytemuck::try_zeroed_vec(size).ok())
        .ok_or(Error::OutOfMemory(size))
}

/// Keeps work in proportion to the input, whose tables could all point at the same large range.
pub(crate) struct Budget(std::cell::Cell<usize>);

impl Budget {
    pub(crate) fn for_input(bytes: &[u8]) -> Self {
        Self(bytes.len().saturating_mul(8).into())
    }

    pub(crate) fn spend(&self, bytes: usize) -> Result<(), Error> {
        let left = self.0.get().checked_sub(bytes);
        self.0.set(left.unwrap_or(0));
        left.map(drop)
            .ok_or_else(|| Error::malformed("its tables refer to the same bytes over and over"))
    }
}
