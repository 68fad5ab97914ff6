//! SQLite's files on the simulated disk, with the locks and the shared memory of its Unix VFS.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use rusqlite::ffi::{SQLITE_LOCK_NONE, SQLITE_LOCK_RESERVED, SQLITE_LOCK_SHARED};

use super::locks::Owner;
use super::tree::NodeId;
use super::{Ending, Operation, SimulatedProcess, State};

/// The locks below this one are those of the log's index.
const INDEX_IN_USE: u8 = 8;
const SHARED: u8 = 9;
const RESERVED: u8 = 10;
const PENDING: u8 = 11;

/// The regions of a log's index. None moves or goes while a connection holds this.
pub(super) type SharedMemory = Mutex<Vec<Box<[AtomicU64]>>>;

pub(super) struct DatabaseFile {
    process: Arc<SimulatedProcess>,
    path: PathBuf,
    id: NodeId,
    owner: Owner,
    /// The first sync of a log or a journal syncs its directory too.
    must_sync_name: bool,
    index: Option<Arc<SharedMemory>>,
}

fn directory(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl DatabaseFile {
    pub fn open(
        process: Arc<SimulatedProcess>,
        path: PathBuf,
        may_create: bool,
        is_log: bool,
    ) -> io::Result<Self> {
        let operation = if may_create { Operation::Create } else { Operation::Read };
        let (id, owner) = process.step(operation, &path, |state, _| {
            state.tree.find(directory(&path))?;
            let id = match state.tree.find(&path) {
                Err(_) if may_create => {
                    state.check_room().and_then(|()| state.tree.create(&path, None))
                }
                found => found,
            }?;
            state.tree.file(id)?.retries_failed_syncs = true;
            Ok((id, state.locks.new_owner(process.id())))
        })?;
        Ok(Self { process, path, id, owner, must_sync_name: may_create && is_log, index: None })
    }

    fn step<T>(
        &self,
        operation: Operation,
        effect: impl FnOnce(&mut State, Ending) -> io::Result<T>,
    ) -> io::Result<T> {
        self.process.step(operation, &self.path, effect)
    }

    /// What lies past the end reads as zeros, and is an `UnexpectedEof`.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> io::Result<()> {
        self.step(Operation::Read, |state, _| {
            let rest = state.tree.file(self.id)?.bytes().get(offset..).unwrap_or_default();
            let (found, missing) = buffer.split_at_mut(rest.len().min(buffer.len()));
            found.copy_from_slice(&rest[..found.len()]);
            missing.fill(0);
            if missing.is_empty() { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
        })
    }

    pub fn size(&self) -> io::Result<usize> {
        self.step(Operation::Read, |state, _| Ok(state.tree.file(self.id)?.bytes().len()))
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.step(Operation::Write, |state, ending| state.write(self.id, offset, bytes, ending))
    }

    pub fn resize(&self, size: usize) -> io::Result<()> {
        self.step(Operation::Write, |state, _| {
            state.tree.file(self.id).map(|file| file.resize(size))
        })
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.step(Operation::Sync, |state, _| state.tree.file(self.id).map(|file| file.sync()))?;
        if std::mem::take(&mut self.must_sync_name) {
            let directory = directory(&self.path);
            // The Unix VFS takes no notice if this fails, though it does not outlive its process.
            let _ = self
                .process
                .step(Operation::Sync, directory, |state, _| state.tree.sync_dir(directory));
            return self.locking(|_| true);
        }
        Ok(())
    }

    /// Tasks pause here, but no fault strikes. A refusal is a `WouldBlock`.
    fn locking(&self, take: impl FnOnce(&mut State) -> bool) -> io::Result<()> {
        self.process.disk.between_tasks(self.owner.process, |state| {
            if take(state) { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
        })
    }

    fn release(&self, slots: Range<u8>) {
        let mut state = self.process.disk.state.lock();
        state.locks.release(|(_, slot), owner| owner == self.owner && slots.contains(&slot));
    }

    pub fn lock(&self, level: i32) -> io::Result<()> {
        let (id, owner) = (self.id, self.owner);
        self.locking(|State { locks, .. }| match level {
            SQLITE_LOCK_SHARED => {
                locks.is_free((id, PENDING), owner, false) && locks.take((id, SHARED), owner, false)
            }
            SQLITE_LOCK_RESERVED => locks.take((id, RESERVED), owner, true),
            _ => locks.take((id, PENDING), owner, true) && locks.take((id, SHARED), owner, true),
        })
    }

    pub fn unlock(&self, level: i32) {
        self.release(SHARED..PENDING + 1);
        let mut state = self.process.disk.state.lock();
        if level != SQLITE_LOCK_NONE && state.alive.contains(&self.owner.process) {
            state.locks.take((self.id, SHARED), self.owner, false);
        }
    }

    pub fn is_reserved(&self) -> bool {
        !self.process.disk.state.lock().locks.is_free((self.id, RESERVED), self.owner, false)
    }

    /// Takes all of the index's locks in `slots`, or none.
    pub fn lock_index(&self, mut slots: Range<u8>, is_exclusive: bool) -> io::Result<()> {
        let (id, owner) = (self.id, self.owner);
        self.locking(|State { locks, .. }| {
            slots.clone().all(|slot| locks.is_free((id, slot), owner, is_exclusive))
                && slots.all(|slot| locks.take((id, slot), owner, is_exclusive))
        })
    }

    pub fn unlock_index(&self, slots: Range<u8>) {
        self.release(slots);
    }

    /// The start of a region of the index, which stays until [`unmap_index`](Self::unmap_index). The
    /// first to map the index finds it empty, and so recovers the log.
    pub fn map_index(
        &mut self,
        region: usize,
        size: usize,
        extend: bool,
    ) -> io::Result<Option<*mut u8>> {
        let (key, owner) = ((self.id, INDEX_IN_USE), self.owner);
        if self.index.is_none() {
            self.index = Some(self.process.disk.between_tasks(owner.process, |state| {
                if state.locks.is_free(key, owner, true) {
                    state.log_indexes.remove(&self.id);
                }
                state.locks.take(key, owner, false);
                Ok(state.log_indexes.entry(self.id).or_default().clone())
            })?);
        }
        Ok(self.index.as_ref().and_then(|index| {
            let mut regions = index.lock();
            while extend && regions.len() <= region {
                regions.push((0..size.div_ceil(8)).map(|_| AtomicU64::new(0)).collect());
            }
            regions.get(region).map(|region| region.as_ptr().cast_mut().cast())
        }))
    }

    pub fn unmap_index(&mut self) {
        self.index = None;
        self.release(0..INDEX_IN_USE + 1);
    }
}

impl Drop for DatabaseFile {
    fn drop(&mut self) {
        self.release(0..PENDING + 1);
    }
}
