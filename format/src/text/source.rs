//! A file as a stream of UTF-8, however it is compressed or encoded. Offsets count that stream.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use skep_storage::{FileCursor, ReadFile};
use skep_types::{Error, Result};

const BUFFER_BYTES: usize = 64 << 10;

/// How a text file is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// Not at all.
    #[default]
    None,
    /// With gzip.
    Gzip,
    /// With Zstandard.
    Zstd,
}

#[derive(Clone, Debug)]
pub(super) struct Source {
    file: Arc<dyn ReadFile>,
    packing: Packing,
    encoding: Option<&'static Encoding>,
    /// Where the stream starts in the file, if it lies there byte for byte.
    verbatim_from: Option<u64>,
}

impl Source {
    /// Without an `encoding`, the file is UTF-8 or starts with a byte order mark.
    pub fn open(file: Arc<dyn ReadFile>, encoding: Option<&'static Encoding>) -> Result<Self> {
        let mut magic = vec![0; file.size_bytes().min(4) as usize];
        file.read_at(0, &mut magic)?;
        let packing = match magic[..] {
            [0x1f, 0x8b, ..] => Packing::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd] => Packing::Zstd,
            _ => Packing::None,
        };
        let encoding = encoding.filter(|encoding| *encoding != UTF_8);
        let (stored, mark_bytes) = Encoding::for_bom(&magic).unwrap_or((UTF_8, 0));
        let is_verbatim = packing == Packing::None && encoding.is_none() && stored == UTF_8;
        Ok(Self {
            file,
            packing,
            encoding,
            verbatim_from: is_verbatim.then_some(mark_bytes as u64),
        })
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.file.size_bytes()
    }

    /// The stream's length, if any range of it can be read without what comes before.
    pub fn seekable_length(&self) -> Option<u64> {
        self.verbatim_from.map(|start| self.file.size_bytes() - start)
    }

    /// A range of a seekable stream.
    pub fn read_range(&self, start: u64, end: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (end - start) as usize];
        self.file.read_at(self.verbatim_from.unwrap_or(0) + start, &mut bytes)?;
        Ok(bytes)
    }

    /// The stream from `offset` on.
    pub fn stream(&self, offset: u64) -> Result<Stream> {
        let raw = BufReader::with_capacity(BUFFER_BYTES, FileCursor::new(self.file.clone(), 0));
        let unpacked: Box<dyn Read + Send> = match self.packing {
            Packing::None => Box::new(raw),
            Packing::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
            Packing::Zstd => {
                Box::new(zstd::Decoder::with_buffer(raw).map_err(|e| self.failure(e))?)
            }
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        let mut reader = Box::new(decoder.build(unpacked));
        io::copy(&mut reader.by_ref().take(offset), &mut io::sink())
            .map_err(|e| self.failure(e))?;
        Ok(Stream { source: self.clone(), reader })
    }

    /// The number, from 1, of the line that holds `offset`. Only errors need it, so it reads anew.
    pub fn line_at(&self, offset: u64) -> Result<u64> {
        Ok(1 + self.pass_lines(|_, at| at < offset)?.0)
    }

    /// The offset that follows the first `count` lines.
    pub fn after_lines(&self, count: usize) -> Result<u64> {
        match count {
            0 => Ok(0),
            _ => Ok(self.pass_lines(|passed, _| passed < count as u64)?.1),
        }
    }

    /// Passes line ends while `goes_on(lines passed, offset of the line end)`. Gives how many, and
    /// the offset after the last. The end of the stream counts as a line end.
    fn pass_lines(&self, goes_on: impl Fn(u64, u64) -> bool) -> Result<(u64, u64)> {
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, self.stream(0)?.reader);
        let (mut base, mut passed, mut line_start, mut after_cr) = (0, 0, 0, None);
        loop {
            let bytes = reader.fill_buf().map_err(|error| self.failure(error))?;
            if bytes.is_empty() {
                return Ok((passed, if goes_on(passed, base) { base } else { line_start }));
            }
            for found in memchr::memchr2_iter(b'\n', b'\r', bytes) {
                let at = base + found as u64;
                if bytes[found] == b'\r' || after_cr != Some(at) {
                    if !goes_on(passed, at) {
                        return Ok((passed, line_start));
                    }
                    passed += 1;
                }
                (line_start, after_cr) = (at + 1, (bytes[found] == b'\r').then_some(at + 1));
            }
            let length = bytes.len();
            reader.consume(length);
            base += length as u64;
        }
    }

    /// "`path`, line n", for the start of a message.
    pub fn place(&self, offset: u64) -> String {
        let line = self.line_at(offset).map_or(format!("byte {offset}"), |n| format!("line {n}"));
        format!("`{}`, {line}", self.path().display())
    }

    fn failure(&self, error: io::Error) -> Error {
        error.downcast::<Error>().unwrap_or_else(|error| {
            let path = self.path().display();
            Error::corrupt(format!("`{path}` is damaged or cut short ({error}); copy it again"))
        })
    }
}

/// A [`Source`] being read in order.
pub(super) struct Stream {
    source: Source,
    reader: Box<dyn Read + Send>,
}

impl Stream {
    /// Appends the next `count` bytes to `bytes`, and says whether the stream had that many.
    pub fn append(&mut self, count: usize, bytes: &mut Vec<u8>) -> Result<bool> {
        bytes.reserve(count);
        let read = self.reader.by_ref().take(count as u64).read_to_end(bytes);
        Ok(read.map_err(|error| self.source.failure(error))? == count)
    }
}
