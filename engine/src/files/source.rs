//! Files read as one table: `read_orc`, `read_parquet`, `read_json`, `read_csv` and `read_acid`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use skep_format::acid::{Origin, Partition, RowScan, ScanColumn};
use skep_format::hive::{DirectoryName, is_dropped};
use skep_format::text::{CsvFiles, CsvOptions, JsonFiles};
use skep_format::{Batches, Pool, Split};
use skep_storage::ReadFile;
use skep_types::{Error, Field, Predicate, Result, TableDefinition, Value, arrow_schema};

use super::schema::{Columns, partition_columns};
use super::{ABSENT, DataFile, Found, acid, find_files};
use crate::Warehouse;

/// Some files whose columns are known. Their `key=value` directories are its last columns.
///
/// ```
/// # use skep::{CsvOptions, FileSource, Warehouse};
/// # let directory = tempfile::tempdir().unwrap();
/// # let path = directory.path().join("prices.csv");
/// std::fs::write(&path, "symbol;close\nCA;22,5\n").unwrap();
/// let prices = FileSource::csv(&Warehouse::in_memory()?, &path, CsvOptions::default())?;
/// assert_eq!(prices.fields()[1].to_string(), "close:double");
/// assert_eq!(prices.read()?.concat()?.num_rows(), 1);
/// # Ok::<(), skep::Error>(())
/// ```
#[derive(Clone)]
pub struct FileSource {
    fields: Arc<[Field]>,
    /// How many of the fields come from within files.
    stored_count: usize,
    files: Arc<[SourceFile]>,
    row_count: Option<u64>,
    notes: Vec<String>,
    pool: Pool,
}

struct SourceFile {
    path: PathBuf,
    data: DataFile,
    /// The position in the file of each column, as far as it has them.
    positions: Vec<usize>,
    partition: Partition,
}

/// How the columns of one file are matched with those of another.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Matching {
    ByName,
    /// As Hive does for a table.
    ByPosition,
}

impl Matching {
    /// What to do about a column whose types in two files have none in common.
    fn remedy(self) -> &'static str {
        match self {
            Self::ByName => "read the files apart, and cast one of them",
            Self::ByPosition => "give every file the table's types, with COMPACT 'major' in Hive",
        }
    }
}

impl FileSource {
    /// The ORC files that `pattern` names: a file, a directory or a glob.
    pub fn orc(warehouse: &Warehouse, pattern: impl AsRef<Path>) -> Result<Self> {
        let found = find_files(warehouse, pattern.as_ref())?;
        let mut source = Self::of_each(warehouse, &found, DataFile::orc)?;
        let directories = found
            .files
            .iter()
            .filter_map(|file| file.path.parent()?.strip_prefix(&found.root).ok()?.file_name());
        if directories
            .into_iter()
            .any(|name| matches!(DirectoryName::parse(&name.to_string_lossy()), Ok(Some(_))))
        {
            let note = "these are the events of a transactional table; read_acid gives its rows";
            source.notes.push(note.into());
        }
        Ok(source)
    }

    /// The Parquet files that `pattern` names.
    pub fn parquet(warehouse: &Warehouse, pattern: impl AsRef<Path>) -> Result<Self> {
        Self::of_each(warehouse, &find_files(warehouse, pattern.as_ref())?, DataFile::parquet)
    }

    /// The JSON files that `pattern` names. Each object, on its line or in one array, is a row.
    pub fn json(warehouse: &Warehouse, pattern: impl AsRef<Path>) -> Result<Self> {
        let found = find_files(warehouse, pattern.as_ref())?;
        let (paths, files) = open_some(&found)?;
        let json = JsonFiles::infer(files, warehouse.pool())?;
        let files = paths
            .into_iter()
            .enumerate()
            .map(|(at, path)| (path, DataFile::Json(json.clone(), at)));
        Self::new(warehouse, &found.root, files.collect(), Matching::ByName, &[])
    }

