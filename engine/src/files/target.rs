//! The file or directory that `COPY` or `EXPORT` writes.
//!
//! Invariant: it appears whole or not at all, since it is built under a hidden name beside its
//! place and then renamed. Nothing is replaced unasked, and a table's files never are.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use skep_format::hive::{parse_plain_file_name, partition_component, visible_files};
use skep_storage::{LocalStorage, Storage, sync_directories};
use skep_types::{CancelToken, Error, IoContext, Result};
use tempfile::TempDir;

use crate::Warehouse;
use crate::locations::{Place, Places, holds_own_files, resolve, without_scheme};

/// How the files in a directory that `COPY` wrote start.
pub(super) const PART_PREFIX: &str = "part-";
/// In a table's export: its definition, as the catalog spells it.
pub(super) const DEFINITION_FILE: &str = "_skep_table.json";
/// In a table's export: the statements that make it a table of Hive's.
pub(super) const SCRIPT_FILE: &str = "_create_table.sql";

/// A place that may be written. Dropped before it is published, it leaves nothing.
pub(super) struct Target {
    path: PathBuf,
    replaces: bool,
    /// In the deepest directory above `path` that exists.
    staging: TempDir,
}

impl Target {
    pub fn claim(warehouse: &Warehouse, path: &Path, overwrite: bool) -> Result<Self> {
        let shown = without_scheme(path).to_string_lossy();
        if shown.is_empty() || shown.contains("://") {
            return Err(Error::invalid(format!("cannot export to `{shown}`; give a local path")));
        }
        let path = resolve(without_scheme(path));
        let replaces = check_target(warehouse, &path, overwrite)?;
        let existing = path.ancestors().skip(1).find(|above| above.exists()).unwrap_or(&path);
        let staging = tempfile::Builder::new().prefix(".skep-export-").tempdir_in(existing);
        let staging = staging.while_trying("write in", existing)?;
        Ok(Self { path, replaces, staging })
    }

    /// Whether a directory is there now.
    pub fn is_directory(&self) -> bool {
        self.path.is_dir()
    }

    /// Where to make the file or the directory.
    pub fn staged(&self) -> PathBuf {
        self.staging.path().join("new")
    }

    /// Moves what was staged into place, durably.
    pub fn publish(self, cancel: &CancelToken) -> Result<()> {
        let (staged, path) = (self.staged(), &self.path);
        if staged.is_dir() {
            let files = visible_files(&LocalStorage, &staged)?.into_iter().map(|file| file.path);
            // Hidden files lie only at the top.
            let paths: Vec<_> = files.chain([staged.join(DEFINITION_FILE)]).collect();
            sync_directories(&LocalStorage, &staged, paths.iter().map(PathBuf::as_path))?;
        }
        cancel.check()?;
        LocalStorage.create_dir(path.parent().unwrap_or(path))?;
        rename(&staged, path, self.replaces).while_trying("write", path)?;
        let existing = self.staging.path().parent().unwrap_or(path);
        sync_directories(&LocalStorage, existing, [path.as_path()])
    }
}

/// Whether there is something to replace. An empty directory is not.
fn check_target(warehouse: &Warehouse, target: &Path, overwrite: bool) -> Result<bool> {
    let is_empty_directory = fs::read_dir(target).is_ok_and(|mut entries| entries.next().is_none());
    let (replaces, shown) = (target.exists() && !is_empty_directory, target.display());
    let places = Places::of(&warehouse.snapshot()?)?;
    // A new file in an external table's directory is how such a table is fed.
    let is_at_risk = |place: &&Place| match replaces {
        true => place.overlaps(target),
        false => place.is_managed && target.starts_with(&place.directory),
    };
    let owner = match places.iter().find(is_at_risk) {
        Some(place) => Some(place.to_string()),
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
    if replaces
        && !target.is_file()
        && !is_export(target, target.join(DEFINITION_FILE).exists()).while_trying("list", target)?
    {
        return Err(Error::invalid(format!(
            "`{shown}` holds more than an earlier export, so it was not replaced; remove it, or export elsewhere"
        )));
    }
    Ok(replaces)
}

/// A table's export has files named as Hive's own are, so only its definition tells it from a table.
fn is_export(directory: &Path, is_of_table: bool) -> io::Result<bool> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let belongs = match entry.file_type()?.is_dir() {
            true => {
                matches!(partition_component(&name), Ok(Some(_)))
                    && is_export(&entry.path(), is_of_table)?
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

/// What is replaced ends up beside `staged`, and goes with it.
fn rename(staged: &Path, target: &Path, replaces: bool) -> io::Result<()> {
    if replaces && (staged.is_dir() || target.is_dir()) {
        let old = staged.with_file_name("old");
        fs::rename(target, &old)?;
        return fs::rename(staged, target)
            .or_else(|error| fs::rename(&old, target).and(Err(error)));
    }
    if replaces {
        fs::set_permissions(staged, fs::metadata(target)?.permissions())?;
    } else if staged.is_file() {
        // Unlike a rename, a link does not replace a file that has appeared meanwhile.
        match fs::hard_link(staged, target) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists && !target.exists() => {}
            linked => return linked,
        }
    }
    fs::rename(staged, target)
}
