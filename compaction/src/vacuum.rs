//! Erases a table's old versions for good.
//!
//! Once the horizon has risen, an expired value can still lie in an inline commit, in a live file
//! (as a deleted row or a dropped column), in an index run, in a file of history, in a retired file,
//! and in the catalog's
//! free pages. They are dealt with in that order, since each step feeds the later ones.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skep_format::acid::read_delete_events;
use skep_table::{Store, StoredFile, TableView};
use skep_txn::{FileEntry, FileKind};
use skep_types::{Error, Predicate, Result, Revision, TableId, Version, WriteId};

use crate::compactor::newest_view;
use crate::purge::Purge;
use crate::retention::{ForgottenColumns, RecentWrites};
use crate::scrub::runs_with_dead_keys;
use crate::{Compactor, Settings, clean};

/// A query or a transaction that is in the way gets this long to end.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

/// What a vacuum erased, or would.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vacuumed {
    /// No older version of the table can be read.
    pub oldest_version: Version,
    /// The files that go, by path. The live rows of some are written again first.
    pub files: Vec<VacuumedFile>,
    /// Why some expired values are still on the disk, if any are.
    pub unfinished: Option<String>,
}

/// A file that a vacuum removes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VacuumedFile {
    /// Where it is.
    pub path: PathBuf,
    /// Its length.
    pub size_bytes: u64,
}

/// What holds expired values in a table, as one view shows it.
struct Expired {
    view: TableView,
    horizon: Version,
    /// Each partition that needs a new base, and the write id which that must reach.
    partitions: Vec<(String, WriteId)>,
    runs: Vec<Arc<StoredFile>>,
    purges: Vec<Purge>,
    in_catalog: bool,
}

impl Expired {
    fn find(view: TableView, horizon: Version) -> Result<Self> {
        let (store, table) = (&view.store, view.entry.id);
        let (recent, forgotten) =
            (RecentWrites::of(&view, horizon)?, ForgottenColumns::of(&view, horizon)?);
        let mut partitions = BTreeMap::<_, WriteId>::new();
        let mut note = |name: &str, write_id: WriteId| {
            let reach = partitions.entry(name.to_string()).or_default();
            *reach = write_id.max(*reach);
        };
        for name in view.partitions_matching(&Predicate::TRUE)? {
            for file in view.committed_files(Some(&name))? {
                let holds_expired = match file.entry.kind {
                    FileKind::DeleteDelta(_) => read_delete_events(&file.orc(store)?)?
                        .iter()
                        .any(|(_, deleter)| !recent.contains(*deleter)),
                    _ => forgotten.are_in(&view, &file)?,
                };
                if holds_expired {
                    note(&name, file.entry.high);
                }
            }
        }
        let mut inline = store.catalog.inline(&view.pin, table, Revision(0))?;
        inline.retain(|entry| !recent.contains(entry.write_id));
        for entry in inline.iter().filter(|entry| entry.events.deleted > 0) {
            note(&entry.events.partition, entry.write_id);
        }
        let (partitions, runs) = (partitions.into_iter().collect(), runs_with_dead_keys(&view)?);
        let purges = Purge::find(&view, horizon, &recent, &forgotten)?;
        Ok(Self { horizon, partitions, runs, purges, in_catalog: !inline.is_empty(), view })
    }

    /// Adds the files that go to `files`, with their sizes.
    fn list(&self, files: &mut BTreeMap<PathBuf, u64>) -> Result<()> {
        let view = &self.view;
        let mut entries = view.store.catalog.expired_files(view.entry.id, self.horizon)?;
        entries.extend(self.runs.iter().map(|run| run.entry.clone()));
        entries.extend(self.purges.iter().flat_map(Purge::inputs).cloned());
        for (name, _) in &self.partitions {
            entries.extend(view.committed_files(Some(name))?.iter().map(|file| file.entry.clone()));
        }
        let located = |entry: FileEntry| (view.directory().join(entry.path), entry.size_bytes);
        files.extend(entries.into_iter().map(located));
        Ok(())
    }
}

fn vacuumed(oldest_version: Version, files: BTreeMap<PathBuf, u64>) -> Vacuumed {
    let files = files.into_iter().map(|(path, size_bytes)| VacuumedFile { path, size_bytes });
    Vacuumed { oldest_version, files: files.collect(), unfinished: None }
}

fn existing_view(store: &Arc<Store>, table: TableId) -> Result<TableView> {
    newest_view(store, table)?
        .ok_or_else(|| Error::NotFound("the table was dropped meanwhile".into()))
}

fn retention(view: &TableView, retain: Option<Duration>) -> Result<Duration> {
    retain.map_or_else(|| Ok(Settings::of(&view.entry.definition)?.retention), Ok)
}

