//! What a table's readable versions still need, and so what a rewrite may leave out.

use std::collections::BTreeSet;

use skep_format::acid::{Origin, RowScan};
use skep_table::{Store, StoredFile, TableView};
use skep_types::{ColumnId, Result, TableId, Value, Version, WriteId};

use crate::Settings;

/// Gives up the versions that are older than the table's retention.
pub(crate) fn expire_history(store: &Store, table: TableId) -> Result<()> {
    let catalog = &store.catalog;
    if let Some(entry) = catalog.table_at(catalog.version()?, table)? {
        catalog.expire(table, Settings::of(&entry.definition)?.retention)?;
    }
    Ok(())
}

/// The writes that some readable version does not show yet.
pub(crate) enum RecentWrites {
    All,
    Only(BTreeSet<WriteId>),
}

impl RecentWrites {
    pub fn of(view: &TableView, horizon: Version) -> Result<Self> {
        if horizon == Version(0) {
            return Ok(Self::All);
        }
        let changes = view.store.catalog.changes(view.entry.id, horizon, view.pin.version())?;
        Ok(Self::Only(changes.into_iter().flat_map(|change| change.write_ids).collect()))
    }

    pub fn contains(&self, write_id: WriteId) -> bool {
        match self {
            Self::All => true,
            Self::Only(recent) => recent.contains(&write_id),
        }
    }
}

/// The dropped columns that no readable version shows, each with its position in a stored row.
pub(crate) struct ForgottenColumns(Vec<(usize, ColumnId)>);

impl ForgottenColumns {
    pub fn of(view: &TableView, horizon: Version) -> Result<Self> {
        let stored = view.entry.definition.file_columns().enumerate();
        let mut dropped: Vec<_> = stored
            .filter(|(_, column)| column.dropped)
            .map(|(at, column)| (at, column.id))
            .collect();
        if !dropped.is_empty() {
            // A restore can bring a column back, so every definition is asked.
            for definition in
                view.store.catalog.definitions(view.entry.id, horizon, view.pin.version())?
            {
                dropped.retain(|(_, id)| definition.columns().all(|shown| shown.id != *id));
            }
        }
        Ok(Self(dropped))
    }

    pub fn ids(&self) -> Vec<ColumnId> {
        self.0.iter().map(|(_, id)| *id).collect()
    }

    /// Whether a file of rows has a value in any of them.
    pub fn are_in(&self, view: &TableView, file: &StoredFile) -> Result<bool> {
        for (position, _) in &self.0 {
            if file.inserts(&view.store)?.may_have_value(*position) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes a scan of whole stored rows give NULL for them.
    pub fn leave_out(&self, mut scan: RowScan) -> RowScan {
        for (position, _) in &self.0 {
            scan.columns[*position].origin = Origin::Stored(usize::MAX, Value::Null);
        }
        scan
    }
}
