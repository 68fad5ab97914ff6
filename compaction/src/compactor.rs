//! Surveys a table, picks jobs, and runs them from claim to swap.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use skep_format::Pool;
use skep_table::paths::Maker;
use skep_table::{Output, Store, StoredFile, TableView};
use skep_txn::{CompactionKind, FileEntry, FileKind, JobClaim, Span};
use skep_types::{CancelToken, Error, Predicate, Result, TableId, WriteId};

use crate::pace::Pace;
use crate::plan::{self, Unit};
use crate::retention::{RecentWrites, expire_history};
use crate::rewrite::{Rewriter, buckets_of};
use crate::{Settings, clean};

/// A plan that has gone stale this often in a row is left to whoever keeps getting there first.
pub(crate) const ATTEMPTS: usize = 16;
/// With this share of dead rows a partition is worth a job this many times larger. Otherwise one
/// that only short-lived processes write to would grow for ever.
const OVERDUE_SHARE: f64 = 0.5;
const OVERDUE_FACTOR: u64 = 32;
/// Automatic work leaves this much of the disk free.
const RESERVE_BYTES: u64 = 256 << 20;

/// Runs maintenance on some threads, until it is cancelled.
#[derive(Clone)]
pub struct Compactor {
    /// The warehouse.
    pub store: Arc<Store>,
    /// The threads that it may use.
    pub pool: Pool,
    /// Stops the job in hand, which then changes nothing.
    pub cancel: CancelToken,
}

/// The write ids of a table that its files do not account for.
pub(crate) struct Obstacles {
    open: Vec<WriteId>,
    claimed: Vec<Span>,
}

impl Obstacles {
    pub fn of(view: &TableView) -> Result<Self> {
        let (catalog, table) = (&view.store.catalog, view.entry.id);
        let claimed =
            catalog.claimed_jobs(table)?.into_iter().flat_map(|job| job.claim.spans).collect();
        Ok(Self { open: catalog.open_write_ids(table)?, claimed })
    }

    pub fn barriers(&self, partition: &str) -> Vec<RangeInclusive<WriteId>> {
        let claimed = self
            .claimed
            .iter()
            .filter(|span| span.partition == partition)
            .map(|span| span.low..=span.high);
        self.open.iter().map(|id| *id..=*id).chain(claimed).collect()
    }
}

/// The files of one partition, as the planner sees them.
pub(crate) struct Survey {
    view: TableView,
    partition: String,
    pub units: Vec<Unit>,
    files: Vec<Vec<Arc<StoredFile>>>,
    pub barriers: Vec<RangeInclusive<WriteId>>,
}

impl Survey {
    pub fn of(view: &TableView, partition: &str) -> Result<Self> {
        let all = view.committed_files(Some(partition))?;
        let files: Vec<Vec<_>> =
            all.chunk_by(|a, b| a.entry.high == b.entry.high).map(<[_]>::to_vec).collect();
        let unit = |files: &Vec<Arc<StoredFile>>| {
            let FileEntry { low, high, kind, .. } = files[0].entry;
            let mut unit =
                Unit { low, high, is_base: matches!(kind, FileKind::Base(_)), ..Unit::default() };
            for FileEntry { kind, row_count, .. } in files.iter().map(|file| &file.entry) {
                *if matches!(kind, FileKind::DeleteDelta(_)) {
                    &mut unit.deletes
                } else {
                    &mut unit.inserts
                } += row_count;
            }
            unit
        };
        let mut barriers = Obstacles::of(view)?.barriers(partition);
        let inline = view.store.catalog.inline_write_ids(view.entry.id)?.into_iter();
        barriers.extend(inline.filter(|(name, _)| name == partition).map(|(_, id)| id..=id));
        Ok(Self {
            view: view.clone(),
            partition: partition.into(),
            units: files.iter().map(unit).collect(),
            files,
            barriers,
        })
    }

    pub fn files(&self, units: Range<usize>) -> impl Iterator<Item = &Arc<StoredFile>> {
        self.files[units].iter().flatten()
    }
}

/// The newest version of a table, unless it is gone or has no deltas.
pub(crate) fn newest_view(store: &Arc<Store>, table: TableId) -> Result<Option<TableView>> {
    let pin = store.catalog.pin()?;
    let entry = store.catalog.table_by_id(&pin, table)?;
    let entry = entry.filter(|entry| entry.definition.is_transactional());
    entry.map(|entry| TableView::open(store.clone(), pin, entry)).transpose()
}

