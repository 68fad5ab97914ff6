//! Sessions as locked files.
//!
//! Each open warehouse locks a file of its own in `_skep/sessions`, so the system reports its death
//! at once. The locks are POSIX record locks, which a forked child does not inherit.
//!
//! Invariant: a process never opens the file of a session of its own, because closing any
//! descriptor of a file drops the process's lock on it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use skep_types::{IoContext, Result};

use crate::{MAX_RECORD_BYTES, Roster, SessionId, without_fork};

/// The files of the sessions that this process, or one that it was forked from, has open.
static OWN_FILES: Mutex<BTreeMap<SessionId, Arc<File>>> = Mutex::new(BTreeMap::new());

fn own_files<T>(work: impl FnOnce(&mut BTreeMap<SessionId, Arc<File>>) -> T) -> T {
    without_fork(|| work(&mut OWN_FILES.lock().unwrap_or_else(PoisonError::into_inner)))
}

pub(super) struct LockFiles {
    id: SessionId,
    directory: PathBuf,
    /// Absent for a reader that may not write to the warehouse.
    file: Option<Arc<File>>,
}

impl LockFiles {
    pub fn join(directory: &Path, id: SessionId, must_register: bool) -> Result<Self> {
        use ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        let file = match register(directory, id) {
            Err(error)
                if !must_register
                    && matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) =>
            {
                None
            }
            other => Some(other.while_trying("register in", directory)?),
        };
        Ok(Self { id, directory: directory.into(), file })
    }
}

impl Roster for LockFiles {
    fn id(&self) -> SessionId {
        self.id
    }

    fn is_registered(&self) -> bool {
        self.file.is_some()
    }

    fn publish(&self, record: &[u8]) -> Result<()> {
        let written = self.file.as_ref().map_or(Ok(()), |file| file.write_all_at(record, 0));
        written.while_trying("write in", &self.directory)
    }

    fn probe(&self, id: SessionId) -> Result<Option<Vec<u8>>> {
        probe(&self.directory, id).while_trying("read", &self.directory)
    }

    fn others(&self) -> Result<Vec<SessionId>> {
        let list = || {
            let mut ids = Vec::new();
            for entry in fs::read_dir(&self.directory)? {
                let id = entry?.file_name().to_str().and_then(|name| name.parse().ok());
                ids.extend(id.map(SessionId).filter(|id| *id != self.id));
            }
            Ok(ids)
        };
        list().while_trying("read", &self.directory)
    }
}

impl Drop for LockFiles {
    fn drop(&mut self) {
        if self.id.process() == std::process::id() {
            // A file that stays is unlocked, and the next probe removes it.
            let _ = fs::remove_file(self.directory.join(self.id.0.to_string()));
            own_files(|files| files.remove(&self.id));
        }
    }
}

/// The file gets its name only once it is locked, so that nobody takes it for a dead session's.
fn register(directory: &Path, id: SessionId) -> io::Result<Arc<File>> {
    fs::create_dir_all(directory)?;
    let draft = directory.join(format!(".{}", id.0));
    let file = Arc::new(File::create_new(&draft)?);
    fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
    own_files(|files| files.insert(id, file.clone()));
    fs::rename(draft, directory.join(id.0.to_string()))?;
    Ok(file)
}

/// The record of a live session. Removes the file of a dead one.
fn probe(directory: &Path, id: SessionId) -> io::Result<Option<Vec<u8>>> {
    if let Some(file) =
        own_files(|files| files.get(&id).cloned()).filter(|_| id.process() == std::process::id())
    {
        return read_record(&file).map(Some);
    }
    let path = directory.join(id.0.to_string());
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
        Err(Errno::AGAIN | Errno::ACCESS) => read_record(&file).map(Some),
        Err(error) => Err(error.into()),
        Ok(()) => {
            // Another prober may have been first, and a reader may lack the right.
            let _ = fs::remove_file(path);
            Ok(None)
        }
    }
}

fn read_record(file: &File) -> io::Result<Vec<u8>> {
    let mut record = vec![0; MAX_RECORD_BYTES];
    let length = file.read_at(&mut record, 0)?;
    record.truncate(length);
    Ok(record)
}
