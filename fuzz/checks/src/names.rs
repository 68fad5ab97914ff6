//! A valid write id list on the first line, and then the names of directories and files.

use std::path::Component;

use skep_format::hive::*;
use skep_types::testing::Generator;
use skep_types::{Field, Precision, Type, ValidWriteIds, Value, WriteId};

const PARTITION_TYPES: [Type; 13] = [
    Type::String,
    Type::Char(5),
    Type::Boolean,
    Type::Int,
    Type::UBigInt,
    Type::Float,
    Type::Double,
    Type::Decimal(9, 2),
    Type::Decimal(38, 10),
    Type::Date,
    Type::Time(Precision::Micros),
    Type::Timestamp(Precision::Micros),
    Type::Timestamp(Precision::Nanos),
];

/// What parses is printed as something that parses the same, and no write is selected twice.
pub fn check(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let (list, names) = text.split_once('\n').unwrap_or((&text, ""));
    let mut candidates = Vec::new();
    for (number, name) in names.lines().enumerate() {
        if let Ok(Some(name)) = DirectoryName::parse(name) {
            assert_eq!(DirectoryName::parse(&name.to_string()).unwrap(), Some(name));
            candidates.push(Candidate { name, marked_compacted: number % 2 == 1 });
        }
        if let Some(bucket) = parse_bucket_file_name(name).or(parse_plain_file_name(name)) {
            assert_eq!(parse_bucket_file_name(&bucket_file_name(bucket)), Some(bucket));
        }
        check_partition(name);
    }
    let Ok(valid) = list.parse::<ValidWriteIds>() else { return false };
    assert_eq!(valid.to_string().parse::<ValidWriteIds>().unwrap(), valid);
    check_selection(&candidates, &valid)
}

fn check_partition(name: &str) {
    let Ok(Some((key, _))) = partition_component(name) else { return };
    // The letter after `c` picks the type.
    let number =
        key.as_bytes().get(1).copied().map_or(0, |letter| usize::from(letter.wrapping_sub(b'a')));
    let fields = [Field::new(key, PARTITION_TYPES[number % PARTITION_TYPES.len()].clone())];
    let Ok(values) = partition_values(&fields, name) else { return };
    let Ok(own) = partition_name(&fields, &values) else { return };
    let again = partition_values(&fields, &own).unwrap();
    assert!(
        values[0].is_null() && again[0].is_null()
            || values[0].compare(&again[0]).is_some_and(|order| order.is_eq()),
        "{values:?} {again:?}"
    );
    let path = partition_path(&own);
    let is_plain = matches!(Vec::from_iter(path.components())[..], [Component::Normal(_)]);
    assert!(is_plain && path.as_os_str().len() <= 255 && !is_hidden(&own), "{path:?}");
}

fn check_selection(candidates: &[Candidate], valid: &ValidWriteIds) -> bool {
    let Ok(selection) = select_directories(candidates, valid) else { return false };
    let deltas: Vec<_> = selection.deltas.iter().map(|at| candidates[*at].name).collect();
    for (number, a) in deltas.iter().enumerate() {
        assert!(valid.contains_any(a.low, a.high));
        assert!(selection.base.is_none_or(|base| a.high > candidates[base].name.high));
        for b in deltas[..number].iter().filter(|b| b.kind == a.kind && b.high >= a.low) {
            let are_statements = a.statement.zip(b.statement).is_some_and(|(a, b)| a != b);
            assert!((a.low, a.high) == (b.low, b.high) && are_statements, "{a} and {b}");
        }
    }
    true
}

/// The directories of a table, and partitions of each type.
pub fn seeds() -> Vec<Vec<u8>> {
    let ids = |ids: &[i64]| ids.iter().copied().map(WriteId).collect();
    let valid = ValidWriteIds::new("default.t", WriteId(9), ids(&[8]), ids(&[2, 6]));
    let name = |kind, low, high, statement, visibility_txn| {
        DirectoryName { kind, low: WriteId(low), high: WriteId(high), statement, visibility_txn }
            .to_string()
    };
    let directories = [
        name(DirectoryKind::Base, 0, 1, None, None),
        name(DirectoryKind::Base, 0, 3, None, Some(12)),
        name(DirectoryKind::Delta, 4, 7, None, Some(15)),
        name(DirectoryKind::DeleteDelta, 4, 7, None, None),
        name(DirectoryKind::Delta, 9, 9, Some(0), None),
        name(DirectoryKind::Delta, 9, 9, Some(1), None),
        bucket_file_name(3),
        "000001_0_copy_2".into(),
    ];
    let (mut random, mut seeds) =
        (Generator::new(1), vec![format!("{valid}\n{}", directories.join("\n"))]);
    for (data_type, letter) in PARTITION_TYPES.into_iter().zip('a'..) {
        let (values, fields) =
            (random.array(&data_type, 4), [Field::new(format!("c{letter}"), data_type)]);
        let name =
            |row| partition_name(&fields, &[Value::from_array(&values, row).unwrap()]).unwrap();
        seeds.push(format!("t:1\n{}", Vec::from_iter((0..4).map(name)).join("\n")));
    }
    seeds.into_iter().map(String::into_bytes).collect()
}
