//! The SQL layer, tested through `Session`.

mod calls;
mod inputs;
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
