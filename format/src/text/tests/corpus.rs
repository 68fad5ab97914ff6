//! Files from other projects, in the directory that `SKEP_CORPUS` names.

use skep_types::Type::{Double, Int, String as Text};

use super::*;

fn corpus_file(name: &str) -> Option<Vec<u8>> {
    let Some(root) = std::env::var_os("SKEP_CORPUS") else {
        eprintln!("skipped: SKEP_CORPUS is not set");
        return None;
    };
    Some(std::fs::read(std::path::Path::new(&root).join("text").join(name)).unwrap())
}

#[test]
fn files_read_as_their_tables_declare() {
    let pipe = ("field.delim", "|");
    let pair = |a, b| Type::Struct(fields([a, b]));
    let over10k = vec![
        Type::TinyInt,
        Type::SmallInt,
        Int,
        Type::BigInt,
        Type::Float,
        Double,
        Type::Boolean,
        Text,
        Type::TIMESTAMP,
        Type::Decimal(4, 2),
        Type::Binary,
    ];
    let cases = [
        ("kv1.txt", vec![Int, Text], format(&[]), 500, 0, "238|val_238"),
        ("kv3.txt", vec![Int, Text], format(&[]), 25, 1, "∅|"),
        (
            "over10k",
            over10k,
            format(&[pipe]),
            9999,
            1,
            "19|442|65553|4294967380|26.43|37.77|true|alice zipper|2013-03-01T09:11:58.703217|29.62|01686973746f727902",
        ),
        (
            "orc_create.txt",
            vec![Text, map_of(Text, Text), array_of(Text), pair(Text, Text)],
            format(&[pipe, ("collection.delim", ","), ("mapkey.delim", ":")]),
            3,
            0,
            "line1|{key11: value11, key12: value12, key13: value13}|[a, b, c]|{a: one, b: two}",
        ),
        (
            "create_nested_type.txt",
            vec![Text, array_of(Text), array_of(map_of(Text, Text)), map_of(Text, array_of(Text))],
            format(&[]),
            4,
            2,
            "a2|[]|[{c001: ∅, c002: C002}, {c011: C011, c012: C012}]|{d01: [∅, d012], d02: [d021, d022]}",
        ),
        (
            "data_with_escape.txt",
            vec![Text, Text, Int],
            format(&[pipe, ("escape.delim", "\\")]),
            5,
            3,
            "seein|g|TN||400",
        ),
        (
            "union_input.txt",
            vec![
                Type::Union(vec![Int, Double, array_of(Text), pair(Int, Text)]),
                Type::Struct(fields([Int, Text, Text])),
            ],
            format(&[]),
            8,
            3,
            "{_union_3={a: 5, b: five}}|{a: 5, b: five, c: five}",
        ),
        (
            "opencsv-data.txt",
            vec![Text; 8],
            try_format(FileFormat::OpenCsv, &[]).unwrap(),
            3,
            2,
            "third record|45|5|102|999999999|true|89.99|0.00000000000009",
        ),
    ];
    for (name, types, format, row_count, row, expected) in cases {
        let Some(bytes) = corpus_file(name) else { return };
        let rows = read(bytes, &types, &format).unwrap();
        assert_eq!((rows.len(), rows[row].as_str()), (row_count, expected), "{name}");
    }
}

#[test]
fn files_are_inferred() {
    for (name, row_count, types) in [
        ("constituents.csv", 505, "string string string"),
        ("NYSE_daily.tsv", 57391, "string string date double double double double bigint double"),
        ("kv3.txt", 25, "bigint string"),
        ("opencsv-data.txt", 3, "string bigint bigint bigint bigint boolean double double"),
        (
            "over10k",
            9999,
            "bigint bigint bigint bigint double double boolean string timestamp double string",
        ),
    ] {
        let Some(bytes) = corpus_file(name) else { return };
        let csv =
            CsvFiles::infer(vec![file(bytes)], &CsvOptions::default(), &Pool::new(1)).unwrap();
        let inferred: Vec<_> = csv.fields.iter().map(|field| field.data_type.to_string()).collect();
        assert_eq!(
            (csv.row_count, inferred.join(" ").as_str()),
            (Some(row_count), types),
            "{name}"
        );
    }
}
