//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::tasks::Task;

const EXAMPLES: &str = r#"Examples:
  skep                                   Open ./warehouse and type statements
  skep -e "CREATE TABLE sales AS SELECT * FROM read_csv('sales.csv')"
  skep -e "SELECT * FROM sales" --format csv > sales.csv
  skep -w /data/warehouse -f nightly.sql --hivevar day=2024-05-01
  skep -w /data/warehouse replicate /backup/warehouse

Results go to standard output, and everything else to standard error.
The first statement that fails ends a script, with status 1."#;

/// Runs HiveQL on a directory of transactional ORC tables.
///
/// With neither -e nor -f, statements come from standard input, interactively on a terminal.
#[derive(Parser)]
#[command(name = "skep", version, after_help = EXAMPLES)]
pub struct Arguments {
    /// The warehouse's directory, which is made on first use
    #[arg(short, long, global = true, value_name = "DIR")]
    #[arg(env = "SKEP_WAREHOUSE", default_value = "warehouse")]
    pub warehouse: PathBuf,

    /// Run these statements
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true, conflicts_with = "file")]
    pub execute: Vec<String>,

    /// Run the statements in this file
    #[arg(short, long)]
    pub file: Vec<PathBuf>,

    /// How to print results
    #[arg(long, alias = "outputformat", default_value = "table", ignore_case = true)]
    pub format: Format,

    /// The most rows in a boxed table; 0 for all [default: 100 at the prompt, else all]
    #[arg(long, value_name = "N")]
    pub max_rows: Option<usize>,

    /// Define a variable, which statements use as ${NAME}
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub hivevar: Vec<(String, String)>,

    /// Change a setting, as SET does
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub hiveconf: Vec<(String, String)>,

    /// How many threads to work on [default: one for each core]
    #[arg(long, global = true, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// The memory budget, such as 512MB or 4GB
    #[arg(long, global = true, value_name = "SIZE", value_parser = skep::parse_size)]
    pub memory_limit: Option<usize>,

    /// Refuse every write
    #[arg(long, global = true)]
    pub read_only: bool,

    /// Print no row counts, timings or progress
    #[arg(short, long, global = true)]
    pub silent: bool,

    #[command(subcommand)]
    pub task: Option<Task>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    #[value(alias = "csv2")]
    Csv,
    #[value(alias = "tsv2")]
    Tsv,
    Jsonl,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().into(), value.into())),
        _ => Err("write it as NAME=VALUE"),
    }
}
