//! A read costs what it touches, counted in bytes and row groups.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use skep_format::orc::{Cache, OpenOptions, OrcFile, Read, ReadCounters, Rows, WriteOptions};
use skep_types::testing::Generator;
use skep_types::{Predicate, col};

use crate::support::*;

/// Four stripes of 25 row groups: an ascending `id`, a random `hash` with bloom filters, and text.
fn file(cache: Option<Arc<Cache>>) -> (Arc<OrcFile>, u64) {
    let hash = |row| Generator::new(row as u64).bits() as i64;
    let text = |row| format!("{:032x}", hash(row));
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..100_000))),
        ("hash", Arc::new(Int64Array::from_iter_values((0..100_000).map(hash)))),
        ("text", Arc::new(StringArray::from_iter_values((0..100_000).map(text)))),
    ];
    let options = WriteOptions {
        stripe_bytes: 1_320_000,
        row_group_rows: 1000,
        bloom_filter_columns: vec![vec!["hash".into()]],
        ..options()
    };
    let bytes = write(&RecordBatch::try_from_iter(columns).unwrap(), options);
    let size_bytes = bytes.len() as u64;
    (open_with(bytes, OpenOptions { cache, ..OpenOptions::default() }).unwrap(), size_bytes)
}

#[derive(Debug)]
struct Cost {
    rows: usize,
    stripes: [u64; 2],
    groups: [u64; 2],
    bytes: u64,
}

fn cost(file: &Arc<OrcFile>, predicate: Predicate, request: Read) -> Cost {
    let (counters, predicate) =
        (Arc::new(ReadCounters::default()), predicate.bind(file.fields()).unwrap());
    let batches =
        read(file, Read { predicate, counters: Some(counters.clone()), ..request }).unwrap();
    Cost {
        rows: batches.iter().map(RecordBatch::num_rows).sum(),
        stripes: [counters.stripes_read.load(Relaxed), counters.stripes_skipped.load(Relaxed)],
        groups: [counters.row_groups_read.load(Relaxed), counters.row_groups_skipped.load(Relaxed)],
        bytes: counters.bytes_read.load(Relaxed),
    }
}

fn columns(columns: &[usize]) -> Read {
    Read { columns: Some(columns.into()), ..Read::default() }
}

#[test]
fn a_scan_reads_its_columns_once() {
    let (file, size_bytes) = file(None);
    let bytes = |request| cost(&file, Predicate::TRUE, request).bytes;
    assert!((size_bytes * 9 / 10..size_bytes).contains(&bytes(Read::default())));
    assert!(bytes(columns(&[0])) < size_bytes / 100);
    assert_eq!(bytes(columns(&[])), 0);
}

#[test]
fn statistics_find_one_row_group() {
    let (file, size_bytes) = file(None);
    let pruned = cost(&file, col("id").eq(54_321), Read::default());
    assert_eq!((pruned.rows, pruned.stripes, pruned.groups), (1, [1, 3], [1, 99]));
    assert!(pruned.bytes < size_bytes / 75, "{pruned:?}");
    assert_eq!(cost(&file, col("id").lt(0), Read::default()).bytes, 0);
}

#[test]
fn untested_columns_are_read_only_where_rows_survive() {
    let (file, size_bytes) = file(None);
    let unpruned = cost(&file, col("id").eq(54_321), Read { pruning: false, ..Read::default() });
    assert_eq!((unpruned.rows, unpruned.groups), (1, [100, 0]));
    assert!(unpruned.bytes < size_bytes / 5, "{unpruned:?}");
}

#[test]
fn bloom_filters_find_a_random_key() {
    let (file, _) = file(None);
    let found = cost(&file, col("hash").eq(Generator::new(777).bits() as i64), Read::default());
    assert!(found.rows == 1 && found.groups[0] <= 5, "{found:?}");
}

#[test]
fn a_repeated_lookup_reads_nothing_but_a_scan_fills_no_cache() {
    let (file, size_bytes) = file(Some(Arc::new(Cache::new(64 << 20))));
    let rows = Rows::Only(Arc::new([5, 50_000, 50_001, 99_999].into()));
    let [cold, warm] = [(); 2]
        .map(|()| cost(&file, Predicate::TRUE, Read { rows: rows.clone(), ..Read::default() }));
    assert_eq!((cold.rows, cold.groups, warm.rows, warm.bytes), (4, [3, 97], 4, 0));
    assert!(cold.bytes < size_bytes / 20, "{cold:?}");
    let [_, again] = [(); 2].map(|()| cost(&file, Predicate::TRUE, Read::default()));
    assert!(again.bytes > size_bytes * 9 / 10);
}
