//! The file or directory that `COPY` or `EXPORT` writes.
//!
//! Invariant: it appears whole or not at all, since it is built under a hidden name beside its
//! place and then renamed. Nothing is replaced unasked, and a table's files never are.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_format::hive::{parse_plain_file_name, partition_component, visible_files};
use skep_storage::{Entry, Host, deepest_existing, sync_directories};
use skep_types::{CancelToken, Error, Result};

use crate::Warehouse;
use crate::locations::{
    Place, Places, holds_own_files, is_in_other_warehouse, resolve, without_scheme,
};

/// How the files in a directory that `COPY` wrote start.
pub(super) const PART_PREFIX: &str = "part-";
/// In a table's export: its definition, as the catalog spells it.
pub(super) const DEFINITION_FILE: &str = "_skep_table.json";
/// In a table's export: the statements that make it a table of Hive's.
pub(super) const SCRIPT_FILE: &str = "_create_table.sql";

/// A place that may be written. Dropped before it is published, it leaves nothing.
pub(super) struct Target {
    path: PathBuf,
    host: Arc<dyn Host>,
    found: Option<Entry>,
    replaces: bool,
    /// In the deepest directory above `path` that exists.
    staging: PathBuf,
    /// What is replaced may have been moved there, and nothing has durably taken its place.
    may_hold_original: bool,
}

impl Target {
    pub fn claim(warehouse: &Warehouse, path: &Path, overwrite: bool) -> Result<Self> {
        let shown = without_scheme(path).to_string_lossy();
        if shown.is_empty() || shown.contains("://") {
            return Err(Error::invalid(format!("cannot export to `{shown}`; give a local path")));
        }
        let (host, path) = (warehouse.host(), resolve(without_scheme(path)));
        let found = host.stat(&path)?;
        let replaces = check_target(warehouse, &path, found.as_ref(), overwrite)?;
        let existing = deepest_existing(&*host, path.parent().unwrap_or(&path))?;
        let staging = existing.join(format!(".skep-export-{:x}", host.random()));
        host.create_dir(&staging).map_err(|error| match error {
            Error::Io { source, .. } => {
                Error::Io { action: format!("write in `{}`", existing.display()), source }
            }
            other => other,
        })?;
        Ok(Self { path, host, found, replaces, staging, may_hold_original: false })
    }

    /// Whether a directory is there now.
    pub fn is_directory(&self) -> bool {
        self.found.as_ref().is_some_and(|entry| entry.is_dir)
    }

    /// Where to make the file or the directory.
    pub fn staged(&self) -> PathBuf {
        self.staging.join("new")
    }

    /// Moves what was staged into place, durably.
    pub fn publish(mut self, cancel: &CancelToken) -> Result<()> {
        let (host, staged, path) = (&*self.host, self.staged(), &self.path);
        let is_directory = host.stat(&staged)?.is_some_and(|entry| entry.is_dir);
        if is_directory {
            let files = visible_files(host, &staged)?.into_iter().map(|file| file.path);
            // Hidden files lie only at the top.
            let paths: Vec<_> = files.chain([staged.join(DEFINITION_FILE)]).collect();
            sync_directories(host, &staged, paths.iter().map(PathBuf::as_path))?;
        }
        cancel.check()?;
        host.create_dir(path.parent().unwrap_or(path))?;
        if self.replaces && (is_directory || self.is_directory()) {
            let old = self.staging.join("old");
            self.may_hold_original = true;
            host.rename(path, &old, false)?;
            host.rename(&staged, path, false)
                .or_else(|error| host.rename(&old, path, false).and(Err(error)))?;
        } else {
            host.rename(&staged, path, self.replaces)?;
        }
        sync_directories(host, Path::new("/"), [path.as_path()])?;
        self.may_hold_original = false;
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if !self.may_hold_original {
            // If it stays, it is hidden from every reader.
            let _ = self.host.remove_tree(&self.staging);
        }
    }
}

/// Whether there is something to replace. An empty directory is not.
fn check_target(
    warehouse: &Warehouse,
    target: &Path,
    found: Option<&Entry>,
    overwrite: bool,
) -> Result<bool> {
    let (host, is_directory) = (&*warehouse.host(), found.is_some_and(|entry| entry.is_dir));
    let is_empty_directory = is_directory && host.list(target)?.is_empty();
    let (replaces, shown) = (found.is_some() && !is_empty_directory, target.display());
    let places = Places::of(&warehouse.snapshot()?)?;
    // A new file in an external table's directory is how such a table is fed.
    let is_at_risk = |place: &&Place| match replaces {
        true => place.overlaps(target),
        false => place.is_managed && target.starts_with(&place.directory),
    };
    let owner = match places.iter().find(is_at_risk) {
        Some(place) => Some(place.to_string()),
        None if replaces && is_in_other_warehouse(warehouse, target) => {
            Some("another warehouse".into())
        }
        None => holds_own_files(warehouse, target).then(|| "the warehouse".into()),
    };
    if let Some(owner) = owner {
        return Err(Error::invalid(format!(
            "cannot export to `{shown}`, where {owner} has its files; choose another path"
        )));
    }
    if replaces && !overwrite {
        return Err(Error::AlreadyExists(format!("`{shown}` exists; add OVERWRITE to replace it")));
    }
    if replaces && !is_directory {
        // Only a regular file can be opened. A device or a pipe must stay.
        host.open(target)?;
    } else if replaces
        && !is_export(host, target, host.stat(&target.join(DEFINITION_FILE))?.is_some())?
    {
        return Err(Error::invalid(format!(
            "`{shown}` holds more than an earlier export, so it was not replaced; remove it, or export elsewhere"
        )));
    }
    Ok(replaces)
}

/// A table's export has files named as Hive's own are, so only its definition tells it from a table.
fn is_export(host: &dyn Host, directory: &Path, is_of_table: bool) -> Result<bool> {
    for Entry { name, is_dir, .. } in host.list(directory)? {
        let belongs = match is_dir {
            true => {
                matches!(partition_component(&name), Ok(Some(_)))
                    && is_export(host, &directory.join(&name), is_of_table)?
            }
            false if is_of_table && parse_plain_file_name(&name).is_some() => true,
            false => {
                name.starts_with(PART_PREFIX)
                    || [DEFINITION_FILE, SCRIPT_FILE, ".DS_Store", "_SUCCESS"].contains(&&*name)
            }
        };
        if !belongs {
            return Ok(false);
        }
    }
    Ok(true)
}
