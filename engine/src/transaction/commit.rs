//! Turns a transaction's work into a commit, and sees it through validation.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skep_compaction::Activity;
use skep_format::acid::{InlinePayload, KeyHashes};
use skep_table::paths::Maker;
use skep_table::{Output, RowsByPartition};
use skep_txn::{
    Commit, CommitOutcome, FileEntry, Footprint, InlineEvents, Redefinition, TableCommit,
};
use skep_types::{Result, RowSet, TableId, Version, WriteId};

use super::inspect::Inspection;
use super::reads::TableReads;
use super::{Committed, Registration, TableWork, Transaction};
use crate::plain;

/// More delete events than this go to files. Inline, each takes about two bytes.
const MAX_INLINE_DELETES: u64 = 1 << 17;
/// After this many inspections that new commits overtook, the next is made during a turn.
const INSPECTIONS_BEFORE_TURN: usize = 2;
/// The turn in which a commit to a plain table gets the file lock and writes its journal.
const FILE_TURN: Duration = Duration::from_secs(1);

impl Transaction {
    /// Makes its writes durable and visible, and gives their version. With no write, that is the
    /// version that it read.
    ///
    /// After [`OutcomeUnknown`](crate::Error::OutcomeUnknown) the commit may or may not be saved. After any other error
    /// nothing is, and after [`Conflict`](crate::Error::Conflict) the work can be run again.
    pub fn commit(self) -> Result<Version> {
        Ok(self.commit_and_report()?.version)
    }

    /// [`commit`](Self::commit), which also says whether the transaction was skipped.
    pub fn commit_and_report(mut self) -> Result<Committed<()>> {
        let warehouse = self.warehouse().clone();
        warehouse.open_store()?;
        if self.skipped {
            return Ok(Committed::skipped(warehouse.version()?));
        }
        self.pack_memory(|work| work.packed.is_none())?;
        let reads = self.reads.take();
        let mut commit = Arc::new(self.prepare(&reads)?);
        if commit.is_empty() {
            self.id().map_or(Ok(()), |id| warehouse.store().catalog.check_open(id))?;
            return Ok(Committed::at(self.snapshot.version()));
        }
        let (background, work) = (warehouse.writable()?, self.snapshot.work.clone());
        if self.turn.is_none() && plain::witness(&work).is_some() {
            // Whoever has the turn may need the file lock, so this never holds that while it queues.
            let tables: Vec<_> = work.tables.keys().copied().collect();
            self.turn = Some(warehouse.store().catalog.take_turn(
                &tables,
                FILE_TURN,
                &self.options.cancel,
            )?);
        }
        plain::commit_with_files(&warehouse, &work, || {
            let committed = self.validate_and_commit(&mut commit, &reads)?;
            if !committed.skipped {
                self.registration.committed(&commit);
                let written = commit
                    .tables
                    .iter()
                    .filter(|table| !(table.inline.is_empty() && table.files.is_empty()));
                written.for_each(|table| background.note(table.id, activity(table)));
            }
            Ok(committed)
        })
    }

    fn prepare(&mut self, reads: &BTreeMap<TableId, TableReads>) -> Result<Commit> {
        let work = self.snapshot.work.clone();
        let mut tables = Vec::new();
        for (id, table) in work.tables.iter().filter(|(_, table)| !(table.created && table.dropped))
        {
            tables.push(TableCommit {
                has_reads: reads.contains_key(id),
                ..table_commit(table, &mut self.registration)?
            });
        }
        let only_read = reads.iter().filter(|(id, _)| !work.tables.contains_key(id));
        tables.extend(only_read.map(|(id, reads)| TableCommit {
            id: *id,
            name: reads.view.entry.name.to_string(),
            has_reads: true,
            ..TableCommit::default()
        }));
        Ok(Commit {
            transaction: self.registration.id(),
            snapshot: self.snapshot.version(),
            inspected_through: self.snapshot.version(),
            app: self.options.app.clone(),
            dropped_databases: work.dropped_databases.iter().cloned().collect(),
            created_databases: work.created_databases.values().cloned().collect(),
            tables,
        })
    }

    fn validate_and_commit(
        &mut self,
        commit: &mut Arc<Commit>,
        reads: &BTreeMap<TableId, TableReads>,
    ) -> Result<Committed<()>> {
        let (catalog, cancel) = (&self.snapshot.warehouse.store().catalog, &self.options.cancel);
        let mut inspections = 0;
        loop {
            cancel.check()?;
            match catalog.commit(commit, &mut self.turn, cancel)? {
                CommitOutcome::Inspect => inspections += 1,
                CommitOutcome::Committed(version) => return Ok(Committed::at(version)),
                CommitOutcome::Skipped(version) => return Ok(Committed::skipped(version)),
            }
            let (started, newest) = (catalog.clock().instant(), catalog.pin()?);
            for table in &commit.tables {
                let (work, reads) = (
                    self.snapshot.work.tables.get(&table.id).map(|work| &**work),
                    reads.get(&table.id),
                );
                if let Some(view) = work.map(|work| &work.view).or(reads.map(|reads| &reads.view)) {
                    Inspection { view, work, reads }.run(commit.inspected_through, &newest)?;
                }
            }
            Arc::make_mut(commit).inspected_through = newest.version();
            if inspections % INSPECTIONS_BEFORE_TURN == 0 {
                let tables: Vec<_> = commit.tables.iter().map(|table| table.id).collect();
                self.turn = None;
                let allowance = 2 * (catalog.clock().instant() - started);
                self.turn = Some(catalog.take_turn(&tables, allowance, cancel)?);
            }
        }
    }
}

