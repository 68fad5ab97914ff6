//! Gives each new row its partition, bucket and row key.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use skep_format::hive::{BucketHash, bucket_numbers, split_by_partition};
use skep_txn::FileKind;
use skep_types::{BucketField, ColumnId, Field, Result, RowKey, WriteId};

use crate::TableView;

/// A table without `CLUSTERED BY` moves on to its next bucket at this many rows. A major compaction
/// then rewrites only the buckets that changed.
const ROWS_PER_BUCKET: u64 = 1 << 21;

/// Some rows of a batch, in their order.
pub(super) enum Picked {
    Range(Range<usize>),
    Listed(Vec<u32>),
}

impl Picked {
    fn new(rows: Vec<u32>) -> Self {
        match (rows.first(), rows.last()) {
            (Some(first), Some(last)) if (last - first) as usize + 1 == rows.len() => {
                Self::Range(*first as usize..*last as usize + 1)
            }
            _ => Self::Listed(rows),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let (range, listed) = match self {
            Self::Range(range) => (range.clone(), &[][..]),
            Self::Listed(rows) => (0..0, &rows[..]),
        };
        range.chain(listed.iter().map(|row| *row as usize))
    }

    pub fn of(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        Ok(match self {
            Self::Range(range) => batch.slice(range.start, range.len()),
            Self::Listed(rows) => take_record_batch(batch, &UInt32Array::from(rows.clone()))?,
        })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Listed(rows) => rows.len(),
        }
    }
}

/// Rows that go to one file, under consecutive keys.
pub(super) struct Placed {
    /// The file's number. Numbers count up in the order of first use.
    pub target: usize,
    pub partition: Arc<str>,
    pub bucket: u16,
    pub first: RowKey,
    pub rows: Picked,
    /// No more rows will go to this file.
    pub is_last: bool,
}

impl Placed {
    pub fn keys(&self) -> impl Iterator<Item = (usize, RowKey)> {
        self.rows
            .iter()
            .zip(self.first.row_id..)
            .map(|(row, row_id)| (row, RowKey { row_id, ..self.first }))
    }
}

pub(super) struct Router {
    view: TableView,
    write_id: WriteId,
    starts_empty: bool,
    partition_fields: Vec<Field>,
    partition_columns: Vec<usize>,
    bucket_columns: Vec<usize>,
    /// Each file's number and row count.
    targets: HashMap<(Arc<str>, u16), (usize, u64)>,
    /// Without buckets: the bucket that each partition is filling, and its rows.
    filling: HashMap<Arc<str>, (u16, u64)>,
}

/// The positions of some columns among those that a user sees.
pub(super) fn positions(view: &TableView, ids: &[ColumnId]) -> Vec<usize> {
    ids.iter()
        .filter_map(|id| view.entry.definition.columns().position(|column| column.id == *id))
        .collect()
}

impl Router {
    /// `starts_empty` says that the write replaces the partitions that it goes to.
    pub fn new(view: &TableView, write_id: WriteId, starts_empty: bool) -> Self {
        let definition = &view.entry.definition;
        Self {
            view: view.clone(),
            write_id,
            starts_empty,
            partition_fields: view.partition_fields(),
            partition_columns: positions(view, &definition.partition_by),
            bucket_columns: positions(
                view,
                definition.bucketing.as_ref().map_or(&[], |bucketing| &bucketing.columns),
            ),
            targets: HashMap::new(),
            filling: HashMap::new(),
        }
    }

    /// Places every row of a batch that has the table's schema, in the order of the first rows.
    pub fn route(&mut self, batch: &RecordBatch) -> Result<Vec<Placed>> {
        let partitions: Vec<(Arc<str>, Picked)> = if self.partition_columns.is_empty() {
            vec![("".into(), Picked::Range(0..batch.num_rows()))]
        } else {
            let groups =
                split_by_partition(batch, &self.partition_columns, &self.partition_fields)?;
            groups
                .into_iter()
                .map(|(name, rows)| (name.into(), Picked::new(rows.values().to_vec())))
                .collect()
        };
        let mut placed = Vec::new();
        match self.buckets(batch)? {
            None => {
                for (partition, rows) in partitions {
                    let (bucket, is_last) = self.fill(&partition, rows.len() as u64)?;
                    placed.push(self.place(partition, bucket, rows, is_last));
                }
            }
            Some((buckets, count)) => {
                let (mut lists, mut used) = (vec![Vec::new(); count], Vec::new());
                for (partition, rows) in partitions {
                    for row in rows.iter() {
                        let list = &mut lists[usize::from(buckets[row])];
                        used.extend(list.is_empty().then_some(buckets[row]));
                        list.push(row as u32);
                    }
                    for bucket in used.drain(..) {
                        let rows = Picked::new(std::mem::take(&mut lists[usize::from(bucket)]));
                        placed.push(self.place(partition.clone(), bucket, rows, false));
                    }
                }
            }
        }
        placed.sort_by_key(|placed| placed.rows.iter().next());
        Ok(placed)
    }

    fn buckets(&self, batch: &RecordBatch) -> Result<Option<(Vec<u16>, usize)>> {
        let definition = &self.view.entry.definition;
        let Some(bucketing) = &definition.bucketing else {
            return Ok(None);
        };
        let columns = self.bucket_columns.iter().zip(definition.columns_by_id(&bucketing.columns));
        let typed: Vec<_> = columns
            .map(|(position, column)| (batch.column(*position).clone(), column.data_type.clone()))
            .collect();
        Ok(Some((bucket_numbers(&typed, bucketing.count, BucketHash::V2)?, bucketing.count.into())))
    }

    /// The bucket for the next rows of a partition, and whether they fill it.
    fn fill(&mut self, partition: &Arc<str>, row_count: u64) -> Result<(u16, bool)> {
        let next = |(bucket, rows): (u16, u64)| {
            if rows >= ROWS_PER_BUCKET && bucket + 1 < BucketField::LIMIT {
                (bucket + 1, 0)
            } else {
                (bucket, rows)
            }
        };
        let (bucket, rows) = match self.filling.get(partition) {
            Some(filling) => *filling,
            None if self.starts_empty => (0, 0),
            None => next(self.last_bucket(partition)?),
        };
        let after = next((bucket, rows + row_count));
        self.filling.insert(partition.clone(), after);
        Ok((bucket, after.0 != bucket))
    }

    fn last_bucket(&self, partition: &str) -> Result<(u16, u64)> {
        let files = self.view.all_files(Some(partition))?;
        let with_rows = files.iter().filter_map(|file| match file.entry.kind {
            FileKind::Base(bucket) | FileKind::Delta(bucket) => {
                Some((bucket, file.entry.row_count))
            }
            _ => None,
        });
        let last = with_rows.clone().map(|(bucket, _)| bucket).max().unwrap_or(0);
        Ok((last, with_rows.filter(|(bucket, _)| *bucket == last).map(|(_, rows)| rows).sum()))
    }

    fn place(&mut self, partition: Arc<str>, bucket: u16, rows: Picked, is_last: bool) -> Placed {
        let number = self.targets.len();
        let (target, row_count) =
            self.targets.entry((partition.clone(), bucket)).or_insert((number, 0));
        let first = RowKey {
            write_id: self.write_id,
            bucket: BucketField::new(bucket, 0),
            row_id: *row_count,
        };
        *row_count += rows.len() as u64;
        Placed { target: *target, partition, bucket, first, rows, is_last }
    }
}
