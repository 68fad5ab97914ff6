//! Claims on compaction work, and publishing its result.
//!
//! Invariants:
//! - A span holds no open write id, and its inputs are all that is live in it.
//! - No two claims overlap, and a failed job keeps its claim until its output is removed. So an
//!   output path belongs to one attempt.
//! - Publishing swaps exactly the inputs for the outputs, or does nothing.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use skep_types::{Result, Revision, TableId, TableName, Version, WriteId};

use crate::connections::{Durability, Sql};
use crate::entries::Fate;
use crate::history::time_from_micros;
use crate::pins::Head;
use crate::schema::{LIVE, damaged, from_json, to_json};
use crate::sessions::SessionId;
use crate::transactions::open_write_ids;
use crate::{Catalog, FileEntry, FileId, FileKind, Pin};

/// How many ended jobs `SHOW COMPACTIONS` remembers.
const KEPT_JOBS: i64 = 1000;

/// Names one attempt at one compaction. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId(pub u64);

/// What a compaction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CompactionKind {
    /// Moves inline commits from the catalog to deltas.
    Flush,
    /// Merges deltas into one, keeping every event.
    Minor,
    /// Writes a new base that holds only live rows.
    Major,
    /// Merges runs of an index.
    Index,
}

impl CompactionKind {
    const ALL: [Self; 4] = [Self::Flush, Self::Minor, Self::Major, Self::Index];

    /// Its name in `SHOW COMPACTIONS`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Flush => "flush",
            Self::Minor => "minor",
            Self::Major => "major",
            Self::Index => "index",
        }
    }
}

/// How far a compaction has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    /// A process is running it.
    Working,
    /// Its output is live.
    Succeeded,
    /// It changed nothing.
    Failed,
}

impl JobState {
    const ALL: [Self; 3] = [Self::Working, Self::Succeeded, Self::Failed];

    /// Its name in `SHOW COMPACTIONS`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
        }
    }
}

/// A compaction that is running or has ended.
#[derive(Clone, Debug)]
pub struct CompactionInfo {
    /// Its id.
    pub id: JobId,
    /// The table.
    pub table: TableName,
    /// The partition, if it works on exactly one of a partitioned table.
    pub partition: Option<String>,
    /// What it does.
    pub kind: CompactionKind,
    /// How far it has come.
    pub state: JobState,
    /// The process that ran it.
    pub process: u32,
    /// When it began.
    pub started: DateTime<Utc>,
    /// When it ended.
    pub ended: Option<DateTime<Utc>>,
    /// Why it failed.
    pub error: Option<String>,
}

/// A range of write ids in one partition, which a job rewrites as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The partition.
    pub partition: String,
    /// The least write id; 0 if the job makes a base.
    pub low: WriteId,
    /// The greatest write id.
    pub high: WriteId,
    /// The files in the range.
    pub files: BTreeSet<FileId>,
    /// The number of inline commits in the range.
    pub inline_commits: usize,
}

/// The row of each live inline commit of a table, by partition and write id.
type LiveInline = BTreeMap<(String, WriteId), i64>;

fn live_inline(sql: Sql<'_>, table: TableId) -> Result<LiveInline> {
    let query = "SELECT partition, write_id, rowid FROM inline WHERE table_id = ? AND removed = ?";
    let rows = sql.rows(query, (table.0, LIVE), |row| {
        Ok(((row.get(0)?, WriteId(row.get(1)?)), row.get(2)?))
    })?;
    Ok(rows.into_iter().collect())
}

impl Span {
    fn among<'a>(&self, inline: &'a LiveInline) -> impl Iterator<Item = &'a i64> + use<'a> {
        let end = |write_id| (self.partition.clone(), write_id);
        inline.range(end(self.low)..=end(self.high)).map(|(_, row)| row)
    }
}

/// What a job replaces. The names of its outputs follow from this and from its id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobClaim {
    /// Ranges of events.
    pub spans: Vec<Span>,
    /// Index runs.
    pub runs: BTreeSet<FileId>,
    /// A partition, and the files of one of its directories that only old versions read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<(String, BTreeSet<FileId>)>,
}

impl JobClaim {
    fn overlaps(&self, other: &Self) -> bool {
        let overlap =
            |a: &Span, b: &Span| a.partition == b.partition && a.low <= b.high && b.low <= a.high;
        !self.runs.is_disjoint(&other.runs)
            || self.history.is_some() && self.history == other.history
            || self.spans.iter().any(|a| other.spans.iter().any(|b| overlap(a, b)))
    }

    fn history_files(&self) -> impl Iterator<Item = &FileId> {
        self.history.iter().flat_map(|(_, files)| files)
    }

