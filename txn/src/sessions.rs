//! Who has the warehouse open, and the oldest snapshot that each one holds.
//!
//! Each open warehouse locks a file of its own in `_skep/sessions`, so the system reports its death
//! at once. The locks are POSIX record locks, which a forked child does not inherit.
//!
//! Invariant: a process never opens the file of a session of its own, because closing any
//! descriptor of a file drops the process's lock on it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use skep_types::{IoContext, Result, Revision, Version};

/// The process id in the low 32 bits, and random bits above.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionId(pub i64);

impl SessionId {
    pub fn process(self) -> u32 {
        self.0 as u32
    }
}

/// Nothing at or after this revision, or this version, may be cleaned.
pub(crate) type Oldest = (Revision, Version);
pub(crate) const NO_PIN: Oldest = (Revision(u64::MAX), Version(u64::MAX));

/// The files of the sessions that this process, or one that it was forked from, has open.
static OWN_FILES: Mutex<BTreeMap<SessionId, Arc<File>>> = Mutex::new(BTreeMap::new());

fn own_files<T>(work: impl FnOnce(&mut BTreeMap<SessionId, Arc<File>>) -> T) -> T {
    crate::connections::without_fork(|| {
        work(&mut OWN_FILES.lock().unwrap_or_else(PoisonError::into_inner))
    })
}

pub(crate) struct Session {
    pub id: SessionId,
    directory: Option<PathBuf>,
    /// Absent in memory, and for a reader that may not write to the warehouse.
    file: Option<Arc<File>>,
}

impl Session {
    pub fn start(directory: Option<PathBuf>, must_register: bool) -> Result<Self> {
        let random = RandomState::new().hash_one(()) >> 33;
        let id = SessionId((random << 32 | u64::from(std::process::id())) as i64);
        let file = match &directory {
            None => None,
            Some(directory) => match register(directory, id) {
                Err(error)
                    if !must_register
                        && matches!(
                            error.kind(),
                            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
                        ) =>
                {
                    None
                }
                other => Some(other.while_trying("register in", directory)?),
            },
        };
        Ok(Self { id, directory, file })
    }

    /// Whether cleaners in other processes can see this session's pins.
    pub fn can_pin(&self) -> bool {
        self.file.is_some() || self.directory.is_none()
    }

    pub fn publish(&self, oldest: Oldest) -> Result<()> {
        match (&self.file, &self.directory) {
            (Some(file), Some(directory)) => {
                write_oldest(file, oldest).while_trying("write in", directory)
            }
            _ => Ok(()),
        }
    }

    pub fn is_alive(&self, id: SessionId) -> Result<bool> {
        match &self.directory {
            Some(directory) if id != self.id => {
                Ok(probe(directory, id).while_trying("read", directory)?.is_some())
            }
            _ => Ok(id == self.id),
        }
    }

    /// The other live sessions and their oldest pins.
    pub fn others(&self) -> Result<Vec<(SessionId, Oldest)>> {
        let Some(directory) = &self.directory else {
            return Ok(Vec::new());
        };
        let list = || {
            let mut live = Vec::new();
            for entry in fs::read_dir(directory)? {
                let id =
                    entry?.file_name().to_str().and_then(|name| name.parse().ok()).map(SessionId);
                if let Some(id) = id.filter(|id| *id != self.id) {
                    live.extend(probe(directory, id)?.map(|oldest| (id, oldest)));
                }
            }
            Ok(live)
        };
        list().while_trying("read", directory)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(directory) =
            self.directory.as_ref().filter(|_| self.id.process() == std::process::id())
        {
            // A file that stays is unlocked, and the next probe removes it.
            let _ = fs::remove_file(directory.join(self.id.0.to_string()));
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
    write_oldest(&file, NO_PIN)?;
    own_files(|files| files.insert(id, file.clone()));
    fs::rename(draft, directory.join(id.0.to_string()))?;
    Ok(file)
}

/// The oldest pin of a live session. Removes the file of a dead one.
fn probe(directory: &Path, id: SessionId) -> io::Result<Option<Oldest>> {
    if let Some(file) =
        own_files(|files| files.get(&id).cloned()).filter(|_| id.process() == std::process::id())
    {
        return read_oldest(&file).map(Some);
    }
    let path = directory.join(id.0.to_string());
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
        Err(Errno::AGAIN | Errno::ACCESS) => read_oldest(&file).map(Some),
        Err(error) => Err(error.into()),
        Ok(()) => {
            // Another prober may have been first, and a reader may lack the right.
            let _ = fs::remove_file(path);
            Ok(None)
        }
    }
}

fn write_oldest(file: &File, (revision, version): Oldest) -> io::Result<()> {
    let words = [revision.0, version.0, !revision.0, !version.0];
    file.write_all_at(words.map(u64::to_le_bytes).as_flattened(), 0)
}

/// A read may overlap a write. The complements show that, and doubt pins everything.
fn read_oldest(file: &File) -> io::Result<Oldest> {
    let mut words = [[0; 8]; 4];
    file.read_exact_at(words.as_flattened_mut(), 0)?;
    let [revision, version, not_revision, not_version] = words.map(u64::from_le_bytes);
    let whole = revision == !not_revision && version == !not_version;
    Ok(if whole { (Revision(revision), Version(version)) } else { Oldest::default() })
}
