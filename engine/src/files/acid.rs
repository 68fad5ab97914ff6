//! Reads a transactional table that has no Skep catalog, from its directories alone.
//!
//! Invariant: the rows are those that Hive reads at the same snapshot, or the table is refused.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_format::acid::{Inserts, deleted_rows, event_row_fields, unseen_events};
use skep_format::hive::{
    DirectoryKind, DirectoryName, ListedDirectory, ListedFile, PartitionListing, is_unnamed,
    list_table, visible_files,
};
use skep_format::orc::{OpenOptions, OrcFile, Rows};
use skep_format::text::{CsvFiles, CsvOptions, TextFile, TextFormat};
use skep_storage::{ReadFile, Storage};
use skep_types::{
    Error, FileFormat, Result, RowSet, TableDefinition, ValidWriteIds, WriteId, same_name,
};

use super::schema::partition_columns;
use super::source::Matching;
use super::{DataFile, FileSource};
use crate::Warehouse;
use crate::locations::without_scheme;

/// A file, with the last write that its directory covers.
struct Part {
    write_id: WriteId,
    path: PathBuf,
    data: DataFile,
}

struct Reader<'a> {
    warehouse: &'a Warehouse,
    storage: Arc<dyn Storage>,
    root: &'a Path,
    valid: ValidWriteIds,
    table: Option<&'a TableDefinition>,
}

/// Nothing, if the directory holds no data file. `table` gives the columns of text.
pub(super) fn open(
    warehouse: &Warehouse,
    root: &Path,
    valid_write_ids: Option<&str>,
    table: Option<&TableDefinition>,
) -> Result<Option<FileSource>> {
    let root = without_scheme(root);
    let storage = warehouse.storage_for(root);
    if !storage.stat(root)?.is_some_and(|entry| entry.is_dir) {
        let remedy = match root.to_string_lossy().contains("://") {
            true => "copy it to this machine first, as `hadoop fs -get` does",
            false => "give a table's own",
        };
        let root = root.display();
        return Err(Error::NotFound(format!("there is no directory `{root}`; {remedy}")));
    }
    let valid = valid_write_ids.unwrap_or_default().parse()?;
    let partitions = list_table(&*storage, root, &valid)?;
    let mut notes = assumptions(&partitions, valid == ValidWriteIds::all());
    let reader = Reader { warehouse, storage, root, valid, table };
    let mut parts = reader.parts(partitions)?;
    let has_columns = |parts: &[Part]| parts.iter().any(|part| !part.data.fields().is_empty());
    if !has_columns(&parts) {
        // The snapshot has no file, but later ones, or those of before a TRUNCATE, show the columns.
        parts = reader.parts_without_rows()?;
    }
    if !has_columns(&parts) {
        return Ok(None);
    }
    if table.is_none() && parts.iter().any(|part| matches!(part.data, DataFile::Text(_))) {
        notes.push(
            "guessed the delimiter and took every column for text, since text files record neither; \
             make the table from Hive's SHOW CREATE TABLE, and IMPORT into it"
                .into(),
        );
    }
    // Columns are named as the last write that knew their names did.
    let is_named =
        |part: &&Part| part.data.fields().first().is_some_and(|field| !is_unnamed(&field.name));
    let newest = parts.iter().filter(is_named).max_by_key(|part| part.write_id);
    let names: Vec<String> =
        newest.iter().flat_map(|part| part.data.fields()).map(|field| field.name.clone()).collect();
    let files = parts.into_iter().map(|part| (part.path, part.data)).collect();
    let notes = notes.into_iter().map(|note| format!("`{}`: {note}", root.display())).collect();
    Ok(Some(
        FileSource::new(warehouse, root, files, Matching::ByPosition, &names)?.with_notes(notes),
    ))
}

