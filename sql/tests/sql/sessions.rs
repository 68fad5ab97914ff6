//! Results, errors, threads and transactions, as a caller meets them.

use skep::arrow::array::record_batch;
use skep::{Error, TransactionOptions};
use skep_sql::{Inputs, Position};

use crate::{answer, session, shown};

#[test]
fn a_result_keeps_its_snapshot_and_outlives_its_session() {
    let mut session =
        session("CREATE TABLE t AS SELECT 1 AS n; CREATE TEMPORARY TABLE u AS SELECT 2 AS n");
    let output = session.execute("SELECT sum(t.n + u.n) FROM t, u").unwrap();
    session.execute_script("DELETE FROM t; DROP TABLE u").unwrap();
    drop(session);
    assert_eq!(shown(output), "3");
}

#[test]
fn temporary_tables_leave_no_files() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = skep::Warehouse::open(directory.path()).unwrap();
    let left = || std::fs::read_dir(warehouse.spill_directory()).unwrap().count();
    std::fs::create_dir_all(warehouse.spill_directory().join("skep-temporary-of-a-dead-process/t"))
        .unwrap();
    let mut sessions = [(); 2].map(|()| skep_sql::Session::new(warehouse.clone()));
    for session in &mut sessions {
        session.execute("CREATE TEMPORARY TABLE t AS SELECT 1").unwrap();
    }
    assert_eq!(left(), 2);
    drop(sessions);
    assert_eq!(left(), 0);
}

#[test]
fn errors_point_into_the_script() {
    let mut session = session("CREATE TABLE t (a INT)");
    let cases = [
        ("SELECT 1;\n-- c\n  SELECT a, FROM t", 3, 13),
        ("SELECT 'é'; SELECT b FROM t", 1, 20),
        ("SELECT 1;\nSELECT\n a + b FROM t", 3, 6),
        ("\nSELECT * FROM nope", 2, 15),
        ("SELECT 1;\n INSERT INTO t VALUES ('x')", 2, 2),
        ("SELECT 1;\nSELECT 1 / 0; SELECT 2", 2, 1),
    ];
    for (script, line, column) in cases {
        assert_eq!(
            session.execute_script(script).unwrap_err().position,
            Some(Position { line, column }),
            "{script}"
        );
    }
    assert!(session.execute("SELECT 1; DROP TABLE t").is_err());
    assert!(matches!(session.execute("SELECT * FROM nope").unwrap_err().error, Error::NotFound(_)));
}

#[test]
fn a_session_works_inside_tokio() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let count = runtime.block_on(async {
        answer(&mut session(""), "SELECT count(DISTINCT value) FROM range(5000)")
    });
    assert_eq!(count, "5000");
}

#[test]
fn cancelling_stops_an_endless_write_and_saves_nothing() {
    let mut session = session("CREATE TABLE t (n BIGINT)");
    let inputs = Inputs::default();
    let (cancel, progress) = (inputs.cancel.clone(), inputs.progress.clone());
    let watcher = std::thread::spawn(move || {
        while progress.rows_written() == 0 {
            std::thread::yield_now();
        }
        cancel.cancel();
    });
    let error = session
        .execute_with("INSERT INTO t SELECT * FROM range(1000000000000)", inputs)
        .unwrap_err();
    watcher.join().unwrap();
    assert!(matches!(error.error, Error::Cancelled), "{error}");
    assert_eq!(answer(&mut session, "SELECT count(*) FROM t"), "0");
}

#[test]
fn lone_statements_retry_until_they_win() {
    let mut session = session("CREATE TABLE c AS SELECT 0 AS n; CREATE TABLE seen (k BIGINT)");
    std::thread::scope(|scope| {
        for mut fork in [session.fork(), session.fork(), session.fork()] {
            scope.spawn(move || {
                for k in 0..10 {
                    fork.execute("UPDATE c SET n = n + 1").unwrap();
                    fork.execute(&format!("MERGE INTO seen USING (SELECT {k} AS k) s ON seen.k = s.k WHEN NOT MATCHED THEN INSERT *")).unwrap();
                }
            });
        }
    });
    assert_eq!(answer(&mut session, "SELECT n, (SELECT count(*) FROM seen) FROM c"), "30 10");
}

#[test]
fn sql_and_the_engine_share_a_transaction() {
    let mut session = session("CREATE TABLE t (id INT PRIMARY KEY)");
    session.begin(TransactionOptions::default()).unwrap();
    session
        .transaction()
        .unwrap()
        .table("t")
        .unwrap()
        .upsert(record_batch!(("id", Int32, [1])).unwrap())
        .unwrap();
    assert_eq!(session.execute("INSERT INTO t SELECT id + 1 FROM t").unwrap().version, None);
    assert_eq!(answer(&mut session.fork(), "SELECT count(*) FROM t"), "0");
    let version = session.execute("COMMIT").unwrap().version;
    assert_eq!(version, Some(session.warehouse().version().unwrap()));
    assert_eq!(answer(&mut session, "SELECT sum(id) FROM t"), "3");
}

#[test]
fn an_aborted_transaction_cannot_commit() {
    let mut session = session("CREATE TABLE t (n INT); BEGIN; INSERT INTO t VALUES (1)");
    let mut other = session.fork();
    let listed = answer(&mut other, "SHOW TRANSACTIONS");
    other.execute(&format!("ABORT TRANSACTIONS {}", listed.split(' ').next().unwrap())).unwrap();
    assert!(matches!(session.execute("COMMIT").unwrap_err().error, Error::Aborted(_)));
    assert_eq!(answer(&mut session, "SELECT count(*) FROM t"), "0");
}

#[test]
fn the_results_cache_lasts_until_the_next_commit() {
    let mut session = session(
        "CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v AS SELECT n FROM t;
         CREATE TABLE p STORED AS PARQUET AS SELECT 1 AS n; SET hive.query.results.cache.enabled=true",
    );
    let mut run = |sql: &str| {
        let output = session.execute(sql).unwrap();
        (!output.notes.is_empty(), output.rows.map(|rows| shown(rows.into())).unwrap_or_default())
    };
    let sum = "SELECT sum(n) FROM v";
    assert_eq!([run(sum), run(sum)], [(false, "1".into()), (true, "1".into())]);
    run("INSERT INTO t VALUES (2)");
    assert_eq!([run(sum), run(sum)], [(false, "3".into()), (true, "3".into())]);
    for never in ["SELECT n FROM p", "SELECT rand() FROM t", "SELECT now() FROM t"] {
        assert!(!run(never).0 && !run(never).0, "{never}");
    }
}

#[test]
fn show_create_table_makes_the_same_table() {
    let tables = [
        "CREATE TABLE t (`a b` TIMESTAMP DEFAULT '2020-01-01 10:00:00.5', k DATE, b BINARY DEFAULT X'00ff', f DOUBLE DEFAULT 'NaN',
           `order` MAP<STRING,STRUCT<X:INT>> COMMENT 'it\\'s', PRIMARY KEY (k)) PARTITIONED BY (k); CREATE INDEX i ON t (f)",
        "CREATE TABLE t (a INT) ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\001' ESCAPED BY '\\\\' NULL DEFINED AS ''",
    ];
    let text = |session: &mut skep_sql::Session| {
        answer(session, "SHOW CREATE TABLE t").replace(" / ", "\n")
    };
    for table in tables {
        let first = text(&mut session(table));
        assert_eq!(text(&mut session(&first)), first);
    }
}