    /// The delimited text files that `pattern` names. What `options` leaves open is inferred.
    pub fn csv(
        warehouse: &Warehouse,
        pattern: impl AsRef<Path>,
        options: CsvOptions,
    ) -> Result<Self> {
        let found = find_files(warehouse, pattern.as_ref())?;
        let (paths, files) = open_some(&found)?;
        let csv = CsvFiles::infer(files, &options, warehouse.pool())?;
        let files =
            csv.files.into_iter().map(|(at, file)| (paths[at].clone(), DataFile::Text(file)));
        let mut source = Self::new(warehouse, &found.root, files.collect(), Matching::ByName, &[])?;
        source.row_count = csv.row_count;
        Ok(source.with_notes(csv.notes))
    }

    /// The live rows of the transactional table that Hive, or another program, keeps in `directory`.
    ///
    /// `valid_write_ids` is the snapshot, in the form of [`ValidWriteIds`](crate::ValidWriteIds).
    /// Without it, every write counts as committed.
    pub fn acid(
        warehouse: &Warehouse,
        directory: impl AsRef<Path>,
        valid_write_ids: Option<&str>,
    ) -> Result<Self> {
        let directory = directory.as_ref();
        acid::open(warehouse, directory, valid_write_ids, None)?.ok_or_else(|| {
            Error::invalid(format!(
                "`{}` holds no data file of a table, so it has no columns",
                directory.display()
            ))
        })
    }

    /// Like [`acid`](Self::acid), for rows that are to go into `table`. Text, which does not record
    /// its columns, is read as the table's. A directory with no data file gives nothing.
    pub fn acid_for(
        warehouse: &Warehouse,
        directory: impl AsRef<Path>,
        valid_write_ids: Option<&str>,
        table: &TableDefinition,
    ) -> Result<Option<Self>> {
        acid::open(warehouse, directory.as_ref(), valid_write_ids, Some(table))
    }

    fn of_each(
        warehouse: &Warehouse,
        found: &Found,
        open: fn(Arc<dyn ReadFile>) -> Result<DataFile>,
    ) -> Result<Self> {
        let (paths, files) = open_some(found)?;
        let opened = paths.into_iter().zip(warehouse.pool().map(files, open));
        let files = opened.map(|(path, file)| Ok((path, file?))).collect::<Result<_>>()?;
        Self::new(warehouse, &found.root, files, Matching::ByName, &[])
    }

    /// The first columns take `names`, if there are any.
    pub(super) fn new(
        warehouse: &Warehouse,
        root: &Path,
        files: Vec<(PathBuf, DataFile)>,
        matching: Matching,
        names: &[String],
    ) -> Result<Self> {
        let (mut columns, mut all_positions) = (Columns::default(), Vec::new());
        names.iter().for_each(|name| _ = columns.push(name));
        for (path, data) in &files {
            let mut positions = vec![ABSENT; columns.fields.len()];
            for (position, field) in data.fields().iter().enumerate() {
                let column = match matching {
                    Matching::ByName => {
                        columns.position(&field.name).filter(|column| positions[*column] == ABSENT)
                    }
                    Matching::ByPosition => (position < columns.fields.len()).then_some(position),
                };
                let column = column.unwrap_or_else(|| columns.push(&field.name));
                positions.resize(columns.fields.len(), ABSENT);
                positions[column] = position;
                if data.is_typed(position) {
                    columns.widen(column, &field.data_type, path, matching.remedy())?;
                }
            }
            all_positions.push(positions);
        }
        if matching == Matching::ByPosition {
            let kept = columns.retain(|field| !is_dropped(&field.name));
            for positions in &mut all_positions {
                let of_kept = kept.iter().map(|at| positions.get(*at).copied().unwrap_or(ABSENT));
                *positions = of_kept.collect();
            }
        }
        let (stored_count, mut notes) = (columns.fields.len(), Vec::new());
        if stored_count == 0 {
            return Err(Error::invalid(format!(
                "`{}` has no columns",
                files.first().map_or(root, |(path, _)| path).display()
            )));
        }
        let is_narrow = |(_, data): &&(PathBuf, DataFile)| {
            data.fields().len() < stored_count && data.row_count() != Some(0)
        };
        if let Some((path, _)) =
            files.iter().find(is_narrow).filter(|_| matching == Matching::ByName)
        {
            notes.push(format!(
                "`{}` lacks columns that other files have; they read as NULL",
                path.display()
            ));
        }

        let paths: Vec<&Path> = files.iter().map(|(path, _)| path.as_path()).collect();
        let (keys, values) = partition_columns(root, &paths)?;
        // Where files repeat a partition column within them, theirs has the truer type.
        let kept: Vec<usize> =
            (0..keys.len()).filter(|key| columns.position(&keys[*key].name).is_none()).collect();
        columns.fields.extend(kept.iter().map(|key| keys[*key].clone()));
        let files = files.into_iter().zip(all_positions).zip(values).map(
            |(((path, data), positions), values)| {
                let values = kept.iter().map(|key| values[*key].clone()).collect();
                SourceFile {
                    path,
                    data,
                    positions,
                    partition: Partition { name: String::new(), values },
                }
            },
        );
        let files: Arc<[SourceFile]> = files.collect();
        let row_count = files.iter().map(|file| file.data.row_count()).sum();
        Ok(Self {
            fields: columns.fields.into(),
            stored_count,
            files,
            row_count,
            notes,
            pool: warehouse.pool().clone(),
        })
    }

