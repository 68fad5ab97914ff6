//! A whole ORC file: its tail, schema, statistics, indexes and rows, and its ACID events.

use std::sync::Arc;

use arrow::array::RecordBatch;
use skep_format::acid::{
    EventWriter, Inserts, deleted_rows, event_row_fields, read_delete_events, unseen_events,
};
use skep_format::orc::{Codec, OrcFile, Read, Rows, WriteOptions};
use skep_types::testing::Generator;
use skep_types::{BucketField, Error, Field, Result, RowKey, Type, Value, WriteId, col};

use crate::rows::{one_thread, open_orc, print_and_store, read_orc, write_orc, written};

/// A few bytes can rightly hold billions of rows.
const MOST_ROWS: u64 = 500;

/// Any file gives valid arrays, or an error that blames the file.
pub fn check(bytes: &[u8]) -> bool {
    let Some(file) = blames_file(open_orc(bytes)) else { return false };
    let mut is_sound = blames_file(file.verify()).is_some();
    let rows = Rows::Only(Arc::new((0..MOST_ROWS).collect()));
    let batches = blames_file(read_orc(&file, Read { rows, ..Read::default() }));
    batches.iter().flatten().for_each(|batch| print_and_store(file.fields(), batch));
    is_sound &= batches.is_some();
    is_sound &= blames_file(read_selectively(&file, batches.iter().flatten().next())).is_some();
    if event_row_fields(&file).is_some() && file.row_count() <= MOST_ROWS {
        is_sound &= blames_file(read_events(&file)).is_some();
    }
    is_sound
}

fn blames_file<T>(result: Result<T>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(Error::Corruption(_) | Error::Unsupported(_)) => None,
        Err(other) => panic!("{other:?}"),
    }
}

/// Seeks by the row index, and prunes by statistics and bloom filters.
fn read_selectively(file: &Arc<OrcFile>, first: Option<&RecordBatch>) -> Result<()> {
    let rows = Rows::Only(Arc::new((0..MOST_ROWS).filter(|row| row % 37 > 20).collect()));
    read_orc(file, Read { rows: rows.clone(), positions: true, ..Read::default() })?;
    for (position, field) in file.fields().iter().enumerate().take(3) {
        let own = first.and_then(|batch| Value::from_array(batch.column(position), 0).ok());
        let value = own.or(file.bounds(&[position]).max).unwrap_or(Value::Null);
        let predicate = match position {
            0 => col(&field.name).eq(value),
            _ => col(&field.name).gt(value).or(col(&field.name).is_null()),
        };
        let is_named_once = file.fields().iter().filter(|f| f.name == field.name).count() == 1;
        if let Some(predicate) = predicate.bind(file.fields()).ok().filter(|_| is_named_once) {
            let (rows, columns) = (rows.clone(), Some(vec![position]));
            read_orc(file, Read { predicate, rows, columns, ..Read::default() })?;
        }
    }
    Ok(())
}

fn read_events(file: &Arc<OrcFile>) -> Result<()> {
    unseen_events(file, true, |write| write.0 % 2 == 0)?;
    read_delete_events(file)?;
    let (inserts, all) = (Inserts::from_event_file(file.clone())?, deleted_rows(file, |_| true)?);
    let keys = inserts.keys()?;
    assert_eq!(keys.row_count(), file.row_count());
    let positions: Vec<u64> = keys.positions(&all).iter().collect();
    assert!(keys.keys_at(&positions).iter().all(|key| all.contains(key)));
    Ok(())
}

/// Most are not compressed, so that a mutation changes one thing.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut random = Generator::new(1);
    let options = |codec| WriteOptions {
        codec,
        row_group_rows: 20,
        bloom_filter_columns: vec![vec!["a".into()]],
        bloom_filter_fpp: 0.3,
        ..WriteOptions::with_pool(one_thread())
    };
    let mut seeds = Vec::new();
    let codecs = [Codec::Zstd, Codec::Zlib, Codec::Snappy, Codec::Lz4];
    for (number, codec) in [Codec::None; 60].into_iter().chain(codecs).enumerate() {
        let columns = ["a", "b"].into_iter().zip([0, 2]).take(1 + number % 2);
        let fields: Vec<_> =
            columns.map(|(n, depth)| Field::new(n, random.data_type(depth))).collect();
        let stripe_bytes = random.pick(&[300, 1 << 20, 1 << 20]);
        let options = WriteOptions { stripe_bytes, ..options(codec) };
        seeds.push(write_orc(&fields, &random.batch(&fields, 45), options));
    }
    seeds.extend(seeds.iter().take(60).map(|seed| as_foreign(seed)).collect::<Vec<_>>());

    let row = [Field::new("a", Type::Int)];
    let key = |id| RowKey { write_id: WriteId(id), bucket: BucketField::new(0, 0), row_id: 0 };
    for (write_count, has_deletes) in [(1, false), (3, false), (0, true)] {
        let events = written(|file| {
            let mut writer = EventWriter::new(file, &row, options(Codec::None))?;
            (0..write_count).try_for_each(|id| writer.insert(key(id), &random.batch(&row, 9)))?;
            if has_deletes {
                writer.delete(&[(key(1), WriteId(5)), (key(2), WriteId(6))], None)?;
            }
            writer.finish()
        });
        seeds.push(events.unwrap());
    }
    seeds
}

/// An uncompressed file with Java's writer id, which brings in that writer's scales, zones and
/// statistics, and so without the checksum of its tail.
fn as_foreign(own: &[u8]) -> Vec<u8> {
    const SKEP: [u8; 4] = [0x48, 0xcb, 0xa6, 0x01];
    const JAVA: [u8; 4] = [0x48, 0x80, 0x80, 0x00];
    const TAIL_CRC_TAG: [u8; 2] = [0xc5, 0x3e];
    let last = |bytes: &[u8]| own.windows(bytes.len()).rposition(|field| field == bytes).unwrap();
    let mut foreign = own.to_vec();
    foreign[last(&SKEP)..][..4].copy_from_slice(&JAVA);
    foreign[last(&TAIL_CRC_TAG) + 1] += 1;
    foreign
}
