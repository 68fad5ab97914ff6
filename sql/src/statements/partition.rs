//! `PARTITION (…)` clauses.

use skep::{Column, Comparison, Error, Predicate, Table, Value, col};

use super::assign::Destination;
use crate::error::SqlResult;
use crate::plan::Binder;
use crate::syntax::Partition;

/// The keys that are compared with a value, with that value in the key's type.
pub(super) fn static_keys<'t>(
    binder: &Binder,
    table: &'t Table,
    partition: &Partition,
) -> SqlResult<Vec<(&'t Column, Comparison, Value)>> {
    let (definition, mut keys) = (table.definition(), Vec::new());
    for (name, test) in partition {
        let column = definition.column(name)?;
        if !definition.partition_by.contains(&column.id) {
            return Err(Error::invalid(format!(
                "`{name}` is not a partition column of `{}`",
                table.name()
            ))
            .into());
        }
        if let Some((comparison, value)) = test {
            let value = Destination::new(column, false).fit_scalar(&binder.constant(value)?)?;
            keys.push((column, *comparison, Value::from_array(&value, 0)?));
        }
    }
    Ok(keys)
}

/// Selects the partitions that a clause names. With no clause, that is all of them.
pub(crate) fn partition_filter(
    binder: &Binder,
    table: &Table,
    partition: &Partition,
) -> SqlResult<Predicate> {
    let tests = static_keys(binder, table, partition)?.into_iter().map(
        |(column, comparison, value)| match (comparison, value) {
            (Comparison::Eq, Value::Null) => col(&column.name).is_null(),
            (comparison, value) => Predicate::Compare(column.name.clone(), comparison, value),
        },
    );
    Ok(Predicate::all(tests))
}

/// The partitions of `table` that `filter` selects.
pub(crate) fn matching_partitions(
    table: &Table,
    filter: &Predicate,
) -> SqlResult<Vec<skep::Partition>> {
    let definition = table.definition();
    let (filter, keys) = (filter.bind(&definition.fields())?, definition.partition_columns());
    let mut partitions = table.partitions()?;
    partitions.retain(|partition| {
        let given =
            |rest: Predicate, (key, value): (&&Column, &Value)| rest.given(&key.name, value);
        keys.iter().zip(&partition.values).fold(filter.clone(), given) == Predicate::TRUE
    });
    Ok(partitions)
}
