//! What scans read, and in which order.

use std::sync::Arc;

use skep::arrow::array::AsArray;
use skep::arrow::datatypes::Int64Type;
use skep_sql::SkepTable;
use skep_sql::datafusion::prelude::SessionContext;

use crate::{answer, counter, plan_line, scripts, session};

const TABLE: &str =
    "CREATE TABLE t AS SELECT value AS Id, value % 7 AS n, 'unread' AS s FROM range(200000)";

#[test]
fn explain_analyze_shows_what_pruning_skipped() {
    let mut session = session(TABLE);
    let explain = "EXPLAIN ANALYZE SELECT sum(n) FROM t WHERE id = 5";
    let plan = answer(&mut session, explain);
    assert!(
        plan.contains("columns=[n], filter=Id = 5") && plan.contains("row_groups_read=1,"),
        "{plan}"
    );
    session.execute("SET hive.optimize.index.filter=false").unwrap();
    let plan = answer(&mut session, explain);
    assert!(plan.contains("row_groups_skipped=0,"), "{plan}");
}

#[test]
fn merge_reads_only_the_target_columns_that_it_uses() {
    let merge = "EXPLAIN MERGE INTO t USING (SELECT 1 AS id, 2 AS n, 'x' AS s) c ON t.id = c.id
                 WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";
    let plan = answer(&mut session(TABLE), merge);
    assert!(
        plan.contains("Scan: default.t, columns=[id, row__id, row__partition], filter=Id IN (1)"),
        "{plan}"
    );
}

#[test]
fn a_load_keeps_the_order_of_its_file() {
    let directory = tempfile::tempdir().unwrap();
    let parts = directory.path().display();
    let mut session = session(&format!(
        "COPY (SELECT value FROM range(0, 150000)) TO '{parts}/1.parquet';
         COPY (SELECT value FROM range(150000, 160000)) TO '{parts}/2.parquet';
         CREATE TABLE t AS SELECT value * 2 AS n FROM read_parquet('{parts}') WHERE value % 3 <> 1"
    ));
    let batches = session.query("SELECT n FROM t").unwrap();
    let read = batches
        .iter()
        .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().iter().copied());
    assert!(read.eq((0..160_000).filter(|value| value % 3 != 1).map(|value| value * 2)));
}

#[test]
fn another_datafusion_session_reads_a_table() {
    let table = session(TABLE).snapshot().unwrap().table("t").unwrap();
    let context = SessionContext::new();
    context.register_table("t", Arc::new(SkepTable::with_row_ids(table).unwrap())).unwrap();
    let query = r#"SELECT count(DISTINCT "ROW__ID"), max(n) FROM t WHERE "Id" < 100000 AND n <> 6"#;
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let batches = runtime.block_on(async { context.sql(query).await?.collect().await }).unwrap();
    assert_eq!(scripts::cells(&batches), [["85715", "5"]]);
}

#[test]
fn a_top_k_skips_what_cannot_beat_its_rows() {
    let mut session = session(&TABLE.replace("(200000)", "(600000) ORDER BY value"));
    for (order, expected) in [("id", "0 / 1"), ("id DESC, n", "599999 / 599998")] {
        let query = format!("SELECT id FROM t ORDER BY {order} LIMIT 2");
        assert_eq!(answer(&mut session, &query), expected);
        let plan = answer(&mut session, &format!("EXPLAIN ANALYZE {query}"));
        // Each of the two threads may read a split before it knows any row.
        assert!(counter(plan_line(&plan, "Scan:"), "row_groups_skipped") >= 48, "{plan}");
    }
}

#[test]
fn a_scan_computes_only_filters_that_cannot_fail() {
    let mut session = session(
        "CREATE TABLE t (a INT, b INT, s STRING) PARTITIONED BY (p STRING);
         INSERT INTO t SELECT value, value % 9, CAST(value % 9 AS STRING), if(value < 9000, 'ax', 'by') FROM range(20000);
         DELETE FROM t WHERE b = 0",
    );
    for (filter, expected, is_pushed) in [
        ("a < b + 0", "0", false),
        ("a <= b", "8", true),
        ("s LIKE '%7%' AND a % 2 = 1", "1111", true),
        ("upper(p) = 'AX' OR a = b", "8000", true),
        ("p LIKE '%x'", "8000", true),
        // The deleted rows are still in the file, and in its dictionary.
        ("8 / b = 1", "2222", false),
        ("8 / CAST(s AS INT) = 1", "2222", false),
    ] {
        let query = format!("SELECT count(*) FROM t WHERE {filter}");
        assert_eq!(answer(&mut session, &query), expected, "{filter}");
        let plan = answer(&mut session, &format!("EXPLAIN {query}"));
        assert_eq!(plan.contains("FilterExec"), !is_pushed, "{plan}");
    }
    assert!(session.query("SELECT a FROM t WHERE a % 0 = 1").is_err());
}

