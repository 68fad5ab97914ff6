//! Writes one file in any format.

use arrow::array::RecordBatch;
use parquet::basic::Compression;
use skep_format::Pool;
use skep_format::orc::{OrcWriter, WriteOptions};
use skep_format::text::{Packing, TextFormat, TextWriter};
use skep_storage::WriteFile;
use skep_types::{Error, Field, Result};

use super::parquet::ParquetWriter;

/// A format, with its settings.
#[derive(Clone)]
pub(crate) enum Encoding {
    Orc(WriteOptions),
    Parquet(Compression),
    Text(TextFormat, Packing),
    Json(Packing),
}

impl Encoding {
    /// `codec` is the value of the property `parquet.compression`.
    pub fn parquet(codec: Option<&str>) -> Result<Self> {
        Ok(Self::Parquet(match codec.unwrap_or("ZSTD").to_ascii_uppercase().as_str() {
            "ZSTD" => Compression::ZSTD(Default::default()),
            "SNAPPY" => Compression::SNAPPY,
            "GZIP" => Compression::GZIP(Default::default()),
            "LZ4" | "LZ4_RAW" => Compression::LZ4_RAW,
            "UNCOMPRESSED" | "NONE" => Compression::UNCOMPRESSED,
            other => {
                return Err(Error::invalid(format!(
                    "`{other}` is not a Parquet codec; use ZSTD, SNAPPY, GZIP, LZ4 or UNCOMPRESSED"
                )));
            }
        }))
    }
}

pub(super) enum FileWriter {
    Orc(Box<OrcWriter>),
    Parquet(Box<ParquetWriter>),
    Text(TextWriter),
}

impl FileWriter {
    pub fn new(
        file: Box<dyn WriteFile>,
        fields: &[Field],
        encoding: &Encoding,
        pool: &Pool,
    ) -> Result<Self> {
        let pool = pool.clone();
        Ok(match encoding {
            Encoding::Orc(options) => {
                Self::Orc(OrcWriter::new(file, fields, options.clone())?.into())
            }
            Encoding::Parquet(codec) => {
                Self::Parquet(ParquetWriter::new(file, fields, *codec, pool)?.into())
            }
            Encoding::Text(format, packing) => {
                Self::Text(TextWriter::new(file, fields, format, *packing, pool)?)
            }
            Encoding::Json(packing) => {
                Self::Text(TextWriter::json_lines(file, fields, *packing, pool)?)
            }
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Orc(writer) => writer.write(batch),
            Self::Parquet(writer) => writer.write(batch),
            Self::Text(writer) => writer.write(batch),
        }
    }

    /// Completes and syncs the file.
    pub fn finish(self) -> Result<()> {
        match self {
            Self::Orc(writer) => writer.finish(|_| Vec::new()).map(drop),
            Self::Parquet(writer) => writer.finish(),
            Self::Text(writer) => writer.finish(),
        }
    }
}
