//! Reads a Parquet file in splits, passing over the row groups that its statistics rule out.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use skep_format::Split;
use skep_format::orc::ReadCounters;
use skep_storage::ReadFile;
use skep_types::{
    Bounds, Field, Predicate, Result, Value, arrow_schema, conform, fields_from_arrow,
};

use super::input::Input;
use super::limits::{check_footer, most_batch_rows};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
/// A larger row group is shared between splits, each of which skips the others' pages.
const SPLIT_BATCHES: usize = 20;

pub(crate) struct ParquetFile {
    input: Input,
    metadata: ArrowReaderMetadata,
    fields: Vec<Field>,
}

impl ParquetFile {
    pub fn open(file: Arc<dyn ReadFile>) -> Result<Self> {
        let input = Input(file);
        check_footer(&input)?;
        let metadata =
            input.call(|| ArrowReaderMetadata::load(&input, ArrowReaderOptions::new()))?;
        let mut file = Self { input, metadata, fields: Vec::new() };
        file.widen_old_timestamps()?;
        let fields = fields_from_arrow(file.metadata.schema());
        file.fields = fields.map_err(|error| error.at(file.input.place()))?;
        Ok(file)
    }

    /// INT96 times outside 1677 to 2262 would wrap as nanoseconds, so such a column is read as
    /// microseconds. Only its values can tell.
    fn widen_old_timestamps(&mut self) -> Result<()> {
        let roots = self.metadata.parquet_schema().root_schema().get_fields().to_vec();
        for (column, root) in roots.iter().enumerate() {
            if !root.is_primitive() || root.get_physical_type() != PhysicalType::INT96 {
                continue;
            }
            let mut fields = self.metadata.schema().fields().to_vec();
            let DataType::Timestamp(TimeUnit::Nanosecond, zone) =
                fields[column].data_type().clone()
            else {
                continue;
            };
            let micros = DataType::Timestamp(TimeUnit::Microsecond, zone);
            fields[column] = Arc::new(fields[column].as_ref().clone().with_data_type(micros));
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
            let stored = self.metadata.metadata().clone();
            for group in stored.row_groups() {
                most_batch_rows(&self.input, group, &[column])?;
            }
            let wide = self.input.call(|| ArrowReaderMetadata::try_new(stored, options))?;
            let mut reader = self.input.call(|| self.builder(&wide, &[column]).build())?;
            while let Some(batch) = self.input.call(|| reader.next().transpose())? {
                let mut times =
                    batch.column(0).as_primitive::<TimestampMicrosecondType>().iter().flatten();
                if times.any(|micros| micros.checked_mul(1000).is_none()) {
                    self.metadata = wide;
                    break;
                }
            }
        }
        Ok(())
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn is_untyped(&self, position: usize) -> bool {
        self.metadata.schema().field(position).data_type() == &DataType::Null
    }

    pub fn row_count(&self) -> u64 {
        self.metadata
            .metadata()
            .row_groups()
            .iter()
            .map(|group| group.num_rows().max(0) as u64)
            .sum()
    }

    /// The fields at `columns` of the row groups where `pruner` may hold.
    pub fn splits(
        self: &Arc<Self>,
        columns: &[usize],
        pruner: &Predicate,
        counters: Option<&ReadCounters>,
    ) -> Result<Vec<Split>> {
        let bounds: HashMap<&str, Vec<Bounds>> = pruner
            .columns()
            .into_iter()
            .filter_map(|name| {
                Some((name, self.input.call(|| Ok::<_, ParquetError>(self.bounds(name))).ok()??))
            })
            .collect();
        let fields: Vec<Field> =
            columns.iter().map(|column| self.fields[*column].clone()).collect();
        // Rows of a list can only be skipped by decoding them.
        let can_skip = fields.iter().all(|field| !field.data_type.is_nested());
        let (schema, columns) = (arrow_schema(&fields), Arc::<[usize]>::from(columns));
        let mut splits = Vec::new();
        for (group, metadata) in self.metadata.metadata().row_groups().iter().enumerate() {
            let of =
                |name: &str| bounds.get(name).map_or(Bounds::UNKNOWN, |all| all[group].clone());
            let is_wanted = pruner.may_match(&of);
            if let Some(counters) = counters {
                let counter = if is_wanted {
                    &counters.row_groups_read
                } else {
                    &counters.row_groups_skipped
                };
                counter.fetch_add(1, Ordering::Relaxed);
            }
            let row_count =
                usize::try_from(metadata.num_rows()).map_err(|error| self.input.damaged(error))?;
            if !is_wanted || row_count == 0 {
                continue;
            }
            let row_bytes = (metadata.total_byte_size().max(0) as usize / row_count).max(1);
            let batch_rows = (BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS);
            let pieces =
                if can_skip { row_count.div_ceil(SPLIT_BATCHES * batch_rows).min(1024) } else { 1 };
            let split_rows = row_count.div_ceil(pieces);
            let most_rows = Arc::new(OnceLock::new());
            for start in (0..row_count).step_by(split_rows) {
                let rows = start..row_count.min(start + split_rows);
                let (file, schema, columns) = (self.clone(), schema.clone(), columns.clone());
                let most_rows = most_rows.clone();
                splits.push(Split::new(rows.len() as u64, move || {
                    let stored = file.metadata.metadata().row_group(group);
                    let most =
                        most_rows.get_or_init(|| most_batch_rows(&file.input, stored, &columns));
                    let reader = (most.clone())
                        .and_then(|most| file.reader(&columns, group, rows, batch_rows.min(most)));
                    file.batches(reader, columns, schema)
                }));
            }
        }
        Ok(splits)
    }

    fn builder(
        &self,
        metadata: &ArrowReaderMetadata,
        columns: &[usize],
    ) -> ParquetRecordBatchReaderBuilder<Input> {
        let mask = ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied());
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.input.clone(), metadata.clone())
            .with_projection(mask)
    }

    fn reader(
        &self,
        columns: &[usize],
        group: usize,
        rows: Range<usize>,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let builder = self.builder(&self.metadata, columns).with_row_groups(vec![group]);
        let builder =
            builder.with_batch_size(batch_rows).with_offset(rows.start).with_limit(rows.len());
        self.input.call(|| builder.build())
    }

    /// No batch follows an error.
    fn batches(
        self: Arc<Self>,
        reader: Result<ParquetRecordBatchReader>,
        columns: Arc<[usize]>,
        schema: SchemaRef,
    ) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut rest = Some(reader);
        std::iter::from_fn(move || {
            let next = rest.take()?.and_then(|mut reader| {
                let batch = self.input.call(|| reader.next().transpose())?;
                rest = Some(Ok(reader));
                let arranged = batch.map(|batch| self.arranged(&batch, &columns, &schema));
                arranged.transpose().map_err(|error| error.at(self.input.place()))
            });
            next.transpose()
        })
    }

    /// The reader gives columns in the file's order, and in the types that its writer had.
    fn arranged(
        &self,
        batch: &RecordBatch,
        columns: &[usize],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let mut sorted = columns.to_vec();
        sorted.sort_unstable();
        let arrays = columns.iter().map(|column| {
            let (array, field) = (
                batch.column(sorted.partition_point(|other| other < column)),
                &self.fields[*column],
            );
            conform(array, &field.data_type)
                .map_err(|error| error.at(format_args!("column `{}`", field.name)))
        });
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            arrays.collect::<Result<_>>()?,
            &options,
        )?)
    }

    /// What each row group's statistics say of a column.
    fn bounds(&self, name: &str) -> Option<Vec<Bounds>> {
        let (schema, groups) = (self.metadata.schema(), self.metadata.metadata().row_groups());
        let converter =
            StatisticsConverter::try_new(name, schema, self.metadata.parquet_schema()).ok()?;
        let converter = converter.with_missing_null_counts_as_zero(false);
        let (leaf, is_float) =
            (converter.parquet_column_index()?, converter.arrow_field().data_type().is_floating());
        let (mins, maxes) =
            (converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?);
        let (nulls, nans) = (
            converter.row_group_null_counts(groups).ok()?,
            converter.row_group_nan_counts(groups).ok()?,
        );
        let bounds = groups.iter().enumerate().map(|(at, group)| {
            // Early writers compared all values as signed bytes or numbers.
            let column = group.column(leaf);
            let is_sound =
                column.statistics().is_some_and(|statistics| !statistics.is_min_max_deprecated());
            let is_bound = |value: &Value| {
                is_sound
                    && !matches!(value, Value::Null)
                    && !matches!(value, Value::Float(n) if n.is_nan())
            };
            let bound = |values: &dyn Array| Value::from_array(values, at).ok().filter(is_bound);
            let null_count = nulls.is_valid(at).then(|| nulls.value(at));
            // The greatest value leaves NaN out, which is above it.
            let may_have_nan = is_float && !(nans.is_valid(at) && nans.value(at) == 0);
            Bounds {
                min: bound(&mins),
                max: bound(&maxes).filter(|_| !may_have_nan),
                may_have_null: null_count != Some(0),
                may_have_value: null_count != Some(group.num_rows() as u64),
            }
        });
        Some(bounds.collect())
    }
}
