//! Finds rows by the keys of an index.
//!
//! Invariant: a key is absent only once every run was asked, every candidate compared by value, and
//! every match checked against the deletes.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use roaring::RoaringTreemap;
use skep_format::acid::{Origin, RowScan};
use skep_format::index::{Cursor, KeyEncoder, KeyList, Location, Run, hash_key};
use skep_format::orc::Rows;
use skep_format::{Batches, Split};
use skep_types::{BucketField, Index, Predicate, Result, RowKey, Type, Value, WriteId};

use crate::{PartitionView, TableView, scan_of};

/// Fewer keys than this are looked up on the caller's thread.
const KEYS_PER_TASK: usize = 1024;

/// A live row that has a wanted key.
#[derive(Clone)]
pub struct Hit {
    /// The number of the key.
    pub key: usize,
    /// The row's partition.
    pub partition: Arc<PartitionView>,
    /// The row.
    pub row: RowKey,
    source: usize,
    position: u64,
}

impl Hit {
    fn place(&self) -> (&str, usize, u64) {
        (&self.partition.partition.name, self.source, self.position)
    }
}

/// Opens each partition of a view once.
pub struct Locator<'a> {
    view: &'a TableView,
    partitions: HashMap<Arc<str>, Arc<PartitionView>, foldhash::fast::RandomState>,
}

impl<'a> Locator<'a> {
    /// A locator that has opened none.
    pub fn new(view: &'a TableView) -> Self {
        Self { view, partitions: HashMap::default() }
    }

    /// The partition called `name`, which is empty if the table has none such.
    pub fn partition(&mut self, name: &Arc<str>) -> Result<&Arc<PartitionView>> {
        if !self.partitions.contains_key(name) {
            self.partitions.insert(
                name.clone(),
                self.view.partition(Arc::new(self.view.partition_named(name)?))?,
            );
        }
        Ok(&self.partitions[name])
    }
}

/// Blocks of one write and bucket in one source, whose keys therefore ascend.
struct Blocks<'a> {
    partition: Arc<PartitionView>,
    source: usize,
    /// The positions of each, and the keys that may be there.
    blocks: Vec<(Range<u64>, &'a [u32])>,
}

impl TableView {
    /// The live rows whose key in `index` is one of `keys`, by the number of the key.
    pub fn find(&self, index: &Index, keys: &KeyList) -> Result<Vec<Hit>> {
        self.find_ordered(index, keys, &keys.order())
    }

    /// [`find`](Self::find) for some of `keys`, given by their numbers in ascending order of key.
    pub fn find_ordered(&self, index: &Index, keys: &KeyList, order: &[u32]) -> Result<Vec<Hit>> {
        let hashes = order.iter().map(|key| hash_key(keys.get(*key as usize)));
        let view = self.for_keys(index, hashes)?;
        view.find_in(&view.runs(index.id)?, index, keys, order)
    }

    pub(crate) fn find_in(
        &self,
        runs: &[Arc<Run>],
        index: &Index,
        keys: &KeyList,
        order: &[u32],
    ) -> Result<Vec<Hit>> {
        let pool = &self.store.pool;
        let tasks =
            order.chunks(order.len().div_ceil(4 * pool.threads()).max(KEYS_PER_TASK)).collect();
        let found = pool.map(tasks, |order| self.probe(runs, index, keys, order));
        let mut hits = found.into_iter().collect::<Result<Vec<_>>>()?.concat();
        hits.sort_unstable_by(|a, b| (a.key, a.place()).cmp(&(b.key, b.place())));
        // Two runs can name one row, if an index was made while the row was inline.
        hits.dedup_by(|a, b| (a.key, a.place()) == (b.key, b.place()));
        Ok(hits)
    }

