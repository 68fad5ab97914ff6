//! Streams, exit statuses, line numbers, variables and commands.

use std::io::{BufRead, BufReader, Write};

use crate::{Desk, Ran, assert_in_order};

#[test]
fn only_results_go_to_standard_output() {
    let sql = "CREATE TABLE t (x INT); INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE x = 1;
               DELETE FROM t WHERE x = 1; SELECT x FROM t";
    let ran = Desk::new().run(&["--format", "csv", "-e", sql]).succeeded();
    assert_eq!(ran.out, "x\n2\n");
    assert_in_order(
        &ran.err,
        &["OK", "2 rows inserted", "1 row deleted", "0 rows changed", "1 row (", " s)"],
    );
    assert_eq!(Desk::new().run(&["--silent", "-e", sql]).succeeded().err, "");
}

#[test]
fn the_warehouse_is_the_option_else_the_variable_else_the_default() {
    let desk = Desk::new();
    let create = |args: &[&str]| {
        let mut command = desk.command(&["-e", "CREATE TABLE t (x INT)"]);
        Ran::from(command.args(args).env("SKEP_WAREHOUSE", "variable").output().unwrap())
            .succeeded();
    };
    create(&["-w", "option"]);
    assert_eq!(desk.visible(""), ["option"]);
    create(&[]);
    desk.csv("CREATE TABLE t (x INT)");
    assert_eq!(desk.visible(""), ["option", "variable", "warehouse"]);
}

#[test]
fn a_mistake_on_the_command_line_makes_no_warehouse() {
    let desk = Desk::new();
    desk.run(&["-f", "absent.sql"]).failed_with("cannot read `absent.sql`");
    desk.run(&["-e", "SELECT 1", "maintain"]).failed_with("not both");
    for args in
        [["--format", "xml"], ["--memory-limit", "lots"], ["--threads", "0"], ["--hivevar", "x"]]
    {
        let ran = desk.run(&args);
        assert_eq!(ran.status, Some(2));
        assert_in_order(&ran.err, &[args[1], args[0]]);
    }
    assert_in_order(&desk.run(&["--help"]).succeeded().out, &["Usage:", "Examples:"]);
    assert_eq!(desk.visible(""), [""; 0]);
}

#[test]
fn the_first_failure_ends_a_script_and_is_pointed_at() {
    let script = "-- it's a comment;\nCREATE TABLE t (price INT);\n\nINSERT INTO t VALUES (1); SELECT 'é',\n\
                  \t'漢', prise FROM t;\nINSERT INTO t VALUES (2);\n";
    for args in [&["-f", "a.sql"][..], &["-e", script], &[]] {
        let desk = Desk::new();
        desk.write("a.sql", script);
        let ran = desk.feed(args, if args.is_empty() { script } else { "" });
        let ran =
            ran.failed_with("line 5, column 7: there is no column `prise`; did you mean `price`?");
        assert!(
            ran.err.ends_with("  5 |  '漢', prise FROM t\n    |        ^^^^^\n"),
            "{}",
            ran.err
        );
        assert_eq!(ran.out, "");
        assert_eq!(desk.csv("SELECT * FROM t"), "price\n1\n");
    }
}

#[test]
fn a_failure_at_run_time_gives_the_line_where_its_statement_starts() {
    let desk = Desk::new();
    desk.write("inner.sql", "CREATE TABLE t (x INT NOT NULL);\n\nINSERT INTO t\nVALUES (NULL);");
    desk.run(&["-e", "SELECT 1;\nSOURCE inner.sql;"]).failed_with("error: inner.sql, line 3: ");
    desk.write("loop.sql", "!run loop.sql");
    desk.run(&["-f", "loop.sql"]).failed_with("does one run itself?");
}

