//! Finds the files of a transactional table that another program wrote. It opens no data file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use skep_storage::{Entry, Storage};
use skep_types::{BucketField, Error, Result, RowKey, ValidWriteIds, WriteId};

use super::{
    COMPACTED_MARKER, Candidate, DirectoryKind, DirectoryName, VERSION_MARKER, is_hidden,
    parse_bucket_file_name, parse_plain_file_name, partition_component, select_directories,
};

/// Deeper than any table; it ends the walk of a link that leads back up.
const MAX_DEPTH: usize = 32;
/// Beside a file that a streaming writer has open lies one with this suffix, listing its lengths.
const SIDE_FILE_SUFFIX: &str = "_flush_length";

/// What a reader needs of one partition.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionListing {
    /// Its directory.
    pub path: PathBuf,
    /// The original files or the base, then the deltas.
    pub directories: Vec<ListedDirectory>,
}

/// The data files of a base or a delta, or a partition's original files.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedDirectory {
    /// `None` for the original files: those from before the table was transactional.
    pub name: Option<DirectoryName>,
    /// The files that are not empty, in the order of their paths as text.
    pub files: Vec<ListedFile>,
    /// Whether a compaction of Hive 4 wrote it and its inputs are still there. Only the metastore
    /// knows whether that one has committed.
    pub is_unconfirmed: bool,
}

/// A data file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedFile {
    /// Where it is.
    pub path: PathBuf,
    /// How much of it to read: less than all while a streaming writer has it open.
    pub size_bytes: u64,
}

impl ListedFile {
    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

impl ListedDirectory {
    /// For files without event columns, the key of each one's first row, given their row counts.
    /// Delete events name such rows by numbering on through the files of a bucket.
    pub fn first_row_keys(&self, row_counts: &[u64]) -> Result<Vec<RowKey>> {
        let write_id = self.name.map_or(WriteId(0), |name| name.high);
        let statement = self.name.and_then(|name| name.statement).unwrap_or(0);
        let mut next_row_ids = HashMap::<u16, u64>::new();
        let first_key = |(file, row_count): (&ListedFile, &u64)| {
            let bucket = parse_plain_file_name(file.name())
                .filter(|bucket| *bucket.max(&statement) < BucketField::LIMIT)
                .ok_or_else(|| {
                    Error::invalid(format!(
                        "`{}` is not named as Hive names data files (000000_0), so deletes cannot \
                         be applied to its rows; move it out of the table",
                        file.path.display()
                    ))
                })?;
            let next = next_row_ids.entry(bucket).or_default();
            let row_id = std::mem::replace(next, next.saturating_add(*row_count));
            Ok(RowKey { write_id, bucket: BucketField::new(bucket, statement), row_id })
        };
        self.files.iter().zip(row_counts).map(first_key).collect()
    }
}

/// Every file in or below `directory` that is not hidden, in the order of their paths as text.
pub fn visible_files(storage: &dyn Storage, directory: &Path) -> Result<Vec<ListedFile>> {
    files_among(storage, directory, visible_entries(storage, directory, 0)?)
}

fn files_among(
    storage: &dyn Storage,
    parent: &Path,
    entries: Vec<Entry>,
) -> Result<Vec<ListedFile>> {
    let mut pending: Vec<_> = entries.into_iter().map(|e| (parent.join(&e.name), e, 1)).collect();
    let mut files = Vec::new();
    while let Some((path, entry, depth)) = pending.pop() {
        if entry.is_dir {
            let entries = visible_entries(storage, &path, depth)?;
            pending.extend(entries.into_iter().map(|e| (path.join(&e.name), e, depth + 1)));
        } else {
            files.push(ListedFile { path, size_bytes: entry.size_bytes });
        }
    }
    files.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    Ok(files)
}

fn visible_entries(storage: &dyn Storage, directory: &Path, depth: usize) -> Result<Vec<Entry>> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid(format!(
            "`{}` lies more than {MAX_DEPTH} directories deep; does a link lead in a circle?",
            directory.display()
        )));
    }
    let mut entries = storage.list(directory)?;
    entries.retain(|entry| !is_hidden(&entry.name));
    Ok(entries)
}

/// The partitions of the table at `root`, each with the files that the snapshot `valid` needs.
/// It serves insert-only tables too, whose directories are the same.
pub fn list_table(
    storage: &dyn Storage,
    root: &Path,
    valid: &ValidWriteIds,
) -> Result<Vec<PartitionListing>> {
    let mut pending = vec![(root.to_owned(), 0)];
    let mut partitions = Vec::new();
    while let Some((path, depth)) = pending.pop() {
        let mut own = Vec::new();
        for entry in visible_entries(storage, &path, depth)?.into_iter().rev() {
            if entry.is_dir && partition_component(&entry.name)?.is_some() {
                pending.push((path.join(&entry.name), depth + 1));
            } else {
                own.push(entry);
            }
        }
        if !own.is_empty() {
            let directories = list_partition(storage, &path, own, valid);
            let directories = directories.map_err(|error| error.at(path.display()))?;
            partitions.push(PartitionListing { path, directories });
        }
    }
    Ok(partitions)
}

