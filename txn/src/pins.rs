//! Snapshots, and what they keep from being cleaned.
//!
//! Invariant: a reader holds everything from a lower bound on, reads the head, and only then narrows
//! its hold; a cleaner reads the head and then the holds. So a pin that the cleaner misses is no older
//! than the cleaner's head.

use std::collections::BTreeMap;
use std::sync::Arc;

use skep_types::{Error, Result, Revision, TableId, Version};

use crate::Catalog;
use crate::connections::Sql;
use crate::holds::{Hold, condense};
use crate::schema::damaged;
use crate::sessions::SessionId;

/// The catalog's counters.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Head {
    pub revision: Revision,
    pub version: Version,
    /// The last version that changed a database or a definition.
    pub defined: Version,
    pub time_micros: i64,
}

impl Head {
    pub fn read(sql: Sql<'_>) -> Result<Self> {
        let heads = sql.rows("SELECT revision, version, defined, time FROM head", (), |row| {
            Ok(Self {
                revision: Revision(row.get(0)?),
                version: Version(row.get(1)?),
                defined: Version(row.get(2)?),
                time_micros: row.get(3)?,
            })
        });
        heads?.pop().ok_or_else(|| damaged("it has no head"))
    }

    pub fn write(&self, sql: Sql<'_>) -> Result<()> {
        let params = (self.revision.0, self.version.0, self.defined.0, self.time_micros);
        sql.run("UPDATE head SET revision = ?, version = ?, defined = ?, time = ?", params)
            .map(drop)
    }
}

/// The pins of one session.
#[derive(Default)]
pub(crate) struct Pins {
    counts: BTreeMap<Hold, usize>,
    /// What other processes see, unless writing it failed.
    published: Option<Vec<Hold>>,
    newest_seen: (Revision, Version),
}

/// A snapshot: the rows of one version, in the files of one revision. Those files stay until it is
/// dropped; files that are made later do not.
pub struct Pin {
    catalog: Catalog,
    pub(crate) head: Head,
    hold: Hold,
}

impl Pin {
    /// The version whose rows it shows.
    pub fn version(&self) -> Version {
        self.hold.version
    }

    /// The revision whose files it reads.
    pub fn revision(&self) -> Revision {
        self.head.revision
    }

    /// The newest version that its files hold.
    pub fn newest_version(&self) -> Version {
        self.head.version
    }

    /// Whether its files also hold rows of later versions, which a reader must leave out.
    pub fn is_historical(&self) -> bool {
        self.version() < self.head.version
    }

    /// The same snapshot of one table, which keeps no other table's files.
    pub fn of_table(&self, table: TableId) -> Result<Arc<Self>> {
        debug_assert!(self.hold.reaches(table));
        self.catalog.check_process()?;
        self.catalog.hold(self.head, Hold { table: Some(table), ..self.hold }).map(Arc::new)
    }

    /// The same snapshot, which also keeps the files that later revisions add.
    pub fn with_later_files(&self) -> Result<Arc<Self>> {
        self.catalog.hold(self.head, Hold { open_ended: true, ..self.hold }).map(Arc::new)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.catalog.check_process().is_ok() {
            // A pin that stays published only delays cleaning.
            let _ = self.catalog.move_pin(Some(self.hold), None);
        }
    }
}

/// A snapshot that some process holds.
#[derive(Clone, Copy, Debug)]
pub struct PinHolder {
    /// The process.
    pub process: u32,
    /// The snapshot's revision.
    pub revision: Revision,
    /// The snapshot's version.
    pub version: Version,
}

impl Catalog {
    /// The newest version.
    pub fn version(&self) -> Result<Version> {
        Ok(self.0.connections.read(Head::read)?.version)
    }

    /// Pins the newest version. This costs no sync and takes no lock.
    pub fn pin(&self) -> Result<Arc<Pin>> {
        self.pin_version(None, false)
    }

    /// Pins an older version. Whether a table still has it is checked when the table is opened.
    pub fn pin_at(&self, version: Version) -> Result<Arc<Pin>> {
        self.pin_version(Some(version), false)
    }

    /// Pins version 0, and keeps every file that any version needs now or later.
    pub fn pin_all_history(&self) -> Result<Arc<Pin>> {
        self.pin_version(Some(Version(0)), true)
    }

    fn pin_version(&self, wanted: Option<Version>, open_ended: bool) -> Result<Arc<Pin>> {
        self.check_process()?;
        let (revision, seen) = self.0.pins.lock().newest_seen;
        let bound = Hold::onwards(revision, wanted.map_or(seen, |wanted| wanted.min(seen)));
        let mut pin = self.hold(Head::default(), bound)?;
        let head = self.0.connections.read(Head::read)?;
        let version = wanted.unwrap_or(head.version);
        if version > head.version {
            let newest = head.version;
            return Err(Error::NotFound(format!(
                "there is no version {version}; the newest is {newest}"
            )));
        }
        (pin.head, pin.hold) =
            (head, Hold { revision: head.revision, version, open_ended, table: None });
        self.move_pin(Some(bound), Some(pin.hold))?;
        Ok(Arc::new(pin))
    }

    fn hold(&self, head: Head, hold: Hold) -> Result<Pin> {
        let pin = Pin { catalog: self.clone(), head, hold };
        self.move_pin(None, Some(hold)).map(|()| pin)
    }

    fn move_pin(&self, from: Option<Hold>, to: Option<Hold>) -> Result<()> {
        let mut pins = self.0.pins.lock();
        let Pins { counts, published, newest_seen } = &mut *pins;
        let mut is_covered = published.is_some();
        if let Some(hold) = to {
            is_covered &= counts.contains_key(&hold.on_all_tables());
            *counts.entry(hold).or_default() += 1;
            *newest_seen = (newest_seen.0.max(hold.revision), newest_seen.1.max(hold.version));
        }
        if let Some(hold) = from {
            if let Some(count @ 2..) = counts.remove(&hold) {
                counts.insert(hold, count - 1);
            }
            is_covered &= counts.contains_key(&hold.on_all_tables());
        }
        if !is_covered {
            let holds = condense(counts.keys().copied());
            if published.take().as_ref() != Some(&holds) {
                self.0.session.publish(&holds)?;
            }
            *published = Some(holds);
        }
        Ok(())
    }

    /// The snapshots of a table in every process, this one included.
    pub fn pin_holders(&self, table: TableId) -> Result<Vec<PinHolder>> {
        let holds = self.holds()?.into_iter().filter(|(_, hold)| hold.reaches(table));
        let holder =
            |(process, Hold { revision, version, .. })| PinHolder { process, revision, version };
        Ok(holds.map(holder).collect())
    }

    fn holds(&self) -> Result<Vec<(u32, Hold)>> {
        let mut sessions = self.0.session.others()?;
        sessions.push((self.0.session.id, self.0.pins.lock().counts.keys().copied().collect()));
        let of_session = |(id, holds): (SessionId, Vec<Hold>)| {
            holds.into_iter().map(move |hold| (id.process(), hold))
        };
        Ok(sessions.into_iter().flat_map(of_session).collect())
    }

    /// All that any snapshot reads, now or later. An older version can still be pinned later, but
    /// only if its table's horizon allows.
    pub(crate) fn holds_from_now_on(&self) -> Result<Vec<Hold>> {
        let head = self.0.connections.read(Head::read)?;
        let present = self.holds()?.into_iter().map(|(_, hold)| hold);
        Ok([Hold::onwards(head.revision, head.version)].into_iter().chain(present).collect())
    }
}