    fn inputs_are_exact(&self, sql: Sql<'_>, table: TableId) -> Result<bool> {
        for run in &self.runs {
            if !sql.any("SELECT 1 FROM files WHERE id = ? AND removed = ?", (run.0, LIVE))? {
                return Ok(false);
            }
        }
        for file in self.history_files() {
            if !sql
                .any("SELECT 1 FROM files WHERE id = ? AND history_until IS NOT NULL", [file.0])?
            {
                return Ok(false);
            }
        }
        let inline = live_inline(sql, table)?;
        for span in &self.spans {
            let query = "SELECT id FROM files
                         WHERE table_id = ? AND partition = ? AND removed = ? AND high >= ? AND low <= ?";
            let files =
                sql.values(query, (table.0, &span.partition, LIVE, span.low.0, span.high.0))?;
            if files.into_iter().map(FileId).collect::<BTreeSet<_>>() != span.files
                || span.among(&inline).count() != span.inline_commits
            {
                return Ok(false);
            }
        }
        sql.any("SELECT 1 FROM tables WHERE id = ? AND dropped IS NULL", [table.0])
    }
}

/// A claimed job.
#[derive(Clone, Debug)]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// Its table.
    pub table: TableId,
    /// What it replaces.
    pub claim: JobClaim,
}

pub(crate) fn fail_all_of(sql: Sql<'_>, session: SessionId, now_micros: i64) -> Result<()> {
    let fail = "UPDATE jobs SET state = 'failed', ended = ?, error = 'its process died'
                WHERE claim IS NOT NULL AND state = 'working' AND session = ?";
    sql.run(fail, (now_micros, session.0)).map(drop)
}

/// The jobs that hold a claim on a table, and whether each has failed.
pub(crate) fn claimed(sql: Sql<'_>, table: TableId) -> Result<Vec<(Job, bool)>> {
    let query =
        "SELECT id, claim, state = 'failed' FROM jobs WHERE table_id = ? AND claim IS NOT NULL";
    let rows: Vec<(u64, String, bool)> = sql.rows(query, [table.0], |row| row.try_into())?;
    let jobs = rows.into_iter().map(|(id, claim, failed)| {
        Ok((Job { id: JobId(id), table, claim: from_json(&claim)? }, failed))
    });
    jobs.collect()
}

impl Catalog {
    /// The jobs that hold a claim on part of a table.
    pub fn claimed_jobs(&self, table: TableId) -> Result<Vec<Job>> {
        let jobs = self.0.connections.read(|sql| claimed(sql, table))?;
        Ok(jobs.into_iter().map(|(job, _)| job).collect())
    }

    /// Takes a write id that no write will use, to name a base that would otherwise repeat the name
    /// of the one that it replaces. The job's claim makes it durable.
    pub fn skip_write_id(&self, table: TableId) -> Result<WriteId> {
        let next = "UPDATE tables SET last_write_id = last_write_id + 1 WHERE id = ? RETURNING last_write_id";
        self.0
            .connections
            .write(Durability::Unsynced, |sql| sql.value(next, [table.0]))
            .map(WriteId)
    }

    /// Claims a job durably, before it writes anything. `None` if its plan is out of date, or if
    /// another job holds part of it.
    pub fn claim(
        &self,
        table: TableId,
        kind: CompactionKind,
        claim: JobClaim,
    ) -> Result<Option<Job>> {
        self.0.connections.write(Durability::Synced, |sql| {
            let open = open_write_ids(sql, table)?;
            let holds_open =
                |span: &Span| open.iter().any(|id| (span.low..=span.high).contains(id));
            if claim.spans.iter().any(holds_open)
                || claimed(sql, table)?.iter().any(|(other, _)| other.claim.overlaps(&claim))
                || !claim.inputs_are_exact(sql, table)?
            {
                return Ok(None);
            }
            let of_history = claim.history.iter().map(|(partition, _)| partition);
            let partitions: BTreeSet<_> =
                claim.spans.iter().map(|span| &span.partition).chain(of_history).collect();
            let partition =
                partitions.first().filter(|name| partitions.len() == 1 && !name.is_empty());
            let id: i64 = sql.value(
                "INSERT INTO jobs (table_id, kind, state, session, partition, started, claim)
                 VALUES (?, ?, 'working', ?, ?, ?, ?) RETURNING id",
                (
                    table.0,
                    kind.name(),
                    self.0.session.id.0,
                    partition,
                    self.now_micros(),
                    to_json(&claim)?,
                ),
            )?;
            sql.run("DELETE FROM jobs WHERE id <= ? AND claim IS NULL", [id - KEPT_JOBS])?;
            Ok(Some(Job { id: JobId(id as u64), table, claim }))
        })
    }