fn activity(table: &TableCommit) -> Activity {
    let in_files = table.files.iter().filter_map(|file| file.partition.clone());
    Activity {
        partitions: table
            .inline
            .iter()
            .map(|events| events.partition.clone())
            .chain(in_files)
            .collect(),
        inline_bytes: table.inline.iter().map(|events| events.bytes.len()).sum(),
        wrote_files: !table.files.is_empty(),
    }
}

/// One table's part of the commit. Its rows in memory are packed.
fn table_commit(work: &TableWork, registration: &mut Registration) -> Result<TableCommit> {
    let (entry, own) = (&work.view.entry, &*work.view.own);
    let named = TableCommit {
        id: entry.id,
        name: entry.name.to_string(),
        operation: work.operations.join(", "),
        ..TableCommit::default()
    };
    if work.dropped {
        let footprint = Footprint { redefined: true, ..Footprint::default() };
        return Ok(TableCommit { redefinition: Some(Redefinition::Drop), footprint, ..named });
    }
    let deleted: RowsByPartition = own
        .deleted
        .iter()
        .filter(|(_, rows)| !rows.is_empty())
        .map(|(name, rows)| (name.clone(), (**rows).clone()))
        .collect();
    let (mut files, mut write_ids): (Vec<_>, _) =
        (own.files().cloned().collect(), work.write_ids.clone());
    let mut payloads: BTreeMap<_, _> = work
        .packed
        .iter()
        .flatten()
        .map(|write| (write.partition.to_string(), write.payload.clone()))
        .collect();

    // Hive applies a delete only to earlier write ids, so the twin of a delta cannot name its rows.
    let twin = work.last_delta.filter(|delta| {
        deleted.values().flat_map(RowSet::groups).all(|(write_id, ..)| write_id < *delta)
    });
    let delete_count: u64 = deleted.values().map(RowSet::len).sum();
    if delete_count > MAX_INLINE_DELETES || delete_count > 0 && twin.is_some() {
        let write_id = twin.map_or_else(|| registration.allot_write_id(entry.id), Ok)?;
        write_ids.extend(twin.is_none().then_some(write_id));
        files.extend(write_delete_delta(work, write_id, &deleted)?);
    } else {
        for (partition, rows) in &deleted {
            payloads.entry(partition.clone()).or_default().deleted = rows.clone();
        }
    }

    let mut key_hashes = work.key_hashes.clone().unwrap_or_default();
    key_hashes.sort_unstable();
    // Rows that were written before the key was defined have no hashes.
    let primary =
        entry.definition.primary_key().filter(|_| work.key_hashes.is_some() && !work.redefined);
    let mut listed = primary
        .map(|primary| KeyHashes { columns: primary.columns.clone(), hashes: key_hashes.clone() });
    let mut updates = work.updates.clone();
    for rows in updates.after.values_mut() {
        for (_, bucket, row_ids) in rows.split_off(skep_table::PROVISIONAL_WRITE_IDS).groups() {
            rows.insert_group(WriteId(0), bucket, row_ids.clone());
        }
    }
    Ok(TableCommit {
        redefinition: work
            .redefined
            .then(|| Redefinition::Define(entry.name.clone(), entry.definition.clone())),
        footprint: Footprint {
            redefined: work.redefined,
            overwritten: own.overwritten().clone(),
            extended: work.extended.clone(),
            made_partition: !own.added_partitions.is_empty(),
            deleted,
            key_hashes,
            unlisted_keys: work.key_hashes.is_none(),
        },
        counts: work.counts,
        updates,
        write_ids,
        files,
        superseded_files: own.superseded_files().to_vec(),
        inline: payloads
            .into_iter()
            .map(|(partition, payload)| {
                let keys = listed.take_if(|_| payload.rows.is_some());
                inline_events(partition, &payload, keys.as_ref())
            })
            .collect::<Result<_>>()?,
        tombstones: work.tombstones.clone(),
        added_partitions: own.added_partitions.iter().cloned().collect(),
        dropped_partitions: own.dropped_partitions.iter().cloned().collect(),
        dropped_indexes: work.dropped_indexes.clone(),
        ..named
    })
}

fn inline_events(
    partition: String,
    payload: &InlinePayload,
    keys: Option<&KeyHashes>,
) -> Result<InlineEvents> {
    let inserted = payload.buckets.iter().map(|(_, count)| count).sum();
    Ok(InlineEvents {
        partition,
        inserted,
        deleted: payload.deleted.len(),
        bytes: payload.encode(keys)?,
    })
}

fn write_delete_delta(
    work: &TableWork,
    write_id: WriteId,
    deleted: &RowsByPartition,
) -> Result<Vec<FileEntry>> {
    let output = Output::new(&work.view, Maker::Write(write_id), &work.view.store.pool)?;
    let mut buckets = BTreeMap::<_, RowSet>::new();
    for (partition, rows) in deleted {
        for (victim, bucket, row_ids) in rows.groups() {
            buckets.entry((partition, bucket.bucket()?)).or_default().insert_group(
                victim,
                bucket,
                row_ids.clone(),
            );
        }
    }
    let files = output.pool().map(buckets.into_iter().collect(), |((partition, bucket), rows)| {
        output.write_deletes(
            partition,
            bucket,
            (write_id, write_id),
            rows.iter().map(|key| (key, write_id)),
        )
    });
    let files = files.into_iter().collect::<Result<_>>()?;
    output.seal()?;
    Ok(files)
}
