//! One process's way to the simulated disk, and to the other processes.

use std::hash::Hash;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use skep_types::{Clock, IoContext, Result};

use super::locks::Owner;
use super::tree::{self, NodeId};
use super::{Ending, Operation, SimulatedDisk, State, vfs};
use crate::local::{unless_missing, whether_removed};
use crate::{Entry, Host, Lock, ReadFile, Roster, SessionId, SqliteFile, Storage, WriteFile};

/// A process on a [`SimulatedDisk`]. Give it to a warehouse as its storage.
#[derive(Debug)]
pub struct SimulatedProcess {
    pub(super) disk: SimulatedDisk,
    id: u32,
    may_register: bool,
    this: Weak<Self>,
}

impl SimulatedProcess {
    pub(super) fn start(disk: &SimulatedDisk, may_register: bool) -> Arc<Self> {
        let mut state = disk.state.lock();
        state.last_process += 1;
        let id = state.last_process;
        state.alive.insert(id);
        Arc::new_cyclic(|this| Self { disk: disk.clone(), id, may_register, this: this.clone() })
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Ends it as SIGKILL would: its locks go, what it wrote stays as it is, and all its calls fail.
    pub fn kill(&self) {
        self.disk.state.lock().kill(self.id);
    }

    /// Whether it has been spared by [`kill`](Self::kill) and by power cuts.
    pub fn is_alive(&self) -> bool {
        self.disk.state.lock().alive.contains(&self.id)
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a process is only ever in an Arc")
    }

    pub(super) fn step<T>(
        &self,
        operation: Operation,
        path: &Path,
        effect: impl FnOnce(&mut State, Ending) -> io::Result<T>,
    ) -> io::Result<T> {
        self.disk.step(self.id, operation, path, effect)
    }

    fn look<T>(
        &self,
        path: &Path,
        look: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        self.step(Operation::Read, path, |state, _| look(state))
    }

    fn make<T>(&self, path: &Path, make: impl FnOnce(&mut State) -> io::Result<T>) -> Result<T> {
        self.step(Operation::Create, path, |state, _| make(state)).while_trying("create", path)
    }

    fn remove(&self, path: &Path, as_directory: bool) -> io::Result<()> {
        self.step(Operation::Remove, path, |state, _| state.tree.remove(path, as_directory))
    }

    fn sync(&self, path: &Path, find: impl FnOnce(&State) -> io::Result<NodeId>) -> Result<()> {
        let synced = self.step(Operation::Sync, path, |state, ending| {
            let id = find(state)?;
            match ending {
                Ending::Error => state.tree.file(id)?.fail_to_sync(&mut state.random),
                Ending::Well | Ending::Death => state.tree.file(id)?.sync(),
            }
            Ok(())
        });
        synced.while_trying("sync", path)
    }

    fn opened(&self, path: &Path, id: NodeId, size: usize) -> OpenFile {
        OpenFile { process: self.shared(), path: path.into(), id, size }
    }
}

impl Storage for SimulatedProcess {
    fn open(&self, path: &Path) -> Result<Arc<dyn ReadFile>> {
        let opened = self.look(path, |state| {
            let id = state.tree.find(path)?;
            Ok(self.opened(path, id, state.tree.file(id)?.bytes().len()))
        });
        Ok(Arc::new(opened.while_trying("open", path)?))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn WriteFile>> {
        let id = self
            .make(path, |state| state.check_room().and_then(|()| state.tree.create(path, None)))?;
        Ok(Box::new(self.opened(path, id, 0)))
    }

    fn create_dir(&self, path: &Path) -> Result<()> {
        self.make(path, |state| {
            if state.tree.find(path).is_err() {
                state.check_room()?;
            }
            state.tree.create_dir(path).map(drop)
        })
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let entry = self.look(path, |state| Ok(state.tree.entry(&name, state.tree.find(path)?)));
        unless_missing(entry).while_trying("inspect", path)
    }

    fn list(&self, path: &Path) -> Result<Vec<Entry>> {
        let entries = unless_missing(self.look(path, |state| state.tree.list(path)));
        Ok(entries.while_trying("list", path)?.unwrap_or_default())
    }

    fn remove_file(&self, path: &Path) -> Result<()> {
        unless_missing(self.remove(path, false)).map(drop).while_trying("remove", path)
    }

    fn remove_empty_dir(&self, path: &Path) -> Result<bool> {
        whether_removed(self.remove(path, true)).while_trying("remove", path)
    }

    fn sync_dir(&self, path: &Path) -> Result<()> {
        self.step(Operation::Sync, path, |state, _| state.tree.sync_dir(path))
            .while_trying("sync", path)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.make(to, |state| {
            let id = state.tree.find(from)?;
            state.tree.file(id)?;
            state.check_room()?;
            state.tree.create(to, Some(id)).map(drop)
        })
    }

    fn free_bytes(&self, path: &Path) -> Result<Option<u64>> {
        self.look(path, |state| Ok(state.is_full.then_some(0))).while_trying("inspect", path)
    }

    fn host(&self) -> Arc<dyn Host> {
        self.shared()
    }
}

impl Host for SimulatedProcess {
    fn clock(&self) -> Arc<dyn Clock> {
        self.disk.clock.clone()
    }

