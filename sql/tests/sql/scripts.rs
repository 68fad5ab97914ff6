//! Runs the sqllogictest files in `tests/scripts`, each on a new warehouse.
//!
//! In a script, `{dir}` is a scratch directory and `{level}` an isolation level. Each `connection`
//! is a session of its own, and a write's count is of the rows inserted, updated and deleted.

use std::path::Path;

use skep::Warehouse;
use skep::arrow::array::RecordBatch;
use skep::arrow::util::display::{ArrayFormatter, FormatOptions};
use skep_sql::{Session, SqlError};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner, parse_with_name};

struct Connection(Session);

impl DB for Connection {
    type Error = SqlError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, SqlError> {
        let output = self.0.execute_script(sql)?;
        let Some(rows) = output.rows else {
            let counts = output.counts.unwrap_or_default();
            return Ok(DBOutput::StatementComplete(
                counts.inserted + counts.updated + counts.deleted,
            ));
        };
        let types = vec![DefaultColumnType::Any; rows.schema().fields().len()];
        Ok(DBOutput::Rows { types, rows: cells(&rows.collect()?) })
    }
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let rows = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
    let texts = rows.map(|(batch, row)| {
        let formatters =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap());
        let texts = formatters.map(|formatter| formatter.value(row).to_string());
        texts.map(|text| if text.is_empty() { "(empty)".into() } else { text }).collect()
    });
    texts.collect()
}

/// `label` is what `onlyif` tests, and `setup` starts every connection.
fn run(name: &str, label: &str, setup: &str) {
    let scratch = tempfile::tempdir().unwrap();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/scripts/{name}.slt"));
    let script = std::fs::read_to_string(&path).unwrap();
    let script =
        script.replace("{dir}", scratch.path().to_str().unwrap()).replace("{level}", label);
    let builder = Warehouse::builder().threads(2).manual_maintenance(true);
    let warehouse = builder.open(scratch.path().join("warehouse")).unwrap();
    let mut runner = Runner::new(|| async {
        let mut session = Session::new(warehouse.clone());
        session.execute_script(setup).map(|_| Connection(session))
    });
    runner.add_label(label);
    let records = parse_with_name(&script, name).unwrap();
    let failures = records.into_iter().filter_map(|record| runner.run(record).err());
    let failures: Vec<_> = failures.map(|failure| failure.display(false).to_string()).collect();
    assert!(failures.is_empty(), "with {label}:\n{}", failures.join("\n"));
}

macro_rules! features {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            run(stringify!($name), "pruning", "");
            let setup = "SET hive.optimize.ppd=false; SET hive.optimize.index.filter=false";
            run(stringify!($name), "no_pruning", setup);
        }
    )*};
}

features! {
    collections conversions dates definitions everyday numbers text wording
    alter arithmetic files filters functions history inspect insert maintenance merge migrate names queries refusals
    subquery_sources tables transactions update_delete widened_history
}

macro_rules! anomalies {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            for level in ["snapshot", "serializable"] {
                run(concat!("isolation/", stringify!($name)), level, "");
            }
        }
    )*};
}

anomalies! {
    g0_write_cycle g1a_aborted_read g1b_intermediate_read g1c_circular_flow otv_vanishing_write
    pmp_predicate_many_preceders p4_lost_update g_single_read_skew g2_item_write_skew
    g2_predicate_write_skew
}
