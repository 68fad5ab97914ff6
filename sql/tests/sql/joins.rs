//! The order of joins, what they keep scans from reading, and their answers in and out of memory.

use std::sync::Arc;

use skep::Warehouse;
use skep_sql::datafusion::prelude::SessionContext;
use skep_sql::{Session, SkepTable};

use crate::{answer, check_against_datafusion, counter, plan_line, scripts, session};

/// `sales` has 20 row groups, in the order of `id` and `day`.
const STAR: &str = "
    CREATE TABLE sales AS
    SELECT value AS id, CAST(value DIV 2000 AS INT) AS day, value * 7919 % 1000 AS shop,
           concat('n', CAST(value AS STRING)) AS note FROM range(200000) ORDER BY value;
    CREATE TABLE days AS SELECT value AS day, value DIV 10 AS month FROM range(100);
    CREATE TABLE shops AS SELECT value AS shop, value % 50 AS town FROM range(1000);
    CREATE TABLE towns AS SELECT value AS town, concat('t', CAST(value AS STRING)) AS name FROM range(50)";

/// Checks that `query` has the same answer without pushdown, and gives its analyzed plan.
fn analyzed(session: &mut Session, query: &str, expected: &str) -> String {
    session.execute("SET hive.optimize.ppd=false").unwrap();
    assert_eq!(answer(session, query), expected, "{query}");
    session.execute("RESET").unwrap();
    assert_eq!(answer(session, query), expected, "{query}");
    answer(session, &format!("EXPLAIN ANALYZE {query}"))
}

#[test]
fn a_join_hands_its_keys_to_the_scans_of_its_other_side() {
    let mut session = session(STAR);
    for (query, expected, row_groups_read) in [
        // An INT column, and BIGINT keys.
        ("SELECT count(*) FROM sales JOIN days USING (day) WHERE month = 3", "20000", 2),
        (
            "SELECT count(*) FROM sales WHERE day IN (SELECT day FROM days WHERE month IN (0, 9))",
            "40000",
            4,
        ),
        (
            "SELECT count(*) FROM days d WHERE month = 1 AND NOT EXISTS (SELECT 1 FROM sales s WHERE s.day = d.day)",
            "0",
            2,
        ),
        (
            "SELECT sum(n) FROM days JOIN (SELECT day, count(*) AS n FROM sales GROUP BY day) s USING (day) WHERE month = 3",
            "20000",
            2,
        ),
        (
            "SELECT count(id) FROM towns LEFT JOIN sales ON note = concat('n15000', CAST(town AS STRING))",
            "10",
            3,
        ),
        (
            "SELECT count(*) FROM sales JOIN days USING (day) WHERE month = 3 AND days.day % 2 = 7",
            "0",
            0,
        ),
        // These need the rows that match nothing.
        (
            "SELECT count(*) FROM sales LEFT JOIN (SELECT day FROM days WHERE month = 3) d USING (day)",
            "200000",
            20,
        ),
        (
            "SELECT count(*) FROM sales WHERE day NOT IN (SELECT day FROM days WHERE month = 3)",
            "180000",
            20,
        ),
    ] {
        let plan = analyzed(&mut session, query, expected);
        let scan = plan_line(&plan, "Scan: default.sales");
        assert_eq!(counter(scan, "row_groups_read"), row_groups_read, "{query}\n{plan}");
    }
}

#[test]
fn keys_do_not_pass_a_limit_or_a_window() {
    let mut session = session(STAR);
    for (inner, expected) in [
        ("SELECT day FROM sales ORDER BY id LIMIT 61000", "1000"),
        (
            "SELECT day FROM (SELECT day, row_number() OVER (ORDER BY id) AS n FROM sales) w WHERE n <= 61000",
            "1000",
        ),
    ] {
        let query =
            format!("SELECT count(*) FROM ({inner}) s JOIN days USING (day) WHERE month = 3");
        analyzed(&mut session, &query, expected);
    }
}

