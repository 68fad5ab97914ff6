//! The codecs, one chunk at a time. Their contexts are costly, so each thread keeps its own.

use std::cell::RefCell;
use std::io::Cursor;
use std::str::FromStr;

use flate2::{Compress, Decompress, FlushCompress, FlushDecompress, Status};
use skep_types::{Error, Result};
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, ParamSwitch};

/// A chunk's header is its body's length, doubled, plus one if the body is not compressed.
pub const HEADER_BYTES: usize = 3;

const THOROUGH_LEVEL: i32 = 15;

/// How a file's chunks are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    None = 0,
    /// DEFLATE, which every ORC reader knows.
    Zlib = 1,
    /// Snappy.
    Snappy = 2,
    /// LZO, which Skep reads but does not write.
    Lzo = 3,
    /// LZ4.
    Lz4 = 4,
    /// Zstandard.
    #[default]
    Zstd = 5,
    /// Zstandard, searched many times harder, for files that are written once and kept for long.
    ThoroughZstd,
}

/// Reads a value of `orc.compress`, in any case.
impl FromStr for Codec {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.trim().to_ascii_uppercase().as_str() {
            "NONE" => Self::None,
            "ZLIB" => Self::Zlib,
            "SNAPPY" => Self::Snappy,
            "LZO" => Self::Lzo,
            "LZ4" => Self::Lz4,
            "ZSTD" => Self::Zstd,
            _ => {
                return Err(Error::invalid(format!(
                    "`{name}` is not an ORC codec; use ZSTD, ZLIB, SNAPPY, LZ4 or NONE"
                )));
            }
        })
    }
}

thread_local! {
    static ZSTD_COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static ZSTD_EXPANDER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static DEFLATER: RefCell<Compress> =
        RefCell::new(Compress::new(flate2::Compression::new(4), false));
    static INFLATER: RefCell<Decompress> = RefCell::new(Decompress::new(false));
}

impl Codec {
    pub(super) fn from_number(number: u32) -> Result<Self> {
        let codecs = [Self::None, Self::Zlib, Self::Snappy, Self::Lzo, Self::Lz4, Self::Zstd];
        codecs.get(number as usize).copied().ok_or_else(|| {
            Error::unsupported(format!("codec {number} cannot be read; rewrite the file with ZSTD"))
        })
    }

    /// What a file says that it was compressed with.
    pub(super) fn number(self) -> u32 {
        (if self == Self::ThoroughZstd { Self::Zstd } else { self }) as u32
    }

