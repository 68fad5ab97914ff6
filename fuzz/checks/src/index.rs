//! An index run: its trailer, its pages, seeks and merges.

use std::sync::Arc;

use skep_format::index::{Location, Run, RunWriter, merge_runs};
use skep_types::{BucketField, Error, Result, RowKey, WriteId};

use crate::rows::{file, written};

/// Pages that share their children can list more entries than there is time to read.
const MOST_ENTRIES: usize = 1000;

type Entry = (Vec<u8>, Arc<str>, RowKey, u32);

/// Any bytes are corruption, or a run whose merge holds the same entries and finds each of them.
pub fn check(bytes: &[u8]) -> bool {
    match read(bytes) {
        Ok(()) => true,
        Err(Error::Corruption(_)) => false,
        Err(other) => panic!("{other:?}"),
    }
}

fn open(bytes: &[u8]) -> Result<Arc<Run>> {
    Run::open(file(bytes), u32::from_le_bytes(*bytes.last_chunk().unwrap_or(&[0; 4])))
}

fn entries(run: &Arc<Run>) -> Result<Vec<Entry>> {
    let (mut cursor, mut entries) = (run.seek(&[])?, Vec::new());
    while let Some(key) = cursor.key().filter(|_| entries.len() < MOST_ENTRIES) {
        let (partition, location) = cursor.location()?;
        entries.push((key.to_vec(), partition.clone(), location.row, location.row_count));
        cursor.advance()?;
    }
    Ok(entries)
}

fn read(bytes: &[u8]) -> Result<()> {
    let run = open(bytes)?;
    let mut cursor = run.seek(run.first_key())?;
    for key in [&[0x80][..], b"k", run.last_key(), &[0xff; 9]] {
        cursor.seek(key)?;
    }
    let listed = entries(&run)?;
    assert_eq!(run.verify()?.min(MOST_ENTRIES as u64), listed.len() as u64);
    let merge = |runs: &[Arc<Run>]| written(|file| merge_runs(runs, file, |_, _| Ok(true)));
    let merged = open(&merge(std::slice::from_ref(&run))?).unwrap();
    assert_eq!((merged.verify().unwrap(), &entries(&merged).unwrap()), (run.verify()?, &listed));
    let mut cursor = merged.seek(&[]).unwrap();
    for (key, ..) in listed.iter().step_by(3) {
        cursor.seek(key).unwrap();
        assert_eq!(cursor.key(), Some(&key[..]));
    }
    merge(&[run, merged]).map(drop)
}

/// Dense and sparse runs of one to three levels.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(entry_count, key_bytes, is_sparse): (u64, usize, bool)| {
        written(|file| {
            let mut writer = match is_sparse {
                true => RunWriter::sparse(file, Vec::new()),
                false => RunWriter::dense(file),
            };
            for row_id in 0..entry_count {
                let partition = writer.partition_number(&format!("p={}", row_id % 3).into());
                let row = RowKey { write_id: WriteId(1), bucket: BucketField::new(0, 0), row_id };
                let key = format!("k{:04}{}", row_id / 2, "x".repeat(key_bytes));
                writer.push(key.as_bytes(), Location { partition, row, row_count: 1 })?;
            }
            writer.finish()
        })
    };
    let shapes = [
        (0, 0, false),
        (1, 0, false),
        (9, 0, true),
        (40, 3, false),
        (260, 0, false),
        (9, 500, true),
        (5, 2000, false),
    ];
    shapes.map(|shape| seed(shape).unwrap()).into()
}
