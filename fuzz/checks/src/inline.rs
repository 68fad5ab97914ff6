//! The events of a small commit, as the catalog holds them, without their checksum.

use skep_format::acid::{InlinePayload, Inserts, KeyHashes};
use skep_types::testing::Generator;
use skep_types::{BucketField, ColumnId, Error, RowKey, WriteId, checksum};

use crate::rows::{print_and_store, spelled, validate};

/// Any bytes are corruption, or events that can be read and stored again.
pub fn check(bytes: &[u8]) -> bool {
    let mut sealed = bytes.to_vec();
    checksum::seal(&mut sealed, 0);
    let _ = InlinePayload::outline(&sealed);
    let payload = match InlinePayload::decode(&sealed) {
        Ok(payload) => payload,
        Err(Error::Corruption(_)) => return false,
        Err(other) => panic!("{other:?}"),
    };
    let Ok(keys) = payload.keys(WriteId(1)) else { return false };
    assert!(keys.positions(&payload.deleted).len() <= keys.row_count());
    let again = InlinePayload::decode(&payload.encode(None).unwrap()).unwrap();
    assert_eq!((&again.buckets, &again.deleted), (&payload.buckets, &payload.deleted));
    let Some(rows) = payload.rows else { return true };
    validate(&rows);
    let Ok(inserts) = Inserts::from_batch(rows.clone(), keys) else { return false };
    print_and_store(inserts.fields(), &rows);
    let first_rows = |rows: &arrow::array::RecordBatch| {
        spelled(inserts.fields(), &[rows.slice(0, rows.num_rows().min(8))]).ok()
    };
    assert_eq!(first_rows(&again.rows.unwrap()), first_rows(&rows));
    true
}

/// Rows of every type, and deletes both listed and as bitmaps.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut random = Generator::new(1);
    let seed = |number: usize| {
        let mut fields = random.fields(2);
        fields.truncate(2);
        let (count, step) = random.pick(&[(0, 1_u64), (3, 1), (30, 1), (30, 70_000)]);
        let bucket = BucketField::new(0, 0);
        let key = |row: u64| RowKey { write_id: WriteId(1), bucket, row_id: row * step };
        let mut payload =
            InlinePayload { deleted: (0..count).map(key).collect(), ..Default::default() };
        if !number.is_multiple_of(8) {
            (payload.rows, payload.buckets) =
                (Some(random.batch(&fields, 5)), vec![(0, 2), (7, 3)]);
        }
        let keys = KeyHashes { columns: vec![ColumnId(0)], hashes: vec![random.bits()] };
        checksum::unseal(&payload.encode((number % 2 == 1).then_some(&keys)).unwrap())
            .unwrap()
            .to_vec()
    };
    (0..48).map(seed).collect()
}
