//! The names of partitions: `key=value/key=value`, in Hive's escaping.
//!
//! Invariant: different values have different names, and no name is hidden or can leave its table.

use std::fmt::Write;
use std::path::PathBuf;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::kernels::partition::partition as equal_runs;
use arrow::compute::take;
use arrow::row::{RowConverter, SortField};
use chrono::DateTime;
use hashbrown::HashMap;
use skep_types::{Error, Field, Result, Type, Value, fold_name, same_name};

use super::is_hidden;

const NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";
/// Hive has no name for the empty string: it turns it into NULL.
const EMPTY_NAME: &str = "__SKEP_EMPTY_PARTITION__";

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// The most bytes that common file systems allow in one part of a path.
const MAX_COMPONENT_BYTES: usize = 255;
/// Stands before the hash in a name that was cut. No whole name has it, since `%` is escaped.
const CUT_MARK: &str = "%~";

/// The name of the partition that has these values. With no fields it is empty.
pub fn partition_name(fields: &[Field], values: &[Value]) -> Result<String> {
    if fields.len() != values.len() {
        let (wanted, given) = (fields.len(), values.len());
        return Err(Error::invalid(format!("a partition needs {wanted} values, not {given}")));
    }
    let mut name = String::new();
    for (field, value) in fields.iter().zip(values) {
        if !name.is_empty() {
            name.push('/');
        }
        escape(&fold_name(&field.name), is_hidden(&field.name), &mut name);
        name.push('=');
        let value = value.cast(&field.data_type).map_err(|error| in_column(error, field))?;
        if matches!(value, Value::Time(nanos) if !(0..NANOS_PER_DAY).contains(&nanos)) {
            let problem = "the time lies outside 00:00:00 to 23:59:59.999999999, so it has no name; correct it";
            return Err(in_column(Error::invalid(problem), field));
        }
        match spell(&value, &field.data_type).as_deref() {
            None => name.push_str(NULL_NAME),
            Some("") => name.push_str(EMPTY_NAME),
            Some(text) => escape(text, [NULL_NAME, EMPTY_NAME].contains(&text), &mut name),
        }
    }
    Ok(name)
}

/// The values of the partition called `name`, whether Skep or Hive named it.
pub fn partition_values(fields: &[Field], name: &str) -> Result<Vec<Value>> {
    let mismatch = || {
        let keys: Vec<_> = fields.iter().map(|field| format!("{}=…", field.name)).collect();
        Error::invalid(format!("`{name}` is not a partition of the form `{}`", keys.join("/")))
    };
    let components: Vec<&str> = name.split_terminator('/').collect();
    if components.len() != fields.len() {
        return Err(mismatch());
    }
    let read = |(field, component): (&Field, &str)| match partition_component(component)? {
        Some((key, text)) if same_name(&key, &field.name) => {
            Value::from(text).cast(&field.data_type).map_err(|error| in_column(error, field))
        }
        _ => Err(mismatch()),
    };
    fields.iter().zip(components).map(read).collect()
}

/// The key and the text (`None` for NULL) of a `key=value` directory; `None` for any other name.
pub fn partition_component(name: &str) -> Result<Option<(String, Option<String>)>> {
    let Some((key, value)) = name.split_once('=').filter(|(key, _)| !key.is_empty()) else {
        return Ok(None);
    };
    if name.len() > MAX_COMPONENT_BYTES / 2 && value.contains(CUT_MARK) {
        return Err(Error::invalid(format!(
            "the directory `{name}` has only the start of its partition value, which was too \
             long for the file system; read it through the table that it belongs to"
        )));
    }
    let text = match value {
        NULL_NAME => None,
        EMPTY_NAME => Some(String::new()),
        _ => Some(unescape(value)),
    };
    Ok(Some((unescape(key), text)))
}

/// The directory of a partition: its name, with any over-long part cut and given a hash.
pub fn partition_path(name: &str) -> PathBuf {
    let fit = |component: &str| {
        if component.len() <= MAX_COMPONENT_BYTES {
            return component.to_owned();
        }
        let hash = |seed| twox_hash::XxHash3_64::oneshot_with_seed(seed, component.as_bytes());
        let tail = format!("{CUT_MARK}{:016x}{:016x}", hash(0), hash(1));
        let kept = component.floor_char_boundary(MAX_COMPONENT_BYTES - tail.len());
        component[..kept].to_owned() + &tail
    };
    name.split_terminator('/').map(fit).collect()
}

