//! The SQL layer, tested through `Session`.

mod calls;
mod inputs;
mod joins;
mod limits;
mod released;
mod scans;
mod scripts;
mod sessions;

use skep::Warehouse;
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