fn list_partition(
    storage: &dyn Storage,
    path: &Path,
    entries: Vec<Entry>,
    valid: &ValidWriteIds,
) -> Result<Vec<ListedDirectory>> {
    let (mut candidates, mut paths, mut originals) = (Vec::new(), Vec::new(), Vec::new());
    for entry in entries {
        let name = if entry.is_dir { DirectoryName::parse(&entry.name)? } else { None };
        let Some(name) = name else {
            originals.push(entry);
            continue;
        };
        let directory = path.join(&entry.name);
        let marked_compacted = name.kind == DirectoryKind::Base && is_marked(storage, &directory)?;
        candidates.push(Candidate { name, marked_compacted });
        paths.push(directory);
    }
    let selection = select_directories(&candidates, valid)?;
    let (mut directories, has_originals) = (Vec::new(), !originals.is_empty());
    if selection.base.is_none() && has_originals {
        let files = data_files(storage, original_files(storage, path, originals)?)?;
        directories.push(ListedDirectory { name: None, files, is_unconfirmed: false });
    }
    for at in selection.base.into_iter().chain(selection.deltas) {
        let (name, is_base) = (candidates[at].name, Some(at) == selection.base);
        let is_input = |other: &Candidate| {
            let other = other.name;
            other.visibility_txn != name.visibility_txn
                && (name.low..=name.high).contains(&other.low)
                && other.high <= name.high
        };
        let is_unconfirmed = name.visibility_txn.is_some()
            && (is_base && has_originals || candidates.iter().any(is_input));
        let files = data_files(storage, visible_files(storage, &paths[at])?)?;
        let marker = paths[at].join(VERSION_MARKER.0);
        if is_unconfirmed && is_base && files.is_empty() && storage.stat(&marker)?.is_none() {
            return Err(Error::invalid(format!(
                "`{name}` is empty, so its compaction may be running or may have failed; \
                 read the table once Hive has cleaned up after it (see SHOW COMPACTIONS)"
            )));
        }
        directories.push(ListedDirectory { name: Some(name), files, is_unconfirmed });
    }
    Ok(directories)
}

/// A base or a delta further down is another table's, whose deletes would not be applied.
fn original_files(
    storage: &dyn Storage,
    path: &Path,
    entries: Vec<Entry>,
) -> Result<Vec<ListedFile>> {
    let files = files_among(storage, path, entries)?;
    let is_versioned = |directory: &&Path| {
        let name = directory.file_name().unwrap_or_default().to_string_lossy();
        matches!(DirectoryName::parse(&name), Ok(Some(_)))
    };
    let parents = files.iter().filter_map(|file| file.path.parent());
    match parents.filter(|parent| *parent != path).find(is_versioned).and_then(Path::parent) {
        Some(table) => Err(Error::invalid(format!(
            "it holds the table or partition `{}`; give one table's own directory",
            table.display()
        ))),
        None => Ok(files),
    }
}

/// The same file also marks the bases that TRUNCATE writes, which count as overwrites.
fn is_marked(storage: &dyn Storage, base: &Path) -> Result<bool> {
    let path = base.join(COMPACTED_MARKER.0);
    if storage.stat(&path)?.is_none() {
        return Ok(false);
    }
    Ok(memchr::memmem::find(&storage.open(&path)?.read_all()?, b"\"compacted\"").is_some())
}

