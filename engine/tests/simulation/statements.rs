//! The model's tables and statements, as a real warehouse takes them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use skep::arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use skep::arrow::datatypes::Int64Type;
use skep::storage::Storage;
use skep::*;

use crate::model::{Contents, Name, Row, Rows, Statement};
use crate::support::{integers, update};

const DATABASE: &str = "sales";
const INDEX: &str = "by_v";
/// More than a commit keeps inline.
static PADDING: [u8; 520 << 10] = [0; 520 << 10];

impl From<Name> for TableName {
    fn from(name: Name) -> Self {
        match name {
            Name::Accounts => "accounts".into(),
            Name::Log => "log".into(),
            Name::OldLog => "old_log".into(),
            Name::Orders => Self::new(DATABASE, "orders"),
            Name::Text => "text".into(),
        }
    }
}

fn definition(name: Name, keeps_history: bool) -> Result<TableDefinition> {
    let [k, v, p] = ["k", "v", "p"].map(|name| Column::new(name, Type::BigInt));
    let mut table = TableDefinition::new([k, v, Column::new("padding", Type::Binary), p]);
    if name.has_key() {
        table = table.with_primary_key(["k"])?;
    }
    if name.has_partitions() {
        table = table.partitioned_by(["p"])?;
    }
    match name {
        Name::Text => {
            return Ok(TableDefinition { kind: TableKind::Plain(FileFormat::Text), ..table });
        }
        Name::Log | Name::OldLog => table = table.bucketed_by(["k"], 2)?,
        Name::Accounts | Name::Orders => {}
    }
    Ok(table
        .with_property("compactorthreshold.hive.compactor.delta.num.threshold", "3")
        .with_property("skep.history.retention", if keeps_history { "7 days" } else { "0" }))
}

fn batch(Rows { rows, is_large }: &Rows) -> RecordBatch {
    let column = |pick: fn(&Row) -> i64| integers(rows.iter().map(pick));
    let padding =
        (1..=rows.len()).map(|row| (*is_large && row == rows.len()).then_some(&PADDING[..]));
    let padding: ArrayRef = Arc::new(BinaryArray::from_iter(padding));
    let columns = [
        ("k", column(|row| row.0)),
        ("v", column(|row| row.1)),
        ("padding", padding),
        ("p", column(|row| row.2)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn rows_of(batches: Batches) -> Result<BTreeSet<Row>> {
    let mut rows = BTreeSet::new();
    for batch in batches {
        let batch = batch?;
        // A partition column that was read from a directory's name may have another type.
        let column = |name| {
            skep::arrow::compute::cast(&batch[name], &skep::arrow::datatypes::DataType::Int64)
                .unwrap()
        };
        let columns = ["k", "v", "p"].map(column);
        for at in 0..batch.num_rows() {
            let row = columns
                .each_ref()
                .map(|column| column.as_primitive::<Int64Type>().value(at))
                .into();
            assert!(rows.insert(row), "{row:?} was read twice");
        }
    }
    Ok(rows)
}

fn is_indexed(table: &Table) -> bool {
    table.definition().indexes.iter().any(|index| index.name == INDEX)
}

pub fn contents(table: &Table) -> Result<Contents> {
    let rows = rows_of(table.scan().columns(["k", "v", "p"]).run()?)?;
    Ok(Contents { is_indexed: is_indexed(table), rows })
}

pub fn find(snapshot: &Snapshot, name: Name) -> Result<Option<Table>> {
    match snapshot.table(name) {
        Err(Error::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// The file from which `rows` are loaded.
pub fn source_path(rows: &[Row]) -> PathBuf {
    format!("/incoming/{}.txt", rows[0].1).into()
}

/// Makes that file as a user would, without syncing its contents. Its rows are of one partition.
pub fn write_source(disk: &dyn Storage, name: Name, rows: &[Row]) -> Result<()> {
    let line = |(k, v, p): &Row| match name.has_partitions() {
        true => format!("{k}\x01{v}\x01\\N\n"),
        false => format!("{k}\x01{v}\x01\\N\x01{p}\n"),
    };
    let path = source_path(rows);
    disk.remove_file(&path)?;
    disk.create(&path)?.write(rows.iter().map(line).collect::<String>().as_bytes())?;
    path.ancestors().skip(1).try_for_each(|directory| disk.sync_dir(directory))
}

fn between(keys: &Range<i64>) -> Predicate {
    col("k").between(keys.start, keys.end - 1)
}

/// The version that a restore goes back to.
pub fn restored_version(txn: &Transaction, back: u64) -> Version {
    Version(txn.snapshot().version().0.saturating_sub(back))
}

pub fn execute(txn: &mut Transaction, name: Name, statement: &Statement) -> Result<()> {
    match statement {
        Statement::Create { keeps_history, .. } => txn.statement(|txn| {
            if name == Name::Orders {
                match txn.create_database(DATABASE) {
                    Err(Error::AlreadyExists(_)) => {}
                    other => other?,
                }
            }
            txn.create_table(name, definition(name, *keeps_history)?)
        }),
        Statement::Drop { with_database } => txn.statement(|txn| {
            txn.drop_table(name)?;
            if *with_database && name == Name::Orders {
                txn.drop_database(DATABASE, false)
            } else {
                Ok(())
            }
        }),
        Statement::Rename(to) => txn.rename_table(name, *to),
        Statement::ToggleIndex => {
            let alteration = match is_indexed(&txn.snapshot().table(name)?) {
                true => Alteration::DropIndex(INDEX.into()),
                false => Alteration::CreateIndex { name: INDEX.into(), columns: vec!["v".into()] },
            };
            txn.alter_table(name, alteration)
        }
        Statement::Insert(rows) => txn.table(name)?.insert(batch(rows)).map(drop),
        Statement::Upsert(rows) => txn.table(name)?.upsert(batch(rows)).map(drop),
        Statement::Load { rows, moves } => {
            let partition = name.has_partitions().then(|| ("p".into(), rows[0].2.into()));
            let (path, partition) = (source_path(rows), partition.into_iter().collect());
            txn.table(name)?
                .load(LoadData { path, local: !moves, partition, ..LoadData::default() })
                .map(drop)
        }
        Statement::Update { keys, by } => update(txn, name, between(keys), |v| v + by).map(drop),
        Statement::Delete(keys) => txn.table(name)?.delete(between(keys)).map(drop),
        Statement::Overwrite(rows) => txn.table(name)?.overwrite(batch(rows)).map(drop),
        Statement::DropPartition(p) => txn.table(name)?.drop_partitions(&col("p").eq(*p)).map(drop),
        Statement::Rebalance => txn.table(name)?.rebalance(&Predicate::TRUE, None),
        Statement::Restore { back, .. } => {
            let version = restored_version(txn, *back);
            txn.table(name)?.restore(version).map(drop)
        }
    }
}
