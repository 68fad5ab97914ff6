//! The Rust side of `compare.py`: small calls on a warehouse in memory, in microseconds.

use std::time::Instant;

use skep::{Result, Value, Warehouse};
use skep_sql::{Inputs, Session};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn report<T>(name: &str, mut call: impl FnMut() -> Result<T>) -> Result<()> {
    let mut time = |_| {
        let start = Instant::now();
        call().map(|_| start.elapsed())
    };
    let mut times = (0..1000).map(&mut time).collect::<Result<Vec<_>>>()?;
    times.sort();
    println!("{name} {}", times[times.len() / 2].as_secs_f64() * 1e6);
    Ok(())
}

fn main() -> Result<()> {
    let warehouse = Warehouse::in_memory()?;
    let mut session = Session::new(warehouse.clone());
    session.execute_script(include_str!("setup.sql"))?;
    let rows = session.query("SELECT * FROM keyed")?.remove(0);
    let key = || Inputs { positional: vec![Value::from(1).into()], ..Inputs::default() };
    report("scan", || {
        let table = warehouse.snapshot()?.table("keyed")?;
        session.scan(&table, None, Some("id = ?"), key())?.collect()
    })?;
    report("sql", || {
        let output = session.execute_with("SELECT * FROM keyed WHERE id = ?", key())?;
        output.rows.map(|rows| rows.collect()).transpose()
    })?;
    report("insert", || warehouse.transact(|txn| txn.table("log")?.insert(rows.clone())))?;
    report("upsert", || warehouse.transact(|txn| txn.table("keyed")?.upsert(rows.clone())))
}