    fn probe(
        &self,
        runs: &[Arc<Run>],
        index: &Index,
        keys: &KeyList,
        order: &[u32],
    ) -> Result<Vec<Hit>> {
        let (mut locator, mut hits) = (Locator::new(self), Vec::new());
        let mut blocks = BTreeMap::new();
        let gathered = OnceCell::new();
        for run in runs {
            let start = order.partition_point(|key| keys.get(*key as usize) < run.first_key());
            let end = order.partition_point(|key| keys.get(*key as usize) <= run.last_key());
            let Some(first) = order.get(start).filter(|_| start < end) else { continue };
            let mut cursor = run.seek(keys.get(*first as usize))?;
            if run.is_sparse() {
                list_blocks(&mut locator, cursor, keys, &order[start..end], &mut blocks)?;
                continue;
            }
            let (distinct, starts) = gathered.get_or_init(|| gather(keys, order));
            let within =
                starts.partition_point(|at| *at < start)..starts.partition_point(|at| *at < end);
            for number in within {
                let (wanted, equal) =
                    (distinct.get(number), &order[starts[number]..starts[number + 1]]);
                cursor.seek(wanted)?;
                while cursor.key() == Some(wanted) {
                    let (name, location) = cursor.location()?;
                    let (partition, row) = (locator.partition(name)?, location.row);
                    if let Some((source, position)) = partition.locate(row)? {
                        hits.extend(equal.iter().map(|key| Hit {
                            key: *key as usize,
                            partition: partition.clone(),
                            row,
                            source,
                            position,
                        }));
                    }
                    cursor.advance()?;
                }
            }
        }
        for blocks in blocks.into_values() {
            self.search_blocks(index, keys, blocks, &mut hits)?;
        }
        Ok(hits)
    }

    fn search_blocks(
        &self,
        index: &Index,
        keys: &KeyList,
        Blocks { partition, source, blocks }: Blocks<'_>,
        hits: &mut Vec<Hit>,
    ) -> Result<()> {
        let definition = &self.entry.definition;
        let scan = scan_of(definition, definition.columns_by_id(&index.columns), &Predicate::TRUE)?;
        let (schema, inserts, mut positions) =
            (scan.schema(), partition.inserts(source)?, RoaringTreemap::new());
        for together in blocks.chunk_by(|(before, _), (after, _)| before.end == after.start) {
            positions.insert_range(together[0].0.start..together[together.len() - 1].0.end);
        }
        let rows = Rows::Only(Arc::new(positions));
        let splits = scan.plan(&schema, &partition.partition, inserts, rows)?;
        let (mut blocks, mut found, mut at) = (VecDeque::from(blocks), Vec::new(), Vec::new());
        for batch in splits.into_iter().flat_map(Split::read) {
            let batch = batch?;
            let (stored, mut start) = (KeyEncoder::new(batch.columns())?, 0);
            // A batch may end within a block, whose rest is then searched for the same keys.
            while let Some((block, wanted)) =
                blocks.front_mut().filter(|_| start < batch.num_rows())
            {
                let end = batch.num_rows().min(start + (block.end - block.start) as usize);
                for key in *wanted {
                    if let Some(row) = stored.search(start..end, keys.get(*key as usize)) {
                        found.push(*key as usize);
                        at.push(block.start + (row - start) as u64);
                    }
                }
                (block.start, start) = (block.start + (end - start) as u64, end);
                blocks.pop_front_if(|(block, _)| block.is_empty());
            }
        }
        let rows = inserts.keys()?.keys_at(&at);
        for ((key, position), row) in found.into_iter().zip(at).zip(rows.iter()) {
            if !partition.is_deleted(row, source, position)? {
                hits.push(Hit { key, partition: partition.clone(), row, source, position });
            }
        }
        Ok(())
    }

    /// The splits that read the rows whose key in `index` is a row of `keys`, each once.
    pub fn splits_of_keys(
        &self,
        scan: &RowScan,
        index: &Index,
        keys: &[ArrayRef],
    ) -> Result<Vec<Split>> {
        let columns = self.entry.definition.columns_by_id(&index.columns);
        // Text is the costliest kind of column to read, and has just one value for each key.
        let texts = columns.into_iter().zip(keys).filter(|(column, _)| {
            matches!(column.data_type, Type::String | Type::Varchar(_) | Type::Binary)
        });
        let texts: Vec<_> = texts.collect();
        let knowing = |key: usize| -> Result<RowScan> {
            let mut scan = scan.clone();
            for known in scan.columns.iter_mut().chain(&mut scan.filter_columns) {
                if let Some((_, values)) =
                    texts.iter().find(|(text, _)| text.name == known.field.name)
                {
                    known.origin = Origin::Stored(usize::MAX, Value::from_array(values, key)?);
                }
            }
            Ok(scan)
        };
        self.splits_of_hits(&scan.schema(), &self.find(index, &KeyList::of(keys)?)?, |hits| {
            Ok(match !texts.is_empty() && hits.iter().all(|hit| hit.key == hits[0].key) {
                true => Cow::Owned(knowing(hits[0].key)?),
                false => Cow::Borrowed(scan),
            })
        })
    }