#[test]
fn statistics_answer_counts_and_extremes_only_when_they_are_exact() {
    let mut session = session(
        "CREATE TABLE t (n INT, d DECIMAL(9,2), at TIMESTAMP) PARTITIONED BY (p STRING);
         INSERT INTO t SELECT value, CAST(value AS DECIMAL(7,0)) * 0.25, CAST('1969-12-31 23:59:59.000001' AS TIMESTAMP),
             if(value < 6000, 'a', 'b') FROM range(10000)",
    );
    let all = "SELECT count(*), count(n), min(n), max(n), max(d), min(at), max(at), max(p) FROM t";
    let mut check = |before: &str, query: &str, is_read: bool| {
        session.execute_script(before).unwrap();
        let plan = answer(&mut session, &format!("EXPLAIN {query}"));
        assert_eq!(plan.contains("Scan:"), is_read, "after {before}: {plan}");
        let computed = query.replace("FROM t", "FROM (SELECT * FROM t WHERE rand() < 2) t");
        assert_eq!(answer(&mut session, query), answer(&mut session, &computed), "after {before}");
    };
    check("", all, false);
    check("", &format!("{all} WHERE p = 'a'"), false);
    check("", &format!("{all} WHERE n < 5000"), true);
    check("INSERT INTO t VALUES (-5, 9999.5, '2024-01-01 00:00:00.999999', 'c')", all, false);
    check("ALTER TABLE t COMPACT 'major'", all, false);
    check("BEGIN ISOLATION LEVEL SERIALIZABLE", all, true);
    check("COMMIT; INSERT INTO t VALUES (NULL, 1, NULL, 'c')", all, true);
    check("DELETE FROM t WHERE n = 9999", "SELECT max(n) FROM t", true);
    check("", "SELECT count(*) FROM t WHERE p = 'b'", false);
}

#[test]
fn a_limit_reads_only_its_rows() {
    let mut session = session(
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT value AS id, value DIV 50000 AS p FROM range(150000) ORDER BY value;
         DELETE FROM t WHERE id IN (0, 2, 50000) OR id BETWEEN 5 AND 49998",
    );
    for (rest, expected) in [
        ("LIMIT 2", "1 / 3"),
        ("LIMIT 3 OFFSET 2", "4 / 49999 / 50001"),
        ("WHERE p > 0 LIMIT 1", "50001"),
        ("WHERE id % 7 = 6 LIMIT 1", "50007"),
    ] {
        assert_eq!(answer(&mut session, &format!("SELECT id FROM t {rest}")), expected, "{rest}");
    }
    let plan = answer(&mut session, "EXPLAIN ANALYZE SELECT id FROM t WHERE p > 0 LIMIT 10");
    let scan = plan_line(&plan, "Scan:");
    assert_eq!((counter(scan, "row_groups_read"), counter(scan, "row_groups_skipped")), (1, 4));
}

#[test]
fn a_large_merge_narrows_its_target_by_the_keys_of_its_join() {
    let mut session = session(&format!("{TABLE} ORDER BY value"));
    let merge = "MERGE INTO t USING (SELECT value * 3 + 195000 AS id FROM range(2000)) c ON t.id = c.id
                 WHEN MATCHED THEN UPDATE SET n = -1 WHEN NOT MATCHED THEN INSERT (id) VALUES (c.id)";
    let plan = answer(&mut session, &format!("EXPLAIN {merge}"));
    assert!(plan_line(&plan, "Scan: default.t").ends_with("join_keys=[Id]"), "{plan}");
    let counts = session.execute(merge).unwrap().counts.unwrap();
    assert_eq!((counts.updated, counts.inserted), (1667, 333));
}
