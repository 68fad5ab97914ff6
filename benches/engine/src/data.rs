//! Generated rows whose keys are text in random order.

use std::sync::Arc;

use skep::arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray,
};
use skep::{Batches, Result, TableDefinition};

/// A bijection that scatters numbers.
pub fn scramble(mut n: u64) -> u64 {
    for multiplier in [0xbf58_476d_1ce4_e5b9_u64, 0x94d0_49bb_1331_11eb] {
        n = (n ^ n >> 31).wrapping_add(1).wrapping_mul(multiplier);
    }
    n ^ n >> 29
}

/// The key of the row with this number: 32 hexadecimal digits.
pub fn key(number: u64) -> String {
    format!("{:016x}{:016x}", scramble(number), scramble(!number))
}

/// The rows with these numbers, each with this `revision`.
pub fn rows(numbers: impl IntoIterator<Item = u64>, revision: i64) -> Result<RecordBatch> {
    let numbers: Vec<u64> = numbers.into_iter().collect();
    let statuses =
        numbers.iter().map(|n| ["new", "paid", "shipped", "returned"][scramble(*n) as usize % 4]);
    let columns: [(_, ArrayRef); 5] = [
        ("id", Arc::new(StringArray::from_iter_values(numbers.iter().map(|n| key(*n))))),
        ("number", Arc::new(Int64Array::from_iter_values(numbers.iter().map(|n| *n as i64)))),
        ("revision", Arc::new(Int64Array::from_value(revision, numbers.len()))),
        (
            "amount",
            Arc::new(Float64Array::from_iter_values(
                numbers.iter().map(|n| (scramble(*n) % 100_000) as f64 / 100.0),
            )),
        ),
        ("status", Arc::new(StringArray::from_iter_values(statuses))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// Rows of 16 columns, of the types that an order line has. The first two ascend.
pub fn wide_rows(numbers: std::ops::Range<u64>) -> Result<RecordBatch> {
    let column = |number: u64| -> Result<ArrayRef> {
        let values = numbers.clone().map(|n| match number {
            0 => n / 4,
            1 => n % 4,
            _ => scramble(16 * n + number) % 10_000,
        });
        Ok(match number {
            0..4 => Arc::new(Int64Array::from_iter_values(values.map(|n| n as i64))),
            4..8 => Arc::new(
                Decimal128Array::from_iter_values(values.map(i128::from))
                    .with_precision_and_scale(15, 2)?,
            ),
            8..11 => Arc::new(Date32Array::from_iter_values(values.map(|n| n as i32))),
            11..15 => Arc::new(StringArray::from_iter_values(values.map(|n| n.to_string()))),
            _ => Arc::new(StringArray::from_iter_values(values.map(key))),
        })
    };
    let columns = (0..16).map(|number| Ok((format!("c{number}"), column(number)?)));
    Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
}

/// A stream of every `step`th row below `end`.
pub fn stream(end: u64, step: u64, revision: i64) -> Result<Batches> {
    const BATCH_ROWS: u64 = 1 << 16;
    let batch = move |start: u64| {
        rows((start..end.min(start + BATCH_ROWS * step)).step_by(step as usize), revision)
    };
    Ok(Batches::new(
        rows([], 0)?.schema(),
        (0..end).step_by((BATCH_ROWS * step) as usize).map(batch),
    ))
}

pub fn definition() -> Result<TableDefinition> {
    TableDefinition::from_arrow(&rows([], 0)?.schema())
}

pub fn count_rows(batches: Batches) -> Result<u64> {
    batches.map(|batch| Ok(batch?.num_rows() as u64)).sum()
}