/// What only the metastore could confirm, in words for the user.
fn assumptions(partitions: &[PartitionListing], lacks_write_ids: bool) -> Vec<String> {
    let directories = || partitions.iter().flat_map(|partition| &partition.directories);
    let last_write = directories().filter_map(|directory| Some(directory.name?.high)).max();
    let writes = last_write.filter(|_| lacks_write_ids).map(|last| {
        format!(
            "took every write for committed, up to write id {last}, since directories do not say \
             which were open or aborted; give a valid write id list to leave those out"
        )
    });
    let unconfirmed = directories().find(|directory| directory.is_unconfirmed);
    let compaction = unconfirmed.and_then(|directory| directory.name).map(|name| {
        format!(
            "took the compaction that wrote `{name}` for committed, though its inputs are still \
             there; check that SHOW COMPACTIONS in Hive lists none as working or failed"
        )
    });
    writes.into_iter().chain(compaction).collect()
}

impl Reader<'_> {
    fn parts(&self, partitions: Vec<PartitionListing>) -> Result<Vec<Part>> {
        let parts = self.warehouse.pool().map(partitions, |partition| self.partition(&partition));
        Ok(parts.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// The columns of every ORC file that can be read, whichever snapshots it belongs to.
    fn parts_without_rows(&self) -> Result<Vec<Part>> {
        let emptied = |listed: ListedFile| {
            let file = self.open_orc(&listed.path, listed.size_bytes).ok()?;
            let data = match event_row_fields(&file) {
                Some(_) => DataFile::Orc(Arc::new(Inserts::from_event_file(file).ok()?), Rows::All),
                None => DataFile::all_of(file).ok()?,
            };
            let directory = listed.path.parent()?.file_name()?.to_str()?;
            let write_id = DirectoryName::parse(directory).ok()?.map_or(WriteId(0), |d| d.high);
            Some(Part { write_id, data: data.without_rows()?, path: listed.path })
        };
        // Only a listing knows where the file of an open stream ends.
        let newest = list_table(&*self.storage, self.root, &ValidWriteIds::all())?.into_iter();
        let newest = newest.flat_map(|partition| partition.directories).flat_map(|d| d.files);
        let files = newest.chain(visible_files(&*self.storage, self.root)?).collect();
        let parts = self.warehouse.pool().map(files, emptied);
        Ok(parts.into_iter().flatten().collect())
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
        let options = OpenOptions {
            logical_length: Some(size_bytes),
            maybe_by_hive_3: true,
            ..OpenOptions::default()
        };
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

    /// A file of an insert-only table that is not ORC.
    fn insert_only(&self, path: &Path, format: FileFormat) -> Result<DataFile> {
        let file = self.storage.open(path)?;
        if format == FileFormat::Parquet {
            return DataFile::parquet(file);
        }
        refuse_other_formats(&*file)?;
        let text = match self.table {
            Some(table) => self.text_of(table, file)?,
            None => self.unknown_text(file)?,
        };
        Ok(DataFile::Text(text))
    }

    /// Text has a cell for each column of `table` that its directories do not give.
    fn text_of(&self, table: &TableDefinition, file: Arc<dyn ReadFile>) -> Result<TextFile> {
        let (keys, _) = partition_columns(self.root, &[file.path()])?;
        let mut fields = table.fields();
        fields.retain(|field| !keys.iter().any(|key| same_name(&key.name, &field.name)));
        // Hive writes a quote as any other character.
        let format =
            TextFormat::of_table(&table.clone().with_property("skep.text.quoting", "false"));
        TextFile::open_with_any_delimiter(file, &fields, &format?)
    }

    /// The columns are `_c0`, `_c1` and so on, all text.
    fn unknown_text(&self, file: Arc<dyn ReadFile>) -> Result<TextFile> {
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
        Ok(CsvFiles::infer(vec![file], &options, self.warehouse.pool())?.files.remove(0).1)
    }
}

/// Hive's other formats would pass for text.
fn refuse_other_formats(file: &dyn ReadFile) -> Result<()> {
    let mut head = vec![0; file.size_bytes().min(4) as usize];
    file.read_at(0, &mut head)?;
    let format = match (&head[..], file.path().extension().and_then(|name| name.to_str())) {
        (b"Obj\x01", _) => "Avro",
        (b"SEQ\x06", _) => "a SequenceFile",
        (b"RCF\x01", _) => "an RCFile",
        (_, Some("deflate" | "snappy" | "lz4" | "bz2")) => "text in one of Hadoop's own packings",
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!(
        "`{}` is {format}; in Hive, copy the table to one that is STORED AS ORC",
        file.path().display()
    )))
}
