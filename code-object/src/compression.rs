//! zlib and zstd, as bundles and debug sections use them.

use miniz_oxide::inflate::{TINFLStatus, core as zlib};

use crate::{Error, limits};

#[derive(Clone, Copy)]
pub(crate) enum Method {
    Zlib,
    Zstd,
}

/// Decompresses exactly `size` bytes, and tells how much of `input` they took.
pub(crate) fn decompress(
    method: Method,
    input: &[u8],
    size: u64,
) -> Result<(Vec<u8>, usize), Error> {
    limits::check("decompressed bundle", size, limits::MAX_DECOMPRESSED_SIZE)?;
    let mut output = limits::zeroed(size)?;
    let taken = match method {
        Method::Zlib => inflate(input, &mut output),
        Method::Zstd => unzstd(input, &mut output),
    };
    Ok((output, taken.map_err(Error::Compression)?))
}

const WRONG_SIZE: &str = "its size is not the one in its header";

fn inflate(input: &[u8], output: &mut [u8]) -> Result<usize, String> {
    let flags = zlib::inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER
        | zlib::inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
    match zlib::decompress(&mut Box::default(), input, output, 0, flags) {
        (TINFLStatus::Done, taken, written) if written == output.len() => Ok(taken),
        (TINFLStatus::Done | TINFLStatus::HasMoreOutput, ..) => Err(WRONG_SIZE.into()),
        _ => Err("the zlib stream is damaged or cut short".into()),
    }
}

fn unzstd(input: &[u8], output: &mut [u8]) -> Result<usize, String> {
    let damaged = |code| {
        format!("the zstd stream is damaged or cut short ({})", zstd_safe::get_error_name(code))
    };
    let taken = zstd_safe::find_frame_compressed_size(input).map_err(damaged)?;
    if matches!(zstd_safe::get_frame_content_size(input), Ok(Some(size)) if size != output.len() as u64)
    {
        return Err(WRONG_SIZE.into());
    }
    let written = zstd_safe::decompress(output, &input[..taken]).map_err(damaged)?;
    if written == output.len() { Ok(taken) } else { Err(WRONG_SIZE.into()) }
}
