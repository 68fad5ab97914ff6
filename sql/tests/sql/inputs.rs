//! Parameters, the caller's own tables, and exactly-once writes.

use std::sync::Arc;

use skep::arrow::array::{
    ArrayRef, DictionaryArray, ListArray, RecordBatch, StringViewArray, record_batch,
};
use skep::arrow::datatypes::{DataType, Int8Type, Int32Type};
use skep::{Batches, Value};
use skep_sql::{Inputs, Source};

use crate::{answer, session, shown};

pub fn values<const N: usize>(values: [Value; N]) -> Inputs {
    Inputs { positional: values.map(Into::into).into(), ..Inputs::default() }
}

#[test]
fn parameters_stay_data() {
    let mut session = session("CREATE TABLE t (id INT, s STRING, tags ARRAY<INT>)");
    let text = "'); DROP TABLE t; -- \\ ?";
    let tags: ArrayRef =
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(7)])]));
    let mut inputs = values([1.into(), text.into()]);
    inputs.positional.push(tags.into());
    session.execute_with("INSERT INTO t VALUES (?, ?, ?)", inputs).unwrap();

    let mut inputs = values([1.into()]);
    inputs.named.push(("Text".into(), Value::from(text).into()));
    let found = session.execute_with(
        "SELECT id + $1, tags, '?' FROM t WHERE s = :text AND s = $text LIMIT $1",
        inputs,
    );
    assert_eq!(shown(found.unwrap()), "2 [7] ?");

    for (sql, message) in [
        ("SELECT ?, ?", "2 positional"),
        ("SELECT 1", "0 positional"),
        ("SELECT ?, :b", ":b"),
        ("CREATE VIEW v AS SELECT ?", "cannot have a parameter"),
    ] {
        let error = session.execute_with(sql, values([1.into()])).unwrap_err().to_string();
        assert!(error.contains(message), "{sql}: {error}");
    }
}

#[test]
fn own_tables_hide_others_and_come_back_in_plain_types() {
    let mut session = session("CREATE TABLE picks AS SELECT 'stored' AS name");
    let names: ArrayRef = Arc::new(StringViewArray::from(vec!["a", "b"]));
    let kinds: ArrayRef = Arc::new(DictionaryArray::<Int8Type>::from_iter(["x", "x"]));
    let picks = RecordBatch::try_from_iter([("Name", names), ("kind", kinds)]).unwrap();
    let inputs = Inputs { tables: vec![("Picks".into(), picks.into())], ..Inputs::default() };
    let output = session.execute_with("SELECT * FROM picks WHERE name > 'a'", inputs).unwrap();
    let schema = output.rows.as_ref().unwrap().schema();
    assert_eq!(schema.field(0).name(), "Name");
    assert!(schema.fields().iter().all(|field| field.data_type() == &DataType::Utf8));
    assert_eq!(shown(output), "b x");
    assert_eq!(answer(&mut session, "SELECT * FROM picks"), "stored");
}

#[test]
fn a_stream_can_be_read_twice() {
    let batch = record_batch!(("n", Int32, [1, 2, 3])).unwrap();
    let tables = vec![("s".into(), Source::Stream(Batches::from(vec![batch.clone(), batch])))];
    let output = session("")
        .execute_with(
            "SELECT count(*) FROM s a JOIN s b USING (n)",
            Inputs { tables, ..Inputs::default() },
        )
        .unwrap();
    output.rows.as_ref().unwrap().collect().unwrap();
    assert_eq!(shown(output), "12");
}

#[test]
fn a_repeated_application_version_is_skipped() {
    let mut session = session("CREATE TABLE t (n INT)");
    let mut insert = |version| {
        let inputs = Inputs { app: Some(("loader".into(), version)), ..Inputs::default() };
        session.execute_with("INSERT INTO t VALUES (1)", inputs).unwrap().skipped
    };
    assert_eq!([insert(1), insert(1), insert(2)], [false, true, false]);
    assert_eq!(answer(&mut session, "SELECT count(*) FROM t"), "2");
}

#[test]
fn progress_counts_rows() {
    let mut session = session("CREATE TABLE t AS SELECT * FROM range(1000)");
    let inputs = Inputs::default();
    let progress = inputs.progress.clone();
    session.execute_with("INSERT INTO t SELECT * FROM t WHERE value % 10 = 0", inputs).unwrap();
    assert_eq!(
        (progress.rows_read(), progress.rows_expected(), progress.rows_written()),
        (1000, Some(1000), 100)
    );
}

#[test]
fn literals_in_values_mean_what_they_do_in_a_query() {
    let mut session = session("");
    for (data_type, cells) in [
        ("DOUBLE", "0.1, -2.50, 7, NULL, -0.0, 1e3, 123456789.123456789, 1.5F"),
        ("DECIMAL(20,3)", "0.125, -2.50, 7, NULL, 1.0 / 3, 00.10, 1.5BD"),
        (
            "STRING",
            "1.50, -0.001, -7, true, NULL, 'x', DATE '2024-02-29', TIMESTAMP '2024-02-29 01:02:03.5'",
        ),
        (
            "TIMESTAMP",
            "DATE '0001-01-01', NULL, TIMESTAMP '9999-12-31 23:59:59.999999', '2024-01-01 00:00:01'",
        ),
        ("BIGINT", "-9223372036854775808, 9223372036854775807, 3.0, -0"),
    ] {
        let cells: Vec<_> = cells.split(", ").collect();
        let rows: Vec<_> = cells.iter().map(|cell| format!("({cell})")).collect();
        let selects: Vec<_> =
            cells.iter().map(|cell| format!("INSERT INTO b SELECT {cell}")).collect();
        let script = format!(
            "CREATE OR REPLACE TABLE a (c {data_type}); CREATE OR REPLACE TABLE b (c {data_type});
             INSERT INTO a VALUES {}; {}",
            rows.join(", "),
            selects.join("; ")
        );
        session.execute_script(&script).unwrap();
        assert_eq!(
            answer(&mut session, "SELECT c FROM a"),
            answer(&mut session, "SELECT c FROM b")
        );
    }
    let error =
        session.execute("INSERT INTO a VALUES (1), (DATE '2023-02-29')").unwrap_err().to_string();
    assert!(error.contains("2023-02-29"), "{error}");
}
