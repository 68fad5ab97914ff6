//! Finds rows by the keys of an index.
//!
//! Invariant: a key is absent only once every run was asked, every candidate compared by value, and
//! every match checked against the deletes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use roaring::RoaringTreemap;
use skep_format::acid::RowScan;
use skep_format::index::{KeyEncoder, KeyList, Run};
use skep_format::orc::Rows;
use skep_format::{Batches, Split};
use skep_types::{Index, Predicate, Result, RowKey};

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

/// Blocks of one write and bucket in one source, whose keys therefore ascend, and the keys that may be there.
struct Blocks {
    partition: Arc<PartitionView>,
    positions: RoaringTreemap,
    keys: Vec<u32>,
}

impl TableView {
    /// The live rows whose key in `index` is one of `keys`, by the number of the key.
    pub fn find(&self, index: &Index, keys: &KeyList) -> Result<Vec<Hit>> {
        self.find_in(&self.runs(index.id)?, index, keys, &keys.order())
    }

    /// [`find`](Self::find) for some of `keys`, given by their numbers in ascending order of key.
    pub fn find_ordered(&self, index: &Index, keys: &KeyList, order: &[u32]) -> Result<Vec<Hit>> {
        self.find_in(&self.runs(index.id)?, index, keys, order)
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
        for run in runs {
            let order =
                &order[order.partition_point(|key| keys.get(*key as usize) < run.first_key())..];
            let order =
                &order[..order.partition_point(|key| keys.get(*key as usize) <= run.last_key())];
            let Some(first) = order.first() else { continue };
            let mut cursor = run.seek(keys.get(*first as usize))?;
            for equal in order.chunk_by(|a, b| keys.get(*a as usize) == keys.get(*b as usize)) {
                let wanted = keys.get(equal[0] as usize);
                cursor.seek(wanted)?;
                if run.is_sparse() {
                    let (name, block) = cursor.location()?;
                    let partition = locator.partition(name)?;
                    for source in partition.sources_for(block.row)? {
                        let range = partition
                            .inserts(source)?
                            .keys()?
                            .position_range(block.row, block.row_count.into());
                        if !range.is_empty() {
                            let id = (name.clone(), source, block.row.write_id, block.row.bucket);
                            let empty = || Blocks {
                                partition: partition.clone(),
                                positions: RoaringTreemap::new(),
                                keys: Vec::new(),
                            };
                            let blocks = blocks.entry(id).or_insert_with(empty);
                            if !blocks.positions.contains(range.start) {
                                blocks.positions.insert_range(range);
                            }
                            blocks.keys.extend(equal);
                        }
                    }
                    continue;
                }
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
        for ((_, source, ..), blocks) in blocks {
            self.search_blocks(index, keys, source, blocks, &mut hits)?;
        }
        Ok(hits)
    }

    fn search_blocks(
        &self,
        index: &Index,
        keys: &KeyList,
        source: usize,
        blocks: Blocks,
        hits: &mut Vec<Hit>,
    ) -> Result<()> {
        let definition = &self.entry.definition;
        let scan = scan_of(definition, definition.columns_by_id(&index.columns), &Predicate::TRUE)?;
        let (schema, partition, positions) =
            (scan.schema(), &blocks.partition, Arc::new(blocks.positions));
        let inserts = partition.inserts(source)?;
        let splits =
            scan.plan(&schema, &partition.partition, inserts, Rows::Only(positions.clone()))?;
        let (mut wanted, mut rows_before, mut candidate) = (&blocks.keys[..], 0, Vec::new());
        let mut found = Vec::new();
        for batch in Batches::from_splits(schema, splits, &self.store.pool) {
            let batch = batch?;
            let (encoder, mut low) = (KeyEncoder::new(batch.columns())?, 0);
            let mut compare = |row, key: u32| {
                candidate.clear();
                encoder.encode(row, &mut candidate);
                candidate[..].cmp(keys.get(key as usize))
            };
            while let Some(key) = wanted.first() {
                let (mut step, mut high) = (64, low);
                while high < batch.num_rows() && compare(high, *key).is_lt() {
                    (low, high, step) = (high + 1, (high + step).min(batch.num_rows()), step * 2);
                }
                while low < high {
                    let middle = low.midpoint(high);
                    if compare(middle, *key).is_lt() { low = middle + 1 } else { high = middle }
                }
                if low == batch.num_rows() {
                    break;
                }
                if compare(low, *key).is_eq() {
                    found.push((*key as usize, rows_before + low as u64));
                }
                wanted = &wanted[1..];
            }
            rows_before += batch.num_rows() as u64;
        }
        let (mut rest, mut rank, mut position) = (positions.iter(), 0, 0);
        let mut at = Vec::with_capacity(found.len());
        for (_, wanted_rank) in &found {
            if *wanted_rank >= rank {
                position = rest.nth((wanted_rank - rank) as usize).unwrap_or(position);
                rank = wanted_rank + 1;
            }
            at.push(position);
        }
        for (((key, _), position), row) in
            found.into_iter().zip(&at).zip(inserts.keys()?.keys_at(&at).iter())
        {
            if !partition.is_deleted(row)? {
                hits.push(Hit {
                    key,
                    partition: partition.clone(),
                    row,
                    source,
                    position: *position,
                });
            }
        }
        Ok(())
    }

    /// The splits that read the rows of `hits`, each once, in the order in which they are stored.
    pub fn splits_of_hits(&self, scan: &RowScan, hits: &[Hit]) -> Result<Vec<Split>> {
        let mut hits: Vec<_> = hits.iter().collect();
        hits.sort_unstable_by_key(|hit| hit.place());
        let (schema, mut splits) = (scan.schema(), Vec::new());
        for together in hits.chunk_by(|a, b| (a.place().0, a.source) == (b.place().0, b.source)) {
            let Hit { partition, source, .. } = together[0];
            let rows = Rows::Only(Arc::new(together.iter().map(|hit| hit.position).collect()));
            splits.extend(scan.plan(
                &schema,
                &partition.partition,
                partition.inserts(*source)?,
                rows,
            )?);
        }
        Ok(self.pinned(splits))
    }

    /// The rows of `hits`, which are all different, in their order. `scan` has no filter.
    pub fn read_hits(&self, scan: &RowScan, hits: &[Hit]) -> Result<RecordBatch> {
        let stored =
            Batches::from_splits(scan.schema(), self.splits_of_hits(scan, hits)?, &self.store.pool)
                .concat()?;
        let mut order: Vec<usize> = (0..hits.len()).collect();
        order.sort_unstable_by_key(|hit| hits[*hit].place());
        let mut rows = vec![0; hits.len()];
        (0..).zip(order).for_each(|(row, hit)| rows[hit] = row);
        Ok(take_record_batch(&stored, &UInt32Array::from(rows))?)
    }
}