/// Groups the rows of `batch` by partition, in order of first appearance; each group's rows ascend.
/// `fields` describes the partition columns, which lie at `columns`.
pub fn split_by_partition(
    batch: &RecordBatch,
    columns: &[usize],
    fields: &[Field],
) -> Result<Vec<(String, UInt32Array)>> {
    let keys: Vec<ArrayRef> = columns.iter().map(|column| batch.column(*column).clone()).collect();
    if batch.num_rows() == 0 {
        return Ok(Vec::new());
    }
    if keys.is_empty() {
        return Ok(vec![(String::new(), (0..batch.num_rows() as u32).collect())]);
    }
    // Input often comes grouped, so only the first row of each run of equal keys is hashed.
    let runs = equal_runs(&keys)?.ranges();
    let starts: UInt32Array = runs.iter().map(|run| run.start as u32).collect();
    let firsts = keys.iter().map(|key| take(key, &starts, None)).collect::<Result<Vec<_>, _>>()?;
    let kinds = keys.iter().map(|key| SortField::new(key.data_type().clone())).collect();
    let encoded = RowConverter::new(kinds)?.convert_columns(&firsts)?;

    let mut groups: Vec<(String, Vec<u32>)> = Vec::new();
    let (mut group_of_key, mut group_of_name) = (HashMap::new(), HashMap::new());
    for (run, key) in runs.into_iter().zip(&encoded) {
        let group = match group_of_key.get(key.data()) {
            Some(group) => *group,
            None => {
                let values = keys.iter().map(|key| Value::from_array(key, run.start));
                let name = partition_name(fields, &values.collect::<Result<Vec<_>>>()?)?;
                // NaNs differ in their bits, but share a name.
                let group = *group_of_name.entry(name).or_insert_with_key(|name| {
                    groups.push((name.clone(), Vec::new()));
                    groups.len() - 1
                });
                group_of_key.insert(key.data(), group);
                group
            }
        };
        groups[group].1.extend(run.start as u32..run.end as u32);
    }
    Ok(groups.into_iter().map(|(name, rows)| (name, rows.into())).collect())
}

fn in_column(error: Error, field: &Field) -> Error {
    error.at(format_args!("partition column `{}`", field.name))
}

/// A number has no trailing zeros, so that its name stays when its column gains scale.
fn spell(value: &Value, data_type: &Type) -> Option<String> {
    let without_zeros = |text: String| match text.contains('.') && !text.contains('e') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text,
    };
    Some(match value {
        Value::Null => return None,
        Value::String(text) => text.clone(),
        Value::Float(number) if data_type == &Type::Float => {
            without_zeros(format!("{:?}", *number as f32)).replace("inf", "Infinity")
        }
        Value::Float(number) => without_zeros(format!("{number:?}")).replace("inf", "Infinity"),
        Value::Decimal(..) | Value::Time(_) => without_zeros(value.to_string()),
        Value::Timestamp(nanos) => {
            let (seconds, nanos) =
                (nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000));
            let time = DateTime::from_timestamp(seconds as i64, nanos as u32)?.naive_utc();
            let zone = if matches!(data_type, Type::TimestampTz(..)) { "Z" } else { "" };
            without_zeros(time.to_string()) + zone
        }
        _ => value.to_string(),
    })
}

fn escape(text: &str, also_first: bool, out: &mut String) {
    for (position, c) in text.char_indices() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) || (also_first && position == 0) {
            write!(out, "%{:02X}", c as u32).expect("a string takes any text");
        } else {
            out.push(c);
        }
    }
}

/// Hive escapes only ASCII. Other writers escape each byte of UTF-8, which is read as such.
fn unescape(text: &str) -> String {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    let digit = |byte: u8| char::from(byte).to_digit(16);
    while let [first, tail @ ..] = rest {
        if let [b'%', high, low, tail @ ..] = rest
            && let (Some(high), Some(low)) = (digit(*high), digit(*low))
        {
            bytes.push((high * 16 + low) as u8);
            rest = tail;
        } else {
            bytes.push(*first);
            rest = tail;
        }
    }
    let chars = bytes.utf8_chunks().flat_map(|chunk| {
        chunk.valid().chars().chain(chunk.invalid().iter().map(|byte| char::from(*byte)))
    });
    chars.collect()
}

#[cfg(test)]
mod tests {
    use std::path::Component;
    use std::sync::Arc;

    use arrow::array::{Float64Array, StringArray};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use skep_types::Precision;

    use super::*;

