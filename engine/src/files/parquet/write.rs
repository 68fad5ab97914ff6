//! Writes a Parquet file, encoding its columns on all cores.

use std::io::{self, BufWriter};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use skep_format::Pool;
use skep_storage::WriteFile;
use skep_types::{Error, Field, Result, arrow_schema};

use super::own_error;

const GROUP_ROWS: usize = 128 << 10;
const GROUP_BYTES: usize = 32 << 20;
const STEP_ROWS: usize = 16 << 10;

pub(crate) struct ParquetWriter {
    file: SerializedFileWriter<BufWriter<Output>>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    pool: Pool,
    /// The present row group: a writer for each leaf column, and its rows.
    leaves: Vec<ArrowColumnWriter>,
    row_count: usize,
}

impl ParquetWriter {
    pub fn new(
        file: Box<dyn WriteFile>,
        fields: &[Field],
        compression: Compression,
        pool: Pool,
    ) -> Result<Self> {
        let properties = WriterProperties::builder().set_compression(compression).build();
        let (output, schema) =
            (BufWriter::with_capacity(1 << 20, Output(file)), arrow_schema(fields));
        let writer = ArrowWriter::try_new(output, schema.clone(), Some(properties));
        let (file, factory) =
            writer.and_then(ArrowWriter::into_serialized_writer).map_err(failure)?;
        Ok(Self { file, factory, schema, pool, leaves: Vec::new(), row_count: 0 })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for start in (0..batch.num_rows()).step_by(STEP_ROWS) {
            self.encode(&batch.slice(start, STEP_ROWS.min(batch.num_rows() - start)))
                .map_err(failure)?;
        }
        Ok(())
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<(), ParquetError> {
        if self.row_count == 0 {
            self.leaves =
                self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        let mut values = Vec::new();
        for (field, array) in self.schema.fields().iter().zip(batch.columns()) {
            values.extend(compute_leaves(field, array)?);
        }
        let work = self.leaves.iter_mut().zip(values).collect();
        self.pool
            .map(work, |(leaf, values)| leaf.write(&values))
            .into_iter()
            .collect::<Result<(), _>>()?;
        self.row_count += batch.num_rows();
        let size_bytes: usize = self.leaves.iter().map(ArrowColumnWriter::memory_size).sum();
        if self.row_count >= GROUP_ROWS || size_bytes >= GROUP_BYTES {
            self.end_group()?;
        }
        Ok(())
    }

    fn end_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.row_count) > 0 {
            let mut group = self.file.next_row_group()?;
            for chunk in self.pool.map(std::mem::take(&mut self.leaves), ArrowColumnWriter::close) {
                chunk?.append_to_row_group(&mut group)?;
            }
            group.close()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_group().map_err(failure)?;
        let output = self.file.into_inner().map_err(failure)?.into_inner();
        output.map_err(|error| failure(error.into_error().into()))?.0.finish()
    }
}

fn failure(error: ParquetError) -> Error {
    own_error(error).unwrap_or_else(|cause| {
        Error::unsupported(format!("Parquet cannot hold these rows ({cause}); use ORC"))
    })
}

struct Output(Box<dyn WriteFile>);

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
