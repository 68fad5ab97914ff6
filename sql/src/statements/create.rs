//! CREATE and DROP of tables and views.

use datafusion::logical_expr::LogicalPlan;
use skep::{
    Column, DatabaseDefinition, Error, FileFormat, TableDefinition, TableKind, Transaction,
    WriteCounts, same_name,
};

use super::assign::declared_default;
use super::insert::selected;
use super::migrate::adopt;
use super::properties::note_ineffective;
use super::{existing, is_view, unless_present};
use crate::SqlError;
use crate::error::{SqlResult, counted};
use crate::plan::{Binder, POSITIONAL_VIEW};
use crate::syntax::{ColumnSpec, CreateTable, CreateView, TableRef};

pub(super) fn column(binder: &Binder, spec: &ColumnSpec) -> SqlResult<Column> {
    let default = spec
        .default
        .as_ref()
        .map(|expr| declared_default(binder, &spec.column, expr))
        .transpose()?;
    Ok(Column { default: default.flatten(), ..spec.column.clone() })
}

fn columns_of(binder: &Binder, plan: &LogicalPlan) -> SqlResult<Vec<Column>> {
    let rows = binder.rows(plan.clone(), binder.column_names(plan, false))?;
    let fields = skep::fields_from_arrow(&rows.schema())?;
    Ok(fields.into_iter().map(|field| Column::new(field.name, field.data_type)).collect())
}

/// Frees the name for OR REPLACE. False if it is taken and IF NOT EXISTS accepts that.
fn make_way(
    binder: &Binder,
    txn: &mut Transaction,
    table: &TableRef,
    view: bool,
    or_replace: bool,
    if_not_exists: bool,
) -> SqlResult<bool> {
    let name = binder.name(table);
    match txn.snapshot().table(&name) {
        Ok(_) if if_not_exists => return Ok(false),
        Ok(old) if or_replace && is_view(&old) == view => txn.drop_table(&name)?,
        Ok(old) => {
            let error = Error::AlreadyExists(format!("`{}` already exists", old.name()));
            return Err(SqlError { error, position: table.position });
        }
        Err(_) => {}
    }
    Ok(true)
}

pub(super) fn table(
    binder: &Binder,
    txn: &mut Transaction,
    create: &CreateTable,
) -> SqlResult<Option<WriteCounts>> {
    let name = binder.name(&create.table);
    if create.temporary {
        let database =
            DatabaseDefinition::from(binder.snapshots.main.database(&name.database)?.name.as_str());
        unless_present(txn.create_database(database), true)?;
    }
    if !make_way(binder, txn, &create.table, false, create.or_replace, create.if_not_exists)? {
        return Ok(None);
    }
    let plan = create.query.clone().map(|query| binder.query(query)).transpose()?;
    txn.create_table(&name, definition(binder, create, plan.as_ref())?)?;
    let table = txn.snapshot().table(&name)?;
    note_ineffective(binder, &create.layout.properties);
    table.advice()?.into_iter().for_each(|advice| binder.context.note(advice));
    let Some(plan) = plan else { return Ok(None) };
    let rows = selected(binder, &table, &table.definition().columns().collect::<Vec<_>>(), plan)?;
    Ok(Some(txn.table(&name)?.insert(rows)?))
}

fn definition(
    binder: &Binder,
    create: &CreateTable,
    query: Option<&LogicalPlan>,
) -> SqlResult<TableDefinition> {
    let layout = &create.layout;
    let mut columns =
        layout.columns.iter().map(|spec| column(binder, spec)).collect::<SqlResult<Vec<_>>>()?;
    if let Some(plan) = query
        && columns.iter().all(|column| layout.partition_by.contains(&column.name))
    {
        // Only the partition columns may have been declared, and their types stand.
        let declared = std::mem::replace(&mut columns, columns_of(binder, plan)?);
        for column in &mut columns {
            if let Some(key) = declared.iter().find(|key| same_name(&key.name, &column.name)) {
                column.clone_from(key);
            }
        }
    }
    let mut definition = match &create.like {
        Some(model) => binder.table(model)?.definition().like()?,
        None if columns.is_empty() => {
            return Err(Error::invalid("a table needs columns, AS SELECT or LIKE").into());
        }
        None => TableDefinition::new(columns),
    };
    if let Some(key) = &layout.primary_key {
        definition = definition.with_primary_key(key)?;
    }
    if !layout.partition_by.is_empty() {
        definition = definition.partitioned_by(&layout.partition_by)?;
    }
    if let Some((columns, count)) = &layout.buckets {
        definition = definition.bucketed_by(columns, *count)?;
    }
    definition.location = layout.location.as_ref().map(Into::into);
    definition.comment.clone_from(&layout.comment);
    definition.serde_properties.extend(layout.serde_properties.clone());
    definition.properties.extend(layout.properties.clone());
    let is_hives = layout.is_printed_by_hive && !create.external;
    let adopted = is_hives.then(|| adopt(binder, layout, &mut definition)).transpose()?.flatten();
    definition.kind = adopted.map_or_else(|| kind(binder, create, &mut definition), Ok)?;
    if create.like.is_some() && !definition.is_transactional() {
        definition.indexes.clear();
    }
    Ok(definition)
}

