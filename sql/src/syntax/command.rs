//! What a statement says, before any name in it is looked up.

use std::time::Duration;

use skep::{
    Alteration, Column, Comparison, DatabaseDefinition, FileFormat, Properties, TableName,
    TransactionId,
};

use super::Position;
use super::ast::{Expr, OrderByExpr, Query, TableFactor};
use crate::MergeWhen;

#[expect(clippy::large_enum_variant, reason = "there is one for each statement")]
pub(crate) enum Command {
    Query(Box<Query>),
    Explain { analyze: bool, command: Box<Command> },
    Copy(Copy),
    Change(Change),
    Show(Show),
    Maintain(TableRef, Maintenance),
    Use(String),
    Set { key: String, value: String },
    Reset(Option<String>),
    Begin { serializable: bool },
    Commit,
    Rollback,
    AbortTransactions(Vec<TransactionId>),
}

/// A statement that runs in a transaction.
pub(crate) enum Change {
    /// Hive's `FROM … INSERT … INSERT …` has several.
    Insert(Vec<Insert>),
    Update(Target, Vec<Assignment>),
    Delete(Target),
    Merge(Box<Merge>),
    Load(Load),
    Truncate(TableRef, Partition),
    Restore(TableRef, AsOf),
    Import(Import),
    CreateDatabase {
        definition: DatabaseDefinition,
        if_not_exists: bool,
    },
    AlterDatabase(String, Properties),
    DropDatabase {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(Box<CreateTable>),
    CreateView(CreateView),
    Drop {
        table: TableRef,
        is_view: bool,
        if_exists: bool,
    },
    Alter {
        table: TableRef,
        if_exists: bool,
        action: Alter,
    },
}

/// A table's name as it was typed.
#[derive(Clone, Debug)]
pub(crate) struct TableRef {
    pub database: Option<String>,
    pub table: String,
    pub position: Option<Position>,
}

impl TableRef {
    pub(crate) fn in_database(&self, current: &str) -> TableName {
        TableName::new(self.database.as_deref().unwrap_or(current), &self.table)
    }
}

impl From<&TableName> for TableRef {
    fn from(name: &TableName) -> Self {
        Self { database: Some(name.database.clone()), table: name.table.clone(), position: None }
    }
}

/// `PARTITION (a = 1, b)`. A key with no value is dynamic, or matches every value.
pub(crate) type Partition = Vec<(String, Option<(Comparison, Expr)>)>;

pub(crate) type Assignment = (String, Expr);

pub(crate) enum AsOf {
    Version(Expr),
    Timestamp(Expr),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InsertMode {
    Append,
    Overwrite,
    Replace,
}

pub(crate) struct Insert {
    pub table: TableRef,
    pub mode: InsertMode,
    pub partition: Partition,
    pub if_not_exists: bool,
    pub columns: Option<Vec<String>>,
    pub by_name: bool,
    pub query: Box<Query>,
}

/// The rows that an UPDATE or a DELETE changes.
pub(crate) struct Target {
    pub table: TableRef,
    pub alias: Option<String>,
    pub condition: Option<Expr>,
}

pub(crate) struct Merge {
    pub table: TableRef,
    pub alias: Option<String>,
    pub source: TableFactor,
    pub on: Expr,
    pub clauses: Vec<Clause>,
}

pub(crate) struct Clause {
    pub when: MergeWhen,
    pub condition: Option<Expr>,
    pub action: Action,
}

pub(crate) enum Action {
    UpdateAll,
    Update(Vec<Assignment>),
    InsertAll,
    Insert(Option<Vec<String>>, Vec<Expr>),
    Delete,
}

pub(crate) struct Load {
    pub table: TableRef,
    pub path: String,
    pub local: bool,
    pub overwrite: bool,
    pub partition: Partition,
}

pub(crate) struct Copy {
    pub query: Box<Query>,
    pub path: String,
    pub format: Option<String>,
    pub text_properties: Properties,
    pub partition_by: Vec<String>,
    pub overwrite: bool,
}

#[derive(Clone)]
pub(crate) struct ColumnSpec {
    pub column: Column,
    pub default: Option<Expr>,
}

pub(crate) struct Import {
    pub table: TableRef,
    pub directory: String,
    pub write_ids: Option<String>,
    pub matching: Option<Matching>,
}

/// How the columns of files are matched with a table's.
#[derive(Clone, Copy)]
pub(crate) enum Matching {
    ByName,
    ByPosition,
}

#[derive(Default)]
pub(crate) struct Layout {
    pub columns: Vec<ColumnSpec>,
    pub primary_key: Option<Vec<String>>,
    pub partition_by: Vec<String>,
    pub buckets: Option<(Vec<String>, usize)>,
    pub format: Option<FileFormat>,
    /// Whether it names Hadoop's classes for the format, as Hive's SHOW CREATE TABLE does.
    pub is_printed_by_hive: bool,
    pub serde_properties: Properties,
    pub location: Option<String>,
    pub properties: Properties,
    pub comment: Option<String>,
}

pub(crate) struct CreateTable {
    pub table: TableRef,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub temporary: bool,
    pub external: bool,
    pub transactional: bool,
    pub layout: Layout,
    pub like: Option<TableRef>,
    pub query: Option<Box<Query>>,
}

pub(crate) struct CreateView {
    pub table: TableRef,
    pub or_replace: bool,
    pub must_exist: bool,
    pub if_not_exists: bool,
    pub columns: Vec<(String, Option<String>)>,
    pub comment: Option<String>,
    pub properties: Properties,
    pub query: Box<Query>,
    /// The query as it was typed.
    pub text: String,
}

pub(crate) enum Alter {
    Rename(TableRef),
    /// What follows ALTER VIEW.
    OfView(Box<Alter>),
    ReplaceColumns(Vec<ColumnSpec>),
    /// A change that the engine takes as it stands.
    Direct(Alteration),
    AddColumns {
        columns: Vec<ColumnSpec>,
        if_not_exists: bool,
    },
    DropColumns {
        columns: Vec<String>,
        if_exists: bool,
    },
    ChangeColumn(String, ColumnSpec),
    SetDefault(String, Expr),
    CreateIndex {
        name: String,
        columns: Vec<String>,
        if_not_exists: bool,
    },
    DropIndex {
        name: String,
        if_exists: bool,
    },
    AddPartitions {
        /// Each with its LOCATION.
        partitions: Vec<(Partition, Option<String>)>,
        if_not_exists: bool,
    },
    DropPartitions {
        partitions: Vec<Partition>,
        if_exists: bool,
    },
    Repair {
        add: bool,
        drop: bool,
    },
    Rebalance {
        partition: Partition,
        buckets: Option<usize>,
        order_by: Vec<OrderByExpr>,
    },
}

/// Work on a table's files that changes no row, and so is part of no transaction.
pub(crate) enum Maintenance {
    Compact { partition: Partition, major: bool },
    Concatenate(Partition),
    Archive { partition: Partition, archived: bool },
    Vacuum { retain: Option<Duration>, dry_run: bool },
    Export { directory: String, overwrite: bool },
    Analyze,
}

/// WHERE, ORDER BY and LIMIT.
pub(crate) struct Narrowing {
    pub condition: Option<Expr>,
    pub order_by: Vec<OrderByExpr>,
    pub limit: Option<usize>,
}

pub(crate) enum Show {
    Databases(Option<String>),
    Tables { database: Option<String>, pattern: Option<String>, only_views: bool },
    Columns(TableRef, Option<String>),
    Partitions(TableRef, Partition, Box<Narrowing>),
    CreateDatabase(String),
    Function(String),
    CreateTable(TableRef),
    HiveScript(TableRef),
    Properties(TableRef, Option<String>),
    Indexes(TableRef),
    Functions(Option<String>),
    Transactions,
    Locks(Option<TableRef>),
    Compactions(Option<TableRef>),
    Settings(Option<String>),
    Database(String),
    Table { table: TableRef, detailed: bool, partition: Partition, column: Option<String> },
    Query(Box<Query>),
    History(TableRef),
}
