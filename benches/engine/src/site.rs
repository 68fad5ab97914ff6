//! Where a benchmark's warehouses are.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Outcome;

/// A temporary directory, or one that keeps what takes long to prepare.
pub struct Site {
    path: PathBuf,
    _temporary: Option<TempDir>,
}

impl Site {
    pub fn new(kept: Option<PathBuf>) -> Outcome<Self> {
        if let Some(path) = kept {
            return Ok(Self { path, _temporary: None });
        }
        let directory = tempfile::tempdir()?;
        Ok(Self { path: directory.path().into(), _temporary: Some(directory) })
    }

    /// The warehouse called `name`, which `prepare` makes and closes unless an earlier run did.
    pub fn warehouse(
        &self,
        name: &str,
        prepare: impl FnOnce(&Path) -> Outcome,
    ) -> Outcome<PathBuf> {
        let path = self.path.join(name);
        if !path.exists() {
            let draft = TempDir::new_in(std::fs::create_dir_all(&self.path).map(|()| &self.path)?)?;
            prepare(draft.path())?;
            std::fs::rename(draft.path(), &path)?;
        }
        Ok(path)
    }
}
