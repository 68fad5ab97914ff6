use skep_types::Type::{BigInt, Date, Int, String as Text};

use super::*;

const COMMA: (&str, &str) = ("field.delim", ",");

#[test]
fn cells_read_as_in_hive() {
    let text =
        "1\x01a\x01b\x02\\N\n\x01\x01\n\\N\x01\\N\x01\\N\n\n 7 \x01short\r\n8\x01\"q\"\x01\x01";
    let rows = read(text, &[Int, Text, array_of(Text)], &TextFormat::hive()).unwrap();
    assert_eq!(rows, ["1|a|[b, ∅]", "∅||[]", "∅|∅|∅", "7|short|∅", "8|\"q\"|[]"]);
    assert_eq!(read("a\n\nb", &[Text], &TextFormat::hive()).unwrap(), ["a", "", "b"]);
}

#[test]
fn commas_bring_quoting_and_a_property_switches_it() {
    let quoted =
        |properties: &[_]| read("\"a\",\"b\"\n", &[Text, Text], &format(properties)).unwrap();
    assert_eq!(quoted(&[COMMA]), ["a|b"]);
    assert_eq!(quoted(&[COMMA, ("skep.text.quoting", "false")]), ["\"a\"|\"b\""]);
    let tabs = format(&[("field.delim", "9"), ("skep.text.quoting", "true")]);
    assert_eq!(read("\"a\tb\"\t\"\\N\"", &[Text, Text], &tabs).unwrap(), ["a\tb|\\N"]);
}

#[test]
fn a_bad_cell_is_named_by_its_line_and_column_or_dealt_with_as_asked() {
    let text = "1,\"two\r\nlines\"\r\n".repeat(100) + "12.9,x\r\n3,y\r\n";
    let with = |mode| read(&text, &[Int, Text], &format(&[COMMA, ("skep.text.on_error", mode)]));
    assert_refused(
        with("fail"),
        &["`f`, line 201, column 1 (`a`): '12.9' does not fit int", "on_error"],
    );
    assert_eq!(with("null").unwrap()[100..], ["∅|x", "3|y"]);
    assert_eq!(with("skip").unwrap()[100..], ["3|y"]);

    let skipping = format(&[COMMA, ("skep.text.on_error", "skip")]);
    let opened = TextFile::open(file("x,a\n1,b\n"), &fields([Int, Text]), &skipping).unwrap();
    let second_only =
        opened.splits(&[1], &Pool::new(1)).remove(0).read().collect::<Result<Vec<_>>>();
    assert_eq!(shown(&second_only.unwrap()), ["b"]);
}

#[test]
fn values_beyond_their_type_are_refused() {
    for (text, data_type) in [
        ("128", Type::TinyInt),
        ("-1", Type::UInt),
        ("9223372036854775808", BigInt),
        ("100.00", Type::Decimal(4, 2)),
        ("1.005", Type::Decimal(4, 2)),
        ("1e39", Type::Float),
        ("abc", Type::Varchar(2)),
        ("yes", Type::Boolean),
        ("2024-01-01 10:00:00", Date),
        ("2024-01-01 10:00:00.0000001", Type::TIMESTAMP),
        ("1\x022\x023", Type::Struct(fields([Int, Int]))),
        ("\\N\x031", map_of(Text, Int)),
        ("2\x021", Type::Union(vec![Int, Int])),
        ("1", Type::FixedArray(Box::new(Int), 2)),
    ] {
        let types = [data_type];
        assert_refused(read(text, &types, &TextFormat::hive()), &["line 1, column 1"]);
        assert_eq!(
            read(text, &types, &format(&[("skep.text.on_error", "null")])).unwrap().len(),
            1
        );
    }
}

#[test]
fn common_mistakes_get_their_own_remedy() {
    let comma = format(&[COMMA]);
    assert_refused(read("id,name\n1,a\n", &[Int, Text], &comma), &["skip.header.line.count"]);
    assert_refused(read("a,b\n", &[Text, Text], &TextFormat::hive()), &["TERMINATED BY ','"]);
    assert_refused(read("a,b\na,b,c\n", &[Text, Text], &comma), &["line 2", "3 cells"]);
    assert_refused(read("a,b\n\"a,b\nc,d\n", &[Text, Text], &comma), &["line 2", "none closes"]);
    assert_refused(read(b"caf\xe9\n", &[Text], &comma), &["not UTF-8", "serialization.encoding"]);
    assert_refused(read("01/02/2024\n", &[Date], &comma), &["timestamp.formats"]);
    assert_refused(read("\"1,5\"\n", &[Type::Double], &comma), &["skep.text.decimal"]);
    assert_refused(
        try_format(FileFormat::Text, &[("field.delim", "||")]),
        &["field.delim", "one ASCII"],
    );
}

#[test]
fn properties_describe_other_files() {
    let framed = format(&[COMMA, ("skip.header.line.count", "2"), ("skip.footer.line.count", "2")]);
    let text = format!("title\r\nid\r\n{}sum\r\nend\r\n\r\n", "1\r\n".repeat(300));
    assert_eq!(read(text, &[Int], &framed).unwrap(), ["1"; 300]);
    assert_eq!(read("title", &[Int], &framed).unwrap(), [""; 0]);

    let latin = format(&[("serialization.encoding", "ISO-8859-1")]);
    assert_eq!(read(b"caf\xe9", &[Text], &latin).unwrap(), ["café"]);
    let dates = format(&[("timestamp.formats", "dd/MM/yyyy")]);
    assert_eq!(
        read("01/02/2024\n2024-03-04", &[Date], &dates).unwrap(),
        ["2024-02-01", "2024-03-04"]
    );
    let rest = format(&[("field.delim", " "), ("serialization.last.column.takes.rest", "true")]);
    assert_eq!(read("1 a b c", &[Int, Text], &rest).unwrap(), ["1|a b c"]);
    let open_csv = try_format(FileFormat::OpenCsv, &[]).unwrap();
    assert_eq!(
        read(r#""a\"b","C:\d",\N"#, &[Text, Text, Text], &open_csv).unwrap(),
        [r#"a"b|C:\d|\N"#]
    );
}

#[test]
fn a_file_finds_its_delimiter_when_the_table_names_none() {
    let open = |text| {
        TextFile::open_with_any_delimiter(file(text), &fields([Text, Text]), &TextFormat::hive())
    };
    for text in ["a\x01b\n1,2\x013", "a;b\n1,2;3", "A,B\n\"1,2\",3"] {
        let opened = open(text).unwrap();
        assert_eq!(shown(&batches(&opened).unwrap())[1], "1,2|3");
        assert!(opened.advice().unwrap().unwrap().contains("looks like a header"));
    }
    assert_eq!(open("x,y").unwrap().advice().unwrap(), None);
}
