//! What a transaction has read, and so must not change before it commits.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use skep_format::index::{KeyList, hash_key};
use skep_table::TableView;
use skep_types::{ColumnId, Predicate, Result, TableId};

use crate::Table;
use crate::write::Input;

/// Past these, a transaction is taken to have read the whole table.
const MAX_PREDICATES: usize = 10_000;
const MAX_KEYS: usize = 1 << 21;

/// Rows that a transaction depends on, whether they exist or not.
#[derive(Clone, Debug)]
pub enum ReadClaim {
    /// The rows that a filter selects.
    Rows(Predicate),
    /// The rows that equal one of these, in the table's columns that it names.
    Keys(RecordBatch),
}

/// The claims on one table.
#[derive(Clone)]
pub(super) struct TableReads {
    pub view: TableView,
    /// Bound to the table's columns.
    pub predicates: Vec<Predicate>,
    /// For each list of columns, the hashes of the claimed values.
    pub keys: BTreeMap<Vec<ColumnId>, HashSet<u64>>,
}

/// The claims of one transaction. Its snapshots share them.
#[derive(Clone, Default)]
pub(crate) struct Reads(Arc<Mutex<BTreeMap<TableId, TableReads>>>);

impl Reads {
    pub fn add(&self, table: &Table, claim: ReadClaim) -> Result<()> {
        let definition = table.definition();
        let (predicate, keys) = match claim {
            // A custom test need not judge a row at the commit as it did during the read.
            ReadClaim::Rows(predicate) => {
                (predicate.bind(&definition.fields())?.without_custom_tests(), None)
            }
            ReadClaim::Keys(keys) => {
                let ids = definition
                    .column_ids(keys.schema_ref().fields().iter().map(|field| field.name()))?;
                let encodable = !ids.is_empty()
                    && definition
                        .columns_by_id(&ids)
                        .iter()
                        .all(|column| !column.data_type.is_nested());
                match Input::new(table, keys.schema_ref(), &[])?.given_all(&keys, &ids) {
                    Ok(columns) if encodable => {
                        (Predicate::FALSE, Some((ids, KeyList::of(&columns)?)))
                    }
                    _ => (Predicate::TRUE, None),
                }
            }
        };
        let mut tables = self.0.lock();
        let empty = || TableReads {
            view: table.view.clone(),
            predicates: Vec::new(),
            keys: BTreeMap::new(),
        };
        let reads = tables.entry(table.id()).or_insert_with(empty);
        if reads.predicates == [Predicate::TRUE] {
            return Ok(());
        }
        if let Some((ids, keys)) = keys {
            reads.keys.entry(ids).or_default().extend(keys.iter().map(hash_key));
        }
        let key_count: usize = reads.keys.values().map(HashSet::len).sum();
        if predicate == Predicate::TRUE
            || reads.predicates.len() >= MAX_PREDICATES
            || key_count > MAX_KEYS
        {
            (reads.predicates, reads.keys) = (vec![Predicate::TRUE], BTreeMap::new());
        } else if predicate != Predicate::FALSE {
            reads.predicates.push(predicate);
        }
        Ok(())
    }

    pub(super) fn tables(&self) -> Vec<TableId> {
        self.0.lock().keys().copied().collect()
    }

    pub(super) fn take(&self) -> BTreeMap<TableId, TableReads> {
        std::mem::take(&mut self.0.lock())
    }
}
