//! Reads a transactional table that has no Skep catalog, from its directories alone.
//!
//! Invariant: the rows are those that Hive reads at the same snapshot, or the table is refused.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_format::acid::{Inserts, deleted_rows, event_row_fields, unseen_events};
use skep_format::hive::{DirectoryKind, ListedDirectory, ListedFile, PartitionListing, list_table};
use skep_format::orc::{OpenOptions, OrcFile, Rows};
use skep_format::text::{CsvFiles, CsvOptions};
use skep_storage::Storage;
use skep_types::{Error, FileFormat, Result, RowSet, ValidWriteIds, WriteId};

use super::source::Matching;
use super::{DataFile, FileSource};
use crate::Warehouse;

/// A file, with the last write that its directory covers.
struct Part {
    write_id: WriteId,
    path: PathBuf,
    data: DataFile,
}

struct Reader<'a> {
    warehouse: &'a Warehouse,
    storage: Arc<dyn Storage>,
    valid: ValidWriteIds,
}

pub(super) fn open(
    warehouse: &Warehouse,
    root: &Path,
    valid_write_ids: Option<&str>,
) -> Result<FileSource> {
    let storage = warehouse.storage_for(root);
    if !storage.stat(root)?.is_some_and(|entry| entry.is_dir) {
        return Err(Error::NotFound(format!(
            "there is no directory `{}`; give a table's own",
            root.display()
        )));
    }
    let given = valid_write_ids.map(str::parse).transpose()?;
    let mut notes = Vec::new();
    if given.is_none() {
        notes.push(format!(
            "`{}`: took every write for committed, since directories do not say which were open or \
             aborted; give a valid write id list to leave those out",
            root.display()
        ));
    }
    let reader = Reader { warehouse, storage, valid: given.unwrap_or_else(ValidWriteIds::all) };
    let mut parts = reader.table(root)?;
    if parts.iter().all(|part| part.data.fields().is_empty()) {
        // The snapshot has no file, but later ones still show the columns.
        let later = Reader { valid: ValidWriteIds::all(), ..reader }.table(root)?;
        parts = later
            .into_iter()
            .filter_map(|part| Some(Part { data: part.data.without_rows()?, ..part }))
            .collect();
    }
    // Columns are named as the last write named them. Files from before Hive 2 have only `_col0`….
    let is_named = |part: &&Part| {
        part.data.fields().first().is_some_and(|field| !field.name.starts_with("_col"))
    };
    let newest = parts.iter().filter(is_named).max_by_key(|part| part.write_id);
    let names: Vec<String> =
        newest.iter().flat_map(|part| part.data.fields()).map(|field| field.name.clone()).collect();
    if parts.is_empty() {
        return Err(Error::invalid(format!(
            "`{}` holds no data file of a table, so it has no columns",
            root.display()
        )));
    }
    let files = parts.into_iter().map(|part| (part.path, part.data)).collect();
    Ok(FileSource::new(warehouse, root, files, Matching::ByPosition, &names)?.with_notes(notes))
}

