//! zlib and zstd, as bundles and debug sections use them.

use std::io::Read;

use miniz_oxide::inflate::{TINFLStatus, core as zlib};
use ruzstd::decoding::StreamingDecoder;

use crate::{Error, limits};

/// clang compresses bundles with a window as large as the input, and zstd's own tools accept this.
const MAX_ZSTD_WINDOW: u64 = 128 << 20;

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
    let mut rest = input;
    let window = MAX_ZSTD_WINDOW.max(output.len() as u64);
    let mut decoder =
        StreamingDecoder::new_with_max_window_size(&mut rest, window).map_err(|e| e.to_string())?;
    match decoder.read_exact(output).and_then(|()| decoder.read(&mut [0])) {
        Ok(0) => {}
        Ok(_) => return Err(WRONG_SIZE.into()),
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            return Err(WRONG_SIZE.into());
        }
        Err(error) => return Err(error.to_string()),
    }
    drop(decoder);
    Ok(input.len() - rest.len())
}
