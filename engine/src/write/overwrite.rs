//! Which partitions an overwrite replaces.

use std::collections::BTreeSet;

use skep_txn::Scope;
use skep_types::{Error, Predicate, Result};

use crate::Table;

/// What an overwrite replaces.
#[derive(Clone, Debug)]
pub enum Overwrite {
    /// Every row.
    Table,
    /// The partitions that a condition on the partition columns selects. The new rows must be in those.
    Partitions(Predicate),
    /// The partitions that get new rows.
    WrittenPartitions,
}

/// What an overwrite replaces whatever its rows are, and where those may go.
pub(crate) struct Replaced {
    pub scope: Scope,
    allowed: Predicate,
}

pub(crate) fn overwritten_scope(table: &Table, overwrite: Overwrite) -> Result<Replaced> {
    let definition = table.definition();
    let condition = match overwrite {
        Overwrite::Partitions(condition) => condition.bind(&definition.fields())?,
        Overwrite::WrittenPartitions if !definition.partition_by.is_empty() => {
            return Ok(Replaced { scope: Scope::default(), allowed: Predicate::TRUE });
        }
        Overwrite::Table | Overwrite::WrittenPartitions => Predicate::TRUE,
    };
    let is_unlisted = |name: &str| condition.listed_values(name).is_none();
    let scope = Scope {
        partitions: table.view.partitions_matching(&condition)?.into_iter().collect(),
        whole_table: condition == Predicate::TRUE,
        open_ended: definition.partition_columns().iter().any(|column| is_unlisted(&column.name)),
    };
    Ok(Replaced { scope, allowed: condition })
}

impl Replaced {
    /// Just these partitions, which get no rows.
    pub fn named(partitions: BTreeSet<String>) -> Self {
        Self { scope: Scope { partitions, ..Scope::default() }, allowed: Predicate::FALSE }
    }

    /// The whole scope, once the partitions that got rows are known.
    pub fn including(
        mut self,
        table: &Table,
        written: impl IntoIterator<Item = String>,
    ) -> Result<Scope> {
        let is_allowed = table.view.partition_test(&self.allowed)?;
        for name in written {
            if !is_allowed(&table.view.partition_named(&name)?) {
                return Err(Error::invalid(format!(
                    "a row belongs in the partition {name}, which is not being overwritten; leave it out"
                )));
            }
            self.scope.partitions.insert(name);
        }
        Ok(self.scope)
    }
}
