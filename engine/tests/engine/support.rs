//! What the tests share: a small table, ways to look at it, and child processes.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use skep::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use skep::arrow::datatypes::Int64Type;
use skep::arrow::util::display::{ArrayFormatter, FormatOptions};
use skep::*;
use tempfile::TempDir;

/// More rows than a commit keeps inline.
pub const LARGE: i64 = 5000;

/// A warehouse on disk whose files change only when a test says so.
pub fn on_disk() -> (TempDir, Warehouse) {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = reopen(directory.path());
    (directory, warehouse)
}

pub fn reopen(path: &Path) -> Warehouse {
    Warehouse::builder().manual_maintenance(true).open(path).unwrap()
}

/// The table `(k BIGINT, v BIGINT)`.
pub fn pairs_table() -> TableDefinition {
    TableDefinition::new([Column::new("k", Type::BigInt), Column::new("v", Type::BigInt)])
}

pub fn keyed_table() -> TableDefinition {
    pairs_table().with_primary_key(["k"]).unwrap()
}

pub fn pairs(rows: impl IntoIterator<Item = (i64, i64)>) -> RecordBatch {
    let (keys, values): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    RecordBatch::try_from_iter([("k", integers(keys)), ("v", integers(values))]).unwrap()
}

pub fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn create(warehouse: &Warehouse, name: &str, definition: TableDefinition) {
    warehouse.transact(|txn| txn.create_table(name, definition.clone())).unwrap();
}

pub fn insert(
    warehouse: &Warehouse,
    name: &str,
    rows: impl IntoIterator<Item = (i64, i64)>,
) -> Version {
    let rows = pairs(rows);
    warehouse.transact(|txn| txn.table(name)?.insert(rows.clone())).unwrap()
}

pub fn delete(warehouse: &Warehouse, name: &str, filter: Predicate) -> Version {
    warehouse.transact(|txn| txn.table(name)?.delete(filter.clone())).unwrap()
}

pub fn alter(warehouse: &Warehouse, name: &str, alteration: Alteration) {
    warehouse.transact(|txn| txn.alter_table(name, alteration.clone())).unwrap();
}

pub fn assert_sound(warehouse: &Warehouse) {
    assert_eq!(warehouse.verify(CancelToken::default()).unwrap().damage, []);
}

pub fn compact(warehouse: &Warehouse, name: &str, kind: CompactionKind) {
    warehouse.compact(name, kind, &Predicate::TRUE).unwrap();
}

/// The `(k, v)` rows that a scan gives, sorted.
pub fn scanned_pairs(scan: Scan) -> Vec<(i64, i64)> {
    let batch = scan.columns(["k", "v"]).run().unwrap().concat().unwrap();
    let column = |number| batch.column(number).as_primitive::<Int64Type>().values().iter().copied();
    let mut rows: Vec<_> = column(0).zip(column(1)).collect();
    rows.sort_unstable();
    rows
}

pub fn read(warehouse: &Warehouse, name: &str) -> Vec<(i64, i64)> {
    read_at(&warehouse.snapshot().unwrap(), name)
}

pub fn read_at(snapshot: &Snapshot, name: &str) -> Vec<(i64, i64)> {
    scanned_pairs(snapshot.table(name).unwrap().scan())
}