    /// Appends `input` compressed, or gives `None`. Either way `out` may have grown.
    pub(super) fn compress(self, input: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::None | Self::Lzo => None,
            Self::Zstd => ZSTD_COMPRESSOR.with_borrow_mut(|context| {
                out.reserve(zstd_safe::compress_bound(input.len()));
                context.set_parameter(CParameter::CompressionLevel(1)).ok()?;
                // Shorter matches save next to nothing, and each one costs every reader.
                context.set_parameter(CParameter::MinMatch(7)).ok()?;
                // A longer step between searches, which alone would also turn entropy coding off.
                context.set_parameter(CParameter::TargetLength(2)).ok()?;
                context
                    .set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))
                    .ok()?;
                context.compress2(&mut at_end(out), input).ok().map(drop)
            }),
            Self::ThoroughZstd => ZSTD_COMPRESSOR.with_borrow_mut(|context| {
                out.reserve(zstd_safe::compress_bound(input.len()));
                context.compress(&mut at_end(out), input, THOROUGH_LEVEL).ok().map(drop)
            }),
            Self::Zlib => DEFLATER.with_borrow_mut(|deflater| {
                deflater.reset();
                fill(out, input.len(), |room| {
                    let status = deflater.compress(input, room, FlushCompress::Finish).ok()?;
                    (status == Status::StreamEnd).then(|| deflater.total_out() as usize)
                })
            }),
            Self::Snappy => fill(out, snap::raw::max_compress_len(input.len()), |room| {
                snap::raw::Encoder::new().compress(input, room).ok()
            }),
            Self::Lz4 => fill(out, lz4_flex::block::get_maximum_output_size(input.len()), |room| {
                lz4_flex::block::compress_into(input, room).ok()
            }),
        }
    }

    /// The most that `body` can expand to, in a file whose chunks hold at most `block_bytes`.
    pub(super) fn expanded_bound(self, body: &[u8], block_bytes: usize) -> usize {
        let bound = match self {
            Self::Zstd | Self::ThoroughZstd => {
                zstd_safe::decompress_bound(body).ok().map(|bytes| bytes as usize)
            }
            Self::Snappy => snap::raw::decompress_len(body).ok(),
            Self::Zlib => Some(body.len() * 1032),
            Self::None | Self::Lz4 | Self::Lzo => Some(body.len() * 256),
        };
        bound.map_or(block_bytes, |bound| bound.min(block_bytes))
    }

    /// Appends what `body` expands to, which must be at most `bound` bytes.
    pub(super) fn expand(self, body: &[u8], bound: usize, out: &mut Vec<u8>) -> Result<()> {
        let limit = out.len() + bound;
        let expanded = match self {
            Self::None => None,
            Self::Zstd | Self::ThoroughZstd => ZSTD_EXPANDER.with_borrow_mut(|context| {
                out.reserve(bound);
                context.decompress(&mut at_end(out), body).ok().map(drop)
            }),
            Self::Zlib => INFLATER.with_borrow_mut(|inflater| {
                inflater.reset(false);
                fill(out, bound, |room| {
                    let status = inflater.decompress(body, room, FlushDecompress::Finish).ok()?;
                    (status == Status::StreamEnd).then(|| inflater.total_out() as usize)
                })
            }),
            Self::Snappy => {
                fill(out, bound, |room| snap::raw::Decoder::new().decompress(body, room).ok())
            }
            Self::Lz4 => fill(out, bound, |room| lz4_flex::block::decompress_into(body, room).ok()),
            Self::Lzo => fill(out, bound, |room| lzokay::decompress::decompress(body, room).ok()),
        };
        let expanded = expanded.filter(|()| out.len() <= limit);
        expanded.ok_or_else(|| Error::corrupt("a compressed chunk is damaged"))
    }
}

fn at_end(out: &mut Vec<u8>) -> Cursor<&mut Vec<u8>> {
    let end = out.len() as u64;
    let mut cursor = Cursor::new(out);
    cursor.set_position(end);
    cursor
}

/// Lets `write` fill up to `room` new bytes, and keeps as many as it says.
fn fill(
    out: &mut Vec<u8>,
    room: usize,
    write: impl FnOnce(&mut [u8]) -> Option<usize>,
) -> Option<()> {
    let start = out.len();
    out.resize(start + room, 0);
    let written = write(&mut out[start..])?;
    out.truncate(start + written);
    Some(())
}

/// The length of a chunk's body, and whether it is compressed.
pub fn parse_header(header: [u8; HEADER_BYTES]) -> (usize, bool) {
    let word = u32::from_le_bytes([header[0], header[1], header[2], 0]);
    (word as usize >> 1, word & 1 == 0)
}

pub fn header(body_bytes: usize, is_compressed: bool) -> [u8; HEADER_BYTES] {
    let [low, middle, high, _] =
        ((body_bytes as u32) << 1 | u32::from(!is_compressed)).to_le_bytes();
    [low, middle, high]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_match_the_specification() {
        assert_eq!(header(100_000, true), [0x40, 0x0d, 0x03]);
        assert_eq!(parse_header([0x0b, 0, 0]), (5, false));
    }

    #[test]
    fn a_chunk_cannot_expand_past_the_block_size() {
        for codec in [Codec::Zlib, Codec::Snappy, Codec::Lz4, Codec::ThoroughZstd, Codec::Zstd] {
            let mut body = Vec::new();
            codec.compress(&[7; 5000], &mut body).unwrap();
            let mut out = vec![1];
            codec.expand(&body, codec.expanded_bound(&body, 5000), &mut out).unwrap();
            assert_eq!(out[1..], [7; 5000]);
            assert!(codec.expand(&body, codec.expanded_bound(&body, 4999), &mut out).is_err());
        }
    }
}
