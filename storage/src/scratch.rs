//! Temporary files for work that outgrows memory.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use skep_types::{IoContext, Result};

use crate::{ReadFile, WriteFile};

/// A local file with no name, so it goes with its last clone or with the process. It is never synced.
#[derive(Clone, Debug)]
pub struct ScratchFile(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    directory: PathBuf,
    file: File,
    size_bytes: AtomicU64,
}

impl ScratchFile {
    /// An empty file on the file system of `directory`, which is made if it is missing.
    pub fn new(directory: &Path) -> Result<Self> {
        let file = fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
        let file = file.while_trying("make a temporary file in", directory)?;
        Ok(Self(Arc::new(Shared {
            directory: directory.into(),
            file,
            size_bytes: AtomicU64::new(0),
        })))
    }

    /// Appends `bytes`, and gives their offset. Threads may append at once.
    pub fn append(&self, bytes: &[u8]) -> Result<u64> {
        let offset = self.0.size_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.0
            .file
            .write_all_at(bytes, offset)
            .while_trying("write a temporary file in", self.path())?;
        Ok(offset)
    }
}

impl ReadFile for ScratchFile {
    fn path(&self) -> &Path {
        &self.0.directory
    }

    fn size_bytes(&self) -> u64 {
        self.0.size_bytes.load(Ordering::Relaxed)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.0
            .file
            .read_exact_at(buffer, offset)
            .while_trying("read a temporary file in", self.path())
    }
}

impl WriteFile for ScratchFile {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.append(bytes).map(drop)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
