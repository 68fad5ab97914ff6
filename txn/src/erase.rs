//! Takes what was deleted out of the catalog's own bytes.

use skep_types::{ColumnId, Error, Result, TableDefinition, TableId, Value};

use crate::Catalog;
use crate::connections::{Durability, Sql};
use crate::schema::{from_json, to_json};

/// Edits every recorded definition of a table, in a way that no snapshot can tell.
pub(crate) fn edit_definitions(
    sql: Sql<'_>,
    table: TableId,
    edit: impl Fn(&mut TableDefinition),
) -> Result<()> {
    let query = "SELECT rowid, definition FROM definitions WHERE table_id = ?";
    for (row, json) in sql.rows(query, [table.0], |row| <(i64, String)>::try_from(row))? {
        let mut definition = from_json(&json)?;
        edit(&mut definition);
        let update = "UPDATE definitions SET definition = ? WHERE rowid = ?";
        sql.run(update, (to_json(&definition)?, row))?;
    }
    Ok(())
}

impl Catalog {
    /// Forgets all but the slot and type of dropped columns that no version shows. That is durable
    /// after [`erase_free_space`](Self::erase_free_space).
    pub fn erase_columns(&self, table: TableId, columns: &[ColumnId]) -> Result<()> {
        let erase = |definition: &mut TableDefinition| {
            let all = definition.all_columns.iter_mut();
            for column in all.filter(|column| column.dropped && columns.contains(&column.id)) {
                (column.default, column.initial_value, column.comment) = (None, Value::Null, None);
                column.name.clear();
            }
        };
        self.0.connections.write(Durability::Unsynced, |sql| edit_definitions(sql, table, erase))
    }

    /// Writes the catalog afresh and empties its log, so that neither holds the bytes of a row that
    /// was deleted. Commits wait meanwhile, for a time that follows the catalog's size.
    pub fn erase_free_space(&self) -> Result<()> {
        self.0.connections.writer()?.outside_transaction(|sql| {
            sql.script("VACUUM")?;
            match sql.value("PRAGMA wal_checkpoint(TRUNCATE)", ())? {
                0 => Ok(()),
                _ => Err(Error::Busy(
                    "another process has been reading the catalog's log for a minute; resume or end it, then try again".into(),
                )),
            }
        })
    }
}
