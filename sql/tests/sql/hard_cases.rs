//! Cases that other table engines have got wrong, each among few and many other rows, and at every
//! stage of a table's life: inline or in deltas, reopened, and after each kind of compaction.

use skep::Warehouse;
use skep_sql::Session;

use crate::scripts::cells;

/// More rows than a commit keeps inline, and than a row group has.
const MANY: usize = 12_000;

struct Case {
    /// The columns and clauses of `t`, after its `filler BIGINT`.
    table: &'static str,
    /// Statements, and then the error that the last must give.
    steps: &'static [(&'static str, Option<&'static str>)],
    /// Queries of `v`, which is `t` without the other rows, and their rows.
    checks: &'static [(&'static str, &'static str)],
}

fn run(case: &Case) {
    for other_rows in [0, MANY] {
        let scratch = tempfile::tempdir().unwrap();
        let open = || Warehouse::builder().threads(2).manual_maintenance(true).open(scratch.path());
        let mut session = Session::new(open().unwrap());
        let setup = format!(
            "CREATE TABLE t (filler BIGINT, {}; INSERT INTO t (filler) SELECT value FROM range({other_rows})",
            case.table
        );
        session.execute_script(&setup).unwrap();
        for (sql, refusal) in case.steps {
            match (session.execute_script(sql), refusal) {
                (Ok(_), None) => {}
                (Err(error), Some(part)) if error.to_string().contains(part) => {}
                (other, _) => panic!("{sql} among {other_rows} rows: {other:?}"),
            }
        }
        for stage in ["written", "reopened", "minor", "major"] {
            if stage == "reopened" {
                session.warehouse().clone().close().unwrap();
                session = Session::new(open().unwrap());
            } else if stage != "written" {
                session.execute(&format!("ALTER TABLE t COMPACT '{stage}' AND WAIT")).unwrap();
            }
            for (query, expected) in case.checks {
                let sql = format!("WITH v AS (SELECT * FROM t WHERE filler IS NULL) {query}");
                let rows = cells(&session.query(&sql).unwrap()).concat().join(", ");
                assert_eq!(rows, *expected, "{query}, {stage}, among {other_rows} rows");
            }
        }
    }
}

#[test]
fn null_matches_nothing() {
    run(&Case {
        table: "k INT, s STRING)",
        steps: &[
            ("INSERT INTO t (k, s) VALUES (1, 'a'), (2, 'gone')", None),
            (
                "MERGE INTO t USING (SELECT NULL k, 'b' s) n ON t.k = n.k
                 WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
                None,
            ),
            (
                "MERGE INTO t USING (VALUES (1, 'x'), (1, 'y')) n (k, s) ON t.k = n.k
                 WHEN MATCHED THEN UPDATE SET *",
                Some("more than once"),
            ),
            (
                "MERGE INTO t USING (SELECT filler FROM t WHERE filler >= 0) n ON t.filler = n.filler
                 WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT (s) VALUES ('twice')",
                None,
            ),
            ("DELETE FROM t WHERE k = 2", None),
            ("DELETE FROM t WHERE k NOT IN (1, NULL)", None),
        ],
        checks: &[("SELECT s FROM v ORDER BY s", "a, b")],
    });
}

#[test]
fn statistics_hide_no_row() {
    run(&Case {
        table: "n INT, x DOUBLE, ts TIMESTAMP, d DECIMAL(4,2), s STRING)",
        steps: &[(
            "INSERT INTO t (n, x, ts, d, s) VALUES
               (1, 1.0, '2020-01-01 10:00:00.000500', -1.00, repeat('é', 2000)),
               (2, double('NaN'), '1969-12-31 23:59:59.5', 5.00, repeat('é', 2000) || '\u{10ffff}')",
            None,
        )],
        checks: &[
            ("SELECT n FROM t WHERE x <> 1.0", "2"),
            ("SELECT n FROM t WHERE NOT (x <= 1)", "2"),
            ("SELECT n FROM t WHERE ts > '2020-01-01 10:00:00.000100'", "1"),
            ("SELECT n FROM t WHERE ts BETWEEN '1969-12-31 23:59:59.4' AND '1970-01-01'", "2"),
            ("SELECT n FROM t WHERE d < 0", "1"),
            ("SELECT n FROM t WHERE d > 4.999", "2"),
            ("SELECT n FROM t WHERE NOT (n = 1)", "2"),
            ("SELECT n FROM t WHERE n > '1.5'", "2"),
            ("SELECT n FROM t WHERE s = repeat('é', 2000)", "1"),
            ("SELECT length(s) FROM t WHERE s > repeat('é', 2000)", "2001"),
        ],
    });
}

