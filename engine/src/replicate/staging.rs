//! Brings files to a hidden directory of the target, and then gives them their names.
//!
//! Invariant: a staged name without an extension is that of a whole, synced file that never changes,
//! so a later run can trust it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skep_format::hive::{COMPACTED_MARKER, VERSION_MARKER};
use skep_storage::{copy, write_file};
use skep_table::Store;
use skep_txn::{FileEntry, FileKind};
use skep_types::{CancelToken, Error, Result};

use crate::Warehouse;
use crate::locations::OWN_DIRECTORY;

const DIRECTORY: &str = "incoming";

/// A file that the target lacks.
struct Incoming {
    from: PathBuf,
    staged: PathBuf,
    /// What the catalog says, if it lists the file.
    size_bytes: Option<u64>,
}

pub(super) struct Staging<'a> {
    pub source: &'a Warehouse,
    pub target: &'a Store,
    pub files_copied: u64,
    pub bytes_copied: u64,
    cancel: CancelToken,
    directory: PathBuf,
    /// What an interrupted run has staged.
    present: BTreeSet<PathBuf>,
    incoming: Vec<Incoming>,
    /// New paths in the target, and the files there that they will be links to.
    links: BTreeMap<PathBuf, PathBuf>,
    /// New bases and deltas, and the source's directories that have their markers.
    marked: BTreeMap<PathBuf, PathBuf>,
}

impl<'a> Staging<'a> {
    pub fn new(source: &'a Warehouse, target: &'a Store, cancel: CancelToken) -> Result<Self> {
        let (directory, mut present) =
            (target.root.join(OWN_DIRECTORY).join(DIRECTORY), BTreeSet::new());
        for entry in target.storage.list(&directory)? {
            match directory.join(&entry.name) {
                path if path.extension().is_none() => _ = present.insert(path),
                path => target.storage.remove_file(&path)?,
            }
        }
        Ok(Self {
            source,
            target,
            files_copied: 0,
            bytes_copied: 0,
            cancel,
            directory,
            present,
            incoming: Vec::new(),
            links: BTreeMap::new(),
            marked: BTreeMap::new(),
        })
    }

    /// Adds a file of a table, which moves `from` one directory `to` another. The target may have its bytes at `twin`.
    pub fn add_table_file(
        &mut self,
        file: &FileEntry,
        from: &Path,
        to: &Path,
        twin: Option<&PathBuf>,
    ) {
        let (from, to) = (
            self.source.path().join(from).join(&file.path),
            self.target.root.join(to).join(&file.path),
        );
        if let (Some(from), Some(to)) = (from.parent(), to.parent())
            && !matches!(file.kind, FileKind::Index(_) | FileKind::History(_))
        {
            self.marked.insert(to.into(), from.into());
        }
        match twin {
            Some(twin) => _ = self.links.insert(to, self.target.root.join(twin)),
            None => {
                let name = format!("{}-{:08x}", file.id.map_or(0, |id| id.0), file.tail_crc);
                let staged = self.directory.join(name);
                self.links.insert(to, staged.clone());
                self.incoming.push(Incoming { from, staged, size_bytes: Some(file.size_bytes) });
            }
        }
    }

    /// Adds a file that the catalog does not list. Gives where it will wait, from the target's root.
    pub fn add_loose_file(&mut self, from: PathBuf, number: usize) -> PathBuf {
        let path = Path::new(OWN_DIRECTORY).join(DIRECTORY).join(format!("{number}.loose"));
        self.incoming.push(Incoming {
            from,
            staged: self.target.root.join(&path),
            size_bytes: None,
        });
        path
    }

    /// Stages what was added since the last call, unless it is staged already.
    pub fn copy(&mut self) -> Result<()> {
        let mut missing = std::mem::take(&mut self.incoming);
        missing.retain(|file| !self.present.contains(&file.staged));
        for size_bytes in self.source.pool().map(missing, |file| self.copy_one(&file)) {
            self.bytes_copied += size_bytes?;
            self.files_copied += 1;
        }
        Ok(())
    }

    fn copy_one(&self, Incoming { from, staged, size_bytes }: &Incoming) -> Result<u64> {
        self.cancel.check()?;
        let (file, storage, partial) = (
            self.source.storage_for(from).open(from)?,
            &self.target.storage,
            staged.with_extension("partial"),
        );
        if size_bytes.is_some_and(|size| size != file.size_bytes()) {
            return Err(Error::corrupt(format!(
                "`{}` is not as long as it was written; run `skep verify`",
                from.display()
            )));
        }
        copy(&*file, storage.create(&partial)?)?;
        storage.link(&partial, staged)?;
        storage.remove_file(&partial).map(|()| file.size_bytes())
    }

    /// Durably gives every listed file its name, and makes the tables' `directories`.
    pub fn publish(&self, directories: &[PathBuf]) -> Result<()> {
        let (storage, root, pool) = (&*self.target.storage, &self.target.root, self.source.pool());
        let directories: Vec<_> =
            directories.iter().map(|directory| root.join(directory)).collect();
        let mut changed = BTreeSet::new();
        for directory in &directories {
            if storage.stat(directory)?.is_none() {
                storage.create_dir(directory)?;
                changed.extend(directory.ancestors());
            }
        }
        self.links.iter().try_for_each(|(path, original)| storage.link(original, path))?;
        let mark = |(to, from): (&PathBuf, &PathBuf)| {
            for (name, content) in [VERSION_MARKER, COMPACTED_MARKER] {
                if self.source.store().storage.stat(&from.join(name))?.is_some() {
                    write_file(storage, &to.join(name), content)?;
                }
            }
            Ok(())
        };
        pool.map(self.marked.iter().collect(), mark).into_iter().collect::<Result<()>>()?;
        changed.extend(self.links.keys().flat_map(|path| path.ancestors().skip(1)));
        changed.extend(storage.stat(&self.directory)?.map(|_| self.directory.as_path()));
        changed.retain(|directory| directory.starts_with(root));
        pool.map(changed.into_iter().collect(), |directory| storage.sync_dir(directory))
            .into_iter()
            .collect()
    }

    /// Removes the hidden directory, once every file has its name.
    pub fn clear(self) -> Result<()> {
        let storage = &self.target.storage;
        storage
            .list(&self.directory)?
            .iter()
            .try_for_each(|entry| storage.remove_file(&self.directory.join(&entry.name)))?;
        storage.remove_empty_dir(&self.directory).map(drop)
    }
}
