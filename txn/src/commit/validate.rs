//! Decides whether a commit may go ahead. It only reads.

use skep_types::{Error, Result, Version, fold_name};

use super::{Commit, CommitOutcome, Redefinition, TableCommit};
use crate::connections::Sql;
use crate::footprint::Verdict;
use crate::pins::Head;
use crate::schema::{LIVE, from_blob};
use crate::transactions::check_open;

/// Why `commit` cannot be recorded now, if there is a reason.
pub(super) fn objection(
    sql: Sql<'_>,
    commit: &Commit,
    head: Head,
) -> Result<Option<CommitOutcome>> {
    if let Some(transaction) = commit.transaction {
        check_open(sql, transaction)?;
    }
    if let Some((app_id, app_version)) = &commit.app
        && sql.any(
            "SELECT 1 FROM app_versions WHERE app_id = ? AND app_version >= ?",
            (app_id, app_version),
        )?
    {
        return Ok(Some(CommitOutcome::Skipped(head.version)));
    }
    if head.version == commit.snapshot {
        return Ok(None);
    }
    if head.defined > commit.snapshot {
        check_names(sql, commit)?;
    }
    let mut inspect = false;
    for table in &commit.tables {
        inspect |= needs_inspection(sql, commit, table)?;
    }
    Ok(inspect.then_some(CommitOutcome::Inspect))
}

fn conflict(name: &str, version: u64, reason: &str) -> Error {
    Error::Conflict { table: name.into(), version: Version(version), reason: reason.into() }
}

fn needs_inspection(sql: Sql<'_>, commit: &Commit, table: &TableCommit) -> Result<bool> {
    let query =
        "SELECT version, footprint FROM changes LEFT JOIN footprints USING (table_id, version)
                 WHERE table_id = ? AND version > ? ORDER BY version";
    let since = commit.snapshot.max(commit.inspected_through).0;
    let mut inspect = false;
    let earlier: Vec<(u64, Option<Vec<u8>>)> =
        sql.rows(query, (table.id.0, commit.snapshot.0), |row| row.try_into())?;
    for (version, footprint) in earlier {
        let Some(footprint) = footprint else {
            return Err(conflict(&table.name, version, "can no longer be compared with this one"));
        };
        match table.footprint.verdict(table.has_reads, &from_blob(&footprint)?) {
            Verdict::Clear => {}
            Verdict::Inspect => inspect |= version > since,
            Verdict::Conflict(reason) => return Err(conflict(&table.name, version, reason)),
        }
    }
    Ok(inspect)
}

/// Names were free, and databases there or empty, in the snapshot. Only later commits can differ.
fn check_names(sql: Sql<'_>, commit: &Commit) -> Result<()> {
    let snapshot = commit.snapshot.0;
    let refuse = |name: &str, versions: Vec<u64>, reason| match versions.first() {
        Some(version) => Err(conflict(name, *version, reason)),
        None => Ok(()),
    };
    let database_changes = |name: &str| {
        let query = "SELECT CASE WHEN added > ?2 THEN added ELSE removed END FROM databases
                     WHERE folded_name = ?1 AND (added > ?2 OR removed > ?2 AND removed < ?3)";
        refuse(
            name,
            sql.values(query, (fold_name(name), snapshot, LIVE))?,
            "made or dropped the database",
        )
    };
    for database in &commit.created_databases {
        database_changes(&database.name)?;
    }
    for name in &commit.dropped_databases {
        database_changes(name)?;
        let query =
            "SELECT added FROM definitions WHERE folded_database = ? AND removed = ? AND added > ?";
        refuse(
            name,
            sql.values(query, (fold_name(name), LIVE, snapshot))?,
            "put a table in the database",
        )?;
    }
    for table in &commit.tables {
        if let Some(Redefinition::Define(name, _)) = &table.redefinition {
            database_changes(&name.database)?;
            let query = "SELECT added FROM definitions
                         WHERE folded_database = ? AND folded_name = ? AND removed = ? AND added > ?";
            let folded = name.folded();
            let versions = sql.values(query, (folded.database, folded.table, LIVE, snapshot))?;
            refuse(&name.to_string(), versions, "defined a table of that name")?;
        }
    }
    Ok(())
}
