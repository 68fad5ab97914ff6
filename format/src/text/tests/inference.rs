use skep_types::Value;

use super::*;

const CLEAN: &str = "id,name,day,price,zip\n\
                     1,Ann,2024-01-02,1234.5,02134\n\
                     2,\"Bö, Jr\",2024-02-13,-5.25,10001\n";

#[derive(Debug)]
struct Table {
    schema: String,
    rows: Vec<String>,
    notes: String,
}

fn infer_all(texts: &[&[u8]], options: &CsvOptions) -> Result<Table> {
    let csv = CsvFiles::infer(texts.iter().map(file).collect(), options, &Pool::new(2))?;
    let rows = csv.files.iter().map(|(_, file)| Ok(shown(&batches(file)?)));
    let rows = rows.collect::<Result<Vec<_>>>()?.concat();
    assert!(csv.row_count.is_none_or(|count| count == rows.len() as u64));
    let schema = csv.fields.iter().map(Field::to_string).collect::<Vec<_>>().join(" ");
    Ok(Table { schema, rows, notes: csv.notes.join("\n") })
}

fn infer(text: impl AsRef<[u8]>, settings: &[(&str, &str)]) -> Result<Table> {
    let mut options = CsvOptions::default();
    settings.iter().try_for_each(|(name, value)| options.set(name, &Value::from(*value)))?;
    infer_all(&[text.as_ref()], &options)
}

#[track_caller]
fn assert_clean(text: impl AsRef<[u8]>, settings: &[(&str, &str)]) -> String {
    let table = infer(text, settings).unwrap();
    assert_eq!(table.schema, "id:bigint name:string day:date price:double zip:string");
    assert_eq!(table.rows, ["1|Ann|2024-01-02|1234.5|02134", "2|Bö, Jr|2024-02-13|-5.25|10001"]);
    table.notes
}

fn delimited_by(delimiter: &str) -> String {
    CLEAN.replace(',', delimiter).replace(&format!("Bö{delimiter}"), "Bö,")
}

#[test]
fn files_as_people_save_them_read_as_the_clean_one() {
    assert_eq!(assert_clean(CLEAN, &[]), "");
    for text in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\n\n  \n"),
        CLEAN.replace('\n', ",\n") + ",,,,,\n",
        format!("sep=;\n{}", delimited_by(";")),
        delimited_by("\t"),
        delimited_by("|"),
        delimited_by(", "),
        delimited_by(", ").replace(", \"", ",\""),
        delimited_by(";").replace("1234.5", "1.234,5").replace("5.25", "5,25"),
        CLEAN.replace("1234.5", "\"1,234.5\"").replace("-5.25", "-5.25E0"),
        CLEAN.replace("2024-01-02", "02/01/2024").replace("2024-02-13", "13/02/2024"),
        CLEAN.replace("2024-01-02", "1/2/2024").replace("2024-02-13", "2/13/2024"),
        CLEAN.replace("2024-01-02", "2 Jan 2024").replace("2024-02-13", "13.02.2024"),
        format!("Prices,,,,\n,,,,\n{CLEAN}"),
        format!("# Exported: today\n# By: us, for you\n{CLEAN}"),
    ] {
        assert_clean(text, &[]);
    }
    assert_clean(
        [0xfeff]
            .into_iter()
            .chain(CLEAN.encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
        &[],
    );
    assert!(assert_clean(format!("Prices\n{CLEAN}"), &[]).contains("took line 2 for the header"));
}

#[test]
fn what_has_two_meanings_is_refused_and_its_remedy_works() {
    let dates = "d\n01/02/2024\n03/04/2024\n";
    assert_refused(infer(dates, &[]), &["line 2, column `d`: '01/02/2024'", "date_format"]);
    assert_eq!(
        infer(dates, &[("date_format", "%d/%m/%Y")]).unwrap().rows,
        ["2024-02-01", "2024-04-03"]
    );

    let numbers = "a;n\nx;1,234\ny;7\n";
    assert_refused(infer(numbers, &[]), &["'1,234'", "decimal =>"]);
    assert_eq!(infer(numbers, &[("decimal", ",")]).unwrap().rows, ["x|1.234", "y|7.0"]);
    assert_eq!(infer(numbers, &[("decimal", ".")]).unwrap().rows, ["x|1234", "y|7"]);
    assert_eq!(infer("a;n\n0,5;1.200\n", &[]).unwrap().rows, ["0.5|1200"]);

    let totals = format!("{CLEAN}Total,,,1229.25,\n");
    assert_refused(infer(&totals, &[]), &["line 4", "footer => 1"]);
    assert_clean(totals, &[("footer", "1")]);

    let units = CLEAN.replacen('\n', "\nno.,,day,EUR,\n", 1);
    assert_refused(infer(&units, &[]), &["line 2", "header => 2"]);
    assert_clean(units, &[("header", "2")]);

    let (latin, ..) = encoding_rs::WINDOWS_1252.encode(CLEAN);
    assert_refused(infer(&latin, &[]), &["line 3, column 2", "encoding =>"]);
    assert_clean(latin, &[("encoding", "latin1")]);

    assert_refused(
        infer("name\nSmith, Jo\nDoe, Al\n", &[]),
        &["line 1", "skip => 1", "delimiter =>"],
    );
    assert_refused(infer(format!("{CLEAN}3,Cy\n"), &[]), &["line 4", "2 cells"]);
    assert_refused(infer("Prices,,\n1,2,3\n4,5,6\n", &[]), &["line 1", "skip => 1"]);
    assert_refused(infer("", &[]), &["is empty"]);
    assert_refused(infer(CLEAN, &[("heder", "true")]), &["did you mean `header`"]);
}

