//! Benchmarks of the engine through its Rust API, with default settings and every answer checked.
//! Warehouses go in the directory that `TMPDIR` names.

mod commits;
mod data;
mod growth;
mod keys;
mod lineitem;
mod measure;

use std::path::PathBuf;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
enum Benchmark {
    /// Durable 10-row commits, beside a bare synced SQLite commit; then from threads and processes.
    Commits,
    /// One process of `commits`.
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
    /// Load, lookup, upsert, compaction and scan of a table with random text keys.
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
    match Benchmark::parse() {
        Benchmark::Commits => commits::run(),
        Benchmark::Committer { warehouse, number, commit_count } => {
            commits::run_process(&warehouse, number, commit_count)
        }
        Benchmark::Growth { rows, commits } => growth::commits(rows, commits),
        Benchmark::Appends { commits } => growth::appends(commits),
        Benchmark::Latency { rows } => growth::latency(rows),
        Benchmark::Processes { count } => growth::processes(count),
        Benchmark::Keys { rows, memory_limit } => keys::run(rows, memory_limit << 20),
        Benchmark::Lineitem { path } => lineitem::run(&path),
    }
}