    /// Swaps a job's inputs for `outputs`, which it made from what `pin` shows. False if the table
    /// has changed under it, and then the job must be [failed](Self::fail).
    pub fn publish(&self, job: &Job, pin: &Pin, outputs: &[FileEntry]) -> Result<bool> {
        let (id, table) = (job.id.0, job.table.0);
        self.0.connections.write(Durability::Synced, |sql| {
            let redefined = "SELECT 1 FROM definitions WHERE table_id = ? AND added > ?";
            let wrote_run = outputs.iter().any(|file| matches!(file.kind, FileKind::Index(_)));
            if !sql.any("SELECT 1 FROM jobs WHERE id = ? AND state = 'working'", [id])?
                || !job.claim.inputs_are_exact(sql, job.table)?
                || wrote_run && sql.any(redefined, (table, pin.version().0))?
            {
                return Ok(false);
            }
            let mut head = Head::read(sql)?;
            head.revision = Revision(head.revision.0 + 1);
            head.write(sql)?;
            let revision = head.revision.0;
            for file in job.claim.spans.iter().flat_map(|span| &span.files).chain(&job.claim.runs) {
                sql.run("UPDATE files SET removed = ? WHERE id = ?", (revision, file.0))?;
            }
            let inline = live_inline(sql, job.table)?;
            let mut flushed = false;
            for row in job.claim.spans.iter().flat_map(|span| span.among(&inline)) {
                flushed |=
                    sql.run("UPDATE inline SET removed = ? WHERE rowid = ?", (revision, row))? > 0;
            }
            if flushed {
                sql.run("UPDATE tables SET inline_removed = ? WHERE id = ?", (revision, table))?;
            }
            // The horizon never passes the table's last commit, so neither may this.
            let last_commit =
                Version(sql.value("SELECT version FROM tables WHERE id = ?", [table])?);
            for file in outputs {
                let fate = match (job.claim.history_files().next(), file.kind) {
                    (Some(input), _) => Fate::InPlaceOf(*input),
                    (_, FileKind::History(_)) => Fate::HistoryUntil(pin.version().min(last_commit)),
                    _ => Fate::Live,
                };
                file.insert(sql, job.table, head.revision, fate)?;
            }
            for file in job.claim.history_files() {
                let supersede =
                    "UPDATE files SET added = ?1, removed = ?1, history_until = NULL WHERE id = ?2";
                sql.run(supersede, (revision, file.0))?;
            }
            sql.run("UPDATE tables SET files_changed = ? WHERE id = ?", (revision, table))?;
            let succeed =
                "UPDATE jobs SET state = 'succeeded', ended = ?, claim = NULL WHERE id = ?";
            sql.run(succeed, (self.now_micros(), id)).map(|_| true)
        })
    }

    /// Records that a job has stopped writing and will not publish, which makes its output garbage.
    pub fn fail(&self, job: &Job, reason: &str) -> Result<()> {
        let fail = "UPDATE jobs SET state = 'failed', ended = ?, error = ? WHERE id = ? AND state = 'working'";
        let (now, reason, id) = (self.now_micros(), reason.to_owned(), job.id.0);
        let fail = move |sql: Sql<'_>| sql.run(fail, (now, &reason, id)).map(drop);
        self.0.connections.release(Durability::Synced, fail)
    }

    /// Recent compactions of the tables that exist, oldest first.
    pub fn compactions(&self) -> Result<Vec<CompactionInfo>> {
        let query =
            "SELECT id, database, name, partition, kind, state, session, started, ended, error
                     FROM jobs JOIN definitions USING (table_id) WHERE removed = ? ORDER BY id";
        let infos = self.0.connections.read(|sql| {
            sql.rows(query, [LIVE], |row| {
                let (kind, state): (String, String) = (row.get(4)?, row.get(5)?);
                let kind = CompactionKind::ALL.into_iter().find(|known| known.name() == kind);
                let state = JobState::ALL.into_iter().find(|known| known.name() == state);
                let Some((kind, state)) = kind.zip(state) else {
                    return Ok(None);
                };
                Ok(Some(CompactionInfo {
                    id: JobId(row.get(0)?),
                    table: TableName { database: row.get(1)?, table: row.get(2)? },
                    partition: row.get(3)?,
                    kind,
                    state,
                    process: SessionId(row.get(6)?).process(),
                    started: time_from_micros(row.get(7)?),
                    ended: row.get::<_, Option<i64>>(8)?.map(time_from_micros),
                    error: row.get(9)?,
                }))
            })
        })?;
        infos
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| damaged("a compaction is of an unknown kind"))
    }
}
