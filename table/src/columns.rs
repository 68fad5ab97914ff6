//! Where a table's columns lie in its stored rows.

use skep_format::acid::{Origin, RowScan, ScanColumn};
use skep_format::hive::stored_name;
use skep_types::{Column, ColumnId, Field, Predicate, Result, TableDefinition};

/// A scan of `columns`, for the rows that `predicate` selects.
pub fn scan_of<'a>(
    definition: &TableDefinition,
    columns: impl IntoIterator<Item = &'a Column>,
    predicate: &Predicate,
) -> Result<RowScan> {
    // A table may have far more columns than the scan, and their ids mostly ascend.
    let position = |id: ColumnId| {
        let slot = |id| {
            let all = &definition.all_columns;
            all.binary_search_by_key(&id, |column| column.id)
                .unwrap_or_else(|_| all.iter().take_while(|column| column.id != id).count())
        };
        let own = slot(id);
        own - definition.partition_by.iter().filter(|other| slot(**other) < own).count()
    };
    let locate = |column: &Column| {
        let origin = match definition.partition_by.iter().position(|id| *id == column.id) {
            Some(number) => Origin::Partition(number),
            None => Origin::Stored(position(column.id), column.initial_value.clone()),
        };
        ScanColumn { field: column.field(), origin }
    };
    let mut scan = RowScan::new(columns.into_iter().map(locate).collect());
    if *predicate != Predicate::TRUE {
        let named =
            predicate.columns().into_iter().map(|name| definition.column(name).map(Column::field));
        scan.predicate = predicate.bind(&named.collect::<Result<Vec<_>>>()?)?;
        let named =
            scan.predicate.columns().into_iter().map(|name| definition.column(name).map(locate));
        scan.filter_columns = named.collect::<Result<_>>()?;
    }
    Ok(scan)
}

/// The fields of the rows in new files.
pub(crate) fn file_fields(definition: &TableDefinition) -> Vec<Field> {
    let field = |column: &Column| Field::new(stored_name(column), column.data_type.clone());
    definition.file_columns().map(field).collect()
}

/// A scan that gives stored rows as new files hold them, with their row ids.
pub fn file_scan(definition: &TableDefinition) -> RowScan {
    let columns = definition.file_columns().zip(file_fields(definition)).enumerate();
    let columns = columns.map(|(position, (column, field))| ScanColumn {
        field,
        origin: Origin::Stored(position, column.initial_value.clone()),
    });
    RowScan { row_ids: true, ..RowScan::new(columns.collect()) }
}

/// `definition`, with each column as wide as it is in any of `others`. A restore can narrow a column,
/// and the rows that it removed must still fit.
pub fn widest(definition: &TableDefinition, others: &[TableDefinition]) -> TableDefinition {
    let mut widest = definition.clone();
    for other in others.iter().flat_map(TableDefinition::columns) {
        let is_narrower = |column: &&mut Column| {
            column.id == other.id && column.data_type.widens_to(&other.data_type)
        };
        if let Some(column) = widest.all_columns.iter_mut().find(is_narrower) {
            column.data_type = other.data_type.clone();
        }
    }
    widest
}
