//! Statements that change or export tables, as calls of the engine.

mod alter;
mod assign;
mod create;
mod files;
mod insert;
mod maintain;
mod merge;
mod migrate;
mod partition;
mod properties;
mod rewrite;
mod values;

use datafusion::arrow::array::RecordBatch;
use skep::{Error, Result, Snapshot, Table, TableKind, Transaction, WriteCounts};

pub(crate) use files::copy;
pub(crate) use maintain::maintain;
pub(crate) use partition::{matching_partitions, partition_filter};

use crate::error::SqlResult;
use crate::inspect::{is_system_database, texts};
use crate::plan::Binder;
use crate::syntax::{Change, Command, TableRef};

/// Makes one attempt at a change. Gives the counts if it is one that writes rows.
pub(crate) fn apply(
    binder: &Binder,
    txn: &mut Transaction,
    change: &Change,
) -> SqlResult<Option<WriteCounts>> {
    let no_rows = |done: SqlResult<()>| done.map(|()| None);
    match change {
        Change::Insert(inserts) => {
            let mut total = WriteCounts::default();
            for one in inserts {
                total += insert::insert(binder, txn, one)?;
            }
            Ok(Some(total))
        }
        Change::Update(target, set) => {
            rewrite::update(binder, target, set)?.run(binder, txn).map(Some)
        }
        Change::Delete(target) => rewrite::delete(binder, target)?.run(binder, txn).map(Some),
        Change::Merge(statement) => merge::merge(binder, statement)?.run(binder, txn).map(Some),
        Change::Load(load) => files::load(binder, txn, load).map(Some),
        Change::Import(import) => migrate::import(binder, txn, import).map(Some),
        Change::Restore(table, point) => {
            Ok(Some(txn.table(binder.name(table))?.restore(binder.version_of(point)?)?))
        }
        Change::Truncate(table, partition) => {
            let table = binder.table(table)?;
            Ok(Some(
                txn.table(table.name())?.truncate(&partition_filter(binder, &table, partition)?)?,
            ))
        }
        Change::CreateTable(create) => create::table(binder, txn, create),
        Change::CreateView(create) => no_rows(create::view(binder, txn, create)),
        Change::Drop { table, is_view, if_exists } => {
            no_rows(create::drop(binder, txn, table, *is_view, *if_exists))
        }
        Change::Alter { table, if_exists, action } => match existing(binder, table, *if_exists)? {
            Some(table) => no_rows(alter::alter(binder, txn, &table, action)),
            None => Ok(None),
        },
        Change::CreateDatabase { definition, .. } if is_system_database(&definition.name) => Err(
            Error::AlreadyExists(format!("`{}` is built in; pick another name", definition.name))
                .into(),
        ),
        Change::CreateDatabase { definition, if_not_exists } => {
            no_rows(Ok(unless_present(txn.create_database(definition.clone()), *if_not_exists)?))
        }
        Change::AlterDatabase(name, properties) => {
            let mut database = txn.snapshot().database(name)?;
            database.properties.extend(properties.clone());
            no_rows(Ok(txn.alter_database(database)?))
        }
        Change::DropDatabase { name, if_exists, cascade } => {
            no_rows(Ok(unless_absent(txn.drop_database(name, *cascade), *if_exists)?))
        }
    }
}

/// Whether a change is to temporary tables, which have a warehouse of their own.
pub(crate) fn is_temporary(
    change: &Change,
    temporary: Option<&Snapshot>,
    database: &str,
) -> Result<bool> {
    let is_one = |table: &TableRef| {
        temporary.is_some_and(|snapshot| snapshot.table(table.in_database(database)).is_ok())
    };
    Ok(match change {
        Change::CreateTable(create) => create.temporary,
        Change::Insert(inserts) => {
            match inserts.iter().filter(|insert| is_one(&insert.table)).count() {
                0 => false,
                count if count == inserts.len() => true,
                _ => {
                    return Err(Error::unsupported(
                        "one statement cannot insert into both temporary and lasting tables",
                    ));
                }
            }
        }
        Change::Update(target, _) | Change::Delete(target) => is_one(&target.table),
        Change::Merge(merge) => is_one(&merge.table),
        Change::Load(load) => is_one(&load.table),
        Change::Truncate(table, _) | Change::Restore(table, _) => is_one(table),
        Change::Drop { table, .. } | Change::Alter { table, .. } => is_one(table),
        Change::Import(import) => is_one(&import.table),
        Change::CreateView(_)
        | Change::AlterDatabase(..)
        | Change::CreateDatabase { .. }
        | Change::DropDatabase { .. } => false,
    })
}

/// The operators of a query, or of the query that feeds a write.
pub(crate) fn explain(binder: &Binder, command: Command, analyze: bool) -> SqlResult<RecordBatch> {
    let refusal = |what| Err(Error::unsupported(format!("EXPLAIN {what}")).into());
    let plans = match command {
        Command::Query(query) => vec![binder.query(query)?],
        _ if analyze => {
            return refusal("ANALYZE runs only queries; give it the SELECT that finds the rows");
        }
        Command::Copy(copy) => vec![binder.query(copy.query)?],
        Command::Change(Change::Insert(inserts)) => inserts
            .into_iter()
            .map(|insert| binder.query(insert.query))
            .collect::<SqlResult<_>>()?,
        Command::Change(Change::Update(target, set)) => {
            vec![rewrite::update(binder, &target, &set)?.plan]
        }
        Command::Change(Change::Delete(target)) => vec![rewrite::delete(binder, &target)?.plan],
        Command::Change(Change::Merge(statement)) => vec![merge::merge(binder, &statement)?.plan],
        Command::Change(Change::CreateTable(create)) if let Some(query) = create.query.clone() => {
            vec![binder.query(query)?]
        }
        _ => return refusal("takes a query, or a statement that writes the rows of one"),
    };
    let (executor, mut text) = (binder.context.shared.executor()?, String::new());
    for plan in plans {
        text += &executor.explain(binder.optimize(&plan)?, analyze, &binder.context.cancel)?;
    }
    Ok(texts(["Explain"], text.lines().map(|line| [line.to_owned()])))
}

/// The table, or nothing if it is missing and may be.
fn existing(binder: &Binder, table: &TableRef, may_be_missing: bool) -> SqlResult<Option<Table>> {
    match binder.table(table) {
        Err(error) if may_be_missing && matches!(error.error, Error::NotFound(_)) => Ok(None),
        found => found.map(Some),
    }
}

/// IF NOT EXISTS
fn unless_present(done: Result<()>, is_allowed: bool) -> Result<()> {
    done.or_else(|error| {
        if is_allowed && matches!(error, Error::AlreadyExists(_)) { Ok(()) } else { Err(error) }
    })
}

/// IF EXISTS
fn unless_absent(done: Result<()>, is_allowed: bool) -> Result<()> {
    done.or_else(|error| {
        if is_allowed && matches!(error, Error::NotFound(_)) { Ok(()) } else { Err(error) }
    })
}

fn is_view(table: &Table) -> bool {
    matches!(table.definition().kind, TableKind::View { .. })
}