    /// The splits that read the rows of `hits`, each once, in the order in which they are stored.
    /// `scan_for` gives the scan of those that are in one source.
    fn splits_of_hits<'s>(
        &self,
        schema: &SchemaRef,
        hits: &[Hit],
        scan_for: impl Fn(&[&Hit]) -> Result<Cow<'s, RowScan>>,
    ) -> Result<Vec<Split>> {
        let mut hits: Vec<_> = hits.iter().collect();
        hits.sort_unstable_by_key(|hit| hit.place());
        let mut splits = Vec::new();
        for together in hits.chunk_by(|a, b| (a.place().0, a.source) == (b.place().0, b.source)) {
            let Hit { partition, source, .. } = together[0];
            let rows = Rows::Only(Arc::new(together.iter().map(|hit| hit.position).collect()));
            let inserts = partition.inserts(*source)?;
            splits.extend(scan_for(together)?.plan(schema, &partition.partition, inserts, rows)?);
        }
        Ok(self.pinned(splits))
    }

    /// The rows of `hits`, which are all different, in their order. `scan` has no filter.
    pub fn read_hits(&self, scan: &RowScan, hits: &[Hit]) -> Result<RecordBatch> {
        let schema = scan.schema();
        let splits = self.splits_of_hits(&schema, hits, |_| Ok(Cow::Borrowed(scan)))?;
        let stored = Batches::from_splits(schema, splits, &self.store.pool).concat()?;
        let mut order: Vec<usize> = (0..hits.len()).collect();
        order.sort_unstable_by_key(|hit| hits[*hit].place());
        let mut rows = vec![0; hits.len()];
        (0..).zip(order).for_each(|(row, hit)| rows[hit] = row);
        Ok(take_record_batch(&stored, &UInt32Array::from(rows))?)
    }
}

/// Notes the block of a sparse run in which each key of `order` would be. None is past the run's end.
fn list_blocks<'a>(
    locator: &mut Locator<'_>,
    mut cursor: Cursor,
    keys: &KeyList,
    mut order: &'a [u32],
    blocks: &mut BTreeMap<(Arc<str>, usize, WriteId, BucketField), Blocks<'a>>,
) -> Result<()> {
    while let Some(first) = order.first() {
        cursor.seek(keys.get(*first as usize))?;
        let (name, Location { row, row_count, .. }) = cursor.location()?;
        let count = order.iter().take_while(|key| Some(keys.get(**key as usize)) <= cursor.key());
        let wanted;
        (wanted, order) = order.split_at(count.count().max(1));
        let partition = locator.partition(name)?;
        for source in partition.sources_for(row)? {
            let positions =
                partition.inserts(source)?.keys()?.position_range(row, row_count.into());
            if !positions.is_empty() {
                let empty = || Blocks { partition: partition.clone(), source, blocks: Vec::new() };
                let id = (name.clone(), source, row.write_id, row.bucket);
                blocks.entry(id).or_insert_with(empty).blocks.push((positions, wanted));
            }
        }
    }
    Ok(())
}

/// The distinct keys of `order`, side by side so that each run's pass reads memory in order; and where
/// in `order` each starts, followed by its length.
fn gather(keys: &KeyList, order: &[u32]) -> (KeyList, Vec<usize>) {
    let (mut distinct, mut starts) = (KeyList::default(), vec![0]);
    for equal in order.chunk_by(|a, b| keys.get(*a as usize) == keys.get(*b as usize)) {
        distinct.push(keys.get(equal[0] as usize));
        starts.push(starts[starts.len() - 1] + equal.len());
    }
    (distinct, starts)
}
