//! What scans read, and in which order.

use std::sync::Arc;

use skep::arrow::array::AsArray;
use skep::arrow::datatypes::Int64Type;
use skep_sql::SkepTable;
use skep_sql::datafusion::prelude::SessionContext;

use crate::{answer, scripts, session};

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
