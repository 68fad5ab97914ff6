//! Benchmarks of the engine through its Rust API, with default settings and every answer checked.
//! Warehouses go in the directory that `TMPDIR` names.

mod breadth;
mod commits;
mod data;
mod growth;
mod keys;
mod lineitem;
mod measure;
mod site;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use site::Site;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Arguments {
    /// Keeps the warehouses that take long to prepare in this directory, for later runs.
    #[arg(long, global = true)]
    keep: Option<PathBuf>,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Durable 10-row commits, beside a bare synced SQLite commit.
    Commits,
    /// The same from one process, from eight, and from eight threads.
    Writers,
    /// One process of `writers`.
    #[command(hide = true)]
    Committer { warehouse: PathBuf, number: u64, commit_count: u64 },
    /// Rewriting, disk use, and the times to open, plan, scan and commit after many small upserts.
    Growth {
        #[arg(long, default_value_t = 1_000_000)]
        rows: u64,
        #[arg(long, default_value_t = 100_000)]
        commits: u64,
    },
    /// The times to open, plan and commit after many small inserts.
    Appends {
        #[arg(long, default_value_t = 100_000)]
        commits: u64,
    },
    /// Commit latency while a major compaction runs.
    Latency {
        #[arg(long, default_value_t = 6_000_000)]
        rows: u64,
    },
    /// The directories that are left by processes which each commit once.
    Processes {
        #[arg(long, default_value_t = 1000)]
        count: u64,
    },
    /// Lookups and small upserts by random text keys, beside those in a table ten times as large.
    Lookups {
        #[arg(long, default_value_t = 6_000_000)]
        rows: u64,
        /// In MiB.
        #[arg(long, default_value_t = 4096)]
        memory_limit: usize,
    },
    /// Calls that touch one partition, among ten and among very many.
    Partitions {
        #[arg(long, default_value_t = 10_000)]
        count: u64,
    },
    /// Calls that touch two columns, among ten and among very many.
    Columns {
        #[arg(long, default_value_t = 1000)]
        count: u64,
    },
    /// Calls that touch one table, among ten and among very many.
    Tables {
        #[arg(long, default_value_t = 1000)]
        count: u64,
    },
    /// Load, upsert, compaction and scan of a table with random text keys.
    Keys {
        #[arg(long, default_value_t = 6_000_000)]
        rows: u64,
        /// In MiB.
        #[arg(long, default_value_t = 4096)]
        memory_limit: usize,
    },
    /// The main job on TPC-H lineitem, with a primary key.
    Lineitem {
        /// The Parquet file that `tpchgen-cli` makes.
        path: PathBuf,
    },
}

fn main() -> Outcome {
    let Arguments { keep, benchmark } = Arguments::parse();
    let site = || Site::new(keep);
    match benchmark {
        Benchmark::Commits => commits::run(),
        Benchmark::Writers => commits::writers(),
        Benchmark::Committer { warehouse, number, commit_count } => {
            commits::run_process(&warehouse, number, commit_count)
        }
        Benchmark::Growth { rows, commits } => growth::commits(&site()?, rows, commits),
        Benchmark::Appends { commits } => growth::appends(&site()?, commits),
        Benchmark::Latency { rows } => growth::latency(rows),
        Benchmark::Processes { count } => growth::processes(count),
        Benchmark::Keys { rows, memory_limit } => keys::bulk(&site()?, rows, memory_limit << 20),
        Benchmark::Lookups { rows, memory_limit } => {
            keys::points(&site()?, rows, memory_limit << 20)
        }
        Benchmark::Partitions { count } => breadth::partitions(&site()?, count),
        Benchmark::Columns { count } => breadth::columns(&site()?, count),
        Benchmark::Tables { count } => breadth::tables(&site()?, count),
        Benchmark::Lineitem { path } => lineitem::run(&path),
    }
}