/// Every row as text, sorted.
pub fn shown(batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Vec<String> {
    let mut rows = shown_in_order(batches);
    rows.sort();
    rows
}

pub fn shown_in_order(batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Vec<String> {
    let (options, mut rows) = (FormatOptions::new().with_null("NULL"), Vec::new());
    for batch in batches {
        let batch = batch.unwrap();
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
            .collect();
        let row = |row| {
            columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|")
        };
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

pub fn shown_table(warehouse: &Warehouse, name: &str) -> Vec<String> {
    shown(warehouse.snapshot().unwrap().table(name).unwrap().scan().run().unwrap())
}

/// `UPDATE name SET v = change(v) WHERE filter`.
pub fn update(
    txn: &mut Transaction,
    name: impl Into<TableName> + Copy,
    filter: Predicate,
    change: impl Fn(i64) -> i64,
) -> Result<WriteCounts> {
    let rows = txn.snapshot().table(name)?.scan().filter(filter).with_row_ids().run()?;
    let changes = rows.map(|batch| {
        let batch = batch?;
        let (schema, mut columns) = (batch.schema(), batch.columns().to_vec());
        let v = schema.index_of("v")?;
        columns[v] =
            Arc::new(columns[v].as_primitive::<Int64Type>().unary::<_, Int64Type>(&change));
        let values = RecordBatch::try_new(schema, columns)?
            .project(&Vec::from_iter(0..batch.num_columns() - 2))?;
        Ok(Change::Update(RowIds::from_batch(&batch)?, values))
    });
    txn.table(name)?.apply_as("UPDATE", changes)
}

/// The names in a directory, sorted.
pub fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Every file in a directory and below, sorted.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = names_in(directory).into_iter().map(|name| directory.join(name));
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

const CHILD_NUMBER: &str = "SKEP_TEST_CHILD";
const CHILD_WAREHOUSE: &str = "SKEP_TEST_WAREHOUSE";
const CHILD_LINE: &str = "child says: ";

/// In a process that [`spawn_child`] started: its number, and the warehouse's path.
pub fn as_child() -> Option<(i64, PathBuf)> {
    Some((
        std::env::var(CHILD_NUMBER).ok()?.parse().unwrap(),
        std::env::var_os(CHILD_WAREHOUSE)?.into(),
    ))
}

/// Sends a line from a child to its parent.
pub fn say(line: impl std::fmt::Display) {
    println!("\n{CHILD_LINE}{line}");
}

/// A process that runs the calling test again, in which [`as_child`] answers. Dropping it kills it.
pub struct ChildTest {
    pub process: Child,
    lines: Box<dyn Iterator<Item = String> + Send>,
}

pub fn spawn_child(number: i64, warehouse: &Path) -> ChildTest {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture", "--test-threads=2"]);
    command.env(CHILD_NUMBER, number.to_string()).env(CHILD_WAREHOUSE, warehouse);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(process.stdout.take().unwrap()).lines().map(|line| line.unwrap());
    ChildTest {
        process,
        lines: Box::new(lines.filter_map(|line| Some(line.strip_prefix(CHILD_LINE)?.to_owned()))),
    }
}

impl ChildTest {
    /// Waits for the next line that the child [says](say).
    pub fn next_line(&mut self) -> String {
        self.lines.next().expect("the child ended early")
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointer. Nobody has waited for the child, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, signal) }, 0);
    }

    /// Kills a child that must not have ended by itself, and gives the rest of what it said.
    pub fn kill(mut self) -> Vec<String> {
        self.signal(libc::SIGKILL);
        assert_eq!(self.process.wait().unwrap().signal(), Some(libc::SIGKILL), "a child failed");
        self.lines.by_ref().collect()
    }

    /// Waits for the child to pass, and gives the rest of what it said.
    pub fn finish(mut self) -> Vec<String> {
        drop(self.process.stdin.take());
        let lines = self.lines.by_ref().collect();
        assert!(self.process.wait().unwrap().success(), "a child failed");
        lines
    }
}

impl Drop for ChildTest {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// Holds a child until its parent [finishes](ChildTest::finish) or kills it.
pub fn wait_for_parent() {
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

/// Runs `count` children at once, and gives what each said.
pub fn run_children(count: i64, warehouse: &Path) -> Vec<Vec<String>> {
    let children: Vec<_> = (0..count).map(|number| spawn_child(number, warehouse)).collect();
    std::thread::scope(|scope| {
        let waiting: Vec<_> =
            children.into_iter().map(|child| scope.spawn(|| child.finish())).collect();
        waiting.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
