//! Whole files, read and written. Chunks are tiny in tests, so most files span several.

mod corpus;
mod inference;
mod json;
mod round_trip;
mod tables;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use proptest::test_runner::{Config, RngSeed};
use skep_storage::{MemoryFile, ReadFile};
use skep_types::{Column, Field, FileFormat, Result, TableDefinition, TableKind, Type};

use super::*;
use crate::Pool;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

fn file(bytes: impl AsRef<[u8]>) -> Arc<dyn ReadFile> {
    Arc::new(MemoryFile::new("f", bytes.as_ref().into()))
}

fn fields(types: impl IntoIterator<Item = Type>) -> Vec<Field> {
    types.into_iter().zip('a'..).map(|(data_type, name)| Field::new(name, data_type)).collect()
}

fn array_of(item: Type) -> Type {
    Type::Array(Box::new(item))
}

fn map_of(key: Type, value: Type) -> Type {
    Type::Map(Box::new(key), Box::new(value))
}

fn try_format(kind: FileFormat, properties: &[(&str, &str)]) -> Result<TextFormat> {
    let mut table = TableDefinition::new([Column::new("a", Type::Int)]);
    table.kind = TableKind::External(kind);
    table
        .serde_properties
        .extend(properties.iter().map(|(key, value)| (key.to_string(), value.to_string())));
    TextFormat::of_table(&table)
}

fn format(properties: &[(&str, &str)]) -> TextFormat {
    try_format(FileFormat::Text, properties).unwrap()
}

/// Reads the last split first, as a busy pool might.
fn batches(file: &TextFile) -> Result<Vec<RecordBatch>> {
    let splits = file.splits(&Vec::from_iter(0..file.fields().len()), &Pool::new(2));
    let parts: Vec<Vec<_>> = splits.into_iter().rev().map(|split| split.read().collect()).collect();
    parts.into_iter().rev().flatten().collect()
}

/// Each row as its values with `|` between them, and `∅` for NULL.
fn shown(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("∅");
    let rows = |batch: &RecordBatch| {
        let columns = batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options));
        let columns: Vec<_> = columns.map(Result::unwrap).collect();
        let row =
            |row| columns.iter().map(|c| c.value(row).to_string()).collect::<Vec<_>>().join("|");
        (0..batch.num_rows()).map(row).collect::<Vec<_>>()
    };
    batches.iter().flat_map(rows).collect()
}

fn read(text: impl AsRef<[u8]>, types: &[Type], format: &TextFormat) -> Result<Vec<String>> {
    Ok(shown(&batches(&TextFile::open(file(text), &fields(types.to_vec()), format)?)?))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
