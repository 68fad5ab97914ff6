//! The SQL layer, tested through `Session`.

mod calls;
mod grouping;
mod hard_cases;
mod inputs;
mod joins;
mod limits;
mod released;
mod scans;
mod scripts;
mod sessions;

use std::sync::Arc;

use skep::Warehouse;
use skep_sql::datafusion::datasource::MemTable;
use skep_sql::datafusion::prelude::SessionContext;
use skep_sql::{Output, Session};

/// A session on a new warehouse, after `script`.
fn session(script: &str) -> Session {
    let mut session = Session::new(Warehouse::builder().threads(2).in_memory().unwrap());
    session.execute_script(script).unwrap();
    session
}

/// The rows of a result, with spaces between cells and ` / ` between rows.
fn shown(output: Output) -> String {
    let rows = scripts::cells(&output.rows.unwrap().collect().unwrap());
    rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join(" / ")
}

fn answer(session: &mut Session, sql: &str) -> String {
    shown(session.execute(sql).unwrap())
}

/// The first line that has `text`, of a plan as [`answer`] gives it.
fn plan_line<'a>(plan: &'a str, text: &str) -> &'a str {
    plan.split(" / ")
        .find(|line| line.contains(text))
        .unwrap_or_else(|| panic!("no {text} in {plan}"))
}

/// A counter in a line of EXPLAIN ANALYZE. A scan that never started has counted nothing.
fn counter(line: &str, name: &str) -> u64 {
    let Some((_, rest)) = line.split_once(&format!("{name}=")) else { return 0 };
    rest.split(',').next().unwrap().parse().unwrap()
}

/// Compares the answers with those of DataFusion's own planner and operators, on the same rows in memory.
fn check_against_datafusion(session: &mut Session, tables: &[&str], queries: &[String]) {
    let peer = SessionContext::new();
    for table in tables {
        let batches = session.query(&format!("SELECT * FROM {table}")).unwrap();
        let rows = MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
        peer.register_table(*table, Arc::new(rows)).unwrap();
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    for query in queries {
        let expected = runtime.block_on(async { peer.sql(query).await?.collect().await }).unwrap();
        assert_eq!(
            scripts::cells(&session.query(query).unwrap()),
            scripts::cells(&expected),
            "{query}"
        );
    }
}
