//! Hands SQLite's calls on to [`DatabaseFile`]. This file only turns pointers into references.
//!
//! Safety: SQLite alone calls these functions, under the contract of `sqlite3_vfs` and
//! `sqlite3_io_methods`. A name is a C string. A buffer has the length that comes with it. A file has
//! `szOsFile` aligned bytes, gets other calls only between a successful `xOpen` and its one `xClose`,
//! and gets one call at a time.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Once, Weak};
use std::{ptr, slice};

use parking_lot::Mutex;
use rusqlite::ffi::*;

use super::SimulatedProcess;
use super::database::DatabaseFile;
use super::task::{Progress, pause};
use crate::{SqliteFile, Storage};

const NAME: &CStr = c"skep-simulated";

/// By address, which a weak reference keeps from being used again. A name is `/ADDRESS/PATH`.
static PROCESSES: Mutex<BTreeMap<usize, Weak<SimulatedProcess>>> = Mutex::new(BTreeMap::new());

pub(super) fn sqlite_file(process: &Arc<SimulatedProcess>, path: &Path) -> SqliteFile {
    static REGISTER: Once = Once::new();
    // SAFETY: the system's VFS exists and is only copied. Those of its functions that are kept, for
    // time, randomness and libraries, ignore the VFS that they are given. The copy is never freed.
    REGISTER.call_once(|| unsafe {
        let vfs = sqlite3_vfs {
            szOsFile: size_of::<Handle>() as c_int,
            zName: NAME.as_ptr(),
            xOpen: Some(open),
            xDelete: Some(delete),
            xAccess: Some(access),
            xFullPathname: Some(full_name),
            xSleep: Some(sleep),
            ..*sqlite3_vfs_find(ptr::null())
        };
        sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0);
    });
    let (mut processes, address) = (PROCESSES.lock(), Arc::as_ptr(process).addr());
    processes.retain(|_, process| process.strong_count() > 0);
    processes.insert(address, Arc::downgrade(process));
    SqliteFile { path: format!("/{address}/{}", path.display()).into(), vfs: Some(NAME) }
}

/// The process and the path in a name, which is null or a C string.
unsafe fn locate(name: *const c_char) -> io::Result<(Arc<SimulatedProcess>, PathBuf)> {
    // SAFETY: as required.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    let located = || {
        let (address, path) = name?.to_str().ok()?.strip_prefix('/')?.split_once('/')?;
        Some((PROCESSES.lock().get(&address.parse().ok()?)?.upgrade()?, path.into()))
    };
    located().ok_or(ErrorKind::NotFound.into())
}

fn code(result: io::Result<()>, failure: c_int) -> c_int {
    match result.map_err(|error| error.kind()) {
        Ok(()) => SQLITE_OK,
        Err(ErrorKind::StorageFull) => SQLITE_FULL,
        Err(ErrorKind::WouldBlock) => SQLITE_BUSY,
        Err(ErrorKind::UnexpectedEof) => SQLITE_IOERR_SHORT_READ,
        Err(_) => failure,
    }
}

#[repr(C)]
struct Handle {
    base: sqlite3_file,
    file: DatabaseFile,
}

/// The file behind a handle that is open, for the length of one call.
unsafe fn file<'a>(handle: *mut sqlite3_file) -> &'a mut DatabaseFile {
    // SAFETY: `open` wrote a `Handle` there, and no other call is using it.
    unsafe { &mut (*handle.cast::<Handle>()).file }
}