impl Reader<'_> {
    fn table(&self, root: &Path) -> Result<Vec<Part>> {
        let partitions = list_table(&*self.storage, root, &self.valid)?;
        let parts = self.warehouse.pool().map(partitions, |partition| self.partition(&partition));
        Ok(parts.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn partition(&self, partition: &PartitionListing) -> Result<Vec<Part>> {
        let is_delete = |directory: &&ListedDirectory| {
            directory.name.is_some_and(|name| name.kind == DirectoryKind::DeleteDelta)
        };
        let (deletes, inserts): (Vec<_>, Vec<_>) =
            partition.directories.iter().partition(is_delete);
        let (mut deleted, mut parts) = (RowSet::default(), Vec::new());
        for file in deletes.iter().flat_map(|directory| &directory.files) {
            let events = self.open_orc(&file.path, file.size_bytes)?;
            let rows = deleted_rows(&events, |write_id| self.valid.contains(write_id));
            deleted.add(&rows.map_err(|error| error.at(file.path.display()))?);
            if inserts.is_empty() {
                // Delete events have no rows, but they do have the columns.
                let data = DataFile::Orc(
                    Arc::new(Inserts::from_event_file(events)?),
                    Rows::Only(Arc::default()),
                );
                parts.push(Part { write_id: WriteId(0), path: file.path.clone(), data });
            }
        }
        for directory in inserts {
            let write_id = directory.name.map_or(WriteId(0), |name| name.high);
            let files = directory.files.iter().zip(self.directory(directory, &deleted)?);
            parts.extend(files.map(|(file, data)| Part {
                write_id,
                path: file.path.clone(),
                data,
            }));
        }
        Ok(parts)
    }

    fn open_orc(&self, path: &Path, size_bytes: u64) -> Result<Arc<OrcFile>> {
        let options = OpenOptions { logical_length: Some(size_bytes), ..OpenOptions::default() };
        OrcFile::open(self.storage.open(path)?, options)
    }

    /// The live rows of each file of a base, a delta or the originals.
    fn directory(&self, directory: &ListedDirectory, deleted: &RowSet) -> Result<Vec<DataFile>> {
        let Some(first) = directory.files.first() else { return Ok(Vec::new()) };
        let format = DataFile::format_of(&*self.storage.open(&first.path)?)?;
        let is_event_file = first.name().starts_with("bucket_");
        if format != FileFormat::Orc && !is_event_file && deleted.is_empty() {
            self.check_whole(directory, &first.path)?;
            return directory
                .files
                .iter()
                .map(|file| self.insert_only(&file.path, format))
                .collect();
        }
        let files = directory.files.iter().map(|file| self.open_orc(&file.path, file.size_bytes));
        let files = files.collect::<Result<Vec<_>>>()?;
        if is_event_file || files.iter().any(|file| event_row_fields(file).is_some()) {
            let live = |(file, listed): (_, &ListedFile)| {
                self.events(file, directory, deleted)
                    .map_err(|error| error.at(listed.path.display()))
            };
            return files.into_iter().zip(&directory.files).map(live).collect();
        }
        self.check_whole(directory, &first.path)?;
        if deleted.is_empty() {
            return files.into_iter().map(DataFile::all_of).collect();
        }
        let row_counts: Vec<u64> = files.iter().map(|file| file.row_count()).collect();
        let live = |(file, first_key)| {
            let inserts = Inserts::from_plain_file(file, first_key)?;
            let dead = inserts.keys()?.positions(deleted);
            Ok(DataFile::Orc(Arc::new(inserts), Rows::Except(Arc::new(dead))))
        };
        files.into_iter().zip(directory.first_row_keys(&row_counts)?).map(live).collect()
    }

    fn events(
        &self,
        file: Arc<OrcFile>,
        directory: &ListedDirectory,
        deleted: &RowSet,
    ) -> Result<DataFile> {
        let is_base = directory.name.is_none_or(|name| name.kind == DirectoryKind::Base);
        let inserts = Inserts::from_event_file(file.clone())?;
        let mut dead = unseen_events(&file, is_base, |write_id| self.valid.contains(write_id))?;
        if !deleted.is_empty() {
            dead |= inserts.keys()?.positions(deleted);
        }
        let rows = if dead.is_empty() { Rows::All } else { Rows::Except(Arc::new(dead)) };
        Ok(DataFile::Orc(Arc::new(inserts), rows))
    }

    /// Rows without event columns do not say which write made them.
    fn check_whole(&self, directory: &ListedDirectory, path: &Path) -> Result<()> {
        match directory.name {
            Some(name)
                if name.kind == DirectoryKind::Delta
                    && name.low < name.high
                    && !self.valid.allows_compacted_base(name.high) =>
            {
                Err(Error::HistoryExpired(format!(
                    "there is not enough history for the write id list '{}': `{}` mixes the writes {} to {}; \
                     give a list that has all of them",
                    self.valid,
                    path.display(),
                    name.low,
                    name.high
                )))
            }
            _ => Ok(()),
        }
    }

    /// Text does not record its columns, so they are `_c0`, `_c1` and so on, all text.
    fn insert_only(&self, path: &Path, format: FileFormat) -> Result<DataFile> {
        let file = self.storage.open(path)?;
        if format == FileFormat::Parquet {
            return DataFile::parquet(file);
        }
        let mut options = CsvOptions::default();
        for (name, value) in [
            ("header", "false"),
            ("nulls", r"\N"),
            ("empty_rows", "keep"),
            ("footer", "0"),
            ("all_text", "true"),
        ] {
            options.set(name, &value.into())?;
        }
        let (_, file) =
            CsvFiles::infer(vec![file], &options, self.warehouse.pool())?.files.remove(0);
        Ok(DataFile::Text(file))
    }
}
