//! Where each table's files go in a replica.
//!
//! Invariant: no path that the target's catalog names gets other bytes. A table that would need that,
//! such as one that was dropped and made again, takes another directory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skep_table::Store;
use skep_txn::{Catalog, FileEntry, TableEntry};
use skep_types::{Result, TableKind};

use crate::locations::candidate_directories;

/// A table whose files belong in a replica.
pub(super) struct Place {
    pub entry: TableEntry,
    /// From the warehouse's, unless it is absolute.
    pub directory: PathBuf,
    /// What the catalog lists for it.
    pub files: Vec<FileEntry>,
}

impl Place {
    pub fn all(catalog: &Catalog) -> Result<Vec<Self>> {
        let mut places = Vec::new();
        for entry in catalog.all_tables(&*catalog.pin()?)? {
            let is_external = matches!(entry.definition.kind, TableKind::External(_));
            let directory = entry.directory.as_ref().or(entry.definition.location.as_ref());
            if let Some(directory) =
                directory.filter(|directory| !is_external || directory.is_relative())
            {
                places.push(Self {
                    directory: directory.clone(),
                    files: catalog.retained_files(entry.id)?,
                    entry,
                });
            }
        }
        Ok(places)
    }

    /// Whether its rows are whatever files its directory has.
    pub fn is_mirrored(&self) -> bool {
        !self.entry.definition.is_transactional()
    }

    /// What each base, delta and run holds. The cleaner removes those as wholes.
    fn contents(&self) -> BTreeMap<&Path, Vec<(&str, u64, u32)>> {
        let mut contents = BTreeMap::<_, Vec<_>>::new();
        for file in &self.files {
            let path = Path::new(&file.path);
            let whole = path.parent().filter(|_| file.partition.is_some()).unwrap_or(path);
            contents.entry(whole).or_default().push((&*file.path, file.size_bytes, file.tail_crc));
        }
        contents
    }

    fn can_become(&self, new: &Self) -> bool {
        let (ours, theirs) = (self.contents(), new.contents());
        self.entry.id == new.entry.id
            && self.is_mirrored() == new.is_mirrored()
            && theirs.iter().all(|(whole, files)| ours.get(whole).is_none_or(|own| own == files))
    }
}

/// A directory in `target`, which has the tables `old`, for each of `new`.
pub(super) fn choose(target: &Store, old: &[Place], new: &[Place]) -> Result<Vec<PathBuf>> {
    let by_id: BTreeMap<_, _> = old.iter().map(|place| (place.entry.id, place)).collect();
    let mut taken: BTreeSet<_> = old.iter().map(|place| place.directory.clone()).collect();
    let mut choose = |place: &Place| {
        if let Some(before) = by_id.get(&place.entry.id).filter(|before| before.can_become(place)) {
            return Ok(before.directory.clone());
        }
        let same = Some(place.directory.clone()).filter(|directory| directory.is_relative());
        let mut candidates = same.into_iter().chain(candidate_directories(&place.entry.name));
        loop {
            let candidate = candidates.next().unwrap_or_default();
            let holds_another = taken
                .range(candidate.clone()..)
                .next()
                .is_some_and(|next| next.starts_with(&candidate));
            if !holds_another
                && !candidate.ancestors().any(|ancestor| taken.contains(ancestor))
                && target.storage.list(&target.root.join(&candidate))?.is_empty()
            {
                taken.insert(candidate.clone());
                return Ok(candidate);
            }
        }
    };
    new.iter().map(&mut choose).collect()
}
