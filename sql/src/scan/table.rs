//! A table for other people's DataFusion sessions.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use skep::Table;

use super::{Origin, Relation, ScanOptions};

/// One snapshot of a table, as a DataFusion [`TableProvider`].
///
/// Columns, filters and limits are pushed down, and the scan is spread over the session's partitions.
///
/// ```
/// # use std::sync::Arc;
/// use skep_sql::datafusion::prelude::SessionContext;
/// # let warehouse = skep::Warehouse::in_memory()?;
/// # skep_sql::Session::new(warehouse.clone()).execute("CREATE TABLE prices (close DOUBLE)")?;
/// let table = skep_sql::SkepTable::new(warehouse.snapshot()?.table("prices")?)?;
/// SessionContext::new().register_table("prices", Arc::new(table))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct SkepTable(Relation);

impl SkepTable {
    /// Serves the table's columns.
    pub fn new(table: Table) -> skep::Result<Self> {
        Self::open(table, false)
    }

    /// Also serves `ROW__ID` and `ROW__PARTITION`, which together name a row.
    pub fn with_row_ids(table: Table) -> skep::Result<Self> {
        Self::open(table, true)
    }

    fn open(table: Table, row_ids: bool) -> skep::Result<Self> {
        let (label, origin) = (table.name().to_string(), Origin::Table { table, row_ids });
        Relation::new(label, origin, ScanOptions::default(), str::to_owned).map(Self)
    }
}

#[async_trait]
impl TableProvider for SkepTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.scan(state, projection, filters, limit).await
    }
}
