//! One table of a snapshot.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use skep_format::Batches;
use skep_format::acid::Partition;
use skep_table::{TableStatistics, TableView};
use skep_types::{Error, Index, Result, TableDefinition, TableId, TableKind, TableName, Version};

use crate::transaction::Reads;
use crate::{ReadClaim, Scan, Warehouse, plain};

/// A table or a view, as one [`Snapshot`](crate::Snapshot) shows it.
#[derive(Clone)]
pub struct Table {
    pub(crate) warehouse: Warehouse,
    pub(crate) view: TableView,
    pub(crate) reads: Option<Reads>,
    /// What its transaction has done to the files of plain and external tables.
    pub(crate) files: Arc<plain::FileWork>,
}

impl Table {
    /// Its name, in the case that it was given.
    pub fn name(&self) -> &TableName {
        &self.view.entry.name
    }

    /// Its id, which a rename keeps and a new table of the same name does not.
    pub fn id(&self) -> TableId {
        self.view.entry.id
    }

    /// Its columns, layout and properties.
    pub fn definition(&self) -> &TableDefinition {
        &self.view.entry.definition
    }

    /// The Arrow schema of its rows.
    pub fn schema(&self) -> SchemaRef {
        self.definition().schema()
    }

    /// The directory of its files. A view has none, and gives an empty path.
    pub fn location(&self) -> PathBuf {
        let directory = self.view.entry.directory.as_ref().or(self.definition().location.as_ref());
        directory.map(|directory| self.warehouse.path().join(directory)).unwrap_or_default()
    }

    /// The version of the snapshot.
    pub fn version(&self) -> Version {
        self.view.pin.version()
    }

    /// No commit after this version, up to the snapshot's, changed the table.
    pub fn last_changed(&self) -> Version {
        self.view.last_changed()
    }

    /// Its partitions, by name. A table that is not partitioned has none.
    pub fn partitions(&self) -> Result<Vec<Partition>> {
        let named =
            self.view.partitions()?.into_iter().filter(|partition| !partition.name.is_empty());
        Ok(named.map(|partition| (*partition).clone()).collect())
    }

    /// Its size. No file of a transactional table is read for this.
    pub fn statistics(&self) -> Result<TableStatistics> {
        self.warehouse.store().catalog.check_process()?;
        let mut statistics = match self.definition().kind {
            TableKind::Transactional => self.view.statistics(self.view.partitions()?)?,
            TableKind::View { .. } => TableStatistics::default(),
            TableKind::Plain(_) | TableKind::External(_) => plain::statistics(self)?,
        };
        // An exact count is a read of every row, which a serializable transaction must make as a scan.
        statistics.row_count.take_if(|_| self.reads.is_some());
        Ok(statistics)
    }

    /// Starts a scan of every column and row.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
    }

    /// The rows that have these primary keys, each once and in no particular order. `keys` has the
    /// key's columns, by name.
    pub fn lookup(&self, keys: &RecordBatch) -> Result<Batches> {
        self.scan().keys(keys.clone()).run()
    }

    /// The view, unless the table is of a kind that cannot be `done`.
    pub(crate) fn transactional(&self, done: &str) -> Result<&TableView> {
        let name = self.name();
        Err(Error::unsupported(match self.definition().kind {
            TableKind::Transactional => return Ok(&self.view),
            TableKind::View { .. } => {
                format!("`{name}` is a view, and only a transactional table can be {done}")
            }
            TableKind::Plain(_) => format!(
                "`{name}` is a plain table, and only a transactional one can be {done}; \
                 convert it with ALTER TABLE {name} SET TBLPROPERTIES ('transactional'='true')"
            ),
            TableKind::External(_) => format!(
                "`{name}` is an external table, and only a transactional one can be {done}; \
                 copy it with CREATE TABLE … AS SELECT * FROM {name}"
            ),
        }))
    }

    pub(crate) fn primary_key(&self, purpose: &str) -> Result<&Index> {
        self.transactional("used by key")?;
        self.definition().primary_key().ok_or_else(|| {
            Error::invalid(format!("{purpose} needs a primary key, and `{}` has none; make the table with one, or use MERGE", self.name()))
        })
    }

    pub(crate) fn note_read(&self, claim: impl FnOnce() -> ReadClaim) -> Result<()> {
        self.reads.as_ref().map_or(Ok(()), |reads| reads.add(self, claim()))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({} at version {})", self.name(), self.version())
    }
}
