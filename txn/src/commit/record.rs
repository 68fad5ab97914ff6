//! Writes the rows of a commit that was validated.

use skep_types::{Result, Revision, Version, WriteId, fold_name};

use super::{Commit, Redefinition, TableCommit};
use crate::connections::Sql;
use crate::entries::Fate;
use crate::history::Details;
use crate::pins::Head;
use crate::schema::{LIVE, to_blob, to_json};
use crate::{FileKind, transactions};

pub(super) fn record(
    sql: Sql<'_>,
    commit: &Commit,
    before: Head,
    now_micros: i64,
) -> Result<Version> {
    let mut head = Head {
        revision: Revision(before.revision.0 + 1),
        version: Version(before.version.0 + 1),
        defined: before.defined,
        // Times ascend with versions even when the clock steps back.
        time_micros: now_micros.max(before.time_micros + 1),
    };
    if record_definitions(sql, commit, head)? {
        head.defined = head.version;
    }
    head.write(sql)?;
    for table in commit.written() {
        record_table(sql, table, head)?;
    }
    if let Some((app_id, app_version)) = &commit.app {
        sql.run("INSERT OR REPLACE INTO app_versions VALUES (?, ?)", (app_id, app_version))?;
    }
    if let Some(transaction) = commit.transaction {
        // Whatever it reserved and did not commit above is garbage from here on.
        transactions::end(sql, transaction)?;
    }
    Ok(head.version)
}

/// All old names end before any new one starts, so one commit can swap two. Says if there were any.
fn record_definitions(sql: Sql<'_>, commit: &Commit, head: Head) -> Result<bool> {
    let version = head.version.0;
    let redefined: Vec<_> = commit
        .tables
        .iter()
        .filter_map(|table| Some((table.id.0, table.redefinition.as_ref()?)))
        .collect();
    for (id, _) in &redefined {
        sql.run(
            "UPDATE definitions SET removed = ? WHERE table_id = ? AND removed = ?",
            (version, id, LIVE),
        )?;
    }
    for name in &commit.dropped_databases {
        sql.run(
            "UPDATE databases SET removed = ? WHERE folded_name = ? AND removed = ?",
            (version, fold_name(name), LIVE),
        )?;
    }
    for database in &commit.created_databases {
        let params = (fold_name(&database.name), to_json(database)?, version, LIVE);
        sql.run("INSERT INTO databases VALUES (?, ?, ?, ?)", params)?;
    }
    for (id, redefinition) in &redefined {
        match redefinition {
            Redefinition::Drop => {
                sql.run("UPDATE tables SET dropped = ? WHERE id = ?", (head.revision.0, id))?
            }
            Redefinition::Define(name, definition) => {
                let folded = name.folded();
                let json = to_json(definition)?;
                sql.run(
                    "INSERT INTO definitions VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    (
                        id,
                        folded.database,
                        folded.table,
                        &name.database,
                        &name.table,
                        json,
                        version,
                        LIVE,
                    ),
                )?;
                sql.run("UPDATE tables SET creator = NULL WHERE id = ?", [id])?
            }
        };
    }
    Ok(!(redefined.is_empty()
        && commit.dropped_databases.is_empty()
        && commit.created_databases.is_empty()))
}

fn record_table(sql: Sql<'_>, table: &TableCommit, head: Head) -> Result<()> {
    let (id, revision, version) = (table.id.0, head.revision.0, head.version.0);
    let mut files_changed = record_files(sql, table, head)?;
    for name in &table.dropped_partitions {
        let drop =
            "UPDATE partitions SET removed = ? WHERE table_id = ? AND name = ? AND removed = ?";
        files_changed |= sql.run(drop, (version, id, name, LIVE))? > 0;
    }
    for name in &table.added_partitions {
        files_changed |= sql.run(
            "INSERT OR IGNORE INTO partitions VALUES (?, ?, ?, ?)",
            (id, name, version, LIVE),
        )? > 0;
    }
    sql.run(
        "UPDATE tables SET version = ?3, last_write_id = last_write_id + ?4,
             inline_added = CASE WHEN ?4 THEN ?2 ELSE inline_added END,
             files_changed = CASE WHEN ?5 THEN ?2 ELSE files_changed END,
             inline_removed = CASE WHEN ?6 THEN ?2 ELSE inline_removed END
         WHERE id = ?1",
        (
            id,
            revision,
            version,
            !table.inline.is_empty(),
            files_changed,
            !table.footprint.overwritten.is_empty(),
        ),
    )?;
    // RETURNING would make a temporary table for each commit.
    let last_write_id = sql.value("SELECT last_write_id FROM tables WHERE id = ?", [id])?;
    let inline_write_id = (!table.inline.is_empty()).then_some(WriteId(last_write_id));
    for events in &table.inline {
        sql.run(
            "INSERT INTO inline VALUES (?, ?, ?, ?, ?, NULL, ?, ?, ?)",
            (
                id,
                LIVE,
                revision,
                &events.partition,
                last_write_id,
                events.inserted,
                events.deleted,
                &events.bytes,
            ),
        )?;
    }
    for write_id in &table.write_ids {
        sql.run("DELETE FROM writes WHERE table_id = ? AND write_id = ?", (id, write_id.0))?;
    }
    table.tombstones.record(sql, table.id, head.version)?;
    let details = Details {
        write_ids: table.write_ids.iter().copied().chain(inline_write_id).collect(),
        overwritten: table.footprint.overwritten.clone(),
        updates: table.updates.clone(),
    };
    let counts = table.counts;
    sql.run(
        "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (
            id,
            version,
            head.time_micros,
            &table.operation,
            counts.inserted,
            counts.updated,
            counts.deleted,
            to_blob(&details)?,
        ),
    )?;
    sql.run("INSERT INTO footprints VALUES (?, ?, ?)", (id, version, to_blob(&table.footprint)?))
        .map(drop)
}

/// An overwrite retires what is live now, which a compaction may have changed since the snapshot.
fn record_files(sql: Sql<'_>, table: &TableCommit, head: Head) -> Result<bool> {
    let (id, revision, version) = (table.id.0, head.revision.0, head.version.0);
    let scope = &table.footprint.overwritten;
    for holder in ["files", "inline"].iter().filter(|_| !scope.is_empty()) {
        let retire = format!(
            "UPDATE {holder} SET removed = ?1, history_until = ?2 WHERE table_id = ?3 AND removed = {LIVE}"
        );
        if scope.whole_table {
            sql.run(&format!("{retire} AND partition IS NOT NULL"), (revision, version, id))?;
            continue;
        }
        for partition in &scope.partitions {
            sql.run(&format!("{retire} AND partition = ?4"), (revision, version, id, partition))?;
        }
    }
    let retire_runs =
        "UPDATE files SET removed = ?1 WHERE table_id = ?2 AND partition IS NULL AND removed = ?3
                       AND (?4 IS NULL OR number = ?4)";
    if scope.whole_table {
        sql.run(retire_runs, (revision, id, LIVE, None::<u32>))?;
    }
    for index in &table.dropped_indexes {
        sql.run(retire_runs, (revision, id, LIVE, FileKind::Index(*index).stored().1))?;
    }
    for (files, fate) in [(&table.files, Fate::Live), (&table.superseded_files, Fate::Superseded)] {
        files.iter().try_for_each(|file| file.insert(sql, table.id, head.revision, fate))?;
    }
    Ok(!(scope.is_empty() && table.files.is_empty() && table.dropped_indexes.is_empty()))
}
