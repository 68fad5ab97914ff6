//! Spreads rows over the files of their partitions and buckets, in bounded memory.
//!
//! Rows wait until they fill the budget, and are then written a file at a time. The first few files
//! stay open for later rows; any other is closed, and its place gets another file when needed.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use skep_format::hive::{BucketHash, bucket_numbers, split_by_partition};
use skep_format::{Pool, batch_bytes};
use skep_storage::WriteFile;
use skep_types::{Column, Field, Result, TableDefinition};

use super::file_writer::{Encoding, FileWriter};

const MAX_OPEN_FILES: usize = 16;
const GATHERED_ROWS: usize = 16 << 10;

/// How rows are divided. A batch has the files' columns, and then the partition columns.
pub(crate) struct DirectoryLayout {
    pub file_fields: Vec<Field>,
    pub partition_fields: Vec<Field>,
    /// The positions of the columns that are hashed, and the number of buckets.
    pub buckets: Option<(Vec<usize>, u16)>,
    pub encoding: Encoding,
}

impl DirectoryLayout {
    /// A table's partitions and buckets. `file_fields` are its file columns, by their names in files.
    pub fn of_table(table: &TableDefinition, file_fields: Vec<Field>, encoding: Encoding) -> Self {
        let buckets = table.bucketing.as_ref().map(|bucketing| {
            let position = |id| table.file_columns().position(|column| column.id == id);
            (bucketing.columns.iter().copied().filter_map(position).collect(), bucketing.count)
        });
        let partition_fields = table.partition_columns().into_iter().map(Column::field).collect();
        Self { file_fields, partition_fields, buckets, encoding }
    }
}

/// Names a file that is about to be written.
pub(crate) struct FileSlot<'a> {
    pub partition: &'a str,
    pub bucket: u16,
    /// How many files of this partition and bucket came before it.
    pub number: usize,
}

#[derive(Default)]
struct Place {
    /// Each waiting row, as its batch and its position there.
    waiting: Vec<(u32, u32)>,
    writer: Option<FileWriter>,
    stays_open: bool,
    file_count: usize,
}

pub(crate) struct DirectoryWriter<F> {
    layout: DirectoryLayout,
    create: F,
    pool: Pool,
    budget_bytes: usize,
    places: BTreeMap<String, BTreeMap<u16, Place>>,
    place_count: usize,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
}

impl<F: Fn(FileSlot) -> Result<Box<dyn WriteFile>> + Sync> DirectoryWriter<F> {
    pub fn new(mut layout: DirectoryLayout, memory_limit: usize, pool: &Pool, create: F) -> Self {
        let is_divided = layout.buckets.is_some() || !layout.partition_fields.is_empty();
        let budget_bytes = if is_divided { (memory_limit / 4).min(512 << 20) } else { 0 };
        if let Encoding::Orc(options) = &mut layout.encoding {
            let share = memory_limit / if is_divided { 2 * MAX_OPEN_FILES } else { 2 };
            options.memory_bytes = options.memory_bytes.min(share);
        }
        let (places, waiting) = Default::default();
        Self {
            layout,
            create,
            pool: pool.clone(),
            budget_bytes,
            places,
            place_count: 0,
            waiting,
            waiting_bytes: 0,
        }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let DirectoryLayout { file_fields, partition_fields, buckets, .. } = &self.layout;
        let buckets = buckets.as_ref().map(|(columns, count)| {
            let typed =
                |at: &usize| (batch.column(*at).clone(), file_fields[*at].data_type.clone());
            bucket_numbers(&columns.iter().map(typed).collect::<Vec<_>>(), *count, BucketHash::V2)
        });
        let (buckets, number) = (buckets.transpose()?, self.waiting.len() as u32);
        let keys = Vec::from_iter(file_fields.len()..batch.num_columns());
        for (partition, rows) in split_by_partition(batch, &keys, partition_fields)? {
            let places = self.places.entry(partition).or_default();
            let bucket_of =
                |row: &u32| buckets.as_ref().map_or(0, |buckets| buckets[*row as usize]);
            for run in rows.values().chunk_by(|a, b| bucket_of(a) == bucket_of(b)) {
                let place = places.entry(bucket_of(&run[0])).or_insert_with(|| {
                    self.place_count += 1;
                    Place { stays_open: self.place_count <= MAX_OPEN_FILES, ..Place::default() }
                });
                place.waiting.extend(run.iter().map(|row| (number, *row)));
            }
        }
        self.waiting.push(batch.project(&Vec::from_iter(0..file_fields.len()))?);
        self.waiting_bytes += batch_bytes(batch) + 8 * batch.num_rows();
        if self.waiting_bytes > self.budget_bytes { self.flush(false) } else { Ok(()) }
    }

    /// Completes and syncs every file.
    pub fn finish(mut self) -> Result<()> {
        self.flush(true)
    }

    fn flush(&mut self, is_last: bool) -> Result<()> {
        let Self { layout, create, pool, waiting, .. } = self;
        let (layout, create, batches) = (&*layout, &*create, waiting.iter().collect::<Vec<_>>());
        let places = self.places.iter_mut().flat_map(|(partition, places)| {
            places.iter_mut().map(move |(bucket, place)| (partition, *bucket, place))
        });
        let busy = places
            .filter(|(.., place)| !place.waiting.is_empty() || is_last && place.writer.is_some());
        let results = pool.map(busy.collect(), |(partition, bucket, place)| {
            let mut writer = place.writer.take().map(Ok).unwrap_or_else(|| {
                let file = create(FileSlot { partition, bucket, number: place.file_count })?;
                place.file_count += 1;
                FileWriter::new(file, &layout.file_fields, &layout.encoding, pool)
            })?;
            for rows in std::mem::take(&mut place.waiting).chunks(GATHERED_ROWS) {
                writer.write(&gather(&batches, rows)?)?;
            }
            if is_last || !place.stays_open {
                return writer.finish();
            }
            place.writer = Some(writer);
            Ok(())
        });
        self.waiting.clear();
        self.waiting_bytes = 0;
        results.into_iter().collect()
    }
}

/// `rows` ascend, and there is at least one.
fn gather(batches: &[&RecordBatch], rows: &[(u32, u32)]) -> Result<RecordBatch> {
    let (first, last) = (rows[0], rows[rows.len() - 1]);
    if first.0 == last.0 && (last.1 - first.1) as usize + 1 == rows.len() {
        return Ok(batches[first.0 as usize].slice(first.1 as usize, rows.len()));
    }
    let picks: Vec<_> =
        rows.iter().map(|(batch, row)| ((batch - first.0) as usize, *row as usize)).collect();
    Ok(interleave_record_batch(&batches[first.0 as usize..=last.0 as usize], &picks)?)
}
