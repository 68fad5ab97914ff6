//! GROUP BY, with keys that lead its first stage down each of its ways.

use skep::Warehouse;
use skep_sql::Session;

use crate::{answer, check_against_datafusion, plan_line};

#[test]
fn every_way_of_finding_groups_agrees_with_datafusion() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::builder().threads(2).memory_limit(16 << 20).open(directory.path());
    let mut session = Session::new(warehouse.unwrap());
    let create = r"CREATE TABLE t AS SELECT value AS id, value DIV 3 - 5000 AS ascending,
        CAST(value DIV 4 % 7000 AS INT) AS sawtooth, CAST(nullif(value % 5 - 2, 1) AS TINYINT) AS tiny,
        nullif(value % 3 - 1, 1) AS wide, date_add(DATE '1969-12-30', CAST(value % 4 AS INT)) AS day,
        CASE value % 6 WHEN 0 THEN '' WHEN 1 THEN '\0' WHEN 2 THEN 'é' WHEN 3 THEN 'seven 7' WHEN 4 THEN 'seven 8' END AS short,
        repeat('x', CAST(value DIV 2000 AS INT)) AS growing, CAST(value * 7919 % 30011 AS STRING) AS many
        FROM range(40000) ORDER BY value";
    session.execute(create).unwrap();
    let keys = [
        "ascending",
        "sawtooth",
        "tiny",
        "id * 7 % 1001",
        "id % 100 * id",
        "wide, tiny, day",
        "short",
        "short, growing",
        "tiny, short",
        "growing",
        "many",
    ];
    let queries = keys.map(|keys| {
        format!(
            "SELECT count(*), sum(n * n), sum(total * n), sum(least * n), max(text)
             FROM (SELECT count(*) AS n, sum(id) AS total, min(id) AS least, max(short) AS text FROM t GROUP BY {keys}) g"
        )
    });
    check_against_datafusion(&mut session, &["t"], &queries);
    for query in queries {
        plan_line(&answer(&mut session, &format!("EXPLAIN {query}")), "Grouping: ");
    }
    let rows = "SELECT tiny, short, day, count(*) FROM t GROUP BY 1, 2, 3 ORDER BY 1, 2, 3".into();
    check_against_datafusion(&mut session, &["t"], &[rows]);
}

#[test]
fn rows_that_are_nearly_all_groups_are_passed_on() {
    let query = "SELECT count(*), sum(n), max(n)
                 FROM (SELECT count(*) AS n FROM range(260000) GROUP BY value * 7919 % 250007) g";
    assert_eq!(answer(&mut crate::session(""), query), "250007 260000 2");
}