#[test]
fn a_long_decimal_finds_its_bucket() {
    run(&Case {
        table: "k DECIMAL(38,0)) CLUSTERED BY (k) INTO 8 BUCKETS",
        steps: &[("INSERT INTO t (k) VALUES (1234567890123456789012345), (100)", None)],
        checks: &[
            ("SELECT count(*) FROM t WHERE k = 1234567890123456789012345", "1"),
            ("SELECT count(*) FROM t WHERE k IN ('1234567890123456789012345', 100.0)", "2"),
        ],
    });
}

#[test]
fn odd_values_come_back() {
    run(&Case {
        table: "ts TIMESTAMP) PARTITIONED BY (p STRING)",
        steps: &[(
            "INSERT INTO t (ts, p) VALUES ('0001-01-01', 'a/'), ('1960-01-01 00:00:56.0002', 'B B'),
               ('1969-12-31 23:59:59.5', 'a%3Ab'), ('9999-12-31', 'é'), (NULL, '..'),
               (NULL, repeat('x', 300)), (NULL, '')",
            None,
        )],
        checks: &[
            (
                "SELECT string(ts), p FROM v WHERE ts IS NOT NULL ORDER BY ts",
                "0001-01-01 00:00:00, a/, 1960-01-01 00:00:56.000200, B B, \
                 1969-12-31 23:59:59.500, a%3Ab, 9999-12-31 00:00:00, é",
            ),
            ("SELECT length(p) FROM t WHERE p IN ('..', repeat('x', 300), '') ORDER BY 1", "0, 2, 300"),
        ],
    });
}

#[test]
fn nothing_wraps() {
    run(&Case {
        table: "small TINYINT, big BIGINT)",
        steps: &[
            ("INSERT INTO t (small, big) VALUES (127, 9223372036854775807), (1, 1)", None),
            ("UPDATE t SET small = small + 1", Some("does not fit")),
            ("UPDATE t SET big = big + 1", Some("overflow")),
            ("CREATE TABLE total AS SELECT sum(big) FROM t", Some("overflow")),
        ],
        checks: &[("SELECT sum(small), max(big) FROM v", "128, 9223372036854775807")],
    });
}

#[test]
fn columns_change_around_old_rows() {
    run(&Case {
        table: "createdAt INT NOT NULL DEFAULT 0, c INT)",
        steps: &[
            (
                "MERGE INTO t USING (SELECT 7 CREATEDAT, 5 c) n ON t.createdat = n.createdAt
                 WHEN NOT MATCHED THEN INSERT *",
                None,
            ),
            ("ALTER TABLE t RENAME COLUMN createdAt TO createdat", None),
            ("ALTER TABLE t ADD COLUMN b INT DEFAULT 42", None),
            ("ALTER TABLE t DROP COLUMN c; ALTER TABLE t ADD COLUMN c INT", None),
            ("BEGIN; INSERT INTO t (b) SELECT value FROM range(9); ROLLBACK", None),
            (
                "CREATE TABLE u (a INT); BEGIN; ALTER TABLE t RENAME TO tmp; ALTER TABLE u RENAME TO t;
                 ALTER TABLE t RENAME TO old; ALTER TABLE tmp RENAME TO t; DROP TABLE old; COMMIT",
                None,
            ),
        ],
        checks: &[
            ("SELECT createdat, b, c FROM v", "7, 42, NULL"),
            ("SELECT count(*) - (SELECT count(*) FROM t) FROM t WHERE b = 42", "0"),
            ("SELECT table_name FROM information_schema.tables", "t"),
        ],
    });
}
