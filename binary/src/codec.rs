//! The compression inside containers. Output never grows past the size that the header states.

use std::io::Read;

use kpm_format::limits;
use zstd::zstd_safe;

use super::error::Result;
use super::region::Region;

/// One byte of an LZ4 block decompresses to at most this many.
const LZ4_BEST_RATIO: u64 = 255;
/// A frame that was compressed in one piece has a window as large as its contents.
const MAX_WINDOW_LOG: u32 = 31;
const ZSTD_LEVEL: i32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    /// One raw block, with no frame.
    Lz4,
    Zlib,
    Zstd,
}

impl Codec {
    pub(super) fn decompress(self, stored: Region<'_>, size: u64) -> Result<Vec<u8>> {
        limits::VARIANT_BYTES.check(size)?;
        let failed = |why: &dyn std::fmt::Display| {
            stored.damaged(0, format!("it does not decompress to the stated {size} bytes: {why}"))
        };
        // Reserved memory costs nothing until it is written, so a false size is harmless.
        let mut plain = Vec::new();
        plain.try_reserve_exact(size as usize).map_err(|error| failed(&error))?;
        match self {
            Self::Lz4 if size > stored.len() * LZ4_BEST_RATIO => {
                return Err(failed(&"the block is too short"));
            }
            Self::Lz4 => {
                plain.resize(size as usize, 0);
                let written = lz4_flex::block::decompress_into(stored.bytes, &mut plain);
                plain.truncate(written.map_err(|error| failed(&error))?);
            }
            Self::Zlib => {
                let mut decoder = flate2::bufread::ZlibDecoder::new(stored.bytes).take(size + 1);
                decoder.read_to_end(&mut plain).map_err(|error| failed(&error))?;
            }
            Self::Zstd => {
                zstd_safe::decompress(&mut plain, stored.bytes)
                    .map_err(|code| failed(&zstd_safe::get_error_name(code)))?;
            }
        }
        if plain.len() as u64 != size {
            return Err(failed(&"the data has another length"));
        }
        Ok(plain)
    }

    /// As one zlib stream or zstd frame.
    pub(super) fn compress(self, plain: &[u8]) -> std::io::Result<Vec<u8>> {
        if self == Self::Zstd {
            return zstd::bulk::compress(plain, ZSTD_LEVEL);
        }
        let mut stored = Vec::new();
        flate2::bufread::ZlibEncoder::new(plain, flate2::Compression::default())
            .read_to_end(&mut stored)?;
        Ok(stored)
    }

    /// At most `length` bytes from the start of one zlib stream or zstd frame.
    pub(super) fn decompress_start(self, stored: Region<'_>, length: u64) -> Result<Vec<u8>> {
        let mut plain = Vec::new();
        let read = match self {
            Self::Zstd => zstd::Decoder::with_buffer(stored.bytes).and_then(|mut decoder| {
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                decoder.single_frame().take(length).read_to_end(&mut plain)
            }),
            _ => {
                flate2::bufread::ZlibDecoder::new(stored.bytes).take(length).read_to_end(&mut plain)
            }
        };
        read.map(|_| plain).map_err(|error| stored.damaged(0, error))
    }
}

/// The length of the zstd frame that `stored` starts with.
pub(super) fn zstd_length(stored: Region<'_>) -> Result<u64> {
    zstd_safe::find_frame_compressed_size(stored.bytes)
        .map(|length| length as u64)
        .map_err(|code| stored.damaged(0, zstd_safe::get_error_name(code)))
}

/// The length of the zlib stream that `stored` starts with, which should hold `size` bytes.
pub(super) fn zlib_length(stored: Region<'_>, size: u64) -> Result<u64> {
    limits::VARIANT_BYTES.check(size)?;
    let mut decoder = flate2::bufread::ZlibDecoder::new(stored.bytes).take(size + 1);
    std::io::copy(&mut decoder, &mut std::io::sink()).map_err(|error| stored.damaged(0, error))?;
    Ok(decoder.get_ref().total_in())
}