/// The kind of table that was asked for. The properties that say so are taken out of `definition`.
fn kind(
    binder: &Binder,
    create: &CreateTable,
    definition: &mut TableDefinition,
) -> SqlResult<TableKind> {
    let mut flag = |key: &str| {
        let value =
            definition.property(key).map(|value| value.to_lowercase().parse::<bool>()).transpose();
        definition.properties.retain(|other, _| !same_name(other, key));
        value.map_err(|_| Error::invalid(format!("the property '{key}' is 'true' or 'false'")))
    };
    let is_external = flag("external")?.unwrap_or(false) || create.external;
    let asked = flag("transactional")?.or(create.transactional.then_some(true));
    if definition
        .property("transactional_properties")
        .is_some_and(|value| !same_name(value, "default"))
    {
        let message = "insert-only tables are not supported; leave out 'transactional_properties'";
        return Err(Error::unsupported(message).into());
    }
    let (model_format, model_is_plain) = match definition.kind {
        TableKind::Plain(format) | TableKind::External(format) => (Some(format), true),
        _ => (create.like.as_ref().map(|_| FileFormat::Orc), false),
    };
    let needs_transactions = asked == Some(true) || create.layout.primary_key.is_some();
    let default = if needs_transactions {
        FileFormat::Orc
    } else {
        binder.context.settings.default_format(is_external)
    };
    let format =
        create.layout.format.or(model_format.filter(|_| !needs_transactions)).unwrap_or(default);
    let refusal = |message| Err(Error::invalid(message).into());
    match (is_external, asked, format) {
        (true, Some(true), _) => {
            refusal("an external table cannot be transactional; leave one of them out")
        }
        (true, ..) => Ok(TableKind::External(format)),
        (false, Some(true), FileFormat::Orc) => Ok(TableKind::Transactional),
        (false, Some(true), _) => refusal("a transactional table is ORC; add STORED AS ORC"),
        (false, None, FileFormat::Orc) if !model_is_plain || create.layout.format.is_some() => {
            Ok(TableKind::Transactional)
        }
        (false, ..) => Ok(TableKind::Plain(format)),
    }
}

pub(super) fn view(binder: &Binder, txn: &mut Transaction, create: &CreateView) -> SqlResult<()> {
    if create.must_exist {
        binder.table(&create.table)?;
    }
    if !make_way(binder, txn, &create.table, true, create.or_replace, create.if_not_exists)? {
        return Ok(());
    }
    // Planned without the view that it replaces, so that it cannot come to read itself.
    let mut own = binder.for_view(binder.database())?;
    own.snapshots.main = txn.snapshot();
    let mut columns = columns_of(&own, &own.query(create.query.clone())?)?;
    let mut properties = create.properties.clone();
    if !create.columns.is_empty() {
        if create.columns.len() != columns.len() {
            let (named, given) = (counted(create.columns.len(), "column"), columns.len());
            return Err(Error::invalid(format!(
                "the view names {named}, but its query gives {given}"
            ))
            .into());
        }
        for (column, (name, comment)) in columns.iter_mut().zip(create.columns.clone()) {
            (column.name, column.comment) = (name, comment);
        }
        properties.insert(POSITIONAL_VIEW.into(), "true".into());
    }
    let definition = TableDefinition {
        kind: TableKind::View { query: create.text.clone(), database: binder.database().into() },
        comment: create.comment.clone(),
        properties,
        ..TableDefinition::new(columns)
    };
    Ok(txn.create_table(binder.name(&create.table), definition)?)
}

pub(super) fn drop(
    binder: &Binder,
    txn: &mut Transaction,
    table: &TableRef,
    view: bool,
    if_exists: bool,
) -> SqlResult<()> {
    let Some(table) = existing(binder, table, if_exists)? else { return Ok(()) };
    if is_view(&table) != view {
        let kind = if view { "table" } else { "view" };
        return Err(Error::invalid(format!(
            "`{}` is a {kind}; use DROP {}",
            table.name(),
            kind.to_uppercase()
        ))
        .into());
    }
    Ok(txn.drop_table(table.name())?)
}
