//! The tour and the walk-throughs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Desk, Ran, SKEP, assert_in_order};

fn example(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(relative)
}

/// What a script prints, with each run of blanks as one.
fn output_of(script: &str) -> String {
    let ran = Ran::from(Command::new(example(script)).env("SKEP", SKEP).output().unwrap());
    ran.succeeded().out.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn walk_through(script: &str) -> (Desk, String) {
    let desk = Desk::new();
    for entry in fs::read_dir(example("walkthroughs/data")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), desk.0.path().join(entry.file_name())).unwrap();
    }
    let script = example("walkthroughs").join(script);
    let out = desk.run(&["--format", "csv", "-f", script.to_str().unwrap()]).succeeded().out;
    (desk, out)
}

#[test]
fn the_tour() {
    let out = output_of("tour.sh");
    let loaded = "| BOEING | 1630 | 285556 | | AIRBUS INDUSTRIE | 400 |";
    let buckets = "bucket_00000 bucket_00001 bucket_00002 bucket_00003";
    let (history, compacted) = out.split_once("COMPACT 'major'").unwrap();
    assert_in_order(
        history,
        &["3,322 rows inserted", loaded, "delta_0000001_0000001_0000/", buckets],
    );
    assert_in_order(history, &["400 rows updated", "delete_delta_0000002_", "250 rows deleted"]);
    assert_in_order(
        history,
        &["| BOEING | 1516 | 263109 | | AIRBUS | 729 | 148011 |", "AS OF", loaded],
    );
    assert_in_order(compacted, &["base_0000003/", buckets, "| 3072 | 3322 |"]);
    assert_in_order(history, &["250 rows deleted", "delete_delta_0000003_"]);
    assert!(!history.contains("base_"), "{history}");
    assert!(!compacted.contains("delta_"), "{compacted}");
}

#[test]
fn one_command_runs_every_walk_through() {
    assert_in_order(
        &output_of("walkthroughs.sh"),
        &["Cobalt Bay, Inc.", "lavender", "| DW | 4 | 12.5 |"],
    );
}

#[test]
fn managed_against_external() {
    let (desk, out) = walk_through("1-managed-and-external.sql");
    let directory = "warehouse/constituents_db.db/constituents_tb";
    let file = format!("{directory}/constituents.csv\n");
    assert_in_order(
        &out,
        &[
            "database_name\nconstituents_db\ndefault\n",
            "col_name,data_type,comment\nsymbol,string",
            "Location:",
            directory,
            "MANAGED_TABLE",
            &format!("with_header\n6\n{file}the directory is gone\n"),
            "EXTERNAL_TABLE",
            &format!("without_header\n5\nname\n\"Cobalt Bay, Inc.\"\ntab_name\n{file}"),
        ],
    );
    assert_eq!(desk.visible("incoming"), [""; 0]);
    assert_eq!(
        fs::read(desk.path(file.trim())).unwrap(),
        fs::read(desk.path("constituents.csv")).unwrap()
    );
    assert_eq!(desk.csv("SHOW DATABASES"), "database_name\ndefault\n");
}

#[test]
fn where_files_go() {
    let (desk, out) = walk_through("2-where-files-go.sql");
    let words = "str\nclover\nheather\nlavender\n";
    assert_eq!(
        out,
        format!(
            "{words}warehouse/samp/file1.txt\nthe directory is gone\nlines\n5\nfile1.txt\nsamp.txt\n"
        )
    );

    let by_default =
        "create table samp(str string); load data local inpath 'file1.txt' into table samp;
                      select str from samp order by str";
    assert_eq!(desk.csv(by_default), words);
    assert_eq!(desk.visible("warehouse/samp"), ["delta_0000001_0000001_0000"]);
}

#[test]
fn partitions_buckets_and_acid() {
    let (desk, out) = walk_through("3-partitions-buckets-acid.sql");
    let rows = "symbol,days,highest\nCA,5,11.25\nCAT,6,42.5\nCB,6,26.25\nDW,4,12.5\n";
    let partitions = "exch=NYSE/yr=2008\nexch=NYSE/yr=2009\n";
    assert_in_order(&out, &[partitions, "stocks", "yr=2009/base_0000003/bucket_0000", rows]);
    assert_eq!(desk.visible("warehouse/stocks/exch=NYSE"), ["yr=2008", "yr=2009"]);
    assert_eq!(desk.csv("SELECT count(*) AS n FROM read_acid('warehouse/stocks')"), "n\n21\n");

    for refused in [
        "UPDATE stocks_ext SET volume = 0",
        "TRUNCATE TABLE stocks_ext",
        "MERGE INTO stocks_ext e USING stocks s ON e.symbol = s.symbol WHEN MATCHED THEN DELETE",
        "ALTER TABLE stocks_ext CONCATENATE",
        "CREATE EXTERNAL TABLE e (x INT) PARTITIONED BY (k INT); INSERT INTO e VALUES (1, 1);
         ALTER TABLE e ARCHIVE PARTITION (k=1)",
    ] {
        desk.run(&["-e", refused]).failed_with("an external table");
    }
    assert_eq!(desk.csv("SELECT count(*) AS n FROM stocks_ext"), "n\n24\n");
}
