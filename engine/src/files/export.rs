//! `COPY`: writes rows to a file, or to a directory of partitions.

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use skep_format::Batches;
use skep_format::hive::partition_path;
use skep_format::orc::WriteOptions;
use skep_format::text::{Packing, TextFormat};
use skep_types::{
    CancelToken, Error, Field, Properties, Result, TableDefinition, arrow_schema, conform,
    fields_from_arrow, same_name, suggestion,
};

use super::file_writer::FileWriter;
use super::schema::Columns;
use super::target::{PART_PREFIX, Target};
use super::{DirectoryLayout, DirectoryWriter, Encoding, FileSlot};
use crate::Warehouse;

/// The format of an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportFormat {
    /// ORC.
    Orc,
    /// Parquet.
    Parquet,
    /// Commas, a header and quotes where needed. NULL is an empty cell.
    Csv,
    /// The same with tabs.
    Tsv,
    /// An object on each line.
    Json,
    /// Hive's default text.
    Text,
}

impl ExportFormat {
    /// The first extension of each format is the one that is written.
    const EXTENSIONS: [(&str, Self); 9] = [
        ("orc", Self::Orc),
        ("parquet", Self::Parquet),
        ("csv", Self::Csv),
        ("tsv", Self::Tsv),
        ("jsonl", Self::Json),
        ("txt", Self::Text),
        ("json", Self::Json),
        ("ndjson", Self::Json),
        ("pq", Self::Parquet),
    ];
}

/// How to export.
#[derive(Clone, Debug, Default)]
pub struct ExportOptions {
    /// Without it, the path's extension decides. Text is compressed if `.gz` or `.zst` follows.
    pub format: Option<ExportFormat>,
    /// For [`ExportFormat::Text`], a text table's properties, such as `field.delim`.
    pub text_properties: Properties,
    /// Makes the path a directory, with a `key=value` level for each of these columns.
    pub partition_by: Vec<String>,
    /// Replaces a file, or a directory that an earlier export made.
    pub overwrite: bool,
    /// Stops the export, leaving nothing.
    pub cancel: CancelToken,
}

/// Writes `data` to `path` on the local disk, and gives the number of rows.
///
/// The path is a directory if the rows are partitioned, if it is one, or if it ends in `/`.
pub fn export(
    warehouse: &Warehouse,
    data: Batches,
    path: impl AsRef<Path>,
    options: ExportOptions,
) -> Result<u64> {
    let path = path.as_ref();
    let (host, target) = (warehouse.host(), Target::claim(warehouse, path, options.overwrite)?);
    let is_directory = !options.partition_by.is_empty()
        || path.to_string_lossy().ends_with('/')
        || target.is_directory();
    let (encoding, extension) = encoding(warehouse, path, &options, is_directory)?;
    let (fields, order) = arrange(&data, &options.partition_by)?;
    let (file_fields, partition_fields) =
        fields.split_at(fields.len() - options.partition_by.len());

    let (staged, mut row_count, schema) = (target.staged(), 0, arrow_schema(&fields));
    let batches = data.until_cancelled(options.cancel.clone()).map(|batch| {
        let batch = batch?;
        row_count += batch.num_rows() as u64;
        let arrays = order.iter().zip(&fields).map(|(column, field)| {
            conform(batch.column(*column), &field.data_type)
                .map_err(|error| error.at(format_args!("column `{}`", field.name)))
        });
        Ok::<_, Error>(RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_>>()?)?)
    });
    let part_name = |number: usize| format!("{PART_PREFIX}{number:05}.{extension}");
    if partition_fields.is_empty() {
        let file =
            host.create(&if is_directory { staged.join(part_name(0)) } else { staged.clone() })?;
        let mut writer = FileWriter::new(file, &fields, &encoding, warehouse.pool())?;
        batches.into_iter().try_for_each(|batch| writer.write(&batch?))?;
        writer.finish()?;
    } else {
        host.create_dir(&staged)?;
        let layout = DirectoryLayout {
            file_fields: file_fields.into(),
            partition_fields: partition_fields.into(),
            buckets: None,
            encoding,
        };
        let create = |slot: FileSlot| {
            host.create(&staged.join(whole_path(slot.partition)?).join(part_name(slot.number)))
        };
        let mut writer =
            DirectoryWriter::new(layout, warehouse.memory_limit(), warehouse.pool(), create);
        batches.into_iter().try_for_each(|batch| writer.write(&batch?))?;
        writer.finish()?;
    }
    target.publish(&options.cancel)?;
    Ok(row_count)
}

