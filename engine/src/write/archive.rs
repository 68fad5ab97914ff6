//! Archived partitions: packed into the fewest and smallest files, readable, and closed to writes.
//!
//! The mark is part of the table's definition, so setting it conflicts with every concurrent write.

use std::sync::Arc;

use skep_txn::{TableEntry, WriteCounts};
use skep_types::{CancelToken, Error, Predicate, Result, TableId, TableKind, TableName};

use crate::transaction::TableWork;
use crate::{Transaction, TransactionOptions, Warehouse};

impl Warehouse {
    /// Packs the partitions of a managed table that `partitions` selects, as
    /// [`concatenate`](Self::concatenate) does, and compresses those of a transactional table harder.
    /// They refuse writes until [`unarchive`](Self::unarchive).
    pub fn archive(
        &self,
        name: impl Into<TableName>,
        partitions: &Predicate,
        cancel: CancelToken,
    ) -> Result<()> {
        let (name, options) = (
            name.into(),
            TransactionOptions { cancel: cancel.clone(), ..TransactionOptions::default() },
        );
        let marked = self.transact_with(options, |txn| mark(txn, &name, partitions, true))?.value;
        match marked.flatten() {
            Some((table, names)) => self.compactor(cancel)?.pack_archive(table, &names),
            None => Ok(()),
        }
    }

    /// Lets the archived partitions that `partitions` selects be written to again.
    pub fn unarchive(&self, name: impl Into<TableName>, partitions: &Predicate) -> Result<()> {
        let name = name.into();
        self.transact(|txn| mark(txn, &name, partitions, false)).map(drop)
    }
}

/// Gives the partitions that it marked, unless the table is plain. Those are packed here, because that
/// is a write.
fn mark(
    txn: &mut Transaction,
    name: &TableName,
    partitions: &Predicate,
    archived: bool,
) -> Result<Option<(TableId, Vec<String>)>> {
    txn.write(|txn| {
        let table = txn.snapshot.table(name)?;
        let (definition, name) = (table.definition(), table.name());
        let is_plain = matches!(definition.kind, TableKind::Plain(_));
        if !is_plain {
            table.transactional("archived")?;
        }
        if definition.partition_by.is_empty() {
            return Err(Error::invalid(format!(
                "`{name}` has no partitions to archive; CONCATENATE packs its files"
            )));
        }
        let mut names = table.view.partitions_matching(partitions)?;
        if names.iter().all(|name| definition.archived.contains(name) == archived) {
            let state = if archived { "not archived yet" } else { "archived" };
            return Err(Error::invalid(format!(
                "`{name}` has no partition where {partitions} that is {state}"
            )));
        }
        if is_plain && archived {
            txn.table_work(&table)?.set_archived(&names, false);
            txn.table(name)?.concatenate(partitions)?;
        }
        let work = txn.table_work(&table)?;
        work.set_archived(&names, archived);
        work.did(if archived { "ARCHIVE" } else { "UNARCHIVE" }, WriteCounts::default());
        names.retain(|name| definition.archived.contains(name) != archived);
        Ok((!is_plain).then_some((table.id(), names)))
    })
}

impl TableWork {
    pub(super) fn set_archived(&mut self, names: &[String], archived: bool) {
        let entry = &self.view.entry;
        if names.iter().any(|name| entry.definition.archived.contains(name) != archived) {
            let mut definition = (*entry.definition).clone();
            for name in names {
                match archived {
                    true => definition.archived.insert(name.clone()),
                    false => definition.archived.remove(name),
                };
            }
            self.redefine(TableEntry { definition: Arc::new(definition), ..entry.clone() });
        }
    }

    /// Fails if the transaction has added to, deleted from or overwritten an archived partition.
    pub(super) fn refuse_archived(&self) -> Result<()> {
        let (entry, own) = (&self.view.entry, &self.view.own);
        let mut touched =
            self.extended.iter().chain(own.deleted.keys()).chain(&own.overwritten().partitions);
        match touched.find(|name| entry.definition.archived.contains(*name)) {
            None => Ok(()),
            Some(partition) => Err(Error::invalid(format!(
                "the partition {partition} of `{}` is archived; use ALTER TABLE … UNARCHIVE PARTITION first",
                entry.name
            ))),
        }
    }
}