#[test]
fn a_type_loses_nothing_of_any_row() {
    for (last, data_type) in [
        ("-3", "bigint"),
        ("NA", "bigint"),
        ("0.5", "double"),
        ("NaN", "double"),
        ("0.30000000000000004", "double"),
        ("9223372036854775808", "decimal(38,0)"),
        ("12345678901234567.891", "decimal(38,3)"),
        ("007", "string"),
        ("00", "string"),
        ("+442071234567", "string"),
        ("10.100.200.250", "string"),
        ("12E45", "string"),
        ("2024-01-01", "string"),
    ] {
        let table = infer(format!("n\n{}{last}\n", "1\n".repeat(500)), &[]).unwrap();
        assert_eq!(table.schema, format!("n:{data_type}"), "{last}");
        assert_eq!(table.rows[500], last.replace("NA", "∅"));
    }
    assert!(infer("n\n$5\n12 kg\n", &[]).unwrap().notes.contains("'$5' is more than a number"));
    let moments = "a,b,c,d\n2024-01-01,2024-01-01T01:00+01:00,2024-01-01 00:00:00.000000001,TRUE\n\
                   2024-01-01 10:00,,,false";
    let expected = "a:timestamp b:timestamp with time zone c:timestamp(9) d:boolean";
    assert_eq!(infer(moments, &[]).unwrap().schema, expected);
    assert!(
        infer("n\n1\n2\nabout 3\n", &[]).unwrap().notes.contains("line 4, column `n`: 'about 3'")
    );
}

#[test]
fn a_header_is_told_from_data() {
    let schema = |text| infer(text, &[]).unwrap().schema;
    assert_eq!(schema("1,a\n2,b\n"), "`_c0`:bigint `_c1`:string");
    assert_eq!(schema("id,2023,2024\n1,5,6\n"), "id:bigint `2023`:bigint `2024`:bigint");
    assert_eq!(schema(",a , A\n0,x,y\n"), "`_c0`:bigint a:string A_2:string");
    assert_eq!(schema("1,5;2,5\n3,5;4,5\n"), "`_c0`:double `_c1`:double");
    assert_eq!(schema("1,a,\n"), "`_c0`:bigint `_c1`:string");
    assert_eq!(
        infer("1,-\n", &[("nulls", "-"), ("all_text", "true")]).unwrap().schema,
        "`_c0`:string `_c1`:string"
    );
    assert_eq!(infer("a,2024-01-01,#DIV/0!,7.5\nb,2024-01-02,1,2\n", &[]).unwrap().rows.len(), 2);
    assert_eq!(schema("a,b\n"), "a:string b:string");
    assert_eq!(
        infer("a,b\n\"\",\nc, d \n", &[("empty_rows", "keep")]).unwrap().rows,
        ["|∅", "c| d "]
    );
    assert_eq!(infer("a,b\n\"\",\n,\n", &[]).unwrap().rows, ["|∅"]);
}

#[test]
fn given_types_and_several_files_go_by_name() {
    let mut options = CsvOptions::default();
    options.types = vec![("B".into(), Type::Decimal(5, 2))];
    let files: [&[u8]; 3] = [b"a,b\n1,2\n", b"", b"b;A\nx;0.5\n"];
    assert_refused(infer_all(&files, &options), &["line 2, column 1 (`b`): 'x' does not fit"]);
    options.set("on_error", &"null".into()).unwrap();
    let table = infer_all(&files, &options).unwrap();
    assert_eq!(table.schema, "a:double b:decimal(5,2)");
    assert_eq!(table.rows, ["1.0|2.00", "∅|0.5"]);
}