    fn random(&self) -> u64 {
        self.disk.state.lock().random.bits()
    }

    fn canonical(&self, path: &Path) -> Result<PathBuf> {
        let parts = self.look(path, |state| state.tree.find(path).and_then(|_| tree::parts(path)));
        Ok(["/"].into_iter().chain(parts.while_trying("resolve", path)?).collect())
    }

    /// They are real, as nothing depends on what becomes of them.
    fn scratch_directory(&self, _: PathBuf) -> PathBuf {
        std::env::temp_dir()
    }

    fn sync_file(&self, path: &Path) -> Result<()> {
        self.sync(path, |state| state.tree.find(path))
    }

    fn rename(&self, from: &Path, to: &Path, replaces: bool) -> Result<()> {
        self.make(to, |state| state.tree.rename(from, to, replaces))
    }

    fn remove_tree(&self, path: &Path) -> Result<()> {
        for entry in self.list(path)? {
            let path = path.join(entry.name);
            if entry.is_dir { self.remove_tree(&path)? } else { self.remove_file(&path)? }
        }
        self.remove(path, true).while_trying("remove", path)
    }

    fn try_lock(&self, directory: &Path, is_exclusive: bool) -> Result<Option<Lock>> {
        let owner = self.step(Operation::Coordinate, directory, |state, ending| {
            let (key, owner) = ((state.tree.find(directory)?, 0), state.locks.new_owner(self.id));
            Ok((ending == Ending::Well && state.locks.take(key, owner, is_exclusive))
                .then_some(owner))
        });
        let held = |owner| Box::new(Held { disk: self.disk.clone(), owner }) as Lock;
        Ok(owner.while_trying("lock", directory)?.map(held))
    }

    fn sqlite_file(&self, path: &Path) -> SqliteFile {
        vfs::sqlite_file(&self.shared(), path)
    }

    fn join(&self, directory: &Path, must_register: bool) -> Result<Box<dyn Roster>> {
        let id = SessionId::new(self.id, self.random());
        let session = Session { process: self.shared(), directory: directory.into(), id };
        session.coordinate(|state| match (self.may_register, must_register) {
            (true, _) => state
                .check_room()
                .map(|()| _ = state.sessions.insert(id, (directory.into(), Vec::new()))),
            (false, true) => Err(ErrorKind::PermissionDenied.into()),
            (false, false) => Ok(()),
        })?;
        Ok(Box::new(session))
    }
}

#[derive(Debug)]
struct OpenFile {
    process: Arc<SimulatedProcess>,
    path: PathBuf,
    id: NodeId,
    size: usize,
}

impl ReadFile for OpenFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size_bytes(&self) -> u64 {
        self.size as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let read = self.process.look(&self.path, |state| {
            let bytes = state.tree.file(self.id)?.bytes();
            bytes.get(offset as usize..).unwrap_or_default().read_exact(buffer)
        });
        read.while_trying("read", &self.path)
    }
}

impl WriteFile for OpenFile {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.process.step(Operation::Write, &self.path, |state, ending| {
            bytes.hash(&mut state.digest);
            state.write(self.id, self.size, bytes, ending)
        });
        self.size += bytes.len();
        written.while_trying("write", &self.path)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.process.sync(&self.path, |_| Ok(self.id))
    }
}

struct Held {
    disk: SimulatedDisk,
    owner: Owner,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.disk.state.lock().locks.release(|_, owner| owner == self.owner);
    }
}

struct Session {
    process: Arc<SimulatedProcess>,
    directory: PathBuf,
    id: SessionId,
}

impl Session {
    fn coordinate<T>(&self, effect: impl FnOnce(&mut State) -> io::Result<T>) -> Result<T> {
        let done =
            self.process.step(Operation::Coordinate, &self.directory, |state, _| effect(state));
        done.while_trying("use", &self.directory)
    }
}

impl Roster for Session {
    fn id(&self) -> SessionId {
        self.id
    }

    fn is_registered(&self) -> bool {
        self.process.may_register
    }

    fn publish(&self, record: &[u8]) -> Result<()> {
        self.coordinate(|state| {
            state.sessions.entry(self.id).and_modify(|session| session.1 = record.into());
            Ok(())
        })
    }

    fn probe(&self, id: SessionId) -> Result<Option<Vec<u8>>> {
        self.coordinate(|state| Ok(state.sessions.get(&id).map(|(_, record)| record.clone())))
    }

    fn others(&self) -> Result<Vec<SessionId>> {
        self.coordinate(|state| {
            let here = state.sessions.iter().filter(|(_, session)| session.0 == self.directory);
            Ok(here.map(|(id, _)| *id).filter(|id| *id != self.id).collect())
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.process.disk.state.lock().sessions.remove(&self.id);
    }
}
