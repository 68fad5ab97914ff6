//! Where a table's columns are in files that have names of their own.
//!
//! Invariant: the name that a column has in files never changes, and is never another column's. So
//! a rename keeps its values, and a column that is dropped and added again does not get them back.

use std::collections::{HashMap, HashSet};

use skep_types::{Column, ColumnId, Field, TableDefinition, fold_name, same_name};

use crate::files::ABSENT;

/// With a column's id, the SerDe property that holds its name in files, where that differs.
const STORED_NAME: &str = "skep.column.";

fn key(id: ColumnId) -> String {
    format!("{STORED_NAME}{id}")
}

fn stored_name<'a>(definition: &'a TableDefinition, column: &'a Column) -> &'a str {
    definition.serde_properties.get(&key(column.id)).unwrap_or(&column.name)
}

/// The fields of a table's files. A dropped column keeps its place.
pub(super) fn stored_fields(definition: &TableDefinition) -> Vec<Field> {
    let field = |column| Field::new(stored_name(definition, column), column.data_type.clone());
    definition.file_columns().map(field).collect()
}

/// Records the names in files that `altered` needs, to read what was written under `before`.
pub(super) fn keep_stored_names(before: &TableDefinition, altered: &mut TableDefinition) {
    let old: HashMap<_, _> =
        before.file_columns().map(|column| (column.id, stored_name(before, column))).collect();
    let taken: HashSet<_> = old.values().map(|name| fold_name(name)).collect();
    let differing = altered.file_columns().filter_map(|column| {
        let mut name = old.get(&column.id).map_or(&*column.name, |name| name).to_owned();
        while !old.contains_key(&column.id) && taken.contains(&fold_name(&name)) {
            name = format!("{name}_{}", column.id);
        }
        (!same_name(&name, &column.name)).then(|| (key(column.id), name))
    });
    let differing: Vec<_> = differing.collect();
    forget_stored_names(altered);
    altered.serde_properties.extend(differing);
}

pub(super) fn forget_stored_names(definition: &mut TableDefinition) {
    definition.serde_properties.retain(|key, _| !key.starts_with(STORED_NAME));
}

/// The position of each of `columns` among a file's `fields`, or [`ABSENT`]. If no name matches, as
/// in the `_col0`, `_col1` of older Hives, they match by position.
pub(super) fn positions(
    definition: &TableDefinition,
    columns: &[&Column],
    fields: &[Field],
) -> Vec<usize> {
    let mut unclaimed: HashMap<_, _> =
        fields.iter().enumerate().rev().map(|(at, field)| (fold_name(&field.name), at)).collect();
    let mut claim = |name: &str| unclaimed.remove(&fold_name(name));
    let by_stored_name: Vec<_> =
        columns.iter().map(|column| claim(stored_name(definition, column))).collect();
    let found =
        columns.iter().zip(by_stored_name).map(|(column, at)| at.or_else(|| claim(&column.name)));
    let found: Vec<usize> = found.map(|at| at.unwrap_or(ABSENT)).collect();
    if found.iter().any(|at| *at != ABSENT) {
        return found;
    }
    (0..columns.len()).map(|at| if at < fields.len() { at } else { ABSENT }).collect()
}