    pub(super) fn with_notes(mut self, notes: Vec<String>) -> Self {
        self.notes.extend(notes);
        self
    }

    /// Its columns.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The last of its columns: those that `key=value` directories give.
    pub fn partition_fields(&self) -> &[Field] {
        &self.fields[self.stored_count..]
    }

    /// Its columns, as Arrow has them.
    pub fn schema(&self) -> SchemaRef {
        arrow_schema(&self.fields)
    }

    /// The exact number of rows, if it is known.
    pub fn row_count(&self) -> Option<u64> {
        self.row_count
    }

    /// What was assumed about the files, in words for the user.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Every row, read on all cores.
    pub fn read(&self) -> Result<Batches> {
        let splits = self.splits(&Vec::from_iter(0..self.fields.len()), &Predicate::TRUE)?;
        Ok(Batches::from_splits(self.schema(), splits, &self.pool))
    }

    /// The columns at these positions, of exactly the rows that `predicate` selects, in order.
    pub fn splits(&self, columns: &[usize], predicate: &Predicate) -> Result<Vec<Split>> {
        if let Some(column) = columns.iter().find(|column| **column >= self.fields.len()) {
            return Err(Error::invalid(format!("there is no column at position {column}")));
        }
        let predicate = predicate.bind(&self.fields)?;
        let named = predicate.columns();
        let filtered: Vec<usize> =
            (0..self.fields.len()).filter(|at| named.contains(&*self.fields[*at].name)).collect();
        let schema = Arc::new(self.schema().project(columns)?);
        let plans = self.pool.map(self.files.iter().collect(), |file| {
            let locate = |column: &usize| {
                let origin = match column.checked_sub(self.stored_count) {
                    Some(key) => Origin::Partition(key),
                    None => Origin::Stored(
                        file.positions.get(*column).copied().unwrap_or(ABSENT),
                        Value::Null,
                    ),
                };
                ScanColumn { field: self.fields[*column].clone(), origin }
            };
            let scan = RowScan {
                filter_columns: filtered.iter().map(locate).collect(),
                predicate: predicate.clone(),
                ..RowScan::new(columns.iter().map(locate).collect())
            };
            file.data.plan(&file.path, &scan, &schema, &file.partition, &self.pool)
        });
        Ok(plans.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

impl fmt::Debug for FileSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileSource({} files)", self.files.len())
    }
}

type Opened = (Vec<PathBuf>, Vec<Arc<dyn ReadFile>>);

fn open_some(found: &Found) -> Result<Opened> {
    let files = found.open()?;
    if files.is_empty() {
        return Err(Error::invalid(format!(
            "`{}` is empty, so it has no columns",
            found.files[0].path.display()
        )));
    }
    Ok((files.iter().map(|file| file.path().into()).collect(), files))
}
