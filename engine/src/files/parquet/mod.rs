//! Parquet files, through Arrow's own reader and writer.

mod input;
mod levels;
mod limits;
mod read;
mod thrift;
mod write;

use parquet::errors::ParquetError;
pub(crate) use read::ParquetFile;
use skep_types::Error;
pub(super) use write::ParquetWriter;

/// Our own error, if Parquet only passed it on.
fn own_error(error: ParquetError) -> Result<Error, String> {
    let ParquetError::External(inner) = error else { return Err(error.to_string()) };
    match inner.downcast::<std::io::Error>() {
        Ok(io) => io.downcast::<Error>().map_err(|other| other.to_string()),
        Err(other) => Err(other.to_string()),
    }
}
