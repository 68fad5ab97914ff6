//! A file as the Parquet library reads it, and that library's failures as errors that name the file.

use std::fmt::Display;
use std::io::{self, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use skep_storage::{FileCursor, ReadFile};
use skep_types::{Error, Result};

use super::own_error;

#[derive(Clone)]
pub(super) struct Input(pub Arc<dyn ReadFile>);

impl Input {
    pub fn place(&self) -> String {
        format!("`{}`", self.0.path().display())
    }

    /// Calls the library, which panics at some kinds of damage.
    pub fn call<T, E: Into<ParquetError>>(&self, call: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let result = catch_unwind(AssertUnwindSafe(call));
        let result = result.map_err(|_| self.damaged("its parts contradict each other"))?;
        result.map_err(|error| own_error(error.into()).unwrap_or_else(|cause| self.damaged(cause)))
    }

    pub fn damaged(&self, cause: impl Display) -> Error {
        Error::corrupt(format!("{} is not a Parquet file, or is damaged ({cause})", self.place()))
    }
}

impl Length for Input {
    fn len(&self) -> u64 {
        self.0.size_bytes()
    }
}

impl ChunkReader for Input {
    type T = BufReader<FileCursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        const PAGE_HEADER_BYTES: usize = 1024;
        Ok(BufReader::with_capacity(PAGE_HEADER_BYTES, FileCursor::new(self.0.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("a page lies past the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.0.read_at(start, &mut bytes).map_err(io::Error::other)?;
        Ok(bytes.into())
    }
}
