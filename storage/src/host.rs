//! What a process needs of its machine besides a place for tables' files.

use std::any::Any;
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_types::{Clock, Result};

use crate::Storage;

/// The machine that a process runs on: its own disk, which holds the catalog, and the means by which
/// its processes know of each other.
pub trait Host: Storage {
    /// Its time.
    fn clock(&self) -> Arc<dyn Clock>;

    /// 64 bits that no other call is likely to give, in any process.
    fn random(&self) -> u64;

    /// The absolute path, free of links, of something that exists.
    fn canonical(&self, path: &Path) -> Result<PathBuf>;

    /// Where [`ScratchFile`](crate::ScratchFile)s go that belong in `wanted`.
    fn scratch_directory(&self, wanted: PathBuf) -> PathBuf;

    /// Makes the contents of a file durable, whoever wrote them.
    fn sync_file(&self, path: &Path) -> Result<()>;

    /// Moves a file or a directory in one step. It takes the place of an empty directory and, if it
    /// `replaces`, the place and the permissions of a file.
    fn rename(&self, from: &Path, to: &Path, replaces: bool) -> Result<()>;

    /// Removes a directory with all that is in it, following no link.
    fn remove_tree(&self, path: &Path) -> Result<()>;

    /// Locks a directory, unless that would have to wait.
    fn try_lock(&self, directory: &Path, is_exclusive: bool) -> Result<Option<Lock>>;

    /// How SQLite reaches the database at `path`.
    fn sqlite_file(&self, path: &Path) -> SqliteFile;

    /// Starts a session among those of `directory`. Unless it `must_register`, one that may not write
    /// there starts all the same, unseen by the others.
    fn join(&self, directory: &Path, must_register: bool) -> Result<Box<dyn Roster>>;
}

/// A lock, which is held until this is dropped or its process dies.
pub type Lock = Box<dyn Any + Send>;

/// The arguments with which SQLite opens a database.
#[derive(Clone, Debug)]
pub struct SqliteFile {
    /// The name of its file.
    pub path: PathBuf,
    /// The VFS that understands that name, unless it is the system's.
    pub vfs: Option<&'static CStr>,
}

/// One opening of a warehouse: the process id in the low 32 bits, and random bits above.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub i64);

impl SessionId {
    pub(crate) fn new(process: u32, random: u64) -> Self {
        Self((random >> 33 << 32 | u64::from(process)) as i64)
    }

    /// The process that it is in.
    pub fn process(self) -> u32 {
        self.0 as u32
    }
}

/// The most that a session can tell the others.
pub const MAX_RECORD_BYTES: usize = 4096;

/// The live sessions of a warehouse, as one of them sees them. Dropping it ends that session.
///
/// A session that was once reported dead never acts again. None of this needs to survive a power cut.
pub trait Roster: Send + Sync {
    /// This session.
    fn id(&self) -> SessionId;

    /// Whether the others can see this session.
    fn is_registered(&self) -> bool;

    /// Writes over the start of this session's record, which is empty at first and at most
    /// [`MAX_RECORD_BYTES`] long. The others see that once this returns, and may see part of it before.
    fn publish(&self, record: &[u8]) -> Result<()>;

    /// The record of another session, unless that has ended or died.
    fn probe(&self, id: SessionId) -> Result<Option<Vec<u8>>>;

    /// The other sessions that may be alive.
    fn others(&self) -> Result<Vec<SessionId>>;
}