/// What [`Compactor::vacuum`] would erase now. It changes nothing.
pub fn rehearse_vacuum(
    store: &Arc<Store>,
    table: TableId,
    retain: Option<Duration>,
) -> Result<Vacuumed> {
    let (view, mut files) = (existing_view(store, table)?, BTreeMap::new());
    let horizon = store.catalog.horizon_for(table, retention(&view, retain)?)?;
    Expired::find(view, horizon)?.list(&mut files)?;
    Ok(vacuumed(horizon, files))
}

impl Compactor {
    /// Erases the versions of a table that are older than `retain`, or than its own retention.
    ///
    /// When it retains nothing, it fails if a reader keeps a deleted value on the disk. Otherwise
    /// what a reader needs is left, and the result says so.
    pub fn vacuum(&self, table: TableId, retain: Option<Duration>) -> Result<Vacuumed> {
        let catalog = &self.store.catalog;
        let retention = retention(&existing_view(&self.store, table)?, retain)?;
        let (mut files, mut horizon) = (BTreeMap::new(), Version(0));
        let must_finish = retention.is_zero();
        let rewritten = self.persist(must_finish, || {
            self.wait_for_running_jobs(table)?;
            horizon = catalog.expire(table, retention)?;
            self.flush(table)?;
            let expired = Expired::find(existing_view(&self.store, table)?, horizon)?;
            expired.list(&mut files)?;
            self.rewrite(&expired)
        })?;
        let forgotten = ForgottenColumns::of(&existing_view(&self.store, table)?, horizon)?;
        catalog.erase_columns(table, &forgotten.ids())?;
        // The first cleaning can retire the bases of dropped partitions, which must go too.
        let mut erased = rewritten;
        let mut revision = Revision(0);
        for _ in 0..2 {
            revision = catalog.pin()?.revision();
            erased &= self.persist(must_finish && erased, || {
                catalog.reap()?;
                clean(&self.store, None)?;
                Ok(!catalog.keeps_expired(table, revision, horizon)?)
            })?;
        }
        let unfinished = (!erased).then(|| self.blame(table, revision)).transpose()?;
        if let Some(reason) = unfinished.clone().filter(|_| must_finish) {
            return Err(Error::Busy(reason));
        }
        catalog.erase_free_space()?;
        Ok(Vacuumed { unfinished, ..vacuumed(horizon, files) })
    }

    /// Calls `attempt` once or, if `patient`, until it succeeds or has failed for a while.
    fn persist(&self, patient: bool, mut attempt: impl FnMut() -> Result<bool>) -> Result<bool> {
        let (clock, mut first_failure) = (self.store.catalog.clock(), None);
        while !attempt()? {
            let now = clock.instant();
            if !patient || now - *first_failure.get_or_insert(now) > PATIENCE {
                return Ok(false);
            }
            self.cancel.check()?;
            clock.sleep(POLL);
        }
        Ok(true)
    }

    /// Writes the live files again without their expired values, and says whether all were.
    fn rewrite(&self, expired: &Expired) -> Result<bool> {
        let (view, catalog) = (&expired.view, &self.store.catalog);
        let mut done = !expired.in_catalog;
        for (name, reach) in &expired.partitions {
            done &= self.renew_base(view, name, *reach)?;
        }
        for run in &expired.runs {
            done &= self.scrub_run(view, run)?;
        }
        for purge in &expired.purges {
            done &= self.purge(view, purge)?;
        }
        // An overwrite since the view has made history of files that were live in it.
        let later = catalog.changes(view.entry.id, view.pin.version(), catalog.version()?)?;
        Ok(done && later.iter().all(|change| change.overwritten.is_empty()))
    }

    /// Names the processes whose snapshots or transactions are older than `revision`.
    fn blame(&self, table: TableId, revision: Revision) -> Result<String> {
        let catalog = &self.store.catalog;
        let (name, horizon) = {
            let view = existing_view(&self.store, table)?;
            (view.entry.name.clone(), view.horizon())
        };
        let mut holders = catalog.pin_holders(table)?;
        holders.retain(|holder| holder.revision < revision || holder.version < horizon);
        let writers =
            catalog.locks()?.into_iter().filter(|lock| lock.table == name).map(|lock| lock.process);
        let processes: BTreeSet<_> =
            holders.iter().map(|holder| holder.process).chain(writers).collect();
        let named = |process: &u32| match *process == std::process::id() {
            true => format!("process {process} (this one)"),
            false => format!("process {process}"),
        };
        let cause = match processes.iter().map(named).collect::<Vec<_>>().join(" and ") {
            nobody if nobody.is_empty() => {
                "other processes keep rewriting or cleaning it; run VACUUM again".into()
            }
            readers => format!(
                "a snapshot that needs them is held by {readers}; end its query, result or transaction, and run VACUUM again"
            ),
        };
        Ok(format!("`{name}` still has deleted values on disk, because {cause}"))
    }
}
