//! A table at one version.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use skep::{ColumnId, Result, Table, Version};

use crate::data::{Data, Destination, Fit};
use crate::error::Fallible;
use crate::interrupt::interruptible;
use crate::process::ProcessLocal;
use crate::rows::Rows;
use crate::session::Name;

#[pyclass(frozen, module = "skep._native")]
pub struct TableState {
    table: ProcessLocal<Table>,
    #[pyo3(get)]
    version: u64,
}

impl TableState {
    pub fn new(table: Table, version: Version) -> Self {
        Self { table: ProcessLocal::new(table), version: version.0 }
    }

    pub fn get(&self) -> Result<&Table> {
        self.table.get()
    }

    fn names(&self, ids: &[ColumnId]) -> Fallible<Vec<String>> {
        let columns = self.get()?.definition().columns_by_id(ids);
        Ok(columns.into_iter().map(|column| column.name.clone()).collect())
    }
}

#[pymethods]
impl TableState {
    fn name(&self) -> Fallible<Name> {
        let name = self.get()?.name();
        Ok((name.database.clone(), name.table.clone()))
    }

    fn primary_key(&self) -> Fallible<Vec<String>> {
        self.names(self.get()?.definition().primary_key().map_or(&[], |key| &key.columns))
    }

    fn partition_by(&self) -> Fallible<Vec<String>> {
        self.names(&self.get()?.definition().partition_by)
    }

    fn properties(&self) -> Fallible<BTreeMap<String, String>> {
        Ok(self.get()?.definition().properties.clone())
    }

    fn location(&self) -> Fallible<PathBuf> {
        Ok(self.get()?.location())
    }

    fn lookup(&self, py: Python<'_>, keys: &Data) -> Fallible<Rows> {
        let (table, cancel) = (self.get()?.clone(), Default::default());
        let fields = table.definition().fields();
        let mut keys = keys.input(py, || Ok(Destination { fields, fit: Fit::Exact }))?;
        let keys = interruptible(py, &cancel, || {
            let keys = keys.read(&cancel)?.concat()?;
            table.lookup(&keys).map(|_| keys)
        })?;
        Ok(Rows::new(table.schema(), move |_| table.lookup(&keys)))
    }
}
