//! Where Skep keeps its files: one small trait over the local disk, memory or a simulated disk.
//!
//! Files are written once, front to back, and never change afterwards. A new file is durable once
//! [`WriteFile::finish`] has returned and each new directory entry above it is synced.

mod cursor;
mod fork;
mod host;
mod local;
mod memory;
mod metered;
mod scratch;
#[cfg(feature = "testing")]
pub mod simulated;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

pub use cursor::FileCursor;
pub use fork::{ForkSensitive, watch_forks, without_fork};
pub use host::{Host, Lock, MAX_RECORD_BYTES, Roster, SessionId, SqliteFile};
pub use local::LocalStorage;
pub use memory::{MemoryFile, MemoryStorage};
pub use metered::{IoCounts, MeteredStorage};
pub use scratch::ScratchFile;
use skep_types::{Error, Result};

/// A tree of immutable files.
pub trait Storage: Debug + Send + Sync {
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> Result<Arc<dyn ReadFile>>;

    /// Makes a file that must not exist yet, and any missing directory above it.
    fn create(&self, path: &Path) -> Result<Box<dyn WriteFile>>;

    /// Makes a directory and any missing one above it.
    fn create_dir(&self, path: &Path) -> Result<()>;

    /// What is at `path`, if anything. Links are followed.
    fn stat(&self, path: &Path) -> Result<Option<Entry>>;

    /// The entries of a directory, by name. A missing directory has none.
    fn list(&self, path: &Path) -> Result<Vec<Entry>>;

    /// Removes a file, if it exists.
    fn remove_file(&self, path: &Path) -> Result<()>;

    /// Removes a directory if it is empty, and says whether it is gone.
    fn remove_empty_dir(&self, path: &Path) -> Result<bool>;

    /// Makes a directory's entries durable.
    fn sync_dir(&self, path: &Path) -> Result<()>;

    /// Gives the finished file `from` the further name `to`, which must not exist yet. The file
    /// appears there whole where the store has links; elsewhere it is copied.
    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        copy(&*self.open(from)?, self.create(to)?)
    }

    /// Bytes left for new files near `path`, if the store has a limit.
    fn free_bytes(&self, _path: &Path) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The machine from which these files are reached, and on which their catalog lies.
    fn host(&self) -> Arc<dyn Host> {
        Arc::new(LocalStorage)
    }
}

/// A file or a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// The last part of its path.
    pub name: String,
    /// Whether it is a directory.
    pub is_dir: bool,
    /// A file's length.
    pub size_bytes: u64,
}

/// An open file, which any number of threads may read at once.
pub trait ReadFile: Debug + Send + Sync {
    /// Its path, for messages.
    fn path(&self) -> &Path;

    /// Its length when it was opened.
    fn size_bytes(&self) -> u64;

    /// Fills `buffer` with the bytes from `offset` on. Reading past the end is an error.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()>;

    /// The whole file.
    fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size_bytes() as usize];
        self.read_at(0, &mut bytes)?;
        Ok(bytes)
    }
}

/// A file being written. There is no buffer, so write large pieces.
pub trait WriteFile: Send {
    /// Appends `bytes`.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes the contents durable and closes the file.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Copies all of `from` into `to`, and finishes it.
pub fn copy(from: &dyn ReadFile, mut to: Box<dyn WriteFile>) -> Result<()> {
    const PIECE_BYTES: u64 = 1 << 20;
    let size = from.size_bytes();
    let mut buffer = vec![0; size.min(PIECE_BYTES) as usize];
    for offset in (0..size).step_by(PIECE_BYTES as usize) {
        let piece = &mut buffer[..(size - offset).min(PIECE_BYTES) as usize];
        from.read_at(offset, piece)?;
        to.write(piece)?;
    }
    to.finish()
}

/// Makes the names of `paths` durable, and every name above them as far as `root`, or all the way for
/// one that lies elsewhere. That a directory exists says nothing: its maker may have died too soon.
pub fn sync_directories<'a>(
    storage: &dyn Storage,
    root: &Path,
    paths: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let above = |path: &'a Path| {
        let is_within = path.starts_with(root);
        path.ancestors().skip(1).take_while(move |above| !is_within || above.starts_with(root))
    };
    for directory in paths.into_iter().flat_map(above).collect::<BTreeSet<_>>().into_iter().rev() {
        match storage.sync_dir(directory) {
            // One that cannot be read, or synced at all, has no new entry of Skep's.
            Err(error) if is_unsyncable(&error) => {}
            other => other?,
        }
    }
    Ok(())
}

/// Whether a sync failed because this process or this file system never could sync that.
pub fn is_unsyncable(error: &Error) -> bool {
    use std::io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.io_kind(), Some(InvalidInput | PermissionDenied | ReadOnlyFilesystem))
}

/// The last of `path` and the directories above it that exists.
pub fn deepest_existing<'a>(storage: &dyn Storage, path: &'a Path) -> Result<&'a Path> {
    for ancestor in path.ancestors() {
        if storage.stat(ancestor)?.is_some() {
            return Ok(ancestor);
        }
    }
    Ok(path)
}

/// Writes a small file whole.
pub fn write_file(storage: &dyn Storage, path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = storage.create(path)?;
    file.write(bytes)?;
    file.finish()
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use super::*;

    fn behaves_as_a_file_tree(storage: &dyn Storage, root: &Path) {
        let (file, twin) = (root.join("a/b/file"), root.join("c/twin"));
        write_file(storage, &file, b"hello").unwrap();
        assert_eq!(storage.create(&file).err().unwrap().io_kind(), Some(ErrorKind::AlreadyExists));
        storage.link(&file, &twin).unwrap();
        assert!(storage.link(&file, &twin).is_err());

        let names: Vec<_> =
            storage.list(root).unwrap().into_iter().map(|e| (e.name, e.is_dir)).collect();
        assert_eq!(names, [("a".into(), true), ("c".into(), true)]);
        assert!(!storage.remove_empty_dir(&root.join("a/b")).unwrap());
        storage.remove_file(&file).unwrap();
        storage.remove_file(&file).unwrap();
        assert!(storage.remove_empty_dir(&root.join("a/b")).unwrap());
        assert_eq!(storage.stat(&file).unwrap(), None);
        assert_eq!(storage.list(&root.join("a/b")).unwrap(), []);

        let reader = storage.open(&twin).unwrap();
        assert_eq!(reader.read_all().unwrap(), b"hello");
        assert!(reader.read_at(3, &mut [0; 3]).is_err());
        assert_eq!(storage.open(&file).unwrap_err().io_kind(), Some(ErrorKind::NotFound));
    }

    #[test]
    fn local_disk() {
        behaves_as_a_file_tree(&LocalStorage, tempfile::tempdir().unwrap().path());
    }

    #[test]
    fn simulated_disk() {
        behaves_as_a_file_tree(&*simulated::SimulatedDisk::new(1).process(), Path::new("/w"));
    }

    #[test]
    fn memory() {
        behaves_as_a_file_tree(&MemoryStorage::default(), Path::new("/w"));
    }
}
