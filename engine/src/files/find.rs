//! Turns a file, a directory or a glob into files.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use skep_format::hive::{ListedFile, is_hidden, visible_files};
use skep_storage::{ReadFile, Storage};
use skep_types::{Error, Result, suggestion};

use crate::Warehouse;
use crate::locations::refuse_own_file;

/// The files that a user's path names.
pub(crate) struct Found {
    pub storage: Arc<dyn Storage>,
    /// The directory that was named, or the last before any wildcard.
    pub root: PathBuf,
    /// At least one, in the order of their paths.
    pub files: Vec<ListedFile>,
}

impl Found {
    /// Opens the files that are not empty.
    pub fn open(&self) -> Result<Vec<Arc<dyn ReadFile>>> {
        let filled = self.files.iter().filter(|file| file.size_bytes > 0);
        filled.map(|file| self.storage.open(&file.path)).collect()
    }
}

/// A path that exists is never a glob. Hidden names are found only when they are spelled out.
pub(crate) fn find_files(warehouse: &Warehouse, pattern: &Path) -> Result<Found> {
    let storage = warehouse.storage_for(pattern);
    let (root, matches) = match storage.stat(pattern)? {
        Some(entry) if entry.is_dir => (pattern.to_owned(), vec![pattern.to_owned()]),
        Some(_) => (pattern.parent().unwrap_or(pattern).to_owned(), vec![pattern.to_owned()]),
        None => expand(&*storage, pattern)?,
    };
    let mut files = Vec::new();
    for path in matches {
        match storage.stat(&path)? {
            Some(entry) if entry.is_dir => files.extend(visible_files(&*storage, &path)?),
            entry => {
                files.extend(entry.map(|entry| ListedFile { path, size_bytes: entry.size_bytes }))
            }
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup();
    if files.is_empty() {
        return Err(Error::NotFound(format!("`{}` has no files", pattern.display())));
    }
    files.iter().try_for_each(|file| refuse_own_file(warehouse, &file.path))?;
    Ok(Found { storage, root, files })
}

fn expand(storage: &dyn Storage, pattern: &Path) -> Result<(PathBuf, Vec<PathBuf>)> {
    let is_directory = |path: &&Path| {
        storage.stat(path).is_ok_and(|entry| entry.is_some_and(|entry| entry.is_dir))
    };
    let root = pattern.ancestors().find(is_directory).unwrap_or(Path::new(""));
    let rest = pattern.strip_prefix(root).unwrap_or(pattern);
    let shown = pattern.display();
    if pattern.to_string_lossy().contains("://") {
        return Err(Error::unsupported(format!("`{shown}` is a URL; give a local path")));
    }
    if !rest.to_string_lossy().contains(['*', '?', '[']) {
        let siblings = storage.list(&Path::new(".").join(root)).unwrap_or_default();
        let hint =
            suggestion(&rest.to_string_lossy(), siblings.iter().map(|entry| entry.name.as_str()));
        return Err(Error::NotFound(format!("there is no file or directory `{shown}`{hint}")));
    }
    let escaped = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(rest);
    let paths = glob::glob(&escaped.to_string_lossy())
        .map_err(|error| Error::invalid(format!("`{shown}` is not a valid glob: {}", error.msg)))?;
    let has_hidden = |path: &Path| {
        path.components().any(
            |part| matches!(part, Component::Normal(name) if is_hidden(&name.to_string_lossy())),
        )
    };
    // The glob's results have no leading `./`.
    let root: PathBuf = root.components().filter(|part| *part != Component::CurDir).collect();
    let mut matches = Vec::new();
    for path in paths {
        let path = path.map_err(|error| Error::Io {
            action: format!("list `{}`", error.path().display()),
            source: Arc::new(error.into()),
        })?;
        if has_hidden(rest) || !has_hidden(path.strip_prefix(&root).unwrap_or(&path)) {
            matches.push(path);
        }
    }
    match matches.is_empty() {
        true => Err(Error::NotFound(format!("no file matches `{shown}`"))),
        false => Ok((root, matches)),
    }
}