    fn named(value: impl Into<Value>, data_type: Type) -> String {
        let value = value.into().cast(&data_type).unwrap();
        let fields = [Field::new("K", data_type)];
        let name = partition_name(&fields, std::slice::from_ref(&value)).unwrap();
        assert_eq!(
            format!("{:?}", partition_values(&fields, &name).unwrap()),
            format!("[{value:?}]")
        );
        name
    }

    #[test]
    fn names_are_spelled_as_hive_spells_them() {
        assert_eq!(named("a/", Type::String), "k=a%2F");
        assert_eq!(named("B B é", Type::String), "k=B B é");
        assert_eq!(named("a%3Ab", Type::String), "k=a%253Ab");
        assert_eq!(named(Value::Null, Type::Int), "k=__HIVE_DEFAULT_PARTITION__");
        assert_eq!(named("", Type::String), "k=__SKEP_EMPTY_PARTITION__");
        assert_eq!(named(NULL_NAME, Type::String), "k=%5F_HIVE_DEFAULT_PARTITION__");
        assert_eq!(named("100.50", Type::Decimal(9, 3)), "k=100.5");
        assert_eq!(named("100", Type::Decimal(9, 0)), "k=100");
        assert_eq!(named(0.1, Type::Float), "k=0.1");
        assert_eq!(named(f64::NEG_INFINITY, Type::Double), "k=-Infinity");
        assert_eq!(named(f64::NAN, Type::Double), "k=NaN");
        assert_eq!(named(true, Type::Boolean), "k=true");
        assert_eq!(named("0001-01-01", Type::Date), "k=0001-01-01");
        assert_eq!(named("10:00:00.50", Type::Time(Precision::Micros)), "k=10%3A00%3A00.5");
        assert_eq!(named("1969-12-31 23:59:50", Type::TIMESTAMP), "k=1969-12-31 23%3A59%3A50");
        let paris = Type::TimestampTz(Precision::Nanos, "Europe/Paris".into());
        assert_eq!(named("2020-01-01 01:00:00.5", paris), "k=2020-01-01 00%3A00%3A00.5Z");
        assert_eq!(partition_name(&[Field::new("_k", Type::Int)], &[1.into()]).unwrap(), "%5Fk=1");
    }

    #[test]
    fn a_time_outside_the_day_names_no_partition() {
        let fields = [Field::new("k", Type::Time(Precision::Nanos))];
        for value in ["23:59:60.5".into(), Value::Time(NANOS_PER_DAY), Value::Time(-1)] {
            assert!(partition_name(&fields, &[value]).unwrap_err().to_string().contains("outside"));
        }
    }

    #[test]
    fn other_writers_names_are_read_and_wrong_ones_refused() {
        let fields = [Field::new("a", Type::String), Field::new("b", Type::Int)];
        let values = partition_values(&fields, "A=100%%C3%A9%E9/b=07").unwrap();
        assert_eq!(values, ["100%éé".into(), 7.into()]);
        for name in ["a=1", "b=1/a=1", "a=1/b=x", "a=1/b=1/c=1"] {
            assert!(partition_values(&fields, name).is_err(), "{name}");
        }
        let cut = partition_path(&format!("a={}/b=1", "é".repeat(300)));
        assert!(partition_values(&fields, cut.to_str().unwrap()).is_err());
    }

    #[test]
    fn rows_are_grouped_by_name() {
        let text = StringArray::from(vec![Some("a"), Some("a"), None, Some(""), Some("a")]);
        let number = Float64Array::from(vec![f64::NAN, -f64::NAN, 1.0, 1.0, f64::NAN]);
        let columns: [(_, ArrayRef); 2] = [("n", Arc::new(number)), ("t", Arc::new(text))];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let fields = [Field::new("t", Type::String), Field::new("n", Type::Double)];
        let expected = [
            ("t=a/n=NaN".to_owned(), UInt32Array::from(vec![0, 1, 4])),
            (format!("t={NULL_NAME}/n=1"), vec![2].into()),
            (format!("t={EMPTY_NAME}/n=1"), vec![3].into()),
        ];
        assert_eq!(split_by_partition(&batch, &[1, 0], &fields).unwrap(), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_value_comes_back_and_stays_in_one_directory(
            text in "(?s)[./%_=~2F]{0,6}|.{0,300}",
            number: f64,
            micros in -62_135_596_800_000_000_i64..253_402_300_800_000_000,
        ) {
            named(number, Type::Double);
            named(Value::Timestamp(i128::from(micros) * 1000), Type::TIMESTAMP);
            let path = partition_path(&named(text, Type::String));
            let components: Vec<_> = path.components().collect();
            prop_assert!(matches!(components[..], [Component::Normal(part)] if part.len() <= 255));
        }
    }
}