/// Declares functions for SQLite to call, whose bodies rely on nothing but the contract above.
macro_rules! callbacks {
    ($(fn $name:ident($($parameter:tt: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        unsafe extern "C" fn $name($($parameter: $type),*) $(-> $result)? {
            // SAFETY: see the top of this file.
            unsafe { $body }
        }
    )*};
}

type File = *mut sqlite3_file;
type Vfs = *mut sqlite3_vfs;

callbacks! {
    fn open(_: Vfs, name: *const c_char, handle: File, flags: c_int, granted: *mut c_int) -> c_int {
        (*handle).pMethods = ptr::null();
        let (may_create, is_log) = (flags & SQLITE_OPEN_CREATE != 0, flags & SQLITE_OPEN_MAIN_DB == 0);
        let opened = locate(name)
            .and_then(|(process, path)| DatabaseFile::open(process, path, may_create, is_log));
        let Ok(file) = opened else { return SQLITE_CANTOPEN };
        handle.cast::<Handle>().write(Handle { base: sqlite3_file { pMethods: &METHODS }, file });
        if !granted.is_null() {
            *granted = flags;
        }
        SQLITE_OK
    }

    fn delete(_: Vfs, name: *const c_char, syncs: c_int) -> c_int {
        let deleted = locate(name).and_then(|(process, path)| {
            let directory = path.parent().filter(|_| syncs != 0);
            process
                .remove_file(&path)
                .and_then(|()| directory.map_or(Ok(()), |directory| process.sync_dir(directory)))
                .map_err(io::Error::other)
        });
        code(deleted, SQLITE_IOERR_DELETE)
    }

    fn access(_: Vfs, name: *const c_char, _: c_int, exists: *mut c_int) -> c_int {
        let entry = locate(name).and_then(|(process, path)| process.stat(&path).map_err(io::Error::other));
        // To the Unix VFS too, an empty file is none.
        let answer = entry.map(|entry| *exists = entry.is_some_and(|entry| entry.size_bytes > 0).into());
        code(answer, SQLITE_IOERR_ACCESS)
    }

    fn full_name(_: Vfs, name: *const c_char, room: c_int, full: *mut c_char) -> c_int {
        let length = CStr::from_ptr(name).count_bytes() + 1;
        if length > room as usize {
            return SQLITE_CANTOPEN;
        }
        ptr::copy(name, full, length);
        SQLITE_OK
    }

    fn close(handle: File) -> c_int {
        handle.cast::<Handle>().drop_in_place();
        SQLITE_OK
    }

    fn read(handle: File, buffer: *mut c_void, length: c_int, offset: i64) -> c_int {
        // The buffer may not be initialized.
        buffer.write_bytes(0, length as usize);
        let buffer = slice::from_raw_parts_mut(buffer.cast(), length as usize);
        code(file(handle).read(offset as usize, buffer), SQLITE_IOERR_READ)
    }

    fn write(handle: File, bytes: *const c_void, length: c_int, offset: i64) -> c_int {
        let bytes = slice::from_raw_parts(bytes.cast(), length as usize);
        code(file(handle).write(offset as usize, bytes), SQLITE_IOERR_WRITE)
    }

    fn truncate(handle: File, size: i64) -> c_int {
        code(file(handle).resize(size as usize), SQLITE_IOERR_TRUNCATE)
    }

    fn sync(handle: File, _: c_int) -> c_int {
        code(file(handle).sync(), SQLITE_IOERR_FSYNC)
    }

    fn size(handle: File, size: *mut i64) -> c_int {
        code(file(handle).size().map(|found| *size = found as i64), SQLITE_IOERR_FSTAT)
    }

    fn lock(handle: File, level: c_int) -> c_int {
        code(file(handle).lock(level), SQLITE_IOERR_LOCK)
    }

    fn unlock(handle: File, level: c_int) -> c_int {
        file(handle).unlock(level);
        SQLITE_OK
    }

    fn is_reserved(handle: File, answer: *mut c_int) -> c_int {
        *answer = file(handle).is_reserved().into();
        SQLITE_OK
    }

    fn map_index(handle: File, region: c_int, size: c_int, extend: c_int, start: *mut *mut c_void) -> c_int {
        *start = ptr::null_mut();
        let mapped = file(handle).map_index(region as usize, size as usize, extend != 0);
        code(mapped.map(|found| *start = found.unwrap_or_default().cast()), SQLITE_IOERR_SHMMAP)
    }

    fn lock_index(handle: File, first: c_int, count: c_int, flags: c_int) -> c_int {
        let slots = first as u8..(first + count) as u8;
        if flags & SQLITE_SHM_UNLOCK != 0 {
            file(handle).unlock_index(slots);
            return SQLITE_OK;
        }
        code(file(handle).lock_index(slots, flags & SQLITE_SHM_EXCLUSIVE != 0), SQLITE_IOERR_SHMLOCK)
    }

    fn unmap_index(handle: File, _: c_int) -> c_int {
        file(handle).unmap_index();
        SQLITE_OK
    }
}

extern "C" fn sleep(_: Vfs, micros: c_int) -> c_int {
    // SQLite gives up after a number of ever longer sleeps, so their lengths must count.
    (0..=micros / 250).for_each(|_| pause(Progress::Waiting));
    micros
}

extern "C" fn control(_: File, _: c_int, _: *mut c_void) -> c_int {
    SQLITE_NOTFOUND
}

extern "C" fn sector_size(_: File) -> c_int {
    4096
}

extern "C" fn characteristics(_: File) -> c_int {
    SQLITE_IOCAP_POWERSAFE_OVERWRITE
}

extern "C" fn barrier(_: File) {
    fence(Ordering::SeqCst);
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(sync),
    xFileSize: Some(size),
    xLock: Some(lock),
    xUnlock: Some(unlock),
    xCheckReservedLock: Some(is_reserved),
    xFileControl: Some(control),
    xSectorSize: Some(sector_size),
    xDeviceCharacteristics: Some(characteristics),
    xShmMap: Some(map_index),
    xShmLock: Some(lock_index),
    xShmBarrier: Some(barrier),
    xShmUnmap: Some(unmap_index),
    xFetch: None,
    xUnfetch: None,
};
