//! The machine that this process really runs on.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_types::{Clock, IoContext, Result, SystemClock};

use super::roster::LockFiles;
use crate::{Host, LocalStorage, Lock, Roster, SessionId, SqliteFile};

impl Host for LocalStorage {
    fn clock(&self) -> Arc<dyn Clock> {
        Arc::new(SystemClock)
    }

    fn random(&self) -> u64 {
        // A forked child has its parent's keys.
        RandomState::new().hash_one(std::process::id())
    }

    fn canonical(&self, path: &Path) -> Result<PathBuf> {
        path.canonicalize().while_trying("resolve", path)
    }

    fn scratch_directory(&self, wanted: PathBuf) -> PathBuf {
        wanted
    }

    fn sync_file(&self, path: &Path) -> Result<()> {
        File::open(path).and_then(|file| file.sync_data()).while_trying("sync", path)
    }

    fn rename(&self, from: &Path, to: &Path, replaces: bool) -> Result<()> {
        rename(from, to, replaces).while_trying("write", to)
    }

    fn remove_tree(&self, path: &Path) -> Result<()> {
        fs::remove_dir_all(path).while_trying("remove", path)
    }

    fn try_lock(&self, directory: &Path, is_exclusive: bool) -> Result<Option<Lock>> {
        let opened = File::open(directory).while_trying("lock", directory)?;
        match if is_exclusive { opened.try_lock() } else { opened.try_lock_shared() } {
            Ok(()) => Ok(Some(Box::new(Locked(opened)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).while_trying("lock", directory),
        }
    }

    fn sqlite_file(&self, path: &Path) -> SqliteFile {
        SqliteFile { path: path.into(), vfs: None }
    }

    fn join(&self, directory: &Path, must_register: bool) -> Result<Box<dyn Roster>> {
        let id = SessionId::new(std::process::id(), self.random());
        Ok(Box::new(LockFiles::join(directory, id, must_register)?))
    }
}

fn rename(from: &Path, to: &Path, replaces: bool) -> io::Result<()> {
    if replaces {
        fs::set_permissions(from, fs::metadata(to)?.permissions())?;
    } else if from.is_file() {
        // Unlike a rename, a link does not replace a file that has appeared meanwhile.
        match fs::hard_link(from, to) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists && !to.exists() => {}
            linked => return linked.and_then(|()| fs::remove_file(from)),
        }
    }
    fs::rename(from, to)
}

struct Locked(File);

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing is not enough, since a child that was forked meanwhile has the descriptor too.
        let _ = self.0.unlock();
    }
}
