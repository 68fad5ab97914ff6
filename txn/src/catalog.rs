//! Opening and closing a catalog.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use skep_storage::{Host, sync_directories};
use skep_types::{Clock, Error, Result};

use crate::commit::Queued;
use crate::connections::{Connections, Durability, Location, write_over_tail};
use crate::pins::Pins;
use crate::reading::DefinitionCache;
use crate::sessions::Session;
use crate::{schema, tombstones};

/// A handle on a warehouse's catalog. Clones share one session.
///
/// It is inert in a forked child: every call fails, and dropping it does nothing.
#[derive(Clone)]
pub struct Catalog(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub connections: Connections,
    pub session: Session,
    pub clock: Arc<dyn Clock>,
    pub pins: Mutex<Pins>,
    pub definitions: Mutex<DefinitionCache>,
    pub commit_queue: Mutex<Vec<Queued>>,
}

impl Catalog {
    /// Opens the catalog in `directory` of `host`. If `writable`, a missing one is made.
    pub fn open(
        host: &Arc<dyn Host>,
        directory: &Path,
        writable: bool,
        clock: Arc<dyn Clock>,
    ) -> Result<Self> {
        let path = directory.join("catalog.db");
        let missing = || {
            let warehouse = directory.parent().unwrap_or(directory).display();
            Error::NotFound(format!(
                "there is no warehouse at `{warehouse}`; open it for writing to make one"
            ))
        };
        if writable {
            host.create_dir(directory)?;
        } else if host.stat(&path)?.is_none() {
            return Err(missing());
        }
        let connections = Connections::new(Location::File { host: host.clone(), path, writable });
        if !connections.read(schema::exists)? {
            if !writable {
                return Err(missing());
            }
            // The directories are synced first, so that whoever finds the tables can rely on them.
            sync_directories(&**host, Path::new("/"), [directory])?;
            connections.write(Durability::Synced, schema::create)?;
        } else if writable {
            connections.settle_if_in_use()?;
            if !connections.read(tombstones::exists)? {
                connections.write(Durability::Unsynced, tombstones::create)?;
            }
        }
        let session = Session::among(host.join(&directory.join("sessions"), writable)?);
        Ok(Self::new(connections, session, clock))
    }

    /// A new catalog that lives in memory.
    pub fn in_memory(clock: Arc<dyn Clock>) -> Result<Self> {
        let connections = Connections::new(Location::Memory);
        connections.write(Durability::Synced, schema::create)?;
        Ok(Self::new(connections, Session::alone(), clock))
    }

    fn new(connections: Connections, session: Session, clock: Arc<dyn Clock>) -> Self {
        Self(Arc::new(Shared {
            connections,
            session,
            clock,
            pins: Mutex::default(),
            definitions: Mutex::default(),
            commit_queue: Mutex::default(),
        }))
    }

    /// Lets go of the catalog's files. Pins that are still held stay valid.
    pub fn close(&self) {
        self.0.connections.close();
    }

    /// Decides every commit whose outcome is unknown: after this, one that cannot be seen never will
    /// be, and one that can is durable.
    pub fn settle(&self) -> Result<()> {
        self.0.connections.write(Durability::Synced, write_over_tail)
    }

    /// Fails in a process that was forked from the one that opened the catalog.
    pub fn check_process(&self) -> Result<()> {
        self.0.connections.check_process()
    }

    /// Whether cleaners can see this handle's pins. They cannot if it may not write to the warehouse.
    pub fn can_pin(&self) -> bool {
        self.0.session.can_pin()
    }

    /// How many synced transactions this handle has made.
    pub fn syncs(&self) -> u64 {
        self.0.connections.syncs()
    }

    /// About how many instructions SQLite has run for this handle: a few for each row that it visits.
    pub fn steps(&self) -> u64 {
        self.0.connections.steps()
    }

    /// The clock that dates commits.
    pub fn clock(&self) -> &dyn Clock {
        &*self.0.clock
    }

    pub(crate) fn now_micros(&self) -> i64 {
        self.0.clock.now().timestamp_micros()
    }
}
