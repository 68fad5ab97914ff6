//! Files as people save them give the rows of the clean one, or a message that names the cause.

use std::fs;

use crate::{Desk, assert_in_order};

const CLEAN: &str = "id,name,city\n1,Ann,Oslo\n2,\"Bob, Jr\",Rome\n";
const TABLE: &str = "(id INT, name STRING, city STRING)";
const COMMAS: &str = "ROW FORMAT DELIMITED FIELDS TERMINATED BY ','";
const HEADER: &str = "TBLPROPERTIES ('skip.header.line.count'='1')";

fn with_file(text: &str) -> Desk {
    let desk = Desk::new();
    fs::create_dir(desk.path("data")).unwrap();
    desk.write("data/f.csv", text);
    desk
}

#[test]
fn every_reader_gives_the_clean_rows() {
    for text in [
        "id, name, city\n1, Ann, Oslo\n2, \"Bob, Jr\", Rome\n",
        "id,name,city\r\n,,\r\n1,Ann,Oslo\r\n\r\n2,\"Bob, Jr\",Rome\r\n,,\r\n",
        "ID,City,Name\n1,Oslo,Ann\n2,Rome,\"Bob, Jr\"\n",
    ] {
        let desk = with_file(text);
        desk.csv(&format!(
            "CREATE EXTERNAL TABLE outside {TABLE} {COMMAS} LOCATION 'data' {HEADER};
             CREATE TABLE plain {TABLE} {COMMAS} {HEADER}; LOAD DATA LOCAL INPATH 'data' INTO plain;
             CREATE TABLE acid {TABLE} {HEADER}; LOAD DATA LOCAL INPATH 'data' INTO acid"
        ));
        for source in ["outside", "plain", "acid", "read_csv('data')"] {
            let query =
                format!("SELECT id AS id, name AS name, city AS city FROM {source} ORDER BY 1");
            assert_eq!(desk.csv(&query), CLEAN, "{source} of {text:?}");
        }
    }
}

#[test]
fn what_a_table_wrote_is_never_taken_for_a_mess() {
    let rows = Desk::new().csv(&format!(
        "CREATE TABLE t (a STRING, b STRING) {COMMAS} {HEADER};
         INSERT INTO t VALUES ('', ''), ('x', ' y'); ALTER TABLE t ADD COLUMNS (n INT);
         INSERT INTO t VALUES ('', '', NULL);
         SELECT count(*) AS n, max(length(b)) AS longest FROM t"
    ));
    assert_eq!(rows, "n,longest\n3,2\n");
}

#[test]
fn doubts_are_noted() {
    let create = format!("CREATE EXTERNAL TABLE t (id STRING, name STRING, city STRING) {COMMAS}");
    let at_data = format!("{create} LOCATION 'data'");
    for (text, sql, note) in [
        (CLEAN, at_data.clone(), "looks like a header"),
        ("1, Ann, Oslo\n", at_data.clone(), "a space follows each delimiter"),
        ("id,city\n1,Oslo\n", format!("{at_data} {HEADER}"), "at other places"),
        (CLEAN, at_data.replace("EXTERNAL ", ""), "DROP TABLE will remove them"),
        (CLEAN, format!("{create} TBLPROPERTIES ('skip.header.line.cout'='1')"), "line.count`?"),
        (
            "id,order_date\n1,45306\n",
            "SELECT * FROM read_csv('data')".into(),
            "spreadsheet's dates",
        ),
    ] {
        assert_in_order(&with_file(text).run(&["-e", &sql]).succeeded().err, &["note: ", note]);
    }
}

#[test]
fn json_may_have_pythons_numbers() {
    let desk = with_file("{\"x\": NaN, \"s\": \"NaN!\"}\n{\"x\": -Infinity}\n{\"x\": 1.5}\n");
    assert_eq!(desk.csv("SELECT * FROM read_json('data')"), "x,s\nNaN,NaN!\n-Infinity,\n1.5,\n");
    desk.write("data/f.csv", "{\"x\": 1NaN}\n");
    desk.run(&["-e", "SELECT * FROM read_json('data')"]).failed_with("not valid JSON");
}

#[test]
fn a_script_may_end_its_lines_with_cr() {
    let desk = Desk::new();
    desk.write("old.sql", "-- one\rSELECT 1 AS n;\r");
    assert_eq!(desk.run(&["--format", "csv", "-f", "old.sql"]).succeeded().out, "n\n1\n");
}

#[test]
fn a_file_that_lacks_a_column_is_not_loaded_as_whole_lines() {
    let load = "CREATE TABLE t (a STRING, b STRING, c STRING, d STRING);
        LOAD DATA LOCAL INPATH 'data' INTO t";
    with_file(CLEAN).run(&["-e", load]).failed_with("has 3 cells, but there are 4 columns");
}
