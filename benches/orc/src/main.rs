//! Times Skep's side of the ORC benchmark. `run.py` beside this crate drives it.
//!
//! `skep-orc-bench TABLE.arrow OUTPUT.orc RUNS WORKLOAD…` prints, for each workload, its name and
//! the seconds of its first and of its fastest run. Every read is checked against the table.

use std::error::Error;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::ipc::reader::FileReader;
use roaring::RoaringTreemap;
use skep_format::Pool;
use skep_format::orc::{Cache, OpenOptions, OrcFile, OrcWriter, Read, Rows, WriteOptions};
use skep_storage::{LocalStorage, MemoryStorage, Storage};
use skep_types::{Field, Result, Value, col, fields_from_arrow};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Bench {
    table: RecordBatch,
    fields: Vec<Field>,
    path: PathBuf,
    runs: usize,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [table, path, runs, workloads @ ..] = &arguments[..] else {
        return Err("usage: skep-orc-bench TABLE.arrow OUTPUT.orc RUNS WORKLOAD…".into());
    };
    let table = FileReader::try_new(File::open(table)?, None)?.next().ok_or("it is empty")??;
    let fields = fields_from_arrow(&table.schema())?;
    let bench = Bench { table, fields, path: path.into(), runs: runs.parse()? };
    for workload in workloads {
        let seconds = bench.run(workload)?;
        println!("{workload} {} {}", seconds[0], seconds.iter().copied().fold(f64::MAX, f64::min));
    }
    Ok(())
}

impl Bench {
    fn run(&self, workload: &str) -> Result<Vec<f64>, Box<dyn Error>> {
        let row_count = self.table.num_rows() as u64;
        let scattered = |count: u64, run: u64| {
            let starts = (1..=count).map(|n| (n * n * 2_654_435_761 + n) % (row_count - run));
            Arc::new(starts.flat_map(|start| start..start + run).collect::<RoaringTreemap>())
        };
        let only =
            |set| Read { columns: Some(vec![0, 3]), rows: Rows::Only(set), ..Read::default() };
        Ok(match workload.split_once(':').unwrap_or((workload, "1")) {
            ("write", threads) => self.writes(threads.parse()?)?,
            ("read", threads) => self.reads(Read::default(), threads.parse()?)?,
            ("except", threads) => {
                let rows = Rows::Except(scattered(row_count / 100, 1));
                self.reads(Read { rows, ..Read::default() }, threads.parse()?)?
            }
            ("year", threads) => {
                let year = col("l_shipdate").between("1994-01-01", "1994-12-31");
                let (columns, predicate) = (Some(vec![4, 5, 6]), year.bind(&self.fields)?);
                self.reads(Read { columns, predicate, ..Read::default() }, threads.parse()?)?
            }
            ("mode", threads) => {
                let mode = col("l_shipmode").eq("AIR").and(col("l_quantity").lt(10));
                let (columns, predicate) = (Some(vec![0, 5, 14]), mode.bind(&self.fields)?);
                self.reads(Read { columns, predicate, ..Read::default() }, threads.parse()?)?
            }
            ("column", _) => self.reads(Read { columns: Some(vec![1]), ..Read::default() }, 1)?,
            ("rows", _) => self.reads(only(scattered(100, 1)), 1)?,
            ("runs", _) => self.reads(only(scattered(100, 512)), 1)?,
            ("row", _) => self.reads(Read { columns: None, ..only(scattered(1, 1)) }, 1)?,
            ("key", _) => {
                let key = Value::from_array(self.table.column(0), row_count as usize / 3)?;
                let predicate = col(&self.fields[0].name).eq(key).bind(&self.fields)?;
                self.reads(Read { predicate, ..Read::default() }, 1)?
            }
            ("tiny", step) => self.tiny(step == "write")?,
            _ => return Err(format!("there is no workload `{workload}`").into()),
        })
    }

    fn write(&self, storage: &dyn Storage, rows: &RecordBatch, pool: &Pool) -> Result<()> {
        let options = WriteOptions::with_pool(pool.clone());
        let mut writer = OrcWriter::new(storage.create(&self.path)?, &self.fields, options)?;
        writer.write(rows)?;
        writer.finish(|_| Vec::new()).map(drop)
    }

    /// The sync is timed too.
    fn writes(&self, threads: usize) -> Result<Vec<f64>> {
        let pool = Pool::new(threads);
        let run = |_| {
            LocalStorage.remove_file(&self.path)?;
            Ok(timed(|| self.write(&LocalStorage, &self.table, &pool))?.1)
        };
        (0..self.runs).map(run).collect()
    }

    /// The file stays open, with a cache, as in a warehouse. A full scan caches no data.
    fn reads(&self, read: Read, threads: usize) -> Result<Vec<f64>> {
        let (pool, expected) = (Pool::new(threads), self.expected(&read)?);
        let cache = Some(Arc::new(Cache::new(64 << 20)));
        let file = OrcFile::open(
            LocalStorage.open(&self.path)?,
            OpenOptions { cache, ..OpenOptions::default() },
        )?;
        let run = |run| {
            let (batches, seconds) = timed(|| read_all(&file, read.clone(), &pool))?;
            if run + 1 == self.runs {
                check(&batches, &expected);
            }
            Ok(seconds)
        };
        (0..self.runs).map(run).collect()
    }

    fn expected(&self, read: &Read) -> Result<RecordBatch> {
        let considered =
            BooleanBuffer::collect_bool(self.table.num_rows(), |row| match &read.rows {
                Rows::All => true,
                Rows::Only(set) => set.contains(row as u64),
                Rows::Except(set) => !set.contains(row as u64),
            });
        let selected = BooleanArray::from(&read.predicate.evaluate(&self.table)? & &considered);
        let columns = read.columns.clone().unwrap_or_else(|| (0..self.fields.len()).collect());
        Ok(filter_record_batch(&self.table.project(&columns)?, &selected)?)
    }

    /// Writes, or opens and reads, ten rows in memory.
    fn tiny(&self, times_writing: bool) -> Result<Vec<f64>> {
        let (rows, pool) = (self.table.slice(0, 10), Pool::new(1));
        let run = |_| {
            let storage = MemoryStorage::default();
            let ((), writing) = timed(|| self.write(&storage, &rows, &pool))?;
            let (batches, reading) = timed(|| {
                let file = OrcFile::open(storage.open(&self.path)?, OpenOptions::default())?;
                read_all(&file, Read::default(), &pool)
            })?;
            check(&batches, &rows);
            Ok(if times_writing { writing } else { reading })
        };
        (0..self.runs).map(run).collect()
    }
}

fn read_all(file: &Arc<OrcFile>, read: Read, pool: &Pool) -> Result<Vec<RecordBatch>> {
    let jobs = file.plan(read)?.into_iter().map(|split| move || split.read().collect::<Vec<_>>());
    pool.ordered(jobs).flatten().collect()
}

fn check(batches: &[RecordBatch], expected: &RecordBatch) {
    let mut start = 0;
    for batch in batches {
        let same = batch.columns() == expected.slice(start, batch.num_rows()).columns();
        assert!(same, "the rows from {start} on are wrong");
        start += batch.num_rows();
    }
    assert_eq!(start, expected.num_rows());
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    let result = work()?;
    Ok((result, start.elapsed().as_secs_f64()))
}
