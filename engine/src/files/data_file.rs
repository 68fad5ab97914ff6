//! One open file of any format, read as the columns of a scan.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use skep_format::acid::{Inserts, Partition, RowScan};
use skep_format::orc::{OpenOptions, OrcFile, Rows};
use skep_format::text::{JsonFiles, TextFile};
use skep_format::{Pool, Split};
use skep_storage::ReadFile;
use skep_types::{BucketField, Error, Field, FileFormat, Result, RowKey, WriteId};

use super::parquet::ParquetFile;

/// A position that no file has, so that a scan gives its constant instead.
pub(crate) const ABSENT: usize = usize::MAX;

#[derive(Clone)]
pub(crate) enum DataFile {
    /// Some of the rows of an ORC file.
    Orc(Arc<Inserts>, Rows),
    Parquet(Arc<ParquetFile>),
    Text(TextFile),
    /// The file at this position.
    Json(JsonFiles, usize),
}

impl DataFile {
    /// ORC or Parquet by the marks that both have, and otherwise text.
    pub fn format_of(file: &dyn ReadFile) -> Result<FileFormat> {
        let length = file.size_bytes().min(32) as usize;
        let (mut head, mut tail) = (vec![0; length], vec![0; length]);
        file.read_at(0, &mut head)?;
        file.read_at(file.size_bytes() - length as u64, &mut tail)?;
        // Text may start with ORCL, but a file that was cut short has lost its last mark.
        let is_binary = || head.iter().any(|byte| matches!(byte, 0 | 0x0e..0x20));
        let ends_as_orc = matches!(tail[..], [.., b'O', b'R', b'C', length] if length != b'\n');
        Ok(if head.starts_with(b"ORC") && (ends_as_orc || head.contains(&0)) {
            FileFormat::Orc
        } else if head.starts_with(b"PAR1") && is_binary() {
            FileFormat::Parquet
        } else {
            FileFormat::Text
        })
    }

    pub fn orc(file: Arc<dyn ReadFile>) -> Result<Self> {
        Self::all_of(OrcFile::open(file, OpenOptions::default())?)
    }

    /// Every row of `file`, with its top-level fields.
    pub fn all_of(file: Arc<OrcFile>) -> Result<Self> {
        let unused = RowKey { write_id: WriteId(0), bucket: BucketField::new(0, 0), row_id: 0 };
        Ok(Self::Orc(Arc::new(Inserts::from_plain_file(file, unused)?), Rows::All))
    }

    pub fn parquet(file: Arc<dyn ReadFile>) -> Result<Self> {
        Ok(Self::Parquet(Arc::new(ParquetFile::open(file)?)))
    }

    /// The same columns. Only ORC can leave its rows out.
    pub fn without_rows(&self) -> Option<Self> {
        match self {
            Self::Orc(inserts, _) => Some(Self::Orc(inserts.clone(), Rows::Only(Arc::default()))),
            _ => None,
        }
    }

    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Orc(inserts, _) => inserts.fields(),
            Self::Parquet(file) => file.fields(),
            Self::Text(file) => file.fields(),
            Self::Json(files, _) => files.fields(),
        }
    }

    /// Whether the field at `position` has a type, or is only known to be all NULL.
    pub fn is_typed(&self, position: usize) -> bool {
        !matches!(self, Self::Parquet(file) if file.is_untyped(position))
    }

    /// The number of rows, if it is known without reading them.
    pub fn row_count(&self) -> Option<u64> {
        match self {
            Self::Orc(inserts, Rows::All) => Some(inserts.row_count()),
            Self::Orc(inserts, Rows::Except(rows)) => Some(inserts.row_count() - rows.len()),
            Self::Orc(_, Rows::Only(rows)) => Some(rows.len()),
            Self::Parquet(file) => Some(file.row_count()),
            Self::Text(_) => None,
            Self::Json(files, file) => Some(files.row_count(*file)),
        }
    }

    /// The splits that read `scan` from this file. `schema` is the scan's. A value that the scan's
    /// type cannot hold is refused with `path`.
    pub fn plan(
        &self,
        path: &Path,
        scan: &RowScan,
        schema: &SchemaRef,
        partition: &Partition,
        pool: &Pool,
    ) -> Result<Vec<Split>> {
        let place: Arc<str> = format!("`{}`", path.display()).into();
        let name_file = |split: Split| {
            let place = place.clone();
            let named = move |error: Error| {
                if error.to_string().contains(place.trim_matches('`')) {
                    error
                } else {
                    error.at(&place)
                }
            };
            Split::new(split.row_count(), || split.read().map(move |batch| batch.map_err(&named)))
        };
        Ok(self.splits(scan, schema, partition, pool)?.into_iter().map(name_file).collect())
    }

    fn splits(
        &self,
        scan: &RowScan,
        schema: &SchemaRef,
        partition: &Partition,
        pool: &Pool,
    ) -> Result<Vec<Split>> {
        let stored = self.fields();
        match self {
            Self::Orc(inserts, rows) => scan.plan(schema, partition, inserts, rows.clone()),
            Self::Parquet(file) => scan.plan_with(schema, partition, stored, |columns, pruner| {
                file.splits(columns, pruner, scan.counters.as_deref())
            }),
            Self::Text(file) => scan
                .plan_with(schema, partition, stored, |columns, _| Ok(file.splits(columns, pool))),
            Self::Json(files, file) => scan.plan_with(schema, partition, stored, |columns, _| {
                Ok(files.splits(*file, columns, pool))
            }),
        }
    }
}