/// Applies the side files, and leaves out what is empty.
fn data_files(storage: &dyn Storage, listed: Vec<ListedFile>) -> Result<Vec<ListedFile>> {
    let (side_files, mut files): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(|file| file.name().ends_with(SIDE_FILE_SUFFIX));
    for side_file in side_files {
        let lengths = storage.open(&side_file.path)?.read_all()?;
        let length = lengths.as_chunks().0.last().map(|bytes| u64::from_be_bytes(*bytes));
        let name = side_file.name().trim_end_matches(SIDE_FILE_SUFFIX);
        let path = side_file.path.with_file_name(name);
        if let Some(file) = files.iter_mut().find(|file| file.path == path) {
            file.size_bytes = length.ok_or_else(|| {
                Error::corrupt(format!(
                    "`{}` holds no length; read the table once its streaming writer has flushed",
                    side_file.path.display()
                ))
            })?;
        }
    }
    files.retain(|file| file.size_bytes > 0);
    let mut buckets = HashSet::new();
    let mut is_repeat = |file: &&ListedFile| {
        parse_bucket_file_name(file.name()).is_some_and(|bucket| !buckets.insert(bucket))
    };
    if let Some(file) = files.iter().find(|file| is_repeat(file)) {
        return Err(Error::corrupt(format!(
            "`{}` is the second file of its bucket, so rows would be read twice; \
             give the table's own directory, or remove the file that a failed attempt left",
            file.path.display()
        )));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use skep_storage::{MemoryStorage, write_file};

    use super::*;

    fn listed(files: &[(&str, &[u8])], valid: &str) -> Result<Vec<PartitionListing>> {
        let storage = MemoryStorage::default();
        for (name, bytes) in files {
            write_file(&storage, &Path::new("/_t").join(name), bytes)?;
        }
        list_table(&storage, Path::new("/_t"), &valid.parse()?)
    }

    fn shown(partitions: &[PartitionListing]) -> Vec<String> {
        let directories = partitions.iter().flat_map(|partition| &partition.directories);
        let files = directories.flat_map(|directory| &directory.files);
        files.map(|file| format!("{} {}", file.path.display(), file.size_bytes)).collect()
    }

    #[test]
    fn partitions_are_listed_with_only_what_a_reader_needs() {
        let flushed = [&0_u64.to_be_bytes()[..], &3_u64.to_be_bytes(), &[0, 0]].concat();
        let files: &[(&str, &[u8])] = &[
            ("p=1/000000_0", b"old"),
            ("p=1/base_0000002/bucket_00000", b"x"),
            ("p=1/base_0000002/_metadata_acid", COMPACTED_MARKER.1),
            ("p=1/.hive-staging/000000_0", b"x"),
            ("p=2/000000_0", b"old"),
            ("p=2/000001_0", b""),
            ("p=2/delta_0000003_0000009/bucket_00000", b"12345"),
            ("p=2/delta_0000003_0000009/bucket_00000_flush_length", &flushed),
        ];
        let expected = [
            "/_t/p=1/base_0000002/bucket_00000 1",
            "/_t/p=2/000000_0 3",
            "/_t/p=2/delta_0000003_0000009/bucket_00000 3",
        ];
        assert_eq!(shown(&listed(files, "").unwrap()), expected);
        assert!(matches!(listed(files, "t:1"), Err(Error::HistoryExpired(_))));
    }

    #[test]
    fn row_ids_run_on_through_a_bucket_in_the_order_of_names() {
        let names = ["000001_0_copy_2", "000001_0", "000001_0_copy_10", "000000_0"];
        let partitions = listed(&names.map(|name| (name, &b"x"[..])), "").unwrap();
        let keys = partitions[0].directories[0].first_row_keys(&[1, 2, 4, 8]).unwrap();
        let keys: Vec<_> =
            keys.iter().map(|key| (key.bucket.bucket().unwrap(), key.row_id)).collect();
        assert_eq!(keys, [(0, 0), (1, 0), (1, 2), (1, 6)]);
        assert_eq!(partitions[0].directories[0].files[2].name(), "000001_0_copy_10");

        let loaded = listed(&[("delta_0000007_0000007_0002/000003_0", b"x")], "").unwrap();
        let key = RowKey { write_id: WriteId(7), bucket: BucketField::new(3, 2), row_id: 0 };
        assert_eq!(loaded[0].directories[0].first_row_keys(&[5]).unwrap(), [key]);
    }

    #[test]
    fn a_compaction_is_unconfirmed_until_its_inputs_are_gone() {
        let (input, output) = ("delta_1_1_0/bucket_00000", "base_1_v7/bucket_00000");
        let unconfirmed = |names: &[&str]| {
            let files: Vec<_> = names.iter().map(|name| (*name, &b"x"[..])).collect();
            listed(&files, "").map(|partitions| partitions[0].directories[0].is_unconfirmed)
        };
        assert!(unconfirmed(&[input, output]).unwrap());
        assert!(!unconfirmed(&[output, "delta_2_2_0/bucket_00000"]).unwrap());
        assert!(unconfirmed(&[input, "base_1_v7/.hive-staging/000000_0"]).is_err());
        assert!(unconfirmed(&[input, "base_1_v7/_orc_acid_version"]).unwrap());
    }

    #[test]
    fn a_directory_of_tables_is_refused() {
        assert!(listed(&[("orders/delta_1_1_0/bucket_00000", b"x")], "").is_err());
    }

    #[test]
    fn two_attempts_at_one_bucket_are_refused() {
        let files = ["delta_1_1_0/bucket_00000_0", "delta_1_1_0/bucket_00000_1"];
        assert!(listed(&files.map(|name| (name, &b"x"[..])), "").is_err());
    }
}
