//! Text files: those of text tables, and CSV and JSON whose columns are inferred.
//!
//! ```text
//! reader  a bit for each option (u16)  the seed of a table's columns  the file
//! ```

use arrow::array::RecordBatch;
use skep_format::Split;
use skep_format::text::{
    CsvFiles, CsvOptions, JsonFiles, Packing, TextFile, TextFormat, TextWriter,
};
use skep_types::testing::Generator;
use skep_types::{Column, Field, FileFormat, Result, TableDefinition, TableKind};

use crate::rows::{file, one_thread, spelled, validate, written};

const TABLE: u8 = 0;
const OPEN_CSV: u8 = 1;
const CSV: u8 = 2;
const JSON: u8 = 3;

const PROPERTIES: [(&str, &str); 14] = [
    ("field.delim", ","),
    ("collection.delim", "|"),
    ("escape.delim", "\\"),
    ("serialization.escape.crlf", "true"),
    ("skip.header.line.count", "1"),
    ("skip.footer.line.count", "1"),
    ("serialization.null.format", "NULL"),
    ("serialization.last.column.takes.rest", "true"),
    ("skep.text.quoting", "true"),
    ("skep.text.on_error", "null"),
    ("skep.text.on_error", "skip"),
    ("skep.text.decimal", ","),
    ("serialization.encoding", "windows-1252"),
    ("timestamp.formats", "dd/MM/yyyy HH:mm:ss.SSS,yyyy MMM d"),
];
const CSV_OPTIONS: [(&str, &str); 14] = [
    ("header", "true"),
    ("header", "2"),
    ("delimiter", ";"),
    ("quote", ""),
    ("skip", "1"),
    ("footer", "1"),
    ("nulls", "-"),
    ("encoding", "utf-16le"),
    ("date_format", "%d/%m/%Y"),
    ("decimal", ","),
    ("empty_rows", "keep"),
    ("on_error", "null"),
    ("on_error", "skip"),
    ("all_text", "true"),
];

/// Any text gives valid arrays or an error. A table's rows are written so that they read back the
/// same, and inference counts the rows that are then read.
pub fn check(bytes: &[u8]) -> bool {
    let Some((&[reader, low, high, columns], text)) = bytes.split_first_chunk() else {
        return false;
    };
    let options = u16::from_le_bytes([low, high]);
    match reader % 4 {
        CSV => check_csv(options, text),
        JSON => check_json(text),
        reader => check_table(reader, options, columns, text),
    }
    .is_ok()
}

fn chosen<T: Copy>(options: &[T], bits: u16) -> impl Iterator<Item = T> {
    (0..).zip(options).filter(move |(bit, _)| bits >> bit & 1 == 1).map(|(_, option)| *option)
}

fn all(fields: &[Field]) -> Vec<usize> {
    (0..fields.len()).collect()
}

fn read(splits: Vec<Split>) -> Result<Vec<RecordBatch>> {
    splits.into_iter().flat_map(Split::read).map(|batch| batch.inspect(validate)).collect()
}

fn row_count(batches: &[RecordBatch]) -> u64 {
    batches.iter().map(|batch| batch.num_rows() as u64).sum()
}

fn columns(seed: u8) -> Vec<Field> {
    let mut fields = Generator::new(seed.into()).fields(usize::from(seed % 3));
    fields.truncate(3);
    fields
}

fn table_format(reader: u8, options: u16, fields: &[Field]) -> Result<TextFormat> {
    let mut table =
        TableDefinition::new(fields.iter().map(|f| Column::new(&f.name, f.data_type.clone())));
    table.kind =
        TableKind::External(if reader == TABLE { FileFormat::Text } else { FileFormat::OpenCsv });
    let table = chosen(&PROPERTIES, options)
        .fold(table, |table, (key, value)| table.with_property(key, value));
    TextFormat::of_table(&table)
}

/// With no `format`, as JSON.
fn write(
    fields: &[Field],
    format: Option<&TextFormat>,
    packing: Packing,
    batches: &[RecordBatch],
) -> Result<Vec<u8>> {
    written(|file| {
        let mut writer = match format {
            Some(format) => TextWriter::new(file, fields, format, packing, one_thread())?,
            None => TextWriter::json_lines(file, fields, packing, one_thread())?,
        };
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.finish()
    })
}

fn check_table(reader: u8, options: u16, seed: u8, text: &[u8]) -> Result<()> {
    let fields = columns(seed);
    let format = table_format(reader, options, &fields)?;
    let rows_of = |text| {
        read(TextFile::open(file(text), &fields, &format)?.splits(&all(&fields), &one_thread()))
    };
    let guessed = TextFile::open_with_any_delimiter(file(text), &fields, &format)?;
    let _ = (guessed.advice(), guessed.in_header_order());
    let batches = rows_of(text)?;
    if let Ok(again) = write(&fields, Some(&format), Packing::None, &batches) {
        assert_eq!(
            spelled(&fields, &rows_of(&again).unwrap()).unwrap(),
            spelled(&fields, &batches).unwrap()
        );
    }
    Ok(())
}

fn check_csv(bits: u16, text: &[u8]) -> Result<()> {
    let mut options = CsvOptions::default();
    chosen(&CSV_OPTIONS, bits).for_each(|(name, value)| options.set(name, &value.into()).unwrap());
    let inferred = CsvFiles::infer(vec![file(text)], &options, &one_thread())?;
    let (_, file) = &inferred.files[0];
    let batches = read(file.splits(&all(file.fields()), &one_thread()))?;
    assert!(inferred.row_count.is_none_or(|count| count == row_count(&batches)));
    spelled(file.fields(), &batches).map(drop)
}

fn check_json(text: &[u8]) -> Result<()> {
    let inferred = JsonFiles::infer(vec![file(text)], &one_thread())?;
    let batches = read(inferred.splits(0, &all(inferred.fields()), &one_thread()))?;
    assert_eq!(inferred.row_count(0), row_count(&batches));
    let again = write(inferred.fields(), None, Packing::None, &batches)?;
    assert_eq!(
        JsonFiles::infer(vec![file(&again)], &one_thread()).unwrap().row_count(0),
        row_count(&batches)
    );
    Ok(())
}

/// Random rows in each format, less those that it cannot hold, and a spreadsheet's export.
pub fn seeds() -> Vec<Vec<u8>> {
    let (mut random, mut seeds) = (Generator::new(1), Vec::new());
    for seed in 0..160 {
        let (reader, fields) = ([TABLE, OPEN_CSV, CSV, JSON][usize::from(seed % 4)], columns(seed));
        let options = if reader < CSV { (random.bits() & random.bits()) as u16 } else { 0 };
        let format = match reader {
            CSV => Some(TextFormat::csv(random.pick(b",;\t|"))),
            JSON => None,
            _ => match table_format(reader, options, &fields) {
                Ok(format) => Some(format),
                Err(_) => continue,
            },
        };
        let packing =
            *[Packing::Gzip, Packing::Zstd].get(random.below(30)).unwrap_or(&Packing::None);
        if let Ok(text) = write(&fields, format.as_ref(), packing, &[random.batch(&fields, 4)]) {
            seeds.push([&[reader][..], &options.to_le_bytes(), &[seed], &text].concat());
        }
    }
    let export = "\u{feff}Sales, 2024\r\n\r\nDay;Item;Price;Units\r\n13/02/2024;\"a \"\"b\"\"\";1.234,50;NA\r\n\
                  14/02/2024;c;-0,5;007\r\n";
    seeds.push([&[CSV, 0, 0, 0], export.as_bytes()].concat());
    seeds
}
