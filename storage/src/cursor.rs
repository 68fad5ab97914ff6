//! A file as the standard library's reader.

use std::io;
use std::sync::Arc;

use crate::ReadFile;

/// Reads a file in order. A failure wraps Skep's own error, which `io::Error::downcast` gives back.
#[derive(Debug)]
pub struct FileCursor {
    file: Arc<dyn ReadFile>,
    offset: u64,
}

impl FileCursor {
    /// Starts at `offset`.
    pub fn new(file: Arc<dyn ReadFile>, offset: u64) -> Self {
        Self { file, offset }
    }
}

impl io::Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.size_bytes().saturating_sub(self.offset).min(buffer.len() as u64);
        if count > 0 {
            self.file
                .read_at(self.offset, &mut buffer[..count as usize])
                .map_err(io::Error::other)?;
            self.offset += count;
        }
        Ok(count as usize)
    }
}
