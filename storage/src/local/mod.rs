//! The local file system.

mod host;
mod roster;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use skep_types::{IoContext, Result};

use crate::{Entry, ReadFile, Storage, WriteFile, copy};

/// Readers beyond this many reopen their file for each read, so that a table of any number of
/// files stays within the process's limit on descriptors.
const MAX_KEPT_DESCRIPTORS: usize = 128;
static KEPT_DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);

/// Write-back starts after each piece of this size, which leaves little for the final sync.
const WRITE_BACK_BYTES: u64 = 2 << 20;

/// Files on the local disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct LocalStorage;

impl Storage for LocalStorage {
    fn open(&self, path: &Path) -> Result<Arc<dyn ReadFile>> {
        // Opening a pipe would wait for its writer, so look first.
        let metadata = fs::metadata(path).while_trying("open", path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file")).while_trying("open", path);
        }
        let file = File::open(path).while_trying("open", path)?;
        let take_slot = |kept| (kept < MAX_KEPT_DESCRIPTORS).then_some(kept + 1);
        let slot = KEPT_DESCRIPTORS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_slot);
        Ok(Arc::new(LocalReader {
            path: path.into(),
            size_bytes: metadata.len(),
            kept: slot.is_ok().then_some(file),
        }))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn WriteFile>> {
        let file = with_parents(path, || File::create_new(path)).while_trying("create", path)?;
        Ok(Box::new(LocalWriter { path: path.into(), file, written: 0, written_back: 0 }))
    }

    fn create_dir(&self, path: &Path) -> Result<()> {
        fs::create_dir_all(path).while_trying("create", path)
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        let metadata = unless_missing(fs::metadata(path)).while_trying("inspect", path)?;
        Ok(metadata.map(|metadata| Entry {
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            is_dir: metadata.is_dir(),
            size_bytes: if metadata.is_dir() { 0 } else { metadata.len() },
        }))
    }

    fn list(&self, path: &Path) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in
            unless_missing(fs::read_dir(path)).while_trying("list", path)?.into_iter().flatten()
        {
            entries.extend(self.stat(&entry.while_trying("list", path)?.path())?);
        }
        entries.sort();
        Ok(entries)
    }

    fn remove_file(&self, path: &Path) -> Result<()> {
        unless_missing(fs::remove_file(path)).map(drop).while_trying("remove", path)
    }

    fn remove_empty_dir(&self, path: &Path) -> Result<bool> {
        whether_removed(fs::remove_dir(path)).while_trying("remove", path)
    }

    fn sync_dir(&self, path: &Path) -> Result<()> {
        File::open(path).and_then(|directory| directory.sync_all()).while_trying("sync", path)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        use ErrorKind::{CrossesDevices, PermissionDenied, TooManyLinks, Unsupported};
        fs::metadata(from).while_trying("open", from)?;
        match with_parents(to, || fs::hard_link(from, to)) {
            Err(error)
                if matches!(
                    error.kind(),
                    CrossesDevices | PermissionDenied | TooManyLinks | Unsupported
                ) =>
            {
                copy(&*self.open(from)?, self.create(to)?)
            }
            other => other.while_trying("create", to),
        }
    }

    fn free_bytes(&self, path: &Path) -> Result<Option<u64>> {
        let space =
            rustix::fs::statvfs(path).map_err(io::Error::from).while_trying("inspect", path)?;
        Ok(Some(space.f_bavail.saturating_mul(space.f_frsize)))
    }
}

/// Whether a directory is gone, given the result of removing it.
pub(crate) fn whether_removed(result: io::Result<()>) -> io::Result<bool> {
    use ErrorKind::{DirectoryNotEmpty, NotADirectory};
    match unless_missing(result) {
        Err(error) if matches!(error.kind(), DirectoryNotEmpty | NotADirectory) => Ok(false),
        other => other.map(|_| true),
    }
}

pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A cleaner may remove an empty directory between its making and its use, hence the loop.
fn with_parents<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    const ATTEMPTS: usize = 8;
    for _ in 0..ATTEMPTS {
        match (unless_missing(make())?, path.parent()) {
            (Some(made), _) => return Ok(made),
            (None, Some(parent)) => drop(unless_missing(fs::create_dir_all(parent))?),
            (None, None) => break,
        }
    }
    make()
}

#[derive(Debug)]
struct LocalReader {
    path: PathBuf,
    size_bytes: u64,
    kept: Option<File>,
}

impl ReadFile for LocalReader {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let read = match &self.kept {
            Some(file) => file.read_exact_at(buffer, offset),
            None => File::open(&self.path).and_then(|file| file.read_exact_at(buffer, offset)),
        };
        read.while_trying("read", &self.path)
    }
}

impl Drop for LocalReader {
    fn drop(&mut self) {
        if self.kept.is_some() {
            KEPT_DESCRIPTORS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

struct LocalWriter {
    path: PathBuf,
    file: File,
    written: u64,
    written_back: u64,
}

impl WriteFile for LocalWriter {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).while_trying("write", &self.path)?;
        self.written += bytes.len() as u64;
        if self.written - self.written_back >= WRITE_BACK_BYTES {
            start_write_back(&self.file, self.written_back, self.written - self.written_back);
            self.written_back = self.written;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.file.sync_data().while_trying("sync", &self.path)
    }
}

/// Only a hint: the final sync reports any failure.
#[cfg(target_os = "linux")]
fn start_write_back(file: &File, offset: u64, length: u64) {
    use std::os::fd::AsRawFd;
    // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
    unsafe {
        libc::sync_file_range(
            file.as_raw_fd(),
            offset as _,
            length as _,
            libc::SYNC_FILE_RANGE_WRITE,
        );
    }
}

#[cfg(not(target_os = "linux"))]
fn start_write_back(_: &File, _: u64, _: u64) {}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::Host;

    /// No simulation can show that these reach the system. Its refusal to sync a device or `/proc` does.
    #[test]
    fn every_sync_is_a_system_call() {
        let (device, path) = (File::create("/dev/null").unwrap(), PathBuf::from("/dev/null"));
        let writer = LocalWriter { path: path.clone(), file: device, written: 0, written_back: 0 };
        let synced = [
            Box::new(writer).finish(),
            LocalStorage.sync_file(&path),
            LocalStorage.sync_dir("/proc".as_ref()),
        ];
        for result in synced {
            assert_eq!(result.unwrap_err().io_kind(), Some(ErrorKind::InvalidInput));
        }
    }
}
