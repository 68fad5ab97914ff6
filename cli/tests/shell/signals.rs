//! Ctrl-C and termination.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use crate::{Desk, Ran, assert_in_order};

/// Sends `signal` once the shell has run `first`, and has `then` to do or more input to wait for.
fn signalled(desk: &Desk, signal: &str, first: &str, then: &str) -> Ran {
    let mut child = desk.start(&[]);
    let mut stdin = child.stdin.take().unwrap();
    writeln!(stdin, "{first};\n!sh echo ready\n{then}").unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let kill = format!("sleep 0.3; kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    child.wait_with_output().unwrap().into()
}

#[test]
fn ctrl_c_cancels_the_statement_and_rolls_it_back() {
    let desk = Desk::new();
    let first = "CREATE TABLE t (x BIGINT); INSERT INTO t VALUES (-1)";
    let ran = signalled(
        &desk,
        "INT",
        first,
        "INSERT INTO t SELECT * FROM range(1000000000000); DELETE FROM t;",
    );
    assert_eq!(ran.status, Some(130));
    assert!(ran.err.ends_with("\ncancelled\n"), "{}", ran.err);
    assert_eq!(desk.visible("warehouse/t").len(), 1);
    assert_eq!(desk.csv("SELECT x FROM t"), "x\n-1\n");
}

#[test]
fn ctrl_c_stops_a_query_that_has_given_no_row() {
    let ran = signalled(
        &Desk::new(),
        "INT",
        "USE default",
        "SELECT max(value) FROM range(1000000000000);",
    );
    assert_eq!(ran.status, Some(130));
}

#[test]
fn termination_while_waiting_for_input_rolls_back_and_closes() {
    let desk = Desk::new();
    let first = "CREATE TABLE t (x INT); INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2)";
    let ran = signalled(&desk, "TERM", first, "COMMIT");
    assert_eq!(ran.status, None);
    assert_in_order(&ran.err, &["rolled back"]);
    assert_eq!(desk.csv("SELECT x FROM read_acid('warehouse/t')"), "x\n1\n");
}
