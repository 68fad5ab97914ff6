//! Files that live only as long as the process.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use skep_types::{IoContext, Result};

use crate::{Entry, ReadFile, Storage, WriteFile};

/// A file tree in memory. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct MemoryStorage {
    /// `None` is a directory. Paths order by component, so a directory's subtree follows it.
    nodes: Arc<Mutex<BTreeMap<PathBuf, Option<MemoryFile>>>>,
}

/// One file in memory, for reading and writing. Clones share its bytes.
#[derive(Clone, Default)]
pub struct MemoryFile {
    path: PathBuf,
    bytes: Arc<RwLock<Vec<u8>>>,
}

impl MemoryFile {
    /// A file that holds `bytes`, and that messages call `path`.
    pub fn new(path: impl Into<PathBuf>, bytes: Vec<u8>) -> Self {
        Self { path: path.into(), bytes: Arc::new(RwLock::new(bytes)) }
    }
}

impl fmt::Debug for MemoryFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MemoryFile({}, {} bytes)", self.path.display(), self.size_bytes())
    }
}

impl ReadFile for MemoryFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size_bytes(&self) -> u64 {
        self.bytes.read().len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let bytes = self.bytes.read();
        let mut rest = bytes.get(offset as usize..).unwrap_or_default();
        io::Read::read_exact(&mut rest, buffer).while_trying("read", &self.path)
    }
}

impl WriteFile for MemoryFile {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes.write().extend_from_slice(bytes);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

fn entry(path: &Path, node: Option<&MemoryFile>) -> Entry {
    Entry {
        name: path.file_name().unwrap_or_default().to_string_lossy().into(),
        is_dir: node.is_none(),
        size_bytes: node.map_or(0, MemoryFile::size_bytes),
    }
}

fn failure<T>(kind: ErrorKind, verb: &str, path: &Path) -> Result<T> {
    Err(io::Error::from(kind)).while_trying(verb, path)
}

impl Storage for MemoryStorage {
    fn open(&self, path: &Path) -> Result<Arc<dyn ReadFile>> {
        match self.nodes.lock().get(path) {
            Some(Some(file)) => Ok(Arc::new(file.clone())),
            Some(None) => failure(ErrorKind::IsADirectory, "open", path),
            None => failure(ErrorKind::NotFound, "open", path),
        }
    }

    fn create(&self, path: &Path) -> Result<Box<dyn WriteFile>> {
        let mut nodes = self.nodes.lock();
        if nodes.contains_key(path) {
            return failure(ErrorKind::AlreadyExists, "create", path);
        }
        for directory in path.ancestors().skip(1) {
            nodes.entry(directory.into()).or_default();
        }
        let file = MemoryFile::new(path, Vec::new());
        nodes.insert(path.into(), Some(file.clone()));
        Ok(Box::new(file))
    }

    fn create_dir(&self, path: &Path) -> Result<()> {
        let mut nodes = self.nodes.lock();
        for directory in path.ancestors() {
            nodes.entry(directory.into()).or_default();
        }
        Ok(())
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        Ok(self.nodes.lock().get(path).map(|node| entry(path, node.as_ref())))
    }

    fn list(&self, path: &Path) -> Result<Vec<Entry>> {
        let nodes = self.nodes.lock();
        let after = nodes.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        let subtree = after.take_while(|(other, _)| other.starts_with(path));
        let children = subtree.filter(|(other, _)| other.parent() == Some(path));
        Ok(children.map(|(child, node)| entry(child, node.as_ref())).collect())
    }

    fn remove_file(&self, path: &Path) -> Result<()> {
        let mut nodes = self.nodes.lock();
        if let Some(None) = nodes.get(path) {
            return failure(ErrorKind::IsADirectory, "remove", path);
        }
        nodes.remove(path);
        Ok(())
    }

    fn remove_empty_dir(&self, path: &Path) -> Result<bool> {
        let mut nodes = self.nodes.lock();
        let mut subtree =
            nodes.range(path.to_path_buf()..).take_while(|(other, _)| other.starts_with(path));
        let empty = subtree.all(|(other, node)| other == path && node.is_none());
        if empty {
            nodes.remove(path);
        }
        Ok(empty)
    }

    fn sync_dir(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}
