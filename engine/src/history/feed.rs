//! The change feed: events in the order of their commits, joined to their rows a window at a time.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;
use skep_format::Batches;
use skep_format::acid::{KeyColumns, RowScan};
use skep_format::orc::Rows;
use skep_table::{Source, TableView, scan_of, widest};
use skep_txn::{Change, Pin};
use skep_types::{Error, Field, Predicate, Result, RowSet, Type, Version, arrow_schema};

use super::events::{Event, Events, Kind};
use crate::Table;

/// The column of a [`ChangeFeed`] that says what happened to a row: `insert`, `delete`,
/// `update_preimage` or `update_postimage`.
pub const CHANGE_TYPE: &str = "_change_type";
/// The column of a [`ChangeFeed`] that holds the version in which it happened.
pub const COMMIT_VERSION: &str = "_commit_version";

/// The rows of this many events are read together, however many commits they are from.
const WINDOW_EVENTS: usize = 1 << 14;

/// The rows that some commits changed, with [`CHANGE_TYPE`] and [`COMMIT_VERSION`].
///
/// Rows come in the order of their commits and, within one, those that went before those that came.
/// So applying them in order to the first version gives the last. They have the columns of the last
/// version. An overwrite deletes every row that it replaces. While the feed is held, its files are kept.
#[derive(Clone)]
pub struct ChangeFeed(Arc<Shared>);

struct Shared {
    /// The table at the last version.
    view: TableView,
    /// The first version.
    pin: Arc<Pin>,
    changes: Vec<Change>,
    scan: RowScan,
    schema: SchemaRef,
}

impl ChangeFeed {
    pub(super) fn new(table: &Table, from: Version) -> Result<Self> {
        let (view, to) = (table.transactional("asked for its changes")?.clone(), table.version());
        if from > to {
            return Err(Error::invalid(format!(
                "the changes cannot start after version {from} and end at {to}; see DESCRIBE HISTORY"
            )));
        }
        if let Some(taken) = [CHANGE_TYPE, COMMIT_VERSION]
            .iter()
            .find(|name| table.definition().column(name).is_ok())
        {
            return Err(Error::invalid(format!(
                "`{}` has a column `{taken}`, and its changes need that name; rename the column",
                table.name()
            )));
        }
        let catalog = &view.store.catalog;
        let pin = catalog.pin_at(from)?.of_table(table.id())?;
        let changes = catalog.changes(table.id(), from, pin.newest_version())?;
        let definitions = catalog.definitions(table.id(), from, to)?;
        // If the first version is still kept now, nothing above was forgotten before it was read.
        catalog.table_head(&pin, &view.entry)?;

        let definition = widest(table.definition(), &definitions);
        let scan = scan_of(&definition, definition.columns(), &Predicate::TRUE)?;
        let mut fields = definition.fields();
        fields.extend([
            Field::new(CHANGE_TYPE, Type::String),
            Field::new(COMMIT_VERSION, Type::BigInt),
        ]);
        let (scan, schema) = (RowScan { row_ids: true, ..scan }, arrow_schema(&fields));
        Ok(Self(Arc::new(Shared { view, pin, changes, scan, schema })))
    }

    /// The schema of its batches.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    /// Reads it from its start, on all of the warehouse's threads.
    pub fn run(&self) -> Result<Batches> {
        let feed = self.0.clone();
        let events = Arc::new(Events::read(&feed.view, &feed.pin, &feed.changes)?);
        let mut rest = events.clone().iter();
        let windows = std::iter::from_fn(move || {
            let window: Vec<_> = rest.by_ref().take(WINDOW_EVENTS).collect();
            let (feed, events) = (feed.clone(), events.clone());
            (!window.is_empty()).then_some(move || feed.read(&events, &window))
        });
        Ok(Batches::new(self.schema(), self.0.view.store.pool.ordered(windows)))
    }
}

impl Shared {
    fn read(&self, events: &Events, window: &[Event]) -> Result<RecordBatch> {
        let mut stored_order: Vec<_> =
            window.iter().map(|event| (event.partition, event.row)).zip(0..).collect();
        stored_order.sort_unstable();
        let (schema, mut batches) = (self.scan.schema(), Vec::new());
        let mut picks = vec![None; window.len()];
        for together in stored_order.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let partition = &events.partitions[together[0].0.0];
            let rows: RowSet = together.iter().map(|((_, row), _)| *row).collect();
            for source in partition.sources.iter().filter(|source| may_hold(source, &rows)) {
                let inserts = source.inserts(&self.view.store)?;
                let positions = Rows::Only(Arc::new(inserts.keys()?.positions(&rows)));
                let splits = self.scan.plan(&schema, &partition.partition, inserts, positions)?;
                for batch in splits.into_iter().flat_map(|split| split.read()) {
                    let batch = batch?;
                    let keys = KeyColumns::from_struct(batch.column(self.scan.columns.len()))?;
                    for (number, key) in keys.iter().enumerate() {
                        let from_key =
                            &together[together.partition_point(|((_, row), _)| *row < key)..];
                        for (_, event) in from_key.iter().take_while(|((_, row), _)| *row == key) {
                            picks[*event] = Some((batches.len(), number));
                        }
                    }
                    batches.push(batch);
                }
            }
        }
        let picks: Vec<_> = picks.into_iter().collect::<Option<_>>().ok_or_else(|| {
            Error::corrupt(format!(
                "a changed row of `{}` is in none of its files; run `skep verify`",
                self.view.entry.name
            ))
        })?;
        let gather = |column| {
            interleave(
                &batches.iter().map(|batch| &**batch.column(column)).collect::<Vec<_>>(),
                &picks,
            )
        };
        let mut columns =
            (0..self.scan.columns.len()).map(gather).collect::<Result<Vec<ArrayRef>, _>>()?;
        columns.push(Arc::new(StringArray::from_iter_values(window.iter().map(|event| {
            match event.kind {
                Kind::Insert => "insert",
                Kind::Delete => "delete",
                Kind::UpdateBefore => "update_preimage",
                Kind::UpdateAfter => "update_postimage",
            }
        }))));
        columns.push(Arc::new(Int64Array::from_iter_values(
            window.iter().map(|event| event.version.0 as i64),
        )));
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

fn may_hold(source: &Source, rows: &RowSet) -> bool {
    rows.groups().any(|(write_id, bucket, _)| {
        source.write_ids().contains(&write_id)
            && bucket.bucket().is_ok_and(|bucket| source.may_hold_bucket(bucket))
    })
}

impl fmt::Debug for ChangeFeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { view, pin, .. } = &*self.0;
        write!(
            f,
            "ChangeFeed({} after {} up to {})",
            view.entry.name,
            pin.version(),
            view.pin.version()
        )
    }
}
