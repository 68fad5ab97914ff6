//! How results are printed.

use std::io::Read;

use crate::{Desk, Ran, assert_in_order};

const AWKWARD: &str = r#"SELECT 9007199254740993 AS big, CAST(1.1 AS DECIMAL(5,2)) AS price,
    CAST(NULL AS INT) AS nothing, '' AS empty, 'a,"b"\tc' AS words, array(1, 2) AS list,
    TIMESTAMP '2024-05-01 10:00:00.000500' AS at"#;

fn printed(format: &str, sql: &str) -> String {
    Desk::new().run(&["--format", format, "-e", sql]).succeeded().out
}

#[test]
fn text_formats_keep_exact_values() {
    assert_eq!(
        printed("csv", AWKWARD),
        "big,price,nothing,empty,words,list,at\n\
         9007199254740993,1.10,,\"\",\"a,\"\"b\"\"\tc\",\"[1,2]\",2024-05-01 10:00:00.000500\n"
    );
    assert_eq!(printed("tsv", "SELECT 'a,b' AS x, 'c\\td' AS y"), "x\ty\na,b\t\"c\td\"\n");
    assert_eq!(
        printed("jsonl", AWKWARD),
        r#"{"big":9007199254740993,"price":1.10,"nothing":null,"empty":"","words":"a,\"b\"\u0009c","list":[1,2],"at":"2024-05-01 10:00:00.000500"}"#.to_owned() + "\n"
    );
}

#[test]
fn a_table_is_boxed_with_numbers_to_the_right() {
    let sql = "SELECT * FROM (VALUES (1, '漢字'), (200, NULL)) AS t (n, word)";
    let expected = "\
+-----+------+
|   n | word |
+-----+------+
|   1 | 漢字 |
| 200 | NULL |
+-----+------+
";
    assert_eq!(printed("table", sql), expected);
    let ran = Desk::new().run(&["--max-rows", "1", "-e", sql]).succeeded();
    assert!(!ran.out.contains("200"));
    assert_in_order(&ran.err, &["the first 1 row"]);
}

#[test]
fn no_rows_leave_the_header_and_a_failure_leaves_nothing() {
    assert_eq!(printed("csv", "SELECT 1 AS x WHERE false"), "x\n");
    assert_eq!(printed("jsonl", "SELECT 1 AS x WHERE false"), "");
    let sql = "CREATE TABLE t (s STRING); INSERT INTO t VALUES ('x'); SELECT CAST(s AS INT) FROM t";
    assert_eq!(Desk::new().run(&["--format", "csv", "-e", sql]).failed_with("TRY_CAST").out, "");
}

#[test]
fn a_value_that_no_table_can_hold_is_printed_too() {
    assert_eq!(
        printed("csv", "SELECT INTERVAL '2' DAY AS span, NULL AS none"),
        "span,none\n2 days,\n"
    );
}

#[test]
fn control_characters_are_escaped_in_boxes_and_messages_but_kept_in_exports() {
    let sql = "SELECT '\x1b[2J\u{9b}\u{202e}' AS `\x07`";
    assert_in_order(&printed("table", sql), &[r"\u{7}", r"\u{1b}[2J\u{9b}\u{202e}"]);
    assert_eq!(printed("csv", sql), "\x07\n\x1b[2J\u{9b}\u{202e}\n");
    let ran = Desk::new().run(&["-e", "SELECT `\x1b[2J`"]).failed_with(r"\u{1b}[2J");
    assert!(!ran.err.contains('\x1b'));
}

#[test]
fn a_long_result_loses_no_row_between_boxes() {
    let out = printed("table", "SELECT * FROM range(20001)");
    let numbers = out.lines().filter_map(|line| line.trim_matches(['|', ' ']).parse::<u32>().ok());
    assert!(numbers.eq(0..20001));
}

#[test]
fn a_huge_value_is_shown_whole_in_wide_lines() {
    let out = printed("table", "SELECT repeat('é', 100000) AS s");
    assert_eq!(out.matches('é').count(), 100_000);
    assert!(out.lines().count() < 100);
}

#[test]
fn a_closed_pipe_ends_an_endless_result_quietly() {
    for format in ["table", "csv", "jsonl"] {
        let desk = Desk::new();
        let mut child =
            desk.start(&["--format", format, "-e", "SELECT * FROM range(1000000000000)"]);
        child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
        let ran = Ran::from(child.wait_with_output().unwrap());
        assert_eq!((ran.status, ran.err.as_str()), (Some(141), ""));
    }
}
