//! The commit point.
//!
//! Invariant: a commit is checked against every commit after its snapshot, under the catalog's write
//! lock, so those that share its sync are among them.

mod record;
mod validate;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use skep_types::{
    CancelToken, DatabaseDefinition, Error, IndexId, Result, TableDefinition, TableId, TableName,
    TransactionId, Version, WriteId,
};

use crate::connections::{Durability, Sql};
use crate::pins::Head;
use crate::{
    Catalog, FileEntry, Footprint, InlineEvents, Tombstones, Turn, UpdateImages, WriteCounts,
};

/// Everything that one transaction changes. Its files are already durable.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// Its id, if it ever registered.
    pub transaction: Option<TransactionId>,
    /// The version that it read.
    pub snapshot: Version,
    /// The commits up to this one were inspected row by row, and found harmless.
    pub inspected_through: Version,
    /// An application id, and a version that must be above the stored one.
    pub app: Option<(String, i64)>,
    /// The databases that it drops.
    pub dropped_databases: Vec<String>,
    /// The databases that it makes, after those.
    pub created_databases: Vec<DatabaseDefinition>,
    /// The tables that it writes, or whose reading it depends on.
    pub tables: Vec<TableCommit>,
}

/// A change to what a table is.
#[derive(Clone, Debug)]
pub enum Redefinition {
    /// It has this name and definition from now on.
    Define(TableName, Arc<TableDefinition>),
    /// It is gone.
    Drop,
}

/// One table's part of a [`Commit`].
#[derive(Clone, Debug, Default)]
pub struct TableCommit {
    /// The table.
    pub id: TableId,
    /// Its name, for messages.
    pub name: String,
    /// Its new definition, or its end.
    pub redefinition: Option<Redefinition>,
    /// What the commit touches. Live files and inline commits in its overwritten scope are retired.
    pub footprint: Footprint,
    /// The commit also depends on what it read here.
    pub has_reads: bool,
    /// The statement's name, for the table's history.
    pub operation: String,
    /// The rows that it changes.
    pub counts: WriteCounts,
    /// Which of its events are updates.
    pub updates: UpdateImages,
    /// The write ids of its files.
    pub write_ids: Vec<WriteId>,
    /// New files.
    pub files: Vec<FileEntry>,
    /// Files that the transaction wrote and then overwrote.
    pub superseded_files: Vec<FileEntry>,
    /// Events that go into the catalog, under a write id that the commit gives.
    pub inline: Vec<InlineEvents>,
    /// The keys that it buries.
    pub tombstones: Tombstones,
    /// Partitions that were not in its snapshot.
    pub added_partitions: Vec<String>,
    /// Partitions that it drops.
    pub dropped_partitions: Vec<String>,
    /// Indexes whose runs are retired.
    pub dropped_indexes: Vec<IndexId>,
}

/// How a commit ended, unless it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitOutcome {
    /// It is durable, as this version.
    Committed(Version),
    /// Its application version was committed before. Nothing was saved; this is the newest version.
    Skipped(Version),
    /// Nothing was saved yet: inspect the rows of the commits since its snapshot, then try again.
    Inspect,
}

/// `None` means that another writer's turn comes first.
type Attempt = Result<Option<CommitOutcome>>;

/// A commit that waits for the write lock. Whoever gets the lock first commits all that wait.
pub(crate) struct Queued {
    commit: Arc<Commit>,
    ticket: Option<i64>,
    attempt: Arc<OnceLock<Attempt>>,
}

impl Catalog {
    /// Commits, with one sync that concurrent threads share. If another writer has a turn on one of
    /// the tables, this one takes the next, in `turn`.
    ///
    /// After any error but [`Error::OutcomeUnknown`], nothing was saved and the transaction is still open.
    pub fn commit(
        &self,
        commit: &Arc<Commit>,
        turn: &mut Option<Turn>,
        cancel: &CancelToken,
    ) -> Result<CommitOutcome> {
        loop {
            if let Some(outcome) = self.attempt(commit, turn.as_ref().map(Turn::ticket))? {
                if let (CommitOutcome::Committed(_), Some(turn)) = (outcome, turn) {
                    turn.mark_ended();
                }
                return Ok(outcome);
            }
            *turn = None;
            *turn = Some(self.take_turn(&commit.written_tables(), Duration::ZERO, cancel)?);
        }
    }

    fn attempt(&self, commit: &Arc<Commit>, ticket: Option<i64>) -> Attempt {
        self.check_process()?;
        let attempt = Arc::new(OnceLock::new());
        self.0.commit_queue.lock().push(Queued {
            commit: commit.clone(),
            ticket,
            attempt: attempt.clone(),
        });
        let writer = self.0.connections.writer()?;
        if attempt.get().is_none() {
            let group = std::mem::take(&mut *self.0.commit_queue.lock());
            let attempts = writer.write(Durability::Synced, |sql| {
                group.iter().map(|queued| self.attempt_one(sql, queued)).collect::<Result<Vec<_>>>()
            });
            let attempts = attempts.unwrap_or_else(|error| vec![Err(error); group.len()]);
            for (queued, outcome) in group.iter().zip(attempts) {
                queued.attempt.get_or_init(|| outcome);
            }
        }
        let lost = || {
            Err(Error::OutcomeUnknown(
                "the committing thread panicked; reopen the warehouse and check".into(),
            ))
        };
        attempt.get().cloned().unwrap_or_else(lost)
    }

    /// The inner error refuses this commit alone, before it wrote anything. The outer fails the group.
    fn attempt_one(&self, sql: Sql<'_>, queued: &Queued) -> Result<Attempt> {
        let (commit, head) = (&*queued.commit, Head::read(sql)?);
        if self.must_wait(sql, &commit.written_tables(), queued.ticket)? {
            return Ok(Ok(None));
        }
        match validate::objection(sql, commit, head) {
            Ok(None) => {}
            Ok(Some(outcome)) => return Ok(Ok(Some(outcome))),
            Err(refusal @ (Error::Conflict { .. } | Error::Aborted(_))) => return Ok(Err(refusal)),
            Err(other) => return Err(other),
        }
        let version = record::record(sql, commit, head, self.now_micros())?;
        if let Some(ticket) = queued.ticket {
            sql.run("DELETE FROM turns WHERE ticket = ?", [ticket])?;
        }
        Ok(Ok(Some(CommitOutcome::Committed(version))))
    }
}

impl Commit {
    fn written(&self) -> impl Iterator<Item = &TableCommit> {
        self.tables.iter().filter(|table| !table.footprint.is_empty())
    }

    fn written_tables(&self) -> Vec<TableId> {
        self.written().map(|table| table.id).collect()
    }

    /// Whether committing it would change nothing.
    pub fn is_empty(&self) -> bool {
        self.written().next().is_none()
            && self.app.is_none()
            && self.created_databases.is_empty()
            && self.dropped_databases.is_empty()
    }
}