/// How to write the files, and the extension of those in a directory.
fn encoding(
    warehouse: &Warehouse,
    path: &Path,
    options: &ExportOptions,
    is_directory: bool,
) -> Result<(Encoding, String)> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let packings = [(".gz", Packing::Gzip), (".zst", Packing::Zstd), ("", Packing::None)];
    let (suffix, packing) =
        packings.into_iter().find(|(suffix, _)| name.ends_with(suffix)).unwrap_or_default();
    let extension =
        name[..name.len() - suffix.len()].rsplit_once('.').map(|(_, extension)| extension);
    let mut known = ExportFormat::EXTENSIONS.into_iter();
    let found = known.find(|known| match options.format {
        Some(format) => known.1 == format,
        None => Some(known.0) == extension,
    });
    let (extension, format) = found.or(is_directory.then_some(ExportFormat::EXTENSIONS[0])).ok_or_else(|| {
        Error::invalid(format!(
            "the format of `{}` is not clear; end its name in .orc, .parquet, .csv, .tsv or .jsonl, or add STORED AS",
            path.display()
        ))
    })?;
    let encoding = match format {
        ExportFormat::Orc | ExportFormat::Parquet if packing != Packing::None => {
            return Err(Error::invalid(format!(
                "{extension} files compress themselves; leave out `{suffix}`"
            )));
        }
        ExportFormat::Orc => Encoding::Orc(WriteOptions::from_properties(
            &Default::default(),
            warehouse.pool().clone(),
        )?),
        ExportFormat::Parquet => Encoding::parquet(None)?,
        ExportFormat::Csv => Encoding::Text(TextFormat::csv(b','), packing),
        ExportFormat::Tsv => Encoding::Text(TextFormat::csv(b'\t'), packing),
        ExportFormat::Text => {
            let serde_properties = options.text_properties.clone();
            let table = TableDefinition { serde_properties, ..TableDefinition::default() };
            Encoding::Text(TextFormat::of_table(&table)?, packing)
        }
        ExportFormat::Json => Encoding::Json(packing),
    };
    Ok((encoding, format!("{extension}{suffix}")))
}

/// The columns with the partition columns last, and where each lies in `data`.
fn arrange(data: &Batches, partition_by: &[String]) -> Result<(Vec<Field>, Vec<usize>)> {
    let mut fields = fields_from_arrow(&data.schema())?;
    // A query may repeat a name, but a file may not.
    let mut names = Columns::default();
    for field in &mut fields {
        let position = names.push(&field.name);
        field.name.clone_from(&names.fields[position].name);
    }
    let mut order = Vec::from_iter(0..fields.len());
    for (moved, name) in partition_by.iter().enumerate() {
        let unmoved = &order[..order.len() - moved];
        let at = unmoved
            .iter()
            .position(|column| same_name(&fields[*column].name, name))
            .ok_or_else(|| {
                let hint =
                    suggestion(name, unmoved.iter().map(|column| fields[*column].name.as_str()));
                Error::NotFound(format!("there is no column `{name}` to partition by{hint}"))
            })?;
        let Field { data_type, .. } = &fields[order[at]];
        if !data_type.can_partition() {
            return Err(Error::invalid(format!(
                "the {data_type} column `{name}` cannot be a partition column"
            )));
        }
        order[at..].rotate_left(1);
    }
    if partition_by.len() == fields.len() {
        return Err(Error::invalid("an export needs a column that is not a partition column"));
    }
    Ok((order.iter().map(|column| fields[*column].clone()).collect(), order))
}

/// An export has no catalog to keep the rest of a name that was cut.
pub(super) fn whole_path(partition: &str) -> Result<PathBuf> {
    let path = partition_path(partition);
    if path != Path::new(partition) {
        let start: String = partition.chars().take(40).collect();
        return Err(Error::invalid(format!(
            "`{start}…` is too long for a directory's name; partition by another column"
        )));
    }
    Ok(path)
}