#[test]
fn a_script_works_as_editors_save_it() {
    let desk = Desk::new();
    let script = "\u{feff}-- first\r\n!sh echo one\r\nSELECT 'é'\r\n  AS x;\r\nSELECT 2 AS y";
    desk.write("8.sql", script);
    desk.write("16.sql", script.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for file in ["8.sql", "16.sql"] {
        assert_eq!(desk.run(&["--format", "csv", "-f", file]).succeeded().out, "one\nx\né\ny\n2\n");
    }
    desk.write("latin.sql", b"SELECT 1 AS x;\nSELECT 2\n, '\xe9';\n");
    let ran = desk.run(&["--format", "csv", "-f", "latin.sql"]);
    assert_eq!(ran.failed_with("latin.sql, line 3: this is not UTF-8").out, "x\n1\n");
}

#[test]
fn a_statement_from_a_pipe_runs_before_the_pipe_closes() {
    let desk = Desk::new();
    let mut child = desk.start(&["--format", "jsonl"]);
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for number in 1..3 {
        writeln!(child.stdin.as_ref().unwrap(), "SELECT {number} AS n,\n';\n' AS s;").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), format!(r#"{{"n":{number},"s":";\n"}}"#));
    }
    Ran::from(child.wait_with_output().unwrap()).succeeded();
}

#[test]
fn a_transaction_left_open_is_rolled_back_and_fails_the_script() {
    let desk = Desk::new();
    desk.csv("CREATE TABLE t (x INT)");
    desk.run(&["-e", "BEGIN; INSERT INTO t VALUES (1)"]).failed_with("end it with COMMIT");
    desk.run(&["-e", "BEGIN; INSERT INTO t VALUES (2); oops"]).failed_with("was rolled back");
    assert_eq!(desk.csv("SELECT x FROM t"), "x\n");
}

#[test]
fn the_warehouse_is_closed_after_a_failure() {
    let desk = Desk::new();
    desk.run(&["-e", "CREATE TABLE t (x INT); INSERT INTO t VALUES (1); oops"])
        .failed_with("line 1");
    assert_eq!(desk.csv("SELECT x FROM read_acid('warehouse/t')"), "x\n1\n");
    assert_in_order(&desk.run(&["maintain"]).succeeded().err, &["OK"]);
}

#[test]
fn read_only_refuses_writes() {
    let desk = Desk::new();
    desk.csv("CREATE TABLE t (x INT); INSERT INTO t VALUES (1)");
    let ran = desk.run(&["--read-only", "--format", "csv", "-e", "SELECT x FROM t; DELETE FROM t"]);
    assert_eq!(ran.failed_with("read-only").out, "x\n1\n");
}

#[test]
fn a_variable_is_text_within_quotes_and_sql_outside_them() {
    let desk = Desk::new();
    let sql = "SET hivevar:m=${n}0; SELECT ${hivevar:m} + ${n} AS `${v}`, -- ${none}\n\
               '${v}' AS a, \"${v}\" AS b, '${none}' AS c;\n!sh printf %s \"${v}\"";
    let value = r#"'; "`\ $(echo x)"#;
    let ran = desk.run(&[
        "--format=jsonl",
        "--hivevar=n=4",
        "--hivevar",
        &format!("v={value}"),
        "-e",
        sql,
    ]);
    let ran = ran.succeeded();
    assert_eq!(
        ran.out,
        format!("{{{value:?}:44,\"a\":{value:?},\"b\":{value:?},\"c\":\"${{none}}\"}}\n{value}")
    );
    assert_in_order(&ran.err, &["`${none}` stays as typed"]);
    desk.run(&["-e", "SELECT 1,\n ${day}"])
        .failed_with("line 2, column 2: the variable `day` is not defined");
}

#[test]
fn commands_take_one_line() {
    let desk = Desk::new();
    let script =
        "!sh echo \"it's\"; cat\n!format csv\nSELECT '\n!quit\n' AS x;\n!quit\nSELECT 2;\n";
    assert_eq!(desk.feed(&[], script).succeeded().out, "it's\nx\n\"\n!quit\n\"\n");
    desk.run(&["-e", "!sh true\n!sh exit 3"])
        .failed_with("line 2: the command failed (exit status: 3)");
    desk.run(&["-e", "!qiut"]).failed_with("did you mean `!quit`?");
}

#[test]
fn a_replica_has_the_rows_and_verify_names_a_damaged_file() {
    let desk = Desk::new();
    desk.run(&["verify"]).failed_with("warehouse");
    desk.csv("CREATE TABLE t (x INT); INSERT INTO t VALUES (1)");
    assert_in_order(&desk.run(&["replicate", "copy"]).succeeded().err, &["1 file of", "copied"]);

    let file = "warehouse/t/delta_0000001_0000001_0000/bucket_00000";
    desk.write(file, "not ORC");
    desk.run(&["verify"]).failed_with(file);
    assert_in_order(
        &desk.run(&["verify", "-w", "copy"]).succeeded().err,
        &["no damage in 1 table"],
    );
    let ran = desk.run(&["-w", "copy", "--format", "csv", "-e", "SELECT x FROM t"]);
    assert_eq!(ran.succeeded().out, "x\n1\n");
}
