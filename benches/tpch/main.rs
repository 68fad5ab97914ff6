//! The 22 TPC-H queries on Skep, beside the same DataFusion on Parquet with its default settings.
//!
//! The two take turns in one process. A time runs from the query's text to its last batch, and every
//! answer of Skep's is compared with DataFusion's.

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use skep::Warehouse;
use skep::arrow::array::RecordBatch;
use skep::arrow::util::display::array_value_to_string;
use skep_sql::Session;
use skep_sql::datafusion::prelude::{ParquetReadOptions, SessionContext};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const TABLES: [&str; 8] =
    ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"];

#[derive(Parser)]
struct Options {
    /// The directory of Parquet files that `tpchgen-cli` made.
    data: PathBuf,
    /// Keeps the tables here, and loads only those that are missing.
    #[arg(long)]
    warehouse: Option<PathBuf>,
    /// Their numbers. The default is all.
    #[arg(long, value_delimiter = ',')]
    queries: Vec<usize>,
    /// Warm runs of each query, after its first.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

fn main() -> Outcome {
    let (options, scratch) = (Options::parse(), tempfile::tempdir()?);
    let path = options.warehouse.as_deref().unwrap_or(scratch.path());
    load(path, &options.data)?;
    let mut skep = Session::new(Warehouse::open(path)?);
    let (runtime, peer) = (tokio::runtime::Runtime::new()?, SessionContext::new());
    for table in TABLES {
        let file = parquet_file(&options.data, table);
        runtime.block_on(peer.register_parquet(table, file, ParquetReadOptions::default()))?;
    }

    println!(
        "| Query | Skep, ms | DataFusion, ms | Ratio | Skep, first run | DataFusion, first run |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let (mut totals, mut log_ratios) = ([0.0; 4], Vec::new());
    for (number, query) in (1..).zip(include_str!("queries.sql").split_terminator(";\n")) {
        if !options.queries.is_empty() && !options.queries.contains(&number) {
            continue;
        }
        let (mut own_ms, mut peer_ms) = (Vec::new(), Vec::new());
        for _ in 0..=options.runs {
            let own = timed(&mut own_ms, || skep.query(query))?;
            let ask_peer = async { peer.sql(query).await?.collect().await };
            let expected = timed(&mut peer_ms, || runtime.block_on(ask_peer))?;
            compare(&own, &expected).map_err(|error| format!("query {number}: {error}"))?;
        }
        let times = [median(&own_ms[1..]), median(&peer_ms[1..]), own_ms[0], peer_ms[0]];
        print_row(&number.to_string(), times);
        totals = std::array::from_fn(|at| totals[at] + times[at]);
        log_ratios.push((times[1] / times[0]).ln());
    }
    print_row("All", totals);
    let mean = (log_ratios.iter().sum::<f64>() / log_ratios.len() as f64).exp();
    println!("\nThe geometric mean of the ratios is {mean:.2}.");
    Ok(())
}

fn parquet_file(data: &Path, table: &str) -> String {
    data.join(format!("{table}.parquet")).display().to_string()
}

fn load(path: &Path, data: &Path) -> Outcome {
    let warehouse = Warehouse::open(path)?;
    let mut session = Session::new(warehouse.clone());
    for table in TABLES {
        let file = parquet_file(data, table).replace('\\', "\\\\").replace('\'', "\\'");
        session.execute(&format!(
            "CREATE TABLE IF NOT EXISTS {table} AS SELECT * FROM read_parquet('{file}')"
        ))?;
    }
    Ok(warehouse.close()?)
}

fn timed<T>(times_ms: &mut Vec<f64>, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    times_ms.push(start.elapsed().as_secs_f64() * 1e3);
    result
}

fn median(times: &[f64]) -> f64 {
    let mut times = times.to_vec();
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn print_row(name: &str, [own, peer, own_first, peer_first]: [f64; 4]) {
    let (ratio, verdict) = (peer / own, if peer < own { " **loss**" } else { "" });
    println!(
        "| {name} | {own:.1} | {peer:.1} | {ratio:.2}x{verdict} | {own_first:.1} | {peer_first:.1} |"
    );
}

/// Rows that tie in a query's order may come either way round, and the two round quotients apart.
fn compare(own: &[RecordBatch], expected: &[RecordBatch]) -> Outcome {
    let (own, expected) = (sorted_rows(own)?, sorted_rows(expected)?);
    if own.len() != expected.len() {
        return Err(format!("{} rows, where DataFusion has {}", own.len(), expected.len()).into());
    }
    let is_same = |(a, b): (&String, &String)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(a), Ok(b)) => (a - b).abs() <= 2e-6 + 1e-14 * b.abs(),
        _ => a == b,
    };
    match own
        .iter()
        .zip(&expected)
        .find(|(a, b)| a.len() != b.len() || !a.iter().zip(*b).all(is_same))
    {
        Some((own, expected)) => Err(format!("{own:?}, where DataFusion has {expected:?}").into()),
        None => Ok(()),
    }
}

fn sorted_rows(batches: &[RecordBatch]) -> Outcome<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    for batch in batches {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
            rows.push(cells.collect::<Result<Vec<_>, _>>()?);
        }
    }
    rows.sort();
    Ok(rows)
}
