//! Statements and data that are very large.

use skep::Warehouse;
use skep_sql::Session;

use crate::{answer, session};

/// Statements that grow with `n`, and the answer for n = 40.
fn shapes(n: usize) -> [(String, &'static str); 9] {
    let around = |open: &str, core: &str, close: &str| {
        format!("{}{core}{}", open.repeat(n), close.repeat(n))
    };
    [
        (format!("SELECT {} FROM t", around("(", "a", ")")), "1"),
        (format!("SELECT {} FROM t", around("abs(", "a", ")")), "1"),
        (format!("SELECT {} FROM t", around("if(a = 0, 0, ", "a", ")")), "1"),
        (format!("SELECT {} FROM t", around("", "a", " + a")), "41"),
        (format!("SELECT {} FROM t", around("", "a", " IS NULL")), "false"),
        (format!("SELECT {} FROM t", around("NOT ", "true", "")), "true"),
        (format!("SELECT a FROM {}", around("(SELECT a FROM ", "t", ") s")), "1"),
        (
            format!(
                "SELECT count(*) FROM ({}) s",
                around("", "SELECT a FROM t", " UNION ALL SELECT 1")
            ),
            "41",
        ),
        (format!("SELECT CAST(NULL AS {})", around("ARRAY<", "INT", ">")), "NULL"),
    ]
}

#[test]
fn deep_statements_work_up_to_a_limit_and_are_refused_beyond_it() {
    let mut session = session("CREATE TABLE t AS SELECT 1 AS a");
    for (sql, expected) in shapes(40) {
        assert_eq!(answer(&mut session, &sql), expected, "{sql}");
    }
    for (sql, _) in shapes(20_000) {
        let error = session.execute(&sql).unwrap_err().to_string();
        assert!(
            error.contains("nested too deeply") || error.contains("at most"),
            "{}: {error}",
            &sql[..40]
        );
    }
}

#[test]
fn calls_that_repeat_their_arguments_cannot_multiply_without_end() {
    let sql = format!("SELECT {}1{}", "locate('a', 'a', ".repeat(40), ")".repeat(40));
    assert!(session("").execute(&sql).unwrap_err().to_string().contains("nested too deeply"));
}

#[test]
fn long_conditions_are_not_deep() {
    let mut session = session("CREATE TABLE t AS SELECT value AS a FROM range(3000)");
    let terms: Vec<_> = (0..2000).map(|n| format!("a = {n}")).collect();
    let rows = session.query(&format!("SELECT a FROM t WHERE {}", terms.join(" OR "))).unwrap();
    assert_eq!(rows.iter().map(|batch| batch.num_rows()).sum::<usize>(), 2000);
}

#[test]
fn joins_sorts_and_merges_outgrow_the_memory_limit() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::builder().threads(2).memory_limit(32 << 20).open(directory.path());
    let mut session = Session::new(warehouse.unwrap());
    let script = "CREATE TABLE a AS SELECT value AS id, repeat(md5(CAST(value AS STRING)), 8) AS s FROM range(100000);
                  CREATE TABLE b AS SELECT id + 50000 AS id, s FROM a";
    session.execute_script(script).unwrap();
    assert_eq!(
        answer(&mut session, "SELECT count(*), sum(b.id - a.id) FROM a JOIN b ON a.s = b.s"),
        "100000 5000000000"
    );
    let sorted = session.query("SELECT s FROM a ORDER BY s").unwrap();
    assert_eq!(sorted.iter().map(|batch| batch.num_rows()).sum::<usize>(), 100_000);
    let merge = "MERGE INTO a USING b ON a.id = b.id WHEN MATCHED AND a.s <> b.s THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";
    let counts = session.execute(merge).unwrap().counts.unwrap();
    assert_eq!((counts.updated, counts.inserted), (50_000, 50_000));
}