#[test]
fn a_few_keys_are_looked_up_in_an_index() {
    let mut session = session(
        "CREATE TABLE t (k STRING PRIMARY KEY, n BIGINT);
         INSERT INTO t SELECT md5(CAST(value AS STRING)), value FROM range(50000);
         CREATE TABLE wanted AS SELECT md5(CAST(value AS STRING)) AS k FROM range(20)",
    );
    let plan = analyzed(&mut session, "SELECT sum(n) FROM t JOIN wanted USING (k)", "190");
    assert_eq!(counter(plan_line(&plan, "Scan: default.t,"), "row_groups_read"), 1, "{plan}");
}

#[test]
fn the_most_selective_joins_go_first_whatever_the_order_of_from() {
    let mut session = session(STAR);
    for from in
        ["sales, days, shops, towns", "towns, days, sales, shops", "days, shops, towns, sales"]
    {
        let query = format!(
            "SELECT count(*), sum(month) FROM {from}
             WHERE sales.day = days.day AND sales.shop = shops.shop AND shops.town = towns.town AND name LIKE '%t7'"
        );
        let plan = analyzed(&mut session, &query, "4000 18000");
        let scans = plan
            .split(" / ")
            .filter_map(|line| line.trim().strip_prefix("Scan: default.")?.split(',').next());
        assert_eq!(scans.collect::<Vec<_>>(), ["days", "towns", "shops", "sales"], "{plan}");
        assert!(plan_line(&plan, "Scan: default.sales").contains("output_rows=4.00 K"), "{plan}");
    }
}

#[test]
fn random_trees_of_joins_agree_with_datafusion() {
    const TABLES: [&str; 4] = ["t0", "t1", "t2", "t3"];
    let mut session = session("");
    for (table, (rows, key_type)) in
        TABLES.iter().zip([(15, "INT"), (60, "BIGINT"), (150, "SMALLINT"), (400, "BIGINT")])
    {
        let create = format!(
            "CREATE TABLE {table} AS SELECT value AS id, CAST(nullif(value * 7 % 41, 3) AS {key_type}) AS a,
             value * {rows} % 97 AS b, CAST(nullif(value % 53, 5) AS STRING) AS s FROM range({rows})"
        );
        session.execute(&create).unwrap();
    }
    let mut state = 1_u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let queries = (0..60).map(|_| {
        let (mut from, count) = (format!("{} x0", TABLES[below(4)]), 3 + below(2));
        for new in 1..count {
            let conditions = (0..1 + below(2)).map(|term| {
                let (old, other) = (below(new), below(new));
                match below(if term == 0 { 6 } else { 8 }) {
                    0 => format!("x{new}.s = x{old}.s"),
                    1 => format!("x{new}.id = x{old}.a + x{other}.b"),
                    2 => format!("x{new}.a IS NOT DISTINCT FROM x{old}.a"),
                    3..6 => format!(
                        "x{new}.{} = x{old}.{}",
                        ["id", "a", "b"][below(3)],
                        ["id", "a", "b"][below(3)]
                    ),
                    _ => format!("x{new}.b + x{other}.id > x{old}.b"),
                }
            });
            let on = conditions.collect::<Vec<_>>().join(" AND ");
            let kind = ["LEFT", "RIGHT", "FULL"].get(below(12)).unwrap_or(&"");
            from += &format!(" {kind} JOIN {} x{new} ON {on}", TABLES[below(4)]);
        }
        let filter = ["true", "x0.id < 30", "x1.b % 3 = 1", "x2.a IN (SELECT b FROM t0)"][below(4)];
        format!(
            "SELECT count(*), sum(x{}.id), sum(x{}.a), count(x1.s) FROM {from} WHERE {filter}",
            below(count),
            below(count)
        )
    });
    check_against_datafusion(&mut session, &TABLES, &queries.collect::<Vec<_>>());
}

