//! Snapshots, and what they keep from being cleaned.
//!
//! Invariant: a reader publishes a lower bound of its pin and then reads the head; a cleaner reads
//! the head and then the pins. So a pin that the cleaner misses is no older than the cleaner's head.

use std::collections::BTreeMap;
use std::sync::Arc;

use skep_types::{Error, Result, Revision, Version};

use crate::Catalog;
use crate::connections::Sql;
use crate::schema::damaged;
use crate::sessions::{NO_PIN, Oldest};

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
    revisions: BTreeMap<Revision, usize>,
    versions: BTreeMap<Version, usize>,
    published: Option<Oldest>,
    newest_seen: Oldest,
}

impl Pins {
    fn oldest(&self) -> Oldest {
        let oldest = self.revisions.keys().next().zip(self.versions.keys().next());
        oldest.map_or(NO_PIN, |(revision, version)| (*revision, *version))
    }
}

fn release<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    if let Some(count @ 2..) = counts.remove(&key) {
        counts.insert(key, count - 1);
    }
}

/// A snapshot: the rows of one version, in the files of one revision. Those files stay until it is
/// dropped.
pub struct Pin {
    catalog: Catalog,
    pub(crate) head: Head,
    version: Version,
}

impl Pin {
    /// The version whose rows it shows.
    pub fn version(&self) -> Version {
        self.version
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
        self.version < self.head.version
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.catalog.check_process().is_ok() {
            // A pin that stays published only delays cleaning.
            let _ = self.catalog.move_pin(Some((self.head.revision, self.version)), None);
        }
    }
}

/// A process that holds a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct PinHolder {
    /// Its process id.
    pub process: u32,
    /// Its oldest revision.
    pub revision: Revision,
    /// Its oldest version.
    pub version: Version,
}

impl Catalog {
    /// The newest version.
    pub fn version(&self) -> Result<Version> {
        Ok(self.0.connections.read(Head::read)?.version)
    }

    /// Pins the newest version. This costs no sync and takes no lock.
    pub fn pin(&self) -> Result<Arc<Pin>> {
        self.pin_version(None)
    }

    /// Pins an older version. Whether a table still has it is checked when the table is opened.
    pub fn pin_at(&self, version: Version) -> Result<Arc<Pin>> {
        self.pin_version(Some(version))
    }

    fn pin_version(&self, wanted: Option<Version>) -> Result<Arc<Pin>> {
        self.check_process()?;
        let (revision, seen) = self.0.pins.lock().newest_seen;
        let version = wanted.map_or(seen, |wanted| wanted.min(seen));
        let mut pin =
            Pin { catalog: self.clone(), head: Head { revision, ..Head::default() }, version };
        self.move_pin(None, Some((revision, version)))?;
        let head = self.0.connections.read(Head::read)?;
        if let Some(wanted) = wanted.filter(|wanted| *wanted > head.version) {
            let newest = head.version;
            return Err(Error::NotFound(format!(
                "there is no version {wanted}; the newest is {newest}"
            )));
        }
        (pin.head, pin.version) = (head, wanted.unwrap_or(head.version));
        self.move_pin(Some((revision, version)), Some((head.revision, pin.version)))?;
        Ok(Arc::new(pin))
    }

    fn move_pin(&self, from: Option<Oldest>, to: Option<Oldest>) -> Result<()> {
        let mut pins = self.0.pins.lock();
        if let Some((revision, version)) = to {
            *pins.revisions.entry(revision).or_default() += 1;
            *pins.versions.entry(version).or_default() += 1;
            pins.newest_seen = (pins.newest_seen.0.max(revision), pins.newest_seen.1.max(version));
        }
        if let Some((revision, version)) = from {
            release(&mut pins.revisions, revision);
            release(&mut pins.versions, version);
        }
        let oldest = pins.oldest();
        if pins.published != Some(oldest) {
            pins.published = None;
            self.0.session.publish(oldest)?;
            pins.published = Some(oldest);
        }
        Ok(())
    }

    /// The processes that hold a snapshot, this one included.
    pub fn pin_holders(&self) -> Result<Vec<PinHolder>> {
        let mut sessions = self.0.session.others()?;
        sessions.push((self.0.session.id, self.0.pins.lock().oldest()));
        sessions.retain(|(_, oldest)| *oldest != NO_PIN);
        let holders = sessions.into_iter().map(|(id, (revision, version))| PinHolder {
            process: id.process(),
            revision,
            version,
        });
        Ok(holders.collect())
    }

    /// No snapshot, now or later, reads files of an older revision. An older version can still be
    /// pinned later, but only if its table's horizon allows.
    pub(crate) fn oldest_pinned(&self) -> Result<Oldest> {
        let head = self.0.connections.read(Head::read)?;
        let lower = |(revision, version): Oldest, holder: PinHolder| {
            (revision.min(holder.revision), version.min(holder.version))
        };
        Ok(self.pin_holders()?.into_iter().fold((head.revision, head.version), lower))
    }
}
