//! The changes to files outside the catalog that a transaction will make when it commits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_format::hive::{DirectoryName, ListedFile, visible_files};
use skep_types::{Error, Result, TableKind};

use super::staging::Provisional;
use crate::{Table, Transaction};

/// A finished file under a hidden name.
#[derive(Clone)]
pub(super) struct StagedFile {
    pub file: ListedFile,
    /// The name that it takes, unless another file has it.
    pub name: String,
    pub staging: Arc<Provisional>,
}

/// It goes by path and not by table, because tables may share a location.
#[derive(Clone, Default)]
pub(crate) struct FileWork {
    /// By the directory that they go to.
    pub(super) added: BTreeMap<PathBuf, Vec<StagedFile>>,
    pub(super) removed: BTreeSet<PathBuf>,
    pub(super) made_directories: BTreeMap<PathBuf, Arc<Provisional>>,
    /// These go if they are left empty.
    pub(super) dropped_directories: BTreeSet<PathBuf>,
    /// The sources of `LOAD DATA`, which go last.
    pub(super) moved: Vec<ListedFile>,
    /// The locations of the tables that are touched.
    pub(super) locations: BTreeSet<PathBuf>,
}

impl FileWork {
    pub(super) fn of(txn: &mut Transaction) -> &mut Self {
        Arc::make_mut(&mut txn.work_mut().files)
    }

    /// The visible files in a directory of `table` that this work leaves in place.
    pub(super) fn published(&self, table: &Table, directory: &Path) -> Result<Vec<ListedFile>> {
        let mut files = visible_files(&*table.warehouse.storage_for(directory), directory)?;
        let is_event_file = |file: &ListedFile| {
            let parent = file.path.parent().filter(|parent| *parent != directory);
            let name = parent.and_then(Path::file_name).unwrap_or_default().to_string_lossy();
            matches!(DirectoryName::parse(&name), Ok(Some(_)))
        };
        if matches!(table.definition().kind, TableKind::External(_))
            && files.iter().any(is_event_file)
        {
            return Err(Error::unsupported(format!(
                "`{}` has the base or delta directories of a transactional table, which an external \
                 table would misread; use read_acid, or IMPORT TABLE",
                directory.display()
            )));
        }
        // A plain table has event files while it is being converted.
        files.retain(|file| !is_event_file(file) && !self.removed.contains(&file.path));
        Ok(files)
    }

    /// The files that this work adds to `directory`.
    pub(super) fn staged(&self, directory: &Path) -> impl Iterator<Item = ListedFile> {
        let from = self.added.range(directory.to_owned()..);
        let within = from.take_while(move |(target, _)| target.starts_with(directory));
        within.flat_map(|(_, files)| files).map(|staged| staged.file.clone())
    }

    /// Forgets what it was going to put in or below `directory`.
    pub(super) fn unstage(&mut self, directory: &Path) {
        let from = self.added.range(directory.to_owned()..).map(|(target, _)| target);
        let within: Vec<_> =
            from.take_while(|target| target.starts_with(directory)).cloned().collect();
        within.iter().for_each(|target| _ = self.added.remove(target));
    }
}