#[test]
fn every_kind_of_join_spills_to_the_same_answer() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::builder().threads(2).memory_limit(16 << 20).open(directory.path());
    let mut session = Session::new(warehouse.unwrap());
    // `common` has one value for many rows, which hashing cannot spread.
    let script = "
        CREATE TABLE a AS SELECT value AS id, nullif(value, 7) AS k, if(value < 400, -1, value) AS common,
            repeat(md5(CAST(value AS STRING)), if(value < 400, 100, 8)) AS s FROM range(9000);
        CREATE TABLE b AS SELECT id + 5000 AS id, k + 5000 AS k, if(common < 0, -1, id + 5000) AS common, s FROM a";
    session.execute_script(script).unwrap();
    let mut queries = Vec::new();
    for on in
        ["a.k = b.k AND a.s < b.s", "a.common = b.common AND a.id % 500 = b.id % 700 + 0 * a.id"]
    {
        for kind in ["", "LEFT", "RIGHT", "FULL"] {
            queries.push(format!("SELECT count(*), sum(a.id), sum(b.id), min(a.s), max(b.s) FROM a {kind} JOIN b ON {on}"));
        }
    }
    let exists = "EXISTS (SELECT 1 FROM b WHERE a.k = b.k AND a.s < b.s)";
    let not_in = |filter| format!("s NOT IN (SELECT {filter} FROM b WHERE id % 9 <> 0)");
    for test in [
        exists.into(),
        format!("NOT {exists}"),
        format!("id < 9 OR {exists}"),
        not_in("s"),
        not_in("CASE WHEN k IS NOT NULL THEN s END"),
    ] {
        queries.push(format!("SELECT count(*), sum(id), max(s) FROM a WHERE {test}"));
    }
    check_against_datafusion(&mut session, &["a", "b"], &queries);
    for query in &queries {
        let plan = answer(&mut session, &format!("EXPLAIN ANALYZE {query}"));
        assert!(plan_line(&plan, "Join: ").contains("spilled_bytes="), "{plan}");
    }
}

#[test]
fn a_join_may_outgrow_memory_after_the_query_has_given_rows() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::builder().threads(1).memory_limit(16 << 20).open(directory.path());
    let mut session = Session::new(warehouse.unwrap());
    let wide =
        "(SELECT value AS id, repeat(md5(CAST(value AS STRING)), 30) AS s FROM range(12000))";
    let query = format!(
        "SELECT 'first' UNION ALL SELECT greatest(a.s, b.s) FROM {wide} a JOIN {wide} b USING (id)"
    );
    assert_eq!(
        session.query(&query).unwrap().iter().map(|batch| batch.num_rows()).sum::<usize>(),
        12_001
    );
}

#[test]
fn a_recursive_query_joins_anew_in_each_round() {
    let mut session = session(
        "CREATE TABLE edges AS SELECT value AS child, value DIV 20 AS parent FROM range(1, 30000)",
    );
    let query = "WITH RECURSIVE below AS (SELECT 1 AS id UNION ALL SELECT child FROM edges JOIN below ON parent = id)
                 SELECT count(*) FROM below";
    analyzed(&mut session, query, "8421");
}

#[test]
fn the_join_filters_of_another_datafusion_session_prune() {
    let (snapshot, context) = (session(STAR).snapshot().unwrap(), SessionContext::new());
    for name in ["sales", "shops"] {
        context
            .register_table(name, Arc::new(SkepTable::new(snapshot.table(name).unwrap()).unwrap()))
            .unwrap();
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let ask = |query: &str| {
        scripts::cells(
            &runtime.block_on(async { context.sql(query).await?.collect().await }).unwrap(),
        )
    };
    let query = "SELECT count(*) FROM sales JOIN shops ON id = shops.shop WHERE town = 1";
    assert_eq!(ask(query), [["20"]]);
    let plan = ask(&format!("EXPLAIN ANALYZE {query}")).concat().concat().replace('\n', " / ");
    assert_eq!(counter(plan_line(&plan, "columns=[id]"), "row_groups_read"), 1, "{plan}");
}