impl Compactor {
    pub(crate) fn view(&self, table: TableId) -> Result<Option<TableView>> {
        newest_view(&self.store, table)
    }

    /// Claims a job, lets `write` make its outputs, and publishes them. False if the plan was stale.
    pub(crate) fn run(
        &self,
        view: &TableView,
        kind: CompactionKind,
        claim: JobClaim,
        write: impl FnOnce(&Rewriter<'_>) -> Result<Vec<FileEntry>>,
    ) -> Result<bool> {
        let catalog = &self.store.catalog;
        self.cancel.check()?;
        let Some(job) = catalog.claim(view.entry.id, kind, claim)? else {
            return Ok(false);
        };
        let pace = Pace::new(catalog, view.pin.version());
        let maker = if job.claim.history.is_some() { Maker::Purge } else { Maker::Job };
        let published =
            Output::new(view, maker(job.id), &pace.limit(&self.pool)).and_then(|output| {
                let outputs = write(&Rewriter::new(view, &output, &pace, &self.cancel)?)?;
                output.seal()?;
                catalog.publish(&job, &view.pin, &outputs)
            });
        let reason = match &published {
            Ok(true) | Err(Error::OutcomeUnknown(_)) => return published,
            Ok(false) => "the table was overwritten or altered while it ran".into(),
            Err(error) => error.to_string(),
        };
        let discarded =
            catalog.fail(&job, &reason).and_then(|()| clean(&self.store, Some(job.table)));
        published.and_then(|published| discarded.map(|()| published))
    }

    fn merge(&self, survey: &Survey, kind: CompactionKind, units: Range<usize>) -> Result<bool> {
        self.merge_as(survey, kind, survey.units[units.end - 1].high, units)
    }

    /// Merges some units into one whose name ends at the write id `high`.
    fn merge_as(
        &self,
        survey: &Survey,
        kind: CompactionKind,
        high: WriteId,
        units: Range<usize>,
    ) -> Result<bool> {
        let (view, is_major) = (&survey.view, kind == CompactionKind::Major);
        let span = Span {
            partition: survey.partition.clone(),
            low: if is_major { WriteId(0) } else { survey.units[units.start].low },
            high,
            files: survey.files(units.clone()).filter_map(|file| file.entry.id).collect(),
            inline_commits: 0,
        };
        self.run(
            view,
            kind,
            JobClaim { spans: vec![span.clone()], ..JobClaim::default() },
            |rewriter| {
                let recent = if is_major {
                    RecentWrites::of(view, view.horizon())?
                } else {
                    RecentWrites::All
                };
                let buckets = buckets_of(survey.files(units)).into_iter().collect();
                let written = self.pool.map(buckets, |(number, bucket)| match is_major {
                    true => rewriter.to_base(&span, number, bucket, &recent),
                    false => rewriter.to_delta(&span, number, bucket),
                });
                let mut outputs = written.into_iter().collect::<Result<Vec<_>>>()?.concat();
                if is_major && !outputs.iter().any(|file| matches!(file.kind, FileKind::Base(_))) {
                    outputs.push(rewriter.output.write_empty_base(&span.partition, span.high)?);
                }
                Ok(outputs)
            },
        )
    }

    /// Gives a partition a new base that reaches the write id `reach`, even if it has only a base
    /// now. False if it could not.
    pub(crate) fn renew_base(
        &self,
        view: &TableView,
        partition: &str,
        reach: WriteId,
    ) -> Result<bool> {
        let survey = Survey::of(view, partition)?;
        let (units, high) = match (plan::major(&survey.units, &survey.barriers), &survey.units[..])
        {
            (Some(units), all) => (units.clone(), all[units.end - 1].high),
            (None, [only]) if only.is_base => {
                (0..1, self.store.catalog.skip_write_id(view.entry.id)?)
            }
            (None, all) => return Ok(all.is_empty() && reach == WriteId(0)),
        };
        Ok(high >= reach && self.merge_as(&survey, CompactionKind::Major, high, units)?)
    }

    /// Writes partitions that were just archived again, as one base each, and cleans.
    pub fn pack_archive(&self, table: TableId, partitions: &[String]) -> Result<()> {
        self.wait_for_running_jobs(table)?;
        self.flush(table)?;
        for partition in partitions {
            for _ in 0..ATTEMPTS {
                let Some(view) = self.view(table)? else { break };
                if self.renew_base(&view, partition, WriteId(0))? {
                    break;
                }
            }
        }
        clean(&self.store, Some(table))
    }

    /// Compacts the partitions that `partitions` selects, as far as open transactions allow, and cleans.
    pub fn compact(
        &self,
        table: TableId,
        kind: CompactionKind,
        partitions: &Predicate,
    ) -> Result<()> {
        self.wait_for_running_jobs(table)?;
        self.flush(table)?;
        expire_history(&self.store, table)?;
        let names = match self.view(table)? {
            Some(view) if matches!(kind, CompactionKind::Minor | CompactionKind::Major) => {
                view.partitions_matching(partitions)?
            }
            _ => Vec::new(),
        };
        for partition in names {
            for _ in 0..ATTEMPTS {
                let Some(view) = self.view(table)? else { break };
                let survey = Survey::of(&view, &partition)?;
                let jobs = match kind {
                    CompactionKind::Major => {
                        plan::major(&survey.units, &survey.barriers).into_iter().collect()
                    }
                    _ => plan::minor(&survey.units, &survey.barriers),
                };
                if jobs.into_iter().try_fold(true, |all, units| {
                    self.merge(&survey, kind, units).map(|done| all && done)
                })? {
                    break;
                }
            }
        }
        while self.merge_due_runs(table, u64::MAX)? {}
        clean(&self.store, Some(table))
    }

    /// A job that was asked for should cover what the running ones are merging.
    pub(crate) fn wait_for_running_jobs(&self, table: TableId) -> Result<()> {
        const POLL: Duration = Duration::from_millis(10);
        const POLLS: usize = 60_000;
        let catalog = &self.store.catalog;
        let running: BTreeSet<_> =
            catalog.claimed_jobs(table)?.into_iter().map(|job| job.id).collect();
        for _ in 0..POLLS {
            if !catalog.claimed_jobs(table)?.iter().any(|job| running.contains(&job.id)) {
                return Ok(());
            }
            self.cancel.check()?;
            catalog.clock().sleep(POLL);
            catalog.reap()?;
            clean(&self.store, Some(table))?;
        }
        Err(Error::Busy("another compaction of the table has run for ten minutes; see SHOW COMPACTIONS, and try again".into()))
    }

    /// Does what a table is due, in the given partitions or all, and cleans. A job that would read
    /// more than `job_bytes` is left to somebody with more time.
    pub fn maintain(
        &self,
        table: TableId,
        partitions: Option<&BTreeSet<String>>,
        job_bytes: u64,
    ) -> Result<()> {
        let mut due = self.flush(table)?;
        expire_history(&self.store, table)?;
        match (partitions, self.view(table)?) {
            (Some(given), _) => due.extend(given.iter().cloned()),
            (None, Some(view)) => due.extend(view.partitions_matching(&Predicate::TRUE)?),
            (None, None) => {}
        }
        for partition in due {
            while self.merge_due(table, &partition, job_bytes)? {}
        }
        while self.merge_due_runs(table, job_bytes)? {}
        clean(&self.store, Some(table))
    }

    /// Runs one job that is due, and says whether it did.
    fn merge_due(&self, table: TableId, partition: &str, job_bytes: u64) -> Result<bool> {
        let Some(view) = self.view(table)? else {
            return Ok(false);
        };
        let (settings, survey) =
            (Settings::of(&view.entry.definition)?, Survey::of(&view, partition)?);
        let major = |share: f64| {
            plan::due_major(&survey.units, &survey.barriers, share.max(settings.dead_share))
        };
        let jobs = [
            (CompactionKind::Major, major(0.0), job_bytes),
            (CompactionKind::Major, major(OVERDUE_SHARE), job_bytes.saturating_mul(OVERDUE_FACTOR)),
            (
                CompactionKind::Minor,
                plan::due_minor(&survey.units, &survey.barriers, settings.fan_in),
                job_bytes,
            ),
        ];
        for (kind, units, job_bytes) in jobs.into_iter().filter(|_| settings.automatic) {
            if let Some(units) = units
                && self.can_afford(&view, survey.files(units.clone()), job_bytes)?
            {
                return self.merge(&survey, kind, units);
            }
        }
        Ok(false)
    }

    pub(crate) fn can_afford<'a>(
        &self,
        view: &TableView,
        inputs: impl Iterator<Item = &'a Arc<StoredFile>>,
        job_bytes: u64,
    ) -> Result<bool> {
        let bytes: u64 = inputs.map(|file| file.entry.size_bytes).sum();
        Ok(bytes <= job_bytes
            && self
                .store
                .storage
                .free_bytes(&view.directory())?
                .is_none_or(|free| free >= bytes + RESERVE_BYTES))
    }
}
